"""A detector's class head: linear in fixed features of each box, so that it can be fitted in closed form.

The trained boxes' scores come from few images. The backbone's features, which training has not changed, say again
whether a box is on a wanted object, and then on which.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_area, nms
from transformers import initialization as init

from ...boxes.ops import cxcywh_to_xyxy, intersection, iou
from ..configuration_pfrpn import PFRPNConfig
from ..parts.predictions import Labels
from .description import COLOUR, IN_CROP, IN_VIEW, SHAPE, Backbone, Blocks, Seen

WAVES = 128
COPY_IOU = 0.6
NESTED_DISCOUNT = 0.25
FAINT, FAINT_BOXES, PLAUSIBLE = 0.03, 70, 0.25
"""A pass names so many of the boxes that are not too faint, and all that are plausible."""
WORTH_A_CROP, SURE = 0.15, 0.97


class Ridge(nn.Module):
    """Its features' products are weighted cosines of the rows' blocks, and Gaussians of their colours and shapes."""

    def __init__(self, blocks: Blocks, width: int, outputs: int, colour: float = 0, shape: float = 0) -> None:
        super().__init__()
        total = sum(weight for _, weight in blocks) / (1 - colour - shape)
        self.lengths = [length * width for length, _ in blocks]
        self.factors = [(weight / total) ** 0.5 for _, weight in blocks]
        self.wave_factors = (colour / WAVES) ** 0.5, (shape / WAVES) ** 0.5
        self.centre = nn.Buffer(torch.empty(sum(self.lengths)))
        self.waves = nn.Buffer(torch.empty(COLOUR + SHAPE, WAVES))
        self.linear = nn.Linear(sum(self.lengths) + 4 * WAVES, outputs)

    def initialize(self) -> None:
        init.zeros_(self.centre)
        init.normal_(self.waves)

    def features(self, rows: Tensor) -> Tensor:
        blocks, colour, shape = rows.float().split([sum(self.lengths), COLOUR, SHAPE], 1)
        centred = (blocks - self.centre).split(self.lengths, 1)
        parts = [factor * functional.normalize(part) for factor, part in zip(self.factors, centred, strict=True)]
        waves = self.waves.float()
        for factor, angles in zip(self.wave_factors, (colour @ waves[:COLOUR], shape @ waves[COLOUR:]), strict=True):
            parts += [factor * angles.sin(), factor * angles.cos()]
        return torch.cat(parts, 1)

    def forward(self, rows: Tensor) -> Tensor:
        return functional.linear(self.features(rows), self.linear.weight.float(), self.linear.bias.float())


class Classifier(nn.Module):
    """`shift` moves the scores' logits, so that a half is the right threshold."""

    def __init__(self, config: PFRPNConfig, width: int) -> None:
        super().__init__()
        classes, self.patch_size = len(config.id2label), config.backbone_config.patch_size
        self.verifier = Ridge(IN_VIEW, width, 1)
        self.namer = Ridge(IN_VIEW, width, classes, 0.2, 0.09)
        self.crop_namer = Ridge(IN_CROP + IN_VIEW, width, classes, 0.1, 0.045) if config.reads_crops else None
        self.shift = nn.Buffer(torch.empty(()))

    def initialize(self) -> None:
        init.zeros_(self.shift)

    def forward(self, seen: Seen, boxes_cxcywh: Tensor, objectness: Tensor, backbone: Backbone) -> Tensor:
        """From one pass's proposals to rows of corners as fractions and a score a class."""
        boxes, objectness = candidates(boxes_cxcywh, objectness)
        rows = seen.in_view(boxes)
        chances = objectness * functional.softplus(self.verifier(rows)[:, 0], 10).clamp(max=1).sqrt()
        chances = chances * (1 - NESTED_DISCOUNT * _nested(boxes, chances))
        names = self.namer(rows).softmax(1)
        if self.crop_namer is not None:
            unsure = (chances > WORTH_A_CROP) & (names.amax(1) < SURE)
            # An exported backbone cannot take an empty batch, nor tell a batch of one from any other.
            least = 2 * torch.compiler.is_exporting()
            some = (unsure | (torch.arange(rows.shape[0], device=rows.device) < least)).nonzero()[:, 0]
            torch._check(some.shape[0] >= least)
            if least or len(some):
                close = torch.cat([seen.in_crops(boxes[some], backbone, self.patch_size), rows[some]], 1)
                names = torch.where(unsure[:, None], names.index_put((some,), self.crop_namer(close).softmax(1)), names)
        return torch.cat([boxes, shifted(chances[:, None] * names.sqrt(), self.shift.float())], 1)

    def loss(self, images: list[Seen], labels: Labels, backbone: Backbone) -> Tensor:
        """For training a detector further: the names of the true boxes."""
        terms = [0 * parameter.float().sum() for parameter in self.parameters()]
        for seen, label in zip(images, labels, strict=True):
            if len(label["boxes"]):
                rows = seen.in_view(boxes := cxcywh_to_xyxy(label["boxes"].float()))
                logits = [self.namer(rows)]
                if self.crop_namer is not None:
                    logits.append(
                        self.crop_namer(torch.cat([seen.in_crops(boxes, backbone, self.patch_size), rows], 1))
                    )
                terms += [functional.cross_entropy(part, label["class_labels"]) / len(labels) for part in logits]
        return torch.stack(terms).sum()


def candidates(boxes_cxcywh: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
    """A pass's distinct boxes, each the mean of its copies, as corners, best first, and two at least."""
    boxes, objectness = cxcywh_to_xyxy(boxes_cxcywh.float()).clamp(0, 1), objectness.float()
    kept = nms(boxes, objectness, COPY_IOU)
    kept = torch.cat([kept, kept[:1]])
    rank, scores = torch.arange(kept.shape[0], device=kept.device), objectness[kept]
    worthy = ((scores > FAINT) & (rank < FAINT_BOXES)) | (scores > PLAUSIBLE)
    kept = kept[(worthy & (rank < kept.shape[0] - 1)) | (rank < 2)]
    torch._check(kept.shape[0] >= 2)
    votes = (iou(boxes[kept][:, None], boxes) > COPY_IOU) * objectness.square()
    return (votes @ boxes + 1e-9 * boxes[kept]) / (votes.sum(1, keepdim=True) + 1e-9), objectness[kept]


def _nested(boxes: Tensor, chances: Tensor) -> Tensor:
    """From 0 to 1: how wholly each box lies in a better one, or holds one."""
    areas = box_area(boxes).clamp(min=1e-9)
    shared = intersection(boxes[:, None], boxes) / torch.minimum(areas[:, None], areas)
    return (2 * (shared * (chances > chances[:, None])).amax(1) - 1).clamp(min=0)


def shifted(scores: Tensor, shift: Tensor) -> Tensor:
    """The sigmoid of their logits plus `shift`."""
    return scores / (scores + (1 - scores) * (-shift).exp())
