# Every target first sets up .venv, with the versions that requirements.txt pins.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: mnist test lint

mnist: .venv/ready
	$(BIN)/python examples/mnist.py

test: .venv/ready
	$(BIN)/python -m pytest -n 2

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

.venv/ready: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "gantrain needs Python 3.11 to 3.13, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	touch $@
