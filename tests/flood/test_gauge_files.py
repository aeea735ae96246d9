"""Gauged flow in USGS layouts and local time, and tables with a row of units."""

import json

import numpy as np
import pandas as pd
import pytest

from stormgen import StormGenError
from stormgen.flood.gauge_files import read_flow
from stormgen.flood.tables import read_pond_table

M3S_PER_CFS = 0.3048**3
RDB = """# Discharge, cubic feet per second
#    TS   parameter     Description
agency_cd\tsite_no\tdatetime\ttz_cd\t7_00065\t7_00065_cd\t8_00060\t8_00060_cd
5s\t15s\t20d\t6s\t14n\t10s\t14n\t10s
USGS\t01000001\t2020-11-01 01:00\tCDT\t3.5\tA\t100\tA
USGS\t01000001\t2020-11-01 01:00\tCST\t3.6\tA\t200\tA
USGS\t01000001\t2020-11-01 02:00\tCST\t3.7\tA\tIce\tP
"""


def read_flow_text(tmp_path, text):
    (tmp_path / "gauge.txt").write_text(text, "utf-8")
    return read_flow(tmp_path / "gauge.txt")


def format_water_data():
    readings = [(7, "00060", "200"), (6, "00060", "100"), (6, "00065", "3.5"), (8, "00060", None)]
    features = [
        {
            "properties": {
                "time": f"2020-11-01T0{hour}:00:00+00:00",
                "parameter_code": code,
                "statistic_id": "00011",
                "value": value,
                "unit_of_measure": "ft^3/s" if code == "00060" else "ft",
                "qualifier": ["ICE"],
            }
        }
        for hour, code, value in readings
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def format_waterml():
    readings = [
        ("01:00:00.000-05:00", "100"),
        ("01:00:00.000-06:00", "200"),
        ("02:00:00.000-06:00", "-999999"),
    ]
    series = {
        "sourceInfo": {"siteCode": [{"value": "01000001"}]},
        "variable": {"variableCode": [{"value": "00060"}]},
        "values": [
            {"value": [{"dateTime": f"2020-11-01T{time}", "value": value} for time, value in readings]}
        ],
    }
    return json.dumps({"value": {"timeSeries": [series]}})


@pytest.mark.parametrize("text", [RDB, RDB.replace("\t", ","), format_water_data(), format_waterml()])
def test_usgs_layouts_are_read_across_the_end_of_daylight_time(tmp_path, text):
    flow_m3s = read_flow_text(tmp_path, text)
    assert list(flow_m3s.index) == list(pd.date_range("2020-11-01T06:00", periods=3, freq="h"))
    assert flow_m3s.values / M3S_PER_CFS == pytest.approx([100, 200, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        "time,discharge_m3s\n2020-06-20 07:00 UTC-5,3",
        "time,discharge_m3s\n2020-06-20 17:30 (GMT+05:30),3",
        "time,discharge_m3s\n6/20/2020 8:00 AM EDT,3",
        "time,discharge_m3s\n6/20/2020 12:00 PM,3",
        "time,discharge_m3s\n2020-06-20T07:00:00-0500,3",
        "time,tz_cd,discharge_m3s\n2020-06-20 07:00,UTC-5,3",
        "time,tz_cd,discharge_m3s\n2020-06-20T12:00Z,EDT,3",
        "datetime,timezone,discharge_m3s\n2020-06-20 14:00,Europe/Paris,3",
        "date,time,tz,discharge_m3s\n2020-06-20,24:00,NZST,3",
        "Details,,Values\ntime,tz_cd,discharge_m3s\n,,-\n2020-06-20 08:00,EDT,3",
        "Time,Discharge\n(UTC-5),(m³/s)\n2020-06-20 07:00,3",
        "Time,Discharge\nyyyy-mm-dd hh:mm,m3/s\n2020-06-20 12:00,3",
    ],
)
def test_time_zones_are_converted_to_utc(tmp_path, text):
    assert read_flow_text(tmp_path, text).to_dict() == {pd.Timestamp("2020-06-20T12:00"): 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,discharge_m3s\n2020-06-20 07:00 CST,3", "'CST' is unknown or ambiguous"),
        ("time,tz_cd,discharge_m3s\n2020-06-20 07:00,local,3", "'local' is unknown"),
        ("time,tz_cd,discharge_m3s\n2020-06-20 07:00,EDT,3\n2020-06-20 08:00,,3", "no time zone"),
        ("time,tz_cd,discharge_m3s\n2020-06-20 07:00,,3", "no time zone"),
        ("time,discharge_m3s\n07:00,3", "no date"),
        (RDB.replace("01000001", "01000002", 1), "several sites"),
        (RDB.replace("8_00060", "8_00060_00003"), "daily values"),
        (RDB.replace("7_00065", "7_00060"), "several discharge columns"),
        ('{"features": []}', "not a USGS JSON response"),
    ],
)
def test_ambiguous_gauge_files_are_refused(tmp_path, text, message):
    with pytest.raises(StormGenError, match=message):
        read_flow_text(tmp_path, text)


@pytest.mark.parametrize(
    "header",
    [
        "Stage,Storage,Discharge\nft,ac-ft,cfs",
        "Elevation,Volume,Outflow\n(feet),(acre-feet),(ft³/s)",
        "stage_ft,storage_acft,discharge_cfs\nft,AF,cfs",
        "Stage [ft],Storage(acre-ft),Discharge (ft^3/s)",
    ],
)
def test_pond_units_may_be_in_the_header_or_below_it(tmp_path, header):
    (tmp_path / "pond.csv").write_text(f"{header}\n0,0,0\n10,1,100\n", "utf-8")
    top_row = [column[-1] for column in read_pond_table(tmp_path / "pond.csv").values()]
    assert top_row == pytest.approx([1233.48, 2.83168, 3.048], 1e-5)


@pytest.mark.parametrize("units_row", ["m,acre-ft,m3/s", "m,1000 m3,m3/s"])
def test_units_row_that_contradicts_the_header_is_refused(tmp_path, units_row):
    (tmp_path / "pond.csv").write_text(f"stage_m,storage_m3,discharge_m3s\n{units_row}\n0,0,0\n10,1,100\n")
    with pytest.raises(StormGenError, match="storage_m3"):
        read_pond_table(tmp_path / "pond.csv")


def test_usgs_downloads_are_read(shared):
    directory = shared / "reference/usgs_flow"
    flow_m3s = read_flow(directory / "iv_02109500.rdb")
    assert len(flow_m3s) == 672
    assert flow_m3s.idxmax() == pd.Timestamp("2018-09-25T04:00")
    assert flow_m3s.max() == pytest.approx(14_200 * M3S_PER_CFS)
    assert read_flow(directory / "iv_03606500_00060_dst.json").count() == 12
    assert read_flow(directory / "iv_06214500_00060_ice.json").isna().sum() == 13


@pytest.mark.parametrize(("case", "file_name"), [("gauge_rdb", "gauge.rdb"), ("gauge_zone", "gauge.csv")])
def test_fault_cases_peak_at_the_known_time(shared, case, file_name):
    directory = shared / "faults" / case
    expected = json.loads((directory / "case.json").read_text())["expected"]["gauged_peak_time"]
    assert read_flow(directory / file_name).idxmax().tz_localize("UTC") == pd.Timestamp(expected)
