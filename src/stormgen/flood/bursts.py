"""The bursts of rain within a time step, which set the peak flow of a sub-basin that responds quickly.

Rain in a step is a steady part, which both adjacent steps also have, and a burst in the middle of the step.
The burst's duration was fitted to five-minute radar with benchmarks/flood_bursts.py.
"""

import math
from typing import NamedTuple

import numpy as np

HOURLY_BURST_STD_H = 11 / 60
"""The standard deviation in time of a burst in hourly rain. It scales with the square root of the step."""
FADE_RESPONSE_STEPS = (1.5, 2.0)
"""Bursts fade out between these response times, in rain steps. A slower sub-basin smooths them away."""
_MIN_STEP_H = 10 / 60
_MIN_SUBSTEP_COUNT = 3


class Bursts(NamedTuple):
    fractions: np.ndarray
    """(series, rain step): the fraction of each step's rain that falls in its burst."""
    profile: np.ndarray
    """(substep,): the intensity of a burst in each routing step, with a mean of 1."""


def can_resolve_bursts(step_h: float, substep_count: int) -> bool:
    """Return whether a rain step is long enough to have a burst, and has the routing steps to place it."""
    return step_h >= _MIN_STEP_H and substep_count >= _MIN_SUBSTEP_COUNT


def estimate_bursts(
    rain_mm: np.ndarray, step_h: float, substep_count: int, response_h: float
) -> Bursts | None:
    """Return the bursts of `rain_mm` (series, step), or None if they do not affect the sub-basin's flow."""
    strength = np.interp(response_h / step_h, FADE_RESPONSE_STEPS, (1, 0))
    if strength == 0 or not can_resolve_bursts(step_h, substep_count):
        return None
    padded_mm = np.pad(rain_mm, ((0, 0), (1, 1)))
    previous_mm, next_mm = padded_mm[:, :-2], padded_mm[:, 2:]
    burst_mm = (rain_mm - np.minimum(previous_mm, next_mm)).clip(0)
    # A depth that repeats belongs to a block of uniform rain, such as a hyetograph written by hand.
    burst_mm[np.isclose(rain_mm, previous_mm, 1e-6, 0) | np.isclose(rain_mm, next_mm, 1e-6, 0)] = 0
    fractions = strength * burst_mm / rain_mm.clip(1e-12)

    edges_h = np.linspace(-step_h / 2, step_h / 2, substep_count + 1)
    std_h = HOURLY_BURST_STD_H * step_h**0.5
    profile = np.diff([math.erf(edge_h / std_h / 2**0.5) for edge_h in edges_h])
    return Bursts(fractions, profile / profile.mean())
