"""Opening several files as one record, and reopening the files that StormGen writes."""

import pickle

import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from helpers import make_grid, make_rain
from rain_files import DEPTHS_MM, create_cf_dataset, save_netcdf

from stormgen.errors import StormGenError
from stormgen.rainfall import Grid, RainWriter, as_rain, convert, get_step_hours, write_rain
from stormgen.readers import open_rain


def test_sub_hourly_rates_are_summed_only_for_complete_hours(tmp_path):
    dataset = create_cf_dataset(start="2020-06-01T00:30", step="30min", units="mm/h", bounds=False)
    rain = open_rain(save_netcdf(dataset.drop_isel(time=4), tmp_path / "a.nc"), stamp="start")
    assert rain.time.dt.hour.values.tolist() == [1, 2, 3, 4]
    assert rain.present.values.tolist() == [False, True, False, False]
    np.testing.assert_allclose(rain[1], DEPTHS_MM[1:3].mean(0))
    assert rain[[0, 2, 3]].isnull().all()


def test_multi_hour_rates_keep_their_time_step(tmp_path):
    dataset = create_cf_dataset(DEPTHS_MM[:1], step="6h", units="mm/h")
    write_rain(open_rain(save_netcdf(dataset, tmp_path / "a.nc")), tmp_path / "b.nc")
    reopened = open_rain(tmp_path / "b.nc")
    assert get_step_hours(reopened) == 6
    np.testing.assert_allclose(reopened, 6 * DEPTHS_MM[:1])


def test_single_time_files_are_sorted_and_gaps_are_missing(tmp_path):
    dataset = create_cf_dataset(start="2020-06-01T00:50")
    for name, time_index in zip("cab", [0, 1, 4], strict=True):
        save_netcdf(dataset.isel(time=time_index), tmp_path / f"{name} é.nc")
    (tmp_path / "notes.txt").write_text("not rain")
    rain = open_rain(str(tmp_path / "*"))
    assert rain.present.values.tolist() == [True, True, False, False, True]
    assert set(rain.time.dt.minute.values) == {50}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rain))[[0, 1, 4]], DEPTHS_MM[[0, 1, 4]])


def test_only_files_of_the_requested_times_are_read(tmp_path):
    save_netcdf(create_cf_dataset().isel(time=slice(3)), tmp_path / "a.nc")
    later_path = save_netcdf(create_cf_dataset().isel(time=slice(3, 6)), tmp_path / "b.nc")
    rain = convert(open_rain(tmp_path), 5)
    later_path.unlink()
    assert rain[:3].notnull().any()
    with pytest.raises(StormGenError, match=r"b\.nc cannot be read"):
        rain.load()


def test_overlapping_files_are_merged_unless_they_conflict(tmp_path):
    incomplete_mm = DEPTHS_MM.copy()
    incomplete_mm[3, 1, 1] = np.nan
    save_netcdf(create_cf_dataset(incomplete_mm).isel(time=slice(4)), tmp_path / "a.nc")
    save_netcdf(create_cf_dataset().isel(time=slice(2, 6)), tmp_path / "b.nc")
    np.testing.assert_array_equal(open_rain(tmp_path), DEPTHS_MM)
    save_netcdf(create_cf_dataset(DEPTHS_MM + 1).isel(time=[5]), tmp_path / "c.nc")
    with pytest.raises(StormGenError, match=r"b\.nc and .*c\.nc give different rain for 2020-06-01T06:00Z"):
        open_rain(tmp_path).load()


@pytest.mark.parametrize(
    ("second_dataset", "message"),
    [
        (create_cf_dataset().assign_coords(lon=np.arange(4.0)), "not on the grid"),
        (create_cf_dataset(step="6h"), "one length of step"),
        (create_cf_dataset(start="2020-07-01T00:50"), "out of phase"),
    ],
    ids=["grid", "step", "phase"],
)
def test_incompatible_files_are_rejected(tmp_path, second_dataset, message):
    paths = [
        save_netcdf(create_cf_dataset(), tmp_path / "a.nc"),
        save_netcdf(second_dataset, tmp_path / "b.nc"),
    ]
    with pytest.raises(StormGenError, match=message):
        open_rain(paths)


@pytest.mark.parametrize(
    ("dataset", "parameter_name", "value"),
    [
        (create_cf_dataset(bounds=False), "stamp", "end"),
        (create_cf_dataset(units=""), "units", "mm"),
        (create_cf_dataset().rename(rain="q"), "variable", "q"),
        (create_cf_dataset().rename(lon="x", lat="y"), "crs", "EPSG:4326"),
    ],
    ids=["stamp", "units", "variable", "crs"],
)
def test_error_names_the_parameter_that_supplies_missing_metadata(
    tmp_path, cli, dataset, parameter_name, value
):
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match=rf"a\.nc: .*give `?{parameter_name}[`=]"):
        open_rain(path)
    _, _, stderr = cli("info", path)
    assert f"--{parameter_name}" in stderr
    np.testing.assert_array_equal(open_rain(path, **{parameter_name: value}), DEPTHS_MM)


@pytest.mark.parametrize(("max_cache_bytes", "is_second_file_cached"), [(1, False), (10**6, True)])
def test_read_ahead_serves_values_after_files_are_deleted(
    tmp_path, monkeypatch, max_cache_bytes, is_second_file_cached
):
    monkeypatch.setattr("stormgen.rainfall.decoding.read_ahead.MAX_CACHE_BYTES", max_cache_bytes)
    depths_mm = np.random.default_rng(0).random((12, 3, 5), np.float32)
    depths_mm[[0, 3, 4, 6, 7, 8, 9, 10, 11]] = 0
    depths_mm[4, 1, 2] = np.nan
    record = make_rain(depths_mm)
    for start_index in (0, 6):
        write_rain(record[start_index : start_index + 6], tmp_path / f"{start_index}.nc")
    rain = open_rain(tmp_path, read_ahead=True)
    (tmp_path / "0.nc").unlink()
    np.testing.assert_array_equal(rain, depths_mm)
    np.testing.assert_array_equal(rain[[1, 3, 5], 1:, 2:4], depths_mm[[1, 3, 5], 1:, 2:4])
    (tmp_path / "6.nc").unlink()
    if is_second_file_cached:
        np.testing.assert_array_equal(rain, depths_mm)
    else:
        with pytest.raises(StormGenError, match="cannot be read"):
            rain.load()


@pytest.mark.parametrize("filename", ["é a.nc", "é a.zarr"])
def test_written_record_round_trips_and_opens_in_xarray(tmp_path, filename):
    path = tmp_path / filename
    rain = as_rain(make_rain(DEPTHS_MM, selected=1, source_cell_km=1.0).drop_isel(time=2))
    for _ in range(2):  # The second write replaces the first.
        write_rain(rain, path)
    reopened = open_rain(path)
    xr.testing.assert_equal(reopened, rain)
    assert Grid.from_rain(reopened) == Grid.from_rain(rain)
    assert reopened.selected == 1
    assert reopened.source_cell_km == 1
    with xr.open_dataset(path) as dataset:
        np.testing.assert_array_equal(dataset.precipitation, rain)
        assert dataset.time_bnds[0, 0] == np.datetime64("2020-06-01T00:00")
    with pytest.raises(StormGenError, match="would replace the input"):
        write_rain(convert(reopened, 6), path)


def test_gdal_georeferences_written_netcdf(tmp_path):
    write_rain(make_rain(DEPTHS_MM), tmp_path / "a.nc")
    with rasterio.open(f"netcdf:{tmp_path / 'a.nc'}:precipitation") as file:
        assert file.crs.to_epsg() == 5070
        assert tuple(file.bounds) == make_grid((3, 4)).bounds
        np.testing.assert_array_equal(file.read(), DEPTHS_MM[:, ::-1])


@pytest.mark.parametrize("extension", [".nc", ".zarr"])
def test_storm_set_keeps_member_coordinates(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    times = pd.date_range("2020-06-01", periods=6, freq="h")
    member_table = pd.DataFrame(
        {"parent": ["é", "=1"], "is_checked": [True, False], "rate": [0.5, np.nan], "at": times[:2]}
    )
    with RainWriter(path, Grid.create_unlocated((3, 4), 3), times, 2, {"seed": 7}) as writer:
        writer.write(1, DEPTHS_MM)
        writer.set_member_coords(member_table)
    write_rain(convert(open_rain(path), 1), tmp_path / "b.nc")
    storms = open_rain(tmp_path / "b.nc")
    assert storms.seed == 7
    assert Grid.from_rain(storms).is_unlocated
    assert storms[0].isnull().all()
    np.testing.assert_allclose(storms[1, :, ::3, ::3], DEPTHS_MM, rtol=1e-6)
    for name in member_table:
        np.testing.assert_array_equal(storms[name], member_table[name])
    assert storms["is_checked"].dtype == bool


def test_failed_write_preserves_the_existing_file(tmp_path):
    rain = make_rain(DEPTHS_MM)
    path = tmp_path / "a.nc"
    write_rain(rain, path)
    with (
        pytest.raises(ValueError, match="does not fit"),
        RainWriter(path, Grid.from_rain(rain), rain.time) as writer,
    ):
        writer.write(1, DEPTHS_MM)
    np.testing.assert_array_equal(open_rain(path), DEPTHS_MM)
    assert list(tmp_path.iterdir()) == [path]


def test_newer_format_version_is_rejected(tmp_path):
    path = tmp_path / "a.nc"
    write_rain(make_rain(DEPTHS_MM), path)
    with netCDF4.Dataset(path, "a") as file:
        file.stormgen_format = 99
    with pytest.raises(StormGenError, match=r"a\.nc: .*version 99, from a newer StormGen"):
        open_rain(path)
