"""Identify the variables that are the axes of a file's rainfall, and the grid that they describe."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pyproj import CRS
from pyproj.exceptions import ProjError

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.curvilinear import fit_layout, get_sample_indices
from stormgen.rainfall.decoding.file_segment import GridLayout, ReadOptions
from stormgen.rainfall.decoding.rounded_axes import restore_rounded_degrees
from stormgen.rainfall.grid import check_grid_size, parse_crs

_PATTERN_BY_ROLE = {
    "member": r"members?|realizations?|ens|ensemble(_member)?|ens_number|number",
    "time": r"t|times?|valid_time|date(time)?|\w+ since .*",
    "y": r"y|r?lat|(grid_)?latitude|northing|projection_y_coordinate|degrees?[_ ]?n(orth)?",
    "x": r"x|r?lon|long|(grid_)?longitude|easting|projection_x_coordinate|degrees?[_ ]?e(ast)?",
}
_LONGITUDE_AXIS_PATTERN = r"lon|long|longitude|degrees?[_ ]?e(ast)?"
_LONGITUDE_2D_PATTERN = r"(x|nav_)?(lon|long|longitude)s?|degrees?[_ ]?e(ast)?"
_LATITUDE_2D_PATTERN = r"(x|nav_)?(lat|latitude)s?|degrees?[_ ]?n(orth)?"
_SECONDARY_TIME_PATTERN = re.compile(r"ref|init|start|analysis|creat")
_METRES_BY_UNIT = {"m": 1.0, "meter": 1.0, "metre": 1.0, "km": 1e3, "kilometer": 1e3, "kilometre": 1e3}
_CRS_ATTRS = ("crs_wkt", "spatial_ref", "esri_pe_string", "proj4", "proj4_params", "proj4string", "crs")
_CRS = Parameter("crs")


class StoredVariable(NamedTuple):
    """A variable as its file stores it. Indexing `data` reads raw values."""

    dims: tuple[Any, ...]
    attrs: Mapping[str, Any]
    data: Any

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self.data[...])

    @property
    def chunk_shape(self) -> Sequence[int] | None:
        """The shape of the parts in which `data`, from netCDF4 or xarray, is compressed, if there are any."""
        if hasattr(self.data, "chunking"):
            chunking = self.data.chunking()
            return chunking if isinstance(chunking, list) else None
        chunks = getattr(self.data, "encoding", {}).get("chunks")
        return chunks if chunks and len(chunks) == len(self.dims) else None


type Variables = Mapping[str, StoredVariable]


def _get_labels(name: str, attrs: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the lower-case texts that can identify a variable, the most reliable first."""
    return *(str(attrs.get(key, "")).lower() for key in ("axis", "standard_name", "units")), name.lower()


def _has_label(name: str, attrs: Mapping[str, Any], pattern: str) -> bool:
    return any(re.fullmatch(pattern, label) for label in _get_labels(name, attrs))


@lru_cache(maxsize=256)
def _match_role(labels: tuple[str, ...]) -> str | None:
    for label in labels:
        for role, pattern in _PATTERN_BY_ROLE.items():
            if re.fullmatch(pattern, label):
                return role
    return None


def get_axis_role(name: str, attrs: Mapping[str, Any]) -> str | None:
    """Return "member", "time", "y" or "x" for a variable or a dimension, or None if it is none of them."""
    return _match_role(_get_labels(name, attrs))


def find_axes(variables: Variables, rain: StoredVariable) -> dict[str, str]:
    """Return the name of the variable for each of member, time, y and x. Only the time may be a scalar."""

    def rank_candidate(name: str) -> tuple[bool, bool, bool]:
        return name != "valid_time", name not in rain.dims, bool(_SECONDARY_TIME_PATTERN.search(name))

    name_by_role: dict[str, str] = {}
    for name in sorted(variables, key=rank_candidate):
        dims, attrs, _ = variables[name]
        if len(dims) > 1 or not set(dims) <= set(rain.dims):
            continue
        role = get_axis_role(name, attrs)
        if role == "time" and dims and get_axis_role(str(dims[0]), {}) == "member":
            continue  # A time for each member describes its origin, and is not the time axis.
        if role and (dims or role == "time"):
            name_by_role.setdefault(role, name)
    return name_by_role


def find_grid(
    variables: Variables, rain: StoredVariable, axes: Mapping[str, str], options: ReadOptions
) -> tuple[GridLayout, Any, Any]:
    """Return the layout, and the dimensions along y and x.

    Two-dimensional longitudes and latitudes are used if the axes alone do not locate the grid.
    """
    mapping_names = (str(rain.attrs.get("grid_mapping", "")).split(":")[0], "crs", "spatial_ref")
    mapping_attrs = next((variables[name].attrs for name in mapping_names if name in variables), {})
    crs = options.crs or _read_crs_attrs(mapping_attrs) or _read_crs_attrs(rain.attrs)
    has_axes = {"x", "y"} <= set(axes) and variables[axes["x"]].dims != variables[axes["y"]].dims
    if not has_axes:
        fitted_grid = _fit_curvilinear_grid(variables, rain, crs)
        if not fitted_grid:
            raise StormGenError(
                "the rain has no x and y axes, nor a latitude and longitude for each cell; give gridded rain."
            )
        return fitted_grid

    x, y = variables[axes["x"]], variables[axes["y"]]
    check_grid_size(y.data.shape[0], x.data.shape[0])
    if not crs or "units" not in x.attrs:
        fitted_grid = _fit_curvilinear_grid(variables, rain, crs)
        if fitted_grid:
            return fitted_grid
    is_in_degrees = _has_label(axes["x"], x.attrs, _LONGITUDE_AXIS_PATTERN)
    if is_in_degrees and not options.crs and not (crs and parse_crs(crs).is_geographic):
        crs = "EPSG:4326"
    if not crs:
        raise StormGenError(t"nothing says what projection x and y are in; give {_CRS}, such as EPSG:5070.")
    scale = _compute_axis_scale(x, crs)
    dx = scale * float(x.attrs.get("cell_size", 0))
    dy = scale * float(y.attrs.get("cell_size", 0))
    x_bytes, y_bytes = ((scale * _read_coordinates(axis)).tobytes() for axis in (x, y))
    return _create_axis_layout(x_bytes, y_bytes, crs, dx, dy), y.dims[0], x.dims[0]


@lru_cache(maxsize=16)  # Thousands of files usually share one grid.
def _create_axis_layout(x_bytes: bytes, y_bytes: bytes, crs: str, dx: float, dy: float) -> GridLayout:
    x_centres, y_centres = np.frombuffer(x_bytes), np.frombuffer(y_bytes)
    if parse_crs(crs).is_geographic:
        x_centres, y_centres = restore_rounded_degrees(x_centres), restore_rounded_degrees(y_centres)
    return GridLayout.from_centres(x_centres, y_centres, crs, dx, dy)


def _compute_axis_scale(axis: StoredVariable, crs: str) -> float:
    """Return the factor from the units of `axis` to those of `crs`: 1 unless the axis is in m or km."""
    metres_per_unit = _METRES_BY_UNIT.get(str(axis.attrs.get("units", "")).lower().removesuffix("s"))
    if not metres_per_unit:
        return 1.0
    if parse_crs(crs).is_geographic:
        raise StormGenError(
            t"x and y are lengths, and its projection is in degrees; give the correct one with {_CRS}."
        )
    return metres_per_unit / parse_crs(crs).axis_info[0].unit_conversion_factor


def _fit_curvilinear_grid(
    variables: Variables, rain: StoredVariable, crs: str | None
) -> tuple[GridLayout, Any, Any] | None:
    """Return the result of `find_grid` from two-dimensional longitudes and latitudes, if there are any."""
    longitudes = _find_2d_variable(variables, rain, _LONGITUDE_2D_PATTERN)
    latitudes = _find_2d_variable(variables, rain, _LATITUDE_2D_PATTERN)
    if longitudes is None or latitudes is None or set(longitudes.dims) != set(latitudes.dims):
        return None
    dims = longitudes.dims
    shape = longitudes.data.shape
    check_grid_size(*shape)
    sample_index = np.ix_(*map(get_sample_indices, shape))
    lon = _read_coordinates(longitudes)[sample_index]
    lat = _read_coordinates(latitudes)
    if latitudes.dims != dims:
        lat = lat.T
    lat = lat[sample_index]
    lat[np.abs(lat) > 90] = np.nan
    if _is_x_first(dims, shape, lat):
        return fit_layout(lon.T, lat.T, (shape[1], shape[0]), crs), dims[1], dims[0]
    return fit_layout(lon, lat, tuple(shape), crs), dims[0], dims[1]


def _find_2d_variable(variables: Variables, rain: StoredVariable, pattern: str) -> StoredVariable | None:
    for name, variable in variables.items():
        is_on_grid = len(variable.dims) == 2 and set(variable.dims) <= set(rain.dims)
        if is_on_grid and _has_label(name, variable.attrs, pattern):
            return variable
    return None


def _is_x_first(dims: tuple[Any, ...], shape: tuple[int, int], sampled_latitudes: np.ndarray) -> bool:
    """Decide by the dimensions' names, or else take y as the one along which latitude changes faster."""
    roles = [get_axis_role(str(dim), {}) for dim in dims]
    if roles in (["x", "y"], ["y", "x"]):
        return roles[0] == "x"
    degrees_per_cell = []
    for axis, size in enumerate(shape):
        differences = np.abs(np.diff(sampled_latitudes, axis=axis)).swapaxes(axis, 1)
        degrees_per_cell.append(np.nanmean(differences / np.diff(get_sample_indices(size))))
    return bool(degrees_per_cell[1] > degrees_per_cell[0])


def _read_coordinates(variable: StoredVariable) -> np.ndarray:
    values = variable.values.astype(float)
    if "scale_factor" in variable.attrs or "add_offset" in variable.attrs:
        return values * variable.attrs.get("scale_factor", 1) + variable.attrs.get("add_offset", 0)
    return values


def _read_crs_attrs(attrs: Mapping[str, Any]) -> str | None:
    """Return the CRS that `attrs` state as text or as CF grid mapping parameters, if any."""
    for key in _CRS_ATTRS:
        if key in attrs:
            return str(attrs[key])
    if "grid_mapping_name" not in attrs:
        return None
    parameters = {key: np.asarray(value).tolist() for key, value in attrs.items()}
    return _convert_grid_mapping_to_wkt(json.dumps(parameters))


@lru_cache(maxsize=16)
def _convert_grid_mapping_to_wkt(parameters_json: str) -> str:
    try:
        return CRS.from_cf(json.loads(parameters_json)).to_wkt()
    except (ProjError, KeyError) as error:
        raise StormGenError(t"the grid mapping is incomplete or unknown ({error}); give {_CRS}.") from error
