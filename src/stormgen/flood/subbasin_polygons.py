"""Read a flood model's sub-basin polygons, and the parameter values in their fields."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.flood.model_schema import ModelFile
from stormgen.rainfall import Basin
from stormgen.rainfall.polygons import format_field_value, open_basin, read_features

DEFAULT_SUBBASIN_NAME = "basin"
_MAX_SLIVER_FRACTION = 0.01  # Overlaps of up to this fraction of a polygon are digitizing error.
_MAX_AREA_RATIO = 1.25

type ValuesByName = dict[str, dict[str, Any]]
"""The parameter values of each sub-basin."""
type AreasByName = dict[str, tuple[float, float]]
"""The area (km²) of each overlapping polygon as drawn, and without its overlaps."""


def read_subbasin_polygons(path: Path, config: ModelFile) -> tuple[Basin, ValuesByName, AreasByName]:
    """Return the disjoint polygons, each sub-basin's area and field values, and the overlapping polygons."""
    drawn_basin = open_basin(path, config.by)
    names = drawn_basin.names or (DEFAULT_SUBBASIN_NAME,)
    drawn_basin = replace(drawn_basin, names=names)
    field_by_key = dict(config.fields)
    if config.downstream is not None:
        field_by_key["downstream"] = config.downstream
    field_values = _read_field_values(path, config.by, field_by_key) if config.by and field_by_key else {}
    basin = drawn_basin.remove_overlaps()
    areas_km2 = dict(zip(names, basin.areas_km2.tolist(), strict=True))
    values_by_name = {name: {"area_km2": areas_km2[name]} | field_values.get(name, {}) for name in names}
    return basin, values_by_name, _find_overlapping_polygons(drawn_basin, areas_km2)


def match_polygons(path: Path, by: str | None, areas_km2: Mapping[str, float]) -> tuple[Basin, str | None]:
    """Return the polygon of each sub-basin in `areas_km2`, and the field that names them.

    By default that is the first field that has all of the names. A single sub-basin needs none.
    """
    names = tuple(areas_km2)
    if by is None:
        _, columns, _ = read_features(path)
        values_by_field = {field: set(map(format_field_value, cells)) for field, cells in columns.items()}
        by = next((field for field, values in values_by_field.items() if values.issuperset(names)), None)
    basin = open_basin(path, by)
    if by is None and len(names) > 1:
        raise StormGenError(
            t"no field of {path} has all of the sub-basins' names; add one, and set {Parameter('by')} to it."
        )
    shape_by_name = dict(zip(basin.names or names, basin.shapes, strict=True))
    if missing_names := [name for name in names if name not in shape_by_name]:
        raise StormGenError(f"{path} has no polygon whose {by} is {missing_names[0]!r}; add or rename one.")
    basin = replace(basin, shapes=tuple(shape_by_name[name] for name in names), names=names).remove_overlaps()
    for (name, area_km2), polygon_km2 in zip(areas_km2.items(), basin.areas_km2, strict=True):
        if not 1 / _MAX_AREA_RATIO < polygon_km2 / area_km2 < _MAX_AREA_RATIO:
            message = (
                f"{path}: the polygon of {name} has {polygon_km2:,.4g} km2, and the model has "
                f"{area_km2:,.4g} km2; the model's area is used."
            )
            warnings.warn(message, StormGenWarning, stacklevel=6)
    return basin, by


def _find_overlapping_polygons(drawn_basin: Basin, areas_km2: Mapping[str, float]) -> AreasByName:
    """Return the polygons that are larger than their disjoint `areas_km2`, with a warning."""
    overlapping_areas = {
        name: (float(drawn_km2), area_km2)
        for (name, area_km2), drawn_km2 in zip(areas_km2.items(), drawn_basin.areas_km2, strict=True)
        if area_km2 < (1 - _MAX_SLIVER_FRACTION) * drawn_km2
    }
    if overlapping_areas:
        name, (drawn_km2, area_km2) = next(iter(overlapping_areas.items()))
        message = (
            f"{drawn_basin.label}: some sub-basins overlap smaller ones, and are "
            f"reduced to their incremental areas ({name}: {drawn_km2:,.4g} to {area_km2:,.4g} km2)."
        )
        warnings.warn(message, StormGenWarning, stacklevel=6)
    return overlapping_areas


def remove_overlapping_area(area_km2: float, drawn_km2: float, incremental_km2: float) -> float:
    """Return a stated area as an incremental one. One that is nearer to `drawn_km2` includes the overlap."""
    includes_overlap = abs(area_km2 - drawn_km2) < abs(area_km2 - incremental_km2)
    return area_km2 * incremental_km2 / drawn_km2 if includes_overlap else area_km2


def _read_field_values(path: Path, name_field: str, field_by_key: Mapping[str, str]) -> ValuesByName:
    """Return each sub-basin's parameter values from the fields of its polygons. Empty cells are omitted."""
    _, columns, _ = read_features(path)
    values_by_field = {field.lower(): column.tolist() for field, column in columns.items()}
    names = [format_field_value(name) for name in values_by_field[name_field.lower()]]
    values_by_name: ValuesByName = {name: {} for name in names}
    for key, field in field_by_key.items():
        if field.lower() not in values_by_field:
            raise StormGenError(f"{path} has no field {field!r}; use one of {', '.join(columns)}.")
        for name, value in zip(names, values_by_field[field.lower()], strict=True):
            if pd.isna(value) or value == "":
                continue
            first_value = values_by_name[name].setdefault(key, value)
            if value != first_value:
                raise StormGenError(f"the polygons of {name} differ in {field}; set them to one value.")
    return values_by_name
