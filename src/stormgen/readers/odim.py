"""Radar composites in EUMETNET's ODIM HDF5, versions 2.0 to 2.4."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.file_segment import FileSegment, GridLayout, ReadOptions
from stormgen.rainfall.grid import check_grid_size, get_transformer, parse_crs
from stormgen.rainfall.record import HOUR, Depths
from stormgen.readers.dataset_view import ArrayReader, VariableReader

_UNITS_BY_QUANTITY = {"ACRR": "mm", "RATE": "mm/h"}  # In order of preference.
_HALF_MINUTE = np.timedelta64(30, "s")
_DEFAULT_SCAN_INTERVAL = HOUR // 12
_MAX_CELL_DEGREES = 10


def is_odim(file: Any) -> bool:
    """Return True if an open netCDF4 dataset has ODIM's groups."""
    return {"what", "dataset1"} <= set(file.groups)


def read_odim(name: str, file: Any, read_variable: VariableReader, options: ReadOptions) -> list[FileSegment]:
    """Index each accumulation or, if there are none, each rate. `nodata` is missing; `undetect` is dry.

    A rate applies to the interval since the previous image.
    """
    root_metadata = _read_metadata(file)
    object_type = root_metadata.get("object")
    if object_type not in ("COMP", "IMAGE"):
        raise StormGenError(f"it contains radar scans ({object_type}), not a grid; give a composite.")
    data_groups = list(_iterate_data_groups(file, root_metadata))
    quantities = list(dict.fromkeys(str(metadata.get("quantity")) for _, metadata in data_groups))
    quantity = options.variable or next((key for key in _UNITS_BY_QUANTITY if key in quantities), None)
    if quantity not in quantities or quantity not in _UNITS_BY_QUANTITY:
        raise StormGenError(
            f"it contains {', '.join(quantities) or 'no data'}; give a composite of ACRR or RATE."
        )
    try:
        return [
            _build_segment(name, group, metadata, read_variable, options)
            for group, metadata in data_groups
            if metadata.get("quantity") == quantity
        ]
    except KeyError as error:
        raise StormGenError(
            f"its ODIM header lacks {error}; ask its producer for a complete file."
        ) from error


def _read_metadata(group: Any) -> dict[str, Any]:
    """Return the attributes of the `what` and `where` subgroups."""
    metadata: dict[str, Any] = {}
    for subgroup_name in ("what", "where"):
        if subgroup_name in group.groups:
            metadata |= group[subgroup_name].__dict__
    return metadata


def _iterate_data_groups(file: Any, root_metadata: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each array's group and metadata. An inner group's attributes override those it inherits."""
    for dataset_group in _list_numbered_groups(file, "dataset"):
        for data_group in _list_numbered_groups(dataset_group, "data"):
            yield data_group, {**root_metadata, **_read_metadata(dataset_group), **_read_metadata(data_group)}


def _list_numbered_groups(parent: Any, prefix: str) -> list[Any]:
    return [group for name, group in parent.groups.items() if re.fullmatch(rf"{prefix}\d+", name)]


def _build_segment(
    name: str, group: Any, metadata: Mapping[str, Any], read_variable: VariableReader, options: ReadOptions
) -> FileSegment:
    quantity = metadata["quantity"]
    nominal_time = _parse_time(metadata, prefix="")
    duration = None
    if {"startdate", "starttime", "enddate", "endtime"} <= set(metadata):
        duration = _parse_time(metadata, prefix="end") - _parse_time(metadata, prefix="start")
    is_accumulation = quantity == "ACRR" and bool(duration)
    time = _parse_time(metadata, prefix="end") if is_accumulation else nominal_time
    producer = metadata.get("prodname") or metadata.get("source", "radar")
    return FileSegment(
        name=name,
        layout=_build_layout(
            metadata, group.variables["data"].shape, options.crs or str(metadata["projdef"])
        ),
        times=np.array([time]),
        stamp="end" if is_accumulation else options.resolve_stamp("end"),
        step=duration if is_accumulation else None,
        units=options.resolve_units(_UNITS_BY_QUANTITY[quantity]),
        read=partial(_read_values, partial(read_variable, f"{group.path}/data"), metadata),
        attrs={"product": f"ODIM {quantity} ({producer})"},
        is_rolling=is_accumulation,
        fallback_step=_DEFAULT_SCAN_INTERVAL if quantity == "RATE" else None,
    )


def _parse_time(metadata: Mapping[str, Any], prefix: str) -> np.datetime64:
    """Parse `{prefix}date` and `{prefix}time` to the nearest minute, since scans end at arbitrary seconds."""
    time = datetime.strptime(f"{metadata[f'{prefix}date']}{metadata[f'{prefix}time']}", "%Y%m%d%H%M%S")
    return (np.datetime64(time, "s") + _HALF_MINUTE).astype("datetime64[m]").astype("datetime64[s]")


def _build_layout(metadata: Mapping[str, Any], shape: tuple[int, int], crs_text: str) -> GridLayout:
    """Position the grid by its centre, which is correct whether the corners are cell edges or centres."""
    check_grid_size(*shape)
    row_count, column_count = shape
    crs = parse_crs(crs_text)
    corner_lons = [float(metadata["LL_lon"]), float(metadata["UR_lon"])]
    corner_lats = [float(metadata["LL_lat"]), float(metadata["UR_lat"])]
    corner_x, corner_y = get_transformer(crs.geodetic_crs, crs).transform(corner_lons, corner_lats)
    metres_per_unit = crs.axis_info[0].unit_conversion_factor if crs.is_projected else 1
    dx = float(metadata["xscale"]) / metres_per_unit
    dy = float(metadata["yscale"]) / metres_per_unit
    if crs.is_geographic and dx > _MAX_CELL_DEGREES:  # Some producers give metres even for such a grid.
        dx = (corner_x[1] - corner_x[0]) / column_count
        dy = (corner_y[1] - corner_y[0]) / row_count
    x = np.mean(corner_x) + dx * (np.arange(column_count) - (column_count - 1) / 2)
    y = np.mean(corner_y) - dy * (np.arange(row_count) - (row_count - 1) / 2)
    return GridLayout.from_centres(x, y, crs_text, dx, dy)


def _read_values(
    read_array: ArrayReader, metadata: Mapping[str, Any], time_indices: Any, rows: slice, columns: slice
) -> Depths:
    packed_values = np.asarray(read_array((rows, columns)))[None]
    gain = float(metadata.get("gain", 1))
    offset = float(metadata.get("offset", 0))
    values = (packed_values * gain + offset).astype(np.float32)
    if "undetect" in metadata:
        values[packed_values == float(metadata["undetect"])] = 0
    if "nodata" in metadata:
        values[packed_values == float(metadata["nodata"])] = np.nan
    return values
