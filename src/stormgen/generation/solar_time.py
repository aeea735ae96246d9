"""Local solar time, which determines the phase of the diurnal cycle of rain."""

import numpy as np

from stormgen.rainfall import Grid

_EPOCH = np.datetime64("2000-01-01")
_DEGREES_PER_HOUR = 15


def compute_solar_time_h(time: np.datetime64, grid: Grid) -> float:
    """Return the local solar time of `time` (UTC) at the center of `grid`, in hours since a fixed midnight.

    The result is NaN for a grid with no geographic location.
    """
    if grid.is_unlocated:
        return np.nan
    longitude, _ = grid.centre
    return float((time - _EPOCH) / np.timedelta64(1, "h") + longitude / _DEGREES_PER_HOUR)


def compute_diurnal_harmonics(solar_time_h: np.ndarray) -> np.ndarray:
    """Return the cosine and sine (2, ...) of the time of day."""
    phase = np.pi * solar_time_h / 12
    return np.stack([np.cos(phase), np.sin(phase)])
