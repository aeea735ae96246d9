"""Write and read the chunks of a NetCDF-4 variable with ISA-L, several times faster than HDF5's zlib."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import batched, product
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from isal import isal_zlib

from stormgen.runtime.interrupts import defer_interrupts
from stormgen.runtime.threads import map_on_cores

MIN_CHUNK_VALUES = 2**13  # HDF5 reads many smaller chunks faster than a Python loop does.
_CHUNK_CACHE_BYTES = 2**26  # For chunks that are written in several parts.
_COMPRESSION_LEVEL = 2
_VALUES_PER_TASK = 2**19  # A smaller task takes about as long as passing it to a thread.
_DIRECT_FILTERS = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])


@contextmanager
def open_chunk_writer(path: Path, variable_name: str) -> Iterator[_ChunkWriter]:
    """Open a variable whose only filter is zlib, for assignment by slices of its leading axes.

    Interrupts are deferred around every HDF5 call, because an exception raised while HDF5 is calling
    `_DeferredErrorFile` crashes the process.
    """
    cleanup = ExitStack()
    try:
        with defer_interrupts():
            raw_file = cleanup.enter_context(_DeferredErrorFile(path, "r+"))
            hdf5_file = cleanup.enter_context(h5py.File(raw_file, "r+", rdcc_nbytes=_CHUNK_CACHE_BYTES))
            writer = _ChunkWriter(hdf5_file[variable_name], raw_file)
        yield writer
    finally:
        with defer_interrupts():
            cleanup.close()
    raw_file.raise_deferred_error()


class _DeferredErrorFile(io.FileIO):
    """A file that hides write errors from HDF5, which crashes the process after failing to close a file."""

    deferred_error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        try:
            while remaining:
                written_count = super().write(remaining)
                remaining = remaining[written_count:]
        except OSError as error:
            self.deferred_error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.deferred_error = error
            return 0

    def raise_deferred_error(self) -> None:
        if self.deferred_error:
            raise self.deferred_error


class _ChunkWriter:
    """Compresses whole chunks with ISA-L, and leaves partial chunks to HDF5."""

    def __init__(self, dataset: h5py.Dataset, raw_file: _DeferredErrorFile) -> None:
        self.dataset = dataset
        self.raw_file = raw_file
        self.shape = dataset.shape
        self.chunk_shape = dataset.chunks

    @defer_interrupts()
    def __setitem__(self, index: tuple[slice, ...], values: np.ndarray) -> None:
        full_index = (*index, slice(None), slice(None))
        for overlaps in product(*map(_split_by_chunk, full_index, self.shape, self.chunk_shape, strict=True)):
            dataset_index, values_index, _, is_complete = zip(*overlaps, strict=True)
            if all(is_complete):
                self._write_chunk([part.start for part in dataset_index], values[values_index])
            else:
                self.dataset[dataset_index] = values[values_index]
            self.raw_file.raise_deferred_error()

    def _write_chunk(self, origin: list[int], chunk: np.ndarray) -> None:
        if chunk.shape != self.chunk_shape:  # Chunks at the far edges are stored at full size too.
            chunk = np.pad(chunk, [(0, padding) for padding in np.subtract(self.chunk_shape, chunk.shape)])
        compressed = isal_zlib.compress(np.ascontiguousarray(chunk).data, _COMPRESSION_LEVEL)
        self.dataset.id.write_direct_chunk(origin, compressed)


def fetch_chunks(dataset: h5py.Dataset, index: tuple[Any, ...]) -> Callable[[], np.ndarray]:
    """Read the stored chunks of `dataset[index]`, and return a function that decodes them to its values.

    The function makes no HDF5 call, so it needs neither the open file nor a lock. It raises OSError if a
    chunk is damaged. Unless the filters are zlib and at most shuffle, and each axis has a slice of unit
    stride, HDF5 decodes the values at once instead.
    """
    filters = _list_filters(dataset)
    if filters not in _DIRECT_FILTERS or not _is_direct_selection(dataset, index):
        decoded_values = dataset[index]
        return lambda: decoded_values
    shape = [len(range(size)[part]) for part, size in zip(index, dataset.shape, strict=True)]
    decoder = _ChunkDecoder(
        np.empty(shape, dataset.dtype), dataset.chunks, h5py.h5z.FILTER_SHUFFLE in filters
    )
    for overlaps in product(*map(_split_by_chunk, index, dataset.shape, decoder.chunk_shape, strict=True)):
        dataset_index, values_index, chunk_index, _ = zip(*overlaps, strict=True)
        origin = [overlap.in_dataset.start - overlap.in_chunk.start for overlap in overlaps]
        try:
            skipped_filter_mask, content = dataset.id.read_direct_chunk(origin)
        except RuntimeError, ValueError:  # The chunk was never written.
            skipped_filter_mask, content = 0, b""
        if content and not skipped_filter_mask:
            decoder.chunks.append(_StoredChunk(content, values_index, chunk_index))
        else:
            decoder.values[values_index] = dataset[dataset_index]
    return decoder.decode_all


def _list_filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


def _is_direct_selection(dataset: h5py.Dataset, index: tuple[Any, ...]) -> bool:
    return (
        len(index) == dataset.ndim
        and all(isinstance(part, slice) and part.step in (None, 1) for part in index)
        and math.prod(dataset.chunks) >= MIN_CHUNK_VALUES
    )


class _StoredChunk(NamedTuple):
    """A compressed chunk, whose part `chunk_index` belongs at `values_index` of the result."""

    content: bytes
    values_index: tuple[slice, ...]
    chunk_index: tuple[slice, ...]


@dataclass
class _ChunkDecoder:
    """Decompresses `chunks` into disjoint parts of `values`, on all cores."""

    values: np.ndarray
    chunk_shape: tuple[int, ...]
    is_shuffled: bool
    chunks: list[_StoredChunk] = field(default_factory=list)

    def decode_all(self) -> np.ndarray:
        batch_size = math.ceil(_VALUES_PER_TASK / math.prod(self.chunk_shape))
        batches = list(batched(self.chunks, batch_size, strict=False))
        try:
            with map_on_cores(self._decode_batch, batches) as results:
                list(results)
        except (ValueError, isal_zlib.error) as error:  # type: ignore[misc]
            raise OSError(f"a chunk cannot be decompressed: {error}") from error
        return self.values

    def _decode_batch(self, chunks: Sequence[_StoredChunk]) -> None:
        item_size = self.values.itemsize
        for content, values_index, chunk_index in chunks:
            data = isal_zlib.decompress(content, bufsize=math.prod(self.chunk_shape) * item_size)
            if not self.is_shuffled:
                chunk_values = np.frombuffer(data, self.values.dtype).reshape(self.chunk_shape)
                self.values[values_index] = chunk_values[chunk_index]
                continue
            # The shuffle filter stores the first byte of every value, then the second, and so on.
            byte_planes = np.frombuffer(data, np.uint8).reshape(item_size, *self.chunk_shape)
            value_bytes = self.values.view(np.uint8).reshape(*self.values.shape, item_size)
            for byte_index, byte_plane in enumerate(byte_planes):
                value_bytes[..., byte_index][values_index] = byte_plane[chunk_index]


class _ChunkOverlap(NamedTuple):
    """The part of a selection that lies in one chunk along one axis, in three frames of reference."""

    in_dataset: slice
    in_selection: slice
    in_chunk: slice
    is_complete: bool


def _split_by_chunk(selection: slice, axis_size: int, chunk_length: int) -> Iterator[_ChunkOverlap]:
    selection_start, selection_stop, _ = selection.indices(axis_size)
    for chunk_start in range(selection_start - selection_start % chunk_length, selection_stop, chunk_length):
        chunk_stop = min(chunk_start + chunk_length, axis_size)
        start = max(chunk_start, selection_start)
        stop = min(chunk_stop, selection_stop)
        yield _ChunkOverlap(
            in_dataset=slice(start, stop),
            in_selection=slice(start - selection_start, stop - selection_start),
            in_chunk=slice(start - chunk_start, stop - chunk_start),
            is_complete=(start, stop) == (chunk_start, chunk_stop),
        )
