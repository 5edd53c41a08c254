"""The plan's JSON Schema, for editors. `python -m expectations.schema` prints it."""

import json

from expectations.plan import Plan


def schema_text() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Plan.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
