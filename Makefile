PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test lint bench install

# The paper's architecture, then the compact network, on the two-day case. Repeating it resumes.
run: $(INSTALLED)
	$(BIN)/raysearch train --case allsky-20-short --model large-kernel --out runs/first
	$(BIN)/raysearch train --case allsky-20-short --model compact --out runs/first-compact
	$(BIN)/raysearch compare runs/first runs/first-compact --out runs/first-comparison

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(PYTEST_OPTIONS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.gpu

install: $(INSTALLED)

# Compiled bytecode halves the start-up of every Ray worker.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@
