"""Pond outlets, freeboard, drawdown, junction flows and alternatives, from Python and from the command."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import stormgen
from stormgen import Alternative, FloodModel, Orifice, Pond, Spillway, StormGenError, SubBasin, Weir
from stormgen.flood.level_pool import POND_QUANTITIES, route_level_pool
from stormgen.flood.model_file import format_flood_model

OUTLETS = (Orifice(10, diameter_m=1), Weir(12, length_m=3), Spillway(13, length_m=30))
POND = Pond("North", [0, 4e5], stage_m=[10, 14], outlets=OUTLETS, at="a")
MODEL = FloodModel([SubBasin("a", 10, "b", tc_h=2), SubBasin("b", 5, tc_h=1)])
MODEL_TOML = """
subbasins = {a = {area_km2 = 10, downstream = "b", tc_h = 2}, b = {area_km2 = 5, tc_h = 1}}
[[alternatives]]
name = "No project"
[[alternatives]]
name = "../Large"
[[alternatives.ponds]]
name = "North"
at = "a"
table = "pond.csv"
outlets = [
  {kind = "orifice", invert_m = 10, diameter_m = 1},
  {kind = "weir", crest_m = 12, length_m = 3},
  {kind = "spillway", crest_m = 13, length_m = 30},
]
"""


def create_storms(*depths_mm):
    times = pd.date_range("2020-06-01T01", periods=4, freq="h")
    coords = {"member": np.arange(len(depths_mm)), "time": times}
    return xr.DataArray(np.outer(depths_mm, [0.1, 0.5, 0.3, 0.1]), coords, name="depth_mm")


@pytest.fixture
def model_path(tmp_path):
    (tmp_path / "pond.csv").write_text("Elevation (m),Area (ha)\n10,10\n14,10\n")
    (tmp_path / "model.toml").write_text(MODEL_TOML)
    return tmp_path / "model.toml"


@pytest.mark.parametrize(
    ("outlet", "expected_m3s"),
    [
        (Orifice(1, diameter_m=2, count=2), 2 * 0.6 * np.pi * 7.6707),
        (Orifice(1, width_m=3, height_m=2), 0.6 * 6 * 7.6707),
        (Orifice(2, area_m2=1, coefficient=0.8), 0.8 * 7.6707),
        (Orifice(4, width_m=1, height_m=4), 0.6 * 4 * 6.2631 / 8),
        (Weir(1, length_m=2), 1.84 * 2 * 8),
        (Weir(1, notch_degrees=90), 1.38 * 32),
        (Spillway(1, 10), 1.7 * 10 * 8),
        (Spillway(6, 10), 0),
    ],
)
def test_outlet_discharge_at_a_stage_of_five_metres(outlet, expected_m3s):
    assert outlet.compute_discharge(5) == pytest.approx(expected_m3s, 1e-4)


def test_two_row_table_resolves_its_outlets():
    stages_m = np.linspace(10.2, 14, 200)
    expected_m3s = sum(outlet.compute_discharge(stages_m) for outlet in OUTLETS)
    assert np.interp(stages_m, POND.rating.stage_m, POND.rating.discharge_m3s) == pytest.approx(
        expected_m3s, 0.01
    )


def test_areas_give_the_volume_of_a_cone():
    pond = Pond.from_areas("p", [0, 3], [0, 900], outlets=[Orifice(0, diameter_m=0.1)])
    assert np.interp([1.5, 3], pond.stage_m, pond.storage_m3) == pytest.approx([900 / 8, 900])


@pytest.mark.parametrize("time_count", [2, 100, 600])
def test_drawdown_time_does_not_depend_on_the_length_of_the_simulation(time_count):
    # With a time constant of 10 hours, 5% of the storage remains after 10 ln(20) hours.
    pond = Pond("p", [0, 3.6e6], [0, 100], initial_storage_m3=2e6)
    maxima = route_level_pool(np.full((2, time_count), 3.0), pond, 0.1).maxima
    assert maxima[:, 0, POND_QUANTITIES.index("drawdown_h")] == pytest.approx(10 * np.log(20), abs=0.1)


def test_stage_hydrograph_agrees_with_freeboard_drawdown_and_continuity():
    floods = stormgen.route_flood(create_storms(0, 60, 120), MODEL.add_ponds(POND), tail_h=100).sel(
        pond="North"
    )
    stages_m = floods["stage_hydrograph_m"]
    assert floods["pond_freeboard_m"].values == pytest.approx(14 - stages_m.max("hour").values, abs=1e-4)
    assert floods["pond_drawdown_h"][0] == 0
    storm = floods.isel(member=2)
    depths_m = storm["stage_hydrograph_m"] - 10
    drained_hour = storm["hour"][depths_m > 0.05 * depths_m.max()].max()
    assert storm["pond_drawdown_h"] == pytest.approx(float(drained_hour - depths_m.idxmax()), abs=0.25)
    net_inflow_m3s = storm["inflow_hydrograph_m3s"] - storm["outflow_hydrograph_m3s"]
    stored_m3 = 3600 * net_inflow_m3s.cumulative_integrate("hour")
    assert stored_m3.max() == pytest.approx(float(storm["pond_storage_m3"]), 1e-3)


def test_insufficient_freeboard_is_reported_and_a_closed_pond_never_draws_down():
    model = MODEL.add_ponds(replace(POND, min_freeboard_m=1), Pond.from_orifice("closed", 1e9, 0, at="a"))
    model = model.replace_pond("North", volume_m3=2e5)
    with pytest.warns(stormgen.StormGenWarning, match="North has less than its required freeboard.* 1 of 2"):
        floods = stormgen.route_flood(
            create_storms(30, 120), model.replace_pond("closed", local=True, at="b")
        )
    assert floods["pond_storage_m3"].sel(pond="North").max() < 2e5
    assert np.isinf(floods["pond_drawdown_h"].sel(pond="closed")).all()


@pytest.mark.parametrize("is_record", [False, True])
def test_junction_flow_equals_the_outlet_flow_of_the_upstream_model(is_record):
    rain = create_storms(60, 120)
    if is_record:
        depths_mm = np.pad(rain.values, ((0, 0), (100, 100))).ravel()
        rain = xr.DataArray(depths_mm, {"time": pd.date_range("2020", periods=len(depths_mm), freq="h")})
    model = replace(MODEL, ponds=[POND], step_minutes=15)
    floods = stormgen.route_flood(rain, model, junctions="all")
    expected = stormgen.route_flood(rain, replace(model, subbasins=model.subbasins[:1]))
    for name in ("peak_m3s", "peak_hour", "peak_without_m3s"):
        assert floods[f"junction_{name}"].sel(junction="a").values == pytest.approx(expected[name].values)
    np.testing.assert_array_equal(floods["junction_flow_m3s"].sel(junction="b"), floods["flow_m3s"])
    with pytest.raises(StormGenError, match="'c' is unknown"):
        stormgen.route_flood(rain, model, junctions=["c"])


def test_alternatives_from_a_file_equal_those_built_in_python(model_path):
    model = replace(MODEL, alternatives=[Alternative("No project"), Alternative("../Large", [POND])])
    storms = create_storms(60, 120)
    expected = stormgen.compare_alternatives(stormgen.route_alternatives(storms, model))
    assert expected["max_peak_m3s"][1] < expected["max_peak_m3s"][0] == expected["max_peak_without_m3s"][1]
    for _ in range(2):  # The second pass reads the model as `flood` writes it.
        table = stormgen.compare_alternatives(stormgen.route_alternatives(storms, model_path))
        pd.testing.assert_frame_equal(table, expected, rtol=1e-3)
        model_path.write_text(format_flood_model(stormgen.read_flood_model(model_path)))
    with pytest.raises(StormGenError, match="route_alternatives"):
        stormgen.route_flood(storms, model)


def test_command_compares_alternatives_in_us_units(cli, model_path, tmp_path):
    storms = create_storms(60, 127)
    storms.to_dataframe().to_csv(tmp_path / "rain.csv")
    out = tmp_path / "out"
    args = "flood", tmp_path / "rain.csv", "--model", model_path, "--junction", "a", "--out", out
    assert cli(*args)[0] == 0
    metric = pd.read_csv(out / "alternatives.csv")
    exit_code, stdout, _ = cli(*args, "--output-units", "in")
    assert exit_code == 0
    assert "cfs" in stdout
    customary = pd.read_csv(out / "alternatives.csv")
    assert customary["max_peak_cfs"].values == pytest.approx(metric["max_peak_m3s"].values * 35.3147, 1e-5)
    assert pd.read_csv(out / "peaks.csv").groupby("alternative")["rain_in"].max().tolist() == pytest.approx(
        [5, 5]
    )
    stages_ft = pd.read_csv(out / "Large/pond_hydrographs.csv")["stage_hydrograph_ft"]
    assert 14 / 0.3048 - stages_ft.max() == pytest.approx(customary["min_freeboard_ft"][1], abs=1e-3)
    flows_cfs = pd.read_csv(out / "Large/junction_hydrographs.csv")["junction_flow_cfs"]
    assert flows_cfs.max() == pytest.approx(
        pd.read_csv(out / "Large/junctions.csv")["junction_peak_cfs"].max()
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('kind = "weir"', 'kind = "pump"', "outlet 2 of pond North needs a `kind`"),
        ("crest_m = 13", "crest_m = 15", "spillway at 15 m is not below"),
        ("length_m = 30", "length_m = 30, coefficient = 3.0", "coefficient"),
        ("diameter_m", "width_m", "orifice requires one of"),
        ("No project", "../Large", "2 alternatives are named"),
    ],
)
def test_invalid_alternative_is_refused(model_path, old, new, message):
    model_path.write_text(MODEL_TOML.replace(old, new))
    with pytest.raises(StormGenError, match=message):
        stormgen.read_flood_model(model_path)
