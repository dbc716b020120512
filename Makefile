# ONNX Runtime, which the tests need, has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Trains on every device of this machine. On two CPU cores, add: --config_file configs/accelerate/cpu2.yaml
LAUNCH ?= $(BIN)/accelerate launch

.PHONY: install demo test lint benchmark default-model scorer space

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/pfrpn propose examples/pictures --draw demo --output demo/proposals.json
	@echo "The images with their boxes are in demo/"

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m scripts.benchmark.speed
	$(BIN)/python -m scripts.benchmark.scale

# All that a Hugging Face Space needs, in dist/space.
space: install
	rm -rf dist/space && mkdir -p dist && cp -r examples/space dist/space
	$(BIN)/hatchling build --target wheel --directory dist/space

# data/coco, data/voc and data/varied are folders of Parquet files. Every step carries on where it stopped.
# These sets of data/varied are never trained on, so that they can choose between runs.
HELD_OUT := bolts_washers boron_nitride_flakes fabric_defects geese nuts orbital_craters warehouse_machines
VARIED := $(filter-out $(HELD_OUT),$(basename $(notdir $(wildcard data/varied/*.parquet))))
LABEL = $(LAUNCH) -m pfrpn pseudo-label --method segments --dtype bfloat16 --output $@

runs/labels/varied/%.parquet: | install
	$(LABEL) data/varied/$*.parquet

runs/labels/voc.parquet: | install
	$(LABEL) data/voc

# The default model of release 0.1.0.
runs/teacher/model.safetensors:
	mkdir -p $(@D)
	git archive 39e6247:modeling_pfrpn/weights | tar -x -C $(@D)

runs/stage1/model.safetensors: $(VARIED:%=runs/labels/varied/%.parquet) runs/labels/voc.parquet runs/teacher/model.safetensors
	$(LAUNCH) scripts/train.py configs/default/stage1.yaml --output_dir $(@D)

runs/stage2/model.safetensors: runs/stage1/model.safetensors
	$(LAUNCH) scripts/train.py configs/default/stage2.yaml --output_dir $(@D)

runs/mean/model.safetensors: runs/stage2/model.safetensors
	$(BIN)/python scripts/package_model.py runs/stage1 runs/stage2 --output $(@D)

runs/stage3/model.safetensors: runs/mean/model.safetensors
	$(LAUNCH) scripts/train.py configs/default/stage3.yaml --output_dir $(@D)

default-model: runs/stage3/model.safetensors
	$(BIN)/python scripts/package_model.py runs/stage3

# The few-shot scorer. It learns from the default model's boxes, so make it again after that.
scorer: runs/teacher/model.safetensors | install
	$(BIN)/python -m scripts.scorer.train data runs/teacher runs/scorer
