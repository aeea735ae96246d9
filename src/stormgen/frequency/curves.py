"""The depth-frequency table of a set of weighted storms."""

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.pareto import MIN_EXCEEDANCE_COUNT
from stormgen.extremes.return_curve import (
    CurveOptions,
    ShrunkTailOptions,
    TailOptions,
    TooFewExceedancesError,
    estimate_return_curve,
)
from stormgen.frequency.settings import FrequencySettings
from stormgen.frequency.weighted import WeightedStorms

# The six-hour mean was chosen on Madison. The one-hour mean is a compromise: Madison's optimum is about 0,
# which underestimates Big Thompson's hourly depths. See benchmarks/frequency_subsets.py.
_PRIOR_DURATIONS_H = (1, 6)
_SHAPE_PRIOR_MEANS = (0.05, 0.13)


def return_levels(storms: WeightedStorms, settings: FrequencySettings) -> pd.DataFrame:
    """Estimate the depth and its 90% confidence limits for each return period, without simulation.

    Parameters
    ----------
    storms : WeightedStorms
        Depths in mm, with their occurrence rates. Storms with one parent are resampled together.
    settings : FrequencySettings
        The method, return periods, series, tail and resampling to use.

    Returns
    -------
    pandas.DataFrame
        One row for each return period, with the columns that docs/results.md lists. `depth_mm` is the
        smallest depth whose exceedance rate is at most that of the return period. It is NaN where the storms
        do not occur that often.

    Examples
    --------
    >>> return_levels(result.weighted["", 24], stormgen.FrequencySettings(return_periods=[10, 100]))
    """
    try:
        curve = estimate_return_curve(storms.events, create_curve_options(settings, storms.duration_h))
    except TooFewExceedancesError as error:
        raise StormGenError(
            t"Only {error.exceedance_count} storms exceed a threshold above drizzle, and a tail needs "
            t"{MIN_EXCEEDANCE_COUNT}; give a longer record, or {Parameter('method', 'sst')} with neither "
            t"{Parameter('tail')} nor the at-site comparison of a figure."
        ) from None
    table = pd.DataFrame(
        {
            "return_period_years": settings.return_periods,
            "depth_mm": curve.level,
            "lower_mm": curve.lower,
            "upper_mm": curve.upper,
            "years": storms.years,
            "storms": curve.parent_count,
            "storms_behind": curve.contributing_count,
            "top_storm": curve.top_parent,
            "top_storm_share": curve.top_parent_share,
            "censored_share": curve.censored_share,
            "largest_mm": curve.max_value,
        }
    )
    if settings.method == "generated":
        table["sst_depth_mm"] = curve.empirical_level
    if curve.tail is None:
        return table
    return table.assign(
        threshold_mm=curve.tail.distribution.threshold[0],
        scale_mm=curve.tail.distribution.scale[0],
        shape=curve.tail.distribution.shape[0],
        exceedances_per_year=curve.tail.threshold_rate,
    )


def _compute_shape_prior_mean(duration_h: int | None) -> float:
    """Interpolate `_SHAPE_PRIOR_MEANS` in the logarithm of `duration_h`; None selects the last mean."""
    if duration_h is None:
        return _SHAPE_PRIOR_MEANS[-1]
    log_durations = np.log(_PRIOR_DURATIONS_H)
    log_duration = np.log(duration_h)
    return float(np.interp(log_duration, log_durations, _SHAPE_PRIOR_MEANS))


def create_curve_options(settings: FrequencySettings, duration_h: int | None) -> CurveOptions:
    """Return the statistical model that `settings` select for depths of `duration_h`."""
    tail: TailOptions | ShrunkTailOptions | None = None
    if settings.method == "pot":
        tail = TailOptions(
            settings.exceedances_per_year,
            use_posterior_mean=settings.fit == "prior",
            use_posterior_limits=settings.resample == "storms",
        )
    elif settings.tail == "pareto":
        tail = TailOptions(settings.exceedances_per_year)
    elif settings.method == "generated":
        tail = ShrunkTailOptions(settings.exceedances_per_year, _compute_shape_prior_mean(duration_h))
    return CurveOptions(
        return_periods=settings.return_periods,
        series=settings.series,
        counts=settings.counts,
        resample=settings.resample,
        tail=tail,
        seed=settings.seed,
    )
