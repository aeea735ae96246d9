"""Design storms from a plain depth, and from any depth-duration-frequency table."""

import numpy as np
import pandas as pd
import pytest

from stormgen import StormGenError, design_storm, read_ddf

WIDE_TABLE = "duration_h,2,100\n1,20,50.8\n24,60,127\n"


def write_table(tmp_path, text):
    (tmp_path / "ddf.csv").write_text(text)
    return tmp_path / "ddf.csv"


@pytest.mark.parametrize(
    "text",
    [
        f"Depths (mm)\n{WIDE_TABLE}",
        "Duration,100-yr (in),2-yr (in)\n1 day,5,2.4\n60-min,2,0.8\n",
        "Depth (mm)\nDuration (min);50%;1%\n60;20;50,8\n1440;60;127\nSource: the county\n",
        "Intensity (mm/hr)\nhours,2,100\n1,20,50.8\n24,2.5,5.291667\n",
        "Depths (mm)\nARI,AEP,1h,24h\n2,0.5,20,60\n100,0.01,50.8,127\nErrors (mm)\nARI,1h\n2,1\n",
        "duration_min,return_period_years,depth_in\n60,100,2\n1440,100,5\n",
    ],
)
def test_table_layouts_give_the_same_storm(tmp_path, text):
    storm = design_storm(ddf=write_table(tmp_path, text))
    assert [storm.max(), storm.sum()] == pytest.approx([50.8, 127])
    assert storm.attrs["series"] == "annual"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WIDE_TABLE, "does not state its units"),
        ("Depths (mm)\nDuration,2,100\n60,20,50\n", "needs a label"),
        (f"Depths (mm)\n{WIDE_TABLE}48,70,\n", "2 numbers"),
        (f"Depths (mm)\n{WIDE_TABLE}24,70,130\n", "twice"),
        ("time,depth_mm\n2020-01-01,3\n", "no depth-duration-frequency table"),
    ],
)
def test_incomplete_tables_are_refused(tmp_path, text, message):
    with pytest.raises(StormGenError, match=message):
        read_ddf(write_table(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "return_period_years,depth_mm,duration_h,area_km2\n100,50,1,500\n100,127,24,500\n",
        "duration_h,100_year_mm_h,area_km2,series\n1,50,500,annual\n24,5.2916667,500,annual\n",
        "basin,duration_h,2_year_mm,100_year_mm,area_km2\nupper,1,20,50,500\nupper,24,60,127,500\n",
    ],
)
def test_basin_depths_of_frequency_are_not_reduced_again(tmp_path, text):
    path = write_table(tmp_path, text)
    assert design_storm(ddf=path, basin=500).sum() == pytest.approx(127)
    with pytest.raises(StormGenError, match="must not be reduced again"):
        design_storm(ddf=path, basin=500, reduction="tp40")


def test_command_takes_a_depth_or_a_table(tmp_path, cli):
    out = tmp_path / "storm.csv"
    assert cli("design", "--depth", 429, "--pattern", "nrcs-iii", "--area-km2", 500, "--out", out)[0] == 0
    assert pd.read_csv(out).depth_mm.cumsum()[[11, 23]].tolist() == pytest.approx([429 / 2, 429])
    assert cli("design", "--ddf", write_table(tmp_path, WIDE_TABLE), "--units", "in", "--out", out)[0] == 0
    assert pd.read_csv(out).depth_mm.sum() == pytest.approx(127 * 25.4)
    assert "needs a --pattern" in cli("design", "--depth", 429, "--out", out)[2]
    assert "exactly one" in cli("design", "--out", out)[2]
    np.testing.assert_allclose(design_storm(hours=3, depth_mm=30, pattern="uniform"), [10, 10, 10])


@pytest.mark.parametrize(
    ("file_name", "expected_mm", "series"),
    [
        ("atlas14_new_caney_pds.csv", 17.3 * 25.4, "partial"),
        ("atlas14_springfield_il_cgi.txt", 6.15 * 25.4, "partial"),
        ("bom_ifd_all_design.csv", 181, "annual"),
        ("hirds_v4_kaiapoi.csv", 132, "annual"),
    ],
)
def test_agency_downloads_are_read(shared, file_name, expected_mm, series):
    storm = design_storm(ddf=shared / "reference/ddf" / file_name)
    assert storm.sum() == pytest.approx(expected_mm)
    assert storm.attrs["series"] == series
