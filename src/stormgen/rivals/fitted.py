"""Baselines that are fitted to pairs of input rain and radar: linear regression and quantile mapping."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stormgen.rivals.refiner import Refiner, chain_refiners, create_interpolation, fill_from_nearest
from stormgen.verification.tile_statistics import reshape_to_blocks

type TrainingPairs = Sequence[tuple[np.ndarray, np.ndarray]]
"""Consecutive hours (time, y, x; mm) of input rain, and of radar on the same cells or on a subdivision."""

_HALO_CELLS = 2
_HALO_HOURS = 1
_WINDOW_SHAPE = 2 * _HALO_HOURS + 1, 2 * _HALO_CELLS + 1, 2 * _HALO_CELLS + 1
_WINDOW_SIZE = math.prod(_WINDOW_SHAPE)
_QUANTILE_LEVELS = 1 - np.geomspace(1, 1e-5, 400)
_MAX_QUANTILE_SAMPLES = 4e6


def fit_regression(pairs: TrainingPairs) -> Refiner:
    """Fit each fine cell by least squares to the 5 × 5 coarse cells around it in three hours.

    The result is dry where all of those cells are dry, and is never negative.
    """
    factor = _get_refinement_factor(pairs)
    feature_count = _WINDOW_SIZE + 1
    gram_matrix = np.zeros((feature_count, feature_count))
    moment_matrix = np.zeros((feature_count, factor**2))
    for coarse_rain, radar in pairs:
        hourly_windows = _extract_windows(fill_from_nearest(coarse_rain))
        for windows, coarse, fine in zip(hourly_windows, coarse_rain, radar, strict=True):
            targets = reshape_to_blocks(fine, factor).swapaxes(1, 2).reshape(*coarse.shape, -1)
            is_usable = windows.any((2, 3, 4)) & np.isfinite(coarse + targets.sum(-1))
            features = _build_features(windows[is_usable]).astype(float)
            gram_matrix += features.T @ features
            moment_matrix += features.T @ targets[is_usable]
    coefficients = np.linalg.lstsq(gram_matrix, moment_matrix)[0].astype(np.float32)

    def predict_fields(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        predictions = np.zeros((*rain.shape, factor**2), np.float32)
        for hourly_predictions, windows in zip(predictions, _extract_windows(rain), strict=True):
            has_rain = windows.any((2, 3, 4))
            hourly_predictions[has_rain] = _build_features(windows[has_rain]) @ coefficients
        blocks = predictions.reshape(*rain.shape, factor, factor).swapaxes(2, 3)
        return blocks.reshape(len(rain), rain.shape[1] * factor, -1).clip(0)

    return Refiner(predict_fields, factor, halo_cells=_HALO_CELLS, halo_hours=_HALO_HOURS)


def fit_quantile_mapping(pairs: TrainingPairs) -> Refiner:
    """Fit bicubic interpolation followed by a map from each depth to the radar depth of the same quantile.

    Dry cells stay dry. Depths beyond the largest fitted quantile are scaled by that quantile's ratio.
    """
    interpolation = create_interpolation("bicubic", _get_refinement_factor(pairs))
    rng = np.random.default_rng(0)
    sampling_probability = _MAX_QUANTILE_SAMPLES / sum(radar.size for _, radar in pairs)
    samples = []
    for coarse, radar in pairs:
        fine = interpolation.generate_member(coarse, rng)
        is_sampled = np.isfinite(fine + radar) & (rng.random(fine.shape, np.float32) < sampling_probability)
        samples.append(np.stack([fine[is_sampled], radar[is_sampled]]))
    input_quantiles, radar_quantiles = np.quantile(np.concatenate(samples, 1), _QUANTILE_LEVELS, axis=1).T
    is_wet = input_quantiles > 0
    input_depths_mm = np.append(0, input_quantiles[is_wet])
    output_depths_mm = np.append(0, radar_quantiles[is_wet])
    tail_ratio = output_depths_mm[-1] / input_depths_mm[-1] if is_wet.any() else 1.0

    def map_depths(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mapped = np.interp(rain, input_depths_mm, output_depths_mm)
        return np.where(rain > input_depths_mm[-1], tail_ratio * rain, mapped)

    return chain_refiners(interpolation, Refiner(map_depths, factor=1, halo_cells=0))


def _get_refinement_factor(pairs: TrainingPairs) -> int:
    coarse, radar = pairs[0]
    return radar.shape[-1] // coarse.shape[-1]


def _extract_windows(rain: np.ndarray) -> np.ndarray:
    """Return each cell's neighbourhood (time, y, x, 3, 5, 5), with the edges of the record repeated."""
    padding = [(size // 2, size // 2) for size in _WINDOW_SHAPE]
    return sliding_window_view(np.pad(rain, padding, "edge"), _WINDOW_SHAPE)


def _build_features(windows: np.ndarray) -> np.ndarray:
    """Flatten each window to a row, and append a 1 for the intercept."""
    return np.pad(windows.reshape(-1, _WINDOW_SIZE), ((0, 0), (0, 1)), constant_values=1)
