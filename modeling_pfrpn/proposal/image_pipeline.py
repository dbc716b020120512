"""What both of this library's pipelines share: their inputs, their batching and their result format."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import torch
from PIL import Image
from transformers import Pipeline

from ..images.reading import LoadedImage, load_image

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _is_one_image(inputs: Any) -> bool:
    return (
        isinstance(inputs, str | bytes | os.PathLike | Image.Image | LoadedImage | Mapping)
        or getattr(inputs, "ndim", 4) < 4
    )


def detection(score: float, label: str, box: list[float]) -> dict[str, Any]:
    """One entry of a result, as Transformers' object-detection pipeline gives it, but not rounded to whole pixels."""
    return {
        "score": score,
        "label": label,
        "box": {name: round(value, 3) for name, value in zip(CORNERS, box, strict=True)},
    }


class ImagePipeline(Pipeline):
    """Subclasses give `needed_side`, `_forward` on a list of images, and `postprocess` on one image's output."""

    _load_processor = False
    _load_image_processor = True
    _load_feature_extractor = False
    _load_tokenizer = False
    _load_video_processor = False

    image_processor: Any
    forward_options: tuple[str, ...] = ()
    postprocess_options: tuple[str, ...] = ()

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        stages = (("timeout",), self.forward_options, self.postprocess_options)
        if unknown := options.keys() - {"local_files_only"}.union(*stages):
            raise TypeError(f"unknown option '{min(unknown)}'; choose from {sorted(set().union(*stages))}")
        for name, least in {"top_k": 1, "tile_size": 32}.items():
            if options.get(name) is not None and options[name] < least:
                raise ValueError(f"{name} must be at least {least}, not {options[name]}")
        first, second, third = (
            {name: options[name] for name in names if options.get(name) is not None} for names in stages
        )
        return first, second, third

    def needed_side(self, **forward_options: Any) -> int | None:
        """The side that an image must keep when it is decoded at a reduced size; None for all its pixels."""
        raise NotImplementedError

    def preprocess(self, image: Any, needed_side: int | None = None, timeout: float | None = None) -> LoadedImage:
        return load_image(image, needed_side, timeout)

    def __call__(
        self, inputs: Any, batch_size: int | None = None, num_workers: int | None = None, **options: Any
    ) -> Any:
        """A result for one image, a list for a list or a stacked array, and an iterator for any other iterable."""
        defaults = (self._preprocess_params, self._forward_params, self._postprocess_params)
        loading, forward, post = (
            default | given for default, given in zip(defaults, self._sanitize_parameters(**options), strict=True)
        )
        loading["needed_side"] = self.needed_side(**forward)
        one = _is_one_image(inputs)
        batches = self._loaded(
            [inputs] if one else inputs,
            batch_size or self._batch_size or 1,
            num_workers or self._num_workers or 1,
            loading,
        )
        results = (self.postprocess(output, **post) for batch in batches for output in self.run_batch(batch, **forward))
        if one:
            (result,) = results
            return result
        return list(results) if isinstance(inputs, list | tuple) or hasattr(inputs, "ndim") else results

    def run_batch(self, images: list[LoadedImage], **forward_options: Any) -> list[Any]:
        with self.device_placement(), torch.inference_mode():
            return self._forward(images, **forward_options)

    def _loaded(
        self, inputs: Iterable[Any], batch_size: int, workers: int, options: dict[str, Any]
    ) -> Iterator[list[LoadedImage]]:
        """Batches of images, each decoded while the one before it is being worked on."""
        remaining = iter(inputs)
        with ThreadPoolExecutor(workers) as decoder:
            upcoming = [decoder.submit(self.preprocess, item, **options) for item in islice(remaining, batch_size)]
            while upcoming:
                images = [future.result() for future in upcoming]
                upcoming = [decoder.submit(self.preprocess, item, **options) for item in islice(remaining, batch_size)]
                yield images

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write the proposal model and its processor as a complete repository."""
        self.model.config.preprocessing = self.image_processor.settings
        self.model.save_pretrained(save_directory, **kwargs)
