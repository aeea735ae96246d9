"""Output of weather models: ERA5, ERA5-Land, WRF, the National Water Model, and components of rain."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rain_files import DEPTHS_MM, create_cf_dataset, create_intermittent_depths, save_netcdf

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.readers import open_rain

pytestmark = pytest.mark.filterwarnings("ignore:.*lack the one before")


def create_era5_dataset(values_mm, start="2020-06-01T01:00", step="1h", cell_degrees=0.25):
    """Return a dataset laid out as a download from the Climate Data Store."""
    dataset = create_cf_dataset(values_mm / 1000, start, step, "m", bounds=False).rename(rain="tp")
    dataset["lon"] = cell_degrees * np.arange(dataset.sizes["lon"])
    dataset.tp.attrs |= {"long_name": "Total precipitation", "GRIB_stepType": "accum"}
    dataset.time.encoding["units"] = "seconds since 1970-01-01"
    return dataset.assign_attrs(GRIB_centre="ecmf")


def get_first_end(rain):
    return str(rain.time.values[0])[:16]


def test_thinned_era5_is_missing_between_its_hours(tmp_path):
    rain = open_rain(save_netcdf(create_era5_dataset(DEPTHS_MM, step="6h"), tmp_path / "a.nc"))
    expected_mm = np.full((31, 3, 4), np.nan)
    expected_mm[::6] = DEPTHS_MM
    np.testing.assert_allclose(rain, expected_mm, atol=1e-4)


def test_resampled_era5_is_refused_until_its_period_and_stamp_are_given(tmp_path):
    dataset = create_era5_dataset(DEPTHS_MM, "2020-06-01", "24h")
    dataset.time.encoding["units"] = "days since 2020-06-01"
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match=r"thinned.*'m over 1h'.*'m over 24h'"):
        open_rain(path)
    with pytest.raises(StormGenError, match="stamp"):
        open_rain(path, units="m over 24h")
    rain = open_rain(path, units="m over 24h", stamp="start")
    np.testing.assert_allclose(rain, DEPTHS_MM, atol=1e-4)
    assert get_first_end(rain) == "2020-06-02T00:00"


@pytest.mark.parametrize(
    ("method", "shift_h", "factor", "first_end"),
    [("mean", -1, 24, "2020-06-02T00:00"), ("sum", 7, 1, "2020-06-01T16:00"), ("max", -1, None, None)],
)
def test_era5_daily_statistics(tmp_path, method, shift_h, factor, first_end):
    dataset = create_era5_dataset(DEPTHS_MM, "2020-06-01", "24h")
    dataset.attrs["history"] = f"daily_reduce(tp, how={method}, **{{'time_shift': {{'hours': {shift_h}}}}})"
    path = save_netcdf(dataset, tmp_path / "a.nc")
    if factor is None:
        with pytest.raises(StormGenError, match="daily max"):
            open_rain(path)
        return
    rain = open_rain(path)
    np.testing.assert_allclose(rain, factor * DEPTHS_MM, rtol=1e-5)
    assert get_first_end(rain) == first_end


@pytest.mark.parametrize("step_h", [1, 6, 24])
def test_era5_land_is_differenced_from_midnight_at_any_spacing(tmp_path, step_h):
    depths_mm = np.random.default_rng(0).gamma(2, 0.2, (72, 2, 2))
    totals_mm = depths_mm.reshape(3, 24, 2, 2).cumsum(1).reshape(72, 2, 2)
    dataset = create_era5_dataset(totals_mm, cell_degrees=0.1).isel(time=slice(step_h - 1, None, step_h))
    rain = open_rain(save_netcdf(dataset, tmp_path / "a.nc"))
    np.testing.assert_allclose(rain, depths_mm.reshape(-1, step_h, 2, 2).sum(1), atol=1e-4)


def test_hourly_depths_on_the_era5_land_grid_are_not_differenced(tmp_path):
    depths_mm = create_intermittent_depths(48, (2, 2))
    path = save_netcdf(create_era5_dataset(depths_mm, cell_degrees=0.1), tmp_path / "a.nc")
    np.testing.assert_allclose(open_rain(path), depths_mm, atol=1e-4)


def test_ecmwf_forecast_is_differenced_from_its_reference_time(tmp_path):
    dataset = create_era5_dataset(DEPTHS_MM.cumsum(0), "2020-06-01T15:00", "3h")
    attrs = {"standard_name": "forecast_reference_time"}
    dataset["reference_time"] = ((), np.datetime64("2020-06-01T12:00", "s"), attrs)
    np.testing.assert_allclose(open_rain(save_netcdf(dataset, tmp_path / "a.nc")), DEPTHS_MM, atol=1e-4)


def test_single_hour_of_nwm_forcing_is_one_hour(tmp_path):
    dataset = create_cf_dataset(DEPTHS_MM[:1] / 3600, units="mm s^-1", bounds=False).rename(rain="RAINRATE")
    rain = open_rain(save_netcdf(dataset, tmp_path / "2020060101.LDASIN_DOMAIN1"))
    np.testing.assert_allclose(rain, DEPTHS_MM[:1], rtol=1e-5)


def create_wrf_dataset(bucket_mm=10.0):
    """Return hours 0 to 6 of a run in which each of three components is DEPTHS_MM."""
    totals_mm = np.concatenate([np.zeros((1, 3, 4), "f4"), DEPTHS_MM.cumsum(0)])
    dims = ("Time", "south_north", "west_east")
    times = pd.date_range("2020-06-01", periods=7, freq="h").strftime("%Y-%m-%d_%H:%M:%S")
    variables = {"Times": ("Time", np.array(times, "S19")), "RAINSH": (dims, totals_mm, {"units": "mm"})}
    for name in "RAINC", "RAINNC":
        counts, remainders_mm = np.divmod(totals_mm, bucket_mm)
        variables |= {name: (dims, remainders_mm, {"units": "mm"}), f"I_{name}": (dims, counts.astype("i4"))}
    lon, lat = np.meshgrid(-95 + 0.1 * np.arange(4), 30 + 0.1 * np.arange(3))
    variables |= {"XLONG": (dims, np.tile(lon, (7, 1, 1))), "XLAT": (dims, np.tile(lat, (7, 1, 1)))}
    return xr.Dataset(variables, attrs={"SIMULATION_START_DATE": times[0], "BUCKET_MM": bucket_mm})


@pytest.mark.parametrize("file_count", [1, 7])
def test_wrf_components_and_buckets_are_added(tmp_path, file_count):
    for index, steps in enumerate(np.split(np.arange(7), file_count)):
        save_netcdf(create_wrf_dataset().isel(Time=steps), tmp_path / f"wrfout_d01_{index}")
    rain = open_rain(tmp_path)
    assert rain[0].isnull().all()
    np.testing.assert_allclose(rain[1:], 3 * DEPTHS_MM, atol=1e-4)


@pytest.mark.parametrize(
    ("dropped_names", "variable", "message"),
    [
        (["RAINC"], None, "without the convective"),
        (["I_RAINC"], None, "BUCKET_MM"),
        ([], "RAINNC", "part of"),
    ],
)
def test_part_of_wrf_rain_is_refused(tmp_path, dropped_names, variable, message):
    path = save_netcdf(create_wrf_dataset().drop_vars(dropped_names), tmp_path / "a.nc")
    with pytest.raises(StormGenError, match=message):
        open_rain(path, variable=variable)


def test_wrf_run_without_a_cumulus_scheme_needs_no_rainc(tmp_path):
    dataset = create_wrf_dataset().drop_vars(["RAINC", "RAINSH"]).assign_attrs(CU_PHYSICS=0)
    np.testing.assert_allclose(open_rain(save_netcdf(dataset, tmp_path / "a.nc"))[1:], DEPTHS_MM, atol=1e-4)


@pytest.mark.parametrize(
    "attrs",
    [
        {"standard_name": "convective_precipitation_amount"},
        {"long_name": "Large-scale precipitation"},
        {"long_name": "Non-convective precipitation"},
        {"long_name": "Maximum precipitation rate"},
    ],
)
def test_component_alone_is_read_only_when_requested(tmp_path, attrs):
    dataset = create_cf_dataset().rename(rain="precipitation")
    dataset.precipitation.attrs |= attrs
    path = save_netcdf(dataset, tmp_path / "a.nc")
    with pytest.raises(StormGenError, match=r"not the total.*variable='precipitation'"):
        open_rain(path)
    with pytest.warns(StormGenWarning, match="is only the"):
        np.testing.assert_array_equal(open_rain(path, variable="precipitation"), DEPTHS_MM)


def test_components_are_added_unless_the_file_has_their_total(tmp_path):
    dataset = create_cf_dataset().rename(rain="cp")
    dataset["lsp"] = dataset.cp.copy(data=2 * DEPTHS_MM)
    path = save_netcdf(dataset, tmp_path / "components.nc")
    np.testing.assert_allclose(open_rain(path), 3 * DEPTHS_MM, rtol=1e-6)
    with pytest.raises(StormGenError, match=r"total, cp\+lsp"):
        open_rain(path, variable="cp")
    dataset["pr"] = dataset.cp.copy(data=4 * DEPTHS_MM)
    dataset.pr.attrs["long_name"] = "Total (convective and large-scale) precipitation (liq + ice)"
    np.testing.assert_array_equal(open_rain(save_netcdf(dataset, tmp_path / "total.nc")), 4 * DEPTHS_MM)
