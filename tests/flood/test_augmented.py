"""From a catalog through `augment` to `flood`: return periods match the record's, or are withheld."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from frequency_records import create_cell_basin, create_dry_record
from helpers import make_rain
from showers import make_shower_catalog

from stormgen import StormGenWarning, augment, basin_rain, flood_frequency, route_flood, select_storms
from stormgen.catalog import build_catalog
from stormgen.exporters import export
from stormgen.flood import FloodModel, SubBasin, explain_missing_return_periods
from stormgen.flood.results import write_selection
from stormgen.rainfall import Basin
from stormgen.readers import open_rain
from stormgen.storms.schema import Sampling, StormMethod, get_provenance


def create_impervious_model(row=2, column=2):
    """Return an impervious model, whose floods do not depend on antecedent rain."""
    polygon = create_cell_basin((row, column, 2, 2))
    basin = Basin(polygon.shapes, polygon.crs, ("a",))
    return FloodModel((SubBasin("a", 36, impervious=1, tc_h=2),), basin=basin, step_minutes=60)


def compute_curve(rain):
    return flood_frequency(route_flood(rain, create_impervious_model()), [2, 5])


def explain_rejection(storms):
    """Return the reason that `storms` give no return periods, as text, or None."""
    reason = explain_missing_return_periods(route_flood(storms, create_impervious_model()))
    return reason and str(reason)


def convert_to_release_0_3(storms):
    """Return `storms` as StormGen 0.3.0 wrote them, without the schema's attributes."""
    added_names = {"stormgen_provenance", "stormgen_rates", "reproduces_record", "pooled_tiles"}
    released = storms.copy()
    released.attrs = {name: value for name, value in storms.attrs.items() if name not in added_names}
    return released


def drop_tile_seasons(storms):
    """Return `storms` as `augment` wrote them before it named each tile's season."""
    return convert_to_release_0_3(storms).drop_vars(["tile_season", "tile_seasons", "in_season"])


def drop_tile_coordinates(storms):
    """Return `storms` as `augment` wrote them before it described each tile."""
    return drop_tile_seasons(storms).drop_vars(["tile", "tile_years", "tile_seasonal", "tile_rate_per_year"])


@pytest.fixture(scope="module")
def record():
    """Five years with a spatially uniform eight-hour storm every 20 days."""
    rain = create_dry_record(shape=(8, 9))
    rng = np.random.default_rng(0)
    start_indices = np.arange(100, len(rain) - 100, 480)
    storm_count = len(start_indices)
    depths_mm = rng.lognormal(1.5, 0.4, (storm_count, 1)) * rng.uniform(0.5, 1.5, (storm_count, 8))
    rain.values[start_indices[:, None] + np.arange(8)] = depths_mm[..., None, None]
    return rain


@pytest.fixture(scope="module")
def catalog(record, tmp_path_factory):
    return build_catalog(record, tmp_path_factory.mktemp("long") / "catalog", tile=8)


@pytest.fixture(scope="module")
def transposed(catalog, tmp_path_factory):
    return augment(catalog, 120, method="sst", out=tmp_path_factory.mktemp("set") / "storms.nc").load()


def test_transposed_storms_reproduce_the_record_curve(record, transposed):
    curve = compute_curve(transposed)
    np.testing.assert_allclose(curve.peak_m3s, compute_curve(record).peak_m3s, rtol=0.005)
    assert curve.observed_years[0] == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize("convert", [convert_to_release_0_3, drop_tile_seasons, drop_tile_coordinates])
def test_sets_from_earlier_releases_give_the_same_curve(transposed, convert):
    pd.testing.assert_frame_equal(compute_curve(convert(transposed)), compute_curve(transposed))


def test_floods_keep_the_provenance_of_their_rain(record, transposed):
    model = create_impervious_model()
    assert get_provenance(route_flood(transposed, model)) == get_provenance(transposed)
    assert get_provenance(route_flood(record, model)).method is StormMethod.OBSERVED


def test_generated_storms_have_no_return_periods_even_when_selected(transposed):
    generated = transposed.assign_coords(origin=("member", ["generated"] * 120))
    floods = route_flood(generated, create_impervious_model())
    assert "shown to reproduce the record" in str(explain_missing_return_periods(floods))
    assert select_storms(floods).rate_per_year.isna().all()


def test_storms_from_five_summers_reproduce_the_seasonal_record_curve(record, tmp_path):
    month = (record.time - np.timedelta64(1, "h")).dt.month
    summers = make_rain(record.where(month.isin(range(4, 10))).values, record.time.values[0])
    storms = augment(build_catalog(summers, tmp_path / "catalog", tile=8), 120, method="sst")
    curve = compute_curve(storms)
    expected = compute_curve(summers)
    np.testing.assert_allclose(curve.peak_m3s, expected.peak_m3s, rtol=0.005)
    assert curve.season[0] == expected.season[0] == "seasonal: 1 Apr to 30 Sep"
    assert curve.observed_years[0] == pytest.approx(5, abs=0.01)
    pd.testing.assert_frame_equal(compute_curve(convert_to_release_0_3(storms)), curve)

    listing = export(storms, tmp_path / "out", "csv", replace(create_impervious_model().basin, names=None))
    assert set(listing.return_period_of) == {"seasonal basin depth"}
    assert listing.rate_per_year.sum() == pytest.approx(storms.parent.to_series().nunique() / 5, 0.01)


def test_legacy_seasonal_set_is_rejected_and_a_dry_season_is_not_a_gap(transposed):
    storms = drop_tile_seasons(transposed)
    assert "months" in explain_rejection(storms.assign_coords(tile_seasonal=~storms.tile_seasonal))

    storms = drop_tile_coordinates(transposed)
    summers = storms.isel(member=storms.history_end.dt.month.isin(range(4, 10)).values)
    assert explain_rejection(summers) is None
    # The same five years of observed hours, spread over ten summers.
    delays = pd.to_timedelta(np.arange(len(summers)) % 2 * 1826, "D").to_numpy()
    assert "months" in explain_rejection(summers.assign_coords(history_end=summers.history_end + delays))


def test_storms_truncated_by_their_windows_are_rejected(catalog):
    storms = augment(catalog, 200, method="sst", hours=5)
    assert "more `hours`" in explain_rejection(storms)
    assert "more `hours`" in explain_rejection(convert_to_release_0_3(storms))


def test_legacy_rates_pooled_with_a_tile_that_has_no_storms_are_rejected(transposed):
    storms = drop_tile_coordinates(transposed)
    pooled = storms.assign_coords(rate_per_year=storms.rate_per_year.variable / 2)
    assert "other tiles" in explain_rejection(pooled)


def test_only_storms_on_the_basin_tile_are_routed(tmp_path):
    storms = augment(make_shower_catalog(tmp_path / "catalog"), 40, method="sst")
    east = storms.isel(member=storms.x_offset.values > 0)
    assert 0 < len(east) < 40
    with pytest.warns(StormGenWarning, match=f"{40 - len(east)} of 40 storms lie on other tiles"):
        floods = route_flood(storms, create_impervious_model(10, 40))
    window = {
        "y": slice(720_000 + 30_000, 720_000 + 36_000),
        "x": slice(*(30_000 + 3000 * np.array([40, 42]) - east.x_offset.values[0])),
    }
    np.testing.assert_array_equal(floods.member, east.member)
    np.testing.assert_allclose(floods.rain_mm, east.sel(window).sum("time").mean(["y", "x"]), atol=1e-3)
    assert floods.weight.sum() == pytest.approx(1)
    assert "five are needed" in str(explain_missing_return_periods(floods))


@pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
def test_multi_tile_set_gives_the_curve_of_the_basin_tile(record, tmp_path):
    # The eastern tile has half the rain, and is observed for three of the five years.
    depths_mm = np.concatenate([record.values, record.values[..., :8] / 2], 2)
    depths_mm[-2 * 8760 :, :, 8:] = np.nan
    catalog = build_catalog(make_rain(depths_mm, record.time.values[0]), tmp_path / "catalog", tile=8)
    storms = augment(catalog, 400, method="sst", out=tmp_path / "storms.nc").load()
    floods = route_flood(storms, create_impervious_model())
    expected_m3s = compute_curve(record).peak_m3s
    np.testing.assert_allclose(flood_frequency(floods, [2, 5]).peak_m3s, expected_m3s, rtol=0.005)
    eastern_floods = route_flood(storms, create_impervious_model(2, 12))
    assert "3 observed years" in str(explain_missing_return_periods(eastern_floods))

    write_selection(select_storms(floods, 40), storms, tmp_path)
    selected = open_rain(tmp_path / "selected.nc")
    assert get_provenance(selected) == replace(get_provenance(storms), sampling=Sampling.SELECTION)
    np.testing.assert_allclose(compute_curve(selected).peak_m3s, expected_m3s, rtol=0.05)
    pd.testing.assert_frame_equal(compute_curve(convert_to_release_0_3(selected)), compute_curve(selected))


def test_offsets_shift_a_whole_set():
    depths_mm = np.arange(12.0).reshape(1, 1, 3, 4)
    storms = make_rain(depths_mm).assign_coords(
        x_offset=("member", [30_000.0]), y_offset=("member", [9000.0])
    )
    basin_depth_mm = basin_rain(storms, create_cell_basin((4, 12, 1, 1))).item()
    assert basin_depth_mm == pytest.approx(depths_mm[0, 0, 1, 2], abs=0.01)
