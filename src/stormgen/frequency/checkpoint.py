"""Save the state of a storm search in a `CheckpointStore`, and restore it after an interruption.

Each retained storm's depths are one record. The rest of the search is one state, named by the search's cache
key: a JSON header, the cells that screening has flagged, and the arrays of each target.
"""

import heapq
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict

import numpy as np

from stormgen.frequency.search import DetectedStorm
from stormgen.frequency.top_storms import HeapEntry, SearchCounters, StormHeap, TopStorms
from stormgen.rainfall.artefacts.detection import CELL_DTYPE, merge_cells
from stormgen.runtime.checkpoints import CheckpointLike, CheckpointStore, open_checkpoint_store

_CHECKSUM_STORM_COUNT = 3


def open_frequency_checkpoint(resume: CheckpointLike) -> AbstractContextManager[CheckpointStore]:
    """Open the checkpoint store of a frequency analysis.

    The store's own key is constant, because one analysis runs several searches: one for each satellite
    member. A search ignores the states of all others.
    """
    return open_checkpoint_store(resume, "frequency")


class SearchCheckpoint:
    """Saves and restores `top_storms` as the state `cache_key` of `store`.

    `compute_storm_checksum` hashes the rain in which a storm of the first target was detected. A saved state
    is used only if the checksums of its largest storms are unchanged.
    """

    def __init__(
        self,
        store: CheckpointStore,
        cache_key: str,
        top_storms: TopStorms,
        compute_storm_checksum: Callable[[DetectedStorm], str],
    ) -> None:
        self._store = store
        self._cache_key = cache_key
        self.top_storms = top_storms
        self._compute_storm_checksum = compute_storm_checksum
        self._heaps = [heap for state in top_storms.states.values() for heap in state.heaps.values()]
        self._record_indices: dict[StormHeap, dict[DetectedStorm, int]] = {heap: {} for heap in self._heaps}

    def save_if_due(self, *, is_final: bool = False) -> None:
        """Commit the current state, if the store reports that a checkpoint is due."""
        if not self._store.is_checkpoint_due(is_final=is_final):
            return
        header = {
            "counters": asdict(self.top_storms.counters),
            "checksums": [
                (storm, self._compute_storm_checksum(storm)) for storm in self._select_checked_storms()
            ],
            "start_indices": [state.start_indices for state in self.top_storms.states.values()],
            "heaps": [self._update_records(heap) for heap in self._heaps],
        }
        flagged_cells = merge_cells(self.top_storms.flagged_parts)
        arrays = [array.tobytes() for array in self._iterate_arrays()]
        self._store.save_state(
            self._cache_key, [json.dumps(header).encode(), flagged_cells.tobytes(), *arrays]
        )

    def restore(self) -> None:
        """Load the saved state into the empty `top_storms`, if there is one and its rain is unchanged."""
        parts = self._store.load_state(self._cache_key)
        if not parts:
            return
        header_json, flagged_cell_bytes, *array_parts = parts
        header = json.loads(header_json)
        for storm_fields, checksum in header["checksums"]:
            if self._compute_storm_checksum(DetectedStorm(*storm_fields)) != checksum:
                return

        self.top_storms.counters = SearchCounters(**header["counters"])
        self.top_storms.flagged_parts = [np.frombuffer(flagged_cell_bytes, CELL_DTYPE)]
        for state, start_indices in zip(
            self.top_storms.states.values(), header["start_indices"], strict=True
        ):
            state.start_indices = start_indices
        for array, content in zip(self._iterate_arrays(), array_parts, strict=True):
            array[:] = np.frombuffer(content, array.dtype)
        for heap, saved_heap in zip(self._heaps, header["heaps"], strict=True):
            for storm_fields, record_index in saved_heap:  # They were saved in heap order.
                storm = DetectedStorm(*storm_fields)
                depths_mm = np.frombuffer(self._store.read_record(record_index), np.float32)
                heap.entries.append(HeapEntry(storm, heap.depth_table.add_row(depths_mm)))
                self._record_indices[heap][storm] = record_index

    def _update_records(self, heap: StormHeap) -> list[tuple[DetectedStorm, int]]:
        """Make the store's records match `heap`, and return each storm with the index of its record."""
        record_indices = self._record_indices[heap]
        for evicted_storm in record_indices.keys() - {entry.storm for entry in heap.entries}:
            self._store.delete_record(record_indices.pop(evicted_storm))
        for storm, slot in heap.entries:
            if storm not in record_indices:
                record_indices[storm] = self._store.append_record(heap.depth_table.read_row(slot).data)
        return [(storm, record_indices[storm]) for storm, _ in heap.entries]

    def _select_checked_storms(self) -> list[DetectedStorm]:
        """Return the largest storms, which users most often correct."""
        return heapq.nlargest(_CHECKSUM_STORM_COUNT, (entry.storm for entry in self._heaps[0].entries))

    def _iterate_arrays(self) -> Iterator[np.ndarray]:
        for state in self.top_storms.states.values():
            yield from (state.coverage, state.observed_hours, state.total_rain_mm)
