"""Training views kept on disk with a frozen backbone's features, which cost more than the rest of a step."""

import copy
import io
import random
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from pathlib import Path

import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from ..common.digests import fingerprint, weights_digest
from ..common.files import atomic
from ..common.processes import Processes
from ..images.pixels import normalize, to_tensor
from ..model.image_processing_pfrpn import PFRPNImageProcessor
from ..model.modeling_pfrpn import PFRPNForObjectDetection
from .augmentation.views import Targets
from .batches import Sample
from .sources import TrainingSource
from .stream import Pending, fresh_samples

LAYOUT = 3
"""Raise it when a view's file changes, so that older caches are made again."""


def _decode(jpeg: Tensor) -> Tensor:
    return to_tensor(Image.open(io.BytesIO(jpeg.numpy().tobytes())))


def _read(file: Path) -> Sample:
    with safe_open(file, "pt") as stored:
        jpeg, features, scale = map(stored.get_tensor, ("jpeg", "features", "scale"))
        targets = Targets(*map(stored.get_tensor, ("boxes", "weights", "model_labelled", "names")))
        features = features.bfloat16().mul_(scale)
        return Sample(stored.metadata()["image_id"], _decode(jpeg), targets, features)


@dataclass
class FeatureCache:
    """The views at one of `turns` input sizes: a folder a source, and a file a view with a JPEG and 8-bit features."""

    root: Path
    model: PFRPNForObjectDetection
    processor: PFRPNImageProcessor
    dtype: torch.dtype
    turn: int = 0
    turns: int = 1

    def __post_init__(self) -> None:
        backbone = [weights_digest(self.model.backbone), list(self.model.backbone.out_features)]
        self._made_by = [backbone, self.processor.size, self.turn, LAYOUT]

    def _files(self, source: TrainingSource) -> list[Path]:
        # These change which views are used, not what they hold.
        settings = asdict(source) | dict.fromkeys(("weight", "cached_views", "model_labels", "teacher"))
        folder = self.root / fingerprint([settings, source.state, self._made_by])
        return [folder / f"{index}.safetensors" for index in range(-(-source.cached_views // self.turns))]

    @torch.no_grad()
    def fill(self, source: TrainingSource, processes: Processes, on_view: Callable[[], None] | None = None) -> None:
        """Write this process's share of the views that are not there yet. `on_view` takes the progress bar's place."""
        files = self._files(source)
        if all(file.exists() for file in files):
            return
        model = copy.deepcopy(self.model).to(self.dtype).eval()
        views = zip(files, fresh_samples(source, self.processor, self.turn), strict=False)
        for file, pending in processes.share(views, "Caching", len(files), on_view is not None):
            if on_view:
                on_view()
            if not file.exists():
                self._write(pending(), model, file)

    def _write(self, sample: Sample, model: PFRPNForObjectDetection, file: Path) -> None:
        buffer = io.BytesIO()
        to_pil_image(sample.pixels).save(buffer, "JPEG", quality=92)
        jpeg = torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)
        pixel_values = normalize(_decode(jpeg))[None].to(model.device)
        maps = model.extract_features(pixel_values)
        features = torch.cat([part[0].permute(1, 2, 0) for part in maps], 2).float().cpu()
        scale = (features.abs().amax((0, 1)) / 126).clamp(min=1e-6).bfloat16()
        tensors = {"features": (features / scale).round().char(), "scale": scale, "jpeg": jpeg}
        with atomic(file) as draft:
            save_file(tensors | vars(sample.targets), draft, {"image_id": sample.image_id})

    def samples(self, source: TrainingSource, seed: int) -> Iterator[Pending]:
        """Pass after pass over the cached views, each in a new order."""
        files = self._files(source)
        for epoch in count():
            for file in random.Random(f"{seed} {epoch}").sample(files, len(files)):
                yield partial(_read, file)
