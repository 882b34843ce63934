PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
READY := .venv/.installed
EXTRAS := excel,netcdf,recipes,tensorboard,zarr
LOWEST := .venv-lowest
TRAINERS := .venv-trainers
# A file's tests stay in one process, since they share its fixtures. The quick unit tests come last, so
# that both processes end together.
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder
# With two processes on two cores, a thread that spins while it waits only takes time from the other.
NO_SPINNING := OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE
PYTEST := $(NO_SPINNING) PYTHONPATH=$(CURDIR)/tests/support/startup $(BIN)/pytest $(PARALLEL)
# Most installed modules are never imported, so each is compiled at its first use, and then kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick lowest test full lint docs gpu-check trainers

demo: $(READY)
	$(BIN)/stepgrid run pythia --size 14m --seed 0 --step 0 512 1000 8000 143000 --tasks agreement --output results

quick: $(READY)
	$(PYTEST) tests/unit

lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(PARALLEL) tests/unit

test: $(READY)
	$(PYTEST) --durations 20 -m "not full"

full: $(READY)
	$(PYTEST) --durations 20

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

gpu-check: $(READY)
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu_check.py --device $(DEVICE) $(FLAGS)

trainers: $(READY) $(TRAINERS)/.installed
	TRAINERS_PYTHON=$(abspath $(TRAINERS))/bin/python $(BIN)/pytest tests/trainers/test_own_classes.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev,cuda,wandb,$(EXTRAS)]"
	touch $@

# The quick tests need only these tools of the dev extra.
$(LOWEST)/.installed: pyproject.toml constraints-lowest.txt
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --constraint constraints-lowest.txt --editable ".[$(EXTRAS)]" \
		hypothesis pytest pytest-timeout pytest-xdist
	touch $@

$(TRAINERS)/.installed: tests/trainers/requirements.txt
	$(PYTHON) -m venv $(TRAINERS)
	$(TRAINERS)/bin/pip install --quiet --no-compile --requirement $<
	touch $@
