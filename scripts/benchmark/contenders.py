"""Each path that `speed.py` times, ours and the peers', as a function from an image's file to its boxes."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch.nn import functional
from transformers import pipeline

from modeling_pfrpn import ObjectProposalPipeline, PFRPNConfig, PFRPNForObjectDetection, Source, graph_diffusion
from modeling_pfrpn.checkpoints.grounding_dino import PROMPT_IDS
from modeling_pfrpn.fewshot.features import hard_grid_masks, pool
from modeling_pfrpn.images.pixels import resized_pixels
from modeling_pfrpn.model.configuration_pfrpn import SWIN_BASE

Contender = Callable[[str], Any]
SUPPORT = Path(__file__).parents[2] / "examples" / "support.json"


def detr() -> Contender:
    return partial(pipeline("object-detection", model="facebook/detr-resnet-50"), threshold=0.0)


def _at_800x1067(run: Callable[[Image.Image], Any]) -> Contender:
    return torch.inference_mode()(lambda path: run(Image.open(path).convert("RGB").resize((1067, 800))))


def grounding_dino() -> Contender:
    config = transformers.GroundingDinoConfig(backbone_config={"model_type": "swin", **SWIN_BASE})
    model = transformers.GroundingDinoForObjectDetection(config).eval().to(torch.accelerator.current_accelerator(True))
    processor, ids = transformers.GroundingDinoImageProcessor(), torch.tensor([PROMPT_IDS], device=model.device)

    def run(image: Image.Image) -> Any:
        return processor.post_process_object_detection(
            model(**processor(image, return_tensors="pt").to(model.device), input_ids=ids), 0.0
        )

    return _at_800x1067(run)


def swin(finest: bool, dtype: torch.dtype = torch.float32) -> Contender:
    """Random weights, with the router pushed towards or away from the finest level."""
    model = PFRPNForObjectDetection(PFRPNConfig()).to(dtype)
    pushes = cycle([100, 0, 0, 0] if finest else [-100, 100, 0, 0])
    model.adapter.router.register_forward_hook(lambda _, __, logits: logits + next(pushes))
    return _at_800x1067(ObjectProposalPipeline(model))


def stock_few_shot() -> Contender:
    """The paper's method on stock `Sam2Model` and `Dinov2Model`. Its 100 boxes are given, and cost it nothing."""
    device = torch.accelerator.current_accelerator(True)
    sam = transformers.Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny").to(device)
    dino = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").to(device)

    @torch.inference_mode()
    def describe(image: Image.Image, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        embeddings = sam.get_image_embeddings(resized_pixels(image, (1024, 1024))[None].to(device))
        # Small chunks are the stock decoder's fastest way on a CPU.
        chunks = (1024 * boxes).to(device).split(100 if device else 4)
        logits = [
            sam(image_embeddings=embeddings, input_boxes=chunk[None], multimask_output=False).pred_masks[0, :, 0]
            for chunk in chunks
        ]
        tokens = dino(resized_pixels(image, (518, 518))[None].to(device), output_hidden_states=True).hidden_states[-1]
        masks = hard_grid_masks(torch.cat(logits), (37, 37))
        return masks, functional.normalize(pool(tokens[0, 1:].unflatten(0, (37, 37)), masks))

    image, record = next(Source(str(SUPPORT)).records()).open()
    prototypes = describe(image.rgb, (torch.tensor(record.boxes) / torch.tensor(image.size_wh * 2)).float())[1]
    boxes = torch.rand(100, 2, 2).sort(1).values.flatten(1)

    def run(path: str) -> Any:
        masks, features = describe(Image.open(path).convert("RGB"), boxes)
        scores, labels = (features @ prototypes.T).max(1)
        return graph_diffusion(masks, scores, labels=labels).tolist()

    return run


GROUPS: dict[str, dict[str, Callable[[], Contender]]] = {
    "proposals": {
        "DETR ResNet-50 pipeline": detr,
        "Default model": partial(pipeline, "object-proposal"),
        "Default model, float32": partial(pipeline, "object-proposal", dtype=torch.float32),
        "Default model, ONNX Runtime": partial(pipeline, "object-proposal", backend="onnxruntime"),
        "Default model, OpenVINO": partial(pipeline, "object-proposal", backend="openvino"),
    },
    "swin": {
        "Grounding DINO Swin-B": grounding_dino,
        "Swin-B, finest level not chosen": partial(swin, False),
        "Swin-B, finest level chosen": partial(swin, True),
        "Swin-B, not chosen, bfloat16": partial(swin, False, torch.bfloat16),
        "Swin-B, chosen, bfloat16": partial(swin, True, torch.bfloat16),
    },
    "few-shot": {
        "Stock SAM2 and DINOv2, 100 boxes": stock_few_shot,
        "Few-shot, the paper's method": partial(pipeline, "few-shot-object-detection", support=SUPPORT, method="paper"),
        "Few-shot, prototypes": partial(pipeline, "few-shot-object-detection", support=SUPPORT, method="prototypes"),
        "Few-shot, defaults": partial(pipeline, "few-shot-object-detection", support=SUPPORT),
        "Few-shot, float32": partial(pipeline, "few-shot-object-detection", support=SUPPORT, dtype=torch.float32),
    },
}
"""The first of each group is its peer."""
