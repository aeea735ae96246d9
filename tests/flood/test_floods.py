"""Flood routing, frequency curves, storage sizing, storm selection and calibration."""

import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from stormgen import (
    StormGenError,
    StormGenWarning,
    calibrate_flood,
    final_curve,
    flood_frequency,
    route_flood,
    select_storms,
    storage_needed,
)
from stormgen.flood import FloodModel, Pond, SubBasin, build_peak_table, compute_pond_frequency
from stormgen.flood.fitting import fit_model
from stormgen.flood.frequency import compute_resolved_levels
from stormgen.flood.network import run_network
from stormgen.flood.results import write_selection
from stormgen.flood.simulation import PondOvertoppingWarning

SINGLE_BASIN = FloodModel((SubBasin("a", 20, tc_h=2),))
HOURLY_BASIN = replace(SINGLE_BASIN, step_minutes=60)
DAMMED_BASIN = replace(SINGLE_BASIN, ponds=(Pond.from_orifice("dam", 5e5, 30),))
IGNORE_OVERTOPPING = pytest.mark.filterwarnings("ignore::stormgen.flood.simulation.PondOvertoppingWarning")


def broadcast_labels(labels, member_count):
    return {name: ("member", np.broadcast_to(value, member_count)) for name, value in labels.items()}


def create_rain(depths_mm, observed_years=20, **labels):
    """Return hourly basin rain ([member,] time), with `labels` as member coordinates."""
    depths_mm = np.asarray(depths_mm, float)
    dims = ("member", "time")[-depths_mm.ndim :]
    coords = broadcast_labels(labels, len(depths_mm))
    coords["time"] = pd.date_range("2001-01-01T01:00", periods=depths_mm.shape[-1], freq="h")
    return xr.DataArray(depths_mm, coords, dims, attrs={"observed_years": observed_years})


def create_floods(peaks_m3s, observed_years=20, **labels):
    """Return a minimal result of `route_flood`, with `labels` as member coordinates."""
    coords = broadcast_labels(labels, len(peaks_m3s)) | {"member": np.arange(len(peaks_m3s))}
    variables = {"peak_m3s": ("member", np.asarray(peaks_m3s, float))}
    return xr.Dataset(variables, coords, {"observed_years": observed_years})


@pytest.fixture(scope="module")
def storm_set():
    rng = np.random.default_rng(1)
    depths_mm = rng.dirichlet(np.full(12, 0.4), 3000) * (15 + rng.exponential(22, (3000, 1)))
    return create_rain(depths_mm, rate_per_year=4 / 3000, parent=np.arange(3000) % 80)


@pytest.fixture(scope="module")
def dammed_floods(storm_set):
    with pytest.warns(PondOvertoppingWarning, match="is overtopped in"):
        return route_flood(storm_set, DAMMED_BASIN)


@pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
@pytest.mark.parametrize("seed", range(5))
def test_random_networks_conserve_volume(seed):
    rng = np.random.default_rng(seed)
    subbasins = [
        SubBasin(
            str(index),
            rng.uniform(0.1, 30),
            str(rng.integers(index)) if index else "",
            transform=("clark", "nrcs")[index % 2],
            recharge=1,
            baseflow_h=5,
            baseflow_m3s_km2=0.01,
            reach_x=rng.uniform(0, 0.45),
        )
        for index in range(6)
    ]
    ponds = [
        replace(Pond.from_orifice(str(index), 1e5, 5), at=str(index), local=index == 1, bypass_m3s=index)
        for index in range(3)
    ]
    model = FloodModel(tuple(subbasins), tuple(ponds))
    rain = create_rain(rng.exponential(8, (3, 10)))
    assert abs(route_flood(rain, model).balance_error).max() < 1e-6
    # With recharge = 1 all losses return as baseflow, so the outflow volume equals the rainfall volume.
    area_km2 = model.areas_km2.sum()
    flow_m3s = route_flood(rain, model, tail_h=200).flow_m3s
    outflow_m3 = (flow_m3s - 0.01 * area_km2).integrate("hour") * 3600
    assert outflow_m3.values == pytest.approx(rain.sum("time").values * 1000 * area_km2, 1e-3)


def test_steady_rain_on_an_impervious_basin_gives_the_rational_method_peak():
    floods = route_flood(create_rain([3.6] * 60), FloodModel((SubBasin("a", 20, impervious=1),)))
    assert floods.peak_m3s.item() == pytest.approx(20, 1e-5)


def test_fast_subbasins_are_flagged_and_slow_ponds_extend_the_simulation():
    ponds = Pond("one", [0, 1e7], [0, 100], existing=True), Pond("two", [0, 1e7], [0, 100])
    model = FloodModel((SubBasin("lot", 0.5),), ponds, step_minutes=15)
    with pytest.warns(StormGenWarning, match=r"\(lot\) respond"):
        floods = route_flood(create_rain([50, 50]), model)
    assert floods.peak_hour.item() == pytest.approx(1e5 / 3600, abs=3)
    assert floods.peak_m3s.item() == pytest.approx(floods.peak_without_m3s.item() / np.e, 0.1)


def test_floods_are_ranked_by_peak_flow_and_not_by_rainfall():
    rain = create_rain([[5] * 24, [90] + [0] * 23, [1] * 24], rate_per_year=[0.02, 0.005, 1])
    floods = route_flood(rain, SINGLE_BASIN)
    assert floods.rain_mm[0] > floods.rain_mm[1]
    assert floods.peak_m3s[0] < floods.peak_m3s[1]
    floods["rate_per_year"] = "member", [0.005, 0.01, 1]
    # Ranking by rainfall would give storm 1.
    assert flood_frequency(floods, [100]).peak_m3s.item() == floods.peak_m3s[0]


def test_return_levels_match_an_exponential_distribution():
    peaks_m3s = -50 * np.log((np.arange(30_000) + 0.5) / 30_000)
    table = flood_frequency(create_floods(peaks_m3s, rate_per_year=3 / 30_000), bounds=False)
    expected_m3s = 50 * np.log(3 / -np.log(1 - 1 / table.return_period_years))
    assert table.peak_m3s.values == pytest.approx(expected_m3s.values, 0.005)


def test_confidence_limits_depend_on_parents_and_not_on_their_children():
    peaks_m3s = np.random.default_rng(0).exponential(50, 60)
    parents = create_floods(peaks_m3s, rate_per_year=0.05, parent=np.arange(60))
    children = create_floods(peaks_m3s.repeat(10), rate_per_year=0.005, parent=np.arange(60).repeat(10))
    expected = flood_frequency(parents, [2, 5, 500])
    columns = ["peak_m3s", "lower_m3s", "upper_m3s", "parents"]
    np.testing.assert_allclose(flood_frequency(children, [2, 5])[columns], expected[columns][:2])
    assert (expected.lower_m3s < expected.peak_m3s)[:2].all()
    assert expected.loc[2, columns[:3]].isna().all()


@pytest.mark.parametrize(
    ("floods", "reason"),
    [
        (create_floods([1, 2], rate_per_year=1, stress_test=[False, True]), "stress tests"),
        (create_floods([1, 2], weight=0.5), "no annual occurrence rates"),
        (create_floods([1, 2], rate_per_year=np.nan), "no annual occurrence rates"),
        (create_floods([1, 2], 4, rate_per_year=1), "4 observed years"),
        (create_floods([1, np.nan], rate_per_year=1), "missing rain"),
    ],
)
def test_return_periods_require_rates_and_observed_years(floods, reason):
    with pytest.raises(StormGenError, match=reason):
        flood_frequency(floods)


def test_project_lowers_the_frequency_curve(dammed_floods):
    table = flood_frequency(dammed_floods)
    assert (table.peak_m3s < table.peak_without_m3s).all()
    pond_table = compute_pond_frequency(dammed_floods)
    assert pond_table.storage_m3.is_monotonic_increasing
    assert 0 < pond_table.spill_chance[0] < 1


@IGNORE_OVERTOPPING
def test_required_storage_is_the_minimum_that_meets_the_limit(storm_set, dammed_floods):
    storage = storage_needed(dammed_floods, 40, 50)
    assert 0 < storage.least_m3 < storage.orifice_m3

    def compute_peak(volume_m3):
        model = replace(SINGLE_BASIN, ponds=(Pond.from_orifice("p", volume_m3, 40),))
        return flood_frequency(route_flood(storm_set, model), [50], bounds=False).peak_m3s.item()

    assert compute_peak(storage.orifice_m3) <= 40.001 < compute_peak(0.97 * storage.orifice_m3)
    assert storage_needed(dammed_floods, 1e4).orifice_m3 == 0


def test_storage_is_sized_when_a_frequent_flood_is_just_below_the_limit():
    rain = create_rain(np.outer([40, 39, 38, 20], [1, 1, 0]), rate_per_year=[0.004, 0.004, 0.004, 1])
    floods = route_flood(rain, SINGLE_BASIN, tail_h=24)
    outflow_m3s = 1.001 * floods.peak_m3s[3].item()
    storage = storage_needed(floods, outflow_m3s, 100)
    expected = storage_needed(floods.isel(member=[2]), outflow_m3s)
    assert storage.orifice_m3 == pytest.approx(expected.orifice_m3, 0.005)
    assert storage.least_m3 == expected.least_m3
    assert storage_needed(floods.isel(member=[3, 0, 1, 2]), 1e4, 100).orifice_m3 == 0
    with pytest.raises(StormGenError, match="do not resolve 500 years"):
        storage_needed(floods, outflow_m3s, 500)


def test_selected_storms_reproduce_both_curves(dammed_floods):
    expected = flood_frequency(dammed_floods, bounds=False)
    selected = select_storms(dammed_floods)
    assert 30 <= len(selected) <= 200
    assert selected.rate_per_year.sum() == pytest.approx(4)
    external_peaks = selected.reset_index().assign(peak_cfs=lambda table: table.peak_m3s / 0.3048**3)[::-1]
    curve = final_curve(selected, external_peaks[["member", "peak_cfs", "peak_without_m3s"]])
    for column in ("peak_m3s", "peak_without_m3s"):
        assert curve[column].values == pytest.approx(expected[column].values, 0.05)
    with pytest.raises(StormGenError, match="member 0"):
        final_curve(selected, external_peaks[["member", "peak_cfs"]][:-1])


def test_selected_stress_tests_give_exceedance_shares_and_no_return_periods(dammed_floods):
    selected = select_storms(dammed_floods.assign_coords(stress_test=True), 200)
    curve = final_curve(selected, selected.reset_index())
    assert len(selected) == 200
    assert "return_period_years" not in curve
    assert curve.peak_m3s[1] == pytest.approx(dammed_floods.peak_m3s.median().item(), 0.05)


def test_record_carries_storage_between_floods_and_missing_rain_is_not_dry():
    depths_mm = np.zeros(2000)
    depths_mm[[100, 150, 600, 1200]] = 60, 5, 60, 60
    depths_mm[1205] = np.nan
    model = FloodModel((SubBasin("a", 20, impervious=1, storage_h=100),))
    with pytest.warns(StormGenWarning, match="1 of 3 storms have missing rain"):
        floods = route_flood(create_rain(depths_mm), model)
    # The 5 mm shower belongs to the first flood.
    assert floods.rain_mm.values == pytest.approx([65, 60, np.nan], nan_ok=True)
    assert floods.peak_m3s[1] > 1.005 * floods.peak_m3s[0]
    assert floods.attrs["observed_years"] == pytest.approx(1999 / 8766)
    assert route_flood(create_rain(depths_mm), model, fill_gaps_h=1).peak_m3s.notnull().all()


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_tied_largest_storms_resolve_the_rate_of_the_rarest(order):
    values = np.array([5.0, 9, 9])
    rates = np.array([1, 0.1, 0.001])
    levels = compute_resolved_levels(values[order], rates[order], np.array([0.5, 0.01, 0.0001]))
    assert levels == pytest.approx([5, 9, np.nan], nan_ok=True)


def test_long_record_gives_return_periods():
    depths_mm = np.zeros(8766 * 6)
    depths_mm[500::876] = np.arange(60) + 30
    floods = route_flood(create_rain(depths_mm), HOURLY_BASIN)
    curve = flood_frequency(floods, [2])
    assert curve.peak_m3s.item() == floods.peak_m3s[-5]  # 0.69 exceedances per year, for six years.
    assert curve.season.item() == "all year"


@pytest.mark.filterwarnings("ignore:1 of 75 storms have missing rain")
def test_ten_summers_give_a_ten_year_seasonal_curve_through_selection(tmp_path):
    depths_mm = np.zeros(8766 * 10)
    depths_mm[200::400] = np.random.default_rng(0).permutation(219) / 4 + 30
    rain = create_rain(depths_mm)
    rain[600] = 500  # In the only January that is observed.
    month = (rain.time - np.timedelta64(1, "h")).dt.month
    is_observed = month.isin([6, 7, 8, 9]) | (np.arange(len(rain)) < 700)
    floods = route_flood(rain.where(is_observed), HOURLY_BASIN)
    curve = flood_frequency(floods, [2, 5])
    season = "seasonal: 1 Jun to 30 Sep"
    assert list(curve.season) == [season] * 2
    assert curve.observed_years[0] == pytest.approx(10)
    summer_peaks_m3s = np.sort(floods.peak_m3s[floods.start.dt.month > 1].dropna("member"))
    assert curve.peak_m3s[1] == summer_peaks_m3s[-3]  # 0.22 exceedances per season, for ten seasons.

    selected = select_storms(floods)
    write_selection(selected, rain, tmp_path)
    external_curve = final_curve(tmp_path / "selected.csv", selected.reset_index())
    assert external_curve.season[0] == season
    assert external_curve.peak_m3s[1] == pytest.approx(summer_peaks_m3s[-3], 0.05)


@pytest.mark.parametrize(("outlet_m3s", "max_chunk_years"), [(5, 7), (0, 12)])
def test_chunked_routing_matches_a_single_run(outlet_m3s, max_chunk_years, monkeypatch):
    """The state of a pond with no outlet outlasts any warm-up, so that record is routed whole."""
    rng = np.random.default_rng(0)
    depths_mm = rng.exponential(25, 8766 * 12) * (rng.random(8766 * 12) < 0.004)
    depths_mm[43_000:43_500] = np.nan
    rain = create_rain(depths_mm)
    subbasins = (
        SubBasin("a", 20, "b", loss="soil-moisture", soil_mm=100, interflow=0.3),
        SubBasin("b", 9, tc_h=2, recharge=0.5, baseflow_h=300),
    )
    pond = replace(Pond.from_orifice("p", 2e6 if outlet_m3s else 1e8, outlet_m3s), at="a")
    model = FloodModel(subbasins, (pond,), step_minutes=60)
    chunk_lengths = []

    def record_chunk_length(model, forcing, *args):
        chunk_lengths.append(forcing.rain_mm.shape[1])
        return run_network(model, forcing, *args)

    monkeypatch.setattr("stormgen.flood.batch_routing.run_network", record_chunk_length)
    with warnings.catch_warnings(action="ignore", category=StormGenWarning):
        chunked = route_flood(rain, model)
        assert max(chunk_lengths) / 8766 <= max_chunk_years
        assert (max(chunk_lengths) == len(rain)) == (outlet_m3s == 0)
        monkeypatch.setattr("stormgen.flood.chunked_routing.CHUNK_HOURS", 1e9)
        expected = route_flood(rain, model)
        peaks_only = route_flood(rain, model, hydrographs=False)
    xr.testing.assert_allclose(chunked, expected, rtol=1e-3, atol=1e-3)
    pd.testing.assert_frame_equal(build_peak_table(peaks_only), build_peak_table(expected))


def test_selection_exceeds_the_requested_count_if_necessary_up_to_a_limit(monkeypatch):
    floods = create_floods(np.geomspace(1, 900, 2000)).assign_coords(hour=[], pond=[])
    with pytest.warns(StormGenWarning, match="because 30 give a curve error"):
        selected = select_storms(floods, 30)
    curve = final_curve(selected, selected.reset_index())
    assert curve.peak_m3s.values == pytest.approx(900 ** (1 - curve.exceedance_share.values), 0.05)

    floods["peak_without_m3s"] = "member", np.random.default_rng(0).permutation(floods.peak_m3s.values)
    monkeypatch.setattr("stormgen.flood.selection.MAX_SELECTED_STORMS", 40)
    with pytest.raises(StormGenError, match="40 storms give a curve error"):
        select_storms(floods)


def test_selection_includes_the_one_rare_storm_among_identical_peaks():
    rates = np.full(2000, 0.004)
    rates[777] = 0.001  # The only storm that is rarer than the 500-year level.
    # Identical peaks occur downstream of a pond that is never overtopped.
    floods = create_floods(np.full(2000, 40.0), 30, rate_per_year=rates).assign_coords(hour=[], pond=[])
    selected = select_storms(floods)
    assert len(selected) == 30
    assert 777 in selected.source_member.values
    assert (final_curve(selected, selected.reset_index()).peak_m3s == 40).all()


def test_single_basin_imports_neither_scipy_signal_nor_scipy_optimize():
    script = (
        "import sys\n"
        "from stormgen.flood import SubBasin, unit_hydrographs\n"
        "for transform in ('clark', 'nrcs'):\n"
        "    unit_hydrographs.compute_unit_hydrograph(SubBasin('a', 1, transform=transform), 1, 9)\n"
        "print(*sys.modules)"
    )
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "scipy" in module_names
    assert not {"scipy.signal", "scipy.optimize"} & set(module_names)


def test_calibration_recovers_a_known_basin_without_using_the_test_floods(monkeypatch):
    fitted_models = {}

    def fit_model_once(model, simulator, flows, *args):
        """Reuse the fit to the same gauged flows. Both calibrations have the same rain and options."""
        key = repr(model.subbasins), flows.to_csv()
        if key not in fitted_models:
            fitted_models[key] = fit_model(model, simulator, flows, *args)
        return fitted_models[key]

    monkeypatch.setattr("stormgen.flood.calibration.fit_model", fit_model_once)
    depths_mm = np.zeros(1500)
    for start, depth_mm in zip((200, 500, 800, 1100), (9, 14, 12, 16), strict=True):
        depths_mm[start : start + 8] = depth_mm
    rain = create_rain(depths_mm)
    true_subbasin = SubBasin("a", 20, curve_number=70, tc_h=4, storage_h=6, recharge=0.3, wetness="wet")
    flows = route_flood(rain, FloodModel((true_subbasin,), step_minutes=60)).flow_m3s
    times = flows.start.values[:, None] + pd.to_timedelta(flows.hour.values, "h").to_numpy()
    gauge_m3s = pd.Series(flows.values.ravel(), times.ravel()).dropna()
    initial_model = FloodModel((replace(SINGLE_BASIN.subbasins[0], wetness="wet"),), step_minutes=60)
    calibration = calibrate_flood(rain, initial_model, gauge_m3s)
    assert calibration.scores.split.tolist() == ["fit", "fit", "test", "test"]
    assert calibration.compute_nse() > 0.99
    assert calibration.compute_nse("test", "unfitted_m3s") < 0.5
    gauge_m3s["2001-02-01":] *= 2
    assert calibrate_flood(rain, initial_model, gauge_m3s).model == calibration.model
