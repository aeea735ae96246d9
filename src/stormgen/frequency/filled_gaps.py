"""Decide whether an interpolated gap censors a storm."""

import numpy as np

from stormgen.rainfall.record import Depths

_MIN_FILLED_FRACTION = 0.05
_CORE_DEPTH_FRACTION = 0.5


def is_core_interpolated(depths_mm: Depths, filled_mm: Depths) -> bool:
    """Return whether interpolation supplied at least 5% of a storm's peak depth in a position of its core.

    `depths_mm` is the storm's depth by position, and `filled_mm` the interpolated rain in and next to its
    peak window. The core is the positions with at least half the peak. Linear interpolation cannot restore a
    maximum, so the depths of such a storm are lower bounds.
    """
    peak_mm = depths_mm.max()
    is_core = depths_mm >= _CORE_DEPTH_FRACTION * peak_mm
    return bool(np.any(is_core & (filled_mm >= _MIN_FILLED_FRACTION * peak_mm)))
