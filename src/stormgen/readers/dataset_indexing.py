"""Find the rain in a NetCDF file or Zarr store: a product with its own layout, or else a CF variable."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stormgen.rainfall.decoding.cf import describe_cf_variable
from stormgen.rainfall.decoding.cf_axes import StoredVariable, Variables, find_axes
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.rainfall.record import HOUR
from stormgen.rainfall.writing.metadata import FORMAT_VERSION
from stormgen.readers import imerg, prism, rainyday, wrf
from stormgen.readers.dataset_view import DatasetView
from stormgen.readers.ecmwf_netcdf import assign_ecmwf_intervals, is_ecmwf_rain
from stormgen.readers.filename_times import parse_filename_time
from stormgen.readers.rain_variables import select_rain_variables, sum_variables
from stormgen.runtime.format_version import check_format_version

# Each returns the segments of a dataset that it recognises, and None for any other.
PRODUCT_READERS: list[Callable[[DatasetView, ReadOptions], list[FileSegment] | None]] = [
    rainyday.read_catalog,
    rainyday.read_storm,
    imerg.read_imerg,
    prism.read_prism,
    wrf.read_wrf,
]

_NWM_PATTERN = re.compile(r"nwm|ldasin|valid output time", re.IGNORECASE)
_AORC_VARIABLE = "APCP_surface"
_AORC_CELLS_PER_DEGREE = 120
_END_STAMPED_VARIABLES = (_AORC_VARIABLE, "precrate", "rainrate")  # AORC, and files prepared for RainyDay.
_MAX_PRODUCT_NAME_LENGTH = 200


def index_dataset(dataset: DatasetView, options: ReadOptions) -> list[FileSegment]:
    """Return the segments of rain in `dataset`, without reading its values."""
    check_format_version("the file", int(dataset.attrs.get("stormgen_format", 0)), FORMAT_VERSION)
    for read_product in PRODUCT_READERS:
        segments = read_product(dataset, options)
        if segments is not None:
            return segments
    return [_index_cf_dataset(dataset, options)]


def add_member_coords(
    segments: list[FileSegment], open_dataset: Callable[..., xr.Dataset]
) -> list[FileSegment]:
    """Add a storm set's variables along `member`, using xarray to decode their times, flags and text."""
    if not segments[0].members:
        return segments
    with open_dataset(decode_timedelta=False) as dataset:
        member_coords = {
            str(name): xr.Variable("member", variable.values, variable.attrs)
            for name, variable in dataset.variables.items()
            if variable.dims == ("member",)
        }
    return [replace(segment, members={**segment.members, **member_coords}) for segment in segments]


def _index_cf_dataset(dataset: DatasetView, options: ReadOptions) -> FileSegment:
    variable_names = select_rain_variables(dataset.variables, options.variable)
    variable_name = variable_names[0]
    if len(variable_names) > 1:
        dataset = sum_variables(dataset, dict.fromkeys(variable_names, 1.0))
    is_ecmwf = is_ecmwf_rain(dataset, variable_name)
    is_nwm = _is_nwm_forcing(dataset, variable_name)
    user_options = options
    if (variable_name in _END_STAMPED_VARIABLES or is_ecmwf or is_nwm) and not options.stamp:
        options = replace(options, stamp="end")
    variables = _add_time_from_filename(dataset, variable_name)
    read_array = partial(dataset.read_variable, variable_name)
    segment = describe_cf_variable(dataset.name, variables, variable_name, read_array, options)
    attrs = _build_record_attrs(dataset.attrs, is_storm_set=bool(segment.members))
    if is_ecmwf:
        segment = assign_ecmwf_intervals(dataset, variable_name, segment, user_options)
    if is_nwm:
        return replace(segment, nominal_step=HOUR, attrs=attrs | {"product": "National Water Model forcing"})
    if variable_name == _AORC_VARIABLE and _is_aorc(dataset, segment):
        is_hourly_file = segment.step is None and len(segment.times) == 1
        step = HOUR if is_hourly_file else segment.step
        return replace(
            segment, step=step, nominal_step=HOUR, label="", attrs=attrs | {"product": "NOAA AORC"}
        )
    if variable_name == "precrate" and "AORC" in str(dataset.attrs.get("title")):
        attrs["product"] = "NOAA AORC, prepared for RainyDay"
    return replace(segment, attrs=attrs, fallback_step=HOUR if variable_name == _AORC_VARIABLE else None)


def _is_nwm_forcing(dataset: DatasetView, variable_name: str) -> bool:
    if variable_name != "RAINRATE":
        return False
    time_attrs = dataset.variables["time"].attrs if dataset.has_variables("time") else {}
    return bool(_NWM_PATTERN.search(f"{Path(dataset.name).name} {dataset.attrs} {time_attrs}"))


def _is_aorc(dataset: DatasetView, segment: FileSegment) -> bool:
    """Return True if the file's name, attributes or cell size identify it as AORC."""
    description = f"{Path(dataset.name).name} {dataset.attrs}"
    has_aorc_cell_size = abs(segment.layout.grid.dx * _AORC_CELLS_PER_DEGREE - 1) < 0.01
    return "aorc" in description.lower() or has_aorc_cell_size


def _add_time_from_filename(dataset: DatasetView, variable_name: str) -> Variables:
    """Return the variables, adding a time from the file's name if it has a single field and no time."""
    rain = dataset.variables[variable_name]
    has_several_fields = sum(size > 1 for size in rain.data.shape) > 2
    if has_several_fields or "time" in find_axes(dataset.variables, rain):
        return dataset.variables
    time = parse_filename_time(Path(dataset.name).name)
    return {**dataset.variables, "time": StoredVariable((), {}, np.array(time))}


def _build_record_attrs(file_attrs: Mapping[str, Any], is_storm_set: bool) -> dict[str, Any]:
    """Return the product's name, with every global attribute of a storm set or a StormGen file."""
    product_keys = [key for key in ("product", "source", "title") if file_attrs.get(key)]
    product = str(file_attrs[product_keys[0]]) if product_keys else "CF rainfall"
    attrs = dict(file_attrs) if is_storm_set or "stormgen_format" in file_attrs else {}
    return attrs | {"product": " ".join(product.split())[:_MAX_PRODUCT_NAME_LENGTH]}
