"""Derive a storm set's occurrence rates for one basin, and check that they justify return periods."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from stormgen.errors import Message, Parameter
from stormgen.extremes.exposure import ALL_YEAR, MIN_RECORD_YEARS
from stormgen.extremes.rates import TRUNCATION_RAIN_FRACTION, compute_exceedance_rates, compute_return_levels
from stormgen.storms.migration import get_member_values, migrate_storm_set
from stormgen.storms.schema import (
    NoRates,
    OccurrenceRates,
    Sampling,
    encode_rate_status,
    get_occurrence_rates,
    get_provenance,
    get_rate_status,
)

MAX_AFFECTED_RATE_FRACTION = 0.1
"""The largest fraction of the occurrence rate that storms with missing or truncated rain may have."""
WHOLE_SET_COORDINATES = (
    "satellite_member",
    "basin_depth_mm",
    "rain_return_period_years",
    "cut_by_window",
    "lower_limit_ratio",
    "upper_limit_ratio",
)
"""Member coordinates that describe only the storm itself, not the group that it represents in a selection."""

_NO_RATES_MESSAGES = {
    NoRates.STRESS_TEST: "stress tests, generated or scaled to a chosen size, have no annual occurrence rate",
    NoRates.UNVALIDATED_MODEL: (
        "generated storms require a model that is shown to reproduce the record; "
        "use scenarios from `frequency` with the method `generated`"
    ),
    NoRates.NOT_ESTIMATED: (
        "the storms have no annual occurrence rates; use a long record, or scenarios from `frequency`"
    ),
}


def assign_basin_rates(series: xr.DataArray) -> xr.DataArray:
    """Return a storm set's basin rainfall (member, time, basin) with the rates that apply to that basin.

    If the set has tile rates, those of the basin's tile replace the pooled ones. The result also has the
    coordinates that `explain_unusable_rates` checks, where they apply: `cut_by_window` and
    `rain_return_period_years`. A selection has neither, since it has rates only if its whole set passed.
    """
    series = migrate_storm_set(series)
    provenance = get_provenance(series)
    is_selection = provenance.sampling is Sampling.SELECTION
    rates = get_occurrence_rates(series)
    if rates is not None and rates.has_tile_rates and "tile" in series.coords:
        series = _assign_tile_rates(series, rates, keep_member_rates=is_selection)
    if is_selection:
        return series.drop_vars(WHOLE_SET_COORDINATES, errors="ignore")
    if "return_period_years" in series.coords:
        series = series.assign_coords(rain_return_period_years=series["return_period_years"].variable)
    if provenance.sampling is Sampling.WINDOWS and not provenance.scaling and "parent" in series.coords:
        series = series.assign_coords(cut_by_window=("member", _find_truncated_storms(series)))
    return series


def _assign_tile_rates(
    series: xr.DataArray, rates: OccurrenceRates, *, keep_member_rates: bool
) -> xr.DataArray:
    """Return `series` with the rates, years and season of its one tile, or marked as pooled if on several."""
    if len(set(get_member_values(series, "tile"))) > 1:
        return series.assign_attrs(encode_rate_status(replace(rates, is_pooled=True)))

    tile_years = float(get_member_values(series, "tile_years")[0])
    rate_name = "tile_rate_per_year" if series.attrs.get("tiles", 1) > 1 else "rate_per_year"
    member_rates = get_member_values(series, rate_name)
    observed_years = tile_years
    season: str | None = ALL_YEAR
    if get_member_values(series, "tile_seasonal")[0]:
        season = None
        if "tile_season" in series.coords:  # Absent before StormGen 0.3.0.
            season = str(get_member_values(series, "tile_season")[0])
            observed_years = float(get_member_values(series, "tile_seasons")[0])
            # Tile rates are per year of observed hours. Convert them to rates per season.
            member_rates = member_rates * series["in_season"].values * tile_years / observed_years

    tile_rates = OccurrenceRates(observed_years, season, rates.reproduces_record)
    series = series.assign_attrs(encode_rate_status(tile_rates))
    return (
        series if keep_member_rates else series.assign_coords(rate_per_year=("member", member_rates.copy()))
    )


def _find_truncated_storms(series: xr.DataArray) -> np.ndarray:
    """Return whether each storm has heavy rain in its last step, or in the first step of a later window."""
    depths_mm = np.nan_to_num(series.values).mean(2)
    threshold_mm = TRUNCATION_RAIN_FRACTION * depths_mm.max(1)
    start_times = pd.Series(get_member_values(series, "history_end"))
    parent_start_times = start_times.groupby(get_member_values(series, "parent")).transform("min")
    is_later_window = (start_times > parent_start_times).to_numpy()
    return (is_later_window & (depths_mm[:, 0] > threshold_mm)) | (depths_mm[:, -1] > threshold_mm)


def explain_unusable_rates(storms: xr.DataArray | xr.Dataset, magnitudes: ArrayLike) -> Message | None:
    """Return the reason that `storms` cannot give return periods of `magnitudes`, or None if they can.

    `storms` has the member coordinates and attributes that `assign_basin_rates` gives. `magnitudes` has one
    value per member, in any unit (basin depth or peak flow, for example), and is NaN where rain is missing.
    The reason is a clause without a full stop.
    """
    rates = get_rate_status(storms)
    # The member coordinates are checked too, because a user's set can combine storms of several producers.
    if np.any(storms.coords.get("stress_test", False)):
        rates = NoRates.STRESS_TEST
    elif np.any(storms.coords.get("origin") == "generated") and not storms.attrs.get("reproduces_record"):
        rates = NoRates.UNVALIDATED_MODEL

    if isinstance(rates, NoRates):
        return Message(_NO_RATES_MESSAGES[rates])
    if not rates.observed_years >= MIN_RECORD_YEARS:
        return Message(
            f"the storms are based on {rates.observed_years:.3g} observed years or seasons, "
            "and five are needed"
        )
    if rates.is_pooled:
        return Message(
            "the storms' rates are pooled with other tiles; use gridded storms from a new `augment` run"
        )
    if rates.season is None:
        return Message(
            "some months are mostly absent from the record, and the storm set does not name its season; "
            "create the set again"
        )
    magnitudes = np.asarray(magnitudes, float)
    return _explain_missing_rain(storms, magnitudes) or _explain_truncation(storms, magnitudes)


def _explain_missing_rain(storms: xr.DataArray | xr.Dataset, magnitudes: np.ndarray) -> Message | None:
    member_rates = storms["rate_per_year"].values
    rates_by_group = {"storms": member_rates}
    if "rain_return_period_years" in storms.coords:
        is_rare = storms["rain_return_period_years"].values >= 10
        rates_by_group["10-year and rarer storms"] = np.where(is_rare, member_rates, 0)
    for group, rates in rates_by_group.items():
        missing_fraction = rates[np.isnan(magnitudes)].sum() / (rates.sum() or 1)
        if missing_fraction > MAX_AFFECTED_RATE_FRACTION:
            return Message(
                t"{missing_fraction:.0%} of the {group} have missing rain; see {Parameter('fill_gaps_h')}"
            )
    return None


def _explain_truncation(storms: xr.DataArray | xr.Dataset, magnitudes: np.ndarray) -> Message | None:
    if "cut_by_window" not in storms.coords:
        return None
    member_rates = storms["rate_per_year"].values
    two_year_level = compute_return_levels(
        np.nan_to_num(magnitudes), member_rates, compute_exceedance_rates(2)
    )
    large_storm_rates = np.where(magnitudes >= two_year_level, member_rates, 0)
    truncated_fraction = large_storm_rates @ storms["cut_by_window"].values / (large_storm_rates.sum() or 1)
    if truncated_fraction > MAX_AFFECTED_RATE_FRACTION:
        return Message(
            t"{truncated_fraction:.0%} of the 2-year and larger events are truncated by the storms' time "
            t"window; create the storms with more {Parameter('hours')}"
        )
    return None
