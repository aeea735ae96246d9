"""HEC-HMS basin files: its own results for the reference projects, and synthetic models."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from helpers import make_rain
from hms_reference import ACRE_FOOT, CASES, CFS, compare_with_hms

import stormgen
from stormgen import StormGenError, SubBasin, read_flood_model, route_flood
from stormgen.flood.baseflow import compute_baseflow
from stormgen.flood.hms.project import Project
from stormgen.flood.routing import route_lag
from stormgen.flood.runoff import compute_excess

BASIN = """Basin: Test
     Unit System: Metric
End:
Subbasin: Étang 1
     Description: one
     Area: 12
     Downstream: Dam
     Canopy: None
     LossRate: SCS
     Curve Number: 80
     Transform: Clark
     Time of Concentration: 2
     Storage Coefficient: 1
     Baseflow: None
End:
Reservoir: Dam
     Downstream: Channel
     Route: Controlled Outflow
     Routing Curve: Elevation-Storage
     Initial Elevation: 11
     Elevation-Storage Table: Dam table
     Conduit: Orifice
     Conduit Outlet: Main
     Centerline Elevation: 11
     Orifice Area: 2
     Orifice Coefficient: 0.6
     End Conduit:
     Spillway: Broad-Crested Spillway
     Spillway Crest Length: 20
     Spillway Crest Elevation: 13
     Spillway Coefficient: 1.6
     End Spillway:
End:
Reach: Channel
     Downstream: Sea
     Route: Lag
     Lag: 90
End:
Subbasin: B-2
     Area: 12
     Downstream: Sea
     LossRate: None
     Transform: SCS
     Lag: 60
End:
Sink: Sea
End:
"""
DAM_TABLE = "Elevation (m);Storage (m3)\n10;0\n15;1000000\n"


@pytest.fixture
def basin_path(tmp_path):
    (tmp_path / "a.control").write_text("Control: One\n     Time Interval: 10\nEnd:\n")
    (tmp_path / "Dam_table.csv").write_text(DAM_TABLE)
    (tmp_path / "test.basin").write_text(BASIN, "cp1252", newline="\r\n")
    return tmp_path / "test.basin"


def create_storms(*depths_mm):
    coords = {
        "member": np.arange(len(depths_mm)),
        "time": pd.date_range("2020-06-01T01", periods=3, freq="h"),
    }
    return xr.DataArray(np.outer(depths_mm, [0.2, 0.7, 0.1]), coords)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.outlet or case.run_name)
def test_every_element_matches_hec_hms_within_one_percent(shared, case):
    errors = compare_with_hms(shared, case)
    assert len(errors) == case.element_count
    assert (errors.abs() < 0.01).all(axis=None), errors


def test_version_6_table_that_spans_two_records_is_read(shared):
    project = Project(shared / "reference/hms_tenk/Tenk_1.basin", None)
    storage_m3, discharge_m3s = project.read_table("Table 2", "storage_m3", "discharge_m3s")
    assert (storage_m3[1] / ACRE_FOOT, discharge_m3s[-1] / CFS) == pytest.approx((490, 100_000))


def test_version_7_table_is_read_in_its_own_units(basin_path):
    hecdss = pytest.importorskip("hecdss")
    directory = basin_path.parent
    (directory / "Dam_table.csv").unlink()
    with pytest.raises(StormGenError, match=r"'Dam table\.csv' with the columns stage_m and storage_m3"):
        read_flood_model(basin_path)
    pathname = "//Dam table/ELEVATION-STORAGE///TABLE/"
    (directory / "a.pdata").write_text(
        f"Table: Dam table\nDSS File: C:\\old\\a.dss\nPathname: {pathname}\nEnd:\n"
    )
    record = hecdss.PairedData.create(
        [10, 12, 15], [[0], [300], [1000]], [""], "M", "UNT", "THOU M3", "UNT", path=pathname
    )
    with hecdss.HecDss(str(directory / "a.dss")) as file:
        file.put(record)
    assert read_flood_model(basin_path).ponds[0].storage_m3 == pytest.approx([0, 3e5, 1e6])


def test_basin_file_equals_the_model_built_in_python(basin_path):
    outlets = [stormgen.Orifice(11, area_m2=2), stormgen.Spillway(13, 20, 1.6)]
    expected_model = stormgen.FloodModel(
        subbasins=[
            SubBasin("Étang 1", 12, "Dam", tc_h=2, storage_h=1),
            SubBasin("B-2", 12, "Sea", curve_number=100, transform="nrcs", tc_h=1 / 0.6),
        ],
        reaches=[stormgen.Reach("Channel", "Sea", "lag", 1.5)],
        junctions=[stormgen.Junction("Dam", "Channel"), stormgen.Junction("Sea")],
        ponds=[stormgen.Pond("Dam", [0, 1e6], None, [10, 15], "Dam", existing=True, outlets=outlets)],
        step_minutes=10,
        hms_numerics=True,
    )
    floods, expected = (route_flood(create_storms(40, 120), model) for model in (basin_path, expected_model))
    xr.testing.assert_allclose(floods, expected, atol=1e-6)
    assert abs(floods["balance_error"]).max() < 1e-9


def test_english_units_give_the_same_flood(basin_path):
    expected = route_flood(create_storms(120), basin_path)
    text = BASIN.replace("Metric", "English").replace("Area: 12", f"Area: {12 / 2.589988}")
    for key, metric_value, exponent in [
        ("Elevation", 11, 1),
        ("Elevation", 13, 1),
        ("Length", 20, 1),
        ("Area", 2, 2),
        ("Coefficient", 1.6, 0.5),
    ]:
        text = text.replace(f"{key}: {metric_value}\n", f"{key}: {metric_value / 0.3048**exponent}\n")
    basin_path.write_text(text, "utf-8")
    xr.testing.assert_allclose(route_flood(create_storms(120), basin_path), expected, 1e-4, 1e-6)


@pytest.mark.parametrize(
    "curve",
    [
        "Storage-Outflow Table: SQ\nInitial Storage: 200",
        "Storage-Outflow Table: SQ\nElevation-Storage Table: Dam table\nInitial Outflow: 20",
        "Elevation-Area Table: EA\nElevation-Outflow Table: EQ\nInitial Elevation: 11",
    ],
)
def test_outflow_curves_describe_the_same_linear_reservoir(basin_path, curve):
    tables = {
        "SQ": "storage_m3,flow_m3s\n0,0\n1e6,100",
        "EA": "stage_m,area_ha\n10,20\n12,20\n16,20",
        "EQ": "stage_m,discharge_m3s\n10,0\n15,100",
    }
    for name, text in tables.items():
        basin_path.with_name(f"{name}.csv").write_text(text)
    structures = BASIN[BASIN.index("Route: Controlled") : BASIN.index("End:\nReach")]
    basin_path.write_text(BASIN.replace(structures, f"Route: Modified Puls\n{curve}\n"), "utf-8")
    (pond,) = read_flood_model(basin_path).ponds
    assert pond.discharge_m3s == pytest.approx(pond.storage_m3 / 1e4)
    assert (pond.storage_m3[-1], pond.initial_storage_m3) == pytest.approx((1e6, 2e5))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LossRate: SCS", "LossRate: Green and Ampt", "'LossRate: Green and Ampt' in Étang 1"),
        ("Canopy: None", "Canopy: Simple", "Canopy: Simple"),
        ("Route: Lag", "Route: Muskingum Cunge", "'Route: Muskingum Cunge' in Channel"),
        ("Reach: Channel", "Diversion: Channel", "'Diversion' in Channel"),
        ("Conduit Outlet: Main", "Conduit Outlet: Auxiliary", "Conduit Outlet: Auxiliary"),
        ("End Spillway:", "Spillway Gate: Sluice\nEnd Spillway:", "Spillway Gate: Sluice"),
        ("End Spillway:", "End Spillway:\nPump: Head-Discharge Pump", "Pump: Head-Discharge Pump"),
        ("Description: one", "Flow Ratio: 0.5", "Flow Ratio: 0.5"),
        ("Curve Number: 80", "Curve Number: ", "has no 'Curve Number'"),
        ("Curve Number: 80", "Curve Number: 80,5", "expected a number"),
        ("Initial Elevation: 11", "Initial Elevation: 19", "outside its tables"),
        ("     Downstream: Channel\n", "", r"2 outlets \(Dam, Sea\)"),
        ("Sink: Sea\nEnd:", "Sink: Sea", "incomplete"),
        ("Sink: Sea", "Sink: Ocean", "'Sea', which is not in the file"),
    ],
)
def test_unsupported_or_invalid_content_is_refused_by_name(basin_path, old, new, message):
    basin_path.write_text(BASIN.replace(old, new), "utf-8")
    with pytest.raises(StormGenError, match=message):
        read_flood_model(basin_path)


def test_outlet_excludes_downstream_elements_but_not_a_diversion_into_it(basin_path):
    diversion = "Diversion: Side\nDownstream: Sea\nDivert To: Channel\nEnd:\n"
    basin_path.write_text(BASIN + diversion, "utf-8")
    assert [element.name for element in read_flood_model(basin_path, outlet="Dam").elements] == [
        "Étang 1",
        "Dam",
    ]
    with pytest.raises(StormGenError, match="'Diversion' in Side"):
        read_flood_model(basin_path, outlet="Channel")


def test_command_routes_gridded_and_tabulated_rain_alike(cli, basin_path, tmp_path):
    features = [
        {
            "type": "Feature",
            "properties": {"id": index, "label": name},
            "geometry": shapely.box(
                30_000 + 3000 * index, 721_000, 33_000 + 3000 * index, 725_000
            ).__geo_interface__,
        }
        for index, name in enumerate(["B-2", "Unused", "Étang 1"])
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:5070"}}
    (tmp_path / "b.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
    )
    stormgen.write_rain(make_rain(np.tile([10, 0, 40], (2, 3, 1))), tmp_path / "rain.nc")
    (tmp_path / "rain.csv").write_text(
        "Time,Étang 1 (mm),B-2 (mm)\n2020-06-01 01:00,40,10\n2020-06-01 02:00,40,10\n", "utf-8"
    )

    def compute_peak(rain_name, model_path, out_name, *options):
        exit_code, _, stderr = cli(
            "flood", tmp_path / rain_name, "--model", model_path, "--out", tmp_path / out_name, *options
        )
        assert exit_code == 0, stderr
        return pd.read_csv(tmp_path / out_name / "peaks.csv")["peak_m3s"].item()

    expected_m3s = compute_peak("rain.csv", basin_path, "tabulated")
    assert compute_peak("rain.nc", basin_path, "gridded", "--basin", tmp_path / "b.geojson") == pytest.approx(
        expected_m3s, 1e-4
    )
    assert compute_peak("rain.nc", tmp_path / "gridded/model.toml", "again") == pytest.approx(
        expected_m3s, 1e-4
    )
    assert (
        "--basin" in cli("flood", tmp_path / "rain.nc", "--model", basin_path, "--out", tmp_path / "none")[2]
    )


def test_toml_adds_alternatives_and_overrides_to_a_basin_file(basin_path):
    path = basin_path.with_name("model.toml")
    path.write_text(
        'hms_basin = "test.basin"\nrunoff.wetness = "wet"\n[[alternatives]]\nname = "New"\n'
        'ponds = [{at = "Channel", volume_m3 = 1e5, outlet_m3s = 5}]'
    )
    model = read_flood_model(path).select_alternative("New")
    assert [(pond.at, pond.existing) for pond in model.ponds] == [("Dam", True), ("Channel", False)]
    assert {subbasin.wetness for subbasin in model.subbasins} == {"wet"}


def test_missing_control_specifications_and_exceeded_reach_table_cause_warnings(basin_path):
    basin_path.with_name("a.control").unlink()
    with pytest.warns(stormgen.StormGenWarning, match="no control specifications"):
        model = read_flood_model(basin_path)
    reach = stormgen.Reach("Channel", "Sea", "modified-puls", storage_m3=[0, 1e4], discharge_m3s=[0, 1])
    with pytest.warns(stormgen.StormGenWarning, match="exceeds the storage-discharge table of Channel"):
        route_flood(create_storms(120), replace(model, reaches=[reach]))


def test_lag_interpolates_between_steps():
    outflow_m3s, _ = route_lag(np.array([[2.0, 6, 2, 2, 2]]), 1.25, 1)
    assert outflow_m3s[0] == pytest.approx([2, 2, 5, 3, 2])


@pytest.mark.parametrize("series_count", [1, 2])
def test_deficit_recovers_in_dry_steps_up_to_its_maximum(series_count):
    subbasin = SubBasin(
        "a", 1, loss="deficit-constant", initial_mm=5, max_deficit_mm=8, constant_mm_h=0, evaporation_mm_day=6
    )
    rain_mm = np.tile([20.0, 0, 20, 0, 0, 20], (series_count, 1))
    excess_mm = compute_excess(subbasin, rain_mm, np.full((series_count, 1), np.nan), 24, np.array([0]))
    assert excess_mm[-1] == pytest.approx([15, 0, 14, 0, 0, 12])


def test_baseflow_follows_the_month_and_the_recession_threshold():
    start_times = np.array(["2020-01-30", "2020-12-31"], "datetime64[s]")
    monthly = SubBasin("a", 1, monthly_baseflow_m3s=range(1, 13))
    baseflow_m3s = compute_baseflow(monthly, np.zeros((2, 3)), 24, np.array([0]), start_times)
    assert baseflow_m3s.tolist() == [[1, 1, 2], [12, 1, 1]]
    runoff_m3s = np.array([[0.0, 100, 20, 0, 0]])
    receding = SubBasin("a", 1, recession_ratio=0.5, threshold_m3s=8)
    total_m3s = runoff_m3s + compute_baseflow(receding, runoff_m3s, 24, np.array([0]), start_times[:1])
    assert total_m3s[0] == pytest.approx([0, 100, 20, 4, 2])


def test_calibration_scales_the_parameters_of_a_basin_file(basin_path):
    snyder = "Transform: Snyder\nSnyder Tp: 5\nSnyder Cp: 0.5"
    loss = "LossRate: SCS\nCurve Number: 75\nInitial Abstraction: 5"
    basin_path.write_text(
        f"Basin: A\nUnit System: Metric\nEnd:\nSubbasin: a\nArea: 50\n{snyder}\n{loss}\nEnd:"
    )
    model = read_flood_model(basin_path, step_minutes=60)
    rain = xr.DataArray(np.zeros(400), {"time": pd.date_range("2020-06-01T01", periods=400, freq="h")})
    rain[[50, 51, 52, 250, 251]] = 30
    flows_m3s = route_flood(rain, model.replace_subbasins(lag_h=3))["flow_m3s"]
    times = flows_m3s["start"].values[:, None] + pd.to_timedelta(flows_m3s["hour"].values, "h").to_numpy()
    gauge_m3s = pd.Series(flows_m3s.values.ravel(), times.ravel()).dropna()
    calibration = stormgen.calibrate_flood(rain, model, gauge_m3s, loss="given")
    assert calibration.model.subbasins[0].lag_h == pytest.approx(3, 0.1)
    assert abs(calibration.scores["peak_error"]).max() < 0.03
