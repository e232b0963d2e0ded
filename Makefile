PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-chaos test-mutants test-slurm test-torch test-vm test-gpu lint record-surface record-format

demo: .venv/.installed
	@$(BIN)/fairgpu demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 5

KILLS ?= 300
test-chaos: .venv/.installed-dev
	FAIRGPU_TEST_KILLS=$(KILLS) $(BIN)/pytest -q -n 3 -raP tests/chaos
	FAIRGPU_TEST_KILLS=45 $(BIN)/pytest -q -raP tests/slurm/test_chaos.py

test-mutants: .venv/.installed-dev
	$(BIN)/python -m tests.faults.planted

# CI has Slurm 22.05. This repeats its tests on Debian 13's 24.11, with a database and without.
test-slurm: .venv/.installed-dev
	FAIRGPU_TEST_SLURM=24.11 $(BIN)/pytest -q -n 3 tests/slurm
	FAIRGPU_TEST_SLURM=24.11 FAIRGPU_TEST_SLURMDBD=no $(BIN)/pytest -q -n 3 tests/slurm
	FAIRGPU_TEST_SLURM=24.11 FAIRGPU_TEST_SLURMDBD=no $(BIN)/pytest -q tests/slurm/check_bare_servers.py

# PyTorch is large, so it gets an environment of its own, and CI leaves this out.
TORCH ?= .venv/torch
test-torch: .venv/.installed-dev $(TORCH)/bin/accelerate
	FAIRGPU_TEST_TORCH=$(abspath $(TORCH)) $(BIN)/pytest -q tests/injob/check_*.py tests/kubernetes/check_torch.py

test-vm: .venv/.installed-dev
	$(BIN)/pytest -q tests/vm/check_*.py

# It installs nothing, since a machine with a GPU often has no internet.
test-gpu:
	PYTHONPATH=src $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) tests/gpu/check_gpu.py

docs: .venv/.installed-dev
	$(BIN)/python -m tests.support.reference

record-surface: .venv/.installed-dev
	$(BIN)/python -m tests.compatibility.surface

record-format: .venv/.installed-dev
	$(BIN)/python -m tests.compatibility.stored

# These run on Python 3.9, but mypy goes back only to 3.10.
IN_JOB := $(patsubst %,src/fairgpu/%.py,__init__ __main__ _version errors huggingface job lightning resuming)
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 --follow-imports=skip --cache-dir .mypy_cache/in-job $(IN_JOB)
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "This needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.installed

$(TORCH)/bin/accelerate:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install -q torch==2.13.0 numpy
	$(TORCH)/bin/pip install -q torch==2.13.0 lightning==2.6.6 transformers==5.27.1 accelerate==1.16.0 deepspeed==0.20.4
