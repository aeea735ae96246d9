"""Time origins and zones, accumulation periods, stated units, and values that are missing and not dry."""

import pickle

import netCDF4
import numpy as np
import pytest
import shapely
import xarray as xr
from rain_files import DEPTHS_MM, create_cf_dataset, create_intermittent_depths, save_netcdf

import stormgen
from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall.decoding.cf import unpack_values
from stormgen.rainfall.decoding.units import decode_times
from stormgen.readers import open_rain


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("2020-07-01 06", "2020-07-01T06:00"),
        ("2020-07-01 06:30.0", "2020-07-01T06:30"),
        ("2020-7-1T06Z", "2020-07-01T06:00"),
        ("20200701 0630", "2020-07-01T06:30"),
        ("2020-07-01_06:00:00", "2020-07-01T06:00"),
        ("2020-07-01 00:00:00 UTC+8", "2020-06-30T16:00"),
        ("2020-07-01 00:00:0.0 -6:00", "2020-07-01T06:00"),
        ("2020-07-01 00:00:00.0 0:00", "2020-07-01T00:00"),
        ("2020-07-01T00:00:00+0530", "2020-06-30T18:30"),
        ("2020-07-01 -06", "2020-07-01T06:00"),
        ("2020-07-01 GMT-5", "2020-07-01T05:00"),
        ("2020-07-01 09:00 JST", "2020-07-01T00:00"),
    ],
)
def test_time_origin_is_read_with_its_hour_and_zone(origin, expected):
    assert decode_times([0], f"hours since {origin}")[0] == np.datetime64(expected)


@pytest.mark.parametrize("origin", ["2020-07-01 00:00 CST", "2020-07-01 6 PM", "2020-07-01 00:00 local"])
def test_unknown_text_after_the_time_origin_is_refused(origin):
    with pytest.raises(StormGenError, match="time zone"):
        decode_times([0], f"hours since {origin}")


def test_convert_resolves_an_ambiguous_zone(cli, tmp_path):
    dataset = create_cf_dataset(bounds=False)
    dataset["time"] = ("time", np.arange(1, 7), {"units": "hours since 2020-07-01 00:00 CST"})
    arguments = [
        "convert",
        save_netcdf(dataset, tmp_path / "a.nc"),
        "--stamp",
        "end",
        "-o",
        tmp_path / "b.nc",
    ]
    assert "--time-zone UTC-6" in cli(*arguments)[2]
    assert cli(*arguments, "--time-zone", "UTC-6")[0] == 0
    assert open_rain(tmp_path / "b.nc").time.values[0] == np.datetime64("2020-07-01T07:00")


@pytest.mark.parametrize(
    ("step", "first_time"), [("24h", "2020-06-01T12:00"), ("5min", "2020-06-01T23:57:30")]
)
def test_middle_stamp_ends_half_a_step_later(tmp_path, step, first_time):
    path = save_netcdf(create_cf_dataset(start=first_time, step=step, bounds=False), tmp_path / "a.nc")
    assert open_rain(path, stamp="middle", keep_step=True).time.values[0] == np.datetime64("2020-06-02")


@pytest.mark.parametrize(
    ("long_name", "message"), [("1-hour precipitation", "thinned"), ("24 h precipitation", "overlap")]
)
def test_spacing_that_contradicts_the_named_period_is_refused(tmp_path, long_name, message):
    dataset = create_cf_dataset(step="3h", bounds=False)
    dataset.rain.attrs["long_name"] = long_name
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match=message):
        open_rain(path, stamp="end")
    np.testing.assert_array_equal(open_rain(path, stamp="end", units="mm over 3h"), DEPTHS_MM)
    assert int(open_rain(path, stamp="end", units="mm over 1h").present.sum()) == 6


@pytest.mark.parametrize("cell_methods", ["time: maximum", "area: mean time: minimum", "time: mean"])
def test_statistic_of_depths_is_refused(tmp_path, cell_methods):
    dataset = create_cf_dataset(step="24h")
    dataset.rain.attrs["cell_methods"] = cell_methods
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match="time: m"):
        open_rain(path)
    np.testing.assert_allclose(open_rain(path, units="mm/h override"), 24 * DEPTHS_MM)


def test_units_that_contradict_the_file_are_refused(tmp_path):
    path = save_netcdf(create_cf_dataset(step="6h"), tmp_path / "a.nc")
    for units, message in (
        ("in", r"by 25\.4;.*'in override'"),
        ("mm/h", "by 6;"),
        ("mm over 1h", "contradict"),
    ):
        with pytest.raises(StormGenError, match=message):
            open_rain(path, units=units)
    for units in "kg m-2", "mm/6h", "mm over 6h":
        np.testing.assert_allclose(open_rain(path, units=units), DEPTHS_MM)
    np.testing.assert_allclose(open_rain(path, units="in override"), 25.4 * DEPTHS_MM)


def test_advice_for_a_single_rate_field_gives_its_depth(tmp_path):
    dataset = create_cf_dataset(DEPTHS_MM[:1] / 3600, units="kg m-2 s-1", bounds=False)
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match="too few times") as error_info:
        open_rain(path, stamp="end")
    rain = open_rain(path, stamp="end", units=str(error_info.value).split("'")[-2])
    np.testing.assert_allclose(rain, DEPTHS_MM[:1], rtol=1e-5)


@pytest.mark.parametrize(
    ("raw", "attrs", "expected"),
    [
        (
            np.int16([0, 1, 301]),
            {"valid_range": np.int16([1, 300]), "scale_factor": 0.5},
            [np.nan, 0.5, np.nan],
        ),
        (np.uint8([0, 1, 3]), {"valid_min": np.uint8(1), "add_offset": -1.0}, [np.nan, 0, 2]),
        (np.int8([-1, -2, 0]), {"_Unsigned": "true", "_FillValue": np.uint8(255)}, [np.nan, 254, 0]),
        (np.int8([-1, -2, 0]), {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [np.nan, 254, 0]),
        (np.int8([-1, -9, 0]), {"_Unsigned": "true", "valid_range": np.int8([1, -6])}, [np.nan, 247, np.nan]),
        (np.uint8([255, 2, 0]), {"_Unsigned": "false", "_FillValue": np.uint8(255)}, [np.nan, 2, 0]),
        (np.float32([0, 0.1, 2]), {"valid_min": 0.1}, [np.nan, 0.1, 2]),
    ],
)
def test_values_outside_the_valid_range_are_missing(raw, attrs, expected):
    np.testing.assert_allclose(unpack_values(raw, attrs), expected, rtol=1e-6)


def test_as_rain_applies_packed_limits_to_unpacked_values(tmp_path):
    dataset = create_cf_dataset(np.array([[[0, 0.01], [0.5, 2]]] * 2), bounds=False)
    dataset.rain.attrs["valid_range"] = np.int16([1, 100])
    dataset.rain.encoding = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}
    array = xr.load_dataset(save_netcdf(dataset, tmp_path / "a.nc")).rain
    np.testing.assert_allclose(stormgen.as_rain(array)[0], [[np.nan, 0.01], [0.5, np.nan]], rtol=1e-6)


@pytest.mark.parametrize("is_unlimited", [False, True])
@pytest.mark.parametrize("fill_value", [False, None])
def test_unwritten_steps_are_missing(tmp_path, fill_value, is_unlimited):
    path = tmp_path / "a.nc"
    save_netcdf(create_cf_dataset().drop_vars("rain"), path, unlimited_dims=["time"] if is_unlimited else [])
    with netCDF4.Dataset(path, "a") as file:
        dims = ("time", "lat", "lon")
        rain = file.createVariable("rain", "i2", dims, fill_value=fill_value, chunksizes=(1, 3, 2))
        # With this offset, the default fill value unpacks to zero.
        rain.setncatts({"units": "mm", "scale_factor": 0.1, "add_offset": 3276.7})
        rain[0] = rain[2] = np.full((3, 4), 1.5)
    expected_mm = np.full((6, 3, 4), np.nan)
    expected_mm[[0, 2]] = 1.5
    np.testing.assert_allclose(open_rain(path), expected_mm, atol=1e-4)
    np.testing.assert_allclose(open_rain(path)[[1, 2, 5], 1:, 1:], expected_mm[[1, 2, 5], 1:, 1:], atol=1e-4)


def test_cells_that_are_zero_for_years_are_missing(cli, tmp_path):
    depths_mm = create_intermittent_depths(4 * 365, (5, 40))
    depths_mm[:, :, 30:] = 0  # Never covered.
    depths_mm[: 2 * 365, 0, :5] = 0  # Covered from the third year.
    depths_mm[365 : 2 * 365, 4, 0] = 0  # One dry year can be a drought.
    depths_mm[2 * 365, 0, :5] = 1
    path = save_netcdf(create_cf_dataset(depths_mm, "2001-01-02", "24h"), tmp_path / "a.nc")
    expected_mm = depths_mm.copy()
    expected_mm[:, :, 30:] = expected_mm[: 2 * 365, 0, :5] = np.nan
    with pytest.warns(StormGenWarning, match="zero for whole years"):
        np.testing.assert_array_equal(open_rain(path), expected_mm)
        assert pickle.loads(pickle.dumps(open_rain(path)))[500, 2, 35].isnull()
    assert cli("convert", path, "--keep-zeros", "--out", tmp_path / "b.nc")[0] == 0
    np.testing.assert_array_equal(open_rain(tmp_path / "b.nc"), depths_mm)


def test_zeros_are_missing_up_to_the_start_and_after_the_end_of_coverage(tmp_path):
    depths_mm = create_intermittent_depths(6 * 365, (2, 20))
    uncovered_days_by_column = {0: (0, 900), 1: (1200, None), 2: (0, 420), 3: (1700, None), 4: (600, 1600)}
    expected_mm = depths_mm.copy()
    for column, (start_day, stop_day) in uncovered_days_by_column.items():
        bounding_days = [day for day in (start_day and start_day - 1, stop_day) if day]
        depths_mm[bounding_days, :, column] = expected_mm[bounding_days, :, column] = 1
        depths_mm[start_day:stop_day, :, column] = 0
        expected_mm[start_day:stop_day, :, column] = np.nan
    path = save_netcdf(create_cf_dataset(depths_mm, "2001-01-02", "24h"), tmp_path / "a.nc")
    with pytest.warns(StormGenWarning, match="zero for whole years"):
        np.testing.assert_array_equal(open_rain(path), expected_mm)
        np.testing.assert_array_equal(open_rain(path)[850:950, 1:, :3], expected_mm[850:950, 1:, :3])


def test_zeros_are_dry_where_rain_is_rare(tmp_path):
    depths_mm = np.zeros((730, 3, 4), "f4")
    depths_mm[::60, :, :2] = 20
    path = save_netcdf(create_cf_dataset(depths_mm, step="24h"), tmp_path / "a.nc")
    np.testing.assert_array_equal(open_rain(path), depths_mm)


@pytest.mark.parametrize("grid_options", [[], ["--cell-km", "5"]])
def test_convert_marks_picked_storms(cli, tmp_path, grid_options):
    path = save_netcdf(create_cf_dataset(), tmp_path / "a.nc")
    assert cli("convert", path, "--picked", *grid_options, "--out", tmp_path / "b.nc")[0] == 0
    assert open_rain(tmp_path / "b.nc").attrs["selected"] == 1
    assert "selected" not in stormgen.convert(open_rain(path)).attrs


def test_convert_keeps_five_minute_steps_on_request(cli, tmp_path):
    path = save_netcdf(create_cf_dataset(step="5min"), tmp_path / "a.nc")
    assert cli("convert", path, "--keep-step", "--out", tmp_path / "b.nc")[0] == 0
    np.testing.assert_array_equal(open_rain(tmp_path / "b.nc", keep_step=True), DEPTHS_MM)


@pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
def test_uncovered_cells_do_not_lower_the_frequency_curve(tmp_path):
    depths_mm = np.zeros((6 * 8760, 4, 9), "f4")
    depths_mm[50::200] = np.random.default_rng(0).gamma(2, 10, (263, 1, 1))
    covered_path = save_netcdf(create_cf_dataset(depths_mm), tmp_path / "covered.nc")
    depths_mm[:, :, 5:] = 0
    partial_path = save_netcdf(create_cf_dataset(depths_mm), tmp_path / "partial.nc")
    basin = shapely.box(-94.93, 30.07, -94.87, 30.13)
    expected_mm, actual_mm = (
        stormgen.rainfall_frequency(open_rain(path), basin, hours=24).table["depth_mm"]
        for path in (covered_path, partial_path)
    )
    np.testing.assert_allclose(actual_mm, expected_mm, rtol=1e-3)
