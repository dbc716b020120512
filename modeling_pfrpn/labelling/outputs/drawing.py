"""Boxes drawn on an image, with a legend."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from ...boxes.detections import Detections, Result
from ...images.reading import load_image

LONGEST_SIDE = 2048
SHORTEST_LONG_SIDE = 480
COLOURS = ("#00e676", "#ff9100", "#00e5ff", "#ff80ab", "#ffea00", "#b388ff", "#ff5252", "#c6ff00", "#82b1ff", "#ffd180")
UNIFONT = Path(__file__).parent / "font" / "unifont.otf"
"""It has every common script, which no font can be counted on to have on a user's machine."""
LONGEST_NAME = 60


def drawing_scale(size_wh: tuple[int, int]) -> float:
    return min(max(*size_wh, SHORTEST_LONG_SIDE), LONGEST_SIDE) / max(size_wh)


@lru_cache(maxsize=16)
def _font(size: int, is_ascii: bool) -> Any:
    # Unifont is drawn on a grid of 16 pixels.
    return ImageFont.load_default(size) if is_ascii else ImageFont.truetype(UNIFONT, max(16, round(size / 8) * 8))


def _tag(text: str, colour: str, unit: int) -> Image.Image:
    font = _font(6 * unit, text.isascii())
    tag = Image.new("RGB", (round(font.getlength(text)) + 2 * unit, font.size + unit), colour)
    ImageDraw.Draw(tag).text((unit, unit // 2 * (not text.isascii())), text, fill="black", font=font)
    return tag


def _add_legend(canvas: Image.Image, tags: list[Image.Image], unit: int) -> Image.Image:
    """The tags in rows under the image, where they hide nothing."""
    width = max(canvas.width, *(tag.width + 2 * unit for tag in tags))
    row, x, y, places = max(tag.height for tag in tags) + unit, unit, canvas.height + unit, []
    for tag in tags:
        if x + tag.width > width:
            x, y = unit, y + row
        places.append((x, y))
        x += tag.width + unit
    sheet = Image.new("RGB", (width, y + row), "white")
    for part, place in zip([canvas, *tags], [(0, 0), *places], strict=True):
        sheet.paste(part, place)
    return sheet


def draw(image: Any, results: list[Result], classes: Sequence[str] = (), legend: bool = True) -> Image.Image:
    """The upright image, at a size that is easy to look at, with each result's box, class and score.

    The order of `classes` fixes their colours. The legend gives each class that was found with its count.
    """
    loaded, found = load_image(image, LONGEST_SIDE // 2), Detections.from_results(results)
    classes = list(classes) or ([] if found.classes == ["object"] else list(found.classes))
    colours = {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(classes)}
    shown = {name: " ".join(name.split())[:LONGEST_NAME] for name in classes}
    scale = drawing_scale(loaded.size_wh)
    canvas = loaded.rgb.resize([max(1, round(side * scale)) for side in loaded.size_wh], Image.Resampling.BILINEAR)
    pen, unit = ImageDraw.Draw(canvas), max(2, round(max(canvas.size) / 400))
    entries = enumerate(zip((found.boxes * scale).tolist(), found.names, found.scores.tolist(), strict=True))
    for rank, ((left, top, right, bottom), name, score) in reversed(list(entries)):
        colour = colours.get(name, COLOURS[rank % len(COLOURS)])
        pen.rectangle((left, top, right, bottom), outline=colour, width=max(1, min(unit, int(right - left) // 8)))
        tag = _tag(f"{shown.get(name, '')} {score:.2f}".strip(), colour, unit)
        # In a crowd, a caption wider than its box would hide the neighbours.
        if len(found) <= 20 or tag.width <= right - left:
            canvas.paste(tag, (round(max(0, min(left, canvas.width - tag.width))), round(max(0, top - tag.height))))
    counts = Counter(found.names)
    tags = [_tag(f"{shown[name]}: {counts[name]}", colours[name], unit) for name in colours if counts[name]]
    return _add_legend(canvas, tags, unit) if legend and tags else canvas
