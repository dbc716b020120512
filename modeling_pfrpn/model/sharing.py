"""What a saved model needs beside its weights: an image processor, the pipeline and a model card."""

import json
import shutil
from pathlib import Path

import yaml

from .configuration_pfrpn import PFRPNConfig
from .image_processing_pfrpn import PFRPNImageProcessor

CARD = """\
---
library_name: transformers
pipeline_tag: object-detection
tags: [pfrpn, object-proposal]
---

# PF-RPN object proposals

This model finds the objects in an image with no prompt. It gives boxes and scores, not class names.

```python
import modeling_pfrpn
from transformers import pipeline

pipeline("object-proposal", model=THIS_REPOSITORY)("image.jpg")
```

Without the `pfrpn` package, leave out its import and pass `trust_remote_code=True`.
The method is from PF-RPN (arXiv 2603.17554).
"""
_MARK = "<!-- Written on saving. Remove this line to keep your own changes. -->\n"


def model_card(config: PFRPNConfig) -> str:
    summary = config.training_summary or {}
    sections = [CARD]
    for key, title in {"recall": "Measured recall", "data": "Training data", "settings": "Settings"}.items():
        body = (
            yaml.safe_dump(summary[key], sort_keys=False, default_flow_style=None, width=110)
            if summary.get(key)
            else "Not recorded.\n"
        )
        # An indented block shows any name in it as plain text.
        sections.append(f"## {title}\n\n" + "".join(f"    {line}\n" for line in body.splitlines()))
    return "\n".join([*sections, _MARK])


def complete_repository(config: PFRPNConfig, folder: Path) -> None:
    """Add the processor, the pipeline and the card. A card that someone wrote or took over is left alone."""
    processor = folder / "preprocessor_config.json"
    if config.preprocessing or not processor.exists():
        PFRPNImageProcessor(**(config.preprocessing or {})).save_pretrained(folder)
    code = Path(__file__).parent
    if (code / "pipeline_pfrpn.py").exists():
        for file in code.glob("[!_]*.py"):
            shutil.copyfile(file, folder / file.name)
        saved = json.loads((folder / "config.json").read_bytes())
        entry = {"impl": "pipeline_pfrpn.ObjectProposalPipeline", "pt": ["AutoModelForObjectDetection"]}
        saved["custom_pipelines"] = {"object-proposal": entry}
        (folder / "config.json").write_text(json.dumps(saved, indent=2, sort_keys=True) + "\n", encoding="utf-8")
    card = folder / "README.md"
    if not card.exists() or _MARK in card.read_text(encoding="utf-8"):
        card.write_text(model_card(config), encoding="utf-8")
