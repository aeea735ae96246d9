"""Position disjoint tiles on the part of a grid that has data."""

from functools import reduce

import numpy as np

type Tile = tuple[slice, slice]
"""Row and column slices."""

_MIN_COVERED_FRACTION = 0.98
_OFF_CENTRE_PENALTY = 1e-7  # Small enough only to break ties in coverage.


def place_tiles(is_covered: np.ndarray, tile_cells: int) -> dict[str, Tile]:
    """Return, by name, as many tiles of `tile_cells` a side as fit the True cells of `is_covered` (y, x).

    Tiles are arranged in rows. Each row, and each tile within it, is shifted to maximize coverage, and ties
    go to the position nearest the centre. If a side of the covered area is shorter than `tile_cells`, tiles
    span that whole side. If no position is 98% covered, as in a record clipped to a basin, the result is the
    single best-covered tile.
    """
    covered_rows, covered_columns = np.nonzero(is_covered)
    row_offset = int(covered_rows.min())
    column_offset = int(covered_columns.min())
    extent = is_covered[row_offset : covered_rows.max() + 1, column_offset : covered_columns.max() + 1]
    height = min(tile_cells, extent.shape[0])
    width = min(tile_cells, extent.shape[1])

    covered_fractions = _compute_window_means(extent, height, width)
    row_penalties, column_penalties = (np.linspace(-1, 1, size) ** 2 for size in covered_fractions.shape)
    scores = covered_fractions - _OFF_CENTRE_PENALTY * (row_penalties[:, None] + column_penalties)

    eligible_scores = np.where(covered_fractions >= _MIN_COVERED_FRACTION, scores, 0)
    columns_by_row = [_select_spaced_positions(row_scores, width) for row_scores in eligible_scores]
    row_totals = np.array([eligible_scores[row, columns].sum() for row, columns in enumerate(columns_by_row)])
    corners = [
        (row, column)
        for row in _select_spaced_positions(row_totals, height)
        for column in columns_by_row[row]
    ]
    if not corners:
        corners = [divmod(int(scores.argmax()), scores.shape[1])]

    digit_count = len(str(len(corners)))
    return {
        f"T{number:0{digit_count}}": (
            slice(row_offset + row, row_offset + row + height),
            slice(column_offset + column, column_offset + column + width),
        )
        for number, (row, column) in enumerate(corners, start=1)
    }


def compute_nearest_tile_mask(tiles: dict[str, Tile], tile_name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask (y, x) of the cells inside the tile `tile_name`, and the untiled cells nearest to it."""
    row_indices, column_indices = np.ogrid[: shape[0], : shape[1]]

    def compute_distances(tile: Tile) -> np.ndarray:
        rows, columns = tile
        return np.hypot(
            row_indices - row_indices.clip(rows.start, rows.stop - 1),
            column_indices - column_indices.clip(columns.start, columns.stop - 1),
        )

    min_distances = reduce(np.minimum, map(compute_distances, tiles.values()))
    return compute_distances(tiles[tile_name]) == min_distances


def _compute_window_means(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the mean of `mask` in every window of `height` by `width`, using a summed-area table."""
    summed_area = np.pad(mask.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    band_sums = summed_area[height:] - summed_area[:-height]
    return (band_sums[:, width:] - band_sums[:, :-width]) / (height * width)


def _select_spaced_positions(scores: np.ndarray, spacing: int) -> list[int]:
    """Return the positions, at least `spacing` apart, that maximize the sum of their `scores`."""
    # Dynamic programming: max_sums[i] is the largest sum attainable from position i onward.
    max_sums = [0.0] * (len(scores) + spacing)
    for position, score in reversed(list(enumerate(scores.tolist()))):
        max_sums[position] = max(max_sums[position + 1], score + max_sums[position + spacing])
    selected: list[int] = []
    for position in range(len(scores)):
        improves_sum = max_sums[position] > max_sums[position + 1]
        if improves_sum and (not selected or position >= selected[-1] + spacing):
            selected.append(position)
    return selected
