PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# A file's tests stay in one process, since they share its fixtures.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo quick test lint

demo: $(READY)
	$(BIN)/stepgrid run pythia --size 14m --seed 0 --step 0 512 1000 8000 143000 --tasks agreement --output results

quick: $(READY)
	$(PYTEST) tests/unit

test: $(READY)
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,cuda,recipes]"
	touch $@
