"""Which parameters learn, how fast, and with which optimiser."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from ..common.errors import DataError

# Heads start at zero and deformable offsets at a set pattern; an orthogonal update suits neither.
NOT_ORTHOGONAL = re.compile(r"embed|positions|sampling_offsets|attention_weights")


def freeze(model: nn.Module, rates: dict[str, float]) -> dict[str, float]:
    """Freeze what `rates` leaves out, and give each other parameter's multiple of the learning rate."""
    names = [name for name, _ in model.named_parameters()]
    multiples = {
        name: next((rate for pattern, rate in rates.items() if re.search(pattern, name)), 0.0) for name in names
    }
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(multiples[name] > 0)
    if not any(multiples.values()):
        raise DataError(f"rates {rates} leave no parameter to train")
    return {name: multiple for name, multiple in multiples.items() if multiple > 0}


def parameter_groups(
    model: nn.Module, multiples: dict[str, float], rate: float, decay: float, muon: bool
) -> list[dict[str, Any]]:
    groups: dict[tuple[float, bool, bool], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if name in multiples:
            matrix = parameter.ndim > 1
            orthogonal = muon and matrix and len(parameter) >= 16 and not NOT_ORTHOGONAL.search(name)
            groups.setdefault((multiples[name], matrix, orthogonal), []).append(parameter)
    return [
        {"params": parameters, "lr": rate * multiple, "weight_decay": decay * matrix, "orthogonal": orthogonal}
        for (multiple, matrix, orthogonal), parameters in groups.items()
    ]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of a batch of wide matrices near 1, by Muon's Newton-Schulz iteration."""
    matrices = matrices / (matrices.float().norm(dim=(1, 2), keepdim=True) + 1e-12).to(matrices.dtype)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445
        )
    return matrices


class MuonWithAdamW(torch.optim.AdamW):
    """Muon for the groups marked `orthogonal`, and AdamW for the rest.

    `torch.optim.Muon` takes neither convolutions nor a second kind of group, and Trainer takes one optimiser.
    """

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype, **settings: Any) -> None:
        super().__init__(groups, **settings)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group["orthogonal"]):
            by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                state = self.state[parameter]
                if not state:
                    state.update(momentum=torch.zeros_like(parameter), step=torch.zeros(()))
                update = parameter.grad.lerp(state["momentum"].lerp_(parameter.grad, 0.1), 0.9).flatten(1)
                by_shape.setdefault(update.shape, []).append((parameter, update.to(self.dtype)))
                parameter.grad = None  # AdamW passes over a parameter with no gradient.
            for (rows, columns), pairs in by_shape.items():
                updates = torch.stack([update for _, update in pairs])
                updates = orthogonalize(updates.mT).mT if rows > columns else orthogonalize(updates)
                for (parameter, _), update in zip(pairs, updates, strict=True):
                    # The factor gives the update the size of AdamW's, so that both share a learning rate.
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.add_(
                        update.reshape(parameter.shape), alpha=-group["lr"] * 0.2 * max(rows, columns) ** 0.5
                    )
        super().step()
