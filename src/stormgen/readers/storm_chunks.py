"""Read single storms from a variable (storm, time, y, x) whose compressed chunks each span many storms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from isal import isal_zlib

from stormgen.readers.dataset_view import ArrayReader

_COMPRESSION_LEVEL = 1


class StormChunkCache:
    """An `ArrayReader` that decodes each chunk once, and caches its storms separately, compressed in memory.

    A catalog is sorted by depth and read in time order, so without the cache each storm would decode all the
    storms that share its chunks. The cache grows to about the size of the file, and is not pickled.
    """

    def __init__(self, read_array: ArrayReader, shape: Sequence[int], chunk_shape: Sequence[int]) -> None:
        self._read_array = read_array
        self._shape = tuple(shape)
        self._chunk_shape = tuple(chunk_shape)
        self._parts: dict[tuple[int, int], tuple[np.dtype, bytes]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._read_array, self._shape, self._chunk_shape)

    def __call__(self, index: tuple[Any, ...]) -> np.ndarray:
        storm_index, steps, rows, columns = index
        step_count = self._shape[1]
        parts = [
            self._read_part(storm_index, start_step)[:, rows, columns]
            for start_step in range(0, step_count, self._chunk_shape[1])
        ]
        return np.concatenate(parts)[steps]

    def _read_part(self, storm_index: int, start_step: int) -> np.ndarray:
        """Return the fields of one storm in the time chunk that begins at `start_step`."""
        if (storm_index, start_step) not in self._parts:
            storms_per_chunk, steps_per_chunk, *_ = self._chunk_shape
            first_storm = storm_index - storm_index % storms_per_chunk
            storms = slice(first_storm, min(first_storm + storms_per_chunk, self._shape[0]))
            steps = slice(start_step, min(start_step + steps_per_chunk, self._shape[1]))
            values = np.ascontiguousarray(self._read_array((storms, steps, slice(None), slice(None))))
            for cached_index, fields in enumerate(values, first_storm):
                content = isal_zlib.compress(fields.data, _COMPRESSION_LEVEL)
                self._parts[cached_index, start_step] = values.dtype, content
        dtype, content = self._parts[storm_index, start_step]
        return np.frombuffer(isal_zlib.decompress(content), dtype).reshape(-1, *self._shape[2:])
