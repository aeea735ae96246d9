"""Estimation of valid autocorrelation functions from hourly series with gaps."""

import numpy as np
from scipy.optimize import nnls

LAGS_H = np.arange(6 + 96)  # The history and the longest continuation.
MAX_FITTED_LAG_H = 48
MIN_PAIR_COUNT = 10


def estimate_autocorrelation(series: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted autocorrelation at lags 1 to MAX_FITTED_LAG_H; NaN if too few pairs are valid."""
    correlations = np.full(MAX_FITTED_LAG_H, np.nan)
    for lag in range(1, MAX_FITTED_LAG_H + 1):
        pairs = np.stack([series[:-lag], series[lag:]])
        is_valid = np.isfinite(pairs).all(0)
        if is_valid.sum() >= MIN_PAIR_COUNT and pairs[:, is_valid].std(1).min() > 0:
            earlier_weights = weights[:-lag]
            later_weights = weights[lag:]
            pair_weights = np.minimum(earlier_weights, later_weights)
            covariance = np.cov(pairs[:, is_valid], aweights=pair_weights[is_valid])
            correlations[lag - 1] = covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
    return correlations


def fit_kernel_mixture(estimates: np.ndarray) -> np.ndarray:
    """Return the mixture of kernels over LAGS_H that is closest to `estimates`, which start at lag 1.

    Unlike the raw estimates, the mixture is always positive definite.
    """
    kernels = np.stack(
        [
            LAGS_H == 0,
            *(np.exp(-LAGS_H / scale_h) for scale_h in (2, 6, 18, 54)),
            *((1 + LAGS_H / scale_h) * np.exp(-LAGS_H / scale_h) for scale_h in (0.7, 1.5, 3, 6, 12, 24)),
            *(np.exp(-((LAGS_H / scale_h) ** 2)) for scale_h in (2, 4, 8)),
            np.cos(2 * np.pi * LAGS_H / 24) * np.exp(-LAGS_H / 72),
        ],
        1,
    )
    lags = np.flatnonzero(np.isfinite(estimates)) + 1
    valid_estimates = estimates[lags - 1]
    # Weight by the relative error in 1 - correlation, on which the first hours of a forecast depend.
    weights = np.r_[1e3, 1 / (1.01 - np.minimum.accumulate(valid_estimates)) / np.sqrt(lags)]
    coefficients, _ = nnls(kernels[np.r_[0, lags]] * weights[:, None], np.r_[1, valid_estimates] * weights)
    coefficients[0] += 1e-3
    return kernels @ coefficients / coefficients.sum()
