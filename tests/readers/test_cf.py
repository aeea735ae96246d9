"""CF files, in the variants that different agencies write."""

import itertools

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from pyproj import CRS, Transformer
from rain_files import DEPTHS_MM, create_cf_dataset, create_intermittent_depths, save_netcdf

from stormgen.errors import StormGenError
from stormgen.rainfall import Basin, Grid, basin_rain, convert, get_step_hours, write_rain
from stormgen.rainfall.grid import LONLAT
from stormgen.readers import open_rain

# Grid type -> CRS, the x and y of the centre, and the cell size, in metres.
PROJECTED_GRIDS = {
    "lambert": ("+proj=lcc +lat_0=38.5 +lat_1=38.5 +lon_0=-97.5 +R=6371229", 9e5, -5e5, 3e4),
    "southern": ("+proj=lcc +lat_0=-30 +lat_1=-20 +lat_2=-40 +lon_0=170 +datum=WGS84", 9e5, 0, 2e4),
    "polar": ("+proj=stere +lat_0=90 +lat_ts=60 +lon_0=10 +R=6370040", -1e5, -4.2e6, 2e4),
    "albers": ("EPSG:5070", -1e6, 2e6, 2e4),
    "rotated pole": ("+proj=ob_tran +o_proj=eqc +o_lat_p=40 +lon_0=10 +R=6371229", 8e5, 3e5, 2e4),
}


def compute_cell_degrees(grid_type, shape):
    """Return the longitude and latitude of every cell."""
    rows, columns = np.indices(shape) - np.array(shape)[:, None, None] / 2
    if grid_type == "regular":
        return 265 + 0.1 * columns, 30 - 0.1 * rows
    if grid_type == "skewed":
        return -95 + 0.03 * columns - 0.012 * rows, 30 + 0.012 * columns + 0.03 * rows + 1e-5 * columns**2
    crs, centre_x, centre_y, cell_m = PROJECTED_GRIDS[grid_type]
    transformer = Transformer.from_crs(crs, LONLAT, always_xy=True)
    return transformer.transform(centre_x + cell_m * columns, centre_y + cell_m * rows)


@pytest.mark.parametrize("dimension_order", list(itertools.permutations(["time", "lat", "lon"])))
def test_axis_order_and_direction_are_normalized(tmp_path, dimension_order):
    reversed_axes = dict.fromkeys(dimension_order[:2], slice(None, None, -1))
    dataset = create_cf_dataset().isel(reversed_axes).transpose(*dimension_order, "nv")
    rain = open_rain(save_netcdf(dataset, tmp_path / "a.nc"))
    np.testing.assert_array_equal(rain, DEPTHS_MM)
    np.testing.assert_array_equal(rain.isel(time=[1, 4], y=slice(1, 3), x=0), DEPTHS_MM[[1, 4], 1:, 0])


@pytest.mark.parametrize(
    ("netcdf_format", "zarr_format"), [("NETCDF3_CLASSIC", None), ("NETCDF4", None), (None, 2), (None, 3)]
)
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_packed_values_are_unpacked(tmp_path, netcdf_format, zarr_format):
    depths_mm = DEPTHS_MM.copy()
    depths_mm[0, 0, :2] = [np.nan, 0]
    dataset = create_cf_dataset(depths_mm)
    dataset.rain.encoding = {"dtype": "i2", "scale_factor": 0.1, "add_offset": 3000.0, "_FillValue": 32767}
    if zarr_format:
        dataset.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format)
    else:
        dataset.to_netcdf(tmp_path / "a.nc", format=netcdf_format)
    np.testing.assert_allclose(open_rain(tmp_path), depths_mm, rtol=1e-6)


def test_undeclared_missing_value_codes_become_nan(tmp_path):
    depths_mm = DEPTHS_MM.copy()
    depths_mm[0, 0] = [-3, 9999, np.inf, -1e-6]
    rain = open_rain(save_netcdf(create_cf_dataset(depths_mm), tmp_path / "a.nc"))
    np.testing.assert_array_equal(rain[0, 0], [np.nan, np.nan, np.nan, 0])


@pytest.mark.parametrize("seed", range(24))
def test_depth_is_conserved_for_any_step_units_order_and_file_split(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    step_minutes = [5, 6, 10, 15, 30, 60, 180, 1440][seed % 8]
    units_and_factors = [
        ("mm", 1),
        ("in", 1 / 25.4),
        ("m", 1e-3),
        ("mm/h", 60 / step_minutes),
        ("kg m-2 s-1", 1 / 60 / step_minutes),
        ("mm/day", 1440 / step_minutes),
    ]
    units, factor = units_and_factors[rng.integers(6)]
    steps_per_output = max(1, 60 // step_minutes)
    depths_mm = create_intermittent_depths(4 * steps_per_output, seed=seed)
    step = pd.Timedelta(minutes=step_minutes)
    dataset = create_cf_dataset(depths_mm * factor, pd.Timestamp("2020-02-28T22:00") + step, step, units)
    dataset = dataset.assign_coords(lon=dataset.lon + 360 * rng.integers(2))
    for file_index, time_indices in enumerate(np.array_split(rng.permutation(len(depths_mm)), 3)):
        directions = {axis: slice(None, None, rng.choice([1, -1])) for axis in ("lat", "lon")}
        dimension_order = rng.permutation(["time", "lat", "lon", "nv"])
        subset = dataset.isel(time=time_indices, **directions).transpose(*dimension_order)
        save_netcdf(subset, tmp_path / f"{file_index}.nc")
    for module in ("record", "decoding.segment_reader"):
        monkeypatch.setattr(f"stormgen.rainfall.{module}.BLOCK_VALUES", int(rng.integers(1, 300)))

    write_rain(open_rain(tmp_path), tmp_path / "all.nc")
    rain = open_rain(tmp_path / "all.nc")
    assert rain.time[0] - rain.step == np.datetime64("2020-02-28T22:00")
    assert rain.x[0] == pytest.approx(-95)
    np.testing.assert_allclose(rain, depths_mm.reshape(4, steps_per_output, 5, 7).sum(1), rtol=1e-5)


def test_months_without_files_are_missing(tmp_path):
    for month in (1, 4):
        save_netcdf(create_cf_dataset(start=f"2020-0{month}-01T01:00"), tmp_path / f"{month}.nc")
    basin = Basin((shapely.box(-95.04, 29.96, -94.96, 30.04),), LONLAT)
    depths_mm = basin_rain(open_rain(tmp_path), basin)
    assert depths_mm.sizes["time"] == 91 * 24 + 6
    np.testing.assert_allclose(depths_mm.dropna("time"), np.tile(DEPTHS_MM[:, 0, 0], 2), rtol=1e-6)


def test_unevenly_spaced_grid_is_rejected(tmp_path):
    dataset = create_cf_dataset().assign_coords(lon=[1, 2, 4, 5])
    with pytest.raises(StormGenError, match="evenly spaced"):
        open_rain(save_netcdf(dataset, tmp_path / "a.nc"))


def test_unequal_time_steps_are_rejected(tmp_path):
    dataset = create_cf_dataset()
    dataset.limits[0, 0] -= np.timedelta64(2, "h")
    with pytest.raises(StormGenError, match="differ in length"):
        open_rain(save_netcdf(dataset, tmp_path / "a.nc"))


@pytest.mark.parametrize(
    ("epsg_code", "units", "metres_per_unit"), [(5070, "km", 1000), (2278, "US_survey_foot", 0.3048006)]
)
def test_projected_coordinates_are_converted_to_metres(tmp_path, epsg_code, units, metres_per_unit):
    crs = CRS(epsg_code)
    dataset = create_cf_dataset().rename(lon="x", lat="y")
    dataset = dataset.assign_coords(
        x=("x", (9e5 + 2000 * np.arange(4)) / metres_per_unit, {"units": units}),
        y=("y", (3e6 + 2000 * np.arange(3)) / metres_per_unit, {"units": units}),
        map=((), 0, crs.to_cf()),
    )
    dataset.rain.attrs["grid_mapping"] = "map"
    grid = Grid.from_rain(open_rain(save_netcdf(dataset, tmp_path / "a.nc")))
    assert grid.dx == pytest.approx(2000)
    metres_per_crs_unit = crs.axis_info[0].unit_conversion_factor
    position = grid.locate_points(9e5 / metres_per_crs_unit, 3e6 / metres_per_crs_unit, crs)
    assert position == pytest.approx((0.5, 0.5), abs=1e-3)


@pytest.mark.parametrize("grid_type", ["regular", "skewed", *PROJECTED_GRIDS])
@pytest.mark.parametrize("dimension_order", ["jit", "tij"])
def test_two_dimensional_coordinates_preserve_cells(tmp_path, grid_type, dimension_order):
    depths_mm = create_intermittent_depths(2, (40, 50))
    lon, lat = np.float32(compute_cell_degrees(grid_type, (40, 50)))
    dataset = create_cf_dataset(depths_mm).drop_vars(["lat", "lon"]).rename_dims(lat="j", lon="i", time="t")
    dataset = dataset.assign_coords(XLONG=(("j", "i"), lon), XLAT=(("j", "i"), lat))
    path = save_netcdf(dataset.transpose(*dimension_order, "nv"), tmp_path / "a.nc")
    write_rain(open_rain(path), tmp_path / "b.nc")
    rain = open_rain(tmp_path / "b.nc")

    grid = Grid.from_rain(rain)
    fractional_indices = np.array(grid.locate_points(lon, lat, LONLAT)) - 0.5
    assert np.abs(fractional_indices - fractional_indices.round()).max() < 0.05
    columns, rows = fractional_indices.round().astype(int)
    np.testing.assert_array_equal(rain.values[:, rows, columns], depths_mm)
    assert ("Fitted" in grid.crs.name) == (grid_type in ("skewed", "albers"))
    basin = Basin((shapely.Point(lon[7, 31], lat[7, 31]).buffer(0.005),), LONLAT)
    np.testing.assert_allclose(basin_rain(rain, basin), depths_mm[:, 7, 31], rtol=1e-6)
    assert convert(rain, 40).mean() == pytest.approx(depths_mm.mean(), rel=0.15)


def test_scattered_coordinates_are_rejected(tmp_path):
    lon, lat = np.random.default_rng(0).random((2, 20, 20))
    dataset = create_cf_dataset(create_intermittent_depths(2, (20, 20)))
    dataset = dataset.drop_vars(["lat", "lon"]).rename_dims(lat="j", lon="i")
    dataset = dataset.assign(lon=(("j", "i"), lon), lat=(("j", "i"), lat))
    with pytest.raises(StormGenError, match="`crs`"):
        open_rain(save_netcdf(dataset, tmp_path / "a.nc"))


def test_rotated_pole_axes_are_georeferenced(tmp_path):
    grid_mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 40.0,
        "grid_north_pole_longitude": -170.0,
    }
    dataset = create_cf_dataset().rename(lat="rlat", lon="rlon")
    dataset = dataset.assign_coords(rlat=[-0.1, 0, 0.1], rlon=[-0.1, 0, 0.1, 0.2])
    dataset["pole"] = ((), 0, grid_mapping)
    dataset.rain.attrs["grid_mapping"] = "pole"
    rain = open_rain(save_netcdf(dataset, tmp_path / "a.nc"))
    basin = Basin((shapely.Point(10, 50).buffer(0.02),), LONLAT)
    np.testing.assert_allclose(basin_rain(rain, basin), DEPTHS_MM[:, 1, 1])


@pytest.mark.parametrize("lon", [np.arange(0, 360, 10.0), np.array([0, 10, 340, 350.0])])
def test_longitudes_wrap_at_the_prime_meridian(tmp_path, lon):
    dataset = create_cf_dataset(np.broadcast_to(lon, (2, 3, len(lon)))).assign_coords(lon=lon)
    rain = convert(open_rain(save_netcdf(dataset, tmp_path / "a.nc")), bbox=(-12, 30, 12, 30.2))
    assert rain.x.values.tolist() == [-10, 0, 10]
    assert rain[0, 0].values.tolist() == [350, 0, 10]


def test_scalar_start_and_valid_times_define_the_interval(tmp_path):
    time_attrs = {"units": "seconds since 2020-06-01"}
    grid_mapping = {key: value for key, value in CRS(3577).to_cf().items() if key != "crs_wkt"}
    for index in range(2):
        dataset = xr.Dataset(
            {
                "precipitation": (("y", "x"), DEPTHS_MM[index], {"units": "kg m-2", "grid_mapping": "proj"}),
                "start_time": ((), 1800 * index, time_attrs),
                "valid_time": ((), 1800 * index + 1800, time_attrs),
                "proj": ((), 0, grid_mapping),
            },
            {"y": ("y", [0, 0.5, 1], {"units": "km"}), "x": ("x", [0, 0.5, 1, 1.5], {"units": "km"})},
        )
        save_netcdf(dataset, tmp_path / f"{index}.nc")
    rain = open_rain(tmp_path)
    assert Grid.from_rain(rain).dx == 500
    assert rain.time[0] == np.datetime64("2020-06-01T01:00")
    np.testing.assert_allclose(rain[0], DEPTHS_MM[:2].sum(0))


def test_time_is_parsed_from_filename_if_the_file_has_none(tmp_path):
    for hour in (1, 2):
        dataset = create_cf_dataset(bounds=False).isel(time=hour, drop=True)
        save_netcdf(dataset, tmp_path / f"r_20200601_0{hour}00.nc")
    assert open_rain(tmp_path, stamp="start").time.dt.hour.values.tolist() == [2, 3]


def test_bounds_that_end_one_second_early_are_rounded(tmp_path):
    dataset = create_cf_dataset(step="24h")
    dataset.limits[:, 1] -= np.timedelta64(1, "s")
    rain = open_rain(save_netcdf(dataset, tmp_path / "a.nc"))
    assert get_step_hours(rain) == 24
    assert rain.time[0] == dataset.time[0]
