"""The intensity mapping, and the controls that are imposed through it."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from stormgen import StormGenError
from stormgen.generation.constraints import impose_controls, make_curves_realizable
from stormgen.generation.controls import Controls
from stormgen.generation.feasibility import find_feasible_active_hours
from stormgen.generation.intensity_mapping import map_patterns_to_depth_mm, map_patterns_to_sqrt_rain
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors, compute_hourly_curves


def draw_patterns(rng, shape):
    noise = gaussian_filter(rng.standard_normal(shape), (1, 2, 2))
    return (3 * noise / noise.std()).astype("f4")


def draw_storm(rng, hours, shape=(24, 40)):
    life_cycle = rng.uniform(-2, 3) - 12 * (np.linspace(0, 1, hours) - rng.random()) ** 2
    latent = draw_patterns(rng, (hours, *shape)) + life_cycle[:, None, None]
    return latent.clip(0) ** 2 * rng.uniform(0.1, 1)


def test_mapped_hours_have_the_requested_curves_and_the_patterns_ranking():
    curves = np.array([(0.5, 0.3, 20), (0.02, 0.01, 9), (12, 1, 40)], "f4")
    patterns = draw_patterns(np.random.default_rng(0), (3, 40, 50))
    rain = map_patterns_to_depth_mm(torch.from_numpy(patterns), torch.from_numpy(curves)).numpy()
    np.testing.assert_allclose(compute_hourly_curves(rain)[:, :3], curves, rtol=2e-3)
    for field, pattern in zip(rain, patterns, strict=True):
        assert (np.diff(field.flat[pattern.argsort(None)]) >= 0).all()
        assert (field > 0.999 * field.max()).sum() == 1


def test_mapping_excludes_invalid_cells_and_breaks_ties():
    curves = np.array([(0.5, 0.3, 20), (12, 1, 40), (0, 0, 0), (0, 0, 0)], "f4")
    patterns = torch.from_numpy(draw_patterns(np.random.default_rng(0), (4, 40, 50))).clamp(min=3)
    is_valid = torch.ones(patterns.shape, dtype=torch.bool)
    is_valid[:, :10] = is_valid[3] = False
    sqrt_rain = map_patterns_to_sqrt_rain(patterns.requires_grad_(), torch.from_numpy(curves), 0.5, is_valid)
    sqrt_rain.sum().backward()
    assert patterns.grad.isfinite().all()
    rain = sqrt_rain.detach().square().numpy()
    assert not rain[:, :10].any()
    np.testing.assert_allclose(compute_hourly_curves(rain[::2, 10:])[:, :3], curves[::2], 2e-3, 1e-6)
    assert rain[1, 10:].min() > 0.1


def test_gradient_of_the_mapping_matches_a_finite_difference():
    fields = draw_patterns(np.random.default_rng(1), (9, 64, 64))[::4]
    pattern, direction, weights = (torch.from_numpy(field.ravel()) for field in fields)

    def compute_weighted_sum(values):
        sqrt_rain = map_patterns_to_sqrt_rain(values.view(1, 64, 64), torch.tensor([[0.6, 0.3, 15]]))
        return sqrt_rain.flatten() @ weights

    difference = compute_weighted_sum(pattern + 0.02 * direction) - compute_weighted_sum(
        pattern - 0.02 * direction
    )
    compute_weighted_sum(pattern.requires_grad_()).backward()
    assert float(pattern.grad @ direction) == pytest.approx(float(difference) / 0.04, rel=0.1)


def test_inconsistent_curves_become_realizable_with_the_same_mean():
    rng = np.random.default_rng(2)
    curves = np.exp(rng.uniform([-4, -7, -3], [3, 0, 5], (40, 3)))
    realizable = make_curves_realizable(curves, 600)
    np.testing.assert_allclose(realizable[:, 0], curves[:, 0])
    patterns = torch.from_numpy(draw_patterns(rng, (40, 20, 30)))
    rain = map_patterns_to_depth_mm(patterns, torch.from_numpy(realizable).float())
    np.testing.assert_allclose(rain.mean((1, 2)), curves[:, 0], rtol=0.01)


@pytest.mark.parametrize("seed", range(40))
def test_any_subset_of_one_storms_descriptors_can_be_imposed_on_another(seed):
    rng = np.random.default_rng(seed)
    hours = int(rng.choice([3, 12, 30]))
    expected = compute_descriptors(draw_storm(rng, hours))
    names = rng.permutation(DESCRIPTORS)[: seed % 6 + 1]
    controls = Controls(**{name: float(expected[name]) for name in names})
    initial = draw_storm(rng, hours)
    if seed % 5 == 0:
        initial[:] = 0
    rain = impose_controls(draw_patterns(rng, initial.shape), compute_hourly_curves(initial), controls)
    assert controls.find_unmet(compute_descriptors(rain)) == []


@pytest.mark.parametrize(
    ("name", "met_values", "unmet_values"),
    [
        ("depth_mm", [9.91, 10.09], [9.89, 10.11]),
        ("peak_mm_h", [8, 10], [7.9, 10.001]),
        ("span_h", [9, 11], [8, 12]),
        ("active_h", [9, 11], [8, 12]),
        ("wet_mean_mm_h", [9.1, 10.9], [8.9, 11.1]),
    ],
)
def test_controls_are_met_only_within_their_tolerances(name, met_values, unmet_values):
    controls = Controls(**{name: 10})
    for value in met_values:
        assert controls.find_unmet({name: value}) == []
    for value in unmet_values:
        assert controls.find_unmet({name: value}) == [name]


@pytest.mark.parametrize(
    ("requested", "reason"),
    [
        ({"span_h": 30}, "Raise `hours`"),
        ({"span_h": 5, "active_h": 9}, "^span_h=5, active_h=9 cannot be met: .* within the span"),
        ({"depth_mm": 100, "peak_mm_h": 5}, "hold at most"),
        ({"depth_mm": 50, "wet_mean_mm_h": 2, "wet_fraction": 0.5}, "hold at most 24.7 mm"),
        ({"depth_mm": 0.02, "active_h": 20}, "at least 0.11 mm"),
        ({"peak_mm_h": 5, "wet_mean_mm_h": 6}, "plateau"),
        ({"wet_mean_mm_h": 0.05}, "a wet cell has over"),
        ({"wet_fraction": 40}, "not a percentage"),
        ({"depth_mm": -1}, "above zero"),
        ({"depth_mm": float("nan")}, "above zero"),
        ({"span_h": 2.5}, "whole number"),
    ],
)
def test_infeasible_controls_are_refused_with_the_reason(requested, reason):
    with pytest.raises(StormGenError, match=reason):
        find_feasible_active_hours(Controls(**requested), hours=24, cell_count=10_000)
