"""The loss of the `fast` networks: the fair CRPS of two members, over many features of a rain field.

The CRPS of any fixed function of a field is a proper score, so no term rewards blurring or a dry bias.
Cell values alone would leave texture unconstrained; features of edges, cores and change constrain it.

Tensors here stack three groups of cases on their first axis: member one, member two, then the observation.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

SCALE_COUNT = 4
TEXTURE_WEIGHT = 10.0
SPECTRUM_WEIGHT = 6.0
PERSISTENCE_WEIGHT = 6.0
# Slightly below the fair score's 1, at which one member can deviate at no cost when the other is exact.
SPREAD_FACTOR = 0.99


def compute_crps(features: Tensor) -> Tensor:
    """Return the mean CRPS of each case, from `features` (3 × case, ...)."""
    member_one, member_two, observed = features.flatten(1).unflatten(0, (3, -1))
    spread = SPREAD_FACTOR * (member_one - member_two).abs()
    return ((member_one - observed).abs() + (member_two - observed).abs() - spread).mean(1) / 2


def compute_persistence(sqrt_rain: Tensor, reference_fields: Tensor) -> Tensor:
    """Return the correlation of `sqrt_rain` (n, 1, y, x) with each of `reference_fields` (n, k, y, x)."""
    return (_normalize_anomaly(sqrt_rain) * _normalize_anomaly(reference_fields)).sum(2)


def compute_field_loss(
    sqrt_rain: Tensor, reference_fields: Tensor, scale_field: Tensor | None = None
) -> Tensor:
    """Return the loss of each case, from the square roots of one hour's rain (3 × case, y, x).

    `reference_fields` (3 × case, 4, y, x) holds each trajectory's previous hour, advected and stationary,
    then its moving average, likewise; any other four fields to compare against may be passed. Local terms
    are relative to the mean of the observation or, if the network was not conditioned on that mean, to the
    mean of `scale_field` (case, y, x).
    """
    sqrt_rain = sqrt_rain[:, None]
    if scale_field is None:
        scale_field = sqrt_rain.chunk(3)[2].detach()
    case_scale = scale_field.flatten(1).mean(1) + 0.03

    local_loss = compute_crps(sqrt_rain) + compute_crps(F.max_pool2d(sqrt_rain, 4)) / 4
    pooled_rain = sqrt_rain.square()
    for _ in range(2):
        pooled_rain = F.avg_pool2d(pooled_rain, 4)
        local_loss = local_loss + compute_crps((pooled_rain + 0.003).sqrt())

    row_scale = case_scale.repeat(3)[:, None]
    soft_wet_mask = torch.tanh(3 * sqrt_rain)
    channels = torch.cat([sqrt_rain, soft_wet_mask, reference_fields[:, :2]], 1)
    channels = channels.contiguous(memory_format=torch.channels_last)
    log_mean = (sqrt_rain.mean((2, 3)) + 0.02 * row_scale).log()
    log_wet_fraction = (channels[:, 1:2].mean((2, 3)) + 0.02 * row_scale).log()
    texture_features = [log_mean.expand(-1, 6), log_wet_fraction.expand(-1, 6)]
    for scale_index in range(SCALE_COUNT):
        response = F.relu(F.conv2d(channels, _build_filter_bank(channels.device), padding=1))
        energy = F.avg_pool2d(response.square(), min(8, 16 >> scale_index))
        local_loss = local_loss + compute_crps((energy + 1e-4).sqrt()) / 2
        texture_features.append((response.mean((2, 3)) + 0.005 * row_scale).log())
        texture_features.append((energy.mean((2, 3)) + 5e-4 * row_scale).log() / 2)
        channels = F.avg_pool2d(channels, 2)

    texture_loss = TEXTURE_WEIGHT * compute_crps(torch.cat(texture_features, 1))
    spectrum_loss = SPECTRUM_WEIGHT * compute_crps(_compute_log_spectrum(sqrt_rain, row_scale))
    global_loss = texture_loss + spectrum_loss
    return (
        local_loss / case_scale
        + global_loss
        + PERSISTENCE_WEIGHT * compute_crps(compute_persistence(sqrt_rain, reference_fields))
    )


def _normalize_anomaly(fields: Tensor) -> Tensor:
    anomaly = fields - fields.mean((2, 3), keepdim=True)
    return F.normalize(anomaly.flatten(2), dim=2, eps=1)


@cache
def _build_filter_bank(device: torch.device) -> Tensor:
    """Return 3×3 difference filters (16, 4, 3, 3).

    The four input channels are rain, its wet mask, the advected previous hour and the previous hour.
    """
    gradient = torch.tensor([[0.0, 0, 0], [0, -1, 1], [0, 0, 0]])
    diagonal = torch.tensor([[0.0, 0, 0], [0, -1, 0], [0, 0, 1]])
    ridge = torch.tensor([[0.0, 0, 0], [-1, 2, -1], [0, 0, 0]])
    identity = torch.tensor([[0.0, 0, 0], [0, 1, 0], [0, 0, 0]])
    laplacian = (ridge + ridge.T) / 2
    checkerboard = torch.outer(ridge[1], ridge[1]) / 2

    filters = torch.zeros(16, 4, 3, 3)
    filters[:9, 0] = torch.stack(
        [
            gradient,
            gradient.T,
            diagonal,
            diagonal.flip(1),
            ridge,
            ridge.T,
            laplacian,
            -laplacian,
            checkerboard,
        ]
    )
    filters[9:12, 1] = torch.stack([gradient, gradient.T, laplacian])
    for index, (previous_channel, sign) in enumerate([(2, 1), (2, -1), (3, 1), (3, -1)], start=12):
        filters[index, 0] = sign * identity
        filters[index, previous_channel] = -sign * identity
    return filters.to(device).contiguous(memory_format=torch.channels_last)


@cache
def _build_spectral_bands(side_cells: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return a taper, and weights that sum a spectrum over half-octave rings in four directions each."""
    ky, kx = torch.meshgrid(torch.fft.fftfreq(side_cells), torch.fft.rfftfreq(side_cells), indexing="ij")
    half_octave = -2 * torch.hypot(ky, kx).clamp(1e-3, 0.5).log2()
    ring_centers = torch.arange(2, 2 * math.log2(side_cells))[:, None, None]
    ring_weights = (1 - (half_octave - ring_centers).abs()).relu()
    directions = torch.arange(4)[:, None, None] * math.pi / 4
    direction_weights = (torch.atan2(ky, kx) - directions).cos() ** 6
    band_weights = (ring_weights[:, None] * direction_weights).flatten(0, 1).flatten(1).T / side_cells**4
    taper = torch.hann_window(side_cells + 2, periodic=False)[1:-1] ** 0.3
    return torch.outer(taper, taper).to(device), band_weights.to(device)


def _compute_log_spectrum(sqrt_rain: Tensor, row_scale: Tensor) -> Tensor:
    taper, band_weights = _build_spectral_bands(sqrt_rain.shape[-1], sqrt_rain.device)
    anomaly = sqrt_rain - sqrt_rain.mean((2, 3), keepdim=True)
    coefficients = torch.view_as_real(torch.fft.rfft2(anomaly * taper))
    power = coefficients[..., 0].square() + coefficients[..., 1].square()
    return (power.flatten(1) @ band_weights + 2e-5 * row_scale).log() / 2
