"""Noise that is correlated in space and time, for the diffusion of a storm's structure.

Rain has most of its variance at large scales. White noise hides those scales only at levels hundreds of
times higher than the ones that hide single blocks. Correlated noise narrows that range, and so the number
of sampling steps.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.fft import irfftn, next_fast_len, rfftn
from torch import Tensor

from stormgen.generation.cascade.blocks import create_positions
from stormgen.generation.cascade.rotation import Rotation

COMPONENTS = ((0.5, 0.0, 0.0), (0.3, 1.0, 1.5), (0.2, 8.0, 3.0))
"""The fraction of the variance, and the Gaussian filter's width in hours and in blocks, of each component."""
SAMPLING_WHITE_VARIANCE = 0.27
SAMPLING_COMPONENTS = ((0.29, 1.15, 1.35), (0.22, 8.0, 3.0))
"""The components in sampling, chosen on validation storms. With those of training, single blocks are too
intense and the rain does not return to one place often enough."""
ELONGATION_RANGE = (2.0, 5.0)
BAND_ANGLE_DEVIATION_DEGREES = 25.0
MAX_SYSTEM_DRIFT_FRACTION = 0.4
"""The longest-lived component drifts at up to this fraction of the cells' velocity."""
PLACEMENT_DEVIATION_BLOCKS = 0.7
MARGIN = 12
"""Hours and blocks by which periodic noise is longer than the part that is used."""


def correlate_noise(white_noise: Tensor) -> Tensor:
    """Combine `white_noise` (component, batch, time, y, x) into a field of unit variance."""
    hour_count, row_count, column_count = white_noise.shape[2:]
    device = white_noise.device
    total = torch.zeros_like(white_noise[0])
    for noise, (variance, width_h, width_blocks) in zip(white_noise, COMPONENTS, strict=True):
        if width_blocks:
            noise = _create_filter(row_count, width_blocks, device) @ noise
            noise = noise @ _create_filter(column_count, width_blocks, device).T
            noise = (_create_filter(hour_count, width_h, device) @ noise.flatten(2)).view_as(total)
        total += variance**0.5 * noise
    return total


@lru_cache(32)
def _create_filter(size: int, width: float, device: torch.device) -> Tensor:
    """Return a Gaussian filter matrix whose rows have unit norm, so that the variance is one at the edges."""
    positions = torch.arange(size, device=device)
    weights = torch.exp(-(((positions[:, None] - positions) / width) ** 2) / 2)
    weights[weights < 1e-6] = 0  # Subnormal numbers slow matrix products down.
    return weights / weights.norm(dim=1, keepdim=True)


def draw_banded_noise(shape: Sequence[int], velocity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw noise (time, y, x) for sampling, in bands that drift with `velocity` (blocks per hour).

    The denoiser keeps much of its noise's large-scale form, so a storm gets bands and a track from it. The
    bands lie roughly along the motion, as they do where cells train over one place. The result is
    periodic, and at least `MARGIN` longer than `shape` on each axis.
    """
    return _add_white_noise(_draw_bands([size + MARGIN for size in shape], velocity, rng), rng)


def draw_spiral_noise(shape: Sequence[int], rotation: Rotation, rng: np.random.Generator) -> np.ndarray:
    """Draw noise of `shape` (time, y, x) for sampling, in bands that curve and move with `rotation`.

    The bands are drawn straight in polar coordinates, so that those at an angle to the motion are spirals.
    """
    offsets = create_positions(shape[1:]) - rotation.centre
    radii = np.abs(offsets)
    mean_radius = radii.mean()
    rows = (radii - radii.min()).astype(int)
    polar_shape = (shape[0] + MARGIN, rows.max() + MARGIN, round(2 * np.pi * mean_radius))
    bands = _draw_bands(polar_shape, np.array([0, rotation.rate_rad_h * mean_radius]), rng)
    columns = np.floor(np.angle(offsets) / (2 * np.pi) * bands.shape[2]).astype(int)
    return _add_white_noise(bands[: shape[0], rows, columns], rng)


def _add_white_noise(bands: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return bands + SAMPLING_WHITE_VARIANCE**0.5 * rng.standard_normal(bands.shape, np.float32)


def _draw_bands(min_shape: Sequence[int], velocity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the sum of `SAMPLING_COMPONENTS` as a periodic field of at least `min_shape`."""
    padded_shape = [next_fast_len(size, real=True) for size in min_shape]
    frequency, ky, kx = np.meshgrid(
        *map(np.fft.fftfreq, padded_shape[:2]), np.fft.rfftfreq(padded_shape[2]), indexing="ij", sparse=True
    )
    angle = np.arctan2(*velocity) + np.radians(rng.normal(0, BAND_ANGLE_DEVIATION_DEGREES))
    elongation = rng.uniform(*ELONGATION_RANGE)
    along = kx * np.cos(angle) + ky * np.sin(angle)
    across = ky * np.cos(angle) - kx * np.sin(angle)
    squared_wavenumbers = along**2 * elongation + across**2 / elongation
    drift_fractions = (rng.uniform(0.5, 1), rng.uniform(0, MAX_SYSTEM_DRIFT_FRACTION))

    spectrum = np.zeros(np.broadcast_shapes(frequency.shape, along.shape))
    for (variance, width_h, width_blocks), drift_fraction in zip(
        SAMPLING_COMPONENTS, drift_fractions, strict=True
    ):
        moving_frequency = (
            frequency + drift_fraction * (ky * velocity[0] + kx * velocity[1]) + 0.5
        ) % 1 - 0.5
        power = np.exp(
            -4 * np.pi**2 * ((width_h * moving_frequency) ** 2 + width_blocks**2 * squared_wavenumbers)
        )
        # The half spectrum holds every column twice, apart from the first.
        mean_power = (2 * power.sum() - power[..., 0].sum()) / np.prod(padded_shape)
        spectrum += variance * power / mean_power
    white_noise = rng.standard_normal(padded_shape, np.float32)
    return irfftn(rfftn(white_noise) * np.sqrt(spectrum, dtype=np.float32), padded_shape)


def place_maximum(
    noise: np.ndarray, hour_weights: np.ndarray, block_weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Shift periodic `noise` (time, y, x) so that its weighted sum is about the largest of any position."""
    total = np.tensordot(hour_weights, noise[: len(hour_weights)], 1)
    sums = irfftn(rfftn(total) * rfftn(block_weights, total.shape).conj(), total.shape)
    best_shift = np.unravel_index(sums.argmax(), sums.shape)
    offset = np.rint(rng.normal(0, PLACEMENT_DEVIATION_BLOCKS, 2)).astype(int)
    return np.roll(noise, offset - best_shift, (1, 2))
