import json

import pytest

from expectations.plan import parse_plan
from flows.notify import notify, notify_crash
from tasks.status.conditions import conditions_after
from tests.pipeline.helpers import MONTHLY, calwatch, month, run, send, state_of
from tests.serving.helpers import Receiver, environment
from tests.serving.small_flow import PLAN

WITH_WEBHOOK = PLAN + "notify: {webhook_env: WARD_HOOK}\n"
BREACH = {"north/breach": "North is in breach."}
SILENT = {"south/silent": "South has sent nothing."}


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("WARD_HOOK", receiver.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield receiver


def nights(workspace, *conditions):
    for holding in conditions:
        notify(parse_plan(WITH_WEBHOOK), workspace, holding)


def test_each_change_of_state_is_sent_once(tmp_path, receiver):
    reworded = {"north/breach": "North is in breach, on more events."}
    nights(tmp_path, {}, BREACH, reworded, BREACH | SILENT, SILENT, BREACH | SILENT)
    assert [body["conditions"] for body in receiver.bodies] == [BREACH, SILENT, BREACH]


def test_what_could_not_be_sent_is_sent_later_even_if_it_has_ended(tmp_path, receiver, caplog):
    receiver.status = 500
    nights(tmp_path, BREACH)
    assert "not sent (status 500)" in caplog.text
    assert "secret-token" not in caplog.text
    receiver.status = 200
    nights(tmp_path, SILENT, SILENT)
    assert [body["conditions"] for body in receiver.bodies] == [BREACH | SILENT]


def test_an_unset_variable_is_named(tmp_path, caplog):
    nights(tmp_path, BREACH)
    assert "WARD_HOOK is not set" in caplog.text


def test_a_sites_name_cannot_mention_a_whole_chat_channel(tmp_path, receiver):
    nights(tmp_path, {"<!channel>/breach": "<!channel> is in breach."})
    assert receiver.bodies[0]["text"] == "calwatch: 1 change in Chest pain\n&lt;!channel&gt; is in breach."


def test_a_damaged_record_repeats_the_news_rather_than_lose_it(tmp_path, receiver):
    nights(tmp_path, BREACH)
    (tmp_path / "notifications" / "webhook.json").write_text("{")
    nights(tmp_path, BREACH, BREACH)
    assert receiver.keys == ["north/breach"] * 2


def test_crashes_are_told_once_until_a_run_finishes_and_end_no_other_condition(tmp_path, receiver):
    plan = tmp_path / "plan.yaml"
    plan.write_text(WITH_WEBHOOK)
    nights(tmp_path, BREACH)
    notify_crash(plan, tmp_path, "first")
    notify_crash(plan, tmp_path, "second")
    nights(tmp_path, BREACH)
    notify_crash(plan, tmp_path, "third")
    assert receiver.keys == ["north/breach", "run/crashed", "run/crashed"]


@pytest.mark.parametrize("text", [None, "name: [", "unknown: key"])
def test_a_crash_is_told_even_when_the_plan_is_what_broke(tmp_path, receiver, text):
    nights(tmp_path, {})
    if text:
        (tmp_path / "plan.yaml").write_text(text)
    notify_crash(tmp_path / "plan.yaml", tmp_path, "run")
    assert receiver.keys == ["run/crashed"]


def test_nothing_is_sent_or_stored_unless_the_plan_asks(tmp_path, receiver):
    notify(parse_plan(PLAN), tmp_path, BREACH)
    assert (receiver.bodies, list(tmp_path.iterdir())) == ([], [])


def test_a_large_backlog_goes_in_messages_that_teams_takes_and_blocks_nothing(tmp_path, receiver):
    many = {f"site {at}/breach": f"Zürich {at} is in breach. " + "<Long> advice. " * 100 for at in range(20)}
    many["huge/refused"] = "A reason. " * 10_000
    receiver.status = 500
    nights(tmp_path, many)
    receiver.status = 200
    nights(tmp_path, many | SILENT, many | SILENT)
    assert receiver.keys == [*many, *SILENT]
    assert 2 < len(receiver.bodies) < 8 and max(len(json.dumps(it)) for it in receiver.bodies) < 28_000


def test_a_decision_is_sent_at_once_and_not_again_by_the_next_run(tmp_path, receiver):
    root, plan = tmp_path / "workspace", MONTHLY + "notify: {webhook_env: WARD_HOOK}"
    send(root, 0, month(0), plan=plan)
    env = environment(WARD_HOOK=receiver.url, no_proxy="127.0.0.1")
    calwatch("suspend", "North", "--by", "Lead", "--reason", "Under review", "--workspace", root, env=env)
    before = state_of(root)
    notify(parse_plan(plan), root, conditions_after(before, run(root, plan), parse_plan(plan), {}))
    assert [it["conditions"] for it in receiver.bodies] == [
        {"decision/2": "Lead suspended the model at North."}
    ]
