"""The network that turns an hour's block depths and noise into rain on cells, in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.generation.cascade.blocks import (
    BLOCK_CELLS,
    average_blocks,
    extend_into_missing,
    interpolate_blocks,
)
from stormgen.learning.residual_block import ResidualBlock

HOURLY_NOISE_CHANNELS = 2 * BLOCK_CELLS**2
STORM_NOISE_CHANNELS = 8
TEXTURE_PRIOR_WEIGHT = 30.0
"""The record's own texture counts as a history with this sum of squared differences, in mm."""
FEATURE_COUNT = 4
LIGHT_RAIN_ROOT = 0.6
MAX_DRYING = 0.5


class HistoryDetail(NamedTuple):
    """What a batch of histories shows about scales finer than a block.

    Attributes
    ----------
    anomaly : (batch, 1, y, x)
        The relative departure of each cell's total from its surroundings, such as terrain causes.
    block_maps : (batch, 3, block y, block x)
        The anomaly's strength, its persistence between the halves of the history, and the history's rain.
    smoothness : (batch,)
        See `compute_smoothness`.
    """

    anomaly: Tensor
    block_maps: Tensor
    smoothness: Tensor


def sum_squared_differences(depths_mm: Tensor) -> Tensor:
    """Sum the squared steps of the root of rain (..., time, y, x) over a cell and a block, as (..., 2)."""
    roots = depths_mm.sqrt()
    sums = []
    for lag in (1, BLOCK_CELLS):
        along_y = (roots[..., lag:, :] - roots[..., :-lag, :]).square().nansum((-3, -2, -1))
        along_x = (roots[..., lag:] - roots[..., :-lag]).square().nansum((-3, -2, -1))
        sums.append(along_y + along_x)
    return torch.stack(sums, -1)


def compute_smoothness(difference_sums: Tensor) -> Tensor:
    """Return the log ratio of `sum_squared_differences`: 1.7 for sharp radar, 2.3 for a smooth analysis."""
    return ((difference_sums[..., 1] + 1e-3) / (difference_sums[..., 0] + 1e-3)).log()


def describe_history(history_mm: Tensor, record_smoothness: Tensor) -> HistoryDetail:
    """Summarize `history_mm` (batch, time, y, x). With little rain, the smoothness is `record_smoothness`."""
    prior_sums = TEXTURE_PRIOR_WEIGHT * torch.stack([record_smoothness**0, record_smoothness.exp()], 1)
    smoothness = compute_smoothness(sum_squared_differences(history_mm) + prior_sums)
    early_mm, late_mm = history_mm.chunk(2, 1)
    means_mm = torch.stack([history_mm.nanmean(1), early_mm.nanmean(1), late_mm.nanmean(1)], 1)
    block_roots = extend_into_missing(average_blocks(means_mm)).sqrt()
    background = interpolate_blocks(block_roots).clamp(min=0)
    anomaly, early, late = ((means_mm.sqrt() - background) / (background + 0.2)).nan_to_num(0).split(1, 1)
    products = torch.cat([anomaly.square(), early * late, early.square() + late.square()], 1)
    variance, covariance, variance_sum = F.avg_pool2d(
        F.avg_pool2d(products, BLOCK_CELLS), 5, stride=1, padding=2, count_include_pad=False
    ).split(1, 1)
    persistence = 2 * covariance / (variance_sum + 1e-3)
    block_maps = torch.cat([8 * variance.sqrt(), 2 * persistence, block_roots[:, :1].log1p()], 1)
    return HistoryDetail(anomaly, block_maps, smoothness)


class DetailNetwork(nn.Module):
    """A small U-Net on blocks, whose output perturbs the interpolated square root of the block depths.

    Hours are independent given their noise, so a storm is one batch. Part of the noise is the same in every
    hour, and the history's anomaly can be reapplied, so that detail may persist in the storm's total.
    """

    def __init__(self, widths: Sequence[int] = (16, 48, 64)) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.modulation_sizes = [2 * width for width in (middle, coarse, coarse, middle, fine)]
        self.modulation = nn.Sequential(
            nn.Linear(FEATURE_COUNT, 32), nn.SiLU(), nn.Linear(32, sum(self.modulation_sizes))
        )
        self.stem = nn.Conv2d(3 + 3 + 2, middle, 3, padding=1)
        self.noise_projection = nn.Conv2d(HOURLY_NOISE_CHANNELS + STORM_NOISE_CHANNELS, middle, 1, bias=False)
        self.blocks = nn.ModuleList(ResidualBlock(size // 2) for size in self.modulation_sizes)
        self.downsample = nn.Conv2d(middle, coarse, 2, stride=2)
        self.upsample = nn.Conv2d(coarse, middle, 1)
        self.expand = nn.Conv2d(middle, 4 * fine, 1)
        self.fine_noise_projection = nn.Conv2d(4, fine, 1, bias=False)
        self.head = nn.Conv2d(fine, 4 * 2, 3, padding=1)
        self.head.weight.data.mul_(0.3)

    def forward(
        self, block_depths_mm: Tensor, history: HistoryDetail, lead_h: Tensor, noise: Tensor
    ) -> Tensor:
        """Return the square root of rain in mm (batch, y, x), negative where a cell is dry.

        `block_depths_mm` (batch, 3, block y, block x) holds the previous hour, this hour and the next, with
        NaN where unknown. `noise` holds the hourly channels, then those of the storm, on the same blocks.
        """
        block_roots = extend_into_missing(block_depths_mm).sqrt()
        current_roots = block_roots[:, 1:2]
        has_neighbour = (~block_depths_mm[:, ::2].isnan()).float()
        maps = torch.cat([block_roots.mul(2).log1p(), has_neighbour, history.block_maps], 1)
        smoothness = 4 * (history.smoothness.clamp(1.2, 2.5) - 2)
        features = torch.stack([smoothness, smoothness.relu(), (-lead_h / 2).exp(), (-lead_h / 12).exp()], 1)
        modulations = self.modulation(features)[:, :, None, None].split(self.modulation_sizes, 1)

        def apply_block(index: int, hidden: Tensor) -> Tensor:
            return self.blocks[index](hidden, modulations[index])

        noise = noise.contiguous(memory_format=torch.channels_last)
        hidden = self.stem(maps.contiguous(memory_format=torch.channels_last)) + self.noise_projection(noise)
        hidden = apply_block(0, hidden)
        coarse = apply_block(2, apply_block(1, self.downsample(hidden)))
        hidden = apply_block(
            3, hidden + F.interpolate(self.upsample(coarse), scale_factor=2.0, mode="bilinear")
        )
        fine_noise = F.pixel_shuffle(noise[:, : BLOCK_CELLS**2], 2)
        hidden = F.pixel_shuffle(self.expand(hidden), 2) + 0.3 * self.fine_noise_projection(fine_noise)
        hidden = apply_block(4, hidden.contiguous(memory_format=torch.channels_last))
        change, anomaly_gain = F.pixel_shuffle(self.head(hidden), 2).float().split(1, 1)

        # The perturbation vanishes with the block depths, so dry blocks stay dry.
        background = interpolate_blocks(current_roots)
        amplitude = interpolate_blocks(current_roots.sqrt(), "bilinear")
        if not self.training:
            change = _damp_drying(change, background)
        roots = background * (1 + anomaly_gain * history.anomaly) + amplitude * change
        return roots[:, 0]


def _damp_drying(change: Tensor, background: Tensor) -> Tensor:
    """Suppress strongly negative patches of `change` where the root depth `background` is not light.

    The network dries cells with large negative outputs. In rain heavier than most of its training, a local
    minimum can trigger them, which would leave a ring-shaped hole.
    """
    drying = F.avg_pool2d(change.clamp(max=0).square(), 7, stride=1, padding=3)
    heavy_weight = (background - LIGHT_RAIN_ROOT).clamp(0, 1)
    return change / (1 + heavy_weight * (drying / MAX_DRYING**2).square())
