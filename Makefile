PYTHON ?= python3
STUDY ?= ragged-rmsnorm
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile
NATIVE = $(shell find kernels src tests examples -name '*.cpp' -o -name '*.h')

.PHONY: setup study test test-long lint format

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("kernelstudy needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,torch,triton,mlx]'
	$(BIN)/python -m compileall -q src
	touch $@

study: $(INSTALLED)
	@$(BIN)/kernelstudy run '$(STUDY)'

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
