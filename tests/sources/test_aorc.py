"""Chunked downloads from synthetic AORC stores."""

import hashlib
import json
import os

import numcodecs
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from mirror import HTML_PAGE, MockResponse

import stormgen
from stormgen import Grid, StormGenError, StormGenWarning
from stormgen.sources import missing_periods

AORC_HOST = "noaa-nws-aorc-v1-1-1km.s3.amazonaws.com"
METADATA_PATH = f"{AORC_HOST}/2020.zarr/.zmetadata"
BBOX = (-95.6, 29.8, -95.1, 30)
BASIN_POLYGON = shapely.Polygon([(-95.6, 29.8), (-95.2, 29.85), (-95.4, 30.05)])


@pytest.fixture(autouse=True)
def archive_rain(mirror, tmp_path):
    """The last ten hours of 2019 and the first ten of 2020, served in the layout of NOAA's stores."""
    coords = {
        "time": pd.date_range("2019-12-31T14:00", periods=20, freq="h"),
        "latitude": 29.5 + np.arange(90) / 120,
        "longitude": -96 + np.arange(150) / 120,
    }
    depths_mm = np.random.default_rng(0).integers(0, 300, (20, 90, 150)) / 10
    rain = xr.DataArray(depths_mm, coords, attrs={"units": "kg/m^2"})
    rain_encoding = {
        "dtype": "int16",
        "scale_factor": 0.1,
        "_FillValue": -32767,
        "chunks": (4, 32, 64),
        "compressors": [numcodecs.Zstd()],
    }
    directory = tmp_path / "aorc"
    for year in ("2019", "2020"):
        dataset = xr.Dataset({"APCP_surface": rain, "TMP_2maboveground": rain}).sel(time=year)
        dataset.to_zarr(directory / f"{year}.zarr", zarr_format=2, encoding={"APCP_surface": rain_encoding})
    for path in directory.rglob("*"):
        if path.is_file():
            mirror.files[f"{AORC_HOST}/{path.relative_to(directory).as_posix()}"] = path.read_bytes()
    return rain


def update_array_metadata(mirror, array_name, **changes):
    consolidated = json.loads(mirror.files[METADATA_PATH])
    consolidated["metadata"][f"{array_name}/.zarray"] |= changes
    mirror.files[METADATA_PATH] = json.dumps(consolidated).encode()


def test_only_required_chunks_are_downloaded_across_years(mirror, archive_rain):
    mirror.queued_responses[f"{AORC_HOST}/2020.zarr/APCP_surface/0.1.0"] = [MockResponse(200, HTML_PAGE)]
    rain = stormgen.fetch("aorc", "2019-12-31T21:00", "2020-01-01T02:00", bbox=BBOX)
    period = slice("2019-12-31T22:00", "2020-01-01T02:00")
    np.testing.assert_allclose(
        rain, archive_rain.sel(time=period, latitude=rain.y, longitude=rain.x), rtol=1e-6
    )
    # Only the names of data variables contain an underscore.
    assert {request.path for request in mirror.find_requests("_")} == {
        f"{AORC_HOST}/{year}.zarr/APCP_surface/{time_chunk}.1.{column_chunk}"
        for year, time_chunk in ((2019, 2), (2020, 0))
        for column_chunk in (0, 1)
    }
    mirror.requests.clear()
    stormgen.fetch("aorc", "2020-01-01", "2020-01-01T01:00", bbox=(-95.5, 29.9, -95.3, 30))
    assert [request.path for request in mirror.requests] == [METADATA_PATH]


def test_absent_chunks_and_years_are_missing_not_dry(mirror):
    for chunk_key in ("0.1.1", "1.1.0", "1.1.1"):
        del mirror.files[f"{AORC_HOST}/2020.zarr/APCP_surface/{chunk_key}"]
    del mirror.files[f"{AORC_HOST}/2019.zarr/.zmetadata"]
    with pytest.warns(StormGenWarning):
        rain = stormgen.fetch("aorc", "2019-12-31T22:00", "2020-01-01T12:00", bbox=BBOX)
    assert missing_periods(rain).hours.tolist() == [1, 4, 3]
    assert rain.notnull().any(("y", "x")).values.tolist() == rain.present.values.tolist()
    assert (rain[1].isnull() == (rain.x > -96 + 63.5 / 120)).all()


def test_absent_chunk_is_missing_without_a_declared_fill_value(mirror):
    """Zarr reads an absent chunk as zeros if the array declares no fill value."""
    update_array_metadata(mirror, "APCP_surface", fill_value=None)
    del mirror.files[f"{AORC_HOST}/2020.zarr/APCP_surface/0.1.1"]
    rain = stormgen.fetch("aorc", "2020-01-01", "2020-01-01T01:00", bbox=BBOX)
    assert rain[0, :, -1].isnull().all()
    assert rain[0, :, 0].notnull().all()


def rewrite_chunk(mirror, chunk_key, index, packed_value):
    """Set values in a chunk of 2020, and return the chunk's previous content."""
    path = f"{AORC_HOST}/2020.zarr/APCP_surface/{chunk_key}"
    content = mirror.files[path]
    values = np.frombuffer(numcodecs.Zstd().decode(content), "<i2").reshape(4, 32, 64).copy()
    values[index] = packed_value
    mirror.files[path] = numcodecs.Zstd().encode(values)
    return {path: content}


def fetch_first_hours():
    return stormgen.fetch("aorc", "2020-01-01", "2020-01-01T03:00", bbox=BBOX)


def test_blank_hours_are_gaps_until_the_archive_is_repaired(mirror):
    original_files = rewrite_chunk(mirror, "0.1.0", np.s_[2:4], -32767)
    original_files |= rewrite_chunk(mirror, "0.1.1", np.s_[2], -32767)
    with pytest.warns(StormGenWarning, match="1 of 3 steps .*blank in the archive"):
        rain = fetch_first_hours()
    assert rain.present.values.tolist() == [True, False, True]
    assert missing_periods(rain).end.tolist() == [pd.Timestamp("2020-01-01T02:00")]
    mirror.files |= original_files
    assert fetch_first_hours().notnull().all()


def test_chunk_with_masked_cells_is_revalidated_by_its_etag(mirror):
    ((path, original_content),) = rewrite_chunk(mirror, "0.1.1", np.s_[:, 10], -32767).items()
    expected_mm = fetch_first_hours().values
    etag = f'"{hashlib.md5(mirror.files[path]).hexdigest()}"'
    mirror.queued_responses[path] = [MockResponse(304)]
    mirror.requests.clear()
    np.testing.assert_array_equal(fetch_first_hours(), expected_mm)
    assert [request.headers.get("If-None-Match") for request in mirror.requests] == [None, etag]
    mirror.files[path] = original_content
    assert fetch_first_hours().notnull().all()


@pytest.mark.parametrize("cause", ["rebuilt store", "old cache"])
def test_revised_depths_replace_cached_ones(mirror, tmp_path, cause):
    fetch_first_hours()
    rewrite_chunk(mirror, "0.1.1", np.s_[:], 500)
    if cause == "rebuilt store":
        headers = {"Last-Modified": "Mon, 18 May 2026 00:00:00 GMT"}
        mirror.files[METADATA_PATH] = MockResponse(200, mirror.files[METADATA_PATH], headers)
    else:
        os.utime(next((tmp_path / "cache").rglob("0.1.1")), (0, 0))
    np.testing.assert_allclose(fetch_first_hours()[:, :, -1], 50)


def test_store_with_an_unsafe_codec_is_not_opened(mirror):
    update_array_metadata(mirror, "time", compressor={"id": "pickle"})
    with pytest.raises(StormGenError, match=r"wrong type.*again"):
        stormgen.fetch("aorc", "2020-01-01", "2020-01-01T01:00", bbox=BBOX)
    assert {request.path for request in mirror.requests} == {METADATA_PATH}


def test_gauge_basin_is_covered_with_a_margin(mirror, cli, tmp_path):
    collection = {"features": [{"geometry": BASIN_POLYGON.__geo_interface__}]}
    basin_url_path = "api.water.usgs.gov/nldi/linked-data/nwissite/USGS-08076000/basin"
    mirror.files[basin_url_path] = json.dumps(collection).encode()
    period_args = ["--start", "2020-01-01", "--end", "2020-01-01T02:00"]
    exit_code, _, _ = cli("fetch", "aorc", *period_args, "--gauge", "08076000", "--out", tmp_path / "a.nc")
    assert exit_code == 0
    exit_code, _, _ = cli("fetch", "basin", "--gauge", "USGS-08076000", "--out", tmp_path / "b.geojson")
    assert exit_code == 0

    basin = stormgen.open_basin(tmp_path / "b.geojson")
    rain = stormgen.open_rain(tmp_path / "a.nc")
    assert basin.shapes[0].equals(BASIN_POLYGON)
    margin_degrees = shapely.box(*Grid.from_rain(rain).bbox).exterior.distance(BASIN_POLYGON)
    assert margin_degrees == pytest.approx(0.05, abs=0.01)
    np.testing.assert_allclose(stormgen.basin_rain(rain, basin), 15, atol=1)


def test_geometry_and_polygon_file_select_the_same_area(tmp_path):
    basin_path = tmp_path / "basin.geojson"
    basin_path.write_text(shapely.to_geojson(BASIN_POLYGON))
    period = ("2020-01-01", "2020-01-01T01:00")
    rain = stormgen.fetch("aorc", *period, basin=BASIN_POLYGON, out=tmp_path / "a.nc")
    xr.testing.assert_equal(rain, stormgen.fetch("aorc", *period, basin=basin_path))
