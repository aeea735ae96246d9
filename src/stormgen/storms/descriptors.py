"""The six storm descriptors (Methods S5 of the StormGen paper) and the hourly curves that define them."""

from collections.abc import Mapping

import numpy as np

from stormgen.rainfall.record import DESCRIPTORS

WET_THRESHOLD_MM = 0.1
"""A cell is wet in an hour if its depth exceeds this threshold, for every rainfall product."""
ACTIVE_THRESHOLD_MM = 0.005
"""An hour is active if its grid-mean depth is at least this threshold."""
STORM_SEPARATION_HOURS = 7
"""A storm has ended after this many consecutive inactive hours."""

CURVE_NAMES = ("mean_mm", "wet_fraction", "peak_mm", "wet_rain_mm")

# Radar depths are quantised to 0.1 mm, and float32(0.1) is slightly above 0.1. The tolerance keeps rounding
# error from deciding a threshold comparison.
_RELATIVE_TOLERANCE = 1e-5


def is_wet(rain: np.ndarray) -> np.ndarray:
    """Return where hourly `rain` (mm) exceeds `WET_THRESHOLD_MM`. Missing values are not wet."""
    return rain > WET_THRESHOLD_MM * (1 + _RELATIVE_TOLERANCE)


def is_active(mean_curve: np.ndarray) -> np.ndarray:
    """Return where an hourly grid mean (mm) reaches `ACTIVE_THRESHOLD_MM`. Missing values are not active."""
    return mean_curve >= ACTIVE_THRESHOLD_MM * (1 - _RELATIVE_TOLERANCE)


def compute_hourly_curves(fields: np.ndarray) -> np.ndarray:
    """Summarise each hour of `fields` (..., time, y, x; mm) as (..., time, 4), in the order of `CURVE_NAMES`.

    The four curves are the grid mean (S8), the wet fraction (S9), the maximum cell depth, and the grid mean
    with non-wet cells counted as zero (the numerator of S12). Cells have equal weight. Missing cells are
    excluded, and an hour with no valid cell is NaN.
    """
    fields = np.asarray(fields)
    cell_count = fields.shape[-2] * fields.shape[-1]
    hourly_fields = fields.reshape(-1, cell_count)
    curves = np.full((len(hourly_fields), len(CURVE_NAMES)), np.nan)
    # A single hour fits in the CPU cache, and only hours with missing cells incur the cost of masking.
    for curve_values, depths_mm in zip(curves, hourly_fields, strict=True):
        total_mm = depths_mm.sum()
        if np.isnan(total_mm):
            depths_mm = depths_mm[~np.isnan(depths_mm)]
            total_mm = depths_mm.sum()
        if valid_count := depths_mm.size:
            wet_mask = is_wet(depths_mm)
            wet_total_mm = (depths_mm * wet_mask).sum()
            curve_values[:] = total_mm, np.count_nonzero(wet_mask), depths_mm.max(), wet_total_mm
            curve_values /= valid_count, valid_count, 1, valid_count
    return curves.reshape(*fields.shape[:-2], len(CURVE_NAMES))


def describe_curves(curves: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the `DESCRIPTORS` of hourly curves (..., time, 4), each with the shape of the leading axes.

    Depth is the grid mean of the storm total (S10), and peak is the maximum cell depth in any hour (S11).
    Span runs from the first hour of the curves to the last active hour. The wet mean is the mean depth of wet
    cells and hours (S12), or zero if there are none. The wet fraction is the maximum hourly wet fraction.

    Missing data is not treated as dry: a storm with a completely missing hour has NaN for every descriptor.
    """
    mean_mm, wet_fraction, peak_mm, wet_rain_mm = np.moveaxis(np.asarray(curves, dtype=float), -1, 0)
    active_mask = is_active(mean_mm)
    hour_numbers = np.arange(1, mean_mm.shape[-1] + 1)
    wet_hours = wet_fraction.sum(-1)
    descriptor_values = (
        mean_mm.sum(-1),
        peak_mm.max(-1, initial=0),
        np.where(active_mask, hour_numbers, 0).max(-1, initial=0),
        active_mask.sum(-1),
        wet_rain_mm.sum(-1) / np.where(wet_hours > 0, wet_hours, 1),
        wet_fraction.max(-1, initial=0),
    )
    has_gap = np.isnan(mean_mm).any(-1)
    return {
        name: np.where(has_gap, np.nan, value)[()]
        for name, value in zip(DESCRIPTORS, descriptor_values, strict=True)
    }


def compute_descriptors(fields: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the `DESCRIPTORS` of hourly rain fields (..., time, y, x; mm). See `describe_curves`."""
    return describe_curves(compute_hourly_curves(fields))


def compute_severity(descriptors: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return active hours times peak intensity (mm), which is large only for long and intense storms."""
    return descriptors["active_h"] * descriptors["peak_mm_h"]


def find_first_storm_end(mean_curve: np.ndarray) -> tuple[int, bool]:
    """Return the first storm's last active hour in hourly grid means (time,), and whether it is censored.

    Hours are numbered from 1, like the span, and 0 means that no hour is active. The first storm begins at
    the first active hour and has ended once `STORM_SEPARATION_HOURS` consecutive inactive hours follow. It is
    censored if the curve ends, or has a missing hour, before that.
    """
    last_active_hour = 0
    inactive_hour_count = 0
    for hour, mean_mm in enumerate(np.asarray(mean_curve), start=1):
        if np.isnan(mean_mm):
            return last_active_hour, True
        if is_active(mean_mm):
            last_active_hour = hour
            inactive_hour_count = 0
        else:
            inactive_hour_count += 1
        if last_active_hour and inactive_hour_count == STORM_SEPARATION_HOURS:
            break
    return last_active_hour, inactive_hour_count < STORM_SEPARATION_HOURS
