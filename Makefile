# Every target sets up .venv by itself. Pass options with ARGS, as in `make bench ARGS="--tables gradient"`.
PYTHON ?= python3
BIN := .venv/bin

# Over a hundred tests start a process, which would compile the library anew if no bytecode were kept.
# The workers fill the cores already, so BLAS gets no threads of its own.
TEST_ENVIRONMENT := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all test-oldest fuzz lint docs figures bench mutants wheel

demo: .venv/installed-base
	$(BIN)/python examples/fit_ode.py

test: .venv/installed-dev
	$(TEST_ENVIRONMENT) $(BIN)/python -m $(PYTEST) $(ARGS)

test-all: .venv/installed-dev
	AUTODIFF_TEST_ALL=1 $(TEST_ENVIRONMENT) $(BIN)/python -m $(PYTEST) $(ARGS)

# In an environment of its own. The oldest numba needs Python 3.13 or earlier.
test-oldest: .venv/oldest/installed
	$(TEST_ENVIRONMENT) .venv/oldest/bin/python -m $(PYTEST) $(ARGS)

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.fuzzing $(ARGS)

lint: .venv/installed-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy

docs: .venv/installed-docs
	$(BIN)/python -m mkdocs build --strict $(ARGS)

figures: .venv/installed-dev
	$(BIN)/python docs/course/figures/draw.py

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

mutants: .venv/installed-dev
	$(BIN)/python tests/mutants/run.py $(ARGS)

# Files left in build/ would go into the wheel, even if the source has lost them.
wheel: | $(BIN)/pip
	rm -rf build dist
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .
	PYTHON="$(CURDIR)/$(BIN)/python" .ci/check-wheel

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Python 3.11 or later is needed. Name one, as in: make demo PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

# One stamp for each set of extras, so that the demo does not wait for the test tools.
.venv/installed-base .venv/installed-dev .venv/installed-docs .venv/installed-bench: .venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@

.venv/oldest/installed: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints-oldest.txt --editable '.[dev]'
	@touch $@
