"""Baseflow that does not come from the losses: steady, monthly, and exponential recession."""

import math

import numpy as np

from stormgen.flood.elements import SubBasin


def compute_baseflow(
    subbasin: SubBasin,
    runoff_m3s: np.ndarray,
    step_h: float,
    spell_starts: np.ndarray,
    start_times: np.ndarray,
) -> np.ndarray:
    """Return the baseflow (m³/s) to add to `runoff_m3s` (series, time), in a shape that broadcasts to it.

    `spell_starts` index the times, and `start_times` (series,) is the first time of each series.
    """
    elapsed_h = np.arange(runoff_m3s.shape[1]) * step_h
    log_decay = math.log(subbasin.recession_ratio) * elapsed_h / 24
    baseflow_m3s = subbasin.baseflow_m3s_km2 * subbasin.area_km2 * np.exp(log_decay)[None]
    if subbasin.monthly_baseflow_m3s is not None:
        unique_times, series_indices = np.unique(start_times, return_inverse=True)
        times = unique_times[:, None] + (elapsed_h * 3600).round().astype("timedelta64[s]")
        months = times.astype("datetime64[M]").astype(int) % 12
        baseflow_m3s = baseflow_m3s + np.array(subbasin.monthly_baseflow_m3s)[months][series_indices]
    if not (subbasin.threshold_ratio or subbasin.threshold_m3s):
        return baseflow_m3s

    total_m3s = runoff_m3s + baseflow_m3s
    if subbasin.threshold_ratio:
        spells = np.split(total_m3s, spell_starts[1:], axis=1)
        peak_m3s = np.hstack([np.maximum.accumulate(spell, axis=1) for spell in spells])
        capped_m3s = np.minimum(total_m3s, subbasin.threshold_ratio * peak_m3s)
    else:
        capped_m3s = np.minimum(total_m3s, subbasin.threshold_m3s or 0)
    # Below the threshold, the total flow falls no faster than the recession. The lower bound on it is the
    # largest of the recessions from all earlier times, which is a running maximum in logarithms.
    log_origins = np.log(capped_m3s.clip(1e-30)) - log_decay
    log_recession = np.maximum.accumulate(log_origins, axis=1) + log_decay
    receding_m3s = np.exp(log_recession)
    return np.maximum(total_m3s, receding_m3s) - runoff_m3s
