"""Read what was stored in format 1 as today's types. Nothing is rewritten, so every hash still holds.

A manifest of format 1 held a copy of the whole state, and its verdict was about a site's newest version,
released or not. Here it becomes what happened, with a verdict on the version that was in use.
"""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from calcore.inputs import WIDEST_STAND_IN
from tasks.workspace.facts import Evidence, Feed, Judgement, ProposalStatus, Proposed, SiteResult
from tasks.workspace.manifest import Manifest, VersionRows

Fields = dict[str, Any]


def migrated_version(fields: Fields) -> tuple[Fields, VersionRows]:
    """A model file's fields, and apart from them the patients' files that it named."""
    if fields["format"] != 1:
        return fields, VersionRows()
    rows = VersionRows(seen=fields.pop("seen_rows"), reference=fields.pop("reference_rows"))
    number = fields.pop("generation")
    if fields["kind"] == "risk_column":  # it hands its risks back, so this changes verdicts and no score
        fields["equation"]["variables"][0]["stand_ins"] = [WIDEST_STAND_IN, 1 - WIDEST_STAND_IN]
    return fields | {"number": number}, rows


def migrated(fields: Fields, runs: Path) -> Manifest:
    if fields["format"] != 1:
        raise ValueError("not format 1")
    state, results, decision = fields.pop("state"), fields.pop("sites"), fields.pop("decision")
    standings, run_id = state["sites"], fields["run_id"]
    if fields["kind"] == "backtest":
        return Manifest.model_validate(fields)
    judged = {result["site"]: result for result in results if result["judged"]}
    if fields["kind"] != "run":
        judged = {site: {} for site in decision["sites"]}
    # Each site that passed the gate lost its standing refusal, and no other did.
    passed = [site for site in standings if site not in state["refusals"]]
    return Manifest.model_validate(
        fields
        | {
            "decision": decision and _decision(fields["kind"], decision),
            "first_model": state["first_model"],
            "passed": passed if any(extract["rows_file"] for extract in fields["extracts"]) else [],
            "feeds": {site: _feed(standing) for site, standing in standings.items()},
            "judgements": {
                site: _judgement(site, standings[site], result, runs, run_id)
                for site, result in judged.items()
            },
            "sites": [_result(result, standings.get(result["site"])) for result in results],
            "ledger_caches": {site: it["ledger"] for site, it in standings.items() if it["ledger"]},
        }
    )


def _decision(kind: str, old: Fields) -> Fields:
    signed = {name: old[name] for name in ("by", "reason", "sites")}
    if kind == "run":
        return signed | {"kind": "accept", "refused_run": old["refused_run"]}
    return signed | {"kind": kind, "versions": dict.fromkeys(old["sites"], old["version"])}


def _feed(standing: Fields) -> Feed:
    return Feed(
        last_extract=standing["last_extract"],
        last_arrival=standing["last_arrival"],
        repeats=not standing["one_look"],
        one_look=standing["one_look"],
        suspect=standing["doubts"],
    )


def _was_judged(standing: Fields, model: str) -> bool:
    """Whether the stored verdict is this version's, on all of its rows. A rejection used to discard them."""
    discarded = standing["set_aside"] and model in standing["breached"]
    return standing["judged"] == model and not discarded


def _verdict(standing: Fields, model: str) -> str:
    if _was_judged(standing, model):
        return str(standing["verdict"])
    return "breach" if model in standing["breached"] else "too_few_events"


def _evidence(site: str, standing: Fields, model: str, runs: Path, run_id: str) -> Evidence:
    line = _lines(runs / standing["evidence_run"]).get(site, {}) if _was_judged(standing, model) else {}
    figures = {name: value for name, value in line.items() if name in Evidence.model_fields}
    known = {"model": model, "run_id": standing["evidence_run"] if line else run_id}
    if figures.get("suppressed"):
        figures = {"suppressed": True}
    return Evidence.model_validate(figures | known | {"verdict": _verdict(standing, model)})


@lru_cache(maxsize=4)
def _lines(folder: Path) -> dict[str, Fields]:
    import pyarrow.parquet as pq

    with suppress(OSError, ValueError):  # `verify` names a damaged table, and the verdict stands without it
        return {line["site"]: line for line in pq.ParquetFile(folder / "sites.parquet").read().to_pylist()}
    return {}


def _judgement(site: str, standing: Fields, result: Fields, runs: Path, run_id: str) -> Judgement:
    latest, update = standing["latest"], result.get("update")
    released = bool(update) and standing["in_use"] == latest
    in_use = standing["earlier_in_use"][-1] if released else standing["in_use"]
    proposal = Proposed(
        version=latest,
        evidence=_evidence(site, standing, latest, runs, run_id),
        refines=in_use not in standing["breached"],
    )
    return Judgement(
        evidence=_evidence(site, standing, in_use, runs, run_id),
        findings=standing["findings"] if standing["judged"] == in_use else {},
        proposal=None if latest == in_use else proposal,
        update=update,
        released=released,
        set_aside=standing["set_aside"],
    )


def _result(old: Fields, standing: Fields | None) -> SiteResult:
    if standing is None:
        return SiteResult.model_validate(old)
    in_use, latest = standing["in_use"], standing["latest"]
    now = {
        "verdict": _verdict(standing, in_use),
        "findings": old["findings"] if standing["judged"] == in_use else [],
        "proposal": None if latest == in_use else ProposalStatus(version=latest, cleared=False, checks=[]),
    }
    # The action was worded for the stored verdict, and would contradict another.
    return SiteResult.model_validate(old | now | ({} if _was_judged(standing, in_use) else {"action": ""}))
