"""The `fast` downscaler, which distributes each coarse cell's depth among the fine cells inside it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stormgen.satellite.clutter import dequantize_depths, remove_clutter
from stormgen.satellite.correlated_noise import NoiseLayer
from stormgen.satellite.fast import (
    MIN_DEPTH_MM,
    FastDiffusion,
    build_motion_maps,
    decode_root_depths,
    fill_adjacent_hours,
)
from stormgen.satellite.fast_loss import LossWeights
from stormgen.satellite.field_operations import (
    apply_motion_blur,
    approximate_block_means,
    coarsen_field,
    compute_local_mean,
    enforce_block_means,
    fill_missing,
    refine_field,
)
from stormgen.satellite.patch_sampler import PatchBatch, PatchSampler
from stormgen.satellite.residual import (
    DOWNSCALING_FACTORS,
    SATELLITE_CELL_KM,
    ResidualContext,
    SamplingInputs,
)
from stormgen.satellite.transfer import copy_to_device

CELLS_PER_UPDATE = 22_000
FINE_RADAR_LIMIT_KM = 2
"""Radar with smaller cells is screened for clutter, and also merged into larger cells for training."""

_ROUGHNESS_LAYER = NoiseLayer(50.0, 0.9)  # An input of the network, so that members differ in roughness.
_RANDOM_FACTOR_PROBABILITY = 0.35
# The probability that a patch is amplified, and the logarithm of the largest gain. Amplified ordinary rain is
# rougher than real heavy rain, so it is used only if there is no other record.
_AMPLIFICATION_BY_ROLE = {"only": (0.15, 1.6), "mixed": (0.0, 0.0), "rescaled": (1.0, 1.1)}
_RESCALED_MIN_WET_FRACTION = 0.5

# Fitted to the power at 2 to 4 cells of heavy rain in 1 km MRMS, on 2 January 2017 and 2 June 2022.
_SMOOTHING_SIGMA_CELLS = 0.5
_SMOOTHING_RANGE_MM = (2.0, 5.0)  # The regional depths at which smoothing starts and is complete.
_REGION_SIGMA_COARSE_CELLS = 1.5


class FastDownscaler(FastDiffusion):
    """A downscaler that conserves each coarse cell's mean depth, unless it was trained on block maxima.

    `smooths_heavy_rain` damps the finest texture of widespread heavy rain, on cells under
    `FINE_RADAR_LIMIT_KM`. Archives of heavy storms are too coarse for the network to learn all of that.
    """

    advected_layers = (NoiseLayer(0.6, 0.1), NoiseLayer(1.5, 0.2), NoiseLayer(3.5, 0.5))
    stationary_layers = (
        NoiseLayer(0.5, 0.0),
        NoiseLayer(1.0, 0.2),
        NoiseLayer(2.5, 0.4),
        NoiseLayer(0.7, 0.97),
        NoiseLayer(2.5, 0.97),
        _ROUGHNESS_LAYER,
    )
    loss_weights = LossWeights(depth=12.0, spectrum=700.0, half_weight_total_mm=300.0)
    halo_cells = 40

    def __init__(
        self,
        task: str = "downscale",
        coarsen: str = "mean",
        widths: Sequence[int] = (32, 64, 96),
        smooths_heavy_rain: bool = False,
    ) -> None:
        texture_layer_count = len(self.advected_layers + self.stationary_layers) - 1  # All but the roughness.
        super().__init__(task, coarsen, widths, feature_map_count=14, texture_layer_count=texture_layer_count)
        self.smooths_heavy_rain = smooths_heavy_rain

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | ({"smooths_heavy_rain": True} if self.smooths_heavy_rain else {})

    def fit_statistics(self, sampler: PatchSampler) -> None:
        self.smooths_heavy_rain = False  # Otherwise the network would learn to compensate for it.

    def build_context(self, inputs: SamplingInputs) -> ResidualContext:
        factor = inputs.factor
        three_hours_mm = fill_missing(fill_adjacent_hours(inputs.conditioning))
        coarse_mm = three_hours_mm[:, 1:2]
        # Channels 0 to 2 are the three hours, and channel 3 is the local mean of the current hour.
        coarse_roots = torch.cat([three_hours_mm, compute_local_mean(coarse_mm, 1)], 1).sqrt()
        fine_roots = refine_field(coarse_roots, factor, "bicubic").relu()
        first_guess = approximate_block_means(fine_roots[:, 1:2].square(), coarse_mm, factor).sqrt()

        block_roots = refine_field(coarse_mm.sqrt(), factor, "nearest")
        has_data = refine_field(inputs.conditioning[:, :2].isfinite().float(), factor, "nearest")
        log_level = (first_guess + 0.1).log()
        velocity = inputs.motion[:, :2]
        # The position of each fine cell within its coarse cell.
        row_phase, column_phase = (
            torch.cos(2 * math.pi * (torch.arange(size, device=self.device) + 0.5) / factor)
            for size in first_guess.shape[2:]
        )
        widest_advected_index = len(self.advected_layers) - 1
        feature_maps = [
            log_level + 0.5,
            (fine_roots[:, :3:2] + 0.1).log() - log_level,
            3 * (log_level - (fine_roots[:, 3:] + 0.1).log()),
            3 * ((block_roots + 0.1).log() - log_level),
            *(3 * (apply_motion_blur(log_level, hours * velocity, 3) - log_level) for hours in (0.25, 0.7)),
            (block_roots > 0).float(),
            has_data,
            0.5 * row_phase[:, None].expand_as(first_guess),
            0.5 * column_phase.expand_as(first_guess),
            0.5 * inputs.noise[:, widest_advected_index, None],
            0.5 * inputs.noise[:, -1:],
            build_motion_maps(inputs.motion),
            inputs.noise[:, :-1],
        ]
        scalar_features = copy_to_device([math.log(factor / 5), math.log(inputs.cell_km / 2)], self.device)
        return ResidualContext(
            first_guess=first_guess,
            residual_scale=0.3 * first_guess + 0.1,
            feature_maps=feature_maps,
            scalar_features=scalar_features.expand(len(first_guess), 2),
            source_depths_mm=coarse_mm,
        )

    def decode_depths(self, field: Tensor, inputs: SamplingInputs, context: ResidualContext) -> Tensor:
        factor = inputs.factor
        coarse_mm = context.source_depths_mm
        block_mm = refine_field(coarse_mm, factor, "nearest")
        is_wet_block = block_mm > 0
        if self.smooths_heavy_rain and inputs.cell_km < FINE_RADAR_LIMIT_KM:
            field = _smooth_heavy_rain(field, coarse_mm, factor)
        fine_mm = decode_root_depths(field) * is_wet_block
        if self.coarsen == "max":
            return fine_mm if self.training else fine_mm * (fine_mm >= MIN_DEPTH_MM)

        # A large deficit is filled smoothly, because scaling a block's few wet cells would make a spike.
        deficit_mm = (0.5 * coarse_mm - coarsen_field(fine_mm, factor)).relu()
        deficit_fraction = refine_field(deficit_mm / (coarse_mm + 1e-6), factor)
        fine_mm = fine_mm + (deficit_fraction * context.first_guess.square() + 1e-3 * block_mm) * is_wet_block
        fine_mm = enforce_block_means(approximate_block_means(fine_mm, coarse_mm, factor), coarse_mm, factor)
        if self.training:
            return fine_mm
        dry_threshold_mm = block_mm.clamp(max=MIN_DEPTH_MM) / 2 + 2e-3 * block_mm
        return enforce_block_means(fine_mm * (fine_mm >= dry_threshold_mm), coarse_mm, factor)

    def sample_training_batch(self, sampler: PatchSampler, rng: np.random.Generator) -> PatchBatch:
        """Draw patches at a random factor and cell size, and amplify some of them by up to 5 times."""
        merge_factor, factor = self._sample_resolution(sampler, rng)
        has_wide_blocks = merge_factor == 1 and factor > 6
        side_cells = int(rng.choice([64, 80, 104] if has_wide_blocks else [48, 64]))
        side_cells = min(side_cells, sampler.max_side_cells // merge_factor)
        side_cells -= side_cells % factor
        patch_count = max(round(CELLS_PER_UPDATE / side_cells**2), 1)
        batch = self.sample_square_patches(
            sampler,
            rng,
            patch_count,
            side_cells,
            factor=factor,
            merge_factor=merge_factor,
            min_wet_fraction=_RESCALED_MIN_WET_FRACTION if sampler.role == "rescaled" else 0.0,
        )
        amplification_probability, max_log_gain = _AMPLIFICATION_BY_ROLE[sampler.role]
        log_gains = rng.uniform(0, max_log_gain, batch.patch_count)
        is_amplified = rng.random(batch.patch_count) < amplification_probability
        if self.coarsen == "mean":
            batch = _remove_radar_artefacts(batch, is_amplified)
        return batch.scale_depths(np.exp(np.where(is_amplified, log_gains, 0)))

    def _sample_resolution(self, sampler: PatchSampler, rng: np.random.Generator) -> tuple[int, int]:
        """Return the number of radar cells along a fine cell's side, and the downscaling factor."""
        merge_factor = 1
        if sampler.cell_km < FINE_RADAR_LIMIT_KM and sampler.role != "rescaled":
            merge_factor = int(rng.choice([1, 2, 3, 4], p=[0.6, 0.1, 0.2, 0.1]))
        merge_factor = max(min(merge_factor, sampler.max_side_cells // 48), 1)
        factor = round(SATELLITE_CELL_KM / (merge_factor * sampler.cell_km) * rng.uniform(0.85, 1.2))
        if self.coarsen == "max":
            merge_factor = 1
            factor = round(SATELLITE_CELL_KM / sampler.cell_km)
        elif rng.random() < _RANDOM_FACTOR_PROBABILITY:
            factor = int(rng.choice(DOWNSCALING_FACTORS))
        max_factor = min(DOWNSCALING_FACTORS[-1], sampler.max_side_cells // merge_factor // 2)
        return merge_factor, int(np.clip(factor, DOWNSCALING_FACTORS[0], max_factor))


def _smooth_heavy_rain(root_depths: Tensor, coarse_mm: Tensor, factor: int) -> Tensor:
    """Blur `root_depths` where the surrounding `coarse_mm` is heavy. An isolated core is left as it is."""
    regional_mm = compute_local_mean(coarse_mm.sqrt(), _REGION_SIGMA_COARSE_CELLS).square()
    min_mm, max_mm = _SMOOTHING_RANGE_MM
    weights = ((regional_mm - min_mm) / (max_mm - min_mm)).clamp(0, 1)
    if not weights.any():
        return root_depths
    return root_depths.lerp(
        compute_local_mean(root_depths, _SMOOTHING_SIGMA_CELLS), refine_field(weights, factor)
    )


def _remove_radar_artefacts(batch: PatchBatch, is_amplified: np.ndarray) -> PatchBatch:
    """Remove clutter from all targets, and quantization from those that will be amplified.

    Amplified quantization would train the network to add speckle to heavy, widespread rain.
    """
    target_mm = batch.target.flatten(0, 1)
    coarse_mm = batch.conditioning[:, :, 1:2].flatten(0, 1)
    if batch.cell_km < FINE_RADAR_LIMIT_KM:
        target_mm = remove_clutter(target_mm)
    is_target_amplified = copy_to_device(is_amplified, target_mm.device).repeat(2)[:, None, None, None]
    target_mm = torch.where(is_target_amplified, dequantize_depths(target_mm), target_mm)
    return replace(
        batch, target=enforce_block_means(target_mm, coarse_mm, batch.factor).view_as(batch.target)
    )
