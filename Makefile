PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-long lint bench

demo: $(VENV)/.run  ## Learn a simulated kiln in one firing, and compare the result with a tuned PID
	rm -rf runs/demo
	$(BIN)/qloop run kiln --sim --for 11h --out runs/demo
	$(BIN)/qloop evaluate runs/demo
	$(BIN)/qloop report runs/demo

test: $(VENV)/.dev  ## The quick tests
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -rs

test-long: $(VENV)/.dev  ## The checks that take minutes
	$(BIN)/pytest -q -m long --timeout 3600 -rs

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev  ## Every benchmark, one after another
	$(BIN)/python benchmarks/all.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/.run
