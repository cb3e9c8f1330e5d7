PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint constraints

run: .venv/serving
	$(BIN)/hedgerow serve $(ARGS)

test: .venv/testing
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/testing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Pins the newest versions that pyproject.toml allows.
constraints:
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/serving: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/testing: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/serving
