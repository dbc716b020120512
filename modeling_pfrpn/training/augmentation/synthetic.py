"""Synthetic scenes: crowds of cut-outs, blobs and marks, and flaws in a texture, whose boxes are exact and complete."""

import math
import string
from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont
from torch import Tensor
from torch.nn import functional

from ...boxes.masks import decode_mask
from ...data.records import Record
from ...images.pixels import to_tensor
from .chance import below, chance, log_uniform, uniform
from .views import Targets, View, as_people_draw

Sprite = Callable[[int, int], Image.Image]
"""Draws one more RGBA instance of a kind of object, at a (width, height)."""
IN_ROWS = 0.3


def _noise(height: int, width: int, rows: float, columns: float, channels: int = 1) -> Tensor:
    """Smooth noise of about unit deviation, with this many bumps down and across."""
    coarse = torch.randn(channels, max(2, round(rows)), max(2, round(columns))).numpy()
    # Pillow's bicubic is several times faster than PyTorch's.
    return torch.from_numpy(np.array([Image.fromarray(plane).resize((width, height)) for plane in coarse]))


def _grain(height: int, width: int) -> Tensor:
    """Noise over several scales, often streaked one way."""
    stretch = log_uniform(1 / 8, 8) if chance(0.4) else 1
    sizes = [log_uniform(1.5, 6), log_uniform(6, 24), log_uniform(24, 150)]
    layers = (
        uniform() * _noise(height, width, min(height, height / size * stretch), min(width, width / size / stretch))
        for size in sizes
    )
    return sum(layers, torch.zeros(1, height, width))


def _colour() -> Tensor:
    return torch.lerp(torch.rand(1), torch.rand(3), uniform(0, 0.8))[:, None, None] * 255


def _image(values: Tensor) -> Image.Image:
    return Image.fromarray(values.clamp(0, 255).byte().permute(1, 2, 0).numpy())


def _backdrop(view: View) -> Image.Image:
    """A texture with no object in it: drawn, or a patch of the view that no sure box touches."""
    (width, height), boxes, weights = view.image.size, view.targets.boxes, view.targets.weights
    if chance(0.5):
        for _ in range(10):
            side = uniform(0.2, 0.5) * min(width, height)
            x, y = uniform(0, width - side), uniform(0, height - side)
            touched = (boxes[:, :2] < torch.tensor([x, y]) + side) & (boxes[:, 2:] > torch.tensor([x, y]))
            if not (touched.all(1) & ((weights > 0.4) | (weights == 0))).any():
                return view.image.resize((width, height), Image.Resampling.BICUBIC, (x, y, x + side, y + side))
    light = _noise(height, width, 2, 2, 3 if chance(0.3) else 1) * uniform(0, 20)
    return _image(30 + 0.8 * _colour() + light + _grain(height, width) * log_uniform(1, 25))


def _outline(height: int, width: int, roughness: float, squareness: float) -> Tensor:
    """A field that is 0 at the middle and 1 on a wobbly closed outline."""
    y, x = torch.meshgrid(torch.linspace(-1.2, 1.2, height), torch.linspace(-1.2, 1.2, width), indexing="ij")
    wobble = _noise(height, width, 4, 4)[0] + 0.4 * _noise(height, width, 10, 10)[0]
    return (x.abs() ** squareness + y.abs() ** squareness) ** (1 / squareness) * (1 + roughness * wobble.clamp(-2, 2))


def blobs() -> Sprite:
    """Discs, rings, tiles and lumps that share a colour and a shading."""
    colour, core_colour = _colour(), _colour()
    roughness, squareness = log_uniform(0.015, 0.25), 2 if chance(0.75) else uniform(2, 12)
    rim, core, core_size, texture = uniform(-50, 40), uniform() * chance(0.5), uniform(0.3, 0.7), log_uniform(1, 25)

    def draw(width: int, height: int) -> Image.Image:
        radius = _outline(height, width, roughness, squareness)
        body = torch.lerp(colour, core_colour, core * ((core_size - radius) * 6).sigmoid())
        body = body + rim * radius.clamp(max=1) ** 4 + uniform(-12, 12) + texture * _noise(height, width, 8, 8)
        return _image(torch.cat([body, ((1 - radius) * min(width, height) / 2 + 0.5)[None] * 255]))

    return draw


def _flaws(backdrop: Image.Image) -> Sprite:
    """Stains, rough patches and pits: the backdrop's own colour, made darker, lighter or coarser."""
    mean = to_tensor(backdrop.resize((1, 1), Image.Resampling.BOX)).float()
    shift, texture = uniform(15, 90) * (-1 if chance(0.65) else 1), log_uniform(3, 40)
    roughness, softness, gaps = uniform(0.08, 0.3), log_uniform(3, 30), uniform(-0.5, 0.8) if chance(0.4) else None

    def draw(width: int, height: int) -> Image.Image:
        alpha = ((1 - _outline(height, width, roughness, uniform(2, 4))) * softness + 0.5).clamp(0, 1)[None]
        if gaps is not None and min(width, height) > 24:
            speck = log_uniform(3, 10)
            alpha = alpha * ((_noise(height, width, height / speck, width / speck) - gaps) * 3).clamp(0, 1)
        body = mean + shift + texture * _grain(height, width) + _noise(height, width, 2, 2) * abs(shift) / 3
        return _image(torch.cat([body, alpha * 255]))

    return draw


def marks(backdrop: Image.Image) -> Sprite:
    """Letters, words, strokes and flat panels in one ink, as on paper and screens."""
    paper = to_tensor(backdrop.resize((1, 1), Image.Resampling.BOX)).float()
    ink = torch.lerp(_colour(), 255.0 * (paper.mean() < 110).expand(3, 1, 1), uniform(0.4, 1))
    kind, weight, letters = (0, 0, 2, 2, 3)[below(5)], below(4), 1 if chance(0.6) else 2 + below(7)

    def draw(width: int, height: int) -> Image.Image:
        shape = Image.new("L", (48 * letters + 32, 96))
        pen = ImageDraw.Draw(shape)
        if kind < 2:
            alphabet = string.ascii_letters + string.digits + "+=%&?#"
            text = "".join(alphabet[below(len(alphabet))] for _ in range(1 + below(letters)))
            pen.text((12, 12), text, 255, ImageFont.load_default(52), stroke_width=weight // 2)
        elif kind == 2:
            for _ in range(1 + below(2)):
                path = functional.interpolate(torch.rand(1, 2, 2 + below(5), 1), (24, 1), mode="bicubic")[0, ..., 0].T
                pen.line((10 + 60 * path).flatten().tolist(), 255, 2 + weight, "curve")
        else:
            pen.rounded_rectangle((0, 0, 79, 79), 4 * weight**2 // 3, 255)
            width, height = round(width * log_uniform(0.6, 1.6)), round(height * log_uniform(0.4, 2.5))
        shape = shape.crop(shape.getbbox())
        if kind < 3:
            width, height = round(shape.width * height / 40 * uniform(0.8, 1.25)), round(shape.height * height / 40)
        shape = shape.resize((max(3, width), max(3, height)), Image.Resampling.BILINEAR)
        piece = _image((ink + uniform(-12, 12)).expand(-1, shape.height, shape.width))
        piece.putalpha(shape)
        return piece

    return draw


def _cut_outs(records: Sequence[Record]) -> list[Image.Image]:
    """A few masked objects from one of the records, people's boxes more often than a model's."""
    image, record = records[below(len(records))].open()
    masked = [index for index, mask in enumerate(record.masks) if mask and not record.crowd[index]]
    if not masked:
        return []
    odds = torch.tensor(
        [
            record.confidence[index] ** 4 * math.prod(record.boxes[index][2:] - record.boxes[index][:2]) ** 0.5
            for index in masked
        ]
    )
    pieces = []
    for choice in torch.multinomial(odds + 1e-6, min(len(masked), 1 + below(3))).tolist():
        piece = image.rgb.copy()
        piece.putalpha(Image.fromarray(decode_mask(record.masks[masked[choice]] or {})).convert("L").resize(piece.size))
        piece = piece.crop(tuple(record.boxes[masked[choice]].round()))
        if np.asarray(piece.getchannel("A")).mean() > 70:
            pieces.append(piece)
    return pieces


def _copies(pieces: list[Image.Image]) -> Sprite:
    def draw(width: int, height: int) -> Image.Image:
        piece = pieces[below(len(pieces))]
        scale = math.sqrt(width * height / (piece.width * piece.height))
        piece = piece.resize(
            (max(2, round(piece.width * scale * uniform(0.85, 1.15))), max(2, round(piece.height * scale)))
        )
        return piece.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if chance(0.5) else piece

    return draw


class Canvas:
    """Pastes sprites and keeps track of how much of each object stays visible."""

    def __init__(self, view: View) -> None:
        self.image = view.image.copy()
        self.given = view.targets
        self.boxes: list[list[int]] = []
        self.layer = np.full(self.image.size[::-1], -1, dtype=np.int16)
        self.areas: list[int] = []

    def scatter(self, sprite: Sprite, size: float, count: int, shape: float, spin: float) -> None:
        width, height = self.image.size
        opacity, blur = 1 if chance(0.6) else uniform(0.45, 1), 0 if chance(0.5) else uniform(0.4, 0.6 + size / 45)
        crowding, heading = uniform(0.05, 0.45), 90 * below(2) * (spin > 20)
        # Many things lie in rows, close together: on a shelf, in a tray or along a line of writing.
        gap, row = uniform(0, 0.7) if chance(IN_ROWS) else None, (uniform(0, width / 2), uniform(0, height))
        for _ in range(count):
            side = size * log_uniform(0.75, 1.33)
            piece = sprite(*(max(4, min(round(side * factor), 2 * width)) for factor in (shape**0.5, shape**-0.5)))
            if spin:
                piece = piece.rotate(heading + uniform(-spin, spin), Image.Resampling.BILINEAR, expand=True)
            mask = np.asarray(piece.getchannel("A")) > 127
            for attempt in range(4):
                x, y = round(uniform(0, width) - piece.width / 2), round(uniform(0, height) - piece.height / 2)
                if gap is not None and not attempt:
                    row = row if row[0] + piece.width < width else (uniform(0, width / 2), uniform(0, height))
                    x, y = round(row[0]), round(row[1] + size * uniform(-0.1, 0.1) - piece.height / 2)
                    row = x + piece.width * (1 + gap * uniform(-0.2, 1.5)), row[1]
                layer = self.layer[max(y, 0) : y + piece.height, max(x, 0) : x + piece.width]
                seen = mask[max(-y, 0) :, max(-x, 0) :][: layer.shape[0], : layer.shape[1]]
                if seen.sum() > max(0.4 * mask.sum(), 5) and (layer[seen] >= 0).mean() < crowding:
                    break
            else:
                continue
            alpha = piece.getchannel("A").filter(ImageFilter.GaussianBlur(blur))
            alpha = ImageChops.multiply(alpha, ImageChops.constant(alpha, round(255 * opacity)))
            self.image.paste(piece.convert("RGB"), (x, y), alpha)
            rows, columns = np.flatnonzero(seen.any(1)) + max(y, 0), np.flatnonzero(seen.any(0)) + max(x, 0)
            layer[seen] = len(self.areas)
            self.areas.append(int(seen.sum()))
            self.boxes.append([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])

    def view(self) -> View:
        uncovered = [
            bool((self.layer[int(top) : int(bottom) + 1, int(left) : int(right) + 1] < 0).mean() > 0.5)
            for left, top, right, bottom in self.given.boxes.tolist()
        ]
        shown = np.bincount(self.layer.ravel() + 1, minlength=len(self.areas) + 1)[1:] > 0.4 * np.array(self.areas)
        boxes = as_people_draw(torch.tensor(self.boxes, dtype=torch.float32).view(-1, 4)[shown], self.image.size)
        pasted = Targets.nameless(boxes, torch.full((len(boxes),), 0.95), False)
        return View(self.image, self.given[torch.tensor(uncovered, dtype=torch.bool)] + pasted)


def synthetic_scene(view: View, records: Sequence[Record], marks_share: float) -> View:
    """Objects added to the view or to a bare texture; now and then a texture or plain noise with nothing on it."""
    width, height = view.image.size
    bare = View(_backdrop(view), view.targets[:0])
    if chance(0.04):
        if chance(0.6):
            bare.image = _image(_colour() + torch.randn(3, height, width) * log_uniform(0.1, 120))
        return bare
    on_texture = chance(0.55)
    canvas = Canvas(bare if on_texture else view)
    unit = math.sqrt(width * height)
    if on_texture and chance(0.35):
        for _ in range(1 + below(2)):
            shape = log_uniform(1, 3) if chance(0.6) else log_uniform(3, 25)
            size = unit * log_uniform(0.08, 0.7) / shape**0.25
            canvas.scatter(
                _flaws(bare.image), size, 1 + below(max(1, min(4, round(unit / size / 2)))), shape, log_uniform(1, 40)
            )
        return canvas.view()
    for size in sorted((unit * log_uniform(0.011, 0.28) for _ in range(1 + below(3))), reverse=True):
        count = 1 + round(min(35, (unit / size) ** 2 * (0.8 if on_texture else 0.15)) * uniform(0.2, 1) ** 1.5)
        if size > 10 and chance(marks_share if on_texture else marks_share / 5):
            canvas.scatter(marks(canvas.image), size, 1 + count // 2, 1, 0 if chance(0.6) else 15)
        elif pieces := [] if chance(0.4 if on_texture or size < 12 else 0.1) else _cut_outs(records):
            canvas.scatter(_copies(pieces), size, count, 1, 180 if chance(0.4) else 0)
        else:
            canvas.scatter(blobs(), size, count, log_uniform(1, 1.4) if chance(0.6) else log_uniform(1.4, 4), 180)
    return canvas.view()
