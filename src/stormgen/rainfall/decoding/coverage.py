"""Mask cells that hold zero for years while it rains elsewhere: many products write 0 beyond radar range.

Years are counted from the start of the record. A cell is masked in a year if it is never wet in that year
nor in an adjacent one, and if rain is frequent on the grid in both. A record of one year needs only that
year, and so do a record's first and last years in a cell where rain is otherwise frequent. The mask extends
to the cell's nearest rain. The search is lazy, and stops as soon as every requested cell has been wet.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import groupby, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenWarning
from stormgen.rainfall.record import BLOCK_VALUES, HOUR, Depths, ReadFunction, Times

MIN_RECORD_DAYS = 360
MIN_WET_DAYS = 15
"""Rain is frequent in a year if a quarter of the cells with data have this many wet days."""
_MIN_LAST_YEAR_DAYS = 180  # A shorter remainder is part of the year before it.
_MAX_SAMPLED_VALUES = 2**27
_MIN_SAMPLED_DAYS = 24
_WINDOW_ALIGNMENT_CELLS = 16  # Similar windows then share one search.
_DAY = 24 * HOUR

type _Window = tuple[slice, slice]


class _RainFrequency(NamedTuple):
    """Whether rain is frequent in one year on the grid, and in each cell (y, x)."""

    is_frequent: bool
    is_frequent_cell: NDArray[np.bool_]


def mask_uncovered_cells(
    read: ReadFunction, name: str, start_times: Times, present: NDArray[np.bool_], grid_shape: tuple[int, int]
) -> ReadFunction:
    """Wrap the `read` function of a record whose steps begin at `start_times`, if it is long enough."""
    if start_times[-1] - start_times[0] < MIN_RECORD_DAYS * _DAY:
        return read
    return _CoverageReader(read, name, start_times, present, grid_shape)


class _CoverageReader:
    """A `ReadFunction` that returns NaN in uncovered cells."""

    def __init__(
        self,
        read: ReadFunction,
        name: str,
        start_times: Times,
        present: NDArray[np.bool_],
        grid_shape: tuple[int, int],
    ) -> None:
        self._read = read
        self._name = name
        self._present = present
        self._grid_shape = grid_shape
        self._steps_per_day = max(1, int(_DAY // (start_times[1] - start_times[0])))
        last_start = start_times[-1] - _MIN_LAST_YEAR_DAYS * _DAY
        year_starts = pd.date_range(start_times[0], last_start, freq=pd.DateOffset(years=1))
        self._year_bounds = [
            *np.searchsorted(start_times, year_starts.to_numpy(start_times.dtype)),
            len(present),
        ]
        self._year_count = len(year_starts)
        self._searches_by_key: dict[tuple[int, str], list[tuple[_Window, NDArray[Any]]]] = {}
        self._frequency_by_year: dict[int, _RainFrequency] = {}
        self._has_warned = False

    def __call__(self, *index: Any) -> Depths:
        steps, rows, columns = index
        window = rows, columns
        values = self._read(steps, rows, columns)
        for year, (start, stop) in enumerate(pairwise(np.searchsorted(steps, self._year_bounds))):
            if start == stop:
                continue
            is_uncovered = self._find_uncovered_cells(year, window)
            if is_uncovered.any():
                values[start:stop, is_uncovered] = np.nan
                self._warn_once()
            year_steps = steps[start:stop, None, None]
            # Next to an uncovered year, coverage begins with a cell's first rain, or ends with its last.
            for adjacent_year, is_outside in (year - 1, np.less), (year + 1, np.greater):
                is_partial = self._find_uncovered_cells(adjacent_year, window) & ~is_uncovered
                if is_partial.any():
                    wet_steps = self._find_wet_steps(year, window, is_last=adjacent_year > year)
                    values[start:stop][is_partial & is_outside(year_steps, wet_steps)] = np.nan
                    self._warn_once()
        return values

    def _find_uncovered_cells(self, year: int, window: _Window) -> NDArray[np.bool_]:
        """Return True for cells that are uncovered throughout `year`, which may be outside the record."""
        is_dry = self._find_dry_cells(year, window)
        is_uncovered = np.zeros(is_dry.shape, bool)
        if not is_dry.any() or not self._is_rain_frequent(year):
            return is_uncovered
        adjacent_years = [other for other in (year - 1, year + 1) if 0 <= other < self._year_count]
        for other_year in adjacent_years or [year]:
            is_dry_in_both = is_dry & self._find_dry_cells(other_year, window)
            if is_dry_in_both.any() and self._is_rain_frequent(other_year):
                is_uncovered |= is_dry_in_both
        if len(adjacent_years) == 1 and (is_dry & ~is_uncovered).any():
            # The record cannot show a second dry year before its first year, or after its last.
            direction = adjacent_years[0] - year
            for other_year in (year + direction, year + 2 * direction):
                if 0 <= other_year < self._year_count:
                    is_uncovered |= is_dry & self._measure_rain_frequency(other_year).is_frequent_cell[window]
        return is_uncovered

    def _find_dry_cells(self, year: int, window: _Window) -> NDArray[np.bool_]:
        """Return True for cells that have data in `year`, and are never wet."""
        if not 0 <= year < self._year_count:
            return np.broadcast_to(False, _get_shape(window))
        return self._search_once((year, "dry"), window, partial(self._search_dry_cells, year))

    def _find_wet_steps(self, year: int, window: _Window, *, is_last: bool) -> NDArray[np.int32]:
        """Return each cell's first or last wet step in `year`. If it has none, every step lies outside it."""
        search = partial(self._search_wet_steps, year, is_last)
        return self._search_once((year, "last" if is_last else "first"), window, search)

    def _search_once(
        self, key: tuple[int, str], window: _Window, search: Callable[[slice, slice], NDArray[Any]]
    ) -> NDArray[Any]:
        """Return `window` of a cached search, after running `search` if no cached window contains it."""
        searches = self._searches_by_key.setdefault(key, [])
        for searched_window, result in searches:
            pairs = list(zip(window, searched_window, strict=True))
            if all(outer.start <= inner.start and inner.stop <= outer.stop for inner, outer in pairs):
                return result[
                    *(slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in pairs)
                ]
        rows, columns = map(_align_slice, window, self._grid_shape, strict=True)
        searches.append(((rows, columns), search(rows, columns)))
        return self._search_once(key, window, search)

    def _search_dry_cells(self, year: int, rows: slice, columns: slice) -> NDArray[np.bool_]:
        shape = _get_shape((rows, columns))
        max_mm = np.full(shape, np.nan, np.float32)
        steps = self._get_present_steps(year)
        for _, values in self._iterate_batches(steps, rows, columns):
            max_mm = np.fmax(max_mm, np.fmax.reduce(values, 0))
            # Cells that are still NaN once the others are wet lie outside the product's own mask.
            if (max_mm > 0).any() and not (max_mm == 0).any():
                return np.broadcast_to(False, shape)
        return max_mm == 0

    def _search_wet_steps(self, year: int, is_last: bool, rows: slice, columns: slice) -> NDArray[np.int32]:
        never_wet_step = -1 if is_last else len(self._present)
        wet_steps = np.full(_get_shape((rows, columns)), never_wet_step, np.int32)
        for steps, values in self._iterate_batches(self._get_present_steps(year), rows, columns):
            order = slice(None, None, -1 if is_last else 1)
            is_wet = values[order] > 0
            is_updated = is_wet.any(0) & (is_last | (wet_steps == never_wet_step))
            wet_steps[is_updated] = steps[order][is_wet.argmax(0)][is_updated]
        return wet_steps

    def _is_rain_frequent(self, year: int) -> bool:
        return self._measure_rain_frequency(year).is_frequent

    def _measure_rain_frequency(self, year: int) -> _RainFrequency:
        """Count each cell's wet days on the whole grid, from evenly spaced days if the grid is large."""
        if year not in self._frequency_by_year:
            row_count, column_count = self._grid_shape
            steps = self._get_present_steps(year)
            days = np.split(steps, np.flatnonzero(np.diff(steps // self._steps_per_day)) + 1)
            max_day_count = _MAX_SAMPLED_VALUES // (row_count * column_count * self._steps_per_day)
            sampled_days = days[:: max(1, len(days) // max(_MIN_SAMPLED_DAYS, max_day_count))]
            wet_day_counts = np.zeros(self._grid_shape, np.int16)
            has_data = np.zeros(self._grid_shape, bool)
            for max_mm in self._iterate_daily_maxima(np.concatenate(sampled_days)):
                wet_day_counts += max_mm > 0
                has_data |= ~np.isnan(max_mm)
            is_frequent_cell = wet_day_counts >= MIN_WET_DAYS * len(sampled_days) / len(days)
            is_frequent = 4 * int(is_frequent_cell.sum()) >= max(1, int(has_data.sum()))
            self._frequency_by_year[year] = _RainFrequency(is_frequent, is_frequent_cell)
        return self._frequency_by_year[year]

    def _iterate_daily_maxima(self, steps: NDArray[np.intp]) -> Iterator[Depths]:
        """Yield the largest depth in each cell of the grid, for each day among `steps`."""
        rows, columns = (slice(0, size) for size in self._grid_shape)
        fields = (field for _, values in self._iterate_batches(steps, rows, columns) for field in values)
        for _, day_steps in groupby(steps // self._steps_per_day):
            yield reduce(np.fmax, islice(fields, len(list(day_steps))))

    def _get_present_steps(self, year: int) -> NDArray[np.intp]:
        start, stop = self._year_bounds[year : year + 2]
        return start + np.flatnonzero(self._present[start:stop])

    def _iterate_batches(
        self, steps: NDArray[np.intp], rows: slice, columns: slice
    ) -> Iterator[tuple[NDArray[np.intp], Depths]]:
        """Yield `steps` and their depths in batches that double in size from a week, up to BLOCK_VALUES."""
        max_batch_size = max(1, BLOCK_VALUES // ((rows.stop - rows.start) * (columns.stop - columns.start)))
        start = 0
        while start < len(steps):
            stop = start + min(max_batch_size, max(start, 7 * self._steps_per_day))
            yield steps[start:stop], self._read(steps[start:stop], rows, columns)
            start = stop

    def _warn_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = (
                t"{self._name}: some cells are zero for whole years while it rains elsewhere, as they are "
                t"beyond radar range, and are read as missing; if they are desert, run convert with "
                t"{Parameter('keep_zeros')}."
            )
            warnings.warn(StormGenWarning(message), stacklevel=2)


def _get_shape(window: _Window) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in window)


def _align_slice(span: slice, size: int) -> slice:
    stop = span.stop + -span.stop % _WINDOW_ALIGNMENT_CELLS
    return slice(span.start - span.start % _WINDOW_ALIGNMENT_CELLS, min(size, stop))
