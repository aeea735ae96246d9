"""`storms.csv`: each exported storm's file, parent, weight and return period."""

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.extremes.exposure import ALL_YEAR
from stormgen.extremes.rates import compute_return_periods
from stormgen.storms.rates import assign_basin_rates, explain_unusable_rates
from stormgen.storms.schema import get_occurrence_rates

_LEADING_COLUMNS = [
    "file",
    "start",
    "end",
    "origin",
    "parent",
    "weight",
    "rate_per_year",
    "return_period_years",
    "return_period_of",
    "basin_depth_mm",
    "exported_depth_mm",
    "missing_steps",
]
_WARMED_COLUMNS = ["basin_depth_mm", "exported_depth_mm", "depth_mm", "peak_mm_h", "wet_mean_mm_h"]
_INTERNAL_COLUMNS = ["member_index", "start_index", "stop_index", "x_offset", "y_offset"]


def assign_return_periods(table: pd.DataFrame, series: xr.DataArray | None) -> pd.DataFrame:
    """Add the return period of each storm's peak flow, if `flood` selected it, or else of its basin depth.

    `table` lists all storms of the set, and `series` is their rain (member, time, basin). A set must pass
    the same checks as in `flood`; a selection has rates only if its set passed them. Otherwise, `table` is
    returned unchanged.
    """
    if "rate_per_year" not in table or not (table["rate_per_year"] >= 0).all():
        return table
    # Part of a set lacks the rates of the other storms.
    is_complete_set = "weight" not in table or np.isclose(table["weight"].sum(), 1, atol=1e-3)
    if not is_complete_set:
        return table
    if "peak_m3s" in table:
        return _rank_storms(table, table["peak_m3s"], "peak flow")
    # A selection is stratified by flow, so its rates do not apply to depths.
    if series is None or "member" not in series.dims or "source_member" in table:
        return table

    series = assign_basin_rates(series)
    rates = get_occurrence_rates(series)
    if rates is None or explain_unusable_rates(series, table["basin_depth_mm"]) is not None:
        return table
    table = table.assign(
        rate_per_year=series["rate_per_year"].values, observed_years=rates.observed_years, season=rates.season
    )
    return _rank_storms(table, table["basin_depth_mm"], "basin depth")


def _rank_storms(table: pd.DataFrame, magnitudes: pd.Series, quantity_name: str) -> pd.DataFrame:
    """Add each storm's return period, from the total rate of the storms with at least its magnitude."""
    if "season" in table and (table["season"].dropna() != ALL_YEAR).any():
        quantity_name = f"seasonal {quantity_name}"
    # As in `flood`, the rate of storms with missing rain is redistributed over the other storms.
    rates = table["rate_per_year"]
    rates = rates * rates.sum() / rates[magnitudes.notna()].sum()
    exceedance_rate_by_magnitude = rates.groupby(magnitudes).sum().iloc[::-1].cumsum()
    exceedance_rates = magnitudes.map(exceedance_rate_by_magnitude)
    return_periods_years = compute_return_periods(exceedance_rates.where(exceedance_rates > 0).to_numpy())
    return table.assign(
        return_period_years=return_periods_years.round(2),
        return_period_of=np.where(return_periods_years > 0, quantity_name, ""),
    )


def apply_warming(listing: pd.DataFrame, warming_c: float, warming_factor: float) -> pd.DataFrame:
    """Return `listing` with the depths of the warmed storms. Results of routing are unchanged."""
    if not warming_c:
        return listing
    depths = listing.filter(_WARMED_COLUMNS) * warming_factor
    return listing.assign(**depths, warming_c=warming_c, warming_factor=warming_factor)


def format_listing(table: pd.DataFrame, rain: xr.DataArray) -> pd.DataFrame:
    """Return the columns that every export has, followed by the other non-empty columns of `table`."""
    table = table.drop(columns=_INTERNAL_COLUMNS, errors="ignore").dropna(axis=1, how="all")
    for name in ("observed_years", "design_years"):
        if name in rain.attrs and name not in table:
            table[name] = rain.attrs[name]
    if "return_period_years" in table and "return_period_of" not in table:  # Assigned by `frequency`.
        quantity_name = "seasonal basin depth" if rain.attrs.get("seasonal") else "basin depth"
        table["return_period_of"] = np.where(table["return_period_years"] > 0, quantity_name, "")
    other_columns = table.columns.drop(_LEADING_COLUMNS, errors="ignore")
    table = table.reindex(columns=[*_LEADING_COLUMNS, *other_columns])
    return table.round({"basin_depth_mm": 4, "exported_depth_mm": 4})
