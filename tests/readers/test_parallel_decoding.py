"""Decoding on several threads gives the values and the errors of one thread."""

import threading
from dataclasses import replace

import h5py
import netCDF4
import numpy as np
import pytest
from rain_files import create_cf_dataset, create_intermittent_depths, save_netcdf

from stormgen.errors import StormGenError
from stormgen.readers import open_rain, opening
from stormgen.runtime.threads import get_thread_count

DEPTHS_MM = create_intermittent_depths(24, (9, 14))


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    """Decode even the smallest files and chunks on four threads."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.process_cpu_count", lambda: 4)
    monkeypatch.setattr("stormgen.rainfall.decoding.segment_reader.MIN_PARALLEL_VALUES", 1)
    monkeypatch.setattr("stormgen.rainfall.chunk_compression.MIN_CHUNK_VALUES", 1)
    monkeypatch.setattr("stormgen.rainfall.chunk_compression._VALUES_PER_TASK", 1)


def save_compressed(path, steps=slice(None), shuffle=True, **options):
    encoding = {"rain": {"zlib": True, "shuffle": shuffle, "chunksizes": (2, 5, 6)}}
    return save_netcdf(create_cf_dataset(DEPTHS_MM).isel(time=steps), path, encoding=encoding, **options)


def test_mixed_and_overlapping_files_are_read_in_order(tmp_path):
    for index in range(11):
        steps = slice(2 * index, 2 * index + 4)
        if index % 3 == 0:
            dataset = create_cf_dataset(DEPTHS_MM).isel(time=steps)
            save_netcdf(dataset, tmp_path / f"{index}.nc", format="NETCDF3_CLASSIC")
        else:
            save_compressed(
                tmp_path / f"{index}.nc", steps, index % 2, unlimited_dims=["time"][: index % 3 - 1]
            )
    rain = open_rain(tmp_path)
    np.testing.assert_array_equal(rain[3:20, 2:8, 1:13], DEPTHS_MM[3:20, 2:8, 1:13])
    np.testing.assert_array_equal(rain, DEPTHS_MM)


def test_files_are_decoded_at_the_same_time(tmp_path, monkeypatch):
    barrier = threading.Barrier(4, timeout=30)
    index_file = opening._index_file

    def index_file_with_barrier(path, options):
        (segment,) = index_file(path, options)

        def read_after_barrier(*index):
            barrier.wait()
            return segment.read(*index)

        return [replace(segment, read=read_after_barrier)]

    monkeypatch.setattr(opening, "_index_file", index_file_with_barrier)
    for index in range(4):
        save_compressed(tmp_path / f"{index}.nc", slice(6 * index, 6 * index + 6))
    np.testing.assert_array_equal(open_rain(tmp_path), DEPTHS_MM)


def test_steps_beyond_a_variable_on_an_unlimited_dimension_are_missing(tmp_path):
    path = save_compressed(tmp_path / "a.nc", unlimited_dims=["time"])
    with netCDF4.Dataset(path, "a") as file:
        for name in ("time", "limits"):
            file[name][24] = file[name][23] + 3600
    rain = open_rain(path)
    np.testing.assert_array_equal(rain[20:], [*DEPTHS_MM[20:], np.full((9, 14), np.nan)])


def test_damaged_chunk_names_its_file(tmp_path):
    save_compressed(tmp_path / "a.nc", slice(12))
    with h5py.File(save_compressed(tmp_path / "b.nc", slice(12, None)), "r+") as file:
        file["rain"].id.write_direct_chunk((4, 0, 0), b"not a zlib stream")
    with pytest.raises(StormGenError, match=r"b\.nc cannot be read"):
        open_rain(tmp_path).load()


@pytest.mark.parametrize(("limit", "expected_count"), [("1", 1), ("2", 2), ("64", 4), ("", 4), ("4,2", 4)])
def test_omp_num_threads_limits_the_threads(monkeypatch, limit, expected_count):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert get_thread_count() == expected_count
