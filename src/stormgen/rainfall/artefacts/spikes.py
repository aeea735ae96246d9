"""Detect cells and small cores whose depth is implausible next to their surroundings."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stormgen.rainfall.artefacts.steep_cells import Resolution, SteepCells
from stormgen.rainfall.record import Depths

type ReadAdjacentSteps = Callable[[slice, slice], Depths]
"""Returns a window (rows, columns) in the steps before and after a field, as (2, y, x); NaN if unknown."""

EXTREME_MM = 150.0
WORLD_RECORD_MM = 425.0
"""An upper envelope of the largest hourly depths that gauges have measured."""
_HEAVY_MM = 50.0
_CORE_RADIUS_KM = 30.0
_OFFSETS = np.indices((5, 5)).reshape(2, -1) - 2
ADJACENT_OFFSETS = _OFFSETS[:, np.abs(_OFFSETS).max(0) == 1]
_OUTER_OFFSETS = _OFFSETS[:, np.abs(_OFFSETS).max(0) == 2]
_MIN_VALID_NEIGHBOURS = 3


def find_isolated_cells(steep: SteepCells, min_depth_mm: float, min_ratio: float) -> NDArray[np.intp]:
    """Return the positions in `steep` of the cells that have `min_ratio` times their neighbours' depth.

    Three of the eight adjacent cells, and one of the sixteen around those, may be wetter than that, so that
    a cluster of two by two cells is also isolated. With fewer valid neighbours the ratio must be higher.
    """
    positions = np.flatnonzero(steep.depths_mm >= min_depth_mm * steep.resolution.depth_factor)
    adjacent_mm = steep.read_neighbours(steep.indices[positions], *ADJACENT_OFFSETS)
    valid_counts = (adjacent_mm >= 0).sum(0)
    limits_mm = steep.depths_mm[positions] * valid_counts / (8 * min_ratio)
    wet_counts = (adjacent_mm > limits_mm).sum(0)
    is_isolated = (valid_counts >= _MIN_VALID_NEIGHBOURS) & (8 * wet_counts <= 3 * valid_counts)
    positions = positions[is_isolated]
    outer_mm = steep.read_neighbours(steep.indices[positions], *_OUTER_OFFSETS)
    return positions[16 * (outer_mm > limits_mm[is_isolated]).sum(0) <= (outer_mm >= 0).sum(0)]


def find_spike_cells(steep: SteepCells) -> NDArray[np.intp]:
    """Return the coordinates (3, cell) of the heavy cells that are isolated."""
    if steep.resolution.is_fine:
        positions = np.union1d(
            find_isolated_cells(steep, _HEAVY_MM, 10), find_isolated_cells(steep, 2 * _HEAVY_MM, 4)
        )
    else:
        positions = find_isolated_cells(steep, 2 * _HEAVY_MM, 10)
    return steep.coordinates[:, positions]


def mask_false_cores(
    field: Depths, resolution: Resolution, read_adjacent_steps: ReadAdjacentSteps
) -> NDArray[np.bool_]:
    """Return a mask of the cores of `field` (y, x), of `EXTREME_MM` or more, that no real storm resembles."""
    from scipy import ndimage  # Slow to import, and seldom needed.

    factor = resolution.depth_factor
    mask = field > WORLD_RECORD_MM * factor
    if not resolution.is_fine:
        return mask
    labels, core_count = ndimage.label(field >= EXTREME_MM * factor, np.ones((3, 3)))
    side_x_km, side_y_km = resolution.sides_km
    half_width = int(_CORE_RADIUS_KM / min(resolution.sides_km)) + 2
    for row, column in ndimage.maximum_position(np.nan_to_num(field), labels, range(1, core_count + 1)):
        rows = slice(max(row - half_width, 0), min(row + half_width + 1, field.shape[0]))
        columns = slice(max(column - half_width, 0), min(column + half_width + 1, field.shape[1]))
        row_indices, column_indices = np.ogrid[rows, columns]
        distances_km = np.hypot((row_indices - row) * side_y_km, (column_indices - column) * side_x_km)
        window_mm = field[rows, columns]
        edge_mm = _find_core_edge(
            window_mm, distances_km, resolution, partial(read_adjacent_steps, rows, columns)
        )
        if edge_mm is not None:
            is_heavy = (window_mm >= edge_mm) & (distances_km <= _CORE_RADIUS_KM)
            parts, _ = ndimage.label(ndimage.binary_dilation(is_heavy))  # Includes detached fragments.
            mask[rows, columns] |= is_heavy & (parts == parts[distances_km == 0])
    return mask


def _find_core_edge(
    window_mm: Depths, distances_km: np.ndarray, resolution: Resolution, read_adjacent: Callable[[], Depths]
) -> float | None:
    """Return the depth down to which the core at distance zero is false, or None if it may be real."""
    cell_km = resolution.cell_km
    peak_mm = window_mm[distances_km == 0].item()

    def compute_circle_fraction(radius_km: float) -> float:
        """Return the mean on a circle over the peak, or 1 if the circle has too few valid cells."""
        circle_mm = window_mm[(np.abs(distances_km - radius_km) <= 0.6 * cell_km) & (window_mm >= 0)]
        return circle_mm.mean() / peak_mm if len(circle_mm) >= _MIN_VALID_NEIGHBOURS else 1.0

    def compute_adjacent_fraction(radius_km: float) -> float:
        """Return the largest nearby depth in the adjacent steps over the peak, ignoring unknown steps."""
        return np.fmax.reduce(read_adjacent()[:, distances_km <= radius_km], None) / peak_mm

    near_fraction = compute_circle_fraction(5)
    is_narrow = near_fraction <= 0.2 and compute_circle_fraction(10) <= 1 / 8
    is_bounded = compute_circle_fraction(_CORE_RADIUS_KM) <= 0.05
    # Real rain of this intensity has a lifetime, and leaves some trace in the step before or after.
    if is_bounded and compute_adjacent_fraction(15) <= 0.04:
        return 0.05 * peak_mm
    if _count_abrupt_edges(np.where(distances_km <= _CORE_RADIUS_KM, window_mm, np.nan), resolution) >= 4:
        return 0.05 * peak_mm
    if is_narrow and (near_fraction <= 0.05 or not compute_adjacent_fraction(10) > 1 / 3):
        return _HEAVY_MM * resolution.depth_factor
    return None


def _count_abrupt_edges(window_mm: Depths, resolution: Resolution) -> int:
    """Count the pairs of adjacent cells of which one is extreme and the other has under 2% of its depth."""
    count = 0
    for first_mm, second_mm in (window_mm[1:], window_mm[:-1]), (window_mm[:, 1:], window_mm[:, :-1]):
        wetter_mm = np.maximum(first_mm, second_mm)
        is_extreme = wetter_mm >= EXTREME_MM * resolution.depth_factor
        is_abrupt = abs(first_mm - second_mm) > 0.98 * wetter_mm
        count += int(np.count_nonzero(is_extreme & is_abrupt))
    return count
