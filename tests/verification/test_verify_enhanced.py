"""Verification of corrected and downscaled rain, on synthetic rain with known scores."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_rain
from scipy import ndimage
from skimage.metrics import structural_similarity

import stormgen
from stormgen import StormGenError
from stormgen.verification import enhanced_scoring
from stormgen.verification.tile_statistics import compute_block_means, compute_ssim

FACTOR = 4


def make_showers(seed=0, hours=48, shape=(40, 56)):
    noise = np.random.default_rng(seed).standard_normal((hours, *shape))
    field = ndimage.gaussian_filter(noise, (1, 1.5, 1.5), mode="wrap")
    return (np.exp(field / field.std()) - 1).clip(0).astype("float32")


def make_fine(values, **options):
    return make_rain(values, cell_km=1, **options)


def make_coarse(fine_values, **options):
    return make_rain(compute_block_means(fine_values, FACTOR), cell_km=FACTOR, **options)


def get_estimates(result):
    return result.tables["summary"].set_index(["set", "measure"]).estimate


def compute_estimates(*arguments, **options):
    return get_estimates(stormgen.verify(*arguments, **options))


def test_ssim_matches_scikit_image():
    first = make_showers(1, 3)
    second = 0.5 * first + make_showers(2, 3)
    data_ranges = second.max((1, 2))
    expected = [
        structural_similarity(first[hour], second[hour], data_range=data_ranges[hour]) for hour in range(3)
    ]
    ssim = compute_ssim(first, second, np.ones(first.shape, bool), data_ranges)
    assert ssim.reshape(3, -1).mean(1) == pytest.approx(expected, abs=1e-4)


def test_tiled_scores_equal_those_of_the_whole_arrays(monkeypatch):
    radar = make_showers()
    members = np.stack([0.7 * radar + 0.6 * make_showers(seed) for seed in (1, 2, 3)])
    radar[5, :9] = np.nan
    members[1, 30, :, 50:] = np.nan
    monkeypatch.setattr(enhanced_scoring, "MAX_TILE_CELLS", 24)
    estimates = compute_estimates(make_fine(members, downscaler="test"), make_fine(radar))["storms"]

    is_valid = np.isfinite(radar + members.sum(0))
    member_mm = members[:, is_valid]
    radar_mm = radar[is_valid]
    errors_mm = member_mm - radar_mm
    fair_spread = abs(member_mm[:, None] - member_mm).sum((0, 1)).mean() / (2 * 3 * 2)
    correlation = np.corrcoef(member_mm.ravel(), np.tile(radar_mm, 3))[0, 1]
    p999_ratio = np.quantile(member_mm, 0.999) / np.quantile(radar_mm, 0.999)
    assert estimates["rmse"] == pytest.approx(np.sqrt(np.mean(errors_mm**2)), rel=1e-4)
    assert estimates["mae"] == pytest.approx(abs(errors_mm).mean(), rel=1e-4)
    assert estimates["crps"] == pytest.approx(abs(errors_mm).mean() - fair_spread, rel=1e-4)
    assert estimates["correlation"] == pytest.approx(correlation, rel=1e-4)
    assert estimates["volume_ratio"] == pytest.approx(member_mm.mean() / radar_mm.mean(), rel=1e-4)
    assert estimates["p999_ratio"] == pytest.approx(p999_ratio, rel=0.01)

    member_totals = members.reshape(3, 2, 24, -1).sum(2)
    radar_totals = radar.reshape(2, 24, -1).sum(1)
    is_complete = np.isfinite(radar_totals + member_totals.sum(0))
    expected = np.quantile(member_totals[:, is_complete], 0.999) / np.quantile(
        radar_totals[is_complete], 0.999
    )
    assert estimates["p999_24h_ratio"] == pytest.approx(expected, rel=0.03)


def test_radar_scores_perfectly_and_block_artefacts_are_detected():
    radar = make_showers()
    sets = {"same": make_fine(radar), "double": make_fine(2 * radar)}
    estimates = compute_estimates(sets, make_fine(radar), given=make_coarse(radar))
    for measure in ("ssim", "correlation", "power_2_4_ratio", "p999_24h_ratio", "correlation_ratio"):
        assert estimates["same", measure] == pytest.approx(1, rel=1e-4)
    assert estimates["same", "water_error"] < 1e-5
    assert estimates["raw", "water_error"] < 1e-5
    assert estimates["double", "water_error"] == pytest.approx(1, rel=1e-4)
    assert estimates["double", "power_4_10_ratio"] == pytest.approx(2, rel=1e-4)
    assert estimates["same", "edge_step"] == pytest.approx(1, abs=0.03)
    pair_count = 39 * 56 + 55 * 40
    edge_pair_count = 9 * 56 + 13 * 40
    assert estimates["raw", "edge_step"] == pytest.approx(pair_count / edge_pair_count, rel=1e-4)
    assert estimates["bicubic", "power_2_4_ratio"] < 0.5


@pytest.mark.parametrize(("wavelength_cells", "band", "other_band"), [(3, "2_4", "4_10"), (7, "4_10", "2_4")])
def test_sine_wave_adds_power_only_to_its_band(wavelength_cells, band, other_band):
    root_rain = 2 + 0.1 * np.random.default_rng(0).standard_normal((6, 40, 56))
    wave = 0.2 * np.sin(2 * np.pi * np.arange(56) / wavelength_cells)
    downscaled = make_fine((root_rain + wave) ** 2, downscaler="test")
    estimates = compute_estimates(downscaled, make_fine(root_rain**2))["storms"]
    assert estimates[f"power_{band}_ratio"] > 3
    assert estimates[f"power_{other_band}_ratio"] == pytest.approx(1, abs=0.1)


def test_ranks_and_spread_distinguish_calibrated_from_underdispersed_ensembles():
    rain = np.random.default_rng(0).gamma(1, 1, (5, 240, 12, 16))
    sets = {"calibrated": make_fine(rain[1:], corrector="test"), "narrow": make_fine(0.7 + 0.3 * rain[1:])}
    result = stormgen.verify(sets, make_fine(rain[0]))
    ranks = result.tables["ranks"].query("period == 'hours'").groupby("set").estimate
    assert ranks.get_group("calibrated").to_numpy() == pytest.approx(0.1, abs=0.005)
    assert ranks.get_group("narrow").iloc[0] > 0.2
    spread = result.tables["summary"].query("measure == 'spread_ratio'").set_index("set")
    assert spread.lower["calibrated"] < spread.estimate["calibrated"] < spread.upper["calibrated"]
    assert spread.estimate["calibrated"] == pytest.approx(1, abs=0.02)
    assert spread.upper["narrow"] < 0.5
    assert result.clusters == 5


def test_records_are_aligned_and_baselines_are_not_fitted_on_scored_hours():
    radar = make_showers(hours=72)
    coarse = make_coarse(radar) / 2
    downscaled = make_fine(radar, downscaler="test")[48:, 3:, 6:50]
    result = stormgen.verify(downscaled, make_fine(radar, start="2020-06-01T00:50"), given=coarse)
    estimates = get_estimates(result)
    assert "36 rows × 40 columns" in result.notes[0]
    assert "fitted on 48 hours" in " ".join(result.notes)
    assert estimates["storms", "rmse"] < 1e-4
    assert estimates["raw", "volume_ratio"] == pytest.approx(0.5, rel=1e-3)
    regression_ratio = estimates["regression", "volume_ratio"]
    assert regression_ratio == pytest.approx(1, abs=0.1)  # Clipping at zero adds a little volume.

    radar[48:] *= 3
    estimates = compute_estimates(downscaled, make_fine(radar), given=coarse)
    assert estimates["regression", "volume_ratio"] == pytest.approx(regression_ratio / 3, rel=1e-3)


def test_coarser_radar_is_scored_on_its_own_cells():
    radar = make_showers()
    result = stormgen.verify(make_fine(radar, downscaler="test"), make_coarse(radar))
    assert "10 rows × 14 columns" in result.notes[0]
    assert get_estimates(result)["storms", "rmse"] < 1e-4


def test_conservation_is_measured_against_the_corresponding_coarse_member():
    members = np.stack([make_showers(1, 6), make_showers(2, 6)])
    sets = {"ordered": make_fine(members), "reversed": make_fine(members[::-1])}
    estimates = compute_estimates(sets, make_fine(make_showers(0, 6)), given=make_coarse(members))
    assert estimates["ordered", "water_error"] < 1e-5
    assert estimates["reversed", "water_error"] > 1


@pytest.mark.parametrize("has_rain", [True, False])
def test_command_writes_tables_figures_and_a_report(cli, tmp_path, has_rain):
    radar = make_showers(hours=30)
    if not has_rain:
        radar[:] = 0
    radar[3] = np.nan
    radar[:, :4, :4] = np.nan
    enhanced = make_fine(np.stack([radar, np.roll(radar, 1, -1)]), corrector="test", downscaler="test")
    for name, rain in {"enhanced": enhanced, "radar": make_fine(radar), "given": make_coarse(radar)}.items():
        stormgen.write_rain(rain, tmp_path / f"{name}.nc")
    output_directory = tmp_path / "check"
    options = ["--given", tmp_path / "given.nc"] if has_rain else []
    exit_code, _, stderr = cli(
        "verify",
        tmp_path / "enhanced.nc",
        "--against",
        tmp_path / "radar.nc",
        *options,
        "-o",
        output_directory,
    )

    assert exit_code == 0, stderr
    page = (output_directory / "report.html").read_text("utf-8")
    summary = pd.read_csv(output_directory / "summary.csv")
    assert "SSIM" in page
    assert "Spread ÷ error" in page
    if has_rain:
        assert set(summary["set"]) == {"enhanced", "raw", "linear", "bicubic", "warping", "observed"}
        figure_names = {path.stem for path in output_directory.glob("*.png")}
        assert figure_names == {"maps", "totals", "errors", "spectra", "extremes", "ranks"}
    else:
        assert "there is no rain" in page
        assert "need the input rain" in page


def test_incomparable_inputs_are_rejected(tmp_path):
    values = make_showers(hours=6)
    radar = make_fine(values)
    downscaled = make_fine(values, downscaler="test")
    for message, against, options in [
        ("do not share", make_fine(values, start="2021-01-01"), {}),
        ("do not share", radar.assign_coords(x=radar.x + 1e6), {}),
        ("storms and `given` do not share", radar, {"given": make_coarse(values, start="2020-06-01T01:30")}),
        ("No cell has data", make_fine(values * np.nan), {}),
        ("hourly", radar, {"given": make_coarse(values, step_hours=3)}),
        ("`training` is for storm sets", radar, {"training": radar}),
        ("RainFARM needs", radar, {"rainfarm": True}),
    ]:
        with pytest.raises(StormGenError, match=message):
            stormgen.verify(downscaled, against, out=tmp_path / "check", **options)
    with pytest.raises(StormGenError, match="name of a baseline"):
        stormgen.verify({"raw": downscaled}, radar, given=make_coarse(values))
    assert not list(tmp_path.iterdir())
