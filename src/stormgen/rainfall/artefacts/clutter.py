"""Detect recurring clutter: cells that are isolated far more often than the cells around them."""

import numpy as np

from stormgen.rainfall.artefacts.detection import ArtefactKind, FlaggedCells

BACKGROUND_RADIUS_CELLS = 4
_MIN_OCCURRENCES = 8
_MIN_BACKGROUND_RATIO = 8
_DOUBLE_WEIGHT_MM = 25.0


def classify_clutter(cells: FlaggedCells, grid_shape: tuple[int, ...], depth_factor: float) -> FlaggedCells:
    """Return `cells` of a whole record, with each candidate or spike that recurs as clutter.

    The other candidates are real showers, and are omitted. Those fall anywhere, so the count in the
    surrounding cells measures how often one cell has them by chance.
    """
    cells = cells.copy()
    is_isolated = cells["kind"] >= ArtefactKind.SPIKE
    locations, location_indices = np.unique(
        cells["row"][is_isolated] + 1j * cells["column"][is_isolated], return_inverse=True
    )
    weights = 1 + (cells["depth_mm"][is_isolated] >= _DOUBLE_WEIGHT_MM * depth_factor)
    counts = np.bincount(location_indices, weights)

    offsets = np.arange(-BACKGROUND_RADIUS_CELLS, BACKGROUND_RADIUS_CELLS + 1)
    offsets = (offsets + 1j * offsets[:, None]).ravel()
    offsets = offsets[abs(offsets) >= 2]
    is_recurring = counts >= _MIN_OCCURRENCES
    neighbours = locations[is_recurring, None] + offsets
    neighbour_indices = locations.searchsorted(neighbours).clip(max=len(locations) - 1)
    is_inside = (neighbours.real >= 0) & (neighbours.real < grid_shape[0])
    is_inside &= (neighbours.imag >= 0) & (neighbours.imag < grid_shape[1])
    neighbour_counts = counts[neighbour_indices] * (locations[neighbour_indices] == neighbours)
    # A grid that is too small to have a background gives NaN, and so no clutter.
    background_counts = neighbour_counts.sum(1) / np.where(is_inside.any(1), is_inside.sum(1), np.nan)
    is_recurring[is_recurring] = (
        counts[is_recurring] >= _MIN_OCCURRENCES + _MIN_BACKGROUND_RATIO * background_counts
    )
    cells["kind"][np.flatnonzero(is_isolated)[is_recurring[location_indices]]] = ArtefactKind.CLUTTER
    return cells[cells["kind"] != ArtefactKind.CANDIDATE]
