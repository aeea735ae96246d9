"""RainyDay's storm catalogs: all storms in one file, or one file per storm."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import shapely

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.cf import describe_cf_variable, unpack_values
from stormgen.rainfall.decoding.file_segment import FileSegment, GridLayout, ReadOptions
from stormgen.rainfall.decoding.units import decode_times
from stormgen.rainfall.grid import check_grid_size
from stormgen.rainfall.record import Depths, Times, as_slice, find_true_runs
from stormgen.readers.dataset_view import ArrayReader, DatasetView
from stormgen.readers.rainyday_parameters import parse_parameters, pop_number_list
from stormgen.readers.storm_chunks import StormChunkCache

# These attributes of the record are text, so that they survive conversion to a rainfall file.
STORMS_ATTR = "catalog_storms"
"""JSON: the ends of the first and the last step of each storm, in the order of RainyDay's storm numbers."""
YEARS_ATTR = "catalog_years"
"""JSON: the years that were searched for storms. Empty if the catalog does not list them."""
EXCLUDED_MONTHS_ATTR = "catalog_excluded_months"
"""JSON: the months that were not searched."""
DOMAIN_ATTR = "catalog_domain"
"""WKT: the cells of an irregular transposition domain, in degrees."""
NAME_ATTR = "catalog_name"
"""The CATALOGNAME with which the catalog was created."""


def read_catalog(dataset: DatasetView, options: ReadOptions) -> list[FileSegment] | None:
    """Index a single-file catalog as one segment per storm, or return None for any other dataset.

    Storms keep their real dates. The time between them is missing, not dry.
    """
    variable_name = dataset.find_variable("rainrate", "precrate")
    if variable_name is None or not dataset.has_variables("time", "latitude", "longitude"):
        return None
    time = dataset.variables["time"]
    if len(time.dims) != 2:
        return None
    if dataset.has_variables("returnperiod"):
        raise StormGenError(
            "it contains RainyDay's scenarios, which are not observed storms; give its catalog."
        )
    rain = dataset.variables[variable_name]
    check_grid_size(*rain.data.shape[-2:])
    layout = _build_layout(dataset, options)
    units = options.resolve_units(rain.attrs.get("units", "mm/h"))
    read_array: ArrayReader = partial(dataset.read_variable, variable_name)
    chunk_shape = rain.chunk_shape
    if chunk_shape and chunk_shape[0] > 1:
        read_array = StormChunkCache(read_array, rain.data.shape, chunk_shape)
    times_by_storm = decode_times(time.values, time.attrs.get("units", ""))
    stamp = options.resolve_stamp("end")
    attrs = _build_attrs(dataset, layout, times_by_storm, stamp)
    return [
        FileSegment(
            name=dataset.name,
            layout=layout,
            times=times,
            stamp=stamp,
            step=None,
            units=units,
            read=partial(_read_values, read_array, rain.attrs, storm_index),
            attrs=attrs,
        )
        for storm_index, times in enumerate(times_by_storm)
    ]


def read_storm(dataset: DatasetView, options: ReadOptions) -> list[FileSegment] | None:
    """Index one storm in the newer layout, or return None for any other dataset.

    This layout keeps the coordinates of RainyDay's input rain.
    """
    variable_name = dataset.find_variable("rain", "rainrate", "precrate")
    if variable_name is None or not dataset.has_variables("gridmask", "xlocation"):
        return None
    options = replace(options, stamp=options.resolve_stamp("end"))
    read_array = partial(dataset.read_variable, variable_name)
    segment = describe_cf_variable(dataset.name, dataset.variables, variable_name, read_array, options)
    times_by_storm = None
    if dataset.has_variables("cattime"):
        catalog_times = dataset.variables["cattime"]
        times_by_storm = decode_times(catalog_times.values, catalog_times.attrs.get("units", ""))
    attrs = _build_attrs(dataset, segment.layout, times_by_storm, segment.stamp)
    return [replace(segment, label="", attrs=attrs)]


def _build_attrs(
    dataset: DatasetView, layout: GridLayout, times_by_storm: Times | None, stamp: str
) -> dict[str, Any]:
    """Return the attributes from which a frequency analysis derives storm numbers, years and the domain."""
    attrs: dict[str, Any] = {"product": "RainyDay storm catalog", "selected": 1}
    if times_by_storm is not None:
        end_times = times_by_storm[:, [0, -1]]
        if stamp != "end" and times_by_storm.shape[1] > 1:
            step = np.diff(times_by_storm[:, :2])
            end_times = end_times + (step if stamp == "start" else step // 2)
        attrs[STORMS_ATTR] = json.dumps(np.datetime_as_string(end_times, "m").tolist())
    # The description is free text in a catalog that another program wrote.
    with suppress(ValueError, AttributeError, StormGenError):
        parameters = parse_parameters("".join(dataset.attrs.get("description", "")))
        attrs[YEARS_ATTR] = json.dumps(pop_number_list(parameters, "INCLUDEYEARS"))
        attrs[EXCLUDED_MONTHS_ATTR] = json.dumps(pop_number_list(parameters, "EXCLUDEMONTHS"))
        attrs[NAME_ATTR] = str(parameters.get("CATALOGNAME", ""))
    if dataset.has_variables("domainmask") and layout.grid.crs.is_geographic:
        is_in_domain = dataset.variables["domainmask"].values == 1
        if is_in_domain.shape == layout.grid.shape and is_in_domain.any() and not is_in_domain.all():
            attrs[DOMAIN_ATTR] = _format_domain(is_in_domain.tobytes(), layout)
    return attrs


@lru_cache(maxsize=1)  # Every file of a catalog has the same mask.
def _format_domain(mask_bytes: bytes, layout: GridLayout) -> str:
    """Return the union of the cells in a Boolean mask, which is in the file's axis order, as WKT."""
    grid = layout.grid
    is_in_domain = np.frombuffer(mask_bytes, bool).reshape(grid.shape)
    is_in_domain = is_in_domain[:: -1 if layout.flip_y else 1, :: -1 if layout.flip_x else 1]
    x_edges, y_edges = grid.x_edges, grid.y_edges
    boxes = [
        shapely.box(x_edges[start_column], y_edges[row], x_edges[stop_column], y_edges[row + 1])
        for row, row_mask in enumerate(is_in_domain)
        for start_column, stop_column in find_true_runs(row_mask)
    ]
    return str(shapely.to_wkt(shapely.union_all(boxes), rounding_precision=6))


def _build_layout(dataset: DatasetView, options: ReadOptions) -> GridLayout:
    """RainyDay counts from the domain's outer north-west corner, so each coordinate is a cell's corner."""
    west_edges = dataset.variables["longitude"].values.astype(float)
    north_edges = dataset.variables["latitude"].values.astype(float)
    lon = west_edges + abs(np.diff(west_edges).mean()) / 2
    lat = north_edges - abs(np.diff(north_edges).mean()) / 2
    return GridLayout.from_centres(lon, lat, options.crs or "EPSG:4326")


def _read_values(
    read_array: ArrayReader,
    attrs: Mapping[str, Any],
    storm_index: int,
    time_indices: Any,
    rows: slice,
    columns: slice,
) -> Depths:
    packed_values = read_array((storm_index, as_slice(time_indices), rows, columns))
    return unpack_values(np.asarray(packed_values), attrs)
