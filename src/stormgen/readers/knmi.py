"""Radar composites in the HDF5 image format of the Royal Netherlands Meteorological Institute (KNMI)."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.cf import unpack_values
from stormgen.rainfall.decoding.file_segment import FileSegment, GridLayout, ReadOptions
from stormgen.rainfall.grid import check_grid_size
from stormgen.rainfall.record import HOUR, Depths
from stormgen.readers.dataset_view import ArrayReader, VariableReader
from stormgen.readers.filename_times import MONTH_ABBREVIATIONS

_RAIN_PARAMETER_PATTERN = re.compile(r".*(?:PRECIP|RAIN).*\[(?P<units>MM(?:/HR?)?)\]", re.IGNORECASE)
_NUMBER = r"[-+]?[\d.]+(?:E[-+]?\d+)?"
_CALIBRATION_PATTERN = re.compile(rf"GEO=(?P<scale>{_NUMBER})\*PV(?:\+?(?P<offset>{_NUMBER}))?")
_TIME_PATTERN = re.compile(
    rf"(\d\d?)-({'|'.join(MONTH_ABBREVIATIONS)})-(\d{{4}});(\d\d):(\d\d):(\d\d)(?:\.\d*)?"
)
_MISSING_CODE_ATTRS = ("calibration_missing_data", "calibration_out_of_image")
_SCAN_INTERVAL = HOUR // 12
_MAX_EARTH_RADIUS_KM = 7000


def is_knmi(file: Any) -> bool:
    """Return True if an open netCDF4 dataset has KNMI's groups."""
    return {"overview", "geographic", "image1"} <= set(file.groups)


def read_knmi(name: str, file: Any, read_variable: VariableReader, options: ReadOptions) -> list[FileSegment]:
    """Index each image of precipitation. Other images, such as the quality index, are ignored."""
    images = [group for key, group in file.groups.items() if re.fullmatch(r"image\d+", key)]
    parameters = [str(image.__dict__.get("image_geo_parameter", "unnamed data")).strip() for image in images]
    rain_images = [
        (image, match["units"].lower())
        for image, parameter in zip(images, parameters, strict=True)
        if (match := _RAIN_PARAMETER_PATTERN.fullmatch(parameter))
    ]
    if not rain_images:
        raise StormGenError(
            f"it contains {', '.join(dict.fromkeys(parameters))}, not rain; "
            "give a KNMI precipitation accumulation product."
        )
    try:
        return [
            _build_segment(name, file, image, units, len(rain_images) > 1, read_variable, options)
            for image, units in rain_images
        ]
    except KeyError as error:
        raise StormGenError(f"its KNMI header lacks {error}; download it again.") from error


def _build_segment(
    name: str,
    file: Any,
    image: Any,
    units: str,
    is_sequence: bool,
    read_variable: VariableReader,
    options: ReadOptions,
) -> FileSegment:
    """Describe one image. In a sequence of images, such as a nowcast, each has its own valid time."""
    overview = file.groups["overview"].__dict__
    step = None
    if is_sequence:
        end_time = _parse_time(image.__dict__["image_datetime_valid"])
    else:
        end_time = _parse_time(overview["product_datetime_end"])
        step = (end_time - _parse_time(overview["product_datetime_start"])) or None
    packing_attrs = _parse_calibration(image.groups["calibration"].__dict__)
    return FileSegment(
        name=name,
        layout=_build_layout(file.groups["geographic"], image.variables["image_data"].shape, options.crs),
        times=np.array([end_time]),
        stamp="end",
        step=step,
        units=options.resolve_units(units),
        read=partial(_read_values, partial(read_variable, f"{image.path}/image_data"), packing_attrs),
        attrs={"product": f"KNMI radar {overview.get('product_group_name', 'composite')}"},
        is_rolling=step is not None,
        fallback_step=_SCAN_INTERVAL,
    )


def _parse_time(text: str) -> np.datetime64:
    match = _TIME_PATTERN.fullmatch(str(text).strip().upper())
    if not match:
        raise StormGenError(f"{text!r} is not a time; expected a form such as 26-AUG-2010;03:05:00.000.")
    day, month_name, year, hour, minute, second = match.groups()
    midnight = np.datetime64(f"{year}-{MONTH_ABBREVIATIONS.index(month_name) + 1:02}-{int(day):02}", "s")
    return midnight + np.timedelta64(3600 * int(hour) + 60 * int(minute) + int(second), "s")


def _parse_calibration(calibration: Mapping[str, Any]) -> dict[str, Any]:
    """Return the CF packing attributes for a formula such as `GEO=0.01*PV+0.0`."""
    formula = str(calibration["calibration_formulas"])
    match = _CALIBRATION_PATTERN.fullmatch("".join(formula.upper().split()))
    if not match:
        raise StormGenError(f"its calibration formula {formula!r} is not linear; convert it to CF NetCDF.")
    return {
        "scale_factor": float(match["scale"]),
        "add_offset": float(match["offset"] or 0),
        "missing_value": [calibration[key] for key in _MISSING_CODE_ATTRS if key in calibration],
    }


def _build_layout(geographic: Any, shape: tuple[int, int], crs: str | None) -> GridLayout:
    """Position the grid. The offsets count cells from the projection's origin to the upper-left corner."""
    check_grid_size(*shape)
    attrs = geographic.__dict__
    is_in_degrees = str(attrs.get("geo_dim_pixel", "KM")).upper().startswith("DEG")
    scale = 1 if is_in_degrees else 1000
    dx = scale * float(attrs["geo_pixel_size_x"])
    dy = scale * float(attrs["geo_pixel_size_y"])
    x = dx * (float(attrs["geo_column_offset"]) + np.arange(shape[1]) + 0.5)
    y = dy * (float(attrs["geo_row_offset"]) + np.arange(shape[0]) + 0.5)
    if not crs:
        projection = geographic.groups["map_projection"].__dict__["projection_proj4_params"]
        crs = _convert_projection_to_metres(str(projection))
    return GridLayout.from_centres(x, y, crs, dx, dy)


def _convert_projection_to_metres(projection: str) -> str:
    """Return a PROJ string in metres. KNMI gets kilometres from `+units`, or from Earth axes in km."""
    projection = re.sub(r"\+units=\S+", "", projection)
    radius_match = re.search(r"\+[aR]=([\d.]+)", projection)
    if not radius_match or float(radius_match[1]) > _MAX_EARTH_RADIUS_KM:
        return projection
    return re.sub(
        r"(\+(?:[abR]|[xy]_0)=)(\S+)", lambda match: f"{match[1]}{1000 * float(match[2]):.3f}", projection
    )


def _read_values(
    read_array: ArrayReader, packing_attrs: Mapping[str, Any], time_indices: Any, rows: slice, columns: slice
) -> Depths:
    return unpack_values(np.asarray(read_array((rows, columns)))[None], packing_attrs)
