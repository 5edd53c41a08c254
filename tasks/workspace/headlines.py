"""A site's state in plain words, for the terminal, the reports and notifications alike."""

from tasks.workspace.manifest import WHOLE_FILE, RowCounts, Standing, State

REFUSED = "refused"
# Worst first.
VERDICTS = {
    REFUSED: "its extract was refused",
    "breach": "the risks are off by more than was agreed",
    "warning": "the risks may be off",
    "too_few_events": "too few events to judge",
    "ok": "no sign that the risks are off",
}


def awaiting_release(standing: Standing) -> str:
    if standing.latest == standing.in_use:
        return ""
    return f"{standing.latest} awaits a person's release; {standing.in_use} is still in use."


def silence(standing: Standing) -> str:
    return f"No new presentations since the extract of {standing.last_extract}." if standing.silent else ""


def full_action(standing: Standing, action: str | None = None) -> str:
    return " ".join(filter(None, (action or standing.action, awaiting_release(standing), silence(standing))))


def rows_line(rows: RowCounts) -> str:
    waiting = f" ({rows.awaiting_follow_up:,} await follow-up)" if rows.awaiting_follow_up else ""
    parts = f"{rows.kept:,} kept{waiting} + {rows.duplicates:,} duplicates + {rows.excluded:,} excluded"
    return f"Rows: {rows.read:,} read = {parts}"


def conditions(state: State) -> dict[str, str]:
    """All that now calls for attention, by a key that stays the same for as long as it does."""
    found = {}
    for site, standing in state.sites.items():
        if standing.verdict in ("breach", "warning"):
            found[f"{site}/{standing.verdict}"] = f"{site}: {standing.verdict}, {VERDICTS[standing.verdict]}."
        if standing.versions and standing.versions[-1] == standing.latest:
            fate = awaiting_release(standing) or f"{standing.latest} is in use."
            found[f"{site}/update/{standing.latest}"] = f"{site}: the model was updated. {fate}"
        if standing.silent:
            found[f"{site}/silent"] = f"{site}: {silence(standing)}"
        found |= {f"{site}/finding/{key}": f"{site}: {text}" for key, text in standing.findings.items()}
    for site, refusal in state.refusals.items():
        whose = "An extract" if site == WHOLE_FILE else f"{site}: an extract"
        found[f"{site}/refused"] = f"{whose} was refused in run {refusal.run_id}. {' '.join(refusal.reasons)}"
    return found
