"""Long time steps, warming, consistency across durations, annual maxima, filled gaps and degree grids."""

import numpy as np
import pandas as pd
import pytest
from frequency_records import create_cell_basin, create_dry_record, create_storm_record

from stormgen import (
    FrequencySettings,
    Grid,
    StormGenError,
    StormGenWarning,
    basin_rain,
    rainfall_frequency,
    scenarios,
)
from stormgen.frequency import box_outline
from stormgen.frequency.ddf import enforce_duration_consistency
from stormgen.rainfall import create_rain_array

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")

BASIN = create_cell_basin((1, 2, 2, 2))


def sum_to_steps(rain, step_hours):
    totals_mm = rain.values.reshape(-1, step_hours, *rain.shape[1:]).sum(1)
    return create_rain_array(totals_mm, rain.time.values[step_hours - 1 :: step_hours], Grid.from_rain(rain))


@pytest.mark.parametrize(("step_hours", "expected_factor"), [(3, 1.0057), (6, 1.0163), (24, 1.13)])
def test_long_steps_give_the_hourly_curve_times_the_fixed_interval_factor(step_hours, expected_factor):
    hourly, _ = create_storm_record()  # Each storm lies within one day.
    expected = rainfall_frequency(hourly, BASIN, 24)
    rain = sum_to_steps(hourly, step_hours)
    with pytest.warns(StormGenWarning, match="fixed-interval correction"):
        result = rainfall_frequency(rain, BASIN, 24)
    assert result.table.years[0] == pytest.approx(5)
    np.testing.assert_allclose(result.table.fixed_interval_factor, expected_factor, rtol=1e-4)
    np.testing.assert_allclose(result.table.depth_mm, expected_factor * expected.table.depth_mm, rtol=1e-3)
    assert abs(result.storms["first"][0] - expected.storms["first"][0]) < pd.Timedelta(hours=step_hours)
    uncorrected = rainfall_frequency(rain, BASIN, 24, FrequencySettings(interval_correction=False))
    np.testing.assert_allclose(uncorrected.table.depth_mm, expected.table.depth_mm, rtol=1e-3)
    with pytest.raises(StormGenError, match=f"multiples of {step_hours}"):
        rainfall_frequency(rain, BASIN, [24, 25])
    with pytest.raises(StormGenError, match="needs hourly rain"):
        scenarios(result)


def spread_daily_totals(rain, day_count=None):
    days = rain.values.reshape(-1, 4, *rain.shape[1:])[:day_count]
    days[:] = days.mean(1, keepdims=True)
    return rain


def test_evenly_spread_daily_totals_give_the_depths_of_a_daily_record():
    hourly, _ = create_storm_record()
    expected = rainfall_frequency(sum_to_steps(hourly, 24), BASIN, [24, 48]).table
    with pytest.warns(StormGenWarning, match="daily totals in 100% of the years"):
        actual = rainfall_frequency(spread_daily_totals(sum_to_steps(hourly, 6)), BASIN, [24, 48]).table
    np.testing.assert_allclose(actual.fixed_interval_factor, expected.fixed_interval_factor)
    np.testing.assert_allclose(actual.depth_mm, expected.depth_mm, rtol=1e-3)


def test_years_of_daily_totals_have_no_shorter_depths_although_their_storms_rank_last():
    rain = spread_daily_totals(sum_to_steps(create_storm_record()[0], 6), day_count=2 * 365)
    first_year = rain.time.dt.year.item(0)
    with pytest.raises(StormGenError, match=f"no 6-hour depth.*{first_year}-01-01/{first_year + 1}-12-31"):
        rainfall_frequency(rain, BASIN, 6)
    factor = rainfall_frequency(rain, BASIN, 24).table.fixed_interval_factor[0]
    assert factor == pytest.approx(0.4 * 1.13 + 0.6 * 1.01625)


def test_missing_day_is_not_interpolated():
    rain = sum_to_steps(create_dry_record(), 24)
    rain.values[100:103] = np.array([40, np.nan, 40])[:, None, None]
    storms = rainfall_frequency(rain, BASIN, 72, FrequencySettings(interval_correction=False)).storms
    assert storms[["depth_mm", "censored"]].round().values.tolist() == [[80, True]]


def test_warming_scales_depths_limits_and_scenarios_but_not_observations():
    rain, _ = create_storm_record()
    present = rainfall_frequency(rain, BASIN, 24, annual_maxima=True)
    settings = FrequencySettings(warming_c=2, percent_per_degree=10)
    warmer = rainfall_frequency(rain, BASIN, 24, settings, annual_maxima=True)
    columns = ["depth_mm", "lower_mm", "upper_mm"]
    np.testing.assert_allclose(warmer.table[columns], 1.21 * present.table[columns], rtol=2e-3)
    np.testing.assert_allclose(warmer.table.present_depth_mm, present.table.depth_mm, rtol=1e-5)
    np.testing.assert_allclose(warmer.annual_maxima.depth_mm, present.annual_maxima.depth_mm, rtol=1e-5)

    storms = scenarios(warmer, 100)
    assert storms.attrs["warming_c"] == 2
    totals_mm = basin_rain(storms, BASIN).sum("time").values.ravel()
    np.testing.assert_allclose(totals_mm, storms.basin_depth_mm, rtol=1e-3)


def test_annual_maxima_are_each_years_largest_basin_depth():
    rain, _ = create_storm_record()
    maxima = rainfall_frequency(rain, BASIN, 6, annual_maxima=True).annual_maxima
    totals_mm = pd.Series(rain.values[:, 1:3, 2:4].mean((1, 2)), rain.indexes["time"]).rolling(6).sum()
    expected_mm = totals_mm.groupby(totals_mm.index.year).max().nlargest(5)
    np.testing.assert_allclose(maxima.depth_mm, expected_mm, rtol=1e-3)
    np.testing.assert_allclose(maxima.return_period_years, 6 / np.arange(1, 6))


def test_partial_series_aep_is_the_poisson_probability():
    settings = FrequencySettings(series="partial", return_periods=[0.5, 2])
    table = rainfall_frequency(create_storm_record()[0], BASIN, 24, settings).table
    np.testing.assert_allclose(table.aep, [0.8647, 0.3935], atol=1e-4)


def test_crossing_curves_are_raised_until_depth_and_intensity_are_monotonic():
    depths_mm = np.array([10, 30, 28, np.nan, 60.0])
    table = pd.DataFrame({"basin": "", "return_period_years": 100, "duration_h": [1, 2, 6, 12, 24]})
    table = enforce_duration_consistency(
        table.assign(depth_mm=depths_mm, lower_mm=depths_mm / 2, upper_mm=2 * depths_mm)
    )
    np.testing.assert_array_equal(table.depth_mm, [15, 30, 30, np.nan, 60])
    np.testing.assert_array_equal(table.upper_mm, 2 * table.depth_mm)
    np.testing.assert_array_equal(table.duration_adjustment_mm, [5, 0, 2, np.nan, 0])


@pytest.mark.parametrize(
    ("gap", "expected_censored"),
    [
        (np.s_[1003:1006], True),
        (np.s_[1004, 1:3, 2:4], True),
        (np.s_[1010:1012], False),
        (np.s_[995:998], False),
    ],
)
def test_filled_gap_censors_a_storm_only_over_its_core(gap, expected_censored):
    rain = create_dry_record()
    rain.values[1000:1014] = np.array([1, 2, 4, 20, 60, 20, 4, 2, 1, *[0.1] * 5])[:, None, None]
    rain.values[gap] = np.nan
    storms = rainfall_frequency(rain, BASIN, 24).storms
    assert storms.censored.tolist() == [expected_censored]


def test_basin_keeps_its_ground_width_when_transposed_across_latitudes():
    grid = Grid(0.1 * np.arange(40) + 0.05, 53 + 0.5 * np.arange(15) + 0.25, "EPSG:4326")
    basin = box_outline([1.5, 53, 2.5, 53.5])
    times = pd.date_range("2001-01-01T01:00", "2006-01-01", freq="h")
    rain = create_rain_array(np.zeros((len(times), *grid.shape), np.float32), times, grid)
    # The same volume falls at the basin and at 60°N, where its cell is narrower.
    cell_widths = np.cos(np.radians(grid.y))
    rain.values[1000, 0, 20] = 100
    rain.values[2000, -1, 20] = 100 * cell_widths[0] / cell_widths[-1]
    result = rainfall_frequency(rain, basin, 1, FrequencySettings(restore=["all"]))
    np.testing.assert_allclose(result.storms.depth_mm, [10, 10], rtol=0.026)

    # Equal volumes over equal areas reach a depth equally often.
    (rates,) = result.weighted["", 1].reaching(np.array([5.0]))
    assert rates[0] == pytest.approx(rates[1], rel=0.1)
    storms = scenarios(result, 100)
    totals_mm = basin_rain(storms, basin).sum("time").values.ravel()
    np.testing.assert_allclose(totals_mm, storms.basin_depth_mm, rtol=1e-3, atol=1e-3)
