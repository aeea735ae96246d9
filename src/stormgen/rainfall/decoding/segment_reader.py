"""Read a window of a record from its file segments, and check that overlapping segments agree."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.file_segment import FileSegment
from stormgen.rainfall.record import BLOCK_VALUES, Depths, as_slice, format_time
from stormgen.runtime.threads import map_on_cores

AGREEMENT_TOLERANCE_MM = 0.051  # Allows for one copy that is rounded to 0.1 mm and one that is exact.
MIN_PARALLEL_VALUES = 2**19
"""Reading a segment with fewer values is mostly Python, which threads do not make faster."""


class SegmentReader:
    """A `ReadFunction` over the segments of a record.

    A slot is one source `step` on the record's time axis, and each step of the record is the sum of
    `slots_per_step` slots. `origins` gives each segment's first (row, column) on the record's grid. `runs`
    has one column for each run of consecutive slots, in time order, with four rows: start slot, stop slot,
    segment index, and the index of the run's first step within that segment.
    """

    def __init__(
        self,
        segments: Sequence[FileSegment],
        origins: Sequence[tuple[int, int]],
        runs: NDArray[np.int64],
        step: np.timedelta64,
        slots_per_step: int,
    ) -> None:
        self.segments = segments
        self.origins = origins
        self.runs = runs
        self.step = step
        self.slots_per_step = slots_per_step
        grid_shapes = {segment.layout.grid.shape for segment in segments}
        self.is_mosaic = len(grid_shapes) > 1 or any(origin != (0, 0) for origin in origins)

    def __call__(self, *index: Any) -> Depths:
        *members, steps, rows, columns = index
        if self.slots_per_step == 1:
            return self._read_slots(members, steps, rows, columns)
        values_per_slot = math.prod(
            [*map(len, members), rows.stop - rows.start, columns.stop - columns.start]
        )
        batch_size = max(1, BLOCK_VALUES // (values_per_slot * self.slots_per_step))
        sums = []
        for batch in np.split(steps, range(batch_size, len(steps), batch_size)):
            slots = (batch[:, None] * self.slots_per_step + np.arange(self.slots_per_step)).ravel()
            values = self._read_slots(members, slots, rows, columns)
            grouped = values.reshape(*values.shape[:-3], -1, self.slots_per_step, *values.shape[-2:])
            sums.append(grouped.sum(-3))
        return np.concatenate(sums, -3)

    def _find_stored_steps(self, slots: NDArray[np.intp]) -> tuple[NDArray[np.int64], ...]:
        """Return the slot, segment index and step within the segment of each stored step among `slots`."""
        is_in_range = (self.runs[0] <= slots[-1]) & (self.runs[1] > slots[0])
        start_slots, stop_slots, segment_indices, first_steps = self.runs[:, is_in_range]
        start_positions, stop_positions = np.searchsorted(slots, [start_slots, stop_slots])
        counts = stop_positions - start_positions
        run_indices = np.repeat(np.arange(len(counts)), counts)
        # Concatenate range(start, stop) for all runs without a Python loop.
        positions = np.arange(len(run_indices)) + (stop_positions - np.cumsum(counts))[run_indices]
        stored_slots = slots[positions]
        segment_steps = stored_slots + (first_steps - start_slots)[run_indices]
        return stored_slots, segment_indices[run_indices], segment_steps

    def _read_slots(self, members: list[Any], slots: NDArray[np.intp], rows: slice, columns: slice) -> Depths:
        stored_slots, segment_indices, segment_steps = self._find_stored_steps(slots)
        is_stored_once = np.array_equal(stored_slots, slots) and not self.is_mosaic
        if (
            is_stored_once
            and (np.diff(segment_steps) > 0).all()
            and (segment_indices == segment_indices[0]).all()
        ):
            # One read supplies everything, so nothing has to be copied.
            segment = self.segments[segment_indices[0]]
            return np.ascontiguousarray(
                segment.read_depths(self.step, *members, segment_steps, rows, columns)
            )

        shape = (*map(len, members), len(slots), rows.stop - rows.start, columns.stop - columns.start)
        result = np.empty(shape, np.float32) if is_stored_once else np.full(shape, np.nan, np.float32)
        last_segment_by_position = np.full(len(slots), -1)
        order = np.lexsort((segment_steps, segment_indices))
        segment_starts = np.flatnonzero(np.diff(segment_indices[order], prepend=-1))
        entries_by_segment = np.split(order, segment_starts)[1:]

        def read_entries(entries: NDArray[np.intp]) -> tuple[Depths, Depths] | None:
            """Return one segment's part of `result` and its values, or None if it is outside the window."""
            segment_index = segment_indices[entries[0]]
            segment = self.segments[segment_index]
            origin_row, origin_column = self.origins[segment_index]
            row_count, column_count = segment.layout.grid.shape
            segment_rows, result_rows = _intersect_axis(rows, origin_row, row_count)
            segment_columns, result_columns = _intersect_axis(columns, origin_column, column_count)
            if result_rows.start >= result_rows.stop or result_columns.start >= result_columns.stop:
                return None
            steps = segment_steps[entries]
            values = segment.read_depths(self.step, *members, steps, segment_rows, segment_columns)
            return result[..., result_rows, result_columns], values

        # Most formats decode whole fields, however small the window is.
        decoded_count = len(order) * math.prod(self.segments[0].layout.grid.shape)
        is_parallel = decoded_count >= MIN_PARALLEL_VALUES * len(entries_by_segment)
        with map_on_cores(read_entries, entries_by_segment, is_parallel=is_parallel) as parts:
            for entries, part in zip(entries_by_segment, parts, strict=True):
                if part is not None:
                    positions = np.searchsorted(slots, stored_slots[entries])
                    segment_index = segment_indices[entries[0]]
                    self._insert_fields(
                        *part, positions, segment_index, segment_steps[entries], last_segment_by_position
                    )
        return result

    def _insert_fields(
        self,
        window: Depths,
        values: Depths,
        positions: NDArray[np.intp],
        segment_index: int,
        steps: NDArray[np.int64],
        last_segment_by_position: NDArray[np.int_],
    ) -> None:
        """Copy one segment's `steps` to `positions` of `window`, merging them with any fields there."""
        has_duplicates = len(set(positions.tolist())) < len(positions)
        if not has_duplicates and (last_segment_by_position[positions] < 0).all():
            window[..., as_slice(positions), :, :] = values
            last_segment_by_position[positions] = segment_index
            return
        segment = self.segments[segment_index]
        for position, step_index, field in zip(positions, steps, np.moveaxis(values, -3, 0), strict=True):
            earlier_segment = self.segments[last_segment_by_position[position]]
            _merge_field(window[..., position, :, :], field, earlier_segment, segment, step_index)
            last_segment_by_position[position] = segment_index


def _merge_field(
    target: Depths, field: Depths, earlier_segment: FileSegment, segment: FileSegment, step_index: int
) -> None:
    """Fill the missing cells of `target` from `field`. Cells that both have must agree."""
    differences_mm = np.abs(field - target)
    if (differences_mm > AGREEMENT_TOLERANCE_MM).any():
        raise StormGenError(
            f"{earlier_segment.name} and {segment.name} give different rain for "
            f"{format_time(segment.times[step_index])} (by up to {np.nanmax(differences_mm):.3g} mm); "
            "keep one of the two."
        )
    np.copyto(target, field, where=np.isnan(target))


def _intersect_axis(requested: slice, segment_offset: int, segment_size: int) -> tuple[slice, slice]:
    """Return the part of `requested` that a segment covers, relative to the segment and to the request."""
    start = max(requested.start, segment_offset)
    stop = min(requested.stop, segment_offset + segment_size)
    in_segment = slice(start - segment_offset, stop - segment_offset)
    in_request = slice(start - requested.start, stop - requested.start)
    return in_segment, in_request
