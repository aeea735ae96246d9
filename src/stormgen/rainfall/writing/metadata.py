"""The metadata of a rainfall file: axes, attributes and member coordinates."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stormgen import __version__
from stormgen.rainfall.grid import Grid
from stormgen.rainfall.record import CF_ATTRS, Times, build_record_coords, to_utc_times

FORMAT_VERSION = 1
_TIME_ENCODING = {
    "units": "seconds since 1970-01-01",
    "calendar": "standard",
    "dtype": "float64",
    "_FillValue": None,
}
_RESERVED_NAMES = ("precipitation", "time", "time_bnds", "x", "y", "crs", "step", "present")


def build_metadata(
    times: Times,
    step: np.timedelta64,
    grid: Grid,
    present: np.ndarray,
    member_coords: Mapping[str, np.ndarray],
    attrs: Mapping[str, Any],
) -> xr.Dataset:
    """Return a CF dataset with everything except the rainfall variable.

    `member_coords` is empty for a record, and includes `member` itself for a storm set.
    """
    variables = build_record_coords(times, step, grid, present)
    del variables["step"]  # The time bounds determine it.
    variables |= {name: ("member", values) for name, values in member_coords.items()}
    variables["time_bnds"] = (("time", "bnds"), np.stack([times - step, times], 1))
    attrs = {
        "source_cell_km": grid.cell_km,
        **attrs,
        "Conventions": "CF-1.10",
        "stormgen_format": FORMAT_VERSION,
        "stormgen_version": __version__,
    }
    global_attrs = {
        name: encode_attribute(value)
        for name, value in attrs.items()
        if name not in CF_ATTRS and value is not None
    }
    dataset = xr.Dataset(variables, attrs=global_attrs)
    dataset["time"].attrs["bounds"] = "time_bnds"
    if member_coords:
        dataset["member"].attrs["standard_name"] = "realization"
    for name in ("time", "time_bnds"):
        dataset[name].encoding = dict(_TIME_ENCODING)
    for name in ("x", "y"):
        dataset[name].encoding = {"_FillValue": None}
    return dataset


def encode_member_column(column: pd.Series) -> np.ndarray:
    """Convert a column to numbers, booleans, times or text that both NetCDF and Zarr can store."""
    if column.name in _RESERVED_NAMES:
        raise ValueError(f"The column name {column.name!r} is reserved for the rainfall and its axes.")
    if pd.api.types.is_datetime64_any_dtype(column):
        return to_utc_times(column)
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
    return np.array(["" if pd.isna(text) else str(text) for text in column], object)


def encode_attribute(value: Any) -> int | float | str:
    """Convert a value to an attribute that both NetCDF and JSON can store."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    match value:
        case dict() | list() | tuple():
            return json.dumps(value, default=str)
        case int() if abs(value) < 2**63:
            return int(value)  # NetCDF has no boolean type.
        case float():
            return value
        case _:
            return str(value)
