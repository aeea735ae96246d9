"""Divide a record into wet spells and floods.

The record itself is routed continuously, so that pond storage and baseflow carry over between floods.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.flood.model import FloodModel
from stormgen.rainfall import get_step_hours
from stormgen.rainfall.record import find_true_runs

SPELL_SEPARATION_HOURS = 24
WET_INTENSITY_MM_H = 0.1
MAX_FLOOD_DURATION_DAYS = 15
_STORM_COORDINATES = frozenset({"history_end", "antecedent_mm"})


class WetSpells(NamedTuple):
    """The wet spells of a record. Each array has one value per spell."""

    start_indices: np.ndarray
    """The first wet step, or 0 if that is within `SPELL_SEPARATION_HOURS` of the start of the record."""
    stop_indices: np.ndarray
    """The step `SPELL_SEPARATION_HOURS` after the last wet step."""
    has_gap: np.ndarray
    """Whether rain is missing in the spell, or within `SPELL_SEPARATION_HOURS` of it."""
    is_censored: np.ndarray
    """Whether the record starts or ends within `SPELL_SEPARATION_HOURS` of the spell."""

    @property
    def is_complete(self) -> np.ndarray:
        return ~(self.has_gap | self.is_censored)


class AntecedentRain(NamedTuple):
    """The rain that a record has in the antecedent period of each wet spell. Arrays are (spell, basin)."""

    observed_mm: np.ndarray
    observed_fraction: np.ndarray
    """The fraction of the period that is inside the record and not missing."""

    def estimate_depths(self, model: FloodModel) -> np.ndarray:
        """Return the antecedent depths (mm) of the whole period, in which unobserved steps are not dry.

        With up to half of the period observed, antecedent moisture is average. From there the estimate
        changes linearly to the observed rate, so that it is continuous in the length of the record. It is
        never less than the observed depth.
        """
        average_mm = np.array([subbasin.average_after_mm for subbasin in model.subbasins])
        observed_weight = (2 * self.observed_fraction - 1).clip(0)
        extrapolated_mm = self.observed_mm / self.observed_fraction.clip(0.5)
        estimate_mm = observed_weight * extrapolated_mm + (1 - observed_weight) * average_mm
        return np.maximum(estimate_mm, self.observed_mm)


def is_record(rain: xr.DataArray) -> bool:
    """Return whether `rain` is one continuous record, of any length.

    A storm set, one of its members and a design storm are events, whose antecedent moisture is an input.
    """
    if np.any(rain.coords.get("stress_test", False)):
        return False
    if "member" not in rain.dims:
        return _STORM_COORDINATES.isdisjoint(rain.coords)
    if exceeds_flood_duration(rain):  # Routed as single storms, their losses would never recover.
        raise StormGenError(
            t"The rain has members of over {MAX_FLOOD_DURATION_DAYS} days, which are records and not storms; "
            t"select one {Parameter('member')}."
        )
    return False


def exceeds_flood_duration(rain: xr.DataArray) -> bool:
    """Return whether `rain` is longer than `MAX_FLOOD_DURATION_DAYS`."""
    return rain.sizes["time"] * get_step_hours(rain) > 24 * MAX_FLOOD_DURATION_DAYS


def get_start_time(rain: xr.DataArray) -> np.datetime64:
    """Return the start of the first step."""
    return rain["time"].values[0] - rain["step"].values


def find_gap_ends(rain: xr.DataArray) -> np.ndarray:
    """Return the first step of `rain` (time, basin) after each gap of `SPELL_SEPARATION_HOURS` or more."""
    step_h = get_step_hours(rain)
    gaps = find_true_runs(np.isnan(rain.values).any(1))
    return np.array([stop for start, stop in gaps if (stop - start) * step_h >= SPELL_SEPARATION_HOURS], int)


def find_wet_spells(rain: xr.DataArray, areas_km2: np.ndarray) -> WetSpells:
    """Return the wet spells of `rain` (time, basin), from its area-weighted mean over the sub-basins."""
    step_h = get_step_hours(rain)
    depths_mm = rain.values
    separation_steps = round(SPELL_SEPARATION_HOURS / step_h)
    is_valid = ~np.isnan(depths_mm).any(1)
    # Summed one sub-basin at a time, because a copy of a long record of all of them is large.
    volumes = sum(area * np.nan_to_num(series) for area, series in zip(areas_km2, depths_mm.T, strict=True))
    is_wet = np.asarray(volumes) / areas_km2.sum() >= WET_INTENSITY_MM_H * step_h

    start_indices: list[int] = []
    stop_indices: list[int] = []
    for start, stop in find_true_runs(is_wet):
        if stop_indices and start < stop_indices[-1]:
            stop_indices[-1] = stop + separation_steps
        else:
            start_indices.append(start)
            stop_indices.append(stop + separation_steps)
    if not start_indices:
        if exceeds_flood_duration(rain):
            raise StormGenError(
                f"The record never reaches {WET_INTENSITY_MM_H:g} mm/h over the basin; check its units."
            )
        start_indices, stop_indices = [0], [len(is_valid) + separation_steps]

    starts = np.array(start_indices)
    stops = np.array(stop_indices)
    starts[starts < separation_steps] = 0  # A hyetograph of one storm keeps its own time origin.
    has_gap = [
        not is_valid[max(start - separation_steps, 0) : stop].all()
        for start, stop in zip(starts, stops, strict=True)
    ]
    return WetSpells(starts, stops, np.array(has_gap), (starts == 0) | (stops > len(is_valid)))


def measure_antecedent_rain(rain: xr.DataArray, spell_starts: np.ndarray, days: float) -> AntecedentRain:
    """Return the rain of the record `rain` (time, basin) in the `days` before each of `spell_starts`."""
    step_count = round(24 * days / get_step_hours(rain))
    depths_mm = rain.values
    windows = [depths_mm[max(start - step_count, 0) : start] for start in spell_starts]
    return AntecedentRain(
        observed_mm=np.array([np.nansum(window, 0) for window in windows]),
        observed_fraction=np.array([np.isfinite(window).sum(0) / step_count for window in windows]),
    )


def find_flood_starts(flow_m3s: np.ndarray, spell_starts: np.ndarray, step_h: float) -> np.ndarray:
    """Return the indices of the spells that start an independent flood. `spell_starts` index `flow_m3s`.

    A spell that does not double the flow belongs to the previous flood, unless that started more than
    `MAX_FLOOD_DURATION_DAYS` earlier. Otherwise a shower on the recession of a large flood would count as a
    second large flood.
    """
    peaks_m3s = np.maximum.reduceat(flow_m3s, spell_starts)
    first_spells = [0]
    for spell in range(1, len(spell_starts)):
        starting_flow_m3s = flow_m3s[spell_starts[spell]]
        doubles_flow = peaks_m3s[spell] > 2 * starting_flow_m3s + 1e-6
        flood_age_h = (spell_starts[spell] - spell_starts[first_spells[-1]]) * step_h
        if doubles_flow or flood_age_h > 24 * MAX_FLOOD_DURATION_DAYS:
            first_spells.append(spell)
    return np.array(first_spells)
