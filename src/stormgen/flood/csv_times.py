"""Parse the times of a CSV table to UTC, with a time zone in each cell or in a column of its own."""

import re
import warnings
from datetime import timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.time_zones import parse_utc_offset_s
from stormgen.rainfall.record import to_utc_times
from stormgen.runtime import PathLike

_TIME_COLUMNS = ("time", "datetime", "date_time", "timestamp", "time_utc", "datetime_utc")
_USGS_ZONE_COLUMN = "tz_cd"
_ZONE_COLUMNS = (_USGS_ZONE_COLUMN, "tz", "timezone", "time_zone", "utc_offset")
# The US meanings of abbreviations that also name zones elsewhere, and the USGS's codes for Guam and Samoa.
_US_OFFSET_HOURS_BY_ZONE = {
    "AST": -4,
    "EST": -5,
    "CST": -6,
    "MST": -7,
    "PST": -8,
    "SST": -11,
    "GST": 10,
    "CHST": 10,
}
_US_DAYLIGHT_ZONES = {"EDT", "CDT", "MDT", "PDT"}
# Numeric offsets are included, so that they take precedence over a zone column.
_ZONE_SUFFIX_PATTERN = re.compile(
    r"(?i)^(?P<local>.*?\d:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?+|.*?\d(?= ?\(?(?:UTC|GMT))) ?"
    r"\(?(?P<zone>[A-Z][A-Z_/]*(?: ?[-+][\d:]+)?|[-+][\d:]+)\)?$"
)
_END_OF_DAY_PATTERN = r"(?<=[ T])24:00(?=(?::00)?$)"


def parse_times(table: pd.DataFrame, source: PathLike) -> np.ndarray:
    """Return the times of a table of text in UTC. Times with no zone are UTC.

    Dates are rejected if day-first and month-first parsing disagree. `source` names the table in errors.
    """
    text = _get_time_text(table, source)
    parts = text.str.extract(_ZONE_SUFFIX_PATTERN)
    local_times = _parse_local_times(parts["local"].fillna(text), source)
    zones = parts["zone"]
    zone_column = next((name for name in _ZONE_COLUMNS if name in table), None)
    if zone_column:
        zones = zones.fillna(table[zone_column])
    if not zone_column and zones.isna().all():
        return local_times
    if zones.isna().any():
        raise StormGenError(
            f"{source}: {text[zones.isna()].iloc[0]!r} has no time zone; give one in every row."
        )

    zone_names = set(zones)
    is_north_american = (
        zone_column == _USGS_ZONE_COLUMN or "discharge_cfs" in table or _US_DAYLIGHT_ZONES & zone_names
    )
    times = local_times.copy()
    for name in sorted(zone_names):
        is_in_zone = (zones == name).to_numpy()
        zone = _parse_zone(name, source, is_north_american=bool(is_north_american))
        try:
            zoned_times = pd.DatetimeIndex(local_times[is_in_zone]).tz_localize(zone, ambiguous="infer")
        except ValueError as error:
            raise StormGenError(
                f"{source}: a time is skipped or repeated by daylight saving in {name}; give UTC offsets."
            ) from error
        times[is_in_zone] = to_utc_times(zoned_times)
    return times


def _get_time_text(table: pd.DataFrame, source: PathLike) -> pd.Series:
    """Return the time column, preceded by the column `date` if it holds only times of day."""
    column = next((name for name in _TIME_COLUMNS if name in table), None)
    if column is None or table[column].isna().any():
        raise StormGenError(f"{source} requires a column `time` with a value in every row.")
    text = table[column].astype(str).str.replace("\u2212", "-")
    non_numeric_text = text[~text.str.contains(r"\d")]
    if len(non_numeric_text):
        raise StormGenError(f"{source}: {non_numeric_text.iloc[0]!r} is not a time; remove that row.")
    if text.str.match(r"\d\d?:\d\d").any():
        if "date" not in table or table["date"].isna().any():
            raise StormGenError(f"{source}: some times have no date; use the form 2014-10-13T06:00.")
        return table["date"] + " " + text
    return text


def _parse_zone(name: str, source: PathLike, *, is_north_american: bool) -> tzinfo:
    """Parse an abbreviation, an offset such as UTC-5 (five hours behind UTC), or an IANA name."""
    if is_north_american and name.upper() in _US_OFFSET_HOURS_BY_ZONE:
        return timezone(timedelta(hours=_US_OFFSET_HOURS_BY_ZONE[name.upper()]))
    if (offset_s := parse_utc_offset_s(name.replace("\u2212", "-"))) is not None:
        return timezone(timedelta(seconds=offset_s))
    error = StormGenError(
        f"{source}: the time zone {name!r} is unknown or ambiguous; write it as UTC-6 or UTC+8."
    )
    if "/" not in name:
        raise error
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as cause:
        raise error from cause


def _parse_local_times(text: pd.Series, source: PathLike) -> np.ndarray:
    is_end_of_day = text.str.contains(_END_OF_DAY_PATTERN).to_numpy()
    text = text.str.replace(_END_OF_DAY_PATTERN, "00:00", regex=True)
    if text.str.match(r"\d{4}\D").all():
        candidates = _try_parse_times(text, format="ISO8601") or _try_parse_times(text, format="mixed")
    else:
        candidates = _try_parse_times(text, dayfirst=False) + _try_parse_times(text, dayfirst=True)
    if not candidates or not np.array_equal(candidates[0], candidates[-1]):
        raise StormGenError(
            f"{source}: times such as {text.iloc[0]!r} are invalid or ambiguous; write 2014-10-13T06:00."
        )
    return candidates[0] + is_end_of_day * np.timedelta64(1, "D")


def _try_parse_times(text: pd.Series, **options: Any) -> list[np.ndarray]:
    """Return a list that holds the times parsed with pandas' `options`, or an empty list if parsing fails."""
    try:
        # pandas warns when it overrides `dayfirst` or cannot infer a format; the caller compares the results.
        with warnings.catch_warnings(action="ignore"):
            return [to_utc_times(pd.to_datetime(text, utc=True, **options))]
    except ValueError, OverflowError:
        return []
