"""A plan's YAML as nested text, so that `no`, `007` and `1.10` stay what the user wrote."""

import io
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from calcore.errors import UsageError
from expectations.fields import Null

MOST_CHARACTERS = 1_000_000
MOST_VALUES = 200_000
DEEPEST = 12


class PlanError(UsageError):
    """The plan cannot be used as it is written."""


@dataclass
class PlanText:
    """The plan's values, and the line on which each key stands."""

    values: Any = None
    lines: dict[tuple[str, ...], int] = field(default_factory=dict)
    _count: int = 0

    @classmethod
    def parse(cls, text: str) -> PlanText:
        if len(text) > MOST_CHARACTERS:
            raise PlanError(f"A plan may have up to {MOST_CHARACTERS:,} characters. Is this an extract?")
        text = _normal(text)
        try:
            root = YAML(typ="safe", pure=True).compose(text)
        except MarkedYAMLError as error:
            raise PlanError(_syntax_fault(text, error)) from None
        except YAMLError, RecursionError, AssertionError:  # the last is ruamel's answer to %YAML 1.3
            raise PlanError("The plan is not text in YAML 1.1 or 1.2. Delete any %YAML line.") from None
        if not isinstance(root, MappingNode):
            raise PlanError("The plan must be YAML with keys such as outcome. `calwatch init` drafts one.")
        parsed = cls()
        parsed.values = parsed._value(root, ())
        return parsed

    def _value(self, node: Node, key: tuple[str, ...]) -> Any:
        self._count += 1
        if self._count > MOST_VALUES or len(key) > DEEPEST:  # aliases can repeat without end
            raise PlanError(f"A plan may hold up to {MOST_VALUES:,} values, nested {DEEPEST} deep.")
        if isinstance(node, MappingNode):
            return self._mapping(node, key)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*key, str(index))) for index, item in enumerate(node.value)]
        return Null(node.value) if str(node.tag).endswith(":null") else node.value

    def _mapping(self, node: MappingNode, key: tuple[str, ...]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for name_node, value in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                raise PlanError(f"Line {line} of the plan has a list or mapping where a key belongs.")
            if name in own:
                raise PlanError(f"{'.'.join((*key, name))} (line {line}): is given twice.")
            self.lines[*key, name] = line
            own[name] = self._value(value, (*key, name))
        merged = own.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise PlanError(f"Line {self.lines[*key, '<<']} of the plan: << takes a mapping.")
            own = defaults | own
        return own


def _syntax_fault(text: str, error: MarkedYAMLError) -> str:
    number = error.problem_mark.line + 1
    line = "".join(text.split("\n")[number - 1 : number])
    if line.startswith("```"):
        return f"Line {number} of the plan is a code fence (```), left from where it was copied. Delete it."
    if "\t" in line:
        return f"Line {number} of the plan has a tab, which YAML does not allow. Use spaces."
    return (
        f"Line {number} of the plan is not valid YAML: {error.problem}. Check the indentation and brackets, "
        "and put quotes round text that has a colon or starts with %, * or @."
    )


def with_sections(text: str, other: str, keys: Collection[str]) -> str:
    """One plan's text with some top-level sections as another has them. Comments are lost."""
    yaml, joined = YAML(typ="safe", pure=True), io.StringIO()
    root, donor = (yaml.compose(_normal(it)) for it in (text, other))
    root.value = [it for it in root.value if it[0].value not in keys]
    root.value += [it for it in donor.value if it[0].value in keys]
    yaml.serialize(root, joined)
    return joined.getvalue()


def _normal(text: str) -> str:
    """Text copied from a web page has no-break spaces, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
