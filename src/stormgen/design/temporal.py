"""Read the temporal distributions of NOAA Atlas 14: cumulative depth against time, for each quartile."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import xarray as xr

from stormgen.design.atlas14_csv import DOWNLOAD_REMEDY, join_rows, parse_row_numbers, read_rows
from stormgen.errors import Parameter, StormGenError
from stormgen.plurals import format_count
from stormgen.runtime import PathLike

_QUARTILE_BY_WORD = {"first": "1", "second": "2", "third": "3", "fourth": "4", "all": "all"}
_TITLE_PATTERN = re.compile(
    rf"(?:cumulative .* for )?({'|'.join(_QUARTILE_BY_WORD)})[- ](quartile)? ?(cases)?"
)
_DURATION_PATTERN = re.compile(r"([1-9]\d{0,3})-hour duration")
_NUMBER_PATTERN = re.compile(r"[-+\d.,e]*\d\.? ?%?")
# The heading of the label column identifies the layout: one row for each time, or one for each curve.
_TIME_ROWS_HEADING = "hours"
_CURVE_ROWS_HEADING = "percent of duration"

type _Rows = list[list[str]]


def read_temporal_distributions(path: PathLike) -> xr.DataArray:
    """Return the cumulative fraction of the depth (quartile, percent, elapsed).

    `elapsed` is the fraction of the duration, which is `attrs["hours"]`. Both of NOAA's layouts are read,
    with columns in any order.
    """
    rows = read_rows(path)
    tables = _split_quartile_tables(rows)
    duration = _DURATION_PATTERN.search(join_rows(rows))
    if not duration or not tables or min(map(len, tables.values())) < 2:
        raise StormGenError(
            f"{path} is not an Atlas 14 temporal distribution with its heading; {DOWNLOAD_REMEDY}."
        )
    hours = int(duration[1])
    curves = [_parse_curves(path, quartile, table, hours) for quartile, table in tables.items()]
    return xr.concat(curves, "quartile", join="outer").assign_attrs(source=str(path), hours=hours)


def select_temporal_curves(
    path: PathLike, hours: float, quartile: str, percent: float | None
) -> list[xr.DataArray]:
    """Return the curve (elapsed) of `quartile` and `percent`, or without `percent` every curve of `quartile`.

    For every curve, "all" means the four quartiles, and not the table that pools their cases.
    """
    curves = read_temporal_distributions(path).sortby("percent")
    if curves.attrs["hours"] != hours:
        raise StormGenError(
            f"{path} is for {curves.attrs['hours']}-hour storms; use the file for "
            f"{format_count(hours, 'hour')}."
        )
    quartiles = list("1234") if percent is None and quartile == "all" else [quartile]
    percents = curves["percent"].values.tolist() if percent is None else [percent]
    for dimension, values in (("quartile", quartiles), ("percent", percents)):
        available = curves[dimension].values.tolist()
        if absent_values := [value for value in values if value not in available]:
            choices = ", ".join(str(choice).removesuffix(".0") for choice in available)
            raise StormGenError(
                t"{path} has no {dimension} {absent_values[0]}; "
                t"set {Parameter(dimension)} to one of {choices}."
            )
    selected_curves = []
    for name, value in product(quartiles, percents):
        curve = curves.sel(quartile=name, percent=value).dropna("elapsed")
        if not curve.size:
            raise StormGenError(f"{path} lacks the {value:g}% curve of quartile {name}; download it again.")
        selected_curves.append(curve)
    return selected_curves


def _parse_curves(path: PathLike, quartile: str, table: _Rows, hours: int) -> xr.DataArray:
    """Convert one quartile's header and rows to cumulative fractions (quartile, percent, elapsed)."""
    header, *body = table
    column_labels = parse_row_numbers(path, header[0], header[1:], len(header) - 1)
    values = np.array([parse_row_numbers(path, row[0], row, len(header)) for row in body])
    if header[0] == _TIME_ROWS_HEADING:
        elapsed_percent = 100 * values[:, 0] / hours
        curve_percents = column_labels
        cumulative_percent = values[:, 1:].T
    else:
        elapsed_percent = column_labels
        curve_percents = values[:, 0]
        cumulative_percent = values[:, 1:]
    time_order = np.argsort(elapsed_percent)
    elapsed_percent = elapsed_percent[time_order]
    cumulative_percent = cumulative_percent[:, time_order]

    is_complete = (
        len(elapsed_percent) > 1
        and elapsed_percent[0] == 0
        and abs(elapsed_percent[-1] - 100) < 0.5
        and (np.diff(elapsed_percent) > 0).all()
        and (abs(cumulative_percent[:, -1] - 100) <= 1).all()
        and (np.diff(cumulative_percent) >= -1).all()
    )
    if not is_complete:
        raise StormGenError(
            f"{path}: the curves of quartile {quartile} do not rise to 100%; {DOWNLOAD_REMEDY}."
        )
    if len(set(curve_percents)) < len(curve_percents) or (abs(cumulative_percent[:, 0]) > 1).any():
        raise StormGenError(
            f"{path}: quartile {quartile} repeats a curve, or one does not start at 0%; {DOWNLOAD_REMEDY}."
        )

    # NOAA's smoothing leaves small decreases, which would be negative depths.
    initial_percent = cumulative_percent[:, :1]
    gained_percent = cumulative_percent - initial_percent
    cumulative = np.maximum.accumulate(gained_percent, axis=1)
    coords = {"percent": curve_percents, "elapsed": elapsed_percent / elapsed_percent[-1]}
    return xr.DataArray(cumulative / cumulative[:, -1:], coords).expand_dims(quartile=[quartile])


def _is_number(cell: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(cell) is not None


@dataclass(frozen=True)
class _ColumnLayout:
    """The columns of one table, as indices: the label column first, then the data columns.

    `unheaded_indices` are the columns between two times that have no numeric heading. A number in one may
    belong to a time whose heading was lost, and dropping it would distort the curves.
    """

    indices: list[int]
    unheaded_indices: list[int]

    @classmethod
    def from_header(cls, row: list[str]) -> Self | None:
        """Return the layout that `row` defines, or None if it is not a header."""
        numeric_indices = [index for index, cell in enumerate(row) if _is_number(cell)]
        if _TIME_ROWS_HEADING in row:
            percent_indices = [index for index in numeric_indices if row[index].endswith("%")]
            return cls([row.index(_TIME_ROWS_HEADING), *(percent_indices or numeric_indices)], [])
        if _CURVE_ROWS_HEADING not in row:
            return None
        indices = [row.index(_CURVE_ROWS_HEADING), *numeric_indices]
        interior_indices = range(numeric_indices[0], numeric_indices[-1]) if numeric_indices else ()
        return cls(indices, [index for index in interior_indices if index not in indices])

    def select_cells(self, row: list[str]) -> list[str]:
        """Return the cells of the table's columns, followed by any numbers in its unheaded columns."""
        cells = [row[index] if index < len(row) else "" for index in self.indices]
        unheaded_cells = [row[index] for index in self.unheaded_indices if index < len(row)]
        return cells + [cell for cell in unheaded_cells if _is_number(cell)]


def _split_quartile_tables(rows: _Rows) -> dict[str, _Rows]:
    """Return each quartile's header and rows, with the label column first and user-added columns dropped."""
    tables: dict[str, _Rows] = {}
    layout = None
    for row in rows:
        title = next(filter(None, map(_TITLE_PATTERN.fullmatch, row)), None)
        if title:
            table = tables[_QUARTILE_BY_WORD[title[1]]] = []
            layout = None
            continue
        if not tables:
            continue
        header_layout = _ColumnLayout.from_header(row)
        if header_layout:
            layout = header_layout
            table.append([row[index] for index in layout.indices])
        elif layout:
            label, *cells = layout.select_cells(row)
            # A row of numbers that has lost its label is retained, so that parsing rejects it.
            if _is_number(label) or (not label and all(map(_is_number, cells))):
                table.append([label, *cells])
    return tables
