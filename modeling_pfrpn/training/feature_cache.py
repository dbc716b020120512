"""Training views kept on disk with a frozen backbone's features, which cost more than the rest of a step."""

import glob
import io
import os
import random
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import count, islice
from pathlib import Path

import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torchvision.transforms.v2.functional import to_pil_image
from tqdm import tqdm

from ..files import atomic
from ..jobs import Processes, file_state, fingerprint
from ..proposal.image_processing_pfrpn import PFRPNImageProcessor
from ..proposal.modeling_pfrpn import PFRPNForObjectDetection
from ..proposal.pixels import normalize, to_tensor
from .recipe import TrainingSource
from .stream import Pending, Sample, fresh_samples


def _decode(jpeg: torch.Tensor) -> torch.Tensor:
    return to_tensor(Image.open(io.BytesIO(jpeg.numpy().tobytes())))


def _read(file: Path) -> Sample:
    with safe_open(file, "pt") as stored:
        jpeg, boxes, weights, features, scale = map(
            stored.get_tensor, ("jpeg", "boxes", "weights", "features", "scale")
        )
        return Sample(stored.metadata()["image_id"], _decode(jpeg), boxes, weights, features.bfloat16().mul_(scale))


class FeatureCache:
    """One folder for each source, input size and backbone, and one file a view: a JPEG and 8-bit features."""

    def __init__(self, root: Path, model: PFRPNForObjectDetection, processor: PFRPNImageProcessor) -> None:
        self.root, self.processor = root, processor
        checksum = sum(parameter.cpu().double().abs().sum().item() for parameter in model.backbone.parameters())
        self.backbone = [f"{checksum:.3f}", list(model.backbone.out_features)]

    def folder(self, source: TrainingSource) -> Path:
        # These three change which views are used, not what they hold.
        settings = asdict(source) | {"weight": None, "cached_views": None, "model_labels": None}
        files = [source.path] if os.path.exists(source.path) else sorted(glob.glob(source.path))
        files += [
            os.path.join(parent, name)
            for parent, names, _ in os.walk(source.path)
            for name in sorted(names)
            if name[0] != "."
        ]
        return self.root / fingerprint([settings, [*map(file_state, files)], self.processor.size, self.backbone])

    @torch.no_grad()
    def fill(self, source: TrainingSource, model: PFRPNForObjectDetection, processes: Processes) -> None:
        """Write this process's share of the views that are not there yet."""
        folder = self.folder(source)
        missing = {
            index
            for index in range(processes.rank, source.cached_views, processes.count)
            if not (folder / f"{index}.safetensors").exists()
        }
        views = islice(fresh_samples(source, self.processor, 0), max(missing, default=-1) + 1)
        for index, pending in enumerate(
            tqdm(views, "Caching", source.cached_views, disable=None if missing and not processes.rank else True)
        ):
            if index not in missing:
                continue
            sample, buffer = pending(), io.BytesIO()
            to_pil_image(sample.pixels).save(buffer, "JPEG", quality=92)
            jpeg = torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)
            features = torch.cat(model.extract_features(normalize(_decode(jpeg))[None].to(model.device)), 1)
            features = features[0].permute(1, 2, 0).float().cpu()
            scale = (features.abs().amax((0, 1)) / 126).clamp(min=1e-6).bfloat16()
            tensors = {"features": (features / scale).round().char().contiguous(), "scale": scale, "jpeg": jpeg}
            with atomic(folder / f"{index}.safetensors") as draft:
                save_file(
                    tensors | {"boxes": sample.boxes, "weights": sample.weights}, draft, {"image_id": sample.image_id}
                )

    def samples(self, source: TrainingSource, seed: int) -> Iterator[Pending]:
        """Pass after pass over the cached views, each in a new order."""
        folder = self.folder(source)
        for epoch in count():
            for index in random.Random(f"{seed} {epoch}").sample(range(source.cached_views), source.cached_views):
                yield partial(_read, folder / f"{index}.safetensors")
