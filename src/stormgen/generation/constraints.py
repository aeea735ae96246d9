"""Adjustment of a storm's hourly curves so that they meet the controls.

Curves in this module are (hours, 3): grid mean in mm, wet fraction, and peak in mm.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import brentq

from stormgen.errors import StormGenError
from stormgen.generation.controls import MAX_HOURLY_DEPTH_MM, Controls
from stormgen.generation.feasibility import (
    MAX_WET_MEAN_TO_PEAK,
    MIN_ACTIVE_MEAN_MM,
    MIN_WET_MEAN_MM,
    WET_DEPTH_FRACTION,
    compute_depth_range_mm,
    compute_min_hourly_mean_mm,
    compute_target_peak_mm,
    find_feasible_active_hours,
)
from stormgen.generation.intensity_mapping import (
    MIN_WET_DEPTH_MM,
    map_patterns_to_depth_mm,
)
from stormgen.storms.descriptors import is_active

MIN_PEAK_FRACTION = 0.84
MAX_MAPPED_CELLS = 2**16  # A batch of hours of this size fits in the CPU cache.
# The curves given to a dry hour that has to become active.
_MINIMAL_ACTIVE_HOUR = (MIN_ACTIVE_MEAN_MM, MIN_ACTIVE_MEAN_MM / 0.5, 2.0)
_TAPER_EXPONENTS = np.array([1, 0.7, 0.4])


def get_max_drizzle_fraction(controls: Controls) -> float:
    """Return the maximum fraction of an hour's rain that may fall in cells below the wet threshold."""
    return 0.08 if controls.wet_mean_mm_h else 0.5


def randomize_peak(controls: Controls, hours: int, cell_count: int, rng: np.random.Generator) -> Controls:
    """Return one member's controls, with the peak lowered at random within its tolerance if feasible."""
    if controls.peak_mm_h is None:
        return controls
    lowered = replace(controls, peak_mm_h=controls.peak_mm_h * rng.uniform(MIN_PEAK_FRACTION, 1))
    try:
        find_feasible_active_hours(lowered, hours, cell_count)
    except StormGenError:
        return controls
    return lowered


def make_curves_realizable(
    curves: np.ndarray, cell_count: int, max_peak_mm: float = MAX_HOURLY_DEPTH_MM
) -> np.ndarray:
    """Preserve each hour's mean, and adjust its wet fraction and peak minimally so that such a field exists.

    An hour with too little rain to wet one cell becomes dry.
    """
    mean_mm, wet_fraction, peak_mm = curves.T[:3]
    total_mm = mean_mm * cell_count
    min_wet_count = np.ceil(total_mm / (MAX_WET_MEAN_TO_PEAK * max_peak_mm) - 1e-6)
    max_wet_count = np.floor(total_mm / MIN_WET_MEAN_MM + 1e-6)
    wet_count = np.clip(np.rint(wet_fraction * cell_count), min_wet_count, cell_count)
    wet_count = np.minimum(wet_count, max_wet_count).clip(min=1)

    lowest_peak_mm = total_mm / (1 + MAX_WET_MEAN_TO_PEAK * (wet_count - 1))
    highest_peak_mm = np.minimum(total_mm - (wet_count - 1) * 1.05 * MIN_WET_DEPTH_MM, max_peak_mm)
    peak_mm = np.clip(peak_mm, lowest_peak_mm, highest_peak_mm)
    has_wet_cell = total_mm >= MIN_WET_DEPTH_MM
    return np.stack([mean_mm, wet_count / cell_count, peak_mm], 1) * has_wet_cell[:, None]


def constrain_curves(curves: np.ndarray, controls: Controls, cell_count: int) -> np.ndarray:
    """Return realizable curves that meet `controls` and stay close to the shape of `curves`."""
    if not controls.requested:
        return make_curves_realizable(curves, cell_count)
    hour_indices, active_curves = _select_active_hours(curves, controls, cell_count)
    active_curves = _rescale_curves(active_curves, controls, cell_count)
    constrained = np.zeros((len(curves), 3))
    constrained[hour_indices] = _enforce_controls(active_curves, controls, cell_count)
    return make_curves_realizable(constrained, cell_count, compute_target_peak_mm(controls))


def impose_controls(patterns: np.ndarray, curves: np.ndarray, controls: Controls) -> np.ndarray:
    """Return rain (hours, y, x) in mm with the constrained `curves` and the cell ranking of `patterns`."""
    constrained = torch.from_numpy(constrain_curves(curves, controls, patterns[0].size)).float()
    max_drizzle_fraction = get_max_drizzle_fraction(controls)
    hour_count = max(MAX_MAPPED_CELLS // patterns[0].size, 1)
    batches = zip(torch.from_numpy(patterns).split(hour_count), constrained.split(hour_count), strict=True)
    return torch.cat([map_patterns_to_depth_mm(*batch, max_drizzle_fraction) for batch in batches]).numpy()


def _select_active_hours(
    curves: np.ndarray, controls: Controls, cell_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the active hours' indices and curves, tapered so that rain fades next to a dropped hour."""
    feasible_counts = np.array(find_feasible_active_hours(controls, len(curves), cell_count))
    curves = curves[: int(controls.span_h or len(curves)), :3]
    mean_mm = curves[:, 0]
    # A nearly dry storm with a large requested depth gets more hours, instead of one implausible hour.
    preferred_count = max(is_active(mean_mm).sum(), (controls.depth_mm or 0) / max(mean_mm.max(), 1))
    active_count = feasible_counts[np.abs(feasible_counts - preferred_count).argmin()]

    # Among dry hours, those adjacent to rain have priority.
    lags_h = np.abs(np.subtract.outer(np.arange(len(mean_mm)), np.arange(len(mean_mm))))
    priority = mean_mm + 1e-4 * 0.5**lags_h @ np.minimum(mean_mm + 1e-9, 1)
    if controls.span_h:
        priority[-1] = np.inf
    order = np.argsort(-priority, kind="stable")
    hour_indices = np.sort(order[:active_count])

    has_rain = is_active(mean_mm[hour_indices, None]) & (curves[hour_indices, 1:2] > 0)
    active_curves = np.where(has_rain, curves[hour_indices], _MINIMAL_ACTIVE_HOUR)
    max_dropped_mean_mm = mean_mm[order[active_count:]].max(initial=0)
    taper = np.clip(1 - max_dropped_mean_mm / active_curves[:, :1], 0.05, 1)
    return hour_indices, active_curves * taper**_TAPER_EXPONENTS


def _compute_max_wet_fraction(controls: Controls, cell_count: int) -> float:
    return round((controls.wet_fraction or 1) * cell_count) / cell_count


def _rescale_curves(curves: np.ndarray, controls: Controls, cell_count: int) -> np.ndarray:
    """Scale each controlled curve, and the uncontrolled ones with it, roughly as in real storms."""
    mean_mm, wet_fraction, peak_mm = curves.T
    if controls.depth_mm:
        gain = controls.depth_mm / mean_mm.sum()
        mean_mm = mean_mm * gain
        wet_fraction = np.minimum(wet_fraction * gain**0.5, 1)
        peak_mm = peak_mm * gain**0.5
    if controls.peak_mm_h:
        gain = compute_target_peak_mm(controls) / peak_mm.max()
        peak_mm = peak_mm * gain
        if controls.depth_mm:
            wet_fraction = wet_fraction / gain**0.5
        else:
            mean_mm = mean_mm * gain**0.5
    if controls.wet_fraction:
        gain = _compute_max_wet_fraction(controls, cell_count) / wet_fraction.max()
        wet_fraction = wet_fraction * gain
        if not controls.depth_mm:
            mean_mm = mean_mm * gain
    return np.stack([mean_mm, wet_fraction, peak_mm], 1)


def _enforce_controls(curves: np.ndarray, controls: Controls, cell_count: int) -> np.ndarray:
    """Redistribute wet area and depth over the active hours' `curves`, within the bounds of the controls."""
    mean_mm, wet_fraction, peak_mm = curves.T
    hour_count = len(curves)
    target_peak_mm = compute_target_peak_mm(controls)
    max_intensity_mm = MAX_WET_MEAN_TO_PEAK * target_peak_mm
    if controls.wet_mean_mm_h:
        intensity_mm = controls.wet_mean_mm_h / WET_DEPTH_FRACTION
    else:
        intensity_mm = mean_mm.sum() / wet_fraction.sum()
    intensity_mm = min(max(intensity_mm, MIN_WET_MEAN_MM), max_intensity_mm)
    min_depth_mm, max_depth_mm = compute_depth_range_mm(controls, hour_count, cell_count)
    depth_mm = controls.depth_mm or min(max(intensity_mm * wet_fraction.sum(), min_depth_mm), max_depth_mm)

    min_mean_mm = np.full(hour_count, compute_min_hourly_mean_mm(controls, hour_count))
    min_wet_fraction = np.maximum(min_mean_mm / max_intensity_mm, 1 / cell_count)
    max_wet_fraction = np.full(hour_count, _compute_max_wet_fraction(controls, cell_count))
    widest_index = wet_fraction.argmax()
    if controls.wet_fraction:
        min_wet_fraction[widest_index] = max_wet_fraction[widest_index]

    # One hour must also hold the depth of the peak cell, expressed here as a grid mean.
    peak_cell_mm = np.zeros(hour_count)
    if controls.peak_mm_h:
        peak_index = widest_index if depth_mm < 3 * min_depth_mm else peak_mm.argmax()
        peak_cell_mm[peak_index] = target_peak_mm / cell_count

    wet_fraction_sum = depth_mm / intensity_mm
    if not controls.wet_mean_mm_h:
        # The area is limited to what the depth can wet, after every hour has enough rain to be active.
        available_mm = depth_mm - peak_cell_mm.sum() - min_mean_mm.sum() + min_mean_mm[widest_index]
        wet_fraction_sum = min(wet_fraction_sum, available_mm / MIN_WET_MEAN_MM)
    wet_fraction_sum = min(max(wet_fraction_sum, min_wet_fraction.sum()), max_wet_fraction.sum())
    wet_fraction = _distribute_total(wet_fraction_sum, wet_fraction, min_wet_fraction, max_wet_fraction)
    # Rounding the cumulative sum gives whole cells without accumulating error.
    wet_counts = np.diff(np.rint(wet_fraction.cumsum() * cell_count), prepend=0)
    wet_fraction = np.maximum(wet_counts, 1) / cell_count

    min_mean_mm = np.maximum(min_mean_mm, wet_fraction * MIN_WET_MEAN_MM + peak_cell_mm)
    mean_mm = _distribute_total(depth_mm, mean_mm, min_mean_mm, wet_fraction * max_intensity_mm)
    if controls.peak_mm_h:
        peak_mm = np.where(peak_cell_mm > 0, target_peak_mm, np.minimum(peak_mm, 0.97 * target_peak_mm))
    return np.stack([mean_mm, wet_fraction, peak_mm], 1)


def _distribute_total(
    total: float, weights: np.ndarray, lower_bounds: np.ndarray, upper_bounds: np.ndarray
) -> np.ndarray:
    """Distribute `total` in proportion to `weights`, within the bounds unless they cannot sum to `total`."""
    upper_bounds = np.maximum(upper_bounds, lower_bounds)
    if not lower_bounds.sum() < total < upper_bounds.sum():
        nearest_bounds = lower_bounds if total <= lower_bounds.sum() else upper_bounds
        return nearest_bounds * total / nearest_bounds.sum()
    weights = np.maximum(weights, 1e-9)

    def scale_weights(log_scale: float) -> np.ndarray:
        return np.clip(weights * math.exp(log_scale), lower_bounds, upper_bounds)

    return scale_weights(brentq(lambda log_scale: scale_weights(log_scale).sum() - total, -60, 60))
