"""Storm descriptors and the hourly curves that define them."""

import numpy as np
import pytest

from stormgen.storms.descriptors import (
    DESCRIPTORS,
    compute_descriptors,
    compute_hourly_curves,
    find_first_storm_end,
)


def test_descriptors_of_a_known_storm():
    fields = np.zeros((5, 2, 4), dtype="float32")
    fields[1, 0] = 8, 4, 0.1, 0
    fields[3, 1, 0] = 3
    fields[4, 1, 1] = 0.008  # A grid mean of 0.001 mm: rain, but not an active hour.
    expected = dict(zip(DESCRIPTORS, (15.108 / 8, 8, 4, 2, 5, 0.25), strict=True))
    assert compute_descriptors(fields) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exactly_a_tenth_of_a_millimetre_is_not_wet(dtype):
    fields = np.array([[[0.1, 0.1, 0.1, 0.101]]], dtype="float32").astype(dtype)
    assert compute_hourly_curves(fields)[0, 1] == 0.25


def test_missing_cells_are_excluded_and_missing_hours_are_not_dry():
    fields = np.array([[[4, 0.05, np.nan]], [[np.nan, np.nan, np.nan]]])
    np.testing.assert_allclose(compute_hourly_curves(fields), [[2.025, 0.5, 4, 2], [np.nan] * 4])
    assert np.isnan(list(compute_descriptors(fields).values())).all()


def test_dry_storm_has_zero_descriptors():
    assert compute_descriptors(np.zeros((3, 2, 5))) == dict.fromkeys(DESCRIPTORS, 0)


def test_leading_axes_are_described_independently():
    fields = np.random.default_rng(0).gamma(0.1, 3, (2, 3, 6, 5, 7))
    batch_descriptors = compute_descriptors(fields)
    assert {name: values[1, 2] for name, values in batch_descriptors.items()} == pytest.approx(
        compute_descriptors(fields[1, 2])
    )


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ([1, 1] + [0] * 7 + [1], (2, False)),
        ([1, 1] + [0] * 6 + [1] + [0] * 7, (9, False)),
        ([1, 1] + [0] * 6, (2, True)),
        ([0] * 9 + [0.005] + [0.004] * 7, (10, False)),
        ([1, 0, 0, np.nan] + [0] * 9, (1, True)),
        ([0] * 9, (0, False)),
        ([0] * 3, (0, True)),
    ],
)
def test_first_storm_end_and_censoring(curve, expected):
    assert find_first_storm_end(np.array(curve, dtype="float32")) == expected
