PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
DATA ?= ../shared/data
export FSTF_INNVESTIGATE_ENV ?= $(CURDIR)/.venv/innvestigate

.PHONY: install demo test lint check-wheel check-git bench

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(PIP) -e .
	@touch $@

.venv/.installed-%: setup.cfg | .venv/.installed
	$(PIP) -e '.[$*]'
	@touch $@

demo: install
	$(BIN)/fstf train ldpnet --out runs/demo --overwrite
	$(BIN)/fstf train protonet --epochs 0 --out runs/demo-untrained --overwrite
	$(BIN)/fstf eval --data digits --head logreg \
		--model runs/demo-untrained --model runs/demo/pretrain --model runs/demo
	$(BIN)/fstf explain --model runs/demo --image runs/demo/examples/3.png \
		--composite upper-epsilon-gamma-box --out runs/demo-explained.png --overwrite
	$(BIN)/fstf export --model runs/demo --out runs/demo-export

test: .venv/.installed-test
	$(BIN)/fstf setup innvestigate
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-wheel check-git: check-%: install
	tests/check_installation.sh $*

bench: .venv/.installed-test .venv/.installed-bench
	@$(BIN)/fstf setup innvestigate >/dev/null
	@$(BIN)/python benchmarks/ratios.py $(DATA)
