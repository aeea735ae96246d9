"""Time chunks, speculative workers, depths on disk and resumed runs all give the result of a simple run."""

import sqlite3
import tracemalloc
from contextlib import closing, nullcontext

import netCDF4
import numpy as np
import pandas as pd
import pytest
import zarr
from frequency_records import (
    assert_same_result,
    create_cell_basin,
    create_dry_record,
    create_gappy_record,
    create_interrupter,
    list_other_months,
)
from helpers import make_rain

from stormgen import FrequencySettings, StormGenError, open_rain, rainfall_frequency, write_rain
from stormgen.frequency import depth_store, time_chunks
from stormgen.frequency.checkpoint import open_frequency_checkpoint
from stormgen.frequency.sampling import sample_pairs
from stormgen.runtime import checkpoints, mapped_arrays
from stormgen.runtime.executor import Executor

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning", "error::RuntimeWarning")

BASINS = create_cell_basin((0, 0, 2, 2), (2, 3, 1, 2), names=("upper", "lower"))


def analyze_junes(rain, basin=BASINS, hours=(3, 24), settings=None, **options):
    settings = FrequencySettings(exclude_months=list_other_months(6), restore=["all"], **(settings or {}))
    return rainfall_frequency(rain, basin, hours, settings, **options)


def interrupt_analysis(rain, checkpoint_path, fraction=0.5, **options):
    with pytest.raises(KeyboardInterrupt):
        analyze_junes(rain, resume=checkpoint_path, progress=create_interrupter(fraction), **options)


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "out.resume"


@pytest.fixture
def executed_jobs(monkeypatch):
    """Use chunks of about twelve days with a checkpoint after each, and return the list of jobs that run."""
    jobs = []
    search_chunk = time_chunks._search_chunk

    def record_job(record, targets, job):
        jobs.append(job)
        return search_chunk(record, targets, job)

    monkeypatch.setattr(time_chunks, "CHUNK_VALUE_COUNT", 1)
    monkeypatch.setattr(time_chunks, "MIN_CHUNK_WAITS", 8)
    monkeypatch.setattr(time_chunks, "_search_chunk", record_job)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_S", 0)
    return jobs


@pytest.mark.parametrize("settings", [{}, {"duration_correction": False, "separation_hours": 5}])
def test_splitting_by_time_and_by_basin_changes_no_storm(request, monkeypatch, settings):
    rain = create_gappy_record()
    expected = analyze_junes(rain, settings=settings)
    jobs = request.getfixturevalue("executed_jobs")
    monkeypatch.setattr(time_chunks, "MAX_BUFFERED_VALUES", 1)
    actual = analyze_junes(rain, settings=settings)
    assert len(jobs) > 20
    assert set(expected.storms.censored) == {True, False}
    pd.testing.assert_frame_equal(actual.storms, expected.storms, atol=1e-3)
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=2e-3)


@pytest.mark.parametrize(("warm_up_waits", "repeats_chunks"), [(0, True), (20, False)])
def test_speculative_workers_give_identical_results_even_from_wrong_start_indices(
    executed_jobs, monkeypatch, warm_up_waits, repeats_chunks
):
    class EagerExecutor(Executor):
        def stream_results(self, work, jobs):
            return super().stream_results(work, list(jobs))

    rain = create_gappy_record()
    expected = analyze_junes(rain)
    chunk_count = len(executed_jobs)
    monkeypatch.setattr(time_chunks, "WARM_UP_WAITS", warm_up_waits)
    monkeypatch.setattr("stormgen.frequency.run_search.open_executor", lambda _: nullcontext(EagerExecutor()))
    assert_same_result(analyze_junes(rain), expected)
    assert (len(executed_jobs) > 2 * chunk_count) == repeats_chunks


@pytest.mark.parametrize("max_in_memory_values", [10**6, 0], ids=["memory", "file"])
def test_interrupted_run_resumes_and_deletes_its_checkpoint(
    executed_jobs, checkpoint_path, monkeypatch, max_in_memory_values
):
    monkeypatch.setattr(depth_store, "MAX_IN_MEMORY_VALUES", max_in_memory_values)
    rain = create_gappy_record()
    settings = {"storms": 30}
    expected = analyze_junes(rain, settings=settings)
    chunk_count = len(executed_jobs)
    for fraction in (0.3, 0.7):
        interrupt_analysis(rain, checkpoint_path, fraction, settings=settings)
    with checkpoints.open_checkpoint_store(checkpoint_path, "frequency", delete_on_success=False) as store:
        assert store.record_count == 2 * 2 * 31  # Evicted storms have no record.
    assert_same_result(analyze_junes(rain, settings=settings, resume=checkpoint_path), expected)
    assert len(executed_jobs) <= 2 * chunk_count + 2
    assert not list(checkpoint_path.parent.iterdir())


def test_finished_satellite_members_are_not_searched_again(executed_jobs, checkpoint_path):
    values = create_gappy_record().values
    rain = make_rain(np.stack([values, 2 * values]), "2001-01-01T01:00").assign_attrs(corrector="any")
    expected = analyze_junes(rain)
    chunk_count = len(executed_jobs)

    def interrupt_second_member(done, total):
        if len(executed_jobs) > 1.75 * chunk_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        analyze_junes(rain, resume=checkpoint_path, progress=interrupt_second_member)
    assert_same_result(analyze_junes(rain, resume=checkpoint_path), expected)
    assert len(executed_jobs) <= 2 * chunk_count + 1


@pytest.mark.parametrize(
    "changed_arguments",
    [
        {"hours": (3, 23)},
        {"basin": create_cell_basin((0, 0, 2, 1.5), (2, 3, 1, 2), names=("upper", "lower"))},
        {"domain": create_cell_basin((0, 0, 4, 5))},
        {"settings": {"storms": 20}},
        {"settings": {"duration_correction": False}},
        {"settings": {"exclude": ["2001-06-10"]}},
        {"settings": {"method": "pot"}},
    ],
)
def test_checkpoint_of_a_different_search_is_ignored(executed_jobs, checkpoint_path, changed_arguments):
    rain = create_gappy_record()
    interrupt_analysis(rain, checkpoint_path)
    executed_jobs.clear()
    analyze_junes(rain, resume=checkpoint_path, **changed_arguments)
    assert executed_jobs[0].chunk.start_index == 0


@pytest.mark.parametrize("name", ["rain.nc", "rain.zarr"])
def test_checkpoint_is_ignored_if_the_rain_file_has_changed(executed_jobs, checkpoint_path, tmp_path, name):
    rain = create_gappy_record()[3600:]
    rain_path = tmp_path / name
    write_rain(rain.assign_coords(present=rain["time"].dt.month == 6), rain_path)
    interrupt_analysis(open_rain(rain_path), checkpoint_path)
    is_zarr = rain_path.suffix == ".zarr"
    with nullcontext(zarr.open(rain_path)) if is_zarr else netCDF4.Dataset(rain_path, "a") as file:
        file["precipitation"][200, 1, 1] = 4000
    assert analyze_junes(open_rain(rain_path), resume=checkpoint_path).table.largest_mm.max() > 1000


def test_checkpoint_is_ignored_if_the_largest_storm_has_changed(executed_jobs, checkpoint_path, monkeypatch):
    """This happens when a spike is corrected in a store that has no modification times."""
    monkeypatch.setattr("stormgen.frequency.run_search.compute_rain_fingerprint", lambda rain: "")
    rain = create_gappy_record()
    rain.values[3800, 1, 1] = 4000
    interrupt_analysis(rain, checkpoint_path)
    rain.values[3800, 1, 1] = 0
    assert_same_result(analyze_junes(rain, resume=checkpoint_path), analyze_junes(rain))


def test_locked_foreign_and_newer_checkpoint_files_are_refused_and_unchanged(tmp_path):
    text_path = tmp_path / "text"
    text_path.write_text("A text file that is long enough for SQLite to reject its header. " * 9)
    foreign_path = tmp_path / "foreign"
    with closing(sqlite3.connect(foreign_path)) as connection:
        connection.execute("CREATE TABLE unrelated (x)")
    newer_path = tmp_path / "newer"
    with pytest.raises(KeyboardInterrupt), open_frequency_checkpoint(newer_path) as store:
        store.save_state("run", [b""])
        with pytest.raises(StormGenError, match="wait for any other run"):
            analyze_junes(create_dry_record(), resume=newer_path)
        raise KeyboardInterrupt
    with closing(sqlite3.connect(newer_path)) as connection:
        connection.execute(f"PRAGMA user_version = {checkpoints.FORMAT_VERSION + 1}")

    for path, expected_text in (
        (text_path, "cannot be used"),
        (foreign_path, "not a checkpoint file"),
        (newer_path, "from a newer StormGen"),
    ):
        original_content = path.read_bytes()
        with pytest.raises(StormGenError, match=expected_text):
            analyze_junes(create_dry_record(), resume=path)
        assert path.read_bytes() == original_content


def test_depths_in_a_file_and_in_memory_give_the_same_results(monkeypatch):
    rain = create_gappy_record()
    settings = {"realizations": 2, "simulated_years": 50, "tail": "pareto"}
    in_memory = analyze_junes(rain, settings=settings)
    monkeypatch.setattr(depth_store, "MAX_IN_MEMORY_VALUES", 0)
    monkeypatch.setattr(mapped_arrays, "BLOCK_VALUE_COUNT", 100)
    in_file = analyze_junes(rain, settings=settings)
    assert not in_file.weighted["lower", 24].depth_mm.flags.writeable
    pd.testing.assert_frame_equal(in_file.table, in_memory.table, rtol=1e-9)
    pd.testing.assert_frame_equal(
        sample_pairs(in_file.weighted["lower", 24], 100), sample_pairs(in_memory.weighted["lower", 24], 100)
    )


def test_peak_memory_does_not_grow_with_the_retained_depths(monkeypatch):
    monkeypatch.setattr(depth_store, "MAX_IN_MEMORY_VALUES", 0)
    monkeypatch.setattr("stormgen.rainfall.record.BLOCK_VALUES", 2**19)
    times = pd.date_range("2001-01-01T01:00", "2006-01-01", freq="h")
    series_mm = np.random.default_rng(0).gamma(1, 5, len(times)).astype(np.float32) * (times.hour % 3 == 0)
    rain = make_rain(np.broadcast_to(series_mm[:, None, None], (len(times), 150, 200)), times[0])
    rain = rain.assign_coords(present=("time", times.day_of_year < 13))
    peak_bytes = {}
    for storm_count in (10, 400):
        settings = FrequencySettings(storms=storm_count, duration_correction=False)
        tracemalloc.start()
        result = rainfall_frequency(rain, create_cell_basin((1, 1, 1, 1)), 1, settings)
        _, peak_bytes[storm_count] = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert result.weighted["", 1].depth_mm.nbytes == 48e6
    assert peak_bytes[400] - peak_bytes[10] < 12e6
