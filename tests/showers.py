"""A small catalog of moving showers, in which no two wet cells have the same depth."""

import numpy as np
from helpers import make_rain

from stormgen.catalog import build_catalog

WET_PERIODS = [(10, 70), (79, 88), (120, 150), (170, 190), (230, 280), (320, 345)]


def make_showers():
    """Return 360 hours of depths on 28 × 56 cells. Every wet period covers both tiles."""
    rng = np.random.default_rng(0)
    depths_mm = np.zeros((360, 28, 56), "float32")
    y, x = np.mgrid[:28, :56]
    for start_hour, stop_hour in WET_PERIODS:
        for hour in range(start_hour, stop_hour):
            bands = np.sin((x - 2 * hour) / 3) + np.sin(y / 4 + start_hour)
            intensity = np.exp(np.sin(hour / 7) + np.sin(start_hour))
            depths_mm[hour] = np.where(bands > 0.5, intensity * rng.uniform(0.5, 1.5, bands.shape), 0)
    return depths_mm


def make_shower_catalog(out, values=None, tile=24, **attrs):
    """Build a catalog whose validation split starts at hour 220 and whose test split starts at hour 310."""
    rain = make_rain(make_showers() if values is None else values, **attrs)
    times = rain.indexes["time"]
    return build_catalog(rain, out, tile=tile, validation_from=times[220], test_from=times[310])
