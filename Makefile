# Great Expectations has no release for Python 3.15 yet. To name an interpreter: make test PYTHON=/path/to/it
PYTHON ?= python$(shell cat .python-version)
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
	$(BIN)/mypy --num-workers=auto

# Without their own requirements, of an older pandas and Python. The parts that are timed run on ours.
benchmarks: .venv/installed-test
	$(INSTALL) --no-deps --ignore-requires-python calzone-tool dcurves lifelines autograd autograd-gamma
	$(BIN)/python -m benchmarks $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@ .venv/installed
