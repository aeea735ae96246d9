"""The three auxiliary losses of Methods S4. The paper gives their weights but not their formulas."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.generation.paper.model import Conditioning, StormDiffusion, decode_latent
from stormgen.learning.diffusion import compute_masked_mean
from stormgen.storms.descriptors import ACTIVE_THRESHOLD_MM, DESCRIPTORS, WET_THRESHOLD_MM

SPAN_INDEX = DESCRIPTORS.index("span_h")
WET_SIGMOID_WIDTH = 0.25  # In latent units.


def compute_spatial_loss(predicted: Tensor, clean: Tensor, is_valid: Tensor) -> Tensor:
    """Return the mean absolute error of the differences between valid neighbors, averaged over y and x."""
    error = predicted - clean
    y_loss = compute_masked_mean(error.diff(dim=1).abs(), is_valid[:, 1:] & is_valid[:, :-1])
    x_loss = compute_masked_mean(error.diff(dim=2).abs(), is_valid[:, :, 1:] & is_valid[:, :, :-1])
    return (y_loss + x_loss) / 2


def compute_control_loss(model: StormDiffusion, latent: Tensor, conditioning: Conditioning) -> Tensor:
    """Return the Huber loss between the standardized descriptors of `latent` and the supplied ones."""
    actual = model.standardize_descriptors(compute_differentiable_descriptors(latent, conditioning.is_valid))
    error = actual - model.standardize_descriptors(conditioning.descriptors)
    losses = F.huber_loss(error.nan_to_num(), torch.zeros_like(error), reduction="none")
    return compute_masked_mean(losses, conditioning.descriptors.isfinite())


def compute_endpoint_loss(latent: Tensor, conditioning: Conditioning) -> Tensor:
    """Return a hinge loss that is zero if the last active hour is the supplied span, or none is supplied.

    Each hour's loss is the distance of its grid mean from the correct side of the threshold, in sqrt(mm).
    """
    span_h = conditioning.descriptors[SPAN_INDEX]
    hour_numbers = torch.arange(1, len(latent) + 1, device=latent.device)
    mean_mm = _compute_hourly_mean(decode_latent(latent), conditioning.is_valid)
    margin = (mean_mm + 1e-8).sqrt() - ACTIVE_THRESHOLD_MM**0.5
    late_loss = compute_masked_mean(margin.relu(), hour_numbers > span_h)
    early_loss = compute_masked_mean((-margin).relu(), hour_numbers == span_h)
    return late_loss + early_loss


def compute_differentiable_descriptors(latent: Tensor, is_valid: Tensor) -> Tensor:
    """Return the exact DESCRIPTORS (..., 6) of the valid entries of `latent` (..., hours, y, x).

    Gradients pass smoothly through the thresholds.
    """
    rain = decode_latent(latent) * is_valid
    mean_mm = _compute_hourly_mean(rain, is_valid)
    soft_wet = torch.sigmoid((latent - WET_THRESHOLD_MM**0.5) / WET_SIGMOID_WIDTH)
    wet = _apply_straight_through(rain > WET_THRESHOLD_MM, soft_wet)
    active = _apply_straight_through(
        mean_mm >= ACTIVE_THRESHOLD_MM, mean_mm / (mean_mm + ACTIVE_THRESHOLD_MM)
    )
    wet_fraction = _compute_hourly_mean(wet, is_valid)
    wet_fraction_sum = wet_fraction.sum(-1)
    # An hour is within the span unless it and all later hours are inactive.
    within_span = 1 - (1 - active).flip(-1).cumprod(-1)
    wet_depth_mm = _compute_hourly_mean(rain * wet.detach(), is_valid).sum(-1)
    descriptors = {
        "depth_mm": mean_mm.sum(-1),
        "peak_mm_h": rain.amax((-3, -2, -1)),
        "span_h": within_span.sum(-1),
        "active_h": active.sum(-1),
        "wet_mean_mm_h": wet_depth_mm / torch.where(wet_fraction_sum > 0, wet_fraction_sum.detach(), 1),
        "wet_fraction": wet_fraction.amax(-1),
    }
    return torch.stack([descriptors[name] for name in DESCRIPTORS], -1)


def _apply_straight_through(exact: Tensor, surrogate: Tensor) -> Tensor:
    """Return the value of `exact` with the gradient of `surrogate`."""
    return exact + (surrogate - surrogate.detach())


def _compute_hourly_mean(fields: Tensor, is_valid: Tensor) -> Tensor:
    return (fields * is_valid).sum((-2, -1)) / is_valid.sum((-2, -1)).clamp(min=1)
