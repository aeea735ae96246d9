"""Select the hours of a record that an analysis uses, and interpolate its short gaps."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from stormgen.frequency.settings import FrequencySettings
from stormgen.rainfall.artefacts.detection import FlaggedCells
from stormgen.rainfall.artefacts.screen import ArtefactScreen
from stormgen.rainfall.gaps import interpolate_gaps
from stormgen.rainfall.periods import mask_periods
from stormgen.rainfall.record import Depths, blocks, find_true_runs, get_step_hours
from stormgen.runtime.prefetch import prefetch_items

MAX_INTERPOLATED_HOURS = 3
_PART_VALUE_COUNT = 2**20


def compute_allowed_hours(
    start_times: pd.DatetimeIndex, settings: FrequencySettings, step_hours: int = 1
) -> NDArray[np.bool_]:
    """Return False for each time step, identified by its start time, that `settings` exclude."""
    is_allowed = ~np.isin(start_times.month, settings.exclude_months)
    if settings.years:
        is_allowed &= np.isin(start_times.year, settings.years)
    return is_allowed & ~mask_periods(start_times, settings.exclude, step_hours, "exclude")


def interpolate_fields(fields: Depths, max_gap_steps: int) -> tuple[NDArray[np.int64], Depths | None]:
    """Fill the short gaps of `fields` (time, y, x) in place.

    Returns the number of values filled in each step and, if there are any, fields with only those values.
    """
    is_missing = np.isnan(fields)
    filled_counts = interpolate_gaps(fields, max_gap_steps)
    if not filled_counts.any():
        return filled_counts, None
    filled_fields = np.zeros(fields.shape, fields.dtype)
    steps = np.flatnonzero(filled_counts)
    filled_fields[steps] = np.where(is_missing[steps] & (fields[steps] > 0), fields[steps], 0)
    return filled_counts, filled_fields


def _split_gappy_blocks(rain_blocks: Iterable[tuple[int, Depths]]) -> Iterator[tuple[int, Depths, bool]]:
    """Yield (start index, fields, whether any value is missing), with each incomplete block in small parts.

    Interpolation makes several passes and a copy, which most of the parts then do not need.
    """
    for start_index, fields in rain_blocks:
        is_incomplete = np.isnan(fields.max((1, 2)))
        part_length = len(fields)
        if is_incomplete.any():
            part_length = max(_PART_VALUE_COUNT // fields[0].size, 4 * MAX_INTERPOLATED_HOURS)
        for offset in range(0, len(fields), part_length):
            part = slice(offset, offset + part_length)
            yield start_index + offset, fields[part], bool(is_incomplete[part].any())


def _has_transient_gaps(earlier_fields: Depths, fields: Depths) -> bool:
    """Return whether any cell is missing in some of the steps but not in all, as the sea would be."""
    is_first_missing = np.isnan(fields[0])
    return any((np.isnan(part) != is_first_missing).any() for part in (earlier_fields, fields))


@dataclass(frozen=True)
class AnalysisRecord:
    """`rain`, and a mask of the time steps that an analysis reads.

    Throughout this package, an hour index or hour count refers to these steps, whatever their length.
    If there is a `screen`, `rain` is unscreened and a search reads it through `start_screening`.
    """

    rain: xr.DataArray
    is_used: NDArray[np.bool_]
    screen: ArtefactScreen | None = None

    @classmethod
    def from_allowed_hours(cls, rain: xr.DataArray, is_allowed: NDArray[np.bool_]) -> Self:
        """Use the allowed hours that are present, or absent for at most `MAX_INTERPOLATED_HOURS`."""
        is_available = rain["present"].values.copy()
        for start_index, stop_index in find_true_runs(~is_available):
            gap_hours = (stop_index - start_index) * get_step_hours(rain)
            is_available[start_index:stop_index] = gap_hours <= MAX_INTERPOLATED_HOURS
        return cls(rain, is_available & is_allowed)

    def start_screening(self) -> tuple[AnalysisRecord, list[FlaggedCells]]:
        """Return the record without its artefacts, and a list that collects the flagged cells on reading."""
        if self.screen is None:
            return self, []
        rain, flagged_parts = self.screen.apply(interpolate=True)
        return AnalysisRecord(rain, self.is_used), flagged_parts

    @cached_property
    def step_hours(self) -> int:
        return round(get_step_hours(self.rain))

    @property
    def max_interpolated_steps(self) -> int:
        return MAX_INTERPOLATED_HOURS // self.step_hours

    @property
    def hour_count(self) -> int:
        """The length of the time axis, including unused hours."""
        return len(self.is_used)

    def read_intervals(
        self, intervals: Sequence[tuple[int, int]], rows: slice, columns: slice
    ) -> Iterator[Depths]:
        """Yield the interpolated rain (time, y, x) of each (start index, stop index), in one pass.

        `intervals` must ascend by start index, and may overlap. Unused hours are NaN.
        """
        is_needed = np.zeros(self.hour_count, bool)
        for start_index, stop_index in intervals:
            is_needed[max(start_index - MAX_INTERPOLATED_HOURS, 0) : stop_index + MAX_INTERPOLATED_HOURS] = (
                True
            )
        needed_record = AnalysisRecord(self.rain, is_needed & self.is_used)
        rain = InterpolatedRain(needed_record, 0, self.hour_count, rows, columns)
        unread_blocks = iter(rain)
        read_stop_index = 0
        buffered_blocks = deque[tuple[int, int, Depths]]()
        for start_index, stop_index in intervals:
            while read_stop_index < stop_index:
                block = next(unread_blocks, None)
                if block is None:
                    break
                block_start, values = block
                read_stop_index = block_start + len(values)
                buffered_blocks.append((block_start, read_stop_index, values))
            while buffered_blocks and buffered_blocks[0][1] <= start_index:
                buffered_blocks.popleft()

            fields = np.full((stop_index - start_index, *rain.shape), np.nan, np.float32)
            for block_start, block_stop, values in buffered_blocks:
                overlap_start = max(block_start, start_index)
                overlap_stop = min(block_stop, stop_index)
                if overlap_start < overlap_stop:
                    overlap = values[overlap_start - block_start : overlap_stop - block_start]
                    fields[overlap_start - start_index : overlap_stop - start_index] = overlap
            yield fields


class InterpolatedRain:
    """Iterates over (start index, fields) for the used hours from `start_index` to before `stop_index`.

    Gaps of up to `MAX_INTERPOLATED_HOURS` are interpolated in time, because an omitted hour would count as
    dry in every total that includes it. Only the window `rows`, `columns` is read. With `prefetch`, another
    thread decodes and screens the next block.
    """

    def __init__(
        self,
        record: AnalysisRecord,
        start_index: int,
        stop_index: int,
        rows: slice,
        columns: slice,
        *,
        prefetch: bool = False,
    ) -> None:
        self._prefetch = prefetch
        self._start_index = start_index
        self._stop_index = stop_index
        # Reading from a multiple of 24 hours aligns the blocks with the chunks of most files.
        self._read_offset = max(start_index - MAX_INTERPOLATED_HOURS, 0) // 24 * 24
        hours = slice(self._read_offset, stop_index + MAX_INTERPOLATED_HOURS)
        self._is_used = record.is_used[hours]
        self._rain = record.rain[hours, rows, columns].assign_coords(present=("time", self._is_used))
        self._interpolated_counts = np.zeros(len(self._is_used), np.int64)
        self._max_gap_steps = record.max_interpolated_steps
        # The flat cell indices and the depths of the wet interpolated values, by hour index.
        self._filled_rain = defaultdict[int, list[tuple[NDArray[np.intp], Depths]]](list)
        self.shape = self._rain.shape[1:]

    def sum_filled_rain(self, start_index: int, stop_index: int) -> Depths | None:
        """Return the interpolated rain (y, x) in hours already yielded, or None if there is none."""
        if not self._filled_rain:
            return None
        parts = [
            part for index in range(start_index, stop_index) for part in self._filled_rain.get(index, ())
        ]
        if not parts:
            return None
        total_mm = np.zeros(self.shape, np.float32)
        for cell_indices, depths_mm in parts:
            total_mm.flat[cell_indices] += depths_mm
        return total_mm

    def count_values(self, start_index: int) -> tuple[int, int]:
        """After iteration, return the counts of interpolated and of all values from `start_index` on."""
        hours = slice(start_index - self._read_offset, self._stop_index - self._read_offset)
        value_count = int(self._is_used[hours].sum()) * self.shape[0] * self.shape[1]
        return int(self._interpolated_counts[hours].sum()), value_count

    def __iter__(self) -> Iterator[tuple[int, Depths]]:
        for relative_start, values in self._interpolate_blocks():
            block_start = self._read_offset + relative_start
            skipped_count = max(0, self._start_index - block_start)
            requested = values[skipped_count : max(0, self._stop_index - block_start)]
            if len(requested):
                yield block_start + skipped_count, requested

    def _interpolate_blocks(self) -> Iterator[tuple[int, Depths]]:
        # The last hours of each block stay pending until the next is read, in case a gap spans the two.
        pending_start = 0
        pending = np.empty((0, *self.shape), np.float32)
        rain_blocks = prefetch_items(blocks(self._rain), 1) if self._prefetch else blocks(self._rain)
        for block_start, values, is_incomplete in _split_gappy_blocks(rain_blocks):
            has_gaps = _has_transient_gaps(pending, values) if is_incomplete else np.isnan(pending).any()
            is_contiguous = block_start == pending_start + len(pending)
            if not (has_gaps and is_contiguous):
                yield pending_start, pending
                pending_start = block_start
                pending = pending[:0]
            if has_gaps:
                values = np.concatenate(
                    [pending, values]
                )  # This copies, so an in-memory record is unchanged.
                hours = slice(pending_start, pending_start + len(values))
                filled_counts, filled_fields = interpolate_fields(values, self._max_gap_steps)
                self._interpolated_counts[hours] += filled_counts
                if filled_fields is not None:
                    self._store_filled_rain(self._read_offset + pending_start, filled_fields)
            final_count = max(0, len(values) - MAX_INTERPOLATED_HOURS - 1)
            yield pending_start, values[:final_count]
            pending_start += final_count
            pending = values[final_count:].copy()
        yield pending_start, pending

    def _store_filled_rain(self, start_index: int, filled_fields: Depths) -> None:
        for offset in np.flatnonzero(filled_fields.any((1, 2))).tolist():
            cell_indices = np.flatnonzero(filled_fields[offset])
            self._filled_rain[start_index + offset].append(
                (cell_indices, filled_fields[offset].flat[cell_indices])
            )
