"""Screening for radar artefacts: injected artefacts are found exactly, and rain is left alone."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_rain
from scipy.ndimage import gaussian_filter

from stormgen import StormGenError, build_catalog, open_rain, summarize, write_rain
from stormgen.cli import main
from stormgen.rainfall import mask_artefacts

SHAPE = (60, 76)
ROWS, COLUMNS = np.indices(SHAPE)


def create_showers(seed, step_count=3, peak_mm=12):
    """Return smooth, skewed rain that wets about half of the grid."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(step_count, *SHAPE)), (0.7, 3, 3))
    return (peak_mm * (noise.clip(0) / noise.max()) ** 2).astype(np.float32)


def find_artefacts(depths_mm, cell_km=4, step_hours=1, **options):
    rain = make_rain(depths_mm, cell_km=cell_km, step_hours=step_hours)
    return summarize(rain, **options).artefacts


def get_removed_mask(artefacts):
    return np.isnan(artefacts.remove().values) & ~np.isnan(artefacts.rain.values)


@pytest.mark.parametrize("seed", range(12))
def test_ring_or_disc_is_removed_with_no_distant_rain(seed):
    rng = np.random.default_rng(seed)
    distances = np.hypot(ROWS - rng.uniform(0, 59), COLUMNS - rng.uniform(20, 55))
    radius = rng.uniform(9, 20)
    is_false = (distances <= radius) & (distances > radius - [1.5, 3, 99][seed % 3])
    depths_mm = create_showers(seed)
    depths_mm[1] += is_false * rng.uniform(60, 320) * rng.uniform(0.9, 1.1, SHAPE)
    artefacts = find_artefacts(depths_mm, cell_km=[4, 2.5][seed % 2])
    assert artefacts.table["kind"].tolist() == ["ring"]
    is_removed = get_removed_mask(artefacts)
    assert is_removed[1][is_false].all()
    assert is_removed.sum() == is_removed[1][distances <= radius + 3].sum()


@pytest.mark.parametrize("seed", range(8))
def test_spoke_is_removed_at_any_azimuth(seed):
    rng = np.random.default_rng(seed)
    offsets = (COLUMNS - 37.7 + 1j * (ROWS - 30.2)) * np.exp(1j * rng.uniform(0, 2 * np.pi))
    is_false = (offsets.real > 0) & (offsets.real < 28) & (abs(offsets.imag) < [0.6, 1][seed % 2])
    depths_mm = create_showers(seed)
    depths_mm[1] += 70 * is_false
    artefacts = find_artefacts(depths_mm)
    assert artefacts.table["kind"].tolist() == ["spoke"]
    np.testing.assert_array_equal(get_removed_mask(artefacts)[1], is_false)


@pytest.mark.parametrize(("cell_km", "step_hours"), [(1, 1), (4, 1), (11, 1), (4, 24)])
def test_spikes_are_estimated_from_their_neighbours(cell_km, step_hours):
    depths_mm = np.full((3, *SHAPE), 2, np.float32)
    depths_mm[1, 0, 5] = depths_mm[1, 20:22, 30:32] = 120 * step_hours**0.5
    depths_mm[1, 1, 5] = np.nan
    artefacts = find_artefacts(depths_mm, cell_km, step_hours)
    assert sorted(artefacts.table["cell_count"]) == [1, 4]
    np.testing.assert_array_equal(artefacts.remove(interpolate=True), depths_mm.clip(max=2))
    assert depths_mm[1, 0, 5] > 100


def test_extreme_core_is_false_only_without_rain_before_and_after():
    distances = np.hypot(ROWS - 30, COLUMNS - 30)
    for cell_km, radius_cells in (1, 4), (4, 3):
        core_mm = 200 * np.exp(-((distances / radius_cells) ** 2))
        artefacts = find_artefacts([0 * core_mm, core_mm, 0 * core_mm], cell_km)
        assert np.nanmax(artefacts.remove()) < 10
        assert not find_artefacts([0.1 * core_mm, core_mm, 0.4 * core_mm], cell_km)


def test_depth_beyond_the_world_record_is_removed_however_wide():
    depths_mm = create_showers(0)
    depths_mm[1, 10:50, 10:50] = 999
    np.testing.assert_array_equal(get_removed_mask(find_artefacts(depths_mm)), depths_mm == 999)


@pytest.mark.parametrize("cell_km", [1, 4, 12])
def test_extreme_rain_is_not_touched(cell_km):
    assert not find_artefacts(create_showers(cell_km, 40, peak_mm=220), cell_km)
    distances = np.hypot(ROWS - 29.6, COLUMNS - 35.3) / np.array([8, 12, 25])[:, None, None]
    for profile in np.exp(-3 * distances**2), (1 - distances**2).clip(0), (1 - distances).clip(0):
        assert not find_artefacts(140 * profile, cell_km)
    band_mm = 60 * np.exp(-(((ROWS - 0.3 * COLUMNS - 15) / max(1.3, 3 / cell_km)) ** 2))
    assert not find_artefacts([band_mm], cell_km)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (4, 6), (15, 12)])
def test_isolated_showers_that_fall_anywhere_are_not_clutter(shape):
    rng = np.random.default_rng(0)
    depths_mm = rng.uniform(5, 40, (3000, *shape)) * (rng.random((3000, *shape)) < 0.02)
    assert not find_artefacts(depths_mm)
    # A job that reads one cell still compares it with the cells around it.
    screened_rain, count_removed = mask_artefacts(make_rain(depths_mm))
    assert not np.isnan(screened_rain[:, 0, 0]).any()
    assert count_removed() == 0


def create_clutter_record():
    depths_mm = create_showers(1, 60, peak_mm=3)
    depths_mm[::5, 20, 30] = 20
    depths_mm[7, 40, 50] = 300
    return make_rain(depths_mm, cell_km=4)


def test_each_listed_artefact_is_restored_by_its_own_value():
    rain = create_clutter_record()
    table = summarize(rain).artefacts.table
    assert table[["kind", "step_count"]].values.tolist() == [["spike", 1], ["clutter", 12]]
    assert summarize(rain, restore=[table["restore"][0]]).artefacts.table["kind"].tolist() == ["clutter"]
    assert summarize(rain, restore=[table["restore"][1]]).artefacts.table["kind"].tolist() == ["spike"]
    assert not summarize(rain, restore=["ALL"]).artefacts
    for entry, problem in ("1999-01-01", "no hour"), ("ring", "not a date"), ("30,-9", "outside the grid"):
        with pytest.raises(StormGenError, match=f"restore=.*{problem}"):
            summarize(rain, restore=[entry])


def test_small_window_is_judged_with_its_surroundings():
    depths_mm = create_showers(0)
    depths_mm[1] += 90 * (np.hypot(ROWS - 30, COLUMNS - 30) < 10)
    screened_rain, count_removed = mask_artefacts(make_rain(depths_mm, cell_km=4))
    assert np.isnan(screened_rain[:, 31, 29].values).tolist() == [False, True, False]
    assert count_removed() == 1


def test_catalog_omits_recurring_clutter(tmp_path):
    catalog = build_catalog(create_clutter_record(), tmp_path / "catalog", cell_km=4, tile=32)
    assert np.nanmax(catalog.fields(0, 60)) <= 3
    assert pd.read_csv(tmp_path / "catalog/artefacts.csv")["kind"].tolist() == ["spike", "clutter"]


def test_info_lists_and_maps_artefacts(tmp_path, capsys):
    write_rain(create_clutter_record(), tmp_path / "rain.nc")
    arguments = ["info", str(tmp_path / "rain.nc"), "--artefacts-out", str(tmp_path / "list.csv")]
    main([*arguments, "--artefacts-out", str(tmp_path / "maps.pdf")])
    assert "1 spike, 1 clutter cell" in capsys.readouterr().out
    assert (tmp_path / "maps.pdf").read_bytes().startswith(b"%PDF")
    main([*arguments, "--restore", pd.read_csv(tmp_path / "list.csv")["restore"][1]])
    assert pd.read_csv(tmp_path / "list.csv")["kind"].tolist() == ["spike"]


def test_real_artefacts_are_found_and_harvey_is_not_touched(shared):
    paths = sorted((shared / "germany_2019").glob("*.nc"))
    for day_index, expected_mm in (5, [154]), (56, [216]):  # The first day also has a real 122 mm.
        table = summarize(open_rain(paths[day_index])[14:21]).artefacts.table
        assert table["depth_mm"].round().tolist() == expected_mm
    assert not summarize(open_rain(shared / "harvey_2017/mrms_4km")[124:131]).artefacts
