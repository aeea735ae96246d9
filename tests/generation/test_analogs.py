"""Analog resampling, on synthetic storms whose grid and cell totals are known."""

import copy

import numpy as np
import pandas as pd
import pytest

from stormgen import build_catalog, load_model, train
from stormgen.catalog import EpisodeRule
from stormgen.generation.controls import Controls
from stormgen.generation.fast.analogs import PERTURBATION_LOG_STD, AnalogLibrary, select_libraries
from stormgen.generation.fast.climatology_fit import build_analog_libraries
from stormgen.generation.fast.hourly_statistics import MEAN
from stormgen.generation.fast.overlap import OVERLAP, compute_curves_with_overlap
from stormgen.generation.fast.series_sampler import SeriesSampler
from stormgen.generation.preset import GenerationRequest
from stormgen.generation.training_data import RainBlock
from stormgen.rainfall import Grid, create_rain_array
from stormgen.rainfall.grid import create_equal_area_crs

SHAPE = (8, 12)
STORM_HOURS = 6
STORM_INTERVAL_H = 50


def make_rain_bands(hours, speed_cells):
    """Return identical storms: two columns of 4 and 8 mm/h that move `speed_cells` per hour.

    The first starts at hour 10, and each has a grid mean of 1 mm per hour.
    """
    rain = np.zeros((hours, *SHAPE), "f4")
    for hour in range(STORM_HOURS):
        column = speed_cells * hour
        rain[10 + hour :: STORM_INTERVAL_H, :, column : column + 2] = 4, 8
    return rain


def adapt_model(fields, directory, parent="shipped"):
    times = pd.date_range("2001-01-01 01:00", periods=len(fields), freq="h")
    grid = Grid.create_centred(SHAPE, 3, create_equal_area_crs(-95, 40))
    rain = create_rain_array(fields, times, grid, product="bands")
    catalog = build_catalog(rain, directory / "catalog", rule=EpisodeRule(min_hours=1))
    catalog.rain.load()
    return train(catalog, directory / "model.safetensors", minutes=0.002, start_from=parent)


def draw_curves(generator, libraries, history, hours, count=300, controls=None, extreme=False):
    request = GenerationRequest(history, hours, controls or Controls(), extreme)
    sampler = SeriesSampler(generator.climatology, request, libraries)
    rng = np.random.default_rng(0)
    return np.array([sampler.draw_series(rng)[0] for _ in range(count)])


@pytest.fixture(scope="module")
def shipped():
    return load_model().generator


@pytest.fixture(scope="module")
def libraries():
    return build_analog_libraries([RainBlock(make_rain_bands(1500, 2).astype("f2"))])


def test_continuations_hold_exactly_the_remainder_of_the_storm(shipped, libraries):
    history = make_rain_bands(12, 2)[-6:]  # It ends two hours into a storm.
    means_mm = draw_curves(shipped, libraries, history, 24)[..., MEAN]
    assert (means_mm[:, :4] > 0).all()
    assert not means_mm[:, 4:].any()
    assert means_mm.sum(1).mean() == pytest.approx(4, rel=0.03)
    assert 0.5 * PERTURBATION_LOG_STD < np.log(means_mm.sum(1)).std() < PERTURBATION_LOG_STD


def test_missing_history_starts_a_complete_storm(shipped, libraries):
    means_mm = draw_curves(shipped, libraries, np.full((6, *SHAPE), np.nan, "f4"), 24)[..., MEAN]
    assert (means_mm[:, :STORM_HOURS] > 0).all()
    assert means_mm.sum(1).mean() == pytest.approx(STORM_HOURS, rel=0.03)


def test_dry_spells_end_at_the_records_rate_across_its_gaps(shipped):
    blocks = [RainBlock(part.astype("f2")) for part in np.array_split(make_rain_bands(3000, 2), 26)]
    curves = draw_curves(shipped, build_analog_libraries(blocks), np.zeros((6, *SHAPE), "f4"), 96)
    assert curves[..., MEAN].mean() == pytest.approx(STORM_HOURS / STORM_INTERVAL_H, rel=0.15)


def test_heavier_history_decays_to_its_analog(shipped, libraries):
    history = 1.5 * make_rain_bands(12, 2)[-6:]
    means_mm = draw_curves(shipped, libraries, history, 4)[..., MEAN].mean(0)
    np.testing.assert_allclose(means_mm, 1 + 0.5 * np.exp(-np.arange(1, 5) / 2), rtol=0.03)


@pytest.mark.parametrize(
    ("shape", "options"), [(SHAPE, {"controls": Controls(20)}), (SHAPE, {"extreme": True}), ((30, 40), {})]
)
def test_analogs_are_unused_with_controls_extremes_or_other_grid_sizes(shipped, libraries, shape, options):
    history = np.ones((6, *shape), "f4")
    with_analogs = draw_curves(shipped, libraries, history, 24, count=2, **options)
    without_analogs = draw_curves(shipped, (), history, 24, count=2, **options)
    np.testing.assert_array_equal(with_analogs, without_analogs)


def test_grid_between_two_library_sizes_draws_from_both():
    libraries = [AnalogLibrary(side_cells, np.empty((0, 5))) for side_cells in (8, 16, 32)]
    selected = select_libraries(libraries, 16 * 2**0.25)
    probabilities = {library.side_cells: probability for library, probability in selected}
    assert probabilities == pytest.approx({16: 0.75, 32: 0.25})


def test_overlap_is_the_correlation_with_earlier_rain_over_valid_cells():
    moving = make_rain_bands(12, 2)[10:]
    # For disjoint bands the covariance is minus the product of the means, 1 mm each, and the variance is
    # 80 / 12 - 1.
    np.testing.assert_allclose(compute_curves_with_overlap(moving)[:, OVERLAP], [np.nan, -3 / 17], atol=1e-6)
    stationary = make_rain_bands(12, 0)[10:]
    stationary[1, 3] = np.nan
    assert compute_curves_with_overlap(stationary)[1, OVERLAP] == pytest.approx(1)


@pytest.mark.parametrize("speed_cells", [0, 2])
def test_cell_totals_have_the_spread_of_stationary_or_moving_bands(shipped, speed_cells):
    """Both have the same mean, wet area and peak, but their totals' standard deviations are 14.3 and 2 mm."""
    rain = make_rain_bands(1500, speed_cells)
    generator = copy.copy(shipped)
    generator.analogs = build_analog_libraries([RainBlock(rain.astype("f2"))])
    sampler = generator.create_sampler(GenerationRequest(rain[5:11], 6, Controls()))
    totals_mm = [rain[10] + sampler(np.random.default_rng(seed)).sum(0) for seed in range(12)]
    assert np.mean([total.std() for total in totals_mm]) == pytest.approx(rain[10:16].sum(0).std(), abs=3)


@pytest.mark.filterwarnings("ignore:invalid value")  # Identical storms have statistics with zero variance.
def test_only_a_long_record_stores_analogs_in_the_model_file(tmp_path, monkeypatch):
    # The analogs do not depend on the network, whose validation takes seconds.
    monkeypatch.setattr(
        "stormgen.generation.fast.objective.FastObjective.compute_validation_score", lambda *args: 0.0
    )
    model = adapt_model(make_rain_bands(6000, 2), tmp_path)
    stored_curves = load_model(tmp_path / "model.safetensors").generator.analogs[-1].curves
    np.testing.assert_array_equal(stored_curves, model.generator.analogs[-1].curves)
    stored_hours = np.isfinite(stored_curves[:, MEAN]).sum()
    assert stored_hours == model.training[-1]["catalogs"][0]["training_hours"] < 0.7 * 6000

    (tmp_path / "short").mkdir()
    short_record_model = adapt_model(make_rain_bands(1080, 2), tmp_path / "short", parent=model)
    assert "analogs" not in short_record_model.generator.get_settings()
