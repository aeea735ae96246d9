"""Warnings about a frequency analysis that a reviewing engineer should see."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from stormgen.errors import MessageLike, Parameter
from stormgen.extremes.exposure import ALL_YEAR
from stormgen.frequency.settings import FrequencySettings
from stormgen.frequency.storm_rates import TargetResult
from stormgen.runtime.mapped_arrays import iterate_row_blocks

MAX_CLIMATE_RATIO = 1.2
_CLIMATE_STANDARD_ERRORS = 2.5
_MIN_BASIN_COVERAGE = 0.5
_MAX_TOP_STORM_SHARE = 0.5
_MAX_CENSORED_SHARE = 0.1
_MIN_SST_DEPTH_FRACTION = 0.8


def collect_warnings(
    table: pd.DataFrame,
    basin_results: Mapping[str, TargetResult],
    settings: FrequencySettings,
    *,
    interpolated_fraction: float,
    out_of_season_hours: int,
) -> Iterator[MessageLike]:
    """Yield each warning once for all basins of the depth-duration-frequency `table`."""
    for season in sorted(set(table["season"]) - {ALL_YEAR}):
        yield f"The curve is {season}; it does not apply to other days."
    if out_of_season_hours:
        yield f"{out_of_season_hours:,} hours were excluded: their time of year is observed in too few years."
    if interpolated_fraction:
        yield f"{100 * interpolated_fraction:.2g}% of the rain's values were in short gaps, and interpolated."
    interval_factors = table.groupby("duration_h")["fixed_interval_factor"].first()
    if (interval_factors != 1).any():
        factors_text = ", ".join(f"{factor:.3f} at {hours} h" for hours, factor in interval_factors.items())
        cause = "steps over an hour"
        if daily_fraction := next(iter(basin_results.values())).daily_fraction:
            cause += f", and for evenly spread daily totals in {daily_fraction:.0%} of the years"
        yield f"Depths include a fixed-interval correction for {cause}: {factors_text}."
    if settings.method == "pot" or settings.tail == "pareto":
        tail_rate = table["exceedances_per_year"].min()
        if tail_rate < settings.exceedances_per_year:
            yield f"The tail's threshold was raised above drizzle, to as few as {tail_rate:.2g} peaks a year."

    for is_affected, problem in _check_depths(table, basin_results):
        if is_affected.any():
            periods = _format_periods(table["return_period_years"][is_affected])
            yield t"Depths at {periods} years {problem}."

    for result in basin_results.values():
        climate_ratio = _detect_climate_ratio(result)
        if climate_ratio is not None:
            yield (
                t"A basin receives {climate_ratio:.2f} times the domain's mean rain, and transposition "
                t"assumes one climate; consider a smaller domain or {Parameter('rescale')}."
            )
            break


def _check_depths(
    table: pd.DataFrame, basin_results: Mapping[str, TargetResult]
) -> Iterator[tuple[pd.Series, MessageLike]]:
    """Yield a mask of the rows of `table` that have each problem, and the description of that problem."""
    depths_mm = table["depth_mm"]
    # A few similar peaks fit as a tail with a low upper bound. The confidence limits are then widened to
    # contain the estimate, so it equals the lower limit.
    is_at_site_tail = (table["method"] == "pot") & (depths_mm > table.get("threshold_mm", np.inf))
    yield (
        is_at_site_tail & (depths_mm == table["lower_mm"]),
        t"equal their lower confidence limit, and may be far too low; "
        t"use {Parameter('fit', 'prior')} or {Parameter('method', 'sst')}",
    )
    yield (
        table["duration_adjustment_mm"] > 0.01 * depths_mm,
        "were raised by over 1% for some duration, to be consistent with the other durations",
    )
    yield (
        table["top_storm_share"] > _MAX_TOP_STORM_SHARE,
        "depend mostly on one storm; check that it is real rain",
    )
    yield (
        depths_mm < _MIN_SST_DEPTH_FRACTION * table.get("sst_depth_mm", 0),
        t"are over {1 - _MIN_SST_DEPTH_FRACTION:.0%} below those of {Parameter('method', 'sst')}, because a "
        t"few storms far exceed the rest, and the fitted tail gives them less weight",
    )
    yield table["censored_share"] > _MAX_CENSORED_SHARE, "depend on storms censored by gaps, and may be low"
    max_omitted_mm = [
        basin_results[name].max_omitted_mm[duration]
        for name, duration in zip(table["basin"], table["duration_h"], strict=True)
    ]
    yield depths_mm < max_omitted_mm, "are below storms that were omitted, and may be low; retain more storms"
    yield depths_mm.isna(), "are empty: the retained storms do not occur that often"
    yield depths_mm == table["largest_mm"], "equal the largest transposed depth, and may be low"


def _format_periods(periods_years: pd.Series) -> str:
    *leading, last = (f"{years:g}" for years in np.unique(periods_years))
    return f"{', '.join(leading)} and {last}" if leading else last


def _detect_climate_ratio(result: TargetResult) -> float | None:
    """Return the basin's mean rain over the domain's, after rescaling, if it differs significantly from 1."""
    placements = result.target.placements
    coverage = result.position_coverage
    rain_mm = result.total_rain_mm
    basin_position = np.ravel_multi_index(placements.actual_position, placements.factor.shape)
    if coverage[basin_position] < _MIN_BASIN_COVERAGE or not rain_mm[basin_position] > 0:
        return None
    ratio = float(rain_mm[basin_position] / coverage[basin_position] / (rain_mm.sum() / coverage.sum()))

    # The relative standard error of a compound Poisson sum of storms, in an average position.
    longest_duration = max(result.weighted)
    depths_mm = result.weighted[longest_duration].depth_mm
    total_variance = sum(np.einsum("ij,ij->i", rows, rows).sum() for _, rows in iterate_row_blocks(depths_mm))
    relative_error = np.sqrt(total_variance) * np.sqrt(depths_mm.shape[1]) / rain_mm.sum()
    tolerance = max(np.log(MAX_CLIMATE_RATIO), _CLIMATE_STANDARD_ERRORS * relative_error)
    return ratio if abs(np.log(ratio)) > tolerance else None
