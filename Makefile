PYTHON ?= python3
BIN := .venv/bin
# Trains on every device of this machine. On two CPU cores, add: --config_file configs/accelerate/cpu2.yaml
LAUNCH ?= $(BIN)/accelerate launch

.PHONY: install demo test lint benchmark default-model

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/pfrpn propose examples/pictures --draw demo --output demo/proposals.json
	@echo "The pictures with their boxes are in demo/"

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: install
	$(BIN)/python -m scripts.benchmark.speed
	$(BIN)/python -m scripts.benchmark.scale
