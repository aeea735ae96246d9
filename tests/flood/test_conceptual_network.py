"""The drainage network that is inferred from adjacent sub-basins."""

import pytest
import shapely
from pyproj import CRS

from stormgen import StormGenError
from stormgen.flood import conceptual_network
from stormgen.rainfall import Basin


def test_conceptual_network_does_not_cross_watershed_divides():
    positions_km = {"a": (0, 0), "b": (1, 0), "c": (2, 0), "d": (2, 1), "e": (1, 1), "f": (0, 1)}
    polygons = tuple(
        shapely.box(1e3 * x, 1e3 * y, 1e3 * x + 999, 1e3 * y + 1e3) for x, y in positions_km.values()
    )
    basin = Basin(polygons, CRS.from_epsg(5070), tuple(positions_km))
    watersheds = dict.fromkeys("def", "north")

    assert conceptual_network(basin, {"a": ""})["f"] == "a"
    downstream = conceptual_network(basin, {"a": "", "d": "c"}, watersheds)
    assert downstream == {"a": "", "b": "a", "c": "b", "d": "c", "e": "d", "f": "e"}
    with pytest.raises(StormGenError, match="no way"):
        conceptual_network(basin, {"a": ""}, watersheds)
