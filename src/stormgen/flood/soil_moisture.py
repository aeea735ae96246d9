"""Stores whose state carries over between time steps: soil moisture, the moisture deficit and interflow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stormgen.flood.elements import SubBasin


def simulate_soil_moisture(
    subbasin: SubBasin, rain_mm: np.ndarray, step_h: float, resets: Mapping[int, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the runoff (mm) from `rain_mm` (series, step), and the saturation (0 to 1) before each step.

    This is the production store of the GR4 models, without percolation, solved exactly within a step. At
    saturation f, a fraction f² of the rain in excess of evaporation runs off, and in dry weather the store
    loses f (2 − f) of the potential evaporation. `resets` maps step indices, including 0, to values of f.
    """
    net_input = (rain_mm - subbasin.evaporation_mm_day * step_h / 24) / subbasin.soil_mm
    wetting = np.tanh(net_input.clip(0))
    drying = np.tanh((-net_input).clip(0))
    saturation: Any = 0.0
    saturation_by_step = []
    for step, (gain, loss) in enumerate(zip(_split_steps(wetting), _split_steps(drying), strict=True)):
        if step in resets:
            (saturation,) = _split_steps(np.broadcast_to(resets[step], len(rain_mm))[:, None])
        saturation_by_step.append(saturation)
        saturation = (saturation + gain) / (1 + saturation * gain)
        saturation = saturation * (1 - loss) / (1 + (1 - saturation) * loss)
    initial_saturation = np.reshape(saturation_by_step, rain_mm.shape[::-1]).T
    infiltration = (initial_saturation + wetting) / (1 + initial_saturation * wetting) - initial_saturation
    return (net_input - infiltration).clip(0) * subbasin.soil_mm, initial_saturation


def fill_deficit(
    subbasin: SubBasin, rain_mm: np.ndarray, initial_deficit_mm: np.ndarray, step_h: float
) -> np.ndarray:
    """Return the part of `rain_mm` (series, step) that exceeds the moisture deficit.

    In dry steps the deficit recovers at `evaporation_mm_day`, up to `max_deficit_mm` or else `initial_mm`.
    """
    max_deficit_mm = subbasin.initial_mm if subbasin.max_deficit_mm is None else subbasin.max_deficit_mm
    deficits_mm = np.broadcast_to(initial_deficit_mm.clip(max=max_deficit_mm), len(rain_mm))[:, None]
    if not subbasin.evaporation_mm_day:
        return np.clip(rain_mm.cumsum(1) - deficits_mm, 0, rain_mm)
    (deficit_mm,) = _split_steps(deficits_mm)
    surplus_by_step = []
    for change_mm in _split_steps(np.where(rain_mm > 0, -rain_mm, subbasin.evaporation_mm_day * step_h / 24)):
        # Products with comparisons clip floats and arrays alike.
        deficit_mm = deficit_mm + change_mm
        surplus_mm = -deficit_mm * (deficit_mm < 0)
        deficit_mm = deficit_mm + surplus_mm - (deficit_mm - max_deficit_mm) * (deficit_mm > max_deficit_mm)
        surplus_by_step.append(surplus_mm)
    return np.reshape(surplus_by_step, rain_mm.shape[::-1]).T


def route_interflow(inflow_mm: np.ndarray, scale_mm: float, step_h: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the outflow (series, step; mm) of an initially empty store, and its final storage (mm).

    At storage S the store releases (S / `scale_mm`)² mm per hour, so it drains quickly after a large storm
    and slowly afterwards.
    """
    drainage_coefficient = step_h / scale_mm**2
    outflow_by_step = []
    storage_mm: Any = 0.0
    # Operator splitting: half of the inflow arrives before the step's drainage, and half after it.
    for half_inflow_mm in _split_steps(inflow_mm / 2):
        undrained_mm = storage_mm + half_inflow_mm
        drained_mm = undrained_mm / (1 + drainage_coefficient * undrained_mm)
        outflow_by_step.append(undrained_mm - drained_mm)
        storage_mm = drained_mm + half_inflow_mm
    return np.reshape(outflow_by_step, inflow_mm.shape[::-1]).T, np.asarray(storage_mm)


def _split_steps(values: np.ndarray) -> Any:
    """Return `values` (series, step) as an iterable over steps.

    A record is a single long series, for which Python floats are twenty times as fast as arrays.
    """
    return values[0].tolist() if len(values) == 1 else np.ascontiguousarray(values.T)
