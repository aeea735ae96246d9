"""Concatenate file segments into one lazy record with a regular time axis."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall.decoding.coverage import mask_uncovered_cells
from stormgen.rainfall.decoding.deaccumulation import deaccumulate_segments
from stormgen.rainfall.decoding.file_segment import FileSegment
from stormgen.rainfall.decoding.intervals import apply_stated_period, check_units_agree, find_common_step
from stormgen.rainfall.decoding.segment_reader import SegmentReader
from stormgen.rainfall.decoding.units import MAX_SECONDS_FROM_EPOCH
from stormgen.rainfall.grid import Grid
from stormgen.rainfall.record import (
    CHUNK_TIMES_KEY,
    EPOCH,
    HOUR,
    MAX_STEPS,
    MINUTE,
    ZERO_DURATION,
    LazyRain,
    ReadFunction,
    Times,
    build_record_coords,
    create_record,
    format_time,
)

_MAX_LISTED_PRODUCTS = 3


def concatenate_segments(
    segments: Sequence[FileSegment], *, keep_step: bool = False, keep_zeros: bool = True
) -> xr.DataArray:
    """Return one record from segments in any order.

    Unless `keep_step` is True, steps shorter than an hour are summed to hours, and an hour that lacks any
    of its steps is absent. Unless `keep_zeros` is True, cells that are zero for years are missing.
    """
    segments = sorted(map(apply_stated_period, segments), key=lambda segment: segment.times.min())
    segments = _drop_overlapping_intervals(deaccumulate_segments(segments))
    source_step = find_common_step(segments)
    check_units_agree(segments, source_step)
    grid, origins = _find_common_grid(segments)
    _check_same_members(segments)
    first_segment = segments[0]

    runs_by_segment = [_find_runs(segment, source_step) for segment in segments]
    run_counts = [len(first_ends) for first_ends, *_ in runs_by_segment]
    segment_indices = np.repeat(np.arange(len(segments)), run_counts)
    first_ends, first_steps, run_lengths, is_run_present = map(
        np.concatenate, zip(*runs_by_segment, strict=True)
    )
    phase = _find_common_phase(segments, segment_indices, first_ends, source_step)

    # A slot is one source step on the record's time axis; see `SegmentReader`.
    record_step = source_step if keep_step else max(source_step, HOUR)
    slots_per_step = int(record_step // source_step)
    first_time = first_ends.min()
    if slots_per_step > 1:
        first_time += (EPOCH + phase - first_time) % HOUR  # Round up to the end of the hour.
    start_slots = (first_ends - first_time) // source_step + slots_per_step - 1
    stop_slots = start_slots + run_lengths
    step_count = int(stop_slots.max() - 1) // slots_per_step + 1
    if step_count * slots_per_step > MAX_STEPS:
        last_time = (first_ends + (run_lengths - 1) * source_step).max()
        raise StormGenError(
            f"{segments[-1].name}: from {format_time(first_time)} to {format_time(last_time)} is over "
            f"{MAX_STEPS:,} steps, the limit; check the times, or give a shorter period."
        )
    _check_time_range(first_segment.name, first_time - record_step, first_time + step_count * record_step)

    runs = np.stack([start_slots, stop_slots, segment_indices, first_steps])[:, is_run_present]
    runs = runs[:, np.argsort(runs[0], kind="stable")]
    is_slot_present = np.zeros(step_count * slots_per_step, bool)
    for start_slot, stop_slot in runs[:2].T:
        is_slot_present[start_slot:stop_slot] = True
    present = is_slot_present.reshape(step_count, slots_per_step).all(1)

    shape: tuple[int, ...] = (step_count, *grid.shape)
    if first_segment.members:
        shape = (len(_get_member_labels(first_segment)), *shape)
    times = np.arange(first_time, first_time + step_count * record_step, record_step)
    read: ReadFunction = SegmentReader(segments, origins, runs, source_step, slots_per_step)
    if not keep_zeros and not first_segment.members:
        read = mask_uncovered_cells(read, first_segment.name, times - record_step, present, grid.shape)
    coords = {**first_segment.members, **build_record_coords(times, record_step, grid, present)}
    rain = create_record(LazyRain(read, shape), coords, _merge_attrs(segments))
    rain.encoding["read_as"] = (
        f"; read as {first_segment.units.text} in {source_step / MINUTE:g}-minute steps"
    )
    chunk_times = [
        segment.times[:: segment.steps_per_chunk] + _get_time_to_end(segment, source_step)
        for segment in segments
        if segment.steps_per_chunk > 1
    ]
    if chunk_times:
        rain.encoding[CHUNK_TIMES_KEY] = np.unique(np.concatenate(chunk_times))
    if slots_per_step > 1 and not present.any():
        message = (
            f"{first_segment.name}: no hour has all {slots_per_step} of its steps, so all rain is missing; "
            "add the other files."
        )
        warnings.warn(message, StormGenWarning, stacklevel=2)
    return rain


def _check_time_range(name: str, start_time: np.datetime64, stop_time: np.datetime64) -> None:
    """Refuse times that would overflow the record's nanosecond time axis, as those of a damaged header do."""
    limit = np.timedelta64(MAX_SECONDS_FROM_EPOCH, "s")
    if max(EPOCH - start_time, stop_time - EPOCH) > limit:
        raise StormGenError(f"{name}: some times are outside the years 1685 to 2255; repair them.")


def _find_runs(segment: FileSegment, step: np.timedelta64) -> tuple[NDArray[Any], ...]:
    """Split a segment into runs of consecutive steps that are all present or all absent.

    Returns, for each run, the end time and the index of its first step, its length, and its presence.
    """
    present = np.broadcast_to(segment.present, segment.times.shape)
    is_break = (np.diff(segment.times) != step) | np.diff(present)
    start_indices = np.flatnonzero(np.append(True, is_break))
    lengths = np.diff(start_indices, append=len(present))
    first_ends = segment.times[start_indices] + _get_time_to_end(segment, step)
    return first_ends, start_indices, lengths, present[start_indices]


def _get_time_to_end(segment: FileSegment, step: np.timedelta64) -> np.timedelta64:
    return {"start": step, "middle": step // 2, "end": ZERO_DURATION}[segment.stamp]


def _find_common_phase(
    segments: Sequence[FileSegment], segment_indices: NDArray[np.intp], end_times: Times, step: np.timedelta64
) -> np.timedelta64:
    """Return the offset from a multiple of `step` that all `end_times` must share."""
    phases = (end_times - EPOCH) % step
    is_out_of_phase = phases != phases[0]
    if is_out_of_phase.any():
        index = np.argmax(is_out_of_phase)
        raise StormGenError(
            f"{segments[segment_indices[index]].name}: the step ending {format_time(end_times[index])} is "
            f"out of phase with the one ending {format_time(end_times[0])} in {segments[0].name}; "
            "give files of one product."
        )
    return phases[0]


def _drop_overlapping_intervals(segments: Sequence[FileSegment]) -> Sequence[FileSegment]:
    """Of a product issued more often than its duration, keep one series of non-overlapping intervals.

    The series aligned to whole hours or days is kept, unless another has at least two more fields.
    """
    step = segments[0].step
    if step is None or not all(segment.is_rolling and segment.step == step for segment in segments):
        return segments
    end_times = np.array([segment.times[0] for segment in segments])
    phases = (end_times - EPOCH) % step
    counts = Counter(phases)
    best_phase = max(counts, key=lambda phase: counts[phase] + (1.5 if phase == ZERO_DURATION else 0))
    is_retained = phases == best_phase
    retained_ends = end_times[is_retained]
    dropped_ends = end_times[~is_retained]
    nearest_indices = np.searchsorted(retained_ends, dropped_ends - step, "right")
    nearest_ends = retained_ends[nearest_indices.clip(max=len(retained_ends) - 1)]
    overlaps_retained = np.abs(nearest_ends - dropped_ends) < step
    if not len(dropped_ends) or not overlaps_retained.all():
        return segments
    message = (
        f"{len(dropped_ends):,} fields overlap the steps kept, from {format_time(retained_ends[0])} on, "
        "and are left out."
    )
    warnings.warn(message, StormGenWarning, stacklevel=2)
    return [segments[index] for index in np.flatnonzero(is_retained).tolist()]


def _get_member_labels(segment: FileSegment) -> list[Any]:
    return np.asarray(segment.members.get("member", [])).tolist()


def _check_same_members(segments: Sequence[FileSegment]) -> None:
    expected_labels = _get_member_labels(segments[0])
    for segment in segments:
        if _get_member_labels(segment) != expected_labels:
            raise StormGenError(
                f"{segment.name} and {segments[0].name} have different members; open them separately."
            )


def _merge_attrs(segments: Sequence[FileSegment]) -> dict[str, Any]:
    attrs = dict(segments[0].attrs)
    products = list(
        dict.fromkeys(segment.attrs["product"] for segment in segments if "product" in segment.attrs)
    )
    if len(products) > _MAX_LISTED_PRODUCTS:
        products = [*products[:_MAX_LISTED_PRODUCTS], "and others"]
    if products:
        attrs["product"] = "; ".join(products)
    if any(segment.attrs.get("selected") for segment in segments):
        attrs["selected"] = 1
    return attrs


def _find_common_grid(segments: Sequence[FileSegment]) -> tuple[Grid, list[tuple[int, int]]]:
    """Return the record's grid, and each segment's first (row, column) on it.

    Storm catalogs are cropped from one product to different domains, so their grids may be different windows
    of one lattice. All other segments must share one grid.
    """
    grids = [segment.layout.grid for segment in segments]
    base = grids[0]
    if all(grid == base for grid in grids):
        return base, [(0, 0)] * len(segments)
    starts = np.round(
        [((grid.y[0] - base.y[0]) / base.dy, (grid.x[0] - base.x[0]) / base.dx) for grid in grids]
    )
    stops = starts + np.array([grid.shape for grid in grids])
    for segment, grid, start, stop in zip(segments, grids, starts, stops, strict=True):
        expected_grid = _extend_lattice(base, start, stop) if segment.attrs.get("selected") else base
        if grid != expected_grid:
            raise StormGenError(
                f"{segment.name} ({grid}) is not on the grid of {segments[0].name} ({base}); "
                "give files with the same cells in the same location."
            )
    origins = [(int(row), int(column)) for row, column in starts - starts.min(0)]
    return _extend_lattice(base, starts.min(0), stops.max(0)), origins


def _extend_lattice(base: Grid, start: NDArray[Any], stop: NDArray[Any]) -> Grid:
    """Return the cells from (row, column) `start` to `stop` of `base`, which may be outside its extent."""
    y = base.y[0] + base.dy * np.arange(start[0], stop[0])
    x = base.x[0] + base.dx * np.arange(start[1], stop[1])
    return Grid(x, y, base.crs, base.dx, base.dy)
