"""Parse the rainfall units and time units that files use."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import cftime
import numpy as np
from numpy.typing import ArrayLike

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.time_zones import (
    create_time_units_error,
    resolve_utc_offset_s,
    split_time_units,
)
from stormgen.rainfall.record import HOUR, MINUTE, SECOND, Times

TIME_BATCH_SIZE = 2**16  # Processing all the times of a long record at once takes many times their memory.
MAX_SECONDS_FROM_EPOCH = 9_000_000_000  # Just within the range of datetime64[ns].
_MM_BY_DEPTH_PATTERN = {
    r"mm|millimet(?:er|re)s?|(?:kg|l)(?:m-2|/m2)": 1.0,
    r"cm|centimet(?:er|re)s?": 10.0,
    r"m|met(?:er|re)s?": 1000.0,
    r"in|inch|inches": 25.4,
}
_SECONDS_BY_PERIOD_PATTERN = {
    r"s|secs?|seconds?": 1,
    r"mins?|minutes?": 60,
    r"h|hrs?|hours?": 3600,
    r"d|days?": 86400,
}
# IMERG labels Gregorian dates "julian". From 1901 to 2099 the two calendars have the same leap years.
_SUPPORTED_CALENDARS = ("standard", "gregorian", "proleptic_gregorian", "julian")


class RainUnits(NamedTuple):
    """A stored value of 1 means `mm` millimetres: per `seconds` for a rate, or per step if that is None.

    `text` is the original spelling. `is_cumulative` marks running totals, which grow until they are reset.
    `period` is the accumulation period, if the text states one. Where the user gave the units, `file_units`
    are the file's own, which they may contradict only if `is_override` is True.
    """

    mm: float
    seconds: float | None = None
    text: str = "mm"
    is_cumulative: bool = False
    period: np.timedelta64 | None = None
    is_override: bool = False
    file_units: RainUnits | None = None

    def format(self, qualifier: str) -> str:
        """Return the text that states these units with one more qualifier, such as "cumulative"."""
        qualifiers = [
            "cumulative" if self.is_cumulative else "",
            f"over {format_period(self.period)}" if self.period is not None else "",
            "override" if self.is_override else "",
        ]
        return " ".join(filter(None, [self.text, *qualifiers, qualifier]))

    def compute_mm_factor(self, step: np.timedelta64) -> float:
        """Return the factor that converts a stored value to mm over one `step`."""
        if not self.seconds:
            return self.mm
        return self.mm * (float(step / SECOND) / self.seconds)


@lru_cache(maxsize=64)
def parse_units(text: str) -> RainUnits:
    """Parse a depth (mm, kg m-2, in) or a rate (mm/h, kg m-2 s-1, mm/5min) in any common spelling.

    Three qualifiers may follow: "cumulative" marks a running total, "over 6h" states the accumulation
    period, and "override" replaces the units that a file states.
    """
    if "override" in text.lower():
        return parse_units(re.sub("(?i)override", "", text).strip(" ,"))._replace(is_override=True)
    if "cumulative" in text.lower():
        depth_text = re.sub("(?i)cumulative", "", text).strip(" ,_-")
        return parse_units(depth_text)._replace(is_cumulative=True)
    if match := re.fullmatch(r"(?i)(.+?)\s+over\s+([1-9]\d*)\s*([a-z]+)", text):
        for period_pattern, seconds in _SECONDS_BY_PERIOD_PATTERN.items():
            if (
                re.fullmatch(period_pattern, match[3].lower())
                and int(match[2]) * seconds < MAX_SECONDS_FROM_EPOCH
            ):
                return parse_units(match[1])._replace(period=int(match[2]) * seconds * SECOND)
    normalized = text.lower().replace(" per ", "/").translate(str.maketrans("²¹⁻", "21-"))
    normalized = re.sub(r"[\s*^·\[\](){}]|\.(?!\d)", "", normalized).replace("/m2s", "/m2/s")
    normalized = re.sub("ofwater(equivalent)?", "", normalized)
    for depth_pattern, mm in _MM_BY_DEPTH_PATTERN.items():
        scaled_depth_pattern = rf"(?P<scale>\d*\.?\d+)?(?:{depth_pattern})"
        if match := re.fullmatch(scaled_depth_pattern, normalized):
            return RainUnits(mm * float(match["scale"] or 1), None, text)
        for period_pattern, seconds in _SECONDS_BY_PERIOD_PATTERN.items():
            divisor_pattern = rf"(?:/(?P<count>[1-9]\d*)?(?:{period_pattern})|(?:{period_pattern})-1)"
            if match := re.fullmatch(scaled_depth_pattern + divisor_pattern, normalized):
                return RainUnits(mm * float(match["scale"] or 1), seconds * int(match["count"] or 1), text)
    cause = f"the units {text!r} are not a depth or rate of rain" if text else "the rain has no units"
    raise StormGenError(t"{cause}; give {Parameter('units')}, such as mm, in or mm/h.")


def find_named_period(label: str) -> np.timedelta64 | None:
    """Return the one accumulation period that a variable's name states, as "6-hour precipitation" does."""
    text = re.sub(r"[-_]", " ", label.lower())
    periods = {
        int(count) * (MINUTE if unit.startswith("m") else HOUR)
        for count, unit in re.findall(
            r"(?<![\w.])0?([1-9]\d{0,2}) ?(h|hrs?|hours?|hourly|min|minutes?)\b", text
        )
    }
    if re.search(
        r"(?<!\d )(?<!half )(?<!sub )(?<!three )(?<!six )\bhourly|(past|previous|last) hour\b", text
    ):
        periods.add(HOUR)
    if "daily" in text:
        periods.add(24 * HOUR)
    return periods.pop() if len(periods) == 1 else None


def format_period(period: np.timedelta64) -> str:
    """Return a period as `parse_units` reads it, such as "6h" or "5min"."""
    minutes = round(period / MINUTE)
    return f"{minutes}min" if minutes % 60 else f"{minutes // 60}h"


def decode_times(values: ArrayLike, units: str, calendar: str = "standard") -> Times:
    """Decode CF times to whole seconds. Floats are rounded to 30 s, which absorbs their rounding error."""
    numbers = np.asarray(values)
    if numbers.ndim == 1 and len(numbers) > TIME_BATCH_SIZE:
        times = np.empty(len(numbers), "datetime64[s]")
        for start_index in range(0, len(numbers), TIME_BATCH_SIZE):
            batch = slice(start_index, start_index + TIME_BATCH_SIZE)
            times[batch] = decode_times(numbers[batch], units, calendar)
    elif numbers.dtype.kind == "M":
        times = (numbers + np.timedelta64(500, "ms")).astype("datetime64[s]")
    else:
        epoch_value, units_per_day = _parse_time_units(units, calendar.lower())
        seconds = (numbers.astype(float) - epoch_value) * (86400 / units_per_day)
        resolution_s = 30 if numbers.dtype.kind == "f" else 1
        rounded_seconds = np.round(seconds / resolution_s) * resolution_s
        is_in_range = np.abs(seconds) < MAX_SECONDS_FROM_EPOCH
        times = np.where(is_in_range, rounded_seconds, np.nan).astype("datetime64[s]")
    if np.isnat(times).any():
        raise StormGenError("some times are missing, or outside the years 1685 to 2255; repair them.")
    return times


@lru_cache(maxsize=64)
def _parse_time_units(units: str, calendar: str) -> tuple[float, float]:
    """Return the stored value of 1970-01-01, and the length of one day in `units`."""
    if calendar not in _SUPPORTED_CALENDARS:
        raise StormGenError(
            f"the {calendar} calendar is not supported; convert the times to the standard calendar."
        )
    local_units, zone = split_time_units(units)
    local_epoch = datetime(1970, 1, 1) + timedelta(seconds=resolve_utc_offset_s(zone))
    try:
        epoch_value, next_day_value = cftime.date2num(
            [local_epoch, local_epoch + timedelta(days=1)], local_units, calendar
        )
    except (ValueError, TypeError) as error:
        raise create_time_units_error(units) from error
    return float(epoch_value), float(next_day_value - epoch_value)
