# `make demo` and `make test` need only Python 3.11 or later. Each target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint wheel interop bench peers

demo: $(VENV)/.has-core
	$(BIN)/icemeta demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -m "not peers" -n auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds build/dist/, then installs the wheel elsewhere and runs it, once for each interpreter in PYTHONS.
PYTHONS ?= $(PYTHON)
wheel: $(VENV)/.has-build
	rm -rf build/dist
	$(BIN)/python -m build --outdir build/dist
	for python in $(PYTHONS); do $$python .ci/try_wheel.py build/dist/*.whl || exit; done

# The tests against Java, Spark, PyIceberg, DuckDB and real servers.
interop: $(VENV)/.has-test $(VENV)/.has-bench peers
	$(BIN)/python -m pytest -q -m peers $(ARGS)

# Times icemeta beside whichever peers are installed. `make bench ARGS=--help` lists the options.
bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

peers: $(VENV)/.has-peers
	PYTHON=$(BIN)/python bash benchmarks/peers/install.sh

$(VENV)/.has-core: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "icemeta needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	$(PIP) --editable .
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-core
	$(PIP) --editable ".[all]" --group $*
	@touch $@
