"""Storage for tables of depth by storm and position, which may be too large for memory.

All tables of an analysis share one buffer: an array if they are small, and otherwise one temporary file. The
search writes rows into free slots of a table. Afterwards the table is sorted in place, and the result is a
view of the same buffer.
"""

import mmap
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import FileIO

import numpy as np
from numpy.typing import NDArray

from stormgen.errors import StormGenError
from stormgen.rainfall.record import Depths
from stormgen.runtime.mapped_arrays import ReadOnlyMap

MAX_IN_MEMORY_VALUES = 2**23  # 32 MB.
_BYTES_PER_VALUE = 4


class _MemoryBuffer:
    """A flat array of float32 values. Offsets count values."""

    def __init__(self, value_count: int) -> None:
        self._values = np.empty(value_count, np.float32)

    def read_values(self, offset: int, count: int) -> Depths:
        return self._values[offset : offset + count].copy()

    def write_values(self, offset: int, values: Depths) -> None:
        self._values[offset : offset + len(values)] = values

    def create_view(self, offset: int, shape: tuple[int, int]) -> Depths:
        return self._values[offset : offset + shape[0] * shape[1]].reshape(shape)


class _FileBuffer:
    """The interface of `_MemoryBuffer` on a sparse file. Views are read-only and outlive `file`."""

    def __init__(self, file: FileIO, value_count: int) -> None:
        self._file = file
        self._byte_count = value_count * _BYTES_PER_VALUE
        try:
            file.truncate(self._byte_count)
        except OSError as error:
            raise self._create_disk_full_error() from error
        self._map = ReadOnlyMap(file.fileno(), self._byte_count, access=mmap.ACCESS_READ)

    def read_values(self, offset: int, count: int) -> Depths:
        self._file.seek(offset * _BYTES_PER_VALUE)
        return np.fromfile(self._file, np.float32, count)

    def write_values(self, offset: int, values: Depths) -> None:
        # Writing through the map would make a full disk a fatal signal instead of an OSError.
        self._file.seek(offset * _BYTES_PER_VALUE)
        try:
            values.astype(np.float32, copy=False).tofile(self._file)
        except OSError as error:
            raise self._create_disk_full_error() from error

    def create_view(self, offset: int, shape: tuple[int, int]) -> Depths:
        return np.ndarray(shape, np.float32, self._map, offset * _BYTES_PER_VALUE)

    def _create_disk_full_error(self) -> StormGenError:
        return StormGenError(
            f"{tempfile.gettempdir()} has no room for {self._byte_count / 1e9:.1f} GB of storm depths; "
            "set TMPDIR to a larger disk."
        )


class DepthTable:
    """Up to `slot_count` rows of `position_count` depths, from `offset` in a buffer."""

    def __init__(
        self, buffer: _MemoryBuffer | _FileBuffer, offset: int, slot_count: int, position_count: int
    ) -> None:
        self._buffer = buffer
        self._offset = offset
        self._position_count = position_count
        self._unused_slots = iter(range(slot_count))
        self._released_slots: list[int] = []

    def add_row(self, depths_mm: Depths) -> int:
        """Store a row in a free slot, and return that slot."""
        slot = self._released_slots.pop() if self._released_slots else next(self._unused_slots)
        self._write_row(slot, depths_mm)
        return slot

    def read_row(self, slot: int) -> Depths:
        """Return a copy of the row in `slot`."""
        return self._buffer.read_values(self._offset + slot * self._position_count, self._position_count)

    def release_row(self, slot: int) -> None:
        """Make `slot` available for another row."""
        self._released_slots.append(slot)

    def finalize(self, slots: Sequence[int], position_mask: NDArray[np.bool_], scale: float = 1) -> Depths:
        """Return the rows in `slots`, in that order, with only the columns in `position_mask`, times `scale`.

        Negative depths, which are FFT rounding errors, become zero. The rows are rearranged in place, so no
        other method may be called afterwards.
        """
        column_count = int(position_mask.sum())
        slot_by_row = list(slots)
        row_by_slot = {slot: row for row, slot in enumerate(slots)}
        for row in range(len(slots)):
            source_slot = slot_by_row[row]
            depths_mm = self.read_row(source_slot)
            del row_by_slot[source_slot]
            # The output row ends no later than the slot with its index, and earlier slots are already free.
            # If that slot holds a later row, move it to the slot that was just read.
            displaced_row = row_by_slot.pop(row, None)
            if displaced_row is not None:
                self._write_row(source_slot, self.read_row(row))
                slot_by_row[displaced_row] = source_slot
                row_by_slot[source_slot] = displaced_row
            self._buffer.write_values(
                self._offset + row * column_count, np.maximum(depths_mm[position_mask], 0) * scale
            )
        return self._buffer.create_view(self._offset, (len(slots), column_count))

    def _write_row(self, slot: int, depths_mm: Depths) -> None:
        self._buffer.write_values(self._offset + slot * self._position_count, depths_mm)


@contextmanager
def open_depth_tables[Key](shapes: dict[Key, tuple[int, int]]) -> Iterator[dict[Key, DepthTable]]:
    """Yield a table for each (slot count, position count). Finalized arrays stay valid after the block."""

    def create_tables(buffer: _MemoryBuffer | _FileBuffer) -> dict[Key, DepthTable]:
        tables = {}
        offset = 0
        for key, (slot_count, position_count) in shapes.items():
            tables[key] = DepthTable(buffer, offset, slot_count, position_count)
            offset += slot_count * position_count
        return tables

    value_count = sum(slot_count * position_count for slot_count, position_count in shapes.values())
    if value_count <= MAX_IN_MEMORY_VALUES:
        yield create_tables(_MemoryBuffer(value_count))
        return
    with tempfile.TemporaryFile(buffering=0) as file:
        yield create_tables(_FileBuffer(file, value_count))
