"""The practical recipe: that it learns, that a batch equals its examples, and that members meet requests."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import stormgen
from stormgen.generation.cascade.training_windows import Windows, WindowSource
from stormgen.generation.controls import Controls
from stormgen.generation.model import load_large_storm_model, load_model
from stormgen.generation.paper.practical.generator import PracticalGenerator
from stormgen.generation.paper.practical.model import BatchConditioning, Continuations
from stormgen.generation.paper.practical.network import fold_cells, unfold_cells
from stormgen.generation.paper.practical.objective import compute_window_loss, describe_windows
from stormgen.generation.preset import GenerationRequest
from stormgen.learning.diffusion import draw_noise
from stormgen.learning.training_loop import fit_network
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors

SIZES = {"width": 32, "layers": 1, "heads": 2, "guess_layers": 1, "evaluations": 6}


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")


@pytest.fixture(scope="module")
def generator():
    """A small generator with random weights, and the statistics of the shipped model of large storms."""
    torch.manual_seed(0)
    settings = load_large_storm_model().generator.get_settings()
    statistics = {name: settings[name] for name in ("climatology", "storm_library")}
    generator = PracticalGenerator(**SIZES | {"layers": 2, "evaluations": 3}, **statistics)
    with torch.no_grad():
        for parameter in generator.parameters():  # The output layers are zero at first.
            parameter += 0.05 * torch.randn_like(parameter)
    return generator


def create_windows(depths_mm):
    count = len(depths_mm)
    return Windows(
        torch.tensor(depths_mm, dtype=torch.float32), torch.zeros(count, 4), torch.full((count,), 2.0)
    )


def draw_bands(rng, count):
    """Draw bands that move four cells an hour, left or right, for six hours of history and three more."""
    hours, _, columns = np.indices((9, 8, 24))
    speeds = rng.choice([-4, 4], (count, 1, 1, 1))
    offsets = (columns - speeds * hours - rng.integers(24, size=(count, 1, 1, 1))) % 24 - 12
    return (5.0 - np.abs(offsets)).clip(0)


class BandObjective:
    def compute_losses(self, generator, rng, step):
        yield compute_window_loss(generator.diffusion, create_windows(draw_bands(rng, 16)), rng)

    def compute_validation_score(self, generator):
        return None


def test_trained_samples_continue_the_motion_of_their_history():
    torch.manual_seed(0)
    generator = PracticalGenerator(**SIZES)
    schedule = replace(generator.schedule, learning_rate=2e-2, warmup_updates=5, max_updates=70)
    fit_network(generator, BandObjective(), schedule, time_budget_s=1e6)

    rng = np.random.default_rng(1)
    bands_mm = draw_bands(rng, 32)
    conditioning = describe_windows(create_windows(bands_mm))
    noise = draw_noise(rng, conditioning.is_valid)
    members_mm = Continuations(generator.diffusion, conditioning).sample_rain(noise).numpy()
    # Persistence of the last hour has a negative correlation, and the wrong direction has about zero.
    assert np.corrcoef(members_mm.ravel(), bands_mm[:, 6:].ravel())[0, 1] > 0.8
    assert members_mm.mean() == pytest.approx(bands_mm.mean(), rel=0.25)


def test_batch_gives_the_results_of_its_examples(generator):
    rng = np.random.default_rng(0)
    depths_mm = rng.normal(size=(3, 41, 11, 37)).clip(0) * np.array([0.1, 1, 30])[:, None, None, None]
    depths_mm[1, :, :4] = np.nan
    conditioning = describe_windows(create_windows(depths_mm))
    noisy = draw_noise(rng, conditioning.is_valid)
    sigmas = torch.tensor([0.3, 2, 90])
    with torch.no_grad():
        batch = Continuations(generator.diffusion, conditioning).denoise(noisy, sigmas)
        for index in range(3):
            example = BatchConditioning(*(values[[index]] for values in conditioning))
            single = Continuations(generator.diffusion, example).denoise(noisy[[index]], sigmas[[index]])
            torch.testing.assert_close(single[0], batch[index], atol=1e-4, rtol=1e-4)


def test_windows_have_the_requested_hours_and_their_true_descriptors():
    record_mm = np.random.default_rng(0).normal(size=(30, 20, 28)).clip(0).astype(np.float16)
    source = WindowSource([record_mm], torch.device("cpu"))
    windows = source.draw_windows(np.random.default_rng(0), 4, 24, future_hours=36)
    assert windows.depths_mm.shape == (4, 42, 24, 24)
    for depths_mm, actual in zip(
        windows.depths_mm.numpy(), describe_windows(windows).descriptors, strict=True
    ):
        future_mm = depths_mm[6:]
        expected = compute_descriptors(future_mm[np.isfinite(future_mm).any((1, 2))])
        assert actual.tolist() == pytest.approx([expected[name] for name in DESCRIPTORS], rel=1e-4)


def test_latent_decodes_to_its_rain_at_any_depth(generator):
    depths_mm = (
        np.random.default_rng(0).normal(size=(2, 8, 5, 7)).clip(0) * np.array([0.01, 80])[:, None, None, None]
    )
    windows = create_windows(depths_mm)
    continuations = Continuations(generator.diffusion, describe_windows(windows))
    latent = continuations.encode_rain(windows.depths_mm)
    torch.testing.assert_close(continuations.decode_latent(latent), windows.depths_mm)
    assert latent.max() < 4


def test_missing_windows_have_zero_loss(generator):
    windows = create_windows(np.full((2, 9, 8, 8), np.nan))
    assert compute_window_loss(generator.diffusion, windows, np.random.default_rng(0)).item() == 0


def test_folding_puts_each_square_of_cells_in_one_token():
    fields = torch.arange(24.0).view(1, 1, 4, 6, 1)
    assert fold_cells(fields, 2)[0, 0, 1, 2].tolist() == [16, 17, 22, 23]
    assert torch.equal(unfold_cells(fold_cells(fields, 2), 2), fields)


@pytest.mark.parametrize(
    ("hours", "shape", "requested"),
    [
        (1, (3, 5), {}),
        (96, (9, 12), {"depth_mm": 400.0}),
        (12, (20, 27), {"depth_mm": 9.0, "peak_mm_h": 14.0, "span_h": 8}),
    ],
)
def test_member_meets_its_request_and_is_reproduced_from_stored_settings(generator, hours, shape, requested):
    history_mm = np.ones((6, *shape))[:, ::-1]
    history_mm[:3] = np.nan
    request = GenerationRequest(history_mm, hours, Controls(**requested))
    rain_mm = generator.create_sampler(request)(np.random.default_rng(0))
    assert (rain_mm.shape, rain_mm.dtype) == ((hours, *shape), np.float32)
    assert (rain_mm >= 0).all()
    assert request.controls.find_unmet(compute_descriptors(rain_mm)) == []

    rebuilt = PracticalGenerator(**json.loads(json.dumps(generator.get_settings())))
    rebuilt.load_state_dict(generator.state_dict())
    np.testing.assert_array_equal(rebuilt.create_sampler(request)(np.random.default_rng(0)), rain_mm)


@pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
def test_shipped_transformer_makes_rain_that_is_coherent_in_space_and_time():
    storms = stormgen.generate(model="paper", shape=(48, 48), hours=6, members=2, depth_mm=6)
    assert storms.attrs["preset"] == "paper"
    roots = np.sqrt(storms.values)
    assert np.corrcoef(roots[..., 1:].ravel(), roots[..., :-1].ravel())[0, 1] > 0.9
    assert np.corrcoef(roots[:, 1:].ravel(), roots[:, :-1].ravel())[0, 1] > 0.3


def test_file_of_half_precision_is_small_enough_to_ship_and_loads_in_single_precision(tmp_path):
    model = load_model("paper")
    model.save(tmp_path / "copy.safetensors")
    assert (tmp_path / "copy.safetensors").stat().st_size < 10e6
    reloaded = load_model(tmp_path / "copy.safetensors").generator
    torch.testing.assert_close(reloaded.state_dict(), model.generator.state_dict(), rtol=0, atol=0)
    assert {weights.dtype for weights in reloaded.parameters()} == {torch.float32}
