"""The four hourly curves that the pattern network is conditioned on."""

import numpy as np

from stormgen.storms.descriptors import compute_hourly_curves

# Column indices of the curves.
MEAN, WET_FRACTION, PEAK, ROUGHNESS = range(4)

MIN_ROUGHNESS = 0.005
MAX_ROUGHNESS = 4
TRACE_MEAN_MM = 0.003
"""An hour with a lower grid mean is treated as censored: its mean is mostly radar clutter."""


def compute_conditioning_curves(fields: np.ndarray) -> np.ndarray:
    """Return the grid mean, wet fraction, peak and roughness (time, 4) of `fields`; NaN where missing.

    `fields` is (time, y, x) in mm. Roughness distinguishes scattered showers from a smooth area with the
    same mean and extent. It is the sum of squared differences in the square root of rain between adjacent
    cells, divided by the total rain.
    """
    curves = compute_hourly_curves(fields)
    sqrt_rain = np.sqrt(fields)
    # fmax replaces the NaN differences next to missing cells with zeros.
    squared_differences = sum(
        np.fmax(np.square(np.diff(sqrt_rain, axis=axis)), 0).sum((1, 2)) for axis in (1, 2)
    )
    total_mm = np.fmax(fields, 0).sum((1, 2))
    curves[:, ROUGHNESS] = np.clip(squared_differences / (total_mm + 1e-6), MIN_ROUGHNESS, MAX_ROUGHNESS)
    is_missing_hour = np.isnan(curves[:, [MEAN]])
    return np.where(is_missing_hour, np.nan, curves)


def is_above_trace(curves: np.ndarray) -> np.ndarray:
    """Return a mask of the hours in `curves` (..., 4) that are wet enough to be informative."""
    return (curves[..., MEAN] >= TRACE_MEAN_MM) & (curves[..., WET_FRACTION] > 0)
