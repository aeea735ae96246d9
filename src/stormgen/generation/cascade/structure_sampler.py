"""Sampling of a storm's block depths from the structure network, a day at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.catalog.splits import split_evenly
from stormgen.generation.cascade.rotation import Rotation
from stormgen.generation.cascade.structure_inputs import (
    NORMALIZATION_FLOOR_MM,
    StructureInputs,
    decode_depths,
    encode_depths,
)
from stormgen.generation.cascade.structure_network import StructureNetwork
from stormgen.generation.cascade.structure_noise import draw_banded_noise, draw_spiral_noise, place_maximum
from stormgen.generation.cascade.training_windows import WINDOW_HOURS
from stormgen.learning.device import enable_mixed_precision
from stormgen.learning.diffusion import create_edm_denoiser, sample_multistep

SIGMAS = (4.0, 1.1, 0.3)
"""The noise levels of the sampler, one network pass each."""
VELOCITY_DEVIATION_BLOCKS_H = 2.0
"""The spread of a storm's velocity where the history shows none."""
NOISE_GAIN_RATES_MM_H = (2.5, 5.0)
NOISE_GAINS = (1.0, 1.12)
"""The noise's gain at those mean rates. The network makes the heaviest storms too smooth without it."""
BASIN_NOISE_GAIN = 1.05
"""A further gain for a storm on a basin, whose core is wetter than its grid mean implies."""
SOFT_LIMIT_RATIO = 20.0
SOFT_LIMIT_EXPONENT = 0.4
"""A block's excess over this multiple of the mean rate is compressed by this exponent. The decoding is
exponential there, and would turn small errors of the network into isolated spikes."""
LATENT_LIMIT = 12.0
MIN_PEAK_LATENT = 0.0
"""The wettest block of every hour with rain is raised to at least this, so that the hour can be scaled."""


@dataclass(frozen=True)
class StructureSampler:
    """Draws storms that follow one history.

    Attributes
    ----------
    history_mm : (history hour, y, x)
        Block depths, NaN where unknown.
    velocity : (2,)
        The history's motion (y, x) in blocks per hour, NaN if unknown.
    rotation
        The history's rotation, if it has one.
    is_valid : (y, x)
        The blocks that the grid covers.
    orientation : (4,)
        See `StructureInputs`.
    """

    network: StructureNetwork
    history_mm: Tensor
    velocity: np.ndarray
    rotation: Rotation | None
    is_valid: Tensor
    orientation: Tensor

    def sample(
        self,
        means_mm: Tensor,
        rng: np.random.Generator,
        *,
        core: tuple[float, float] = (math.nan, math.nan),
        basin_weights: np.ndarray | None = None,
        first_guess_mm: Tensor | None = None,
        max_sigma: float = math.inf,
    ) -> Tensor:
        """Return block depths (time, y, x), NaN off the grid, with the hourly grid means `means_mm`.

        A storm longer than `WINDOW_HOURS` is drawn in parts, each continuing the one before. With
        `first_guess_mm`, sampling starts from that storm under noise of `max_sigma`, and so varies it.
        With `basin_weights` (y, x), the noise is placed so that the storm's core forms on those blocks.
        """
        sigmas = [sigma for sigma in SIGMAS if sigma <= max_sigma]
        gain = float(np.interp(float(means_mm.mean()), NOISE_GAIN_RATES_MM_H, NOISE_GAINS))
        noise = gain * means_mm.new_tensor(self._draw_noise(means_mm.cpu().numpy(), basin_weights, rng))
        if first_guess_mm is None:
            noisy = math.hypot(1, sigmas[0]) * noise
        else:
            noisy = encode_depths(first_guess_mm, means_mm) + sigmas[0] * noise

        depths_mm = self.history_mm
        for hours in split_evenly(0, len(means_mm), WINDOW_HOURS):
            inputs = StructureInputs(
                history_mm=depths_mm[None, -HISTORY_HOURS:],
                is_valid=self.is_valid.expand(1, hours.stop - hours.start, -1, -1),
                mean_mm=means_mm[None, hours],
                core=means_mm.new_tensor([core]),
                orientation=self.orientation[None],
            )
            part_mm = denoise_depths(self.network, inputs, noisy[None, hours], sigmas)
            depths_mm = torch.cat([depths_mm, part_mm.masked_fill(~inputs.is_valid, torch.nan)[0]])
        return depths_mm[HISTORY_HOURS:]

    def _draw_noise(
        self, means_mm: np.ndarray, basin_weights: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        shape = (len(means_mm), *self.is_valid.shape)
        if self.rotation is not None and basin_weights is None:
            return draw_spiral_noise(shape, self.rotation, rng)
        random_velocity = rng.normal(0, VELOCITY_DEVIATION_BLOCKS_H, 2)
        noise = draw_banded_noise(
            shape, np.where(np.isnan(self.velocity), random_velocity, self.velocity), rng
        )
        if basin_weights is not None:
            noise = BASIN_NOISE_GAIN * place_maximum(noise, means_mm, basin_weights, rng)
        return noise[*map(slice, shape)]


def denoise_depths(
    network: StructureNetwork, inputs: StructureInputs, noisy: Tensor, sigmas: Sequence[float]
) -> Tensor:
    """Return block depths (batch, time, y, x) with the requested hourly means, and zero where invalid.

    `noisy` is a latent under noise of `sigmas[0]`. Training differentiates through this function.
    """
    with enable_mixed_precision(noisy.device):
        predict = network.condition(inputs)
        denoise = create_edm_denoiser(lambda latent, level: predict(latent, latent.new_full((1,), level)))
        latent = sample_multistep(denoise, noisy, sigmas)
    latent = latent.clamp(max=LATENT_LIMIT).masked_fill(~inputs.is_valid, -LATENT_LIMIT)
    latent = latent + (MIN_PEAK_LATENT - latent.amax((2, 3), keepdim=True)).relu()
    depths_mm = decode_depths(latent, inputs.mean_mm) * inputs.is_valid
    valid_counts = inputs.is_valid.sum((2, 3))
    mean_rates_mm_h = inputs.mean_mm.sum(1) / valid_counts.count_nonzero(1).clamp(min=1)
    limits_mm = (SOFT_LIMIT_RATIO * mean_rates_mm_h + NORMALIZATION_FLOOR_MM)[:, None, None, None]
    depths_mm = depths_mm * (depths_mm / limits_mm).clamp(min=1) ** (SOFT_LIMIT_EXPONENT - 1)
    factors = inputs.mean_mm * valid_counts / depths_mm.sum((2, 3)).clamp(min=1e-6)
    return depths_mm * factors[:, :, None, None]
