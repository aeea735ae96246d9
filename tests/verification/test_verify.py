"""`verify` through its public interface, on synthetic showers with known scores."""

import html

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import make_grid, make_rain

from stormgen import StormGenError, build_catalog, open_catalog, regrid, verify, write_rain
from stormgen.rainfall import Basin, Grid, create_rain_array
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.verification import case_scoring, cases

STORM_HOURS = 8
TILE_SHAPE = (20, 24)
TILE_WIDTH_M = 72_000.0
START_INDICES = range(10, 330, 60)


def make_showers(seed, hours=340):
    """Return a record of two adjacent tiles, crossed eastward by showers of random intensity."""
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:20, :48]
    rain = np.zeros((hours, 20, 48), np.float32)
    for start_index in range(hours):
        row = rng.uniform(0, 20)
        column = rng.uniform(-8, 44)
        peak_mm = rng.uniform(2, 20)
        for age, field in enumerate(rain[start_index : start_index + 5]):
            field += peak_mm * np.exp(-((y - row) ** 2 + (x - column - 2 * age) ** 2) / 8)
    return make_rain(np.where(rain < 0.05, 0, rain))


@pytest.fixture(scope="module")
def record():
    return make_showers(0)


def make_storm_set(record, factors=(1,), start_indices=START_INDICES, tiles=(0,), source=None, **coordinates):
    """Return members that are the rain of `source` (by default `record`) after each start, times a factor."""
    source_values = (record if source is None else source).values
    tile_width = TILE_SHAPE[1]
    members = []
    rows = []
    for start_index in start_indices:
        for tile in tiles:
            columns = slice(tile_width * tile, tile_width * (tile + 1))
            rain = source_values[start_index : start_index + STORM_HOURS, :, columns]
            members += [factor * rain for factor in factors]
            row = {
                "history_end": record.time.values[start_index - 1],
                "x_offset": TILE_WIDTH_M * tile,
                "parent": f"{start_index}-{tile}",
            }
            rows += [row] * len(factors)
    table = pd.DataFrame(rows).assign(**coordinates)
    storms = make_rain(members, start="2000-01-01T01:00")
    return storms.assign_coords({name: ("member", column.to_numpy()) for name, column in table.items()})


def get_estimates(result, set_name="storms"):
    return result.tables["summary"].set_index(["set", "measure"])["estimate"][set_name]


def make_basin(tile):
    grid = make_grid(TILE_SHAPE)
    left, bottom, *_ = grid.bounds
    left += TILE_WIDTH_M * tile
    return Basin((shapely.box(left + 9_000, bottom + 9_000, left + 39_000, bottom + 30_000),), grid.crs)


def test_observed_rain_scores_perfectly_on_every_tile(record):
    result = verify(make_storm_set(record, tiles=(0, 1)), record)
    estimates = get_estimates(result)
    np.testing.assert_allclose(estimates.filter(like="_ratio"), 1, rtol=1e-5)
    np.testing.assert_allclose(estimates[["crps_3h", "crps_all"]], 0, atol=1e-7)
    assert estimates["severe_coverage"] == estimates["within_factor"] == 1
    np.testing.assert_allclose(result.tables["fss"].estimate, 1)
    assert list(result.tables["summary"]) == ["set", "measure", "estimate", "lower", "upper"]
    assert len(result.tables["cases"]) == 12
    assert result.clusters == 6


def test_known_biases_and_paired_ratios(record):
    result = verify({"wet": make_storm_set(record, [1.5] * 9), "dry": make_storm_set(record, [0])}, record)
    wet = get_estimates(result, "wet")
    dry = get_estimates(result, "dry")
    for measure in ("depth", "peak", "cell_total", "power_2_4", "power_8_16"):
        assert wet[f"{measure}_ratio"] == pytest.approx(1.5, rel=1e-4)
    assert wet["correlation_ratio"] == pytest.approx(1, rel=1e-4)
    assert wet["depth_in_band"] == pytest.approx(0, abs=1e-9)
    assert wet["within_factor"] == dry["depth_ratio"] == dry["severe_coverage"] == 0
    assert dry["crps_all"] == pytest.approx(result.tables["cases"].depth_mm.mean() / STORM_HOURS, rel=1e-5)
    assert np.isnan(dry[["speed_ratio", "depth_in_band"]]).all()
    paired_ratio = result.tables["summary"].set_index("measure").loc["crps_3h_ratio_to_dry"]
    np.testing.assert_allclose(paired_ratio[["estimate", "lower", "upper"]].to_numpy(float), 0.5, rtol=1e-4)
    np.testing.assert_allclose(result.tables["square_bias"].query("set == 'wet'").estimate, 1.5, rtol=1e-4)


def test_flood_storm_measures_are_geometric_means_of_the_wet_cases(record):
    scaled_record = record.copy(deep=True)
    scaled_record[10:18] /= 2
    scaled_record[70:78] /= 1000
    result = verify(make_storm_set(record, [1, 1, 9], [10, 70, 130]), scaled_record)
    np.testing.assert_allclose(result.tables["flood_storms"].concentration, [2, 1000, 1], rtol=1e-4)
    estimates = get_estimates(result)[["flood_concentration", "flood_peak", "flood_variation"]]
    np.testing.assert_allclose(estimates, [2**0.5, 2**0.5, 1], rtol=1e-4)


def test_depth_area_duration_covers_the_largest_observed_storms(record):
    tables = verify(make_storm_set(record, [0.5, 1.5, 2]), record).tables
    curves = tables["depth_area_duration"]
    assert list(curves.case.unique()) == list(tables["cases"].nlargest(3, "square_total_mm").case)
    assert list(curves.hours.unique()) == [1, 6, STORM_HOURS]
    ratios = curves[["p10_mm", "median_mm", "p90_mm"]].div(curves.observed_mm, axis=0)
    np.testing.assert_allclose(ratios, np.broadcast_to([0.5, 1.5, 2], ratios.shape), rtol=1e-3)


def test_coverage_is_compared_at_equal_ensemble_size(record):
    sets = {"a": make_storm_set(record, [3, 1], [70]), "b": make_storm_set(record, [3], [70])}
    estimates = get_estimates(verify(sets, record), "a")
    assert estimates[["severe_coverage", "severe_coverage_minus_b"]].tolist() == [1, 0]


def test_coverage_increases_with_tolerance(record):
    coverage = verify(make_storm_set(record, [1.6], [70]), record).tables["coverage"]
    coverage_by_tolerance = coverage.query("rarest_percent == 10").set_index("tolerance").estimate
    # Three of the six properties are about 1.6 times too large: a factor of 1.6 ** 0.707, or 1.39.
    assert coverage_by_tolerance[[1.25, 1.5]].tolist() == [0, 1]


def test_error_trends_and_end_time_error():
    observed = np.zeros((14, 6, 8))
    observed[:3] = 1
    member = observed + np.arange(14)[:, None, None] * 0.1
    result = verify(make_rain([member]), make_rain(observed))
    assert result.tables["ending"].estimate.tolist() == [11, 11]
    trend = result.tables["error_trends"].set_index("error").estimate["grid_mean"]
    assert trend == pytest.approx(100 * 0.1 / np.percentile(np.arange(3, 14) * 0.1, 95), rel=1e-4)


def test_member_weights_apply_within_a_case(record):
    storms = make_storm_set(record, [1, 2], [10], weight=[0.3, 0.1])
    assert get_estimates(verify(storms, record))["depth_ratio"] == pytest.approx(1.25)


def test_missing_rain_is_not_scored_as_dry(record):
    incomplete_record = record.copy(deep=True)
    incomplete_record[:, :7, :9] = np.nan
    incomplete_record[[75, 130]] = np.nan
    storms = make_storm_set(record)
    storms[0, :, -3:] = np.nan
    result = verify(storms, incomplete_record)
    np.testing.assert_allclose(get_estimates(result).filter(like="_ratio"), 1, rtol=1e-5)
    assert result.tables["cases"].hours.tolist() == [8, 5, 8, 8, 8]
    assert "first hour is missing: 1" in str(result)
    assert "stop early" in str(result)


def test_external_forecast_is_matched_by_its_own_times_and_grid(record):
    coarse_cells = make_grid((10, 24), 6)
    forecast = regrid(record[40:48], Grid(coarse_cells.x, coarse_cells.y, "EPSG:5070")).load()
    storms = make_storm_set(record, [2], [40, 100]).isel(time=slice(6))
    result = verify({"external": forecast, "storms": storms}, record.isel(x=slice(24)))
    assert get_estimates(result, "external")["crps_all"] == pytest.approx(0, abs=1e-6)
    assert get_estimates(result, "storms")["depth_ratio"] == pytest.approx(2, rel=1e-5)
    assert result.tables["cases"].hours.tolist() == [6]


def test_single_weather_system_falls_back_to_time_blocks(record):
    result = verify(make_storm_set(record, parent="one"), record)
    assert result.clusters == 6
    assert "blocks of 48 hours" in str(result)


def test_ensemble_too_large_to_cache_has_the_same_scores(record, monkeypatch):
    storms = make_storm_set(record, [0.5, 1, 3], [10, 70], source=make_showers(1))
    expected = verify(storms, record).tables["summary"]
    for module in (cases, case_scoring):
        monkeypatch.setattr(module, "MAX_CACHED_VALUES", 3 * 3 * 20 * 24)
    pd.testing.assert_frame_equal(verify(storms, record).tables["summary"], expected)


def test_novelty_detects_shifted_and_scaled_copies(record):
    training = make_showers(1)
    sets = {
        "new": make_storm_set(record, source=make_showers(2)),
        "copies": make_storm_set(record, [3], source=training.shift(x=-9, time=5)),
    }
    result = verify(sets, record, training=training)
    assert get_estimates(result, "copies")["novelty_ratio"] < 0.01
    assert get_estimates(result, "new")["novelty_ratio"] == pytest.approx(1, abs=0.2)


def test_catalog_supplies_the_training_rain_and_masks_excluded_episodes(record, tmp_path):
    build_catalog(record, tmp_path / "catalog", tile=20)
    catalog = open_catalog(tmp_path / "catalog")
    storms = make_storm_set(record, start_indices=[10, 325])
    result = verify(storms, catalog)
    trained_distance, held_out_distance = result.tables["members"].training_distance
    assert trained_distance < 0.01
    assert held_out_distance > 0.2
    assert (result.tables["cases"].training_distance > 0.2).all()
    assert "training period" in str(result)

    catalog.episodes.loc[catalog.episodes.split == "train", "use"] = False
    remaining_cases = verify(storms, catalog).tables["cases"]
    assert list(remaining_cases.history_end) == [result.tables["cases"].history_end[1]]


@pytest.mark.parametrize("chunk_hours", [1, 7, 40])
def test_novelty_is_independent_of_the_chunk_size(record, monkeypatch, chunk_hours):
    def compute_distances():
        result = verify(make_storm_set(record), record, training=make_showers(1)[:90])
        return result.tables["members"].training_distance

    expected = compute_distances()
    monkeypatch.setattr("stormgen.verification.novelty.BLOCK_VALUES", chunk_hours * record[0].size)
    assert expected.notna().all()
    np.testing.assert_allclose(compute_distances(), expected, rtol=1e-5)


def test_output_directory_has_every_figure_and_the_basin_rank(record, tmp_path):
    name = "<b>$x_{$"
    storms = make_storm_set(record, [0.5, 0.8, 0.9, 2], tiles=(0, 1), asked_depth_mm=5.0)
    sets = {name: storms, "dry": make_storm_set(record, [0], tiles=(0, 1))}
    boundary = [4, 8], [40, 20]
    result = verify(
        sets, record, out=tmp_path, training=make_showers(1), basin=make_basin(1), boundary=boundary
    )

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == len(list(tmp_path.glob("*.png"))) == 21
    assert "omitted" not in page
    assert "excluded" not in page
    assert name not in page
    assert html.escape(name) in page
    assert {path.stem for path in tmp_path.glob("*.csv")} == set(result.tables)

    assert get_estimates(result, name)["basin_rank_all"] == 0.75
    first_row = result.tables["basin"].iloc[0]
    assert (first_row.case, first_row.members_below, first_row.members) == (1, 3, 4)
    expected_mm = record.values[10:18, 3:10, 27:37].mean() * STORM_HOURS
    assert first_row.observed_mm == pytest.approx(expected_mm, rel=1e-3)
    depths_mm = storms.values.mean((2, 3)).sum(1)
    assert result.tables["controls"].median_ratio[0] == pytest.approx(np.median(depths_mm) / 5, rel=0.05)


def test_basin_may_be_a_geometry_or_a_path(record, tmp_path):
    basin = make_basin(0)
    polygon = shapely.transform(
        basin.shapes[0], get_transformer(basin.crs, LONLAT).transform, interleaved=False
    )
    path = tmp_path / "basin.geojson"
    path.write_text(shapely.to_geojson(polygon))
    storms = make_storm_set(record, start_indices=[10])
    expected_mm = verify(storms, record, basin=basin).tables["basin"].observed_mm
    for basin_like in (polygon, path):
        actual_mm = verify(storms, record, basin=basin_like).tables["basin"].observed_mm
        np.testing.assert_allclose(actual_mm, expected_mm, rtol=0.01)


def test_command_reports_what_it_omits_for_one_dry_hour(cli, tmp_path):
    write_rain(make_rain(np.zeros((3, 5, 7))), tmp_path / "rain.nc")
    write_rain(make_rain(np.zeros((2, 1, 5, 7))), tmp_path / "storms.nc")
    output_directory = tmp_path / "check"
    exit_code, stdout, _ = cli(
        "verify", tmp_path / "storms.nc", "--against", tmp_path / "rain.nc", "-o", output_directory
    )
    assert exit_code == 0
    assert "One weather system gives no confidence intervals" in stdout
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    reasons = (
        "no basin",
        "no training rain",
        "no member was generated with controls",
        "no boundary",
        "five hours",
    )
    for reason in reasons:
        assert reason in page


def test_output_never_replaces_an_input(record, cli, tmp_path):
    write_rain(record[:30], tmp_path / "rain.nc")
    write_rain(make_storm_set(record, start_indices=[10]), tmp_path / "storms.nc")
    exit_code, _, stderr = cli(
        "verify", tmp_path / "storms.nc", "--against", tmp_path / "rain.nc", "-o", tmp_path
    )
    assert exit_code == 1
    assert "would replace the input" in stderr


def test_incomparable_inputs_are_rejected(record):
    storms = make_storm_set(record, start_indices=[10])
    offset_record = record.assign_coords(time=record.time + np.timedelta64(50, "m"))
    distant_storms = storms.assign_coords(x_offset=("member", [900_000.0]))
    unlocated_storms = create_rain_array(storms.values, storms.time, Grid.create_unlocated(TILE_SHAPE, 3))
    for message, arguments, options in (
        ("No storm has observed rain", (storms, record[100:]), {}),
        ("No storm has observed rain", (distant_storms, record), {}),
        ("other minutes", (storms, offset_record), {}),
        ("generated without a history", (unlocated_storms, record), {}),
        ("needs hourly", (storms, make_rain(record.values, step_hours=6)), {}),
        ("`against` has 6 members; expected one record", (storms, make_storm_set(record)), {}),
        ("b has no case", ({"a": storms, "b": make_storm_set(record, start_indices=[11])}, record), {}),
        ("one or more storm sets", ({}, record), {}),
        ("outside the rain", (storms, record), {"basin": make_basin(1)}),
        ("not a line", (storms, record), {"boundary": ([1, 2], [3])}),
    ):
        with pytest.raises(StormGenError, match=message):
            verify(*arguments, **options)
