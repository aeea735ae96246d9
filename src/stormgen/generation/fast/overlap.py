"""Overlap: the spatial correlation of an hour's rain with earlier rain. It controls the totals of cells."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from stormgen.generation.fast.hourly_statistics import TRACE_MEAN_MM, compute_conditioning_curves
from stormgen.learning.device import can_stop_iterating, copy_to_device

OVERLAP = 4  # The column index in curves that include the overlap.
HOURLY_DECAY_FACTOR = 0.8
OVERLAP_TOLERANCE = 0.03
BISECTION_STEPS = 5
SMOOTHING_SIGMA_CELLS = 2  # Smoothing keeps the edges of earlier rain from appearing in the new hour.


class AntecedentRain:
    """Exponentially decaying totals, in mm, of `history` (batch, time, y, x) and of the hours added since."""

    def __init__(self, history: Tensor) -> None:
        self.totals_mm = history.new_zeros(len(history), *history.shape[2:])
        self.row_smoother, self.column_smoother = (
            copy_to_device(gaussian_filter1d(np.eye(size), SMOOTHING_SIGMA_CELLS), history)
            for size in history.shape[2:]
        )
        for fields in history.nan_to_num().unbind(1):
            self.add_fields(fields)

    def add_fields(self, fields: Tensor) -> None:
        self.totals_mm = fields.add(self.totals_mm, alpha=HOURLY_DECAY_FACTOR)

    def match_overlap(
        self, patterns: Tensor, decode: Callable[[Tensor], Tensor], target_overlaps: Tensor
    ) -> Tensor:
        """Return `decode(patterns + bias)`, with a bias toward or away from earlier rain found by bisection.

        `patterns` is (batch, y, x). A bias's standard deviation is under twice its pattern's. No bias is
        added to a case whose target overlap or actual overlap is NaN.
        """
        biases = self.row_smoother.T @ self.totals_mm.sqrt() @ self.column_smoother
        pattern_std, bias_std = (maps.std((1, 2), correction=0, keepdim=True) for maps in (patterns, biases))
        biases *= (pattern_std / bias_std).nan_to_num(posinf=0)
        fields = decode(patterns)
        bias_weights = torch.zeros_like(target_overlaps)
        for step_index in range(BISECTION_STEPS):
            errors = (target_overlaps - compute_overlap(fields, self.totals_mm)).nan_to_num()
            is_matched = errors.abs() <= OVERLAP_TOLERANCE
            if can_stop_iterating(is_matched):
                break
            bias_weights += 0.5**step_index * errors.sign() * ~is_matched
            fields = decode(patterns.addcmul(bias_weights[:, None, None], biases))
        return fields


def compute_overlap(fields: Tensor, totals_mm: Tensor) -> Tensor:
    """Return the correlations of `fields` (batch, y, x) with `totals_mm` over the valid cells.

    A correlation is NaN if either of its maps is trace or uniform.
    """
    pair = torch.stack([fields, totals_mm + 0 * fields]).flatten(2)  # Both are NaN in a missing cell.
    means_mm = pair.nanmean(2, keepdim=True)
    anomalies = (pair - means_mm).nan_to_num_()
    variances = anomalies.square().mean(2)
    is_informative = (means_mm[..., 0] > TRACE_MEAN_MM) & (variances.sqrt() > 1e-5 * means_mm[..., 0])
    correlations = anomalies.prod(0).mean(1) / variances.prod(0).sqrt()
    return correlations.where(is_informative.all(0), torch.nan)


def compute_curves_with_overlap(fields: np.ndarray) -> np.ndarray:
    """Return the conditioning curves of `fields` (time, y, x), with each hour's overlap as a fifth column."""
    totals_mm = np.zeros(fields.shape, np.float32)
    for hour_index, field in enumerate(fields[:-1]):
        totals_mm[hour_index + 1] = HOURLY_DECAY_FACTOR * totals_mm[hour_index] + np.fmax(field, 0)
    hour_count = max(2**20 // fields[0].size, 1)  # Chunks bound the size of the temporary arrays.
    chunks = [
        torch.from_numpy(np.ascontiguousarray(maps, np.float32)).split(hour_count)
        for maps in (fields, totals_mm)
    ]
    overlaps = torch.cat([compute_overlap(*pair) for pair in zip(*chunks, strict=True)])
    return np.column_stack([compute_conditioning_curves(fields), overlaps.numpy()])
