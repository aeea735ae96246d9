"""Reach routing. Flows are (series, time) in m³/s, and are steady before the first time."""

from typing import NamedTuple

import numpy as np
import scipy  # Loads `signal` lazily, which saves half a second for a model with no reaches.

from stormgen.flood.elements import Reach
from stormgen.flood.level_pool import solve_level_pool
from stormgen.flood.pond import Pond


class ReachResult(NamedTuple):
    """The result of routing flow through one reach."""

    outflow_m3s: np.ndarray
    storage_change_m3: np.ndarray
    """(series,), from the first time to the last."""
    is_rising: bool = False
    """Whether a modified Puls pool is still rising at the last time."""
    exceeds_table: bool = False
    """Whether the flow exceeded the last row of a modified Puls table."""


def route_muskingum(
    inflow_m3s: np.ndarray,
    travel_h: float,
    weighting: float,
    step_h: float,
    subreach_count: int = 1,
    *,
    subdivide: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a reach's outflow and storage change (m³), for Muskingum K = `travel_h` and x = `weighting`.

    The reach is `subreach_count` equal subreaches, each with the weighting x, as in
    HEC-HMS. Where the standard coefficients would be negative and make the outflow dip, a reach is divided
    further, with a weighting that preserves its lag, K, and its variance, K² (1 - 2x) / `subreach_count`.
    A reach that is much shorter than the step only delays the flow. Without `subdivide`, the standard
    coefficients are used whatever their signs, as HEC-HMS uses them.
    """
    storage_change_m3 = np.zeros(len(inflow_m3s))
    if not travel_h:
        return inflow_m3s, storage_change_m3
    relative_variance = (1 - 2 * weighting) / subreach_count
    while True:
        x = (1 - subreach_count * relative_variance) / 2
        if not subdivide or x * 2 * travel_h / subreach_count <= step_h:
            break
        subreach_count += 1
    k = travel_h / subreach_count / step_h  # Each subreach's K, in steps.
    if subdivide:
        x = min(x, 1 - 0.5 / k)
    inflow_coefficients = np.array([0.5 - k * x, 0.5 + k * x]) / (k * (1 - x) + 0.5)
    outflow_coefficients = [1, inflow_coefficients.sum() - 1]
    for _ in range(subreach_count):
        initial_m3s = inflow_m3s[:, :1]
        initial_state = initial_m3s * (1 - inflow_coefficients[0])
        outflow_m3s, _ = scipy.signal.lfilter(
            inflow_coefficients, outflow_coefficients, inflow_m3s, zi=initial_state
        )
        final_weighted_m3s = x * inflow_m3s[:, -1] + (1 - x) * outflow_m3s[:, -1]
        storage_change_m3 += 3600 * step_h * k * (final_weighted_m3s - initial_m3s[:, 0])
        inflow_m3s = outflow_m3s
    return inflow_m3s, storage_change_m3


def route_lag(inflow_m3s: np.ndarray, travel_h: float, step_h: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the outflow and storage change (m³) of a reach that delays the flow by `travel_h`."""
    time_count = inflow_m3s.shape[1]
    whole_steps, fraction = divmod(travel_h / step_h, 1)
    padded_m3s = np.pad(inflow_m3s, ((0, 0), (int(whole_steps) + 1, 0)), "edge")
    outflow_m3s = fraction * padded_m3s[:, :time_count] + (1 - fraction) * padded_m3s[:, 1 : time_count + 1]
    return outflow_m3s, np.trapezoid(inflow_m3s - outflow_m3s, dx=3600 * step_h)


def route_reach(inflow_m3s: np.ndarray, reach: Reach, step_h: float, *, hms_numerics: bool) -> ReachResult:
    """Route `inflow_m3s` through `reach` by its method."""
    if reach.method == "lag":
        return ReachResult(*route_lag(inflow_m3s, reach.travel_h or 0, step_h))
    if reach.method == "muskingum":
        parameters = reach.travel_h or 0, reach.weighting, step_h, reach.subreach_count
        return ReachResult(*route_muskingum(inflow_m3s, *parameters, subdivide=not hms_numerics))
    pool = Pond(reach.name, np.divide(reach.storage_m3, reach.subreach_count), np.array(reach.discharge_m3s))
    result = ReachResult(inflow_m3s, np.zeros(len(inflow_m3s)))
    for _ in range(reach.subreach_count):
        solution = solve_level_pool(result.outflow_m3s, pool, step_h)
        result = ReachResult(
            outflow_m3s=solution.outflow_m3s.T,
            storage_change_m3=result.storage_change_m3 + solution.compute_storage_change(),
            is_rising=result.is_rising or solution.is_rising(),
            exceeds_table=result.exceeds_table or bool(solution.outflow_m3s.max() > reach.discharge_m3s[-1]),
        )
    return result
