"""The network that reads a history once, and tells every hour of the storm where its rain is likely."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.advection import EXTRAPOLATION_HOURS, advect_history
from stormgen.generation.cascade.structure_inputs import (
    CONTEXT_HOURS,
    FEATURE_COUNT,
    FOLD_BLOCKS,
    StructureInputs,
)
from stormgen.learning.residual_block import ResidualBlock

MAP_COUNT = 4
"""Each hour receives its own mixture of this many feature maps, so that the forecast can change with lead."""
HIDDEN_WIDTH = 64


class HistoryEncoder(nn.Module):
    """A U-Net on one frame, with `widths`, whose levels match those of a denoiser with `output_widths`.

    The denoiser runs on every hour in every step, so depth costs about a hundred times less here.
    """

    def __init__(self, widths: Sequence[int], output_widths: Sequence[int]) -> None:
        super().__init__()
        folded_count = FOLD_BLOCKS**2
        block_widths = [*widths, *widths[::-1]]
        self.modulation_sizes = [2 * width for width in block_widths]
        self.modulation = nn.Sequential(
            nn.Linear(FEATURE_COUNT + 3, HIDDEN_WIDTH),
            nn.SiLU(),
            nn.Linear(HIDDEN_WIDTH, sum(self.modulation_sizes)),
        )
        self.mixture = nn.Sequential(
            nn.Linear(FEATURE_COUNT, HIDDEN_WIDTH), nn.SiLU(), nn.Linear(HIDDEN_WIDTH, MAP_COUNT)
        )
        self.stem = nn.Conv2d(folded_count * (HISTORY_HOURS + 5), widths[0], 3, padding=1)
        self.advection_stem = nn.Conv2d(2 * folded_count, output_widths[0], 3, padding=1, bias=False)
        self.blocks = nn.ModuleList(ResidualBlock(width) for width in block_widths)
        self.downsample = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.upsample = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths[::-1]))
        self.grid_mean_projection = nn.Conv2d(widths[-1], widths[-1], 1)
        self.heads = nn.ModuleList(
            nn.Conv2d(width, MAP_COUNT * output_width, 1)
            for width, output_width in zip(widths, output_widths, strict=True)
        )

    def forward(self, inputs: StructureInputs, features: Tensor) -> list[Tensor]:
        """Return a term (batch, frame, y, x, channel) for each level of the denoiser, finest first.

        `features` is the result of `inputs.compute_features`.
        """
        advection = advect_history(inputs.history_latent, ~inputs.history_mm.isnan())
        coverage = inputs.is_valid.any(1, keepdim=True).float()
        maps = torch.cat([inputs.history_maps, advection.frames.mean(1), coverage], 1)
        storm_features = (features[:, CONTEXT_HOURS:] * inputs.compute_hour_weights()[:, :, None]).sum(1)
        modulations = self.modulation(torch.cat([storm_features, 2 * advection.motion], 1))
        stages = zip(self.blocks, modulations[:, :, None, None].split(self.modulation_sizes, 1), strict=True)

        def apply_next_block(hidden: Tensor) -> Tensor:
            block, modulation = next(stages)
            return block(hidden, modulation)

        levels = [apply_next_block(self.stem(F.pixel_unshuffle(maps, FOLD_BLOCKS)))]
        for downsample in self.downsample:
            levels.append(apply_next_block(downsample(levels[-1])))
        grid_mean = F.silu(levels[-1]).mean((2, 3), keepdim=True)
        levels[-1] = apply_next_block(levels[-1] + self.grid_mean_projection(grid_mean))
        for index, upsample in zip((1, 0), self.upsample, strict=True):
            coarser = F.interpolate(upsample(levels[index + 1]), scale_factor=2.0)
            levels[index] = apply_next_block(levels[index] + coarser)

        mixture = self.mixture(features)
        terms = []
        for head, level in zip(self.heads, levels, strict=True):
            level_maps = head(level).unflatten(1, (MAP_COUNT, -1)).permute(0, 1, 3, 4, 2)
            terms.append((mixture @ level_maps.flatten(2)).unflatten(2, level_maps.shape[2:]))

        folded = F.pixel_unshuffle(advection.frames, FOLD_BLOCKS)
        advected = self.advection_stem(folded.flatten(0, 1)).unflatten(0, folded.shape[:2])
        later_hour_count = features.shape[1] - CONTEXT_HOURS - EXTRAPOLATION_HOURS  # Negative values crop.
        padding = (0, 0, 0, 0, 0, 0, CONTEXT_HOURS, later_hour_count)
        terms[0] = terms[0] + F.pad(advected.permute(0, 1, 3, 4, 2), padding)
        return terms
