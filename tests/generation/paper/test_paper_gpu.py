"""The practical recipe on a GPU. These tests skip where there is none."""

import copy

import numpy as np
import pytest
import torch

from stormgen.generation.controls import Controls
from stormgen.generation.paper.practical.generator import PracticalGenerator
from stormgen.generation.paper.practical.model import Continuations
from stormgen.generation.paper.practical.objective import GPU_WINDOW_SHAPES, PracticalObjective
from stormgen.generation.preset import GenerationRequest
from stormgen.generation.training_data import RainBlock
from stormgen.learning.device import select_device
from stormgen.learning.diffusion import draw_noise

pytestmark = pytest.mark.skipif(select_device().type == "cpu", reason="needs a GPU")


@pytest.fixture
def generator():
    torch.manual_seed(0)
    generator = PracticalGenerator(width=32, layers=2, heads=2, evaluations=4)
    with torch.no_grad():
        for parameter in generator.parameters():  # The output layers are zero at first.
            parameter += 0.02 * torch.randn_like(parameter)
    return generator


@pytest.fixture
def rain_mm():
    return np.random.default_rng(0).normal(size=(40, 44, 52)).clip(0).astype(np.float16)


def test_every_window_shape_gives_finite_gradients_on_the_device(generator, rain_mm):
    blocks = [RainBlock(rain_mm), RainBlock(rain_mm, is_selected=True)]
    objective = PracticalObjective(blocks, blocks, validation_batch_count=1)
    generator.to(select_device())
    for step in range(len(GPU_WINDOW_SHAPES)):
        (loss,) = objective.compute_losses(generator, np.random.default_rng(step), step)
        loss.backward()
        assert loss.device.type == select_device().type
    assert all(parameter.grad.isfinite().all() for parameter in generator.parameters())


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.01), ("bfloat16", 0.05)])
def test_device_and_cpu_draw_the_same_member(generator, rain_mm, monkeypatch, precision, tolerance):
    def sample_member(generator):
        conditioning = generator.build_conditioning(GenerationRequest(rain_mm[:6], 5, Controls()), 3.0)
        noise = draw_noise(np.random.default_rng(0), conditioning.is_valid)
        return Continuations(generator.diffusion, conditioning).sample_rain(noise).cpu()

    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    expected = sample_member(generator)
    monkeypatch.setenv("STORMGEN_PRECISION", precision)
    actual = sample_member(copy.deepcopy(generator).to(select_device()))
    assert (actual - expected).norm() < tolerance * expected.norm()
