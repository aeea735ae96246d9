"""Remove flagged cells from rain that has been read, or lazily from a record."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.core import indexing

from stormgen.rainfall.artefacts.detection import FlaggedCells
from stormgen.rainfall.record import Depths, LazyRain, as_slice


def wrap_record(rain: xr.DataArray, read: Callable[..., Depths]) -> xr.DataArray:
    """Return a lazy record with the metadata and source files of `rain`, whose values come from `read`."""
    return rain.copy(deep=False, data=indexing.LazilyIndexedArray(LazyRain(read, rain.shape)))


def select_window_cells(cells: FlaggedCells, rows: slice, columns: slice) -> FlaggedCells:
    is_in_rows = (cells["row"] >= rows.start) & (cells["row"] < rows.stop)
    return cells[is_in_rows & (cells["column"] >= columns.start) & (cells["column"] < columns.stop)]


def replace_cells(
    fields: Depths,
    cells: FlaggedCells,
    steps: NDArray[np.intp],
    origin: tuple[int, int],
    *,
    interpolate: bool,
) -> Depths:
    """Return `fields`, at the record's `steps` and from its cell `origin`, without `cells`.

    They become NaN or, with `interpolate`, their estimates. `fields` may be a view, and is not modified.
    """
    if not len(cells):
        return fields
    fields = fields.copy()
    indices = steps.searchsorted(cells["step"]), cells["row"] - origin[0], cells["column"] - origin[1]
    fields[indices] = cells["estimate_mm"] if interpolate else np.nan
    return fields


def remove_cells(rain: xr.DataArray, cells: FlaggedCells, *, interpolate: bool) -> xr.DataArray:
    """Return `rain` without `cells`, which are sorted by step, lazily."""
    if not len(cells):
        return rain
    return wrap_record(rain, partial(_read_without_cells, rain.variable, cells, interpolate))


def _read_without_cells(
    depths: xr.Variable,
    cells: FlaggedCells,
    interpolate: bool,
    steps: NDArray[np.intp],
    rows: slice,
    columns: slice,
) -> Depths:
    cells = cells[slice(*cells["step"].searchsorted([steps[0], steps[-1] + 1]))]
    cells = select_window_cells(cells[np.isin(cells["step"], steps)], rows, columns)
    fields = depths[as_slice(steps), rows, columns].values
    return replace_cells(fields, cells, steps, (rows.start, columns.start), interpolate=interpolate)
