"""Basins from polygon files and shapely geometries."""

import json
import shutil

import numpy as np
import pyogrio
import pytest
import shapely
from helpers import make_grid

from stormgen import StormGenError, open_basin
from stormgen.rainfall import Basin, compute_basin_weights
from stormgen.rainfall.grid import LONLAT
from stormgen.rainfall.polygons import as_basin, get_basin_paths

EQUATOR_BOX = shapely.box(0, 0, 0.1, 0.1)
EQUATOR_BOX_AREA_KM2 = 11.132 * 11.057


def test_open_basin_handles_holes_multiple_parts_and_self_intersections(tmp_path):
    ring = shapely.box(0, 0, 3000, 3000).difference(shapely.box(1000, 1000, 2000, 2000))
    self_intersecting = shapely.Polygon([(5000, 0), (7000, 2000), (7000, 0), (5000, 2000)])
    named_geometries = [
        ("a", ring),
        ("b", self_intersecting),
        ("a", shapely.box(2000, 0, 4000, 1000)),
        ("c", shapely.Point(0, 0)),
    ]
    features = [
        {"type": "Feature", "properties": {"Name": name}, "geometry": geometry.__geo_interface__}
        for name, geometry in named_geometries
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:5070"}}
    path = tmp_path / "basin.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))

    sub_basins = open_basin(path, by="name")
    areas_km2 = dict(zip(sub_basins.names, sub_basins.areas_km2, strict=True))
    assert areas_km2 == pytest.approx({"a": 9, "b": 2}, rel=1e-5)
    assert open_basin(path).areas_km2 == pytest.approx([11], rel=1e-5)
    with pytest.raises(StormGenError, match="one of: Name"):
        open_basin(path, by="id")
    path.write_text("{")
    with pytest.raises(StormGenError, match="cannot be read as polygons"):
        open_basin(path)


def test_open_basin_reads_geopackage_and_kml_with_outlet_layer(tmp_path):
    ring = "<LinearRing><coordinates>0,0,5 0.1,0,5 0.1,0.1,5 0,0.1,5 0,0,5</coordinates></LinearRing>"
    geometries = (
        "<Point><coordinates>0,0</coordinates></Point>",
        f"<Polygon><outerBoundaryIs>{ring}</outerBoundaryIs></Polygon>",
    )
    layers = "".join(f"<Folder><Placemark>{geometry}</Placemark></Folder>" for geometry in geometries)
    (tmp_path / "é a.kml").write_text(
        f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{layers}</Document></kml>'
    )
    wkb = shapely.to_wkb([EQUATOR_BOX])
    pyogrio.raw.write(tmp_path / "é a.gpkg", wkb, [], [], crs="EPSG:4326", geometry_type="Polygon")
    for name in ("é a.kml", "é a.gpkg"):
        assert open_basin(tmp_path / name).areas_km2 == pytest.approx([EQUATOR_BOX_AREA_KM2], rel=1e-3)


def test_open_basin_finds_shapefile_in_zipped_directory(tmp_path):
    (tmp_path / "my basin").mkdir()
    wkb = shapely.to_wkb([shapely.box(0, 0, 2000, 3000)])
    pyogrio.raw.write(tmp_path / "my basin/a.shp", wkb, [], [], crs="EPSG:5070", geometry_type="Polygon")
    archive = shutil.make_archive(tmp_path / "basin", "zip", tmp_path, "my basin")
    assert open_basin(archive).areas_km2 == pytest.approx([6], rel=1e-5)
    (tmp_path / "my basin/a.prj").unlink()
    with pytest.raises(StormGenError, match="no projection"):
        open_basin(tmp_path / "my basin/a.shp")


def test_as_basin_accepts_basin_path_and_geometry(tmp_path):
    path = tmp_path / "basin.geojson"
    path.write_text(shapely.to_geojson(EQUATOR_BOX))
    basin = open_basin(path)
    assert as_basin(basin) is basin
    for basin_like in (path, str(path), EQUATOR_BOX, shapely.force_3d(EQUATOR_BOX, 5)):
        assert as_basin(basin_like).areas_km2 == pytest.approx(basin.areas_km2, rel=1e-9)
    assert as_basin(EQUATOR_BOX).crs == LONLAT
    assert get_basin_paths(str(path)) == [path]
    assert get_basin_paths(basin) == get_basin_paths(EQUATOR_BOX) == get_basin_paths(None) == []


@pytest.mark.parametrize(
    ("geometry", "area_fraction"),
    [
        (shapely.Polygon([(0, 0), (0.1, 0.1), (0.1, 0), (0, 0.1)]), 0.5),
        (shapely.GeometryCollection([EQUATOR_BOX, shapely.box(0, 0, 0.05, 0.1)]), 1),
        (shapely.box(265, 0, 265.1, 0.1), 1),
    ],
    ids=["self-intersecting", "overlapping", "longitude above 180"],
)
def test_as_basin_repairs_geometry(geometry, area_fraction):
    assert as_basin(geometry).areas_km2 == pytest.approx([area_fraction * EQUATOR_BOX_AREA_KM2], rel=1e-3)


@pytest.mark.parametrize(
    ("basin_like", "message"),
    [
        (shapely.box(0, 800_000, 2000, 803_000), r"out of range; transform it to EPSG:4326"),
        (shapely.box(29.8, -95.6, 30.1, -95.1), r"\(30.1, -95.6\) is out of range.*longitude first"),
        (shapely.Polygon([(0, 0), (1, 0), (np.inf, 1)]), "out of range"),
        (shapely.Point(-95, 30), "Point has no area"),
        (shapely.Polygon(), "Polygon has no area"),
        ((-95.6, 29.8, -95.1, 30.1), "not tuple"),
    ],
    ids=["projected", "swapped axes", "infinite", "point", "empty", "tuple"],
)
def test_as_basin_rejects_invalid_input(basin_like, message):
    with pytest.raises(StormGenError, match=message):
        as_basin(basin_like)


@pytest.mark.parametrize("extension", ["shp", "gpkg", "geojson"])
def test_open_basin_finds_the_only_polygon_layer_in_a_zip(tmp_path, extension):
    directory = tmp_path / "download/layers"
    directory.mkdir(parents=True)

    def write_layer(name, geometry):
        path = directory / f"{name}.{extension}"
        pyogrio.raw.write(
            path, shapely.to_wkb([geometry]), [], [], crs="EPSG:5070", geometry_type=geometry.geom_type
        )
        return shutil.make_archive(tmp_path / "download", "zip", tmp_path / "download")

    write_layer("a_outlet", shapely.Point(0, 0))
    with pytest.raises(StormGenError, match="contains no polygons"):
        open_basin(write_layer("river", shapely.LineString([(0, 0), (1000, 1000)])))
    basin = open_basin(write_layer("basin", shapely.box(0, 0, 2000, 3000)))
    assert basin.areas_km2 == pytest.approx([6], rel=1e-5)
    with pytest.raises(StormGenError, match=r"several layers of polygons \((basin, county|county, basin)\)"):
        open_basin(write_layer("county", shapely.box(0, 0, 9000, 9000)))


def test_detailed_polygon_has_the_weights_of_its_simple_outline():
    grid = make_grid((30, 40), cell_km=1)
    left, bottom, *_ = grid.bounds
    centre = shapely.Point(left + 21_300, bottom + 14_700)
    ring = centre.buffer(12_000, quad_segs=5).difference(centre.buffer(2_500, quad_segs=2))
    simple, detailed = (
        compute_basin_weights(grid, Basin((polygon,), grid.crs)).area_fractions.toarray()
        for polygon in (ring, ring.segmentize(10))
    )
    assert detailed.sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(detailed, simple, atol=1e-7)
