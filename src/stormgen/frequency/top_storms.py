"""The state of a storm search: the largest storms so far, and the coverage of the record."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stormgen.frequency.depth_store import DepthTable
from stormgen.frequency.search import DetectedStorm
from stormgen.frequency.targets import SearchTarget
from stormgen.rainfall.artefacts.detection import FlaggedCells
from stormgen.rainfall.grid import FloatArray
from stormgen.rainfall.record import Depths


class HeapEntry(NamedTuple):
    """A storm, and the slot of the depth table that holds its depths."""

    storm: DetectedStorm
    slot: int


class StormHeap:
    """The `max_storm_count` largest storms of one target and duration. `entries` is a min-heap."""

    def __init__(self, depth_table: DepthTable, max_storm_count: int) -> None:
        self.depth_table = depth_table
        self.entries: list[HeapEntry] = []
        self._max_storm_count = max_storm_count

    @property
    def min_peak_mm(self) -> float:
        """The peak that a new storm must exceed to be retained. Adding storms never lowers it."""
        return self.entries[0].storm.peak_mm if len(self.entries) >= self._max_storm_count else 0.0

    def add_storm(self, storm: DetectedStorm, depths_mm: Depths) -> None:
        """Retain `storm` if it is large enough, and evict the smallest storm if the heap is then too long."""
        if storm.peak_mm <= self.min_peak_mm:
            return
        heapq.heappush(self.entries, HeapEntry(storm, self.depth_table.add_row(depths_mm)))
        if len(self.entries) > self._max_storm_count:
            self.depth_table.release_row(heapq.heappop(self.entries).slot)

    def remove_catalog_storm(self, number: int) -> None:
        """Remove the storm with this `catalog_number`, if it is retained."""
        for entry in self.entries:
            if entry.storm.catalog_number == number:
                self.depth_table.release_row(entry.slot)
        self.entries = sorted(entry for entry in self.entries if entry.storm.catalog_number != number)


@dataclass
class TargetState:
    """The search state of one target.

    Attributes
    ----------
    heaps
        The retained storms, by duration.
    start_indices
        For each duration, the earliest hour of its next storm.
    coverage
        The fraction of positions with data, for each hour of the record.
    observed_hours, total_rain_mm
        For each position, the number of hours with data and their total rain.
    """

    heaps: dict[int, StormHeap]
    start_indices: list[int]
    coverage: NDArray[np.float32]
    observed_hours: FloatArray
    total_rain_mm: FloatArray

    @property
    def min_peaks_mm(self) -> list[float]:
        return [heap.min_peak_mm for heap in self.heaps.values()]


@dataclass
class SearchCounters:
    """The time chunks that are finished, and the rain values that were read."""

    chunk_count: int = 0
    interpolated_value_count: int = 0
    read_value_count: int = 0


class TopStorms:
    """The `states` of all targets in a search of `hour_count` hours, and the search's `counters`.

    `depth_tables` has a table for each target and each of its durations. `flagged_parts` collects the cells
    that screening has flagged.
    """

    def __init__(
        self,
        depth_tables: Mapping[tuple[SearchTarget, int], DepthTable],
        max_storm_count: int,
        hour_count: int,
    ) -> None:
        self.counters = SearchCounters()
        self.flagged_parts: list[FlaggedCells] = []
        self.states: dict[SearchTarget, TargetState] = {}
        for target in dict.fromkeys(target for target, _ in depth_tables):
            self.states[target] = TargetState(
                heaps={
                    duration: StormHeap(depth_tables[target, duration], max_storm_count)
                    for duration in target.durations
                },
                start_indices=[0] * len(target.durations),
                coverage=np.zeros(hour_count, np.float32),
                observed_hours=np.zeros(target.placements.position_count),
                total_rain_mm=np.zeros(target.placements.position_count),
            )
