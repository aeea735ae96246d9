"""ECMWF's conventions in GRIB: local parameters in metres, and accumulations that are coded as instants."""

from typing import NamedTuple

from stormgen.errors import StormGenError
from stormgen.rainfall.record import HOUR
from stormgen.readers.grib_messages import GRIB1_DISCIPLINE, GribMessage, TimeWindow

_CENTRE = 98
_GRIB2_LOCAL_DISCIPLINE = 192
# Table 128, whose depths are in metres. GRIB2 has the same table as a local discipline.
_QUANTITY_BY_PARAMETER = {
    (discipline, 128, number): quantity
    for discipline in (GRIB1_DISCIPLINE, _GRIB2_LOCAL_DISCIPLINE)
    for number, quantity in {228: "total", 143: "convective", 142: "large-scale"}.items()
} | {(0, 1, 193): "total"}

# Codes of the MARS archive, from the tables in ecCodes.
_ERA5_CLASS = 23
_ERA5_LAND_CLASS = 33
_STANDARD_DEVIATION_TYPE = 18
_ENSEMBLE_ANALYSIS_STREAM = 1030
_MONTHLY_STREAMS = (1043, 1071, 1075, 1091, 1221, 1242, 1243)
_GRIB1_MEMBER_OCTETS = slice(49, 51)


class _MarsKeys(NamedTuple):
    """The archive's classification of a field. All codes are 0 if the message has no local section."""

    class_code: int = 0
    type_code: int = 0
    stream_code: int = 0


def get_local_quantity(message: GribMessage) -> str | None:
    """Return "total", "convective" or "large-scale" for ECMWF precipitation in metres, and otherwise None."""
    if not _uses_ecmwf_tables(message) or _read_mars_keys(message).type_code == _STANDARD_DEVIATION_TYPE:
        return None
    return _QUANTITY_BY_PARAMETER.get(message.parameter)


def get_accumulation_window(message: GribMessage) -> TimeWindow | None:
    """Return the interval over which a field with a local quantity accumulated.

    ECMWF accumulates from the start of the run, even where the header describes an instant. The exception is
    ERA5, whose runs begin at 06 and 18 UTC and whose fields cover only the time since the previous one.
    """
    keys = _read_mars_keys(message)
    if keys.stream_code in _MONTHLY_STREAMS:
        raise StormGenError("it contains ECMWF's monthly means; give the hourly product.")
    run_time = message.reference_time
    if message.is_accumulation and (window := message.window):
        return (run_time, window[1]) if keys.class_code == _ERA5_LAND_CLASS else window
    end_time = message.instant_time
    if end_time is None:
        return None
    # ERA5-Land, whose runs begin at 00 UTC, may carry ERA5's class.
    if keys.class_code == _ERA5_CLASS and run_time != run_time.astype("datetime64[D]"):
        step = 3 * HOUR if keys.stream_code == _ENSEMBLE_ANALYSIS_STREAM else HOUR
        return max(run_time, end_time - step), end_time
    return run_time, end_time


def get_grib1_member_id(message: GribMessage) -> bytes:
    """Return the octets that distinguish the ensemble members of a GRIB1 field. Empty for other centres."""
    return message.sections[1][_GRIB1_MEMBER_OCTETS] if _uses_ecmwf_tables(message) else b""


def get_product_name(message: GribMessage) -> str | None:
    """Return the name of an ECMWF product, or None for another centre's."""
    if message.centre != _CENTRE:
        return None
    name_by_class = {_ERA5_CLASS: "ECMWF ERA5", _ERA5_LAND_CLASS: "ECMWF ERA5-Land"}
    return name_by_class.get(_read_mars_keys(message).class_code, "ECMWF forecast")


def _uses_ecmwf_tables(message: GribMessage) -> bool:
    """Another centre declares that it uses ECMWF's GRIB1 tables by giving ECMWF as its sub-centre."""
    return message.centre == _CENTRE or (
        message.edition == 1 and message.sections[1].read_unsigned(26) == _CENTRE
    )


def _read_mars_keys(message: GribMessage) -> _MarsKeys:
    if message.edition == 1:
        section = message.sections[1]
        octet_ranges = ((42, 42), (43, 43), (44, 45))
    elif 2 in message.sections:
        section = message.sections[2]
        octet_ranges = ((8, 9), (10, 11), (12, 13))
    else:
        return _MarsKeys()
    if len(section) < octet_ranges[-1][-1]:
        return _MarsKeys()
    return _MarsKeys(*(section.read_unsigned(*octets) for octets in octet_ranges))
