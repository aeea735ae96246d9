"""Cache the values of small files while they are indexed, for jobs that will read the whole record.

Opening a small file takes about half as long as reading it, so avoiding a second open is worth some memory.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stormgen.rainfall.decoding.file_segment import FileSegment
from stormgen.rainfall.record import Depths, as_slice

MAX_SEGMENT_VALUES = 2**18
MAX_CACHE_BYTES = 256_000_000


class ReadAheadCache:
    """Loads segments into memory, without their dry steps, until MAX_CACHE_BYTES are used."""

    def __init__(self) -> None:
        self.used_bytes = 0

    def __call__(self, segment: FileSegment) -> FileSegment:
        step_count = len(segment.times)
        row_count, column_count = segment.layout.grid.shape
        value_count = step_count * row_count * column_count
        if segment.members or value_count > MAX_SEGMENT_VALUES or self.used_bytes >= MAX_CACHE_BYTES:
            return segment
        values = segment.read(np.arange(step_count), slice(0, row_count), slice(0, column_count))
        is_cached = (values != 0).any((1, 2))  # This is also True for steps with missing values.
        reader = _CachedReader(
            cache_index_by_step=np.where(is_cached, is_cached.cumsum() - 1, -1),
            fields=values if is_cached.all() else values[is_cached],
        )
        self.used_bytes += reader.fields.nbytes
        return replace(segment, read=reader)


@dataclass(frozen=True)
class _CachedReader:
    """A `ReadFunction` over `fields`. A step whose cache index is -1 is all zeros."""

    cache_index_by_step: NDArray[np.intp]
    fields: Depths

    def __call__(self, steps: NDArray[np.intp], rows: slice, columns: slice) -> Depths:
        cache_indices = self.cache_index_by_step[steps]
        is_cached = cache_indices >= 0
        cached_window = self.fields[:, rows, columns]
        values = np.zeros((len(steps), *cached_window.shape[1:]), np.float32)
        if is_cached.any():
            values[is_cached] = cached_window[as_slice(cache_indices[is_cached])]
        return values
