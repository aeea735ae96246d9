"""Written rainfall is readable by plain NetCDF, however the blocks align with the chunks."""

import gc
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rain_files import DEPTHS_MM, create_cf_dataset, save_netcdf

from stormgen import StormGenError, as_rain, open_rain, write_rain
from stormgen.rainfall import Grid, RainWriter, chunk_compression
from stormgen.rainfall.chunk_compression import fetch_chunks

TIMES = pd.date_range("2020-06-01", periods=55, freq="h")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(5, 7), (3, 1031)])
def test_blocks_may_overlap_and_be_written_in_any_order(tmp_path, shape, seed):
    rng = np.random.default_rng(seed)
    expected = np.full((3, len(TIMES), *shape), np.nan, np.float32)
    with RainWriter(tmp_path / "a.nc", Grid.create_unlocated(shape, 1), TIMES, 3) as writer:
        for _ in range(8):
            members = slice(*np.sort(rng.choice(4, 2, replace=False)))
            steps = slice(*np.sort(rng.choice([0, 5, 24, 30, 48, 55], 2, replace=False)))
            values = rng.random(expected[members, steps].shape, np.float32)[..., ::-1]
            writer.write((members, steps), values)
            expected[members, steps] = values
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        assert file["precipitation"].filters()["zlib"]
        np.testing.assert_array_equal(file["precipitation"][:].filled(np.nan), expected)
    np.testing.assert_array_equal(open_rain(tmp_path / "a.nc"), expected)


@pytest.mark.parametrize("steps", [1, 24])
@pytest.mark.parametrize(
    ("name", "max_file_bytes"), [("a.nc", 20_000), ("a.nc", 150_000), ("a.nc", 400_000), ("a.zarr", 20_000)]
)
def test_full_disk_raises_an_error_without_crashing(tmp_path, steps, max_file_bytes, name):
    resource = pytest.importorskip("resource")
    values = np.random.default_rng(0).random((len(TIMES), 40, 60))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        writer = RainWriter(tmp_path / name, Grid.create_unlocated((40, 60), 1), TIMES)
        with pytest.raises(StormGenError, match="free space"), writer:
            for start_index in range(0, len(TIMES), steps):
                writer.write(start_index, values[start_index : start_index + steps])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    del writer
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("steps", [5, 24])  # A partial chunk is written only when the file is closed.
def test_interrupt_is_deferred_until_hdf5_finishes_writing(tmp_path, monkeypatch, steps):
    original_write = chunk_compression._DeferredErrorFile.write
    started_sizes = []
    finished_sizes = []

    def write_with_interrupt(file, data):
        started_sizes.append(len(data))
        signal.raise_signal(signal.SIGINT)
        finished_sizes.append(original_write(file, data))
        return finished_sizes[-1]

    monkeypatch.setattr(chunk_compression._DeferredErrorFile, "write", write_with_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        writer = RainWriter(tmp_path / "a.nc", Grid.create_unlocated((5, 7), 1), TIMES)
        with pytest.raises(KeyboardInterrupt), writer:
            writer.write(0, np.ones((steps, 5, 7)))
    finally:
        restored_handler = signal.signal(signal.SIGINT, previous_handler)
    assert restored_handler is signal.default_int_handler
    assert started_sizes
    assert finished_sizes == started_sizes
    assert not list(tmp_path.iterdir())


def test_rain_can_be_written_from_another_thread(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(
            write_rain, open_rain(save_netcdf(create_cf_dataset(), tmp_path / "a.nc")), tmp_path / "b.nc"
        ).result()
    np.testing.assert_array_equal(open_rain(tmp_path / "b.nc"), DEPTHS_MM)


def test_file_open_for_appending_is_read_with_its_current_values(tmp_path):
    with netCDF4.Dataset(save_netcdf(create_cf_dataset(), tmp_path / "a.nc"), "a") as file:
        file["rain"][:] = 2 * DEPTHS_MM
        np.testing.assert_array_equal(open_rain(tmp_path / "a.nc"), 2 * DEPTHS_MM)


def test_variable_with_the_name_of_a_dimension_is_read(tmp_path):
    with netCDF4.Dataset(save_netcdf(create_cf_dataset().drop_vars("rain"), tmp_path / "a.nc"), "a") as file:
        file.createDimension("rain", 2)
        file.createVariable("rain", "f4", ("time", "lat", "lon")).units = "mm"
        file["rain"][:] = DEPTHS_MM
    np.testing.assert_array_equal(open_rain(tmp_path / "a.nc"), DEPTHS_MM)


@pytest.mark.parametrize(("dtype", "endian"), [("<u2", "little"), (">u2", "big")])
def test_unsigned_steps_never_written_are_missing_in_either_byte_order(tmp_path, dtype, endian):
    with netCDF4.Dataset(save_netcdf(create_cf_dataset().drop_vars("rain"), tmp_path / "a.nc"), "a") as file:
        rain = file.createVariable("rain", dtype, ("time", "lat", "lon"), endian=endian)
        rain.setncatts({"units": "mm", "scale_factor": 0.1})
        rain[:4] = DEPTHS_MM[:4]
    np.testing.assert_allclose(open_rain(tmp_path / "a.nc"), [*DEPTHS_MM[:4], *DEPTHS_MM[4:] * np.nan], 1e-6)


@pytest.mark.parametrize("bounds", [True, False])
def test_opening_a_long_record_takes_a_few_times_the_memory_of_its_times(tmp_path, bounds):
    depths = np.random.default_rng(0).random((300_000, 2, 2), np.float32)
    dataset = create_cf_dataset(depths, bounds=bounds)
    path = save_netcdf(dataset, tmp_path / "a.nc")
    open_rain(path, stamp="end")  # Imports are not counted.
    tracemalloc.start()
    rain = open_rain(path, stamp="end")
    retained_ratio, peak_ratio = np.divide(tracemalloc.get_traced_memory(), dataset.time.nbytes)
    tracemalloc.stop()
    assert retained_ratio < 3.5
    assert peak_ratio < 9
    np.testing.assert_array_equal(rain.time, dataset.time)
    np.testing.assert_array_equal(rain[[3, 70_000, -1]], depths[[3, 70_000, -1]])


def test_steps_never_written_on_an_unlimited_axis_are_missing(tmp_path):
    create_cf_dataset().isel(time=slice(1)).to_netcdf(tmp_path / "a.nc", unlimited_dims="time")
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        hour = np.diff(file["limits"][0])[0]
        file["time"][1], file["limits"][1] = file["time"][0] + hour, file["limits"][0] + hour
    np.testing.assert_array_equal(open_rain(tmp_path / "a.nc"), [DEPTHS_MM[0], DEPTHS_MM[0] * np.nan])


def test_reading_an_array_does_not_modify_it():
    array = xr.decode_cf(
        create_cf_dataset(np.where(DEPTHS_MM.mean() < DEPTHS_MM, DEPTHS_MM, -9).astype("f4"), units="in")
    )["rain"]
    original_values = array.values.copy()
    assert as_rain(array).isnull().any()
    np.testing.assert_array_equal(array, original_values)


@pytest.mark.parametrize(("dtype", "shuffle"), [("<f4", False), (">i2", False), ("<f8", True), (">i2", True)])
def test_decompressed_chunks_equal_what_hdf5_reads(tmp_path, monkeypatch, dtype, shuffle):
    monkeypatch.setattr("stormgen.rainfall.chunk_compression.MIN_CHUNK_VALUES", 1)
    rng = np.random.default_rng(0)
    shape = (11, 9, 14)
    with h5py.File(tmp_path / "rain.h5", "w") as file:
        dataset = file.create_dataset(
            "rain", shape, dtype, chunks=(4, 5, 6), compression="gzip", shuffle=shuffle, fillvalue=-9
        )
        dataset[:5, :, :8] = rng.uniform(0, 99, (5, 9, 8))  # The other chunks are never written.
    with h5py.File(tmp_path / "rain.h5") as file:
        for _ in range(60):
            index = tuple(slice(*np.sort(rng.integers(0, size + 2, 2)).tolist()) for size in shape)
            np.testing.assert_array_equal(
                fetch_chunks(file["rain"], index)(), file["rain"][index], strict=True
            )
