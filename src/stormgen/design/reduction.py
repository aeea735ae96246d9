"""Areal reduction factors, which convert a point depth to the mean depth over a basin."""

from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.runtime import PathLike, read_csv
from stormgen.runtime.units import KM_PER_MILE

KM2_PER_SQUARE_MILE = KM_PER_MILE**2
TP40_MAX_AREA_KM2 = 400 * KM2_PER_SQUARE_MILE
# The reduction, 1 - factor, that each curve approaches over a large area, by duration in hours.
_TP40_MAX_REDUCTIONS = {
    0.5: 0.48,
    1: 0.35,
    3: 0.22,
    6: 0.17,
    24: 0.09,
    48: 0.068,
    96: 0.055,
    168: 0.049,
    240: 0.044,
}
_TP40_DECAY_PER_SQUARE_MILE = 0.015


def compute_reduction_factors(
    reduction: PathLike | pd.DataFrame, area_km2: float, hours: ArrayLike, years: float = 100
) -> np.ndarray:
    """Return the ratio of basin depth to point depth for each duration in `hours`.

    `reduction` is "none"; "tp40", the US Weather Bureau's TP-40 and TP-49 curves as HEC-HMS applies them;
    "tp40-extended", the same beyond their limit of 400 square miles; or a table or CSV file of `hours` and
    `factor`, with `area_km2` if it covers several areas. The areal table of `frequency` is accepted
    unchanged, and read at the return period `years`. A duration or return period beyond a curve takes the
    factor of the nearer end. An area beyond it is an error.
    """
    durations_h = np.atleast_1d(np.asarray(hours, float))
    if isinstance(reduction, pd.DataFrame):
        return _interpolate_table(reduction, "The table of reduction factors", area_km2, durations_h, years)
    match str(reduction).lower().replace("-", ""):
        case "none":
            return np.ones_like(durations_h)
        case "tp40" if area_km2 > TP40_MAX_AREA_KM2:
            raise StormGenError(
                t"The basin is {area_km2:,.0f} km2 and the tp40 curves end at {TP40_MAX_AREA_KM2:,.0f}; set "
                t"{Parameter('reduction')} to a CSV of factors for that area, to tp40-extended or to none."
            )
        case "tp40" | "tp40extended":
            return _compute_tp40_factors(area_km2, durations_h)
    if not Path(reduction).is_file():
        raise StormGenError(
            t"{Parameter('reduction')} is {reduction}; expected tp40, none, or a CSV of hours and factor."
        )
    return _interpolate_table(read_csv(reduction), str(reduction), area_km2, durations_h, years)


def resolve_reduction(
    table: xr.Dataset | None, area_km2: float, reduction: PathLike | pd.DataFrame | None
) -> tuple[float, PathLike | pd.DataFrame]:
    """Return the storm's area and its reduction. Only point depths from a table are reduced by default."""
    is_requested = reduction is not None and str(reduction) != "none"
    if table is not None and (table_area_km2 := table.attrs.get("area_km2", 0)):
        if is_requested:
            raise StormGenError(
                t"{table.attrs['source']} has means over {table_area_km2:,.4g} km2, which must not be "
                t"reduced again; omit {Parameter('reduction')}."
            )
        return table_area_km2, "none"
    if is_requested and not area_km2:
        raise StormGenError(
            t"{Parameter('reduction')} needs an area; supply {Parameter('basin')} or its area."
        )
    if reduction is None:
        return area_km2, "tp40" if area_km2 and table is not None else "none"
    return area_km2, reduction


def get_area_km2(basin: BasinLike | float | None) -> float:
    """Return the total area of `basin`, which may be an area already, or 0 for a point."""
    if basin is None:
        return 0.0
    area_km2 = float(basin) if isinstance(basin, int | float | Real) else as_basin(basin).total_area_km2
    if not 0 < area_km2 < np.inf:
        raise StormGenError(f"The basin area is {area_km2:g} km2; expected an area above zero.")
    return area_km2


def _compute_tp40_factors(area_km2: float, durations_h: np.ndarray) -> np.ndarray:
    log_hours, log_reductions = np.log(list(_TP40_MAX_REDUCTIONS.items())).T
    max_reductions = np.exp(np.interp(np.log(durations_h), log_hours, log_reductions))
    return 1 + max_reductions * np.expm1(-_TP40_DECAY_PER_SQUARE_MILE * area_km2 / KM2_PER_SQUARE_MILE)


def _convert_to_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as floats, with NaN for every cell that is not a number."""
    return table.astype(str).apply(pd.to_numeric, errors="coerce").astype(float)


def _interpolate_return_period(areal_table: pd.DataFrame, source: str, years: float) -> pd.DataFrame:
    """Reduce the areal table of `frequency` to one factor for each area and duration, at `years`.

    The factors of polygons with the same area are averaged.
    """
    curve_columns = ["area_km2", "duration_h"]
    point_columns = [*curve_columns, "return_period_years"]
    areal_table = areal_table.reindex(columns=[*point_columns, "reduction_factor"])
    # A factor is empty where the retained storms do not occur that often.
    values = _convert_to_numbers(areal_table)[areal_table["reduction_factor"].notna()]
    if values.empty or not (values > 0).all(axis=None):
        raise StormGenError(
            t"{source} needs numbers in {', '.join(areal_table)}; "
            t"write it again with {Parameter('areal_out')}."
        )
    rows = []
    mean_values = values.groupby(point_columns, as_index=False).mean()
    for (area_km2, hours), curve in mean_values.groupby(curve_columns):
        factor = np.interp(np.log(years), np.log(curve["return_period_years"]), curve["reduction_factor"])
        # By sampling error a basin's depth can exceed its central cell's, which must not raise a point depth.
        rows.append((area_km2, hours, min(factor, 1.0)))
    return pd.DataFrame(rows, columns=["area_km2", "hours", "factor"])


def _interpolate_table(
    table: pd.DataFrame, source: str, area_km2: float, durations_h: np.ndarray, years: float
) -> np.ndarray:
    """Interpolate a table of factors, linearly in the logarithm of the duration and then in the area."""
    if "reduction_factor" in table:
        table = _interpolate_return_period(table, source, years)
    areas_km2 = table.get("area_km2", area_km2)
    table = _convert_to_numbers(table.reindex(columns=["hours", "factor"]).assign(area_km2=areas_km2))
    is_valid = (
        np.isfinite(table).all(axis=1)
        & (table["hours"] > 0)
        & (table["area_km2"] >= 0)
        & table["factor"].between(0, 1, inclusive="right")
    )
    if table.empty or not is_valid.all() or table.duplicated(["hours", "area_km2"]).any():
        raise StormGenError(
            f"{source} needs columns hours and factor (above 0, up to 1), with one row for each duration."
        )

    factors_by_area = {
        curve_area_km2: np.interp(np.log(durations_h), np.log(curve["hours"]), curve["factor"])
        for curve_area_km2, curve in table.sort_values("hours").groupby("area_km2")
    }
    curve_areas_km2 = list(factors_by_area)
    min_area_km2 = min(curve_areas_km2)
    max_area_km2 = max(curve_areas_km2)
    if not 0.99 * min_area_km2 <= area_km2 <= 1.01 * max_area_km2:
        raise StormGenError(
            f"{source} covers {min_area_km2:g} to {max_area_km2:g} km2, not {area_km2:.5g}; add its area."
        )
    factors_by_duration = np.transpose(list(factors_by_area.values()))
    return np.array([np.interp(area_km2, curve_areas_km2, factors) for factors in factors_by_duration])
