"""The `fetch` function and command, on synthetic IMERG that needs no sample data."""

import re
from dataclasses import replace
from urllib.parse import parse_qs

import netCDF4
import numpy as np
import pandas as pd
import pytest
import shapely
from mirror import HTML_PAGE, MockResponse

import stormgen
from stormgen import Grid, StormGenError, StormGenWarning
from stormgen.rainfall import RainWriter
from stormgen.sources import imerg, jobs, missing_periods
from stormgen.sources.request import expand_bbox
from stormgen.sources.step_archive import CACHE_MARGIN_KM

BBOX = (-95.6, 29.8, -95.1, 30.1)
BBOX_ARG = "--bbox=-95.6,29.8,-95.1,30.1"
START_TIME = pd.Timestamp("2017-08-25")
GRANULE_PREFIX = "opendap.earthdata.nasa.gov/collections/C2723754847-GES_DISC/granules/GPM_3IMERGHH.07%3A"


def get_granule_name(half_hour, version="V07B"):
    start = START_TIME + pd.Timedelta(minutes=30 * half_hour)
    last_second = start + pd.Timedelta(seconds=1799)
    period = f"{start:%Y%m%d-S%H%M%S}-E{last_second:%H%M%S}.{30 * half_hour:04}"
    return f"3B-HHR.MS.MRG.3IMERG.{period}.{version}.HDF5"


def get_granule_path(half_hour, version="V07B"):
    return f"{GRANULE_PREFIX}{get_granule_name(half_hour, version)}.dap.nc4"


def compute_rate_mm_h(half_hour, lon, lat):
    return half_hour + (lon + 96) + 10 * (lat - 29)


def encode_granule_subset(half_hour, query, temporary_path):
    """Return the file that an OPeNDAP service would send for the DAP4 constraint in `query`."""
    constraint = parse_qs(query)["dap4.ce"][0]
    match = re.match(r"/Grid/precipitation\[0:0]\[(\d+):(\d+)]\[(\d+):(\d+)];", constraint)
    first_column, last_column, first_row, last_row = map(int, match.groups())
    lon = np.arange(first_column, last_column + 1) / 10 - 179.95
    lat = np.arange(first_row, last_row + 1) / 10 - 89.95
    seconds = (START_TIME - pd.Timestamp("1980-01-06")).total_seconds() + 1800 * half_hour
    axes = [
        ("time", "f8", [seconds], "seconds since 1980-01-06 00:00:00 UTC"),
        ("lon", "f4", lon, "degrees_east"),
        ("lat", "f4", lat, "degrees_north"),
    ]
    with netCDF4.Dataset(temporary_path, "w") as file:
        file.FileHeader = f"AlgorithmID=3IMERGHH;\nFileName={get_granule_name(half_hour)};\n"
        group = file.createGroup("Grid")
        for name, dtype, values, units in axes:
            group.createDimension(name, len(values))
            group.createVariable(name, dtype, name)[:] = values
            group[name].units = units
        precipitation = group.createVariable("precipitation", "f4", ("time", "lon", "lat"))
        precipitation[0] = compute_rate_mm_h(half_hour, lon[:, None], lat)
        precipitation.units = "mm/hr"
    return temporary_path.read_bytes()


@pytest.fixture
def opendap(mirror, monkeypatch, tmp_path):
    """The mirror, serving the first six hours of the day for the constraint that BBOX should produce."""
    monkeypatch.setattr(imerg, "OPENDAP_SERVICE", replace(imerg.OPENDAP_SERVICE, requests_per_second=1e6))
    constraint, _ = imerg.build_dap4_constraint(expand_bbox(BBOX, CACHE_MARGIN_KM))
    expected_query = f"dap4.ce={constraint}"

    def create_handler(content):
        return lambda request: content if request.query == expected_query else HTML_PAGE

    # Encoded in advance, since the server's threads cannot use HDF5 while the client does.
    for half_hour in range(12):
        content = encode_granule_subset(half_hour, expected_query, tmp_path / "granule.h5")
        mirror.files[get_granule_path(half_hour)] = create_handler(content)
    return mirror


def fetch_hours(hour_count=6, **options):
    return stormgen.fetch(
        "imerg", START_TIME, START_TIME + pd.Timedelta(hours=hour_count), bbox=BBOX, **options
    )


def run_fetch(cli, out, *extra_args):
    period_args = ["--start", "2017-08-25", "--end", "2017-08-25T06:00Z"]
    return cli("fetch", "imerg", *period_args, BBOX_ARG, "--out", out, *extra_args)


def test_half_hours_become_georeferenced_hours(opendap):
    opendap.files[get_granule_path(3, "V07C")] = opendap.files.pop(get_granule_path(3))
    rain = stormgen.fetch("IMERG", "2017-08-24T19:10-05:00", "2017-08-25 02:20", bbox=BBOX)
    assert list(rain.time.values) == list(pd.date_range("2017-08-25T01:00", periods=3, freq="h"))
    assert Grid.from_rain(rain).bbox == pytest.approx(BBOX, abs=1e-4)
    assert rain.shape == (3, 3, 5)
    mean_half_hours = np.array([0.5, 2.5, 4.5])[:, None, None]
    expected_mm = compute_rate_mm_h(mean_half_hours, rain.x.values, rain.y.values[:, None])
    np.testing.assert_allclose(rain, expected_mm, atol=1e-3)
    np.testing.assert_allclose(rain[1:, 1:, 2:4], expected_mm[1:, 1:, 2:4], atol=1e-3)


def test_absent_files_are_listed_as_missing_hours_even_at_the_ends(opendap, cli, tmp_path):
    for half_hour in (0, 5, 8, 11):
        del opendap.files[get_granule_path(half_hour)]
    out = tmp_path / "pluie d'été" / "rain.nc"
    exit_code, stdout, stderr = run_fetch(cli, out, "--missing", tmp_path / "gaps.csv")
    assert exit_code == 0
    assert "4 of 6 steps" in stderr
    assert re.match(r"imerg from .* about 0.4 MB to download, for 6 of 6", stdout)
    assert "Missing 2017-08-25T04:00Z to 2017-08-25T06:00Z (2 h): not in the archive" in stdout
    rain = stormgen.open_rain(out)
    assert rain.isnull().all(("y", "x")).values.tolist() == [True, False, True, False, True, True]
    assert rain.present.values.tolist() == [False, True, False, True, False, False]
    assert pd.read_csv(tmp_path / "gaps.csv").hours.tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    "failure",
    [MockResponse(503), MockResponse(200, HTML_PAGE), MockResponse(200, b"\x89HDF\r\n\x1a\n truncated")],
)
def test_failure_is_an_error_and_the_next_run_requests_only_that_hour(opendap, cli, tmp_path, failure):
    valid_handler = opendap.files[get_granule_path(4)]
    opendap.files[get_granule_path(4)] = failure
    out = tmp_path / "rain.nc"
    out.write_text("earlier")
    exit_code, _, stderr = run_fetch(cli, out, "--overwrite")
    assert exit_code == 1
    assert re.fullmatch(r"Error: 1 of 6 .*2017-08-25T03:00Z.*give --skip-failed to .*\n", stderr)
    assert out.read_text() == "earlier"

    with pytest.warns(StormGenWarning):
        gaps = missing_periods(fetch_hours(skip_failed=True))
    assert gaps.hours.tolist() == [1]
    assert gaps.reason[0].startswith("failed: ")

    opendap.files[get_granule_path(4)] = valid_handler
    opendap.requests.clear()
    exit_code, _, _ = run_fetch(cli, out, "--overwrite")
    assert exit_code == 0
    assert [request.path for request in opendap.requests] == [get_granule_path(4), get_granule_path(5)]
    assert stormgen.open_rain(out).notnull().all()


def test_consecutive_failures_abort_even_with_skip_failed(opendap, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_CONSECUTIVE_FAILURES", 3)
    opendap.files |= {get_granule_path(half_hour): MockResponse(502) for half_hour in range(2, 12)}
    with pytest.raises(StormGenError, match="3 consecutive downloads failed"):
        fetch_hours(skip_failed=True)


def test_interrupted_download_resumes_and_absence_is_not_cached(opendap):
    def interrupt_after_two(done, total, note=""):
        if done == 2:
            raise KeyboardInterrupt

    late_handler = opendap.files.pop(get_granule_path(11))
    with pytest.raises(KeyboardInterrupt):
        fetch_hours(progress=interrupt_after_two)
    announcements = []
    with pytest.warns(StormGenWarning):
        fetch_hours(announce=announcements.append)
    opendap.files[get_granule_path(11)] = late_handler
    assert fetch_hours(announce=announcements.append).notnull().all()
    fetch_hours(announce=announcements.append)
    assert len(opendap.find_requests(get_granule_path(0))) == 1
    fetch_hours(announce=announcements.append, refresh=True)
    pending_counts = [int(re.search(r"for (\d) of", text)[1]) for text in announcements]
    assert pending_counts == [4, 1, 0, 6]


def test_damaged_cache_file_is_replaced_by_the_next_fetch(opendap, tmp_path):
    expected_mm = fetch_hours(2).values
    cache_path = min((tmp_path / "cache").rglob("*.npz"))
    cache_path.write_bytes(cache_path.read_bytes()[:100])
    with pytest.raises(StormGenError, match="fetch again"):
        fetch_hours(2).load()
    np.testing.assert_array_equal(fetch_hours(2), expected_mm)


def test_dry_run_prints_the_size_without_downloading(mirror, cli, tmp_path):
    period_args = ["--start", "2015-01-01", "--end", "2016-01-01"]
    exit_code, stdout, _ = cli(
        "fetch", "hrrr", *period_args, BBOX_ARG, "--out", tmp_path / "a.nc", "--dry-run"
    )
    assert exit_code == 0
    assert "3.5 GB" in stdout
    assert "8,760 of 8,760" in stdout
    assert not mirror.requests
    assert not any(tmp_path.iterdir())


def test_secrets_appear_in_no_output_log_or_file(opendap, cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EARTHDATA_TOKEN", "hunter2")
    redirect = MockResponse(302, b"hunter2", {"Location": "https://other.example/?key=signed"})
    opendap.files[get_granule_path(2)] = redirect
    with caplog.at_level("DEBUG"):
        results = [run_fetch(cli, tmp_path / "a.zarr"), run_fetch(cli, tmp_path / "a.zarr", "--skip-failed")]
    assert [exit_code for exit_code, _, _ in results] == [1, 0]
    assert opendap.requests[0].headers["Authorization"] == "Bearer hunter2"
    assert "hunter2" not in f"{results}{caplog.text}"
    assert "signed" not in str(results)
    for path in tmp_path.rglob("*"):
        assert "hunter2" not in path.name
        assert path.is_dir() or b"hunter2" not in path.read_bytes()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["radar"], "not a product"),
        (["hrrr", "--start", "03/04/2020"], "ISO 8601"),
        (["hrrr", "--end", "2017-08-25"], "--end 2017-08-25T00:00Z is not after --start"),
        (["hrrr", "--end", "9999-01-01"], "limits"),
        (["hrrr", "--start", "2001-01-01", "--end", "2002-01-01"], "runs from 2014"),
        (["hrrr", "--bbox", "95,29,96,30"], "outside HRRR"),
        (["mrms", "--bbox", "29,-96,30,-95"], "--bbox 29,-96,30,-95 is not a bounding box"),
        (["mrms", "--bbox", "nan,29,-95,30"], "not a bounding box"),
        (["mrms", "--margin-km", "-1"], "zero or more"),
        (["mrms", "--basin", "basin.shp"], "one area"),
        (["mrms", "--whole-files"], "--whole-files is for imerg"),
        (["mrms", "--lat", "30"], "--lat does not apply"),
        (["mrms", "--out", "rain.txt"], ".nc or .zarr"),
        (["mrms", "--out", "existing.zarr"], "did not make"),
        (["mrms", "--missing", "rain.nc"], ".csv"),
        (["nbm"], "directory of GRIB files"),
        (["nbm", "--out", "nbm", "--leads", "25"], "--leads"),
    ],
)
def test_invalid_request_is_rejected_before_any_download(mirror, cli, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.zarr" / "notes").mkdir(parents=True)
    default_args = ["--start", "2017-08-25", "--end", "2017-08-26", BBOX_ARG, "--out", "rain.nc"]
    exit_code, _, stderr = cli("fetch", *default_args, *args)
    assert exit_code == 1
    assert message in stderr
    assert stderr.count("\n") == 1
    assert not mirror.requests
    assert [path.name for path in tmp_path.iterdir()] == ["existing.zarr"]


def test_output_cannot_replace_the_basin_or_the_cache(opendap, cli, tmp_path):
    basin_path = tmp_path / "basin.geojson"
    basin_path.write_text(shapely.to_geojson(shapely.box(*BBOX)))
    cache_directory = tmp_path / "cache.zarr"
    cache_directory.mkdir()
    args = ["--start", "2017-08-25", "--end", "2017-08-26", "--basin", basin_path, "--cache", cache_directory]
    for out in (basin_path, cache_directory, tmp_path):
        exit_code, _, stderr = cli("fetch", "imerg", *args, "--out", out)
        assert exit_code == 1
        assert "replace the input" in stderr
    assert not opendap.requests
    assert stormgen.open_basin(basin_path).areas_km2 > 0


@pytest.mark.parametrize("filename", ["rain.nc", "rain.zarr"])
def test_full_disk_or_interrupt_preserves_the_previous_download(
    opendap, cli, tmp_path, monkeypatch, filename
):
    resource = pytest.importorskip("resource")

    def read_tree():
        return {path: path.read_bytes() if path.is_file() else None for path in tmp_path.rglob("*")}

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    out = tmp_path / "Étude d'été [2]" / filename
    exit_code, _, _ = run_fetch(cli, out)
    assert exit_code == 0
    original_tree = read_tree()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    for extra_args in ([], ["--refresh"]):  # The disk fills while writing the result, and while downloading.
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, hard_limit))
        try:
            exit_code, _, stderr = run_fetch(cli, out, *extra_args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
        assert exit_code == 1
        assert "free space" in stderr
        assert stderr.count("\n") == 1
        assert read_tree() == original_tree

    monkeypatch.setattr(RainWriter, "write", raise_interrupt)
    exit_code, _, stderr = run_fetch(cli, out)
    assert exit_code == 130
    assert stderr.startswith("Interrupted")
    assert read_tree() == original_tree


def test_period_without_files_writes_nothing(opendap, cli, tmp_path):
    opendap.files.clear()
    exit_code, _, stderr = run_fetch(cli, tmp_path / "rain.nc")
    assert exit_code == 1
    assert "has no imerg" in stderr
    assert not (tmp_path / "rain.nc").exists()
