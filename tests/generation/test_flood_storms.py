"""Large storms from the shipped model: anchoring, depths on a basin, variants and the extreme regime."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from helpers import make_rain
from scipy.ndimage import gaussian_filter, uniform_filter

import stormgen
from stormgen import StormGenError, generate
from stormgen.storms.schema import NoRates, get_rate_status

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
BASIN = shapely.box(-95.5, 29.8, -95.25, 30.0)  # About 540 km².
SHAPE = (64, 64)


@pytest.fixture(scope="module")
def model():
    return stormgen.load_model()


def make_stalled_storm(hours, centre=(20, 44), peak_mm=25):
    """Return an elongated core that stays at `centre` in light rain, with new showers in every hour."""
    y, x = np.indices(SHAPE)
    core_mm = peak_mm * np.exp(-(((y - centre[0]) / 6) ** 2 + ((x - centre[1]) / 11) ** 2) / 2) + 0.3
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((hours, *SHAPE)), (0, 1.5, 1.5))
    return (core_mm * np.exp(0.3 * noise / noise.std())).astype("f4")


def compute_core_depths(rain_mm):
    """Return the largest total over a square of 33 km for each storm (..., time, y, x)."""
    return uniform_filter(rain_mm.sum(-3), 11, axes=(-2, -1)).max((-2, -1))


def test_rain_that_the_history_shows_to_be_anchored_stays_anchored(model):
    history_mm = make_stalled_storm(6)
    depth_mm = 2 * float(history_mm.mean((1, 2)).sum())
    storms = generate(make_rain(history_mm), hours=12, members=6, depth_mm=depth_mm, model=model)
    late_total_mm = storms.values[:, 6:].sum((0, 1))
    assert np.corrcoef(late_total_mm.ravel(), history_mm.sum(0).ravel())[0, 1] > 0.4
    assert np.median(compute_core_depths(storms.values)) > 2.5 * depth_mm


def test_heavy_history_is_not_forgotten_within_hours(model):
    storms = generate(make_rain(make_stalled_storm(6, peak_mm=60)), hours=18, members=6, model=model)
    assert np.median(storms.values[:, 12:].mean((1, 2, 3))) > 0.7


def test_extreme_regime_scales_with_the_history(model):
    light, heavy = (
        generate(make_rain(gain * make_stalled_storm(6)), hours=6, members=8, extreme=True, model=model)
        for gain in (0.02, 2)
    )
    assert heavy["depth_mm"].median() > 1.5 * light["depth_mm"].median() > 3


def test_depth_gives_a_concentrated_storm_at_any_intensity(model):
    storms = generate(shape=SHAPE, hours=6, members=4, depth_mm=150, model=model).values
    assert np.median(storms.std((2, 3)) / storms.mean((2, 3))) > 0.5


def test_basin_depth_is_met_by_storms_with_different_centres(model):
    storms = generate(basin=BASIN, basin_depth_mm=250, hours=12, members=6, shape=(96, 96), model=model)
    assert storms.shape == (6, 12, 96, 96)
    np.testing.assert_allclose(stormgen.basin_rain(storms, BASIN).sum("time"), 250, rtol=0.01)
    totals_mm = storms.values.sum(1)
    assert len({total_mm.argmax() for total_mm in totals_mm}) > 3
    assert (totals_mm.mean((1, 2)) < 0.6 * 250).all()
    assert storms.max() < 250
    assert (storms["asked_basin_depth_mm"] == 250).all()
    assert get_rate_status(storms) is NoRates.STRESS_TEST


def test_basin_depth_is_met_when_every_draw_exceeds_the_peak_limit(model, monkeypatch):
    monkeypatch.setattr("stormgen.generation.cascade.basin_storms.MAX_PLAUSIBLE_PEAK_MM_H", 70.0)
    monkeypatch.setattr("stormgen.generation.cascade.basin_storms.MAX_PEAK_TO_TYPICAL", 0.0)
    storms = generate(basin=BASIN, basin_depth_mm=250, hours=12, members=2, shape=SHAPE, model=model)
    np.testing.assert_allclose(stormgen.basin_rain(storms, BASIN).sum("time"), 250, rtol=0.01)
    assert storms.max() <= 70.001


def test_basin_depth_is_met_on_the_grid_of_a_history(model):
    rain = make_rain(make_stalled_storm(6))
    longitude, latitude = stormgen.Grid.from_rain(rain).centre
    basin = shapely.Point(longitude, latitude).buffer(0.1)
    storms = generate(rain, basin=basin, basin_depth_mm=120, hours=30, members=1, model=model)
    np.testing.assert_array_equal(storms["x"], rain["x"])
    np.testing.assert_allclose(stormgen.basin_rain(storms, basin).sum("time"), 120, rtol=0.01)


def test_variants_keep_the_size_of_their_parent_and_have_new_detail(model):
    rain = make_rain(make_stalled_storm(18))
    variants = generate(rain, at=rain["time"].values[5], hours=12, variants=True, members=12, model=model)
    parent_mm = rain.values[6:]
    ratios = compute_core_depths(variants.values) / compute_core_depths(parent_mm)
    assert np.median(ratios) == pytest.approx(1, abs=0.2)
    assert ratios.std() > 0.06
    parent_detail, detail = (
        (fields_mm - gaussian_filter(fields_mm, (0, 2, 2))).ravel()
        for fields_mm in (parent_mm, variants.values[0])
    )
    assert np.corrcoef(parent_detail, detail)[0, 1] < 0.5
    assert variants["time"][0] == rain["time"][6]
    assert get_rate_status(variants) is NoRates.STRESS_TEST


def test_gap_in_a_parent_storm_is_not_dry_in_its_variants(model):
    rain_mm = make_stalled_storm(18)
    rain_mm[11] = np.nan
    rain = make_rain(rain_mm)
    with pytest.warns(stormgen.StormGenWarning, match="8% of the observed storm is missing"):
        variants = generate(rain, at=rain["time"].values[5], hours=12, variants=True, members=2, model=model)
    assert variants.mean(("y", "x")).min() > 0.5 * np.nanmean(rain_mm)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"basin": BASIN}, "both `basin` and `basin_depth_mm`"),
        ({"basin": BASIN, "basin_depth_mm": 100, "depth_mm": 5}, "Omit either it or depth_mm=5"),
        ({"basin": BASIN, "basin_depth_mm": 9000}, "expected 1 to 2449 mm"),
        ({"basin": BASIN, "basin_depth_mm": np.nan}, "expected 1 to"),
        ({"variants": True}, "varies an observed storm"),
        ({"variants": True, "extreme": True}, "Omit either it or `variants`"),
    ],
)
def test_invalid_requests_are_refused(model, options, reason):
    with pytest.raises(StormGenError, match=reason):
        generate(model=model, **options)


@pytest.mark.parametrize(("gain", "hours", "reason"), [(1, 24, "the record has 6"), (0, 6, "No rain fell")])
def test_variants_need_an_observed_storm(model, gain, hours, reason):
    rain = make_rain(gain * make_stalled_storm(12))
    with pytest.raises(StormGenError, match=reason):
        generate(rain, at=rain["time"].values[5], hours=hours, variants=True, model=model)


def test_peaks_of_members_spread_over_the_tolerance(model):
    peaks_mm_h = generate(shape=(40, 40), hours=6, members=12, depth_mm=8, peak_mm_h=30, model=model)[
        "peak_mm_h"
    ]
    assert ((peaks_mm_h >= 24) & (peaks_mm_h <= 30)).all()
    assert peaks_mm_h.std() > 0.7


def test_one_seed_gives_independent_members_for_different_histories(model):
    depths_mm = [
        generate(make_rain(gain * make_stalled_storm(6)[:, :16, :16]), hours=12, members=24, model=model)[
            "depth_mm"
        ]
        for gain in (1, 1.2)
    ]
    assert abs(np.corrcoef(np.sqrt(depths_mm))[0, 1]) < 0.6


def test_only_large_storms_are_delegated_and_only_by_the_shipped_lineage(model, tmp_path):
    options = {"shape": (16, 16), "hours": 2, "members": 1}
    assert generate(depth_mm=1, model=model, **options).attrs["preset"] == "fast"
    model.save(tmp_path / "copy.safetensors")
    assert generate(depth_mm=80, model=tmp_path / "copy.safetensors", **options).attrs["preset"] == "cascade"
    independent_model = replace(model, delegates_large_storms=False)
    assert generate(depth_mm=80, model=independent_model, **options).attrs["preset"] == "fast"
    with pytest.raises(StormGenError, match="needs a model of large storms"):
        generate(basin=BASIN, basin_depth_mm=100, model=independent_model)
