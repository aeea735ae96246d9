"""Fitting of a `ScaleModel` to the hourly curves of one grid size."""

from dataclasses import replace

import numpy as np
from scipy.special import eval_hermitenorm, factorial, ndtr, ndtri

from stormgen.generation.fast.autocorrelation import estimate_autocorrelation, fit_kernel_mixture
from stormgen.generation.fast.hourly_statistics import MEAN, WET_FRACTION, is_above_trace
from stormgen.generation.fast.scale_model import (
    MEAN_SCORES,
    RESIDUAL_LEVELS,
    RESIDUAL_SCORES,
    ScaleModel,
    compute_log_shape_statistics,
)
from stormgen.generation.solar_time import compute_diurnal_harmonics

MIN_DIURNAL_FIT_DAYS = 10
# With this amplitude and the largest correlation with speed, a series still has residual variance.
MAX_DIURNAL_AMPLITUDE = 0.7
# Log-log slopes of intensity, roughness and peak against means beyond the record's: such hours become wider
# and more intense in equal measure, and slightly smoother.
EXTRAPOLATION_SLOPES = (0.5, -0.2, 0.5)

_SCORE_PROBABILITIES = np.exp(-(MEAN_SCORES**2) / 2) / np.exp(-(MEAN_SCORES**2) / 2).sum()


def fit_scale_model(curves: np.ndarray, solar_time_h: np.ndarray, side_cells: float) -> ScaleModel:
    """Fit a model to `curves` (time, 4), which include dry hours and have NaN at gaps."""
    mean_mm = curves[:, MEAN] * (curves[:, WET_FRACTION] > 0)
    valid_mean_mm = mean_mm[np.isfinite(mean_mm)]
    sqrt_mean_quantiles = _tabulate_quantiles(np.sqrt(valid_mean_mm))
    # Rescale the table so that it reproduces the record's mean depth.
    sqrt_mean_quantiles *= np.sqrt(valid_mean_mm.mean() / (_SCORE_PROBABILITIES @ sqrt_mean_quantiles**2))

    # Each later field is fitted to the scores that the earlier ones give.
    unfitted = np.empty(0)
    scale = ScaleModel(side_cells, sqrt_mean_quantiles, unfitted, unfitted, np.eye(3), unfitted)
    is_wet_hour = is_above_trace(curves)
    scale = _fit_shape_statistics(scale, curves[is_wet_hour])
    # Heavy hours have more weight: their statistics are steadier than a shower's, and they cause the floods.
    weights = np.sqrt(np.nan_to_num(mean_mm))
    correlated_scores = scale.convert_curves_to_scores(curves[is_wet_hour])[1:]
    covariance = np.cov(correlated_scores, aweights=weights[is_wet_hour]) + 0.01 * np.eye(3)
    mixing_matrix = np.linalg.cholesky(covariance) / np.sqrt(covariance.diagonal())[:, None]
    scale = replace(scale, mixing_matrix=mixing_matrix)

    shape_scores = scale.convert_curves_to_scores(curves)[1:]
    autocorrelations = [_estimate_mean_score_autocorrelation(mean_mm, sqrt_mean_quantiles)]
    autocorrelations += [estimate_autocorrelation(scores, weights) for scores in shape_scores]
    # A small shift in the mean's score changes the square root of the mean by the first Hermite coefficient.
    hermite_coefficient = _SCORE_PROBABILITIES @ (MEAN_SCORES * sqrt_mean_quantiles)
    linearized_score = np.sqrt(mean_mm) / hermite_coefficient
    amplitudes = [_fit_diurnal_amplitudes(linearized_score, np.ones(len(mean_mm)), solar_time_h)]
    amplitudes += [_fit_diurnal_amplitudes(scores, weights, solar_time_h) for scores in shape_scores]
    return replace(
        scale,
        autocorrelation=np.stack([fit_kernel_mixture(estimates) for estimates in autocorrelations]),
        diurnal_amplitudes=np.stack(amplitudes),
    )


def _tabulate_quantiles(values: np.ndarray) -> np.ndarray:
    """Return quantiles of `values` at MEAN_SCORES, extrapolated linearly beyond the last reliable one."""
    max_score = float(np.clip(ndtri(1 - 30 / max(len(values), 200)), 1, 3.3))
    quantiles = np.quantile(values, ndtr(MEAN_SCORES.clip(-max_score, max_score)))
    slope = quantiles[-1] - np.quantile(values, ndtr(max_score - 1))
    if slope == 0:
        slope = values.max()
    return quantiles + slope * (MEAN_SCORES - max_score).clip(0)


def _estimate_mean_score_autocorrelation(mean_mm: np.ndarray, sqrt_mean_quantiles: np.ndarray) -> np.ndarray:
    """Infer the autocorrelation of the mean's score, which is censored in dry hours, from sqrt(`mean_mm`).

    The correlation of a function of Gaussian variables is a power series in their correlation (Mehler's
    formula). That series is inverted numerically.
    """
    orders = np.arange(1, 30)
    hermite_values = eval_hermitenorm(orders[:, None], MEAN_SCORES)
    terms = (hermite_values @ (_SCORE_PROBABILITIES * sqrt_mean_quantiles)) ** 2 / factorial(orders)
    score_correlations = np.linspace(-0.5, 1, 1501)
    implied_correlations = np.maximum.accumulate(score_correlations[:, None] ** orders @ terms / terms.sum())
    observed_correlations = estimate_autocorrelation(np.sqrt(mean_mm), np.ones(len(mean_mm)))
    return np.interp(observed_correlations, implied_correlations, score_correlations)


def _fit_diurnal_amplitudes(series: np.ndarray, weights: np.ndarray, solar_time_h: np.ndarray) -> np.ndarray:
    """Return cosine and sine amplitudes (2), shrunk by sampling variance to suppress spurious cycles."""
    is_valid = np.isfinite(series + solar_time_h)
    series = series[is_valid]
    weights = weights[is_valid]
    solar_time_h = solar_time_h[is_valid]
    days, day_indices = np.unique(solar_time_h // 24, return_inverse=True)
    if len(days) < MIN_DIURNAL_FIT_DAYS:
        return np.zeros(2)

    anomaly = series - np.average(series, weights=weights)
    daily_sums = []
    for harmonic in compute_diurnal_harmonics(solar_time_h):
        centered_harmonic = harmonic - np.average(harmonic, weights=weights)
        daily_sums.append(np.bincount(day_indices, 2 * weights * anomaly * centered_harmonic))
    daily_contributions = np.stack(daily_sums) / weights.sum()
    amplitudes = daily_contributions.sum(1)
    # Simultaneous windows are correlated, so the variance is estimated between days.
    sampling_variance = len(days) * daily_contributions.var(1, ddof=1).sum()
    magnitude = np.hypot(*amplitudes) + 1e-9
    shrinkage = np.clip(1 - sampling_variance / magnitude**2, 0, MAX_DIURNAL_AMPLITUDE / magnitude)
    return amplitudes * shrinkage.clip(max=1)


def _fit_shape_statistics(scale: ScaleModel, curves: np.ndarray) -> ScaleModel:
    """Regress each shape statistic on the log mean with a linear spline, and tabulate its residuals."""
    log_means = np.log(curves[:, MEAN])
    knots = np.quantile(log_means, [0.4, 0.8])
    design_matrix = _build_spline_basis(log_means, knots)
    statistics = compute_log_shape_statistics(curves).T
    coefficients = np.linalg.lstsq(design_matrix, statistics)[0]

    table_log_means = np.log(scale.sqrt_mean_quantiles**2 + 1e-9)
    clipped_log_means = table_log_means.clip(log_means.min(), log_means.max())
    extrapolation = np.outer(table_log_means - clipped_log_means, EXTRAPOLATION_SLOPES)
    regression_curves = _build_spline_basis(clipped_log_means, knots) @ coefficients + extrapolation

    residuals = statistics - design_matrix @ coefficients
    mean_scores = scale.convert_mean_to_score(curves[:, MEAN])
    tables = []
    for level in RESIDUAL_LEVELS.clip(*np.quantile(mean_scores, [0.02, 0.97])):
        kernel_weights = np.exp(-(((mean_scores - level) / 0.4) ** 2) / 2) + 1e-9
        tables.append(_tabulate_residuals(residuals, kernel_weights))
    return replace(scale, regression_curves=regression_curves.T, residual_quantiles=np.stack(tables, 1))


def _build_spline_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    hinges = [(values - knot).clip(0) for knot in knots]
    return np.stack([np.ones_like(values), values, *hinges], 1)


def _tabulate_residuals(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weighted quantiles (3, RESIDUAL_SCORES) of `residuals` (time, 3).

    Too few samples lie beyond two standard deviations, so the slope between one and two is extrapolated.
    """

    def compute_quantiles(scores: np.ndarray) -> np.ndarray:
        return np.quantile(residuals, ndtr(scores), 0, weights=weights, method="inverted_cdf").T

    clipped_scores = RESIDUAL_SCORES.clip(-2, 2)
    quantiles = compute_quantiles(clipped_scores)
    slopes = quantiles - compute_quantiles(clipped_scores.clip(-1, 1))
    return quantiles + slopes * np.abs(RESIDUAL_SCORES - clipped_scores)
