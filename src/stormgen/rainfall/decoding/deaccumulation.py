"""Convert running totals to the depth in each time step."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall.decoding.file_segment import MISSING_CODES, NO_DATA_MM, FileSegment, GridLayout
from stormgen.rainfall.decoding.intervals import check_units_agree
from stormgen.rainfall.decoding.running_totals import NOISE_MM, assign_total_starts
from stormgen.rainfall.decoding.units import RainUnits
from stormgen.rainfall.record import HOUR, ZERO_DURATION, Depths

_MAX_STEP_MM = 2000.0  # Above the world record for 24 hours.


class _StoredField(NamedTuple):
    """One step of one segment."""

    end_time: np.datetime64
    segment_index: int
    step_index: int


type _PreviousFields = dict[tuple[int, int], _StoredField]
"""For a (segment index, step index), the preceding total that has the same start."""


def deaccumulate_segments(segments: Sequence[FileSegment]) -> Sequence[FileSegment]:
    """Return the segments with running totals differenced. Other segments are returned unchanged.

    A step is absent if the total before it is absent. The first step of a record that does not state when
    its totals began is also absent, unless it is dry or coincides with a periodic reset.
    """
    segments = assign_total_starts(segments)
    previous_fields = _find_previous_fields(segments)
    if previous_fields or any(segment.units.is_cumulative for segment in segments):
        return _difference_segments(segments, previous_fields)
    for segment in segments:
        if segment.starts is not None and segment.step is None:
            raise StormGenError(f"{segment.name}: the intervals differ in length; give rain in equal steps.")
    return segments


def _find_previous_fields(segments: Sequence[FileSegment]) -> _PreviousFields:
    fields_by_start: dict[np.datetime64, list[_StoredField]] = defaultdict(list)
    for segment_index, segment in enumerate(segments):
        if segment.starts is None:
            continue
        for step_index, start_time in enumerate(segment.starts):
            field = _StoredField(segment.times[step_index], segment_index, step_index)
            fields_by_start[start_time].append(field)
    previous_fields: _PreviousFields = {}
    for fields in fields_by_start.values():
        fields_by_end = [list(group) for _, group in groupby(sorted(fields), lambda field: field.end_time)]
        for earlier_fields, later_fields in pairwise(fields_by_end):
            for field in later_fields:
                previous_fields[field.segment_index, field.step_index] = earlier_fields[0]
    return previous_fields


def _difference_segments(
    segments: Sequence[FileSegment], previous_fields: _PreviousFields
) -> list[FileSegment]:
    previous_by_segment = {}
    durations_by_segment = {}
    for segment_index, segment in enumerate(segments):
        if segment.starts is None:
            continue
        previous_by_step = [
            previous_fields.get((segment_index, index)) for index in range(len(segment.times))
        ]
        interval_starts = [
            previous.end_time if previous else start_time
            for previous, start_time in zip(previous_by_step, segment.starts, strict=True)
        ]
        previous_by_segment[segment_index] = previous_by_step
        durations_by_segment[segment_index] = segment.times - np.array(interval_starts)
    all_durations = np.concatenate(list(durations_by_segment.values()))
    if not (all_durations > ZERO_DURATION).any():
        raise StormGenError(
            f"{segments[0].name}: hour 0 of a forecast contains no rain; give hour 1 or later."
        )
    step = all_durations[all_durations > ZERO_DURATION].min()  # A series may begin with an empty interval.

    check_units_agree(segments, step)
    differenced_segments = list(segments)
    for segment_index, durations in durations_by_segment.items():
        segment = segments[segment_index]
        differenced_segments[segment_index] = replace(
            segment,
            layout=GridLayout(segment.layout.grid, flip_y=False, flip_x=False),
            stamp="end",
            step=step,
            units=RainUnits(1.0, None, f"running totals of {segment.units.text}"),
            read=_DifferencingReader(segments, segment_index, previous_by_segment[segment_index]),
            present=(durations == step) & segment.present,
        )
    missing_count = int((all_durations > step).sum())
    if missing_count:
        message = (
            f"{segments[0].name}: {missing_count:,} running totals lack the one before, "
            "so their rain is missing."
        )
        warnings.warn(message, StormGenWarning, stacklevel=2)
    return differenced_segments


@dataclass(frozen=True)
class _DifferencingReader:
    """A `ReadFunction` that returns each total of one segment, minus the previous total if there is one."""

    segments: Sequence[FileSegment]
    segment_index: int
    previous_by_step: Sequence[_StoredField | None]

    def __call__(self, *index: Any) -> Depths:
        *members, steps, rows, columns = index
        values = self._read_totals(self.segment_index, members, steps, rows, columns)
        is_large = values >= NO_DATA_MM
        is_code = np.isin(values, MISSING_CODES)
        previous_fields = (self.previous_by_step[step_index] for step_index in steps)
        subtractions = [(field, position) for position, field in enumerate(previous_fields) if field]
        for segment_index, group in groupby(subtractions, lambda pair: pair[0].segment_index):
            fields, positions = zip(*group, strict=True)
            sorted_steps, order = np.unique([field.step_index for field in fields], return_inverse=True)
            previous_totals = self._read_totals(segment_index, members, sorted_steps, rows, columns)
            values[..., positions, :, :] -= previous_totals[..., order, :, :]
        # A large total is a missing-value code only if it jumps to its value, or stays at a usual code.
        values[(is_large & (values > _MAX_STEP_MM)) | (is_code & (values == 0))] = np.nan
        values[(values < 0) & (values > -NOISE_MM)] = 0
        return values

    def _read_totals(
        self, segment_index: int, members: list[Any], steps: Any, rows: slice, columns: slice
    ) -> Depths:
        segment = self.segments[segment_index]
        values = segment.read_totals(*members, steps, rows, columns)
        if segment.units.seconds and segment.starts is not None:  # Each value is a mean rate since the start.
            elapsed_hours = (segment.times - segment.starts)[steps] / HOUR
            values *= elapsed_hours.astype(np.float32)[:, None, None]
        return values
