"""Clark, NRCS and Snyder unit hydrographs."""

import math
from bisect import bisect
from functools import lru_cache

import numpy as np

from stormgen.flood.elements import LAG_PER_TC, SubBasin

_STANDARD_PEAK_RATE_FACTOR = 484
# The NRCS dimensionless unit hydrograph (National Engineering Handbook, part 630, chapter 16).
_NRCS_RELATIVE_TIMES = np.r_[np.arange(20) / 10, np.arange(10, 21) / 5, 4.5, 5]
_NRCS_RELATIVE_FLOWS = np.r_[
    [0, 0.03, 0.1, 0.19, 0.31, 0.47, 0.66, 0.82, 0.93, 0.99],
    [1, 0.99, 0.93, 0.86, 0.78, 0.68, 0.56, 0.46, 0.39, 0.33],
    [0.28, 0.207, 0.147, 0.107, 0.077, 0.055, 0.04, 0.029, 0.021, 0.015, 0.011, 0.005, 0],
]
_HMS_TRUNCATION_FRACTION = 0.995
_SNYDER_LAG_PER_DURATION = 5.5
_MAX_SNYDER_ITERATIONS = 100


def compute_unit_hydrograph(
    subbasin: SubBasin, step_h: float, step_count: int, *, hms_numerics: bool = False
) -> np.ndarray:
    """Return the flow at times 0, `step_h`, ... from a unit flow of excess during the first step.

    The ordinates sum to 1, unless `step_count` truncates them.
    """
    if subbasin.transform == "snyder":
        tc_h, storage_h = fit_snyder(subbasin.lag_h, subbasin.peaking_coefficient, step_h)
        flow = _compute_hms_clark(tc_h, storage_h, step_h)
    elif subbasin.transform == "nrcs":
        flow = _compute_nrcs(subbasin, step_h, hms_numerics)
    elif hms_numerics:
        flow = _compute_hms_clark(subbasin.tc_h, subbasin.storage_h, step_h)
    else:
        inflow = _compute_time_area_inflow(subbasin.tc_h, step_h)
        instantaneous = route_linear_reservoir(inflow, subbasin.storage_h, step_h, step_count)
        flow = np.convolve(instantaneous, [0.5, 0.5])  # The excess lasts one step.
    return np.pad(flow[:step_count], (0, max(step_count - len(flow), 0)))


def _compute_time_area_inflow(tc_h: float, step_h: float) -> np.ndarray:
    """Return the fraction of the area that starts to contribute in each step, by Clark's usual curve."""
    relative_times = np.arange(tc_h / step_h + 2) * step_h / tc_h
    time_fraction = np.minimum(relative_times, 1)
    area_fraction = np.where(
        time_fraction < 0.5, 2**0.5 * time_fraction**1.5, 1 - 2**0.5 * (1 - time_fraction) ** 1.5
    )
    return np.diff(area_fraction, prepend=0)


def _compute_hms_clark(tc_h: float, storage_h: float, step_h: float) -> np.ndarray:
    """Return HEC-HMS's Clark unit hydrograph: a trapezoidal reservoir, cut at 99.5% and rescaled to 1."""
    inflow_weight = min(step_h / (storage_h + step_h / 2), 1)
    response = inflow_weight * (1 - inflow_weight) ** np.arange(7 / inflow_weight)
    flow = np.convolve(np.convolve(_compute_time_area_inflow(tc_h, step_h), response), [0.5, 0.5])
    flow = flow[: np.searchsorted(flow.cumsum(), _HMS_TRUNCATION_FRACTION) + 1]
    return flow / flow.sum()


@lru_cache(maxsize=4096)
def fit_snyder(lag_h: float, peaking_coefficient: float, step_h: float) -> tuple[float, float]:
    """Return the Clark `tc_h` and `storage_h` whose unit hydrograph has Snyder's peak and time of peak.

    Where the step is too long to reproduce both, the closest pair that the iteration visits is returned.
    """
    adjusted_lag_h = lag_h + (step_h - lag_h / _SNYDER_LAG_PER_DURATION) / 4
    expected_peak = peaking_coefficient * step_h / adjusted_lag_h
    tc_h = storage_h = max(adjusted_lag_h, step_h)
    candidates = []
    for _ in range(_MAX_SNYDER_ITERATIONS):
        flow = np.append(_compute_hms_clark(tc_h, storage_h, step_h), 0)
        index = int(flow.argmax())
        rise, fall = flow[index] - flow[[index - 1, index + 1]]
        # The peak lies where lines of equal and opposite slope through the three largest ordinates meet.
        peak_h = (index + (rise - fall) / max(rise, fall) / 2) * step_h
        lag_ratio = adjusted_lag_h / (peak_h - step_h / 2)
        peak_ratio = flow[index] / expected_peak
        error = abs(math.log(lag_ratio)) + abs(math.log(peak_ratio))
        candidates.append((error, tc_h, storage_h))
        if error < 1e-5:
            break
        tc_h = max(tc_h * lag_ratio, step_h)
        storage_h = max(storage_h * peak_ratio / lag_ratio, step_h / 2)
    return min(candidates)[1:]


def _compute_nrcs(subbasin: SubBasin, step_h: float, hms_numerics: bool) -> np.ndarray:
    """Return the gamma form of the NRCS unit hydrograph, or the table that HEC-HMS calls standard."""
    time_to_peak_h = step_h / 2 + LAG_PER_TC * subbasin.tc_h
    relative_time = np.arange(100 * time_to_peak_h / step_h) * step_h / time_to_peak_h
    if hms_numerics and subbasin.peak_rate_factor == _STANDARD_PEAK_RATE_FACTOR:
        flow = np.interp(relative_time, _NRCS_RELATIVE_TIMES, _NRCS_RELATIVE_FLOWS)
    else:
        shape = _solve_gamma_shape(subbasin.peak_rate_factor)
        flow = relative_time**shape * np.exp(-shape * relative_time)
    return flow / flow.sum()


def _solve_gamma_shape(peak_rate_factor: float) -> float:
    """Return the shape of the gamma density that is the NRCS unit hydrograph: 3.7 for a factor of 484."""

    def compute_peak_rate_factor(shape: float) -> float:
        return 645.33 * shape ** (shape + 1) * math.exp(-shape) / math.gamma(shape + 1)

    # Bisect shapes from 0 to 10 to twelve decimal places. SciPy's root finders are slow to import.
    index = bisect(range(10**13), peak_rate_factor, key=lambda index: compute_peak_rate_factor(index / 1e12))
    return index / 1e12


def route_linear_reservoir(
    inflow: np.ndarray, storage_h: float, step_h: float, step_count: int
) -> np.ndarray:
    """Return a linear reservoir's outflow at `step_count` times, exact for a short, stepwise `inflow`."""
    decay = step_h / storage_h
    # The response is truncated at exp(-69) = 1e-30, because subnormal numbers would slow later arithmetic.
    response = -np.expm1(-decay) * np.exp(-decay * np.arange(min(step_count, 69 / decay)))
    outflow = np.convolve(inflow, response)
    return np.pad(outflow[:step_count], (0, max(step_count - len(outflow), 0)))
