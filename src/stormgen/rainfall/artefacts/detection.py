"""Apply every artefact rule to a block of rain."""

import math
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stormgen.rainfall.artefacts.rings import find_ring_cells
from stormgen.rainfall.artefacts.spikes import (
    ADJACENT_OFFSETS,
    EXTREME_MM,
    find_isolated_cells,
    find_spike_cells,
    mask_false_cores,
)
from stormgen.rainfall.artefacts.spokes import find_spoke_cells
from stormgen.rainfall.artefacts.steep_cells import MIN_DEPTH_MM, Resolution, SteepCells
from stormgen.rainfall.record import Depths

type FlaggedCells = NDArray[np.void]
"""A one-dimensional array of `CELL_DTYPE`."""

CELL_DTYPE = np.dtype(
    {
        "names": ["step", "row", "column", "kind", "depth_mm", "estimate_mm"],
        "formats": ["<i4", "<i4", "<i4", "u1", "<f4", "<f4"],
    }
)
"""`estimate_mm` is interpolated from the surrounding cells, and is NaN where those are too far away."""
_MAX_INTERPOLATED_KM = 15.0
_BATCH_VALUE_COUNT = 2**19  # Small enough to stay in the CPU cache.
_MAX_CANDIDATES_PER_STEP = 32  # Bounds the memory for a record of noise.


class ArtefactKind(IntEnum):
    """Why a cell was flagged. A cell that several rules flag has the first of their kinds.

    A `CANDIDATE` is an isolated wet cell, which is real rain unless it recurs and so becomes `CLUTTER`.
    """

    RING = 0
    SPOKE = 1
    CLUTTER = 2
    SPIKE = 3
    CANDIDATE = 4


def merge_cells(parts: Iterable[FlaggedCells]) -> FlaggedCells:
    """Concatenate `parts`, sorted by step, row and column, with one entry for each cell and step."""
    cells = np.concatenate([np.empty(0, CELL_DTYPE), *parts])
    cells = cells[np.lexsort([cells[name] for name in ("kind", "column", "row", "step")])]
    is_first = np.ones(len(cells), bool)
    is_first[1:] = np.diff([cells["step"], cells["row"], cells["column"]]).any(0)
    return cells[is_first]


def detect_artefacts(
    fields: Depths, resolution: Resolution, read_adjacent_steps: Callable[[int, slice, slice], Depths]
) -> FlaggedCells:
    """Return the flagged cells of `fields` (time, y, x), which are on the product's native grid.

    `read_adjacent_steps(step, rows, columns)` is called only for extreme cores; see `ReadAdjacentSteps`.
    """
    peaks_mm = np.fmax.reduce(fields, (1, 2))
    wet_steps = np.flatnonzero(peaks_mm >= MIN_DEPTH_MM * resolution.depth_factor)
    batch_length = max(1, _BATCH_VALUE_COUNT // fields[0].size)
    parts = []
    for start_index in range(0, len(wet_steps), batch_length):
        steps = wet_steps[start_index : start_index + batch_length]
        steep = SteepCells(fields[steps], resolution)
        for kind, (offsets, rows, columns) in _apply_spatial_rules(steep, peaks_mm[steps]):
            parts.append(_create_cells(fields, kind, steps[offsets], rows, columns))
    for step in np.flatnonzero(peaks_mm >= EXTREME_MM * resolution.depth_factor).tolist():
        mask = mask_false_cores(fields[step], resolution, partial(read_adjacent_steps, step))
        parts.append(_create_cells(fields, ArtefactKind.SPIKE, step, *np.nonzero(mask)))
    cells = merge_cells(parts)
    _estimate_depths(fields, cells, resolution)
    return cells


def _apply_spatial_rules(
    steep: SteepCells, peaks_mm: Depths
) -> Iterator[tuple[ArtefactKind, NDArray[np.intp]]]:
    if not len(steep.indices):
        return
    if steep.resolution.is_fine:
        yield from ((ArtefactKind.RING, coordinates) for coordinates in find_ring_cells(steep, peaks_mm))
    yield from ((ArtefactKind.SPOKE, coordinates) for coordinates in find_spoke_cells(steep))
    yield ArtefactKind.SPIKE, find_spike_cells(steep)
    yield ArtefactKind.CANDIDATE, _find_clutter_candidates(steep)


def _find_clutter_candidates(steep: SteepCells) -> NDArray[np.intp]:
    """Return the coordinates (3, cell) of the wettest isolated cells of each step."""
    if steep.resolution.is_fine:
        positions = find_isolated_cells(steep, MIN_DEPTH_MM, 4)
    else:
        positions = find_isolated_cells(steep, 4 * MIN_DEPTH_MM, 10)
    steps = steep.coordinates[0, positions]
    positions = positions[np.lexsort([-steep.depths_mm[positions], steps])]
    ranks = np.arange(len(steps)) - steps.searchsorted(steps)
    return steep.coordinates[:, positions[ranks < _MAX_CANDIDATES_PER_STEP]]


def _create_cells(
    fields: Depths,
    kind: ArtefactKind,
    steps: NDArray[np.intp] | int,
    rows: NDArray[np.intp],
    columns: NDArray[np.intp],
) -> FlaggedCells:
    cells = np.empty(len(rows), CELL_DTYPE)
    cells["step"] = steps
    cells["row"] = rows
    cells["column"] = columns
    cells["kind"] = kind
    cells["depth_mm"] = fields[steps, rows, columns]
    cells["estimate_mm"] = np.nan
    return cells


def _estimate_depths(fields: Depths, cells: FlaggedCells, resolution: Resolution) -> None:
    """Set `estimate_mm` of the sorted `cells` to the mean of their neighbours, from the outside inwards.

    A ring is too wide for that, and keeps NaN.
    """
    if not len(cells):
        return
    rows = cells["row"] + ADJACENT_OFFSETS[0, :, None]
    columns = cells["column"] + ADJACENT_OFFSETS[1, :, None]
    is_inside = (rows >= 0) & (rows < fields.shape[1]) & (columns >= 0) & (columns < fields.shape[2])
    neighbours = cells["step"], rows * is_inside, columns * is_inside
    neighbours_mm = np.where(is_inside, fields[neighbours], np.nan)

    cell_indices = np.ravel_multi_index((cells["step"], cells["row"], cells["column"]), fields.shape)
    neighbour_indices = np.ravel_multi_index(neighbours, fields.shape)
    positions = cell_indices.searchsorted(neighbour_indices).clip(max=len(cells) - 1)
    is_flagged = is_inside & (cell_indices[positions] == neighbour_indices)
    estimates_mm = cells["estimate_mm"]
    for _ in range(math.ceil(_MAX_INTERPOLATED_KM / resolution.cell_km)):
        known_mm = np.where(is_flagged, estimates_mm[positions], neighbours_mm)
        valid_counts = (known_mm >= 0).sum(0)
        is_next = np.isnan(estimates_mm) & (valid_counts > 0) & (cells["kind"] != ArtefactKind.RING)
        if not is_next.any():
            break
        estimates_mm[is_next] = np.nansum(known_mm[:, is_next], 0) / valid_counts[is_next]
