"""Transposition, the simple baselines, autoregressive nowcasts and STEPS."""

import sys

import numpy as np
import pytest
from showers import make_shower_catalog, make_showers

from stormgen import StormGenError, storm_table
from stormgen.catalog.cases import ContinuationCase, cases, continue_cases
from stormgen.rivals import all_dry, observed_sample, persistence, rolled, steps, steps_nowcast, transposition
from stormgen.rivals.placements import compute_window_sums


def get_source_index(catalog, member):
    """Return the catalog's time index of the first hour that `member` was copied from."""
    return catalog.rain.indexes["time"].get_loc(member.source_history_end.values[()]) + 1


def test_window_sums_match_slicing():
    values = np.random.default_rng(0).random((2, 7, 9))
    sums = compute_window_sums(values, (3, 5))
    assert sums.shape == (2, 5, 5)
    assert sums[1, 4, 2] == pytest.approx(values[1, 4:7, 2:7].sum())
    assert sums[0, 0, 0] == pytest.approx(values[0, :3, :5].sum())


def test_transposed_storm_is_training_rain_shifted_by_whole_cells(catalog, sample_cases):
    storms = continue_cases(transposition(catalog), sample_cases, 5, hours=12, told=("depth_mm",))
    np.testing.assert_allclose(storms.depth_mm, storms.asked_depth_mm, rtol=1e-5)
    assert (abs(np.log(storms.scale_factor)) < np.log(2)).all()
    assert storms.shift_y_cells.std() > 0

    record = make_showers()
    _, train_stop_index = catalog.runs("train")[-1]
    for member, case in zip(storms, np.repeat(sample_cases, 5), strict=True):
        start_index = get_source_index(catalog, member)
        assert start_index + 12 <= train_stop_index
        tile_rows, tile_columns = catalog.tiles[case.tile]
        row = tile_rows.start - int(member.shift_y_cells)
        column = tile_columns.start - int(member.shift_x_cells)
        observed = record[start_index : start_index + 12, row : row + 24, column : column + 24]
        np.testing.assert_allclose(member, observed * float(member.scale_factor), rtol=1e-5)


def test_unconditioned_transposition_follows_the_history_without_scaling(catalog):
    all_cases = cases(catalog, "validation", hours=2, stride=4)
    log_last_hour_means = np.log([case.history[-1].mean() for case in all_cases])

    def compute_correlation(**options):
        storms = continue_cases(transposition(catalog, **options), all_cases, 3, hours=2)
        assert (storms.scale_factor == 1).all()
        return np.corrcoef(log_last_hour_means, storms.depth_mm.values.reshape(-1, 3).mean(1))[0, 1]

    assert compute_correlation() > 0.8 > compute_correlation(use_history=False)


def test_scale_factor_is_capped_and_recorded(catalog, sample_cases):
    case = sample_cases[0]
    ((rain, metadata),) = transposition(catalog, max_factor=2)(case, 12, {"depth_mm": 5000}, 0, [0])
    assert metadata["scale_capped"]
    assert metadata["scale_factor"] == 2
    assert rain.max() <= 2 * make_showers().max()

    ((rain, metadata),) = transposition(catalog)(case, 12, {"depth_mm": 0}, 0, [0])
    assert not rain.any()
    assert not metadata["scale_capped"]


def test_transposition_avoids_uncovered_cells_and_gaps(tmp_path):
    values = make_showers()
    for missing_region in (np.s_[:, :2], np.s_[:, :, -3:], np.s_[40], np.s_[130, 10:12]):
        values[missing_region] = np.nan
    catalog = make_shower_catalog(tmp_path / "catalog", values)
    source = transposition(catalog, use_history=False)
    storms = continue_cases(source, cases(catalog, "validation", 12, limit=2), 30, hours=12)
    assert np.isfinite(storms).all()


def test_transposition_fills_the_tiles_of_another_catalog(catalog, tmp_path):
    other_catalog = make_shower_catalog(tmp_path / "other", tile=26)
    storms = continue_cases(
        transposition(catalog), cases(other_catalog, "validation", 6, limit=1), 2, hours=6
    )
    assert storms.shape == (2, 6, 26, 26)
    assert np.isnan(storms.shift_x_cells).all()


def test_persistence_repeats_the_last_hour_and_is_scaled_to_the_depth(sample_cases):
    case = sample_cases[0]
    unconditioned = continue_cases(persistence, [case], 1, hours=12)
    assert (unconditioned.values == case.history[-1]).all()
    conditioned = continue_cases(persistence, [case], 1, hours=12, told=("depth_mm",))
    assert conditioned.depth_mm.item() == pytest.approx(case.descriptors["depth_mm"], rel=1e-5)


def test_all_dry_has_no_rain(sample_cases):
    storms = continue_cases(all_dry, sample_cases, 2, hours=12)
    assert storms.shape == (8, 12, 24, 24)
    assert not storms.any()


def test_persistence_uses_the_last_valid_hour(catalog):
    case = ContinuationCase(catalog, "E1", "T1", 361, 2)
    assert np.isnan(case.history[-1]).all()
    assert (continue_cases(persistence, [case], 1, hours=2) == 0).all()


def test_observed_sample_is_unmodified_training_rain(catalog, sample_cases):
    storms = continue_cases(observed_sample(catalog), sample_cases, 3, hours=12, told=("depth_mm",))
    episodes = catalog.episodes.set_index("episode").loc[storm_table(storms).source_episode]
    assert (episodes.split == "train").all()
    assert len(np.unique(storms.depth_mm)) > 8
    record = make_showers()
    for member, tile in zip(storms, episodes.tile, strict=True):
        start_index = get_source_index(catalog, member)
        np.testing.assert_array_equal(member, record[start_index : start_index + 12, *catalog.tiles[tile]])


def test_rolled_nowcast_receives_its_own_output(sample_cases):
    calls = []

    def add_one_mm(history, hours, rng):
        calls.append((len(history), hours))
        return np.repeat(history[-1:] + 1, hours, axis=0)

    case = sample_cases[0]
    storms = continue_cases(rolled(add_one_mm), [case], 1, hours=8)
    assert calls == [(6, 3), (6, 3), (6, 2)]
    added_mm = (storms[0] - case.history[-1]).mean(["y", "x"])
    np.testing.assert_allclose(added_mm, [1, 1, 1, 2, 2, 2, 3, 3], rtol=1e-5)


@pytest.mark.parametrize(
    "invalid_nowcast",
    [lambda history, hours, rng: history[-1], lambda history, hours, rng: history[:hours] - 1],
    ids=["wrong shape", "negative depths"],
)
def test_invalid_nowcast_output_is_rejected(sample_cases, invalid_nowcast):
    with pytest.raises(StormGenError, match="must return"):
        continue_cases(rolled(invalid_nowcast), sample_cases, 1)


def test_missing_pysteps_is_reported_with_the_install_command(monkeypatch):
    submodule_names = [name for name in sys.modules if name.startswith("pysteps.")]
    for name in ["pysteps", *submodule_names]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(StormGenError, match=r"install \"\.\[steps\]"):
        steps()


@pytest.fixture
def nowcast():
    pytest.importorskip("pysteps", reason="needs the optional extra `steps`")
    return steps_nowcast()


def make_moving_storm():
    """Return six hours of one noisy storm that moves east at 8 cells an hour and ends at column 60."""
    y, x = np.mgrid[:64, :96]
    noise = np.random.default_rng(0).uniform(0.7, 1.3, x.shape)
    rain = noise * 9 * np.exp(-((y - 30) ** 2 + (x - 20) ** 2) / 60)
    rain = np.where(rain > 0.1, rain, 0)
    return np.stack([np.roll(rain, 8 * hour, axis=1) for hour in range(6)])


def test_steps_advects_rain_reproducibly_and_silently(nowcast, capsys):
    def run_nowcast(hours, seed):
        return nowcast(make_moving_storm(), hours, np.random.default_rng(seed))

    ensemble_mean = np.mean([run_nowcast(1, seed)[0] for seed in range(24)], axis=0)
    assert np.average(np.arange(96), weights=ensemble_mean.sum(0)) == pytest.approx(68, abs=4)
    assert ensemble_mean.sum() == pytest.approx(make_moving_storm()[-1].sum(), rel=0.3)
    forecast = run_nowcast(3, seed=0)
    np.testing.assert_array_equal(forecast, run_nowcast(3, seed=0))
    assert not np.array_equal(forecast, run_nowcast(3, seed=1))
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("region", "value"),
    [(np.s_[:5], 0), (np.s_[4], 0), (np.s_[4:], np.nan), (np.s_[:, :, 3:], 0), (np.s_[:, :9], np.nan)],
    ids=["onset", "dry hour", "missing hour", "rain at the edge", "no coverage"],
)
def test_steps_has_ensemble_spread_for_degenerate_histories(nowcast, region, value):
    history = make_moving_storm()
    history[:, 20:40, :3] += np.random.default_rng(0).uniform(0.2, 2, (6, 20, 3))
    history[region] = value
    first, second = (nowcast(history, 3, np.random.default_rng(seed)) for seed in (0, 1))
    assert np.isfinite(first).all()
    assert first.any()
    assert not np.array_equal(first, second)


def test_steps_handles_rain_that_is_advected_off_the_grid(nowcast, monkeypatch):
    excessive_velocity = (("y", "x"), np.full((64, 96), 200.0))
    monkeypatch.setattr(
        "pysteps.motion.lucaskanade.dense_lucaskanade",
        lambda dataset: dataset.assign(velocity_x=excessive_velocity, velocity_y=excessive_velocity),
    )
    assert steps_nowcast()(make_moving_storm(), 1, np.random.default_rng(0)).any()


def test_steps_is_dry_after_a_dry_hour_and_can_be_rolled(nowcast, sample_cases):
    assert not nowcast(np.zeros((6, 20, 30)), 2, np.random.default_rng(0)).any()
    for source in (steps(), rolled(nowcast)):
        storms = continue_cases(source, sample_cases[:1], 1, hours=6)
        assert np.isfinite(storms).all()
        assert storms.depth_mm > 0
