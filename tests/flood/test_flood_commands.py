"""The flood model file, the CSV inputs, and the flood commands from end to end."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from helpers import make_rain

import stormgen
from stormgen import StormGenError, read_flood_model
from stormgen.flood import read_hyetograph
from stormgen.rainfall import Grid
from stormgen.rainfall.record import create_rain_array

MODEL_TOML = """
basin = "basins.geojson"
by = "id"
downstream = "to"
[fields]
curve_number = "cn"
[subbasins.2]
tc_h = 3
[[ponds]]
name = "=dam"
at = 1
table = "pond.csv"
"""


def create_feature(number, downstream, curve_number):
    polygon = shapely.box(30_000 + 3000 * number, 721_000, 33_000 + 3000 * number, 725_000)
    properties = {"ID": number, "TO": downstream, "CN": curve_number}
    return {"type": "Feature", "properties": properties, "geometry": polygon.__geo_interface__}


@pytest.fixture
def model_path(tmp_path):
    collection = {
        "type": "FeatureCollection",
        "crs": {"type": "name", "properties": {"name": "EPSG:5070"}},
        "features": [create_feature(2, None, None), create_feature(1, 2, 90)],
    }
    (tmp_path / "basins.geojson").write_text(json.dumps(collection))
    (tmp_path / "pond.csv").write_text("Stage (ft);Storage (ac-ft);Discharge (cfs)\n20;3000;900,5\n10;0;0\n")
    (tmp_path / "model.toml").write_text(MODEL_TOML)
    return tmp_path / "model.toml"


def test_model_is_read_from_polygon_fields(model_path):
    model = read_flood_model(model_path)
    values = [(subbasin.name, subbasin.downstream, subbasin.curve_number) for subbasin in model.subbasins]
    assert values == [("1", "2", 90), ("2", "", 80)]
    assert model.areas_km2 == pytest.approx([12, 12], 1e-3)
    assert model.subbasins[1].tc_h == 3
    pond = model.ponds[0]
    top_row = [pond.stage_m[1], pond.storage_m3[1], pond.discharge_m3s[1]]
    assert top_row == pytest.approx([6.096, 3.7e6, 25.5], 1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tc_h", "tc", "use tc_h"),
        ("by =", "bye =", "'bye' is unknown"),
        ("subbasins.2", "subbasins.9", "'9' is unknown"),
        ("tc_h = 3", "tc_h = -3", r"tc_h in \[subbasins.2\] is -3; expected a value from 0.01"),
        ("tc_h = 3", "tc_h = nan", "is nan; expected a finite number"),
        ("tc_h = 3", 'tc_h = "3"', "is '3'; expected a number"),
        ("tc_h = 3", "downstream = 1", "loop"),
        ("tc_h = 3", "initial_mm = 5", "no effect"),
        ("tc_h = 3", "wet_after_mm = 5", "more than average_after_mm"),
        ("[fields]", "[runoff]\nimpervious = 2\n[fields]", r"impervious in \[runoff\] is 2"),
        ("[fields]", "[runoff]\narea_km2 = 2\n[fields]", r"'area_km2' is unknown in \[runoff\]"),
        ("subbasins.2]\ntc_h = 3", 'subbasins.1]\ndownstream = "two"', "not sub-basins"),
        ('downstream = "to"', "", "No sub-basin has a downstream"),
        ("at = 1", "at = 7", "sub-basin's name"),
        ("at = 1", "volume_m3 = 7", "needs one of"),
        ("at = 1", 'local = "true"', r"local in \[\[ponds\]\] number 1 .* expected true or false"),
        ("[[ponds]]", "[ponds]", "double brackets"),
        ("basin =", "format = 2\nnew_key = 1\nbasin =", "upgrade"),
        ("basins.geojson", "C:\\gis\\b.shp", "forward slashes"),
    ],
)
def test_model_errors_name_their_cause(model_path, old, new, message):
    model_path.write_text(MODEL_TOML.replace(old, new))
    with pytest.raises(StormGenError, match=message):
        read_flood_model(model_path)


def test_model_errors_spell_keys_and_not_options(model_path, tmp_path, cli):
    model_path.write_text(MODEL_TOML.replace('by = "id"', 'by = "absent"'))
    exit_code, _, stderr = cli(
        "flood", tmp_path / "rain.nc", "--model", model_path, "--out", tmp_path / "out"
    )
    assert exit_code == 1
    assert "`by`" in stderr


@pytest.fixture
def storms_path(tmp_path):
    rng = np.random.default_rng(0)
    depths_mm = rng.exponential(6, (300, 6, 1, 1)) * rng.uniform(0.5, 1.5, (300, 1, 3, 5))
    storms = make_rain(depths_mm, observed_years=10).assign_coords(
        rate_per_year=("member", np.full(300, 0.01)), weight=("member", np.full(300, 1 / 300))
    )
    stormgen.write_rain(storms, tmp_path / "storms.nc")
    return tmp_path / "storms.nc"


def test_storm_set_gives_a_final_curve_through_selection(model_path, storms_path, tmp_path, cli):
    out = tmp_path / "out"
    options = "--select", 0, "--outflow", 30, "--years", 10
    assert cli("flood", storms_path, "--model", model_path, "--out", out, *options)[0] == 0
    assert pd.read_csv(out / "storage.csv").orifice_m3.item() > 0
    assert set(pd.read_csv(out / "ponds.csv").pond) == {"'=dam"}
    with xr.open_dataset(out / "floods.nc") as floods:
        assert floods.flow_m3s.max("hour").values == pytest.approx(pd.read_csv(out / "peaks.csv").peak_m3s)

    # The written model, run on the selected storms, substitutes for the user's external model.
    external_out = tmp_path / "external"
    curve_path = tmp_path / "curve.csv"
    assert cli("flood", out / "selected.nc", "--model", out / "model.toml", "--out", external_out)[0] == 0
    assert cli("flood-curve", out / "selected.csv", external_out / "peaks.csv", "--out", curve_path)[0] == 0
    expected_m3s = pd.read_csv(out / "frequency.csv").peak_m3s.values
    assert pd.read_csv(curve_path).peak_m3s.values[:6] == pytest.approx(expected_m3s[:6], 0.05)
    # The output directory must not contain an input.
    assert cli("flood", out / "selected.nc", "--model", model_path, "--out", out)[0] == 1

    scaled_path = tmp_path / "scaled.nc"
    design_options = "--depth", 50, "--hours", 6, "--basin", tmp_path / "basins.geojson"
    assert cli("design", storms_path, *design_options, "--out", scaled_path)[0] == 0
    command = "flood", scaled_path, "--model", model_path, "--out"
    assert "stress tests" in cli(*command, out)[1]
    assert not (out / "frequency.csv").exists()

    dry_out = tmp_path / "dry"
    pd.read_csv(out / "peaks.csv")[["member"]].assign(antecedent_mm=0).to_csv(
        tmp_path / "dry.csv", index=False
    )
    assert cli(*command, dry_out, "--antecedent", tmp_path / "dry.csv")[0] == 0
    assert (pd.read_csv(dry_out / "peaks.csv").runoff_mm < pd.read_csv(out / "peaks.csv").runoff_mm).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--select", 5], "--select is 5"),
        (["--tail-hours", 1000], "--tail-hours is 1000"),
        (["--fill-gaps", -1], "--fill-gaps is -1"),
        (["--outflow", 0], "--outflow is 0"),
        (["--years", 10], "--years is the return period for --outflow"),
        (["--member", 300], "--member is 300"),
    ],
)
def test_invalid_options_are_named_by_their_flags(model_path, storms_path, tmp_path, cli, options, message):
    exit_code, _, stderr = cli(
        "flood", storms_path, "--model", model_path, "--out", tmp_path / "out", *options
    )
    assert exit_code == 1
    assert message in stderr


def test_single_member_keeps_its_antecedent_rain_and_date(model_path, tmp_path, cli):
    storms = make_rain(np.full((2, 6, 3, 5), 9.0), observed_years=10).assign_coords(
        antecedent_mm=("member", [90.0, 0]),
        history_end=("member", np.array(["2020-06-01", "2021-07-02"], "M8[ns]")),
        rate_per_year=("member", [0.5, 0.5]),
    )
    stormgen.write_rain(storms, tmp_path / "storms.nc")
    command = "flood", tmp_path / "storms.nc", "--model", model_path, "--out"
    assert cli(*command, tmp_path / "all")[0] == 0
    assert "No return periods" in cli(*command, tmp_path / "single", "--member", 1)[1]
    expected = pd.read_csv(tmp_path / "all/peaks.csv").iloc[-1]
    single = pd.read_csv(tmp_path / "single/peaks.csv").iloc[-1]
    assert single.start == expected.start
    assert single.peak_m3s == pytest.approx(expected.peak_m3s)


def test_basin_rain_csv_gives_the_same_flood_as_gridded_rain(model_path, tmp_path, cli):
    stormgen.write_rain(make_rain(np.random.default_rng(0).exponential(9, (8, 3, 5))), tmp_path / "rain.nc")
    basin_options = "--basin", tmp_path / "basins.geojson", "--by", "id"
    assert cli("basin-rain", tmp_path / "rain.nc", *basin_options, "--out", tmp_path / "rain.csv")[0] == 0
    hydrographs = []
    for name in ("rain.nc", "rain.csv"):
        assert cli("flood", tmp_path / name, "--model", model_path, "--out", tmp_path / "out")[0] == 0
        hydrographs.append(pd.read_csv(tmp_path / "out" / "hydrographs.csv"))
    pd.testing.assert_frame_equal(*hydrographs, rtol=1e-4)
    assert hydrographs[0].time[0] == "2020-06-01T00:00:00Z"


def test_five_minute_grids_are_routed_at_their_own_step(model_path, tmp_path, cli):
    times = pd.date_range("2020-06-01T00:05", periods=24, freq="5min")
    depths_mm = np.zeros(24)
    depths_mm[14] = 60
    grid = Grid.from_rain(make_rain(np.zeros((1, 3, 5))))
    rain = create_rain_array(depths_mm[:, None, None] * np.ones(grid.shape), times, grid)
    rain.drop_vars(["step", "present"]).to_netcdf(tmp_path / "rain.nc")
    model_path.write_text('basin = "basins.geojson"\n[runoff]\ntc_h = 0.5')
    assert cli("flood", tmp_path / "rain.nc", "--model", model_path, "--out", tmp_path / "out")[0] == 0
    expected = stormgen.route_flood(xr.DataArray(depths_mm, {"time": times}), model_path)
    assert pd.read_csv(tmp_path / "out/peaks.csv").peak_m3s.item() == pytest.approx(expected.peak_m3s.item())


def test_point_depth_on_a_large_basin_gives_a_warning(tmp_path, cli):
    model_path = tmp_path / "model.toml"
    model_path.write_text("area_km2 = 500")
    rain_path = tmp_path / "rain.csv"
    rain_path.write_text("time,depth_mm,area_km2\n2000-01-01 00:05,40,0\n2000-01-01 00:10,40,0\n")
    exit_code, _, stderr = cli("flood", rain_path, "--model", model_path, "--out", tmp_path / "out")
    assert exit_code == 0
    assert "point depth" in stderr


def test_absent_rows_are_missing_and_ambiguous_dates_are_rejected(tmp_path):
    path = tmp_path / "rain.csv"
    path.write_text("time,depth_in\n13/02/2020 01:00,1\n13/02/2020 02:00,0\n13/02/2020 04:00,2\n")
    assert read_hyetograph(path).values == pytest.approx([25.4, 0, np.nan, 50.8], nan_ok=True)
    path.write_text(path.read_text().replace("13/", "03/"))
    with pytest.raises(StormGenError, match="ambiguous"):
        read_hyetograph(path)


def test_calibration_on_the_cance_river(shared, tmp_path, cli):
    data_directory = shared / "cance_2014"
    model_path = tmp_path / "model.toml"
    model_path.write_text(f"basin = '{data_directory / 'basin.geojson'}'")
    out = tmp_path / "fit"
    options = "--model", model_path, "--flow", data_directory / "discharge.csv", "--out", out
    assert cli("flood-calibrate", data_directory / "rain.nc", *options)[0] == 0
    scores = pd.read_csv(out / "scores.csv")
    assert scores.gauged_peak_m3s.round().tolist() == [101, 229, 317, 97]
    assert scores.split.tolist() == ["fit", "fit", "test", "test"]
    assert (scores.nse > scores.unfitted_nse).all()
    assert abs(scores.peak_error[2]) < 0.15
    model = read_flood_model(out / "model.toml")
    assert model.areas_km2 == pytest.approx([383.5], 1e-3)
    assert [score.fitted_peak_m3s for score in model.calibration] == pytest.approx(
        scores.fitted_peak_m3s.tolist()
    )
    options += "--peak-weight", 0, "--loss", model.subbasins[0].loss
    assert cli("flood-calibrate", data_directory / "rain.nc", *options)[0] == 0
    assert (pd.read_csv(out / "scores.csv").nse > 0.7).all()


@pytest.mark.parametrize(
    "cells", [("12,500", "1,300,000"), ("12.500,0", "1.300.000"), ("12 500", "1 300 000")]
)
def test_pond_table_accepts_thousands_separators(model_path, cells):
    rows = "".join(f'{index},"{cell}",{index}\n' for index, cell in enumerate(("0", *cells)))
    (model_path.parent / "pond.csv").write_text(f"stage_m,storage_m3,discharge_m3s\n{rows}")
    assert read_flood_model(model_path).ponds[0].storage_m3.tolist() == [0, 12_500, 1_300_000]
