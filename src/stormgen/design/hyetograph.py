"""Design hyetographs: a design depth distributed over time."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from stormgen.design.atlas14 import interpolate_point_depths, read_atlas14
from stormgen.design.ddf_files import read_ddf
from stormgen.design.legacy_conversions import estimate_short_durations, get_annual_factor
from stormgen.design.nested import arrange_alternating_blocks, arrange_substep_blocks, compute_nested_depths
from stormgen.design.nrcs import NRCS_DISTRIBUTIONS, interpolate_nrcs_distribution
from stormgen.design.reduction import compute_reduction_factors, get_area_km2, resolve_reduction
from stormgen.design.scaling import check_design_depth
from stormgen.design.temporal import select_temporal_curves
from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.scaling import compute_warming_factor
from stormgen.plurals import format_count
from stormgen.rainfall.polygons import BasinLike
from stormgen.rainfall.record import parse_time
from stormgen.rainfall.step_distribution import STEP_DISTRIBUTION, encode_step_distribution
from stormgen.runtime import PathLike
from stormgen.storms.schema import NoRates, Provenance, StormMethod, encode_provenance, encode_rate_status

PATTERNS = ("nested", *NRCS_DISTRIBUTIONS, "quartile", "uniform")
MAX_DURATION_HOURS = 60 * 24
MIN_STEP_MINUTES = 5
DEFAULT_STEP_MINUTES = 60
_SUBSTEP_MINUTES = (5, 10, 15, 30)


def design_storm(
    atlas14: PathLike | xr.Dataset | None = None,
    years: float = 100,
    hours: float = 24,
    *,
    ddf: PathLike | xr.Dataset | None = None,
    depth_mm: float | None = None,
    step_minutes: int | None = None,
    pattern: str | None = None,
    peak_position: float = 0.5,
    sort_blocks: bool = False,
    hydro35: bool = False,
    temporal: PathLike | None = None,
    quartile: str = "all",
    percent: float = 50,
    all_curves: bool = False,
    bound: str = "mean",
    series: str | None = None,
    basin: BasinLike | float | None = None,
    reduction: PathLike | pd.DataFrame | None = None,
    warming_c: float = 0.0,
    percent_per_degree: float = 7.0,
    start: str = "2000-01-01",
) -> xr.DataArray:
    """Build a design hyetograph from a table or from a depth, at a point or as the mean over a basin.

    This is the only function that applies an areal reduction factor, so its result is never reduced again.

    Parameters
    ----------
    atlas14 : path or xarray.Dataset, optional
        Atlas 14's CSV file for a point, or the result of `read_atlas14`. Give this, `ddf` or `depth_mm`.
    years : float, default 100
        The return period of the depth, in years.
    hours : float, default 24
        The duration, in hours.
    ddf : path or xarray.Dataset, optional
        Any depth-duration-frequency table that `read_ddf` reads, or its result.
    depth_mm : float, optional
        The depth over the whole duration. It needs a `pattern` other than "nested", and is not reduced for
        area unless `reduction` is given.
    step_minutes : int, optional
        The time step, which must be at least 5 minutes and divide the duration. By default it is an hour,
        and a nested or NRCS storm also has the attribute `step_distribution`, from which `route_flood`
        restores shorter steps for small sub-basins.
    pattern : {"nested", "nrcs-i", "nrcs-ia", "nrcs-ii", "nrcs-iii", "quartile", "uniform"}, optional
        The temporal distribution: by default "quartile" if `temporal` is given, and otherwise "nested"
        (alternating blocks). The NRCS distributions are defined for 24 hours only.
    peak_position : float, default 0.5
        The time of a nested storm's peak, as a fraction of the duration.
    sort_blocks : bool, default False
        Order a nested storm's blocks by depth instead of by duration, as HEC-HMS's "Re-sort Storm
        Symmetrically" does.
    hydro35 : bool, default False
        Replace the table's 10- and 30-minute depths with HYDRO-35's estimates from the 5-, 15- and 60-minute
        ones, as HEC-HMS does for models of version 3.
    temporal : path, optional
        Atlas 14's file of temporal distributions for this duration.
    quartile : {"1", "2", "3", "4", "all"}, default "all"
        The table to use from `temporal`.
    percent : float, default 50
        The curve to use from that table. The 10% curve has the earliest rain.
    all_curves : bool, default False
        Return a set with one member for every curve of the four quartiles, or of the one `quartile`.
    bound : {"mean", "lower", "upper"}, default "mean"
        Whether to use the estimate or one of its 90% confidence limits.
    series : {"annual", "partial", "annual-tp40"}, optional
        Whether `years` refers to annual maxima or to a partial-duration series. By default it is the table's.
        "annual-tp40" converts a partial-duration table by TP-40's fixed factors, as HEC-HMS does.
    basin : Basin, path, shapely geometry or float, optional
        The basin, or its area in km². Without one, the result is a point depth.
    reduction : "tp40", "tp40-extended", "none", path or pandas.DataFrame, optional
        The areal reduction factors: by default "tp40" for a table of point depths and a basin. A table has
        the columns `hours`, `factor` and optionally `area_km2`, or is the areal table of
        `rainfall_frequency`. A nested storm reduces each duration by its own factor.
    warming_c : float, default 0
        The climate warming to scale depths for, in °C.
    percent_per_degree : float, default 7
        The compounding increase in depth for each degree of warming.
    start : str, default "2000-01-01"
        The start of the storm, as an ISO 8601 time in UTC.

    Returns
    -------
    xarray.DataArray
        `depth_mm` (time) in each step, labelled with the end of the step. The attributes record the point
        depth and every factor applied to it. With `all_curves` there is a leading dimension `member`, with
        the coordinates `quartile`, `percent` and `weight`.

    Raises
    ------
    StormGenError
        If the return period, duration or area is outside its table, or the options are inconsistent.

    Examples
    --------
    >>> storm = stormgen.design_storm("atlas14.csv", years=100, hours=24, basin="basin.shp")
    >>> float(storm.sum()), storm.attrs["reduction_factor"]
    """
    default_pattern = "quartile" if temporal else "nested"
    pattern = (pattern or default_pattern).lower()
    is_curve_chosen = str(quartile) != "all" or percent != 50 or all_curves
    _check_pattern(pattern, hours, peak_position, temporal, is_curve_chosen)
    if (sort_blocks or hydro35) and pattern != "nested":
        raise StormGenError(
            t"{Parameter('sort_blocks')} and {Parameter('hydro35')} apply to a nested storm only; omit them."
        )
    if all_curves and percent != 50:
        raise StormGenError(t"{Parameter('all_curves')} includes every curve; omit {Parameter('percent')}.")
    table = _load_table(atlas14, ddf, depth_mm)
    table_series, annual_factor = series, 1.0
    if table is not None:
        if hydro35:
            table = estimate_short_durations(table)
        if series == "annual-tp40":
            table_series, annual_factor = None, get_annual_factor(table, years)
        table_depths_mm = interpolate_point_depths(table, years, hours, bound=bound, series=table_series)
        depth_mm = annual_factor * float(table_depths_mm[0])
    elif pattern == "nested" or bound != "mean" or series:
        raise StormGenError(
            t"{Parameter('depth_mm')} needs a {Parameter('pattern')} from {', '.join(PATTERNS[1:])}; a "
            t"nested storm, {Parameter('bound')} and {Parameter('series')} need a table, {Parameter('ddf')}."
        )
    assert depth_mm is not None
    check_design_depth(depth_mm)
    substep_count = 1
    if step_minutes is None:
        step_minutes = DEFAULT_STEP_MINUTES
        substep_count = step_minutes // find_min_step_minutes(table if pattern == "nested" else None)
    step_count = _count_steps(hours, step_minutes)
    substep_fractions = np.linspace(0, 1, step_count * substep_count + 1)[1:]
    step_numbers = np.arange(1, step_count + 1)
    elapsed_fractions = step_numbers / step_count
    area_km2, reduction = resolve_reduction(table, get_area_km2(basin), reduction)
    reduction_factor = float(compute_reduction_factors(reduction, area_km2, hours, years)[0])

    member_coords = {}
    substep_depths = None
    if pattern == "nested" and table is not None:

        def compute_basin_depths(durations_h: np.ndarray) -> np.ndarray:
            point_depths_mm = interpolate_point_depths(
                table, years, durations_h, bound=bound, series=table_series
            )
            return point_depths_mm * compute_reduction_factors(reduction, area_km2, durations_h, years)

        table_hours = table["hours"].values
        nested_depths_mm = compute_nested_depths(table_hours, hours * elapsed_fractions, compute_basin_depths)
        depths_mm = annual_factor * arrange_alternating_blocks(nested_depths_mm, peak_position, sort_blocks)
        if substep_count > 1:
            with suppress(StormGenError):  # The table lacks this `bound` at its shortest durations.
                fine_mm = compute_nested_depths(table_hours, hours * substep_fractions, compute_basin_depths)
                substep_depths = arrange_substep_blocks(fine_mm, step_count, peak_position, sort_blocks)
    else:
        if temporal:
            curves = select_temporal_curves(
                temporal, hours, str(quartile).lower(), None if all_curves else percent
            )
            cumulative_fractions: np.ndarray = np.array(
                [np.interp(elapsed_fractions, curve["elapsed"], curve) for curve in curves]
            )
            if all_curves:
                member_coords = _build_curve_coords(curves)
            else:
                cumulative_fractions = cumulative_fractions[0]
        elif pattern == "uniform":
            cumulative_fractions = elapsed_fractions
        else:
            cumulative_fractions = interpolate_nrcs_distribution(pattern, elapsed_fractions)
            if substep_count > 1:
                increments = np.diff(interpolate_nrcs_distribution(pattern, substep_fractions), prepend=0)
                substep_depths = increments.reshape(step_count, substep_count)
        depths_mm = depth_mm * reduction_factor * np.diff(cumulative_fractions, prepend=0)

    warming_factor = compute_warming_factor(warming_c, percent_per_degree)
    step = pd.Timedelta(minutes=step_minutes).to_timedelta64()
    coords = {
        "time": parse_time(start, Parameter("start")) + step_numbers * step,
        "step": step,
        "stress_test": True,
        "area_km2": area_km2,
    }
    attrs = {
        "units": "mm",
        "pattern": pattern,
        "point_depth_mm": depth_mm,
        "reduction": "table" if isinstance(reduction, pd.DataFrame) else str(reduction),
        "reduction_factor": reduction_factor,
        "warming_factor": warming_factor,
    }
    if substep_depths is not None:
        attrs[STEP_DISTRIBUTION] = encode_step_distribution(substep_depths)
    if table is not None:
        attrs |= {"design_years": years, "series": series or table.attrs["series"], "bound": bound}
    attrs["depth_source"] = "NOAA Atlas 14" if atlas14 is not None else _describe_depth_source(table)
    if all_curves:
        provenance = Provenance(StormMethod.DESIGN, source=str(attrs["depth_source"]))
        attrs |= encode_provenance(provenance) | encode_rate_status(NoRates.STRESS_TEST)
    dims = ("member", "time") if all_curves else ("time",)
    return xr.DataArray(depths_mm * warming_factor, coords | member_coords, dims, "depth_mm", attrs)


def find_min_step_minutes(table: xr.Dataset | None) -> int:
    """Return the shortest step, up to an hour, at which a storm can be nested from `table`, if any."""
    min_duration_minutes = 0.0
    if table is not None:
        durations_h = table["depth_mm"].dropna("years", how="all").dropna("hours")["hours"]
        min_duration_minutes = 60 * min(durations_h.values, default=1) - 0.05
    return next((step for step in _SUBSTEP_MINUTES if step >= min_duration_minutes), DEFAULT_STEP_MINUTES)


def _load_table(
    atlas14: PathLike | xr.Dataset | None, ddf: PathLike | xr.Dataset | None, depth_mm: float | None
) -> xr.Dataset | None:
    """Return the table of depths, or None for a plain `depth_mm`."""
    if sum(source is not None for source in (atlas14, ddf, depth_mm)) != 1:
        raise StormGenError(
            t"Give exactly one of {Parameter('atlas14')}, {Parameter('ddf')} and {Parameter('depth_mm')}."
        )
    if atlas14 is not None:
        return atlas14 if isinstance(atlas14, xr.Dataset) else read_atlas14(atlas14)
    return ddf if ddf is None or isinstance(ddf, xr.Dataset) else read_ddf(ddf)


def _describe_depth_source(table: xr.Dataset | None) -> str:
    return "a specified depth" if table is None else f"the DDF table {Path(table.attrs['source']).name}"


def _check_pattern(
    pattern: str, hours: float, peak_position: float, temporal: PathLike | None, is_curve_chosen: bool
) -> None:
    if pattern not in PATTERNS:
        raise StormGenError(t"{Parameter('pattern')} is {pattern}; expected one of {', '.join(PATTERNS)}.")
    if (pattern == "quartile") != bool(temporal) or (is_curve_chosen and not temporal):
        raise StormGenError(
            t"Quartile patterns, and no others, need {Parameter('temporal')}, "
            t"Atlas 14's file of temporal distributions."
        )
    if pattern in NRCS_DISTRIBUTIONS and hours != 24:
        raise StormGenError(
            t"{Parameter('pattern', pattern)} is defined for 24 hours, not {hours:g}; use nested."
        )
    if not 0 <= peak_position <= 1 or (peak_position != 0.5 and pattern != "nested"):
        raise StormGenError(
            t"{Parameter('peak_position')} is {peak_position:g}; expected 0 to 1, for a nested storm only."
        )


def _count_steps(hours: float, step_minutes: int) -> int:
    if not 0 < hours <= MAX_DURATION_HOURS:
        raise StormGenError(
            t"{Parameter('hours')} is {hours:g}; expected over 0 and up to {MAX_DURATION_HOURS:,}."
        )
    minutes = hours * 60
    step_count = round(minutes / step_minutes) if step_minutes >= MIN_STEP_MINUTES else 0
    if not step_count or abs(step_count * step_minutes - minutes) > 0.05:
        raise StormGenError(
            t"{Parameter('step_minutes')} is {step_minutes}; expected {MIN_STEP_MINUTES} or more, "
            t"dividing {format_count(hours, 'hour')} evenly."
        )
    return step_count


def _build_curve_coords(curves: list[xr.DataArray]) -> dict[str, tuple[str, ArrayLike]]:
    """Return the member coordinates of a set with one equally weighted storm for each temporal curve."""
    quartiles = [str(curve["quartile"].item()) for curve in curves]
    percents = [curve["percent"].item() for curve in curves]
    columns: dict[str, ArrayLike] = {
        "member": np.arange(len(curves)),
        "quartile": quartiles,
        "percent": percents,
        "parent": [
            f"quartile {name}, {percent:g}%" for name, percent in zip(quartiles, percents, strict=True)
        ],
        "origin": ["design"] * len(curves),
        "weight": np.full(len(curves), 1 / len(curves)),
    }
    return {name: ("member", values) for name, values in columns.items()}
