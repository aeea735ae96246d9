"""GeoTIFF, ESRI ASCII and ESRI binary grids, compressed or not, and PRISM in each."""

import bz2
import gzip
import pickle
import shutil

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from pyproj import CRS
from rain_files import DEPTHS_MM, write_file

from stormgen.errors import StormGenError
from stormgen.rainfall import Grid, get_step_hours
from stormgen.readers import open_rain

EXPECTED_GRID = Grid(-95 + 0.1 * np.arange(4), 30 + 0.1 * np.arange(3), "EPSG:4326")
EXPECTED_MM = np.where(np.arange(12).reshape(3, 4) == 1, np.nan, DEPTHS_MM[0])
PROJECTION_WKT = CRS.from_epsg(4326).to_wkt("WKT1_ESRI")
PRISM_STEM = "PRISM_ppt_stable_4kmD2_20170101_bil"
HOURLY_OPTIONS = {"units": "mm/h", "stamp": "end"}


def write_geotiff(path, values=EXPECTED_MM, dtype="float32", scale=1, **tags):
    transform = rasterio.Affine(0.1, 0, -95.05, 0, -0.1, 30.25)
    with rasterio.open(path, "w", "GTiff", 4, 3, 1, "EPSG:4326", transform, dtype) as file:
        file.write(values[::-1].astype(dtype), 1)
        file.scales = [scale]
        file.update_tags(**tags)
    return path


def write_ascii(path, missing_token="999", origin="xllcorner -95.05\nyllcorner 29.95", decimal_mark="."):
    rows = "\r\n".join(" ".join(f"{value:.1f}" for value in row) for row in EXPECTED_MM[::-1])
    text = f"NCOLS 4\nNROWS 3\n{origin}\ncellsize 0.1\nNODATA_value 999\n{rows}\n"
    path.write_text(text.replace("nan", missing_token).replace(".", decimal_mark))
    path.with_suffix(".prj").write_text(PROJECTION_WKT)
    return path


def write_bil(path):
    header = "BYTEORDER I\nLAYOUT BIL\nNROWS 3\nNCOLS 4\nNBANDS 1\nNBITS 32\nPIXELTYPE FLOAT\n"
    path.with_suffix(".hdr").write_text(f"{header}ULXMAP -95\nULYMAP 30.2\nXDIM 0.1\nYDIM 0.1\nNODATA 999\n")
    path.with_suffix(".prj").write_text(PROJECTION_WKT)
    return write_file(path, np.nan_to_num(EXPECTED_MM[::-1], nan=999).astype("<f4").tobytes())


def write_flt(path):
    header = "ncols 4\nnrows 3\nxllcorner -95.05\nyllcorner 29.95\ncellsize 0.1\n"
    path.with_suffix(".hdr").write_text(f"{header}NODATA_value 999\nbyteorder MSBFIRST\n")
    path.with_suffix(".prj").write_text(PROJECTION_WKT)
    return write_file(path, np.nan_to_num(EXPECTED_MM[::-1], nan=999).astype(">f4").tobytes())


WRITER_BY_EXTENSION = {"tif": write_geotiff, "asc": write_ascii, "bil": write_bil, "flt": write_flt}


def assert_expected_field(rain, end_time, step_hours):
    assert list(rain.time.values) == [np.datetime64(end_time)]
    assert get_step_hours(rain) == step_hours
    np.testing.assert_allclose(Grid.from_rain(rain).bounds, EXPECTED_GRID.bounds)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(rain))[0], EXPECTED_MM, rtol=1e-6)
    np.testing.assert_allclose(rain[0, 1:, 1:3], EXPECTED_MM[1:, 1:3], rtol=1e-6)


@pytest.mark.parametrize("extension", WRITER_BY_EXTENSION)
@pytest.mark.parametrize("compression", [None, "gz", "bz2", "zip"])
def test_rasters_are_read_compressed_or_not(tmp_path, extension, compression):
    directory = tmp_path / "pluie é"
    directory.mkdir()
    path = WRITER_BY_EXTENSION[extension](directory / f"rain_20170827-0500.{extension}")
    if compression == "zip":
        path = shutil.make_archive(tmp_path / "download", "zip", tmp_path, directory.name)
        shutil.rmtree(directory)
    elif compression:
        content = {"gz": gzip, "bz2": bz2}[compression].compress(path.read_bytes())
        path.unlink()
        path = write_file(path.with_name(f"{path.name}.{compression}"), content)
    for source in (path, tmp_path):
        assert_expected_field(open_rain(source, **HOURLY_OPTIONS), "2017-08-27T05:00", 1)


@pytest.mark.parametrize(
    "options",
    [
        {"missing_token": "NA"},
        {"missing_token": "*"},
        {"missing_token": "-1"},
        {"missing_token": "-3.4028234663852886e+38"},
        {"origin": "xllcenter -95\nyllcenter 30"},
        {"decimal_mark": ","},
    ],
    ids=str,
)
def test_ascii_dialects_give_the_same_field(tmp_path, options):
    path = write_ascii(tmp_path / "2017082705.txt", **options)
    assert_expected_field(open_rain(path, **HOURLY_OPTIONS), "2017-08-27T05:00", 1)


def test_undeclared_16_bit_maximum_is_missing(tmp_path):
    packed_values = np.nan_to_num(100 * EXPECTED_MM, nan=65535).round()
    path = write_geotiff(tmp_path / "2017082705.tif", packed_values, "uint16", scale=0.01)
    assert_expected_field(open_rain(path, **HOURLY_OPTIONS), "2017-08-27T05:00", 1)


@pytest.mark.parametrize("extension", ["asc", "bil"])
def test_truncated_rasters_are_rejected(tmp_path, extension):
    path = WRITER_BY_EXTENSION[extension](tmp_path / f"2017082705.{extension}")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(StormGenError, match="copy it"):
        open_rain(path, **HOURLY_OPTIONS).load()


def test_missing_sidecars_are_named(tmp_path):
    path = write_bil(tmp_path / "2017082705.bil")
    path.with_suffix(".prj").unlink()
    with pytest.raises(StormGenError, match="no projection; give `crs`"):
        open_rain(path, **HOURLY_OPTIONS)
    path.with_suffix(".hdr").unlink()
    with pytest.raises(StormGenError, match=r"2017082705\.hdr"):
        open_rain(path, **HOURLY_OPTIONS)


def test_sidecars_and_undated_grids_are_not_time_steps(tmp_path):
    write_bil(tmp_path / f"{PRISM_STEM}.bil")
    for extension in ("stn.csv", "bil.aux.xml", "info.txt"):
        (tmp_path / f"{PRISM_STEM}.{extension}").write_text("<PAMDataset/>")
    assert_expected_field(open_rain(sorted(tmp_path.iterdir())), "2017-01-01T12:00", 24)
    write_ascii(tmp_path / "terrain.asc")
    assert_expected_field(open_rain(tmp_path), "2017-01-01T12:00", 24)


@pytest.mark.parametrize("options", [{}, {"units": "mm/day", "stamp": "end"}, {"stamp": "start"}], ids=str)
@pytest.mark.parametrize(
    "name", [f"{PRISM_STEM}.bil", "PRISM_ppt_early_4kmD2_20170101_asc.asc", "prism_ppt_us_25m_20170101.tif"]
)
def test_prism_day_ends_at_noon_utc(tmp_path, name, options):
    path = WRITER_BY_EXTENSION[name[-3:]](tmp_path / name)
    assert_expected_field(open_rain(path, **options), "2017-01-01T12:00", 24)


def test_prism_is_recognised_by_its_tag_and_in_netcdf(tmp_path):
    path = write_geotiff(tmp_path / "clip.tif", PRISM_DATASET_FILENAME="best_ppt_us_us_30s_20170101.bil")
    rasterio.shutil.copy(path, tmp_path / "clip.nc", driver="netCDF")
    for source in (path, tmp_path / "clip.nc"):
        assert_expected_field(open_rain(source), "2017-01-01T12:00", 24)


@pytest.mark.parametrize(
    ("stem", "message"),
    [
        ("PRISM_tmax_stable_4kmD2_20170101_bil", "tmax, not rain"),
        ("PRISM_ppt_stable_4kmM3_201701_bil", "daily files"),
        ("prism_ppt_us_25m_20200101_avg_30y", "daily files"),
    ],
)
def test_prism_other_than_daily_rain_is_rejected(tmp_path, stem, message):
    with pytest.raises(StormGenError, match=message):
        open_rain(write_bil(tmp_path / f"{stem}.bil"))
