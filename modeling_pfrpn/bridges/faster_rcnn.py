"""PF-RPN as the proposer of torchvision's two-stage detectors."""

from typing import Any

import torch
from torch import Tensor, nn

from ..boxes.detections import Detections
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline


class RegionProposer(nn.Module):
    """Stands in for a detector's `rpn`. `transform` is that detector's, whose normalisation it undoes.

    It learns nothing, and its weights are no part of the detector's, so it stays on its pipeline's device.
    """

    def __init__(self, proposer: ObjectProposalPipeline, transform: Any, top_k: int = 300) -> None:
        super().__init__()
        self.proposer, self.top_k = proposer, top_k
        self.statistics = list(transform.image_mean), list(transform.image_std)

    def forward(self, images: Any, features: Any, targets: Any = None) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Corner boxes for each of an `ImageList`, and no loss."""
        mean, std = torch.tensor(self.statistics)[..., None, None]
        pixels = ((images.tensors.detach().float().cpu() * std + mean) * 255).round().clamp(0, 255).byte()
        unpadded = [one[:, :height, :width] for one, (height, width) in zip(pixels, images.image_sizes, strict=True)]
        # The detector's own mixed precision is not the proposer's.
        with torch.autocast(self.proposer.device.type, enabled=False):
            found = self.proposer(unpadded, top_k=self.top_k, batch_size=len(unpadded))
        return [Detections.from_results(one).boxes.to(images.tensors.device, torch.float32) for one in found], {}
