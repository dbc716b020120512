"""Masks as outlines, for the formats that hold no pixels."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import shapely
from pycocotools import mask as coco_mask
from scipy.spatial import KDTree

from .detections import CORNERS, Result
from .masks import decode_mask

TOLERANCE = 0.75
"""How many pixels an outline may leave the mask's edge by. It is enough to straighten a staircase."""
SPECK = 0.01
"""Parts and holes with less than this share of the largest part's area are left out."""


def _shape(encoded: dict[str, Any]) -> Any:
    """The union of the mask's runs."""
    left, top, width, height = map(int, coco_mask.toBbox(dict(encoded)))
    edges = np.diff(decode_mask(encoded)[top : top + height, left : left + width].T, prepend=False, append=False)
    columns, rows = np.nonzero(edges)
    x, y = columns[::2] + left, rows + top
    return shapely.union_all(shapely.box(x, y[::2], x + 1, y[1::2]))


def joined(rings: Iterable[np.ndarray]) -> np.ndarray:
    """One outline that visits each ring, going there and back along the shortest line."""

    def with_ring(outline: np.ndarray, ring: np.ndarray) -> np.ndarray:
        distances, nearest = KDTree(outline).query(ring)
        enters, leaves = distances.argmin(), nearest[distances.argmin()]
        return np.concatenate([outline[: leaves + 1], ring[enters:], ring[: enters + 1], outline[leaves:]])

    return reduce(with_ring, rings)


def outlines(result: Result) -> list[np.ndarray]:
    """(corner, 2) for each part of a result's run-length mask, holes included. An empty mask gives its box's."""
    parts = list(shapely.get_parts(_shape(result["mask"]))) or [shapely.box(*(result["box"][key] for key in CORNERS))]
    least = SPECK * max(part.area for part in parts)
    # A thin part would be straightened away.
    simple = (part.simplify(min(TOLERANCE, part.area / part.length / 4)) for part in parts if part.area >= least)
    return [
        joined(
            np.array(ring.coords)[:-1]
            for ring in (part.exterior, *(hole for hole in part.interiors if shapely.Polygon(hole).area >= least))
        )
        for part in simple
    ]
