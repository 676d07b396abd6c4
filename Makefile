# Each target sets up what it needs, in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test test-slow test-slurm test-all lint bench bench-overhead bench-epochs gpu-check tables

demo: $(VENV)/.installed
	$(VENV)/bin/clbench run

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n auto -m "not slow and not slurm" $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n auto -m slow $(ARGS)

test-slurm: $(VENV)/.installed-dev
	bash tests/launchers/with_slurm.sh $(ARGS)

test-all: test test-slow

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: bench-overhead bench-epochs

bench-overhead: $(VENV)/.installed
	$(VENV)/bin/python benchmarks/overhead.py

bench-epochs: $(VENV)/.installed
	$(VENV)/bin/python benchmarks/speed.py $(ARGS)

gpu-check: $(VENV)/.installed-dev
	$(VENV)/bin/python benchmarks/gpu_check.py $(ARGS)

tables: $(VENV)/.installed
	PYTHONPATH=tests $(VENV)/bin/python tests/docs/reference_tables.py

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)
