"""Detect spokes: long, thin, straight lines of rain, from radio interference or the sun."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stormgen.rainfall.artefacts.steep_cells import SteepCells, group_adjacent_cells

_MIN_DEPTH_MM = 10.0
_MIN_FLANK_RATIO = 5
_MIN_LENGTH_KM = 40.0
_MIN_LENGTH_CELLS = 14
_MIN_ASPECT_RATIO = 8
_MIN_BORDER_RATIO = 8
_MIN_MEMBER_FRACTION = 0.7
_MAX_CENTRELINE_ERROR_CELLS = 0.45


def find_spoke_cells(steep: SteepCells) -> Iterator[NDArray[np.intp]]:
    """Yield the coordinates (3, cell) of each spoke."""
    resolution = steep.resolution
    positions = np.flatnonzero(steep.depths_mm >= _MIN_DEPTH_MM * resolution.depth_factor)
    row_offsets, column_offsets = resolution.flank_cells * np.array([[0, 1, 1, 1], [1, 0, 1, -1]])
    indices = steep.indices[positions]
    flanks_mm = np.maximum(
        steep.read_neighbours(indices, row_offsets, column_offsets),
        steep.read_neighbours(indices, -row_offsets, -column_offsets),
    )
    is_ridge = (flanks_mm * _MIN_FLANK_RATIO <= steep.depths_mm[positions]).any(0)
    positions = positions[is_ridge]
    coordinates = steep.coordinates[:, positions]
    min_length_cells = max(_MIN_LENGTH_CELLS, _MIN_LENGTH_KM / resolution.cell_km)
    for group in group_adjacent_cells(coordinates, min_length_cells):
        if not _is_straight_and_thin(coordinates[1:, group]):
            continue
        # The outer cells of a wide spoke have another of its cells on one flank, and are not on the ridge.
        ridge_positions = positions[group]
        is_member = np.isin(steep.indices, _find_border(steep, ridge_positions))
        is_member &= steep.depths_mm >= _MIN_MEMBER_FRACTION * np.median(steep.depths_mm[ridge_positions])
        is_member[ridge_positions] = True
        # A real rain band tapers at its sides.
        border_mm = np.nanmean(steep.padded.take(_find_border(steep, np.flatnonzero(is_member))))
        if steep.depths_mm[is_member].mean() >= _MIN_BORDER_RATIO * border_mm:
            yield steep.coordinates[:, is_member]


def _find_border(steep: SteepCells, positions: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the flat indices of the other cells that share a side with the steep cells at `positions`."""
    indices = steep.indices[positions]
    row_length = steep.padded.shape[2]
    return np.setdiff1d(indices + np.array([[-1], [1], [-row_length], [row_length]]), indices)


def _is_straight_and_thin(cells: NDArray[np.intp]) -> bool:
    """Return whether `cells` (2, cell) form a line. The track of a real shower is wider, or wanders."""
    offsets = cells - cells.mean(1, keepdims=True)
    across, along = np.linalg.eigh(offsets @ offsets.T).eigenvectors.T @ offsets
    if along.std() < _MIN_ASPECT_RATIO * across.std():
        return False
    segments = ((along - along.min()) / 2).astype(int)
    centreline = np.bincount(segments, across) / np.bincount(segments).clip(1)
    return bool(centreline.std() <= _MAX_CENTRELINE_ERROR_CELLS)
