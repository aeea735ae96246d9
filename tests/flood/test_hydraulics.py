"""Losses, unit hydrographs, reaches and ponds against known answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from stormgen.flood import Pond, SubBasin
from stormgen.flood.level_pool import route_level_pool
from stormgen.flood.routing import route_muskingum
from stormgen.flood.runoff import compute_excess
from stormgen.flood.unit_hydrographs import compute_unit_hydrograph


def compute_storm_excess(rain_mm, antecedent_mm=np.nan, **parameters):
    """Return the hourly excess of a single storm on a sub-basin with `parameters`."""
    subbasin = SubBasin("a", 1, **parameters)
    series_mm = np.array([rain_mm], float)
    return compute_excess(subbasin, series_mm, np.array([[antecedent_mm]]), 1, spell_starts=np.array([0]))[0]


def create_hydrograph(hours, peak_m3s=30.0):
    """Return a gamma-shaped hydrograph (1, time) that peaks at hour 2."""
    return (peak_m3s * (hours / 2) ** 4 * np.exp(4 * (1 - hours / 2)))[None]


def test_curve_number_losses():
    # For five inches at curve number 80, S = 2.5 and the runoff is (5 - 0.5)² / (5 + 2) inches.
    assert compute_storm_excess([27, 0, 100]).sum() == pytest.approx(25.4 * 4.5**2 / 7)
    assert compute_storm_excess([10, 2]).sum() == 0
    assert compute_storm_excess([10, 2], impervious=0.25) == pytest.approx([2.5, 0.5])
    assert compute_storm_excess([10, 0, 2], curve_number=100) == pytest.approx([10, 0, 2])


@pytest.mark.parametrize(
    ("antecedent_mm", "curve_number"), [(0, 4.2 * 80 / 5.36), (36, 80), (90, 23 * 80 / 20.4)]
)
def test_antecedent_rain_adjusts_the_curve_number(antecedent_mm, curve_number):
    expected_mm = compute_storm_excess([60, 40], curve_number=curve_number)
    assert compute_storm_excess([60, 40], antecedent_mm) == pytest.approx(expected_mm)


def test_initial_and_constant_losses():
    excess_mm = compute_storm_excess([5, 10, 1, 8], loss="initial-constant", initial_mm=10, constant_mm_h=2)
    assert excess_mm == pytest.approx([0, 4, 0, 6])


@pytest.mark.parametrize(("storage_h", "step_count"), [(0.01, 200), (3, 5), (3, 5000), (240, 200)])
def test_clark_reservoir_matches_the_recursive_filter(storage_h, step_count):
    time_fraction = np.minimum(np.arange(step_count) * 0.25 / 2.1, 1)
    area_fraction = np.where(
        time_fraction < 0.5, 2**0.5 * time_fraction**1.5, 1 - 2**0.5 * (1 - time_fraction) ** 1.5
    )
    decay = np.exp(-0.25 / storage_h)
    expected = lfilter([(1 - decay) / 2] * 2, [1, -decay], np.diff(area_fraction, prepend=0))
    subbasin = SubBasin("a", 1, transform="clark", tc_h=2.1, storage_h=storage_h)
    np.testing.assert_allclose(compute_unit_hydrograph(subbasin, 0.25, step_count), expected, 1e-9, 1e-25)


@pytest.mark.parametrize("peak_rate_factor", [300, 484])
def test_nrcs_peak_matches_the_peak_rate_factor(peak_rate_factor):
    subbasin = SubBasin("a", 1, transform="nrcs", tc_h=3.25, peak_rate_factor=peak_rate_factor)
    flow = compute_unit_hydrograph(subbasin, 0.1, 500)
    assert flow.argmax() == 20
    assert flow.sum() == pytest.approx(1)
    assert 645.33 * flow.max() / 0.1 * 2 == pytest.approx(peak_rate_factor, 1e-3)


def test_clark_lag_is_half_the_time_of_concentration_plus_the_storage_coefficient():
    flow = compute_unit_hydrograph(SubBasin("a", 1, tc_h=3, storage_h=2), 0.1, 800)
    assert flow.sum() == pytest.approx(1)
    assert flow @ np.arange(800) * 0.1 == pytest.approx(0.05 + 1.5 + 2, 1e-3)


def test_muskingum_has_the_textbook_coefficients():
    # K = 2, x = 0.2 and a step of 1 give 1/21, 9/21 and 11/21.
    outflow_m3s, _ = route_muskingum(np.array([[10.0, 31, 10]]), 2, 0.2, 1)
    assert outflow_m3s[0] == pytest.approx([10, 11, 10 + 9 + 11 / 21])


@pytest.mark.parametrize(("travel_h", "weighting"), [(0.01, 0.2), (3, 0), (3, 0.2), (6, 0.45)])
def test_reach_preserves_its_lag_without_negative_outflow(travel_h, weighting):
    hours = np.arange(1000) * 0.1
    inflow_m3s = create_hydrograph(hours)
    outflow_m3s, _ = route_muskingum(inflow_m3s, travel_h, weighting, 0.1)
    assert outflow_m3s.min() >= 0
    assert outflow_m3s.max() <= inflow_m3s.max()
    assert (outflow_m3s - inflow_m3s) @ hours / inflow_m3s.sum() == pytest.approx(travel_h, 1e-3)


def test_linear_pond_matches_its_exact_solution():
    hours = np.arange(600) / 60
    result = route_level_pool(hours[None], Pond("p", [0, 7.2e6], [0, 1000]), 1 / 60)
    assert result.outflow_m3s[0] == pytest.approx(hours - 2 * (1 - np.exp(-hours / 2)), abs=1e-4)


def test_overtopped_pond_does_not_overshoot():
    inflow_m3s = create_hydrograph(np.arange(200) * 0.25)
    result = route_level_pool(inflow_m3s, Pond.from_orifice("p", 2e4, 5), 0.25)
    storage_m3, _, is_overtopped, *_ = result.maxima[0, 0]
    assert (storage_m3, is_overtopped) == (2e4, 1)
    assert 28 < result.outflow_m3s.max() <= 30
    assert result.outflow_m3s.min() >= 0


def test_offline_pond_stores_only_the_flow_above_its_bypass():
    inflow_m3s = create_hydrograph(np.arange(200) * 0.25)
    result = route_level_pool(inflow_m3s, replace(Pond.from_orifice("p", 1e5, 0), bypass_m3s=20), 0.25)
    assert result.outflow_m3s.max() == 20
    assert result.storage_change_m3 == pytest.approx((inflow_m3s - 20).clip(0).sum() * 900)


def test_ponds_agree_with_the_swmm_engine(tmp_path):
    pytest.importorskip("swmm.toolkit")
    from swmm_pond import compare_with_swmm

    for row in compare_with_swmm(tmp_path).itertuples():
        assert row.swmm_m3s < 0.9 * row.inflow_m3s
        assert row.peak_m3s == pytest.approx(row.swmm_m3s, 0.02)
        assert row.stage_m == pytest.approx(row.swmm_stage_m, 0.02)


@pytest.mark.parametrize(
    "pond",
    [
        Pond.from_orifice("p", 2e4, 5),
        replace(Pond.from_orifice("p", 1e5, 0), bypass_m3s=20),
        Pond("p", [0, 1e4, 5e4, 9e4], [0, 0, 3, 40]),
    ],
)
def test_single_series_routing_matches_batch_routing(pond):
    inflow_m3s = np.random.default_rng(0).exponential(9, (2, 400)) * (np.arange(400) % 200 < 40)
    single = route_level_pool(inflow_m3s[:1], pond, 0.25)
    batch = route_level_pool(inflow_m3s, pond, 0.25)
    np.testing.assert_allclose(single.outflow_m3s[0], batch.outflow_m3s[0], atol=1e-6)
    np.testing.assert_allclose(single.maxima[0], batch.maxima[0])


def test_subreaches_equal_that_many_reaches_in_series():
    inflow_m3s = np.zeros((1, 60))
    inflow_m3s[0, 1:6] = 10, 40, 30, 20, 10
    expected_m3s = inflow_m3s
    for _ in range(5):
        expected_m3s, _ = route_muskingum(expected_m3s, 1, 0.25, 1)
    assert route_muskingum(inflow_m3s, 5, 0.25, 1, 5)[0] == pytest.approx(expected_m3s)


def test_subreaches_match_hec_hms_at_punxsutawney(shared):
    table = pd.read_csv(shared / "reference/hms_punx/muskingum.csv")
    inflow_cfs, expected_cfs = table.iloc[:, -2:].to_numpy().T
    outflow_cfs, _ = route_muskingum(inflow_cfs[None], 5, 0.25, 1, 5)
    # The excerpt starts on a recession, and not in steady flow.
    assert outflow_cfs[0, 12:] == pytest.approx(expected_cfs[12:], 1e-4)
