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
	@echo "The images with their boxes are in demo/"

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: install
	$(BIN)/python -m scripts.benchmark.speed
	$(BIN)/python -m scripts.benchmark.scale

# COCO, VOC and IMAGENET are folders of Parquet files. Every step carries on where it stopped.
LABEL = $(LAUNCH) -m pfrpn pseudo-label --dtype bfloat16 --output $@

runs/labels/coco/train.parquet: | install
	$(LABEL) $(COCO) --method segments

runs/labels/voc/train.parquet: | install
	$(LABEL) $(VOC) --method segments

runs/stage1/model.safetensors: runs/labels/coco/train.parquet runs/labels/voc/train.parquet
	$(LAUNCH) scripts/train.py configs/default/stage1.yaml --output_dir $(@D)

runs/self-labels/imagenet.parquet: runs/stage1/model.safetensors
	$(LABEL) $(IMAGENET) --model runs/stage1

default-model: runs/self-labels/imagenet.parquet
	$(LAUNCH) scripts/train.py configs/default/stage2.yaml --output_dir runs/stage2
	$(BIN)/python scripts/package_model.py runs/stage1 runs/stage2
