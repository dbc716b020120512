"""Drawn sets whose objects are groups of marks. Only the examples can tell that the group is meant, not each mark."""

import random
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from modeling_pfrpn.data.records import Record

SIDE = 512


def _mark(pen: ImageDraw.ImageDraw, kind: str, x: float, y: float, reach: float, rng: random.Random) -> None:
    if kind == "stroke":
        across, down = rng.choice([(1, 0), (0, 1), (1, 1), (1, -1)])
        pen.line([x - reach * across, y - reach * down, x + reach * across, y + reach * down], 255, int(reach / 2) + 1)
    elif kind == "ring":
        pen.ellipse([x - reach, y - reach, x + reach, y + reach], outline=255, width=int(reach / 3) + 1)
    else:
        (pen.ellipse if kind == "disc" else pen.rectangle)([x - reach, y - reach, x + reach, y + reach], 255)


def _shaded(ink: Image.Image, embossed: bool, contrast: float, tint: np.ndarray, rng: random.Random) -> Image.Image:
    noise = np.random.default_rng(rng.getrandbits(32))
    marks = np.asarray(ink.filter(ImageFilter.GaussianBlur(rng.uniform(0.7, 2))), dtype=float) / 255
    marks = marks - np.roll(marks, (2, 2), (0, 1)) if embossed else marks
    light = Image.fromarray(noise.normal(0, 15, (4, 4)).astype("f")).resize(ink.size, Image.Resampling.BICUBIC)
    grey = (
        np.asarray(light) + contrast * rng.uniform(0.6, 1.3) * marks + noise.normal(0, rng.uniform(1, 7), marks.shape)
    )
    return Image.fromarray((grey[..., None] + tint + noise.normal(0, 10, 3)).clip(0, 255).astype(np.uint8))


def drawn_set(seed: int, images: int) -> Iterator[Record]:
    """The seed decides what the set looks like."""
    rng = random.Random(seed)
    columns, rows = rng.choice([(2, 2), (3, 2), (2, 3), (3, 3), (4, 1), (1, 3), (2, 4), (4, 2), (3, 1)])
    step, kind = rng.uniform(36, 64) / (columns * rows) ** 0.5, rng.choice(["disc", "square", "ring", "stroke"])
    thickness, filled, gap, wander = rng.uniform(0.2, 0.42), rng.uniform(0.5, 1), rng.uniform(0.5, 2), rng.random() ** 2
    embossed, contrast = rng.random() < 0.35, rng.choice([-1, 1]) * rng.uniform(35, 120)
    tint = np.array([rng.uniform(110, 150) - contrast / 2 + rng.uniform(-20, 20) for _ in range(3)])
    for number in range(images):
        ink, boxes, taken = Image.new("L", (SIDE, SIDE)), [], rng.uniform(0.2, 0.9)
        pen, unit = ImageDraw.Draw(ink), step * rng.uniform(0.88, 1.12)
        for top in np.arange(rng.uniform(0, 30), SIDE - (rows + gap) * unit, (rows + gap + wander) * unit):
            for left in np.arange(rng.uniform(0, 30), SIDE - (columns + gap) * unit, (columns + gap + wander) * unit):
                places = [(x, y) for x in range(columns) for y in range(rows) if rng.random() < filled]
                if rng.random() > taken or not places:
                    continue
                start = [edge + rng.uniform(0, wander * gap * unit) for edge in (left, top)]
                for x, y in places:
                    _mark(pen, kind, start[0] + (x + 0.5) * unit, start[1] + (y + 0.5) * unit, thickness * unit, rng)
                boxes.append([*start, start[0] + columns * unit, start[1] + rows * unit])
        yield Record(str(number), _shaded(ink, embossed, contrast, tint, rng), "drawn", boxes, ["group"] * len(boxes))
