"""The model of equation S1, as published: a first guess and a denoiser, given history and descriptors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from stormgen.generation.paper.network import Transformer, compute_fourier_features
from stormgen.learning.diffusion import (
    Denoiser,
    compute_cosine_sigmas,
    create_cosine_denoiser,
    create_guided_denoiser,
    draw_noise,
    sample_euler,
)
from stormgen.storms.descriptors import DESCRIPTORS

DRY_LATENT = -1.0
TIME_STEP_H = 1.0
TAU_PERIODS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
MIN_DESCRIPTOR_STD = 0.05  # Bounds the amplification of a descriptor that hardly varies in training.


def encode_rain(rain: Tensor) -> Tensor:
    """Apply equation S2: -1 where dry, otherwise the square root of mm/h. Missing values remain NaN."""
    return torch.where(rain == 0, DRY_LATENT, rain.sqrt())


def decode_latent(latent: Tensor) -> Tensor:
    """Apply equation S3, which returns rain in mm/h."""
    return latent.relu().square()


@dataclass(frozen=True)
class Conditioning:
    """The inputs that a continuation is conditioned on.

    `history` (time, y, x) is in mm, and `descriptors` have the order and units of DESCRIPTORS. Both are NaN
    where unavailable. `is_valid` (hours, y, x) marks the entries to generate.
    """

    history: Tensor
    descriptors: Tensor
    is_valid: Tensor

    def mask_descriptors(self, is_masked: np.ndarray | bool = True) -> Self:
        """Return a copy without the descriptors that `is_masked` marks, by default all of them."""
        mask = torch.as_tensor(is_masked, device=self.descriptors.device)
        return replace(self, descriptors=self.descriptors.masked_fill(mask, math.nan))


class StormDiffusion(nn.Module):
    """Both networks and the descriptor statistics. Every latent is (hours, y, x), encoded by equation S2."""

    descriptor_mean: Tensor
    descriptor_std: Tensor

    def __init__(self, width: int, layers: int, heads: int, guess_layers: int, evaluations: int) -> None:
        super().__init__()
        condition_size = 2 * len(DESCRIPTORS) + 2
        self.first_guess_network = Transformer(2, condition_size, width, guess_layers, heads)
        self.denoising_network = Transformer(3, condition_size + 2 * len(TAU_PERIODS), width, layers, heads)
        self.sigmas = compute_cosine_sigmas(evaluations)
        self.register_buffer("descriptor_mean", torch.zeros(len(DESCRIPTORS)))
        self.register_buffer("descriptor_std", torch.ones(len(DESCRIPTORS)))

    @property
    def device(self) -> torch.device:
        return self.descriptor_mean.device

    def fit_descriptor_statistics(self, descriptors: Tensor) -> None:
        """Set the standardization from training `descriptors` (storm, 6), which must all be finite."""
        log_descriptors = descriptors.log1p()
        self.descriptor_mean.copy_(log_descriptors.mean(0))
        self.descriptor_std.copy_(log_descriptors.std(0, correction=0).clamp(min=MIN_DESCRIPTOR_STD))

    def standardize_descriptors(self, descriptors: Tensor) -> Tensor:
        return (descriptors.log1p() - self.descriptor_mean) / self.descriptor_std

    def predict_first_guess(self, conditioning: Conditioning) -> Tensor:
        """Return the expected latent of the whole continuation."""
        empty_future = torch.zeros_like(conditioning.is_valid, dtype=conditioning.history.dtype)
        frames = _stack_frames(conditioning, [empty_future])
        return DRY_LATENT + self.first_guess_network(frames, self._build_condition_vector(conditioning))

    def create_denoiser(self, conditioning: Conditioning, first_guess: Tensor) -> Denoiser:
        """Return the clean prediction f of equation S6, around the `first_guess` for `conditioning`."""
        condition_vector = self._build_condition_vector(conditioning)

        def predict_clean(noisy: Tensor, tau: float) -> Tensor:
            alpha = math.cos(math.pi * tau / 2)
            sigma = math.sin(math.pi * tau / 2)
            tau_features = compute_fourier_features(condition_vector.new_tensor(tau), TAU_PERIODS)
            frames = _stack_frames(conditioning, [noisy, first_guess])
            correction = self.denoising_network(frames, torch.cat([condition_vector, tau_features]))
            # The first two terms are exact for unit Gaussian errors in the first guess. Without them, the
            # network would have to copy every cell of a nearly clean field through its patches.
            return first_guess + alpha * (noisy - alpha * first_guess) + sigma * correction

        return create_cosine_denoiser(predict_clean)

    @torch.no_grad()
    def create_latent_sampler(
        self, conditioning: Conditioning, guidance: float = 1.0
    ) -> Callable[[np.random.Generator], Tensor]:
        """Return a function that draws one latent without gradients. Guidance acts only on descriptors."""
        denoise = self.create_denoiser(conditioning, self.predict_first_guess(conditioning))
        if guidance != 1 and conditioning.descriptors.isfinite().any():
            history_only = conditioning.mask_descriptors()
            history_denoiser = self.create_denoiser(history_only, self.predict_first_guess(history_only))
            denoise = create_guided_denoiser(denoise, history_denoiser, guidance)
        return lambda rng: sample_euler(denoise, draw_noise(rng, conditioning.is_valid), self.sigmas)

    def _build_condition_vector(self, conditioning: Conditioning) -> Tensor:
        descriptors = self.standardize_descriptors(conditioning.descriptors)
        timing = descriptors.new_tensor([TIME_STEP_H, math.log(len(conditioning.is_valid) / 24)])
        return torch.cat([descriptors.nan_to_num(), descriptors.isfinite(), timing])


def _stack_frames(conditioning: Conditioning, futures: list[Tensor]) -> Tensor:
    """Return (time, channel, y, x): each of `futures` preceded by the history, then the validity mask."""
    history = encode_rain(conditioning.history).nan_to_num()
    is_valid = torch.cat([conditioning.history.isfinite(), conditioning.is_valid])
    channels = [torch.cat([history, future]) * is_valid for future in futures]
    return torch.stack([*channels, is_valid], 1)
