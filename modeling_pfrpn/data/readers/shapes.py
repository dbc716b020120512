"""The upright box round a drawn shape."""

import math
from collections.abc import Iterable, Sequence


def box_round(points: Iterable[Sequence[float]]) -> list[float]:
    across, down = zip(*((float(x), float(y)) for x, y in points), strict=True)
    return [min(across), min(down), max(across), max(down)]


def turned_box(box_xyxy: Sequence[float], degrees: float, pivot: Sequence[float]) -> list[float]:
    """The box round a box that is turned clockwise about `pivot`."""
    turn, centre = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees))), complex(*pivot)
    corners = ((complex(x, y) - centre) * turn + centre for x in box_xyxy[::2] for y in box_xyxy[1::2])
    return box_round((corner.real, corner.imag) for corner in corners)


def ellipse_box(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return [x - across, y - down, x + across, y + down]
