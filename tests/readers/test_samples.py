"""Real files of each product, compared with values that other libraries decoded."""

import json

import numpy as np
import pytest

from stormgen import basin_rain, open_basin, open_rain
from stormgen.rainfall import Grid
from stormgen.rainfall.decoding.file_segment import ReadOptions
from stormgen.rainfall.grid import LONLAT
from stormgen.readers.format_detection import detect_reader


def assert_sample_matches(path, expected):
    # The segment is read directly, because a single half-hour makes no complete hour of a record.
    reader = detect_reader(path)
    (segment,) = reader(path, ReadOptions())
    grid = segment.layout.grid
    row_count, column_count = grid.shape
    time_indices = np.arange(len(segment.times))
    depths_mm = segment.read_depths(
        np.timedelta64(1, "h"), time_indices, slice(0, row_count), slice(0, column_count)
    )
    valid_depths_mm = depths_mm[~np.isnan(depths_mm)]
    missing_count = expected.get("n_missing", depths_mm.size)
    assert valid_depths_mm.size == expected.get("n_valid", depths_mm.size - missing_count), path
    if valid_depths_mm.size:
        assert valid_depths_mm.max() == pytest.approx(expected["max"], abs=1e-4), path
        assert valid_depths_mm.mean() == pytest.approx(expected["mean"], abs=1e-4), path
    if expected.get("n_at_max") == 1:
        column, row = grid.locate_points(expected["max_lon"], expected["max_lat"], LONLAT)
        assert np.nanmax(depths_mm[:, int(row), int(column)]) == valid_depths_mm.max(), path
    if "validityDate" in expected:
        expected_time = f"{expected['validityDate']}{expected['validityTime']:04}"
        assert f"{segment.times[0].item():%Y%m%d%H%M}" == expected_time, path


@pytest.mark.parametrize(
    "product", ["hrrr", "mrms/", "nbm_apcp", "stage4", "aorc", "imerg", "odim", "radolan", "dss"]
)
def test_samples_match_reference_values(shared, product):
    if product == "dss":
        pytest.importorskip("hecdss")
    expected_by_name = json.loads((shared / "formats/expected.json").read_text())
    names = [name for name in expected_by_name if product in name]
    assert names
    for name in names:
        expected = expected_by_name[name]
        assert_sample_matches(shared / name, expected[-1] if isinstance(expected, list) else expected)


def test_product_has_the_same_grid_in_every_edition(shared):
    formats_directory = shared / "formats"
    stage4 = open_rain(formats_directory / "stage4/*.01h*")
    assert Grid.from_rain(stage4).shape == (881, 1121)
    mrms = open_rain([formats_directory / "mrms", shared / "harvey_2017/mrms_1km"])
    assert Grid.from_rain(mrms).shape == (3500, 7000)
    radolan_binary = open_rain(formats_directory / "radolan/*1906121750*")[0]
    radolan_netcdf = open_rain(shared / "germany_2019/*0612*").sel(time=radolan_binary.time)
    assert Grid.from_rain(radolan_binary) == Grid.from_rain(radolan_netcdf)
    masked_binary = np.where(radolan_netcdf.isnull(), np.nan, radolan_binary)
    np.testing.assert_allclose(masked_binary, radolan_netcdf, atol=1e-5)


def test_imerg_over_harvey_matches_reference_total_and_correlation(shared):
    satellite = open_rain(shared / "harvey_2017/imerg").load()
    radar = open_rain(shared / "harvey_2017/mrms_10km.nc").load()
    basin = open_basin(shared / "basins/P_Greens_Bayou_Watershed.shp")
    assert basin_rain(satellite, basin).sum() == pytest.approx(421, abs=0.5)
    collocated = satellite.sel(time=radar.time[1:]).sel(x=radar.x, y=radar.y, method="nearest")
    pairs = np.stack([collocated.values.ravel(), radar[1:].values.ravel()])
    valid_pairs = pairs[:, np.isfinite(pairs).all(0)]
    assert np.corrcoef(valid_pairs)[0, 1] == pytest.approx(0.53, abs=0.005)
