"""The fraction of each cell of one grid that lies in each cell of another."""

import numpy as np
import scipy  # SciPy loads `sparse` on first use, which saves `info` a third of a second.
from numpy.typing import NDArray

from stormgen.rainfall.grid import FloatArray, Grid

type CellOverlaps = tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp], FloatArray]
"""For each overlap: flat target cell index, source row, source column, fraction of the target cell."""

_MAX_PAIRS_PER_BATCH = 2**18
_MIN_FRACTION = 1e-7  # Edges that differ only by rounding must not move rain into a neighbouring cell.


def compute_axis_overlaps(source_edges: FloatArray, target_edges: FloatArray) -> scipy.sparse.csr_array:
    """Return the fraction of each target interval (row) that lies in each source interval (column)."""
    row_count = len(target_edges) - 1
    column_count = len(source_edges) - 1
    all_edges = np.union1d(source_edges, target_edges)
    midpoints = (all_edges[1:] + all_edges[:-1]) / 2
    rows = np.searchsorted(target_edges, midpoints) - 1
    columns = np.searchsorted(source_edges, midpoints) - 1
    is_inside = (rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count)
    rows, columns = rows[is_inside], columns[is_inside]
    fractions = np.diff(all_edges)[is_inside] / np.diff(target_edges)[rows]
    is_significant = fractions > _MIN_FRACTION
    return scipy.sparse.csr_array(
        (fractions[is_significant].astype(np.float32), (rows[is_significant], columns[is_significant])),
        shape=(row_count, column_count),
    )


def compute_cell_overlaps(source: Grid, target: Grid) -> CellOverlaps:
    """Return every overlap of a target cell with a source cell.

    Target cells are treated as quadrilaterals in the source grid's (column, row) space, written (u, v).
    They tile it, so no water is lost or counted twice. The fractions of a target cell sum to less than one
    if it extends beyond the source grid.
    """
    corner_u, corner_v = source.locate_points(*np.meshgrid(target.x_edges, target.y_edges), target.crs)
    u, v = _stack_cell_vertices(corner_u), _stack_cell_vertices(corner_v)
    with np.errstate(invalid="ignore"):
        may_overlap = (u.max(0) > 0) & (u.min(0) < len(source.x))
        may_overlap &= (v.max(0) > 0) & (v.min(0) < len(source.y))
        may_overlap &= np.isfinite(u + v).all(0)
        if source.crs.is_geographic:
            may_overlap &= np.ptp(u, axis=0) * source.dx < 180  # Exclude cells split by a global grid's seam.
    cells = np.flatnonzero(may_overlap)
    if not len(cells):
        return cells, cells, cells, np.empty(0)

    # Every target cell fits in a window of this many source cells.
    width = int((np.ceil(u.max(0)) - np.floor(u.min(0)))[cells].max())
    height = int((np.ceil(v.max(0)) - np.floor(v.min(0)))[cells].max())
    batch_size = max(1, _MAX_PAIRS_PER_BATCH // (width * height))
    batch_overlaps = [
        _compute_batch_overlaps(source, batch, u[:, batch], v[:, batch], width, height)
        for batch in np.split(cells, range(batch_size, len(cells), batch_size))
    ]
    cell_indices, rows, columns, fractions = map(np.concatenate, zip(*batch_overlaps, strict=True))
    return cell_indices, rows, columns, fractions


def _stack_cell_vertices(corners: FloatArray) -> FloatArray:
    """Convert (rows + 1, columns + 1) corners to (4, cell) vertices, in order around each cell."""
    vertices = [corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]]
    return np.stack(vertices).reshape(4, -1)


def _compute_batch_overlaps(
    source: Grid, cells: NDArray[np.intp], u: FloatArray, v: FloatArray, width: int, height: int
) -> CellOverlaps:
    first_columns = np.floor(u.min(0)).astype(int)
    first_rows = np.floor(v.min(0)).astype(int)
    areas = _compute_clipped_areas(u - first_columns, v - first_rows, width, height)
    if source.crs.is_geographic:
        latitudes = source.y[0] + source.dy * (first_rows + np.arange(height)[:, None, None])
        areas *= np.cos(np.radians(latitudes)).clip(1e-9)
    areas /= areas.sum((0, 1))
    row_offsets, column_offsets, batch_indices = np.nonzero(areas > _MIN_FRACTION)
    fractions = areas[row_offsets, column_offsets, batch_indices]
    rows = first_rows[batch_indices] + row_offsets
    columns = first_columns[batch_indices] + column_offsets
    is_inside = (rows >= 0) & (rows < len(source.y)) & (columns >= 0) & (columns < len(source.x))
    return cells[batch_indices][is_inside], rows[is_inside], columns[is_inside], fractions[is_inside]


def _compute_clipped_areas(u: FloatArray, v: FloatArray, width: int, height: int) -> FloatArray:
    """Return the area of each polygon in each unit square, as (row, column, polygon).

    `u` and `v` have dimensions (vertex, polygon). By Green's theorem, the area above the line v = j within a
    column is the integral of max(v − j, 0) du around the boundary, with u clamped to the column. The
    differences between successive lines give the areas in the squares.
    """
    columns = np.arange(width)[:, None]
    lines = np.arange(height + 1)[:, None, None]
    areas_above = np.zeros((height + 1, width, u.shape[1]))
    for u0, v0, u1, v1 in zip(u, v, np.roll(u, -1, 0), np.roll(v, -1, 0), strict=True):
        slope = np.divide(v1 - v0, u1 - u0, out=np.zeros_like(u0), where=np.abs(u1 - u0) > 1e-9)
        u_start = np.clip(u0, columns, columns + 1)
        u_stop = np.clip(u1, columns, columns + 1)
        v_start = v0 + slope * (u_start - u0)
        v_stop = v0 + slope * (u_stop - u0)
        max_height = np.maximum(v_start, v_stop) - lines
        rise = np.maximum(np.abs(v_start - v_stop), 1e-12)
        # The region under the edge is a trapezoid if the edge is wholly above the line, else a triangle.
        mean_height = np.where(max_height > rise, max_height - rise / 2, max_height.clip(0) ** 2 / (2 * rise))
        areas_above += (u_stop - u_start) * mean_height
    return np.abs(np.diff(areas_above, axis=0))
