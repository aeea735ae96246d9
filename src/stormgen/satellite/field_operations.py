"""Resampling, filtering and mass-conserving operations on tensors of shape (batch, channel, y, x)."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from stormgen.satellite.transfer import copy_to_device

_NEGLIGIBLE_DEPTH_MM = 1e-12
_KERNEL_RADIUS_SIGMAS = 2.5
_GAP_FILL_SIGMA_CELLS = 1.5
_BALANCING_ITERATION_COUNT = 4
_RATIO_OFFSET_MM = (
    0.003  # Keeps the ratio near 1 in almost dry blocks, so they barely affect their neighbours.
)


def coarsen_field(fine: Tensor, factor: int, method: str = "mean") -> Tensor:
    """Return the "mean" or "max" of each block of `factor` cells a side; NaN if any of its cells is NaN."""
    pool = F.max_pool2d if method == "max" else F.avg_pool2d
    return pool(fine, factor)


def refine_field(coarse: Tensor, factor: int, mode: str = "bilinear") -> Tensor:
    """Interpolate a finite field to the centres of cells that are `factor` times finer."""
    row_count, column_count = coarse.shape[-2:]
    if mode == "nearest":
        return F.interpolate(coarse, (row_count * factor, column_count * factor))
    row_matrix = _build_interpolation_matrix(row_count, factor, mode, coarse.device)
    column_matrix = _build_interpolation_matrix(column_count, factor, mode, coarse.device)
    return row_matrix @ (coarse @ column_matrix.T)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _build_interpolation_matrix(size: int, factor: int, mode: str, device: torch.device) -> Tensor:
    """Return `F.interpolate` along one axis as a matrix (fine, coarse), which is several times faster."""
    return F.interpolate(torch.eye(size)[None, None], (size * factor, size), mode=mode)[0, 0].to(device)


def pad_by_reflection(field: Tensor, padding_cells: int) -> Tensor:
    """Extend `field` by `padding_cells` on every side, which may exceed its size."""
    rows, columns = (np.pad(np.arange(size), padding_cells, "symmetric") for size in field.shape[2:])
    indices = copy_to_device((field.shape[3] * rows[:, None] + columns).ravel(), field.device)
    padded = field.flatten(2).gather(2, indices.expand(*field.shape[:2], -1))
    return padded.unflatten(2, (len(rows), len(columns)))


def blur_field(field: Tensor, sigma_cells: float) -> Tensor:
    """Apply a Gaussian filter with zero padding. The operator is its own transpose."""
    row_matrix = _build_blur_matrix(field.shape[2], sigma_cells, field.device)
    column_matrix = _build_blur_matrix(field.shape[3], sigma_cells, field.device)
    return row_matrix @ field @ column_matrix


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # Training may reuse a matrix that sampling has cached.
def _build_blur_matrix(size: int, sigma_cells: float, device: torch.device) -> Tensor:
    """Return the Gaussian filter along one axis as a matrix, which is much faster than a wide convolution."""
    radius_cells = round(_KERNEL_RADIUS_SIGMAS * sigma_cells)
    half_kernel = torch.exp(-0.5 * (torch.arange(radius_cells + 1, device=device) / sigma_cells) ** 2)
    weights_by_distance = F.pad(half_kernel / (2 * half_kernel.sum() - 1), (0, size))
    indices = torch.arange(size, device=device)
    return weights_by_distance[(indices[:, None] - indices).abs()]


def warp_field(field: Tensor, offset_cells: Tensor) -> Tensor:
    """Sample `field` at `offset_cells` (batch, 2, y, x; y then x) from each cell, reflecting at the edges."""
    return _create_warper(offset_cells)(field, 1.0)


def apply_motion_blur(field: Tensor, path_cells: Tensor, iteration_count: int = 5) -> Tensor:
    """Return the mean of `field` along a path centred on each cell. `path_cells` is as for `warp_field`."""
    warp = _create_warper(path_cells)
    field = warp(field, 0.5 ** (iteration_count + 1) - 0.5)
    for iteration in range(1, iteration_count + 1):  # Each iteration doubles the points in the mean.
        field = field + warp(field, 0.5**iteration)
    return field / 2**iteration_count


def _create_warper(offset_cells: Tensor) -> Callable[[Tensor, float], Tensor]:
    """Return a function that samples a field at a given multiple of `offset_cells` from each cell."""
    row_count, column_count = offset_cells.shape[2:]
    # `grid_sample` expects (x, y) coordinates that run from -1 to 1 across the grid.
    offsets = torch.stack([offset_cells[:, 1] * (2 / column_count), offset_cells[:, 0] * (2 / row_count)], 3)
    centres = _build_cell_centres(row_count, column_count, offset_cells.device)

    def warp(field: Tensor, multiple: float) -> Tensor:
        points = centres.add(offsets, alpha=multiple)
        return F.grid_sample(field, points, mode="bilinear", padding_mode="reflection", align_corners=False)

    return warp


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _build_cell_centres(row_count: int, column_count: int, device: torch.device) -> Tensor:
    x, y = ((torch.arange(size, device=device) + 0.5) * (2 / size) - 1 for size in (column_count, row_count))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)


def compute_local_mean(field: Tensor, sigma_cells: float) -> Tensor:
    """Return the Gaussian-weighted mean of the finite cells, or zero where there are none nearby."""
    valid_weights = blur_field(field.isfinite().float(), sigma_cells)
    return blur_field(field.nan_to_num(), sigma_cells) / valid_weights.clamp(min=1e-6)


def fill_missing(field: Tensor) -> Tensor:
    """Replace NaN with the local mean, so that a network does not interpret a gap as a dry edge."""
    is_missing = field.isnan()
    if field.is_cpu and not is_missing.any():  # On a GPU the test would cost more than the filter.
        return field
    return torch.where(is_missing, compute_local_mean(field, _GAP_FILL_SIGMA_CELLS), field)


def fill_from_nearest(field: Tensor, is_valid: Tensor) -> Tensor:
    """Replace the cells outside `is_valid` (batch, 1, y, x) with the nearest valid cell of the same field."""
    if is_valid.all():
        return field
    source_indices = []
    for is_missing in (~is_valid[:, 0]).cpu().numpy():
        nearest = np.indices(is_missing.shape)
        if not is_missing.all():
            nearest = ndimage.distance_transform_edt(is_missing, return_distances=False, return_indices=True)
        source_indices.append(np.ravel_multi_index(tuple(nearest), is_missing.shape).reshape(1, -1))
    indices = copy_to_device(np.stack(source_indices), field.device).expand(-1, field.shape[1], -1)
    return field.flatten(2).gather(2, indices).view(field.shape)


def approximate_block_means(fine: Tensor, coarse: Tensor, factor: int) -> Tensor:
    """Scale `fine` smoothly, so that its block means approach `coarse` without steps at block edges."""
    for _ in range(2):
        ratio = (coarse + _RATIO_OFFSET_MM) / (coarsen_field(fine, factor) + _RATIO_OFFSET_MM)
        fine = fine * refine_field(ratio.log(), factor).exp()
    return fine


def enforce_block_means(fine: Tensor, coarse: Tensor, factor: int) -> Tensor:
    """Scale each block of `fine` so that its mean is exactly `coarse`. A dry block is filled uniformly."""
    block_means = coarsen_field(fine, factor)
    uniform_fill = (block_means < _NEGLIGIBLE_DEPTH_MM).to(fine.dtype)
    filled = fine + refine_field(uniform_fill, factor, "nearest")
    return filled * refine_field(coarse / (block_means + uniform_fill), factor, "nearest")


def compute_edge_factors(is_valid: Tensor, sigma_cells: float) -> Tensor:
    """Return factors for the weights of `redistribute_depths`, with which uniform rain stays uniform.

    Without them, a cell beside an edge or a gap has fewer neighbours to receive from, and loses depth to the
    interior. They balance the Gaussian filter on the cells in `is_valid` (symmetric Sinkhorn scaling).
    """

    def balance_filter(mask: Tensor) -> Tensor:
        factors = mask.float()
        for _ in range(_BALANCING_ITERATION_COUNT):
            factors = (factors / blur_field(factors, sigma_cells).clamp(min=1e-6)).sqrt()
        return factors

    if not (is_valid.is_cpu and is_valid.all()):
        return balance_filter(is_valid)
    # A complete grid is separable, which is much faster. A constant multiple cancels in the redistribution.
    factors = balance_filter(is_valid[:1, :, :, :1]) * balance_filter(is_valid[:1, :, :1])
    return factors / factors.min()


def redistribute_depths(depths_mm: Tensor, weights: Tensor, sigma_cells: float) -> Tensor:
    """Distribute each cell's depth over its Gaussian neighbourhood, in proportion to `weights`.

    The total is conserved exactly, provided that `weights` is positive wherever `depths_mm` is.
    """
    neighbourhood_weights = blur_field(weights, sigma_cells).clamp(min=_NEGLIGIBLE_DEPTH_MM)
    return weights * blur_field(depths_mm / neighbourhood_weights, sigma_cells)
