# Needs Python 3.11 or later, and installs into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-all lint bench constraints

demo: .venv/.installed
	$(BIN)/monitor demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not slow and not integration"

# Also needs PostgreSQL's server programs, Chromium, Java 17 and git.
test-all: test .venv/.installed-spark
	$(BIN)/pytest -q -n 2 -m "slow or integration"

lint: .venv/.installed-dev .venv/.installed-spark
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks

constraints: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@
