"""The `fast` corrector, which displaces satellite rain in space and time and perturbs its amount."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stormgen.satellite.calibration import DepthMapping, fit_daily_mapping, fit_depth_mapping, map_depths
from stormgen.satellite.correlated_noise import CorrelatedNoise, NoiseLayer
from stormgen.satellite.daily_intensity import match_daily_intensity
from stormgen.satellite.fast import (
    MIN_DEPTH_MM,
    FastDiffusion,
    build_motion_maps,
    decode_root_depths,
    fill_adjacent_hours,
)
from stormgen.satellite.fast_loss import LossWeights
from stormgen.satellite.field_operations import (
    blur_field,
    compute_edge_factors,
    compute_local_mean,
    fill_from_nearest,
    pad_by_reflection,
    redistribute_depths,
    warp_field,
)
from stormgen.satellite.patch_sampler import PatchBatch, PatchSampler
from stormgen.satellite.residual import SATELLITE_CELL_KM, ResidualContext, SamplingInputs
from stormgen.satellite.transfer import copy_to_device

REDISTRIBUTION_SIGMA_CELLS = 6.0
HOUR_WEIGHTS = (0.2, 0.5, 0.3)  # Of the satellite's previous, current and next hours in each output hour.
SOFT_LIMIT_MM = 80.0
PATCH_SIDE_CELLS = 48
PATCHES_PER_UPDATE = 6

_TEXTURE_LAYER_COUNT = 6
_NETWORK_PADDING_CELLS = 16  # A multiple of the network's stride.
_PATCHINESS_LAYER = NoiseLayer(15.0, 0.9)  # An input of the network, so that members differ in patchiness.
_DISPLACEMENT_LAYER = NoiseLayer(6.0, 0.85)
_AMOUNT_LAYERS = (NoiseLayer(4.0, 0.85), NoiseLayer(12.0, 0.93))  # Local, then regional.
_SHORT_MEMORY_AMOUNT_LAYERS = (NoiseLayer(4.0, 0.5), NoiseLayer(12.0, 0.8))  # Used with `limit_extremes`.

_COMPRESSION_KNEE_FRACTION = 0.3  # Of the satellite's local intensity.


class _IntensityRatios(NamedTuple):
    """A member's local intensity over that of its input: the limit for hours, and the target for days."""

    max_hourly: float
    daily: float


# A satellite flattens the cores of storms, so members may be sharper unless a mapping has restored them.
_UNMAPPED_RATIOS = _IntensityRatios(1.3, 1.05)
_MAPPED_RATIOS = _IntensityRatios(1.1, 1.0)
# Members that keep the satellite's bias need more spread, and displacement adds it without raising extremes.
_UNMAPPED_DISPLACEMENT_FACTOR = 1.6


class _NoiseGroups(NamedTuple):
    """The corrector's noise layers, grouped by purpose."""

    texture: Tensor
    patchiness: Tensor
    displacement: Tensor
    amount: Tensor


def _split_noise(noise: Tensor) -> _NoiseGroups:
    return _NoiseGroups(*noise.split([_TEXTURE_LAYER_COUNT, 1, 2, 2], 1))


class FastCorrector(FastDiffusion):
    """A corrector whose members have `gain` times the satellite's long-run volume, for any network weights.

    The satellite's depths are mixed over three hours, and multiplied by log-uniform noise with a mean of 1.
    The network receives them randomly warped, and determines only where each cell's depth falls, within
    about `REDISTRIBUTION_SIGMA_CELLS`.

    A trained model sets `limit_extremes`, which keeps members close to the hourly and daily extremes of its
    input. With a `depth_mapping`, that input is the satellite's rain mapped to the training radar's
    quantiles, and the volume is that of the mapped rain. A `daily_mapping` then maps its 24-hour totals.
    """

    advected_layers = (NoiseLayer(0.5, 0.5), NoiseLayer(1.2, 0.7), NoiseLayer(3.0, 0.8))
    stationary_layers = (
        NoiseLayer(0.5, 0.3),
        NoiseLayer(1.2, 0.7),
        NoiseLayer(3.0, 0.9),
        _PATCHINESS_LAYER,
        _DISPLACEMENT_LAYER,  # In y.
        _DISPLACEMENT_LAYER,  # In x.
    )
    loss_weights = LossWeights(depth=60.0, spectrum=5.0, half_weight_total_mm=30.0)
    halo_cells = 96

    def __init__(
        self,
        task: str = "correct",
        coarsen: str = "mean",
        widths: Sequence[int] = (32, 32, 32),
        gain: float = 1.0,
        limit_extremes: bool = False,
        depth_mapping: DepthMapping | None = None,
        daily_mapping: DepthMapping | None = None,
    ) -> None:
        super().__init__(
            task, coarsen, widths, feature_map_count=10, texture_layer_count=_TEXTURE_LAYER_COUNT
        )
        self.gain = gain
        self.limit_extremes = limit_extremes
        self.depth_mapping = depth_mapping
        self.daily_mapping = daily_mapping
        # The amount noise's spread (intercept, slope) and regional weight, and the displacement scale.
        self.uncertainty_parameters = nn.Parameter(torch.zeros(4))

    def get_settings(self) -> dict[str, Any]:
        settings = super().get_settings() | {"gain": self.gain, "limit_extremes": self.limit_extremes}
        mappings = {"depth_mapping": self.depth_mapping, "daily_mapping": self.daily_mapping}
        return settings | {name: mapping for name, mapping in mappings.items() if mapping is not None}

    @property
    def _intensity_ratios(self) -> _IntensityRatios:
        return _UNMAPPED_RATIOS if self.depth_mapping is None else _MAPPED_RATIOS

    @property
    def adjusts_days(self) -> bool:
        return self.limit_extremes

    def adjust_day(self, depths_mm: np.ndarray, conditioning_mm: np.ndarray) -> np.ndarray:
        totals_mm = np.zeros(depths_mm.shape[1:])
        for field_mm in np.nan_to_num(conditioning_mm):
            totals_mm += field_mm if self.depth_mapping is None else map_depths(field_mm, self.depth_mapping)
        if self.daily_mapping is not None:
            totals_mm = map_depths(totals_mm, self.daily_mapping)
        return match_daily_intensity(depths_mm, self.gain * self._intensity_ratios.daily * totals_mm)

    def create_noise(self, shape: tuple[int, int], rng: np.random.Generator) -> CorrelatedNoise:
        amount_layers = _SHORT_MEMORY_AMOUNT_LAYERS if self.limit_extremes else _AMOUNT_LAYERS
        return CorrelatedNoise(self.advected_layers, (*self.stationary_layers, *amount_layers), shape, rng)

    def fit_statistics(self, sampler: PatchSampler) -> None:
        self.gain = sampler.volume_ratio
        self.limit_extremes = False
        self.depth_mapping = None
        self.daily_mapping = None

    def preserve_satellite_climatology(self) -> None:
        """Keep the satellite's volume and extremes instead of the training radar's.

        Call this only after training; otherwise the network would learn to compensate for it.
        """
        self.gain = 1.0
        self.limit_extremes = True
        self.depth_mapping = None
        self.daily_mapping = None

    def match_radar_climatology(self, sampler: PatchSampler) -> None:
        """Give members the volume and extremes of the radar in `sampler`. Call this only after training."""
        self.preserve_satellite_climatology()
        self.depth_mapping = fit_depth_mapping(sampler.blocks)
        self.daily_mapping = fit_daily_mapping(sampler.blocks, self.depth_mapping)

    def sample_depths(self, inputs: SamplingInputs, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        if self.depth_mapping is not None:
            mapped_mm = map_depths(inputs.conditioning.cpu().numpy(), self.depth_mapping)
            inputs = replace(inputs, conditioning=torch.from_numpy(mapped_mm).to(inputs.conditioning))
        return super().sample_depths(inputs, rng)

    def build_context(self, inputs: SamplingInputs) -> ResidualContext:
        noise = _split_noise(inputs.noise)
        source_depths_mm, amount_factor = self._perturb_depths(inputs)
        is_valid = inputs.current_hour.isfinite()
        local_means_mm = [
            compute_local_mean(torch.where(is_valid, source_depths_mm, torch.nan), sigma_cells)
            for sigma_cells in (1, 2.5, REDISTRIBUTION_SIGMA_CELLS)
        ]
        three_hours_mm = self.gain * amount_factor * fill_adjacent_hours(inputs.conditioning).nan_to_num()

        # Channels 0 to 2 are the three hours, and 3 to 5 the local means from the narrowest to the widest.
        root_depths = (torch.cat([three_hours_mm, *local_means_mm], 1) + 1e-8).sqrt()
        root_depths = fill_from_nearest(root_depths, is_valid)
        displacement_scale = 1 + 10 * self.uncertainty_parameters[3]
        if self.limit_extremes and self.depth_mapping is None:
            displacement_scale = _UNMAPPED_DISPLACEMENT_FACTOR * displacement_scale
        root_depths = warp_field(root_depths, displacement_scale * noise.displacement)
        narrow_mean, medium_mean, wide_mean = root_depths[:, 3:].split(1, 1)
        log_level = (medium_mean + 0.1).log()
        feature_maps = [
            log_level + 1,
            (torch.cat([root_depths[:, :4], wide_mean], 1) + 0.1).log() - log_level,
            torch.ones_like(log_level),  # Gaps are filled, so every cell is marked as valid.
            0.5 * torch.cat([noise.texture[:, 2::3], noise.patchiness], 1),  # Only the widest texture layers.
            build_motion_maps(inputs.motion),
            noise.texture,
        ]
        scalar_features = copy_to_device([0.0, math.log(inputs.cell_km / SATELLITE_CELL_KM)], self.device)
        return ResidualContext(
            first_guess=narrow_mean * (narrow_mean > 1e-3),
            residual_scale=0.35 * medium_mean + 0.2 * wide_mean + 0.05,
            feature_maps=feature_maps,
            scalar_features=scalar_features.expand(len(narrow_mean), 2),
            source_depths_mm=source_depths_mm,
        )

    def run_network(self, feature_maps: Tensor, scalar_features: Tensor) -> Tensor:
        """Extend the grid when sampling, because zero padding biases the network's output near the edges."""
        if self.training:
            return super().run_network(feature_maps, scalar_features)
        padding_cells = _NETWORK_PADDING_CELLS
        output = super().run_network(pad_by_reflection(feature_maps, padding_cells), scalar_features)
        return output[..., padding_cells:-padding_cells, padding_cells:-padding_cells]

    def decode_depths(self, field: Tensor, inputs: SamplingInputs, context: ResidualContext) -> Tensor:
        source_depths_mm = context.source_depths_mm
        weights = decode_root_depths(field)
        if not self.training:
            weights = weights * (weights >= MIN_DEPTH_MM)
        # Where the network predicts a dry region, this term leaves the rain at the satellite's location.
        weights = weights + 0.02 * source_depths_mm
        weights = weights * compute_edge_factors(inputs.current_hour.isfinite(), REDISTRIBUTION_SIGMA_CELLS)
        depths_mm = redistribute_depths(source_depths_mm, weights, REDISTRIBUTION_SIGMA_CELLS)

        # Random factors can compound to impossible hourly depths. The excess over a soft limit falls nearby.
        limit_mm = SOFT_LIMIT_MM + source_depths_mm
        limited_mm = limit_mm * (depths_mm / limit_mm).tanh()
        excess_mm = (depths_mm - limited_mm).relu()
        depths_mm = limited_mm + redistribute_depths(excess_mm, limited_mm.detach().sqrt(), 2.0)
        if self.limit_extremes:
            satellite_mm = self.gain * fill_adjacent_hours(inputs.conditioning)
            return _compress_extremes(depths_mm, satellite_mm, self._intensity_ratios.max_hourly)
        return depths_mm

    def sample_training_batch(self, sampler: PatchSampler, rng: np.random.Generator) -> PatchBatch:
        """Draw patches with random depth scaling, so that the network depends less on one climate."""
        side_cells = min(PATCH_SIDE_CELLS, sampler.max_side_cells)
        patch_count = PATCHES_PER_UPDATE * max(PATCH_SIDE_CELLS // side_cells, 1)
        batch = self.sample_square_patches(sampler, rng, patch_count, side_cells)
        return batch.scale_depths(np.exp(rng.uniform(-0.7, 0.4, batch.patch_count)))

    def _perturb_depths(self, inputs: SamplingInputs) -> tuple[Tensor, Tensor]:
        """Return the member's depths before redistribution (zero in gaps), and the random factor in them.

        The factor has a wider spread in light rain, which is more uncertain.
        """
        depths_mm = self.gain * _mix_adjacent_hours(inputs.conditioning)
        wetness = (blur_field(depths_mm, REDISTRIBUTION_SIGMA_CELLS) + 0.01).log() / 3
        spread_intercept = 10 * self.uncertainty_parameters[0]
        spread_slope = 10 * self.uncertainty_parameters[1] - 1
        log_spread = 0.1 + 2 * torch.sigmoid(spread_intercept + spread_slope * wetness)

        mixing_angle = math.pi / 2 * torch.sigmoid(10 * self.uncertainty_parameters[2])
        if self.limit_extremes:
            # Errors in heavy rain are made local, because a persistent regional error accumulates in totals.
            mixing_angle = mixing_angle * torch.sigmoid(-4 * wetness - 1.5)
        local_noise, regional_noise = _split_noise(inputs.noise).amount.split(1, 1)
        gaussian_noise = mixing_angle.cos() * local_noise + mixing_angle.sin() * regional_noise
        uniform_noise = (gaussian_noise / 2**0.5).erf()
        # For u uniform on (-1, 1), exp(s × u) has the mean sinh(s) / s.
        amount_factor = (log_spread * uniform_noise).exp() * log_spread / log_spread.sinh()
        return depths_mm * amount_factor, amount_factor


def _mix_adjacent_hours(conditioning: Tensor) -> Tensor:
    """Return the `HOUR_WEIGHTS` mean of three hours, with zero in gaps.

    It is computed as exchanges between adjacent hours. There is no exchange with a missing hour, so the
    total is conserved.
    """
    previous_mm, current_mm, next_mm = conditioning.split(1, 1)
    previous_weight, _, next_weight = HOUR_WEIGHTS
    net_from_previous_mm = (previous_weight * previous_mm - next_weight * current_mm).nan_to_num()
    net_from_next_mm = (next_weight * next_mm - previous_weight * current_mm).nan_to_num()
    return (current_mm + (net_from_previous_mm + net_from_next_mm)).nan_to_num()


def _compress_extremes(depths_mm: Tensor, satellite_mm: Tensor, max_intensity_ratio: float) -> Tensor:
    """Compress `depths_mm` where it exceeds `max_intensity_ratio` of the three hours of `satellite_mm`.

    Intensity is the local root mean cube, so the rule is scale-invariant. The removed depth is redistributed
    over a wide neighbourhood; with a narrow one, an isolated shower would receive all of it back.
    """
    is_valid = satellite_mm[:, 1:2].isfinite()
    satellite_mm = satellite_mm.nan_to_num()
    hour_weights = copy_to_device(HOUR_WEIGHTS, satellite_mm.device)[:, None, None]
    moments = [(hour_weights * satellite_mm**power).sum(1, keepdim=True) for power in (2, 3)]
    mean_square, mean_cube = blur_field(torch.cat(moments, 1), REDISTRIBUTION_SIGMA_CELLS).split(1, 1)

    # Compression is logarithmic above the knee, because a hard limit would flatten the tops of cores.
    knee_mm = _COMPRESSION_KNEE_FRACTION * mean_cube / mean_square.clamp(min=1e-12) + 1e-3
    compressed_mm = knee_mm * (depths_mm / knee_mm).asinh()
    intensities = blur_field(torch.cat([depths_mm, compressed_mm], 1) ** 3, REDISTRIBUTION_SIGMA_CELLS) ** (
        1 / 3
    )
    intensity, compressed_intensity = intensities.split(1, 1)
    max_intensity = max_intensity_ratio * mean_cube ** (1 / 3)
    compression_fraction = (intensity - max_intensity) / (intensity - compressed_intensity).clamp(min=1e-6)

    excess_mm = compression_fraction.clamp(0, 1) * (depths_mm - compressed_mm).relu()
    sigma_cells = 2 * REDISTRIBUTION_SIGMA_CELLS
    weights = compressed_mm.sqrt() * compute_edge_factors(is_valid, sigma_cells)
    return depths_mm - excess_mm + redistribute_depths(excess_mm, weights, sigma_cells)
