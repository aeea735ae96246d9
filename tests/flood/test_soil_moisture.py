"""The soil-moisture and interflow stores, and the distinction between storms and records."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import make_rain

import stormgen
from stormgen import StormGenError, calibrate_flood, route_flood
from stormgen.flood import FloodModel, SubBasin
from stormgen.flood.soil_moisture import route_interflow, simulate_soil_moisture

SUBBASIN = SubBasin("a", 20, loss="soil-moisture", soil_mm=100, tc_h=2, interflow=0.6, interflow_mm=20)
MODEL = FloodModel((SUBBASIN,))


def create_hourly_rain(depths_mm):
    depths_mm = np.asarray(depths_mm, float)
    times = pd.date_range("2001-01-01T01:00", periods=depths_mm.shape[-1], freq="h")
    return xr.DataArray(depths_mm, {"time": times}, ("member", "time")[-depths_mm.ndim :])


@pytest.mark.parametrize("series_count", [1, 3])
def test_stores_match_their_analytical_solutions(series_count):
    without_evaporation = replace(SUBBASIN, evaporation_mm_day=0)
    runoff_mm, _ = simulate_soil_moisture(without_evaporation, np.full((series_count, 10), 8.0), 1, {0: 0})
    assert runoff_mm.sum(1) == pytest.approx(80 - 100 * np.tanh(0.8))

    _, saturation = simulate_soil_moisture(SUBBASIN, np.zeros((series_count, 601)), 1, {0: 1})
    assert saturation[:, -1] / (2 - saturation[:, -1]) == pytest.approx(np.exp(-2 * 50 / 100))

    outflow_mm, storage_mm = route_interflow(np.full((series_count, 400), 1.0), 20, 0.25)
    assert storage_mm == pytest.approx(20 * 4**0.5, 1e-3)
    assert outflow_mm.sum(1) + storage_mm == pytest.approx(400)


def test_interflow_attenuates_the_peak_and_conserves_volume():
    rain = create_hourly_rain([[30, 40, 10], [0, 90, 0]])
    with_interflow = route_flood(rain, MODEL, tail_h=700)
    without_interflow = route_flood(rain, FloodModel((replace(SUBBASIN, interflow=0),)), tail_h=700)
    assert (with_interflow.peak_m3s < without_interflow.peak_m3s).all()
    assert abs(with_interflow.balance_error).max() < 1e-9
    remaining_mm = 20**2 / 700  # The storage of a quadratic store after 700 hours.
    outflow_mm = with_interflow.flow_m3s.integrate("hour") * 3.6 / 20
    assert outflow_mm.values + remaining_mm == pytest.approx(without_interflow.runoff_mm.values, 1e-3)


def test_antecedent_rain_sets_the_initial_moisture_of_each_storm():
    rain = create_hourly_rain([[40, 40]] * 3).assign_coords(antecedent_mm=("member", [0, np.nan, 99]))
    runoff_mm = route_flood(rain, MODEL).runoff_mm.values
    for wetness, expected_mm in zip(("dry", "average", "wet"), runoff_mm, strict=True):
        model = FloodModel((replace(SUBBASIN, wetness=wetness),))
        assert route_flood(rain[:1], model).runoff_mm.item() == pytest.approx(expected_mm)
    assert runoff_mm[0] < runoff_mm[1] < runoff_mm[2]


def test_soil_moisture_carries_over_and_does_not_dry_during_a_gap():
    depths_mm = np.zeros(4000)
    depths_mm[[100, 500, 3500]] = 80
    runoff_mm = route_flood(create_hourly_rain(depths_mm), MODEL).runoff_mm.values
    assert runoff_mm[1] > runoff_mm[0] > 2 * runoff_mm[2]
    depths_mm[1000:3400] = np.nan
    assert route_flood(create_hourly_rain(depths_mm), MODEL).runoff_mm[2] == pytest.approx(runoff_mm[0], 0.01)


def test_calibration_selects_the_soil_store_for_a_basin_that_has_one():
    depths_mm = np.zeros(1700)
    for start, depth_mm in zip((100, 300, 700, 900, 1100, 1500), (12, 9, 14, 8, 16, 11), strict=True):
        depths_mm[start : start + 8] = depth_mm
    rain = create_hourly_rain(depths_mm)
    true_model = FloodModel((replace(SUBBASIN, soil_mm=250, soil_start=0.4),), step_minutes=60)
    flows = route_flood(rain, true_model).flow_m3s
    times = flows.start.values[:, None] + pd.to_timedelta(flows.hour.values, "h").to_numpy()
    gauge_m3s = pd.Series(flows.values.ravel(), times.ravel()).dropna()
    initial_model = FloodModel((SubBasin("a", 20),), step_minutes=60)

    calibration = calibrate_flood(rain, initial_model, gauge_m3s)
    assert calibration.compute_nse() > 0.99
    assert calibration.trials["soil-moisture"] > calibration.trials["given"]
    assert calibration.model.subbasins[0].soil_mm == pytest.approx(250, 0.1)
    calibration = calibrate_flood(rain, initial_model, gauge_m3s, loss="given")
    assert calibration.model.subbasins[0].loss == "curve-number"


def test_record_length_members_are_not_routed_as_storms(tmp_path, cli):
    depths_mm = np.zeros((2, 800))
    depths_mm[:, [100, 600]] = [[50], [70]]
    with pytest.raises(StormGenError, match="select one `member`"):
        route_flood(create_hourly_rain(depths_mm), MODEL)

    stormgen.write_rain(make_rain(depths_mm[..., None, None] * np.ones((2, 3))), tmp_path / "rain.nc")
    ring = "[[31000,721000],[35000,721000],[35000,725000],[31000,721000]]"
    crs = '"crs":{"type":"name","properties":{"name":"EPSG:5070"}}'
    (tmp_path / "basin.json").write_text(f'{{"type":"Polygon",{crs},"coordinates":[{ring}]}}')
    (tmp_path / "model.toml").write_text('basin = "basin.json"')
    command = "flood", tmp_path / "rain.nc", "--model", tmp_path / "model.toml", "--out", tmp_path / "out"
    assert "select one --member" in cli(*command)[2]
    assert cli(*command, "--member", 1)[0] == 0
    assert pd.read_csv(tmp_path / "out/peaks.csv").rain_mm.tolist() == pytest.approx([70, 70])


def test_multi_week_design_storm_is_a_single_storm():
    rain = create_hourly_rain(np.ones(480)).assign_coords(stress_test=True)
    assert route_flood(rain, MODEL).rain_mm.item() == pytest.approx(480)
