"""How hard to look at an image, or at a tile of one: the trade of time for recall."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Look:
    """One run of the network.

    Attributes:
        side: The input's side, as a share of the model's own.
        queries: How many a dense model takes: two thirds of its usual number, that number, or its most.
        mirrored: Whether the network sees the image's mirror image.
    """

    side: float = 1
    queries: Literal["few", "usual", "most"] = "usual"
    mirrored: bool = False

    def query_count(self, config: Any) -> int:
        usual = config.num_queries
        counts = {"few": -(-2 * usual // 3), "usual": usual, "most": max(usual, config.most_queries)}
        return counts[self.queries] if config.dense else usual


Looks = tuple[Look, ...]
PRESETS: dict[str, Looks] = {
    "fast": (Look(0.625, "few"),),
    "default": (Look(),),
    "accurate": (Look(1, "most"), Look(1.4375, "most", mirrored=True)),
}


def looks_of(preset: str | Looks) -> Looks:
    if not isinstance(preset, tuple) and preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    return PRESETS[preset] if isinstance(preset, str) else preset
