"""Features of advection across the grid's edges: the grid mean rises with inflow and falls with outflow."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# The lead times, in hours after the one being generated, over which each trend feature is averaged.
TREND_WINDOWS = (slice(1, 2), slice(2, 4), slice(4, 8))
LOOKAHEAD_HOURS = TREND_WINDOWS[-1].stop - 1
TREND_FEATURE_COUNT = len(TREND_WINDOWS) + 1
EDGE_TIMESCALE_H = 3.0


def compute_trend_features(means_mm: np.ndarray) -> np.ndarray:
    """Return features (..., hours, TREND_FEATURE_COUNT) of the hours after each of `means_mm` (..., hours).

    They are the change in the mean over each of TREND_WINDOWS, and then the valid fraction of those hours.
    """
    padding = np.full((*means_mm.shape[:-1], LOOKAHEAD_HOURS), np.nan)
    later_mm = sliding_window_view(np.concatenate([means_mm, padding], -1), LOOKAHEAD_HOURS + 1, axis=-1)
    is_valid = np.isfinite(later_mm)
    features = []
    for window in TREND_WINDOWS:
        valid_counts = is_valid[..., window].sum(-1)
        window_means_mm = np.nansum(later_mm[..., window], -1) / np.where(valid_counts, valid_counts, np.nan)
        log_ratios = np.log((window_means_mm + 1e-3) / (means_mm + 1e-3))
        features.append(2 * np.tanh(np.nan_to_num(log_ratios) / 2))
    return np.stack([*features, is_valid[..., 1:].mean(-1)], -1)


def compute_outflow_proximity(indices: np.ndarray, size: int, speed: np.ndarray | float) -> np.ndarray:
    """Return the proximity of `indices` to the outflow end of an axis: 1 there, 0.5 at EDGE_TIMESCALE_H.

    The axis has `size` cells, and the signed `speed` is in cells per hour. A cell's proximity to the grid's
    outflow edge is the larger of those of its row and its column.
    """
    distances = np.where(speed > 0, size - 0.5 - indices, indices + 0.5)
    return EDGE_TIMESCALE_H / (EDGE_TIMESCALE_H + distances / (np.abs(speed) + 1e-3))


def compute_retention_ratio(field: np.ndarray, velocity: np.ndarray) -> float:
    """Return the fraction of `field` (y, x) far from the outflow edge, over that of uniform rain.

    The result is NaN for a dry field.
    """
    is_valid = np.isfinite(field)
    rain = field[is_valid]
    if not rain.any():
        return np.nan
    row_proximity, column_proximity = (
        compute_outflow_proximity(np.arange(size), size, speed)
        for size, speed in zip(field.shape, velocity, strict=True)
    )
    retention = 1 - np.maximum.outer(row_proximity, column_proximity)[is_valid]
    return float(rain @ retention / rain.sum() / retention.mean())


def compute_advection_response(side_cells: float, hours: int) -> np.ndarray:
    """Return the fraction of the retention ratio's effect on the grid mean that appears in each lead hour.

    The curve was fitted by cross-validation on German radar, for grids of 24 to 128 cells per side.
    """
    scaled_lead = np.arange(1, hours + 1) / (side_cells**0.5 / 4)
    return 1.1 * scaled_lead * np.exp(1 - scaled_lead)
