"""Return levels, tails and confidence limits of weighted storms, against known answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from frequency_records import SHAPE, create_cell_basin
from helpers import make_rain
from scipy import stats

from stormgen import StormGenError
from stormgen.frequency import FrequencySettings, WeightedStorms, return_levels, simulate_years, weigh_storms
from stormgen.frequency.realizations import summarize_realizations


def create_storms(depths_mm, years, year=None):
    """Return storms that each occur once in `years`, with equally likely positions."""
    depths_mm = np.asarray(depths_mm, np.float32).reshape(len(depths_mm), -1)
    storm_count, position_count = depths_mm.shape
    return WeightedStorms(
        depth_mm=depths_mm,
        rate_per_year=np.full(storm_count, 1 / years),
        position_share=np.full(position_count, 1 / position_count),
        parent=np.arange(storm_count).astype(str),
        years=years,
        year=np.arange(storm_count) % years if year is None else year,
        year_lengths=np.ones(years),
    )


def estimate_table(storms, *return_periods, method="sst", **options):
    return return_levels(storms, FrequencySettings(method, return_periods=return_periods, **options))


def draw_depths(storm_count=200, position_count=50):
    rng = np.random.default_rng(0)
    return rng.lognormal(3, 0.5, (storm_count, 1)) * rng.random((storm_count, position_count))


def test_depths_match_the_sorted_pairs():
    storms = create_storms(draw_depths(), 10)
    sorted_mm = np.sort(storms.depth_mm, None)[::-1]
    ranks = (-np.log(1 - 1 / np.array([2, 10, 100])) * 10 * 50).astype(int)
    np.testing.assert_array_equal(estimate_table(storms, 2, 10, 100).depth_mm, sorted_mm[ranks])


@pytest.mark.parametrize("counts", ["poisson", "observed"])
def test_exact_curve_is_the_limit_of_simulated_years(counts):
    storms = create_storms(draw_depths(), 10, np.repeat(np.arange(10), [1, 2, 2, 3, 4, 8, 10, 40, 60, 70]))
    simulated = simulate_years(storms, 60_000, counts=counts)
    table = estimate_table(storms, 2, 5, 25, counts=counts)
    np.testing.assert_allclose(table.depth_mm, simulated.depth_mm.quantile([0.5, 0.8, 0.96]), rtol=0.015)
    wettest_year = simulated.loc[simulated.depth_mm.idxmax()]
    assert storms.depth_mm[int(wettest_year.parent), wettest_year.position] == wettest_year.depth_mm
    if counts == "observed":  # The storms are concentrated in a few years, so the median year is drier.
        assert table.depth_mm[0] < 0.9 * estimate_table(storms, 2).depth_mm[0]


@pytest.mark.parametrize("options", [{}, {"tail": "pareto"}, {"resample": "years"}])
def test_children_neither_lengthen_the_record_nor_narrow_the_limits(options):
    parents = create_storms(draw_depths(), 10)
    parent_indices = np.repeat(np.arange(200), 30)
    children = replace(
        parents,
        depth_mm=parents.depth_mm[parent_indices],
        rate_per_year=parents.rate_per_year[parent_indices] / 30,
        parent=parents.parent[parent_indices],
        year=parents.year[parent_indices],
    )
    parent_table = estimate_table(parents, 10, 100, **options)
    child_table = estimate_table(children, 10, 100, **options)
    columns = ["depth_mm", "lower_mm", "upper_mm", "years", "storms", "storms_behind"]
    np.testing.assert_allclose(child_table[columns], parent_table[columns], rtol=1e-6)
    assert (child_table.years == 10).all()
    assert (child_table.storms == 200).all()


def test_98th_percentile_of_39_storms_a_year_recurs_every_15_months():
    depths_mm = np.arange(1, 3901)
    table = estimate_table(create_storms(depths_mm, 100), 15.4 / 12, series="partial")
    assert table.depth_mm[0] == pytest.approx(np.percentile(depths_mm, 98), abs=1.1)


def test_annual_and_partial_series_differ_only_at_short_return_periods():
    storms = create_storms(draw_depths(), 10)
    annual_mm = estimate_table(storms, 2, 100, series="annual").depth_mm
    partial_mm = estimate_table(storms, 2, 100, series="partial").depth_mm
    assert partial_mm[0] > 1.05 * annual_mm[0]
    assert partial_mm[1] == pytest.approx(annual_mm[1], rel=0.01)
    assert estimate_table(storms, 1 / np.log(2), series="partial").depth_mm[0] == annual_mm[0]


def test_depth_from_one_storm_is_reported_and_has_wide_limits():
    depths_mm = draw_depths()
    depths_mm[7] = np.linspace(100, 400, 50)
    table = estimate_table(create_storms(depths_mm, 10), 2, 100)
    assert (table.top_storm[1], table.top_storm_share[1], table.storms_behind[1]) == ("7", 1, 1)
    assert table.top_storm_share[0] < 0.2
    assert table.lower_mm[1] < 100
    assert table.upper_mm[1] > 400


def test_no_depth_exceeds_the_largest_transposed_depth():
    storms = create_storms(draw_depths(), 10)
    table = estimate_table(storms, 100, 1e4, 1e6)
    assert table.depth_mm[0] < table.depth_mm[1] == table.depth_mm[2] == storms.depth_mm.max()
    assert (table.largest_mm == storms.depth_mm.max()).all()


@pytest.mark.parametrize("shape", [-0.2, 0.0, 0.2])
@pytest.mark.parametrize(("fit", "tolerance_factor"), [("prior", 3), ("l-moments", 1)])
def test_tail_recovers_a_known_pareto_distribution(shape, fit, tolerance_factor):
    distribution = stats.genpareto(shape, 20, 15)
    storms = create_storms(distribution.isf((np.arange(900) + 0.5) / 900), 150)
    table = estimate_table(storms, 10, 100, method="pot", fit=fit)
    expected_mm = distribution.isf(-np.log([0.9, 0.99]) / 6)
    np.testing.assert_allclose(table.depth_mm, expected_mm, rtol=0.015 * tolerance_factor)
    assert table["shape"][0] == pytest.approx(shape, abs=0.01 * tolerance_factor)
    assert table.storms_behind[0] == 3 * 150
    assert table.exceedances_per_year[0] == 3


@pytest.mark.parametrize("drizzle_mm", [0.0, 0.2, 2.0])
def test_tail_is_not_fitted_to_drizzle(drizzle_mm):
    """Each year, 1.5 storms cover the basin and four more reach it only with their edges."""
    storm_depths_mm = stats.expon(0, 40).isf((np.arange(150) + 0.5) / 150)
    storms = create_storms([*storm_depths_mm, *np.linspace(0.5, 1, 400) * drizzle_mm], 100)
    # The prior has a heavier tail than the exponential distribution.
    assert estimate_table(storms, 100, method="pot").depth_mm[0] == pytest.approx(200, rel=0.12)
    row = estimate_table(storms, 100, method="pot", fit="l-moments").iloc[0]
    assert row.depth_mm == pytest.approx(40 * np.log(1.5 / -np.log(0.99)), rel=0.03)
    assert row.threshold_mm == pytest.approx(40 * 2 / 3, rel=0.05)
    assert row.exceedances_per_year < 1


def test_tail_is_refused_if_few_storms_exceed_drizzle():
    storms = create_storms([*np.linspace(0.1, 0.3, 50), 30, 35, 40, 50, 70, 90], 10)
    with pytest.raises(StormGenError, match="Only 5 storms exceed a threshold above drizzle"):
        estimate_table(storms, 100, method="pot")


def test_tail_matches_the_textbook_l_moment_fit():
    peaks_mm = np.sort(np.random.default_rng(1).gamma(2, 20, 60).astype(np.float32))
    excess_mm = peaks_mm[-18:] - peaks_mm[-19]
    second_l_moment = 2 * (excess_mm * np.arange(18) / 17).mean() - excess_mm.mean()
    row = estimate_table(create_storms(peaks_mm, 6), 100, method="pot", fit="l-moments").iloc[0]
    assert row.threshold_mm == peaks_mm[-19]
    assert row["shape"] == pytest.approx(2 - excess_mm.mean() / second_l_moment, abs=1e-4)


def test_prior_stabilizes_the_shape_fitted_to_fifteen_peaks():
    rng = np.random.default_rng(4)
    distribution = stats.genpareto(0.1, 20, 15)
    records = [create_storms(distribution.rvs(20, rng), 5) for _ in range(12)]
    true_mm = distribution.isf(-np.log(0.99) / 4)
    with_prior = pd.concat(estimate_table(storms, 100, method="pot", fit="prior") for storms in records)
    l_moments = pd.concat(estimate_table(storms, 100, method="pot", fit="l-moments") for storms in records)
    assert with_prior["shape"].between(-0.1, 0.35).all()
    assert not l_moments["shape"].between(-0.1, 0.35).all()
    prior_error = np.log(with_prior.depth_mm / true_mm).abs().max()
    assert prior_error < 0.7 * np.log(l_moments.depth_mm / true_mm).abs().max()
    assert with_prior.depth_mm.between(with_prior.lower_mm, with_prior.upper_mm, inclusive="neither").all()


def test_upper_limit_allows_for_a_much_larger_storm_than_many_similar_ones():
    row = estimate_table(create_storms(np.linspace(90, 100, 50), 5), 100).iloc[0]
    assert row.depth_mm == 100
    assert 150 < row.upper_mm < 300


def test_limits_cover_a_known_level_about_90_percent_of_the_time():
    rng = np.random.default_rng(2)
    true_mm = 30 * np.log(5 / -np.log(0.9))
    records = [create_storms(rng.exponential(30, rng.poisson(100)), 20) for _ in range(100)]
    table = pd.concat(estimate_table(storms, 10, method="pot") for storms in records)
    is_covered = (table.lower_mm < true_mm) & (true_mm < table.upper_mm)
    assert 80 <= is_covered.sum() <= 98


def test_too_few_years_or_storms_give_no_depth():
    with pytest.raises(StormGenError, match="need five"):
        estimate_table(create_storms(draw_depths(), 4), 10)
    with pytest.raises(StormGenError, match="a tail needs 10"):
        estimate_table(create_storms([5, 6, 7], 10), 10, method="pot")
    table = estimate_table(create_storms([6, 7], 10), 2, 20)
    assert table.loc[0, ["depth_mm", "lower_mm", "upper_mm"]].isna().all()
    assert (table.depth_mm[1], table.lower_mm[1]) == (7, 0)


def test_any_storm_set_with_rates_gives_a_curve_unless_it_has_stress_tests():
    values = np.zeros((3, 5, *SHAPE))
    values[:, 1:4, 2, 3] = [[10], [20], [30]]
    storms = make_rain(values)
    basin = create_cell_basin((0, 0, 1, 2))
    rates = {"parents": ["a", "a", "b"], "rate_per_year": [0.1, 0.1, 0.2], "years": 5}
    transposed = weigh_storms(storms, basin, 2, **rates)
    assert transposed.depth_mm.shape == (3, 20)
    table = estimate_table(transposed, 30, 60, series="partial")  # Each storm wets 2 of the 20 positions.
    np.testing.assert_allclose(table.depth_mm, [10, 30], rtol=1e-4)
    assert list(table.storms) == [2, 2]
    assert not weigh_storms(storms, basin, 2, transpose=False, **rates).depth_mm.any()
    with pytest.raises(StormGenError, match="stress tests"):
        weigh_storms(storms.assign_coords(stress_test=("member", [0, 1, 0])), basin, 2, **rates)


@pytest.mark.parametrize(
    ("options", "tail_rate"), [({}, None), ({"series": "partial"}, None), ({"tail": "pareto"}, 3)]
)
def test_realizations_scatter_around_the_exact_curve_within_its_limits(options, tail_rate):
    storms = create_storms(draw_depths(), 10)
    settings = FrequencySettings(return_periods=(2, 25), realizations=20, **options)
    exact = return_levels(storms, settings)
    simulated = summarize_realizations(storms, settings, tail_rate)
    np.testing.assert_allclose(simulated["simulated_mm"], exact.depth_mm, rtol=0.02)
    np.testing.assert_array_less(exact.lower_mm, simulated["simulated_low_mm"])
    np.testing.assert_array_less(simulated["simulated_low_mm"], exact.depth_mm)
    np.testing.assert_array_less(exact.depth_mm, simulated["simulated_high_mm"])
    np.testing.assert_array_less(simulated["simulated_high_mm"], exact.upper_mm)


@pytest.mark.parametrize("method", ["sst", "pot"])
def test_limits_from_ten_years_cover_the_100_year_depth(method):
    """Each storm is spatially uniform, so transposition cannot exceed the record's largest depth."""
    rng = np.random.default_rng(3)
    distribution = stats.genpareto(0.1, 20, 15)
    true_mm = distribution.isf(-np.log(0.99) / 4)
    records = [create_storms(distribution.rvs(rng.poisson(40), rng), 10) for _ in range(40)]
    table = pd.concat(estimate_table(storms, 100, method=method) for storms in records)
    is_covered = (table.lower_mm < true_mm) & (true_mm < table.upper_mm)
    assert is_covered.sum() >= 32
    assert (table.upper_mm < 6 * true_mm).all()
