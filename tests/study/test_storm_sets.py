"""A study routes named storm sets through its alternatives, and reports them with their provenance."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from study_helpers import GRID, disable_report, run_study_text, write_atlas_table, write_storm_inputs

import stormgen
from stormgen import StormGenError
from stormgen.extremes.rates import compute_return_levels
from stormgen.flood import FloodModel, FloodScore, Pond, SubBasin
from stormgen.flood.model_file import format_flood_model
from stormgen.rainfall import create_rain_array
from stormgen.report.study.limitations import remove_instructions
from stormgen.storms.schema import Provenance, StormMethod, encode_provenance
from stormgen.study.inputs import open_study_inputs
from stormgen.study.sampling_error import estimate_median_error, estimate_stratified_error

pytestmark = pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning")
BASIN = '[basin]\nfile = "basin.geojson"\n'
DESIGN = '[design]\ndepth_mm = 150\npattern = "nrcs-ii"\natlas14 = "atlas.csv"\n'
ALTERNATIVES = "".join(
    f'[[flood.alternatives]]\nname = "{name}"\n'
    f"[[flood.alternatives.ponds]]\nvolume_m3 = {volume}\noutlet_m3s = 300\n"
    for name, volume in (("Small", 1e6), ("Large", 2e8))
)
STORM_SETS = """
[[storm_sets]]
name = "Gauged/May"
origin = "observed"
files = "storm.nc"
end = 2020-05-02T06:00:00
[[storm_sets]]
name = "Moved"
origin = "transposed"
files = "storm.nc"
placement = "random"
members = 8
at_design_depth = true
"""
STUDY = f"{BASIN}{DESIGN}[flood]\noutflow_m3s = 300\n{ALTERNATIVES}{STORM_SETS}"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    disable_report(monkeypatch)
    return write_storm_inputs(tmp_path)


def test_every_set_and_alternative_matches_the_library_and_only_changed_steps_run_again(directory):
    results = run_study_text(directory, STUDY)
    rain = stormgen.open_rain(directory / "storm.nc")
    moved = stormgen.transpose_storms(
        rain, results.basin, hours=24, placement="random", members=8, basin_depth_mm=150
    )
    rain_by_set = {
        "Design storm": stormgen.design_storm(depth_mm=150, pattern="nrcs-ii", basin=results.area_km2),
        "Gauged/May": stormgen.basin_rain(rain[:30], results.basin),
        "Moved": stormgen.basin_rain(moved, results.basin),
    }
    table = pd.read_csv(results.directory / "comparison.csv").set_index(["storm_set", "alternative"])
    assert len(table) == 6
    for set_name, storms in rain_by_set.items():
        for name, volume_m3 in (("Small", 1e6), ("Large", 2e8)):
            model = FloodModel(
                (SubBasin("basin", results.area_km2),), (Pond.from_orifice("1", volume_m3, 300),)
            )
            floods = stormgen.route_flood(storms, model, tail_h=24)
            row = table.loc[set_name, name]
            assert row.max_peak_m3s == pytest.approx(floods["peak_m3s"].max().item(), rel=1e-4)
            assert row.peak_m3s == pytest.approx(
                np.quantile(floods["peak_m3s"], 0.5, method="inverted_cdf"), rel=1e-4
            )
            assert row.overtopping_count == floods["pond_overtopped"].sum()
    small, large = results.verdicts
    assert small.headline == "“Small” (1.00\xa0million\xa0m³ in 1 pond) does not hold."
    assert "A pond overtops in every storm of all 3 storm sets." in small.details
    assert large.is_adequate
    answer = results.answer()
    assert answer["provenance"].notna().all()
    assert answer.query("storm_set == 'Moved'")["provenance"].str.match("transposed.*150 mm").all()

    changed = run_study_text(directory, STUDY.replace("200000000.0", "3e8"))
    executed_steps = set(changed.step_names) - set(changed.skipped)
    assert {name for name in executed_steps if not name.startswith("summary")} == {
        "flood.Design_storm.Large",
        "flood.Gauged_May.Large",
        "flood.Moved.Large",
    }


def test_design_storm_needs_neither_rain_nor_a_polygon(tmp_path):
    write_atlas_table(tmp_path / "atlas.csv")
    text = '[basin]\narea_km2 = 30\n[design]\natlas14 = "atlas.csv"\n'
    text += "[[flood.ponds]]\nvolume_m3 = 1e4\noutlet_m3s = 9"
    results = run_study_text(tmp_path, text)
    expected_mm = float(stormgen.design_storm(tmp_path / "atlas.csv", basin=30, series="annual").sum())
    assert results.tables["design/peaks"].rain_mm[0] == pytest.approx(expected_mm)
    (summary,) = results.storm_sets.values()
    # A nested storm has the same return period at every duration.
    np.testing.assert_allclose(summary.durations["max_years"], 100, 0.02)
    assert "does not hold" in (results.directory / "report.html").read_text("utf-8")


def test_supplied_storms_keep_their_provenance_and_warnings_and_a_rare_hour_is_flagged(directory):
    depths_mm = np.full((3, 24, *GRID.shape), 250 / 24, "float32")
    depths_mm[0] = 100 / 23
    depths_mm[0, 12] = 150
    provenance = Provenance(
        StormMethod.GENERATED, "mine", "MRMS", "scaled to 250 mm", ("Far outside the range.",)
    )
    storms = create_rain_array(depths_mm, pd.date_range("2001-01-01T01:00", periods=24, freq="h"), GRID)
    stormgen.write_rain(storms.assign_attrs(encode_provenance(provenance)), directory / "set.nc")
    for tables in ('[storms]\nfile = "set.nc"', '[[storm_sets]]\nname = "set.nc"\nfile = "set.nc"'):
        results = run_study_text(directory, BASIN + DESIGN + tables)
        assert "set.nc: Far outside the range." in results.cautions
        assert any(
            re.match("set.nc: In 1 of 3 storms, the wettest 1-hour", text) for text in results.cautions
        )
        provenances = set(pd.read_csv(results.directory / "answer.csv")["provenance"])
        assert "generated by the model “mine” from MRMS, scaled to 250 mm" in provenances


def test_hec_hms_basin_file_is_the_model(shared, tmp_path):
    basin_file = shared / "reference/hms_scs/SEP3.basin"
    results = run_study_text(
        tmp_path, f"[design]\ndepth_mm = 200\npattern = 'uniform'\n[flood]\nmodel = '{basin_file}'"
    )
    expected = stormgen.route_flood(
        stormgen.design_storm(depth_mm=200, pattern="uniform", basin=150), basin_file
    )
    assert results.compare_alternatives().peak_m3s[0] == pytest.approx(expected["peak_m3s"].item())
    assert "read from a HEC-HMS basin file" in (results.directory / "report.html").read_text("utf-8")


def test_named_design_set_is_exported_for_its_hec_hms_model(shared, directory):
    pytest.importorskip("hecdss")
    text = f"[flood]\nmodel = '{shared}/reference/hms_scs/SEP3.basin'\n[export]\nformat = 'hms'\n"
    text += "[[storm_sets]]\nname = 'A'\norigin = 'design'\ndepth_mm = 200\npattern = 'uniform'"
    results = run_study_text(directory, text)
    assert results.tables["export-hms.A/storms"].basin_depth_mm.tolist() == pytest.approx([200])


def test_calibration_errors_and_gauged_peaks_are_reported(tmp_path):
    scores = (
        FloodScore("2014-10-10T00:00Z", "fit", 0.9, 200, 190),
        FloodScore("2014-11-03T00:00Z", "test", 0.81, 317, 232),
    )
    model = replace(FloodModel((SubBasin("basin", 383),)), calibration=scores)
    (tmp_path / "model.toml").write_text(format_flood_model(model))
    pd.DataFrame({"water_year": range(2001, 2010), "peak_m3s": range(100, 1000, 100)}).to_csv(
        tmp_path / "peaks.csv", index=False
    )
    text = (
        "[design]\ndepth_mm = 90\npattern = 'uniform'\n[flood]\nmodel = 'model.toml'\ngauged_peaks = "
        "'peaks.csv'"
    )
    results = run_study_text(tmp_path, text)
    html = (results.directory / "report.html").read_text("utf-8")
    assert "232\xa0m³/s against a gauged 317\xa0m³/s (−27%)" in html
    assert "uncalibrated" not in html
    (line,) = [
        line for line in results.plot("flood").axes[0].lines if line.get_label() == "Gauged annual peaks"
    ]
    assert line.get_xydata().max(0) == pytest.approx([10, 900])


@pytest.mark.parametrize(
    ("tables", "expected_message"),
    [
        ("name = 'A'", "has no origin"),
        ("name = 'A'\norigin = 'observed'", "has no rain"),
        ("name = 'A'\norigin = 'generated'", "has no depth"),
        ("name = 'A'\norigin = 'generated'\nat_design_depth = true", r"needs the table \[design\]"),
        ("name = 'A'\norigin = 'design'\nmembers = 5", "members in the storm set 'A' has no effect"),
        ("name = 'A'\norigin = 'design'\nmembrs = 5", r"unknown in \[\[storm_sets\]\] number 1; use members"),
        ("name = 'A'\nfile = 'a.nc'\n[[storm_sets]]\nname = 'A'\nfile = 'b.nc'", "rename one"),
        ("name = 'A'\norigin = 'observed'\nfiles = 'absent'", "absent does not exist"),
    ],
)
def test_invalid_storm_set_is_rejected_before_any_step(tmp_path, tables, expected_message):
    (tmp_path / "study.toml").write_text(f"[basin]\nbox = [0, 0, 0.1, 0.1]\n[[storm_sets]]\n{tables}")
    with pytest.raises(StormGenError, match=expected_message):
        open_study_inputs(tmp_path / "study.toml")


def test_sampling_errors_match_the_variation_between_seeds():
    rng = np.random.default_rng(0)
    edges = np.geomspace(1e-3, 5, 601)
    rates = np.diff(edges)

    def compute_level(floods):
        return compute_return_levels(
            floods["peak_m3s"].values, floods["rate_per_year"].values, np.array([0.01])
        )[0]

    levels, level_errors, medians, median_errors = [], [], [], []
    for index in range(120):
        depths_mm = 40 * (edges[:-1] + rates * rng.random(600)) ** -0.25
        coords = {"rate_per_year": ("member", rates), "basin_depth_mm": ("member", depths_mm)}
        floods = xr.Dataset({"peak_m3s": ("member", depths_mm * rng.lognormal(0, 0.2, 600))}, coords)
        peaks_m3s = rng.lognormal(6, 0.3, 50)
        levels.append(compute_level(floods))
        medians.append(np.median(peaks_m3s))
        if index < 12:
            level_errors.append(estimate_stratified_error(floods, compute_level))
            median_errors.append(estimate_median_error(peaks_m3s, np.ones(50)))
    assert np.mean(level_errors) == pytest.approx(np.std(levels) / np.mean(levels), rel=0.3)
    assert np.mean(median_errors) == pytest.approx(np.std(medians) / np.mean(medians), rel=0.3)


@pytest.mark.parametrize(
    ("warning", "expected_text"),
    [
        ("3 storms have no peak flow; see `fill_gaps_h` in [flood].", "3 storms have no peak flow."),
        ("a.csv is 30 km away; download a.csv again. It is old.", "a.csv is 30 km away. It is old."),
        ("A pond is overtopped; its stage is the crest.", "A pond is overtopped; its stage is the crest."),
    ],
)
def test_report_keeps_the_cause_of_a_warning_and_omits_its_remedy(warning, expected_text):
    assert remove_instructions(warning) == expected_text
