"""What differs between the designs. A model chooses one when it is built, and asks no more."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from .configuration_pfrpn import PFRPNConfig
from .parts.adapter import PaperAdapter
from .parts.cascade import GatedCascade
from .parts.levels import Levels
from .parts.predictions import Decoded, Labels, Predictions, Prompt, Queries, Selection
from .parts.transformer import Encoder

Part = Callable[[PFRPNConfig], nn.Module]


class Design(ABC):
    """The classes of a model's parts, and what has no weights: its queries, initialisation, loss and score."""

    neck: Callable[[PFRPNConfig, list[int]], nn.Module]
    adapter: Part = PaperAdapter
    cascade: Part = GatedCascade
    encoder: Part = Encoder
    selection: Part
    decoder: Part
    # The layers that start with a deviation of 1 / sqrt(fan-in). Others start as Grounding DINO's do.
    fan_in_layers: tuple[type[nn.Module], ...] = (nn.Conv2d,)

    def __init__(self, config: PFRPNConfig) -> None:
        self.config = config

    @property
    def embedding_std(self) -> float:
        return self.config.init_std

    def query_embeddings(self) -> dict[str, nn.Module]:
        """Modules that `queries` needs, under the names that they have in the model."""
        return {}

    def backbone_input(self, pixel_values: Tensor) -> Tensor:
        return pixel_values

    @abstractmethod
    def queries(self, model: nn.Module, selection: Selection, labels: Labels | None) -> Queries: ...

    @abstractmethod
    def loss(
        self, labels: Labels, levels: Levels, prompt: Prompt, selection: Selection, queries: Queries, decoded: Decoded
    ) -> dict[str, Tensor]:
        """The weighted terms, each named by its stage's prefix."""

    def router_loss(self, router_logits: Tensor, labels: Labels, levels: Levels) -> Tensor:
        """The paper's balance loss: the deviation of each image's routing weights."""
        return (router_logits.softmax(-1).var(-1) + 1e-8).sqrt().mean()

    def scores(self, predictions: Predictions) -> Tensor:
        """Objectness in [0, 1]."""
        return predictions.scores(self.config)
