"""All that a run found at one site, and where that leaves the site."""

from dataclasses import dataclass

import pandas as pd

from tasks.results.store import Tables, labelled
from tasks.run.cases import Case
from tasks.run.decision import Decided
from tasks.run.evaluation import Measured
from tasks.run.update import Updated
from tasks.workspace.manifest import Standing

NO_UPDATE = {
    "ok": "No change is needed.",
    "warning": "No change yet; watching goes on.",
    "too_few_events": "No change; more outcomes are needed.",
}

# "No change is needed" would be true of the waiting version, and mislead about the site.
HOLDS_UP = {
    "ok": "The latest version holds up on new patients.",
    "too_few_events": "The latest version needs more outcomes to be judged.",
}


@dataclass(frozen=True)
class Judged:
    case: Case
    measured: Measured
    decided: Decided
    updated: Updated | None

    @property
    def findings(self) -> pd.DataFrame:
        found = self.measured.latest.get("findings", pd.DataFrame(columns=["kind", "subgroup", "text"]))
        nightly = self.decided.subgroup_findings
        if nightly is None:
            return found
        case, others = self.case, found[found["kind"] != "subgroup"]
        if nightly.empty:
            return others
        named = labelled({"findings": nightly}, site=case.site, model=case.latest.id, cohort=case.cohort)
        return pd.concat([named["findings"], others], ignore_index=True)

    @property
    def tables(self) -> list[Tables]:
        latest = self.measured.latest | {"findings": self.findings} if self.measured.latest else {}
        return [
            latest,
            self.measured.others,
            self.decided.tables,
            self.updated.tables if self.updated else {},
        ]


def standing_after(standing: Standing, judged: Judged, run_id: str) -> Standing:
    decision, findings = judged.decided.decision, judged.findings
    waiting = HOLDS_UP if standing.latest != standing.in_use else {}
    action = (NO_UPDATE | waiting).get(decision.verdict, "No update yet.")
    breached = [*standing.breached, *[standing.latest] * (decision.verdict == "breach")]
    changes: dict[str, object] = {}
    if judged.updated:
        model = judged.updated.model
        verb = "Re-estimated on more events" if decision.update and decision.update.reestimate else "Updated"
        action = f"{verb}: {model.version.description}."
        changes = {"latest": model.id, "versions": [*standing.versions, model.id], "set_aside": None}
        if judged.case.plan.updates.release == "automatic":
            action += f" {model.id} went into use by itself, as the plan allows."
            changes |= {"in_use": model.id, "earlier_in_use": [*standing.earlier_in_use, standing.in_use]}
    elif not decision.n and judged.case.cohort == "holdout":
        action = "No rows were held out here, so only new data can test the model."
    if decision.waiting_for:
        action += f" Waiting for {decision.waiting_for}."
    return standing.model_copy(
        update=changes
        | {
            "verdict": decision.verdict,
            "judged": standing.latest,
            "breached": list(dict.fromkeys(breached)),
            "action": action,
            "findings": dict(
                zip(findings["kind"] + "/" + findings["subgroup"], findings["text"], strict=True)
            ),
            "evidence_run": run_id,
        }
    )
