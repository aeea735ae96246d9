"""Flood frequency curves from storms that each have an annual occurrence rate."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.extremes.events import WeightedEvents
from stormgen.extremes.pooling import pool_tables
from stormgen.extremes.rates import (
    DEFAULT_RETURN_PERIODS,
    compute_exceedance_probabilities,
    compute_exceedance_rates,
    compute_return_levels,
)
from stormgen.extremes.return_curve import CurveOptions, estimate_return_curve
from stormgen.flood.occurrence_rates import compute_effective_rates
from stormgen.storms.schema import get_season

_CURVE_COLUMNS = (
    ("peak_m3s", "lower_m3s", "upper_m3s"),
    ("peak_without_m3s", "lower_without_m3s", "upper_without_m3s"),
)


def compute_resolved_levels(values: np.ndarray, rates: np.ndarray, target_rates: np.ndarray) -> np.ndarray:
    """Return the level of `values` at each target rate, without extrapolation. Zero-rate storms are ignored.

    The level is NaN if the largest storm alone is more frequent than the target, or if all storms together
    are less frequent. Of storms that tie for largest, as at the crest of a full pond or downstream of a pond
    that releases nothing, the rarest counts.
    """
    has_rate = rates > 0
    values = values[has_rate]
    rates = rates[has_rate]
    min_resolved_rate = rates[values == values.max()].min(initial=np.inf)
    levels = compute_return_levels(values, rates, target_rates, np.nan)
    return np.where(target_rates >= min_resolved_rate, levels, np.nan)


def flood_frequency(
    floods: xr.Dataset, years: Sequence[float] = DEFAULT_RETURN_PERIODS, *, bounds: bool = True, seed: int = 0
) -> pd.DataFrame:
    """Compute annual-maximum peak flows by return period, with and without the project.

    Storms are ranked by each peak flow in turn, never by rainfall. The 90% confidence limits are computed
    like those of rainfall: by resampling parent storms, and allowing for a storm larger than any in the
    record. They exclude hydrologic model error. With `bounds`, the curves of a satellite record's members are
    pooled.

    Parameters
    ----------
    floods : xarray.Dataset
        The result of `route_flood`.
    years : sequence of float
        The return periods, in years. Each must exceed 1.
    bounds : bool
        Whether to compute confidence limits.
    seed : int
        The random seed of the resampling.

    Returns
    -------
    pandas.DataFrame
        One row per `return_period_years`, with `peak_m3s` (m³/s; NaN if the period is unresolved),
        `observed_years`, `storms`, and `season`, the days of the year that the curve applies to. With
        `bounds` it also has `lower_m3s`, `upper_m3s`, `parents` (the number of contributing parent storms)
        and `top_parent_share` (the largest parent's share of the exceedance rate). If the model has a
        project, `peak_without_m3s`, `lower_without_m3s` and `upper_without_m3s` give the curve without it.

    Raises
    ------
    StormGenError
        If the storms have no occurrence rates, or the rates do not justify return periods.

    Examples
    --------
    >>> floods = stormgen.route_flood(stormgen.open_rain("scenarios.nc"), "model.toml")
    >>> stormgen.flood_frequency(floods, [10, 100])[["return_period_years", "peak_m3s"]]
    """
    curve_columns = [columns for columns in _CURVE_COLUMNS if columns[0] in floods]
    if bounds and "satellite_member" in floods.coords:
        tables = [flood_frequency(member, years, seed=seed) for member in _split_satellite_members(floods)]
        return pool_tables(tables, curve_columns)

    rates = compute_effective_rates(floods)
    target_rates = compute_exceedance_rates(years)
    observed_years = floods.attrs["observed_years"]
    parents = floods.coords.get("parent", floods["member"]).values.astype(str)
    table = pd.DataFrame({"return_period_years": years})
    contribution_columns = {}
    for peak_column, lower_column, upper_column in curve_columns:
        peaks_m3s = np.nan_to_num(floods[peak_column].values)
        levels_m3s = compute_resolved_levels(peaks_m3s, rates, target_rates)
        table[peak_column] = levels_m3s
        if not bounds:
            continue
        events = WeightedEvents(
            peaks_m3s.astype(np.float32)[:, None], rates, np.ones(1), parents, observed_years
        )
        curve = estimate_return_curve(events, CurveOptions(return_periods=tuple(years), seed=seed))
        table[lower_column] = np.minimum(levels_m3s, curve.lower)
        table[upper_column] = np.maximum(levels_m3s, curve.upper)
        if "lower_limit_ratio" in floods.coords:
            lower_m3s, upper_m3s = _propagate_rain_limits(floods, peaks_m3s, rates, target_rates)
            table[lower_column] = table[lower_column].clip(upper=lower_m3s)
            table[upper_column] = table[upper_column].clip(lower=upper_m3s)
        if peak_column == "peak_m3s":
            is_unresolved = np.isnan(levels_m3s)
            contribution_columns = {
                "parents": np.where(is_unresolved, 0, curve.contributing_count),
                "top_parent_share": np.where(is_unresolved, np.nan, curve.top_parent_share),
            }
    if "upper_without_m3s" in table and not (floods["peak_m3s"] > 1.001 * floods["peak_without_m3s"]).any():
        # Overtopping steepens the curve, but cannot raise it above the curve without the pond.
        table["upper_m3s"] = table["upper_m3s"].clip(table["peak_m3s"], table["upper_without_m3s"])
    return table.assign(
        **contribution_columns,
        observed_years=observed_years,
        storms=np.count_nonzero(rates),
        season=get_season(floods),
    )


def _propagate_rain_limits(
    floods: xr.Dataset, peaks_m3s: np.ndarray, rates: np.ndarray, target_rates: np.ndarray
) -> list[np.ndarray]:
    """Return the peak flows that are as rare as the lower and upper confidence limits of the rain.

    Variants all follow one fitted tail, so resampling their parents omits the uncertainty of that fit.
    """
    depths_mm = floods["basin_depth_mm"].values
    limits_m3s = []
    for ratio_name in ("lower_limit_ratio", "upper_limit_ratio"):
        limits_mm = compute_return_levels(depths_mm * floods[ratio_name].values, rates, target_rates)
        limits_m3s.append(compute_return_levels(peaks_m3s, rates, (depths_mm > limits_mm[:, None]) @ rates))
    return limits_m3s


def _split_satellite_members(floods: xr.Dataset) -> list[xr.Dataset]:
    """Return the floods of each satellite member, with the rates that the member has on its own."""
    members = [member.drop_vars("satellite_member") for _, member in floods.groupby("satellite_member")]
    return [member.assign_coords(rate_per_year=member["rate_per_year"] * len(members)) for member in members]


def compute_pond_frequency(
    floods: xr.Dataset, years: Sequence[float] = DEFAULT_RETURN_PERIODS
) -> pd.DataFrame:
    """Return each pond's storage and stage by return period, and its annual probability of overtopping."""
    rates = compute_effective_rates(floods)
    target_rates = compute_exceedance_rates(years)
    tables = []
    for name in floods["pond"].values:
        pond = floods.sel(pond=name)
        overtopping_rate = rates[pond["pond_overtopped"].values == 1].sum()
        columns = {
            "pond": name,
            "return_period_years": years,
            "storage_m3": compute_resolved_levels(pond["pond_storage_m3"].values, rates, target_rates),
            "stage_m": compute_resolved_levels(pond["pond_stage_m"].values, rates, target_rates),
            "spill_chance": compute_exceedance_probabilities(overtopping_rate).item(),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True).assign(season=get_season(floods))
