"""Storm-centred depth-area-duration curves, from the areas that isohyets enclose."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from stormgen.rainfall.rolling import compute_rolling_totals

_ISOHYET_AREA_RATIO = 1.5  # Between the total areas inside consecutive isohyets.
_EIGHT_NEIGHBOURS = np.ones((3, 3), bool)


def compute_depth_area_duration_mm(
    rain_mm: np.ndarray, areas_km2: Sequence[float], durations_h: Sequence[int], cell_km: float
) -> np.ndarray:
    """Return the largest mean depth over each area in each duration: (duration, area).

    Isohyets are drawn on the total of every window of a duration in hourly `rain_mm` (time, y, x). Each
    connected region inside an isohyet gives one point, its area and mean depth, so separate centres count
    together only when one isohyet encloses them. The curve is the envelope over centres and windows.

    A cell with a missing hour in a window is outside that window's isohyets. The result is NaN for a duration
    longer than the storm, and for an area under one cell or over that of the connected data around the rain.
    """
    cell_counts = np.asarray(areas_km2, float) / cell_km**2
    is_missing = np.isnan(rain_mm)
    filled_mm = np.where(is_missing, 0, rain_mm)
    depths_mm = np.full((len(durations_h), len(cell_counts)), np.nan)
    for duration_index, hours in enumerate(durations_h):
        if hours <= len(rain_mm):
            totals_mm = compute_rolling_totals(filled_mm, hours).astype(np.float32)
            totals_mm[compute_rolling_totals(is_missing, hours) > 0] = np.nan
            depths_mm[duration_index] = _compute_window_envelope_mm(totals_mm, cell_counts)
    return depths_mm


def _compute_window_envelope_mm(totals_mm: np.ndarray, cell_counts: np.ndarray) -> np.ndarray:
    """Return the envelope of the depth-area curves of `totals_mm` (window, y, x), at `cell_counts`."""
    curves_mm = np.full(len(cell_counts), np.nan)
    windows = []
    for total_mm in totals_mm:
        sorted_mm = np.sort(total_mm[np.isfinite(total_mm)])[::-1]
        if sorted_mm.size:
            # No region has a greater mean than as many of the wettest cells, wherever they are.
            counts = np.arange(1, sorted_mm.size + 1)
            bounds_mm = _interpolate_depths_mm(cell_counts, counts, sorted_mm.cumsum(dtype=float))
            windows.append((total_mm, sorted_mm, bounds_mm))
    windows.sort(key=lambda window: -np.nansum(window[2]))
    for total_mm, sorted_mm, bounds_mm in windows:
        if (bounds_mm > np.nan_to_num(curves_mm, nan=-1)).any():
            envelope = _find_isohyet_envelope(total_mm, sorted_mm)
            curves_mm = np.fmax(curves_mm, _interpolate_depths_mm(cell_counts, *envelope))
    return curves_mm


def _find_isohyet_envelope(total_mm: np.ndarray, sorted_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell counts and summed depths of the regions on the depth-area curve, by increasing count.

    `sorted_mm` has the finite values of `total_mm` (y, x) in decreasing order.
    """
    level_count = int(np.log(sorted_mm.size) / np.log(_ISOHYET_AREA_RATIO)) + 2
    ranks = np.geomspace(1, sorted_mm.size, level_count).round().astype(int)
    region_counts = []
    region_sums_mm = []
    for level_mm in np.unique(sorted_mm[ranks - 1]):
        is_inside = total_mm >= level_mm
        labels = ndimage.label(is_inside, _EIGHT_NEIGHBOURS)[0][is_inside]
        region_counts.append(np.bincount(labels)[1:])
        region_sums_mm.append(np.bincount(labels, total_mm[is_inside])[1:])
    # The wettest cell starts the curve, even if it ties with its neighbours.
    counts = np.concatenate([[1], *region_counts])
    sums_mm = np.concatenate([sorted_mm[:1], *region_sums_mm])
    order = np.lexsort((sums_mm, counts))
    counts, sums_mm = counts[order], sums_mm[order]

    # A region is under the curve if a larger one has a greater mean, or a smaller one a greater volume.
    means_mm = sums_mm / counts
    has_top_mean = means_mm >= np.maximum.accumulate(means_mm[::-1])[::-1] * (1 - 1e-9)
    is_on_curve = has_top_mean & (sums_mm >= np.maximum.accumulate(sums_mm) * (1 - 1e-9))
    return counts[is_on_curve], sums_mm[is_on_curve]


def _interpolate_depths_mm(cell_counts: np.ndarray, counts: np.ndarray, sums_mm: np.ndarray) -> np.ndarray:
    """Return the mean depths at `cell_counts`, with volume linear in area between the given points."""
    return np.interp(cell_counts, counts, sums_mm, left=np.nan, right=np.nan) / cell_counts
