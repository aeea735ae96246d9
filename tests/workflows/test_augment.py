"""`augment`: parents, rates, transposition and resumption."""

import inspect
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from showers import make_shower_catalog, make_showers

from stormgen import StormGenError, augment, open_catalog, open_rain, storm_table
from stormgen.catalog.cases import ContinuationCase
from stormgen.catalog.parents import allocate_children, list_parent_windows
from stormgen.storms.schema import (
    NoRates,
    OccurrenceRates,
    Provenance,
    Sampling,
    StormMethod,
    get_provenance,
    get_rate_status,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*training range")
OBSERVED_YEARS = 360 / 8766


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    return make_shower_catalog(tmp_path_factory.mktemp("showers") / "catalog")


def compute_window_depths(catalog, windows, hours):
    cases = (
        ContinuationCase(catalog, row.parent, row.tile, row.first_index, hours)
        for row in windows.itertuples()
    )
    return np.array([case.descriptors["depth_mm"] for case in cases])


def interrupt_after(storm_count):
    """Return a progress callback that raises KeyboardInterrupt once `storm_count` storms are complete."""

    def report_progress(done, total, note=""):
        if done == storm_count:
            raise KeyboardInterrupt

    return report_progress


@pytest.mark.parametrize("hours", [5, 24])
def test_rate_weighted_depths_sum_to_the_annual_rain_of_one_tile(catalog, hours):
    windows = list_parent_windows(catalog, hours, forecast=False)
    assert set(windows.parent) == set(catalog.episodes.episode)
    tile_totals_mm = [make_showers()[:, *tile].sum(0).mean() for tile in catalog.tiles.values()]
    expected_mm = np.mean(tile_totals_mm) / OBSERVED_YEARS
    # At 24 hours the last window is shifted back from the end of the record, and has a partial occurrence.
    annual_mm = windows.rate_per_year @ compute_window_depths(catalog, windows, hours)
    assert annual_mm == pytest.approx(expected_mm, rel=1e-4 if hours == 5 else 0.03)


def test_window_that_spans_two_episodes_is_divided_between_them(catalog):
    windows = list_parent_windows(catalog, 24, forecast=False).query("tile == 'T1' and first_index < 100")
    assert windows.first_index.tolist() == [10, 34, 58, 58, 82]
    np.testing.assert_allclose(windows.occurrences, [1, 1, 12 / 15, 3 / 15, 1])


def test_forecast_windows_start_after_the_onset_and_extend_past_the_rain(catalog):
    windows = list_parent_windows(catalog, 10, forecast=True)
    windows = windows.query("tile == 'T1' and 100 < first_index < 165")
    assert windows.first_index.tolist() == [121, 131, 141, 151]


@pytest.mark.parametrize("storm_count", [3, 16, 200])
def test_weights_are_unbiased_for_any_storm_count(catalog, storm_count):
    windows = list_parent_windows(catalog, 12, forecast=False)
    assert 3 < windows.parent.nunique() < 16 < len(windows) < 200
    windows["depth_mm"] = compute_window_depths(catalog, windows, 12)
    means_mm = []
    for seed in range(150):
        allocation = allocate_children(windows, storm_count, np.random.default_rng(seed))
        assert allocation.children.sum() == storm_count
        assert allocation.weight @ allocation.children == pytest.approx(1)
        assert storm_count == 3 or set(allocation.parent) == set(windows.parent)
        means_mm.append((allocation.weight * allocation.children) @ allocation.depth_mm)
    bias_mm = np.mean(means_mm) - np.average(windows.depth_mm, weights=windows.occurrences)
    assert abs(bias_mm) <= 3 * np.std(means_mm) / 150**0.5 + 1e-9


def test_transposed_storm_is_a_shifted_copy_of_its_parent(catalog):
    storms = augment(catalog, 60, method="sst")
    table = storm_table(storms)
    record = make_showers()
    tile_by_episode = catalog.episodes.set_index("episode").tile
    for rain, row in zip(storms.values, table.itertuples(), strict=True):
        start = catalog.rain.indexes["time"].get_loc(row.history_end) + 1
        rows, columns = catalog.tiles[tile_by_episode[row.parent]]
        top = rows.start - int(row.shift_y_cells)
        left = columns.start - int(row.shift_x_cells)
        np.testing.assert_array_equal(rain, record[start : start + 24, top : top + 24, left : left + 24])
    assert table.shift_x_cells.nunique() > 5
    assert not table.stress_test.any()
    assert table.weight.sum() == pytest.approx(1)
    assert storms.attrs["observed_years"] == pytest.approx(OBSERVED_YEARS)
    expected_rates = list_parent_windows(catalog, 24, forecast=False).groupby("parent").rate_per_year.sum()
    pd.testing.assert_series_equal(table.groupby("parent").rate_per_year.sum(), expected_rates)


def test_set_declares_its_provenance_and_rates(catalog, tmp_path):
    storms = augment(catalog, 5, method="sst", out=tmp_path / "set.nc")
    product = catalog.rain.attrs["product"]
    expected = Provenance(StormMethod.TRANSPOSED, source=product, sampling=Sampling.WINDOWS)
    assert get_provenance(storms) == expected
    assert get_rate_status(storms) == OccurrenceRates(pytest.approx(OBSERVED_YEARS), has_tile_rates=True)


@pytest.mark.parametrize(("use", "excluded_tile_fraction"), [("tile", 1 / 2), ("no", 1)])
def test_excluded_episodes_and_gaps_appear_in_no_storm(use, excluded_tile_fraction, tmp_path):
    depths_mm = make_showers()
    depths_mm[50] = np.nan
    catalog_path = make_shower_catalog(tmp_path / "catalog", depths_mm).path
    episodes = pd.read_csv(catalog_path / "episodes.csv", dtype=str)
    episodes.loc[episodes.episode == "E0001", "use"] = use
    episodes.to_csv(catalog_path / "episodes.csv", index=False)
    storms = augment(catalog_path, 60, method="sst", hours=8)
    assert "E0001" not in storms.parent
    assert np.isfinite(storms).all()
    assert storms.attrs["observed_years"] == pytest.approx((359 - 40 * excluded_tile_fraction) / 8766)
    if use == "tile":  # The other tile's episode remains in the short run before the gap.
        with pytest.raises(StormGenError, match="shorter than 72 hours"):
            augment(catalog_path, 5, method="sst", hours=72)
    else:
        assert np.isfinite(augment(catalog_path, 5, method="sst", hours=72)).all()


def test_catalog_of_selected_storms_gives_weights_but_no_rates(tmp_path):
    storms = augment(make_shower_catalog(tmp_path / "catalog", selected=1), 5, method="sst")
    assert np.isnan(storms.rate_per_year).all()
    assert get_rate_status(storms) is NoRates.NOT_ESTIMATED
    assert float(storms.weight.sum()) == pytest.approx(1)


def test_parents_can_be_restricted_to_one_split(catalog):
    storms = augment(catalog, 20, method="sst", split="train")
    assert set(storms.parent.values) == set(catalog.episodes.query("split == 'train'").episode)
    assert (storms.history_end + np.timedelta64(24, "h") <= catalog.periods["train"][1]).all()


@pytest.mark.parametrize(("method", "name"), [("sst", "set.zarr"), ("generated", "set.nc")])
def test_interrupted_run_resumes_to_the_same_set(catalog, tmp_path, method, name):
    out = tmp_path / name
    options = {"method": method, "hours": 4, "split": "test"}
    with pytest.raises(KeyboardInterrupt):
        augment(catalog, 20, out=out, progress=interrupt_after(7), **options)
    assert [path.name for path in tmp_path.iterdir()] == [f"{name}.resume"]
    with pytest.raises(StormGenError, match="unfinished run"):
        augment(catalog, 20, out=out, seed=1, **options)

    reported_counts = []
    resumed = augment(catalog, 20, out=out, progress=lambda done, *_: reported_counts.append(done), **options)
    assert reported_counts[0] == 8
    assert list(tmp_path.iterdir()) == [out]
    expected = augment(catalog, 20, **options)
    np.testing.assert_array_equal(resumed, expected)
    assert get_provenance(resumed) == get_provenance(expected)
    pd.testing.assert_frame_equal(
        storm_table(resumed),
        storm_table(expected),
        check_like=True,
        check_dtype=False,
        check_index_type=False,
    )


def test_killed_transposition_resumes_and_does_not_import_torch(catalog, tmp_path, cli):
    out = tmp_path / "set.nc"
    script = (
        "import os, sys, stormgen\n"
        "def exit_after_five(done, *_):\n"
        "    if done == 5:\n"
        "        os._exit(10 if 'torch' in sys.modules else 9)\n"
        "stormgen.augment(sys.argv[1], 12, method='sst', out=sys.argv[2], progress=exit_after_five)"
    )
    assert subprocess.run([sys.executable, "-c", script, catalog.path, out]).returncode == 9
    assert not out.exists()
    exit_code, stdout, _ = cli("augment", catalog.path, "--storms", 12, "--method", "sst", "--out", out)
    assert exit_code == 0
    assert "12 storms of 24 hours" in stdout
    assert list(tmp_path.iterdir()) == [out]
    xr.testing.assert_equal(open_rain(out).variable, augment(catalog, 12, method="sst").variable)


def test_signature_can_be_inspected():
    assert "model" in inspect.signature(augment).parameters


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--storms", 0], "--storms is 0"),
        (["--method", "magic"], "generated or sst"),
        (["--split", "all"], "no split"),
        (["--model", "a.safetensors"], "uses no model"),
        (["--out", "set.csv"], ".nc or .zarr"),
        (["--out", "catalog/rain.nc", "--overwrite"], "replace the input"),
        (["--out", "notes.nc"], "cannot be used"),
    ],
)
def test_invalid_requests_modify_no_files(catalog, tmp_path, monkeypatch, cli, options, message):
    def list_file_sizes():
        return {path: path.stat().st_size for path in tmp_path.rglob("*")}

    shutil.copytree(catalog.path, tmp_path / "catalog")
    (tmp_path / "notes.nc.resume").write_text("A user's text file, which is not a checkpoint. " * 9)
    monkeypatch.chdir(tmp_path)
    expected_sizes = list_file_sizes()
    exit_code, _, stderr = cli(
        "augment", "catalog", "--storms", 3, "--method", "sst", "--out", "set.nc", *options
    )
    assert exit_code == 1
    assert message in stderr
    assert stderr.count("\n") == 1
    assert list_file_sizes() == expected_sizes
    assert len(open_catalog("catalog").episodes)


def test_tile_that_fills_the_grid_cannot_be_transposed(tmp_path):
    with pytest.raises(StormGenError, match="fills its whole grid, so storms cannot be transposed"):
        augment(make_shower_catalog(tmp_path / "catalog", tile=64), 5, method="sst")


def test_each_window_asks_the_model_for_its_first_members_with_its_own_seed(catalog, monkeypatch):
    requests = []

    def record_request(case, hours, descriptors, seed, member_numbers):
        requests.append((seed, list(member_numbers)))
        return ((np.zeros((hours, *case.history.shape[1:]), np.float32), {}) for _ in member_numbers)

    monkeypatch.setattr("stormgen.generation.source.model_source", lambda model: record_request)
    augment(catalog, 30, hours=3)
    seeds, member_numbers = zip(*requests, strict=True)
    assert len(set(seeds)) == len(seeds) > 1
    assert all(numbers == list(range(len(numbers))) for numbers in member_numbers)
