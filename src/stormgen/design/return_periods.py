"""The return periods of a storm's wettest periods, according to a depth-duration-frequency table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from stormgen.design.atlas14 import convert_return_period, interpolate_point_depths
from stormgen.design.ddf_files import read_ddf
from stormgen.design.reduction import compute_reduction_factors, get_area_km2, resolve_reduction
from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.scaling import DEFAULT_PERCENT_PER_DEGREE, compute_warming_factor
from stormgen.plurals import format_count
from stormgen.rainfall import Basin, basin_rain
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.rainfall.record import HOUR, infer_time_step
from stormgen.runtime import PathLike

DEFAULT_DURATIONS_H = (1, 2, 3, 6, 12)
_DEPTH_TOLERANCE = 1e-5  # Relative; allows for float32 rounding.
_MAX_YEARS = 1e9


def compute_depth_return_periods(
    storms: xr.DataArray,
    ddf: PathLike | xr.Dataset,
    basin: BasinLike | float | None = None,
    *,
    hours: Sequence[float] = DEFAULT_DURATIONS_H,
    reduction: PathLike | pd.DataFrame | None = None,
    series: str | None = None,
    warming_c: float = 0.0,
    percent_per_degree: float = DEFAULT_PERCENT_PER_DEGREE,
) -> pd.DataFrame:
    """Find the return period of each storm's wettest basin depth at several durations.

    A storm that is scaled to the 100-year depth of a day can hold a far rarer hour. Each basin depth is
    compared with the table's depths after areal reduction, so this inverts `design_storm`.

    Parameters
    ----------
    storms : xarray.DataArray
        Gridded rain, or basin rain ([member,] time [, basin]) in mm. Sub-basins are weighted by `area_km2`.
    ddf : path or xarray.Dataset
        Any depth-duration-frequency table that `read_ddf` reads, or its result.
    basin : Basin, path, shapely geometry or float, optional
        The basin, which gridded rain requires, or its area in km². By default, the coordinate `area_km2`.
    hours : sequence of float, default (1, 2, 3, 6, 12)
        The durations. Those that are outside the table, longer than the storms, or not a multiple of their
        time step are omitted.
    reduction : "tp40", "tp40-extended", "none", path or pandas.DataFrame, optional
        The areal reduction factors, as in `design_storm`.
    series : {"annual", "partial"}, optional
        The series that the return periods refer to. By default it is the table's.
    warming_c : float, default 0
        The climate warming, in °C, for which the table's depths are increased.
    percent_per_degree : float, default 7
        The compounding increase in depth for each degree of warming.

    Returns
    -------
    pandas.DataFrame
        A row for each `member` and `duration_h`, with the basin's `depth_mm`, the `reduction_factor`, their
        quotient `point_depth_mm`, and `return_period_years`. `table_range` is "within"; "above", where the
        return period is extrapolated log-log from the table's two rarest; or "below", where it is the table's
        shortest, an upper bound. A member with missing rain has NaN and "".

    Raises
    ------
    StormGenError
        If no duration can be checked, or the table has fewer than two return periods.

    Examples
    --------
    >>> storms = stormgen.open_rain("scaled.nc")
    >>> checks = stormgen.compute_depth_return_periods(storms, "atlas14.csv", "basin.shp")
    >>> checks.pivot(index="member", columns="duration_h", values="return_period_years")
    """
    table = ddf if isinstance(ddf, xr.Dataset) else read_ddf(ddf)
    if series not in (None, "annual", "partial"):
        raise StormGenError(t"{Parameter('series')} is {series}; expected annual or partial.")
    known_depths = table["depth_mm"].dropna("years", how="all").dropna("hours")
    table_years = known_depths["years"].values
    if len(table_years) < 2:
        raise StormGenError(f"{table.attrs['source']} has one return period; give a table with two or more.")
    basin_depths, area_km2 = _compute_basin_depths(storms, basin)
    area_km2, reduction = resolve_reduction(table, area_km2, reduction)
    step = infer_time_step(
        storms["time"].values, storms["step"].values[()] if "step" in storms.coords else None
    )
    step_count_by_hours = _count_duration_steps(hours, step / HOUR, basin_depths.sizes["time"], known_depths)
    warming_factor = compute_warming_factor(warming_c, percent_per_degree)

    frames = []
    for duration_h, step_count in step_count_by_hours.items():
        depths_mm = sliding_window_view(basin_depths.values, step_count, axis=1).sum(2).max(1)
        point_curve_mm = np.concatenate(
            [interpolate_point_depths(table, years, duration_h) for years in table_years]
        )
        factor_curve = np.concatenate(
            [compute_reduction_factors(reduction, area_km2, duration_h, years) for years in table_years]
        )
        curve_mm = np.maximum.accumulate(point_curve_mm * factor_curve * warming_factor)
        return_periods = _invert_curve(depths_mm, curve_mm, table_years)
        factors = np.interp(depths_mm, curve_mm, factor_curve)
        if series not in (None, table.attrs["series"]):
            return_periods = np.array(
                [convert_return_period(years, to_annual=series == "annual") for years in return_periods]
            )
        is_below = depths_mm < curve_mm[0] * (1 - _DEPTH_TOLERANCE)
        is_above = depths_mm > curve_mm[-1] * (1 + _DEPTH_TOLERANCE)
        columns = {
            "member": basin_depths["member"].values,
            "duration_h": duration_h,
            "depth_mm": depths_mm,
            "reduction_factor": factors,
            "point_depth_mm": depths_mm / factors,
            "return_period_years": return_periods,
            "table_range": np.select(
                [np.isnan(depths_mm), is_below, is_above], ["", "below", "above"], "within"
            ),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def _compute_basin_depths(
    storms: xr.DataArray, basin: BasinLike | float | None
) -> tuple[xr.DataArray, float]:
    """Return the depths (member, time) over the whole basin, and its area in km², which is 0 for a point."""
    if set(storms.dims) - {"member", "time", "basin"}:
        if basin is None or isinstance(basin, int | float):
            raise StormGenError(
                t"Gridded storms are averaged over polygons; give them as {Parameter('basin')}."
            )
        polygons = as_basin(basin)
        basin = Basin((shapely.union_all(polygons.shapes),), polygons.crs, label=polygons.label)
        storms = basin_rain(storms, basin)
    areas_km2 = storms.coords.get("area_km2", xr.DataArray(0.0))
    if "basin" in storms.dims:
        if storms.sizes["basin"] > 1 and areas_km2.dims != ("basin",):
            raise StormGenError("The sub-basins have no areas; give the mean rain over the whole basin.")
        weights = areas_km2 / areas_km2.sum() if storms.sizes["basin"] > 1 else 1
        storms = (storms * weights).sum("basin", skipna=False)
    if "member" not in storms.dims:
        storms = storms.expand_dims("member")
    area_km2 = float(areas_km2.sum()) if basin is None else get_area_km2(basin)
    return storms.transpose("member", "time"), area_km2


def _count_duration_steps(
    hours: Sequence[float], step_hours: float, storm_step_count: int, table_depths: xr.DataArray
) -> dict[float, int]:
    """Return the number of steps in each of the durations that both the storms and the table resolve."""
    min_hours, max_hours = table_depths["hours"].values[[0, -1]]
    step_count_by_hours = {}
    for duration_h in np.unique(hours).tolist():
        if min_hours * (1 - 1e-9) <= duration_h <= max_hours:
            step_count = round(duration_h / step_hours)
            if 1 <= step_count <= storm_step_count and np.isclose(step_count * step_hours, duration_h):
                step_count_by_hours[duration_h] = step_count
    if not step_count_by_hours:
        raise StormGenError(
            t"The table covers {min_hours:.4g} to {max_hours:g} hours, and the storms have "
            t"{format_count(storm_step_count, 'step')} of {step_hours:.4g} hours; "
            t"give {Parameter('hours')} that both resolve."
        )
    return step_count_by_hours


def _invert_curve(depths_mm: np.ndarray, curve_mm: np.ndarray, curve_years: np.ndarray) -> np.ndarray:
    """Return the return periods of `depths_mm`, log-log, extrapolating only above the curve."""
    log_depths = np.log(depths_mm.clip(curve_mm[0]))
    log_curve, log_years = np.log(curve_mm), np.log(curve_years)
    slope = (log_years[-1] - log_years[-2]) / max(log_curve[-1] - log_curve[-2], 1e-9)
    log_periods = np.interp(log_depths, log_curve, log_years) + slope * (log_depths - log_curve[-1]).clip(0)
    return np.exp(log_periods.clip(max=np.log(_MAX_YEARS)))
