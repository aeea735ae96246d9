"""The maxima of a model's training rain, used to detect histories and controls that exceed them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import map_coordinates

from stormgen.errors import Message, Parameter
from stormgen.generation.preset import GenerationRequest
from stormgen.generation.training_data import RainBlock
from stormgen.storms.descriptors import compute_hourly_curves, is_wet

DURATIONS_H = (1, 3, 6, 12, 24, 48, 96)
LEVEL_COUNT = 9
# From 16 cells per side, squares overlap by half. Otherwise most storms would straddle two squares.
FIRST_OVERLAPPING_LEVEL = 4
FAR_OUTSIDE_FACTOR = 1.25  # A multiple of the training maximum.


@dataclass(frozen=True)
class TrainingRange:
    """The maxima of the training rain.

    Row n of `depth_mm` and `wet_fraction` is for a square of 2**n cells per side. The columns of `depth_mm`
    correspond to DURATIONS_H. `side_cells` is the square root of the largest observed area in cells.
    """

    depth_mm: list[list[float]]
    wet_fraction: list[float]
    peak_mm_h: float
    wet_mean_mm_h: float
    side_cells: float

    @classmethod
    def from_blocks(cls, blocks: Sequence[RainBlock], wet_mean_mm_h: float) -> Self:
        """Measure `blocks`. Their `wet_mean_mm_h` is the highest of any episode."""
        max_depths_mm = np.zeros((LEVEL_COUNT, len(DURATIONS_H)))
        max_wet_fractions = np.zeros(LEVEL_COUNT)
        for block in blocks:
            depths_mm, wet_fractions = _compute_block_maxima(block.rain.astype(np.float32))
            max_depths_mm = np.maximum(max_depths_mm, depths_mm)
            max_wet_fractions = np.maximum(max_wet_fractions, wet_fractions)
        max_observed_cells = max(float(np.isfinite(block.rain[::6]).any(0).sum()) for block in blocks)
        return cls(
            depth_mm=max_depths_mm.round(3).tolist(),
            wet_fraction=max_wet_fractions.round(3).tolist(),
            peak_mm_h=max(float(np.fmax.reduce(block.rain, None, initial=0)) for block in blocks),
            wet_mean_mm_h=wet_mean_mm_h,
            side_cells=max_observed_cells**0.5,
        )

    def merge_maxima(self, other: Self) -> Self:
        """Return the elementwise maximum of this range and `other`."""
        other_values = asdict(other)
        maxima = {
            name: np.maximum(value, other_values[name]).tolist() for name, value in asdict(self).items()
        }
        return type(self)(**maxima)

    def list_warnings(self, request: GenerationRequest) -> list[Message]:
        """Return one sentence for each part of `request` that is outside the training range."""
        side_cells = request.cell_count**0.5
        level = np.log2(side_cells)
        messages = self._check_controls(request, level) + self._check_history(request.history, level)
        if request.basin_target is not None:
            basin_level = np.log2(request.basin_target.area_fractions.max() ** -0.5)
            max_depth_mm = self._interpolate_max_depth_mm(basin_level, request.hours)
            messages += _check_maximum(
                Parameter("basin_depth_mm"), request.basin_target.depth_mm, max_depth_mm
            )
        if side_cells > FAR_OUTSIDE_FACTOR * self.side_cells:
            messages += _check_maximum("The grid's side in cells", side_cells, self.side_cells)
        return messages

    def _check_controls(self, request: GenerationRequest, level: float) -> list[Message]:
        controls = request.controls
        duration_h = controls.active_h or controls.span_h or request.hours
        maxima = {
            "depth_mm": self._interpolate_max_depth_mm(level, duration_h),
            "peak_mm_h": self.peak_mm_h,
            "wet_fraction": np.interp(level, range(len(self.wet_fraction)), self.wet_fraction),
            "wet_mean_mm_h": self.wet_mean_mm_h,
        }
        messages = []
        for name, maximum in maxima.items():
            if name in controls.requested:
                messages += _check_maximum(Parameter(name), controls.requested[name], maximum)
        return messages

    def _check_history(self, history: np.ndarray, level: float) -> list[Message]:
        mean_mm, _, peak_mm, _ = compute_hourly_curves(history).T
        hour_count = int(np.isfinite(mean_mm).sum())
        messages = _check_maximum(
            f"The history's depth in mm over {hour_count} h",
            float(np.nansum(mean_mm)),
            self._interpolate_max_depth_mm(level, hour_count),
        )
        if not messages:
            messages = _check_maximum(
                "The history's highest hourly depth in mm",
                np.fmax.reduce(mean_mm),
                self._interpolate_max_depth_mm(level, 1),
            )
        return messages + _check_maximum(
            "The history's peak in mm/h", np.fmax.reduce(peak_mm), self.peak_mm_h
        )

    def _interpolate_max_depth_mm(self, level: float, duration_h: float) -> float:
        column = np.interp(duration_h, DURATIONS_H, range(len(DURATIONS_H)))
        return float(map_coordinates(self.depth_mm, [[level], [column]], order=1, mode="nearest")[0])


def _check_maximum(subject: str | Parameter, value: float, maximum: float) -> list[Message]:
    """Return one message if `value` exceeds `maximum`, and none otherwise or if `value` is NaN."""
    if value > maximum:
        relation = "far outside" if value > FAR_OUTSIDE_FACTOR * maximum else "outside"
        return [Message(t"{subject} is {value:.3g}, {relation} the training range (at most {maximum:.3g}).")]
    return []


def _compute_block_maxima(rain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the maximum depths (level, duration) and wet fractions (level) of `rain` (time, y, x)."""
    depths_mm = np.zeros((LEVEL_COUNT, len(DURATIONS_H)))
    wet_fractions = np.zeros(LEVEL_COUNT)
    is_missing = np.isnan(rain)
    wet = _downsample_by_two(_fill_with_hourly_mean(is_wet(rain).astype(np.float32), is_missing))
    rain = _downsample_by_two(_fill_with_hourly_mean(rain, is_missing))
    durations_h = np.minimum(DURATIONS_H, len(rain))
    for level in range(1, LEVEL_COUNT):
        is_overlapping = level >= FIRST_OVERLAPPING_LEVEL
        square_rain = _average_adjacent_cells(rain) if is_overlapping else rain
        square_wet = _average_adjacent_cells(wet) if is_overlapping else wet
        cumulative_mm = np.pad(square_rain.cumsum(0), ((1, 0), (0, 0), (0, 0)))
        depths_mm[level] = [(cumulative_mm[hours:] - cumulative_mm[:-hours]).max() for hours in durations_h]
        wet_fractions[level] = square_wet.max()
        # The first overlapping level doubles the side by averaging neighbors, so it needs no downsampling.
        if level + 1 != FIRST_OVERLAPPING_LEVEL:
            rain = _downsample_by_two(rain)
            wet = _downsample_by_two(wet)
    depths_mm[0] = depths_mm[1]
    wet_fractions[0] = wet_fractions[1]
    return depths_mm, wet_fractions


def _fill_with_hourly_mean(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Replace missing cells of `values` (time, y, x) by the hour's mean, so that they do not count as dry."""
    valid_counts = np.maximum((~is_missing).sum((1, 2)), 1)
    means = values.sum((1, 2), where=~is_missing) / valid_counts
    return np.where(is_missing, means[:, None, None].astype(np.float32), values)


def _average_adjacent_cells(values: np.ndarray) -> np.ndarray:
    """Return the means of all overlapping 2×2 windows of `values` (time, y, x)."""
    for axis in (1, 2):
        values = sliding_window_view(values, min(2, values.shape[axis]), axis).mean(-1)
    return values


def _downsample_by_two(values: np.ndarray) -> np.ndarray:
    """Return the means of disjoint 2×2 blocks of `values` (time, y, x). An axis of length 1 is unchanged."""
    for _ in range(2):
        even_length = values.shape[1] // 2 * 2
        if even_length > 0:
            even_values = values[:, 0:even_length:2]
            odd_values = values[:, 1:even_length:2]
            values = (even_values + odd_values) / 2
        values = values.swapaxes(1, 2)
    return values
