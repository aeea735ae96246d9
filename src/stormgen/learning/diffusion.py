"""Diffusion sampling in the variables of EDM (Karras et al., 2022): x = clean + sigma × noise.

Samplers and guidance depend only on a `Denoiser` and a list of noise levels. Each paper's formulation is an
adapter from its network to a `Denoiser`: `create_cosine_denoiser` for StormGen and `create_edm_denoiser` for
PrecipDiff.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

type Denoiser = Callable[[Tensor, float], Tensor]
"""Returns the expected clean sample, given a noisy sample and its noise level sigma."""

MIN_TAU = 0.001
MAX_TAU = 0.999

# S_min, S_max and S_noise of EDM's stochastic sampler, with that paper's values for ImageNet.
CHURN_MIN_SIGMA = 0.05
CHURN_MAX_SIGMA = 50
CHURN_NOISE_SCALE = 1.003


def draw_noise(rng: np.random.Generator, like: Tensor) -> Tensor:
    """Draw standard normal float32 noise with the shape and device of `like`, identical on every device."""
    return torch.from_numpy(rng.standard_normal(like.shape, dtype=np.float32)).to(like.device)


def create_guided_denoiser(conditional: Denoiser, unconditional: Denoiser, scale: float) -> Denoiser:
    """Apply classifier-free guidance: `scale` 0 is unconditional, 1 is conditional, and more extrapolates."""

    def denoise(noisy: Tensor, sigma: float) -> Tensor:
        return unconditional(noisy, sigma).lerp(conditional(noisy, sigma), scale)

    return denoise


def sample_euler(
    denoise: Denoiser, noise: Tensor, sigmas: Sequence[float], gradient_steps: int = 0
) -> Tensor:
    """Integrate from standard normal `noise` over the decreasing `sigmas` to zero, one evaluation per level.

    With a cosine denoiser this is deterministic DDIM. Gradients pass through the last `gradient_steps`
    evaluations only. Those are recomputed in the backward pass, so that only one is in memory at a time.
    """
    sample = noise * math.hypot(1, sigmas[0])
    first_gradient_step = len(sigmas) - gradient_steps
    for step, (sigma, next_sigma) in enumerate(pairwise([*sigmas, 0.0])):
        if step < first_gradient_step:
            with torch.no_grad():
                clean = denoise(sample, sigma)
        else:
            clean = checkpoint(denoise, sample, sigma, use_reentrant=False)
        sample = clean.lerp(sample, next_sigma / sigma)
    return sample


def sample_multistep(denoise: Denoiser, noisy: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Denoise `noisy`, which has noise of `sigmas[0]`, by DPM-Solver++(2M) (Lu et al., 2022).

    It has second-order accuracy with one evaluation per level.
    """
    previous_clean = None
    previous_step = math.inf
    for sigma, next_sigma in pairwise(sigmas):
        clean = denoise(noisy, sigma)
        step = math.log(sigma / next_sigma)
        target = clean if previous_clean is None else clean.lerp(previous_clean, -step / previous_step / 2)
        noisy = target.lerp(noisy, next_sigma / sigma)
        previous_clean = clean
        previous_step = step
    return denoise(noisy, sigmas[-1])


def sample_heun(
    denoise: Denoiser, noise: Tensor, sigmas: Sequence[float], rng: np.random.Generator, churn: float = 40.0
) -> Tensor:
    """Run EDM's stochastic second-order sampler (its Algorithm 2), where `churn` is S_churn.

    Each noise level costs two evaluations, except the last, which costs one.
    """
    sample = noise * sigmas[0]
    churn_per_step = min(churn / len(sigmas), 2**0.5 - 1)
    for sigma, next_sigma in pairwise([*sigmas, 0.0]):
        gamma = churn_per_step if CHURN_MIN_SIGMA <= sigma <= CHURN_MAX_SIGMA else 0.0
        raised_sigma = sigma * (1 + gamma)
        added_std = CHURN_NOISE_SCALE * math.sqrt(raised_sigma**2 - sigma**2)
        sample = sample + added_std * draw_noise(rng, sample)

        step_size = next_sigma - raised_sigma
        slope = (sample - denoise(sample, raised_sigma)) / raised_sigma
        if next_sigma > 0:
            predicted = sample + step_size * slope
            next_slope = (predicted - denoise(predicted, next_sigma)) / next_sigma
            slope = (slope + next_slope) / 2
        sample = sample + step_size * slope
    return sample


def compute_edm_sigmas(steps: int) -> list[float]:
    """Return `steps` noise levels decreasing from 80 to 0.002 (EDM equation 5, with rho = 7)."""
    return (np.linspace(80 ** (1 / 7), 0.002 ** (1 / 7), steps) ** 7).tolist()


def create_edm_denoiser(predict: Callable[[Tensor, float], Tensor]) -> Denoiser:
    """Precondition `predict(z, log(sigma) / 4)` for clean samples of unit variance (EDM equation 7)."""

    def denoise(noisy: Tensor, sigma: float) -> Tensor:
        noisy_std = math.hypot(1, sigma)
        prediction = predict(noisy / noisy_std, math.log(sigma) / 4)
        return noisy / noisy_std**2 + sigma / noisy_std * prediction

    return denoise


def compute_cosine_sigma(tau: float) -> float:
    """Return the noise level of the cosine schedule (StormGen S5) at diffusion time `tau`, clipped."""
    clipped_tau = min(max(tau, MIN_TAU), MAX_TAU)
    return math.tan(math.pi / 2 * clipped_tau)


def compute_cosine_sigmas(evaluation_count: int) -> list[float]:
    """Return decreasing noise levels that are evenly spaced in diffusion time."""
    return [compute_cosine_sigma(tau) for tau in np.linspace(MAX_TAU, MIN_TAU, evaluation_count)]


def compute_cosine_weight(sigma: float) -> float:
    """Return the loss weight of the clean sample's squared error (StormGen S7).

    The sigma of that equation is sin(pi tau / 2), not the EDM noise level that this function takes.
    """
    return min(1 + sigma**-2, 5.0)


def create_cosine_denoiser(predict: Callable[[Tensor, float], Tensor]) -> Denoiser:
    """Adapt `predict(z, tau)`, which returns the clean sample from z = cos × clean + sin × noise (S4)."""

    def denoise(noisy: Tensor, sigma: float) -> Tensor:
        tau = 2 / math.pi * math.atan(sigma)
        return predict(noisy / math.hypot(1, sigma), tau)

    return denoise


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of finite `values` where `mask` is true, or zero if `mask` is false everywhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
