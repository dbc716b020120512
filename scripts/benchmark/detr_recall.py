"""python -m scripts.benchmark.detr_recall FOLDER: DETR's recall on a folder of sets, scored by 1 - P(no object)."""

import sys
from typing import Any

import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from modeling_pfrpn import Source
from modeling_pfrpn.boxes.detections import Detections
from modeling_pfrpn.boxes.ops import cxcywh_to_xyxy
from modeling_pfrpn.common.processes import Processes
from modeling_pfrpn.evaluation.metrics import ProposalRecall
from modeling_pfrpn.evaluation.report import as_table
from modeling_pfrpn.evaluation.scoring import predict_source
from modeling_pfrpn.evaluation.sets import find_sets, with_mean

DETR = "facebook/detr-resnet-50"


def main(folder: str) -> None:
    processor, model = AutoImageProcessor.from_pretrained(DETR), AutoModelForObjectDetection.from_pretrained(DETR)

    @torch.inference_mode()
    def predict(images: list[Any]) -> list[list[dict[str, Any]]]:
        image = images[0]
        output = model(**processor(image.rgb, return_tensors="pt"))
        boxes, scores = (
            cxcywh_to_xyxy(output.pred_boxes[0]) * torch.tensor(image.size_wh * 2),
            1 - output.logits[0].softmax(-1)[:, -1],
        )
        return [Detections.nameless(boxes, scores).to_results()]

    sets = find_sets(Source(folder))
    print(
        as_table(
            with_mean(
                {
                    name: ProposalRecall().compute(**predict_source(entry.test, predict, Processes()))
                    for name, entry in sets.items()
                }
            )
        )
    )


if __name__ == "__main__":
    main(sys.argv[1])
