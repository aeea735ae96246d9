"""The pattern network's objective: two members continue a history, and are scored against the observation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.fast.advection_features import LOOKAHEAD_HOURS
from stormgen.generation.fast.conditioning import Conditioning
from stormgen.generation.fast.hourly_statistics import WET_FRACTION, compute_conditioning_curves
from stormgen.generation.fast.network import PatternNetwork
from stormgen.generation.fast.recurrent_state import (
    AVERAGE,
    LATEST,
    STATIONARY_AVERAGE,
    STATIONARY_LATEST,
    RecurrentState,
)
from stormgen.generation.fast.window_sampler import TrainingWindow, WindowSampler, augment_window
from stormgen.generation.intensity_mapping import map_patterns_to_sqrt_rain
from stormgen.learning.crps_loss import compute_crps, compute_field_loss
from stormgen.learning.device import enable_mixed_precision

SCORED_HOURS = 2
MAX_SPIN_UP_HOURS = 8
# Pairs of window side in cells and window count. These sides need only the network's minimum padding.
BATCH_SHAPES = ((24, 8), (48, 5), (56, 5), (88, 3), (80, 3), (120, 2), (112, 2), (128, 2))
MAX_UNPENALIZED_PATTERN_RMS = 6.0
POSITION_WEIGHT = 5.0


class FastObjective:
    """Trains on random windows. Validation repeats one fixed draw of held-out windows."""

    def __init__(
        self, training: WindowSampler, validation: WindowSampler, validation_batch_count: int
    ) -> None:
        self.training = training
        self.validation = validation
        self.validation_batch_count = validation_batch_count

    def compute_losses(self, generator: Any, rng: np.random.Generator, step: int) -> Iterator[Tensor]:
        side_cells, window_count = BATCH_SHAPES[rng.integers(len(BATCH_SHAPES))]
        spin_up_hours = int(rng.integers(1, MAX_SPIN_UP_HOURS + 1)) if rng.random() < 0.5 else 0
        hours_before = HISTORY_HOURS + spin_up_hours
        hours_after = SCORED_HOURS + LOOKAHEAD_HOURS
        windows = [
            augment_window(self.training.draw_window(rng, side_cells, hours_before, hours_after), rng)
            for _ in range(window_count)
        ]
        return compute_rollout_losses(generator.pattern_network, windows, SCORED_HOURS, rng)

    def compute_validation_score(self, generator: Any) -> float | None:
        if not self.validation.has_rain:
            return None
        rng = np.random.default_rng(0)
        total_loss = 0.0
        for _ in range(self.validation_batch_count):
            windows = [
                self.validation.draw_window(
                    rng, side_cells=64, hours_before=HISTORY_HOURS + 1, hours_after=3 + LOOKAHEAD_HOURS
                )
                for _ in range(8)
            ]
            losses = compute_rollout_losses(generator.pattern_network, windows, scored_hours=4, rng=rng)
            total_loss += sum(float(loss) for loss in losses)
        return total_loss / self.validation_batch_count


def compute_rollout_losses(
    network: PatternNetwork, windows: list[TrainingWindow], scored_hours: int, rng: np.random.Generator
) -> Iterator[Tensor]:
    """Generate the hours after the history with their observed curves; yield the last `scored_hours` losses.

    A window's final LOOKAHEAD_HOURS are used only for the trend features. Members are conditioned on their
    own earlier hours, as in inference, so the network learns not to drift. Gradients do not cross hours.
    """
    device = network.device
    rain = np.stack([window.rain for window in windows])
    velocities = np.stack([window.velocities for window in windows])
    later_rain = rain[:, HISTORY_HOURS:]
    curves = np.stack([compute_conditioning_curves(fields) for fields in later_rain])
    cell_counts = np.isfinite(later_rain).sum((2, 3))
    ratios = np.array([[window.log_resolution_ratio] for window in windows])
    inputs = (curves, velocities[:, HISTORY_HOURS:], cell_counts, ratios)
    curves, member_velocities, cell_counts, ratios = (np.concatenate([array, array]) for array in inputs)
    conditioning = Conditioning.from_curves(curves, member_velocities, cell_counts, ratios, device)

    history, future = torch.from_numpy(rain[:, :-LOOKAHEAD_HOURS]).to(device).tensor_split([HISTORY_HOURS], 1)
    observed_state = RecurrentState.from_history(history, velocities)
    member_state = observed_state.repeat_cases(2)
    rngs = dict.fromkeys(range(len(curves)), rng)
    for hour_index, observed in enumerate(future.unbind(1)):
        hour = conditioning.select_hour(hour_index)
        member_state.advect_maps(hour.velocity)
        observed_state.advect_maps(velocities[:, HISTORY_HOURS + hour_index])
        is_valid = observed.isfinite().repeat(2, 1, 1)
        is_scored = hour_index >= future.shape[1] - scored_hours
        with torch.set_grad_enabled(is_scored and torch.is_grad_enabled()):
            with enable_mixed_precision(device):
                patterns = network(member_state, hour, rngs, is_valid)
            sqrt_rain = map_patterns_to_sqrt_rain(patterns, hour.curves, is_valid=is_valid)
        if is_scored:
            maps = torch.cat([member_state.maps, observed_state.maps])
            wet_fractions = hour.curves[: len(windows), WET_FRACTION]
            loss = _compute_hour_loss(sqrt_rain, observed, wet_fractions, maps)
            yield (loss + _compute_magnitude_penalty(patterns)) / scored_hours

        member_state.add_fields(sqrt_rain.detach().square().where(is_valid, torch.nan), may_have_gaps=True)
        observed_state.add_fields(observed, may_have_gaps=True)


def _compute_hour_loss(sqrt_rain: Tensor, observed: Tensor, wet_fractions: Tensor, maps: Tensor) -> Tensor:
    """Return the mean loss of two members per window. `maps` are the members' states, then the observed."""
    is_valid = observed.isfinite()
    map_indices = (LATEST, STATIONARY_LATEST, AVERAGE, STATIONARY_AVERAGE)
    compressed_maps = torch.stack([maps[:, index] for index in map_indices], 1)
    maps_mm = compressed_maps.mul(3).expm1() / 4  # The inverse of `compress_depth`.
    reference_fields = maps_mm.sqrt() * is_valid.repeat(3, 1, 1)[:, None]

    fields = torch.cat([sqrt_rain, observed.nan_to_num().sqrt()])
    field_losses = compute_field_loss(fields, reference_fields)
    losses = field_losses + POSITION_WEIGHT * compute_crps(_compute_position_moments(fields))
    # The texture of a few wet cells is noise, and its gradients would dominate those of other windows.
    wet_counts = wet_fractions * is_valid.sum((1, 2))
    return (losses * wet_counts / (wet_counts + 30)).mean()


def _compute_magnitude_penalty(patterns: Tensor) -> Tensor:
    """Penalize large patterns. The intensity mapping is nearly invariant to scale, so they could overflow."""
    relative_power = patterns.square().mean((1, 2)) / MAX_UNPENALIZED_PATTERN_RMS**2
    return 0.3 * (relative_power + 0.1).log().relu().square().mean()


def _compute_position_moments(sqrt_rain: Tensor) -> Tensor:
    """Return the first, second and eighth moments of rain in x and y, which detect edge accumulation."""
    rain = sqrt_rain.square()
    moments = []
    for profile in (rain.sum(1), rain.sum(2)):
        positions = torch.linspace(-1, 1, profile.shape[1], device=profile.device)
        powers = torch.stack([positions, positions**2, positions**8], 1)
        moments.append(profile @ powers / (profile.sum(1, keepdim=True) + 1))
    return torch.cat(moments, 1)
