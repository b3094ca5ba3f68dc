PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest

# An epoch of the digits is only 41 steps, so they need more epochs than the default grid has.
demo: .venv/installed
	$(BIN)/tflogreg sweep digits --epochs 1 10 100 500

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

# This needs Python 3.11 or 3.12, the last that TensorFlow 2.18 runs on.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest --numprocesses 2 tests --ignore tests/test_notebooks.py

.venv-oldest/installed: setup.cfg .ci/oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --requirement .ci/oldest.txt --editable .
	touch $@

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@
