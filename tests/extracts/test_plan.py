import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, strategies as st
from ruamel.yaml import YAML

from expectations.plan import Plan, PlanError, load_plan, parse_plan
from expectations.schema import schema_text
from tests.extracts.helpers import plan, plan_text


def test_the_shipped_schema_is_current():
    shipped = files("expectations").joinpath("plan.schema.json").read_text()
    assert shipped == schema_text(), "Run: python -m expectations.schema > expectations/plan.schema.json"


def test_the_example_plans_load_and_fit_the_schema(shared):
    paths = sorted((shared / "plans").glob("*.yaml"))
    assert paths
    for path in paths:
        assert load_plan(path).name
        jsonschema.validate(YAML(typ="safe").load(path), json.loads(schema_text()))


def test_the_schema_rejects_an_unknown_key():
    values = YAML(typ="safe").load(plan_text())
    jsonschema.validate(values, json.loads(schema_text()))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(values | {"modle": {}}, json.loads(schema_text()))


def test_the_manual_has_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "plan.md").read_text(encoding="utf-8")
    schema = Plan.model_json_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_text_stays_the_text_that_was_written():
    levels = "[no, 007, 1.10, null, 2025-01-01, 1e3, 0x1F, ~]"
    read = plan(name="010", columns=f"{{x: {{type: category, levels: {levels}}}}}")
    assert read.name == "010"
    assert list(read.columns["x"].levels) == levels[1:-1].split(", ")


def test_threshold_and_cost_ratio_follow_from_each_other():
    assert plan(decision="{cost_ratio: 40}").threshold == 1 / 41
    assert plan(decision="{threshold: 0.2}").cost_ratio == 4


def test_coefficients_name_the_columns_that_they_read():
    model = "{coefficients: {intercept: -2, 'sex Male:age': 0.1, lab_value missing: 1}}"
    assert set(plan(model=model).model_columns) == {"sex", "age", "lab_value"}


def test_all_predictors_leave_out_the_outcome():
    assert plan(outcome="{column: Smoker}").model_columns == ("age", "sex", "lab_value")


def test_columns_can_share_settings():
    columns = "{a: &lab {type: number, if_missing: impute}, b: {<<: *lab, transform: log}}"
    assert plan(columns=columns).columns["b"].if_missing == "impute"


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"tolerence": "{}"}, r"tolerence \(line 11\).*Did you mean tolerance"),
        ({"split": "{hold_out: 0.2}"}, "split.hold_out.*Did you mean holdout"),
        ({"split": "{holdout: 30}"}, "split.holdout.*less than 1"),
        ({"split": "{holdout: '0,3'}"}, "split.holdout.*must be a number"),
        ({"split": "{by: patient}"}, "split.by.*needs extract.patient"),
        ({"split": "{seed: 1, seed: 2}"}, "split.seed.*twice"),
        ({"model": "{predictors: [agee]}"}, "model.predictors.*Did you mean age"),
        ({"model": "{predictors: [age, died]}"}, "died is the outcome"),
        ({"model": "{predictors: [age], risk_column: p}"}, "model.*exactly one"),
        ({"model": "{predictors: [age], interactions: [[age, sex]]}"}, "model.interactions"),
        ({"decision": "{threshold: 0.1, cost_ratio: 9}"}, "decision.*not both"),
        ({"decision": "{threshold: .nan}"}, "decision.threshold"),
        ({"decision": None}, "decision.cost_ratio: fill in"),
        ({"extract": None, "outcome": "{column: died, follow_up_days: 30}"}, "needs extract.date"),
        ({"outcome": "{column: died, event: [1], no_event: [1]}"}, "two meanings"),
        ({"columns": "{x: {type: number, range: [9, 1]}}"}, "columns.x.range"),
        ({"columns": "{x: {type: flag, transform: log}}"}, "columns.x.transform.*is a flag"),
        ({"columns": "{x: {type: category}}"}, "columns.x.levels"),
        ({"columns": "{x: {type: text}}"}, "columns.x.type.*'number', 'category' or 'flag'"),
        ({"columns": "{_site: {type: flag}}"}, "reserved"),
        ({"columns": f"{{x: {{type: category, levels: {list(range(1001))}}}}}"}, "levels.*at most 1000"),
        ({"subgroups": "[age]"}, "subgroups.*is a number"),
        ({"sites": "{north: {columns: {agee: {source: a}}}}"}, "sites.north.columns.agee.*mean age"),
        ({"sites": "{north: {columns: {sex: {multiply: 2}}}}"}, "settings for a number"),
        ({"sites": "{north: {columns: {sex: {levels: {Mail: [1]}}}}}"}, "Did you mean Male"),
        ({"schedule": "{zone: Mars/Olympus}"}, "schedule.zone"),
        ({"schedule": "{time: 25:00}"}, "schedule.time"),
        ({"gate": "{shift: {warn: 0.9, refuse: 0.8}}"}, "gate.shift.*warn must not be above"),
        ({"extract": "{date_format: DD/MM/YYYY}"}, "extract.date_format.*day_first"),
        ({"extract": "\n\tid: id"}, "Line 3.*tab"),
        ({"name": "[open"}, "Line 2.*not valid YAML"),
        ({"subgroups": "&loop [*loop]"}, "nested"),
    ],
)
def test_a_fault_is_named_by_its_key(sections, message):
    with pytest.raises(PlanError, match=message):
        plan(**sections)


def test_nothing_in_a_plan_is_run(tmp_path):
    with pytest.raises(PlanError):
        plan(name=f"!!python/object/apply:os.mkdir ['{tmp_path / 'made'}']")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_editors_file_gives_the_same_plan(tmp_path, encoding):
    text = plan_text(name="Zürich × 2")  # noqa: RUF001
    (tmp_path / "plan.yaml").write_bytes(text.replace("\n", "\r\n").replace("e: ", "e:\xa0").encode(encoding))
    assert load_plan(tmp_path / "plan.yaml") == parse_plan(text)


@given(st.sampled_from(sorted(Plan.model_fields)), st.text("ab1:,[]{}&*-~'\n ", max_size=12))
def test_any_text_gives_a_plan_or_a_plan_error(key, text):
    try:
        assert plan(**{key: text}).threshold > 0
    except PlanError as error:
        assert str(error)


def test_plans_load_no_pandas_and_cleaning_no_great_expectations():
    script = (
        "import sys, expectations.plan; assert 'numpy' not in sys.modules;"
        "import tasks.extracts.draft; assert 'great_expectations' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
