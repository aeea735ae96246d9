"""The training losses of the structure network and the detail network."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.blocks import BLOCK_CELLS, average_blocks, measure_core
from stormgen.generation.cascade.detail_network import (
    HOURLY_NOISE_CHANNELS,
    STORM_NOISE_CHANNELS,
    DetailNetwork,
    HistoryDetail,
    describe_history,
)
from stormgen.generation.cascade.structure_inputs import StructureInputs, encode_depths
from stormgen.generation.cascade.structure_network import StructureNetwork
from stormgen.generation.cascade.structure_noise import COMPONENTS, correlate_noise
from stormgen.generation.cascade.structure_sampler import SIGMAS, denoise_depths
from stormgen.generation.cascade.structure_scores import compute_structure_score
from stormgen.generation.cascade.training_windows import WINDOW_HOURS, Windows
from stormgen.learning.crps_loss import compute_crps, compute_field_loss, compute_persistence
from stormgen.learning.device import enable_mixed_precision

LOG_SIGMA_MEAN = -0.2
LOG_SIGMA_DEVIATION = 1.4
TOTAL_LOSS_WEIGHT = 3.0
"""The weight of the error in the storm's time mean, beside that in its hours."""
CORE_CONDITIONING_FRACTION = 0.3
DETAIL_HOURS = 3
PEAK_WEIGHT = 4.0
FINE_PERSISTENCE_WEIGHT = 12.0


def compute_structure_loss(network: StructureNetwork, windows: Windows, rng: np.random.Generator) -> Tensor:
    """Return the denoising loss of EDM (Karras et al., 2022, equation 8), with correlated noise."""
    inputs, storm_mm = _create_structure_examples(windows, rng)
    count = len(storm_mm)
    clean = encode_depths(storm_mm, inputs.mean_mm)
    noise = correlate_noise(_draw_normal(rng, (len(COMPONENTS), *clean.shape), clean.device))
    sigma = _to_tensor(rng.lognormal(LOG_SIGMA_MEAN, LOG_SIGMA_DEVIATION, (count, 1, 1, 1)), clean)
    norm = (1 + sigma**2).sqrt()
    with enable_mixed_precision(clean.device):
        prediction = network.condition(inputs)((clean + sigma * noise) / norm, sigma.flatten().log() / 4)
    error = (prediction - (sigma * clean - noise) / norm) * inputs.is_valid

    hour_weights = inputs.compute_hour_weights()[:, :, None, None]
    hourly_loss = (error.square() * (0.5 * hour_weights + 0.5 / WINDOW_HOURS)).sum()
    total_loss = (error * hour_weights).sum(1).square().sum()
    return (hourly_loss + TOTAL_LOSS_WEIGHT * total_loss) / inputs.is_valid.any(1).sum().clamp(min=1)


def compute_sampler_loss(network: StructureNetwork, windows: Windows, rng: np.random.Generator) -> Tensor:
    """Return the score of two members for each window, differentiable through all steps of the sampler."""
    inputs, storm_mm = _create_structure_examples(windows, rng)
    shape = (len(COMPONENTS), 2 * len(storm_mm), *storm_mm.shape[1:])
    noisy = math.hypot(1, SIGMAS[0]) * correlate_noise(_draw_normal(rng, shape, storm_mm.device))
    members_mm = denoise_depths(network, inputs.repeat(2), noisy, SIGMAS)
    return compute_structure_score(torch.cat([members_mm, storm_mm.nan_to_num(0)]), inputs)


def _create_structure_examples(windows: Windows, rng: np.random.Generator) -> tuple[StructureInputs, Tensor]:
    """Return the conditioning and the block depths of `windows`, randomly masked and scaled."""
    block_depths_mm = _mask_randomly(average_blocks(windows.depths_mm), rng)
    count = len(block_depths_mm)
    block_depths_mm *= _to_tensor(rng.lognormal(0.1, 0.3, (count, 1, 1, 1)), block_depths_mm)
    history_mm, storm_mm = block_depths_mm.split([HISTORY_HOURS, WINDOW_HOURS], 1)
    is_core_hidden = _to_tensor(rng.random((count, 1)) > CORE_CONDITIONING_FRACTION, storm_mm).bool()
    inputs = StructureInputs(
        history_mm=history_mm,
        is_valid=~storm_mm.isnan(),
        mean_mm=storm_mm.nanmean((2, 3)).nan_to_num(0),
        core=measure_core(storm_mm).masked_fill(is_core_hidden, torch.nan),
        orientation=windows.orientation * _to_tensor(rng.random((count, 1)) < 0.7, storm_mm),
    )
    return inputs, storm_mm


def compute_detail_loss(network: DetailNetwork, windows: Windows, rng: np.random.Generator) -> Tensor:
    """Return the fair CRPS of two members, over views of `DETAIL_HOURS` wet hours from each window."""
    count = len(windows.depths_mm)
    gains = np.where(rng.random(count) < 0.3, rng.uniform(1, 2.5, count), 1)
    depths_mm = windows.depths_mm * _to_tensor(gains, windows.depths_mm)[:, None, None, None]
    depths_mm = _mask_history(depths_mm, rng)
    history = describe_history(depths_mm[:, :HISTORY_HOURS], windows.record_smoothness)
    block_depths_mm = F.pad(average_blocks(depths_mm), (0, 0, 0, 0, 0, 1), value=torch.nan)

    # Sampling without replacement by exponential races; wet and early hours are favoured.
    hourly_means_mm = block_depths_mm[:, HISTORY_HOURS:-1].nanmean((2, 3)).nan_to_num(0)
    waits = _to_tensor(rng.exponential(size=(count, WINDOW_HOURS)) * (3 + np.arange(WINDOW_HOURS)), depths_mm)
    leads = (hourly_means_mm.sqrt() / waits).topk(DETAIL_HOURS).indices
    window_indices = torch.arange(count, device=leads.device)[:, None]
    neighbour_hours = HISTORY_HOURS + leads[:, :, None] + torch.arange(-1, 2, device=leads.device)
    inputs_mm = block_depths_mm[window_indices[:, :, None], neighbour_hours].flatten(0, 1)
    observed_mm = depths_mm[window_indices, HISTORY_HOURS + leads].flatten(0, 1)

    def repeat_cases(values: Tensor, repeat_count: int) -> Tensor:
        return torch.cat([values.repeat_interleave(DETAIL_HOURS, 0)] * repeat_count)

    block_shape = inputs_mm.shape[2:]
    hourly_noise = _draw_normal(rng, (2 * len(inputs_mm), HOURLY_NOISE_CHANNELS, *block_shape), leads.device)
    storm_noise = _draw_normal(rng, (2 * count, STORM_NOISE_CHANNELS, *block_shape), leads.device)
    with enable_mixed_precision(leads.device):
        member_roots = network(
            inputs_mm.repeat(2, 1, 1, 1),
            HistoryDetail(*(repeat_cases(values, 2) for values in history)),
            leads.flatten().repeat(2).float(),
            torch.cat([hourly_noise, repeat_cases(storm_noise, 1)], 1),
        )
    is_valid = ~observed_mm.isnan().repeat(3, 1, 1)
    roots = torch.cat([member_roots.relu(), observed_mm.nan_to_num(0).sqrt()]) * is_valid

    by_window = roots.unflatten(0, (-1, DETAIL_HOURS))
    other_hours = torch.stack([by_window.roll(shift, 1).flatten(0, 1) for shift in (1, 2)], 1)
    references = torch.cat([other_hours, repeat_cases(history.anomaly, 3) * is_valid[:, None]], 1)
    fine_persistence = compute_persistence(
        10 * _remove_blocks(roots[:, None]), 10 * _remove_blocks(references)
    )
    losses = (
        compute_field_loss(roots, other_hours.detach())
        + PEAK_WEIGHT * compute_crps((roots.flatten(1).amax(1, keepdim=True) + 0.3).log())
        + FINE_PERSISTENCE_WEIGHT * compute_crps(fine_persistence)
    )
    # The texture of a few wet cells is mostly chance, and its gradients would dominate.
    wet_cell_counts = (observed_mm > 0.1).sum((1, 2))
    return (losses * wet_cell_counts / (wet_cell_counts + 100)).mean()


def _remove_blocks(fields: Tensor) -> Tensor:
    """Return the departure of `fields` (batch, channel, y, x) from a moving average of about one block."""
    return fields - F.avg_pool2d(fields, BLOCK_CELLS + 1, stride=1, padding=2, count_include_pad=False)


def _mask_history(depths_mm: Tensor, rng: np.random.Generator) -> Tensor:
    """Hide all of the history in a tenth of the windows, and its earlier hours in another tenth."""
    count, hour_count = depths_mm.shape[:2]
    hidden_counts = rng.choice(HISTORY_HOURS + 1, count, p=[0.8, 0.02, 0.02, 0.02, 0.02, 0.02, 0.1])
    is_hidden = _to_tensor(np.arange(hour_count) < hidden_counts[:, None], depths_mm).bool()
    return depths_mm.masked_fill(is_hidden[:, :, None, None], torch.nan)


def _mask_randomly(block_depths_mm: Tensor, rng: np.random.Generator) -> Tensor:
    """Hide parts of some windows, so that the network also learns smaller grids and shorter storms."""
    count, hour_count, side, _ = block_depths_mm.shape
    positions = np.arange(side)
    sides = np.where(rng.random((count, 1)) < 0.25, side * np.exp(rng.uniform(-2, 0, (count, 1))), side)
    sides = np.minimum(sides * rng.uniform(1, 1.3, (count, 2)), side)[:, :, None]
    starts = rng.random((count, 2, 1)) * (side - sides)
    is_outside = _to_tensor((positions < np.floor(starts)) | (positions >= starts + sides), block_depths_mm)
    stops = np.where(rng.random(count) < 0.2, rng.integers(HISTORY_HOURS + 1, hour_count, count), hour_count)
    is_late = _to_tensor(np.arange(hour_count) >= stops[:, None], block_depths_mm)
    is_hidden = is_late[:, :, None, None] + is_outside[:, None, 0, :, None] + is_outside[:, None, 1, None, :]
    return _mask_history(block_depths_mm, rng).masked_fill(is_hidden > 0, torch.nan)


def _to_tensor(values: np.ndarray, reference: Tensor) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32).to(reference.device, non_blocking=True)


def _draw_normal(rng: np.random.Generator, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Draw noise on `device` itself, since a training batch needs millions of values."""
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    return torch.randn(shape, generator=generator, device=device)
