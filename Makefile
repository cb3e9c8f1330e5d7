PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint check-install check-clients check-image check-kills constraints

run: .venv/serving
	$(BIN)/hedgerow serve $(ARGS)

test: .venv/testing
	$(BIN)/pytest -n 2 -m 'not slow' $(ARGS)

test-slow: .venv/testing
	$(BIN)/pytest -n 2 -m slow $(ARGS)

lint: .venv/testing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-install check-clients check-image: check-%: .venv/testing
	$(BIN)/pytest tests/packaging/check_$*.py

# The replicas' half needs HEDGEROW_TEST_POSTGRES.
check-kills: .venv/testing
	HEDGEROW_TEST_FULL=1 $(BIN)/pytest -s tests/faults/test_kills.py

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
