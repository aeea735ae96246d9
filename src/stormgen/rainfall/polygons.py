"""Create basins from shapely geometries and from any polygon file that GDAL reads."""

import os
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import shapely

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.basin import Basin
from stormgen.rainfall.grid import LONLAT, parse_crs
from stormgen.runtime import PathLike

type BasinLike = Basin | PathLike | shapely.Geometry
"""A `Basin`, the path of a polygon file, or a shapely geometry in longitude and latitude."""

MAX_UNZIPPED_BYTES = 1_000_000_000
# In order of preference, since a download may have the same layers in several formats.
_ZIPPED_EXTENSIONS = (".shp", ".gpkg", ".gdb", ".geojson", ".kml")


def as_basin(basin: BasinLike) -> Basin:
    """Return a `Basin` unchanged, open a polygon file, or wrap a shapely geometry.

    A shapely geometry has no CRS, so its coordinates are taken as WGS 84 longitude and latitude.
    """
    match basin:
        case Basin():
            return basin
        case str() | os.PathLike():
            return open_basin(basin)
        case shapely.Geometry():
            return _create_basin_from_geometry(basin)
    raise StormGenError(
        f"Expected a Basin, the path of a polygon file or a shapely polygon, not {type(basin).__name__}; "
        "for a GeoDataFrame, pass frame.to_crs(4326).union_all()."
    )


def get_basin_paths(basin: BasinLike | None) -> list[Path]:
    """Return the file that `basin` names, if any, as a list of inputs that an output must not replace."""
    return [Path(basin)] if isinstance(basin, str | os.PathLike) else []


def open_basin(path: PathLike, by: str | None = None) -> Basin:
    """Read a basin from a polygon file in any CRS.

    Invalid rings are repaired. Points and lines are ignored.

    Parameters
    ----------
    path : str or path-like
        A shapefile, GeoPackage, GeoJSON or KML file, zipped or not, with one layer of polygons.
    by : str, optional
        The name of an attribute field, in either case. Each distinct value becomes a named sub-basin.
        By default all polygons are merged into one basin.

    Returns
    -------
    Basin
        The polygons in the file's CRS. `areas_km2` has the area of each sub-basin in km².

    Raises
    ------
    StormGenError
        If the file is missing or unreadable, has no polygons or no CRS, or lacks a value for `by`.

    Examples
    --------
    >>> basin = stormgen.open_basin("basin.shp")
    >>> sub_basins = stormgen.open_basin("basin.gpkg", by="name")
    >>> dict(zip(sub_basins.names, sub_basins.areas_km2))
    """
    wkb_geometries, fields, crs_text = read_features(path)
    if wkb_geometries is None:
        wkb_geometries = np.array([], object)
    geometries = _repair_geometries(shapely.from_wkb(wkb_geometries, on_invalid="fix"))
    has_area = shapely.area(geometries) > 0
    if not has_area.any():
        raise StormGenError(f"{path} contains no polygons; give the basin boundary as a polygon.")
    if not crs_text:
        raise StormGenError(f"{path} has no projection; put its .prj file beside it, or save it with a CRS.")
    crs = parse_crs(crs_text)
    polygons = geometries[has_area]
    if by is None:
        return Basin((shapely.union_all(polygons),), crs, label=str(path))

    fields_by_lowercase_name = {name.lower(): values for name, values in fields.items()}
    if by.lower() not in fields_by_lowercase_name:
        raise StormGenError(
            t"{path} has no field {by!r}; give {Parameter('by')} one of: {', '.join(fields)}."
        )
    field_values = fields_by_lowercase_name[by.lower()][has_area]
    if pd.isna(field_values).any():
        raise StormGenError(
            t"{path}: some polygons have no {by}; fill it in, or give {Parameter('by')} another field."
        )
    polygon_names = np.array([format_field_value(value) for value in field_values])
    names = tuple(dict.fromkeys(polygon_names.tolist()))
    sub_basins = tuple(shapely.union_all(polygons[polygon_names == name]) for name in names)
    return Basin(sub_basins, crs, names, str(path))


def read_features(path: PathLike) -> tuple[np.ndarray | None, dict[str, np.ndarray], str | None]:
    """Return the WKB geometries, the fields by name and the CRS of a file's only polygon layer."""
    from pyogrio import errors, raw  # Slow to import, and not needed to read rain.

    if not Path(path).exists():
        raise StormGenError(f"{path} does not exist; check the path.")
    try:
        gdal_paths = _list_gdal_paths(Path(path))
        layers = [(gdal_path, name) for gdal_path in gdal_paths for name in _find_polygon_layers(gdal_path)]
        if len(layers) > 1:
            raise StormGenError(
                f"{path} has several layers of polygons ({', '.join(name for _, name in layers)}); "
                "give the basin layer as a separate file."
            )
        gdal_path, layer = layers[0] if layers else (gdal_paths[0], 0)
        # Dates are read as text: pyogrio fills empty ones, which every KML has, with a NaT that NumPy
        # deprecates.
        metadata, _, wkb_geometries, field_values = raw.read(
            gdal_path, layer=layer, force_2d=True, datetime_as_string=True
        )
    except (errors.DataSourceError, errors.DataLayerError, IndexError, zipfile.BadZipFile) as error:
        raise StormGenError(
            f"{path} cannot be read as polygons; give a shapefile with its .shx, .dbf and .prj, "
            "a GeoPackage, GeoJSON or KML."
        ) from error
    fields = dict(zip(metadata["fields"], field_values, strict=True))
    return wkb_geometries, fields, metadata["crs"]


def format_field_value(value: object) -> str:
    """Format an attribute value as a name. An integer column with an empty cell is read as floats."""
    text = str(value)
    return text.removesuffix(".0") if isinstance(value, float) else text


def _create_basin_from_geometry(geometry: shapely.Geometry) -> Basin:
    longitudes, latitudes = shapely.get_coordinates(geometry).T
    # Longitudes may follow either convention, -180 to 180 or 0 to 360. NaN fails every comparison.
    is_in_range = (longitudes >= -180) & (longitudes <= 360) & (latitudes >= -90) & (latitudes <= 90)
    if not is_in_range.all():
        index = int(np.argmin(is_in_range))
        raise StormGenError(
            "A shapely geometry has no CRS and is read as longitude and latitude, but its vertex "
            f"({longitudes[index]:.8g}, {latitudes[index]:.8g}) is out of range; transform it to EPSG:4326 "
            "with longitude first, or give the path of a polygon file that states its CRS."
        )
    repaired = _repair_geometries(shapely.force_2d(geometry))
    if not repaired.area > 0:
        raise StormGenError(f"The shapely {geometry.geom_type} has no area; give a polygon.")
    # The union dissolves overlaps within a collection, whose area would otherwise count twice.
    return Basin((shapely.union_all(repaired),), LONLAT)


def _repair_geometries[T: (shapely.Geometry, np.ndarray)](geometries: T) -> T:
    return shapely.make_valid(geometries, method="structure", keep_collapsed=False)


def _find_polygon_layers(gdal_path: str) -> list[str]:
    from pyogrio import list_layers, raw

    # Features are read, since KML does not declare a layer's geometry type and a layer may be empty.
    polygon_layers = []
    for name, geometry_type in list_layers(gdal_path):
        if not geometry_type or "Point" in geometry_type or "Line" in geometry_type:
            continue
        _, _, wkb_geometries, _ = raw.read(gdal_path, layer=name, columns=[])
        dimensions = shapely.get_dimensions(shapely.from_wkb(wkb_geometries, on_invalid="fix"))
        if (dimensions == 2).any():
            polygon_layers.append(name)
    return polygon_layers


def _list_gdal_paths(path: Path) -> list[str]:
    """Return the datasets for GDAL to open. Unaided, it finds only a shapefile at the root of a zip."""
    if path.suffix.lower() != ".zip":
        return [str(path)]
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise StormGenError(
                f"{path} unzips to over {MAX_UNZIPPED_BYTES / 1e9:g} GB, the limit; give the basin alone."
            )
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
    # A geodatabase is a directory.
    names += {PurePosixPath(name).parent.as_posix() for name in names}
    for extension in _ZIPPED_EXTENSIONS:
        if dataset_names := [name for name in names if name.lower().endswith(extension)]:
            return [f"/vsizip/{path.absolute().as_posix()}/{name}" for name in dataset_names]
    return [str(path)]
