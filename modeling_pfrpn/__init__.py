"""Prompt-free object proposals, few-shot detection, and detectors from a few images.

Importing this package registers its model with Transformers' Auto classes, and its two pipelines.
"""

import logging
from typing import Any

from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES
from transformers.models.auto.video_processing_auto import VIDEO_PROCESSOR_MAPPING
from transformers.pipelines import PIPELINE_REGISTRY

from .boxes.detections import confident
from .bridges.faster_rcnn import RegionProposer
from .bridges.supervision import to_supervision
from .checkpoints.loading import DEFAULT_MODEL, resolve_model
from .data.sources import Source
from .detection.pipeline import DetectorPipeline
from .fewshot.diffusion import graph_diffusion
from .fewshot.method import Method
from .fewshot.pipeline import FewShotPipeline
from .fewshot.support import SupportSet
from .labelling.outputs.drawing import draw
from .model.configuration_pfrpn import PFRPNConfig
from .model.image_processing_pfrpn import PFRPNImageProcessor
from .model.modeling_pfrpn import PFRPNForObjectDetection
from .proposal.pipeline_pfrpn import ObjectProposalPipeline

__all__ = [
    "DEFAULT_MODEL",
    "DetectorPipeline",
    "FewShotPipeline",
    "Method",
    "ObjectProposalPipeline",
    "PFRPNConfig",
    "PFRPNForObjectDetection",
    "PFRPNImageProcessor",
    "RegionProposer",
    "Source",
    "SupportSet",
    "adapt",
    "confident",
    "draw",
    "graph_diffusion",
    "resolve_model",
    "to_supervision",
]


def __getattr__(name: str) -> Any:
    """`adapt` brings Trainer with it, which takes a second to import."""
    if name != "adapt":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .training.adaptation.run import adapt

    return adapt


AutoConfig.register("pfrpn", PFRPNConfig)
AutoModelForObjectDetection.register(PFRPNConfig, PFRPNForObjectDetection)
# The stock pipeline looks here, not among the registered models, and would call ours unsupported.
MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES["pfrpn"] = PFRPNForObjectDetection.__name__
# It also seeks a video processor. Unless told that there is none, it would ask to run the folder's code to find one.
VIDEO_PROCESSOR_MAPPING.register(PFRPNConfig, {})
AutoImageProcessor.register(
    PFRPNConfig, image_processor_classes={"torchvision": PFRPNImageProcessor, "pil": PFRPNImageProcessor}
)
for _task, _pipeline in {
    "object-proposal": ObjectProposalPipeline,
    "few-shot-object-detection": FewShotPipeline,
}.items():
    PIPELINE_REGISTRY.register_pipeline(
        _task, _pipeline, PFRPNForObjectDetection, default=(DEFAULT_MODEL, None), type="image"
    )

# Transformers warns that a default model is unpinned. Ours is part of this package.
logging.getLogger("transformers.pipelines").addFilter(
    lambda record: not record.getMessage().startswith(f"No model was supplied, defaulted to {DEFAULT_MODEL}")
)
