"""Scenarios contain the rain of their (storm, position) pairs, reproduce the curve, and can be routed."""

import numpy as np
import pytest
from frequency_records import create_cell_basin, create_dry_record, create_storm_record, get_hour_index

from stormgen import (
    FrequencySettings,
    StormGenError,
    basin_rain,
    flood_frequency,
    rainfall_frequency,
    route_flood,
)
from stormgen.extremes.rates import compute_exceedance_rates, compute_return_levels
from stormgen.flood import FloodModel, SubBasin, explain_missing_return_periods
from stormgen.frequency import WeightedStorms, return_levels, scenarios, simulated_storms
from stormgen.frequency.sampling import sample_pairs
from stormgen.storms.schema import NoRates, StormMethod, get_provenance, get_rate_status, get_season

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")

BASIN = create_cell_basin((1, 2, 1.5, 2))
FLOOD_MODEL = FloodModel(
    (SubBasin("a", 27, impervious=1, tc_h=2),),
    basin=create_cell_basin((1, 2, 1.5, 2), names=("a",)),
    step_minutes=60,
)


@pytest.fixture(scope="module")
def result():
    rain, _ = create_storm_record()
    return rainfall_frequency(rain, BASIN, [3, 24])


def test_two_thousand_pairs_reproduce_the_curve_of_a_million():
    rng = np.random.default_rng(0)
    depths_mm = (rng.lognormal(3, 0.6, (400, 1)) * rng.random((400, 2500)) ** 4).astype(np.float32)
    shares = rng.dirichlet(np.full(2500, 3))
    storms = WeightedStorms(depths_mm, rng.uniform(0.05, 0.15, 400), shares, np.arange(400).astype(str), 10)
    expected = return_levels(storms, FrequencySettings("sst"))
    pairs = sample_pairs(storms, 2000)
    target_rates = compute_exceedance_rates(expected.return_period_years)
    sampled_mm = compute_return_levels(
        pairs.depth_mm.to_numpy(), pairs.rate_per_year.to_numpy(), target_rates
    )
    np.testing.assert_allclose(sampled_mm, expected.depth_mm, rtol=0.005)
    assert pairs.rate_per_year.sum() == pytest.approx(storms.rate_per_year @ (depths_mm > 0.01) @ shares)


@pytest.mark.parametrize("hours", [3, 24])
def test_member_rain_matches_its_depth_coordinate(result, hours):
    storms = scenarios(result, 300, hours=hours)
    depths_mm = basin_rain(storms, BASIN).rolling(time=hours).sum().max("time")
    np.testing.assert_allclose(depths_mm, storms.basin_depth_mm, rtol=2e-3)
    row = result.table.query("duration_h == @hours and return_period_years == 10").iloc[0]
    nearest_member = abs(storms.return_period_years.values - 10).argmin()
    assert storms.basin_depth_mm[nearest_member] == pytest.approx(row.depth_mm, rel=0.02)
    assert storms.weight.sum() == pytest.approx(1)
    assert set(storms.parent.values) <= set(result.storms.storm)


def test_storm_sets_declare_their_provenance_and_rates():
    rain, _ = create_storm_record()
    settings = FrequencySettings("sst", exclude_months=[1, 2], realizations=1, simulated_years=10)
    seasonal_result = rainfall_frequency(rain.assign_attrs(product="radar"), BASIN, 24, settings)
    sampled = scenarios(seasonal_result, 100)
    simulated = simulated_storms(seasonal_result)
    for storms in (sampled, simulated):
        assert get_provenance(storms).method is StormMethod.TRANSPOSED
        assert get_provenance(storms).source == "radar"
        assert get_season(storms) == "seasonal: 1 Mar to 31 Dec"
    assert get_rate_status(sampled).observed_years == pytest.approx(5)
    assert get_rate_status(simulated) is NoRates.NOT_ESTIMATED


def test_scenario_file_gives_a_flood_curve_with_confidence_limits(result, tmp_path):
    floods = route_flood(scenarios(result, 300, out=tmp_path / "storms.nc"), FLOOD_MODEL)
    curve = flood_frequency(floods, [2, 10, 25])
    expected = flood_frequency(route_flood(scenarios(result, 5000), FLOOD_MODEL), [2, 10, 25])
    np.testing.assert_allclose(curve.peak_m3s, expected.peak_m3s, rtol=0.05)
    assert (curve.lower_m3s < curve.peak_m3s).all()
    assert (curve.peak_m3s < curve.upper_m3s).all()
    assert curve.observed_years[0] == pytest.approx(5)
    assert "rain_return_period_years" in floods.coords


def test_member_records_its_time_shift_and_antecedent_rain():
    rain = create_dry_record()
    basin = create_cell_basin((1, 2, 1, 1))
    onset_index = get_hour_index(rain, "2003-06-10T05:00")
    rain.values[onset_index - 72, 3, 5] = 7
    rain.values[onset_index : onset_index + 2, 3, 5] = [40, 10]
    storms = scenarios(rainfall_frequency(rain, basin))
    np.testing.assert_allclose(storms.basin_depth_mm, [7, 50], rtol=1e-3)
    np.testing.assert_allclose(storms.antecedent_mm, [0, 7], atol=0.01)
    np.testing.assert_allclose(storms.rate_per_year, 1 / 5 / 24)
    larger_storm = storms.isel(member=1)
    assert larger_storm.history_end == np.datetime64("2003-06-10T04:00")
    assert (larger_storm.shift_x_cells, larger_storm.shift_y_cells) == (-3, -2)
    np.testing.assert_allclose(basin_rain(larger_storm, basin)[:3], [40, 10, 0], rtol=2e-3)


def test_gap_in_the_largest_storm_stays_missing_and_prevents_flood_return_periods():
    rain, _ = create_storm_record()
    rain.values[340:352] = 60
    rain.values[343:348] = np.nan
    storms = scenarios(rainfall_frequency(rain, BASIN), 300)
    largest_storm = storms.isel(member=int(storms.basin_depth_mm.values.argmax()))
    assert largest_storm.censored
    assert largest_storm.isnull().any()
    reason = explain_missing_return_periods(route_flood(storms, FLOOD_MODEL))
    assert "rarer storms have missing rain" in str(reason)


def test_truncated_storms_prevent_flood_return_periods_but_a_season_does_not():
    def get_reason(hours, **settings):
        rain, _ = create_storm_record()
        storms = scenarios(rainfall_frequency(rain, BASIN, hours, FrequencySettings(**settings)), 100)
        return explain_missing_return_periods(route_flood(storms, FLOOD_MODEL))

    assert "more `hours`" in str(get_reason(2, duration_correction=False))
    assert get_reason(24, exclude_months=[1, 2]) is None


def test_unknown_duration_or_ambiguous_basin_is_refused(result):
    with pytest.raises(StormGenError, match=r"give one of \[3, 24\]"):
        scenarios(result, hours=6)
    rain, _ = create_storm_record()
    basins = create_cell_basin((0, 0, 1, 1), (1, 1, 1, 1), names=("a", "b"))
    with pytest.raises(StormGenError, match="cover one basin"):
        scenarios(rainfall_frequency(rain, basins))
