"""python scripts/package_model.py RUN_DIR...: make the mean of these runs' weights the default model.

The last run gives the settings. Only the trained part is kept, in float16: the backbone is loaded by name, so it
must still be the stock one.
"""

import argparse
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save

from modeling_pfrpn import DEFAULT_MODEL, PFRPNForObjectDetection, PFRPNImageProcessor
from modeling_pfrpn.common.digests import weights_digest
from modeling_pfrpn.common.settings import read_yaml
from modeling_pfrpn.model.card import model_card
from modeling_pfrpn.training.recipe import load_recipe

RECIPES = Path(__file__).parents[1] / "configs" / "default"


def package(runs: list[str], folder: Path, recall: list[Path]) -> None:
    # What only inference reads is chosen after training, so the recipe has the last word on it.
    recipe = load_recipe(RECIPES / "stage1.yaml").model
    models = [PFRPNForObjectDetection.from_pretrained(run, **recipe.config) for run in runs]
    model, processor, states = models[-1], PFRPNImageProcessor(**recipe.processor), [one.state_dict() for one in models]
    model.load_state_dict({name: torch.stack([state[name] for state in states]).double().mean(0) for name in states[0]})
    config, trained = model.config, weights_digest(model.backbone)
    model.load_stock_backbone()
    if weights_digest(model.backbone) != trained:
        sys.exit("the backbone was trained, so it cannot be left out")
    weights = {name: value.half() for name, value in model.state_dict().items() if not name.startswith("backbone.")}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_bytes(save(weights, {"format": "pt"}))
    config.stores_backbone, config.preprocessing, config.license = False, processor.settings, "apache-2.0"
    config.training_summary["recall"] = {
        f"{file.stem}/{name}": row for file in recall for name, row in json.loads(file.read_bytes()).items()
    }
    config.training_summary["credits"] = read_yaml(RECIPES / "credits.yaml")
    # This folder's code is the package itself.
    vars(config).pop("auto_map", None)
    config.to_json_file(folder / "config.json")
    settings = processor.settings | {"image_processor_type": type(processor).__name__}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    (folder / "README.md").write_text(model_card(config, None), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--recall", type=Path, nargs="*", default=[], help="what `pfrpn evaluate --json` printed")
    parser.add_argument("--output", type=Path, default=Path(DEFAULT_MODEL), help="a folder in place of the default's")
    arguments = parser.parse_args()
    package(arguments.runs, arguments.output, arguments.recall)
