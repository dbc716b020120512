"""python scripts/package_model.py RUN_DIR...: make the mean of these runs' weights the default model.

The last run gives the settings. Only the trained part is kept, in float16: the backbone is loaded by name, so it
must still be the stock one.
"""

import argparse
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from modeling_pfrpn import DEFAULT_MODEL, PFRPNForObjectDetection, PFRPNImageProcessor
from modeling_pfrpn.model.sharing import model_card

INPUT_SIDE = 512
"""Larger than in training, which is cheaper at 448: small objects gain more than large ones lose."""


def package(runs: list[str], folder: Path, recall: Path | None = None) -> None:
    models = [PFRPNForObjectDetection.from_pretrained(run) for run in runs]
    model, states = models[-1], [model.state_dict() for model in models]
    model.load_state_dict({name: torch.stack([state[name] for state in states]).double().mean(0) for name in states[0]})
    config, trained = model.config, model.backbone.state_dict()
    model.load_stock_backbone()
    if not all(torch.equal(value, trained[name]) for name, value in model.backbone.state_dict().items()):
        sys.exit("the backbone was trained, so it cannot be left out")
    folder.mkdir(parents=True, exist_ok=True)
    weights = {
        name: value.half().contiguous()
        for name, value in model.state_dict().items()
        if not name.startswith("backbone.")
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config.preprocessing["size"] = {"height": INPUT_SIDE, "width": INPUT_SIDE}
    processor = PFRPNImageProcessor(**config.preprocessing)
    config.stores_backbone = False
    config.training_summary["recall"] = recall and json.loads(recall.read_bytes())
    # This folder's code is the package itself.
    vars(config).pop("auto_map", None)
    config.to_json_file(folder / "config.json")
    processor.to_json_file(folder / "preprocessor_config.json")
    (folder / "README.md").write_text(model_card(config), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--recall", type=Path, help="what `pfrpn evaluate --json` printed, for the model card")
    arguments = parser.parse_args()
    package(arguments.runs, Path(DEFAULT_MODEL), arguments.recall)
