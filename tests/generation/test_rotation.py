"""Storms that rotate about a centre."""

import numpy as np
import pytest
import torch
from helpers import make_rain
from scipy.ndimage import gaussian_filter, map_coordinates, rotate

import stormgen
from stormgen.generation.cascade.blocks import average_blocks
from stormgen.generation.cascade.rotation import estimate_rotation
from stormgen.generation.cascade.structure_inputs import encode_depths

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
POSITIONS = np.arange(128) + 1j * np.arange(128)[:, None]


def make_history(find_sources):
    """Return six hours of one pattern, sampled in each hour at `find_sources(hour)`, which is x + iy."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((256, 256)), 4, mode="wrap")
    pattern_mm = 3 * np.exp(0.9 * noise / noise.std())
    sources = np.array([find_sources(hour) for hour in range(6)])
    return map_coordinates(pattern_mm, [sources.imag, sources.real], order=1, mode="grid-wrap").astype("f4")


def make_rotating_history(centre, rate_rad_h):
    return make_history(lambda hour: centre + (POSITIONS - centre) * np.exp(-1j * rate_rad_h * hour))


def measure_rotation(rain_mm):
    blocks_mm = average_blocks(torch.tensor(rain_mm))
    return estimate_rotation(encode_depths(blocks_mm, blocks_mm.mean((1, 2))), blocks_mm.isfinite())


@pytest.mark.parametrize(("centre", "rate_rad_h"), [(40 + 90j, 0.18), (100 + 60j, -0.12), (-30 + 20j, 0.12)])
def test_centre_and_rate_of_a_known_rotation(centre, rate_rad_h):
    rotation = measure_rotation(make_rotating_history(centre, rate_rad_h))
    assert rotation.rate_rad_h == rate_rad_h
    assert abs(4 * rotation.centre + 1.5 + 1.5j - centre) < 8


@pytest.mark.parametrize("velocity", [0, 9 - 14j])
def test_translation_is_no_rotation(velocity):
    assert measure_rotation(make_history(lambda hour: POSITIONS - velocity * hour)) is None


@pytest.mark.parametrize("rate_rad_h", [0.18, -0.18])
def test_members_keep_rotating_in_the_direction_of_their_history(rate_rad_h):
    history_mm = make_rotating_history(64 + 64j, rate_rad_h)
    storms = stormgen.generate(make_rain(history_mm), hours=12, members=4, depth_mm=50)
    for member_mm in storms.values:
        roots = np.sqrt(member_mm[6:])
        anomalies = roots - gaussian_filter(roots, (0, 10, 10))
        forward, backward = (
            (rotate(anomalies[:-1], np.degrees(-angle), (1, 2), reshape=False, order=1) * anomalies[1:]).sum()
            for angle in (0.75 * rate_rad_h, -0.75 * rate_rad_h)
        )
        assert forward > 1.2 * backward
