PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
NEWEST := .venv/newest
HALF := $(addprefix tests/,cli experiment gpu launch migrations play report rllib)
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: install demo test test-all test-ci test-cluster test-gpu test-lowest test-newest lint reference site

install: .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Python 3.11 to 3.14 is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/usable

# The package alone, without the tools for testing it and the suites of environments.
.venv/usable: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	@touch $@

demo: .venv/usable
	$(BIN)/marl train experiments/demo.yaml --out $(DEMO)
	$(BIN)/marl evaluate $(DEMO) --env mpe2.simple_spread_v4 --against random

# In two halves at once.
test: install
	printf '%s\n' '$(HALF)' '$(addprefix --ignore=,$(HALF))' | xargs -P 2 -L 1 $(BIN)/pytest -q -m 'not slow'

test-all: install
	$(BIN)/pytest

# The slow tests that matter most, which CI runs after `make test`.
test-ci: install
	grep -v '^#' .ci/slow-tests | xargs -P 2 -L 1 $(BIN)/pytest -q -m slow -rfEs

test-gpu: install
	$(BIN)/python benchmarks/gpu.py

test-cluster: install
	$(BIN)/pytest -m slow tests/cluster tests/experiment/test_storage.py

# With the lowest versions that pyproject.toml admits, bar the benchmark suites, which need later ones.
# TORCH=2.13.0 takes that torch instead.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '[[:alnum:]-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml \
	  | sed -E 's/(\[.*\])?>=/==/$(if $(TORCH),; s/^torch==.*/torch==$(TORCH)/)' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/floors.txt --editable '.[test]'
	$(LOWEST)/bin/pytest -m 'not slow' -k 'not (jaxmarl or mamujoco or vmas)'

# With the newest versions that pyproject.toml admits, which is what a plain `pip install .` gets.
# TORCH=2.13.0 takes that torch instead.
test-newest:
	$(PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/pip install --quiet $(if $(TORCH),torch==$(TORCH)) --editable '.[jaxmarl,mamujoco,test,vmas]'
	$(NEWEST)/bin/pip list | grep -E '^(jax|ray|torch) '
	$(NEWEST)/bin/pytest -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in build/site. A broken link fails it.
site: install
	PATH=$(BIN):$$PATH NO_MKDOCS_2_WARNING=1 mkdocs build

reference: install
	$(BIN)/python -m marl_rllib.experiment.reference
