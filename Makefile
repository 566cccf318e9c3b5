PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: install demo test test-all test-cluster test-lowest lint reference

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	$(BIN)/marl train experiments/demo.yaml --out $(DEMO)
	$(BIN)/marl evaluate $(DEMO) --env mpe2.simple_spread_v4 --against random

test: install
	$(BIN)/pytest -m 'not slow'

test-all: install
	$(BIN)/pytest

test-cluster: install
	$(BIN)/pytest -m slow tests/cluster

# With the lowest versions that pyproject.toml admits, bar the benchmark suites, which need later ones.
# TORCH=2.13.0 takes that torch instead.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '[[:alnum:]-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml \
	  | sed -E 's/(\[.*\])?>=/==/$(if $(TORCH),; s/^torch==.*/torch==$(TORCH)/)' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/floors.txt --editable '.[test]'
	$(LOWEST)/bin/pytest -m 'not slow' -k 'not (jaxmarl or mamujoco or vmas)'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python -m marl_rllib.experiment.reference
