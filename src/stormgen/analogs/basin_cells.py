"""A basin's cells on the record's grid, and the mappings from them to the cells on which it is scored."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Basin, Grid, compute_basin_weights
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.rainfall.overlaps import compute_cell_overlaps

type CellIndices = tuple[np.ndarray, np.ndarray]
"""The row and the column of each of some grid cells."""

NATIVE = "native"
CONSERVATIVE = "conservative"
NEAREST = "nearest"
MAX_CELL_COUNT = 5000
_MIN_TARGET_COVERAGE = 0.999


@dataclass(frozen=True, eq=False)
class BasinCells:
    """The source cells from which a basin's rain is read, and the target cells on which it is scored.

    Attributes
    ----------
    name, width_cells
        The basin's name, and the square root of its area in source cells.
    source_cells, source_weights
        The required cells of the record's grid, and the fraction of the basin's area in each.
    target_cells, target_weights, lon, lat
        The scored cells, on the record's grid or NBM's; the fraction of the basin's area in each; and their
        centres in degrees.
    mappings
        Matrices (target cell, source cell) that regrid depths, by name. The first is the main mapping.
    """

    name: str
    width_cells: float
    source_cells: CellIndices
    source_weights: np.ndarray
    target_cells: CellIndices
    target_weights: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    mappings: dict[str, sparse.csr_array]

    @property
    def corner(self) -> np.ndarray:
        """The first row and column of the bounding box of `source_cells`."""
        return np.min(self.source_cells, axis=1)

    @property
    def shape(self) -> np.ndarray:
        """The height and width of that box."""
        return np.ptp(self.source_cells, axis=1) + 1

    @property
    def source_offsets(self) -> np.ndarray:
        """The rows and columns (2, cell) of `source_cells`, relative to `corner`."""
        corner_column = self.corner[:, None]
        return np.array(self.source_cells) - corner_column


def locate_basins(basin: Basin, source_grid: Grid, target_grid: Grid | None) -> list[BasinCells]:
    """Return the cells of each polygon of `basin`. Without a `target_grid`, it is scored on `source_grid`."""
    names = basin.names or ("basin",)
    return [
        _locate_basin(Basin((polygon,), basin.crs, (name,), basin.label), name, source_grid, target_grid)
        for name, polygon in zip(names, basin.shapes, strict=True)
    ]


def _locate_basin(basin: Basin, name: str, source_grid: Grid, target_grid: Grid | None) -> BasinCells:
    basin_cells, basin_weights = _find_overlapping_cells(source_grid, basin)
    if len(basin_weights) > MAX_CELL_COUNT:
        raise StormGenError(
            t"{basin.label} ({name}) covers {len(basin_weights):,} cells, and the limit is "
            t"{MAX_CELL_COUNT:,}; split it with {Parameter('by')}, "
            t"or build the catalog with a larger {Parameter('cell_km')}."
        )
    basin_indices = np.ravel_multi_index(basin_cells, source_grid.shape)

    scoring_grid = target_grid or source_grid
    target_cells, target_weights = _find_overlapping_cells(scoring_grid, basin)
    x = scoring_grid.x[target_cells[1]]
    y = scoring_grid.y[target_cells[0]]
    if target_grid is None:
        mappings = {NATIVE: _create_selection_matrix(basin_indices, source_grid)}
    else:
        conservative = _create_conservative_matrix(source_grid, target_grid, target_cells)
        if conservative.sum(1).min() < _MIN_TARGET_COVERAGE:
            raise StormGenError(
                f"{basin.label} ({name}) has NBM cells outside the catalog's grid; catalog a larger area."
            )
        columns, rows = np.array(source_grid.locate_points(x, y, target_grid.crs)).astype(int)
        nearest = _create_selection_matrix(rows * source_grid.shape[1] + columns, source_grid)
        mappings = {CONSERVATIVE: conservative, NEAREST: nearest}

    source_indices = np.unique(
        np.concatenate([basin_indices, *(matrix.indices for matrix in mappings.values())])
    )
    lon, lat = get_transformer(scoring_grid.crs, LONLAT).transform(x, y)
    return BasinCells(
        name=name,
        width_cells=float(basin.areas_km2[0]) ** 0.5 / source_grid.cell_km,
        source_cells=np.divmod(source_indices, source_grid.shape[1]),
        source_weights=np.bincount(
            source_indices.searchsorted(basin_indices), basin_weights, len(source_indices)
        ),
        target_cells=target_cells,
        target_weights=target_weights,
        lon=lon,
        lat=lat,
        mappings={mapping: matrix[:, source_indices] for mapping, matrix in mappings.items()},
    )


def _find_overlapping_cells(grid: Grid, basin: Basin) -> tuple[CellIndices, np.ndarray]:
    """Return the cells that `basin` overlaps, and the fraction of its area in each."""
    weights = compute_basin_weights(grid, basin)
    fractions = weights.area_fractions.toarray().reshape(len(grid.y[weights.rows]), -1)
    rows, columns = np.nonzero(fractions > 1e-9)
    cell_fractions = fractions[rows, columns]
    cells = rows + weights.rows.start, columns + weights.columns.start
    return cells, cell_fractions / cell_fractions.sum()


def _create_selection_matrix(flat_indices: np.ndarray, grid: Grid) -> sparse.csr_array:
    """Return the matrix whose rows select the cells of `grid` at `flat_indices`."""
    count = len(flat_indices)
    shape = count, grid.shape[0] * grid.shape[1]
    return sparse.csr_array((np.ones(count), (np.arange(count), flat_indices)), shape)


def _create_conservative_matrix(
    source_grid: Grid, target_grid: Grid, target_cells: CellIndices
) -> sparse.csr_array:
    """Return the area-weighted regridding matrix from all cells of `source_grid` to `target_cells`."""
    rows, columns = target_cells
    window = target_grid.select_window(
        slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
    )
    window_indices, source_rows, source_columns, fractions = compute_cell_overlaps(source_grid, window)
    source_indices = source_rows * source_grid.shape[1] + source_columns
    shape = window.shape[0] * window.shape[1], source_grid.shape[0] * source_grid.shape[1]
    matrix = sparse.csr_array((fractions, (window_indices, source_indices)), shape)
    return matrix[(rows - rows.min()) * window.shape[1] + columns - columns.min()]
