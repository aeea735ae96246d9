"""Stream rainfall to a CF NetCDF file or a Zarr store."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from stormgen import __version__
from stormgen.errors import StormGenError
from stormgen.rainfall.fingerprint import compute_rain_fingerprint
from stormgen.rainfall.grid import Grid
from stormgen.rainfall.record import (
    count_present_fields,
    get_source_files,
    infer_time_step,
    iterate_block_indices,
    to_utc_times,
)
from stormgen.rainfall.validation import as_rain
from stormgen.rainfall.writing.containers import (
    create_zarr_array,
    open_netcdf_writer,
    open_zarr_writer,
    write_netcdf_metadata,
    write_zarr_metadata,
)
from stormgen.rainfall.writing.metadata import build_metadata, encode_attribute, encode_member_column
from stormgen.rainfall.writing.parallel_zarr import RainBlock, SharedZarrArray, WrittenBlock, read_store_files
from stormgen.runtime import (
    PathLike,
    Progress,
    ResultKind,
    is_url,
    write_directory_atomically,
    write_file_atomically,
)
from stormgen.runtime.cache_key import compute_cache_key
from stormgen.runtime.executor import LOCAL_EXECUTOR, Executor, Scheduler, open_executor
from stormgen.runtime.remote_lock import lock_location
from stormgen.runtime.result_kinds import classify_rain
from stormgen.runtime.staged_output import StagedOutput

_BLOCKS_PER_JOB = 2


class RainWriter:
    """Writes a record or a storm set incrementally in a `with` block. `path` changes only on success.

    `times` are evenly spaced interval ends; `step` is required only for a single step that is not an hour.
    `members` is the number of members, or None for a record. Values that are never written are missing.
    `inputs` are files that must not be replaced.

    A Zarr store that is written by a remote `executor`, or named by a URL, `is_staged`. An interrupted run
    then resumes if its shape, its attributes and its `cache_key_inputs` are unchanged. `cache_key_inputs`
    is iterated only for a staged store.
    """

    def __init__(
        self,
        path: PathLike,
        grid: Grid,
        times: ArrayLike,
        members: int | None = None,
        attrs: Mapping[str, Any] | None = None,
        *,
        step: Any = None,
        inputs: Iterable[PathLike] = (),
        executor: Executor = LOCAL_EXECUTOR,
        cache_key_inputs: Iterable[Any] = (),
    ) -> None:
        self.path = Path(path)
        self.grid = grid
        self.times = to_utc_times(times)
        self.inputs = inputs
        suffix = self.path.suffix.lower()
        if suffix not in (".nc", ".zarr"):
            raise StormGenError(f"{path}: rain is written as NetCDF or Zarr; end the name with .nc or .zarr.")
        self.is_zarr = suffix == ".zarr"
        if is_url(path) and not self.is_zarr:
            raise StormGenError(f"{path}: only Zarr is written to a URL; end the name with .zarr.")
        self.is_staged = self.is_zarr and (executor.is_remote or is_url(path))
        self.step = infer_time_step(self.times, step)
        self.shape: tuple[int, ...] = (len(self.times), *grid.shape)
        self.attrs = dict(attrs or {})
        """Global attributes, which may be added to until the block ends."""
        self._path_or_url = path
        self._executor = executor
        self._cache_key_inputs = cache_key_inputs
        self._present = np.zeros(len(self.times), bool)
        self._member_coords: dict[str, np.ndarray] = {}
        if members is not None:
            self.shape = (members, *self.shape)
            self._member_coords["member"] = np.arange(members, dtype=np.int32)

    def __enter__(self) -> Self:
        self._output_context = self._open_staged_output() if self.is_staged else self._open_local_output()
        self._output_context.__enter__()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._output_context.__exit__(*exception_info)

    def write(self, index: int | tuple[slice, ...], values: ArrayLike) -> None:
        """Write `values` in mm.

        With an integer `index`, `values` is (time, y, x): all of member `index` or, for a record, the steps
        from `index` on. A tuple of ([members,] steps) slices addresses any other block.
        """
        depths_mm = np.asarray(values, np.float32)
        if not isinstance(index, tuple):
            if self._member_coords:
                index = (slice(index, index + 1), slice(None))
                depths_mm = depths_mm[None]
            else:
                index = (slice(index, index + len(depths_mm)),)
        leading_shape = [len(range(size)[part]) for size, part in zip(self.shape, index, strict=False)]
        if depths_mm.shape != (*leading_shape, *self.grid.shape):
            raise ValueError(f"Rain of shape {depths_mm.shape} does not fit {index} of {self.shape}.")
        with _translate_write_errors(self.path):
            self._array[index] = depths_mm
        self._present[index[-1]] = True

    def write_jobs[Job](
        self, function: Callable[[Job], Iterable[RainBlock]], jobs: Iterable[Job]
    ) -> Iterator[WrittenBlock]:
        """Write the blocks that `function` yields for each job, and yield their `WrittenBlock`s in order.

        Jobs that an interrupted run finished are skipped, and their recorded results are yielded first.
        """
        if not self.is_staged:
            for index, values, metadata in self._executor.stream_results(function, jobs):
                self.write(index, values)
                yield WrittenBlock(index[-1].start, index[-1].stop, metadata)
            return
        for block in self._write_staged_jobs(function, jobs):
            self._present[block.start_index : block.stop_index] = True
            yield block

    def _write_staged_jobs[Job](
        self, function: Callable[[Job], Iterable[RainBlock]], jobs: Iterable[Job]
    ) -> Iterator[WrittenBlock]:
        output = self._array.output
        finished_count = 0
        for recorded_blocks in output.iterate_finished_jobs():
            finished_count += 1
            yield from map(WrittenBlock._make, recorded_blocks)
        write_job = partial(self._array.write_job, function)
        for result in self._executor.stream_results(write_job, islice(jobs, finished_count, None)):
            self._check_lock()
            for block in result.partial_chunks:
                self.write(block.index, block.values)
            output.record_finished_job(result.written_blocks)
            yield from result.written_blocks

    def set_member_coords(self, table: pd.DataFrame) -> None:
        """Store columns of numbers, booleans, times or text, one row per member, as member coordinates."""
        if not self._member_coords or len(table) != self.shape[0]:
            raise ValueError(f"{len(table)} rows do not describe the members of rain of shape {self.shape}.")
        for name, column in table.infer_objects().items():
            self._member_coords[str(name)] = encode_member_column(column)

    @property
    def _kind(self) -> ResultKind:
        return classify_rain(self.attrs, has_members=bool(self._member_coords))

    @contextmanager
    def _open_local_output(self) -> Iterator[None]:
        write_atomically = write_directory_atomically if self.is_zarr else write_file_atomically
        open_writer = open_zarr_writer if self.is_zarr else open_netcdf_writer
        write_metadata = write_zarr_metadata if self.is_zarr else write_netcdf_metadata
        with write_atomically(self.path, self.inputs, self._kind) as temporary_path:
            # The caller's block is outside `_translate_write_errors`, because it also reads inputs.
            cleanup = ExitStack()
            with _translate_write_errors(self.path):
                self._array = cleanup.enter_context(open_writer(temporary_path, self.shape))
            try:
                yield
            finally:
                with _translate_write_errors(self.path):
                    cleanup.close()
            with _translate_write_errors(self.path):
                write_metadata(temporary_path, self._build_metadata())

    @contextmanager
    def _open_staged_output(self) -> Iterator[None]:
        """Build the store's metadata in a local temporary directory, and copy it to the store last."""
        attrs = {name: encode_attribute(value) for name, value in self.attrs.items()}
        cache_key = compute_cache_key(__version__, self.shape, attrs, iter(self._cache_key_inputs))
        output = StagedOutput(self._path_or_url, cache_key, self.inputs)
        with (
            lock_location(str(self._path_or_url)) as self._check_lock,
            tempfile.TemporaryDirectory() as directory_name,
        ):
            output.begin(self._kind)
            metadata_directory = Path(directory_name)
            self._array = SharedZarrArray(output, create_zarr_array(metadata_directory, self.shape).metadata)
            try:
                yield
            except BaseException:
                with suppress(StormGenError):  # Without the lock, the directory is another run's.
                    self._check_lock()
                    output.abandon()
                raise
            self._check_lock()
            write_zarr_metadata(metadata_directory, self._build_metadata())
            output.finish(read_store_files(metadata_directory))

    def _build_metadata(self) -> xr.Dataset:
        """Metadata is written last, once the present steps and the member coordinates are known."""
        return build_metadata(
            self.times, self.step, self.grid, self._present, self._member_coords, self.attrs
        )


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Name `path` in write errors. netCDF4 reports a full disk as a RuntimeError that names no file."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise StormGenError(f"{path} could not be written ({cause}); check the free space there.") from error


def write_rain(
    rain: xr.DataArray, path: PathLike, *, scheduler: Scheduler = None, progress: Progress | None = None
) -> None:
    """Write a record or a storm set as CF NetCDF or Zarr, one block at a time.

    Member coordinates are included. An existing result of the same kind is replaced if the write succeeds;
    see `allow_overwrite` for any other content.

    Parameters
    ----------
    rain : xarray.DataArray
        A record or a storm set, lazy or in memory. It is written as mm per step.
    path : str or path-like
        A name ending in .nc or .zarr, or the URL of a Zarr store that does not exist yet.
    scheduler : str or distributed.Client, optional
        A Dask scheduler whose workers read and regrid the rain, and write it if `path` is a Zarr store.
        By default the work runs in this process.
    progress : callable, optional
        Called as `progress(done, total)` with the number of fields written.

    Raises
    ------
    StormGenError
        If `path` has another suffix, would replace a source file of `rain`, or cannot be written.

    Examples
    --------
    >>> stormgen.write_rain(stormgen.open_rain("radar/"), "radar.nc")
    """
    rain = as_rain(rain, keep_step=True)
    member_count = rain.sizes.get("member")
    with (
        open_executor(scheduler) as executor,
        RainWriter(
            path,
            Grid.from_rain(rain),
            rain["time"].values,
            member_count,
            rain.attrs,
            step=rain["step"].values[()],
            inputs=get_source_files(rain),
            executor=executor,
            cache_key_inputs=map(compute_rain_fingerprint, [rain]),  # Computed only for a staged store.
        ) as writer,
    ):
        written_count = 0
        field_count = count_present_fields(rain)
        jobs = batched(iterate_block_indices(rain), _BLOCKS_PER_JOB, strict=False)
        for block in writer.write_jobs(partial(_read_blocks, rain.variable), jobs):
            written_count += block.metadata
            if progress:
                progress(written_count, field_count)
        if member_count:
            columns = {name: coord.values for name, coord in rain.coords.items() if coord.dims == ("member",)}
            writer.set_member_coords(pd.DataFrame(columns))


def _read_blocks(variable: xr.Variable, indices: Sequence[tuple[slice, ...]]) -> Iterator[RainBlock]:
    """Yield the block at each index, with its number of fields as the metadata."""
    for index in indices:
        values = variable[index].values
        yield RainBlock(index, values, math.prod(values.shape[:-2]))
