"""Read the time of a single-field file from its name."""

import re
from datetime import datetime
from pathlib import Path

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.record import HOUR

MONTH_ABBREVIATIONS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
"""In English, as file formats write them. `calendar` and `strptime` follow the locale."""

_TIMESTAMP_PATTERN = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)"
    r"(?:[-_.T ]?S?(\d\d)(?:[-_:h]?(\d\d)(?:[-_:]?(\d\d))?)?(?!h))?(?!\d)",
    re.IGNORECASE,
)


def has_filename_time(filename: str) -> bool:
    """Return True if `filename` contains a date."""
    return _TIMESTAMP_PATTERN.search(filename) is not None


def parse_filename_time(filename: str) -> np.datetime64:
    """Return the only date and time in `filename`."""
    times = set()
    for match in _TIMESTAMP_PATTERN.finditer(filename):
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
        if hour > 24:  # Hour 24 is a common way to write the end of a day.
            continue
        try:
            time_without_hour = datetime(year, month, day, 0, minute, second)
        except ValueError:
            continue
        times.add(np.datetime64(time_without_hour, "s") + hour * HOUR)
    if len(times) != 1:
        cause = "more than one time" if times else "no time"
        raise StormGenError(
            f"its name contains {cause}; name it like rain_20170826-0200{Path(filename).suffix}, in UTC."
        )
    return times.pop()
