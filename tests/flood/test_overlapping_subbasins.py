"""Nested and overlapping sub-basins count once."""

import json

import numpy as np
import pytest
import shapely
from helpers import make_rain

import stormgen
from stormgen import StormGenError, StormGenWarning, read_flood_model
from stormgen.flood.model_file import format_flood_model


def write_model(directory, lower_span_km, extra_toml=""):
    """Write two sub-basins that are 3 km high. `upper` spans 0 to 6 km."""
    features = [
        {
            "type": "Feature",
            "properties": {"id": name, "to": downstream},
            "geometry": shapely.box(
                30_000 + 1e3 * west, 721_000, 30_000 + 1e3 * east, 724_000
            ).__geo_interface__,
        }
        for name, downstream, (west, east) in (("lower", "", lower_span_km), ("upper", "lower", (0, 6)))
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:5070"}}
    collection = {"type": "FeatureCollection", "crs": crs, "features": features}
    (directory / "basins.geojson").write_text(json.dumps(collection))
    path = directory / "model.toml"
    path.write_text(f'basin = "basins.geojson"\nby = "id"\ndownstream = "to"\n{extra_toml}')
    return path


@pytest.mark.parametrize("lower_span_km", [(0, 15), (3, 15)])
def test_overlap_belongs_to_the_smaller_subbasin(tmp_path, lower_span_km):
    with pytest.warns(StormGenWarning, match="incremental areas"):
        model = read_flood_model(write_model(tmp_path, lower_span_km))
    assert model.areas_km2 == pytest.approx([18, 27], 1e-4)
    assert stormgen.open_basin(tmp_path / "basins.geojson", "id").total_area_km2 == pytest.approx(45, 1e-4)
    rain = make_rain(np.ones((2, 3, 5)) * [50, 50, 0, 0, 0])
    assert stormgen.route_flood(rain, model).rain_mm.item() == pytest.approx(100 * 18 / 45, 1e-3)

    (tmp_path / "written.toml").write_text(format_flood_model(model))
    with pytest.warns(StormGenWarning, match="incremental areas"):
        assert read_flood_model(tmp_path / "written.toml").subbasins == model.subbasins


@pytest.mark.parametrize(("stated_km2", "expected_km2"), [(45, 27), (28, 28)])
def test_stated_area_may_be_total_or_incremental(tmp_path, stated_km2, expected_km2):
    path = write_model(tmp_path, (0, 15), f"[subbasins.lower]\narea_km2 = {stated_km2}")
    with pytest.warns(StormGenWarning, match="incremental areas"):
        assert read_flood_model(path).areas_km2[1] == pytest.approx(expected_km2, 1e-4)


def test_duplicate_polygon_is_refused(tmp_path):
    with pytest.raises(StormGenError, match="entirely covered"):
        read_flood_model(write_model(tmp_path, (0, 6)))
