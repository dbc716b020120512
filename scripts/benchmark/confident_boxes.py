"""python -m scripts.benchmark.confident_boxes FOLDER: how many labelled objects the confident proposals find."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torchvision.ops import box_iou
from transformers import pipeline

from modeling_pfrpn import Source, confident
from modeling_pfrpn.common.processes import Processes
from modeling_pfrpn.evaluation.report import as_table
from modeling_pfrpn.evaluation.scoring import predict_source
from modeling_pfrpn.evaluation.sets import find_sets, with_mean


def shares(source: Source, propose: Callable[[list[Any]], Any]) -> dict[str, float]:
    """At IoU 0.5: the labelled objects with a confident box, and the confident boxes on a labelled object."""
    entries = predict_source(source, lambda images: map(confident, propose(images)), Processes())
    hits = [
        box_iou(*(torch.tensor(entry["boxes"]).view(-1, 4) for entry in pair)) >= 0.5
        for pair in zip(entries["predictions"], entries["references"], strict=True)
    ]
    return {
        name: 100 * torch.cat([hit.any(axis) for hit in hits]).float().mean().item()
        for axis, name in enumerate(("Recall", "Precision"))
    }


def main(folder: str) -> None:
    propose = partial(pipeline("object-proposal"), threshold=0.5)
    print(as_table(with_mean({name: shares(one.test, propose) for name, one in find_sets(Source(folder)).items()})))


if __name__ == "__main__":
    main(sys.argv[1])
