"""Loading, sampling and augmentation of training blocks."""

from itertools import product

import numpy as np
import pytest

from stormgen.learning.training_blocks import (
    BlockRegion,
    GridSymmetry,
    WetHourSampler,
    read_block,
    select_regions,
)


@pytest.mark.parametrize(("max_value_count", "expected_count"), [(1, 1), (121, 3), (1e9, 4)])
def test_regions_are_selected_until_the_limit_is_reached(max_value_count, expected_count):
    hour_slices = [slice(0, 10), slice(10, 20)]
    column_slices = [slice(0, 3), slice(3, 6)]
    regions = list(select_regions(hour_slices, [slice(0, 2)], column_slices, max_value_count))
    assert len(set(regions)) == len(regions) == expected_count


def test_block_is_read_one_day_at_a_time():
    rain = np.random.default_rng(0).random((70, 4, 6))
    hour_counts = []

    def read_region(region):
        hour_counts.append(len(rain[region.hours]))
        return rain[*region]

    block = read_block(read_region, BlockRegion(slice(5, 60), slice(1, 3), slice(2, 6)))
    np.testing.assert_array_equal(block, rain[5:60, 1:3, 2:].astype(np.float16), strict=True)
    assert hour_counts == [24, 24, 7]


def test_hours_are_weighted_by_area_and_square_root_of_wet_fraction():
    small = np.zeros((3, 2, 4))
    small[0] = np.nan
    small[1] = 1
    large = np.zeros((2, 4, 12))
    large[1, 0] = 1
    sampler = WetHourSampler([small, large], stride=1)
    rng = np.random.default_rng(0)
    draws = [sampler.draw_hour(rng) for _ in range(2000)]
    assert len(sampler) == 2
    assert set(draws) == {(0, 1), (1, 1)}
    assert draws.count((0, 1)) / len(draws) == pytest.approx(8 / (8 + 24), abs=0.03)


@pytest.mark.parametrize("flags", list(product([False, True], repeat=3)))
def test_velocity_is_transformed_consistently_with_fields(flags):
    fields = np.zeros((2, 5, 7))
    fields[0, 1, 2] = 1
    fields[1, 2, 5] = 1
    symmetry = GridSymmetry(*flags)
    start, end = np.argwhere(symmetry.transform_fields(fields))[:, 1:]
    np.testing.assert_array_equal(symmetry.transform_velocity(np.array([1, 3, 9])), [*(end - start), 9])
