"""Read a depth-duration-frequency (DDF) table of any agency, or a plain CSV file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.design.atlas14 import COLUMN_BY_BOUND, build_ddf_table, is_atlas14, read_atlas14
from stormgen.design.atlas14_csv import join_rows, read_rows
from stormgen.errors import Parameter, StormGenError
from stormgen.runtime import PathLike
from stormgen.runtime.units import MM_PER_INCH

_REMEDY = "correct the table"
_NUMBER = r"\d+(?:\.\d+)?"
_HOURS_BY_UNIT = {"m": 1 / 60, "h": 1.0, "d": 24.0}
_TIME_UNIT = r"(?:(?P<unit>m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?))"
_DURATION_PATTERN = re.compile(rf"(?P<count>{_NUMBER})[- _]?{_TIME_UNIT}?:?")
_DURATION_HEADING_PATTERN = re.compile(rf"(?:(?:storm )?duration(?: in)?[ _(\[]*)?{_TIME_UNIT}?[)\]]?")
_FREQUENCY_HEADING_PATTERN = re.compile(r"(ari|aep|return[ _]period|years?)(?![a-z]).*")
_RETURN_PERIOD_PATTERN = re.compile(
    rf"(?:t ?=? ?|ari ?|1 in |1/)?(?P<years>{_NUMBER})[- _]?(?:y|yrs?|years?)?"
)
_PERCENT_PATTERN = re.compile(rf"(?P<percent>{_NUMBER}) ?%(?: aep)?")
_UNITS = r"(?P<length>mm|millimet(?:re|er)s|in|inch(?:es)?)(?P<per_hour>[/_ ](?:per )?h(?:ou)?r?)?"
_STATED_UNITS_PATTERN = re.compile(rf"[(\[_]{_UNITS}(?:[)\]]|$)")
_UNITS_SUFFIX_PATTERN = re.compile(rf"[ _]*[(\[_]{_UNITS}[)\]]?$")

type _Rows = list[list[str]]


class _Units(NamedTuple):
    mm_per_unit: float
    is_intensity: bool


def read_ddf(path: PathLike, units: str | None = None) -> xr.Dataset:
    """Read a depth-duration-frequency (DDF) or intensity-duration-frequency (IDF) table.

    Parameters
    ----------
    path : path
        A download from NOAA Atlas 14, Australia's Bureau of Meteorology or New Zealand's HIRDS (its
        historical table); the table of `rainfall_frequency`; or a CSV file with durations in rows and return
        periods in columns, or the reverse, or with the columns `duration_h`, `return_period_years` and
        `depth_mm`.
    units : {"mm", "in", "mm/h", "in/h"}, optional
        The units of a table that does not state them.

    Returns
    -------
    xarray.Dataset
        As `read_atlas14`. The attribute `area_km2` is 0 for point depths, or the table's column `area_km2`,
        which `rainfall_frequency` writes.
        Return periods are of annual maxima, unless the file says otherwise.

    Raises
    ------
    StormGenError
        If no table is found, a cell is not a positive number, or the units are not known.

    Examples
    --------
    >>> table = stormgen.read_ddf("depths.csv")
    >>> table["depth_mm"].sel(hours=24, years=100)
    """
    rows = read_rows(path)
    if is_atlas14(rows):
        return read_atlas14(path)
    for header_index, header in enumerate(rows):
        if "return_period_years" in header and any(re.match("depth_|intensity_", name) for name in header):
            return _read_long_table(path, rows[header_index:], units)
        body = rows[header_index + 1 :]
        label_index = int(header[0] == "basin")
        frame = _parse_wide_table(path, header[label_index:], [row[label_index:] or [""] for row in body])
        if frame is not None:
            first_row = dict(zip(header, body[0], strict=False)) if body else {}
            heading = f"{join_rows(rows[: header_index + 1])} {first_row.get('series', '')}"
            is_partial = "partial" in heading or (re.search(r"\bari\b", heading) and "aep" not in heading)
            table_units = _resolve_units(path, rows[: header_index + 1], units)
            series = "partial" if is_partial else "annual"
            ddf = build_ddf_table(path, {"depth_mm": frame}, series, *table_units, remedy=_REMEDY)
            return _assign_area(ddf, first_row.get("area_km2"))
    raise StormGenError(
        f"{path} has no depth-duration-frequency table; expected a header such as duration_h,2,10,100."
    )


def _parse_wide_table(path: PathLike, header: list[str], rows: _Rows) -> pd.DataFrame | None:
    """Return the values (hours, years) below `header`, or None if it is not the header of a table."""
    if not header:
        return None
    corner, *headings = (_UNITS_SUFFIX_PATTERN.sub("", cell) for cell in header)
    if duration_heading := _DURATION_HEADING_PATTERN.fullmatch(corner):
        columns = [_parse_return_period(heading) for heading in headings]
        labels = [_parse_duration(row[0], duration_heading["unit"]) for row in rows]
        if not corner and not (labels and labels[0]):
            return None
    elif _FREQUENCY_HEADING_PATTERN.fullmatch(corner):
        columns = [_parse_duration(heading, None) for heading in headings]
        labels = [_parse_return_period(row[0], is_probability=corner.startswith("aep")) for row in rows]
    else:
        return None
    column_by_index = {index: column for index, column in enumerate(columns, 1) if column}
    if not column_by_index:
        return None

    values = list(_iterate_values(path, rows, labels, list(column_by_index)))
    frame = pd.DataFrame(values, labels[: len(values)], list(column_by_index.values()), float)
    if frame.index.has_duplicates or frame.columns.has_duplicates:
        raise StormGenError(f"{path} has a duration or a return period twice; {_REMEDY}.")
    return (frame if duration_heading else frame.T).sort_index().sort_index(axis=1)


def _iterate_values(
    path: PathLike, rows: _Rows, labels: list[float | None], column_indices: list[int]
) -> Iterator[list[float]]:
    """Yield the numbers of each row, up to the first row that has none, such as the next table's title."""
    for row, label in zip(rows, labels, strict=True):
        cells = [row[index] if index < len(row) else "" for index in column_indices]
        is_numeric = [re.fullmatch(_NUMBER, cell) is not None for cell in cells]
        if label is None and not any(is_numeric):
            return
        if label is None or not all(is_numeric):
            raise StormGenError(
                f"{path}: the row '{row[0]}' needs a label such as 30 min, 24 h or 100 years, and "
                f"{len(cells)} numbers; {_REMEDY}."
            )
        yield list(map(float, cells))


def _parse_duration(text: str, default_unit: str | None) -> float | None:
    """Return the hours in a label such as "10m" or "1.5 hour", or None."""
    match = _DURATION_PATTERN.fullmatch(text)
    if not match or not (unit := match["unit"] or default_unit):
        return None
    return float(match["count"]) * _HOURS_BY_UNIT[unit[0]] or None


def _parse_return_period(text: str, *, is_probability: bool = False) -> float | None:
    """Return the years in a label such as "100-yr", "1%" or "1 in 100", or None."""
    if match := _PERCENT_PATTERN.fullmatch(text):
        return 100 / float(match["percent"]) if float(match["percent"]) else None
    if is_probability and re.fullmatch(_NUMBER, text):
        return 1 / float(text) if 0 < float(text) < 1 else None
    match = _RETURN_PERIOD_PATTERN.fullmatch(text)
    return float(match["years"]) if match and float(match["years"]) >= 1 else None


def _resolve_units(path: PathLike, heading_rows: _Rows, units: str | None) -> _Units:
    """Return the units that the rows down to the header state, or otherwise `units`."""
    cells = [cell for row in heading_rows for cell in row]
    # The last statement is the nearest to the table.
    matches = [match for cell in cells if (match := _STATED_UNITS_PATTERN.search(cell))]
    stated_units = _convert_units(matches[-1]) if matches else None
    if units is None:
        if stated_units is None:
            raise StormGenError(
                t"{path} does not state its units; give {Parameter('units', 'mm')}, or in, mm/h or in/h."
            )
        return stated_units
    match = re.fullmatch(_UNITS, units.lower())
    if not match or stated_units not in (None, _convert_units(match)):
        raise StormGenError(
            t"{Parameter('units')} is {units}; expected mm, in, mm/h or in/h, in agreement with {path}."
        )
    return _convert_units(match)


def _convert_units(match: re.Match[str]) -> _Units:
    return _Units(MM_PER_INCH if match["length"].startswith("in") else 1.0, bool(match["per_hour"]))


def _read_long_table(path: PathLike, rows: _Rows, units: str | None) -> xr.Dataset:
    """Read a table with one row for each duration and return period. Rows with no depth are skipped."""
    header, *body = rows
    table = pd.DataFrame(body).reindex(columns=range(len(header))).set_axis(header, axis=1)
    table = table.loc[:, ~table.columns.duplicated()].replace("", np.nan)
    value_column = next(name for name in header if re.match("depth_|intensity_", name))
    durations = [
        match for name in header if (match := _DURATION_HEADING_PATTERN.fullmatch(name)) and match["unit"]
    ]
    if not durations:
        raise StormGenError(f"{path} needs a column duration_h or duration_min; {_REMEDY}.")
    table = table.dropna(subset=value_column)
    numbers = table.apply(pd.to_numeric, errors="coerce")
    numbers["hours"] = numbers[durations[0][0]] * _HOURS_BY_UNIT[durations[0]["unit"][0]]
    keys = ["hours", "return_period_years"]
    if (
        table.empty
        or not (numbers[[*keys, value_column]] > 0).all(axis=None)
        or numbers.duplicated(keys).any()
    ):
        raise StormGenError(
            f"{path} needs one positive {value_column} for each duration and return period; keep one basin."
        )

    columns = {
        name: name for name in COLUMN_BY_BOUND.values() if name in table and value_column == "depth_mm"
    }
    frames = {
        name: numbers.pivot_table(column, *keys).dropna(axis=1)
        for name, column in (columns | {"depth_mm": value_column}).items()
        if (numbers[column] > 0).all()
    }
    series = "partial" if "series" in table and table["series"].iloc[0] == "partial" else "annual"
    ddf = build_ddf_table(
        path, frames, series, *_resolve_units(path, [[value_column]], units), remedy=_REMEDY
    )
    return _assign_area(ddf, table["area_km2"].iloc[0] if "area_km2" in table else None)


def _assign_area(ddf: xr.Dataset, cell: object) -> xr.Dataset:
    """Record the area that the depths are means over, if `cell` holds one."""
    return ddf.assign_attrs(area_km2=float(str(cell))) if re.fullmatch(_NUMBER, str(cell)) else ddf
