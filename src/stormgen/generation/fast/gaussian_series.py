"""Conditioning of one hourly Gaussian series on its observed or censored hours."""

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import ndtr, ndtri

IMPUTATION_COUNT = 512
GIBBS_SWEEP_COUNT = 60


class GaussianSeries:
    """A stationary, zero-mean Gaussian series, observed at some hours with `noise_variance` (hours)."""

    def __init__(
        self, autocovariance: np.ndarray, is_observed: np.ndarray, noise_variance: np.ndarray
    ) -> None:
        hour_count = len(is_observed)
        prior = toeplitz(autocovariance[:hour_count])
        observation_noise = np.diag(noise_variance[is_observed] + 1e-6)
        self.is_observed = is_observed
        self.precision = np.linalg.inv(prior[np.ix_(is_observed, is_observed)] + observation_noise)
        self.gain = prior[:, is_observed] @ self.precision
        self.posterior_covariance = prior - self.gain @ prior[is_observed]
        self.cholesky_factor = np.linalg.cholesky(self.posterior_covariance + 1e-5 * np.eye(hour_count))

    def draw_samples(self, values: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `count` series (count, hours), conditional on the observed hours of `values` (..., hours)."""
        noise = rng.standard_normal((count, len(self.is_observed)))
        return values[..., self.is_observed] @ self.gain.T + noise @ self.cholesky_factor.T

    def impute_censored(self, lower_bounds: np.ndarray, upper_bounds: np.ndarray) -> np.ndarray:
        """Draw values (IMPUTATION_COUNT, hours) within the bounds by Gibbs sampling, with a fixed seed."""
        rng = np.random.default_rng(0)
        values = np.clip(rng.standard_normal((IMPUTATION_COUNT, 1)), lower_bounds, upper_bounds)
        observed_indices = np.flatnonzero(self.is_observed)
        for _ in range(GIBBS_SWEEP_COUNT):
            for row_index, hour_index in enumerate(observed_indices):
                lower = lower_bounds[hour_index]
                upper = upper_bounds[hour_index]
                if lower >= upper:
                    continue
                precision_row = self.precision[row_index]
                precision = precision_row[row_index]
                mean = values[:, hour_index] - values[:, observed_indices] @ precision_row / precision
                std = precision**-0.5
                probability = rng.uniform(ndtr((lower - mean) / std), ndtr((upper - mean) / std))
                sample = mean + std * ndtri(probability.clip(1e-12, 1 - 1e-12))
                values[:, hour_index] = sample.clip(lower, upper)
        return values
