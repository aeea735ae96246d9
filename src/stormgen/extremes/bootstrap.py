"""Bootstrap weights for the independent units of a record, and confidence limits from them.

A weight matrix has dimensions (1 + resample, unit) and gives the multiplicity of each unit in each resample.
Its first row is all ones, and represents the observed record.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

CONFIDENCE_LEVEL = 0.9
RESAMPLE_COUNT = 1000
# Both were tuned on synthetic climates, so that the true level is beyond each limit about 5% of the time.
MIN_LOG_SPACING = 0.3
BOOTSTRAP_LOWER_QUANTILE = 0.08
_UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
_HILL_EVENT_COUNT = 10
_MAX_SCALE_FACTOR = 8
_EXTENSION_LEVEL_COUNT = 200


def draw_bayesian_weights(unit_count: int, seed: int) -> np.ndarray:
    """Return Bayesian bootstrap weights: each unit's posterior rate, given that it was observed once.

    The weights are not normalised, so the number of events is uncertain as well as their magnitudes.
    """
    weights = np.ones((1 + RESAMPLE_COUNT, unit_count))
    np.random.default_rng(seed).standard_exponential(out=weights[1:])
    return weights


def draw_cluster_weights(cluster_count: int, seed: int, resample_count: int = RESAMPLE_COUNT) -> np.ndarray:
    """Return cluster bootstrap weights: each resample draws `cluster_count` clusters with replacement."""
    probabilities = np.full(cluster_count, 1 / cluster_count)
    weights = np.random.default_rng(seed).multinomial(cluster_count, probabilities, resample_count)
    return np.vstack([np.ones(cluster_count), weights])


def draw_unobserved_event(levels: np.ndarray, rates: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return extended `levels`, and the exceedance rates (resample, level) of an event beyond the record.

    `rates` (event, level) are the exceedance rates of the observed events. After n events, the next is the
    largest with probability 1 / (n + 1), so record-breaking events have the rate of any one observed event.

    Each resample scales the largest observed event by a factor whose logarithm is exponential. Its mean is
    Hill's estimate from the ten largest events, and at least `MIN_LOG_SPACING`: ten events of one type are
    closely spaced, and carry no information about a rarer type. An event's magnitude is the cube root of its
    mean cubed level, which balances its spatial extent against its peak.
    """
    rng = np.random.default_rng([seed, 1])
    third_moments = rates[:, :-1] @ np.diff(levels**3)
    largest_moments = np.sort(third_moments[third_moments > 0])[-_HILL_EVENT_COUNT - 1 :]
    log_magnitudes = np.log(largest_moments) / 3
    log_spacing = 1.0
    if len(log_magnitudes) > 1:
        log_spacing = max((log_magnitudes[1:] - log_magnitudes[0]).mean(), MIN_LOG_SPACING)

    extension = levels[-1] * np.geomspace(1.01, _MAX_SCALE_FACTOR, _EXTENSION_LEVEL_COUNT)
    extended_levels = np.append(levels, extension)
    scale_factors = np.exp(rng.exponential(log_spacing, (RESAMPLE_COUNT, 1)))
    weights = rng.exponential(1, (RESAMPLE_COUNT, 1))
    level_indices = levels.searchsorted(extended_levels[:-1] / scale_factors, "right") - 1
    scaled_rates = rates[third_moments.argmax()][level_indices]
    return extended_levels, np.pad(weights * scaled_rates, ((0, 0), (0, 1)))


def compute_percentile_limits(
    estimate: np.ndarray,
    lower_resamples: np.ndarray,
    upper_resamples: np.ndarray,
    lower_quantile: float = 1 - _UPPER_QUANTILE,
) -> tuple[np.ndarray, np.ndarray]:
    """Return lower and upper confidence limits, widened if necessary to contain `estimate`.

    They are the `lower_quantile` of `lower_resamples` and the 95th percentile of `upper_resamples`, both with
    dimensions (resample, level). A NaN estimate has NaN limits.
    """
    lower = np.quantile(lower_resamples, lower_quantile, 0)
    upper = np.quantile(upper_resamples, _UPPER_QUANTILE, 0)
    return np.minimum(lower.clip(0), estimate), np.maximum(upper, estimate)


def compute_t_multiplier(degrees_of_freedom: ArrayLike, cluster_count: int | None = None) -> np.ndarray:
    """Return the distance from an estimate to its confidence limit, in standard deviations of the resamples.

    Resampling a fixed `cluster_count` of n underestimates the variance by the factor (n − 1) / n, and leaves
    at most n − 1 degrees of freedom. Both are corrected if `cluster_count` is given.
    """
    if cluster_count is None:
        return special.stdtrit(degrees_of_freedom, _UPPER_QUANTILE)
    t_quantile = special.stdtrit(np.minimum(degrees_of_freedom, cluster_count - 1), _UPPER_QUANTILE)
    return np.sqrt(cluster_count / (cluster_count - 1)) * t_quantile
