"""The first guess and the denoiser of the practical recipe, for batches of continuations of known depth."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.generation.paper.network import PATCH_CELLS
from stormgen.generation.paper.practical.network import PracticalTransformer, fold_cells
from stormgen.learning.device import enable_mixed_precision
from stormgen.learning.diffusion import sample_multistep
from stormgen.storms.descriptors import DESCRIPTORS

DEPTH_INDEX = DESCRIPTORS.index("depth_mm")
DRY_LATENT = -0.5
REFERENCE_RATE_OFFSET_MM_H = 0.2
LATENT_VARIANCE = 0.3  # The typical squared error of the first guess.
# A storm's layout spans 10,000 or more cell-hours, so it stays visible up to a noise level of about 100.
MAX_SIGMA = 160.0
MIN_SIGMA = 0.05
SIGMA_SPACING_EXPONENT = 10  # The rho of EDM equation 5.
POOLING_WINDOWS = ((1, 1, 1), (3, 3, 3), (3, 7, 7), (9, 5, 5))  # Hours, patches in y and patches in x.
NOISE_FREQUENCY_COUNT = 4
MAX_STANDARD_SCORE = 2.5
# The typical mean and standard deviation of log(1 + descriptor), in the order of DESCRIPTORS.
LOG_DESCRIPTOR_MEANS = (1.8, 3.0, 2.8, 2.8, 0.9, 0.35)
LOG_DESCRIPTOR_STDS = (1.0, 1.0, 0.8, 0.8, 0.5, 0.2)
CONDITION_SIZE = 2 * len(DESCRIPTORS) + 8

type BatchDenoiser = Callable[[Tensor, Tensor], Tensor]
"""Returns the expected clean latents, given noisy latents and their noise levels (batch,)."""


class BatchConditioning(NamedTuple):
    """The inputs of a batch of continuations.

    Attributes
    ----------
    history_mm : (batch, HISTORY_HOURS, y, x)
        NaN where missing.
    descriptors : (batch, 6)
        In the order and units of DESCRIPTORS; NaN where not supplied. The depth is always supplied.
    is_valid : (batch, hours, y, x)
        The entries to generate.
    orientation : (batch, 4)
        The flip and rotation of the grid, as in `Windows`; zero where unknown.
    record_smoothness : (batch,)
        The texture of the rainfall product, as in `Windows`.
    """

    history_mm: Tensor
    descriptors: Tensor
    is_valid: Tensor
    orientation: Tensor
    record_smoothness: Tensor


class Continuations:
    """A batch of continuations in latent units: equation S2, with r0 set by the mean rate of each storm."""

    def __init__(self, diffusion: PracticalDiffusion, conditioning: BatchConditioning) -> None:
        self.diffusion = diffusion
        self.is_valid = conditioning.is_valid
        hour_counts = self.is_valid.flatten(2).any(2).sum(1).clamp(min=1)
        mean_rates_mm_h = conditioning.descriptors[:, DEPTH_INDEX] / hour_counts
        self.reference_rates_mm_h = (mean_rates_mm_h + REFERENCE_RATE_OFFSET_MM_H)[:, None, None, None]

        scores = (conditioning.descriptors.log1p() - diffusion.descriptor_mean) / diffusion.descriptor_std
        sizes = [
            (mean_rates_mm_h + 1e-3).log() / 1.5 + 1.5,
            (hour_counts / 24).log(),
            3 * (conditioning.record_smoothness - 2),
            torch.full_like(mean_rates_mm_h, math.log(self.is_valid[0, 0].numel() / 128**2) / 2),
        ]
        parts = [
            scores.nan_to_num(),
            scores.isfinite().float(),
            torch.stack(sizes, 1),
            conditioning.orientation,
        ]
        self._condition_vector = torch.cat(parts, 1).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)

        self._history = self.encode_rain(conditioning.history_mm)
        self._mask = _pad_to_patches(
            torch.cat([conditioning.history_mm.isfinite(), self.is_valid], 1).float()
        )
        history_frames = self._join_history(
            self._history, torch.zeros_like(self.is_valid, dtype=torch.float32)
        )
        frames = torch.stack([history_frames, self._mask], -1)
        features = _average_patches(history_frames)[..., None]
        outputs = self._run_network(diffusion.first_guess_network, frames, features, self._condition_vector)
        self.first_guess = outputs[..., 0]

    def encode_rain(self, rain_mm: Tensor) -> Tensor:
        """Return the latent of `rain_mm` (batch, time, y, x), with zero for missing values."""
        return torch.where(
            rain_mm == 0, DRY_LATENT, (rain_mm / self.reference_rates_mm_h).sqrt()
        ).nan_to_num()

    def decode_latent(self, latent: Tensor) -> Tensor:
        """Apply equation S3, which returns rain in mm."""
        return self.reference_rates_mm_h * latent.relu().square()

    def denoise(self, noisy: Tensor, sigmas: Tensor) -> Tensor:
        """Return the expected clean latents, given `noisy` = clean + `sigmas` (batch,) × noise."""
        # The first guess is trained on its own error only, so that it remains the expected continuation.
        first_guess = self.first_guess.detach()
        noise_variance = sigmas.square()[:, None, None, None]
        residual = self._join_history(torch.zeros_like(self._history), noisy - first_guess)
        guess_frames = self._join_history(self._history, first_guess)
        scaled_residual = residual * (LATENT_VARIANCE + noise_variance).rsqrt()
        estimate = guess_frames + residual * (LATENT_VARIANCE / (LATENT_VARIANCE + noise_variance))
        frames = torch.stack([scaled_residual, estimate, guess_frames, self._mask], -1)

        log_sigmas = sigmas.log()[:, None] / 4
        phases = log_sigmas * 2.0 ** torch.arange(NOISE_FREQUENCY_COUNT, device=sigmas.device)
        condition_vector = torch.cat([self._condition_vector, log_sigmas, phases.sin(), phases.cos()], 1)
        features = _pool_residual(_average_patches(residual), noise_variance / PATCH_CELLS**2)
        outputs = self._run_network(self.diffusion.denoising_network, frames, features, condition_vector)

        # The network gives each cell a Gaussian prior, and the result is its posterior mean. The network
        # therefore copies no detail through its patches, and a dry area is free of noise.
        correction, log_variance_ratio = outputs.unbind(-1)
        noisy_weight = torch.sigmoid(4 * log_variance_ratio + (LATENT_VARIANCE / noise_variance).log())
        return (first_guess + correction).lerp(noisy, noisy_weight)

    @torch.no_grad()
    def sample_rain(self, noise: Tensor) -> Tensor:
        """Return the rain in mm that standard normal `noise` (batch, hours, y, x) leads to."""

        def denoise_at_level(noisy: Tensor, sigma: float) -> Tensor:
            return self.denoise(noisy, noisy.new_full((len(noisy),), sigma))

        sigmas = self.diffusion.sigmas
        latent = sample_multistep(denoise_at_level, self.first_guess + sigmas[0] * noise, sigmas)
        return self.decode_latent(latent)

    def _join_history(self, history: Tensor, future: Tensor) -> Tensor:
        return _pad_to_patches(torch.cat([history, future], 1)) * self._mask

    def _run_network(
        self, network: nn.Module, frames: Tensor, features: Tensor, condition_vector: Tensor
    ) -> Tensor:
        row_count, column_count = self.is_valid.shape[2:]
        with enable_mixed_precision(frames.device):
            return network(frames, features, condition_vector)[:, :, :row_count, :column_count]


class PracticalDiffusion(nn.Module):
    """Both networks, and the `evaluations` noise levels of the sampler."""

    descriptor_mean: Tensor
    descriptor_std: Tensor

    def __init__(self, width: int, layers: int, heads: int, guess_layers: int, evaluations: int) -> None:
        super().__init__()
        self.first_guess_network = PracticalTransformer(2, 1, CONDITION_SIZE, width, guess_layers, heads)
        self.denoising_network = PracticalTransformer(
            4, len(POOLING_WINDOWS) + 2, CONDITION_SIZE + 2 * NOISE_FREQUENCY_COUNT + 1, width, layers, heads
        )
        max_root, min_root = (sigma ** (1 / SIGMA_SPACING_EXPONENT) for sigma in (MAX_SIGMA, MIN_SIGMA))
        roots = np.linspace(max_root, min_root, evaluations)
        self.sigmas: list[float] = (roots**SIGMA_SPACING_EXPONENT).tolist()
        self.register_buffer("descriptor_mean", torch.tensor(LOG_DESCRIPTOR_MEANS), persistent=False)
        self.register_buffer("descriptor_std", torch.tensor(LOG_DESCRIPTOR_STDS), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.descriptor_mean.device


def _pad_to_patches(fields: Tensor) -> Tensor:
    row_count, column_count = fields.shape[-2:]
    return F.pad(fields, (0, -column_count % PATCH_CELLS, 0, -row_count % PATCH_CELLS))


def _average_patches(fields: Tensor) -> Tensor:
    return fold_cells(fields[..., None], PATCH_CELLS).mean(-1)


def _pool_residual(patch_means: Tensor, noise_variance: Tensor) -> Tensor:
    """Return the means of `patch_means` over POOLING_WINDOWS, each hour and the storm, along a new last axis.

    Each is scaled to about unit variance. At high noise levels only these means hold any signal.
    """
    means_and_counts = []
    for window in POOLING_WINDOWS:
        padded = F.pad(patch_means, [size // 2 for size in reversed(window) for _ in range(2)])
        means_and_counts.append((F.avg_pool3d(padded[:, None], window, stride=1)[:, 0], math.prod(window)))
    for axes in ((2, 3), (1, 2, 3)):
        means = patch_means.mean(axes, keepdim=True).expand_as(patch_means)
        means_and_counts.append((means, math.prod(patch_means.shape[axis] for axis in axes)))
    # The variance of the mean of rain falls far more slowly with the count than that of white noise.
    scaled = [
        means * (LATENT_VARIANCE * count**-0.3 + noise_variance / count).rsqrt()
        for means, count in means_and_counts
    ]
    return torch.stack(scaled, -1)
