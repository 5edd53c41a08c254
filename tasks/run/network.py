"""The evidence on the network as a whole: every site's patients, each under the version in use there."""

import numpy as np

from calcore.inputs import limited_logit
from calcore.monitoring import Rows, Rules, Watch
from tasks.results.evidence import evidence_of
from tasks.rules import tolerance_of
from tasks.run.cases import VALIDATION_DAYS, counted_rows, in_use_among
from tasks.run.evaluation import SEVERAL_MODELS
from tasks.run.received import Intake
from tasks.workspace.facts import Evidence
from tasks.workspace.state import State


def judge_network(intake: Intake, state: State) -> Evidence:
    """One look while every site has had only its first. After that, nightly evidence on the last year."""
    job, once = intake.job, all(site.feed.one_look for site in state.sites.values())
    intake.load(list(state.sites))
    counted = {site: counted_rows(intake, site, record) for site, record in state.sites.items()}
    newest = max(rows["_night"].to_numpy().max(initial=0) for rows in counted.values())
    parts = []
    for site, rows in counted.items():
        rows = rows if once else rows[rows["_night"].to_numpy() > newest - VALIDATION_DAYS]
        in_use, _ = in_use_among(intake, site, state.sites[site], rows)
        rows = rows if in_use.unseen.all() else rows[in_use.unseen]
        parts.append((rows["_outcome"], rows["_night"], limited_logit(in_use.model.equation.risk(rows))))
    outcome, night, logit = map(np.concatenate, zip(*parts, strict=True))
    rules = Rules(tolerance_of(job.plan), job.plan.monitoring.false_alarm)
    stands = state.network is not None and state.network.stands_from_first_look
    watch = Watch(np.ones(1), rules, once, stands)
    watch = watch.extended(Rows(outcome, night, logit[:, None], np.arange(logit.size)), rules)
    return evidence_of(watch, SEVERAL_MODELS, "validation", job.record.run_id)
