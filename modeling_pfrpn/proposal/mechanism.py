"""Images of the mechanism: what the embedding resembles at each step, and which cells become queries."""

from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torchvision.transforms.v2.functional import to_pil_image

from ..images.reading import load_image
from ..model.image_processing_pfrpn import PFRPNImageProcessor
from ..model.modeling_pfrpn import PFRPNForObjectDetection
from ..model.parts.cascade import similarity

PANEL = 320
CAPTION = 24
COLUMNS = 3
SHOWN_QUERIES = 100


@torch.inference_mode()
def draw_mechanism(model: PFRPNForObjectDetection, processor: PFRPNImageProcessor, image: Any) -> Image.Image:
    """One panel a step: the cosine of the object token with the second level, from blue (-0.2) to yellow (0.8)."""
    image, config = load_image(image, processor.needed_side), model.config
    seen = []
    with model.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        output: Any = model.propose(processor(image)["pixel_values"].to(model.device))
    levels, backdrop = seen[0], ImageOps.contain(image.rgb, (PANEL, PANEL))
    steps = {"Learnt embedding": 0} | ({"After the adapter": 1} if config.use_adapter else {})
    for iteration in range(1, config.cascade_iterations + 1) if config.use_cascade else ():
        steps[f"Cascade, pass {iteration}"] = config.use_adapter + iteration * config.num_feature_levels
    panels = {}
    for title, step in steps.items():
        cosine = similarity(output.prompt_steps[:, step], levels.cells[1]).view(levels.shapes[1]).cpu()
        heat = to_pil_image((cosine + 0.2).clamp(0, 1)).resize(backdrop.size, Image.Resampling.BILINEAR)
        passing = (cosine > config.cascade_threshold).float().mean()
        panels[f"{title}: {passing:.0%} over threshold"] = Image.blend(
            backdrop, ImageOps.colorize(heat, "navy", "yellow", "crimson"), 0.7
        )
    pen = ImageDraw.Draw(backdrop)
    for x, y in (
        torch.cat(levels.centres(), 1)[0, output.query_indices[0, :SHOWN_QUERIES]].cpu() * torch.tensor(backdrop.size)
    ).tolist():
        pen.circle((x, y), 3, fill="#00e676", outline="black")
    panels[f"The first {SHOWN_QUERIES} queries"] = backdrop
    height = backdrop.height + CAPTION
    sheet = Image.new("RGB", (COLUMNS * PANEL, -(-len(panels) // COLUMNS) * height), "white")
    for index, (title, panel) in enumerate(panels.items()):
        x, y = index % COLUMNS * PANEL, index // COLUMNS * height
        sheet.paste(panel, (x, y + CAPTION))
        ImageDraw.Draw(sheet).text((x + 4, y + 4), title, fill="black", font=ImageFont.load_default(14))
    return sheet
