"""An earlier model's boxes, for the objects that a data set leaves unlabelled and would teach as background."""

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou, nms

from ..boxes.ops import cxcywh_to_xyxy
from ..checkpoints.loading import resolve_model
from ..common.digests import weights_digest
from ..common.errors import DataError
from ..model.modeling_pfrpn import PFRPNForObjectDetection
from .augmentation.views import MODEL_LABEL_WEIGHT, Targets

QUERIES = 200
LOWEST_KEPT = 0.25
LOWEST_TAUGHT = 0.36
SMALL_AREA = 0.05**2


class Teacher:
    """It reads the student's backbone features, so that a view costs it only its head."""

    def __init__(self, name: str, student: PFRPNForObjectDetection, dtype: torch.dtype) -> None:
        model = PFRPNForObjectDetection.from_pretrained(resolve_model(name), num_queries=QUERIES)
        backbones = [(weights_digest(one.backbone), one.backbone.out_features) for one in (model, student)]
        if not model.config.dense or backbones[0] != backbones[1]:
            raise DataError(f"the teacher {name} must be a dense model with the same backbone as the one in training")
        self.state = weights_digest(model)
        self.model = model.to(student.device, dtype)

    def __call__(self, pixel_values: Tensor, features: tuple[Tensor, ...]) -> Tensor:
        """(box, 5) for one image: corners as fractions, and a score."""
        output = self.model.propose(pixel_values, backbone_features=features)
        found = torch.cat([cxcywh_to_xyxy(output.pred_boxes[0]).clamp(0, 1), output.scores[0, :, None]], 1).cpu()
        found = found[found[:, 4] > LOWEST_KEPT]
        return found[nms(found[:, :4], found[:, 4], 0.5)]


def completed(targets: Targets, found: Tensor) -> Targets:
    """The targets, and those of a teacher's boxes that are not among them, each as sure as its score."""
    # A small box may miss its object's label by much, and still be of that object.
    same_object = torch.where(box_area(found) < SMALL_AREA, 0.1, 0.4)[:, None]
    found = found[(found[:, 4] > LOWEST_TAUGHT) & (box_iou(found[:, :4], targets.boxes) < same_object).all(1)]
    weights = (found[:, 4] - 0.1).clamp(max=MODEL_LABEL_WEIGHT)
    return targets + Targets.nameless(found[:, :4], weights, True)
