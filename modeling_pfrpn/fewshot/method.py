"""The settings of few-shot detection."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..boxes.detections import check_threshold
from ..common.errors import DataError
from ..common.settings import read_yaml, validated
from .segmenter import DEFAULT_SEGMENTER


@dataclass(frozen=True)
class Method:
    """`docs/few-shot.md` describes each field."""

    segmenter: str = DEFAULT_SEGMENTER
    encoder: str = "facebook/dinov2-small"
    segmenter_size: int = 512
    grid: int = 32
    final_norm: bool = True
    soft_masks: bool = True
    candidates: int = 300
    masked: int = 64
    more_if_needed: bool = True
    matching: Literal["learned", "contrast", "cosine"] = "learned"
    tighten: bool = False
    refinement: Literal["diffusion", "none", "nms", "soft-nms", "soft-merge"] = "none"
    alpha: float = 0.3
    strength: float = 0.5
    duplicate_iou: float | None = None
    threshold: float = 0.3

    def __post_init__(self) -> None:
        check_threshold(self.threshold)


PROTOTYPES = Method(matching="contrast", tighten=True, refinement="diffusion", duplicate_iou=0.5, threshold=0.35)
PAPER = Method(
    segmenter_size=1024,
    grid=37,
    final_norm=False,
    soft_masks=False,
    candidates=100,
    masked=100,
    more_if_needed=False,
    matching="cosine",
    refinement="diffusion",
    threshold=0.0,
)
PRESETS = {"default": Method(), "prototypes": PROTOTYPES, "paper": PAPER}


def for_bare_examples(method: Method) -> Method:
    """Examples with features and no pixels can only be prototypes. What the user has set still holds."""
    if method.matching != "learned":
        return method
    return replace(PROTOTYPES, **{key: value for key, value in asdict(method).items() if value != getattr(Method, key)})


def load_method(method: Method | str | Path = "default", **changes: Any) -> Method:
    """A preset, or a YAML file whose `base` names one. Changes that are None are passed over."""
    values: dict[str, Any] = {}
    if not isinstance(method, Method) and method not in PRESETS:
        if not Path(method).is_file():
            raise DataError(f"no method '{method}'; choose from {list(PRESETS)} or name a YAML file")
        values = read_yaml(Path(method))
    base = (
        method
        if isinstance(method, Method)
        else PRESETS.get(values.pop("base", method if method in PRESETS else "default"))
    )
    if base is None:
        raise DataError(f"{method}: base must be one of {list(PRESETS)}")
    return validated(
        Method, asdict(base) | values | {key: value for key, value in changes.items() if value is not None}, method
    )
