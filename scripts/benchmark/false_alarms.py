"""python -m scripts.benchmark.false_alarms SUPPORT TEST: what the default few-shot threshold lets through."""

import sys

import torch
from transformers import pipeline

from modeling_pfrpn import Source
from modeling_pfrpn.boxes.detections import Detections
from modeling_pfrpn.boxes.ops import iou


def main(support: str, test: str) -> None:
    detector = pipeline("few-shot-object-detection", support=support)
    false_boxes, found = [], []
    for record in Source(test).records():
        record, results = record.checked(), Detections.from_results(detector(record.image))
        gt = [pair for pair in zip(record.boxes, record.labels, strict=True) if pair[1] in detector.support.classes]
        if not gt:
            false_boxes.append(len(results))
        for box, label in gt:
            same_class = torch.tensor([name == label for name in results.names], dtype=torch.bool)
            found.append(bool((iou(results.boxes[same_class], torch.tensor(box)) >= 0.5).any()))
    print(f"{sum(false_boxes) / max(len(false_boxes), 1):.2f} false boxes on each of {len(false_boxes)} empty images")
    print(f"{sum(found) / len(found):.1%} of {len(found)} objects found at IoU 0.5 on the rest")


if __name__ == "__main__":
    main(*sys.argv[1:])
