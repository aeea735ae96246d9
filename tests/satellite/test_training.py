"""Pairing of satellite and radar records, and training of correctors and downscalers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_rain

import stormgen
from stormgen import StormGenError, StormGenWarning
from stormgen.learning.training_loop import fit_network
from stormgen.satellite import corrector, downscaler, paper
from stormgen.satellite.objective import PatchObjective
from stormgen.satellite.pairing import pair_records
from stormgen.satellite.patch_sampler import PatchSampler
from stormgen.satellite.training_data import PairedBlock

ONE_UPDATE_MINUTES = 1e-4


@pytest.fixture
def radar(make_moving_rain):
    """Radar on 5 km cells."""
    return make_rain(make_moving_rain(100, (40, 48), speed_cells_h=4, sigma_cells=3), cell_km=5)


@pytest.fixture
def satellite(radar):
    """Satellite rain on 10 km cells, with half of the radar's volume."""
    return make_rain(radar.values.reshape(100, 20, 2, 24, 2).mean((2, 4)) / 2, cell_km=10)


def test_pairing_aligns_cells_and_hours(satellite, radar):
    offset_radar = radar[10:60, 4:, :38].assign_coords(time=radar["time"][10:60] - np.timedelta64(10, "m"))
    paired_satellite, paired_radar = pair_records(satellite, offset_radar)
    assert paired_satellite.shape == (50, 18, 19)
    assert (paired_satellite["time"] == paired_radar["time"]).all()
    np.testing.assert_allclose(paired_radar, 2 * paired_satellite, rtol=1e-4, atol=1e-5)
    _, radar_maxima = pair_records(satellite, radar, coarsen_method="max")
    np.testing.assert_allclose(radar_maxima, radar.coarsen(y=2, x=2).max(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("offset_hours", "expected_text"), [(1, "1 hour ahead of"), (-1, "1 hour behind"), (6, "6 hours ahead")]
)
def test_a_time_offset_is_detected_and_reported(satellite, radar, offset_hours, expected_text):
    offset_radar = radar.assign_coords(time=radar["time"] + np.timedelta64(offset_hours, "h"))
    with pytest.raises(StormGenError, match=f"{expected_text}.*shift_hours={-offset_hours} "):
        stormgen.train_corrector(satellite, offset_radar, minutes=ONE_UPDATE_MINUTES)
    model = stormgen.train_corrector(
        satellite, offset_radar, minutes=ONE_UPDATE_MINUTES, shift_hours=-offset_hours
    )
    assert model.training[-1]["correlation"] > 0.99


def test_unrelated_records_are_rejected(satellite, radar, make_moving_rain):
    for unrelated_radar, expected_message in [
        (make_rain(radar.values, "2021-01-01", cell_km=5), "same period"),
        (radar.assign_coords(x=radar["x"].copy(data=radar["x"] + 1e6)), "same, larger area"),
        (radar.copy(data=make_moving_rain(100, (40, 48), seed=9)), "do not show the same rain"),
    ]:
        with pytest.raises(StormGenError, match=expected_message):
            stormgen.train_corrector(satellite, unrelated_radar, minutes=ONE_UPDATE_MINUTES)


def test_a_trained_corrector_removes_the_bias_unless_keep_volume_is_set(satellite, radar, tmp_path):
    mean_depths_mm = []
    for keep_volume in (False, True):
        path = tmp_path / f"{keep_volume}.safetensors"
        stormgen.train_corrector(
            satellite, radar, path, minutes=ONE_UPDATE_MINUTES, start_from="shipped", keep_volume=keep_volume
        )
        model = stormgen.load_enhancer("correct", path)
        assert (model.diffusion.depth_mapping is None) == keep_volume
        mean_depths_mm.append(float(stormgen.correct(satellite[:30], members=4, model=model).mean()))
    assert model.diffusion.gain == 1
    assert len(model.training) == 2
    assert mean_depths_mm[0] / mean_depths_mm[1] == pytest.approx(2, rel=0.05)


def test_a_trained_corrector_has_the_daily_extremes_of_radar_in_light_and_heavy_rain(make_moving_rain):
    radar_mm = 3 * make_moving_rain(96, (32, 40), sigma_cells=3)
    radar_mm[48:] /= 5
    # The satellite overestimates light rain and underestimates heavy rain.
    satellite = make_rain(2 * radar_mm**0.6, cell_km=10)
    model = stormgen.train_corrector(
        satellite, make_rain(radar_mm, cell_km=10), minutes=ONE_UPDATE_MINUTES, start_from="shipped"
    )
    corrected_mm = stormgen.correct(satellite, members=2, model=model).values

    def compute_daily_extreme(depths_mm):
        return np.quantile(depths_mm.reshape(-1, 24, 32, 40).sum(1), 0.999)

    # The last two periods straddle the days that the sampler adjusts.
    for hours in (slice(48), slice(48, None), slice(12, 36), slice(60, 84)):
        expected_mm = compute_daily_extreme(radar_mm[hours])
        assert compute_daily_extreme(corrected_mm[:, hours]) == pytest.approx(expected_mm, rel=0.15)


def test_the_test_split_is_never_read(radar):
    corrupted_radar = radar.copy()
    corrupted_radar[80:] = 1e4
    options = {"minutes": ONE_UPDATE_MINUTES, "test_from": radar.indexes["time"][80]}
    expected_scores = stormgen.train_downscaler(radar, **options).training[0]["scores"]
    assert expected_scores
    assert stormgen.train_downscaler(corrupted_radar, **options).training[0]["scores"] == expected_scores


@pytest.mark.parametrize(
    ("task", "preset"), [("downscale", "fast"), ("correct", "fast"), ("correct", "paper")]
)
def test_training_lowers_the_validation_score(
    make_untrained_model, make_moving_rain, task, preset, monkeypatch
):
    monkeypatch.setattr(downscaler, "CELLS_PER_UPDATE", 2000)
    monkeypatch.setattr(corrector, "PATCHES_PER_UPDATE", 2)
    monkeypatch.setattr(paper, "BATCH_SIZE", 4)
    diffusion = make_untrained_model(task, preset, widths=(8, 8, 8)).diffusion

    def make_sampler(seed):
        radar_mm = make_moving_rain(20, (24, 24), seed=seed)
        satellite_mm = np.sqrt(radar_mm) if task == "correct" else None
        return PatchSampler([PairedBlock(radar_mm, satellite_mm, 4.0)], diffusion.coarsen)

    objective = PatchObjective(make_sampler(0), make_sampler(1), validation_batch_count=4)
    diffusion.fit_statistics(objective.training_sampler)
    with torch.no_grad():
        initial_score = objective.compute_validation_score(diffusion)
    schedule = replace(
        diffusion.schedule, learning_rate=4e-3, warmup_updates=1, max_updates=40, validation_count=1
    )
    _, final_score = fit_network(diffusion.train(), objective, schedule, time_budget_s=1e9).scores[-1]
    assert final_score < 0.97 * initial_score


def test_the_paper_preset_has_the_published_widths_and_49_network_calls(
    make_untrained_model, make_moving_rain
):
    widths = {task: paper.PaperDiffusion(task).widths for task in ("correct", "downscale")}
    assert widths == {"correct": [32, 64, 128], "downscale": [128, 256, 256, 512]}
    model = make_untrained_model("downscale", "paper", widths=(8, 8), spread_mm=0.5)
    network_calls = []
    model.diffusion.network.register_forward_hook(lambda *_: network_calls.append(1))
    with pytest.warns(StormGenWarning, match="not conserved"):
        stormgen.downscale(make_rain(make_moving_rain(1, (3, 5)) + 1, cell_km=10), model=model)
    assert len(network_calls) == 49


def test_min_wet_fraction_rejects_drier_patches():
    radar_mm = np.zeros((10, 20, 20), np.float16)
    radar_mm[:, :4] = 9
    radar_mm[5] = 1
    sampler = PatchSampler([PairedBlock(radar_mm, None, 1.0)], "max")
    batch = sampler.sample_batch(
        np.random.default_rng(0), 8, (20, 20), factor=2, lag_hours=0, min_wet_fraction=0.5
    )
    assert (batch.target == 1).all()


def test_the_paper_preset_trains_saves_and_samples_from_the_command(
    satellite, radar, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(paper, "BATCH_SIZE", 1)
    monkeypatch.setattr(paper, "SAMPLER_STEP_COUNT", 2)
    monkeypatch.chdir(tmp_path)
    stormgen.write_rain(satellite, "satellite.nc")
    stormgen.write_rain(radar, "radar.nc")
    stormgen.write_rain(satellite[:1, :6, :7], "hour.nc")
    training_options = ("--preset", "paper", "--minutes", ONE_UPDATE_MINUTES, "--out", "model.safetensors")
    sampling_options = ("hour.nc", "--model", "model.safetensors", "--out", "out.nc")
    for training_command, sampling_command, expected_shape in [
        (("train-corrector", "satellite.nc", "--radar", "radar.nc"), ("correct", "--members", 1), (6, 7)),
        (("train-downscaler", "radar.nc"), ("downscale", "--factor", 2), (12, 14)),
    ]:
        assert cli(*training_command, *training_options, "--overwrite")[0] == 0
        assert cli(*sampling_command, *sampling_options, "--overwrite")[0] == 0
        output_mm = stormgen.open_rain("out.nc").values
        assert output_mm.shape == (1, 1, *expected_shape)
        assert (output_mm >= 0).all()
    exit_code, _, stderr = cli("correct", *sampling_options)
    assert exit_code == 1
    assert "holds a rain downscaler, not a rain corrector" in stderr
