PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

# Each demo gets a folder of its own, since results are never overwritten.
demo: .venv/installed
	$(BIN)/tflogreg sweep digits --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@
