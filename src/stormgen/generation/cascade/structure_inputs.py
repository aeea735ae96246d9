"""The variable that the structure network denoises, and the conditioning that it receives."""

from dataclasses import dataclass, fields
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

CONTEXT_HOURS = 3
"""The last hours of the history, which precede the storm as clean frames of the same sequence."""
FEATURE_COUNT = 22
FOLD_BLOCKS = 2
"""The networks fold blocks into channels in squares of this side."""
NORMALIZATION_FLOOR_MM = 0.02
"""Added to an hour's grid mean before dividing by it, so that a few wet cells give no extreme value."""
DRY_OFFSET = 0.25
"""How far a dry block lies below the lightest rain, so that residual noise does not wet it."""
LATENT_MEAN = 0.4
LATENT_SCALE = 0.8


def encode_depths(depths_mm: Tensor, mean_mm: Tensor) -> Tensor:
    """Map block depths (..., y, x), relative to the grid means (...), to a latent of about unit variance.

    Dividing by the mean separates shape from intensity. The map is a square root for ordinary ratios and a
    logarithm for large ones. Missing blocks map to zero.
    """
    ratios = depths_mm / (mean_mm[..., None, None] + NORMALIZATION_FLOOR_MM)
    compressed = 2 * torch.asinh(ratios.sqrt() / 2) - DRY_OFFSET * torch.exp(-depths_mm / 0.005)
    return ((compressed - LATENT_MEAN) / LATENT_SCALE).nan_to_num(0)


def decode_depths(latent: Tensor, mean_mm: Tensor) -> Tensor:
    """Invert `encode_depths`."""
    compressed = (latent * LATENT_SCALE + LATENT_MEAN).clamp(min=0)
    return (2 * torch.sinh(compressed / 2)).square() * (mean_mm[..., None, None] + NORMALIZATION_FLOOR_MM)


@dataclass(frozen=True)
class StructureInputs:
    """The conditioning of a batch of storms, on blocks.

    Attributes
    ----------
    history_mm : (batch, history hour, y, x)
        NaN where missing or not given.
    is_valid : (batch, time, y, x)
        The blocks to generate. An hour with none is absent from the sequence.
    mean_mm : (batch, time)
        The mean of each hour over its valid blocks.
    core : (batch, 2)
        The core's concentration and duration (see `measure_core`), or NaN to leave them to the network.
    orientation : (batch, 4)
        The matrix from the window's axes to north and east, or zeros if they are unknown. It lets training
        rotate its examples without erasing the prevailing direction of storms.
    """

    history_mm: Tensor
    is_valid: Tensor
    mean_mm: Tensor
    core: Tensor
    orientation: Tensor

    def repeat(self, count: int) -> StructureInputs:
        """Return this batch `count` times over."""
        return StructureInputs(*(torch.cat([getattr(self, field.name)] * count) for field in fields(self)))

    @cached_property
    def history_latent(self) -> Tensor:
        """The latent of each history hour (batch, history hour, y, x)."""
        return encode_depths(self.history_mm, self.history_mm.nanmean((2, 3)))

    @cached_property
    def history_maps(self) -> Tensor:
        """The maps that every hour receives: the history's hours, its mean and its coverage."""
        mean_field_mm = self.history_mm.nanmean(1, keepdim=True)
        mean_latent = encode_depths(mean_field_mm, mean_field_mm.nanmean((2, 3)))
        coverage = (~self.history_mm.isnan()).float().mean(1, keepdim=True)
        return torch.cat([self.history_latent, mean_latent, coverage], 1)

    def compute_hour_weights(self) -> Tensor:
        """Return each hour's fraction of the storm's depth (batch, time)."""
        return self.mean_mm / (self.mean_mm.sum(1, keepdim=True) + 1e-6)

    def compute_features(self) -> Tensor:
        """Return the scalar conditioning of each frame (batch, CONTEXT_HOURS + time, FEATURE_COUNT)."""
        history_means_mm = self.history_mm.nanmean((2, 3))
        has_hour = self.is_valid.flatten(2).any(2)
        storm_means_mm = self.mean_mm.masked_fill(~has_hour, torch.nan)
        log_means = _scale_depth(torch.cat([history_means_mm[:, -CONTEXT_HOURS:], storm_means_mm], 1))
        lead_h = torch.arange(1 - CONTEXT_HOURS, has_hour.shape[1] + 1, device=log_means.device).float()
        hour_weights = F.pad(self.compute_hour_weights(), (CONTEXT_HOURS, 0))
        padded_means = F.pad(log_means, (3, 3), value=torch.nan)
        frame_count = len(lead_h)
        trends = [
            torch.tanh(2 * (padded_means[:, 3 + lag : 3 + lag + frame_count] - log_means))
            for lag in (-3, -1, 1, 3)
        ]
        hourly_features = [
            log_means,
            *trends,
            (lead_h <= 0).float(),
            torch.exp(-lead_h.clamp(min=0) / 2),
            torch.exp(-lead_h.clamp(min=0) / 8),
            2 * hour_weights.sqrt(),
            2 * hour_weights.cumsum(1) - 1,
        ]
        storm_features = [
            _scale_depth(storm_means_mm.nanmean(1)),
            _scale_depth(history_means_mm.nanmean(1)),
            (~history_means_mm.isnan()).float().mean(1),
            has_hour.sum(1) / 12 - 1,
            (self.is_valid.any(1).sum((1, 2)).clamp(1, 48**2) / 32**2).log() / 2,
            (~self.core[:, 0].isnan()).float(),
            *(2 * (self.core.clamp(1, 60) / 5).log()).T,
            *self.orientation.T,
        ]
        features = [*hourly_features, *(feature[:, None] for feature in storm_features)]
        return torch.stack(torch.broadcast_tensors(*features), 2).nan_to_num(0)


def _scale_depth(mean_mm: Tensor) -> Tensor:
    """Map a grid mean to about -1.5 (dry) to 1.5. It saturates beyond the heaviest training hours."""
    return (mean_mm + 0.003).clamp(max=15).log() / 2.5 + 0.5
