"""python -m scripts.benchmark.false_alarms SUPPORT TEST: what the default few-shot threshold lets through."""

import sys

import torch
from transformers import pipeline

from modeling_pfrpn import Source
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.evaluation.scoring import as_prediction


def main(support: str, test: str) -> None:
    detector = pipeline("few-shot-object-detection", support=support)
    false_boxes, found = [], []
    for record in Source(test).records():
        record, results = record.checked(), as_prediction(detector(record.image))
        wanted = [
            (box, label)
            for box, label in zip(record.boxes, record.labels, strict=True)
            if label in detector.support.classes
        ]
        if not wanted:
            false_boxes.append(len(results["boxes"]))
        for box, label in wanted:
            overlaps = iou(torch.tensor(results["boxes"]).view(-1, 4), torch.tensor(box)).tolist()
            found.append(
                any(overlap >= 0.5 and name == label for overlap, name in zip(overlaps, results["labels"], strict=True))
            )
    print(f"{sum(false_boxes) / max(len(false_boxes), 1):.2f} false boxes on each of {len(false_boxes)} empty images")
    print(f"{sum(found) / len(found):.1%} of {len(found)} objects found at IoU 0.5 on the rest")


if __name__ == "__main__":
    main(*sys.argv[1:])
