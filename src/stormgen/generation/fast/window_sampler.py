"""Sampling and augmentation of wet space-time windows of the training rain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.fast.advection_features import LOOKAHEAD_HOURS
from stormgen.generation.training_data import RainBlock
from stormgen.learning.training_blocks import GridSymmetry, WetHourSampler
from stormgen.storms.descriptors import is_wet

MAX_ATTEMPTS = 199
STRICT_COVERAGE_ATTEMPTS = 49  # After these, a window with any valid cell is accepted.
MIN_COVERAGE = 0.8


@dataclass(frozen=True)
class TrainingWindow:
    """`rain` (time, y, x) in mm with NaN for missing, and the `velocities` (time, 2) into each hour."""

    rain: np.ndarray
    velocities: np.ndarray
    log_resolution_ratio: float


class WindowSampler:
    """Draws windows, wet ones more often. This adds no bias, since the network is conditioned on wetness."""

    def __init__(self, blocks: Sequence[RainBlock]) -> None:
        self.blocks = blocks
        self.wet_hours = WetHourSampler([block.rain for block in blocks], stride=2)

    @property
    def has_rain(self) -> bool:
        return len(self.wet_hours) > 0

    def draw_window(
        self, rng: np.random.Generator, side_cells: int, hours_before: int, hours_after: int
    ) -> TrainingWindow:
        """Draw a square window with a wet hour at index `hours_before`. Values outside its block are NaN."""
        block, wet_hour_index, top, left = self._draw_position(rng, side_cells)
        first_index = wet_hour_index - hours_before
        start_index = max(first_index, 0)
        stop_index = min(wet_hour_index + hours_after, len(block.rain))
        available = block.rain[start_index:stop_index, top : top + side_cells, left : left + side_cells]
        _, row_count, column_count = available.shape

        window_hours = slice(start_index - first_index, stop_index - first_index)
        rain = np.full((hours_before + hours_after, side_cells, side_cells), np.nan, np.float32)
        rain[window_hours, :row_count, :column_count] = available
        velocities = np.full((len(rain), 2), np.nan)
        velocities[window_hours] = [
            block.estimate_velocity(hour_index, top + row_count // 2, left + column_count // 2)
            for hour_index in range(start_index, stop_index)
        ]
        return TrainingWindow(rain, _interpolate_missing_velocities(velocities), block.log_resolution_ratio)

    def _draw_position(self, rng: np.random.Generator, side_cells: int) -> tuple[RainBlock, int, int, int]:
        """Return a block, an hour index, and the top and left indices, by rejection sampling on wetness."""
        for attempt in range(MAX_ATTEMPTS):
            block_index, hour_index = self.wet_hours.draw_hour(rng)
            block = self.blocks[block_index]
            top, left = (int(rng.integers(max(size - side_cells, 0) + 1)) for size in block.rain.shape[1:])
            field = block.rain[hour_index, top : top + side_cells, left : left + side_cells].astype(
                np.float32
            )
            min_coverage = MIN_COVERAGE if attempt < STRICT_COVERAGE_ATTEMPTS else 0
            if np.isfinite(field).mean() > min_coverage and rng.random() ** 2 < is_wet(field).mean() / 0.25:
                break
        return block, hour_index, top, left


def augment_window(window: TrainingWindow, rng: np.random.Generator) -> TrainingWindow:
    """Apply a random grid symmetry and, at random, an intensity gain and masks of missing data."""
    symmetry = GridSymmetry.draw_random(rng)
    rain = symmetry.transform_fields(window.rain)
    if rng.random() < 0.2:
        rain *= np.float32(np.exp(rng.uniform(0, 1.2)))
    if rng.random() < 0.25:  # A short or absent history.
        rain[: rng.integers(1, HISTORY_HOURS + 1)] = np.nan
    if rng.random() < 0.1:  # A rectangular gap in the history.
        hours, rows, columns = (_draw_slice(size, rng) for size in (HISTORY_HOURS, *rain.shape[1:]))
        stop_index = HISTORY_HOURS if rng.random() < 0.5 else hours.stop
        rain[hours.start : stop_index, rows, columns] = np.nan
    if rng.random() < 0.2:  # As near the end of a continuation, where the later curves do not exist.
        rain[-rng.integers(1, LOOKAHEAD_HOURS + 1) :] = np.nan
    return TrainingWindow(rain, symmetry.transform_velocity(window.velocities), window.log_resolution_ratio)


def _draw_slice(size: int, rng: np.random.Generator) -> slice:
    start_index, stop_index = np.sort(rng.integers(0, size + 1, 2))
    return slice(start_index, stop_index)


def _interpolate_missing_velocities(velocities: np.ndarray) -> np.ndarray:
    """Fill NaN rows of `velocities` (time, 2) linearly in time, or with zeros if every row is NaN."""
    valid_indices = np.flatnonzero(np.isfinite(velocities[:, 0]))
    if len(valid_indices) == 0:
        return np.zeros_like(velocities)
    indices = np.arange(len(velocities))
    return np.stack(
        [np.interp(indices, valid_indices, component[valid_indices]) for component in velocities.T], 1
    )
