"""Continuation of a history with the hourly curves that followed similar hours of a long record.

Gaussian series model only pairwise dependence, so they can make a heavy storm last far longer than real ones
do. Resampling whole continuations preserves the record's totals over every duration.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stormgen.catalog import EpisodeRule
from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.fast.hourly_statistics import MEAN, PEAK, TRACE_MEAN_MM, is_above_trace

ONSET_MM = EpisodeRule().onset_mm
MIN_RECORD_HOURS = 4000
MIN_WET_HOURS = 60
MAX_SIDE_RATIO = 1.5  # A grid's side may be this factor beyond the smallest or largest library.
RECENCY_WEIGHTS = 0.5 ** np.arange(HISTORY_HOURS)[::-1]
PERTURBATION_LOG_STD = 0.15  # A random factor on each continuation lets members exceed the record.
BLEND_TIMESCALE_H = 2
MAX_BLEND_FACTOR = 3
_CURVE_COUNT = 5


@dataclass(frozen=True)
class AnalogLibrary:
    """A record's curves and overlap (time, 5) on grids of one size, in float16, with NaN at gaps."""

    side_cells: float
    curves: np.ndarray

    @cached_property
    def _start_indices(self) -> np.ndarray:
        """The indices of hours that are valid and have a complete history."""
        is_valid = sliding_window_view(np.isfinite(self.curves[:, MEAN]), HISTORY_HOURS + 1)
        return np.flatnonzero(is_valid.all(1)) + HISTORY_HOURS

    @property
    def wet_hour_count(self) -> int:
        return int(is_above_trace(self.curves[self._start_indices]).sum())

    def find_analogs(self, history: np.ndarray) -> np.ndarray:
        """Return the indices of the hours that follow the nearest neighbors of `history` (HISTORY_HOURS, 4).

        If `history` is all NaN, return the hours of storm onset. The neighbor count is half the square root
        of the wet hour count, plus ties, which occur in dry spells. With more neighbors, the first hours of
        a storm would be matched with the last hours of others.
        """
        indices = self._start_indices
        if np.isnan(history[:, MEAN]).all():
            was_dry = self.curves[indices - 1, MEAN] < ONSET_MM
            is_onset = self.curves[indices, MEAN] >= ONSET_MM
            return indices[was_dry & is_onset]
        record_features = _compute_features(self.curves)
        history_features = _compute_features(history)
        distances = np.zeros(len(indices))
        for hour in np.flatnonzero(np.isfinite(history[:, MEAN])):
            differences = record_features[indices - HISTORY_HOURS + hour] - history_features[hour]
            distances += RECENCY_WEIGHTS[hour] * np.square(differences).sum(1)
        neighbor_count = int(self.wet_hour_count**0.5 / 2)
        max_distance = np.partition(distances, neighbor_count)[neighbor_count]
        return indices[distances <= max_distance]

    def draw_curves(
        self, history: np.ndarray, analog_indices: np.ndarray, hours: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return curves (hours, 5) that start at one of `analog_indices`, the analogs of `history`.

        The mean and peak are scaled to add a decaying fraction of the difference between the last means of
        the history and the analog, and by a random factor with mean 1. At a gap in the record, the draw
        continues with an analog of the last hours drawn.
        """
        start_index = rng.choice(analog_indices)
        curves = self.curves[start_index : start_index + hours].astype(float)
        has_mean = np.isfinite(curves[:, MEAN])
        is_before_gap = np.logical_and.accumulate(has_mean)
        curves = curves[is_before_gap]

        decay = np.exp(-np.arange(1, len(curves) + 1) / BLEND_TIMESCALE_H)
        mismatch_mm = history[-1, MEAN] - self.curves[start_index - 1, MEAN]
        offset_mm = decay * np.nan_to_num(mismatch_mm)
        blend_factor = 1 + offset_mm / (curves[:, MEAN] + TRACE_MEAN_MM)
        blend_factor = np.clip(blend_factor, 1 / MAX_BLEND_FACTOR, MAX_BLEND_FACTOR)
        perturbation = rng.lognormal(-(PERTURBATION_LOG_STD**2) / 2, PERTURBATION_LOG_STD)
        curves[:, [MEAN, PEAK]] *= (blend_factor * perturbation ** (1 - decay))[:, None]
        if len(curves) == hours:
            return curves

        next_history = np.vstack([history, curves[:, :4]])[-HISTORY_HOURS:]
        remainder = self.draw_curves(next_history, self.find_analogs(next_history), hours - len(curves), rng)
        return np.vstack([curves, remainder])

    def to_json(self) -> dict[str, Any]:
        encoded_curves = base64.b64encode(self.curves.astype("<f2").tobytes()).decode()
        return {"side_cells": self.side_cells, "curves": encoded_curves}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        curves = np.frombuffer(base64.b64decode(stored["curves"]), "<f2").reshape(-1, _CURVE_COUNT)
        return cls(stored["side_cells"], curves)


def select_libraries(
    libraries: Sequence[AnalogLibrary], side_cells: float
) -> list[tuple[AnalogLibrary, float]]:
    """Return the up to two of `libraries` (small to large) that bracket `side_cells`, with probabilities."""
    if not libraries:
        return []
    min_side_cells = libraries[0].side_cells / MAX_SIDE_RATIO
    max_side_cells = libraries[-1].side_cells * MAX_SIDE_RATIO
    if not min_side_cells <= side_cells <= max_side_cells:
        return []
    log_sides = np.log([library.side_cells for library in libraries])
    selected = []
    for library, indicator in zip(libraries, np.eye(len(libraries)), strict=True):
        probability = float(np.interp(np.log(side_cells), log_sides, indicator))
        if probability > 1e-9:
            selected.append((library, probability))
    return selected


def _compute_features(curves: np.ndarray) -> np.ndarray:
    """Return weighted fourth roots of the mean and the peak, which also separate very light hours."""
    return curves[:, [MEAN, PEAK]].astype(np.float32) ** 0.25 * np.array([1, 0.3], np.float32)
