"""Boxes for an image's main objects: a proposer's confident ones, tightened by SAM2."""

import torch
from torch import Tensor
from torchvision.ops import nms

from ..fewshot.segmenter import EncodedImage, Segmenter, tighten
from ..images.reading import LoadedImage
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline

LOWEST_SCORE = 0.5


def confident_objects(
    proposer: ObjectProposalPipeline, segmenter: Segmenter, image: LoadedImage, encoded: EncodedImage
) -> tuple[Tensor, Tensor, Tensor]:
    """Corner boxes as fractions, confidences and mask logits, best first. The best box is always kept."""
    found = proposer.run_batch([image], top_k=1, all_from=LOWEST_SCORE)[0].detections
    kept = nms(found.boxes, found.scores, 0.5)
    found = found[kept[(found.scores[kept] >= LOWEST_SCORE) | (kept == 0)]]
    boxes = found.boxes / torch.tensor(image.size_wh * 2)
    logits, quality = (part.cpu() for part in segmenter.masks_for_boxes(encoded, boxes))
    return tighten(boxes, logits), (1.4 * found.scores * quality.sqrt()).clamp(max=0.99), logits
