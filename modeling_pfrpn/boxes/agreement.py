"""One set of boxes from several looks at the same pixels."""

from .detections import Detections


def agreed(looks: list[Detections]) -> Detections:
    return looks[0]
