"""Boxes drawn on an image."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont

from ...boxes.ops import iou
from ...images.reading import load_image

CONFIDENT = 0.5
"""The proposal score from which a box is drawn, or exported as a label, unless another threshold is given."""
LONGEST_SIDE = 2048
SHORTEST_LONG_SIDE = 480
COLOURS = ("#00e676", "#ff9100", "#00e5ff", "#ff80ab", "#ffea00", "#b388ff", "#ff5252", "#c6ff00", "#82b1ff", "#ffd180")


def confident(results: list[dict[str, Any]], threshold: float = CONFIDENT) -> list[dict[str, Any]]:
    """The results that reach the threshold, without second boxes on the same object."""
    results = [result for result in results if result["score"] >= threshold]
    boxes = torch.tensor([list(result["box"].values()) for result in results]).view(-1, 4)
    repeats = (iou(boxes[:, None], boxes) > 0.6).tril(-1).any(1)
    return [result for result, repeat in zip(results, repeats, strict=True) if not repeat]


def drawing_scale(size_wh: tuple[int, int]) -> float:
    return min(max(*size_wh, SHORTEST_LONG_SIDE), LONGEST_SIDE) / max(size_wh)


def draw(image: Any, results: list[dict[str, Any]], classes: Sequence[str] = ()) -> Image.Image:
    """The upright image, at a size that is easy to look at, with each result's box, class and score."""
    image = load_image(image, LONGEST_SIDE // 2)
    scale = drawing_scale(image.size_wh)
    canvas = image.rgb.resize([max(1, round(side * scale)) for side in image.size_wh], Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(canvas)
    unit = max(2, round(max(canvas.size) / 400))
    font = ImageFont.load_default(6 * unit)
    for rank, result in reversed(list(enumerate(results))):
        left, top, right, bottom = (value * scale for value in result["box"].values())
        named = result["label"] in classes
        colour = COLOURS[(classes.index(result["label"]) if named else rank) % len(COLOURS)]
        pen.rectangle((left, top, right, bottom), outline=colour, width=unit)
        text = " ".join([*(result["label"].split() if named else ()), f"{result['score']:.2f}"])
        width, height = pen.textlength(text, font) + 2 * unit, 7 * unit
        # In a crowd, a caption wider than its box would hide the neighbours.
        if len(results) <= 20 or width <= right - left:
            x, y = max(0, min(left, canvas.width - width)), max(0, top - height)
            pen.rectangle((x, y, x + width, y + height), fill=colour)
            pen.text((x + unit, y), text, fill="black", font=font)
    return canvas
