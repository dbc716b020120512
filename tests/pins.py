"""What the models compute, in a form that can be stored. `python tests/pins.py NAME...` records the named pins again.

Record one only for a change that is meant to move it.
"""

import sys
import zlib

import torch
from conftest import COFFEE, COINS, DESIGNS, ROOT, corners, small_model
from safetensors.torch import save_file
from transformers import pipeline

from modeling_pfrpn.proposal.presets import Look

FOLDER = ROOT / "tests" / "pinned"


def noise(name, shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))


def of_design(design):
    """Initial weights, outputs, losses and gradients. Large tensors are kept as a norm and one random projection."""

    def summary(tensors):
        return torch.stack(
            [torch.stack([part.norm(), (part * noise(name, part.shape)).sum()]) for name, part in tensors]
        )

    config = small_model(design).config
    torch.manual_seed(0)
    model = type(small_model(design))(config)
    head = [(name, parameter) for name, parameter in model.named_parameters() if not name.startswith("backbone.")]
    pins = {"names": torch.tensor([zlib.crc32(name.encode()) for name, _ in head])}
    pins["initial_constants"] = torch.stack([part.flatten()[0] * (part.min() == part.max()) for _, part in head])
    pins["initial_scales"] = torch.stack([part.square().mean().sqrt() for _, part in head if part.numel() > 2000])
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            spread = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
            parameter.copy_(noise(name, parameter.shape) * spread + (name.endswith("weight") and parameter.ndim == 1))
    pixels, mask = noise("pixels", (2, 3, 112, 160)), torch.ones(2, 112, 160)
    mask[1, :, 128:] = 0
    boxes = torch.tensor([[0.3, 0.35, 0.4, 0.5], [0.7, 0.65, 0.3, 0.4], [0.5, 0.5, 0.9, 0.8], [0.2, 0.8, 0.1, 0.15]])
    labels = [
        {"boxes": boxes[:3], "weights": torch.tensor([1, 0.5, 1]), "ignored_boxes": boxes[3:]},
        {"boxes": boxes[2:], "weights": torch.ones(2), "ignored_boxes": boxes[:0]},
    ]
    with torch.no_grad():
        output = model.eval()(pixels, mask)
    pins |= {key: output[key] for key in ("logits", "pred_boxes", "scores", "router_logits", "prompt_steps")}
    torch.manual_seed(0)
    output = model.train()(pixels, mask, labels)
    output.loss.backward()
    pins["gradients"] = summary((name, part.grad) for name, part in head if part.grad is not None)
    return {key: value.detach().contiguous() for key, value in (pins | output.loss_dict).items()}


def of_proposer(proposer):
    """The best boxes and their scores on two photographs."""
    found = {image.stem: proposer(image, top_k=10, preset=(Look(queries="most"),)) for image in (COINS, COFFEE)}
    return {
        name: torch.cat([corners(results), torch.tensor([[result["score"]] for result in results])], 1)
        for name, results in found.items()
    }


if __name__ == "__main__":
    for name in sys.argv[1:]:
        pins = (
            of_design(name)
            if name in DESIGNS
            else of_proposer(pipeline("object-proposal", device="cpu", dtype="float32"))
        )
        save_file(pins, FOLDER / f"{name}.safetensors")
