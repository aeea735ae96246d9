"""Size the detention storage that limits the outlet flow to a given rate."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.rates import compute_exceedance_rates, compute_return_levels
from stormgen.flood.frequency import compute_resolved_levels
from stormgen.flood.level_pool import route_level_pool
from stormgen.flood.occurrence_rates import compute_effective_rates
from stormgen.flood.pond import Pond

_VOLUME_RELATIVE_TOLERANCE = 0.002


def storage_needed(floods: xr.Dataset, outflow_m3s: float, years: float | None = None) -> pd.Series:
    """Compute the storage at the outlet, in place of the project, that limits the peak flow.

    Parameters
    ----------
    floods : xarray.Dataset
        The result of `route_flood`, with hydrographs.
    outflow_m3s : float
        The allowable outflow, in m³/s. It must exceed the baseflow.
    years : float, optional
        The return period at which the limit must hold, in years. By default it must hold in every storm,
        which suits design storms.

    Returns
    -------
    pandas.Series
        `outflow_m3s`, `return_period_years` and two volumes in m³. `least_m3` is the lower bound: the storage
        behind an ideal gate that releases the allowable outflow whenever it can. `orifice_m3` is for a pond
        with vertical walls, whose floor orifice releases the allowable outflow when the pond is full.

    Raises
    ------
    StormGenError
        If the storms do not resolve `years`, or the hydrographs end while the flow is above `outflow_m3s`.

    Examples
    --------
    >>> floods = stormgen.route_flood(stormgen.open_rain("scenarios.nc"), "model.toml")
    >>> stormgen.storage_needed(floods, outflow_m3s=450, years=100)["orifice_m3"]
    """
    has_peak = floods["peak_m3s"].notnull().values
    inflow_m3s = floods.get("flow_without_m3s", floods["flow_m3s"]).values[has_peak].astype(float)
    step_h = float(floods["hour"][1])
    baseflow_m3s = inflow_m3s[:, 0].min()
    if not baseflow_m3s < outflow_m3s < np.inf:
        raise StormGenError(
            t"{Parameter('outflow_m3s')} is {outflow_m3s:g}; expected more than the baseflow, "
            t"{baseflow_m3s:g} m3/s."
        )
    inflow_m3s[:, 0] = baseflow_m3s  # The pond starts every flood in equilibrium with the baseflow.
    inflow_m3s = np.nan_to_num(inflow_m3s)  # In a record, NaN follows the start of the next flood.
    inflow_peaks_m3s = inflow_m3s.max(1)
    compute_design_value = _build_design_statistic(floods, has_peak, inflow_peaks_m3s, years)
    if compute_design_value(inflow_m3s[:, -1]) > outflow_m3s:
        raise StormGenError(
            t"The flow exceeds {outflow_m3s:g} m3/s when the hydrographs end; increase {Parameter('tail_h')}."
        )

    cumulative_excess_m3 = (inflow_m3s - outflow_m3s).cumsum(1) * 3600 * step_h
    gate_storage_m3 = cumulative_excess_m3 - np.minimum.accumulate(cumulative_excess_m3, axis=1)
    min_volume_m3 = compute_design_value(gate_storage_m3.max(1))
    exceeds_limit = inflow_peaks_m3s > outflow_m3s

    def is_sufficient(volume_m3: float) -> bool:
        pond = Pond.from_orifice("required storage", volume_m3, outflow_m3s)
        peaks_m3s = inflow_peaks_m3s.copy()
        peaks_m3s[exceeds_limit] = route_level_pool(inflow_m3s[exceeds_limit], pond, step_h).outflow_m3s.max(
            1
        )
        return compute_design_value(peaks_m3s) <= outflow_m3s

    orifice_volume_m3 = _bisect_volume(is_sufficient, max(min_volume_m3, 1e-3)) if min_volume_m3 else 0.0
    return pd.Series(
        {
            "outflow_m3s": outflow_m3s,
            "return_period_years": years,
            "least_m3": min_volume_m3,
            "orifice_m3": orifice_volume_m3,
        },
        dtype=float,
    )


def _build_design_statistic(
    floods: xr.Dataset, has_peak: np.ndarray, peaks_m3s: np.ndarray, years: float | None
) -> Callable[[np.ndarray], float]:
    """Return a function that reduces a value per storm to its `years` return level, or else its maximum."""
    if years is None:
        return lambda values: float(values.max())
    rates = compute_effective_rates(floods)[has_peak]
    target_rates = compute_exceedance_rates(years)
    if np.isnan(compute_resolved_levels(peaks_m3s, rates, target_rates)[0]):
        raise StormGenError(
            t"The storms do not resolve {years:g} years; use more storms, or change {Parameter('years')}."
        )
    # Not `compute_resolved_levels`: after a pond attenuates rare floods, a frequent one may be the largest.
    return lambda values: float(compute_return_levels(values, rates, target_rates)[0])


def _bisect_volume(is_sufficient: Callable[[float], bool], min_volume_m3: float) -> float:
    """Return the smallest sufficient volume, bracketed by doubling from `min_volume_m3`."""
    lower_m3 = upper_m3 = min_volume_m3
    while not is_sufficient(upper_m3):
        lower_m3 = upper_m3
        upper_m3 *= 2
    while upper_m3 - lower_m3 > _VOLUME_RELATIVE_TOLERANCE * upper_m3:
        middle_m3 = (lower_m3 + upper_m3) / 2
        if is_sufficient(middle_m3):
            upper_m3 = middle_m3
        else:
            lower_m3 = middle_m3
    return upper_m3
