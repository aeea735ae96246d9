"""Probabilistic extrapolation of a batch of histories along their motion, on the networks' device."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

EXTRAPOLATION_HOURS = 6
MAX_SHIFT_BLOCKS = 8
PAIR_WEIGHTS = (0.3, 0.5, 0.7, 0.9, 1.0)
"""The weight of each pair of consecutive history hours, oldest first."""
INVERSE_TEMPERATURE = 25.0
"""A shift's probability is the softmax of this multiple of its correlation."""


class Advection(NamedTuple):
    """The motion of a batch of histories.

    Attributes
    ----------
    frames : (batch, EXTRAPOLATION_HOURS, 2, y, x)
        The last hour's expected latent at each lead, and the probability that its source was observed.
    motion : (batch, 3)
        The mean shift (y, x) over `MAX_SHIFT_BLOCKS`, and the highest correlation.
    """

    frames: Tensor
    motion: Tensor


def advect_history(latent: Tensor, is_observed: Tensor) -> Advection:
    """Move the last hour of `latent` (batch, history hour, y, x) by a random shift in each further hour.

    An uncertain motion therefore blurs the field, where one estimated velocity would misplace it.
    """
    row_count, column_count = latent.shape[2:]
    margin = EXTRAPOLATION_HOURS * MAX_SHIFT_BLOCKS
    shape = (row_count + margin, column_count + margin)
    mask = is_observed.float()
    anomalies = compute_anomalies(latent, is_observed)
    correlations = correlate_hours(anomalies[:, :-1], anomalies[:, 1:])
    side = correlations.shape[1]
    probabilities = (INVERSE_TEMPERATURE * correlations).flatten(1).softmax(1).view_as(correlations)

    kernel = F.pad(probabilities, (0, shape[1] - side, 0, shape[0] - side))
    transfer = torch.fft.rfft2(kernel.roll((-MAX_SHIFT_BLOCKS,) * 2, (1, 2)))[:, None]
    spectrum = torch.fft.rfft2(torch.stack([latent[:, -1] * mask[:, -1], mask[:, -1]], 1), shape)
    frames = []
    for _ in range(EXTRAPOLATION_HOURS):
        spectrum = spectrum * transfer
        frames.append(torch.fft.irfft2(spectrum, shape)[..., :row_count, :column_count])
    shifts = torch.linspace(-1, 1, side, device=latent.device)
    mean_shifts = [(probabilities.sum(axis) * shifts).sum(1) for axis in (2, 1)]
    return Advection(torch.stack(frames, 1), torch.stack([*mean_shifts, correlations.amax((1, 2))], 1))


def compute_anomalies(latent: Tensor, is_observed: Tensor) -> Tensor:
    """Return the departure of `latent` (..., time, y, x) from its local mean, and zero where unobserved."""
    mask = is_observed.float()
    background = F.avg_pool2d(latent * mask, 9, 1, 4) / F.avg_pool2d(mask, 9, 1, 4).clamp(min=1e-3)
    return (latent - background) * mask


def correlate_hours(earlier: Tensor, later: Tensor) -> Tensor:
    """Return the correlation (batch, y shift, x shift) of pairs of anomalies (batch, pair, y, x).

    The shifts of `earlier` range from -MAX_SHIFT_BLOCKS to MAX_SHIFT_BLOCKS.
    """
    shape = [size + 2 * MAX_SHIFT_BLOCKS for size in earlier.shape[2:]]
    pair_weights = earlier.new_tensor(PAIR_WEIGHTS)
    cross_spectra = torch.fft.rfft2(earlier, shape).conj() * torch.fft.rfft2(later, shape)
    covariances = torch.fft.irfft2((cross_spectra * pair_weights[:, None, None]).sum(1), shape)
    energy = (earlier.norm(dim=(2, 3)) * later.norm(dim=(2, 3)) * pair_weights).sum(1) + 1
    side = 2 * MAX_SHIFT_BLOCKS + 1
    return covariances.roll((MAX_SHIFT_BLOCKS,) * 2, (1, 2))[:, :side, :side] / energy[:, None, None]
