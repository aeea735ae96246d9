"""The `paper` preset: PrecipDiff as published, for both tasks.

The widths, the sampler and the patch sizes are the paper's. It does not specify the U-Net's blocks, the
scaling of depths or the EDM settings, so those are StormGen's choices. The optimizer departs from the paper,
whose constant learning rate of 2e-4 was run for ten hours on two GPUs.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.learning.device import enable_mixed_precision
from stormgen.learning.diffusion import (
    Denoiser,
    compute_edm_sigmas,
    compute_masked_mean,
    draw_noise,
    sample_heun,
)
from stormgen.learning.training_loop import TrainingSchedule
from stormgen.satellite.field_operations import coarsen_field, fill_missing, refine_field
from stormgen.satellite.patch_sampler import PatchSampler
from stormgen.satellite.residual import (
    DOWNSCALING_FACTORS,
    SATELLITE_CELL_KM,
    ResidualContext,
    ResidualDiffusion,
    SamplingInputs,
)
from stormgen.satellite.tiles import list_halo_tiles
from stormgen.satellite.transfer import copy_to_device, draw_normal_on_device

WIDTHS_BY_TASK = {"correct": (32, 64, 128), "downscale": (128, 256, 256, 512)}
PATCH_SHAPE_BY_TASK = {"correct": (20, 20), "downscale": (184, 200)}
SAMPLER_STEP_COUNT = 25
BATCH_SIZE = 16
MIN_WET_FRACTION = 0.5  # The paper trains on "rain events": samples in which under half of the cells are dry.

# A second batch has patches of any wet fraction, because a whole record is mostly dry. The corrector's are
# larger than the paper's, in which every cell is near an edge.
_GENERAL_PATCH_SHAPE_BY_TASK = {"correct": (48, 48), "downscale": (100, 100)}
# With the paper's batch, a CPU would make only a few hundred updates an hour.
_MAX_CPU_SIDE_CELLS = 50
_MAX_CPU_BATCH_CELLS = 12_500
_LOG_SIGMA_MEAN = -0.4
_LOG_SIGMA_STD = 1.5
_MIN_DEPTH_MM = 0.01
_EMBEDDING_SIZE = 128
_FREQUENCY_COUNT = 16
_HALO_CELLS = 72
_SPREAD_SAMPLE_COUNT = 64


def _build_convolution(in_width: int, out_width: int, group_norm: bool) -> nn.Sequential:
    normalization = nn.GroupNorm(8, in_width) if group_norm else nn.Identity()
    return nn.Sequential(normalization, nn.SiLU(), nn.Conv2d(in_width, out_width, 3, padding=1))


class _UNetBlock(nn.Module):
    """A residual block with a bias that depends on the noise level, and `group_norm` or such a gain."""

    def __init__(self, in_width: int, out_width: int, group_norm: bool) -> None:
        super().__init__()
        self.conv1 = _build_convolution(in_width, out_width, group_norm)
        self.conv2 = _build_convolution(out_width, out_width, group_norm)
        self.noise_projection = nn.Linear(_EMBEDDING_SIZE, out_width)
        self.gain_projection = None if group_norm else nn.Linear(_EMBEDDING_SIZE, out_width)
        self.skip = nn.Identity() if in_width == out_width else nn.Conv2d(in_width, out_width, 1)

    def forward(self, hidden: Tensor, noise_embedding: Tensor) -> Tensor:
        shortcut = self.skip(hidden)
        hidden = self.conv1(hidden)
        if self.gain_projection is not None:
            hidden = hidden * (1 + self.gain_projection(noise_embedding)[:, :, None, None])
        return shortcut + self.conv2(hidden + self.noise_projection(noise_embedding)[:, :, None, None])


class PrecipDiffUNet(nn.Module):
    """A U-Net on the noisy residual and the first guess, with one block per level."""

    def __init__(self, widths: Sequence[int], group_norm: bool) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(2 * _FREQUENCY_COUNT, _EMBEDDING_SIZE), nn.SiLU())
        self.stem = nn.Conv2d(2, widths[0], 3, padding=1)
        self.head = nn.Conv2d(widths[0], 1, 3, padding=1)
        self.down = nn.ModuleList(
            _UNetBlock(in_width, out_width, group_norm)
            for in_width, out_width in pairwise((widths[0], *widths))
        )
        self.up = nn.ModuleList(
            _UNetBlock(in_width + out_width, out_width, group_norm)
            for in_width, out_width in pairwise(widths[::-1])
        )
        nn.init.zeros_(self.head.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, feature_maps: Tensor, scalar_features: Tensor) -> Tensor:
        noise_level = scalar_features[:, -1:]
        angles = noise_level * torch.logspace(0, 1.5, _FREQUENCY_COUNT, device=scalar_features.device)
        noise_embedding = self.embed(torch.cat([angles.sin(), angles.cos()], 1))
        hidden = self.stem(feature_maps.contiguous(memory_format=torch.channels_last))
        hidden = self.down[0](hidden, noise_embedding)
        skips = []
        for block in self.down[1:]:
            skips.append(hidden)
            hidden = block(F.avg_pool2d(hidden, 2, ceil_mode=True), noise_embedding)
        for block in self.up:
            skip = skips.pop()
            hidden = block(
                torch.cat([F.interpolate(hidden, skip.shape[2:]).to(skip.dtype), skip], 1), noise_embedding
            )
        return self.head(hidden)


class PaperDiffusion(ResidualDiffusion):
    """Hours are independent, and volume is not conserved.

    The residual is that of depths to the power `depth_exponent`, in units of `spread_mm` to the same power.
    """

    preset = "paper"
    schedule = TrainingSchedule(
        1.5e-3, 3e-5, warmup_updates=100, weight_decay=0.01, ema_decay=0.998, validation_count=12, muon=True
    )

    def __init__(
        self,
        task: str,
        coarsen: str = "max",
        widths: Sequence[int] | None = None,
        spread_mm: float = 0.0,
        depth_exponent: float = 1.0,
        group_norm: bool = True,
    ) -> None:
        super().__init__(task, coarsen)
        self.widths = list(widths or WIDTHS_BY_TASK[task])
        self.spread_mm = spread_mm
        self.depth_exponent = depth_exponent
        self.group_norm = group_norm
        self.network = PrecipDiffUNet(self.widths, group_norm)

    @classmethod
    def create_untrained(cls, task: str, **settings: Any) -> Self:
        # Group normalization would make each cell depend on the size and the wet fraction of the whole grid.
        return cls(task, depth_exponent=0.5, group_norm=False, **settings)

    def get_settings(self) -> dict[str, Any]:
        names = ("widths", "spread_mm", "depth_exponent", "group_norm")
        return super().get_settings() | {name: getattr(self, name) for name in names}

    def build_context(self, inputs: SamplingInputs) -> ResidualContext:
        coarse_mm = fill_missing(inputs.current_hour)
        interpolated_mm = refine_field(coarse_mm, inputs.factor)
        first_guess = interpolated_mm**self.depth_exponent
        return ResidualContext(
            first_guess=first_guess,
            residual_scale=torch.full_like(first_guess, self.spread_mm**self.depth_exponent),
            feature_maps=[first_guess.log1p()],
            scalar_features=first_guess.new_zeros(len(first_guess), 1),
            source_depths_mm=coarse_mm,
        )

    def run_network(self, feature_maps: Tensor, scalar_features: Tensor) -> Tensor:
        """Run the network by tiles within one sampler step, so that all tiles share the sampler's noise."""
        output = torch.empty_like(feature_maps[:, :1])
        for tile in list_halo_tiles((feature_maps.shape[2], feature_maps.shape[3]), 1, _HALO_CELLS):
            with enable_mixed_precision(feature_maps.device):
                tile_output = self.network(feature_maps[..., *tile.padded], scalar_features)
            output[..., *tile.interior] = tile.crop_halo(tile_output)
        return output

    def sample_residual(self, denoise: Denoiser, template: Tensor, rng: np.random.Generator) -> Tensor:
        return sample_heun(denoise, draw_noise(rng, template), compute_edm_sigmas(SAMPLER_STEP_COUNT), rng)

    def decode_depths(self, field: Tensor, inputs: SamplingInputs, context: ResidualContext) -> Tensor:
        depths_mm = field.relu() ** (1 / self.depth_exponent)
        return depths_mm * (depths_mm >= _MIN_DEPTH_MM)

    def fit_statistics(self, sampler: PatchSampler) -> None:
        """Set `spread_mm` to the root mean square residual, unless earlier training has set it."""
        if self.spread_mm:
            return
        rng = np.random.default_rng(0)
        shape = PATCH_SHAPE_BY_TASK[self.task]
        _, residuals = self._sample_residuals(sampler, rng, _SPREAD_SAMPLE_COUNT, shape, MIN_WET_FRACTION)
        spread = residuals.square().nanmean().sqrt().nan_to_num()
        self.spread_mm = max(float(spread) ** (1 / self.depth_exponent), 0.01)

    def compute_losses(self, sampler: PatchSampler, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the loss of the paper's batch and of a general one. A CPU takes fewer, smaller patches."""
        for shape, min_wet_fraction in [
            (PATCH_SHAPE_BY_TASK[self.task], MIN_WET_FRACTION),
            (_GENERAL_PATCH_SHAPE_BY_TASK[self.task], 0.0),
        ]:
            patch_count = BATCH_SIZE
            if self.device.type == "cpu":
                shape = (min(shape[0], _MAX_CPU_SIDE_CELLS), min(shape[1], _MAX_CPU_SIDE_CELLS))
                patch_count = min(_MAX_CPU_BATCH_CELLS // (shape[0] * shape[1]), BATCH_SIZE)
            context, residuals = self._sample_residuals(sampler, rng, patch_count, shape, min_wet_fraction)
            yield self._compute_denoising_loss(context, residuals, rng) / 2

    def _compute_denoising_loss(
        self, context: ResidualContext, residuals: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Return EDM's weighted squared error in terms of the network's output (its equation 8)."""
        clean = (residuals / context.residual_scale).nan_to_num()
        log_sigmas = copy_to_device(rng.normal(_LOG_SIGMA_MEAN, _LOG_SIGMA_STD, (len(clean), 1)), self.device)
        sigmas = log_sigmas.exp()[..., None, None]
        noise = draw_normal_on_device(rng, clean.shape, self.device)
        input_scale = (1 + sigmas.square()).rsqrt()
        inputs = torch.cat([input_scale * (clean + sigmas * noise), *context.feature_maps], 1)
        with enable_mixed_precision(self.device):
            output = self.network(inputs, log_sigmas / 4)
        errors = output.float() - input_scale * (sigmas * clean - noise)
        return compute_masked_mean(errors.square(), residuals.isfinite())

    def _sample_residuals(
        self,
        sampler: PatchSampler,
        rng: np.random.Generator,
        patch_count: int,
        max_shape: tuple[int, int],
        min_wet_fraction: float,
    ) -> tuple[ResidualContext, Tensor]:
        """Return the context and the unscaled residuals of randomly flipped patches of whole blocks."""
        factor = 1
        if self.task == "downscale":
            nominal_factor = round(SATELLITE_CELL_KM / sampler.cell_km)
            factor = int(np.clip(nominal_factor, DOWNSCALING_FACTORS[0], DOWNSCALING_FACTORS[-1]))
        row_count, column_count = (min(side, sampler.max_side_cells) // factor * factor for side in max_shape)
        patches_mm = sampler.event_sampler.sample_patches(
            rng, patch_count, (row_count, column_count), min_wet_fraction, self.device
        )
        patches_mm = patches_mm.flip([axis for axis in (2, 3) if rng.random() < 0.5])
        radar_mm = patches_mm[:, :1]
        coarse_mm = coarsen_field(radar_mm, factor, self.coarsen) if factor > 1 else patches_mm[:, 1:]
        unused = torch.empty(0)
        inputs = SamplingInputs(coarse_mm.expand(-1, 3, -1, -1), unused, unused, factor, sampler.cell_km)
        context = self.build_context(inputs)
        return context, radar_mm**self.depth_exponent - context.first_guess
