"""Diffusion samplers and schedules, checked against closed-form results."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch

from stormgen.learning.diffusion import (
    compute_cosine_sigma,
    compute_cosine_sigmas,
    compute_cosine_weight,
    compute_edm_sigmas,
    compute_masked_mean,
    create_cosine_denoiser,
    create_edm_denoiser,
    create_guided_denoiser,
    draw_noise,
    sample_euler,
    sample_heun,
)


def create_gaussian_denoiser(mean, std):
    """Return the exact denoiser of a Gaussian distribution."""
    return lambda noisy, sigma: mean + (noisy - mean) * std**2 / (std**2 + sigma**2)


def create_noise(*shape):
    return draw_noise(np.random.default_rng(0), torch.empty(shape))


def test_euler_sampler_recovers_a_gaussian_from_its_exact_denoiser():
    initial_noise = create_noise(200, 300)
    errors = {}
    for evaluation_count in (64, 512):
        sample = sample_euler(
            create_gaussian_denoiser(2.0, 0.7), initial_noise, compute_cosine_sigmas(evaluation_count)
        )
        assert sample.mean() == pytest.approx(2.0, abs=0.01)
        errors[evaluation_count] = float((sample - (2.0 + 0.7 * initial_noise)).abs().mean())
    assert errors[64] < 0.015
    assert errors[512] < errors[64] / 4


def test_euler_steps_equal_standard_ddim():
    def predict(z, tau):
        return torch.tanh(z.roll(1, 0) + 2 * z) * (1 - tau) + tau

    initial_noise = create_noise(5, 7).double()
    z = initial_noise
    for angle, next_angle in pairwise([*np.linspace(0.999, 0.001, 64) * math.pi / 2, 0.0]):
        clean = predict(z, angle * 2 / math.pi)
        epsilon = (z - math.cos(angle) * clean) / math.sin(angle)
        z = math.cos(next_angle) * clean + math.sin(next_angle) * epsilon
    torch.testing.assert_close(
        sample_euler(create_cosine_denoiser(predict), initial_noise, compute_cosine_sigmas(64)), z
    )


def test_gradients_pass_through_the_last_evaluations_only():
    sigmas = compute_cosine_sigmas(10)
    offsets = torch.zeros(10, requires_grad=True)

    def denoise(noisy, sigma):
        return create_gaussian_denoiser(0.0, 1.0)(noisy, sigma) + offsets[sigmas.index(sigma)]

    without_gradients = sample_euler(denoise, create_noise(3), sigmas, gradient_steps=0)
    with_gradients = sample_euler(denoise, create_noise(3), sigmas, gradient_steps=4)
    with_gradients.sum().backward()
    assert (offsets.grad != 0).tolist() == [False] * 6 + [True] * 4
    assert torch.equal(without_gradients, with_gradients)
    assert not without_gradients.requires_grad


@pytest.mark.parametrize("scale", [0.0, 1.0, 2.5])
def test_guidance_between_gaussians_moves_the_mean(scale):
    denoise = create_guided_denoiser(
        create_gaussian_denoiser(3.0, 1.0), create_gaussian_denoiser(1.0, 1.0), scale
    )
    sample = sample_euler(denoise, torch.zeros(1), compute_cosine_sigmas(64))
    assert sample.item() == pytest.approx(1 + 2 * scale, abs=0.02)


@pytest.mark.parametrize("tau", [0.001, 0.2, 0.4, 0.9])
def test_cosine_weight_matches_equation_s7(tau):
    assert compute_cosine_weight(compute_cosine_sigma(tau)) == pytest.approx(
        min(math.sin(math.pi * tau / 2) ** -2, 5)
    )


def test_diffusion_times_are_clipped():
    assert [compute_cosine_sigma(0), compute_cosine_sigma(0.5), compute_cosine_sigma(1)] == pytest.approx(
        [1.5708e-3, 1, 636.6], 1e-4
    )


def test_masked_mean_counts_valid_entries_only():
    values = torch.tensor([1.0, 100.0, 3.0])
    assert compute_masked_mean(values, torch.tensor([True, False, True])) == 2
    assert compute_masked_mean(values, torch.zeros(3, dtype=torch.bool)) == 0


@pytest.mark.parametrize("churn", [0, 40])
def test_heun_sampler_recovers_a_gaussian_in_25_steps(churn):
    sample = sample_heun(
        create_gaussian_denoiser(2.0, 0.7),
        create_noise(200, 300),
        compute_edm_sigmas(25),
        np.random.default_rng(1),
        churn,
    )
    assert sample.mean() == pytest.approx(2.0, abs=0.03)
    assert sample.std() == pytest.approx(0.7, rel=0.08)


def test_edm_preconditioning_is_exact_for_unit_gaussians_with_zero_network_output():
    denoise = create_edm_denoiser(lambda z, noise_level: torch.zeros_like(z))
    noisy = create_noise(5)
    for sigma in (0.002, 1, 80):
        assert torch.allclose(denoise(noisy, sigma), create_gaussian_denoiser(0, 1)(noisy, sigma))
