"""Let many processes write one Zarr array."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stormgen.rainfall.record import Depths
from stormgen.runtime.remote_storage import translate_storage_errors
from stormgen.runtime.staged_output import StagedOutput


class RainBlock(NamedTuple):
    """`values` in mm for the ([members,] steps) slices in `index`, with JSON-serializable `metadata`."""

    index: tuple[slice, ...]  # type: ignore[assignment]  # Shadows tuple.index, which is not used.
    values: Depths
    metadata: Any = None


class WrittenBlock(NamedTuple):
    """The range of time steps of a block that has been written, and the block's `metadata`."""

    start_index: int
    stop_index: int
    metadata: Any


class JobResult(NamedTuple):
    """What a worker returns after writing the complete chunks of a job.

    `partial_chunks` lie in chunks that other jobs may also write, so the client writes them, in order.
    """

    written_blocks: list[WrittenBlock]
    partial_chunks: list[RainBlock]


class SharedZarrArray:
    """The rainfall array of a staged output.

    `array_metadata` is not written to the store, so no program can open the array until it is finished.
    """

    def __init__(self, output: StagedOutput, array_metadata: Any) -> None:
        self.output = output
        self.array_metadata = array_metadata
        output.create_directory("precipitation")

    def __setitem__(self, index: tuple[slice, ...], values: Depths) -> None:
        import zarr
        from zarr.storage import FsspecStore, LocalStore, StorePath

        output = self.output
        with translate_storage_errors(output.location):
            output.check_is_accessible()
            # LocalStore writes atomically, so a killed writer leaves no truncated chunk.
            is_local = "file" in output.file_system.protocol
            store = LocalStore(output.root) if is_local else FsspecStore.from_url(output.location)
            array = zarr.Array(zarr.AsyncArray(self.array_metadata, StorePath(store, "precipitation")))
            array[index] = values

    def write_job(self, function: Callable[[Any], Iterable[RainBlock]], job: Any) -> Iterator[JobResult]:
        """Run one job, and write the chunks that its blocks fill completely.

        Each chunk is written atomically, so a job may safely run twice, even concurrently.
        """
        written_blocks = []
        parts_by_chunk: defaultdict[tuple[int, ...], list[RainBlock]] = defaultdict(list)
        for block in function(job):
            *members, steps = block.index
            written_blocks.append(WrittenBlock(steps.start, steps.stop, block.metadata))
            for chunk_steps, part in self._split_by_chunk(block):
                chunk_key = (chunk_steps.start, *(member_slice.start for member_slice in members))
                parts = parts_by_chunk[chunk_key]
                parts.append(part)
                filled_step_count = sum(part.values.shape[-3] for part in parts)
                if filled_step_count == chunk_steps.stop - chunk_steps.start:
                    parts.sort(key=lambda part: part.index[-1].start)
                    self[*members, chunk_steps] = np.concatenate([part.values for part in parts], -3)
                    del parts_by_chunk[chunk_key]
        partial_chunks = [part for parts in parts_by_chunk.values() for part in parts]
        yield JobResult(written_blocks, partial_chunks)

    def _split_by_chunk(self, block: RainBlock) -> Iterator[tuple[slice, RainBlock]]:
        """Yield the time steps of each chunk that `block` overlaps, with the part of `block` inside it."""
        chunk_length = self.array_metadata.chunks[-3]
        step_count = self.array_metadata.shape[-3]
        *members, steps = block.index
        for chunk_start in range(steps.start - steps.start % chunk_length, steps.stop, chunk_length):
            chunk_stop = min(chunk_start + chunk_length, step_count)
            start = max(chunk_start, steps.start)
            stop = min(chunk_stop, steps.stop)
            values = block.values[..., start - steps.start : stop - steps.start, :, :]
            yield slice(chunk_start, chunk_stop), RainBlock((*members, slice(start, stop)), values)


def read_store_files(directory: Path) -> Iterator[tuple[str, bytes]]:
    """Yield (relative path, content) for a small Zarr store, ending with the files that identify it."""
    names = [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]
    for name in sorted(names, key=lambda name: (name == ".zgroup", name == ".zmetadata")):
        yield name, (directory / name).read_bytes()
