"""An earlier model's boxes, for the objects that a data set leaves unlabelled and would teach as background."""

from typing import Any

import torch
from torch import Tensor

from ..boxes.ops import cxcywh_to_xyxy, iou, xyxy_to_cxcywh
from ..checkpoints.loading import resolve_model
from ..common.digests import weights_digest
from ..common.errors import DataError
from ..model.dense.loss import PaddedTargets
from ..model.modeling_pfrpn import PFRPNForObjectDetection
from ..model.parts.predictions import Labels, take_rows
from .augmentation.views import MODEL_LABEL_WEIGHT

QUERIES, MOST_TAUGHT = 200, 80
LOWEST_TAUGHT = 0.36
COPY_IOU = 0.5
SMALL_AREA = 0.05**2


class Teacher:
    """It reads the student's backbone features, so that a view costs it only its head."""

    def __init__(self, name: str, student: PFRPNForObjectDetection, dtype: torch.dtype) -> None:
        model = PFRPNForObjectDetection.from_pretrained(resolve_model(name), num_queries=QUERIES, dtype=torch.float32)
        backbones = [(weights_digest(one.backbone), one.backbone.out_features) for one in (model, student)]
        learns = any(parameter.requires_grad for parameter in student.backbone.parameters())
        if learns or not (model.config.dense and student.config.dense) or backbones[0] != backbones[1]:
            raise DataError(f"the teacher {name} and the model in training must be dense, on the same frozen backbone")
        self.model = model.to(student.device, dtype)

    @torch.no_grad()
    def teach(self, inputs: dict[str, Any], rows: list[int]) -> None:
        """Complete the labels of those images among a model's inputs, and add the features for the student to use."""
        if "backbone_features" not in inputs:
            inputs["backbone_features"] = self.model.extract_features(inputs["pixel_values"])
        mask, labels = inputs.get("pixel_mask"), inputs["labels"]
        chosen = torch.tensor(rows).to(self.model.device, non_blocking=True)
        output = self.model.propose(
            inputs["pixel_values"][chosen],
            None if mask is None else mask[chosen],
            backbone_features=tuple(part[chosen] for part in inputs["backbone_features"]),
        )
        fuller = completed([labels[row] for row in rows], output.pred_boxes, output.scores)
        for row, label in zip(rows, fuller, strict=True):
            labels[row] = label


def completed(labels: Labels, boxes: Tensor, scores: Tensor) -> Labels:
    """The labels, and those of a teacher's (batch, query) boxes that are not among them, each as sure as its score.

    The other places are padding, of weight zero, so that nothing here waits for the device.
    """
    known, corners = PaddedTargets.pad(labels), cxcywh_to_xyxy(boxes).clamp(0, 1)
    boxes, labelled = xyxy_to_cxcywh(corners), cxcywh_to_xyxy(torch.cat([known.boxes, known.ignored], 1))
    copies = (iou(corners[:, :, None], corners[:, None]) > COPY_IOU) & (scores[:, None] > scores[..., None])
    # A small box may miss its object's label by much, and still be of that object.
    same_object = torch.where(boxes[..., 2:].prod(-1, keepdim=True) < SMALL_AREA, 0.1, 0.4)
    new = ~copies.any(2) & ~(iou(corners[:, :, None], labelled[:, None]) >= same_object).any(2)
    weights = (scores - 0.1).clamp(max=MODEL_LABEL_WEIGHT) * (new & (scores > LOWEST_TAUGHT))
    weights, best = weights.topk(min(MOST_TAUGHT, weights.shape[1]))
    boxes = torch.cat([known.boxes, take_rows(boxes, best) * (weights > 0)[..., None]], 1)
    rows = zip(labels, boxes, torch.cat([known.weights, weights], 1), strict=True)
    return [{"boxes": own, "weights": sure, "ignored_boxes": label["ignored_boxes"]} for label, own, sure in rows]
