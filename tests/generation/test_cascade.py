"""The parts of the cascade preset, with known answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_rain
from scipy.ndimage import gaussian_filter
from showers import make_showers

import stormgen
from stormgen.generation.cascade.advection import MAX_SHIFT_BLOCKS, advect_history
from stormgen.generation.cascade.blocks import average_blocks, measure_core
from stormgen.generation.cascade.generator import CascadeGenerator
from stormgen.generation.cascade.losses import compute_sampler_loss
from stormgen.generation.cascade.storm_library import StormLibrary
from stormgen.generation.cascade.structure_inputs import StructureInputs, decode_depths, encode_depths
from stormgen.generation.cascade.structure_network import StructureNetwork
from stormgen.generation.cascade.structure_noise import COMPONENTS, correlate_noise
from stormgen.generation.cascade.structure_scores import compute_structure_score
from stormgen.generation.cascade.training_windows import WindowSource
from stormgen.generation.model import MODEL_KIND, load_large_storm_model
from stormgen.learning.diffusion import sample_multistep
from stormgen.learning.model_file import read_tensors, write_tensors


def test_block_mean_ignores_missing_cells():
    depths_mm = torch.full((4, 12), torch.nan)
    depths_mm[:, :4] = 2
    depths_mm[0, 4] = 7
    np.testing.assert_array_equal(average_blocks(depths_mm), [[2, 7, np.nan]])


def test_core_of_a_known_storm():
    block_depths_mm = torch.zeros(1, 4, 6, 6)
    block_depths_mm[0, :, :3, 1:4] = torch.tensor([1.0, 4, 2, 1])[:, None, None]
    np.testing.assert_allclose(measure_core(block_depths_mm), [[4, 2]])


def test_decoding_inverts_encoding_at_any_intensity():
    depths_mm = torch.tensor([[[0, 0.1, 3, 80]], [[0, 10, 300, 8000]]])
    means_mm = depths_mm.mean((1, 2))
    decoded_mm = decode_depths(encode_depths(depths_mm, means_mm), means_mm)
    np.testing.assert_allclose(decoded_mm, depths_mm, rtol=1e-3)


def test_correlated_noise_has_unit_variance_at_the_edges_too():
    noise = correlate_noise(torch.randn(len(COMPONENTS), 4000, 3, 6, 6, generator=torch.manual_seed(0)))
    np.testing.assert_allclose(noise.var(0), 1, atol=0.1)
    assert 0.3 < (noise[..., 1:] * noise[..., :-1]).mean() < 0.5


def test_multistep_sampler_reproduces_a_gaussian():
    noise = torch.randn(20_000, 1, 1, generator=torch.manual_seed(0))
    sigmas = np.geomspace(80, 0.02, 24).tolist()
    samples = sample_multistep(lambda noisy, sigma: 1 + (noisy - 1) * 4 / (4 + sigma**2), 80 * noise, sigmas)
    assert samples.mean() == pytest.approx(1, abs=0.06)
    assert samples.std() == pytest.approx(2, rel=0.03)


def test_absent_hours_do_not_change_the_others():
    torch.manual_seed(0)
    network = StructureNetwork((8, 8, 8), (8, 8, 8))
    history_mm = torch.rand(1, 6, 8, 8)
    latent = torch.randn(1, 9, 8, 8)

    def predict(hour_count):
        has_hour = torch.arange(hour_count)[None] < 5
        is_valid = has_hour[:, :, None, None].expand(-1, -1, 8, 8)
        inputs = StructureInputs(history_mm, is_valid, has_hour.float(), torch.ones(1, 2), torch.zeros(1, 4))
        return network.condition(inputs)(latent[:, :hour_count], torch.zeros(1))[:, :5].detach()

    np.testing.assert_allclose(predict(9), predict(5), atol=1e-5)


def test_history_is_extrapolated_along_its_motion():
    field = 5 * gaussian_filter(np.random.default_rng(0).standard_normal((80, 80), np.float32), 1.2)
    hours = torch.tensor(np.stack([np.roll(field, (2 * hour, -3 * hour), (0, 1)) for hour in range(8)]))
    history, expected = hours[None, :6, :32, :32], hours[7, :32, :32]
    advection = advect_history(history, torch.ones_like(history, dtype=torch.bool))
    np.testing.assert_allclose(MAX_SHIFT_BLOCKS * advection.motion[0, :2], [2, -3], atol=0.1)
    latent, coverage = advection.frames[0, 1]
    np.testing.assert_allclose(latent[5:, :25], expected[5:, :25], atol=0.2)
    assert coverage[:3].max() < 0.05  # That rain entered from outside the grid.


def test_structure_score_prefers_members_with_the_observed_distribution():
    rng = np.random.default_rng(0)
    fields = 6 * gaussian_filter(rng.standard_normal((3 * 40, 10, 16, 16), np.float32), (0, 1, 1, 1))
    inputs = StructureInputs(
        torch.zeros(40, 6, 16, 16),
        torch.ones(40, 10, 16, 16, dtype=torch.bool),
        torch.ones(40, 10),
        torch.ones(40, 2),
        torch.zeros(40, 4),
    )

    def score_members(exponent):
        depths_mm = torch.tensor(fields).exp()
        depths_mm[:80] **= exponent
        return compute_structure_score(depths_mm / depths_mm.mean((2, 3), keepdim=True), inputs)

    assert score_members(1) < min(score_members(0.7), score_members(1.4))


def test_sampler_loss_reaches_every_weight_despite_missing_and_dry_hours():
    record = make_showers()[:20, :24, :24].astype(np.float16)
    record[8:10] = 0
    record[12] = np.nan
    rng = np.random.default_rng(0)
    windows = WindowSource([record], torch.device("cpu")).draw_windows(rng, 3, 64)
    network = StructureNetwork((8, 8, 8), (8, 8, 8))
    compute_sampler_loss(network, windows, rng).backward()
    assert all(weights.grad.isfinite().all() and weights.grad.any() for weights in network.parameters())


def test_cascade_of_format_4_loads_without_a_history_encoder(tmp_path):
    shipped = load_large_storm_model()
    generator = CascadeGenerator(**shipped.generator.get_settings() | {"history_widths": []})
    replace(shipped, generator=generator).save(tmp_path / "new.safetensors")
    tensors, header = read_tensors(tmp_path / "new.safetensors", MODEL_KIND)
    del header["settings"]["history_widths"]
    write_tensors(tmp_path / "old.safetensors", MODEL_KIND, tensors, header | {"format_version": 4})
    storms = stormgen.generate(model=tmp_path / "old.safetensors", shape=(16, 16), members=1, depth_mm=30)
    assert float(storms.sum("time").mean()) == pytest.approx(30, rel=0.01)


def test_windows_are_symmetries_of_the_record_and_missing_beyond_it():
    hours, rows, columns = np.indices((12, 16, 16))
    record_mm = (hours * 100 + rows * 2 + columns / 2).astype(np.float16)
    windows = WindowSource([record_mm], torch.device("cpu")).draw_windows(np.random.default_rng(0), 40, 16)
    assert len(windows.orientation.round().unique(dim=0)) == 8
    for window_mm, orientation in zip(windows.depths_mm, windows.orientation, strict=True):
        valid_mm = window_mm[~window_mm.isnan().all((1, 2))]
        assert 9 <= len(valid_mm) <= 12
        np.testing.assert_allclose(valid_mm.diff(dim=0), 100, atol=1)
        gradient = [valid_mm[0].diff(dim=axis).mean() for axis in (0, 1)]
        np.testing.assert_allclose(gradient, torch.tensor([2, 0.5]) @ orientation.view(2, 2), atol=0.01)


def test_library_keeps_large_storms_and_survives_json():
    records = [np.full((30, 16, 16), rate_mm_h, np.float16) for rate_mm_h in (4, 5, 6, 0.5)]
    records[0][:2] = np.nan
    library = StormLibrary.from_json(StormLibrary.from_records(records).to_json())
    np.testing.assert_allclose(library.cores, [[96, 1, 24], [120, 1, 24], [144, 1, 24]])
    np.testing.assert_allclose(library.interpolate_means_mm(20)[0], [np.nan] * 2 + [4] * 28)
    assert len(library.merge(library).cores) == 3


def test_picked_storms_do_not_change_how_often_it_rains(tmp_path):
    rain = make_rain(20 * make_showers())
    catalog = stormgen.build_catalog(rain, tmp_path / "catalog", tile=24, picked=True)
    shipped = load_large_storm_model().generator
    adapted = stormgen.train(
        catalog, tmp_path / "model.safetensors", minutes=0.01, start_from="shipped", preset="cascade"
    ).generator
    assert adapted.climatology.to_json() == shipped.climatology.to_json()
    assert len(adapted.storm_library.cores) > len(shipped.storm_library.cores)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_members_on_a_gpu_match_those_on_the_cpu(monkeypatch):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    options = {"shape": (40, 40), "hours": 4, "members": 1, "depth_mm": 10}
    on_gpu = stormgen.generate(**options)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert np.corrcoef(on_gpu.values.ravel(), stormgen.generate(**options).values.ravel())[0, 1] > 0.99
