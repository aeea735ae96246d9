"""The convention, regridding, basin weights and summaries, against known answers."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from helpers import make_grid, make_rain

from stormgen.errors import StormGenError
from stormgen.rainfall import (
    Basin,
    Grid,
    as_rain,
    basin_rain,
    blocks,
    convert,
    create_rain_array,
    crop_to_bbox,
    get_step_hours,
    record,
    regrid,
    require_hourly,
    summarize,
)
from stormgen.rainfall.decoding.units import parse_units
from stormgen.rainfall.grid import LONLAT, parse_crs
from stormgen.rainfall.overlaps import compute_cell_overlaps


def make_random_depths(*shape, seed=0):
    return np.random.default_rng(seed).gamma(0.5, 4, shape).astype(np.float32)


def make_lonlat_rain(values, west=-96.0, south=29.0, cell_degrees=0.04):
    y, x = ((np.arange(count) + 0.5) * cell_degrees for count in values.shape[-2:])
    times = pd.date_range("2020-06-01", periods=len(values), freq="h")
    return create_rain_array(values, times, Grid(west + x, south + y, LONLAT))


def compute_volume(rain):
    return np.nansum(rain.values * Grid.from_rain(rain).compute_cell_areas_km2(), (-2, -1))


@pytest.mark.parametrize(
    ("text", "mm"),
    [
        ("mm", 1),
        ("kg m**-2", 1),
        ("kg/m^2", 1),
        ("Inches", 25.4),
        ("m", 1000),
        ("0.1 mm", 0.1),
        ("mm hr^-1", 0.5),
        ("[mm/h]", 0.5),
        ("mm per day", 1 / 48),
        ("mm/5min", 6),
        ("kg m-2 s-1", 1800),
        ("m s-1", 1.8e6),
    ],
)
def test_units_convert_to_mm_per_half_hour(text, mm):
    assert parse_units(text).compute_mm_factor(np.timedelta64(30, "m")) == pytest.approx(mm)


@pytest.mark.parametrize("text", ["", "dBZ", "K", "%", "mm2"])
def test_other_units_are_refused(text):
    with pytest.raises(StormGenError, match="give `units`"):
        parse_units(text)


def test_cell_area_on_the_ellipsoid():
    # A degree is 111.319 km along the equator and 110.574 km across it.
    grid = Grid(np.array([0.0, 0.1]), np.array([0.0, 0.1]), LONLAT)
    assert grid.compute_cell_areas_km2()[0, 0] == pytest.approx(11.1319 * 11.0574, rel=1e-4)


def test_cell_size_is_measured_on_the_ground_if_the_projection_distorts_it():
    mercator = Grid(np.arange(4) * 3000.0, 8.4e6 + np.arange(3) * 3000.0, "EPSG:3857")
    assert mercator.cell_km == pytest.approx(1.5, rel=0.01)
    assert not mercator.has_cell_size(3)
    assert make_grid((2, 3), 3.1).has_cell_size(3)


def test_single_cell_and_step_keeps_its_grid_and_step():
    rain = make_rain(make_random_depths(3, 4, 5), step_hours=6).isel(time=[1], y=[2], x=[3])
    assert as_rain(rain) is rain
    assert (get_step_hours(rain), Grid.from_rain(rain).cell_km) == (6, 3)
    with pytest.raises(StormGenError, match="Training needs hourly rain"):
        require_hourly(rain, "Training")


def test_user_array_is_normalized():
    values = make_random_depths(3, 4, 5)
    coords = {
        "lon": 265 + 0.1 * np.arange(5),
        "lat": 30 - 0.1 * np.arange(4),
        "time": pd.to_datetime(["2020-06-01 03:00", "2020-06-01 00:00", "2020-06-01 01:00"]).tz_localize(
            "Etc/GMT+5"
        ),
    }
    array = xr.DataArray(values.T.astype(float), coords, ("lon", "lat", "time"), attrs={"units": "in/h"})
    rain = as_rain(array, stamp="start")
    assert rain.time.dt.hour.values.tolist() == [6, 7, 8, 9]
    assert rain.present.values.tolist() == [True, True, False, True]
    assert rain.x[0] == -95
    np.testing.assert_allclose(rain[[3, 0, 1]], 25.4 * values[:, ::-1], rtol=1e-6)
    assert rain[2].isnull().all()


def test_edited_record_is_restored_to_the_convention():
    rain = make_rain(make_random_depths(12, 4, 5))
    np.testing.assert_array_equal(as_rain(rain.transpose("x", "time", "y")[::-1]), rain)
    assert as_rain(rain[::2]).present.values.tolist() == [True, False] * 5 + [True]
    assert get_step_hours(as_rain(rain.resample(time="6h", closed="right", label="right").sum())) == 6


def test_blocks_are_bounded_and_skip_absent_steps(monkeypatch):
    monkeypatch.setattr(record, "BLOCK_VALUES", 40)
    rain = as_rain(make_rain(make_random_depths(9, 4, 5)).isel(time=[0, 1, 2, 7, 8]))
    time_blocks = list(blocks(rain))
    assert [(start, len(values)) for start, values in time_blocks] == [(0, 2), (2, 1), (7, 2)]
    np.testing.assert_array_equal(time_blocks[2][1], rain[7:])


def test_coarsening_takes_block_means_and_missing_is_not_dry():
    values = make_random_depths(2, 3, 7, 10)
    values[1, 2, 4, 4] = np.nan
    coarse = convert(make_rain(values, cell_km=1), 3)
    np.testing.assert_allclose(coarse, values[..., :6, :9].reshape(2, 3, 2, 3, 3, 3).mean((3, 5)), rtol=1e-5)
    assert coarse.attrs["source_cell_km"] == 1


@pytest.mark.parametrize("cell_km", [1.3, 3, 11])
@pytest.mark.parametrize("crs", [None, "EPSG:32615", "EPSG:3413"])
def test_regridding_conserves_water(cell_km, crs):
    values = np.pad(make_random_depths(2, 12, 17), [(0, 0), (9, 9), (9, 9)])
    rain = make_lonlat_rain(values)
    if crs is None:
        regridded = convert(rain, cell_km)
    else:
        x, y = (
            np.arange(c.min(), c.max(), 1000 * cell_km)
            for c in Grid.from_rain(rain).compute_corners(parse_crs(crs))
        )
        regridded = regrid(rain, Grid(x, y, crs))
    np.testing.assert_allclose(compute_volume(regridded), compute_volume(rain), rtol=2e-4)


def test_regridding_in_degrees_weights_by_area():
    rain = make_lonlat_rain(make_random_depths(1, 40, 8), south=40, cell_degrees=0.5)
    coarse = regrid(rain, Grid(np.array([265.0, 267.0]), np.array([45.0, 55.0]), LONLAT))
    areas = Grid.from_rain(rain).compute_cell_areas_km2()
    sums = (rain.values[0] * areas).reshape(2, 20, 2, 4).sum((1, 3))
    np.testing.assert_allclose(coarse[0], sums / areas.reshape(2, 20, 2, 4).sum((1, 3)), rtol=5e-4)


def test_overlaps_of_rotated_cells_match_shapely():
    source = make_grid((30, 40))
    lon, lat = source.centre
    target = Grid.create_centred(
        (3, 4), 7, parse_crs(f"+proj=omerc +lonc={lon} +lat_0={lat} +alpha=35 +gamma=0")
    )
    x, y = target.compute_corners(source.crs)
    overlaps = compute_cell_overlaps(source, target)
    for cell, row, column, fraction in zip(*overlaps, strict=True):
        j, i = np.array(divmod(cell, 4))[:, None] + [[0, 0, 1, 1], [0, 1, 1, 0]]
        polygon = shapely.Polygon(np.c_[x[j, i], y[j, i]])
        box = shapely.box(*source.select_window(slice(row, row + 1), slice(column, column + 1)).bounds)
        assert fraction == pytest.approx(polygon.intersection(box).area / polygon.area, abs=1e-7)
    assert np.bincount(overlaps[0], overlaps[3]) == pytest.approx([1] * 12)


def test_lazy_selection_matches_in_memory_selection():
    lazy = convert(make_lonlat_rain(make_random_depths(6, 20, 30)), 5)
    loaded = lazy.copy(data=lazy.values)
    for selection in [
        {"time": -1, "x": 4},
        {"time": [4, 0, 4], "y": slice(None, None, -2), "x": [9, 2]},
        {"time": slice(3, 3)},
        {"y": slice(0, 1), "x": slice(0, 1)},
    ]:
        np.testing.assert_allclose(lazy.isel(selection), loaded.isel(selection), rtol=1e-5)


def test_bbox_inside_the_data_has_no_missing_cells():
    rain = make_lonlat_rain(np.full((1, 120, 130), 2, np.float32), west=-98, south=28)
    tile = convert(rain, 3, (-97.46, 28.42, -93.42, 31.92))
    assert all(128 <= size <= 133 for size in tile.shape[1:])
    np.testing.assert_allclose(tile, 2, rtol=1e-5)
    assert convert(tile, 3.05) is tile


def test_crop_covers_the_bbox_and_refuses_invalid_requests():
    rain = make_lonlat_rain(make_random_depths(1, 20, 30), cell_degrees=0.1)
    assert Grid.from_rain(crop_to_bbox(rain, (-95.5, 29.25, -95, 40))).bounds == pytest.approx(
        (-95.5, 29.2, -95, 31)
    )
    with pytest.raises(StormGenError, match="outside the rain"):
        crop_to_bbox(rain, (95, 29, 96, 30))
    with pytest.raises(StormGenError, match="not a box"):
        crop_to_bbox(rain, (29, -96, 30, -95))
    with pytest.raises(StormGenError, match="limit"):
        convert(rain, 1e-4)


def make_cell_basin(*boxes, names=None):
    """Return a basin of boxes, each (left, bottom, right, top) in cells of `make_grid`."""
    grid = make_grid((1, 1))
    shapes = [shapely.box(*(3000 * np.array(box) + grid.bounds[:2] * 2)) for box in boxes]
    return Basin(tuple(shapes), grid.crs, names)


def test_basin_rain_weights_by_overlap():
    values = np.zeros((3, 3, 5))
    values[:, 1, 1:3] = 10, 40
    values[1, 1, 2] = values[2, 0, 0] = np.nan
    rain = make_rain(values)
    basin = make_cell_basin((1, 1, 2.5, 2))
    depths = basin_rain(rain, basin)
    np.testing.assert_allclose(depths, [20, np.nan, 20], rtol=1e-5)
    assert float(depths.area_km2) == pytest.approx(13.5, rel=1e-5)
    assert float(basin_rain(rain, basin, min_coverage=0.6)[1]) == pytest.approx(10, rel=1e-5)


def test_basin_rain_accepts_a_geometry_or_a_path(tmp_path):
    rain = make_lonlat_rain(make_random_depths(2, 4, 5))
    polygon = shapely.box(-95.96, 29.04, -95.92, 29.08)  # The cell at row 1, column 1.
    path = tmp_path / "basin.geojson"
    path.write_text(shapely.to_geojson(polygon))
    for basin in polygon, path, str(path):
        np.testing.assert_allclose(basin_rain(rain, basin), rain[:, 1, 1], atol=0.01)


def test_basin_rain_of_members_and_sub_basins(monkeypatch):
    monkeypatch.setattr(record, "BLOCK_VALUES", 20)
    values = make_random_depths(3, 4, 3, 5)
    depths = basin_rain(
        make_rain(values), make_cell_basin((0, 0, 2, 3), (3.2, 1.2, 3.4, 1.4), names=("a", "b"))
    )
    np.testing.assert_allclose(depths.sel(basin="a"), values[..., :2].mean((2, 3)), rtol=1e-4)
    np.testing.assert_allclose(depths.sel(basin="b"), values[..., 1, 3], rtol=1e-5)


@pytest.mark.parametrize(("box", "outside"), [((4, 0, 6, 1), "50%"), ((900, 0, 901, 1), "100%")])
def test_basin_outside_the_grid_is_refused(box, outside):
    with pytest.raises(StormGenError, match=f"{outside} of it is outside"):
        basin_rain(make_rain(make_random_depths(1, 3, 5)), make_cell_basin(box))


def test_summary_reports_gaps_depths_and_spikes():
    values = np.ones((6, 4, 5))
    values[2:4] = values[0, 0] = np.nan
    values[5, 2, 2] = 81
    summary = summarize(make_rain(values))
    assert summary.gaps["steps"].tolist() == [2]
    assert (summary.total_mm, summary.peak_mm, summary.missing_fraction) == (8, 81, 5 / 80)
    assert "2020-06-01T06:00Z 81.0 mm" in str(summary)


def test_outage_with_a_stray_cell_is_a_gap():
    values = np.ones((3, 10, 12))
    values[1] = np.nan
    values[1, 0, 0] = 0
    assert summarize(make_rain(values)).gaps["steps"].tolist() == [1]
