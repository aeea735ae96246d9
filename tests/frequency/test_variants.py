"""The generated method: its fitted tail, and the variants that carry it into scenarios and floods."""

from dataclasses import replace

import numpy as np
import pytest
from frequency_records import create_cell_basin, create_storm_record
from scipy import stats

from stormgen import (
    FrequencySettings,
    StormGenWarning,
    basin_rain,
    flood_frequency,
    generated_frequency,
    rainfall_frequency,
    route_flood,
    scenarios,
)
from stormgen.extremes.rates import compute_exceedance_rates, compute_return_levels
from stormgen.flood import FloodModel, SubBasin
from stormgen.frequency import WeightedStorms, return_levels, simulated_storms
from stormgen.frequency.realizations import summarize_realizations
from stormgen.frequency.sampling import sample_pairs
from stormgen.frequency.variants import MAX_INTENSITY_FACTOR, fit_variants

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")

BASIN = create_cell_basin((1, 2, 2, 2))
SETTINGS = FrequencySettings(return_periods=(2, 10, 100, 500))
TARGET_RATES = compute_exceedance_rates(SETTINGS.return_periods)


def create_storms(depths_mm, years=5):
    storm_count, position_count = np.shape(depths_mm)
    return WeightedStorms(
        depth_mm=np.array(depths_mm, np.float32),
        rate_per_year=np.full(storm_count, 1 / years),
        position_share=np.full(position_count, 1 / position_count),
        parent=np.arange(storm_count).astype(str),
        years=years,
    )


def draw_storms(seed, years=5, position_count=20):
    """Return 20 storms a year, with lognormal magnitudes and smaller lognormal variation in space."""
    rng = np.random.default_rng(seed)
    magnitudes_mm = rng.lognormal(3, 0.55, (20 * years, 1))
    return create_storms(magnitudes_mm * rng.lognormal(0, 0.2, (20 * years, position_count)), years)


@pytest.fixture(scope="module")
def record():
    return create_storm_record(every=400)[0]


@pytest.fixture(scope="module")
def result(record):
    return rainfall_frequency(record, BASIN, [1, 6], replace(SETTINGS, warming_c=2, realizations=1))


def test_short_records_have_less_error_than_transposition():
    true_mm = stats.lognorm(np.hypot(0.55, 0.2), scale=np.exp(3)).isf(TARGET_RATES[-1] / 20)
    rows = [return_levels(draw_storms(seed), SETTINGS).iloc[-1] for seed in range(10)]
    errors, sst_errors = np.log([[row.depth_mm, row.sst_depth_mm] for row in rows] / true_mm).T
    assert np.sqrt(np.mean(errors**2)) < 0.7 * np.sqrt(np.mean(sst_errors**2))
    assert sum(row.lower_mm < true_mm < row.upper_mm for row in rows) >= 8


def test_shape_prior_rises_with_duration_up_to_six_hours():
    storms = draw_storms(0, years=20)  # Long enough for the effective sample size to set the threshold.
    shapes = [
        return_levels(replace(storms, duration_h=duration_h), SETTINGS)["shape"][0]
        for duration_h in (1, 2, 6, 72, None)
    ]
    # The prior's weight is 0.8 at an effective sample of 25 storms.
    expected_differences = 0.8 * (0.13 - 0.05) * np.array([np.log(2) / np.log(6), 1, 1, 1])
    np.testing.assert_allclose(np.subtract(shapes[1:], shapes[0]), expected_differences, rtol=0.02)


def test_variants_use_the_tail_of_their_duration(result):
    storms = result.weighted["", 1]
    assert storms.duration_h == 1
    expected_shape = result.table.query("duration_h == 1")["shape"].iloc[0]
    assert fit_variants(storms, SETTINGS).tail.shape[0] == pytest.approx(expected_shape)


def test_one_position_has_no_ceiling():
    table = return_levels(draw_storms(0, position_count=1), SETTINGS)
    assert (table.sst_depth_mm[1:] == table.largest_mm[1:]).all()
    assert (np.diff(table.depth_mm) > 10).all()
    assert table.depth_mm.iloc[-1] > table.largest_mm[0]


def test_tail_preserves_the_mean_excess_and_leaves_frequent_depths_unchanged():
    storms = draw_storms(1, years=40)
    table = return_levels(storms, replace(SETTINGS, return_periods=(1.2, 100)))
    frequent = table.iloc[0]
    assert frequent.depth_mm == frequent.sst_depth_mm < frequent.threshold_mm
    excess_mm = storms.depth_mm[storms.depth_mm > frequent.threshold_mm] - frequent.threshold_mm
    assert frequent.scale_mm / (1 - frequent["shape"]) == pytest.approx(excess_mm.mean(), rel=0.02)


@pytest.mark.parametrize("depths_mm", [[[50]], [[50]] * 40, [[10, 40]], [[5], [20], [80]], [[0, 9]] * 99])
def test_degenerate_records_give_ordered_depths_and_scenarios(depths_mm):
    storms = create_storms(depths_mm)
    settings = FrequencySettings(return_periods=(50, 500))
    table = return_levels(storms, settings)
    assert ((table.lower_mm <= table.depth_mm) & (table.depth_mm <= table.upper_mm)).all()
    assert table.depth_mm.is_monotonic_increasing
    pairs = sample_pairs(storms, 100, variants=fit_variants(storms, settings))
    assert (pairs.depth_mm > 0).all()


def test_variants_share_their_parents_rate_and_reproduce_the_curve():
    storms = draw_storms(2)
    variants = fit_variants(storms, SETTINGS)
    pairs = sample_pairs(storms, 10_000, variants=variants)
    sampled_mm = compute_return_levels(pairs.depth_mm.values, pairs.rate_per_year.values, TARGET_RATES)
    np.testing.assert_allclose(sampled_mm, return_levels(storms, SETTINGS).depth_mm, rtol=0.005)
    assert pairs.intensity_factor.min() < 1 < pairs.intensity_factor.max() <= MAX_INTENSITY_FACTOR
    largest_storm = storms.depth_mm.mean(1).argmax()
    assert pairs.rate_per_year[pairs.storm == largest_storm].sum() == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize("series", ["annual", "partial"])
def test_simulated_years_follow_the_curve(series):
    storms = draw_storms(3, position_count=1)
    settings = replace(
        SETTINGS, return_periods=(10, 100), series=series, realizations=1, simulated_years=30_000
    )
    simulated_mm = summarize_realizations(storms, settings, None)["simulated_mm"]
    np.testing.assert_allclose(simulated_mm, return_levels(storms, settings).depth_mm, rtol=0.04)


def test_scenario_rain_includes_the_intensity_and_warming_factors(result):
    for storms in (scenarios(result, 100), simulated_storms(result, 20)):
        np.testing.assert_allclose(basin_rain(storms, BASIN).sum("time"), storms.basin_depth_mm, rtol=1e-3)
        assert ((storms.origin == "generated") == (storms.intensity_factor != 1)).all()
        assert storms.basin_depth_mm.max() > result.table.largest_mm.max()


def test_floods_inherit_the_tail_and_its_confidence_limits(result):
    model = FloodModel((SubBasin("basin", 36, impervious=1, tc_h=12, storage_h=48),), step_minutes=60)
    floods = route_flood(basin_rain(scenarios(result, 500), BASIN), model)
    curve = flood_frequency(floods, [100])
    rain = result.table.query("duration_h == 6 and return_period_years == 100").iloc[0]
    # The basin is impervious and slow, so its peak flow is proportional to the storm's depth.
    flow_per_mm = float((floods.peak_m3s / floods.basin_depth_mm).median())
    assert curve.peak_m3s[0] == pytest.approx(flow_per_mm * rain.depth_mm, rel=0.03)
    assert curve.lower_m3s[0] < 1.03 * flow_per_mm * rain.lower_mm
    assert curve.upper_m3s[0] > 0.97 * flow_per_mm * rain.upper_mm


def test_outlying_storm_is_reported(record):
    rain = record.copy(deep=True)
    rain.values[100:106] *= 40
    with pytest.warns(StormGenWarning, match="below those of method='sst'"):
        rainfall_frequency(rain, BASIN, 6)


def test_earlier_arguments_are_accepted_with_a_warning(record, result):
    with pytest.warns(StormGenWarning, match="`model` and `children` are ignored"):
        actual = generated_frequency(record, BASIN, 6, replace(SETTINGS, method="sst"), model="absent")
    np.testing.assert_allclose(actual.table.depth_mm, result.table.present_depth_mm[4:], rtol=1e-4)
