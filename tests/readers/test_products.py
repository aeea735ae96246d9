"""IMERG, RADOLAN, ODIM, HEC-DSS, AORC, GeoTIFF and RainyDay files."""

import gzip

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from rain_files import (
    DEPTHS_MM,
    create_cf_dataset,
    encode_radolan,
    save_netcdf,
    write_file,
    write_imerg,
    write_odim,
)

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall import Grid, as_rain, get_step_hours
from stormgen.rainfall.grid import LONLAT
from stormgen.readers import open_rain

HALF_HOUR_STARTS = pd.date_range("2020-06-30T23:00", periods=5, freq="30min")
MISSING_FIELD = np.full((3, 4), np.nan)


def write_dss(path, values_by_pathname, **overrides):
    hecdss = pytest.importorskip("hecdss")
    hecdss.HecDss.set_global_debug_level(0)
    settings = {
        "type": 420,
        "dataType": 1,
        "dataUnits": "IN",
        "cellSize": 2000.0,
        "nullValue": -9.0,
        "lowerLeftCellX": -10,
        "lowerLeftCellY": 400,
        **overrides,
    }
    with hecdss.HecDss(str(path)) as file:
        for pathname, values in values_by_pathname.items():
            assert (
                file.put(hecdss.gridded_data.GriddedData.create(path=pathname, data=values, **settings)) == 0
            )
    return path


def write_geotiff(path, values):
    transform = rasterio.Affine(0.1, 0, -95.05, 0, -0.1, 30.25)
    with rasterio.open(path, "w", "GTiff", 4, 3, 1, "EPSG:4326", transform, "float32", nodata=255) as file:
        file.write(values[::-1], 1)


@pytest.mark.parametrize(
    ("options", "is_renamed"),
    [
        ({}, False),
        ({"version": 6}, False),
        ({"group_name": None}, False),
        ({"has_time": False}, False),
        ({}, True),
    ],
    ids=["v07", "v06", "root group", "no time variable", "renamed"],
)
def test_imerg_half_hours_belong_to_the_hour_in_which_they_start(tmp_path, options, is_renamed):
    for index, start in enumerate(HALF_HOUR_STARTS):
        filename = f"{index}.h5" if is_renamed else None
        write_imerg(tmp_path, DEPTHS_MM[index], start, filename=filename, **options)
    rain = open_rain(tmp_path)
    assert rain.product.startswith("NASA IMERG V0")
    assert rain.time[0] == np.datetime64("2020-07-01T00:00")
    expected_mm = [DEPTHS_MM[:2].mean(0), DEPTHS_MM[2:4].mean(0), MISSING_FIELD]
    np.testing.assert_allclose(rain, expected_mm, rtol=1e-6)


def test_imerg_with_one_granule_per_hour_is_missing(tmp_path):
    for start in HALF_HOUR_STARTS[::2]:
        write_imerg(tmp_path, DEPTHS_MM[0], start)
    with pytest.warns(StormGenWarning, match="no hour has all 2"):
        assert open_rain(tmp_path).isnull().all()


def test_concatenated_imerg_requires_stamp_only_if_subsampled(tmp_path):
    dataset = create_cf_dataset(step="30min", units="mm/hr", bounds=False).rename(rain="precipitation")
    dataset.attrs["FileHeader"] = "AlgorithmID=3IMERGHH;"
    np.testing.assert_allclose(open_rain(save_netcdf(dataset, tmp_path / "a.nc"))[0], DEPTHS_MM[:2].mean(0))
    with pytest.raises(StormGenError, match="stamp='start' or stamp='end'"):
        open_rain(save_netcdf(dataset.isel(time=[0, 2, 4]), tmp_path / "b.nc"))


def test_daily_imerg_ends_at_the_next_midnight(tmp_path):
    dataset = create_cf_dataset(DEPTHS_MM[:1], "2020-06-01", units="mm/day", bounds=False)
    path = tmp_path / "3B-DAY.MS.MRG.3IMERG.20200601-S000000-E235959.V07B.nc4"
    rain = open_rain(save_netcdf(dataset.rename(rain="precipitation"), path))
    assert rain.time[0] == np.datetime64("2020-06-02")
    assert get_step_hours(rain) == 24
    np.testing.assert_allclose(rain, DEPTHS_MM[:1])


@pytest.mark.parametrize(
    ("shape", "version", "south_west_corner"),
    [
        ((900, 900), 3, (3.5889, 46.9526)),
        ((1100, 900), 3, (4.6759, 46.1929)),
        ((1200, 1100), 5, (3.5670, 45.6964)),
    ],
)
def test_radolan_decodes_flags_and_matches_published_corners(tmp_path, shape, version, south_west_corner):
    words = np.zeros(shape, int)
    words[0, :4] = [123, 0x1000 + 45, 0x2000 + 2500, 0x8000 + 2490]  # Radar, gauge infill, missing, clutter.
    rain = open_rain(write_file(tmp_path / "a", gzip.compress(encode_radolan(words, version=version))))
    np.testing.assert_allclose(rain[0, 0, :5], [12.3, 4.5, np.nan, np.nan, 0])
    assert rain.time[0] == np.datetime64("2020-06-01T00:50")
    assert Grid.from_rain(rain).locate_points(*south_west_corner, LONLAT) == pytest.approx((0, 0), abs=0.02)


def test_radolan_five_minute_depths_are_summed(tmp_path):
    words = np.full((900, 900), 25)
    for index, end in enumerate(pd.date_range("2020-06-01T00:05", periods=12, freq="5min")):
        content = encode_radolan(words, end, "RY", minutes=5, decimals=2)
        write_file(tmp_path / str(index), gzip.compress(content, 1))
    assert open_rain(tmp_path)[:, 0, 0].values.tolist() == [3]


@pytest.mark.parametrize(
    ("product", "message"), [("RX", "not an observed depth"), ("YW", "stamp='start' or stamp='end'")]
)
def test_radolan_reflectivity_and_ambiguous_stamp_are_rejected(tmp_path, product, message):
    content = encode_radolan(np.full((900, 900), 25), product=product)
    with pytest.raises(StormGenError, match=message):
        open_rain(write_file(tmp_path / "a", content))


@pytest.mark.parametrize("inherit_packing", [False, True])
def test_odim_undetect_is_dry_and_nodata_is_missing(tmp_path, inherit_packing):
    packed_values = np.array([[0, 255, 11], [21, 31, 41]])
    rain = open_rain(write_odim(tmp_path / "é.h5", packed_values, inherit_packing=inherit_packing))
    np.testing.assert_allclose(rain[0], [[2, 3, 4], [0, np.nan, 1]])
    assert Grid.from_rain(rain).bounds == (10, 50, 11.5, 51)
    assert rain.time[0] == np.datetime64("2020-06-01T01:00")


def test_odim_rate_applies_since_the_previous_image(tmp_path):
    for index, end in enumerate(pd.date_range("2020-06-01T00:15", periods=4, freq="15min")):
        write_odim(tmp_path / f"{index}.h5", np.full((2, 3), 1 + 40 * index), end, minutes=4, quantity="RATE")
    np.testing.assert_allclose(open_rain(tmp_path), np.full((1, 2, 3), 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"quantity": "DBZH"}, "contains DBZH"), ({"object_type": "PVOL"}, "give a composite")],
)
def test_odim_reflectivity_and_polar_volumes_are_rejected(tmp_path, options, message):
    with pytest.raises(StormGenError, match=message):
        open_rain(write_odim(tmp_path / "a.h5", np.ones((2, 3)), **options))


def test_dss_month_of_grids_is_read_completely(tmp_path):
    start_times = pd.date_range("2020-01-01", periods=745, freq="h")
    pathnames = [
        f"/SHG/A/PRECIPITATION/{start:%d%b%Y:%H%M}/{start:%d%b%Y}:{start.hour + 1:02}00/B/"
        for start in start_times
    ]
    depths_in = np.resize(DEPTHS_MM, (745, 3, 4))
    depths_in[0, 0, 0] = np.nan
    rain = open_rain(write_dss(tmp_path / "é a.dss", dict(zip(pathnames, depths_in.copy(), strict=True))))
    np.testing.assert_array_equal(rain.time, start_times + pd.Timedelta("1h"))
    np.testing.assert_allclose(rain, 25.4 * depths_in, rtol=1e-6)
    assert Grid.from_rain(rain).bounds == (-20_000, 800_000, -12_000, 806_000)


@pytest.fixture
def multi_series_dss(tmp_path):
    """A file with two precipitation series and one of temperature, at UTC-6."""
    pathnames = [
        f"/SHG/A/{c_part}/01JAN2020:0000/01JAN2020:0100/{f_part}/"
        for c_part, f_part in [("PRECIP", "P"), ("PRECIP", "Q"), ("TEMPERATURE", "Q")]
    ]
    values_by_pathname = dict(zip(pathnames, DEPTHS_MM.copy(), strict=False))
    return write_dss(tmp_path / "a.dss", values_by_pathname, dataUnits="MM", timeZoneRawOffset=-21_600_000)


def test_dss_series_is_selected_by_variable_and_shifted_to_utc(multi_series_dss):
    with pytest.raises(StormGenError, match=r"`variable`, from: /SHG/A/PRECIP///[PQ]/, \S+\.$"):
        open_rain(multi_series_dss)
    rain = open_rain(multi_series_dss, variable="p")
    assert rain.time[0] == np.datetime64("2020-01-01T07:00")
    np.testing.assert_array_equal(rain[0], DEPTHS_MM[0])


def test_invalid_dss_is_rejected_without_modifying_or_creating_files(tmp_path, multi_series_dss):
    content = multi_series_dss.read_bytes()
    version_6_content = content[:16] + b"6" + content[17:]
    for invalid_content, message in ((content[:-100], "truncated"), (version_6_content, "version 6")):
        with pytest.raises(StormGenError, match=message):
            open_rain(write_file(multi_series_dss, invalid_content))
        assert multi_series_dss.read_bytes() == invalid_content
    with pytest.raises(StormGenError, match="rename it"):
        open_rain(write_file(tmp_path / "a.bak", content))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_aorc_is_read_from_zarr_and_hourly_files(tmp_path):
    dataset = create_cf_dataset(units="kg/m^2", bounds=False).rename(rain="APCP_surface")
    dataset = dataset.assign_coords(lon=np.arange(4) / 120)
    dataset.APCP_surface.encoding = {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -32767}
    dataset.isel(time=slice(3)).to_zarr(tmp_path / "2020.zarr", zarr_format=2)
    hourly_content = save_netcdf(dataset.isel(time=[5]), tmp_path / ".a").read_bytes()
    write_file(tmp_path / "a.nc4.gz", gzip.compress(hourly_content))
    rain = open_rain(tmp_path)
    assert rain.product == "NOAA AORC"
    assert rain.time[0] == dataset.time[0]
    np.testing.assert_allclose(rain[[0, 1, 2, 5]], DEPTHS_MM[[0, 1, 2, 5]], rtol=1e-6)


def test_geotiff_times_are_parsed_from_filenames(tmp_path):
    write_geotiff(tmp_path / "v2_2020-06-01T23.tif", DEPTHS_MM[0])
    write_geotiff(tmp_path / "202006012400.tif", DEPTHS_MM[1])
    write_geotiff(tmp_path / "rain.20200602_010000.tiff", np.full((3, 4), 255))
    with pytest.raises(StormGenError, match="stamp='start' or stamp='end'"):
        open_rain(tmp_path, units="mm")
    rain = open_rain(tmp_path, units="mm", stamp="start")
    assert rain.time[0] == np.datetime64("2020-06-02T00:00")
    assert Grid.from_rain(rain) == Grid.from_rain(as_rain(create_cf_dataset().rain))
    np.testing.assert_array_equal(rain, [*DEPTHS_MM[:2], MISSING_FIELD])


def test_two_distant_geotiffs_do_not_determine_the_time_step(tmp_path):
    write_geotiff(tmp_path / "2020060101.tif", DEPTHS_MM[0])
    write_geotiff(tmp_path / "2020060107.tif", DEPTHS_MM[1])
    with pytest.raises(StormGenError, match="how long each step is"):
        open_rain(tmp_path, units="mm", stamp="end")
    np.testing.assert_array_equal(open_rain(tmp_path, units="mm/h", stamp="end")[[0, 6]], DEPTHS_MM[:2])


def test_rainyday_catalogs_are_marked_as_selected_storms(tmp_path):
    minutes = np.array([[600, 660, 720], [60, 120, 180]], float)
    rain_dims = ("nstorms", "step", "outlat", "outlon")
    catalog = xr.Dataset(
        {
            "rainrate": (rain_dims, DEPTHS_MM.reshape(2, 3, 3, 4), {"units": "mm/h"}),
            "time": (("nstorms", "step"), minutes, {"units": "minutes since 1970-01-01 00:00.0"}),
            "latitude": ("outlat", [44, 43.5, 43]),
            "longitude": ("outlon", [-96, -95.5, -95, -94.5]),
        }
    )
    rain = open_rain(save_netcdf(catalog, tmp_path / "catalog.nc"))
    assert Grid.from_rain(rain).bounds == (-96, 42.5, -94, 44)
    np.testing.assert_array_equal(rain[[9, 10, 11, 0, 1, 2]], DEPTHS_MM[:, ::-1])
    assert rain.attrs["selected"] == 1
    storm = create_cf_dataset(bounds=False).assign(gridmask=(("lat", "lon"), DEPTHS_MM[0]), xlocation=1)
    assert open_rain(save_netcdf(storm, tmp_path / "storm.nc")).attrs["selected"] == 1


def test_rainyday_catalog_with_one_file_per_storm_is_read(tmp_path):
    storms = [create_cf_dataset(start=f"2020-06-0{day}", units="mm hr^-1", bounds=False) for day in (5, 1)]
    catalog_times = [storm.time.values for storm in storms]
    for index, storm in enumerate(storms):
        dataset = storm.assign(
            rain=storm.rain.where(storm.rain < 9, -9999.0),
            cattime=(("storm_dim", "time"), catalog_times),
            xlocation=("storm_dim", [1, 2]),
            gridmask=(("lat", "lon"), DEPTHS_MM[0]),
            timeresolution=60,
        )
        save_netcdf(dataset.rename(lat="latitude", lon="longitude"), tmp_path / f"a_storm_{index}.nc")
    rain = open_rain(tmp_path)
    assert rain.selected == 1
    assert rain.present.sum() == 12
    assert rain.x[0] == -95
    np.testing.assert_array_equal(rain[-6:], np.where(DEPTHS_MM < 9, DEPTHS_MM, np.nan))


def test_rainyday_scenarios_are_rejected(tmp_path):
    scenarios = xr.Dataset(
        {
            "precrate": (("nyears", "t", "latitude", "longitude"), DEPTHS_MM[None]),
            "returnperiod": ("nyears", [9]),
        },
        {"time": (("nyears", "t"), [range(6)]), "latitude": range(3), "longitude": range(4)},
    )
    with pytest.raises(StormGenError, match="RainyDay's scenarios"):
        open_rain(save_netcdf(scenarios, tmp_path / "b.nc"))
