PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench test test-all setup dev subjects releases agents harbor swebench bfcl check

## The micro profile on the installed subjects. More flags: make bench ARGS="--profile smoke"
bench: setup
	@$(BIN)/python scripts/bench.py --profile micro $(ARGS)

## The quick tests, which need only Python and git.
test: dev
	$(BIN)/python -m pytest --numprocesses auto --fast -rfE $(ARGS)

## Every test. Those on real subjects, agents and Harbor need the programs that the targets below install.
test-all: dev
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal $(ARGS)

## The pinned subjects, into a cache outside the checkout. Some only: make subjects ARGS="jj hg"
subjects: setup
	@$(BIN)/oakbench subject install $(ARGS)

## The oldest and newest releases that the tests run. Those built from crates only by name: ARGS=jj_newest
releases: setup
	@$(BIN)/oakbench subject install --data tests/versions/data $(ARGS)

## The pinned agent CLIs, from npm into the same cache. Some only: make agents ARGS=codex
agents: setup
	@$(BIN)/oakbench agent install $(ARGS)

## Real Harbor, in an environment of its own with Python 3.12.
harbor: setup
	@$(BIN)/oakbench subject install harbor

## The SWE-bench harness, likewise. Otherwise the first instance that needs it installs it.
swebench: setup
	@$(BIN)/oakbench subject install swebench

## BFCL's tasks and checkers, likewise.
bfcl: setup
	@$(BIN)/oakbench subject install bfcl

check: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/oakbench lint

setup: .venv/.setup
dev: .venv/.dev

.venv/.setup: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "oakbench needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

.venv/.dev: .venv/.setup
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	@touch $@
