"""Downscaling, and the noise, motion and clutter filters that it uses."""

import numpy as np
import pytest
import torch
from helpers import make_rain

import stormgen
from stormgen import StormGenError, StormGenWarning
from stormgen.rainfall import Grid, create_rain_array
from stormgen.satellite import correlated_noise, inference, tiles
from stormgen.satellite.clutter import dequantize_depths, remove_clutter
from stormgen.satellite.correlated_noise import CorrelatedNoise, NoiseLayer
from stormgen.satellite.field_operations import refine_field
from stormgen.satellite.motion_field import estimate_regional_motion

pytestmark = pytest.mark.filterwarnings("ignore:The result has")


@pytest.fixture
def untrained_downscaler(make_untrained_model):
    return make_untrained_model("downscale")


def compute_block_means(fine_mm, factor):
    *leading_shape, row_count, column_count = fine_mm.shape
    blocks = fine_mm.reshape(*leading_shape, row_count // factor, factor, column_count // factor, factor)
    return blocks.mean((-3, -1), float)


def compute_correlation(first_field, second_field):
    return np.corrcoef(first_field.ravel(), second_field.ravel())[0, 1]


@pytest.mark.parametrize("factor", range(2, 13))
def test_means_dry_cells_and_gaps_are_preserved_in_every_cell(untrained_downscaler, factor):
    rng = np.random.default_rng(factor)
    shape = (4, *rng.integers(1, 9, 2))
    coarse_mm = 10 ** rng.uniform(-5, 2.5, shape) * (rng.random(shape) < 0.7)
    coarse_mm[rng.random(shape) < 0.15] = np.nan
    coarse_mm[1] = 0
    rain = make_rain(coarse_mm, cell_km=10)
    fine = stormgen.downscale(rain, factor=factor, members=2, model=untrained_downscaler)
    replicated_mm = np.kron(coarse_mm, np.ones((factor, factor)))
    for member_mm in fine.values:
        np.testing.assert_allclose(compute_block_means(member_mm, factor), coarse_mm, rtol=1e-3)
        assert np.array_equal(np.isnan(member_mm), np.isnan(replicated_mm))
        assert not member_mm[replicated_mm == 0].any()
        assert not (member_mm < 0).any()
    np.testing.assert_allclose(Grid.from_rain(fine).bounds, Grid.from_rain(rain).bounds)


def test_a_geographic_grid_keeps_its_location_and_volume(untrained_downscaler, make_moving_rain):
    grid = Grid(30.05 + 0.1 * np.arange(9), -5.05 + 0.1 * np.arange(7), "EPSG:4326")
    rain = create_rain_array(make_moving_rain(2, (7, 9)), ["2020-01-01T01", "2020-01-01T02"], grid)
    fine = stormgen.downscale(rain, factor=4, model=untrained_downscaler)
    assert fine["x"].values[:2] == pytest.approx([30.0125, 30.0375])
    np.testing.assert_allclose(stormgen.regrid(fine, grid)[0], rain, rtol=1e-3, atol=1e-6)


def test_a_member_depends_only_on_the_seed_and_its_index(
    untrained_downscaler, make_moving_rain, tmp_path, monkeypatch
):
    rain = make_rain(make_moving_rain(30, (6, 8)), cell_km=10)
    options = {"factor": 3, "model": untrained_downscaler}
    three_members = stormgen.downscale(rain, members=3, seed=5, **options).values
    monkeypatch.setattr(inference, "MAX_CONCURRENT_CELLS", 1)
    two_members = stormgen.downscale(rain, members=2, seed=5, out=tmp_path / "é fine.zarr", **options).values
    assert np.array_equal(two_members, three_members[:2])
    assert not np.array_equal(three_members[0], three_members[1])
    assert not np.array_equal(three_members[0], stormgen.downscale(rain, seed=6, **options).values[0])


@pytest.mark.parametrize(("factor", "shape"), [(10, (22, 31)), (3, (7, 130)), (11, (38, 3))])
def test_tiling_leaves_no_seam(make_moving_rain, monkeypatch, factor, shape):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    coarse_mm = make_moving_rain(2, shape)
    coarse_mm[1, 5, 2] = np.nan
    rain = make_rain(coarse_mm, cell_km=10)
    untiled_mm = stormgen.downscale(rain, factor=factor).values
    monkeypatch.setattr(tiles, "MAX_TILE_SIDE_CELLS", 130)
    tiled_mm = stormgen.downscale(rain, factor=factor).values
    assert np.array_equal(np.isnan(tiled_mm), np.isnan(untiled_mm))
    np.testing.assert_allclose(compute_block_means(tiled_mm[0], factor), coarse_mm, rtol=1e-3)

    # The noise filter is periodic over a padded tile, so the two differ along the edges of the grid.
    rows, columns = (slice(30, -30) if size * factor > 130 else slice(None) for size in shape)
    differences_mm = np.abs(tiled_mm - untiled_mm)[..., rows, columns]
    mean_step_mm = np.nanmean(np.abs(np.diff(untiled_mm)))
    assert np.nanmean(differences_mm, (0, 1, 2)).max() < 0.1 * mean_step_mm
    assert np.nanmean(differences_mm, (0, 1, 3)).max() < 0.1 * mean_step_mm


def test_the_network_runs_only_on_wet_tiles(untrained_downscaler, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_TILE_SIDE_CELLS", 80)
    coarse_mm = np.zeros((1, 40, 56))
    coarse_mm[0, 0, 0] = 3
    output_shapes = []
    network = untrained_downscaler.diffusion.network
    network.register_forward_hook(lambda _module, _inputs, output: output_shapes.append(output.shape[2:]))
    fine = stormgen.downscale(make_rain(coarse_mm, cell_km=10), model=untrained_downscaler)
    assert output_shapes == [(120, 120)]
    np.testing.assert_allclose(compute_block_means(fine.values[0], 10), coarse_mm, rtol=1e-3)


def test_the_network_runs_only_on_wet_hours(untrained_downscaler):
    coarse_mm = np.zeros((50, 4, 5))
    coarse_mm[[7, 40], 2, 2] = 3
    batch_sizes = []
    network = untrained_downscaler.diffusion.network
    network.register_forward_hook(lambda _module, _inputs, output: batch_sizes.append(len(output)))
    stormgen.downscale(make_rain(coarse_mm, cell_km=10), model=untrained_downscaler)
    assert sum(batch_sizes) == 2


def test_absent_hours_remain_absent(untrained_downscaler, make_moving_rain, tmp_path):
    rain = make_rain(make_moving_rain(12, (5, 6)), cell_km=10)
    stormgen.write_rain(rain[0:4], tmp_path / "input/a.nc")
    stormgen.write_rain(rain[9:12], tmp_path / "input/b.nc")
    record = stormgen.open_rain(tmp_path / "input")
    fine = stormgen.downscale(record, model=untrained_downscaler, out=tmp_path / "fine.nc")
    assert np.isnan(fine.values[0]).all((1, 2)).tolist() == [False] * 4 + [True] * 5 + [False] * 3


def test_a_storm_set_keeps_its_weights_and_member_count(untrained_downscaler, make_moving_rain):
    storms = make_rain([make_moving_rain(3, (5, 6), seed=seed) for seed in range(2)], cell_km=3)
    storms = storms.assign_coords(weight=("member", [0.2, 0.8]), peak_mm_h=("member", [1, 2]))
    fine = stormgen.downscale(storms, factor=3, model=untrained_downscaler)
    assert fine["weight"].values.tolist() == [0.2, 0.8]
    assert "peak_mm_h" not in fine.coords
    np.testing.assert_allclose(compute_block_means(fine.values, 3), storms, rtol=1e-3)
    with pytest.raises(StormGenError, match="This is a storm set"):
        stormgen.correct(storms)
    with pytest.raises(StormGenError, match="Omit `members`"):
        stormgen.downscale(storms, factor=3, members=4, model=untrained_downscaler)


def test_invalid_requests_are_rejected(make_untrained_model):
    valid_rain = make_rain(np.ones((2, 3, 3)), cell_km=10)
    for rain, options, expected_message in [
        (valid_rain, {"factor": 13}, "2 to 12"),
        (valid_rain, {"factor": 2.5}, "2 to 12"),
        (valid_rain, {"members": 0}, "`members`"),
        (valid_rain, {"model": make_untrained_model("correct")}, "cannot downscale"),
        (make_rain(np.ones((2, 3, 3)), step_hours=24), {}, "needs hourly rain"),
        (make_rain(np.ones((1, 500, 501))), {}, "`bbox`"),
    ]:
        with pytest.raises(StormGenError, match=expected_message):
            stormgen.downscale(rain, **options)


@pytest.mark.filterwarnings("error")
def test_cells_finer_than_the_training_radar_give_a_warning(untrained_downscaler):
    with pytest.warns(StormGenWarning, match="0.3 km cells"):
        fine = stormgen.downscale(make_rain(np.ones((1, 3, 3))), model=untrained_downscaler)
    assert "untested" in fine.attrs["cautions"]


def test_noise_is_advected_with_the_rain_and_has_unit_variance(monkeypatch):
    monkeypatch.setattr(correlated_noise, "MAX_BAND_CELLS", 10_000)
    shape = (200, 240)
    velocity = torch.tensor([3.0, -11.0])[None, :, None, None]
    stationary_layers = [NoiseLayer(2.0, 0.5), NoiseLayer(4.0, 0.7)]
    noise = CorrelatedNoise([NoiseLayer(1.0, 0.8)], stationary_layers, shape, np.random.default_rng(0))

    def sample_next_hour():
        noise.advance_state(velocity)
        window_state = noise.extract_window(tiles.get_full_window(shape))
        return noise.filter_window(window_state, velocity.expand(1, 2, *shape))[0].numpy()

    earlier = sample_next_hour()
    later = sample_next_hour()
    assert later.std((1, 2)) == pytest.approx(1, abs=0.15)  # Bilinear interpolation removes some variance.
    assert compute_correlation(np.roll(earlier[0], (3, -11), (0, 1)), later[0]) == pytest.approx(
        0.8, abs=0.06
    )
    assert compute_correlation(earlier[1], later[1]) == pytest.approx(0.5, abs=0.06)
    assert compute_correlation(earlier[2], later[2]) == pytest.approx(0.7, abs=0.08)
    assert compute_correlation(earlier[2, 8:], earlier[2, :-8]) == pytest.approx(np.exp(-1), abs=0.08)
    along_track = compute_correlation(earlier[0], np.roll(earlier[0], (1, -4), (0, 1)))
    across_track = compute_correlation(earlier[0], np.roll(earlier[0], (4, 1), (0, 1)))
    assert along_track > 0.4
    assert across_track < 0.2


def test_filters_remove_clutter_and_quantization_but_not_showers():
    y, x = np.ogrid[:21, :30]
    shower_mm = torch.tensor(1 + 20 * np.exp(-((y - 10) ** 2 + (x - 8) ** 2) / 8)).float()[None, None]
    assert torch.equal(remove_clutter(shower_mm), shower_mm)

    cluttered_mm = shower_mm.clone()
    cluttered_mm[0, 0, [4, 10, 16], 24] = torch.tensor([0, 30, torch.nan])
    filtered_mm = remove_clutter(cluttered_mm)[0, 0, [4, 10, 16], 24]
    assert filtered_mm.tolist() == pytest.approx([0.7, 1.4, np.nan], nan_ok=True)

    ramp_mm = torch.tensor(1 + 0.03 * x + 0.02 * y).float()[None, None]
    quantized_mm = ramp_mm.round(decimals=1)
    assert (dequantize_depths(quantized_mm) - ramp_mm).std() < 0.4 * (quantized_mm - ramp_mm).std()


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(1, 3), (7, 4)])
def test_refinement_matches_pytorch_interpolation(mode, shape):
    coarse = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(coarse, (5 * shape[0], 5 * shape[1]), mode=mode)
    torch.testing.assert_close(refine_field(coarse, 5, mode), expected)


@pytest.mark.parametrize(
    ("depth_mm", "cell_km", "is_smoothed"), [(8, 5, True), (1, 5, False), (8, 15, False)]
)
def test_only_heavy_rain_on_fine_cells_is_smoothed(depth_mm, cell_km, is_smoothed):
    model = stormgen.load_enhancer("downscale")
    rain = make_rain(np.full((1, 6, 7), depth_mm), cell_km=cell_km)
    smoothed_mm = stormgen.downscale(rain, factor=5, model=model).values
    model.diffusion.smooths_heavy_rain = False
    unsmoothed_mm = stormgen.downscale(rain, factor=5, model=model).values
    roughness_ratio = np.diff(smoothed_mm, 2).std() / np.diff(unsmoothed_mm, 2).std()
    assert roughness_ratio < 0.9 if is_smoothed else roughness_ratio == 1


def test_each_region_has_its_own_velocity(make_moving_rain):
    regions = [make_moving_rain(9, (30, 30), speed_cells_h=speed) for speed in (2, -3)]
    motion = estimate_regional_motion(np.concatenate(regions, 1), cell_km=10)[4, :, :, 0]
    assert motion == pytest.approx(np.array([[0, 0], [20, -30], [1, 1]]), abs=3)
    assert not estimate_regional_motion(np.zeros((3, 30, 30)), 10).any()


def test_the_shipped_model_restores_held_out_radar(shared):
    radar = stormgen.open_rain(shared / "germany_2019").sel(time=slice("2019-07-20T12", "2019-07-21T05"))
    radar_mm = np.nan_to_num(radar[:, 350:550, 300:500].values)
    coarse_mm = compute_block_means(radar_mm, 10)
    fine_mm = stormgen.downscale(make_rain(coarse_mm, cell_km=10), members=2).values
    crps_mm = np.abs(fine_mm - radar_mm).mean() - np.abs(fine_mm[0] - fine_mm[1]).mean() / 2
    assert crps_mm < 0.6 * np.abs(np.kron(coarse_mm, np.ones((10, 10))) - radar_mm).mean()
    assert np.quantile(fine_mm, 0.999) == pytest.approx(np.quantile(radar_mm, 0.999), rel=0.15)
    steps = np.abs(np.diff(np.sqrt(fine_mm)))
    assert steps[..., 9::10].mean() < 1.25 * steps.mean()
