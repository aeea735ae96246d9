"""Find the values of a NetCDF-4 variable that were never written. Without a fill value they read as zero."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ChunkMap:
    """Which chunks of a variable the file stores. `stored_shape` may be shorter than an unlimited axis."""

    is_written: NDArray[np.bool_]
    chunk_shape: tuple[int, ...]
    stored_shape: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def from_dataset(cls, dataset: Any, shape: tuple[int, ...]) -> ChunkMap | None:
        """Map an h5py dataset whose NetCDF shape is `shape`. Return None if it is completely written."""
        chunk_shape = dataset.chunks or shape
        is_written = np.zeros(-(-np.array(shape) // chunk_shape), bool)

        def mark_written(chunk: Any) -> None:
            is_written[*np.floor_divide(chunk.chunk_offset, chunk_shape)] = True

        if not dataset.chunks:
            is_written[...] = dataset.is_virtual or dataset.id.get_storage_size() > 0
        elif dataset.id.get_num_chunks() == is_written.size:
            is_written[...] = True
        else:
            dataset.id.chunk_iter(mark_written)
        if is_written.all() and dataset.shape == shape:
            return None
        return cls(is_written, chunk_shape, dataset.shape, shape)

    def mask_unwritten(self, values: Any, index: tuple[Any, ...]) -> np.ma.MaskedArray:
        """Mask the unwritten part of `values`, which were read at the orthogonal `index`."""
        positions = np.ix_(
            *(np.atleast_1d(np.arange(size)[part]) for size, part in zip(self.shape, index, strict=True))
        )
        is_written = self.is_written[*map(np.floor_divide, positions, self.chunk_shape, strict=True)]
        for axis_positions, stored_size in zip(positions, self.stored_shape, strict=True):
            is_written &= axis_positions < stored_size
        return np.ma.masked_array(values, ~is_written.reshape(np.shape(values)))
