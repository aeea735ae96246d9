"""The positions of a tile-sized window in a catalog's domain, and the rain in the window at each.

A window's position is its first row and column.
"""

import numpy as np
import pandas as pd

from stormgen.catalog import Catalog
from stormgen.catalog.cases import HISTORY_HOURS, cases
from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.record import BLOCK_VALUES

POSITIONS_PER_TILE = 64
_COVERAGE_SAMPLE_HOURS = 48
_MIN_RETAINED_FRACTION = 0.25  # Windows with missing rain are used only to reach this fraction of all.

type Shape = tuple[int, int]


def compute_window_sums(values: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the sum of `values` (..., y, x) in a window of `shape`, at each position of the window."""
    for axis, size in zip((-2, -1), shape, strict=True):
        cumulative = np.moveaxis(values.cumsum(axis, dtype=float), axis, 0)
        first_sum = cumulative[size - 1 : size]
        preceding = cumulative[:-size]
        later_sums = cumulative[size:] - preceding
        sums = np.concatenate([first_sum, later_sums])
        values = np.moveaxis(sums, 0, axis)
    return values


def find_nearest_tiles(catalog: Catalog, shape: Shape) -> np.ndarray:
    """Return, for each position of a window of `shape`, the index of the tile with the nearest centre."""
    centre_rows, centre_columns = (
        np.arange(domain_size - window_size + 1) + window_size / 2
        for domain_size, window_size in zip(catalog.rain.shape[1:], shape, strict=True)
    )
    nearest_tiles = np.zeros((len(centre_rows), len(centre_columns)), int)
    min_distances = np.full(nearest_tiles.shape, np.inf)
    for tile_index, (rows, columns) in enumerate(catalog.tiles.values()):
        row_offsets = centre_rows[:, None] - (rows.start + rows.stop) / 2
        column_offsets = centre_columns - (columns.start + columns.stop) / 2
        distances = np.hypot(row_offsets, column_offsets)
        nearest_tiles[distances < min_distances] = tile_index
        min_distances = np.minimum(min_distances, distances)
    return nearest_tiles


def build_window_library(catalog: Catalog, split: str, hours: int, shape: Shape) -> pd.DataFrame:
    """Tabulate the windows to draw from: every hour of every episode of `split`, at positions near its tile.

    The columns are `episode`, `first_index`, the window's first `row` and `column`, its `depth_mm` over
    `hours`, and its mean rain over the history (`history_mm_h`) and in the history's last hour (`last_mm`).
    """
    starts = pd.DataFrame(
        [(case.parent, case.tile, case.first_index) for case in cases(catalog, split, hours, stride=1)],
        columns=["episode", "tile", "first_index"],
    )
    positions = _sample_positions(catalog, shape, starts["first_index"].unique())
    rain_sums_mm, valid_counts = _compute_hourly_sums(catalog, split, shape, positions)
    hourly_means_mm = rain_sums_mm / np.maximum(valid_counts, 1)
    cumulative_depths_mm = _accumulate_from_zero(hourly_means_mm)
    cumulative_missing_counts = _accumulate_from_zero(shape[0] * shape[1] - valid_counts)

    windows = starts.merge(positions.reset_index(names="position"), on="tile")
    time_indices = windows["first_index"].to_numpy()
    position_indices = windows["position"].to_numpy()

    def sum_hours(cumulative: np.ndarray, start_hour: int, stop_hour: int) -> np.ndarray:
        """Sum over a range of hours, counted from each window's `first_index`."""
        at_start = cumulative[time_indices + start_hour, position_indices]
        return cumulative[time_indices + stop_hour, position_indices] - at_start

    windows = windows.drop(columns=["tile", "position"]).assign(
        depth_mm=sum_hours(cumulative_depths_mm, 0, hours),
        history_mm_h=sum_hours(cumulative_depths_mm, -HISTORY_HOURS, 0) / HISTORY_HOURS,
        last_mm=sum_hours(cumulative_depths_mm, -1, 0),
    )
    missing_counts = sum_hours(cumulative_missing_counts, 0, hours)
    return windows[missing_counts <= np.quantile(missing_counts, _MIN_RETAINED_FRACTION)]


def _accumulate_from_zero(values: np.ndarray) -> np.ndarray:
    """Return the sum of `values` (time, position) before each time index, and after the last."""
    return np.cumulative_sum(values, axis=0, include_initial=True)


def _sample_positions(catalog: Catalog, shape: Shape, time_indices: np.ndarray) -> pd.DataFrame:
    """Draw up to `POSITIONS_PER_TILE` positions near each tile, among the best covered at `time_indices`."""
    if np.greater(shape, catalog.rain.shape[1:]).any():
        raise StormGenError(
            t"{catalog.path} is smaller than the {shape[0]} by {shape[1]} cells to be filled; "
            t"use a larger domain, or a smaller {Parameter('tile')}."
        )
    sampled_indices = time_indices[:: len(time_indices) // _COVERAGE_SAMPLE_HOURS + 1]
    valid_hour_counts = sum(np.isfinite(catalog.rain[index].values) for index in sampled_indices)
    is_usually_valid = np.asarray(2 * valid_hour_counts >= np.max(valid_hour_counts))
    covered_cell_counts = compute_window_sums(is_usually_valid, shape)
    nearest_tiles = find_nearest_tiles(catalog, shape)

    rng = np.random.default_rng(0)
    rows = []
    for tile_index, tile in enumerate(catalog.tiles):
        is_candidate = nearest_tiles == tile_index
        if not is_candidate.any():
            # If the window is larger than the tiles, a tile may be the nearest to no position.
            is_candidate[:] = True
        is_best_covered = covered_cell_counts == covered_cell_counts[is_candidate].max()
        positions = rng.permutation(np.argwhere(is_candidate & is_best_covered))
        rows += [(tile, *position) for position in positions[:POSITIONS_PER_TILE]]
    return pd.DataFrame(rows, columns=["tile", "row", "column"])


def _compute_hourly_sums(
    catalog: Catalog, split: str, shape: Shape, positions: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's summed rain and its number of valid cells (time, position); 0 outside `split`."""
    rain_sums_mm = np.zeros((catalog.rain.sizes["time"], len(positions)))
    valid_counts = np.zeros_like(rain_sums_mm)
    rows = positions["row"].to_numpy()
    columns = positions["column"].to_numpy()
    chunk_hours = max(BLOCK_VALUES // 4 // catalog.rain[0].size, 1)
    for start_index, stop_index in catalog.runs(split):
        for chunk_start in range(start_index, stop_index, chunk_hours):
            fields = catalog.fields(chunk_start, min(chunk_start + chunk_hours, stop_index))
            chunk = slice(chunk_start, chunk_start + len(fields))
            rain_sums_mm[chunk] = compute_window_sums(np.nan_to_num(fields), shape)[:, rows, columns]
            valid_counts[chunk] = compute_window_sums(np.isfinite(fields), shape)[:, rows, columns]
    return rain_sums_mm, valid_counts
