"""The distance from a storm to the most similar window of the training record, at any time and location."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from stormgen.catalog import Catalog
from stormgen.rainfall import Grid
from stormgen.rainfall.record import BLOCK_VALUES, HOUR, find_true_runs
from stormgen.verification.arrays import divide_or_nan, pad_to_hours
from stormgen.verification.observations import as_hourly_record
from stormgen.verification.storm_metrics import compute_square_means

SQUARES_PER_SIDE = 8
MAX_PATTERN_HOURS = 24
MAX_SEARCHED_MEMBERS = 1000  # Per set. The search time is proportional to this.
_MAX_MISSING_FRACTION = 0.5
_MIN_PATTERN_NORM = 1e-4


def compute_square_side(grid: Grid) -> int:
    """Return the number of cells along one side of a pattern's squares."""
    return max(min(max(grid.shape) // SQUARES_PER_SIDE, *grid.shape), 1)


def compute_pattern(fields: np.ndarray, grid: Grid, hours: int) -> np.ndarray:
    """Reduce a storm (time, y, x) to its pattern: the square root of its hourly means over large squares."""
    means = compute_square_means(fields[:MAX_PATTERN_HOURS], compute_square_side(grid))
    return pad_to_hours(np.sqrt(np.maximum(means, 0)), min(hours, MAX_PATTERN_HOURS))


def _standardise_rows(patterns: np.ndarray) -> np.ndarray:
    """Return rows whose dot products are correlations. Missing values become 0, and a dry row is NaN."""
    is_valid = ~np.isnan(patterns)
    rows = np.where(is_valid, patterns, 0)
    rows -= divide_or_nan(rows.sum(1), is_valid.sum(1)).astype(np.float32)[:, None]
    rows *= is_valid
    norms = np.linalg.norm(rows, axis=1)
    rows /= np.where(norms > _MIN_PATTERN_NORM, norms, np.nan)[:, None]
    return rows


@dataclass(frozen=True)
class TrainingRecord:
    """A record, and the (start, stop) ranges of its time indices that a model was trained on."""

    rain: xr.DataArray
    index_ranges: list[tuple[int, int]]

    @classmethod
    def from_source(cls, source: xr.DataArray | Catalog) -> Self:
        """Use a catalog's train split, or the whole of a record."""
        rain = as_hourly_record(source, "training")
        if isinstance(source, Catalog):
            return cls(rain, source.runs("train"))
        return cls(rain, find_true_runs(rain["present"].values))

    def contains_times(self, times: np.ndarray) -> np.ndarray:
        """Return whether each of `times` is the end of a training hour."""
        record_times = self.rain["time"].values
        is_training = np.zeros(len(record_times), bool)
        for start_index, stop_index in self.index_ranges:
            is_training[start_index:stop_index] = True
        return np.isin(times, record_times[is_training])

    def compute_distances(
        self, patterns: np.ndarray, grid: Grid, excluded_history_ends: np.ndarray
    ) -> np.ndarray:
        """Return sqrt(1 − r) for `patterns` (storm, time, y, x), where r is the best training correlation.

        The search covers every starting hour and every position a whole number of squares apart, so a copy
        is found even if it was shifted or scaled. For each storm it skips the training windows that overlap
        the hours after its entry in `excluded_history_ends` (NaT for none). The distance is NaN for a dry
        storm, or if no training window is large enough.
        """
        pattern_shape = patterns.shape[1:]
        times = self.rain["time"].values
        storms = _standardise_rows(patterns.reshape(len(patterns), -1))
        side_km = compute_square_side(grid) * grid.cell_km
        side_cells = max(round(side_km / Grid.from_rain(self.rain).cell_km), 1)
        best_correlations = np.full(len(storms), np.nan, np.float32)
        for start_index, windows in self._iterate_windows(pattern_shape, side_cells):
            windows = windows.reshape(-1, storms.shape[1])
            windows = windows[np.isnan(windows).mean(1) <= _MAX_MISSING_FRACTION]
            if not len(windows):
                continue
            correlations = np.fmax.reduce(_standardise_rows(windows) @ storms.T)
            separation = abs(times[start_index] - HOUR - excluded_history_ends)
            correlations[separation < pattern_shape[0] * HOUR] = np.nan
            best_correlations = np.fmax(best_correlations, correlations)
        return np.sqrt(np.maximum(1 - best_correlations, 0))

    def _iterate_windows(self, shape: tuple[int, ...], side_cells: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each starting time index with the patterns of `shape` at every position.

        Only one chunk of the record is in memory at a time.
        """
        chunk_hours = max(BLOCK_VALUES // self.rain[0].size, 1)
        for start_index, stop_index in self.index_ranges:
            overlap: list[np.ndarray] = []
            for chunk_start in range(start_index, stop_index, chunk_hours):
                chunk_stop = min(chunk_start + chunk_hours, stop_index)
                means = compute_square_means(self.rain.variable[chunk_start:chunk_stop].values, side_cells)
                root_means = np.concatenate([*overlap, np.sqrt(means.clip(0))])
                if np.greater_equal(root_means.shape, shape).all():
                    yield from enumerate(sliding_window_view(root_means, shape), chunk_stop - len(root_means))
                overlap = [root_means[max(len(root_means) - shape[0] + 1, 0) :]]
