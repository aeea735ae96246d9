"""Satellite members widen a study's confidence limits, and do not lengthen the record."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from export_readers import run_swmm
from study_helpers import MINIMAL_STUDY, disable_report, run_study_text, write_study_inputs

import stormgen
from stormgen.extremes.pooling import pool_curves
from stormgen.satellite.model import PRESETS, Enhancer

pytestmark = pytest.mark.usefixtures("reduced_flood_outputs")
COLUMNS = ("depth_mm", "lower_mm", "upper_mm")


def write_imerg_files(directory):
    """Write six hours of a synthetic, moving storm as half-hourly files in the layout of IMERG subsets."""
    longitudes = np.arange(-32.05, -27.9, 0.1)
    latitudes = np.arange(28.45, 31.6, 0.1)
    directory.mkdir()
    for index, start_time in enumerate(pd.date_range("2020-06-01", periods=12, freq="30min")):
        rates_mm_h = 30 * np.exp(-((longitudes[:, None] + 30.3 - index / 20) ** 2) - (latitudes - 30) ** 2)
        end_time = start_time + pd.Timedelta(minutes=29, seconds=59)
        name = f"3B-HHR-E.MS.MRG.3IMERG.{start_time:%Y%m%d-S%H%M%S}-E{end_time:%H%M%S}.0000.V07B.HDF5.nc4"
        variable = xr.Variable(("time", "lon", "lat"), rates_mm_h[None].astype("f4"), {"units": "mm/hr"})
        coords = {"time": [start_time], "lon": longitudes, "lat": latitudes}
        xr.Dataset({"precipitation": variable}, coords).to_netcdf(directory / name)


@pytest.mark.parametrize("member_count", [2, 40])
def test_identical_members_keep_the_confidence_limits_of_one(member_count):
    curves = [pd.DataFrame([[100, 80, 150]], columns=COLUMNS) for _ in range(member_count)]
    np.testing.assert_allclose(pool_curves(curves, *COLUMNS), [[100, 80, 150]])


def test_pooled_limits_have_nominal_coverage_when_those_of_one_member_do_not():
    # The sampling error, the satellite's error and the spread of the members are equal, on logarithms.
    rng = np.random.default_rng(0)
    half_width = 1.645 * 0.2
    satellite_errors = rng.normal(0, 0.2, 4000) + rng.normal(0, 0.2, 4000)
    member_errors = [satellite_errors + rng.normal(0, 0.2, 4000) for _ in range(8)]
    curves = [
        pd.DataFrame(np.exp(np.add.outer(errors, [0, -half_width, half_width])), columns=COLUMNS)
        for errors in member_errors
    ]

    def compute_coverage(table):
        return ((table.lower_mm < 1) & (table.upper_mm > 1)).mean()

    assert compute_coverage(curves[0]) < 0.7
    assert 0.87 < compute_coverage(pool_curves(curves, *COLUMNS)) < 0.94


def test_members_of_a_long_record_widen_the_limits_and_add_no_years(tmp_path, monkeypatch):
    def write_scaled_members(rain, *, out, **kwargs):
        stormgen.write_rain(xr.concat([0.8 * rain.load(), 1.25 * rain], "member"), out)
        return stormgen.open_rain(out)

    def write_unchanged(rain, *, out, **kwargs):
        stormgen.write_rain(rain, out)
        return stormgen.open_rain(out)

    monkeypatch.setattr("stormgen.satellite.ensemble.correct", write_scaled_members)
    monkeypatch.setattr("stormgen.satellite.ensemble.downscale", write_unchanged)
    text = f"{MINIMAL_STUDY}[flood]\nselect = 30\noutflow_m3s = 300\ncheck_record = false\n"
    ensemble = run_study_text(write_study_inputs(tmp_path), f"{text}[satellite]\nmembers = 2")
    assert "its 2 corrected members" in (ensemble.directory / "report.html").read_text("utf-8")
    disable_report(monkeypatch)
    reference = run_study_text(tmp_path, text, "reference")

    rain = ensemble.get_target_row("frequency/depths")
    reference_rain = reference.get_target_row("frequency/depths")
    assert rain.depth_mm == pytest.approx(reference_rain.depth_mm, rel=0.01)
    assert rain.years == reference_rain.years
    assert rain.lower_mm < 0.8 * reference_rain.lower_mm
    assert rain.upper_mm > 1.25 * reference_rain.upper_mm

    flood = ensemble.get_target_row("flood/frequency")
    reference_flood = reference.get_target_row("flood/frequency")
    assert flood.peak_m3s == pytest.approx(reference_flood.peak_m3s, rel=0.15)
    assert flood.observed_years == reference_flood.observed_years
    assert flood.lower_m3s < 0.8 * reference_flood.lower_m3s
    assert flood.upper_m3s > 1.25 * reference_flood.upper_m3s

    total_rate = ensemble.tables["selection/selected"].rate_per_year.sum()
    assert total_rate == pytest.approx(reference.tables["selection/selected"].rate_per_year.sum(), rel=0.02)


def test_short_storm_passes_through_both_networks_and_gives_one_peak_per_member(tmp_path, monkeypatch):
    disable_report(monkeypatch)
    for task, cell_km in (("correct", 12), ("downscale", 6)):
        untrained = Enhancer(PRESETS["fast"][task](task).eval(), [{"cell_km": cell_km, "seconds": 0}])
        untrained.save(tmp_path / f"{task}.safetensors")
    rain = stormgen.open_rain(write_study_inputs(tmp_path, years=1) / "rain.nc").load()
    peak_index = int(rain.values.mean((1, 2)).argmax())
    stormgen.write_rain(rain[peak_index - 4 : peak_index + 4], tmp_path / "storm.nc")
    text = MINIMAL_STUDY.replace("rain.nc", "storm.nc") + (
        "[satellite]\nmembers = 3\nfactor = 2\n"
        'corrector = "correct.safetensors"\ndownscaler = "downscale.safetensors"'
    )
    results = run_study_text(tmp_path, text)
    assert stormgen.open_rain(results.directory / "downscaled/rain.nc").shape == (3, 8, 22, 26)
    assert results.tables["flood/peaks"].rain_mm.nunique() == 3
    assert results.answer()["return_period_years"].isna().all()
    finer_results = run_study_text(tmp_path, text.replace("factor = 2", "factor = 3"))
    assert finer_results.skipped == ["checks", "corrected"]


def test_imerg_files_and_shipped_models_give_a_report_and_a_swmm_run(tmp_path):
    write_imerg_files(tmp_path / "imerg")
    (tmp_path / "gauges.csv").write_text(
        "latitude,longitude,start,end,depth_mm\n30.04,-30.02,2020-06-01T00:00,2020-06-01T06:00,250\n"
    )
    results = run_study_text(
        tmp_path,
        '[rain]\nfiles = "imerg"\n[basin]\nbox = [-30.1, 29.9, -29.9, 30.1]\n[storms]\nhours = 6\n'
        '[satellite]\nmembers = 3\ngauges = "gauges.csv"\n[export]\nformat = "swmm"',
    )
    for text in ((results.directory / "report.html").read_text("utf-8"), str(results)):
        assert "before correction" in text
        assert "Satellite members" in text
    assert results.compare_alternatives().loc[0, ["statistic", "storm_count"]].tolist() == ["median", 3]

    corrected_grid, downscaled_grid = (
        stormgen.Grid.from_rain(stormgen.open_rain(results.directory / step_name / "rain.nc"))
        for step_name in ("corrected", "downscaled")
    )
    # Correction needs a margin of 100 km around the basin, and downscaling does not.
    assert corrected_grid.bbox[3] - 30.1 > 100 / 111 > downscaled_grid.bbox[3] - 30.1

    peaks = results.tables["flood/peaks"]
    exported_storms = results.tables["export-swmm/storms"]
    for storm in exported_storms.itertuples():
        start_time = pd.Timestamp(storm.start).tz_localize(None)
        end_time = pd.Timestamp(storm.end).tz_localize(None) + pd.Timedelta(hours=1)
        swmm_depths_mm = run_swmm(results.directory / "export-swmm" / storm.file, start_time, end_time)
        assert swmm_depths_mm.sum().item() == pytest.approx(peaks.rain_mm[storm.source_member], rel=1e-4)
    assert exported_storms.member.iloc[-1] == 2
    assert peaks.rain_mm.min() > 200  # The satellite has at most 180 mm.
    assert "rain gauges (1 in all)" in (results.directory / "report.html").read_text("utf-8")
