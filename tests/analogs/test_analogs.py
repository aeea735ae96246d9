"""Analog retrieval, exceedance probabilities and scores, on records whose answers are known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from helpers import make_rain
from nbm_files import encode_nbm_message, write_cycle
from pyproj import CRS

import stormgen
from stormgen import AnalogSettings, StormGenError, find_analogs, open_nbm
from stormgen.analogs.basin_cells import locate_basins
from stormgen.analogs.library import StormLibrary
from stormgen.analogs.retrieval import compute_dtw_distances, retrieve_analogs
from stormgen.analogs.scores import assess_sensitivity, assign_clusters, summarize_scores
from stormgen.rainfall import Basin, Grid

DECAYING_MM = [4, 3, 2, 1, 0, 0]
GROWING_MM = [0.5, 0.5, 0.5, 1, 2.5, 5]
STORM_COUNT = 40
SHAPE = (9, 11)
# The names test escaping in CSV, HTML and Matplotlib.
BOXES = {"=1+1": (39_000, 729_000, 45_000, 733_500), "<b>$x^": (48_000, 732_000, 54_000, 738_000)}
BASINS = Basin(tuple(shapely.box(*box) for box in BOXES.values()), CRS.from_epsg(5070), tuple(BOXES))
BASIN = replace(BASINS, shapes=BASINS.shapes[:1], names=None)
SETTINGS = AnalogSettings(thresholds_mm=(10, 25.4, 50.8), analogs=8, candidates=100)
HOUSTON_LAT_LON = (29.4, 264.2)


def create_record_values():
    """Return a storm every 48 hours from 12 UTC: 10 mm that decays, or 10 mm that grows, then 30 mm."""
    depths_mm = np.zeros((STORM_COUNT, 48))
    depths_mm[0::2, 12:18] = DECAYING_MM
    depths_mm[1::2, 12:18] = GROWING_MM
    depths_mm[1::2, 22:25] = 10
    return depths_mm.reshape(-1, 1, 1) * np.ones(SHAPE)


def create_catalog(values, directory):
    return stormgen.build_catalog(make_rain(values), directory, tile=8)


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    return create_catalog(create_record_values(), tmp_path_factory.mktemp("analogs") / "catalog")


def create_library(hyetographs, **columns):
    hyetographs = np.array(hyetographs, float)
    default_columns = {
        "group": range(len(hyetographs)),
        "member": -1,
        "row": 0,
        "column": 0,
        "onset": pd.date_range("2020", periods=len(hyetographs), freq="3D"),
    }
    return StormLibrary(pd.DataFrame(default_columns | columns), hyetographs, hyetographs, hyetographs)


def write_forecast(directory, onset, lead_hours, percents, delay_h=7):
    """Write a cycle `lead_hours` before `onset`, with uniform `percents` for 25.4, 50.8 and again 25.4 mm."""
    cycle = onset - pd.Timedelta(hours=lead_hours)
    messages = [
        encode_nbm_message(np.full((40, 50), percent), cycle, onset, threshold_mm, first_cell=HOUSTON_LAT_LON)
        for threshold_mm, percent in zip((25.4, 50.8, 25.4), percents, strict=False)
    ]
    write_cycle(directory, cycle, 24 + lead_hours, messages, delay_h)


def write_basins(path):
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": polygon.__geo_interface__}
        for name, polygon in zip(BOXES, BASINS.shapes, strict=True)
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:5070"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    return path


def create_score_rows(differences, basins, clusters, mapping="conservative"):
    """Return rows in which the transposed arm has `differences` from NBM, and the observed arm has none."""
    columns = {
        "case": range(len(differences)),
        "basin": basins,
        "cluster": clusters,
        "threshold_mm": 25.4,
        "mapping": mapping,
    }
    observed_rows = pd.DataFrame(columns | {"arm": "observed", "nbm_difference": 0.0})
    transposed_rows = pd.DataFrame(columns | {"arm": "observed+transposed", "nbm_difference": differences})
    return pd.concat([observed_rows, transposed_rows])


@pytest.mark.parametrize(("warp_hours", "expected"), [(0, [0, 2, 2]), (1, [0, 0, 2]), (2, [0, 0, 0])])
def test_time_warping_ignores_only_shifts_within_its_window(warp_hours, expected):
    query = np.array([0, 1, 0, 0, 0, 0.0])
    delayed_pulses = np.eye(6)[[1, 2, 3]]
    assert compute_dtw_distances(query, delayed_pulses, warp_hours).tolist() == expected


def test_retrieval_applies_the_depth_ratio_group_and_separation_limits():
    def retrieve_indices(library):
        settings = AnalogSettings(analogs=4, group_limit=2)
        indices, _ = retrieve_analogs(np.array(DECAYING_MM, float), library, 2, settings)
        return indices.tolist()

    scaled = create_library(
        [np.multiply(DECAYING_MM, factor) for factor in (0.29, 3.1, 2.9, 1)] + [GROWING_MM]
    )
    assert retrieve_indices(scaled) == [3, 2, 4]
    grouped = create_library([DECAYING_MM] * 6, group=[0, 0, 0, 1, 2, 3])
    assert retrieve_indices(grouped) == [0, 1, 3, 4]
    concurrent = create_library(
        [DECAYING_MM] * 4, onset=pd.Timestamp("2020"), column=[0, 1, 2, 0], member=[0, 0, 0, 1]
    )
    assert retrieve_indices(concurrent) == [0, 2, 3]


def test_opening_that_determines_the_total_has_a_perfect_score(catalog):
    result = find_analogs(catalog, BASIN, settings=SETTINGS)
    assert set(result.tables["cases"].depth_mm.round(3)) == {10, 40}
    scores = result.tables["brier"].set_index(["threshold_mm", "arm"])
    for threshold_mm in (10, 25.4):  # 10 mm does not exceed 10 mm.
        assert scores.brier[threshold_mm][["observed", "observed+transposed"]].tolist() == [0, 0]
        assert scores.brier[threshold_mm]["climatology"] == pytest.approx(0.25, abs=0.01)
    assert scores.skill[25.4]["observed"] == 1
    assert scores.skill[50.8].isna().all()
    analogs = result.tables["analogs"]
    assert analogs.onset.max() + pd.Timedelta(hours=24) <= catalog.periods["train"][1]
    assert set(analogs.origin) == {"observed", "transposed"}


def test_later_rain_changes_no_probability_and_missing_rain_is_not_dry(catalog, tmp_path):
    values = create_record_values()
    values[-48 + 22 : -48 + 25] = 30
    values[[48 + 30, -96 + 30], 3, 3] = np.nan
    original = find_analogs(catalog, BASIN, settings=SETTINGS).tables
    modified = find_analogs(create_catalog(values, tmp_path / "catalog"), BASIN, settings=SETTINGS).tables
    assert len(modified["cases"]) == len(original["cases"]) - 1
    assert modified["candidates"].observed.item() == original["candidates"].observed.item() - 1
    last_case = modified["probabilities"].query("arm == 'observed'").tail(3)
    assert last_case.probability.tolist() == pytest.approx([1, 1, 0])
    assert last_case.brier.tolist() == pytest.approx([0, 0, 1])


def test_storm_in_progress_keeps_its_own_opening_depth(catalog):
    values = np.multiply(GROWING_MM, 2.5)[:, None, None] * np.ones((27, 33))
    rain = make_rain(values, "2021-01-01T01:00", cell_km=1)
    result = find_analogs(catalog, BASIN, rain=rain, settings=SETTINGS)
    rows = result.tables["probabilities"].set_index(["threshold_mm", "arm"])
    assert rows.probability[50.8]["observed"] == pytest.approx(1)
    assert rows.probability[50.8]["climatology"] == 0
    assert rows.brier.isna().all()
    assert not result.is_scored
    without_analogs = find_analogs(catalog, BASIN, rain=rain.copy(data=rain.values * 2), settings=SETTINGS)
    assert "1 have none" in str(without_analogs)
    early = find_analogs(catalog, BASIN, at="2020-06-09T18:00", settings=SETTINGS)
    assert early.tables["candidates"].observed.item() == 4
    with pytest.raises(StormGenError, match="dry"):
        find_analogs(catalog, BASIN, at="2020-06-09T10:00")


def test_basin_may_be_a_path(catalog, tmp_path):
    result = find_analogs(
        catalog, write_basins(tmp_path / "basins.json"), at="2020-06-09T18:00", settings=SETTINGS
    )
    assert result.tables["cases"].depth_mm.tolist() == pytest.approx([10])


def test_generated_storms_add_analogs_only_from_earlier_parents(catalog):
    hyetograph_mm = np.zeros(36)
    hyetograph_mm[8:14] = np.multiply(GROWING_MM, 4)
    hyetograph_mm[20] = 5
    history_ends = pd.to_datetime(["2020-06-03", "2020-06-09", "2022-01-01"])
    generated = make_rain(hyetograph_mm[:, None, None] * np.ones((3, 1, 4, 5)))
    generated = generated.assign_coords(history_end=("member", history_ends))
    rain = make_rain(hyetograph_mm[8:14, None, None] * np.ones(SHAPE), "2021-01-01T01:00")
    result = find_analogs(catalog, BASIN, rain=rain, generated=generated, settings=SETTINGS)
    assert set(result.tables["analogs"].member) == {0, 1}
    assert "1 of 3 generated" in str(result)
    assert result.summary_table.set_index("arm")["50.8 mm"]["observed+generated"] == 0
    with pytest.raises(StormGenError, match="hours=48"):
        find_analogs(catalog, BASIN, generated=generated[:, :24])
    with pytest.raises(StormGenError, match="stress"):
        find_analogs(catalog, BASIN, generated=generated.assign_coords(stress_test=True))


def test_both_mappings_preserve_a_linear_gradient(catalog, tmp_path):
    write_forecast(tmp_path, pd.Timestamp("2020-08-01"), 0, [1])
    grid = Grid.from_rain(catalog.rain)
    (basin,) = locate_basins(BASIN, grid, open_nbm(tmp_path).grid)
    columns, rows = grid.locate_points(basin.lon, basin.lat, CRS.from_epsg(4326))
    gradient = 10 * basin.source_cells[0] + basin.source_cells[1]
    np.testing.assert_array_equal(
        basin.mappings["nearest"] @ gradient, 10 * rows.astype(int) + columns.astype(int)
    )
    assert basin.mappings["conservative"] @ gradient == pytest.approx(10 * rows + columns - 5.5, abs=1)
    assert basin.mappings["conservative"].sum(1) == pytest.approx(1)


def test_command_compares_with_the_latest_available_nbm_cycle(catalog, tmp_path, cli):
    onsets = find_analogs(catalog, BASIN, settings=SETTINGS).tables["cases"].onset[-5:].tolist()
    nbm_directory = tmp_path / "nbm"
    for onset in onsets[:2]:
        write_forecast(nbm_directory, onset, 0, [99, 99])  # Available one hour after the cutoff.
        write_forecast(nbm_directory, onset, 6, [30, 10])
        write_forecast(nbm_directory, onset, 12, [77, 77])
    write_forecast(nbm_directory, onsets[2], 6, [30, 10], delay_h=13)
    write_forecast(nbm_directory, onsets[3], 6, [10, 30])
    write_forecast(nbm_directory, onsets[4], 6, [30, 10, 31])
    output_directory = tmp_path / "out"
    paths = [
        "--basin",
        write_basins(tmp_path / "basins.json"),
        "--nbm",
        nbm_directory,
        "--out",
        output_directory,
    ]
    options = "--by name --thresholds 10,25.4,50.8 --analogs 8 --candidates 100"
    exit_code, _, stderr = cli("analogs", catalog.path, *paths, *options.split())
    assert (exit_code, stderr) == (0, "")

    cases = pd.read_csv(output_directory / "cases.csv").tail(5)
    assert cases.nbm_margin_h[:2].tolist() == [5, 5]
    for status, expected_word in zip(cases.nbm, ["used", "used", "cutoff", "rise", "disagree"], strict=True):
        assert expected_word in status
    agreement = pd.read_csv(output_directory / "agreement.csv").query("arm == 'observed'")
    assert set(agreement.basin) == {"'=1+1", "<b>$x^", "(pooled)"}
    assert set(agreement.threshold_mm) == {25.4, 50.8}
    assert agreement.query("threshold_mm == 25.4").nbm_difference.values == pytest.approx(
        (0.3**2 + 0.7**2) / 2
    )
    nbm_scores = pd.read_csv(output_directory / "brier_nbm_cases.csv").query(
        "arm == 'nbm' and threshold_mm == 50.8"
    )
    assert nbm_scores.brier.values == pytest.approx(0.01)
    assert pd.read_csv(output_directory / "sensitivity.csv").insensitive.all()
    html = (output_directory / "report.html").read_text()
    assert html.count("<img") == 3
    assert "<b>" not in html
    with xr.open_dataset(output_directory / "probabilities.nc") as cells:
        assert cells.weight.groupby("case").sum().values == pytest.approx(1)


def test_basins_have_equal_weight_and_duplicate_storms_do_not_narrow_intervals():
    def summarize_last_row(differences, basins, clusters):
        return summarize_scores(create_score_rows(differences, basins, clusters), "nbm_difference", 0).iloc[
            -1
        ]

    differences = np.random.default_rng(0).normal(0, 1, 40)
    original = summarize_last_row(differences, "a", range(40))
    expected_width = 2 * 1.96 * differences.std() / 40**0.5
    assert original.change_upper - original.change_lower == pytest.approx(expected_width, 0.1)
    duplicated = summarize_last_row(differences.repeat(5), "a", np.arange(40).repeat(5))
    assert duplicated.change_upper == pytest.approx(original.change_upper)
    assert summarize_last_row([1, 1, 1, 0], list("aaab"), range(4)).change == 0.5


def test_clusters_span_48_hours_from_their_first_onset():
    onsets = np.datetime64("2020-01-01T00") + np.array([50, 0, 47, 48, 96], "timedelta64[h]")
    assert assign_clusters(onsets).tolist() == [1, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("conservative_effect", "nearest_effect", "is_insensitive"),
    [(0.002, -0.002, True), (-0.02, -0.03, True), (-0.02, -0.05, False), (0.003, -0.001, False)],
)
def test_sensitivity_to_the_mapping(conservative_effect, nearest_effect, is_insensitive):
    conservative_rows = create_score_rows([conservative_effect] * 4, "a", range(4))
    nearest_rows = create_score_rows([nearest_effect] * 4, "a", range(4), "nearest")
    table = assess_sensitivity(pd.concat([conservative_rows, nearest_rows]), 0)
    assert table.insensitive.item() == is_insensitive


def test_settings_sort_thresholds_and_name_invalid_parameters():
    assert AnalogSettings([50.8, 10, 10]).thresholds_mm == (10, 50.8)
    with pytest.raises(StormGenError, match="`thresholds_mm` needs 1 to 20 positive depths"):
        AnalogSettings(thresholds_mm=[0, 10])
    with pytest.raises(StormGenError, match="`warp_hours` is 6; expected a value from 0 to 5"):
        AnalogSettings(warp_hours=6)
