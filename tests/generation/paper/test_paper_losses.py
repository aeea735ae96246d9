"""The paper preset's transform, auxiliary losses and diagnostics, against known values."""

import math

import numpy as np
import pytest
import torch

from stormgen.generation.paper.exact.diagnostics import compute_artifact_score, compute_empirical_crps
from stormgen.generation.paper.losses import (
    compute_control_loss,
    compute_differentiable_descriptors,
    compute_endpoint_loss,
    compute_spatial_loss,
)
from stormgen.generation.paper.model import Conditioning, StormDiffusion, decode_latent, encode_rain
from stormgen.storms.descriptors import ACTIVE_THRESHOLD_MM, DESCRIPTORS, compute_descriptors


@pytest.fixture
def latent():
    """Six hours, with rain in the first, second and fourth."""
    field = torch.from_numpy(np.random.default_rng(0).normal(size=(6, 5, 7)).astype(np.float32))
    field[[2, 4, 5]] = -1
    return field


def create_conditioning(latent, **descriptors):
    values = torch.tensor([float(descriptors.get(name, math.nan)) for name in DESCRIPTORS])
    return Conditioning(torch.zeros(6, *latent.shape[1:]), values, torch.ones_like(latent, dtype=torch.bool))


def test_transform_matches_equations_s2_and_s3():
    rain = torch.tensor([0, 0.25, 9, math.nan])
    np.testing.assert_array_equal(encode_rain(rain), [-1, 0.5, 3, math.nan])
    np.testing.assert_array_equal(decode_latent(encode_rain(rain)), rain)


def test_differentiable_descriptors_have_exact_values_and_a_gradient(latent):
    is_valid = torch.ones_like(latent, dtype=torch.bool)
    is_valid[:2, :2] = False
    expected = compute_descriptors(np.where(is_valid, decode_latent(latent), np.nan))
    actual = compute_differentiable_descriptors(latent, is_valid)
    assert actual.tolist() == pytest.approx([expected[name] for name in DESCRIPTORS], 1e-5)
    gradients = torch.autograd.functional.jacobian(
        lambda values: compute_differentiable_descriptors(values, is_valid), latent
    )
    assert (gradients.sum((1, 2, 3)) > 0).all()
    assert not gradients[:, ~is_valid].any()


def test_control_loss_counts_only_the_supplied_descriptors(latent):
    model = StormDiffusion(width=8, layers=1, heads=2, guess_layers=1, evaluations=2)
    depth_mm = float(decode_latent(latent).mean((1, 2)).sum())
    matching = create_conditioning(latent, depth_mm=depth_mm, span_h=4)
    assert compute_control_loss(model, latent, matching) == pytest.approx(0, abs=1e-9)

    # This depth is 0.5 higher after standardization.
    deeper = create_conditioning(latent, depth_mm=(1 + depth_mm) * math.exp(0.5) - 1)
    loss = compute_control_loss(model, latent.requires_grad_(), deeper)
    loss.backward()
    assert loss.item() == pytest.approx(0.5**2 / 2, 1e-4)
    assert latent.grad.sum() < 0


def test_endpoint_loss_is_zero_only_if_the_storm_ends_at_its_span(latent):
    def compute_loss(**descriptors):
        return compute_endpoint_loss(latent, create_conditioning(latent, **descriptors))

    sqrt_threshold = ACTIVE_THRESHOLD_MM**0.5
    sqrt_last_mean = float(decode_latent(latent[3]).mean().sqrt())
    assert compute_loss(span_h=4) == 0
    assert compute_loss(depth_mm=1) == 0
    assert compute_loss(span_h=2) == pytest.approx((sqrt_last_mean - sqrt_threshold) / 4, 1e-4)
    assert compute_loss(span_h=6) == pytest.approx(sqrt_threshold, 0.01)


def test_spatial_loss_penalizes_slopes_but_not_offsets_or_gaps(latent):
    is_valid = torch.ones_like(latent, dtype=torch.bool)
    is_valid[1, 2, 3] = False
    offset = latent + 3
    offset[~is_valid] += 50
    assert compute_spatial_loss(offset, latent, is_valid) == pytest.approx(0, abs=1e-6)
    assert compute_spatial_loss(latent + torch.arange(7), latent, is_valid) == pytest.approx(0.5)


def test_crps_matches_equation_s13_over_observed_entries():
    members = np.array([[0.0, 7], [2, 9]])
    assert compute_empirical_crps(members, np.array([3, np.nan])) == pytest.approx(2 - 0.5)


def test_artifact_score_detects_patch_seams():
    ramp = np.broadcast_to(np.arange(33.0) / 8, (2, 20, 33))
    assert compute_artifact_score(ramp**2, ramp**2) == 0
    # The rounded ramp has the same mean difference between neighbors, all of it at patch edges.
    assert compute_artifact_score(np.floor(ramp) ** 2, ramp**2) > 1.5
