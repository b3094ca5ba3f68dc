VERSION := $(strip $(shell cat .python-version))
PYTHON ?= python$(VERSION)
PYTEST := .venv/bin/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow test-extras always

# An epoch of the digits is only 41 steps, so they need more epochs than the default grid has.
demo: .venv/installed
	.venv/bin/tflogreg sweep digits --epochs 1 10 100 500

test: .venv/installed-test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-test
	$(PYTEST) -m slow
	KERAS_BACKEND=jax $(PYTEST) tests/backends

# These tests need large packages, and download pretrained networks.
test-extras: .venv-extras/installed
	.venv-extras/bin/pytest tests/extras
	KERAS_BACKEND=torch .venv-extras/bin/pytest --numprocesses 2 tests/backends

.venv/installed: .venv/pyvenv.cfg setup.cfg
	.venv/bin/python -m pip install --quiet --editable .
	touch $@

.venv/installed-test: .venv/pyvenv.cfg setup.cfg
	.venv/bin/python -m pip install --quiet --editable ".[test]"
	touch .venv/installed $@

.venv-extras/installed: .venv-extras/pyvenv.cfg setup.cfg
	.venv-extras/bin/python -m pip install --quiet --editable ".[test,pretrained,torch]"
	touch $@

has_version = $(filter $(VERSION).%,$(shell $(1) --version 2>/dev/null))
no_python = This needs Python $(VERSION), which `$(PYTHON)` doesn't run. Get it from python.org or \
	with `uv python install $(VERSION)`, or name it with `make PYTHON=...`
new_environment = $(if $(call has_version,$(PYTHON)),$(PYTHON) -m venv --clear $(1),$(error $(no_python)))

# An environment is made anew if it is missing or holds another version of Python.
.venv/pyvenv.cfg .venv-extras/pyvenv.cfg: %/pyvenv.cfg: always
	$(if $(call has_version,$*/bin/python),,$(call new_environment,$*))
