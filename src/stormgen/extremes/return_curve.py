"""Return levels with 90% confidence limits, from weighted events.

The exceedance rate of a level is the sum of the rates of all (event, position) pairs above it. No years are
simulated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stormgen.errors import StormGenError
from stormgen.extremes.bootstrap import (
    BOOTSTRAP_LOWER_QUANTILE,
    RESAMPLE_COUNT,
    compute_percentile_limits,
    draw_bayesian_weights,
    draw_cluster_weights,
    draw_unobserved_event,
)
from stormgen.extremes.events import WeightedEvents
from stormgen.extremes.exposure import require_record_years
from stormgen.extremes.pareto import (
    MIN_EXCEEDANCE_COUNT,
    ParetoTail,
    fit_pareto,
    sample_pareto_posterior,
    select_threshold_rate,
)
from stormgen.extremes.rates import (
    DEFAULT_RETURN_PERIODS,
    RATE_TOLERANCE_FACTOR,
    FloatArray,
    compute_exceedance_rates,
    compute_return_levels,
    compute_return_periods,
)
from stormgen.extremes.shrunk_tail import count_effective_parents, fit_shrunk_pareto, select_threshold_index


@dataclass(frozen=True)
class TailOptions:
    """How a generalized Pareto tail is fitted.

    `max_rate` is the largest number of threshold exceedances a year. The estimate and the confidence limits
    come from L-moment fits, unless `use_posterior_mean` or `use_posterior_limits` selects the posterior.
    """

    max_rate: float
    use_posterior_mean: bool = False
    use_posterior_limits: bool = False


@dataclass(frozen=True)
class ShrunkTailOptions:
    """Selects the tail of `shrunk_tail`, with at most `max_rate` threshold exceedances a year."""

    max_rate: float
    shape_prior_mean: float


@dataclass(frozen=True)
class CurveOptions:
    """The return periods to estimate, in years, and the statistical model.

    `series` is the annual maximum or the partial duration series, `counts` the distribution of events per
    year, and `resample` the unit of the bootstrap. Without a `tail`, the curve is empirical.
    """

    return_periods: Sequence[float] = DEFAULT_RETURN_PERIODS
    series: Literal["annual", "partial"] = "annual"
    counts: Literal["poisson", "observed"] = "poisson"
    resample: Literal["storms", "years"] = "storms"
    tail: TailOptions | ShrunkTailOptions | None = None
    seed: int = 0


class TailParameters(NamedTuple):
    """The one fitted `distribution`, and the exceedance rate per year that selected its threshold."""

    distribution: ParetoTail
    threshold_rate: float


@dataclass(frozen=True)
class ReturnCurve:
    """Estimates with one element for each return period.

    Attributes
    ----------
    level, lower, upper
        The return level and its 90% confidence limits; NaN where the events do not occur that often.
    empirical_level
        The return level without any fitted tail.
    contributing_count
        The number of parents that reach the level or, in a fitted tail, exceed the threshold.
    top_parent, top_parent_share
        The parent with the largest share of the exceedance rate or, in a fitted tail, of the excess over the
        threshold; and that share.
    censored_share
        The total share of censored parents.
    parent_count, max_value, tail
        The number of parents, the largest value of any event, and the fitted tail if there is one.
    """

    level: FloatArray
    lower: FloatArray
    upper: FloatArray
    empirical_level: FloatArray
    contributing_count: NDArray[np.intp]
    top_parent: NDArray[np.str_]
    top_parent_share: FloatArray
    censored_share: FloatArray
    parent_count: int
    max_value: float
    tail: TailParameters | None


class TooFewExceedancesError(StormGenError):
    """Too few parents exceed the threshold for a tail to be fitted."""

    def __init__(self, exceedance_count: int) -> None:
        super().__init__(
            f"Only {exceedance_count} events exceed the threshold, and a tail needs {MIN_EXCEEDANCE_COUNT}; "
            "give a longer record."
        )
        self.exceedance_count = exceedance_count


def estimate_return_curve(events: WeightedEvents, options: CurveOptions) -> ReturnCurve:
    """Return, for each return period, the lowest level whose exceedance rate is at most the period's."""
    require_record_years(events.years, "The record")
    parents, parent_indices = np.unique(events.parent, return_inverse=True)
    target_rates = compute_target_rates(events, options)
    curves = _ResampledCurves(events, parent_indices, len(parents), options)

    level_indices = np.stack(
        [(curves.rates > rate * RATE_TOLERANCE_FACTOR).sum(1) for rate in target_rates], 1
    )
    resampled_levels = curves.levels[level_indices]
    resampled_levels[0] = _compute_exact_levels(events, curves, level_indices[0], target_rates)
    event_rates = events.compute_event_rates(np.where(resampled_levels[0] > 0, resampled_levels[0], np.inf))
    contributions = np.stack([np.bincount(parent_indices, rates) for rates in event_rates])
    estimates = _compute_estimates_with_limits(resampled_levels)
    empirical_level = estimates[0].copy()

    tail = None
    if isinstance(options.tail, ShrunkTailOptions):
        tail = _fit_shrunk_tail(curves, resampled_levels, target_rates, options.tail, options.seed)
    elif options.tail is not None:
        tail = _fit_tail(curves, resampled_levels, target_rates, options.tail, options.seed)
    if tail is not None:
        estimates[:, tail.is_in_tail] = tail.estimates[:, tail.is_in_tail]
        contributions[tail.is_in_tail] = tail.parent_excess

    level, lower, upper = estimates
    shares = contributions / np.where(level > 0, contributions.sum(1), np.nan)[:, None]
    is_parent_censored = np.zeros(len(parents), bool)
    if events.censored is not None:
        is_parent_censored = np.bincount(parent_indices, events.censored) > 0
    return ReturnCurve(
        level=level,
        lower=lower,
        upper=upper,
        empirical_level=empirical_level,
        contributing_count=(shares > 0).sum(1),
        top_parent=np.where(level > 0, parents[contributions.argmax(1)], ""),
        top_parent_share=shares.max(1),
        censored_share=shares[:, is_parent_censored].sum(1),
        parent_count=len(parents),
        max_value=curves.max_value,
        tail=None if tail is None else tail.parameters,
    )


def compute_target_rates(events: WeightedEvents, options: CurveOptions) -> FloatArray:
    """Return the exceedance rate per year that corresponds to each of `options.return_periods`."""
    frequencies = 1 / np.asarray(options.return_periods, float)
    if options.series == "partial":
        return frequencies
    if options.counts == "poisson":
        return compute_exceedance_rates(options.return_periods)
    rates, probabilities = _tabulate_observed_probabilities(events)
    return np.interp(frequencies, probabilities, rates, right=np.inf)


def convert_rates_to_periods(rates: FloatArray, events: WeightedEvents, options: CurveOptions) -> FloatArray:
    """Return the return period in years for each exceedance rate; the inverse of `compute_target_rates`."""
    if options.series == "partial":
        return 1 / rates
    if options.counts == "poisson":
        return compute_return_periods(rates)
    return 1 / np.interp(rates, *_tabulate_observed_probabilities(events))


def _tabulate_observed_probabilities(events: WeightedEvents) -> tuple[FloatArray, FloatArray]:
    """Return exceedance rates, and their annual exceedance probabilities under the observed annual counts."""
    # If one event exceeds a level with probability p, a year of n events does so with 1 − (1 − p)^n.
    counts = events.count_parents_by_year()
    event_probabilities = np.geomspace(1e-12, 1, 8192)
    annual_probabilities = 1 - ((1 - event_probabilities[:, None]) ** counts).mean(1)
    return counts.mean() * event_probabilities, annual_probabilities


class _ResampledCurves:
    """The exceedance `rates` (curve, level) of a record and its bootstrap resamples, at common `levels`.

    Row 0 is the record. The next `RESAMPLE_COUNT` rows are resamples, for the lower limit. The remaining rows
    are the same resamples with an unobserved event added, for the upper limit. `parent_rates` (parent, level)
    covers only the leading levels, up to `max_value`.
    """

    def __init__(
        self,
        events: WeightedEvents,
        parent_indices: NDArray[np.intp],
        parent_count: int,
        options: CurveOptions,
    ) -> None:
        observed_levels, self.parent_rates = events.compute_group_curves(parent_indices, parent_count)
        self.max_value = observed_levels[-1]
        if options.resample == "storms":
            self._weights = draw_bayesian_weights(parent_count, options.seed)
        else:
            self._weights = _draw_year_weights(events, parent_indices, options.seed)
        self.levels, self._unobserved_rates = draw_unobserved_event(
            observed_levels, self.parent_rates, options.seed
        )
        self.rates = _append_augmented_resamples(self._weights @ self.parent_rates, self._unobserved_rates)

    def compute_squared_rate_sums(self) -> FloatArray:
        """Return an array like `rates`, in which each parent's term is squared before the sum."""
        return _append_augmented_resamples(self._weights**2 @ self.parent_rates**2, self._unobserved_rates**2)

    def compute_parent_excess(self, threshold: float) -> FloatArray:
        """Return each parent's total excess over `threshold`, per year."""
        tail_widths = np.diff(self.levels) * (self.levels[:-1] >= threshold)
        return self.parent_rates @ tail_widths[: self.parent_rates.shape[1]]


def _draw_year_weights(events: WeightedEvents, parent_indices: NDArray[np.intp], seed: int) -> FloatArray:
    """Return bootstrap weights (1 + resample, parent) from resampling whole years."""
    year, year_lengths = events.get_year_assignment()
    weights = np.zeros((1 + RESAMPLE_COUNT, len(year_lengths)))
    weights[:, year_lengths > 0] = draw_cluster_weights(int(np.count_nonzero(year_lengths)), seed)
    weights *= (year_lengths.sum() / (weights @ year_lengths))[:, None]
    _, first_event_indices = np.unique(parent_indices, return_index=True)
    return weights[:, year[first_event_indices]]


def _append_augmented_resamples(curves: FloatArray, added_rates: FloatArray) -> FloatArray:
    """Return `curves` followed by `curves[1:] + added_rates`, zero-padded to the levels of `added_rates`."""
    curve_count, level_count = curves.shape
    combined = np.zeros((curve_count + len(added_rates), added_rates.shape[1]))
    combined[:curve_count, :level_count] = curves
    combined[curve_count:] = combined[1:curve_count]
    combined[curve_count:] += added_rates
    return combined


def _compute_exact_levels(
    events: WeightedEvents, curves: _ResampledCurves, bin_indices: NDArray[np.intp], target_rates: FloatArray
) -> FloatArray:
    """Refine the record's binned return levels, from the (event, position) pairs in each level's bin."""
    exact_levels = np.zeros(len(bin_indices))
    if not bin_indices.any():
        return exact_levels
    lowest_bin_index = bin_indices[bin_indices > 0].min()
    blocks = []
    for _, values, rates in events.iterate_pairs(curves.levels[lowest_bin_index - 1]):
        pair_bins = curves.levels.searchsorted(values)
        is_needed = np.isin(pair_bins, bin_indices)
        blocks.append((pair_bins[is_needed], values[is_needed], rates[is_needed]))
    pair_bins, values, rates = map(np.concatenate, zip(*blocks, strict=True))

    for period_index in np.flatnonzero(bin_indices):
        bin_index = bin_indices[period_index]
        in_bin = pair_bins == bin_index
        remaining_rate = target_rates[period_index] - curves.rates[0, bin_index]
        exact_levels[period_index] = compute_return_levels(
            values[in_bin], rates[in_bin], remaining_rate, floor=values[in_bin].min()
        )
    return exact_levels


def _compute_estimates_with_limits(resampled_levels: FloatArray) -> FloatArray:
    """Return the level, lower limit and upper limit (3, period) from levels (curve, period)."""
    level = np.where(resampled_levels[0] > 0, resampled_levels[0], np.nan)
    lower_resamples, upper_resamples = np.split(resampled_levels[1:], 2)
    lower, upper = compute_percentile_limits(
        level, lower_resamples, upper_resamples, BOOTSTRAP_LOWER_QUANTILE
    )
    return np.array([level, lower, upper])


class _TailFit(NamedTuple):
    """`estimates` (3, period) apply where `is_in_tail`. `parent_excess` is each parent's excess per year."""

    is_in_tail: NDArray[np.bool_]
    estimates: FloatArray
    parent_excess: FloatArray
    parameters: TailParameters


def _fit_tail(
    curves: _ResampledCurves,
    empirical_levels: FloatArray,
    target_rates: FloatArray,
    options: TailOptions,
    seed: int,
) -> _TailFit:
    levels = curves.levels
    observed_curve = curves.rates[0]
    threshold_rate = select_threshold_rate(levels, observed_curve, options.max_rate)
    tail = fit_pareto(levels, curves.rates, curves.compute_squared_rate_sums(), threshold_rate)
    threshold = tail.threshold[0]

    parent_excess = curves.compute_parent_excess(threshold)
    exceedance_count = int(np.count_nonzero(parent_excess))
    if exceedance_count < MIN_EXCEEDANCE_COUNT:
        raise TooFewExceedancesError(exceedance_count)

    is_in_tail = target_rates < tail.rate[:, None]
    resampled_levels = np.where(is_in_tail, tail.compute_levels(target_rates), empirical_levels)
    if options.use_posterior_mean or options.use_posterior_limits:
        mean_tail, draws = sample_pareto_posterior(levels, observed_curve, threshold, exceedance_count, seed)
    if options.use_posterior_mean:
        tail = mean_tail
        resampled_levels[0] = mean_tail.compute_levels(target_rates)[0]
    estimates = _compute_estimates_with_limits(resampled_levels)
    if options.use_posterior_limits:
        drawn_levels = draws.compute_levels(target_rates)
        estimates[1:] = compute_percentile_limits(estimates[0], drawn_levels, drawn_levels)
    parameters = TailParameters(tail.select_first_curve(), threshold_rate)
    return _TailFit(is_in_tail[0], estimates, parent_excess, parameters)


def _fit_shrunk_tail(
    curves: _ResampledCurves,
    empirical_levels: FloatArray,
    target_rates: FloatArray,
    options: ShrunkTailOptions,
    seed: int,
) -> _TailFit | None:
    """Return None if no event exceeds the threshold, as when the largest events are all equal."""
    parent_rates = curves.parent_rates
    threshold_index = select_threshold_index(
        curves.levels[: parent_rates.shape[1]], parent_rates, options.max_rate
    )
    effective_count = count_effective_parents(parent_rates)[threshold_index]
    if not effective_count:
        return None
    tail = fit_shrunk_pareto(
        curves.levels, curves.rates, threshold_index, effective_count, options.shape_prior_mean, seed
    )
    is_in_tail = target_rates < tail.rate[:, None]
    with np.errstate(invalid="ignore"):  # A resample of years can have no exceedances.
        levels = np.where(is_in_tail, tail.compute_levels(target_rates), empirical_levels)
    # The fitted tail already allows for larger events, so only half of the resamples behind the upper limit
    # have the unobserved event.
    lower, upper = compute_percentile_limits(
        levels[0], levels[1 : 1 + RESAMPLE_COUNT], levels[1:], BOOTSTRAP_LOWER_QUANTILE
    )
    return _TailFit(
        is_in_tail[0],
        np.array([levels[0], lower, upper]),
        curves.compute_parent_excess(tail.threshold[0]),
        TailParameters(tail.select_first_curve(), tail.rate[0]),
    )
