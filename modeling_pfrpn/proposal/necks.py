"""From the backbone's feature maps to the levels of the pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_pfrpn import PFRPNConfig

CELL = 16
"""In a dense model, the input pixels along the side of one backbone patch."""


class ProjectionNeck(nn.ModuleList):
    """Grounding DINO's: one projection a backbone map, then strided convolutions for the coarser levels."""

    def __init__(self, config: PFRPNConfig, channels: list[int]) -> None:
        width = config.d_model
        extra = [channels[-1], *[width] * config.num_feature_levels][: config.num_feature_levels - len(channels)]
        convolutions = [nn.Conv2d(size, width, 1) for size in channels] + [
            nn.Conv2d(size, width, 3, 2, 1) for size in extra
        ]
        super().__init__(nn.Sequential(convolution, nn.GroupNorm(32, width)) for convolution in convolutions)

    def forward(self, features: list[Tensor], pixel_values: Tensor) -> list[Tensor]:
        levels: list[Tensor] = []
        for index, projection in enumerate(self):
            levels.append(projection(features[min(index, len(features) - 1)] if index <= len(features) else levels[-1]))
        return levels


class ChannelNorm(nn.LayerNorm):
    """Normalises each position alone, so that neither the batch nor its padding has any effect."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Residual(nn.Sequential):
    def __init__(self, width: int, hidden: int, dilation: int = 1) -> None:
        super().__init__(
            ChannelNorm(width),
            nn.Conv2d(width, hidden, 3, padding=dilation, dilation=dilation),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _halving(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.ReLU(inplace=True))


class PyramidNeck(nn.Module):
    """Levels at strides 8, 16, 32 and so on from a ViT's single scale. The finest also reads the pixels."""

    def __init__(self, config: PFRPNConfig, channels: list[int]) -> None:
        super().__init__()
        width = config.d_model
        self.merge = nn.Sequential(
            nn.Conv2d(sum(channels), 2 * width, 1), Residual(2 * width, width), ChannelNorm(2 * width)
        )
        self.middle = nn.Conv2d(2 * width, width, 1)
        self.split = nn.Conv2d(2 * width, 4 * width, 1)
        self.stem = nn.Sequential(
            nn.Conv2d(3, width // 4, 8, 4, 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(width // 4, width // 2, 4, 2, 1),
            ChannelNorm(width // 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(width // 2, width, 1),
        )
        coarse = range(config.num_feature_levels - 2)
        self.down = nn.ModuleList(nn.Sequential(_halving(width, width), Residual(width, 2 * width)) for _ in coarse)
        self.fine = Residual(width, width // 2)
        self.mix = nn.ModuleList([Residual(width, width, 2), *(Residual(width, 2 * width) for _ in coarse)])
        self.norms = nn.ModuleList(ChannelNorm(width) for _ in range(config.num_feature_levels))

    def forward(self, features: list[Tensor], pixel_values: Tensor) -> list[Tensor]:
        merged = self.merge(torch.cat(features, 1).contiguous(memory_format=torch.channels_last))
        levels = [self.middle(merged)]
        for down in self.down:
            levels.append(down(levels[-1]))
        above = None
        for index in reversed(range(len(levels))):
            context = 0 if above is None else functional.interpolate(above, levels[index].shape[2:], mode="bilinear")
            levels[index] = above = self.mix[index](levels[index] + context)
        detail = self.stem(pixel_values.contiguous(memory_format=torch.channels_last))
        finest = self.fine(functional.pixel_shuffle(self.split(merged), 2) + detail)
        return [norm(level) for norm, level in zip(self.norms, [finest, *levels], strict=True)]
