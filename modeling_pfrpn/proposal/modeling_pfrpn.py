"""PF-RPN: Grounding DINO with a learnable embedding in place of its text tower."""

import copy
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoBackbone, AutoConfig, PreTrainedModel
from transformers import initialization as init
from transformers.models.grounding_dino import modeling_grounding_dino as stock
from transformers.utils import ModelOutput

from .adapter import PaperAdapter, ReleaseAdapter
from .boxes import shift_and_scale
from .cached import from_cache_first
from .cascade import Cascade
from .configuration_pfrpn import PFRPNConfig
from .denoising import Denoising
from .dense_loss import dense_loss
from .heads import Head, Predictions, take_rows
from .kernels import use_fast_kernels
from .levels import Levels
from .matched_loss import matched_loss
from .necks import CELL, ProjectionNeck, PyramidNeck
from .selection import QuerySelection
from .sharing import complete_repository
from .transformer import Decoder, Encoder

HUB_OPTIONS = ("cache_dir", "token", "local_files_only")


@dataclass
class PFRPNOutput(ModelOutput):
    """What the model returns. Boxes are (cx, cy, w, h) as fractions of the unpadded picture.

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
        backbone_features: The backbone's feature maps, with `output_backbone_features=True`.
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
    backbone_features: tuple[Tensor, ...] | None = None


class PFRPNForObjectDetection(stock.GroundingDinoPreTrainedModel):
    """Proposes the objects in a picture with no prompt."""

    config: PFRPNConfig
    config_class = PFRPNConfig
    base_model_prefix = "pfrpn"
    main_input_name = "pixel_values"
    input_modalities = ("image",)
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    # The name of the backbone, if it was loaded by name and has not been in training since.
    loaded_backbone: str | None = None
    _supports_sdpa = True
    _no_split_modules = ["EncoderLayer", "DecoderLayer"]
    # Grounding DINO's own version of this hook leaves every layer untouched.
    _set_gradient_checkpointing = PreTrainedModel._set_gradient_checkpointing

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        width = config.d_model
        self.backbone = AutoBackbone.from_config(config.backbone_config)
        with torch.no_grad():
            stock.replace_batch_norm(self.backbone)
        self.neck = (PyramidNeck if config.dense else ProjectionNeck)(config, list(self.backbone.channels))
        self.embedding = nn.Parameter(torch.empty(1, len(config.prompt_groups), width))
        self.adapter = (
            (ReleaseAdapter if config.follows_release else PaperAdapter)(config) if config.use_adapter else None
        )
        self.cascade = Cascade(config) if config.use_cascade else None
        self.encoder = Encoder(config)
        self.selection = QuerySelection(config)
        self.decoder = Decoder(config)
        if not config.dense:
            self.query_embedding = nn.Embedding(config.num_queries, width)
            self.denoising_embedding = nn.Embedding(1, width)
        self.post_init()
        use_fast_kernels(self)
        if not config.stores_backbone:
            self._keys_to_ignore_on_load_missing = {r"^backbone\."}

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        dense = self.config.dense
        if isinstance(module, nn.Conv2d) or (dense and isinstance(module, nn.Linear)):
            init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif not isinstance(module, stock.GroundingDinoMLPPredictionHead):
            super()._init_weights(module)
        if isinstance(module, Head):
            init.constant_(module.log_scale, -math.log(self.config.d_model / 2) if dense else 0)
            for parameter in (*module.box.layers[-1].parameters(), *module.centerness.layers[-1].parameters()):
                init.zeros_(parameter)
            if module.bias is not None:
                init.constant_(module.bias, module.initial_bias)
        elif isinstance(module, PaperAdapter | Cascade) and module.gate is not None:
            init.zeros_(module.gate)
        elif isinstance(module, ReleaseAdapter):
            init.normal_(module.positions, std=self.config.d_model**-0.5)
        elif module is self:
            init.normal_(self.embedding, std=1.0 if dense else self.config.init_std)

    @classmethod
    def from_backbone(
        cls, name: str, backbone_settings: dict[str, Any] | None = None, **settings: Any
    ) -> "PFRPNForObjectDetection":
        """A new model with the pretrained backbone `name` and random weights elsewhere."""
        backbone_config = AutoConfig.from_pretrained(name, **(backbone_settings or {}))
        model = cls(PFRPNConfig(backbone_config=backbone_config, stock_backbone=name, **settings))
        model.load_stock_backbone()
        return model

    def load_stock_backbone(self, **hub_options: Any) -> None:
        config = copy.deepcopy(self.config.backbone_config)
        config._attn_implementation = None
        backbone = from_cache_first(
            MODEL_FOR_BACKBONE_MAPPING[type(config)],
            self.config.stock_backbone,
            config=config,
            dtype=self.embedding.dtype,
            **hub_options,
        )
        with torch.no_grad():
            stock.replace_batch_norm(backbone)
        use_fast_kernels(backbone)
        self.backbone = backbone.to(self.embedding.device).train(self.training)

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str] | None, *args: Any, **kwargs: Any
    ) -> Any:
        """As in Transformers, but float32 unless a dtype is asked for, and a backbone left out is loaded by name."""
        if kwargs.get("dtype") in (None, "auto"):
            kwargs["dtype"] = kwargs.pop("torch_dtype", None) or torch.float32
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if not model.config.stores_backbone:
            model.load_stock_backbone(**{key: kwargs[key] for key in HUB_OPTIONS if key in kwargs})
            model.config.stores_backbone = True
            model.loaded_backbone = model.config.stock_backbone
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Write the whole model with its backbone, its code, a model card and an image processor."""
        kwargs["save_original_format"] = False
        super().save_pretrained(save_directory, *args, **kwargs)
        if kwargs.get("is_main_process", True):
            complete_repository(self.config, Path(save_directory))

    def train(self, mode: bool = True) -> Any:
        """Forget what training makes untrue: the measured recall, and that the backbone is the stock one."""
        if mode and self.config.training_summary:
            self.config.training_summary.pop("recall", None)
        if mode and any(parameter.requires_grad for parameter in self.backbone.parameters()):
            self.loaded_backbone = None
        return super().train(mode)

    def extract_features(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        """The backbone's feature maps, which `forward` also accepts as `backbone_features`."""
        if self.config.dense:
            if pixel_values.shape[2] % CELL or pixel_values.shape[3] % CELL:
                raise ValueError(f"a dense model's input sides must be multiples of {CELL}")
            size = [side // CELL * self.config.backbone_config.patch_size for side in pixel_values.shape[2:]]
            pixel_values = functional.interpolate(pixel_values, size, mode="bilinear")
        return tuple(self.backbone(pixel_values.to(self.backbone.dtype)).feature_maps)

    def forward(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        labels: list[dict[str, Tensor]] | None = None,
        backbone_features: tuple[Tensor, ...] | None = None,
        output_backbone_features: bool = False,
        return_dict: bool | None = None,
    ) -> PFRPNOutput | tuple[Any, ...]:
        """Run the model, and compute the loss if there are `labels`.

        Args:
            pixel_values: (batch, 3, height, width), from the image processor.
            pixel_mask: (batch, height, width), 1 on the picture and 0 on padding.
            labels: A dict an image with `boxes`, (n, 4) as (cx, cy, w, h) fractions. A dense model also reads
                `weights` in (0, 1], how sure each box is, and `ignored_boxes`, regions that are not background.
            backbone_features: What `extract_features` gave for these pixels, to save running a frozen backbone.
        """
        config = self.config
        if any("box_count" in label and label["box_count"] != len(label["boxes"]) for label in labels or ()):
            raise ValueError("boxes were cut off on the way: set accelerator_config={'dispatch_batches': False}")
        features = backbone_features or self.extract_features(pixel_values)
        dtype = self.embedding.dtype
        maps = [part if torch.is_autocast_enabled("cpu") else part.to(dtype) for part in features]
        levels = Levels.from_maps(self.neck(maps, pixel_values.to(dtype)), pixel_mask)
        prompt, steps, router_logits = self._image_aware_prompt(levels)
        memory, prompt = self.encoder(levels, prompt)
        index = config.object_token_index
        scored_tokens = prompt[:, index : index + 1] if config.dense else prompt
        cell_features, cells, indices = self.selection(memory, scored_tokens, levels)
        selected = cells.take(indices)

        start, denoising, visible = Predictions(selected.logits, selected.boxes, selected.centerness_logits), None, None
        if config.dense:
            queries = take_rows(cell_features, indices)
            if self.training:
                # The first stage fits its training pictures better than new ones, so the decoder practises on worse.
                roughness = 0.2 * torch.rand_like(start.boxes[..., :1]).square()
                start.boxes = shift_and_scale(start.boxes, torch.randn_like(start.boxes) * roughness)
        else:
            queries = self.query_embedding.weight[: indices.shape[1]].expand(len(indices), -1, -1)
            if labels is not None and self.training:
                denoising = Denoising.draw([label["boxes"].float() for label in labels], config.num_denoising_queries)
            if denoising:
                visible = denoising.visibility(indices.shape[1])
                queries = torch.cat([denoising.used[..., None] * self.denoising_embedding.weight, queries], 1)
                start.boxes = torch.cat([denoising.box_logits.sigmoid(), start.boxes], 1)
        hidden, layers = self.decoder(queries, start, memory, prompt, scored_tokens, levels, visible)
        extra = denoising.count if denoising else 0
        prefixes = [f"d{layer}." for layer in range(len(layers) - 1)] + [""]
        stages = {prefix: layer.slice(extra) for prefix, layer in zip(prefixes, layers, strict=True)}

        losses = None
        if labels is not None:
            with torch.autocast(memory.device.type, enabled=False):
                if config.dense:
                    losses = dense_loss(
                        cells, start.boxes.detach(), stages, steps[:, int(config.use_adapter)], levels, labels, config
                    )
                else:
                    denoised = {prefix: layer.slice(0, extra) for prefix, layer in zip(prefixes, layers, strict=True)}
                    targets = [label["boxes"].float() for label in labels]
                    losses = matched_loss({**stages, "enc_": selected}, denoised, denoising, targets, config)
                if router_logits is not None:
                    losses["loss_router"] = self._balance_loss(router_logits.float())
        last = stages[""]
        output = PFRPNOutput(
            loss=torch.stack(list(losses.values())).sum() if losses else None,
            loss_dict=losses,
            logits=last.logits,
            pred_boxes=last.boxes,
            scores=last.scores(config),
            centerness=last.centerness_logits.sigmoid(),
            last_hidden_state=hidden[:, extra:],
            query_indices=indices,
            router_logits=router_logits,
            prompt_steps=steps,
            backbone_features=features if output_backbone_features else None,
        )
        return output.to_tuple() if return_dict is False else output

    def _image_aware_prompt(self, levels: Levels) -> tuple[Tensor, Tensor, Tensor | None]:
        """The embedding after the adapter and the cascade, the object token's steps, and the router's logits."""
        index = self.config.object_token_index
        prompt, router_logits = self.embedding.expand(len(levels.cells[0]), -1, -1), None
        steps = [prompt[:, index, None]]
        if self.adapter is not None:
            prompt, router_logits = self.adapter(prompt, levels)
            steps.append(prompt[:, index, None])
        if self.cascade is not None:
            updates = self.cascade(prompt[:, index], levels)
            prompt = torch.cat([prompt[:, :index], updates[:, -1:], prompt[:, index + 1 :]], 1)
            steps.append(updates[:, 1:])
        return prompt, torch.cat(steps, 1), router_logits

    def _balance_loss(self, router_logits: Tensor) -> Tensor:
        config = self.config
        if config.follows_release:
            return config.router_loss_coefficient * (config.decoder_layers + 1) * router_logits.std()
        return config.router_loss_coefficient * (router_logits.softmax(-1).var(-1) + 1e-8).sqrt().mean()


PFRPNForObjectDetection.register_for_auto_class("AutoModelForObjectDetection")
