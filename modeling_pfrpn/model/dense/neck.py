"""From a ViT's single scale, and the pixels, to the levels of the pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..configuration_pfrpn import PFRPNConfig
from ..parts.levels import Levels

CELL = 16
"""In a dense model, the input pixels along the side of one backbone patch."""


def whole_cells(size_wh: Tensor, most_pixels: Tensor) -> Tensor:
    """The (height, width) in whole cells that has about the shape of each (..., 2) size, and so many pixels at most."""
    size_wh, cells = size_wh.double(), (most_pixels.double() / CELL**2).floor()
    short = (cells * size_wh.amin(-1) / size_wh.amax(-1)).sqrt().round().clamp(min=2)
    long = (cells / short).floor()
    short, long, tall = torch.minimum(short, long), torch.maximum(short, long), size_wh[..., 1] > size_wh[..., 0]
    return CELL * torch.stack([torch.where(tall, long, short), torch.where(tall, short, long)], -1).float()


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


class PyramidNeck(nn.Module):
    """Levels at strides 8, 16, 32 and so on. The finest also reads the pixels."""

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
        self.down = nn.ModuleList(nn.Sequential(self.halving(width), Residual(width, 2 * width)) for _ in coarse)
        self.fine: nn.Module = Residual(width, width // 2)
        self.mix = nn.ModuleList([Residual(width, width, 2), *(Residual(width, 2 * width) for _ in coarse)])
        self.norms = nn.ModuleList(ChannelNorm(width) for _ in range(config.num_feature_levels))

    def halving(self, width: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(width, width, 3, 2, 1), nn.ReLU(inplace=True))

    def stem_input(self, pixel_values: Tensor) -> Tensor:
        return pixel_values

    def forward(self, features: list[Tensor], pixel_values: Tensor, pixel_mask: Tensor | None) -> Levels:
        merged = self.merge(torch.cat(features, 1).contiguous(memory_format=torch.channels_last))
        maps = [self.middle(merged)]
        for down in self.down:
            maps.append(down(maps[-1]))
        above = None
        for index in reversed(range(len(maps))):
            context = 0 if above is None else functional.interpolate(above, maps[index].shape[2:], mode="bilinear")
            maps[index] = above = self.mix[index](maps[index] + context)
        detail = self.stem[:2](self.stem_input(pixel_values).contiguous(memory_format=torch.channels_last))
        finest = self.fine(functional.pixel_shuffle(self.split(merged), 2) + self.stem[2:](detail))
        maps = [norm(level) for norm, level in zip(self.norms, [finest, *maps], strict=True)]
        return Levels.from_maps(maps, pixel_mask, detail)


class Halve(nn.Module):
    """Half the size, rounded up. A stride would shift the cells by an amount that depends on the size's parity."""

    def forward(self, features: Tensor) -> Tensor:
        return functional.interpolate(features, [(side + 1) // 2 for side in features.shape[2:]], mode="bilinear")


class ContrastNeck(PyramidNeck):
    """For inputs of any shape, and for faint and tiny objects: its stem reads local contrast, not colour."""

    # In units of ImageNet's deviation: four grey levels. An even image's noise is not to be made into objects.
    LEAST_CONTRAST = 0.07

    def __init__(self, config: PFRPNConfig, channels: list[int]) -> None:
        super().__init__(config, channels)
        self.merge.insert(0, nn.Dropout2d(0.1))
        self.fine = nn.Sequential(self.fine, Residual(config.d_model, config.d_model // 2))

    def halving(self, width: int) -> nn.Module:
        return nn.Sequential(Halve(), nn.Conv2d(width, width, 3, 1, 1), nn.ReLU(inplace=True))

    def stem_input(self, pixel_values: Tensor) -> Tensor:
        pixels = pixel_values.float()
        blurred = functional.avg_pool2d(functional.avg_pool2d(pixels, CELL), 3, 1, 1, count_include_pad=False)
        contrast = pixels - functional.interpolate(blurred, pixels.shape[2:], mode="bilinear")
        size = contrast.abs()
        usual = size.mean((1, 2, 3), keepdim=True) + self.LEAST_CONTRAST
        return (contrast / (size * 0.25 + usual)).to(pixel_values.dtype)
