"""`transpose`: geometry, placement, scaling, sources of storms, and resuming."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import make_grid, make_rain
from numpy.lib.stride_tricks import sliding_window_view

import stormgen
from stormgen import Grid, StormGenError, StormGenWarning, basin_rain, storm_table, transpose_storms
from stormgen.rainfall import Basin, create_rain_array
from stormgen.runtime.executor import Executor
from stormgen.storms.schema import get_occurrence_rates, get_provenance

DISTANT_BASIN = shapely.box(10.0, 45.0, 10.1, 45.06)


def create_cell_basin(grid, row, column, height, width):
    x, y = grid.x_edges, grid.y_edges
    return Basin((shapely.box(x[column], y[row], x[column + width], y[row + height]),), grid.crs)


def create_moving_storm(step_count=6, shape=(20, 26), peak_mm=20, **options):
    """Return a Gaussian cell that moves east and is most intense in the fourth step."""
    steps, rows, columns = np.indices((step_count, *shape))
    exponent = ((rows - 9) ** 2 + (columns - 8 - steps) ** 2) / 18 + (steps - 3) ** 2 / 4
    return make_rain(peak_mm * np.exp(-exponent), **options)


def compute_totals(storms, basin=DISTANT_BASIN):
    return basin_rain(storms, basin).sum("time", skipna=False).values


def compute_centre_of_mass(field, grid):
    return np.array([np.nansum(field * grid.x), np.nansum(field * grid.y[:, None])]) / np.nansum(field)


@pytest.mark.parametrize(
    "grid",
    [
        Grid(np.arange(80) * 0.05 + 178, np.arange(50) * 0.04 + 59, "EPSG:4326"),
        Grid(np.arange(80) * 6e3, np.arange(50) * 6e3 + 7e6, "EPSG:3857"),
        Grid(np.arange(80) * 4e3 + 2e6, np.arange(50) * 4e3 - 6e6, "+proj=stere +lat_0=90 +lat_ts=60"),
    ],
    ids=["degrees across the date line", "mercator", "polar stereographic"],
)
def test_volume_is_conserved_across_projections(grid):
    depths_mm = np.zeros((2, *grid.shape))
    depths_mm[:, 22:28, 36:44] = np.random.default_rng(0).gamma(2, 5, (2, 6, 8))
    rain = create_rain_array(depths_mm, pd.date_range("2020-06-01", periods=2, freq="h"), grid)
    storms = transpose_storms(
        rain, shapely.box(-95.5, 29.8, -95.3, 30), rotation_degrees=37, margin_km=45, cell_km=1.5
    )
    volumes = np.nansum(storms.values[0] * Grid.from_rain(storms).compute_cell_areas_km2(), (1, 2))
    assert volumes == pytest.approx((depths_mm * grid.compute_cell_areas_km2()).sum((1, 2)), rel=1e-3)


@pytest.mark.parametrize(("rotation_degrees", "direction"), [(0, (1, 0)), (90, (0, -1)), (-90, (0, 1))])
def test_rotation_is_clockwise(rotation_degrees, direction):
    rain = create_moving_storm(shape=(30, 30))
    storms = transpose_storms(
        rain, DISTANT_BASIN, rotation_degrees=rotation_degrees, margin_km=45, cell_km=1.5
    )
    first, second = (
        compute_centre_of_mass(storms.values[0, step], Grid.from_rain(storms)) for step in (3, 4)
    )
    assert (second - first) / 3000 == pytest.approx(direction, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_maximum_is_at_least_that_of_every_whole_cell_shift(seed):
    rng = np.random.default_rng(seed)
    rain = make_rain(rng.gamma(0.4, 10, (8, 18, 22)))
    height, width = rng.integers(2, 6, 2)
    basin = create_cell_basin(make_grid((18, 22)), 5, 6, height, width)
    # A basin that is flush with the grid's edge overhangs it once the meridians' convergence is applied.
    windows_mm = sliding_window_view(rain.values[:, 1:-1, 1:-1], (3, height, width)).sum(3).mean((3, 4))
    storms = transpose_storms(rain, basin, hours=3, restore=["all"])
    assert storms.sizes["time"] == 3
    assert compute_totals(storms, basin) == pytest.approx(storms["basin_depth_mm"].values, rel=1e-5)
    # White noise is the worst case for the cells on the basin's boundary, which mix rain from both sides.
    assert 0.98 <= storms["basin_depth_mm"].item() / windows_mm.max() < 1.25


def test_basin_that_fills_the_grid_receives_the_storm_as_it_fell():
    rain = create_moving_storm(shape=(12, 14))
    grid = Grid.from_rain(rain)
    basin = Basin((shapely.box(*grid.bounds).buffer(-1400),), grid.crs)
    assert transpose_storms(rain, basin)["basin_depth_mm"].item() >= 0.995 * basin_rain(rain, basin).sum()


@pytest.mark.parametrize("rotation_degrees", [0, 20, 50, 130])
def test_maximum_at_the_edge_of_the_grid_is_complete(rotation_degrees):
    rows, columns = np.indices((14, 16))
    rain = make_rain([rows + columns])
    storms = transpose_storms(rain, DISTANT_BASIN, rotation_degrees=rotation_degrees)
    assert 24 < compute_totals(storms).item() < 28


def test_member_keeps_the_times_of_its_wettest_period():
    storms = transpose_storms(create_moving_storm(), DISTANT_BASIN, hours=1)
    assert storms["time"].values == np.datetime64("2020-06-01T04:00")
    assert storms["history_end"].values == np.datetime64("2020-06-01T03:00")
    assert (storms["origin"].item(), storms["stress_test"].item()) == ("transposed", True)
    assert get_occurrence_rates(storms) is None


def test_random_members_are_seeded_complete_and_scaled():
    rain = create_moving_storm()
    rain.values[2, :, 14:] = np.nan
    options = {"placement": "random", "members": 12, "basin_depth_mm": 60, "rotation_degrees": [0, 45]}
    storms = transpose_storms(rain, DISTANT_BASIN, **options)
    table = storm_table(storms)
    assert compute_totals(storms) == pytest.approx(np.full(12, 60), rel=1e-5)
    assert table["scale_factor"].max() <= 4
    assert table["scale_factor"].nunique() > 6
    assert set(table["rotation_degrees"]) == {0, 45}
    assert table["weight"].sum() == pytest.approx(1)
    assert "60 mm in 6 hours" in get_provenance(storms).scaling
    np.testing.assert_array_equal(storms, transpose_storms(rain, DISTANT_BASIN, **options))
    assert not storms.equals(transpose_storms(rain, DISTANT_BASIN, seed=1, **options))


def test_domain_limits_the_positions():
    rain = create_moving_storm()
    domain = create_cell_basin(Grid.from_rain(rain), 1, 20, 4, 4)
    depth_mm = transpose_storms(rain, DISTANT_BASIN, domain=domain)["basin_depth_mm"].item()
    assert 0 < depth_mm < 0.2 * transpose_storms(rain, DISTANT_BASIN)["basin_depth_mm"].item()


@pytest.mark.parametrize("step_hours", [0.25, 24])
def test_time_step_is_kept(tmp_path, step_hours):
    rain = make_rain(np.full((8, 9, 9), 6), step_hours=step_hours)
    storms = transpose_storms(rain, DISTANT_BASIN, hours=max(step_hours, 1), out=tmp_path / "storms.nc")
    assert storms["step"].values == rain["step"].values
    assert storms["peak_mm_h"].item() == pytest.approx(6 / step_hours)
    assert compute_totals(storms) == pytest.approx(6 * storms.sizes["time"])


def test_gap_is_refused_unless_it_is_filled():
    rain = make_rain(np.full((5, 9, 9), 2))
    rain.values[2] = np.nan
    with pytest.raises(StormGenError, match="no position with data"):
        transpose_storms(rain, DISTANT_BASIN)
    assert compute_totals(transpose_storms(rain, DISTANT_BASIN, fill_gaps_h=1)) == pytest.approx(10)


def test_maximum_is_not_drawn_to_a_radar_spike():
    rain = create_moving_storm()
    expected_mm = transpose_storms(rain, DISTANT_BASIN)["basin_depth_mm"].item()
    rain.values[1, 15, 21] = 700
    with pytest.warns(StormGenWarning, match="radar artefacts"):
        assert compute_totals(transpose_storms(rain, DISTANT_BASIN)) == pytest.approx(expected_mm)
    assert compute_totals(transpose_storms(rain, DISTANT_BASIN, restore=["all"])) > 1.5 * expected_mm


def test_files_of_separate_storms(tmp_path, cli):
    directory = tmp_path / "storms"
    directory.mkdir()
    stormgen.write_rain(make_rain(np.full((4, 9, 9), 10), "2001-05-01"), directory / "a.nc")
    stormgen.write_rain(make_rain(np.full((2, 9, 12), 30), "2005-05-01", cell_km=4), directory / "b.nc")
    stormgen.write_rain(make_rain(np.full((2, 9, 9), 1), "2009-05-01"), directory / "c.nc")
    basin_path = tmp_path / "basin.geojson"
    basin_path.write_text(json.dumps(shapely.geometry.mapping(DISTANT_BASIN)))
    out = tmp_path / "out.nc"
    exit_code, _, errors = cli(
        "transpose", directory, "--basin", basin_path, "--basin-depth", 120, "--out", out
    )
    assert exit_code == 0
    assert "1 of 3 storms are excluded" in errors
    assert "--max-factor" in errors
    storms = stormgen.open_rain(out)
    table = storm_table(storms)
    assert table["scale_factor"].tolist() == pytest.approx([3, 2])
    assert table["storm_hours"].tolist() == [4, 2]
    assert table["history_end"].dt.year.tolist() == [2001, 2005]
    assert basin_rain(storms, DISTANT_BASIN).values[1] == pytest.approx([60, 60, 0, 0])
    assert "1 of 3" in get_provenance(storms).warnings[0]


def test_catalog_episodes_in_use(tmp_path):
    depths_mm = np.zeros((120, 16, 16))
    depths_mm[10:18], depths_mm[50:58], depths_mm[90:98] = 1, 2, 3
    catalog = stormgen.build_catalog(make_rain(depths_mm), tmp_path / "catalog", tile=16)
    catalog.episodes.loc[1, "use"] = False
    storms = transpose_storms(catalog, DISTANT_BASIN)
    assert storms["parent"].values.tolist() == catalog.episodes["episode"][[0, 2]].tolist()
    assert compute_totals(storms) == pytest.approx([8, 24], rel=1e-4)


def test_storm_set_keeps_its_weights():
    rain = make_rain(np.arange(1, 4)[:, None, None, None] * np.ones((3, 2, 9, 9)))
    rain = rain.assign_coords(weight=("member", [0.6, 0.2, 0.2]))
    storms = transpose_storms(rain, DISTANT_BASIN, placement="random", members=2, exclude_storms=[1])
    assert storms["weight"].values == pytest.approx([0.375, 0.375, 0.125, 0.125])
    assert compute_totals(storms) == pytest.approx([2, 2, 6, 6])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"placement": "best"}, "maximum or random"),
        ({"members": 5}, "one maximum placement"),
        ({"placement": "random", "members": 0}, "whole number"),
        ({"hours": 7}, "up to 6"),
        ({"hours": 1.5}, "multiple"),
        ({"hours": np.nan}, "multiple"),
        ({"rotation_degrees": np.nan}, "angles"),
        ({"basin_depth_mm": 5000}, "scale factor of"),
        ({"start": "2020-05-31", "end": "2020-06-01T03:00"}, "runs from"),
        ({"exclude_storms": [2]}, "from 1 to 1"),
        ({"domain": DISTANT_BASIN}, "domain"),
    ],
)
def test_invalid_request_writes_nothing(tmp_path, options, message):
    with pytest.raises(StormGenError, match=message):
        transpose_storms(create_moving_storm(), DISTANT_BASIN, out=tmp_path / "out.nc", **options)
    assert not list(tmp_path.iterdir())


def test_interrupted_run_resumes(tmp_path):
    rain = create_moving_storm()
    options = {"placement": "random", "members": 5, "out": tmp_path / "out.nc"}

    def interrupt_run(done, total, note):
        if (done, note) == (3, "creating"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transpose_storms(rain, DISTANT_BASIN, progress=interrupt_run, **options)
    with pytest.raises(StormGenError, match="unfinished run"):
        transpose_storms(rain, DISTANT_BASIN, seed=1, **options)
    reports = []
    resumed = transpose_storms(
        rain, DISTANT_BASIN, progress=lambda *report: reports.append(report), **options
    )
    assert reports[0] == (4, 5, "creating")
    np.testing.assert_array_equal(resumed, transpose_storms(rain, DISTANT_BASIN, **options | {"out": None}))
    assert [path.name for path in tmp_path.iterdir()] == ["out.nc"]


def test_pickled_jobs_write_the_same_zarr_store(tmp_path, monkeypatch):
    class PicklingExecutor(Executor):
        is_remote = True

        def stream_results(self, function, jobs):
            for job in jobs:
                yield from pickle.loads(pickle.dumps(function))(job)

    stormgen.write_rain(create_moving_storm(), tmp_path / "rain.nc")
    rain = stormgen.open_rain(tmp_path / "rain.nc")
    expected = transpose_storms(rain, DISTANT_BASIN, placement="random", members=3)
    monkeypatch.setattr("stormgen.runtime.executor.LOCAL_EXECUTOR", PicklingExecutor())
    actual = transpose_storms(rain, DISTANT_BASIN, placement="random", members=3, out=tmp_path / "out.zarr")
    np.testing.assert_array_equal(actual, expected)
    assert actual["distance_km"].values.tolist() == expected["distance_km"].values.tolist()


def test_dry_storms_of_a_set_are_excluded():
    rain = make_rain(np.arange(2)[:, None, None, None] * np.ones((2, 2, 9, 9)))
    with pytest.warns(StormGenWarning, match="no rain"):
        assert transpose_storms(rain, DISTANT_BASIN)["source_storm"].values.tolist() == [1]


def test_harvey_on_greens_bayou(shared):
    rain = stormgen.open_rain(sorted((shared / "harvey_2017/mrms_4km").glob("*.tif"))[100:132])
    basin = stormgen.open_basin(shared / "basins/P_Greens_Bayou_Watershed.shp")
    storms = transpose_storms(rain, basin, hours=24)
    assert compute_totals(storms, basin) == pytest.approx(680, abs=2)
    assert storms["distance_km"].item() == pytest.approx(126, abs=3)
