"""Training and sampling on a GPU. These tests skip where there is none, and use no shared fixture."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from stormgen.generation.cascade.objective import CascadeObjective
from stormgen.generation.controls import Controls
from stormgen.generation.fast.climatology_fit import build_analog_libraries
from stormgen.generation.fast.objective import FastObjective
from stormgen.generation.fast.window_sampler import WindowSampler
from stormgen.generation.members import generate_members
from stormgen.generation.model import load_large_storm_model, load_model
from stormgen.generation.preset import GenerationRequest
from stormgen.generation.training_data import RainBlock
from stormgen.learning.device import select_device
from stormgen.learning.training_loop import fit_network

pytestmark = pytest.mark.skipif(select_device().type == "cpu", reason="needs a GPU")


def simulate_rain(hours, shape):
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((hours, *shape)), (1, 3, 3))
    return (3 * (noise / noise.std()).clip(0) ** 2).astype(np.float32)


def copy_shipped_generator(preset, device):
    model = load_model() if preset == "fast" else load_large_storm_model()
    return copy.deepcopy(model.generator).to(device)


def draw_members(generator, request, member_indices):
    return np.stack([rain for rain, _ in generate_members(generator, request, 0, member_indices)])


@pytest.fixture
def depth_request():
    history = simulate_rain(6, (44, 60))
    history[2, :10] = np.nan
    return GenerationRequest(history, 3, Controls(depth_mm=6))


@pytest.mark.parametrize("preset", ["fast", "cascade"])
def test_updates_change_the_weights_on_the_device(preset):
    generator = copy_shipped_generator(preset, select_device())
    initial_weights = torch.cat([parameter.detach().flatten() for parameter in generator.parameters()])
    rain = simulate_rain(60, (136, 144)).astype(np.float16)
    rain[:, :9, :20] = np.nan
    if preset == "fast":
        windows = WindowSampler([RainBlock(rain)])
        objective = FastObjective(windows, windows, validation_batch_count=1)
    else:
        objective = CascadeObjective([rain], [rain], validation_batch_count=1)
    schedule = replace(generator.schedule, max_updates=4, validation_count=1)
    status = fit_network(generator.train(), objective, schedule, time_budget_s=1e6)
    weights = torch.cat([parameter.detach().flatten() for parameter in generator.parameters()])
    assert (status.updates, status.skipped_updates) == (4, 0)
    assert np.isfinite(status.scores[-1][1])
    assert weights.device.type == select_device().type
    assert 0 < (weights - initial_weights).norm() < 0.1 * initial_weights.norm()


@pytest.mark.parametrize("preset", ["fast", "cascade"])
@pytest.mark.parametrize(("precision", "min_correlation"), [("float32", 0.99), ("bfloat16", 0.95)])
def test_device_and_cpu_draw_the_same_members(preset, depth_request, monkeypatch, precision, min_correlation):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    expected = draw_members(copy_shipped_generator(preset, "cpu"), depth_request, range(3))
    monkeypatch.setenv("STORMGEN_PRECISION", precision)
    actual = draw_members(copy_shipped_generator(preset, select_device()), depth_request, range(3))
    np.testing.assert_allclose(actual.sum(1).mean((1, 2)), 6, rtol=0.01)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > min_correlation


@pytest.mark.parametrize("preset", ["fast", "cascade"])
def test_member_does_not_depend_on_the_rest_of_its_batch(preset, depth_request):
    generator = copy_shipped_generator(preset, select_device())
    request = replace(depth_request, hours=12)
    all_members = draw_members(generator, request, range(7))
    np.testing.assert_array_equal(draw_members(generator, request, [5, 2]), all_members[[5, 2]])


def test_device_and_cpu_match_the_overlap_of_analogs_alike(monkeypatch):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    rain = simulate_rain(1500, (16, 16))
    generator = copy_shipped_generator("fast", "cpu")
    generator.analogs = build_analog_libraries([RainBlock(rain.astype(np.float16))])
    request = GenerationRequest(rain[5:11], 3, Controls())
    assert generator.create_sampler(request).series_sampler.analog_matches
    expected = draw_members(generator, request, range(6))
    actual = draw_members(generator.to(select_device()), request, range(6))
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.98
