"""The fast preset's statistical model of hourly curves and motion, on synthetic records."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from stormgen.generation.controls import Controls
from stormgen.generation.fast.advection_features import (
    compute_outflow_proximity,
    compute_retention_ratio,
    compute_trend_features,
)
from stormgen.generation.fast.climatology import Climatology
from stormgen.generation.fast.climatology_fit import fit_climatology
from stormgen.generation.fast.gaussian_series import GaussianSeries
from stormgen.generation.fast.hourly_statistics import MEAN, PEAK, ROUGHNESS, compute_conditioning_curves
from stormgen.generation.fast.recurrent_state import (
    CONFIDENCE,
    LATEST,
    STATIONARY_LATEST,
    RecurrentState,
    compress_depth,
)
from stormgen.generation.fast.series_sampler import SeriesSampler
from stormgen.generation.preset import GenerationRequest
from stormgen.generation.solar_time import compute_solar_time_h
from stormgen.generation.training_data import RainBlock
from stormgen.rainfall import Grid, create_grid_over_bbox

DRY_HISTORY = np.zeros((6, 16, 24), "f4")


@pytest.fixture(scope="module")
def record():
    rng = np.random.default_rng(0)
    temporal_noise = gaussian_filter(rng.standard_normal(3000), 4)
    spatial_noise = gaussian_filter(rng.standard_normal((3000, 16, 24)), (1, 2, 2))
    latent = spatial_noise / spatial_noise.std() + (temporal_noise / temporal_noise.std())[:, None, None]
    return ((latent - 1.5).clip(0) ** 2 * 3).astype("f4")


@pytest.fixture(scope="module")
def climatology(record):
    return fit_climatology([RainBlock(record.astype("f2"))], 3000)


@pytest.fixture(scope="module")
def diurnal_climatology(record):
    """Fitted to the record with a cycle that peaks at 15:00 and is lowest at 03:00. It starts at 07:00."""
    solar_time_h = 7 + np.arange(len(record))
    rain = record * (1 + 0.5 * np.cos((solar_time_h - 15) * np.pi / 12))[:, None, None] ** 2
    return fit_climatology([RainBlock(rain.astype("f2"), solar_time_h=7.0)], 3000)


def draw_curves(climatology, history, hours, count, **options):
    sampler = SeriesSampler(climatology, GenerationRequest(history, hours, Controls(), **options))
    rng = np.random.default_rng(0)
    return np.array([sampler.draw_series(rng)[0] for _ in range(count)])


def test_conditioning_matches_the_autoregression_formula():
    is_observed = np.arange(5) == 0
    series = GaussianSeries(0.8 ** np.arange(5), is_observed, np.zeros(5))
    samples = series.draw_samples(np.r_[2.0, np.full(4, np.nan)], 20_000, np.random.default_rng(0))
    np.testing.assert_allclose(samples.mean(0), 2 * 0.8 ** np.arange(5), atol=0.03)
    np.testing.assert_allclose(samples.var(0), 1 - 0.64 ** np.arange(5), atol=0.03)


def test_censored_hour_follows_a_truncated_normal():
    series = GaussianSeries(np.r_[1.0, 0.5], np.array([True, False]), np.zeros(2))
    samples = series.impute_censored(np.full(2, -np.inf), np.array([0, np.inf]))[:, 0]
    assert samples.max() <= 0
    assert samples.mean() == pytest.approx(-np.sqrt(2 / np.pi), abs=0.08)


def test_long_runs_converge_to_the_records_mean_curves(climatology, record):
    late_curves = draw_curves(climatology, DRY_HISTORY, 96, 400)[:, 30:]
    expected = compute_conditioning_curves(record).mean(0)
    np.testing.assert_allclose(late_curves.mean((0, 1))[:3], expected[:3], rtol=0.12)


def test_three_hour_depth_intervals_are_calibrated(climatology, record):
    mean_mm = record.mean((1, 2))
    is_in_interval = []
    for index in np.flatnonzero(mean_mm[:-3] > 0.2)[6::12]:
        depths_mm = draw_curves(climatology, record[index - 5 : index + 1], 3, 60)[..., MEAN].sum(1)
        lower_mm, upper_mm = np.percentile(depths_mm, [10, 90])
        is_in_interval.append(lower_mm <= mean_mm[index + 1 : index + 4].sum() <= upper_mm)
    assert 0.65 < np.mean(is_in_interval) < 0.92


def test_missing_history_is_not_treated_as_dry(climatology, record):
    wettest_index = record.mean((1, 2)).argmax()

    def compute_next_mean_mm(last_value):
        history = record[wettest_index - 3 : wettest_index + 3].copy()
        history[-1] = last_value
        return draw_curves(climatology, history, 1, 50)[..., MEAN].mean()

    assert compute_next_mean_mm(np.nan) > 10 * compute_next_mean_mm(0)


def test_extreme_regime_is_long_and_intense(climatology):
    def draw_severities(extreme):
        curves = draw_curves(climatology, np.full_like(DRY_HISTORY, np.nan), 24, 30, extreme=extreme)
        return (curves[..., MEAN] >= 0.005).sum(1) * curves[..., PEAK].max(1)

    assert draw_severities(extreme=True).min() > np.percentile(draw_severities(extreme=False), 80)


def test_blending_moves_the_climatology_by_its_weight(climatology, record):
    wetter = fit_climatology([RainBlock(4 * record.astype("f2"))], 3000)
    original_mm = climatology.interpolate_scale(16).convert_score_to_mean(2.0)
    ratios = [
        climatology.blend_with(wetter, weight).interpolate_scale(16).convert_score_to_mean(2.0) / original_mm
        for weight in (0, 0.5, 1)
    ]
    assert ratios == pytest.approx([1, 2.5, 4], rel=0.03)


def test_climatology_round_trips_through_json(climatology):
    scores = np.random.default_rng(0).standard_normal((4, 20))
    restored = Climatology.from_json(climatology.to_json())
    actual = restored.interpolate_scale(11).convert_scores_to_curves(scores)
    expected = climatology.interpolate_scale(11).convert_scores_to_curves(scores)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


def test_state_advects_rain_and_marks_inflow_as_unknown():
    history = torch.zeros(2, 1, 10, 14)
    history[..., 4, 5] = 3
    state = RecurrentState.from_history(history, np.zeros((2, 1, 2)))
    for _ in range(5):  # The fractions accumulate to two rows and three columns.
        state.advect_maps(np.array([[-0.4, 0.6], [0, 0]]))
    moving, stationary = state.maps.numpy()
    expected = pytest.approx(float(compress_depth(torch.tensor(3.0))))
    assert moving[LATEST, 2, 8] == moving[STATIONARY_LATEST, 4, 5] == stationary[LATEST, 4, 5] == expected
    assert moving[CONFIDENCE].sum() == moving[CONFIDENCE, :8, 3:].size


def test_slow_storms_are_rougher_and_mean_roughness_is_unchanged(climatology):
    def draw_log_roughness_and_speed(correlation):
        moving = replace(
            climatology,
            mean_velocity=np.array([3.0, 4]),
            velocity_std=3.0,
            speed_correlation=np.r_[0, correlation, 0],
        )
        sampler = SeriesSampler(moving, GenerationRequest(np.zeros((6, 64, 64), "f4"), 96, Controls()))
        members = [sampler.draw_series(np.random.default_rng(seed)) for seed in range(150)]
        curves, velocities = map(np.array, zip(*members, strict=True))
        is_wet_hour = curves[..., MEAN] > 0.05
        return np.log(curves[..., ROUGHNESS][is_wet_hour]), np.hypot(*velocities[:, 6:][is_wet_hour].T)

    independent_roughness, independent_speed = draw_log_roughness_and_speed(0.0)
    correlated_roughness, correlated_speed = draw_log_roughness_and_speed(-0.8)
    assert abs(np.corrcoef(independent_roughness, independent_speed)[0, 1]) < 0.12
    assert np.corrcoef(correlated_roughness, correlated_speed)[0, 1] < -0.25
    assert correlated_roughness.mean() == pytest.approx(independent_roughness.mean(), abs=0.08)


@pytest.mark.parametrize("solar_time_h", [0.0, 9.0])
def test_rain_peaks_at_the_records_time_of_day(diurnal_climatology, solar_time_h):
    curves = draw_curves(diurnal_climatology, DRY_HISTORY, 96, 400, solar_time_h=solar_time_h)
    means_mm = curves[:, 48:, MEAN].mean(0)
    phases = (solar_time_h + np.arange(49, 97)) * np.pi / 12
    harmonic = means_mm @ np.exp(1j * phases) / means_mm.sum()
    assert np.angle(harmonic) * 12 / np.pi % 24 == pytest.approx(15, abs=2)
    assert abs(harmonic) > 0.15
    means_without_time_mm = draw_curves(diurnal_climatology, DRY_HISTORY, 96, 400)[:, 48:, MEAN]
    assert means_mm.mean() == pytest.approx(means_without_time_mm.mean(), rel=0.15)


def test_record_without_a_diurnal_cycle_gets_a_small_amplitude(record, diurnal_climatology):
    def compute_amplitude(climatology):
        return np.hypot(*climatology.interpolate_scale(16).diurnal_amplitudes[0])

    without_cycle = fit_climatology([RainBlock(record.astype("f2"), solar_time_h=7.0)], 3000)
    assert compute_amplitude(without_cycle) < compute_amplitude(diurnal_climatology) / 2


def test_solar_time_depends_on_longitude():
    noon = np.datetime64("2017-08-26T12:00")
    grid = create_grid_over_bbox((-91, 29, -89, 31), 10)
    assert compute_solar_time_h(noon, grid) % 24 == pytest.approx(6, abs=0.02)
    assert np.isnan(compute_solar_time_h(noon, Grid.create_unlocated((4, 6), 3)))


def test_rain_entering_the_grid_lasts_longer_than_rain_leaving(climatology):
    y, x = np.mgrid[:48, :64]

    def compute_next_mean_mm(last_column):
        """The shower moves east at two cells per hour, with the same hourly means for any `last_column`."""
        columns = last_column - 2 * np.arange(5, -1, -1)
        history = np.stack([8 * np.exp(-((y - 24) ** 2 + (x - column) ** 2) / 8) for column in columns])
        return draw_curves(climatology, history.astype("f4"), 3, 100)[..., MEAN].mean()

    assert compute_next_mean_mm(last_column=14) > 1.2 * compute_next_mean_mm(last_column=58)


def test_outflow_proximity_and_retention_ratio_have_known_values():
    exit_time_h = (np.arange(10) + 0.5) / 2
    np.testing.assert_allclose(compute_outflow_proximity(np.arange(10), 10, -2), 3 / (3 + exit_time_h), 1e-3)
    uniform_rain = np.ones((4, 10))
    uniform_rain[:, :3] = np.nan
    assert compute_retention_ratio(uniform_rain, np.array([1, -2.0])) == pytest.approx(1)


def test_missing_and_absent_hours_contribute_no_trend():
    np.testing.assert_array_equal(compute_trend_features(np.array([2.0, np.nan])), 0)
    features = compute_trend_features(np.array([2.0, 0, 2, np.nan, 9]))[0]
    assert features == pytest.approx([-2, 0, 1.27, 3 / 7], abs=0.01)
