"""A summary of the large storms in the training rain, from which the extreme regime is estimated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.ndimage import uniform_filter

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.blocks import BLOCK_CELLS, CORE_BLOCKS, average_blocks, measure_core
from stormgen.generation.cascade.training_windows import WINDOW_HOURS

SIDES_BLOCKS = (2, 8, 32, 80)
"""The sides of the squares for which each storm's hourly means are stored."""
REFERENCE_SIDE_BLOCKS = 32
MIN_CORE_FRACTION = 0.5
"""A record holds a large storm if its core has at least this fraction of the median core's depth."""
MAX_STORM_COUNT = 400


@dataclass(frozen=True)
class StormLibrary:
    """The wettest day of each of many records.

    Attributes
    ----------
    means_mm : (storm, side, HISTORY_HOURS + WINDOW_HOURS)
        The hourly mean over the wettest square of each of `SIDES_BLOCKS`; NaN outside the record.
    cores : (storm, 3)
        The depth in mm, the concentration and the duration in hours of each core; see `measure_core`.
    """

    means_mm: np.ndarray
    cores: np.ndarray

    @classmethod
    def from_records(cls, records: Sequence[np.ndarray]) -> Self:
        """Summarize `records` (time, y, x; mm), leaving out those that hold no large storm."""
        summaries = [_summarize_storm(record) for record in records]
        means_mm, cores = (np.array(column) for column in zip(*summaries, strict=True))
        depths_mm = cores[:, 0]
        wet_depths_mm = depths_mm[depths_mm > 0]
        is_large = depths_mm >= MIN_CORE_FRACTION * np.median(wet_depths_mm)
        return cls(means_mm[is_large], cores[is_large])

    def merge(self, other: Self) -> Self:
        """Return the distinct storms of both libraries, at most the `MAX_STORM_COUNT` deepest."""
        cores = np.concatenate([self.cores, other.cores]).round(3)
        _, indices = np.unique(-cores, axis=0, return_index=True)
        indices = indices[:MAX_STORM_COUNT]
        return type(self)(np.concatenate([self.means_mm, other.means_mm])[indices], cores[indices])

    def interpolate_means_mm(self, side_cells: float) -> np.ndarray:
        """Return the hourly means (storm, hour) for a grid of `side_cells`, interpolated between sides."""
        position = np.interp(np.log(side_cells / BLOCK_CELLS), np.log(SIDES_BLOCKS), range(len(SIDES_BLOCKS)))
        lower_index = min(int(position), len(SIDES_BLOCKS) - 2)
        weight = position - lower_index
        return (1 - weight) * self.means_mm[:, lower_index] + weight * self.means_mm[:, lower_index + 1]

    def to_json(self) -> dict[str, Any]:
        """Return the library as JSON types. JSON has no NaN, so a missing mean is stored as -1."""
        means_mm = np.nan_to_num(self.means_mm.astype(float), nan=-1)
        return {"means_mm": means_mm.round(4).tolist(), "cores": self.cores.astype(float).round(3).tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        means_mm = np.array(stored["means_mm"], float)
        return cls(np.where(means_mm < 0, np.nan, means_mm), np.array(stored["cores"], float))


def _summarize_storm(record_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hourly means and the core of the day of `record_mm` that has the deepest core."""
    min_side = CORE_BLOCKS * BLOCK_CELLS
    padding = [(0, max(-size % BLOCK_CELLS, min_side - size)) for size in record_mm.shape[1:]]
    padded_mm = np.pad(record_mm, [(0, 0), *padding], constant_values=np.nan)
    blocks_mm = torch.cat(
        [average_blocks(day.float()) for day in torch.from_numpy(padded_mm).split(24)]
    ).numpy()

    # The storm starts late enough to have a history, unless the record is too short for both.
    first_start = min(HISTORY_HOURS, len(blocks_mm) // 2)
    starts = np.arange(first_start, max(len(blocks_mm) - WINDOW_HOURS, first_start) + 1)
    cumulative_mm = np.pad(np.nan_to_num(blocks_mm).cumsum(0), [(1, 0), (0, 0), (0, 0)])
    stops = np.minimum(starts + WINDOW_HOURS, len(blocks_mm))
    totals_mm = cumulative_mm[stops] - cumulative_mm[starts]
    core_totals_mm = uniform_filter(totals_mm, (1, CORE_BLOCKS, CORE_BLOCKS), mode="constant").max((1, 2))
    best_index = core_totals_mm.argmax()
    time_padding = [(HISTORY_HOURS, WINDOW_HOURS), (0, 0), (0, 0)]
    window_mm = np.pad(blocks_mm, time_padding, constant_values=np.nan)[starts[best_index] :]
    window = torch.from_numpy(window_mm[: HISTORY_HOURS + WINDOW_HOURS])

    squares = {side: window[:, *_find_wettest_square(totals_mm[best_index], side)] for side in SIDES_BLOCKS}
    means_mm = torch.stack([square.nanmean((1, 2)) for square in squares.values()])
    concentration, duration_h = measure_core(squares[REFERENCE_SIDE_BLOCKS][None, HISTORY_HOURS:])[0].tolist()
    return means_mm.numpy(), np.array([core_totals_mm[best_index], concentration, duration_h])


def _find_wettest_square(total_mm: np.ndarray, side: int) -> tuple[slice, slice]:
    """Return the square of `side`, cut to the size of `total_mm` (y, x), that holds the most rain."""
    height, width = np.minimum(side, total_mm.shape)
    integral = np.pad(total_mm.cumsum(0, dtype=float).cumsum(1), [(1, 0), (1, 0)])
    preceding_rows = integral[:-height]
    row_sums = integral[height:] - preceding_rows
    sums = row_sums[:, width:] - row_sums[:, :-width]
    top, left = np.unravel_index(sums.argmax(), sums.shape)
    return slice(top, top + height), slice(left, left + width)
