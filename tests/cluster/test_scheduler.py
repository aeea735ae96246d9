"""On a cluster, every command's result is bit-identical to the local one, even if processes are killed."""

import os
import socket
import sys
import time

import numpy as np
import pandas as pd
import pytest
import shapely
import torch
import xarray as xr
import zarr
from frequency_records import create_cell_basin, create_gappy_record, create_storm_record
from helpers import make_rain
from showers import make_shower_catalog, make_showers

import stormgen
from stormgen import StormGenError, open_rain, write_rain
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.runtime.executor import QUEUED_JOBS_PER_WORKER, open_executor
from stormgen.satellite.model import PRESETS, Enhancer

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")

# The `stormgen` command with the shortest time chunks and a checkpoint after each. After chunk N it creates
# the file chunkN, and then blocks while the file pauseN exists.
PAUSABLE_CLI_SOURCE = """
import time
from pathlib import Path

from stormgen.cli import main
from stormgen.frequency import time_chunks
from stormgen.frequency.checkpoint import SearchCheckpoint
from stormgen.runtime import checkpoints

time_chunks.CHUNK_VALUE_COUNT = 1
checkpoints.CHECKPOINT_INTERVAL_S = 0
original_save_if_due = SearchCheckpoint.save_if_due


def save_and_pause(self, **options):
    original_save_if_due(self, **options)
    chunk_count = self.top_storms.counters.chunk_count
    Path(f"chunk{chunk_count}").touch()
    while Path(f"pause{chunk_count}").exists():
        time.sleep(0.05)


SearchCheckpoint.save_if_due = save_and_pause
main()
"""


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    return make_shower_catalog(tmp_path_factory.mktemp("showers") / "catalog")


@pytest.fixture
def small_jobs(monkeypatch):
    """Limit jobs to a few hours, so that they end inside the store's 24-hour chunks."""
    monkeypatch.setattr("stormgen.rainfall.record.BLOCK_VALUES", 19 * 28 * 56)
    monkeypatch.setattr("stormgen.satellite.inference.MAX_JOB_CELLS", 3000)


@pytest.fixture
def unresponsive_address():
    """A loopback port that this test has reserved, and on which nothing listens."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


def create_rain_with_gaps(depths_mm):
    """Return a record with five absent hours, and one missing cell in another hour."""
    rain = make_rain(depths_mm)
    is_present = np.ones(rain.sizes["time"], bool)
    is_present[9:14] = False
    rain.values[..., ~is_present, :, :] = np.nan
    rain.values[..., 20, 1, 2] = np.nan
    return rain.assign_coords(present=("time", is_present))


def assert_records_identical(actual, expected):
    xr.testing.assert_identical(actual.load(), expected.load())


def create_interrupting_progress(done_limit):
    def report_progress(done, total, note=""):
        if done >= done_limit:
            raise KeyboardInterrupt

    return report_progress


def test_results_are_ordered_use_both_workers_and_bound_the_queue(cluster):
    submitted_jobs = []
    results = []

    def iterate_jobs():
        for job in range(24):
            submitted_jobs.append(job)
            yield job

    def run_job(job):
        time.sleep(0.1 * (job % 3))
        yield job, os.getpid()

    with open_executor(cluster.client) as executor:
        for result in executor.stream_results(run_job, iterate_jobs()):
            assert len(submitted_jobs) - len(results) <= 2 * QUEUED_JOBS_PER_WORKER
            results.append(result)
    assert [job for job, _ in results] == list(range(24))
    assert {pid for _, pid in results} == {worker.pid for worker in cluster.workers}


@pytest.mark.parametrize(("scheme", "extension"), [("", "nc"), ("", "zarr"), ("file://", "zarr")])
def test_convert_matches_local_result(cluster, cli, tmp_path, small_jobs, scheme, extension):
    write_rain(create_rain_with_gaps(make_showers()), tmp_path / "rain.nc")
    args = ["convert", tmp_path / "rain.nc", "--cell-km", 4]
    local_out = tmp_path / f"local.{extension}"
    cluster_out = f"{scheme}{tmp_path}/cluster.{extension}"
    exit_code, _, _ = cli(*args, "--out", local_out)
    assert exit_code == 0
    exit_code, _, _ = cli(*args, "--out", cluster_out, "--scheduler", cluster.address)
    assert exit_code == 0
    assert_records_identical(open_rain(cluster_out), open_rain(local_out))
    assert not list(tmp_path.rglob("*.unfinished"))


def test_store_at_a_url_cannot_be_opened_until_it_is_complete(cluster, tmp_path, small_jobs):
    input_path = tmp_path / "rain.zarr"
    write_rain(create_rain_with_gaps(make_showers()), input_path)
    rain = open_rain(input_path)
    store_path = tmp_path / "out.zarr"
    url = f"file://{store_path}"
    with pytest.raises(KeyboardInterrupt):
        write_rain(rain, url, scheduler=cluster.client, progress=create_interrupting_progress(150))
    for source in (url, store_path):
        with pytest.raises(StormGenError, match="finish"):
            open_rain(source)
    for zarr_path in (store_path, store_path / "precipitation"):
        with pytest.raises(FileNotFoundError):
            zarr.open(zarr_path, mode="r")
    with pytest.raises(StormGenError, match="unfinished run with other inputs"):
        write_rain(open_rain(input_path, units="in override"), url, scheduler=cluster.client)

    chunk_path = store_path / "precipitation" / "1.0.0"
    chunk_mtime_ns = chunk_path.stat().st_mtime_ns
    write_rain(open_rain(input_path), url)  # A local run can resume a cluster's.
    assert chunk_path.stat().st_mtime_ns == chunk_mtime_ns
    assert_records_identical(open_rain(url), rain)
    with pytest.raises(StormGenError, match="exists already"):
        write_rain(rain[:5], url)
    assert_records_identical(open_rain(url), rain)


@pytest.mark.parametrize(
    ("task", "hour_count", "task_options"), [("downscale", 125, {"factor": 2}), ("correct", 22, {})]
)
def test_satellite_noise_is_unchanged_by_job_size_and_resuming(
    cluster, tmp_path, request, task, hour_count, task_options
):
    torch.manual_seed(0)
    model = Enhancer(PRESETS["fast"][task](task).eval(), [{"cell_km": 1, "seconds": 0}])
    for weight in model.diffusion.parameters():  # Zero-initialised layers would hide the noise.
        weight.data += 0.02 * torch.randn_like(weight)
    rng = np.random.default_rng(0)
    depths_mm = rng.normal(1, 2, (hour_count, 6, 8)).clip(0)
    is_wet_hour = rng.random((hour_count, 1, 1)) < 0.4
    rain = create_rain_with_gaps(np.where(is_wet_hour, depths_mm, 0))
    options = {"members": 3, "seed": 5, "model": model, **task_options}
    run_task = getattr(stormgen, task)
    expected = run_task(rain, out=tmp_path / "local.zarr", **options)
    assert not np.array_equal(expected[0], expected[1], equal_nan=True)

    request.getfixturevalue("small_jobs")
    out = tmp_path / "cluster.zarr"
    with pytest.raises(KeyboardInterrupt):
        run_task(
            rain, out=out, scheduler=cluster.client, progress=create_interrupting_progress(30), **options
        )
    assert not out.exists()
    assert_records_identical(run_task(rain, out=out, scheduler=cluster.client, **options), expected)


@pytest.mark.parametrize("extension", ["nc", "zarr"])
def test_augment_matches_local_result(cluster, catalog, tmp_path, extension):
    options = {"hours": 3, "split": "test", "seed": 2}
    expected = stormgen.augment(catalog, 6, out=tmp_path / f"local.{extension}", **options)
    actual = stormgen.augment(
        catalog, 6, out=tmp_path / f"cluster.{extension}", scheduler=cluster.client, **options
    )
    assert_records_identical(actual, expected)


def test_transposition_matches_local_result(cluster, catalog, tmp_path):
    options = {"basin": shapely.box(10, 45, 10.1, 45.06), "hours": 3, "placement": "random", "members": 2}
    options["end"] = catalog.episodes["end"].nsmallest(2).max()
    expected = stormgen.transpose_storms(catalog, out=tmp_path / "local.zarr", **options)
    actual = stormgen.transpose_storms(
        catalog, out=tmp_path / "cluster.zarr", scheduler=cluster.client, **options
    )
    assert_records_identical(actual, expected)


def test_basin_ensemble_resumes_and_matches_local_result(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("stormgen.generation.ensemble.MAX_JOB_MEMBERS", 1)
    options = {"basin": shapely.box(10, 45, 10.1, 45.06), "basin_depth_mm": 30, "hours": 2, "members": 3}
    options["shape"] = (16, 16)
    cluster_options = options | {"out": tmp_path / "cluster.zarr", "scheduler": cluster.client}
    with pytest.raises(KeyboardInterrupt):
        stormgen.generate(progress=create_interrupting_progress(2), **cluster_options)
    chunk_name = "precipitation/0.0.0.0"
    chunk_mtime_ns = (tmp_path / "cluster.zarr.unfinished" / chunk_name).stat().st_mtime_ns
    actual = stormgen.generate(**cluster_options)
    assert (tmp_path / "cluster.zarr" / chunk_name).stat().st_mtime_ns == chunk_mtime_ns
    assert_records_identical(actual, stormgen.generate(out=tmp_path / "local.zarr", **options))


def test_frequency_matches_local_result(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("stormgen.frequency.time_chunks.MAX_CHUNK_HOURS", 8000)
    monkeypatch.chdir(tmp_path)
    record, _ = create_storm_record(every=1500)
    record.values[1602] = np.nan
    write_rain(record, tmp_path / "rain.nc")
    rain = open_rain(tmp_path / "rain.nc")
    basin = create_cell_basin((1, 2, 2, 2))
    actual = stormgen.rainfall_frequency(rain, basin, scheduler=cluster.client)
    expected = stormgen.rainfall_frequency(rain, basin)
    pd.testing.assert_frame_equal(actual.table, expected.table, check_exact=True)
    pd.testing.assert_frame_equal(actual.storms, expected.storms, check_exact=True)


def test_frequency_resumes_after_a_worker_and_then_the_client_are_killed(cluster, cli, tmp_path, monkeypatch):
    write_rain(create_gappy_record(), tmp_path / "rain.nc")
    basin = create_cell_basin((1, 2, 2, 2)).to_equal_area()
    centroid = shapely.centroid(basin.shapes[0])
    lon, lat = get_transformer(basin.crs, LONLAT).transform(centroid.x, centroid.y)

    def build_args(output_name):
        return [
            *("frequency", tmp_path / "rain.nc", f"--point={lon},{lat}", "--hours", "3,24"),
            *("--out", tmp_path / f"{output_name}.csv"),
            *("--storms-out", tmp_path / f"{output_name}-storms.csv"),
        ]

    def start_client():
        return cluster.start_module("pausable_cli", *build_args("cluster"), "--scheduler", cluster.address)

    directory = cluster.directory
    (directory / "pausable_cli.py").write_text(PAUSABLE_CLI_SOURCE)
    (directory / "pause2").touch()
    (directory / "pause12").touch()
    client_process = start_client()
    cluster.wait_for_file(directory / "chunk2", client_process)
    cluster.kill_worker()
    (directory / "pause2").unlink()
    cluster.wait_for_file(directory / "chunk12", client_process)
    client_process.kill()
    client_process.wait()
    assert not (tmp_path / "cluster.csv").exists()

    cluster.start_missing_workers()
    for marker_path in directory.glob("chunk*"):
        marker_path.unlink()
    assert start_client().wait(timeout=300) == 0
    assert min(int(path.name.removeprefix("chunk")) for path in directory.glob("chunk*")) == 13

    monkeypatch.setattr("stormgen.frequency.time_chunks.CHUNK_VALUE_COUNT", 1)
    exit_code, _, _ = cli(*build_args("local"))
    assert exit_code == 0
    for suffix in (".csv", "-storms.csv"):
        assert (tmp_path / f"cluster{suffix}").read_bytes() == (tmp_path / f"local{suffix}").read_bytes()
    assert not list(tmp_path.glob("*.resume*"))


def test_errors_are_one_line_and_leave_no_files(cluster, cli, tmp_path, monkeypatch, unresponsive_address):
    input_path = tmp_path / "rain.nc"
    write_rain(make_rain(make_showers()[:30]), input_path)
    monkeypatch.setattr("stormgen.runtime.executor.CONNECT_TIMEOUT_S", 0.3)
    for args, message in (
        ([tmp_path / "a.zarr", "--scheduler", unresponsive_address], "No Dask scheduler"),
        (["memory://only-here.zarr", "--scheduler", cluster.address], "shared disk or store"),
        ([f"file://{tmp_path}/a.nc"], "only Zarr"),
        ([tmp_path / "a.nc", "--scheduler", ""], "is empty"),
        (["unknown-scheme://a.zarr"], "cannot be reached"),
    ):
        exit_code, _, stderr = cli("convert", input_path, "--out", *args)
        assert exit_code == 1
        assert message in stderr
        assert stderr.count("\n") == 1
    rain = open_rain(input_path)
    input_path.unlink()
    with pytest.raises(StormGenError, match=r"On a worker.*rain\.nc"):
        write_rain(rain, tmp_path / "a.nc", scheduler=cluster.client)
    assert not list(tmp_path.iterdir())


def test_augment_resumes_after_a_worker_and_then_the_client_are_killed(cluster, catalog, tmp_path, cli):
    expected = stormgen.augment(catalog, 120, out=tmp_path / "local.zarr", method="sst", hours=4, seed=1)
    out = tmp_path / "cluster.zarr"
    args = [
        *("augment", catalog.path, "--storms", 120, "--method", "sst", "--hours", 4, "--seed", 1),
        *("--out", out, "--scheduler", cluster.address),
    ]
    staging_directory = tmp_path / "cluster.zarr.unfinished"
    journal_directory = staging_directory / ".unfinished"
    client_process = cluster.start_module("stormgen", *args)
    cluster.wait_for_file(journal_directory / "5", client_process)
    cluster.kill_worker()
    # Past every job that was in flight when the worker died, so that those have been retried.
    later_job_index = len(list(journal_directory.iterdir())) + 3 * QUEUED_JOBS_PER_WORKER
    cluster.wait_for_file(journal_directory / str(later_job_index), client_process)
    client_process.kill()
    client_process.wait()
    assert not out.exists()

    chunk_mtime_ns = (staging_directory / "precipitation" / "0.0.0.0").stat().st_mtime_ns
    exit_code, _, _ = cli(*args)
    assert exit_code == 0
    assert (out / "precipitation" / "0.0.0.0").stat().st_mtime_ns == chunk_mtime_ns
    assert_records_identical(open_rain(out), expected)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cluster.zarr", "local.zarr"]


def test_missing_cluster_extra_gives_the_install_command(monkeypatch, tmp_path, unresponsive_address):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(StormGenError, match=r"pip install .*\[cluster\]"):
        write_rain(make_rain(make_showers()[:2]), tmp_path / "a.nc", scheduler=unresponsive_address)


def test_lost_scheduler_is_an_error_and_keeps_partial_output(cluster, tmp_path, small_jobs, monkeypatch):
    """This test kills the module's scheduler, so it must be the last."""
    monkeypatch.setattr("stormgen.runtime.executor.CONNECT_TIMEOUT_S", 2)
    with pytest.raises(StormGenError, match="scheduler was lost"):
        write_rain(
            make_rain(make_showers()),
            tmp_path / "a.zarr",
            scheduler=cluster.address,
            progress=lambda *_: cluster.scheduler.kill(),
        )
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr.unfinished"]
