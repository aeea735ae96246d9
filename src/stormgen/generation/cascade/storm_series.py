"""The depth and the hourly grid means of large storms, conditional on a history."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.storm_library import StormLibrary
from stormgen.generation.fast.autocorrelation import estimate_autocorrelation, fit_kernel_mixture
from stormgen.generation.fast.gaussian_series import GaussianSeries

RECENT_HOURS = 3
"""The last hours of a history, whose mean rate predicts the storm's."""
RATE_FLOOR_MM_H = 0.1
"""Added to a history's rate before taking its logarithm, since large storms also follow dry hours."""
FITTED_LAG_HOURS = 6
"""Each storm is divided by its own mean, which biases the autocorrelation at longer lags."""
CANDIDATE_COUNT = 32
MIN_LOG_RATE_DEVIATION = 0.2
PRIOR_STORM_COUNT = 5
"""The regression's slope is shrunk toward zero as if by this many storms."""


class StormSeries:
    """The distribution of a large storm's hourly means on one grid, after one history.

    The storm's mean rate is lognormal, about a regression on the history's rate. The square root of each
    hour's ratio to that rate is a stationary Gaussian series, which continues the history's.
    """

    def __init__(self, library: StormLibrary, history_mm: np.ndarray, hours: int) -> None:
        library_mm = library.interpolate_means_mm(history_mm[0].size ** 0.5)
        self.hours = hours
        self.history_means_mm = compute_valid_mean(history_mm.reshape(HISTORY_HOURS, -1))
        self.library_rates_mm_h = compute_max_rates(library_mm, hours)
        self._fit_rate_regression(
            compute_valid_mean(library_mm[:, HISTORY_HOURS - RECENT_HOURS : HISTORY_HOURS])
        )

        library_means_mm = compute_valid_mean(library_mm[:, HISTORY_HOURS:])[:, None]
        root_ratios = np.sqrt(library_mm / library_means_mm)
        self.root_ratio_deviations = np.sqrt(compute_valid_mean((root_ratios - 1) ** 2)).clip(0.1, 0.7)
        anomalies = (root_ratios - 1) / self.root_ratio_deviations[:, None]
        separated = np.pad(anomalies, [(0, 0), (0, 48)], constant_values=np.nan).ravel()
        estimates = estimate_autocorrelation(separated, np.ones_like(separated))
        estimates[FITTED_LAG_HOURS:] = np.nan
        is_observed = np.r_[np.isfinite(self.history_means_mm), np.zeros(hours, bool)]
        self.series = GaussianSeries(
            fit_kernel_mixture(estimates), is_observed, np.full(len(is_observed), 0.02)
        )

    def draw_depth_mm(self, rng: np.random.Generator) -> float:
        """Draw the grid-mean depth of a storm of the extreme regime."""
        return self.hours * rng.lognormal(self.log_rate_mean, self.log_rate_deviation)

    def draw_means_mm(self, depth_mm: float, rng: np.random.Generator) -> np.ndarray:
        """Draw hourly grid means that sum to `depth_mm`."""
        deviation = rng.choice(self.root_ratio_deviations)
        history_anomalies = (np.sqrt(self.history_means_mm * self.hours / depth_mm) - 1) / deviation
        known_anomalies = np.r_[history_anomalies.clip(-4, 4), np.zeros(self.hours)]
        anomalies = self.series.draw_samples(known_anomalies, CANDIDATE_COUNT, rng)[:, HISTORY_HOURS:]
        ratios = np.maximum(1 + deviation * anomalies, 0.03) ** 2
        # Candidates that need little rescaling are preferred, since rescaling breaks with the history.
        candidate_index = rng.choice(CANDIDATE_COUNT, p=softmax(-((np.log(ratios.mean(1)) / 0.2) ** 2) / 2))
        return depth_mm * ratios[candidate_index] / ratios[candidate_index].sum()

    def _fit_rate_regression(self, library_history_rates_mm_h: np.ndarray) -> None:
        log_rates = np.log(self.library_rates_mm_h + 1e-3)
        history_rate_mm_h = compute_valid_mean(self.history_means_mm[-RECENT_HOURS:])
        self.log_rate_mean = log_rates.mean()
        residuals = log_rates - self.log_rate_mean
        if np.isfinite(history_rate_mm_h) and np.isfinite(library_history_rates_mm_h).any():
            predictors = np.log(library_history_rates_mm_h + RATE_FLOOR_MM_H)
            predictor_mean = np.nanmean(predictors)
            predictors = np.nan_to_num(predictors - predictor_mean)
            slope = max(predictors @ residuals / (predictors @ predictors + PRIOR_STORM_COUNT), 0)
            self.log_rate_mean += slope * (np.log(history_rate_mm_h + RATE_FLOOR_MM_H) - predictor_mean)
            residuals = residuals - slope * predictors
        self.log_rate_deviation = max(residuals.std(), MIN_LOG_RATE_DEVIATION)


def compute_valid_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of the finite `values` along the last axis, or NaN if there are none."""
    counts = np.isfinite(values).sum(-1)
    return np.nansum(values, -1) / np.where(counts > 0, counts, np.nan)


def compute_max_rates(library_mm: np.ndarray, hours: int) -> np.ndarray:
    """Return each storm's highest mean rate over `hours`, or over all of its hours if it is shorter."""
    rates_mm_h = []
    for storm_means_mm in library_mm[:, HISTORY_HOURS:]:
        valid_means_mm = storm_means_mm[np.isfinite(storm_means_mm)]
        rates_mm_h.append(sliding_window_view(valid_means_mm, min(hours, len(valid_means_mm))).mean(1).max())
    return np.array(rates_mm_h)
