"""Indexing with worker processes gives the segments, errors and warnings of one process."""

import os
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from rain_files import DEPTHS_MM, create_cf_dataset, save_netcdf

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall.decoding.concatenation import concatenate_segments
from stormgen.rainfall.decoding.file_segment import ReadOptions
from stormgen.rainfall.decoding.read_ahead import ReadAheadCache
from stormgen.readers import open_rain, parallel_indexing
from stormgen.readers.opening import _index_file

WAIT_TIMEOUT_S = 300


@pytest.fixture
def paths(tmp_path, monkeypatch):
    """Six files of one hour each, which are shared with one worker in batches of one."""
    monkeypatch.setattr(parallel_indexing, "get_thread_count", lambda: 2)
    monkeypatch.setattr(parallel_indexing, "FILES_PER_WORKER", 1)
    monkeypatch.setattr(parallel_indexing, "_BATCH_SIZE", 1)
    dataset = create_cf_dataset()
    return [save_netcdf(dataset.isel(time=[index]), tmp_path / f"{index}.nc") for index in range(6)]


def index_and_log_file(path, options):
    """File 0 waits until the worker has reached file 1. File 3 warns, and file 4 fails in the worker."""
    is_worker = os.environ["PYTEST_PROCESS_ID"] != str(os.getpid())
    path.with_suffix(".worker" if is_worker else ".caller").touch()
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while path.stem == "0" and not path.with_name("1.worker").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    if path.stem == "3":
        warnings.warn("file 3", StormGenWarning, stacklevel=1)
    if path.stem == "4" and is_worker:
        raise OSError
    return _index_file(path, options)


def test_caller_repeats_only_the_files_that_fail_or_warn_in_a_worker(paths, monkeypatch):
    monkeypatch.setenv("PYTEST_PROCESS_ID", str(os.getpid()))
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from test_parallel_indexing import index_and_log_file  # Under a name that the worker can import.

    cache = ReadAheadCache()
    with pytest.warns(StormGenWarning, match="file 3"):
        segments = parallel_indexing.index_files(index_and_log_file, paths, ReadOptions(before_close=cache))
    repeated_names = {path.stem for path in paths[2:] if path.with_suffix(".caller").exists()}
    assert repeated_names == {"3", "4"}
    assert list(segments) == paths
    assert cache.used_bytes >= DEPTHS_MM.nbytes
    np.testing.assert_array_equal(
        concatenate_segments([segment for (segment,) in segments.values()]), DEPTHS_MM
    )


def test_first_damaged_file_is_reported(paths):
    for path in paths[3:]:
        path.write_bytes(b"")
    with pytest.raises(StormGenError, match=r"3\.nc: the file is empty"):
        open_rain(paths)


def test_files_are_indexed_if_no_worker_can_start(paths, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    np.testing.assert_array_equal(open_rain(paths), DEPTHS_MM)
