"""The deployments of `prefect.yaml`, filled in for one plan and workspace."""

import hashlib
import io
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from slugify import slugify

from expectations.plan import Plan
from flows.server.settings import read_prefect_yaml, run_settings


@dataclass(frozen=True)
class Deployments:
    document: dict[str, Any]

    @property
    def nightly(self) -> dict[str, Any]:
        return self._with("schedules")

    @property
    def on_arrival(self) -> dict[str, Any]:
        return self._with("triggers")

    @property
    def names(self) -> list[str]:
        return [entry["name"] for entry in self.document["deployments"]]

    @property
    def pool(self) -> str:
        return str(self.nightly["work_pool"]["name"])

    @property
    def trigger(self) -> dict[str, Any]:
        return dict(self.on_arrival["triggers"][0])

    def _with(self, key: str) -> dict[str, Any]:
        entries: list[dict[str, Any]] = self.document["deployments"]
        return next(entry for entry in entries if key in entry)

    def to_yaml(self) -> str:
        text = io.StringIO()
        writer = YAML()
        writer.width = 10_000
        writer.dump(self.document, text)
        return text.getvalue()


def deployments_for(plan: Plan, plan_file: Path, workspace: Path, *, shared_server: bool) -> Deployments:
    """On a shared server the names are made unique, so that workspaces never take each other's runs."""
    filled = Deployments(read_prefect_yaml())
    digest = hashlib.sha256(bytes(workspace)).hexdigest()[:6]
    suffix = f"-{slugify(plan.name, max_length=40)}-{digest}" if shared_server else ""
    for entry in filled.document["deployments"]:
        entry["name"] += suffix
        entry["parameters"] |= {"plan": str(plan_file), "workspace": str(workspace)}
        entry["work_pool"] = {
            "name": entry["work_pool"]["name"] + suffix,
            "job_variables": {
                "env": run_settings(workspace),
                "command": shlex.join([sys.executable, "-Pm", "_calwatch_start", "flows.serving.engine"]),
            },
        }
    hour, minute = map(int, plan.schedule.time.split(":"))
    filled.nightly["schedules"][0] |= {"cron": f"{minute} {hour} * * *", "timezone": plan.schedule.zone}
    trigger = filled.on_arrival["triggers"][0]
    trigger["name"] += suffix
    trigger["match"]["prefect.resource.id"] += suffix
    return filled
