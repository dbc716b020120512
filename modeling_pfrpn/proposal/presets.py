"""How hard to look at an image, or at a tile of one: the trade of time for recall."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Look:
    """One run of the network.

    Attributes:
        side: The input's side, as a share of the model's own.
        skipped: How many of the backbone's last maps to do without, where the model can. None is the model's habit.
        mirrored: Whether the network sees the image's mirror image.
    """

    side: float = 1
    skipped: int | None = None
    mirrored: bool = False

    def skipped_by(self, config: Any) -> int:
        return config.skipped_maps if self.skipped is None else min(self.skipped, config.optional_maps)


Looks = tuple[Look, ...]
PRESETS: dict[str, Looks] = {
    "fast": (Look(0.75, skipped=2),),
    "default": (Look(),),
    "accurate": (Look(skipped=0), Look(1.375, mirrored=True)),
}
EVERY_MAP: Looks = (Look(skipped=0),)
"""For those who read the backbone's maps too."""


def looks_of(preset: str | Looks) -> Looks:
    if not isinstance(preset, tuple) and preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    return PRESETS[preset] if isinstance(preset, str) else preset
