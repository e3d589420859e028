PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
UV := .uv/bin/uv

# Without stored bytecode, every Ray worker would compile TensorFlow's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint bench install

# Two networks on the two-day case, then a blind search of 90 days that LAL simulates. Repeating it resumes.
run: $(INSTALLED) runs/first-sfts
	$(BIN)/raysearch train --case allsky-20-short --model large-kernel --out runs/first
	$(BIN)/raysearch train --case allsky-20-short --model compact --engine local --out runs/first-compact
	$(BIN)/raysearch compare runs/first runs/first-compact --out runs/first-comparison
	$(BIN)/raysearch search --sfts runs/first-sfts --band 100:100.01 --budget 25s --set injections=0 --engine local \
	  --out runs/first-search

# H1 and L1 with one source, at 100.005 Hz, whose amplitude is 1/50 of the noise's in 1 Hz.
runs/first-sfts: | $(INSTALLED)
	mkdir -p $@.part
	$(BIN)/lalpulsar_Makefakedata_v5 --IFOs=H1,L1 --sqrtSX=1e-23,1e-23 --randSeed=1 --outSFTdir=$@.part \
	  --startTime=1238166018 --duration=7776000 --fmin=99.93 --Band=0.15 --SFTWindowType=rectangular \
	  --injectionSources='{Freq=100.005; f1dot=-4e-11; Alpha=4; Delta=-0.9; h0=2e-25; cosi=0.5; refTime=1238166018}'
	mv $@.part $@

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

# Importing the large packages stores their bytecode in a third of the time that compiling every file takes.
$(INSTALLED): pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -c 'import keras' 2>/dev/null & \
	  MLFLOW_DISABLE_TELEMETRY=true $(BIN)/python -c 'import ray.train, mlflow, numba'; wait
	touch $@

# Any Python can install uv, which finds or fetches the one in .python-version. In this folder pyenv would insist on that one.
$(UV):
	cd / && $(PYTHON) -m venv $(CURDIR)/.uv
	.uv/bin/python -m pip install --quiet uv
