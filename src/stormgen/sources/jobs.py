"""Download many files concurrently into the cache, and report those that were not obtained."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.runtime import Progress
from stormgen.sources.cache import write_cache_file
from stormgen.sources.http_client import CorruptFileError, DownloadError, NotFoundError

MAX_CONSECUTIVE_FAILURES = 8
OUTSIDE_ARCHIVE_REASON = "outside the period of the archive"


@dataclass(frozen=True)
class DownloadJob:
    """One file of the cache. `download` runs in a worker thread; `encode` converts its result to bytes.

    `encode` runs in the calling thread, since HDF5 is not thread-safe and a decoded MRMS field is large.
    `is_stale` marks a cached file that must be downloaded again.
    """

    name: str
    path: Path
    estimated_bytes: int
    download: Callable[[], Any]
    encode: Callable[[Any], bytes] = bytes
    is_stale: bool = False


@dataclass(frozen=True)
class MissingFile:
    """Why a job wrote no file. `is_failure` means that the archive may have it, but did not deliver it."""

    cause: str
    is_failure: bool

    @property
    def reason(self) -> str:
        """The text for the `missing_because` coordinate."""
        return f"failed: {self.cause}" if self.is_failure else self.cause


type MissingFiles = Mapping[Path, MissingFile]


@dataclass(frozen=True)
class DownloadPlan:
    """The jobs of a request, and the function that builds its result once they have run."""

    jobs: Sequence[DownloadJob]
    max_concurrency: int
    build_result: Callable[[MissingFiles], xr.DataArray | pd.DataFrame]


def get_missing_reason(cache_path: Path | None, missing_files: MissingFiles) -> str:
    """Return why a file is missing, or "" if it is cached. A time outside the archive has no `cache_path`."""
    if cache_path is None:
        return OUTSIDE_ARCHIVE_REASON
    return missing_files[cache_path].reason if cache_path in missing_files else ""


def run_jobs(
    jobs: Sequence[DownloadJob], max_concurrency: int, progress: Progress | None = None
) -> MissingFiles:
    """Run the jobs in order, downloading a few ahead, and return the files that were not obtained.

    One failure does not abort a long download, but MAX_CONSECUTIVE_FAILURES do. A corrupt file does not
    count towards that limit, since the service is working.
    """
    missing_files: dict[Path, MissingFile] = {}
    consecutive_failure_count = 0
    pending_jobs = iter(jobs)
    futures: deque[Future[Any]] = deque()
    executor = ThreadPoolExecutor(max_concurrency)
    try:
        for completed_count, job in enumerate(jobs, start=1):
            for pending_job in islice(pending_jobs, 2 * max_concurrency - len(futures)):
                futures.append(executor.submit(pending_job.download))
            try:
                write_cache_file(job.path, job.encode(futures.popleft().result()))
                consecutive_failure_count = 0
            except NotFoundError as error:
                missing_files[job.path] = MissingFile(str(error), is_failure=False)
                consecutive_failure_count = 0
            except DownloadError as error:
                missing_files[job.path] = MissingFile(str(error), is_failure=True)
                if not isinstance(error, CorruptFileError):
                    consecutive_failure_count += 1
                if consecutive_failure_count == MAX_CONSECUTIVE_FAILURES:
                    raise StormGenError(
                        f"{consecutive_failure_count} consecutive downloads failed, the last for {job.name} "
                        f"({error}); run this again later to resume."
                    ) from None
            if progress:
                progress(completed_count, len(jobs), job.name)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    return missing_files
