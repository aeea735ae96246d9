"""Select time steps by the dates and periods that users write."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.record import parse_time

_DATE_PATTERN = re.compile(r"(\d{8}|\d{4}\D\d\d?\D\d\d?)\s*(UTC|GMT)?", re.IGNORECASE)


def mask_periods(
    start_times: pd.DatetimeIndex, periods: Sequence[str], step_hours: float, parameter_name: str
) -> NDArray[np.bool_]:
    """Return True for each time step, identified by its start time, that overlaps one of `periods`."""
    is_in_any_period = np.zeros(len(start_times), bool)
    for period in periods:
        earliest_start, latest_start = _parse_period(period, parameter_name)
        earliest_start -= pd.Timedelta(hours=max(step_hours - 1, 0))
        latest_start += pd.Timedelta(hours=max(1 - step_hours, 0))
        is_in_period = (start_times >= earliest_start) & (start_times <= latest_start)
        if not is_in_period.any():
            raise StormGenError(
                t"{Parameter(parameter_name, period)} contains no hour of the record; check the dates."
            )
        is_in_any_period |= is_in_period
    return is_in_any_period


def _parse_period(period: str, parameter_name: str) -> tuple[pd.Timestamp, pd.Timestamp]:
    """Return the earliest and latest start time of the hours in `period`.

    A date means its whole day, and a time means the hour that ends then.
    """
    endpoints = [endpoint.strip() for endpoint in period.split("/")]
    if len(endpoints) > 2 or not all(map(_DATE_PATTERN.match, endpoints)):
        raise StormGenError(
            t"{Parameter(parameter_name, period)} is not a date or period; "
            t"write 2017-08-27, or 2017-08-25/2017-08-30T06:00."
        )
    earliest_start = pd.Timestamp(parse_time(endpoints[0], Parameter(parameter_name)))
    if not _DATE_PATTERN.fullmatch(endpoints[0]):
        earliest_start -= pd.Timedelta(hours=1)
    latest_start = pd.Timestamp(parse_time(endpoints[-1], Parameter(parameter_name)))
    if _DATE_PATTERN.fullmatch(endpoints[-1]):
        latest_start += pd.Timedelta(hours=23, minutes=59)
    else:
        latest_start -= pd.Timedelta(hours=1)
    return earliest_start, latest_start
