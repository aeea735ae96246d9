"""Studies of storm catalogs and of daily rain, and a warmer climate next to the present one."""

import numpy as np
import pandas as pd
import pytest
from rainyday_catalogs import write_catalog
from study_helpers import disable_report

import stormgen
from stormgen import Grid, StormGenError
from stormgen.frequency import box_outline
from stormgen.rainfall import create_rain_array

pytestmark = [
    pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning"),
    pytest.mark.usefixtures("reduced_flood_outputs"),
]

BOX = [-95.9, 30.1, -95.7, 30.3]
STUDY = f'[rain]\nfiles = "rain.nc"\n[basin]\nbox = {BOX}\n'


def run_study(directory, text, name="study.toml"):
    (directory / name).write_text(text, "utf-8")
    return stormgen.run_study(directory / name, directory / "results")


def test_catalog_gives_floods_and_storage_in_both_climates(tmp_path):
    rain = stormgen.open_rain(write_catalog(tmp_path / "rain.nc"))
    results = run_study(
        tmp_path,
        STUDY + '[frequency]\nyears = "1999-2010"\nexclude_storms = [2]\nwarming_c = 2\n'
        "[storms]\ncount = 100\n[flood]\noutflow_m3s = 20\n",
    )
    assert results.checks.observed_years == pytest.approx(12)
    assert results.checks.catalog_storm_count == 39
    settings = stormgen.FrequencySettings(years=range(1999, 2011), exclude_storms=[2])
    expected = stormgen.rainfall_frequency(rain, box_outline(BOX), 24, settings).table
    np.testing.assert_allclose(results.tables["frequency/depths"].depth_mm, expected.depth_mm, rtol=1e-4)

    present, warmer = np.split(results.answer()["value"].to_numpy(), 2)
    rain_ratio, peak_ratio, storage_ratio = warmer / present
    assert rain_ratio == pytest.approx(1.07**2, rel=1e-4)
    assert min(peak_ratio, storage_ratio) > rain_ratio  # Losses do not grow in proportion to the rain.
    report = (results.directory / "report.html").read_text("utf-8")
    assert "Peak flows with 2 °C of warming" in report
    assert "It is a storm catalog: 39 storms" in report


def test_sst_file_runs_as_a_study(tmp_path, monkeypatch):
    disable_report(monkeypatch)
    write_catalog(tmp_path / "catalog.nc")
    text = "CATALOGNAME catalog.nc\nCREATECATALOG false\nDURATION 6\nEXCLUDESTORMS 1\n"
    results = run_study(tmp_path, text + "POINTAREA grid\nPOINTLON -95.75\nPOINTLAT 30.25", "job.sst")
    assert results.tables["frequency/depths"].storms[0] == 39


def test_daily_rain_gives_depths_and_no_floods(tmp_path):
    times = pd.date_range("2001-01-02", "2006-01-01")
    grid = Grid(-95.95 + 0.1 * np.arange(6), 30.05 + 0.1 * np.arange(4), "EPSG:4326")
    depths_mm = np.random.default_rng(0).gamma(0.2, 20, (len(times), *grid.shape))
    stormgen.write_rain(create_rain_array(depths_mm, times, grid), tmp_path / "rain.nc")
    with pytest.raises(StormGenError, match="24-hour steps; set run = false"):
        run_study(tmp_path, STUDY)
    results = run_study(tmp_path, STUDY + "[flood]\nrun = false\n")
    assert results.checks.observed_years == pytest.approx(5)
    assert results.checks.max_depth_mm == pytest.approx(depths_mm[:, 1:3, 1:3].mean((1, 2)).max(), rel=1e-2)
    assert results.tables["frequency/depths"].fixed_interval_factor[0] == 1.13


@pytest.mark.parametrize("rain_options", ["", "cell_km = 8\n"], ids=["native", "regridded"])
def test_radar_artefacts_are_reported_and_not_routed(tmp_path, monkeypatch, rain_options):
    if rain_options:
        disable_report(monkeypatch)
    grid = Grid(-96.1 + 0.04 * np.arange(16), 29.9 + 0.04 * np.arange(16), "EPSG:4326")
    depths_mm = np.full((48, *grid.shape), 2.0)
    depths_mm[5:15, 7, 7] = 40
    times = pd.date_range("2020-06-01T01:00", periods=48, freq="h")
    stormgen.write_rain(create_rain_array(depths_mm, times, grid), tmp_path / "rain.nc")
    results = run_study(tmp_path, STUDY.replace("[basin]", f"{rain_options}[basin]"))
    table_name = "record/artefacts" if rain_options else "checks/artefacts"
    assert results.tables[table_name].kind.tolist() == ["clutter"]
    assert results.checks.max_depth_mm == pytest.approx(48)
    assert results.tables["flood/peaks"].rain_mm.max() == pytest.approx(96)
    if not rain_options:
        assert "Maps of the wettest" in (results.directory / "report.html").read_text("utf-8")
