"""Estimation of a `Climatology` and of analog libraries from training rain, dry hours included."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from stormgen.errors import StormGenError
from stormgen.generation.fast import analogs
from stormgen.generation.fast.analogs import AnalogLibrary
from stormgen.generation.fast.autocorrelation import (
    LAGS_H,
    MAX_FITTED_LAG_H,
    estimate_autocorrelation,
    fit_kernel_mixture,
)
from stormgen.generation.fast.climatology import Climatology
from stormgen.generation.fast.hourly_statistics import MEAN, compute_conditioning_curves, is_above_trace
from stormgen.generation.fast.overlap import compute_curves_with_overlap
from stormgen.generation.fast.scale_fit import fit_scale_model
from stormgen.generation.fast.scale_model import ScaleModel
from stormgen.generation.training_data import RainBlock

WINDOW_SIDES_CELLS = (2, 4, 8, 16, 32, 64, 128, 192, 320)
MIN_WET_HOURS = 12
MIN_WINDOW_COVERAGE = 0.8  # The fraction of a window's cells that must be observed at some time.
MIN_HOUR_COVERAGE = 0.7  # The fraction of a window's cells that must be valid for an hour to be used.
MOTION_RADIUS_CELLS = 48
MAX_MOTION_SAMPLES = 100
MAX_SPEED_CORRELATION = 0.8


def fit_climatology(blocks: Sequence[RainBlock], sample_hours: float) -> Climatology:
    """Fit every grid size that `blocks` cover, each from windows that total about `sample_hours` hours."""
    rng = np.random.default_rng(0)
    scale_by_shape = {}
    for shape in _clip_window_shapes(blocks, WINDOW_SIDES_CELLS):
        if shape in scale_by_shape:
            continue
        curves, solar_time_h = _sample_window_curves(blocks, shape, sample_hours, rng)
        if is_above_trace(curves).sum() >= MIN_WET_HOURS:
            scale_by_shape[shape] = fit_scale_model(curves, solar_time_h, float(np.prod(shape)) ** 0.5)
    if not scale_by_shape:
        raise StormGenError(
            f"The training period has under {MIN_WET_HOURS} wet hours. Catalog a longer record."
        )
    return _fit_motion(tuple(scale_by_shape.values()), blocks, sample_hours / 40, rng)


def build_analog_libraries(blocks: Sequence[RainBlock]) -> tuple[AnalogLibrary, ...]:
    """Return a library for each grid size but the two smallest, if it has enough wet hours.

    A library holds every hour of `blocks`, from one window per block.
    """
    rng = np.random.default_rng(0)
    libraries = []
    for shape in dict.fromkeys(_clip_window_shapes(blocks, WINDOW_SIDES_CELLS[2:])):
        curves, _ = _sample_window_curves(blocks, shape, 0, rng, compute_curves_with_overlap)
        library = AnalogLibrary(float(np.prod(shape)) ** 0.5, curves.astype(np.float16))
        if library.wet_hour_count >= analogs.MIN_WET_HOURS:
            libraries.append(library)
    return tuple(libraries)


def _clip_window_shapes(blocks: Sequence[RainBlock], sides_cells: Sequence[int]) -> list[tuple[int, ...]]:
    max_shape = np.max([block.rain.shape[1:] for block in blocks], 0)
    return [tuple(np.minimum(side, max_shape)) for side in sides_cells]


def _sample_window_curves(
    blocks: Sequence[RainBlock],
    shape: tuple[int, ...],
    sample_hours: float,
    rng: np.random.Generator,
    compute_curves: Callable[[np.ndarray], np.ndarray] = compute_conditioning_curves,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated curves (time, curve) of random well-covered windows, and their solar times.

    Windows are separated by NaN rows, so that no fitted lag pairs hours of different windows.
    """
    height, width = shape
    total_hours = sum(len(block.rain) for block in blocks)
    windows_per_block = max(round(sample_hours / total_hours / (1 + height / 64)), 1)
    gap_curves = compute_curves(np.full((MAX_FITTED_LAG_H, 2, 2), np.nan, np.float32)).astype(float)
    gap_times = np.full(MAX_FITTED_LAG_H, np.nan)
    curve_parts = [gap_curves]
    time_parts = [gap_times]
    for block in blocks:
        max_offsets = np.subtract(block.rain.shape[1:], shape)
        if (max_offsets < -1).any():  # Blocks of one record differ in size by at most one cell.
            continue
        is_observed = np.isfinite(block.rain[:: len(block.rain) // 8 + 1]).any(0)
        corners = np.unique(rng.integers(max_offsets.clip(0) + 1, size=(8 * windows_per_block, 2)), axis=0)
        windows = [np.s_[top : top + height, left : left + width] for top, left in rng.permutation(corners)]
        covered_windows = [window for window in windows if is_observed[window].mean() >= MIN_WINDOW_COVERAGE]
        for window in covered_windows[:windows_per_block]:
            rain = block.rain[:, *window].astype(np.float32)
            is_usable = np.isfinite(rain).mean((1, 2)) >= MIN_HOUR_COVERAGE
            curve_parts += [np.where(is_usable[:, None], compute_curves(rain), np.nan), gap_curves]
            time_parts += [block.solar_time_h + np.arange(len(rain)), gap_times]
    return np.concatenate(curve_parts), np.concatenate(time_parts)


def _fit_motion(
    scales: tuple[ScaleModel, ...], blocks: Sequence[RainBlock], sample_hours: float, rng: np.random.Generator
) -> Climatology:
    """Fit the velocity distribution and the shape statistics' correlation with speed, weighted by rain."""
    motionless = Climatology(scales, np.zeros(2), 1.0, np.exp(-LAGS_H / 18))
    velocity, shape_scores, weights = _sample_motion(motionless, blocks, sample_hours, rng)
    has_velocity = np.isfinite(velocity[0])
    if has_velocity.sum() < MIN_WET_HOURS:
        return motionless

    covariance = np.cov(velocity[:, has_velocity], aweights=weights[has_velocity])
    autocorrelation = np.mean([estimate_autocorrelation(component, weights) for component in velocity], 0)
    climatology = Climatology(
        scales,
        mean_velocity=np.average(velocity[:, has_velocity], 1, weights[has_velocity]),
        velocity_std=float(covariance.diagonal().mean() ** 0.5) + 0.1,
        velocity_autocorrelation=fit_kernel_mixture(autocorrelation),
    )
    is_complete = has_velocity & np.isfinite(shape_scores[0])
    if is_complete.sum() < MIN_WET_HOURS:
        return climatology

    speed_scores = climatology.compute_speed_score(velocity.T[is_complete])
    covariance = np.cov(speed_scores, shape_scores[:, is_complete], aweights=weights[is_complete])
    # The added variance shrinks the correlation toward zero where the speed hardly varies.
    variances = covariance.diagonal() + 0.05
    correlation = covariance[0, 1:] / np.sqrt(variances[0] * variances[1:])
    return replace(
        climatology, speed_correlation=correlation.clip(-MAX_SPEED_CORRELATION, MAX_SPEED_CORRELATION)
    )


def _sample_motion(
    climatology: Climatology, blocks: Sequence[RainBlock], sample_hours: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return velocity (2, time), shape scores (3, time) and weights (time) for about `sample_hours` hours."""
    gap = np.full((MAX_FITTED_LAG_H, 6), np.nan)
    parts = []
    hour_count = 0
    for sample_count, block in enumerate(islice(cycle(blocks), MAX_MOTION_SAMPLES), start=1):
        row, column = (int(size * rng.uniform(0.3, 0.7)) for size in block.rain.shape[1:])
        rows = slice(max(row - MOTION_RADIUS_CELLS, 0), row + MOTION_RADIUS_CELLS)
        columns = slice(max(column - MOTION_RADIUS_CELLS, 0), column + MOTION_RADIUS_CELLS)
        rain = block.rain[:, rows, columns].astype(np.float32)
        velocity = [block.estimate_velocity(hour_index, row, column) for hour_index in range(len(rain))]
        curves = compute_conditioning_curves(rain)
        shape_scores = climatology.interpolate_scale(rain[0].size ** 0.5).convert_curves_to_scores(curves)[1:]
        hourly_means_mm = curves[:, MEAN]
        weights = np.nan_to_num(hourly_means_mm) ** 0.5 + 1e-3
        parts += [np.column_stack([velocity, *shape_scores, weights]), gap]
        hour_count += len(rain)
        if hour_count >= sample_hours and sample_count >= min(len(blocks), 8):
            break
    table = np.concatenate(parts).T
    return table[:2], table[2:5], table[5]
