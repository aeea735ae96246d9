"""Mapping of a spatial pattern to one hour of rain with a given mean, wet fraction and peak.

The mapping is monotonic, so the pattern determines the location and ranking of wet cells, and the hourly
statistics determine the depths. It is differentiable, because the fast network is trained through it.
"""

import numpy as np
import torch
from torch import Tensor

from stormgen.learning.device import can_stop_iterating
from stormgen.storms.descriptors import WET_THRESHOLD_MM

QUANTIZATION_STEP_MM = 1 / 1024  # Rounding members to this step halves their size on disk.
# With these margins, rounding never moves a cell across the wet threshold.
MIN_WET_DEPTH_MM = WET_THRESHOLD_MM + QUANTIZATION_STEP_MM
MAX_DRIZZLE_DEPTH_MM = WET_THRESHOLD_MM - QUANTIZATION_STEP_MM
MAX_CURVATURE = 12.0
MAX_NEWTON_STEPS = 10
TOTAL_TOLERANCE = 1e-4  # The relative error in an hour's total at which the root search ends.


def map_patterns_to_sqrt_rain(
    patterns: Tensor, curves: Tensor, max_drizzle_fraction: float = 0.5, is_valid: Tensor | None = None
) -> Tensor:
    """Return the square root of rain in mm, for float32 `patterns` (batch, y, x) on any device.

    The first three columns of `curves` (batch, curve) are the mean in mm, wet fraction and peak in mm over
    the cells that are true in `is_valid`, by default all. Other cells are zero.

    The highest cells are wet. Their depths rise from the wet threshold to the peak along a curve whose
    curvature is solved to give the mean. Only the highest cell reaches the peak, so there is no plateau.
    Cells within one pattern unit below the wet ones receive drizzle, which holds at most
    `max_drizzle_fraction` of the hour's total.
    """
    values = patterns.flatten(1)
    mean_mm, wet_fraction, peak_mm = curves[:, :3, None].unbind(1)
    if is_valid is None:
        cell_counts = torch.full_like(mean_mm, values.shape[1])
    else:
        cell_counts = is_valid.flatten(1).sum(1, keepdim=True).float()
        values = values.masked_fill(~is_valid.flatten(1), -1e9)
    wet_counts = torch.minimum((wet_fraction * cell_counts).round(), cell_counts)
    is_wet, excess = _threshold_patterns(values, wet_counts, cell_counts)

    total_mm = mean_mm * cell_counts
    peak_mm = peak_mm.clamp(min=MIN_WET_DEPTH_MM)
    # What remains for drizzle and for the curve, after the peak and the minimum depth of other wet cells.
    unallocated_mm = total_mm - peak_mm - (wet_counts - 1) * MIN_WET_DEPTH_MM
    max_drizzle_mm = torch.minimum(max_drizzle_fraction * total_mm, 0.8 * unallocated_mm).relu()
    max_drizzle_mm *= wet_counts.sign()
    sqrt_drizzle = (excess + 1).clamp(0, 1) * (1 - is_wet) * MAX_DRIZZLE_DEPTH_MM**0.5
    uncapped_mm = _sum_cells(sqrt_drizzle.square()) + 1e-9
    drizzle_mm = torch.minimum(uncapped_mm, max_drizzle_mm)
    sqrt_drizzle = sqrt_drizzle * (max_drizzle_mm.sqrt() / uncapped_mm.sqrt()).clamp(max=1)

    height = (excess.relu() + 1e-6) * is_wet
    relative_height = height / height.amax(1, keepdim=True).clamp(min=1e-6)
    min_sqrt_depth = MIN_WET_DEPTH_MM**0.5
    sqrt_range = (peak_mm.sqrt() - min_sqrt_depth).relu()
    curve_total_mm = total_mm - drizzle_mm.detach() - wet_counts * MIN_WET_DEPTH_MM
    curvature = _solve_curvature(relative_height.detach(), sqrt_range, wet_counts, curve_total_mm, total_mm)
    curved_height = relative_height / relative_height.addcmul(curvature.exp(), 1 - relative_height)
    sqrt_wet = (sqrt_range * curved_height).add(is_wet, alpha=min_sqrt_depth)
    if patterns.requires_grad:
        # The curvature depends on the pattern too. Implicit differentiation accounts for that by removing
        # the component of any change that would alter the mean.
        sensitivity = (curved_height * (1 - curved_height) * (curvature.abs() < MAX_CURVATURE)).detach()
        mapped_total_mm = _sum_cells(sqrt_wet.square()) + drizzle_mm
        total_sensitivity = 2 * _sum_cells(sqrt_wet.detach() * sensitivity) + 1e-3
        sqrt_wet = sqrt_wet - sensitivity * (mapped_total_mm - mapped_total_mm.detach()) / total_sensitivity
    return (sqrt_drizzle + sqrt_wet).view(patterns.shape)


def map_patterns_to_depth_mm(patterns: Tensor, curves: Tensor, max_drizzle_fraction: float = 0.5) -> Tensor:
    """Return the square of `map_patterns_to_sqrt_rain`, rounded to QUANTIZATION_STEP_MM as it is stored."""
    depths_mm = map_patterns_to_sqrt_rain(patterns, curves, max_drizzle_fraction).square_()
    return depths_mm.mul_(1 / QUANTIZATION_STEP_MM).round_().mul_(QUANTIZATION_STEP_MM)


def convert_to_depth_mm(sqrt_rain: Tensor) -> np.ndarray:
    """Return the square of `sqrt_rain`, rounded to QUANTIZATION_STEP_MM as it is stored."""
    return quantize_depths(np.square(sqrt_rain.detach().numpy()))


def quantize_depths(depths_mm: np.ndarray) -> np.ndarray:
    """Round float32 `depths_mm` to QUANTIZATION_STEP_MM."""
    step_mm = np.float32(QUANTIZATION_STEP_MM)
    return np.rint(depths_mm / step_mm) * step_mm


def _sum_cells(values: Tensor) -> Tensor:
    return values.sum(1, keepdim=True)


def _threshold_patterns(values: Tensor, wet_counts: Tensor, cell_counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return a float mask of each row's `wet_counts` highest cells, and `values` less the highest other one.

    Only a row's `cell_counts` highest cells are valid.
    """
    detached = values.detach()
    # NumPy sorts with vector instructions, and is over ten times faster than PyTorch on a CPU.
    ascending = torch.from_numpy(np.sort(detached.numpy())) if values.is_cpu else detached.sort().values
    ranks = values.shape[1] - torch.minimum(wet_counts + 1, cell_counts).clamp(min=1)
    excess = values - ascending.gather(1, ranks.long())
    side = excess.detach().sign()
    is_above = side.relu()
    is_tied = 1 - side.abs()
    # Cells that equal the threshold make up the count, in the order of their indices.
    is_wet = is_above.addcmul(
        is_tied, (wet_counts - _sum_cells(is_above) + 1 - is_tied.cumsum(1)).clamp(0, 1)
    )
    if values.requires_grad:
        # The threshold moves with the cells nearest to it in value. Spreading its gradient over them lowers
        # the gradient's variance.
        nearest_indices = excess.detach().abs().topk(values.shape[1] // 200 + 1, largest=False).indices
        is_neighbor = torch.arange(nearest_indices.shape[1], device=values.device) <= cell_counts / 200
        neighbor_mean = _sum_cells(values.gather(1, nearest_indices) * is_neighbor) / _sum_cells(is_neighbor)
        excess = excess - (neighbor_mean - neighbor_mean.detach())
    return is_wet, excess


def _solve_curvature(
    relative_height: Tensor, sqrt_range: Tensor, wet_counts: Tensor, curve_total_mm: Tensor, total_mm: Tensor
) -> Tensor:
    """Return the curvatures (batch, 1), within ±MAX_CURVATURE, at which the curves add `curve_total_mm`.

    A cell with curved height u adds `linear_mm * u + quadratic_mm * u**2` to the minimum wet depth. The sum
    falls with the curvature, and its logit between its two limits is nearly linear. Newton's method on that
    logit takes about three steps, and bisection replaces any step that leaves the bracket.
    """
    linear_mm = 2 * MIN_WET_DEPTH_MM**0.5 * sqrt_range
    quadratic_mm = sqrt_range.square()
    tolerance_mm = TOTAL_TOLERANCE * total_mm
    lower_limit_mm = linear_mm + quadratic_mm - tolerance_mm / 4
    upper_limit_mm = wet_counts * (linear_mm + quadratic_mm) + tolerance_mm / 4
    target_mm = curve_total_mm.clamp(lower_limit_mm + tolerance_mm / 4, upper_limit_mm - tolerance_mm / 4)
    target_odds = (target_mm - lower_limit_mm) / (upper_limit_mm - target_mm)
    limit_range_mm = upper_limit_mm - lower_limit_mm

    complement = 1 - relative_height
    curvature = torch.zeros_like(target_mm)
    # The bracket starts outside the range, so that a step to either end of the range is accepted.
    lower_bound = curvature - (MAX_CURVATURE + 1)
    upper_bound = curvature + (MAX_CURVATURE + 1)
    for _ in range(MAX_NEWTON_STEPS):
        curved = relative_height / relative_height.addcmul(curvature.exp(), complement)
        squared = curved.square()
        first_sum, second_sum = _sum_cells(curved), _sum_cells(squared)
        sum_mm = (linear_mm * first_sum).addcmul_(quadratic_mm, second_sum)
        error_mm = sum_mm - target_mm
        is_converged = error_mm.abs() <= tolerance_mm
        if can_stop_iterating(is_converged):
            break
        lower_bound = curvature.where(error_mm > 0, lower_bound)
        upper_bound = upper_bound.where(error_mm > 0, curvature)
        third_sum = _sum_cells(squared.mul_(curved))
        slope_mm = (linear_mm * (first_sum - second_sum)).addcmul_(
            quadratic_mm, second_sum - third_sum, value=2
        )
        above_mm = sum_mm - lower_limit_mm
        below_mm = upper_limit_mm - sum_mm
        step = (
            (above_mm / (below_mm * target_odds)).log_() * above_mm * below_mm / (slope_mm * limit_range_mm)
        )
        proposal = (curvature + step).clamp_(-MAX_CURVATURE, MAX_CURVATURE)
        is_in_bracket = (lower_bound <= proposal) & (proposal <= upper_bound)
        midpoint = lower_bound.lerp(upper_bound, 0.5).clamp_(-MAX_CURVATURE, MAX_CURVATURE)
        curvature = curvature.where(is_converged, proposal.where(is_in_bracket, midpoint))
    return curvature
