"""Select the members and the hours of rain that a figure or an animation shows."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Basin, get_step_hours, select_members_over_basin
from stormgen.rainfall.record import HOUR, parse_time

type HourRange = Sequence[float | str]
"""A start and an end, each as hours from the start of the rain or as an ISO 8601 time."""

ELAPSED_HOURS = "elapsed_h"


def select_storm_view(
    rain: xr.DataArray,
    basin: Basin | None = None,
    hours: HourRange | None = None,
    members: Sequence[int] | None = None,
) -> xr.DataArray:
    """Return `members` and `hours` of `rain`, with each step's end in the coordinate `elapsed_h`."""
    if "time" not in rain.dims:
        rain = rain.expand_dims("time")
    if basin is not None:
        rain = select_members_over_basin(rain, basin)
    if members is not None:
        rain = _select_members(rain, members)
    step_h = get_step_hours(rain)
    end_hours = (rain["time"].values - rain["time"].values[0]) / HOUR + step_h
    rain = rain.assign_coords({ELAPSED_HOURS: ("time", end_hours)})
    if hours is None:
        return rain
    if np.shape(hours) != (2,):
        raise StormGenError(t"{Parameter('hours', hours)} is not a range; give a start and an end.")
    start_h, end_h = (_convert_to_elapsed_hours(rain, value) for value in hours)
    indices = np.flatnonzero((end_hours > start_h + 1e-6) & (end_hours - step_h < end_h - 1e-6))
    if not start_h < end_h or not indices.size:
        raise StormGenError(
            t"{Parameter('hours')} is hour {start_h:g} to hour {end_h:g} of the rain; expected an ascending "
            t"range within 0 to {end_hours[-1]:g}."
        )
    return rain.isel(time=slice(indices[0], indices[-1] + 1))


def has_member_dates(rain: xr.DataArray) -> bool:
    """Return True if each member has its own dates or none, so that only elapsed time is meaningful."""
    return "history_end" in rain.coords or "stress_test" in rain.coords


def _select_members(rain: xr.DataArray, members: Sequence[int]) -> xr.DataArray:
    if "member" not in rain.dims:
        raise StormGenError(t"{Parameter('members')} applies to a storm set, and this is a record; omit it.")
    numbers = rain["member"].values
    if not len(members) or not np.isin(members, numbers).all():
        raise StormGenError(
            t"{Parameter('members')} is {list(members)}; expected member numbers of the set, from "
            t"{numbers.min()} to {numbers.max()}."
        )
    return rain.sel(member=list(members))


def _convert_to_elapsed_hours(rain: xr.DataArray, value: float | str) -> float:
    if isinstance(value, Real):
        return float(value)
    start_time = rain["time"].values[0] - rain["step"].values
    return float((parse_time(value, Parameter("hours")) - start_time) / HOUR)
