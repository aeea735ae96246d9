"""Motion estimation by cross-correlation."""

import numpy as np
import pytest
from scipy import ndimage

from stormgen.storms.motion import motion


def create_advected_rain(velocity, shape=(96, 128), hours=6, correlation_cells=(3, 3)):
    """Return intermittent rain that enters at one side of the grid and leaves at the other."""
    noise = ndimage.gaussian_filter(
        np.random.default_rng(1).normal(size=(400, 400)), correlation_cells, mode="wrap"
    )
    noise /= noise.std()
    shifted_fields = [
        ndimage.shift(noise, np.multiply(velocity, hour), order=1, mode="grid-wrap") for hour in range(hours)
    ]
    return 3 * np.maximum(np.array(shifted_fields)[:, : shape[0], : shape[1]] - 0.5, 0) ** 2


@pytest.mark.parametrize("velocity", [(0, 0), (0.6, -1.4), (5, 11), (-17.5, 3), (2, -36)])
def test_recovers_a_known_velocity(velocity):
    estimated = motion(create_advected_rain(velocity))
    assert np.isnan(estimated[0]).all()
    np.testing.assert_allclose(estimated[1:], np.tile(velocity, (5, 1)), atol=0.4)


def test_bands_parallel_to_the_motion_do_not_bias_the_speed():
    np.testing.assert_allclose(
        motion(create_advected_rain((0, 20), correlation_cells=(2, 12)))[3], (0, 20), atol=0.6
    )


def test_recovers_velocity_on_a_small_grid():
    np.testing.assert_allclose(motion(create_advected_rain((3, -6), shape=(21, 33)))[3], (3, -6), atol=0.4)


def test_stationary_missing_regions_do_not_bias_the_velocity():
    fields = create_advected_rain((4, 9))
    fields[:, 20:60, 30:70] = fields[:, :, 110:] = np.nan
    np.testing.assert_allclose(motion(fields)[3], (4, 9), atol=0.4)


def test_dry_and_missing_hours_have_no_motion():
    fields = create_advected_rain((4, 9), hours=8)
    fields[2] = 0
    fields[6] = np.nan
    assert np.flatnonzero(np.isfinite(motion(fields)[:, 0])).tolist() == [1, 4, 5]
    assert np.isnan(motion(fields[:1])).all()
    assert motion(fields[:0]).shape == (0, 2)


def test_velocity_depends_only_on_hours_within_the_pooling_radius():
    fields = np.concatenate(
        [create_advected_rain((2, 5), hours=25), create_advected_rain((3, 4), hours=10)[::-1]]
    )
    np.testing.assert_allclose(motion(fields)[23:28], motion(fields[20:30])[3:8], atol=1e-3)
