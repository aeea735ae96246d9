"""Select the wet cells that lie near much drier ones. Every artefact rule starts from these few cells."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stormgen.rainfall.record import Depths

type Indices = NDArray[np.intp]

MIN_DEPTH_MM = 5.0
"""No rule starts from a cell with a smaller hourly depth."""
_MAX_FINE_CELL_KM = 6.0  # On larger cells, real rain can wet one cell only, or end abruptly.
_EIGHT_CONNECTED = np.ones((3, 3), bool)
_MIN_STEEP_RATIO = 3
_FLANK_DISTANCE_KM = 4.5


@dataclass(frozen=True)
class Resolution:
    """The cell sides (x, y) and the time step of the screened rain."""

    sides_km: tuple[float, float]
    step_hours: float

    @property
    def cell_km(self) -> float:
        return (self.sides_km[0] * self.sides_km[1]) ** 0.5

    @property
    def is_fine(self) -> bool:
        return self.cell_km <= _MAX_FINE_CELL_KM

    @property
    def depth_factor(self) -> float:
        """The multiplier on hourly thresholds. Extreme depths grow as the square root of the duration."""
        return max(self.step_hours, 1) ** 0.5

    @property
    def flank_cells(self) -> int:
        """The distance, in cells, at which a cell is compared with its surroundings."""
        return max(2, round(_FLANK_DISTANCE_KM / self.cell_km))


class SteepCells:
    """The cells of `fields` (time, y, x) that have three times the depth of a cell on one of their flanks.

    The fields are copied into the NaN-padded array `padded`, so that a neighbour is a constant offset from
    a flat index and needs no bounds check. `indices` are the ascending flat indices of the steep cells.
    """

    def __init__(self, fields: Depths, resolution: Resolution) -> None:
        self.resolution = resolution
        self._margin = margin = resolution.flank_cells
        step_count, row_count, column_count = fields.shape
        self.padded = np.full(
            (step_count, row_count + 2 * margin, column_count + 2 * margin), np.nan, np.float32
        )
        self.fields = self.padded[:, margin:-margin, margin:-margin]
        self.fields[:] = fields
        self._flat_mm = self.padded.reshape(-1)

        indices = np.flatnonzero(self._flat_mm >= MIN_DEPTH_MM * resolution.depth_factor)
        flanks_mm = self.read_neighbours(indices, [-margin, margin, 0, 0], [0, 0, -margin, margin])
        depths_mm = self._flat_mm[indices]
        # A missing flank counts as dry, so that a spike is still examined on a very small grid.
        is_steep = ~(flanks_mm.min(0) * _MIN_STEEP_RATIO > depths_mm)
        self.indices: Indices = indices[is_steep]
        self.depths_mm: Depths = depths_mm[is_steep]

    @cached_property
    def coordinates(self) -> NDArray[np.intp]:
        """The step, row and column of each steep cell in the unpadded fields, as (3, cell)."""
        steps, rows, columns = np.unravel_index(self.indices, self.padded.shape)
        return np.stack([steps, rows - self._margin, columns - self._margin])

    def read_neighbours(self, indices: Indices, row_offsets: ArrayLike, column_offsets: ArrayLike) -> Depths:
        """Return the depths (offset, cell) at offsets of up to `flank_cells` from the flat `indices`."""
        flat_offsets = np.multiply(row_offsets, self.padded.shape[2]) + column_offsets
        return self._flat_mm.take(indices + flat_offsets[:, None])


def _find_steps_with_chains(coordinates: NDArray[np.intp], min_count: float) -> Indices:
    """Return the steps in which `min_count` cells each touch two others. Most steps fail this cheap test."""
    if coordinates.shape[1] < min_count:
        return np.empty(0, np.intp)
    shape = coordinates.max(1) + np.array([1, 3, 3])
    indices = np.ravel_multi_index(tuple(coordinates + np.array([[0], [1], [1]])), shape)
    is_set = np.zeros(shape.prod(), bool)
    is_set[indices] = True
    adjacent_steps = np.arange(-1, 2)
    offsets = np.add.outer(shape[2] * adjacent_steps, adjacent_steps).reshape(-1, 1)
    is_in_chain = is_set.take(indices + offsets).sum(0) >= 3  # The count includes the cell itself.
    return np.flatnonzero(np.bincount(coordinates[0][is_in_chain]) >= min_count)


def group_adjacent_cells(coordinates: NDArray[np.intp], min_extent_cells: float) -> Iterator[Indices]:
    """Yield the positions in `coordinates` (3, cell) of each large 8-connected group within one step.

    A group is large if the diagonal of its bounding box is at least `min_extent_cells`.
    """
    min_count = min_extent_cells / 2**0.5
    for step in _find_steps_with_chains(coordinates, min_count - 2):
        from scipy import ndimage  # Slow to import, and not needed for smooth rain.

        positions = np.flatnonzero(coordinates[0] == step)
        cells = coordinates[1:, positions]
        cells -= cells.min(1, keepdims=True)
        mask = np.zeros(cells.max(1) + 1, bool)
        mask[*cells] = True
        labels = ndimage.label(mask, _EIGHT_CONNECTED)[0][*cells]
        for label in np.flatnonzero(np.bincount(labels) >= min_count):
            is_in_group = labels == label
            if math.hypot(*np.ptp(cells[:, is_in_group], 1) + 1) >= min_extent_cells:
                yield positions[is_in_group]
