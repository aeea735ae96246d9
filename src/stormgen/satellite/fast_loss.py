"""The training loss of the `fast` corrector and downscaler.

Stacked tensors have the axes (two members and the target, time, patch, 1, y, x), with two times.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.learning.crps_loss import compute_crps, compute_field_loss, compute_persistence
from stormgen.satellite.field_operations import blur_field
from stormgen.satellite.patch_sampler import PatchBatch

# Each band's minimum and maximum wavelength in cells, and a gain that equalizes the bands' power.
_SPECTRAL_BANDS = ((2, 4, 1.4), (4, 7, 0.8), (7, 14, 0.55))
_POWER_POOLING_CELLS = 16
_FIELD_WEIGHT = 0.5
_PERSISTENCE_WEIGHT = 8


@dataclass(frozen=True)
class LossWeights:
    """The task-specific weights of the loss."""

    depth: float
    """Weight of the CRPS of depths in mm."""
    spectrum: float
    """Weight of the deviance of small-scale spectral power."""
    half_weight_total_mm: float
    """The sum of depths over a patch's cells at which the patch has half of the full weight."""


def compute_patch_losses(
    depths_mm: Tensor, interpolated_mm: Tensor, batch: PatchBatch, weights: LossWeights
) -> Tensor:
    """Return the loss of each time and patch, flattened.

    `depths_mm` is stacked. `interpolated_mm` (time, patch, 1, y, x) is the conditioning rain on the fine
    cells. Both are zero where data is missing.
    """
    root_depths = (depths_mm + 1e-4).sqrt() - 0.01
    root_guess = interpolated_mm.sqrt()
    other_time = root_depths.flip(1).detach()
    stacked_guess = root_guess.expand_as(root_depths)
    reference_fields = torch.cat([stacked_guess, other_time, stacked_guess, other_time], 3)
    loss = _FIELD_WEIGHT * compute_field_loss(
        _flatten_stack(root_depths)[:, 0], _flatten_stack(reference_fields), root_guess.flatten(0, 1)
    )

    # Floods depend on depths, not their square roots, and on accumulations more than on single hours.
    mean_depth_mm = interpolated_mm.flatten(0, 1).flatten(1).mean(1)
    two_hour_mean_mm = depths_mm.sum(1, keepdim=True).expand_as(depths_mm) / 2
    depth_crps = compute_crps(_flatten_stack(depths_mm)) + compute_crps(_flatten_stack(two_hour_mean_mm)) / 2
    loss = loss + weights.depth * depth_crps / (mean_depth_mm + 0.05) ** 0.75

    band_fields = _filter_spectral_bands(_flatten_stack(root_depths - root_guess))
    band_power = F.avg_pool2d(band_fields.square(), _POWER_POOLING_CELLS)
    loss = loss + weights.spectrum * _compute_poisson_deviance(band_power + 1e-4)

    persistence = _compute_detail_persistence(root_depths, batch)
    loss = loss + _PERSISTENCE_WEIGHT * compute_crps(persistence).repeat(2)
    loss = loss + compute_crps(_compute_edge_step_ratio(_flatten_stack(root_depths), batch.factor))

    # The texture of a few wet cells is almost pure noise, and its gradients would dominate the others.
    total_mm = mean_depth_mm * depths_mm[0, 0, 0].numel()
    return loss * total_mm / (total_mm + weights.half_weight_total_mm)


def _flatten_stack(stacked: Tensor) -> Tensor:
    """Merge the member, time and patch axes into one batch axis."""
    return stacked.flatten(0, 2)


def _compute_detail_persistence(root_depths: Tensor, batch: PatchBatch) -> Tensor:
    """Return the persistence of small-scale detail between the two times, in place and advected."""
    detail = root_depths - blur_field(_flatten_stack(root_depths), 2.0).view_as(root_depths)
    # Each patch is rolled by its own displacement.
    side = detail.shape[-1]
    shifts_cells = (batch.lag_hours * batch.motion[:, :2, None]).round().long()
    source_rows, source_columns = ((torch.arange(side, device=detail.device) - shifts_cells) % side).unbind(1)
    source_indices = (side * source_rows[:, :, None] + source_columns[:, None]).flatten(1)[None, :, None]
    advected_detail = detail[:, 0].flatten(3).gather(3, source_indices.expand(3, -1, -1, -1))
    advected_detail = advected_detail.unflatten(3, (side, side))
    later_detail = detail[:, 1].flatten(0, 1)
    earlier_detail = torch.cat([detail[:, 0], advected_detail], 2).flatten(0, 1)
    return compute_persistence(later_detail, earlier_detail)


def _filter_spectral_bands(fields: Tensor) -> Tensor:
    """Return the component of square `fields` (batch, 1, y, x) in each of `_SPECTRAL_BANDS`.

    The cutoffs are sharp, because with overlapping bands excess power in one offsets a deficit in the next.
    """
    side = fields.shape[-1]
    device = fields.device
    taper = torch.hann_window(side + 2, periodic=False, device=device)[1:-1] ** 0.25
    frequency = torch.hypot(
        torch.fft.fftfreq(side, device=device)[:, None], torch.fft.rfftfreq(side, device=device)
    )
    band_filters = [
        gain * ((frequency > 1 / max_wavelength) & (frequency <= 1 / min_wavelength))
        for min_wavelength, max_wavelength, gain in _SPECTRAL_BANDS
    ]
    spectrum = torch.fft.rfft2(fields * taper * taper[:, None])
    return torch.fft.irfft2(spectrum * torch.stack(band_filters), (side, side))


def _compute_poisson_deviance(power: Tensor) -> Tensor:
    """Return the Poisson deviance of the members' mean `power` (3 × batch, ...), least when unbiased.

    A few rough cores contain most of the power, so CRPS alone converges near the median, far below the mean.
    """
    first_member, second_member, target = power.flatten(1).unflatten(0, (3, -1))
    member_mean = (first_member + second_member) / 2
    return (member_mean - target - target * (member_mean / target).log()).mean(1)


def _compute_edge_step_ratio(root_depths: Tensor, factor: int) -> Tensor:
    """Return the log ratio of the mean step across coarse-cell edges to that between all adjacent cells."""
    differences = torch.cat([root_depths.diff(dim=3), root_depths.mT.diff(dim=3)], 1)
    mean_steps = differences.abs().mean((1, 2)) + 1e-3
    edge_steps = mean_steps[:, factor - 1 :: factor]
    return (edge_steps.mean(1) / mean_steps.mean(1)).log()[:, None]
