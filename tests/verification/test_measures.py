"""Each measure against a known answer, or against the `scores` package."""

import numpy as np
import pytest
import xarray as xr
from helpers import make_grid

from stormgen.rainfall.record import HOUR
from stormgen.rainfall.rolling import compute_max_rolling_total
from stormgen.verification.bootstrap import Bootstrap, assign_time_blocks, assign_weather_clusters
from stormgen.verification.ensembles import (
    FSS_THRESHOLD_MM,
    compute_crps,
    compute_exceedance_fractions,
    compute_fss_terms,
    compute_rank_histogram,
)
from stormgen.verification.example import find_medoid
from stormgen.verification.storm_metrics import StormAnalyzer, compute_square_means

START_TIME = np.datetime64("2020-06-01T00:00", "ns")


def make_equal_weights(member_count):
    return np.full(member_count, 1 / member_count)


def measure_storm(fields, **grid_options):
    analyzer = StormAnalyzer(make_grid(fields.shape[1:], **grid_options), hours=len(fields))
    return analyzer.measure_storm(fields.astype(np.float32))


def test_crps_matches_the_scores_package():
    reference_crps = pytest.importorskip("scores.probability").crps_for_ensemble
    rain = np.random.default_rng(0).gamma(0.3, 3, (8, 50)).round(1)
    members = xr.DataArray(rain[1:], dims=("member", "cell"))
    observed = xr.DataArray(rain[0], dims="cell")
    crps_forms = compute_crps(members.values, observed.values, make_equal_weights(7))
    for actual, method in zip(crps_forms, ("ecdf", "fair"), strict=True):
        expected = reference_crps(members, observed, "member", method=method, preserve_dims="cell")
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_weighted_crps_counts_a_double_weight_as_two_members():
    rain = np.random.default_rng(1).gamma(1, 2, (4, 30))
    weighted, _ = compute_crps(rain[:3], rain[3], np.array([0.5, 0.25, 0.25]))
    duplicated, _ = compute_crps(rain[[0, 0, 1, 2]], rain[3], make_equal_weights(4))
    np.testing.assert_allclose(weighted, duplicated)


@pytest.mark.parametrize(
    "weights", [make_equal_weights(2), make_equal_weights(16), np.array([0.6, 0.3, 0.1])]
)
def test_fair_crps_is_independent_of_ensemble_size_and_weights(weights):
    samples = np.random.default_rng(2).normal(size=(len(weights) + 1, 50_000))
    _, fair_crps = compute_crps(samples[1:], samples[0], weights)
    assert fair_crps.mean() == pytest.approx(np.pi**-0.5, abs=0.01)


@pytest.mark.parametrize("member_count", [4, 8, 30])
def test_calibrated_ensemble_with_ties_has_a_flat_rank_histogram(member_count):
    samples = np.random.default_rng(3).normal(size=(member_count + 1, 20_000)).clip(0)
    histogram = compute_rank_histogram(samples[1:], samples[0], make_equal_weights(member_count)).mean(0)
    np.testing.assert_allclose(histogram, 0.1, atol=0.006)


def test_rank_histogram_of_outlying_and_missing_observations():
    histograms = compute_rank_histogram(np.ones((9, 3)), np.array([0, 5, np.nan]), make_equal_weights(9))
    np.testing.assert_allclose(histograms[:2], np.eye(10)[[0, 9]], atol=1e-12)
    assert np.isnan(histograms[2]).all()


def test_fractions_skill_score_matches_the_scores_package():
    reference_fss = pytest.importorskip("scores.spatial").fss_2d_single_field
    rain = np.zeros((2, 1, 30, 41), np.float32)
    rain[..., 6:-6, 6:-6] = np.random.default_rng(4).gamma(0.3, 3, (2, 1, 18, 29))
    forecast, observed = rain
    ((numerator, denominator),) = compute_fss_terms(
        compute_exceedance_fractions(forecast, 5), compute_exceedance_fractions(observed, 5)
    )
    expected = reference_fss(forecast[0], observed[0], event_threshold=FSS_THRESHOLD_MM, window_size=(5, 5))
    assert numerator / denominator == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("wavelength_cells", "band"), [(3, "power_2_4"), (11, "power_8_16")])
def test_variance_of_a_sine_wave_falls_in_its_band(wavelength_cells, band):
    root_rain = 2 + np.sin(2 * np.pi * np.arange(132) / wavelength_cells) * np.ones((2, 50, 1))
    metrics = measure_storm(root_rain**2)
    assert metrics[band] == pytest.approx(0.5, rel=0.02)
    assert metrics["spectrum"].sum() == pytest.approx(0.5, rel=0.02)


def test_autocorrelation_of_an_ar1_process():
    noise = np.random.default_rng(5).normal(size=(12, 40, 60))
    for hour in range(1, 12):
        noise[hour] = 0.6 * noise[hour - 1] + 0.8 * noise[hour]
    fields = (6 + noise) ** 2
    fields[:, :10, :20] = np.nan
    covariances, variances = measure_storm(fields)["lagged"].T
    np.testing.assert_allclose(covariances / variances, 0.6 ** np.arange(1, 7), atol=0.03)


def test_speed_and_centroid_of_a_moving_shower():
    hour, y, x = np.ogrid[:6, :40, :46]
    fields = 9 * np.exp(-((y - 10 - 3 * hour) ** 2 + (x - 12 - 4 * hour) ** 2) / 14)
    metrics = measure_storm(fields, cell_km=2)
    assert metrics["speed_km_h"] == pytest.approx(10, rel=0.05)
    np.testing.assert_allclose(metrics["motion"][2:] / metrics["motion"][0], [6, 8], rtol=0.05)
    np.testing.assert_allclose(metrics["centroid_km"][1], [27, 33], atol=0.05)


def test_squares_are_averaged_before_the_wettest_hours_are_selected():
    fields = np.zeros((3, 4, 9), np.float32)
    fields[0, 0, 0] = 32
    fields[2, 1, 1] = 16
    fields[:, :2, 4:] = np.nan
    means = compute_square_means(fields, 4)
    np.testing.assert_array_equal(compute_max_rolling_total(means, 2), [[2, np.nan]])
    np.testing.assert_array_equal(compute_max_rolling_total(means, 3), [[3, np.nan]])


def test_medoid_is_the_median_member():
    depths_mm = np.array([0.0, 16, 9, 4, 400]).reshape(5, 1, 1, 1)
    members = xr.Variable(("member", "time", "y", "x"), depths_mm)
    assert find_medoid(members, np.ones((1, 1, 1), bool)) == 2


def test_parents_that_overlap_in_time_form_one_cluster():
    history_ends = START_TIME + np.array([0, 100, 50, 110, 134, 300]) * HOUR
    parents = [{"A"}, {"A"}, {"other tile"}, {"B"}, {"C"}, set()]
    assert assign_weather_clusters(history_ends, np.full(6, 24), parents).tolist() == [0, 0, 0, 0, 1, 2]
    assert assign_time_blocks(history_ends).tolist() == [0, 2, 1, 2, 2, 3]


@pytest.mark.parametrize("cluster_count", [6, 25])
def test_confidence_intervals_have_about_90_percent_coverage(cluster_count):
    """Skewed depths and few clusters reduce the coverage by a few points, as the manual says."""
    rng = np.random.default_rng(6)
    trial_count = 500
    clusters = np.repeat(np.arange(cluster_count), rng.integers(3, 9, cluster_count))

    def sample_lognormal(sigma):
        cluster_effects = rng.normal(size=(cluster_count, trial_count))[clusters]
        case_effects = rng.normal(size=(len(clusters), trial_count))
        return np.exp(sigma * (cluster_effects + case_effects))

    observed = sample_lognormal(0.3)
    modelled = 1.2 * observed * sample_lognormal(0.15) / np.exp(0.15**2)
    bootstrap = Bootstrap(clusters)
    for true_value, estimate in (
        (np.exp(0.09), bootstrap.estimate_mean(observed)),
        (1.2, bootstrap.estimate_ratio(modelled, observed)),
    ):
        is_covered = (estimate.lower < true_value) & (true_value < estimate.upper)
        assert 0.82 < is_covered.mean() < 0.95


def test_missing_value_excludes_its_pair_and_one_cluster_has_no_interval():
    ratio = Bootstrap(np.array([0, 0, 1])).estimate_ratio(np.array([2, 4, np.nan]), np.array([1, 2, 100]))
    assert ratio.estimate == 2
    assert np.isnan([ratio.lower, ratio.upper]).all()
