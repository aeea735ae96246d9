"""Rain in GRIB: MRMS, Stage IV, HRRR, NBM amounts, ECMWF, and total precipitation from other centres."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.rainfall.record import HOUR, Depths
from stormgen.readers import ecmwf
from stormgen.readers.grib_grids import HRRR_SHAPE, NCEP_CENTRE
from stormgen.readers.grib_messages import (
    GRIB1_DISCIPLINE,
    TOTAL_PRECIPITATION,
    GribMessage,
    TimeWindow,
    read_messages,
)

_TOTAL = "total"
_MEAN_RATE = "mean rate"
_COMPONENTS = ("convective", "large-scale")
_TOTAL_PRECIPITATION_RATE = (0, 1, 52)  # Centres give its accumulation, in mm, as well as its average.
_QUANTITY_BY_GRIB2_PARAMETER = {
    TOTAL_PRECIPITATION: _TOTAL,
    _TOTAL_PRECIPITATION_RATE: _TOTAL,
    (0, 1, 10): "convective",
    (0, 1, 9): "large-scale",
}
_GRIB2_RATE_PARAMETERS = ((0, 1, 7), _TOTAL_PRECIPITATION_RATE)
_QUANTITY_BY_GRIB1_NUMBER = {61: _TOTAL, 63: "convective", 62: "large-scale"}
_GRIB1_RATE_NUMBER = 59
_GRIB1_FIRST_LOCAL_TABLE = 128
_NCEP_EXTENDED_TABLES = (130, 131)  # Those of NLDAS and NARR, which keep the WMO's numbers.

# NCEP's generating process identifiers.
_STAGE4_PROCESS = 182
_HRRR_PROCESS = 83
_NBM_PROCESS = 104

_ENSEMBLE_MEMBER_TEMPLATES = (1, 11)
_ENSEMBLE_STATISTIC_TEMPLATE = 12
_ENSEMBLE_MEAN_CODES = (0, 1, 6)  # Code table 4.7, whose other codes are spreads and extremes.
# Product templates of amounts: GRIB1, a single forecast, an ensemble member.
_AMOUNT_TEMPLATES = (None, 0, 8, *_ENSEMBLE_MEMBER_TEMPLATES)
_PROBABILITY_TEMPLATES = (5, 6, 9, 10)  # Probabilities and percentiles.

_MRMS_DISCIPLINE = 209
_MRMS_PRECIPITATION_CATEGORY = 6
_MRMS_FAMILIES = (
    "RadarOnly",
    "GaugeCorr",
    "GaugeOnly",
    "MountainMapper",
    "MultiSensor Pass1",
    "MultiSensor Pass2",
)
_MRMS_DURATIONS_H = (1, 3, 6, 12, 24, 48, 72)
# Parameter number in NSSL's table -> family and duration. The header itself describes an instant.
_MRMS_PRODUCT_BY_NUMBER = {
    2 + len(_MRMS_DURATIONS_H) * family_index + duration_index: (family, duration_h * HOUR)
    for family_index, family in enumerate(_MRMS_FAMILIES)
    for duration_index, duration_h in enumerate(_MRMS_DURATIONS_H)
} | {45: ("RadarOnly", HOUR // 4)}


class ProbabilityFileError(StormGenError):
    """The file is valid, but contains probabilities of rain rather than depths."""


class _RainField(NamedTuple):
    """A quantity over `window`. Its values are the sum of those of `messages`."""

    quantity: str
    window: TimeWindow
    units: str
    messages: tuple[GribMessage, ...]


def read_grib(path: Path, options: ReadOptions) -> list[FileSegment]:
    """Index a GRIB file as one segment for each end time and forecast run."""
    messages = read_messages(path)
    if is_probability_file(messages):
        raise ProbabilityFileError(
            "it contains probabilities, not rain; `stormgen info` describes it, "
            "and `stormgen analogs` uses it."
        )
    fields = _find_rain_fields(messages)
    if len({_get_member_id(field.messages[0]) for field in fields}) > 1:
        raise StormGenError("it contains several members of an ensemble; give one member.")
    return [
        _build_segment(str(path), field, options)
        for field in _select_shortest_windows(_select_totals(fields))
    ]


def is_probability_file(messages: Sequence[GribMessage]) -> bool:
    """Return True if probabilities predominate.

    NBM's probability files also contain a mean amount, and its amount files also contain a probability.
    """
    amount_count = sum(field.quantity == _TOTAL for field in _find_rain_fields(messages))
    parameters = [message.parameter for message in messages if message.template in _PROBABILITY_TEMPLATES]
    if amount_count == 0:
        return bool(parameters)
    return parameters.count(TOTAL_PRECIPITATION) > amount_count


def get_product_name(message: GribMessage) -> str:
    """Return the name of the product that a message belongs to."""
    grid = message.layout.grid
    discipline, _, number = message.parameter
    if discipline == _MRMS_DISCIPLINE and number in _MRMS_PRODUCT_BY_NUMBER:
        family, _ = _MRMS_PRODUCT_BY_NUMBER[number]
        return f"NOAA MRMS {family}"
    if _is_ncep_process(message, _STAGE4_PROCESS):
        return "NCEP Stage IV"
    if grid.shape == HRRR_SHAPE or _is_ncep_process(message, _HRRR_PROCESS):
        return "NOAA HRRR"
    if _is_ncep_process(message, _NBM_PROCESS):
        return "NOAA NBM forecast"
    return ecmwf.get_product_name(message) or f"GRIB from centre {message.centre}"


def _find_rain_fields(messages: Sequence[GribMessage]) -> list[_RainField]:
    return [field for message in messages if (field := _describe_rain_field(message))]


def _describe_rain_field(message: GribMessage) -> _RainField | None:
    """Describe precipitation over an interval. Return None for any other field, such as a maximum."""
    discipline, category, number = message.parameter
    is_mrms_precipitation = discipline == _MRMS_DISCIPLINE and category == _MRMS_PRECIPITATION_CATEGORY
    if is_mrms_precipitation and number in _MRMS_PRODUCT_BY_NUMBER:
        _, duration = _MRMS_PRODUCT_BY_NUMBER[number]
        return _RainField(
            _TOTAL, (message.reference_time - duration, message.reference_time), "mm", (message,)
        )
    if not _is_amount(message):
        return None
    if quantity := ecmwf.get_local_quantity(message):
        window = ecmwf.get_accumulation_window(message)
        return _RainField(quantity, window, "m", (message,)) if window else None

    if _uses_wmo_grib1_numbers(message):
        quantity = _QUANTITY_BY_GRIB1_NUMBER.get(number)
        is_rate = number == _GRIB1_RATE_NUMBER
    else:
        quantity = _QUANTITY_BY_GRIB2_PARAMETER.get(message.parameter)
        is_rate = message.parameter in _GRIB2_RATE_PARAMETERS
    if quantity and message.is_accumulation and (window := message.window):
        return _RainField(quantity, window, "mm", (message,))
    if is_rate and message.is_average and (window := message.window):
        return _RainField(_MEAN_RATE, window, "mm/s", (message,))
    return None


def _is_amount(message: GribMessage) -> bool:
    if message.template == _ENSEMBLE_STATISTIC_TEMPLATE:
        return message.sections[4].read_unsigned(35) in _ENSEMBLE_MEAN_CODES
    return message.template in _AMOUNT_TEMPLATES


def _uses_wmo_grib1_numbers(message: GribMessage) -> bool:
    discipline, table, _ = message.parameter
    return discipline == GRIB1_DISCIPLINE and (
        table < _GRIB1_FIRST_LOCAL_TABLE or (message.centre == NCEP_CENTRE and table in _NCEP_EXTENDED_TABLES)
    )


def _get_member_id(message: GribMessage) -> bytes:
    if message.edition == 1:
        return ecmwf.get_grib1_member_id(message).strip(b"\0")
    if message.template in _ENSEMBLE_MEMBER_TEMPLATES:
        return message.sections[4][35:36].strip(b"\0")
    return b""


def _select_totals(fields: Sequence[_RainField]) -> list[_RainField]:
    """Return the total depths, or else the mean rates, or else the sums of the two components."""
    for quantity in (_TOTAL, _MEAN_RATE):
        if totals := [field for field in fields if field.quantity == quantity]:
            return totals
    if not fields:
        raise StormGenError(
            "none of its GRIB fields is accumulated rain; give total precipitation (APCP, tp) or an MRMS QPE."
        )
    components_by_key: dict[tuple[Any, ...], dict[str, _RainField]] = defaultdict(dict)
    for field in fields:
        key = (field.window, field.messages[0].reference_time, field.units)
        components_by_key[key].setdefault(field.quantity, field)
    totals = []
    for components in components_by_key.values():
        first_field, *_ = components.values()
        if len(components) < len(_COMPONENTS):
            raise StormGenError(
                f"it contains only the {first_field.quantity} part of the rain; "
                "give total precipitation (APCP, tp), or one file with both parts."
            )
        messages = tuple(field.messages[0] for field in components.values())
        totals.append(first_field._replace(quantity=_TOTAL, messages=messages))
    return totals


def _select_shortest_windows(fields: Sequence[_RainField]) -> list[_RainField]:
    """Of the fields that end together, keep the first with the shortest non-empty window."""
    selected_by_end: dict[np.datetime64, list[_RainField]] = {}
    for field in fields:
        start, end = field.window
        if start >= end:
            continue
        if end not in selected_by_end:
            selected_by_end[end] = [field]
            continue
        selected_field = selected_by_end[end][0]
        selected_start, _ = selected_field.window
        is_other_run = field.messages[0].reference_time != selected_field.messages[0].reference_time
        if start > selected_start:
            selected_by_end[end] = [field]
        elif start == selected_start and is_other_run:
            # Another run's forecast of the same window must agree, as an overlapping file must.
            selected_by_end[end].append(field)
    return [field for selected in selected_by_end.values() for field in selected]


def _is_ncep_process(message: GribMessage, process: int) -> bool:
    return message.centre == NCEP_CENTRE and message.process == process


def _build_segment(name: str, field: _RainField, options: ReadOptions) -> FileSegment:
    message = field.messages[0]
    start, end = field.window
    is_mrms = message.parameter[0] == _MRMS_DISCIPLINE
    # Only forecasts accumulate from the start of a run.
    is_analysis = is_mrms or _is_ncep_process(message, _STAGE4_PROCESS)
    return FileSegment(
        name=name,
        layout=message.layout,
        times=np.array([end]),
        stamp="end",
        step=end - start,
        units=options.resolve_units(field.units),
        read=partial(_read_values, field.messages),
        attrs={"product": get_product_name(message)},
        starts=None if is_analysis else np.array([start]),
        is_rolling=is_mrms,
    )


def _read_values(
    messages: Sequence[GribMessage], time_indices: Sequence[Any], rows: slice, columns: slice
) -> Depths:
    return reduce(np.add, (message.read_values(rows, columns) for message in messages))[None]
