"""Parse the origin and the time zone in CF time units, without ignoring any part of the text."""

import re

from stormgen.errors import Parameter, StormGenError

# Abbreviations with several meanings (AST, BST, CST, EST, IST, MST, PST) are deliberately absent.
_OFFSET_HOURS_BY_ZONE = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "HKT": 8,
    "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EDT": -4, "CDT": -5, "MDT": -6, "PDT": -7, "AKDT": -8, "AKST": -9, "HST": -10,
}  # fmt: skip
_OFFSET_PATTERN = re.compile(
    r"(?:(?:UTC?|GMT)\s*(?=[+-]))?(?P<sign>[+-]?)\s*(?P<hours>0?\d|1[0-4])(?::?(?P<minutes>[0-5]\d))?"
    r"(?:\s*(?:UTC|GMT))?"
)
_TIME_UNITS_PATTERN = re.compile(
    r"(?P<unit>\w+)\s+since\s+"
    r"(?:(?P<date>\d{1,4}[-/]\d\d?[-/]\d\d?)|(?P<compact_date>\d{8}))"
    r"(?:(?:\s+|\s*T|_)(?:(?P<compact_clock>\d{4}(?:\d\d)?)|(?P<clock>\d\d?(?::\d\d?(?::\d\d?(?:\.\d*)?)?)?)))?"
    r"(?:\.0*)?(?![\d:.])\s*(?P<zone>.*)",
    re.IGNORECASE,
)


def parse_utc_offset_s(zone: str) -> int | None:
    """Return the seconds by which `zone`, such as "UTC+8", "-06:00" or "JST", is ahead of UTC, or None."""
    zone = zone.strip("() ").upper()
    if zone in _OFFSET_HOURS_BY_ZONE:
        return round(3600 * _OFFSET_HOURS_BY_ZONE[zone])
    match = _OFFSET_PATTERN.fullmatch(zone)
    if not match:
        return None
    offset_s = 3600 * int(match["hours"]) + 60 * int(match["minutes"] or 0)
    return -offset_s if match["sign"] == "-" else offset_s


def split_time_units(units: str) -> tuple[str, str]:
    """Return `units` as "<unit> since Y-M-D h:m:s", and the text after the origin, which names its zone."""
    match = _TIME_UNITS_PATTERN.fullmatch(units.strip())
    if not match:
        raise create_time_units_error(units)
    if compact_date := match["compact_date"]:
        date = f"{compact_date[:4]}-{compact_date[4:6]}-{compact_date[6:]}"
    else:
        date = match["date"].replace("/", "-")
    clock_fields = re.findall(r"\d\d", match["compact_clock"] or "") or (match["clock"] or "0").split(":")
    clock = ":".join([*clock_fields, "0", "0"][:3]).rstrip(".")
    return f"{match['unit']} since {date} {clock}", match["zone"]


def resolve_utc_offset_s(zone: str) -> int:
    """Return the offset of the zone in a file's time units. No zone means UTC, as in CF."""
    offset_s = parse_utc_offset_s(zone) if zone else 0
    if offset_s is None:
        raise StormGenError(
            t"the time zone {zone!r} in its time units is ambiguous or unknown; run convert on it with the "
            t"offset from UTC, such as {Parameter('time_zone', 'UTC-6')}."
        )
    return offset_s


def create_time_units_error(units: str) -> StormGenError:
    return StormGenError(
        f"the time units {units!r} cannot be read; expected a form such as 'hours since 2000-01-01'."
    )
