"""Read and interpolate the depth-duration-frequency (DDF) tables of NOAA Atlas 14."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from stormgen.design.atlas14_csv import DOWNLOAD_REMEDY, join_rows, parse_row_numbers, read_rows
from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.extremes.rates import compute_exceedance_rates, compute_return_periods
from stormgen.runtime import PathLike
from stormgen.runtime.units import MM_PER_INCH

COLUMN_BY_BOUND = {"mean": "depth_mm", "lower": "lower_mm", "upper": "upper_mm"}
_HOURS_BY_UNIT = {"min": 1 / 60, "hr": 1.0, "day": 24.0}
_UNITS_PATTERN = re.compile(r"estimates[^()]*\((?P<length>inch|millimet|mm)\w*(?P<per_hour>/h\w*)?\)")
_DURATION_PATTERN = re.compile(r"(?P<count>[1-9]\d{0,3})[- ]?(?P<unit>min|hr|day):?")
_SERVER_HOURS = np.r_[
    np.array([5, 10, 15, 30]) / 60, 1, 2, 3, 6, 12, 24 * np.array([1, 2, 3, 4, 7, 10, 20, 30, 45, 60])
]
_SERVER_RETURN_PERIODS = np.array([1, 2, 5, 10, 25, 50, 100, 200, 500, 1000], float)
# The relative uncertainty of a depth, due to rounded intensities, that causes a warning and an error.
_ROUNDING_WARNING_LIMIT = 0.01
_ROUNDING_ERROR_LIMIT = 0.05


def read_atlas14(path: PathLike) -> xr.Dataset:
    """Read a point depth-duration-frequency (DDF) or intensity-duration-frequency (IDF) table of Atlas 14.

    Parameters
    ----------
    path : path
        A CSV file from NOAA's Precipitation Frequency Data Server, as downloaded or as saved by a
        spreadsheet, or the server's text response (`quantiles = [...]`).
        It may hold depths or intensities, in inches or millimetres.

    Returns
    -------
    xarray.Dataset
        The point `depth_mm` (hours, years) and, if the file has them, its 90% confidence limits `lower_mm`
        and `upper_mm`. The attribute `series` is "partial" (partial duration) or "annual" (annual maxima).
        `rounding_mm_h` is half the last digit of a table of intensities, and 0 for a table of depths.

    Raises
    ------
    StormGenError
        If the file is not such a table or is damaged, or if Atlas 14 does not cover its location.

    Examples
    --------
    >>> table = stormgen.read_atlas14("All_Depth_English_PDS.csv")
    >>> table["depth_mm"].sel(hours=24, years=100)
    """
    rows = [_trim_row(row) for row in read_rows(path)]
    if "quantiles = [[" in join_rows(rows):
        return _read_server_response(path)
    text = join_rows(rows)
    if "error 3.0" in text:
        raise StormGenError(f"{path} says that Atlas 14 does not cover this location; choose another point.")
    units = _UNITS_PATTERN.search(text)
    if not units or "by duration for" not in text:
        raise StormGenError(
            f"{path} is not an Atlas 14 table with its units in the first line; {DOWNLOAD_REMEDY}."
        )
    is_intensity = bool(units["per_hour"])
    mm_per_unit = MM_PER_INCH if units["length"] == "inch" else 1.0

    series = "annual" if "annual maximum" in text or "for aep" in text else "partial"
    return build_ddf_table(path, _parse_tables(path, rows), series, mm_per_unit, is_intensity)


def is_atlas14(rows: list[list[str]]) -> bool:
    """Return whether the result of `read_rows` has either of Atlas 14's layouts, or its error message."""
    text = join_rows(rows)
    return any(marker in text for marker in ("by duration for", "quantiles = [[", "error 3.0"))


def build_ddf_table(
    path: PathLike,
    frames: dict[str, pd.DataFrame],
    series: str,
    mm_per_unit: float,
    is_intensity: bool,
    remedy: str = DOWNLOAD_REMEDY,
) -> xr.Dataset:
    """Check `frames` (hours, years), in the file's units, and return them as `read_atlas14` does."""
    if is_intensity:
        # Whole mm/h round the longest durations to zero, which gives no information on their depths.
        frames = {name: frame[(frame != 0).all(axis=1)] for name, frame in frames.items()}
    if not frames or not all(frame.size and (frame > 0).all(axis=None) for frame in frames.values()):
        raise StormGenError(f"{path} has no depths, or some that are not above zero; {remedy}.")
    for frame in frames.values():
        _check_increasing(path, frame.mul(frame.index, axis=0) if is_intensity else frame, remedy)

    arrays = {
        name: xr.DataArray(
            frame.to_numpy(), {"hours": frame.index.to_numpy(), "years": frame.columns.to_numpy()}
        )
        for name, frame in frames.items()
    }
    table = xr.Dataset(arrays)
    rounding_error = 0.0
    if is_intensity:
        rounding_error = _infer_rounding_error(table.to_dataarray().fillna(0).values)
        table = table * table["hours"]
    return (table * mm_per_unit).assign_attrs(
        source=str(path), series=series, rounding_mm_h=rounding_error * mm_per_unit, area_km2=0.0
    )


def _read_server_response(path: PathLike) -> xr.Dataset:
    """Read the layout of NOAA's map page: `name = value;` lines, whose arrays have no labels."""
    text = Path(path).read_text("utf-8-sig", errors="replace")
    fields = dict(re.findall(r"(?m)^(\w+) = '?(.*?)'?;\s*$", text))
    try:
        series = {"pds": "partial", "ams": "annual"}[fields["ser"]]
        mm_per_unit = {"english": MM_PER_INCH, "metric": 1.0}[fields["unit"]]
        is_intensity = {"depth": False, "intensity": True}[fields["datatype"]]
        years = _SERVER_RETURN_PERIODS[1:] if series == "annual" else _SERVER_RETURN_PERIODS
        frames = {
            name: pd.DataFrame(
                np.array(json.loads(fields[key].replace("'", '"')), float), _SERVER_HOURS, years
            )
            for key, name in (("quantiles", "depth_mm"), ("lower", "lower_mm"), ("upper", "upper_mm"))
            if key in fields
        }
    except (KeyError, ValueError, TypeError) as error:
        raise StormGenError(f"{path} is not a complete Atlas 14 response; {DOWNLOAD_REMEDY}.") from error
    return build_ddf_table(path, frames, series, mm_per_unit, is_intensity)


def _trim_row(row: list[str]) -> list[str]:
    """Drop the empty cells at both ends of a non-empty row."""
    filled_indices = [index for index, cell in enumerate(row) if cell]
    return row[filled_indices[0] : filled_indices[-1] + 1]


def _parse_tables(path: PathLike, rows: list[list[str]]) -> dict[str, pd.DataFrame]:
    """Return the values (hours, years) of each table in the file, in its own units, by variable name."""
    tables: dict[str, dict[float, pd.Series]] = {}
    name = "depth_mm"
    return_periods = np.empty(0)
    for label, *cells in rows:
        duration = _DURATION_PATTERN.fullmatch(label)
        if "frequency estimates" in label:
            name = next((column for bound, column in COLUMN_BY_BOUND.items() if bound in label), "depth_mm")
        elif label.startswith("by duration for"):
            return_periods = _parse_return_periods(path, label, cells)
            is_ordered = (
                len(return_periods) and return_periods[0] >= 1 and (np.diff(return_periods) > 0).all()
            )
            if name in tables or not is_ordered:
                raise StormGenError(
                    f"{path}: the row '{label}' is repeated or out of order; {DOWNLOAD_REMEDY}."
                )
            tables[name] = {}
        elif duration:
            if name not in tables:
                raise StormGenError(
                    f"{path}: the row '{label}' has no return periods above it; {DOWNLOAD_REMEDY}."
                )
            hours = int(duration["count"]) * _HOURS_BY_UNIT[duration["unit"]]
            if hours in tables[name]:
                raise StormGenError(f"{path}: the duration '{label}' is given twice; {DOWNLOAD_REMEDY}.")
            values = parse_row_numbers(path, label, cells, len(return_periods))
            tables[name][hours] = pd.Series(values, return_periods)
        elif name in tables and len(cells) >= len(return_periods):
            raise StormGenError(
                f"{path}: the row '{label}' does not start with a duration; {DOWNLOAD_REMEDY}."
            )
    return {name: pd.DataFrame(table).T.sort_index() for name, table in tables.items() if table}


def _parse_return_periods(path: PathLike, label: str, cells: list[str]) -> np.ndarray:
    # The annual series is headed '1/2, '1/5 and so on.
    cells = [re.sub(r"^'?1/|^'", "", cell) for cell in cells]
    return parse_row_numbers(path, label, cells, len(cells))


def _check_increasing(path: PathLike, depths: pd.DataFrame, remedy: str) -> None:
    """Reject a decrease too large for rounding, as from a shifted decimal mark (1,020 read as 1.02)."""
    decreases_with_duration = depths < 0.4 * depths.cummax(axis=0)
    decreases_with_return_period = depths < 0.8 * depths.cummax(axis=1)
    is_invalid = decreases_with_duration | decreases_with_return_period
    if is_invalid.any(axis=None):
        hours, years = is_invalid.stack().idxmax()
        raise StormGenError(
            f"{path}: the {hours:.3g}-hour, {years:g}-year depth is far under that of a shorter duration or "
            f"return period; {remedy}."
        )


def _infer_rounding_error(values: np.ndarray) -> float:
    """Return half the last decimal place of `values`, or 0 if they have more than three decimals."""
    for decimals in range(4):
        if (values.round(decimals) == values).all():
            return 10.0**-decimals / 2
    return 0.0


def interpolate_point_depths(
    table: xr.Dataset, years: float, hours: ArrayLike, *, bound: str = "mean", series: str | None = None
) -> np.ndarray:
    """Return point depths in mm for ascending `hours`, interpolated log-log and never extrapolated.

    `years` is a return period in the table's own series, unless `series` names the other one. `bound` is a
    key of `COLUMN_BY_BOUND`.
    """
    source = table.attrs["source"]
    durations_h = np.atleast_1d(np.asarray(hours, float))
    if COLUMN_BY_BOUND.get(bound) not in table:
        available = " or ".join(name for name, column in COLUMN_BY_BOUND.items() if column in table)
        raise StormGenError(
            t"{source} has no '{bound}' estimates; set {Parameter('bound')} to {available}, "
            t"or download all three tables."
        )
    if series not in (None, "annual", "partial"):
        raise StormGenError(t"{Parameter('series')} is {series}; expected annual or partial.")
    return_period = years
    if series not in (None, table.attrs["series"]):
        return_period = convert_return_period(years, to_annual=series == "partial")

    depths_mm = table[COLUMN_BY_BOUND[bound]].dropna("years", how="all").dropna("hours")
    _check_in_range(source, depths_mm["years"], np.array([return_period]))
    _check_in_range(source, depths_mm["hours"], durations_h)
    log_years = np.log(depths_mm["years"])
    log_depths = [np.interp(np.log(return_period), log_years, row) for row in np.log(depths_mm.values)]
    point_depths_mm = np.exp(np.interp(np.log(durations_h), np.log(depths_mm["hours"]), log_depths))

    relative_error = table.attrs["rounding_mm_h"] * durations_h[-1] / point_depths_mm[-1]
    problem = (
        f"{source}: its rounded intensities determine the {durations_h[-1]:g}-hour depth only to within "
        f"{relative_error:.0%}"
    )
    if relative_error > _ROUNDING_ERROR_LIMIT:
        raise StormGenError(f"{problem}; download the table of depths.")
    if relative_error > _ROUNDING_WARNING_LIMIT:
        warnings.warn(StormGenWarning(f"{problem}; the table of depths is more precise."), stacklevel=2)
    return point_depths_mm


def convert_return_period(years: float, *, to_annual: bool) -> float:
    """Convert a partial-duration return period to an annual-maximum one, or the reverse.

    With Poisson arrivals, an annual-maximum period T is a partial-duration period of -1 / ln(1 - 1/T). An
    invalid period gives a value outside every table, which the range check then reports.
    """
    if not 0 < years < np.inf:
        return years
    if to_annual:
        return compute_return_periods(1 / years).item()
    if years <= 1:
        return 0
    return 1 / compute_exceedance_rates(years).item()


def _check_in_range(source: str, axis: xr.DataArray, requested: np.ndarray) -> None:
    minimum, maximum = axis.values[[0, -1]]
    is_inside = (requested >= minimum * (1 - 1e-9)) & (requested <= maximum * (1 + 1e-9))
    if not is_inside.all():
        raise StormGenError(
            f"{source} covers {minimum:.4g} to {maximum:g} {axis.name}, and {requested[~is_inside][-1]:.4g} "
            "is needed; request a value in that range."
        )
