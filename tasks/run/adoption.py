"""What a changed plan needs beside its rules: its challengers, and a note of who was treated until now."""

from dataclasses import replace
from typing import Any

import numpy as np

from calcore.disclosure import to_fives, too_few
from calcore.errors import DataRefused, FitError
from calcore.tally import lowest_treated
from calcore.words import WHOLE
from tasks.development.declared import given_equation
from tasks.development.develop import fitted
from tasks.extracts.cells import positions
from tasks.run.first_model import FirstModel, counted_rows
from tasks.run.intake import Intake
from tasks.run.models import ModelStore
from tasks.run.plan_changes import definition
from tasks.run.sites import VALIDATION_DAYS, challengers_of, treated_earlier
from tasks.workspace.effects import before_judging
from tasks.workspace.ledgers import load_ledgers
from tasks.workspace.rows import by_site, rows_file, together


def add_challengers(intake: Intake) -> Intake:
    """A new one is fitted on the model's own training rows if it can be, and so compared at once.

    Otherwise it is fitted on all that count, and compared on the patients who come `after` them."""
    job, notes = intake.job, []
    plan, old, stored = job.plan, job.old_plan, challengers_of(job.state, job.models)
    found: dict[str, dict[str, Any]] = {}
    for name, model in plan.challengers.items():
        if (
            name in stored
            and name in old.challengers
            and definition(old, old.challengers[name]) == definition(plan, model)
        ):
            found[name] = stored[name]
        elif not model.predictors:
            found[name] = given_equation(plan, name).to_dict()
        else:
            try:
                found[name] = _fitted_late(intake, name)
            except (DataRefused, FitError) as error:
                notes.append(
                    (WHOLE, "model", f"The challenger {name} could not be fitted, and is left out. {error}")
                )
    return replace(intake, job=job.recording(challengers=found), notes=(*intake.notes, *notes))


def _fitted_late(intake: Intake, name: str) -> dict[str, Any]:
    job, rows = intake.job, counted_rows(intake)
    model, seen = job.plan.challengers[name], job.models.model(str(job.state.first_model)).rows.seen
    training = {}
    for site, own in by_site(rows).items():
        its = job.models.site_rows(seen, site)
        training[site] = own[positions(own["_id"], its["_id"][its["_fitted"]]) >= 0]
    if training and (own := together(training))[list(model.predictors)].notna().any().all():
        return fitted(own, job.plan, model)[0].equation.to_dict()
    return fitted(rows, job.plan, model)[0].equation.to_dict() | {"after": int(rows["_night"].max())}


def note_treatment(intake: Intake, first: FirstModel | None) -> Intake:
    """The patients so far were treated under the old plan, whatever the new one would have done."""
    job, old = intake.job, intake.job.old_plan
    after = before_judging(job.state, job.record.but(first_model=first and first.model.id))
    old_models, models = (
        ModelStore(job.workspace, job.state),
        ModelStore(job.workspace, after, [first.model] if first else []),
    )
    before = load_ledgers(job.workspace, job.state, job.state.sites, old, before=job.record.run_id)
    newest = max((it["_night"].to_numpy().max(initial=0) for it in before.values()), default=0)
    treated, counts = {}, np.zeros(3, int)
    for site, ledger in intake.ledgers_of(before).items():
        rows, now = before[site][before[site]["_kept"]], ledger[ledger["_kept"]]
        flagged = old_models.scores(site, rows)[0] >= lowest_treated(old.threshold)
        earlier = treated_earlier(old_models, job.state, site, rows, np.ones(len(rows), bool), old)
        treated[site] = rows[["_id"]].assign(
            _treated=flagged if earlier is None else np.where(np.isnan(earlier), flagged, earlier)
        )
        at = positions(now["_id"], rows["_id"])
        both = (at >= 0) & (now["_night"].to_numpy() > newest - VALIDATION_DAYS)
        would = models.scores(site, now[both])[0] >= lowest_treated(job.plan.threshold)
        counts += (both.sum(), flagged[at[both]].sum(), would.sum())
    if not treated:
        return intake
    name, content = rows_file(together(treated).astype({"_treated": "float32"}))
    (rows_in_both, was, will), words = map(to_fives, counts), job.plan.said
    text = (
        f"Of about {rows_in_both:,} {words.unit}s in the last year of data, {was:,} are {words.treated} "
        f"under the old plan and its versions in use, and {will:,} under the new one."
    )
    notes = [] if too_few(counts[0]) else [(WHOLE, "effect", text)]
    return replace(
        intake,
        job=job.recording(treated=name),
        files={**intake.files, name: content},
        notes=(*intake.notes, *notes),
    )
