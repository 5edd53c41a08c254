"""Put a run's results together: its manifest, its tables, and the state that it leaves."""

from dataclasses import dataclass

import pandas as pd

from calcore.errors import CalwatchError, FitError
from tasks.results.store import Tables, labelled, stacked
from tasks.run.cases import Case
from tasks.run.decision import Decided
from tasks.run.evaluation import Measured
from tasks.run.first_model import FirstModel
from tasks.run.intake import Intake
from tasks.run.notes import intake_tables
from tasks.run.update import Updated, coefficients_table
from tasks.workspace.files import digest
from tasks.workspace.headlines import REFUSED, full_action
from tasks.workspace.manifest import WHOLE_FILE, Failure, Manifest, Refusal, SiteResult, Standing, State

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
class Draft:
    """A run that has not yet taken effect."""

    manifest: Manifest
    tables: Tables
    files: dict[str, bytes]
    ledgers: dict[str, pd.DataFrame]  # those that changed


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


def failed_draft(intake: Intake, error: CalwatchError) -> Draft:
    """No model could be made, so no row is taken in: the same extracts can be run again."""
    manifest = intake.job.record.model_copy(
        update={
            "extracts": [extract.model_copy(update={"rows_file": None}) for extract in intake.extracts],
            "rows": intake.account.counts(),
            "failure": Failure(kind="fit" if isinstance(error, FitError) else "data", message=str(error)),
        }
    )
    tables = stacked(intake_tables(intake, None, []))
    return Draft(manifest, tables, {}, {})


def finished_draft(
    intake: Intake,
    first: FirstModel | None,
    standings: dict[str, Standing],
    judged: list[Judged],
    whole: Tables,
    overall: str | None,
) -> Draft:
    job, shelf, by_site = intake.job, intake.shelf, {it.case.site: it for it in judged}
    standings = standings | {
        site: _after(standings[site], it, job.record.run_id) for site, it in by_site.items()
    }
    state = _state(intake, first, standings)
    models = {version_id: shelf.model(version_id) for version_id in sorted(shelf.versions)}
    manifest = job.record.model_copy(
        update={
            "extracts": intake.extracts,
            "rows": intake.account.counts(),
            "sites": _results(intake, standings, by_site),
            "overall": overall,
            "models": {version_id: digest(shelf.versions[version_id].content) for version_id in models},
            "state": state,
        }
    )
    own = [
        *intake_tables(intake, first, [it.case for it in judged]),
        first.tables if first else {},
        *(
            {"coefficients": coefficients_table(it.id, it.equation)}
            for it in models.values()
            if not first or it.id != first.model.id
        ),
    ]
    tables = stacked([*own, *(part for it in judged for part in it.tables), whole])
    return Draft(manifest, tables, shelf.new_files, {site: intake.ledgers[site] for site in intake.changes})


def _after(standing: Standing, judged: Judged, run_id: str) -> Standing:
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


def _state(intake: Intake, first: FirstModel | None, standings: dict[str, Standing]) -> State:
    job, before = intake.job, intake.job.record.state
    passed = {*intake.changes, WHOLE_FILE} if intake.changes else set()
    refusals = {site: it for site, it in before.refusals.items() if site not in passed}
    refusals |= {site: Refusal(run_id=job.record.run_id, reasons=it) for site, it in intake.refused.items()}
    first_model = first.model.id if first else before.first_model
    return State(
        plan_run=job.record.run_id if first_model else None,  # until there is a model, any plan will do
        plan_revision=job.plan_revision,
        first_model=first_model,
        sites=standings,
        refusals=refusals,
    )


def _results(intake: Intake, standings: dict[str, Standing], judged: dict[str, Judged]) -> list[SiteResult]:
    """The sites that sent rows or were judged, and those that are silent. A run with no extract lists all."""
    refused = intake.refused
    quiet = [site for site, it in standings.items() if it.silent or not intake.extracts]
    results = []
    for site in sorted({*intake.changes, *refused, *judged, *quiet} - {WHOLE_FILE}):
        standing, now = standings.get(site), judged.get(site)
        action: str | None
        if standing is None or (site in refused and now is None):
            verdict, action = REFUSED, "Nothing was changed. Mend the extract and run it again."
        else:
            stands = f"Nothing new to judge; the last verdict, on {standing.judged}, stands."
            verdict, action = standing.verdict, None if now else stands
        results.append(
            SiteResult(
                site=site,
                verdict=verdict,
                action=full_action(standing, action) if standing else str(action),
                model=standing.latest if standing else None,
                in_use=standing.in_use if standing else None,
                judged=now.case.latest.id if now else None,
                update=now.updated.model.version.kind if now and now.updated else None,
                findings=list(standing.findings.values()) if standing else [],
                refused=refused.get(site, []),
            )
        )
    return results
