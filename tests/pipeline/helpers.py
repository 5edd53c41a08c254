"""The real steps and the real commit point, without the seconds that Prefect's server takes to start."""

import html
import json
import re
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from flows.decisions import Choice, record_decision
from flows.judging import conclude
from flows.order import replay, take_in, work
from flows.steps import Steps
from tasks import choices, releases
from tasks.demo.patients import presentations
from tasks.inbox import named_files, waiting_files
from tasks.run.job import begin
from tasks.status import status_of
from tasks.status.conditions import conditions
from tasks.workspace.chain import blank_record, next_record
from tasks.workspace.effects import current_state
from tasks.workspace.layout import Workspace
from tasks.workspace.ledger import counted
from tasks.workspace.plans import plan_in_force, stored_plan_text
from tasks.workspace.rows import together

CALWATCH = Path(sys.executable).with_name("calwatch")

COLUMNS = """
columns:
  age: {type: number, range: [16, 115]}
  sex: {type: category, levels: {Female: [F], Male: [M]}}
  systolic_bp: {type: number, range: [40, 300], sentinels: [0]}
  troponin_ng_l: {type: number, range: [0, 500000], transform: log1p, if_missing: indicator}
  ecg_ischemia: {type: flag}
decision: {cost_ratio: 40}
subgroups: [sex]
"""
MODEL = "model: {predictors: [age, sex, systolic_bp, troponin_ng_l, ecg_ischemia]}\n"
FITTED = MODEL + "split: {resamples: 20}\n"
SCORED = "model: {risk_column: usual_risk}\n"
STUDY = "name: study\nextract: {id: encounter_id, site: site}\noutcome: {column: major_event_30d}" + COLUMNS
FEED = (
    "name: feed\nextract: {id: encounter_id, site: site, date: arrived_on}\n"
    "outcome: {column: major_event_30d, follow_up_days: 30, reporting_lag_days: 14}" + COLUMNS
)


def patients(n, seed=0, **options):
    return presentations(n, rng=np.random.default_rng(seed), **options)


def saved(rows, path):
    rows.to_csv(path, index=False)
    return path


def run(
    root,
    plan_text,
    *extracts,
    outcomes=(),
    site=None,
    as_of=None,
    kind="run",
    today=None,
    inbox=False,
    pulls=False,
):
    """Run on files or tables of rows, and return the manifest. The plan's folder is the workspace's own."""
    workspace, as_of = Workspace(root), date.fromisoformat(as_of) if isinstance(as_of, str) else as_of
    files = [
        [
            saved(it, root.with_name(f"{root.name}-{name}-{number}.csv"))
            if isinstance(it, pd.DataFrame)
            else it
            for number, it in enumerate(feed)
        ]
        for name, feed in (("extract", extracts), ("outcomes", outcomes))
    ]
    with workspace.locked():
        record = next_record(workspace, kind, "manual")
        sources = waiting_files(root) if inbox else named_files(*files, site, as_of)
        job = begin(workspace, record.but(today=today or record.today), plan_text, sources)
        job = job.pulling(root.with_name("plan.yaml")) if pulls else job
        manifest, faults = conclude(job, (replay if kind == "backtest" else work)(job, Steps()), Steps())
    # A run goes on after a fault in the code, and a test must not.
    said = str([faults, manifest.faults, manifest.failure, manifest.refusals])
    assert "calwatch failed" not in said, [path.read_text() for path in root.glob("private/errors/*")]
    return manifest


def decide(root, kind, site, **options):
    """Release, reject or roll back at one site, and return the manifest."""
    make, sites = getattr(releases, kind), {site: None} if kind == "release" else site
    signed = {"by": "lead", "reason": "Agreed"} | options
    return record_decision(Workspace(root), Choice(lambda state: make(state, sites, **signed)))


def state_of(root):
    return current_state(Workspace(root))


def counted_rows(root):
    """Every site's presentations that count, with their outcomes."""
    home, state = Workspace(root), state_of(root)
    job = begin(home, blank_record(0, "run", "check", None), stored_plan_text(home, state.plan_run))
    rows = together(
        {site: counted(it) for site, it in take_in(job, Steps()).with_outcomes(state.sites).items()}
    )
    return rows.drop(columns="_stamp").sort_values(["_site", "_id"], ignore_index=True)


def notified(root):
    """What a run would tell people of now, by key."""
    state, today = state_of(root), datetime.now().astimezone().date()
    return conditions(state, status_of(state, plan_in_force(Workspace(root), state), today))


def table(root, manifest, name, **equal):
    found = pd.read_parquet(root / "runs" / manifest.run_id / f"{name}.parquet")
    for column, value in equal.items():
        found = found[found[column] == value]
    return found


def words(page):
    """What a page says, given its path or its text."""
    body = (page if isinstance(page, str) else page.read_text()).partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", body)).split())


def calwatch(*words, status=0, **options):
    """Run the installed command, and return what it printed: parsed, if that is JSON."""
    done = subprocess.run(
        [CALWATCH, *map(str, words)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr


START = date(2024, 1, 1)
MONTHLY = (
    "name: feed\nextract: {id: encounter_id, site: site, date: arrived_on}\n"
    "outcome: {column: major_event_30d}\ndecision: {cost_ratio: 40}\nmonitoring: {silent_days: 45}\n" + SCORED
)


def month(number, shift=0.0, site="North", n=2500, seed=0):
    start = START + timedelta(days=30 * number)
    return patients(n, seed=[seed, number, *site.encode()], site=site, start=start, days=30, shift=shift)


def send(root, number, *parts, plan=MONTHLY):
    return run(root, plan, pd.concat(parts), as_of=START + timedelta(days=30 * number + 30))


def months(root, shifts, first=0, plan=MONTHLY):
    return [send(root, at, month(at, shift), plan=plan) for at, shift in enumerate(shifts, first)][-1]


def adopt(root, plan_text, **options):
    home, signed = Workspace(root), {"by": "lead", "reason": "Agreed"} | options
    return record_decision(home, Choice(lambda it: choices.adopt(home, it, plan_text, **signed), plan_text))


def scores(command, root, rows):
    return pd.read_csv(command("score", saved(rows, root.with_name("to-score.csv")), "--json")["path"])


def site_status(command, name="North"):
    return next(it for it in command("status", "--json")["sites"] if it["site"] == name)
