"""Downloads of Atlas 14 tables and gauge basins."""

import json
from dataclasses import replace
from urllib.parse import parse_qs

import pytest
import shapely
from mirror import HTML_PAGE, MockResponse

import stormgen
from stormgen import StormGenError
from stormgen.sources import site_data

ATLAS14_PATH = "hdsc.nws.noaa.gov/cgi-bin/new/fe_text.csv"
BASIN_PATH = "api.water.usgs.gov/nldi/linked-data/nwissite/USGS-08076000/basin"


@pytest.fixture(autouse=True)
def disable_rate_limits(monkeypatch):
    for name in ("ATLAS14_SERVICE", "NLDI_SERVICE"):
        monkeypatch.setattr(site_data, name, replace(getattr(site_data, name), requests_per_second=1e6))


@pytest.fixture
def atlas14_path(mirror, shared):
    """The sample table, which the mirror serves for any point."""
    path = shared / "formats/atlas14/nashville_All_Depth_English_PDS.csv"
    mirror.files[ATLAS14_PATH] = path.read_bytes()
    return path


def test_atlas14_for_a_point_is_retried_until_complete(mirror, atlas14_path, cli, tmp_path):
    content = atlas14_path.read_bytes()
    truncated_content = content[: content.rindex(b"7-day")]
    mirror.queued_responses[ATLAS14_PATH] = [
        MockResponse(200, truncated_content),
        MockResponse(200, HTML_PAGE),
    ]
    out = tmp_path / "atlas.csv"
    exit_code, _, _ = cli("fetch", "atlas14", "--lat", 36.1253, "--lon", -86.6764, "--out", out)
    assert exit_code == 0
    assert out.read_bytes() == content
    assert mirror.requests[-1].query == "lat=36.1253&lon=-86.6764&data=depth&units=english&series=pds"


@pytest.mark.parametrize("basin_type", ["path", "geometry"])
def test_atlas14_for_a_basin_uses_its_centroid(mirror, atlas14_path, shared, basin_type):
    if basin_type == "path":
        basin = shared / "basins/P_Greens_Bayou_Watershed.shp"
    else:
        basin = shapely.Point(-95.33, 29.92).buffer(0.1)
    table = stormgen.fetch_atlas14(basin=basin, series="annual")
    query = parse_qs(mirror.requests[-1].query)
    assert float(query["lat"][0]) == pytest.approx(29.92, abs=0.05)
    assert float(query["lon"][0]) == pytest.approx(-95.33, abs=0.05)
    assert query["series"] == ["ams"]
    assert table.equals(stormgen.read_atlas14(atlas14_path))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"result = 'none';\nErrorMsg = 'Error 3.0: not in a project area';", "There is no"),
        (HTML_PAGE, "web page"),
    ],
)
def test_atlas14_error_with_status_200_is_not_saved(mirror, tmp_path, body, message):
    mirror.files[ATLAS14_PATH] = body
    with pytest.raises(StormGenError, match=message):
        stormgen.fetch_atlas14(lat=45.5, lon=-122.7, out=tmp_path / "atlas.csv")
    assert not (tmp_path / "atlas.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lat": -95.3, "lon": 29.9}, "not swapped"),
        ({"lat": 30}, "one location"),
        ({"lat": 30, "lon": 0, "series": "a&b"}, "annual or partial"),
    ],
)
def test_invalid_atlas14_request_is_not_sent(mirror, options, message):
    with pytest.raises(StormGenError, match=message):
        stormgen.fetch_atlas14(**options)
    assert not mirror.requests


@pytest.mark.parametrize(
    "gauge", ["8076000", "08076000/../x", "08076000?a=b", "08076000#", "", "０８０７６０００"]
)
def test_invalid_site_number_is_not_sent(mirror, gauge):
    with pytest.raises(StormGenError, match="leading zero"):
        stormgen.fetch_basin(gauge)
    assert not mirror.requests


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (MockResponse(404), "has no basin"),
        (json.dumps({"features": []}).encode(), "has no basin"),
        (json.dumps({"features": [{"geometry": None}]}).encode(), "has no basin"),
        (MockResponse(500), "not delivered"),
        (HTML_PAGE, "not delivered"),
    ],
)
def test_gauge_without_a_basin_is_distinguished_from_a_failure(mirror, response, message):
    mirror.files[BASIN_PATH] = response
    with pytest.raises(StormGenError, match=message):
        stormgen.fetch_basin("08076000")
