"""Conversions between exceedance rates, annual exceedance probabilities and return periods.

Event counts are Poisson, so a level that is exceeded `rate` times a year has an annual exceedance
probability (AEP) of 1 − exp(−rate), and a return period of 1 / AEP.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stormgen.errors import StormGenError

type FloatArray = NDArray[np.float64]

DEFAULT_RETURN_PERIODS = (2, 5, 10, 25, 50, 100, 200, 500)
# Rain in a storm's first or last step above this fraction of its wettest step means that it was truncated.
TRUNCATION_RAIN_FRACTION = 0.1
# Multiplies a target rate, so that a sum of rates that equals it but for rounding does not exceed it.
RATE_TOLERANCE_FACTOR = 1 + 1e-9


def compute_exceedance_rates(return_periods_years: ArrayLike) -> np.ndarray:
    """Return the exceedance rate per year for each return period of the annual maximum series."""
    periods = np.atleast_1d(np.asarray(return_periods_years, float))
    if not ((periods > 1) & np.isfinite(periods)).all():
        raise StormGenError(f"Annual maxima have no {periods.min():g}-year level; give more than 1 year.")
    return -np.log1p(-1 / periods)


def compute_exceedance_probabilities(rates_per_year: ArrayLike) -> np.ndarray:
    """Return the annual exceedance probability for each exceedance rate."""
    return -np.expm1(-np.asarray(rates_per_year))


def compute_return_periods(rates_per_year: ArrayLike) -> np.ndarray:
    """Return the return period of the annual maximum series, in years, for each exceedance rate."""
    return 1 / compute_exceedance_probabilities(rates_per_year)


def compute_return_levels(
    values: np.ndarray, rates: np.ndarray, target_rates: ArrayLike, floor: float = 0.0
) -> np.ndarray:
    """Return, for each target rate, the smallest of `values` whose exceedance rate is at most that rate.

    Each value occurs at the corresponding element of `rates`. The result is `floor` where the total rate of
    all values is at most the target rate.
    """
    descending = np.argsort(-values, kind="stable")
    cumulative_rates = rates[descending].cumsum()
    ranks = np.searchsorted(cumulative_rates, np.asarray(target_rates) * RATE_TOLERANCE_FACTOR, "right")
    return np.concatenate([values[descending], [floor]])[ranks]
