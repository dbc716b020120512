"""What counts as background beyond what the user said: not the examples' own kind, and something if there is none."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch.nn.functional import normalize

from ...boxes.detections import CONFIDENT
from ...model.dense.pooling import sides
from .scale import PASS_SIDE
from .views import LabelledView, View, pooled

ALIKE = 0.65
LEAST_CELLS = 300


def without_look_alikes(seen: LabelledView) -> LabelledView:
    """Confident proposals with an example's look and about its size are probably objects that nobody boxed."""
    if seen.complete or not len(seen.examples):
        return seen
    last, boxes = seen.view.maps[:, :, -1].float(), seen.view.boxes[seen.view.objectness >= CONFIDENT]
    alike = normalize(pooled(last, boxes)) @ normalize(pooled(last, seen.examples)).T
    sized = torch.cdist(sides(boxes).log(), sides(seen.examples).log(), p=torch.inf) < 0.6
    return replace(seen, others=torch.cat([seen.others, boxes[((alike > ALIKE) & sized).any(1)]]))


def all_background(view: View) -> LabelledView:
    return LabelledView(view, torch.zeros(0, 4), torch.zeros(0, dtype=torch.long), torch.zeros(0, 4))


def clutter() -> Image.Image:
    """Shapes of all sizes. Examples that fill their images are told from these, for want of anything else."""
    rng, image = np.random.default_rng(0), Image.new("RGB", (PASS_SIDE, PASS_SIDE), "grey")
    pen = ImageDraw.Draw(image)
    for size in np.geomspace(160, 6, 90):
        centre, reach = rng.uniform(0, PASS_SIDE, 2), size * rng.uniform(0.5, 1, 2)
        colour = tuple((rng.uniform(30, 225) + rng.uniform(-30, 30, 3)).astype(int).tolist())
        (pen.ellipse if rng.random() < 0.6 else pen.rectangle)([*centre - reach, *centre + reach], colour)
    grain = rng.normal(0, 6, (PASS_SIDE, PASS_SIDE, 1))
    return Image.fromarray((np.asarray(image.filter(ImageFilter.SMOOTH)) + grain).clip(0, 255).astype(np.uint8))
