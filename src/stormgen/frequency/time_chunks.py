"""Search a whole record in time chunks, which can be distributed among workers.

A chunk depends on earlier rain only through the hours at which its first storms start. In a sequential search
the previous chunk supplies them. A worker that runs ahead estimates them from a warm-up of a few days, since
two searches that agree on one storm agree from then on. The estimate is checked when the chunk's results are
merged, and a chunk with wrong start indices is searched again. The result never depends on the workers.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stormgen.frequency.checkpoint import SearchCheckpoint
from stormgen.frequency.filled_gaps import is_core_interpolated
from stormgen.frequency.gaps import AnalysisRecord, InterpolatedRain
from stormgen.frequency.placement import Window, compute_enclosing_window, shift_slice
from stormgen.frequency.search import Detection, StormSearch, run_searches
from stormgen.frequency.targets import SearchTarget
from stormgen.frequency.top_storms import TargetState, TopStorms
from stormgen.rainfall.artefacts.detection import FlaggedCells, merge_cells
from stormgen.rainfall.grid import FloatArray
from stormgen.runtime import Progress
from stormgen.runtime.executor import Executor

# These three lengths are multiples of the longest `wait_hours` of the targets.
WARM_UP_WAITS = 8
MIN_CHUNK_WAITS = 64
_BUFFERED_WAITS = 3
# On a small grid, chunks are lengthened towards this many values, to offset the overhead of a job.
CHUNK_VALUE_COUNT = 2**21
MAX_CHUNK_HOURS = 17_568
# Targets whose unfinished storms would together buffer more values than this are searched in separate passes.
MAX_BUFFERED_VALUES = 2**27


class TimeChunk(NamedTuple):
    """The hours from `start_index` to before `stop_index`, for the targets at `target_indices`."""

    target_indices: range
    start_index: int
    stop_index: int


class _ChunkJob(NamedTuple):
    """A chunk, with values by target and duration. `start_indices` is None if a warm-up is needed."""

    chunk: TimeChunk
    start_indices: list[list[int]] | None
    min_peaks_mm: list[list[float]]


class _TargetSummary(NamedTuple):
    """One target's observations in a chunk, and the start indices for the next chunk."""

    start_indices: list[int]
    coverage: NDArray[np.float32]
    observed_hours: FloatArray
    total_rain_mm: FloatArray


class _ChunkSummary(NamedTuple):
    """The last result of a chunk's job."""

    targets: list[_TargetSummary]
    interpolated_value_count: int
    read_value_count: int
    flagged_cells: FlaggedCells


def plan_chunks(record: AnalysisRecord, targets: Sequence[SearchTarget]) -> list[TimeChunk]:
    """Return the chunks in search order. All but the last of a pass have similar numbers of used hours."""
    used_indices = np.flatnonzero(record.is_used)
    chunks = []
    for target_indices in _group_into_passes(targets):
        pass_targets = [targets[index] for index in target_indices]
        rows, columns = compute_enclosing_window([target.placements for target in pass_targets])
        cell_count = (rows.stop - rows.start) * (columns.stop - columns.start)
        min_chunk_hours = MIN_CHUNK_WAITS * max(target.max_wait_hours for target in pass_targets)
        chunk_hours = max(min(CHUNK_VALUE_COUNT // cell_count, MAX_CHUNK_HOURS), min_chunk_hours)
        # Most files, and the chunks within them, hold whole days.
        inner_boundaries = used_indices[chunk_hours::chunk_hours] // 24 * 24
        boundaries = sorted({0, *inner_boundaries.tolist(), record.hour_count})
        chunks += [TimeChunk(target_indices, start, stop) for start, stop in pairwise(boundaries)]
    return chunks


def _group_into_passes(targets: Sequence[SearchTarget]) -> Iterator[range]:
    first_index = 0
    buffered_value_count = 0
    for index, target in enumerate(targets):
        value_count = _BUFFERED_WAITS * target.max_wait_hours * target.placements.position_count
        if buffered_value_count and buffered_value_count + value_count > MAX_BUFFERED_VALUES:
            yield range(first_index, index)
            first_index = index
            buffered_value_count = 0
        buffered_value_count += value_count
    yield range(first_index, len(targets))


def search_record(
    record: AnalysisRecord,
    chunks: Sequence[TimeChunk],
    top_storms: TopStorms,
    checkpoint: SearchCheckpoint,
    executor: Executor,
    progress: Progress | None,
) -> None:
    """Search the `chunks` that `top_storms` has not finished, and merge their results into it."""
    targets = list(top_storms.states)
    counters = top_storms.counters

    def get_states(chunk: TimeChunk) -> list[TargetState]:
        return [top_storms.states[targets[index]] for index in chunk.target_indices]

    def create_job(chunk_index: int) -> _ChunkJob:
        chunk = chunks[chunk_index]
        states = get_states(chunk)
        has_known_start = chunk_index == counters.chunk_count or chunk.start_index == 0
        start_indices = [state.start_indices for state in states] if has_known_start else None
        return _ChunkJob(chunk, start_indices, [state.min_peaks_mm for state in states])

    search_chunk = partial(_search_chunk, record, targets)
    remaining_indices = range(counters.chunk_count, len(chunks))
    all_results = executor.stream_results(search_chunk, map(create_job, remaining_indices))
    for chunk_index in remaining_indices:
        chunk = chunks[chunk_index]
        states = get_states(chunk)
        results = all_results
        assumed_start_indices = next(results)
        if assumed_start_indices != [state.start_indices for state in states]:
            # The warm-up did not converge. Discard this job's results, and repeat it from the known start.
            next(result for result in results if isinstance(result, _ChunkSummary))
            results = executor.stream_results(search_chunk, [create_job(chunk_index)])
            next(results)

        chunk_fraction = 0.0
        result = next(results)
        while isinstance(result, Detection):
            states[result.search_index].heaps[result.duration].add_storm(result.storm, result.depths_mm)
            if progress:
                elapsed_hours = result.storm.peak_index - chunk.start_index
                chunk_fraction = max(chunk_fraction, elapsed_hours / (chunk.stop_index - chunk.start_index))
                progress(chunk_index + chunk_fraction, len(chunks))
            result = next(results)

        _merge_target_summaries(states, chunk, result.targets)
        counters.interpolated_value_count += result.interpolated_value_count
        counters.read_value_count += result.read_value_count
        top_storms.flagged_parts.append(result.flagged_cells)
        counters.chunk_count += 1
        checkpoint.save_if_due()
        if progress:
            progress(chunk_index + 1, len(chunks))


def _merge_target_summaries(
    states: Sequence[TargetState], chunk: TimeChunk, summaries: Sequence[_TargetSummary]
) -> None:
    for state, summary in zip(states, summaries, strict=True):
        state.start_indices = summary.start_indices
        state.coverage[chunk.start_index : chunk.stop_index] = summary.coverage
        state.observed_hours += summary.observed_hours
        state.total_rain_mm += summary.total_rain_mm


def _search_chunk(
    record: AnalysisRecord, all_targets: Sequence[SearchTarget], job: _ChunkJob
) -> Iterator[Any]:
    """Yield the start indices that the search assumes, then each `Detection`, then a `_ChunkSummary`."""
    chunk = job.chunk
    record, flagged_parts = record.start_screening()
    targets = [all_targets[index] for index in chunk.target_indices]
    rows, columns = compute_enclosing_window([target.placements for target in targets])
    start_indices = job.start_indices
    if start_indices is None:
        start_indices = _estimate_start_indices(record, targets, chunk.start_index, (rows, columns))
    yield start_indices

    searches = [
        StormSearch(target, record.hour_count, target_starts, min_peaks_mm, chunk.start_index)
        for target, target_starts, min_peaks_mm in zip(targets, start_indices, job.min_peaks_mm, strict=True)
    ]
    # The hour before a storm is also read, to determine whether a gap censors the storm.
    read_start_index = max(0, min(map(min, start_indices)) - 1)
    rain = InterpolatedRain(record, read_start_index, chunk.stop_index, rows, columns, prefetch=True)
    has_data = np.zeros(record.hour_count, bool)
    stop_index = chunk.stop_index if chunk.stop_index < record.hour_count else np.inf
    origin = rows.start, columns.start
    for detection in run_searches(rain, origin, searches, stop_index, has_data):
        yield _censor_if_interpolated(detection, targets[detection.search_index], rain, origin)

    hours = slice(chunk.start_index, chunk.stop_index)
    data_hour_count = int(has_data[hours].sum())
    summaries = [
        _TargetSummary(
            search.start_indices,
            search.coverage[hours],
            data_hour_count - search.missing_hours,
            search.total_rain_mm,
        )
        for search in searches
    ]
    cells = merge_cells(flagged_parts)
    chunk_cells = cells[(cells["step"] >= chunk.start_index) & (cells["step"] < chunk.stop_index)]
    yield _ChunkSummary(summaries, *rain.count_values(chunk.start_index), chunk_cells)


def _censor_if_interpolated(
    detection: Detection, target: SearchTarget, rain: InterpolatedRain, origin: tuple[int, int]
) -> Detection:
    """Mark the storm as censored if its core was in a gap. `origin` is the first cell of `rain`."""
    storm = detection.storm
    start_index = max(storm.first_index, storm.peak_index - detection.duration // target.step_hours)
    filled_fields = rain.sum_filled_rain(start_index, storm.peak_index + 2)
    if filled_fields is None:
        return detection
    placements = target.placements
    window = shift_slice(placements.rows, -origin[0]), shift_slice(placements.columns, -origin[1])
    (filled_mm,) = placements.compute_means(filled_fields[None, *window])
    if not is_core_interpolated(detection.depths_mm, filled_mm):
        return detection
    return detection._replace(storm=storm._replace(is_censored=True))


def _estimate_start_indices(
    record: AnalysisRecord, targets: Sequence[SearchTarget], chunk_start_index: int, window: Window
) -> list[list[int]]:
    """Return the start indices that a search reaches after a warm-up ending at `chunk_start_index`."""
    rows, columns = window
    warm_up_hours = WARM_UP_WAITS * max(target.max_wait_hours for target in targets)
    rain = InterpolatedRain(
        record, max(0, chunk_start_index - warm_up_hours), chunk_start_index, rows, columns
    )
    searches = [
        StormSearch(target, record.hour_count, min_peaks_mm=[np.inf] * len(target.durations))
        for target in targets
    ]
    deque(run_searches(rain, (rows.start, columns.start), searches, chunk_start_index), maxlen=0)
    return [search.start_indices for search in searches]
