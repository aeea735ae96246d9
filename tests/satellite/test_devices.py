"""Training and sampling on a GPU. The meta device checks tensor placement on machines without one."""

import contextlib
import pickle

import numpy as np
import pytest
import torch
from helpers import make_rain

import stormgen
from stormgen.learning.device import select_device
from stormgen.satellite import fast, inference, network, paper
from stormgen.satellite.patch_sampler import PatchSampler
from stormgen.satellite.training_data import PairedBlock

requires_gpu = pytest.mark.skipif(select_device().type == "cpu", reason="no CUDA or MPS device")
pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
MODELS = [("correct", "fast"), ("downscale", "fast"), ("correct", "paper"), ("downscale", "paper")]


@pytest.fixture
def make_sampler(make_moving_rain):
    def make(diffusion):
        radar_mm = make_moving_rain(12, (24, 28))
        radar_mm[:, 0, :3] = np.nan
        satellite_mm = np.sqrt(radar_mm) if diffusion.task == "correct" else None
        sampler = PatchSampler([PairedBlock(radar_mm, satellite_mm, 4.0)], diffusion.coarsen)
        diffusion.fit_statistics(sampler)
        return sampler

    return make


@pytest.mark.parametrize(("task", "preset"), MODELS[1:])
def test_a_loss_never_reads_from_the_device(make_untrained_model, make_sampler, monkeypatch, task, preset):
    """A meta tensor has no values, so a copy to the host or a branch on a value raises."""
    for module in (paper, network):
        monkeypatch.setattr(module, "enable_mixed_precision", lambda _: contextlib.nullcontext())
    diffusion = make_untrained_model(task, preset, widths=(8, 8)).diffusion
    sampler = make_sampler(diffusion)
    losses = list(diffusion.to("meta").compute_losses(sampler, np.random.default_rng(0)))
    assert {loss.device.type for loss in losses} == {"meta"}


@requires_gpu
@pytest.mark.parametrize(("task", "preset"), MODELS)
def test_an_update_on_the_gpu_has_finite_gradients(
    make_untrained_model, make_sampler, monkeypatch, task, preset
):
    monkeypatch.setattr(fast, "GPU_BATCH_FACTOR", 1)
    diffusion = make_untrained_model(task, preset, widths=(8, 8, 8)).diffusion
    sampler = make_sampler(diffusion)
    loss = sum(diffusion.to(select_device()).train().compute_losses(sampler, np.random.default_rng(0)))
    loss.backward()
    assert loss.device.type == select_device().type
    gradient = diffusion.network.head.weight.grad
    assert gradient.isfinite().all()
    assert gradient.any()


@requires_gpu
@pytest.mark.parametrize(("task", "preset"), MODELS)
def test_members_on_the_gpu_match_those_on_the_cpu(
    make_untrained_model, make_moving_rain, monkeypatch, task, preset
):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    depths_mm = make_moving_rain(5, (14, 17))
    depths_mm[2, :3, :4] = np.nan
    rain = make_rain(depths_mm, cell_km=10)
    model = make_untrained_model(task, preset, widths=(8, 8), spread_mm=0.5) if preset == "paper" else None
    options = {"members": 2, "model": model} | ({"factor": 4} if task == "downscale" else {})
    gpu_mm = getattr(stormgen, task)(rain, **options).values
    monkeypatch.setattr(inference, "select_device", lambda: torch.device("cpu"))
    cpu_mm = getattr(stormgen, task)(rain, **options).values
    assert np.array_equal(np.isnan(gpu_mm), np.isnan(cpu_mm))
    assert np.nanmean(np.abs(gpu_mm - cpu_mm)) < 0.01 * np.nanmean(cpu_mm)


@requires_gpu
def test_noise_from_the_gpu_is_unpickled_on_the_cpu(make_untrained_model):
    noise = make_untrained_model("downscale").diffusion.create_noise((8, 9), np.random.default_rng(0))
    noise.advance_state(torch.ones(1, 2, 1, 1, device=select_device()))
    window = (slice(0, 8), slice(0, 9))
    restored = pickle.loads(pickle.dumps(noise)).extract_window(window)
    torch.testing.assert_close(restored, noise.extract_window(window).cpu(), rtol=0.01, atol=0.01)
