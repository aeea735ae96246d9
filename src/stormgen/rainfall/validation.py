"""Validate an array as it enters StormGen, and convert it to the rainfall convention."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.cf import PACKING_ATTRS, describe_cf_variable, get_valid_limits
from stormgen.rainfall.decoding.cf_axes import StoredVariable
from stormgen.rainfall.decoding.concatenation import concatenate_segments
from stormgen.rainfall.decoding.file_segment import ReadOptions, attribute_errors_to
from stormgen.rainfall.record import DIMS, HOUR, get_sources, to_utc_times

_RAIN_NAME = "the rain"  # Reads well in messages, and is unlikely to be the name of a coordinate.


def as_rain(
    array: xr.DataArray,
    *,
    units: str | None = None,
    crs: str | None = None,
    stamp: str | None = None,
    keep_step: bool = False,
) -> xr.DataArray:
    """Convert a DataArray to the rainfall convention, lazily.

    The axes may have any common names, order and direction. Negative values become missing.

    Parameters
    ----------
    array : xarray.DataArray
        Gridded rainfall with a time axis and, optionally, a member axis.
    units : str, optional
        A depth or rate unit, such as "mm", "in" or "mm/h". The default is `array.attrs["units"]`.
        The qualifiers of `open_rain` apply.
    crs : str, optional
        The projection of x and y, such as "EPSG:5070". The default comes from the grid mapping coordinate,
        or is longitude and latitude.
    stamp : {"start", "middle", "end"}, optional
        Whether each time is the start, the middle or the end of its interval. The default is "end".
    keep_step : bool, default False
        Keep time steps shorter than an hour, which are otherwise summed to hours.

    Returns
    -------
    xarray.DataArray
        Float32 mm per step with dimensions ([member,] time, y, x), UTC interval ends, and NaN where
        missing. An array that already follows the convention is returned unchanged.

    Raises
    ------
    StormGenError
        If the units, projection or axes cannot be determined, or the grid is not regular.

    Examples
    --------
    >>> array = xr.open_dataset("model_output.nc")["precip"]
    >>> rain = stormgen.as_rain(array, units="mm/h", stamp="start")
    """
    if not isinstance(array, xr.DataArray):
        raise StormGenError(
            f"Rain must be a DataArray, not {type(array).__name__}; open files with open_rain."
        )
    if not (units or crs or stamp) and _follows_convention(array, keep_step):
        return array

    name = f"The array {array.name}" if array.name else "The array"
    with attribute_errors_to(name):
        options = ReadOptions(units=units, crs=crs and str(crs), stamp=stamp or "end")
        read_values = partial(_copy_values, array.variable)
        segment = describe_cf_variable(name, _collect_variables(array), _RAIN_NAME, read_values, options)
    member_coords = {
        str(key): coord.variable for key, coord in array.coords.items() if coord.dims == ("member",)
    }
    attrs = {key: value for key, value in array.attrs.items() if key not in PACKING_ATTRS}
    segment = replace(segment, label="", attrs=attrs, members={**segment.members, **member_coords})
    rain = concatenate_segments([segment], keep_step=keep_step)

    sources = get_sources(array)
    if not sources and array.encoding.get("source"):  # Set by xarray.open_dataset.
        sources = (array.encoding["source"],)
    rain.encoding["sources"] = sources
    return rain


def _collect_variables(array: xr.DataArray) -> dict[str, StoredVariable]:
    """Present `array` and its coordinates as the variables of a CF file."""
    variables = {}
    for key, coord in array.coords.items():
        has_time_zone = getattr(coord.dtype, "tz", None)
        data = to_utc_times(coord.to_index()) if has_time_zone else coord.values
        variables[str(key)] = StoredVariable(coord.dims, coord.attrs, data)
    # Arithmetic can drop attributes, but an array that still has a record's coordinates is still in mm.
    attrs: dict[str, Any] = {"units": "mm"} if {"step", "crs"} <= set(variables) else {}
    attrs |= {"grid_mapping": array.encoding.get("grid_mapping", "crs")} | array.attrs
    attrs |= _unpack_valid_limits(array)
    variables[_RAIN_NAME] = StoredVariable(array.dims, attrs, array.variable)
    return variables


def _unpack_valid_limits(array: xr.DataArray) -> dict[str, float]:
    """Convert integer limits to the units of the values: xarray unpacks the values, but not their limits."""
    if array.dtype.kind != "f":
        return {}
    scale = float(array.encoding.get("scale_factor", 1))
    offset = float(array.encoding.get("add_offset", 0))
    lower, upper = get_valid_limits(array.attrs)
    limits = {}
    if isinstance(lower, np.integer):  # Arithmetic drops the encoding, and the limit is then unknown.
        limits["valid_min"] = (int(lower) - 0.5) * scale + offset if "dtype" in array.encoding else 0.0
    if isinstance(upper, np.integer):
        limits["valid_max"] = (int(upper) + 0.5) * scale + offset
    return limits


def _copy_values(variable: xr.Variable, index: tuple[Any, ...]) -> np.ndarray:
    return np.array(variable[index].values)


def _follows_convention(array: xr.DataArray, keep_step: bool) -> bool:
    coords = array.coords
    return (
        array.dims in (DIMS, DIMS[1:])
        and array.size > 0
        and array.dtype == np.float32
        and array.name == "precipitation"
        and array.attrs.get("units") == "mm"
        and {"product", "source_cell_km"} <= set(array.attrs)
        and {"crs", "step", "present", *array.dims} <= set(coords)
        and "crs_wkt" in coords["crs"].attrs
        and (keep_step or bool(coords["step"].values >= HOUR))
        and bool((np.diff(coords["time"].values) == coords["step"].values).all())
        and all((np.diff(coords[axis].values) > 0).all() for axis in "xy")
    )
