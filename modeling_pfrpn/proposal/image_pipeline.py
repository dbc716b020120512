"""What both of this library's pipelines share: their inputs, their batching and their options' checks."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import Pipeline

from ..boxes.detections import check_threshold
from ..common.streams import prefetched
from ..images.reading import LoadedImage, load_image
from ..model.sharing import push
from .presets import looks_of


def _is_one_image(inputs: Any) -> bool:
    return (
        isinstance(inputs, str | bytes | os.PathLike | Image.Image | LoadedImage | Mapping)
        or getattr(inputs, "ndim", 4) < 4
    )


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
            if options.get(name) is not None and not (options[name] >= least and options[name] % 1 == 0):
                raise ValueError(f"{name} must be a whole number of at least {least}, not {options[name]}")
        check_threshold(options.get("threshold") or 0)
        looks_of(options.get("preset") or "default")
        first, second, third = (
            {name: options[name] for name in names if options.get(name) is not None} for names in stages
        )
        return first, second, third

    def needed_side(self, **forward_options: Any) -> int | None:
        """The side that an image must keep when it is decoded at a reduced size; None for all its pixels."""
        raise NotImplementedError

    @property
    def usual_side(self) -> int | None:
        """`needed_side` under the options that the pipeline was made with."""
        return self.needed_side(**self._forward_params)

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
        one = _is_one_image(inputs)
        batches = prefetched(
            partial(self.preprocess, needed_side=self.needed_side(**forward), **loading),
            [inputs] if one else inputs,
            batch_size or self._batch_size or 1,
            num_workers or self._num_workers or 1,
        )
        results = (
            self.postprocess(output, **post)
            for batch in batches
            for output in self.run_batch([image.result() for _, image in batch], **forward)
        )
        if one:
            (result,) = results
            return result
        return list(results) if isinstance(inputs, list | tuple) or hasattr(inputs, "ndim") else results

    def run_batch(self, images: list[LoadedImage], **forward_options: Any) -> list[Any]:
        with self.device_placement(), torch.inference_mode():
            return self._forward(images, **forward_options)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write the proposal model and this pipeline's processor as a complete repository."""
        self.model.config.preprocessing = self.image_processor.settings
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        Path(save_directory, "preprocessor_config.json").unlink(missing_ok=True)
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        return push(self, repo_id, **options)
