"""A generalized Pareto tail whose shape is shrunk towards a prior, for the pooled curve of transposed storms.

The settings were chosen on five-year subsets of the Madison record; see benchmarks/frequency_subsets.py.
"""

import numpy as np

from stormgen.extremes.pareto import ParetoTail, fit_pareto_above, select_threshold_rate
from stormgen.extremes.rates import RATE_TOLERANCE_FACTOR, FloatArray

EFFECTIVE_PARENT_COUNT = 25
SHAPE_PRIOR_STD = 0.1
_SHAPE_RANGE = (-1, 0.9)  # The mean excess is infinite from a shape of 1.


def count_effective_parents(parent_rates: FloatArray) -> FloatArray:
    """Return Kish's effective sample size at each level of the exceedance rates (parent, level)."""
    squared_sums = np.einsum("pl,pl->l", parent_rates, parent_rates)
    return parent_rates.sum(0) ** 2 / squared_sums.clip(min=1e-300)


def select_threshold_index(levels: FloatArray, parent_rates: FloatArray, max_rate: float) -> int:
    """Return the index of the highest level that `EFFECTIVE_PARENT_COUNT` parents exceed.

    The threshold therefore rises with the length of the record and the size of the domain. It is never below
    that of `select_threshold_rate`, which excludes drizzle and rates over `max_rate`.
    """
    curve = parent_rates.sum(0)
    threshold_rate = select_threshold_rate(levels, curve, max_rate)
    min_index = np.count_nonzero(curve > threshold_rate * RATE_TOLERANCE_FACTOR)
    is_well_sampled = count_effective_parents(parent_rates) * RATE_TOLERANCE_FACTOR >= EFFECTIVE_PARENT_COUNT
    return int(np.flatnonzero(is_well_sampled).max(initial=min_index))


def fit_shrunk_pareto(
    levels: FloatArray,
    curves: FloatArray,
    threshold_index: int,
    effective_count: float,
    shape_prior_mean: float,
    seed: int,
) -> ParetoTail:
    """Fit a tail that preserves the rate and mean excess of each of `curves` (1 + resample, level).

    The shape is the precision-weighted mean of the prior and the L-moment estimate, whose variance is about
    1 / `effective_count`. Each resample draws its own prior mean, so that the spread of the fits includes the
    uncertainty of the prior.
    """
    free_tail = fit_pareto_above(
        levels[threshold_index:], curves[:, threshold_index:], np.zeros(len(curves), np.intp)
    )
    mean_excess = free_tail.scale / (1 - free_tail.shape)
    prior_shapes = np.random.default_rng([seed, 2]).normal(shape_prior_mean, SHAPE_PRIOR_STD, len(curves))
    prior_shapes[0] = shape_prior_mean
    prior_weight = 1 / (1 + effective_count * SHAPE_PRIOR_STD**2)
    shape = prior_weight * prior_shapes + (1 - prior_weight) * free_tail.shape.clip(*_SHAPE_RANGE)
    return free_tail._replace(scale=mean_excess * (1 - shape), shape=shape)
