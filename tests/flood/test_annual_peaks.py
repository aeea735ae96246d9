"""Gauged annual peaks in each format, and PeakFQ's curves."""

import json

import numpy as np
import pytest

from stormgen import StormGenError, read_annual_peaks, read_peakfq

CFS = 0.3048**3
RDB = (
    "# Sites\n#  USGS 01234567 Mill Creek\nagency_cd\tsite_no\tpeak_dt\tpeak_va\tpeak_cd\n"
    "5s\t15s\t10d\t8s\t33s\n"
    "USGS\t01234567\t1913-03-00\t9000\t7,Bd\n"
    "USGS\t01234567\t2000-10-15\t300\nUSGS\t01234567\t2002-04-01\t700\t6\n"
    "USGS\t01234567\t2003-04-01\t\t\nUSGS\t01234567\t2004-09-30\t500\t\n"
)
WATSTORE = """N01234567       Mill Creek
301234567       191303     90007B
301234567       20001015    300                3.04
301234567       20020401    7006
301234567       20030401                      15.00
301234567       20040930    500
"""
SPREADSHEET = (
    "Peaks\nDate;Peak (cfs);Codes\n1913-03-00;9000;7\n"
    "15.10.2000;300;\n\n01.04.2002;700,0;6\n30.09.2004;500;\n"
)
PROPERTIES = [
    {
        "year": year,
        "month": month,
        "day": day,
        "value": value,
        "qualifier": codes,
        "parameter_code": parameter,
    }
    for year, month, day, value, codes, parameter in [
        (2004, 9, 30, "500", None, "00060"),
        (2004, 9, 30, "3.2", None, "00065"),
        (1913, 3, None, "9000", ["DAYUNKNOWN", "HISTORIC"], "00060"),
        (2000, 10, 15, "300", None, "00060"),
        (2002, 4, 1, "700", ["REGULATED"], "00060"),
    ]
]
RESPONSE = {"features": [{"properties": properties} for properties in PROPERTIES]}
EXPORT = """Station - 01234567  MILL CREEK
    Analysis\tEMA
    EXC_Prob\t0.0100\t0.5000
    Estimate\t0.1200E+06\t950.0
    Conf_Low\t*******\t800.
    Conf_Up \t200000.\t1100.
"""


@pytest.mark.parametrize(
    "text", [RDB, WATSTORE, SPREADSHEET, json.dumps(RESPONSE)], ids=["rdb", "watstore", "csv", "json"]
)
def test_every_format_gives_the_same_peaks(tmp_path, text):
    (tmp_path / "peaks").write_text(text, newline="\r\n")
    peaks = read_annual_peaks(tmp_path / "peaks")
    assert peaks["water_year"].tolist() == [1913, 2001, 2002, 2004]
    assert (peaks["peak_m3s"] / CFS).tolist() == pytest.approx([9000, 300, 700, 500])
    assert peaks["aep"].tolist() == pytest.approx([np.nan, 0.75, 0.25, 0.5], nan_ok=True)
    assert peaks["is_regulated"].tolist() == [False, False, True, False]
    assert peaks["date"].isna().tolist() == [True, False, False, False]


def test_csv_needs_only_years_and_peaks(tmp_path):
    (tmp_path / "peaks.csv").write_text("Year,Peak (m3/s)\n2001,5\n2002,9\n")
    assert read_annual_peaks(tmp_path / "peaks.csv")["return_period_years"].tolist() == pytest.approx(
        [1.5, 3]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RDB.replace("2002-04", "2001-04"), "several peaks in water year 2001"),
        (RDB.replace("01234567\t2004", "07654321\t2004"), "2 sites"),
        (json.dumps(RESPONSE | {"links": [{"rel": "next"}]}), "last page"),
        ('{"value": 1}', "not a USGS JSON"),
        ("date,peak_cfs\n03/10/2001,5\n", "ambiguous"),
        ("date,peak_cfs\nspring,5\n", "no valid `date`"),
    ],
    ids=range(6),
)
def test_invalid_peaks_are_refused(tmp_path, text, message):
    (tmp_path / "peaks").write_text(text)
    with pytest.raises(StormGenError, match=message):
        read_annual_peaks(tmp_path / "peaks")


def test_peakfq_curve_is_sorted_and_an_incomplete_one_is_refused(tmp_path):
    path = tmp_path / "a.EXP"
    path.write_text(EXPORT)
    curve = read_peakfq(path).set_index("return_period_years").drop(columns="aep") / CFS
    assert curve.index.tolist() == [2, 100]
    np.testing.assert_allclose(curve, [[950, 800, 1100], [120_000, np.nan, 200_000]])
    for text, message in [(EXPORT.replace("\t950.0", ""), "no complete curve"), (RDB, "not a PeakFQ export")]:
        path.write_text(text)
        with pytest.raises(StormGenError, match=message):
            read_peakfq(path)


def test_usgs_reference_files(shared):
    directory = shared / "reference"
    assert len(read_annual_peaks(directory / "usgs_flow/peaks_01542500_excerpt.rdb")) == 18
    assert read_annual_peaks(directory / "usgs_flow/peaks_03606500.json")["is_historic"].sum() == 3
    peaks = read_annual_peaks(directory / "peakfq/HU02_WATSTORE.txt", "01199050")
    assert (peaks["aep"].count(), peaks["is_historic"].sum()) == (52, 2)  # As PeakFQ counts them.
    curve = read_peakfq(directory / "peakfq/HU02_7_5_1.EXP", "01614000").set_index("aep").filter(like="_m3s")
    assert (curve.loc[0.01] / CFS).tolist() == pytest.approx([23_380, 17_950, 39_920])
