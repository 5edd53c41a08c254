"""Imports point one way, and the light commands stay light."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest


def test_each_layer_imports_only_from_those_below_it():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("flows.cli", {"numpy", "pandas", "pydantic", "prefect", "great_expectations"}),
        ("expectations.plan", {"pandas", "great_expectations"}),
        ("tasks.audit.history", {"pandas", "prefect", "great_expectations"}),
        ("flows.decisions", {"prefect", "great_expectations"}),
    ],
)
def test_a_module_does_not_load(module, absent):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not absent & set(loaded.split())


def test_no_two_classes_share_a_name():
    packages = (Path(__file__).parents[1] / name for name in ("calcore", "expectations", "tasks", "flows"))
    sources = (path.read_text() for package in packages for path in package.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, flags=re.M))
    assert [name for name, count in names.items() if count > 1] == []
