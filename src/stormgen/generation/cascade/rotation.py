"""The rotation of a history about a centre, as in a tropical cyclone."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from stormgen.generation.cascade.advection import MAX_SHIFT_BLOCKS, compute_anomalies, correlate_hours
from stormgen.generation.cascade.blocks import create_positions, resample_blocks

RATES_RAD_H = (0.0, -0.4, -0.27, -0.18, -0.12, -0.07, 0.07, 0.12, 0.18, 0.27, 0.4)
PEAK_FRACTION = 0.5
MIN_CORRELATION_GAIN = 0.02
MIN_CORRELATION = 0.25
"""A rotation must reach this correlation between hours, and exceed a translation's by the gain above."""


class Rotation(NamedTuple):
    """A rotation from x toward y at `rate_rad_h`, about `centre`, which is x + iy in blocks."""

    centre: complex
    rate_rad_h: float


def estimate_rotation(latent: Tensor, is_observed: Tensor) -> Rotation | None:
    """Return the rigid rotation that best maps each hour of `latent` (history hour, y, x) to the next.

    The result is None if a translation does about as well. The centre may be outside the grid.
    """
    anomalies = compute_anomalies(latent, is_observed)
    positions = create_positions(latent.shape[1:])
    middle = positions.mean()
    turns = np.exp(1j * np.array(RATES_RAD_H))
    sources = middle + (positions - middle) / turns[:, None, None]
    rotated = resample_blocks(anomalies[:-1].expand(len(turns), -1, -1, -1), sources, "zeros")
    correlations = correlate_hours(rotated, anomalies[None, 1:]).cpu().numpy()
    if correlations.max() < max(correlations[0].max() + MIN_CORRELATION_GAIN, MIN_CORRELATION):
        return None
    rate_index = correlations.max((1, 2)).argmax()
    # The centre is sensitive to fractions of a block, so the shift is the centroid of the correlation's peak.
    weights = (correlations[rate_index] - PEAK_FRACTION * correlations.max()).clip(min=0)
    shift = np.average(create_positions(weights.shape), weights=weights) - MAX_SHIFT_BLOCKS * (1 + 1j)
    return Rotation(complex(middle + shift / (1 - turns[rate_index])), RATES_RAD_H[rate_index])
