"""The Poisson and generalized Pareto tail of section S8 of the StormGen paper.

An exceedance curve is the rate per year at which each of an ascending array of `levels` is exceeded.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stormgen.extremes.rates import RATE_TOLERANCE_FACTOR, FloatArray

MIN_EXCEEDANCE_COUNT = 10
MIN_THRESHOLD_TO_MEAN_EXCESS = 2 / 3
SHAPE_PRIOR_MEAN = 0.15
SHAPE_PRIOR_STD = 0.15
_POSTERIOR_DRAW_COUNT = 4000


class ParetoTail(NamedTuple):
    """Generalized Pareto parameters, with one element for each fitted curve.

    `threshold` is exceeded `rate` times a year. `threshold` and `scale` have the unit of the levels. A
    positive `shape` is a heavy tail.
    """

    threshold: FloatArray
    rate: FloatArray
    scale: FloatArray
    shape: FloatArray

    def select_first_curve(self) -> ParetoTail:
        return ParetoTail(*(parameter[:1] for parameter in self))

    def compute_levels(self, target_rates: FloatArray) -> FloatArray:
        """Return (curve, target rate): threshold + scale × ((rate / target rate) ^ shape − 1) / shape."""
        threshold, rate, scale, shape = (parameter[:, None] for parameter in self)
        return threshold + scale * special.boxcox(rate / target_rates, shape)


def select_threshold_rate(levels: FloatArray, curve: FloatArray, max_rate: float) -> float:
    """Return the largest exceedance rate, up to `max_rate`, whose threshold excludes negligible events.

    Where few storms reach a basin, the paper's three exceedances a year include the drizzle at their edges,
    and the fit interprets those many small excesses as a heavy tail. A threshold is accepted if it is at
    least `MIN_THRESHOLD_TO_MEAN_EXCESS` times the mean excess over it.
    """
    annual_excess = (curve * np.diff(levels, append=levels[-1]))[::-1].cumsum()[::-1]
    is_rare_enough = curve <= max_rate * RATE_TOLERANCE_FACTOR
    is_high_enough = levels * curve >= MIN_THRESHOLD_TO_MEAN_EXCESS * annual_excess
    threshold_index = np.argmax(is_rare_enough & is_high_enough)
    return max_rate if threshold_index == is_rare_enough.argmax() else float(curve[threshold_index])


def fit_pareto(
    levels: FloatArray, curves: FloatArray, squared_rate_sums: FloatArray, threshold_rate: float
) -> ParetoTail:
    """Fit a tail to each of the exceedance `curves` (curve, level) by L-moments.

    `squared_rate_sums` (curve, level) is the sum over parents of each parent's squared exceedance rate. The
    threshold is the lowest level that is exceeded at most `threshold_rate` times a year.

    The paper names no estimator. L-moments are stable with 15 peaks and accept weighted events directly: the
    mean excess is scale / (1 − shape), and the mean of the smaller of two parents' excesses is
    scale / (2 − shape). Both are integrals of the curve.
    """
    threshold_indices = (curves > threshold_rate * RATE_TOLERANCE_FACTOR).sum(1)
    return fit_pareto_above(levels, curves, threshold_indices, squared_rate_sums)


def fit_pareto_above(
    levels: FloatArray,
    curves: FloatArray,
    threshold_indices: NDArray[np.intp],
    squared_rate_sums: FloatArray | float = 0.0,
) -> ParetoTail:
    """Fit as `fit_pareto` does, above the level at each curve's element of `threshold_indices`.

    Without `squared_rate_sums`, the L-moments include the pairs of excesses that have the same parent.
    """
    curve_indices = np.arange(len(curves))
    is_in_tail = np.arange(len(levels)) >= threshold_indices[:, None]
    level_widths = np.diff(levels, append=levels[-1]) * is_in_tail

    rate = curves[curve_indices, threshold_indices]
    mean_excess = (curves * level_widths).sum(1) / np.maximum(rate, 1e-12)
    pair_curves = curves**2 - squared_rate_sums
    pair_rate = pair_curves[curve_indices, threshold_indices]
    mean_smaller_excess = (pair_curves * level_widths).sum(1) / np.maximum(pair_rate, 1e-12)
    shape = 2 - mean_excess / np.maximum(mean_excess - mean_smaller_excess, 1e-9)
    return ParetoTail(levels[threshold_indices], rate, mean_excess * (1 - shape), shape)


def sample_pareto_posterior(
    levels: FloatArray, curve: FloatArray, threshold: float, peak_count: int, seed: int
) -> tuple[ParetoTail, ParetoTail]:
    """Return the posterior mean tail and posterior draws, for a `curve` of `peak_count` exceedances.

    A few dozen peaks seldom determine the shape, so neither an unconstrained fit nor the bootstrap is
    adequate. The prior is normal for the shape, uniform for the logarithm of the scale, and Jeffreys' for the
    rate. The mean tail has the posterior means of the shape and of the log scale, and the observed rate. It
    does not depend on `seed`.
    """
    bin_rates = -np.diff(curve)
    is_peak = (levels[1:] > threshold) & (bin_rates > 0)
    excesses = levels[1:][is_peak] - threshold
    observed_rate = bin_rates[is_peak].sum()
    peak_weights = bin_rates[is_peak] / observed_rate

    scales = excesses @ peak_weights * np.geomspace(0.15, 4, 160)
    shapes = np.linspace(-0.595, 0.995, 54)
    log_posterior = np.empty((len(shapes), len(scales)))
    for shape_index, shape in enumerate(shapes):
        reduced = 1 + shape * excesses / scales[:, None]
        log_terms = (1 + 1 / shape) * np.log(reduced.clip(1e-12))
        log_likelihood = -peak_count * (np.log(scales) + log_terms @ peak_weights)
        log_prior = -(((shape - SHAPE_PRIOR_MEAN) / SHAPE_PRIOR_STD) ** 2) / 2
        supports_largest_peak = reduced[:, -1] > 0
        log_posterior[shape_index] = np.where(supports_largest_peak, log_likelihood + log_prior, -np.inf)
    posterior = special.softmax(log_posterior)

    mean_scale = np.exp(posterior.sum(0) @ np.log(scales))
    mean_shape = posterior.sum(1) @ shapes
    mean_tail = ParetoTail(*np.array([threshold, observed_rate, mean_scale, mean_shape])[:, None])

    rng = np.random.default_rng(seed)
    grid_indices = rng.choice(posterior.size, _POSTERIOR_DRAW_COUNT, p=posterior.ravel())
    shape_indices, scale_indices = np.divmod(grid_indices, len(scales))
    rates = observed_rate * rng.gamma(peak_count + 0.5, 1 / peak_count, _POSTERIOR_DRAW_COUNT)
    draws = ParetoTail(np.full(len(rates), threshold), rates, scales[scale_indices], shapes[shape_indices])
    return mean_tail, draws
