"""Create a storm set from jobs, locally or on a cluster, and resume an interrupted run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stormgen.rainfall import Grid, RainWriter
from stormgen.rainfall.writing.block_encoding import decode_depths, encode_depths
from stormgen.rainfall.writing.parallel_zarr import RainBlock
from stormgen.readers import open_rain
from stormgen.runtime import Progress, check_output
from stormgen.runtime.checkpoints import (
    CheckpointLike,
    CheckpointStore,
    get_checkpoint_path,
    open_checkpoint_store,
)
from stormgen.runtime.executor import Executor
from stormgen.storms.schema import Provenance, RateStatus
from stormgen.storms.sets import build_member_table, build_set_attributes, collect_storms

type Storm = tuple[np.ndarray, dict[str, Any]]
"""A member's rain (time, y, x) in mm, and its metadata."""

MAX_JOB_VALUES = 2**24
MAX_JOB_STORMS = 256


@dataclass(frozen=True)
class StormSetRun[Job]:
    """The jobs that create a storm set, and the set's description. See `collect_storms` for the latter.

    Attributes
    ----------
    job_function
        Yields one block for each member of a job, with JSON-serializable metadata. It must be picklable.
    iterate_jobs
        Called with the first member to create and the largest number of members in a job.
    label_storms
        Adds the remaining member coordinates to all storms of the set, in order.
    max_job_storms
        The largest number of members in a job on a cluster.
    commits_every_storm
        If false, progress is committed at intervals, so a run that fails at once leaves no checkpoint.
    """

    job_function: Callable[[Job], Iterable[RainBlock]]
    iterate_jobs: Callable[[int, int], Iterable[Job]]
    label_storms: Callable[[Iterable[Storm]], Iterable[Storm]]
    member_count: int
    times: np.ndarray
    grid: Grid
    attrs: Mapping[str, Any]
    provenance: Provenance
    rates: RateStatus
    input_paths: list[Path]
    executor: Executor
    step: np.timedelta64 | None = None
    max_job_storms: int = MAX_JOB_STORMS
    commits_every_storm: bool = True

    def collect(self, progress: Progress | None) -> xr.DataArray:
        """Create the storm set in memory."""
        return self._collect_storms(self._create_storms(0), None, progress)

    def write(
        self, out: str | Path, cache_key: str, progress: Progress | None, checkpoint: CheckpointLike = None
    ) -> xr.DataArray:
        """Write the storm set to `out`, resuming any interrupted run with the same `cache_key`.

        Unless workers write them, storms are also saved in `checkpoint`, by default OUT.resume.
        """
        writer = RainWriter(
            out,
            self.grid,
            self.times,
            self.member_count,
            build_set_attributes(self.attrs, self.provenance, self.rates),
            step=self.step,
            inputs=self.input_paths,
            executor=self.executor,
            cache_key_inputs=[cache_key],
        )
        if writer.is_staged:
            self._write_from_workers(writer, progress)
            return open_rain(out, keep_step=True)
        check_output(out, self.input_paths, is_directory=writer.is_zarr)  # Fails before hours of work.

        with open_checkpoint_store(checkpoint or get_checkpoint_path(out), cache_key) as store:
            completed_count = store.record_count
            stored_storms = map(decode_depths, store.iterate_records())
            new_storms = self._record_storms(self._create_storms(completed_count), store)
            storms = chain(stored_storms, self._report_progress(new_storms, completed_count, progress))
            return self._collect_storms(storms, out, None)

    def _record_storms(self, storms: Iterable[Storm], store: CheckpointStore) -> Iterator[Storm]:
        """Yield `storms`, each after it is appended to `store`."""
        for rain, metadata in storms:
            store.append_record(encode_depths(rain, metadata))
            if self.commits_every_storm or store.is_checkpoint_due():
                store.commit()
            yield rain, metadata

    @property
    def _remote_job_size(self) -> int:
        """The number of storms in a job whose result crosses the network."""
        row_count, column_count = self.grid.shape
        storm_value_count = len(self.times) * row_count * column_count
        return int(np.clip(MAX_JOB_VALUES // storm_value_count, 1, self.max_job_storms))

    def _create_storms(self, start_member: int) -> Iterator[Storm]:
        """Return the unlabelled storms from `start_member` on."""
        # A local job has no size limit, so that each parent's rain is read once.
        job_size = self._remote_job_size if self.executor.is_remote else self.member_count
        blocks = self.executor.stream_results(self.job_function, self.iterate_jobs(start_member, job_size))
        return ((block.values[0], block.metadata) for block in blocks)

    def _collect_storms(
        self, storms: Iterable[Storm], out: str | Path | None, progress: Progress | None
    ) -> xr.DataArray:
        return collect_storms(
            self.label_storms(storms),
            self.member_count,
            self.times,
            self.grid,
            attrs=self.attrs,
            provenance=self.provenance,
            rates=self.rates,
            step=self.step,
            out=out,
            inputs=self.input_paths,
            progress=progress,
        )

    def _write_from_workers(self, writer: RainWriter, progress: Progress | None) -> None:
        """Let the workers write the rain directly to the store. Only the member metadata is returned."""
        with writer:
            records = writer.write_jobs(self.job_function, self.iterate_jobs(0, self._remote_job_size))
            storms = ((np.empty(0), record.metadata) for record in records)
            labelled_storms = self.label_storms(self._report_progress(storms, 0, progress))
            writer.set_member_coords(build_member_table(metadata for _, metadata in labelled_storms))

    def _report_progress(
        self, storms: Iterable[Storm], completed_count: int, progress: Progress | None
    ) -> Iterator[Storm]:
        """Yield `storms`, and report each one after the consumer has processed it."""
        for count, storm in enumerate(storms, start=completed_count + 1):
            yield storm
            if progress:
                progress(count, self.member_count, "creating")
