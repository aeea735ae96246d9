"""Read two-dimensional arrays that may be memory-mapped, without keeping their pages resident."""

import mmap
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

BLOCK_VALUE_COUNT = 2**20


class ReadOnlyMap(mmap.mmap):
    """A mapping whose pages are safe to discard, unlike those of a file that the user has mapped."""


def iterate_row_blocks[Scalar: np.generic](array: NDArray[Scalar]) -> Iterator[tuple[int, NDArray[Scalar]]]:
    """Yield (start row, rows) in blocks of a few MB, releasing the mapped pages after each."""
    row_count = max(1, BLOCK_VALUE_COUNT // array.shape[1])
    for start_row in range(0, len(array), row_count):
        yield start_row, array[start_row : start_row + row_count]
        release_pages(array)


def gather_elements[Scalar: np.generic](
    array: NDArray[Scalar], rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> NDArray[Scalar]:
    """Return `array[rows, columns]`, without loading all of a mapped array into memory."""
    if not isinstance(array.base, ReadOnlyMap):
        return array[rows, columns]
    elements = np.empty(len(rows), array.dtype)
    order = np.argsort(rows)
    sorted_rows = rows[order]
    for start_row, block in iterate_row_blocks(array):
        start, stop = sorted_rows.searchsorted([start_row, start_row + len(block)])
        in_block = order[start:stop]
        elements[in_block] = block[rows[in_block] - start_row, columns[in_block]]
    return elements


def release_pages(array: np.ndarray) -> None:
    """Release the resident pages of an array that views a `ReadOnlyMap`. Windows does so automatically."""
    if isinstance(array.base, ReadOnlyMap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)
