"""Prompt-free object proposals and training-free few-shot detection.

Importing this package registers its model with Transformers' Auto classes, and its two pipelines.
"""

import logging

from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection
from transformers.pipelines import PIPELINE_REGISTRY

from .boxes.detections import confident
from .checkpoints.loading import DEFAULT_MODEL, resolve_model
from .data.sources import Source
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
    "FewShotPipeline",
    "Method",
    "ObjectProposalPipeline",
    "PFRPNConfig",
    "PFRPNForObjectDetection",
    "PFRPNImageProcessor",
    "Source",
    "SupportSet",
    "confident",
    "draw",
    "graph_diffusion",
    "resolve_model",
]

AutoConfig.register("pfrpn", PFRPNConfig)
AutoModelForObjectDetection.register(PFRPNConfig, PFRPNForObjectDetection)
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
