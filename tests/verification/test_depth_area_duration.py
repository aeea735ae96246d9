"""Depth-area-duration curves of storms whose isohyets are known."""

import numpy as np
import pytest

from stormgen.verification.depth_area_duration import compute_depth_area_duration_mm


@pytest.mark.parametrize("aspect_ratio", [1, 6])
def test_curve_follows_elliptical_isohyets_of_any_aspect_ratio(aspect_ratio):
    y, x = np.ogrid[-70:71, -90:91]
    along, across = (x + y) / 2**0.5, (x - y) / 2**0.5
    enclosed_km2 = 4 * np.pi * (along**2 / aspect_ratio + across**2 * aspect_ratio)
    rain = 100 * np.exp(-enclosed_km2 / 2000)[None]
    areas_km2 = np.array([100, 1000, 5000])
    expected = 100 * 2000 / areas_km2 * (1 - np.exp(-areas_km2 / 2000))
    np.testing.assert_allclose(
        compute_depth_area_duration_mm(rain, areas_km2, [1], 2)[0], expected, rtol=0.02
    )


def test_separate_centres_are_not_added():
    rain = np.zeros((1, 100, 140))
    rain[0, :10, :10] = rain[0, -10:, -10:] = 60
    (depths_mm,) = compute_depth_area_duration_mm(rain, [50, 100, 200, 14_000], [1], 1)
    np.testing.assert_allclose(depths_mm, [60, 60, 30, 60 * 200 / 14_000], rtol=0.01)


def test_each_area_takes_its_own_window():
    rain = np.zeros((4, 20, 30))
    rain[0, 3:5, 3:5] = 50
    rain[2:] = 8
    depths_mm = compute_depth_area_duration_mm(rain, [4, 600], [1, 2, 4], 1)
    np.testing.assert_allclose(depths_mm, [[50, 8], [50, 16], [66, 16 + 200 / 600]], rtol=1e-6)


def test_missing_cells_are_outside_the_isohyets_of_their_windows():
    rain = np.full((3, 10, 20), 5.0)
    rain[0, :, 10:] = np.nan
    depths_mm = compute_depth_area_duration_mm(rain, [0.5, 100, 200], [2, 3, 4], 1)
    np.testing.assert_allclose(depths_mm, [[np.nan, 10, 10], [np.nan, 15, np.nan], [np.nan] * 3])
