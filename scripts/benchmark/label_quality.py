"""python -m scripts.benchmark.label_quality SOURCE FRACTION: pseudo boxes against a source's own, at IoU 0.5."""

import sys
from collections import Counter

import torch

from modeling_pfrpn import DEFAULT_MODEL, ObjectProposalPipeline, PFRPNForObjectDetection, Source
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.fewshot.segmenter import Segmenter
from modeling_pfrpn.labelling.objects import confident_objects
from modeling_pfrpn.labelling.segments import segment_everything


def main(path: str, fraction: str) -> None:
    segmenter = Segmenter.from_pretrained()
    proposer = ObjectProposalPipeline(PFRPNForObjectDetection.from_pretrained(DEFAULT_MODEL))
    counts: dict[str, Counter[str]] = {}
    for record in Source(path, fraction=float(fraction)).records():
        image, record = record.open()
        encoded, gt_boxes = segmenter.encode(image.rgb), torch.tensor(record.boxes) / torch.tensor(image.size_wh * 2)
        for name, boxes in {
            "whole image": torch.tensor([[0.05, 0.05, 0.95, 0.95]]),
            "segments": segment_everything(segmenter, encoded)[0],
            "objects": confident_objects(proposer, segmenter, image, encoded)[0],
        }.items():
            hits = iou(boxes[:, None], gt_boxes) >= 0.5
            counts.setdefault(name, Counter()).update(
                images=1, boxes=len(boxes), truths=len(gt_boxes), found=int(hits.any(0).sum())
            )
    for name, count in counts.items():
        precision, recall = count["found"] / count["boxes"], count["found"] / count["truths"]
        print(f"{name}: precision {precision:.1%}, recall {recall:.1%}, {dict(count)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
