PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

# An epoch of the digits is only 41 steps, so they need more epochs than the default grid has.
demo: .venv/installed
	$(BIN)/tflogreg sweep digits --epochs 1 10 100 500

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
