# Needs Python 3.11 or later. To choose one: make test PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmarks

demo: .venv/installed
	$(BIN)/calwatch demo

# The tests start many processes, which would each compile the source, and start a pool of BLAS threads.
test: .venv/installed-test
	$(BIN)/python -m compileall -q calcore expectations tasks flows
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=logical --maxprocesses=4

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Without their dependencies, which would bring an older pandas. The parts that are timed run on ours.
benchmarks: .venv/installed-test
	$(INSTALL) --no-deps calzone-tool dcurves lifelines autograd autograd-gamma
	$(BIN)/python -m benchmarks $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@ .venv/installed
