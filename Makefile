PYTHON ?= python3
STUDY ?= ragged-rmsnorm
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile
# Something of every layer, within a minute.
FAST := method/test_schedule.py method/test_selection.py store importing \
	oracle/test_oracle.py oracle/test_measured_oracle.py devices/simulator/test_simulator_faults.py \
	variants/kinds/test_user_variants.py engine/test_steps.py engine/test_tensors.py \
	study/parsing/test_study_file.py study/parsing/test_keys.py study/freezing/test_snapshot.py \
	audit/test_stopping.py report/tables/test_headline.py report/test_command_output.py \
	planner/test_model.py \
	pipeline/test_gating.py live/test_bench.py sharing/test_bundles.py cli/test_run.py
NATIVE = $(shell find kernels src tests examples -name '*.cpp' -o -name '*.h')

.PHONY: setup study test-fast test test-long lint format

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("kernelstudy needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,torch,triton,mlx]'
	$(BIN)/python -m compileall -q src
	touch $@

study: $(INSTALLED)
	@$(BIN)/kernelstudy run '$(STUDY)'

test-fast: $(INSTALLED)
	$(PYTEST) -m 'not long and not system' $(addprefix tests/,$(FAST))

test: $(INSTALLED)
	$(PYTEST) -m 'not long and not system'

test-long: $(INSTALLED)
	$(PYTEST) -m long

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow
	$(BIN)/clang-format -i $(NATIVE)
