"""The baselines for correction and downscaling."""

import numpy as np
import pytest
from helpers import make_rain

from stormgen.rivals.fitted import fit_quantile_mapping, fit_regression
from stormgen.rivals.perturbed import create_rainfarm, create_warping
from stormgen.rivals.refiner import create_interpolation, repeat_cells
from stormgen.verification.tile_statistics import compute_block_means


@pytest.fixture
def rain():
    return np.random.default_rng(0).gamma(0.5, 2, (12, 14, 18)).astype("float32")


@pytest.mark.parametrize("method", ["linear", "bicubic"])
def test_interpolation_preserves_a_linear_gradient(method):
    gradient = np.broadcast_to(np.arange(9.0) + 0.5, (2, 7, 9))
    fine = create_interpolation(method, 3)(make_rain(gradient)).values
    assert fine[0, 1, 4, 6:-6] == pytest.approx((np.arange(6, 21) + 0.5) / 3, rel=1e-5)


def test_gaps_stay_missing_and_do_not_affect_adjacent_cells():
    uniform = np.full((3, 6, 8), 2.0)
    uniform[0, 2, 3] = np.nan
    uniform[1] = np.nan
    fine = create_interpolation("bicubic", 2)(make_rain(uniform)).values[0]
    np.testing.assert_allclose(fine, repeat_cells(uniform, 2), rtol=1e-5)


def test_regression_recovers_a_space_time_shift_in_any_window(rain):
    shifted = np.roll(rain, (1, 1), axis=(0, 2))
    radar = repeat_cells(shifted, 2) * np.tile([[1, 2], [0, 3]], (14, 18))
    radar[0] = np.nan
    radar[:, :, :2] = np.nan
    is_valid = np.isfinite(radar)
    regression = fit_regression([(rain, radar)])

    predicted = regression(make_rain(rain)).values
    assert predicted[0][is_valid] == pytest.approx(radar[is_valid], abs=1e-3)
    window = np.s_[0, 4:7, 9:15, 11:20]
    np.testing.assert_allclose(regression(make_rain(rain))[window], predicted[window], atol=1e-4)


def test_quantile_mapping_removes_a_monotone_bias_and_preserves_dry_cells(rain):
    rain[rain < 0.2] = 0
    mapping = fit_quantile_mapping([(rain, 3 * rain**1.5)])
    mapped = mapping(make_rain(np.array([[[0, 1], [4, 2 * rain.max()]]]))).values.ravel()
    assert mapped == pytest.approx([0, 3, 24, 6 * rain.max() ** 1.5], rel=0.02)


def test_warping_offsets_are_smooth_with_the_requested_standard_deviation():
    column_indices = make_rain(np.broadcast_to(np.arange(100.0), (4, 60, 100)))
    warped = create_warping(shift_cells=3, shift_hours=0, order=1)(column_indices, member_count=40)
    offsets = (warped.values - np.arange(100))[..., 15:-15]
    assert offsets.std() == pytest.approx(3, rel=0.12)
    assert np.diff(offsets).std() < 0.3
    assert np.diff(offsets, axis=1).std() < 2


def test_rainfarm_conserves_mass_and_is_reproducible(rain):
    pytest.importorskip("pysteps")
    rain[0] = 0
    rain[1, :5] = 0
    rain[2, 3, 3] = np.nan
    first, same_seed, other_seed = (
        create_rainfarm(4)(make_rain(rain), member_count=2, seed=seed).values for seed in (0, 0, 1)
    )
    np.testing.assert_allclose(compute_block_means(first, 4), [rain, rain], rtol=1e-4)
    np.testing.assert_array_equal(first, same_seed)
    assert not np.allclose(first[:, 5], other_seed[:, 5])
    assert not np.allclose(first[0, 5], first[1, 5])
