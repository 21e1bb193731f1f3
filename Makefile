PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-slow lint test-oldest tables

demo: .venv/installed
	$(BIN)/recns demo

# Two processes share the cores, so their threads must sleep while they wait.
test: .venv/installed-dev
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow"

# Several training processes, large logs, and every combination of encoder, sampler and loss.
test-slow: .venv/installed-dev
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n 2 --dist loadfile -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed

# The same tests on the lowest versions that pyproject.toml allows, those of `serve` too.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -nE 's/^ *"([a-z0-9-]+)(\[.*\])?>=([0-9.]+)",$$/\1==\3/p' pyproject.toml > .venv-oldest/oldest.txt
	.venv-oldest/bin/python -m pip install --quiet --constraint .venv-oldest/oldest.txt ".[dev]"
	.venv-oldest/bin/python -m pytest

# The tables of docs/samplers.md. DATA is a directory with a directory for each data set.
tables: .venv/installed
	$(BIN)/python benchmarks/samplers.py $(DATA)
	$(BIN)/python benchmarks/presets.py $(DATA) regions
