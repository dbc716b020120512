"""PF-RPN: Grounding DINO with a learnable embedding in place of its text tower."""

import copy
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoBackbone, AutoConfig, PreTrainedModel
from transformers import initialization as init
from transformers.models.grounding_dino import modeling_grounding_dino as stock
from transformers.utils import ModelOutput

from ..common.hub import from_cache_first, no_progress_bars
from .configuration_pfrpn import PFRPNConfig
from .dense.head import DenseDesign, DetailDesign
from .design import Design
from .detector.classifier import Classifier
from .detector.description import Seen
from .detector.search import as_batch, search
from .dino.head import DinoDesign
from .dino.release import ReleaseDesign
from .parts.kernels import fast_kernels, has_fast_bfloat16, is_autocast, is_eager_inference
from .parts.lean_backbone import forget, lean_backbone, suits
from .parts.levels import Levels
from .parts.predictions import Labels, Prompt
from .sharing import PUSH_OPTIONS, completing, push

DESIGNS: dict[str, type[Design]] = {
    "release": ReleaseDesign,
    "paper": DinoDesign,
    "dense": DenseDesign,
    "detail": DetailDesign,
}
HUB_OPTIONS = ("cache_dir", "token", "local_files_only")

CUT_BOXES = (
    "the labels were cut up on the way. On a stream, set accelerator_config={'dispatch_batches': False}. "
    "On several GPUs, start a process for each with `accelerate launch`: DataParallel splits every label tensor"
)


def _are_whole(labels: Labels, images: int) -> bool:
    counted = [label for label in labels if "box_count" in label]
    return len(labels) == images and all(label["box_count"].tolist() == [len(label["boxes"])] for label in counted)


@dataclass
class PFRPNOutput(ModelOutput):
    """What the model returns. Boxes are (cx, cy, w, h) as fractions of the unpadded image.

    Attributes:
        loss, loss_dict: The total and its weighted terms, when `labels` were passed.
        logits: (batch, query, token) class logits.
        pred_boxes: (batch, query, 4).
        scores: (batch, query) objectness in [0, 1], from the logits and the centerness.
        centerness: (batch, query) in [0, 1].
        last_hidden_state: (batch, query, d_model).
        query_indices: (batch, query), the cell that each query came from, counted over all levels.
        router_logits: (batch, level), when the adapter is on.
        prompt_steps: (batch, step, d_model), the object token as learnt, after the adapter, and after each
            update of the cascade.
        box_errors: (batch, query, 4), where the design estimates it: how far a person's left, top, right and bottom
            are expected to lie from the box's, as shares of its width and height.
        backbone_features: The backbone's feature maps, with `output_backbone_features=True`.

    A detector that is given no labels returns only `pred_boxes`, `logits` and `scores`, with each object once and
    padding that scores zero. Its logits are (batch, box, class), and their sigmoids are the classes' scores.
    """

    loss: Tensor | None = None
    loss_dict: dict[str, Tensor] | None = None
    logits: Tensor | None = None
    pred_boxes: Tensor | None = None
    scores: Tensor | None = None
    centerness: Tensor | None = None
    last_hidden_state: Tensor | None = None
    query_indices: Tensor | None = None
    router_logits: Tensor | None = None
    prompt_steps: Tensor | None = None
    box_errors: Tensor | None = None
    backbone_features: tuple[Tensor, ...] | None = None


class PFRPNForObjectDetection(stock.GroundingDinoPreTrainedModel):
    """Proposes the objects in an image with no prompt or, with classes, detects those."""

    config: PFRPNConfig
    config_class = PFRPNConfig
    base_model_prefix = "pfrpn"
    main_input_name = "pixel_values"
    input_modalities = ("image",)
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    # The name of the backbone, if it was loaded by name and has not been in training since.
    loaded_backbone: str | None = None
    # Whoever names a dtype gets exactly that.
    dtype_was_given = False
    _supports_sdpa = True
    _no_split_modules = ["EncoderLayer", "DecoderLayer"]
    # Grounding DINO's own version of this hook leaves every layer untouched.
    _set_gradient_checkpointing = PreTrainedModel._set_gradient_checkpointing

    def __init__(self, config: PFRPNConfig) -> None:
        config.check()
        super().__init__(config)
        self.design = design = DESIGNS[config.design](config)
        self.backbone = AutoBackbone.from_config(config.backbone_config)
        with torch.no_grad():
            stock.replace_batch_norm(self.backbone)
        self.neck = design.neck(config, list(self.backbone.channels))
        self.embedding = nn.Parameter(torch.empty(1, len(config.prompt_groups), config.d_model))
        self.adapter = design.adapter(config) if config.use_adapter else None
        self.cascade = design.cascade(config) if config.use_cascade else None
        self.encoder = design.encoder(config)
        self.selection = design.selection(config)
        self.decoder = design.decoder(config)
        for name, module in design.query_embeddings().items():
            self.add_module(name, module)
        self.classifier = Classifier(config, self.backbone.channels[-1]) if config.is_detector else None
        self.post_init()
        if not config.stores_backbone:
            self._keys_to_ignore_on_load_missing = {r"^backbone\."}

    @torch.no_grad()
    def _init_weights(self, module: Any) -> None:
        if isinstance(module, nn.Conv2d | nn.Linear) and isinstance(module, self.design.fan_in_layers):
            init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif not isinstance(module, stock.GroundingDinoMLPPredictionHead):
            super()._init_weights(module)
        # A part of ours that starts from values of its own says so itself.
        if hasattr(module, "initialize"):
            module.initialize()
        elif module is self:
            init.normal_(self.embedding, std=self.design.embedding_std)

    @classmethod
    def from_backbone(
        cls, name: str, backbone_settings: dict[str, Any] | None = None, **settings: Any
    ) -> PFRPNForObjectDetection:
        """A new model with the pretrained backbone `name` and random weights elsewhere."""
        backbone_config = from_cache_first(AutoConfig, name, **(backbone_settings or {}))
        model = cls(PFRPNConfig(backbone_config=backbone_config, stock_backbone=name, **settings))
        model.load_stock_backbone()
        return model

    def load_stock_backbone(self, **hub_options: Any) -> None:
        config = copy.deepcopy(self.config.backbone_config)
        assert self.config.stock_backbone
        backbone = from_cache_first(
            MODEL_FOR_BACKBONE_MAPPING[type(config)],
            self.config.stock_backbone,
            config=config,
            dtype=self.embedding.dtype,
            **hub_options,
        )
        with torch.no_grad():
            stock.replace_batch_norm(backbone)
        self.backbone = backbone.to(self.embedding.device).train(self.training)

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str] | None, *args: Any, **kwargs: Any
    ) -> Any:
        """As in Transformers, but float32 unless a dtype is asked for, and a backbone left out is loaded by name."""
        given = [dtype for key in ("dtype", "torch_dtype") if (dtype := kwargs.pop(key, None)) not in (None, "auto")]
        kwargs["dtype"] = given[0] if given else torch.float32
        with no_progress_bars():
            loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.dtype_was_given = bool(given)
        if not model.config.stores_backbone:
            model.load_stock_backbone(**{key: kwargs[key] for key in HUB_OPTIONS if key in kwargs})
            model.config.stores_backbone = True
            model.loaded_backbone = model.config.stock_backbone
        return loaded

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, **options: Any
    ) -> None:
        """Write the whole model with its backbone, its code, a model card and an image processor."""
        folder, name = Path(save_directory), options.pop("repo_id", None)
        pushes, for_hub = (
            options.pop("push_to_hub", False),
            {key: options.pop(key) for key in PUSH_OPTIONS & {*options}},
        )
        with completing(self.config, folder, name) if is_main_process else nullcontext(), no_progress_bars():
            super().save_pretrained(folder, is_main_process, **options | {"save_original_format": False})
        if pushes and is_main_process:
            push(self, name or folder.resolve().name, folder, **for_hub)

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        return push(self, repo_id, **options)

    def train(self, mode: bool = True) -> Any:
        """Forget what training makes untrue: what was measured, and that the backbone is the stock one."""
        if mode and self.config.training_summary:
            self.config.training_summary.pop("recall", None)
            self.config.training_summary.pop("quality", None)
        if mode and any(parameter.requires_grad for parameter in self.backbone.parameters()):
            self.loaded_backbone = None
            forget(self.backbone)
        return super().train(mode)

    @property
    def chooses_precision(self) -> bool:
        """Whether inference may multiply in a lower precision than the weights have."""
        return self.config.auto_precision and self.embedding.dtype == torch.float32 and not self.dtype_was_given

    @property
    def product_dtype(self) -> torch.dtype:
        """That of the backbone's and the neck's products, here and now."""
        lowers = self.chooses_precision and not self.training and is_eager_inference()
        return torch.bfloat16 if lowers and has_fast_bfloat16(self.embedding.device) else self.embedding.dtype

    def run_backbone(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The backbone's maps of pixels that are ready for it."""
        if is_eager_inference() and not (self.training or is_autocast(pixels)) and suits(self.backbone):
            return lean_backbone(self.backbone, self.product_dtype)(pixels)
        with fast_kernels(pixels):
            return tuple(self.backbone(pixels.to(self.backbone.dtype)).feature_maps)

    def extract_features(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        """The backbone's feature maps, which `forward` also accepts as `backbone_features`."""
        return self.run_backbone(self.design.backbone_input(pixel_values))

    def forward(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        labels: Labels | None = None,
        backbone_features: tuple[Tensor, ...] | None = None,
        output_backbone_features: bool = False,
        return_dict: bool | None = None,
        images: Sequence[Any] | None = None,
        num_queries: int | None = None,
    ) -> PFRPNOutput | tuple[Any, ...]:
        """Run the model, and compute the loss if there are `labels`.

        Args:
            pixel_values: (batch, 3, height, width), from the image processor.
            pixel_mask: (batch, height, width), 1 on the image and 0 on padding.
            labels: A dict an image with `boxes`, (n, 4) as (cx, cy, w, h) fractions. A dense model also reads
                `weights` in (0, 1], how sure each box is, and `ignored_boxes`, regions that are not background.
            backbone_features: What `extract_features` gave for these pixels, to save running a frozen backbone.
            images: What a detector's processor adds, so that the model can look closer than `pixel_values` allow.
                Without them it makes one pass.
            num_queries: For a dense proposer, in place of the config's.
        """
        if self.classifier is None or labels is not None:
            output = self.propose(
                pixel_values, pixel_mask, labels, backbone_features, output_backbone_features, num_queries
            )
        elif images is None:
            features = backbone_features or self.extract_features(pixel_values)
            output = PFRPNOutput(**as_batch(self.find(pixel_values, features, pixel_mask)))
        else:
            # Transformers' pipelines make a batch's list from each image's own.
            output = PFRPNOutput(**as_batch([search(self, one[0] if isinstance(one, list) else one) for one in images]))
        return output.to_tuple() if return_dict is False else output

    def find(
        self, pixel_values: Tensor, features: tuple[Tensor, ...], pixel_mask: Tensor | None = None, zoom: float = 1
    ) -> list[Tensor]:
        """A detector's finds in one pass. For each image, rows of corners as fractions and a score a class.

        `zoom` is how many times larger the pass is than the detector's own.
        """
        proposed = self.propose(pixel_values, pixel_mask, backbone_features=features)
        assert self.classifier is not None and proposed.pred_boxes is not None and proposed.scores is not None
        with fast_kernels(pixel_values):
            return [
                self.classifier(
                    Seen.of(pixel_values, features, pixel_mask, row, zoom), boxes, scores, self.run_backbone
                )
                for row, (boxes, scores) in enumerate(zip(proposed.pred_boxes, proposed.scores, strict=True))
            ]

    def propose(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        labels: Labels | None = None,
        backbone_features: tuple[Tensor, ...] | None = None,
        output_backbone_features: bool = False,
        num_queries: int | None = None,
    ) -> PFRPNOutput:
        """`forward` without the classes, but for their loss."""
        if labels is not None and not _are_whole(labels, len(pixel_values)):
            raise ValueError(CUT_BOXES)
        features, dtype = backbone_features or self.extract_features(pixel_values), self.embedding.dtype
        maps = [part if torch.is_autocast_enabled("cpu") else part.to(dtype) for part in features]

        if (lower := self.product_dtype) == dtype:
            levels = self.neck(maps, pixel_values.to(dtype), pixel_mask)
        else:
            with torch.autocast(pixel_values.device.type, lower):
                levels = self.neck(maps, pixel_values.to(dtype), pixel_mask).float()
        with fast_kernels(pixel_values):
            prompt = self._image_aware_prompt(levels)
            memory, tokens = self.encoder(levels, prompt.tokens)
            selection = self.selection(memory, replace(prompt, tokens=tokens), levels, num_queries)
            queries = self.design.queries(self, selection, labels)
            decoded = self.decoder(queries, memory, tokens, levels)

        losses = None
        if labels is not None:
            with torch.autocast(memory.device.type, enabled=False):
                losses = self.design.loss(labels, levels, prompt, selection, queries, decoded)
                if prompt.router_logits is not None:
                    balance = self.design.router_loss(prompt.router_logits.float(), labels, levels)
                    losses["loss_router"] = self.config.router_loss_coefficient * balance
                if self.classifier is not None:
                    seen = [Seen.of(pixel_values, features, pixel_mask, row) for row in range(len(labels))]
                    losses["loss_name"] = self.classifier.loss(seen, labels, self.run_backbone)
        last = decoded.layers[-1]
        return PFRPNOutput(
            loss=torch.stack(list(losses.values())).sum() if losses else None,
            loss_dict=losses,
            logits=last.logits,
            pred_boxes=last.boxes,
            scores=self.design.scores(last),
            centerness=last.centerness_logits.sigmoid(),
            last_hidden_state=decoded.hidden,
            query_indices=selection.indices,
            router_logits=prompt.router_logits,
            prompt_steps=prompt.steps,
            box_errors=decoded.box_errors,
            backbone_features=features if output_backbone_features else None,
        )

    def _image_aware_prompt(self, levels: Levels) -> Prompt:
        """The learnable embedding, through the Sparse Image-Aware Adapter and then the Cascade Self-Prompt."""
        index = self.config.object_token_index
        tokens, router_logits = self.embedding.expand(len(levels.cells[0]), -1, -1), None
        steps = [tokens[:, index, None]]
        if self.adapter is not None:
            tokens, router_logits = self.adapter(tokens, levels)
            steps.append(tokens[:, index, None])
        if self.cascade is not None:
            steps.append(self.cascade(tokens[:, index], levels))
            tokens = torch.cat([tokens[:, :index], steps[-1][:, -1:], tokens[:, index + 1 :]], 1)
        return Prompt(tokens, torch.cat(steps, 1), router_logits)
