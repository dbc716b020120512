"""The model card."""

import json
import re
from pathlib import Path

import yaml

from ..common.digests import fingerprint
from .configuration_pfrpn import PFRPNConfig

CARD = """\
---
library_name: transformers
license: {license}
pipeline_tag: object-detection
tags: [pfrpn, {task}]
---

{introduction}

```python
import modeling_pfrpn
from transformers import pipeline

pipeline("{task}"{model})("image.jpg")
```

Without the `pfrpn` package, leave out its import and pass `trust_remote_code=True`.
The method is from PF-RPN (arXiv 2603.17554). The code is under the Apache-2.0 licence. The weights are also bound by
the terms of the data and of any model that they started from.
"""
INTRODUCTIONS = {
    "object-proposal": """# PF-RPN object proposals

This model finds the objects in an image with no prompt. It gives boxes and scores, not class names.""",
    "object-detection": """# PF-RPN detector

This model finds and names the classes below, in images like those that it learnt from. Keep scores of 0.5 or more.""",
}
SECTIONS = {"classes": "Classes, and their boxes in training", "quality": "Measured quality"}
SECTIONS |= {"recall": "Measured recall", "data": "Training data", "credits": "Credits", "settings": "Settings"}
_MARK = "<!-- Saving the model writes this card again, unless it has been edited. {} -->\n"


def model_card(config: PFRPNConfig, name: str | None) -> str:
    """`name` is the repository's id or the folder's name; None for the default model."""
    summary = config.training_summary or {}
    model = "" if name is None else f", model={json.dumps(name, ensure_ascii=False)}"
    task = "object-detection" if config.is_detector else "object-proposal"
    parts = [CARD.format(license=json.dumps(config.license), model=model, task=task, introduction=INTRODUCTIONS[task])]
    for key, title in SECTIONS.items():
        if summary.get(key):
            flow = False if key in ("credits", "classes") else None
            body = yaml.safe_dump(summary[key], sort_keys=False, default_flow_style=flow, width=110, allow_unicode=True)
            # An indented block shows any name in it as plain text.
            parts.append(f"## {title}\n\n" + "".join(f"    {line}\n" for line in body.splitlines()))
    text = "\n".join([*parts, ""])
    return text + _MARK.format(fingerprint(text))


def is_unedited(card: Path) -> bool:
    text = re.sub(r"<!--[^\n]*\n\Z", "", whole := card.read_text(encoding="utf-8", errors="replace"))
    return whole == text + _MARK.format(fingerprint(text))
