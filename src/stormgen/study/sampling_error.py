"""The Monte Carlo standard error of a statistic of routed storms: how much it varies with the seed."""

from collections.abc import Callable
from statistics import fmean

import numpy as np
import xarray as xr

from stormgen.errors import StormGenError

REPLICATES_PER_RATE_FACTOR = 6
BOOTSTRAP_REPLICATE_COUNT = 400
_FAY_PERTURBATION = 0.7
# A return level rests on few storms, so its variance is averaged over neighbouring return periods.
_RATE_FACTORS = (0.6, 0.8, 1, 1.25, 1.6)


def estimate_stratified_error(floods: xr.Dataset, compute_statistic: Callable[[xr.Dataset], float]) -> float:
    """Return the relative standard error of a statistic of the `floods` of sampled storms, or NaN.

    `scenarios` draws one storm per stratum of depth, so adjacent strata are collapsed into pairs. A replicate
    shifts rate from one storm of every pair to the other (Fay's variant of half-sample replication).
    """
    if "basin_depth_mm" not in floods.coords:  # The storms were not sampled by depth.
        return np.nan
    rates = floods["rate_per_year"].values
    order = np.argsort(-floods["basin_depth_mm"].values)
    pair_indices = order[: len(order) // 2 * 2].reshape(-1, 2)
    first_indices, second_indices = pair_indices.T
    pair_rates = rates[pair_indices]
    transferable_rates = _FAY_PERTURBATION * pair_rates.min(1)
    rng = np.random.default_rng(0)

    def compute_replicate(rate_factor: float) -> float:
        transferred_rates = rng.choice([-1, 1], len(first_indices)) * transferable_rates
        replicate_rates = rates.copy()
        replicate_rates[first_indices] += transferred_rates
        replicate_rates[second_indices] -= transferred_rates
        try:
            return compute_statistic(
                floods.assign_coords(rate_per_year=("member", rate_factor * replicate_rates))
            )
        except StormGenError:  # The return period is at the limit of what the storms resolve.
            return np.nan

    variances = []
    for rate_factor in _RATE_FACTORS:
        values = [compute_replicate(rate_factor) for _ in range(REPLICATES_PER_RATE_FACTOR)]
        spread = _compute_relative_spread(np.array(values))
        if spread >= 0:
            variances.append(spread**2)
    return fmean(variances) ** 0.5 / _FAY_PERTURBATION if variances else np.nan


def estimate_median_error(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the relative bootstrap standard error of the weighted median of independent storms, or NaN."""
    if len(values) < 2:
        return np.nan
    indices = np.random.default_rng(0).integers(len(values), size=(BOOTSTRAP_REPLICATE_COUNT, len(values)))
    samples = values[indices]
    sample_weights = weights[indices]
    medians = np.quantile(samples, 0.5, 1, method="inverted_cdf", weights=sample_weights)
    return _compute_relative_spread(medians)


def _compute_relative_spread(values: np.ndarray) -> float:
    mean = values.mean()
    return float(values.std(ddof=1) / mean) if mean > 0 else np.nan
