"""The settings of a PF-RPN model."""

from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

FORMAT_VERSION = 2
AT_LEAST_ONE = ("d_model", "num_queries", "num_training_queries", "decoder_layers", "cascade_iterations")
SWIN_BASE = {
    "embed_dim": 128,
    "depths": [2, 2, 18, 2],
    "num_heads": [4, 8, 16, 32],
    "window_size": 12,
    "drop_path_rate": 0.3,
    "out_indices": [2, 3, 4],
}


class PFRPNConfig(PreTrainedConfig):
    """The defaults are those of the authors' Swin-B release. `docs/model.md` describes each field.

    Three switches choose between designs:

    - `formulation`: "release" computes what the authors' code does; "paper" follows the paper's equations, ignores
      padding, and starts each module as the identity.
    - `dense`: the compact model's neck and one-to-many training, for a single-scale backbone such as DINOv2.
    - `detail`: the dense design as the default model has it, for inputs of any shape and for faint and tiny objects.
    """

    model_type = "pfrpn"
    sub_configs_defaults = {
        "backbone_config": SubConfigSpec(config_class=AutoConfig, model_type="swin", init_kwargs=SWIN_BASE)
    }
    attribute_map = {"hidden_size": "d_model", "num_attention_heads": "encoder_attention_heads"}

    format_version: int = FORMAT_VERSION
    formulation: str = "release"
    dense: bool = False
    detail: bool = False
    backbone_config: Any = None
    # The checkpoint that the backbone started from. Weights that do not store the backbone load it from there.
    stock_backbone: str | None = None
    stores_backbone: bool = True

    # Grounding DINO's fields, which its layers read.
    d_model: int = 256
    num_feature_levels: int = 4
    num_queries: int = 900
    encoder_layers: int = 6
    encoder_ffn_dim: int = 2048
    encoder_attention_heads: int = 8
    encoder_n_points: int = 4
    decoder_layers: int = 6
    decoder_ffn_dim: int = 2048
    decoder_attention_heads: int = 8
    decoder_n_points: int = 4
    activation_function: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    text_enhancer_dropout: float = 0.0
    fusion_dropout: float = 0.1
    fusion_droppath: float = 0.0
    positional_embedding_temperature: int = 20
    layer_norm_eps: float = 1e-5
    init_std: float = 0.02
    disable_custom_kernels: bool = True

    # One entry a token of the learnable embedding. Tokens of one group attend to each other.
    prompt_groups: Any = (0, 0, 0)
    prompt_positions: Any = (0, 0, 0)
    object_token_index: int = 1

    use_adapter: bool = True
    router_top_k: int = 2
    adapter_layers: int = 3
    adapter_attention_heads: int = 4
    adapter_ffn_dim: int = 1024
    adapter_dropout: float = 0.1
    pool_attention_heads: int = 32
    pool_position_rows: int = 30001

    use_cascade: bool = True
    cascade_threshold: float = 0.3
    cascade_iterations: int = 3

    use_centerness: bool = True
    centerness_score_share: float = 0.5

    class_cost: float = 2.0
    bbox_cost: float = 5.0
    giou_cost: float = 2.0
    class_loss_coefficient: float = 1.0
    bbox_loss_coefficient: float = 5.0
    giou_loss_coefficient: float = 2.0
    centerness_loss_coefficient: float = 5.0
    router_loss_coefficient: float = 1.0
    focal_alpha: float = 0.25
    num_denoising_queries: int = 100
    num_training_queries: int = 200
    background_weight: float = 1.0
    anchored_queries: bool = True
    # How many queries a dense model takes when it is asked for more than usual.
    most_queries: int = 0
    # Whether inference runs the backbone and the neck in bfloat16 where that is faster, unless a dtype is asked for.
    auto_precision: bool = False

    # A detector has the classes of `id2label`, and the fields of `detector.passes.Scale` here. A proposer has None.
    scale: Any = None
    # The id that the labels which a detector learnt from gave each class, also those with no box.
    class_ids: Any = None
    # Whether a detector looks again, close up, at the boxes whose names it is unsure of.
    reads_crops: bool = False

    # The image processor's settings, so that saving the model alone still gives a complete repository.
    preprocessing: Any = None
    # What the model card says of the data, the settings and the measured recall.
    training_summary: Any = None
    # The Hub's name for the weights' licence, which the card states.
    license: str = "unknown"

    def __post_init__(self, **kwargs: Any) -> None:
        self.prompt_groups, self.prompt_positions = list(self.prompt_groups), list(self.prompt_positions)
        self.check()
        if not self.is_detector:
            self.id2label = {0: "object"}
        if not __name__.startswith("transformers_modules."):
            # Installed, the package brings the pipeline; this entry would make `pipeline` ask to run remote code.
            kwargs.pop("custom_pipelines", None)
        super().__post_init__(**kwargs)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Transformers sets the overrides of `from_pretrained` after the config is made, so it is checked again."""
        made = super().from_dict(config_dict, **kwargs)
        (made[0] if isinstance(made, tuple) else made).check()
        return made

    def check(self) -> None:
        for name, kind in PFRPNConfig.__annotations__.items():
            value = getattr(self, name)
            if kind in (bool, int, float) and not isinstance(value, int | float if kind is float else kind):
                raise ValueError(f"{name} must be of the type {kind.__name__}, not {value!r}")
            if kind in (int, float) and not value >= (name in AT_LEAST_ONE):
                raise ValueError(f"{name} must be at least {int(name in AT_LEAST_ONE)}, not {value}")
        if self.centerness_score_share > 1:
            raise ValueError(f"centerness_score_share must be from 0 to 1, not {self.centerness_score_share}")
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"this model has format {self.format_version}; upgrade pfrpn to open it")
        if self.formulation not in ("release", "paper"):
            raise ValueError(f"formulation must be 'release' or 'paper', not {self.formulation!r}")
        if self.dense and self.formulation != "paper":
            raise ValueError("a dense model needs formulation='paper'")
        if (self.detail or self.is_detector) and not self.dense:
            raise ValueError(f"{'detail' if self.detail else 'a detector'} needs a dense model")
        if not 1 <= self.router_top_k <= self.num_feature_levels:
            raise ValueError(f"router_top_k must be from 1 to {self.num_feature_levels}, not {self.router_top_k}")
        if not 0 <= self.object_token_index < len(self.prompt_groups) == len(self.prompt_positions):
            raise ValueError("prompt_groups and prompt_positions need one entry a token, also for object_token_index")

    @property
    def is_detector(self) -> bool:
        return self.scale is not None

    @property
    def classes(self) -> list[str]:
        return [self.id2label[number] for number in range(len(self.id2label))]

    @property
    def design(self) -> str:
        return "detail" if self.detail else "dense" if self.dense else self.formulation
