"""`calwatch serve` on a real PostgreSQL, through a nightly pull, an outage and a late outcome."""

from datetime import datetime, timedelta

import pandas as pd
import pytest

from tests.pipeline.helpers import calwatch, counted_rows, patients
from tests.serving.helpers import CALWATCH, Api, Process, Receiver, history, manifests, until

pytestmark = pytest.mark.xdist_group("warehouse")

NOW = datetime.now().astimezone()
PLAN = f"""
name: warehouse
sources:
  rows: {{url_env: WAREHOUSE, query: "SELECT * FROM visits WHERE arrived_on >= :since"}}
  outcomes: {{url_env: WAREHOUSE, query: "SELECT * FROM events WHERE event_on >= :since"}}
extract: {{id: encounter_id, site: site, date: arrived_on}}
outcome: {{feed: events, date: event_on, follow_up_days: 30, reporting_lag_days: 7}}
model: {{risk_column: usual_risk}}
decision: {{cost_ratio: 40}}
schedule: {{time: "{NOW + timedelta(hours=12) - NOW.utcoffset():%H:%M}"}}
notify: {{webhook_env: WARD_HOOK}}
"""


def test_a_nightly_pull_an_outage_and_a_late_outcome(tmp_path, postgres):
    root, start = tmp_path / "workspace", NOW.date() - timedelta(days=200)
    rows, south = (
        patients(4000, at, site=site, start=start, days=200) for at, site in enumerate(["North", "South"])
    )
    events = rows.loc[rows["major_event_30d"] == 1, ["site", "encounter_id"]].assign(
        event_on=rows["arrived_on"]
    )
    late = events[events["event_on"] < pd.Timestamp(NOW.date() - timedelta(days=45))][-1:]
    postgres.load("visits", rows.drop(columns="major_event_30d"))
    postgres.load("events", events.drop(late.index))
    (tmp_path / "plan.yaml").write_text(PLAN)

    def outcome_of_the_late_one():
        return (
            counted_rows(root)
            .query("_site == 'North'")
            .set_index("_id")["_outcome"][late["encounter_id"].item()]
        )

    with Receiver() as receiver:
        variables = {"WAREHOUSE": postgres.url, "WARD_HOOK": receiver.url, "no_proxy": "127.0.0.1"}
        with Process(
            tmp_path / "serve.log", CALWATCH, "serve", "plan.yaml", "--port", 0, **variables
        ) as served:
            served.wait_for("the outcomes each night, from the URL in WAREHOUSE")
            port, password = (
                (root / name).read_text() for name in ("prefect/port", "private/prefect-password")
            )
            api = Api(f"http://127.0.0.1:{port}/api", password)
            nightly = api.call("GET", "/deployments/name/calwatch/nightly")["id"]

            def night():
                started = api.call("POST", f"/deployments/{nightly}/create_flow_run", {})["id"]
                until(lambda: started in [it["id"] for it in api.runs("COMPLETED")])
                return next(it for it in manifests(root) if it["prefect_run"] == started)

            first = night()
            assert (first["rows"]["kept"], first["outcomes"]["kept"]) == (4000, len(events) - 1)
            assert outcome_of_the_late_one() == 0

            postgres.stop()
            south[:300].to_csv(root / "inbox" / "south.csv", index=False)
            outage = night()
            assert [it["unreadable"] for it in outage["extracts"] if it["since"]] == [True, True]
            until(lambda: any("South" in it["passed"] for it in manifests(root)))

            postgres.start()
            postgres.load("events", late)
            back = night()
            assert back["rows"]["already_known"] == back["rows"]["read"] and outcome_of_the_late_one() == 1
        assert receiver.keys.count("source/rows") == receiver.keys.count("source/outcomes") == 1

    assert history(root, "select max(run_count) from task_run where name = 'pull rows'") == [(3,)]
    assert calwatch("status", "--workspace", root, "--json")["unreadable"] == []
    assert calwatch("reproduce", back["run_id"], "--workspace", root, "--json")["ok"]
    everything = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for secret in (postgres.password, "warden", f"127.0.0.1:{postgres.port}"):
        assert not any(secret.encode() in content for content in (*everything, str(receiver.bodies).encode()))
