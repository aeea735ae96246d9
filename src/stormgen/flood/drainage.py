"""Infer a conceptual drainage network for sub-basins whose polygon file has no downstream field."""

from collections.abc import Mapping

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse import csgraph

from stormgen.errors import StormGenError
from stormgen.rainfall.polygons import BasinLike, as_basin

_ADJACENCY_TOLERANCE_M = 5.0  # Neighbouring polygons that were digitised separately do not touch exactly.


def conceptual_network(
    basin: BasinLike, known: Mapping[str, str], watersheds: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Infer the downstream sub-basin of each named polygon of `basin`.

    The result is an approximation from the polygons alone, without terrain data. A sub-basin that is not in
    `known` drains along the shortest path between adjacent centroids to one that is.

    Parameters
    ----------
    basin
        The named sub-basin polygons.
    known
        The known downstream name of some sub-basins. It must include the outlet sub-basin, whose downstream
        is "", and should include the main channels.
    watersheds
        The watershed name of each sub-basin. Paths do not cross between watersheds.

    Returns
    -------
    dict
        The downstream name of every sub-basin.
    """
    basin = as_basin(basin)
    names = list(basin.names or ())
    if not known or not set(known) <= set(names):
        raise StormGenError(
            f"{basin.label}: `known` must name the outlet sub-basin, and only sub-basins of this file."
        )
    polygons = np.array(basin.to_equal_area().shapes)
    sources, targets = shapely.STRtree(polygons).query(polygons, "dwithin", _ADJACENCY_TOLERANCE_M)
    watershed_names = np.array([(watersheds or {}).get(name, "") for name in names])
    is_edge = (sources != targets) & (watershed_names[sources] == watershed_names[targets])
    sources = sources[is_edge]
    targets = targets[is_edge]
    centroids = shapely.centroid(polygons)
    # The extra metre keeps an edge between coincident centroids from having zero weight.
    edge_lengths_m = shapely.distance(centroids[sources], centroids[targets]) + 1
    graph = sparse.csr_array((edge_lengths_m, (sources, targets)), (len(names), len(names)))
    known_indices = [names.index(name) for name in known]
    distances_m, predecessors, _ = csgraph.dijkstra(
        graph, indices=known_indices, return_predecessors=True, min_only=True
    )
    if np.isinf(distances_m).any():
        raise StormGenError(
            f"{basin.label}: sub-basin {names[distances_m.argmax()]} has no way to the outlet; "
            "set its downstream."
        )
    return {
        name: known[name] if name in known else names[predecessor]
        for name, predecessor in zip(names, predecessors, strict=True)
    }
