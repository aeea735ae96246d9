"""Correction of satellite rain."""

import numpy as np
import pytest
import torch
from helpers import make_rain

import stormgen
from stormgen.satellite import tiles
from stormgen.satellite.field_operations import redistribute_depths


def test_redistribution_conserves_the_total_at_edges_and_gaps():
    rng = torch.Generator().manual_seed(0)
    is_valid = torch.rand(3, 1, 11, 29, generator=rng) > 0.3
    depths_mm = is_valid * (torch.rand(is_valid.shape, generator=rng) ** 8 + 1e-3)
    weights = is_valid * (torch.rand(is_valid.shape, generator=rng) ** 8 + 1e-3)
    redistributed_mm = redistribute_depths(depths_mm, weights, 4.0)
    assert redistributed_mm.sum((2, 3)).numpy() == pytest.approx(depths_mm.sum((2, 3)).numpy(), rel=1e-4)
    assert not redistributed_mm[~is_valid].any()


@pytest.mark.parametrize("depth_scale", [0.02, 1, 20])
def test_the_shipped_model_preserves_volume_in_any_climate(make_moving_rain, depth_scale):
    satellite_mm = depth_scale * make_moving_rain(10, (24, 30))
    satellite_mm[4] = np.nan
    satellite_mm[:, :5, :9] = np.nan
    corrected_mm = stormgen.correct(make_rain(satellite_mm, cell_km=10), members=64).values
    assert np.array_equal(np.isnan(corrected_mm), np.broadcast_to(np.isnan(satellite_mm), corrected_mm.shape))
    assert not (corrected_mm < 0).any()
    volume_ratios = np.nansum(corrected_mm, (1, 2, 3)) / np.nansum(satellite_mm)
    assert volume_ratios.std() > 0.02
    standard_error = volume_ratios.std() / 8
    assert abs(volume_ratios.mean() - 1) < 3 * standard_error


def test_errors_are_autocorrelated_and_members_have_no_spikes(make_moving_rain):
    satellite_mm = 3 * make_moving_rain(24, (40, 48), speed_cells_h=0, sigma_cells=4)
    corrected_mm = stormgen.correct(make_rain(satellite_mm, cell_km=10), members=4).values
    errors = np.sqrt(corrected_mm) - np.sqrt(corrected_mm).mean(0)
    assert np.corrcoef(errors[:, 1:].ravel(), errors[:, :-1].ravel())[0, 1] > 0.3
    assert corrected_mm.max() < 80 + 1.5 * satellite_mm.max()


@pytest.mark.parametrize("depth_scale", [0.5, 5])
def test_the_shipped_model_stays_close_to_the_satellite_extremes(make_moving_rain, depth_scale):
    satellite_mm = depth_scale * make_moving_rain(48, (40, 56), sigma_cells=3)
    model = stormgen.load_enhancer("correct")

    def compute_extreme_depth(depths_mm, duration_hours):
        return np.quantile(depths_mm.reshape(-1, duration_hours, 40, 56).sum(1), 0.999)

    def compute_extreme_ratios():
        corrected_mm = stormgen.correct(make_rain(satellite_mm, cell_km=10), members=2, model=model).values
        return np.array(
            [
                compute_extreme_depth(corrected_mm, hours) / compute_extreme_depth(satellite_mm, hours)
                for hours in (1, 24)
            ]
        )

    limited_ratios = compute_extreme_ratios()
    assert ((limited_ratios > 0.9) & (limited_ratios < 1.3)).all()
    model.diffusion.limit_extremes = False
    assert (compute_extreme_ratios() > 1.15 * limited_ratios).all()


def test_tiled_correction_matches_untiled(make_moving_rain, monkeypatch):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    rain = make_rain(make_moving_rain(2, (20, 500)), cell_km=10)
    expected_mm = stormgen.correct(rain, members=1).values
    monkeypatch.setattr(tiles, "MAX_TILE_SIDE_CELLS", 130)
    tiled_mm = stormgen.correct(rain, members=1).values
    assert tiled_mm.sum() == pytest.approx(expected_mm.sum(), rel=1e-3)
    np.testing.assert_allclose(tiled_mm[..., 60:-60], expected_mm[..., 60:-60], rtol=0.01, atol=0.01)


def test_no_rain_is_added_far_from_satellite_rain():
    satellite_mm = np.zeros((8, 20, 70))
    satellite_mm[2, 8:12, 3:7] = 5
    corrected_mm = stormgen.correct(make_rain(satellite_mm, cell_km=10), members=3).values
    assert corrected_mm[:, 1:4].any((2, 3)).all()
    assert not corrected_mm[:, [0, 4, 5, 6, 7]].any()
    assert not corrected_mm[..., 30:].any()


def test_downscaling_gives_one_member_per_corrected_member(make_moving_rain, cli, tmp_path):
    satellite_path = tmp_path / "satellite.nc"
    corrected_path = tmp_path / "corrected.nc"
    fine_path = tmp_path / "fine.nc"
    stormgen.write_rain(make_rain(make_moving_rain(5, (8, 9)), cell_km=10), satellite_path)
    assert cli("correct", satellite_path, "--members", 3, "--out", corrected_path)[0] == 0
    exit_code, stdout, _ = cli("downscale", corrected_path, "--factor", 4, "--out", fine_path)
    assert exit_code == 0
    assert "3 members of 5 hours" in stdout
    fine = stormgen.open_rain(fine_path)
    corrected = stormgen.open_rain(corrected_path)
    np.testing.assert_allclose(fine.coarsen(y=4, x=4).mean(), corrected, rtol=1e-3, atol=1e-9)
    assert {"corrector", "downscaler"} <= set(fine.attrs)


def test_an_input_is_never_replaced(make_moving_rain, cli, tmp_path):
    path = tmp_path / "satellite.nc"
    stormgen.write_rain(make_rain(make_moving_rain(2, (8, 9)), cell_km=10), path)
    original_bytes = path.read_bytes()
    for command in ("correct", "downscale"):
        exit_code, _, stderr = cli(command, path, "--out", path)
        assert exit_code == 1
        assert "would replace the input" in stderr
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize("gap_cells", [0, 8])
def test_cells_beside_edges_and_gaps_keep_their_depth(make_moving_rain, gap_cells):
    satellite_mm = 0.3 + make_moving_rain(120, (24, 32), speed_cells_h=3)
    padding = [(0, 0), (gap_cells, gap_cells), (gap_cells, gap_cells)]
    rain = make_rain(np.pad(satellite_mm, padding, constant_values=np.nan), cell_km=10)
    mean_mm = stormgen.correct(rain, members=2).values.mean((0, 1))
    mean_mm = mean_mm[np.isfinite(mean_mm)].reshape(24, 32)
    is_edge = np.pad(np.zeros((20, 28), bool), 2, constant_values=True)
    expected_ratio = satellite_mm[:, is_edge].mean() / satellite_mm.mean()
    assert mean_mm[is_edge].mean() / mean_mm.mean() == pytest.approx(expected_ratio, abs=0.05)
