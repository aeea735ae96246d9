"""A study matches the library and the commands, skips unchanged steps, and preserves existing results."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from study_helpers import GRID, MINIMAL_STUDY, disable_report, run_study_text, write_study_inputs

import stormgen
from stormgen import StormGenError
from stormgen.errors import Parameter
from stormgen.exporters import open_storms
from stormgen.flood import FloodModel, SubBasin
from stormgen.frequency.checkpoint import SearchCheckpoint
from stormgen.rainfall import create_rain_array
from stormgen.report.study.assumptions import build_assumptions_section
from stormgen.report.study.summary import build_summary_section
from stormgen.study.inputs import open_study_inputs
from stormgen.study.key_names import substitute_study_keys
from stormgen.study.study_file import read_study_file

pytestmark = [
    pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning"),
    pytest.mark.usefixtures("reduced_flood_outputs"),
]
POND_STUDY = MINIMAL_STUDY + (
    "[flood]\noutflow_m3s = 300\nselect = 30\ncheck_record = false\n"
    '[[flood.ponds]]\nvolume_m3 = 8e6\noutlet_m3s = 300\n[export]\nformat = "swmm"\n'
)
PEAKS_STUDY = POND_STUDY.replace("select = 30", 'select = 30\npeaks = "peaks.csv"')


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    directory = write_study_inputs(tmp_path_factory.mktemp("study"))
    with pytest.MonkeyPatch.context() as patch:
        disable_report(patch)
        return run_study_text(directory, POND_STUDY)


@pytest.fixture
def directory(first_run, tmp_path, monkeypatch):
    """A copy of that study and its results, in a directory whose name looks like a glob pattern."""
    disable_report(monkeypatch)
    return shutil.copytree(first_run.directory.parent, tmp_path / "job [2]")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_text(path, text):
    path.write_text(text, "utf-8")
    return path


def get_executed_steps(results):
    return {name for name in set(results.step_names) - set(results.skipped) if not name.startswith("summary")}


def write_doubled_peaks(results, path):
    selected = results.tables["selection/selected"]
    pd.DataFrame({"member": selected.member, "peak_m3s": 2 * selected.peak_m3s}).to_csv(path, index=False)


def test_rain_and_flood_curves_match_the_library(first_run):
    rain = stormgen.open_rain(first_run.directory.parent / "rain.nc")
    frequency = stormgen.rainfall_frequency(rain, first_run.basin)
    columns = ["depth_mm", "lower_mm", "upper_mm"]
    np.testing.assert_allclose(first_run.tables["frequency/depths"][columns], frequency.table[columns], 1e-6)
    assert first_run.storms.curve_error < 0.05

    model_without_pond = FloodModel((SubBasin("basin", float(first_run.basin.areas_km2[0])),))
    storms = stormgen.basin_rain(stormgen.scenarios(frequency, 300), first_run.basin)
    expected = stormgen.flood_frequency(stormgen.route_flood(storms, model_without_pond))
    curve = first_run.tables["flood/frequency"]
    np.testing.assert_allclose(curve.peak_without_m3s, expected.peak_m3s, 1e-5)
    np.testing.assert_allclose(first_run.flood.curve.peak_m3s, curve.peak_m3s, 1e-6)
    assert (curve.peak_m3s < curve.peak_without_m3s)[:6].all()
    assert ((curve.lower_m3s <= curve.peak_m3s) & (curve.peak_m3s < curve.upper_m3s))[:6].all()
    answer = pd.read_csv(first_run.directory / "answer.csv").set_index("quantity")["value"]
    assert answer["peak flow with the project"] == pytest.approx(curve.peak_m3s[5])
    exported_files = list((first_run.directory / "export-swmm").glob("*.dat"))
    assert len(exported_files) == first_run.selection.storm_count


def test_flood_command_reproduces_the_curve_and_storage_from_the_study_storms(directory, cli):
    model_path = write_text(
        directory / "model.toml", 'basin = "basin.geojson"\n[[ponds]]\nvolume_m3 = 8e6\noutlet_m3s = 300\n'
    )
    options = ["--outflow", 300, "--years", 100, "--tail-hours", 24, "--fill-gaps", 3]
    storms_path = directory / "results/storms/storms.nc"
    output_directory = directory / "floods"
    assert cli("flood", storms_path, "--model", model_path, "--out", output_directory, *options)[0] == 0
    for step_name, file_name in (("flood", "frequency.csv"), ("storage", "storage.csv")):
        expected = pd.read_csv(directory / "results" / step_name / file_name)
        pd.testing.assert_frame_equal(pd.read_csv(output_directory / file_name), expected)


def test_export_of_a_study_directory_names_its_storm_sets(directory):
    with pytest.raises(StormGenError, match="whole study; give its subdirectory `selection` or `storms`"):
        stormgen.export(directory / "results", directory / "out", "csv", directory / "basin.geojson")
    for step_name, table_name in (("selection", "selected.csv"), ("storms", "storms.csv")):
        step_directory = directory / "results" / step_name
        assert len(open_storms(step_directory)) == len(pd.read_csv(step_directory / table_name))


def test_dss_has_a_series_for_each_subbasin(directory):
    hecdss = pytest.importorskip("hecdss")
    (directory / "model.toml").write_text('basin = "basin.geojson"\nby = "name"\ndownstream = "to"\n')
    flood_table = '[flood]\nmodel = "model.toml"\nselect = 30\ncheck_record = false\n'
    results = run_study_text(directory, f'{MINIMAL_STUDY}{flood_table}[export]\nformat = "dss"\n')
    export_directory = results.directory / "export-dss"
    labels = pd.read_csv(export_directory / "basins.csv").label
    with hecdss.HecDss(str(export_directory / "storm_000.dss")) as file:
        paths = file.get_catalog().uncondensed_paths
    assert len(labels) == 2
    assert {path.split("/")[2] for path in paths if "PRECIP-INC" in path} == set(labels)
    assert any("/PRECIPITATION/" in path for path in paths)


def test_only_the_steps_that_a_change_affects_run_again(directory, first_run):
    results = run_study_text(directory, f'title = "Another"\n# A comment\n{POND_STUDY}')
    assert get_executed_steps(results) == set()
    assert results.checks == first_run.checks
    pd.testing.assert_frame_equal(results.flood.curve, first_run.flood.curve, check_exact=True)

    results = run_study_text(directory, POND_STUDY.replace("outflow_m3s = 300", "outflow_m3s = 9000"))
    assert get_executed_steps(results) == {"storage"}
    assert results.get_target_row("storage/storage").orifice_m3 == 0

    larger_pond_study = POND_STUDY.replace("8e6", "9e6")
    results = run_study_text(directory, larger_pond_study)
    assert get_executed_steps(results) == {"flood", "storage", "selection", "export-swmm"}

    (directory / "results/storage/storage.csv").write_text("edited by the user")
    assert get_executed_steps(run_study_text(directory, larger_pond_study)) == {"storage"}


@pytest.mark.parametrize("file_name", ["rain.nc", "basin.geojson"])
def test_changed_input_file_invalidates_the_cache(directory, file_name):
    path = directory / file_name
    if file_name == "rain.nc":
        path.touch()
    else:
        path.write_text(path.read_text().replace("30.1", "30.12"))
    results = run_study_text(directory, f"{MINIMAL_STUDY}[flood]\nrun = false")
    assert get_executed_steps(results) == {"checks", "frequency"}
    assert not (directory / "results/flood").exists()


def test_failed_run_preserves_the_results_and_its_completed_steps(directory):
    (directory / "results/flood/notes.txt").write_text("user notes")
    original_files = read_files(directory / "results")
    larger_pond_study = POND_STUDY.replace("8e6", "9e6")
    with pytest.raises(StormGenError, match=r"Step storage: `outflow_m3s` in \[flood\] is -1"):
        run_study_text(directory, larger_pond_study.replace("outflow_m3s = 300", "outflow_m3s = -1"))
    assert read_files(directory / "results") == original_files
    assert "flood" in run_study_text(directory, larger_pond_study).skipped
    assert (directory / "results/flood/notes.txt").read_text() == "user notes"
    assert not (directory / "results.resume").exists()


def test_external_peaks_are_read_but_rejected_for_another_selection(directory, first_run):
    write_doubled_peaks(first_run, directory / "peaks.csv")
    results = run_study_text(directory, PEAKS_STUDY)
    external_peak_m3s = results.get_target_row("own-model/frequency")["peak_m3s"]
    study_peak_m3s = results.get_target_row("flood/frequency")["peak_m3s"]
    assert external_peak_m3s == pytest.approx(2 * study_peak_m3s, rel=results.selection.curve_error + 1e-6)
    with pytest.raises(StormGenError, match="earlier selection"):
        run_study_text(directory, PEAKS_STUDY.replace("8e6", "2e6"))


def test_peaks_that_are_older_than_the_selection_are_rejected(directory, first_run):
    write_doubled_peaks(first_run, directory / "peaks.csv")
    with pytest.raises(StormGenError, match="earlier selection"):
        run_study_text(directory, PEAKS_STUDY.replace("8e6", "2e6"))
    results = run_study_text(directory, POND_STUDY.replace("8e6", "2e6"))
    with pytest.raises(StormGenError, match="earlier selection"):
        run_study_text(directory, PEAKS_STUDY.replace("8e6", "2e6"))
    write_doubled_peaks(results, directory / "peaks.csv")
    assert "own-model" in run_study_text(directory, PEAKS_STUDY.replace("8e6", "2e6")).step_names


def test_first_run_uses_peaks_only_if_they_name_its_selection(directory, first_run):
    write_doubled_peaks(first_run, directory / "peaks.csv")
    (directory / "results/selections.json").unlink()
    shutil.rmtree(directory / "results/selection")
    results = run_study_text(directory, PEAKS_STUDY)
    assert "own-model/frequency" not in results.tables
    assert "peaks.csv was not used" in " ".join(results.cautions)

    peaks = pd.read_csv(directory / "results/selection/peaks_template.csv")
    peaks["peak_m3s"] = 2 * results.tables["selection/selected"].peak_m3s
    peaks.to_csv(directory / "peaks.csv", index=False)
    os.utime(directory / "peaks.csv", (0, 0))
    assert "own-model/frequency" in run_study_text(directory, PEAKS_STUDY).tables
    peaks.assign(selection="storms-0123456789ab").to_csv(directory / "peaks.csv", index=False)
    with pytest.raises(StormGenError, match="earlier selection"):
        run_study_text(directory, PEAKS_STUDY)


@pytest.mark.parametrize(
    ("tables", "expected_hours"),
    [
        ("[frequency]\nhours = [24, 72]", 24),
        ("[frequency]\nhours = [72, 24]", 24),
        ("[frequency]\nhours = [6, 72]", 24),
        ("[frequency]\nhours = [48, 72]", 48),
        ("[frequency]\nhours = 72", 72),
        ("hours = 72\n[frequency]\nhours = [24, 72]", 72),
        ("[frequency]\nhours = [6, 24, 72]\n[flood]\nrun = false", 24),
        ("[frequency]\nhours = [6, 72]\n[flood]\nrun = false", 6),
    ],
)
def test_added_duration_does_not_change_the_storm_duration(first_run, tables, expected_hours):
    path = write_text(first_run.directory.parent / "durations.toml", MINIMAL_STUDY + tables)
    assert open_study_inputs(path).storm_hours == expected_hours


@pytest.mark.parametrize(("line", "expected_seed"), [("", 7), ("seed = 0", 0), ("seed = 3", 3)])
def test_frequency_seed_overrides_the_seed_of_the_study(tmp_path, line, expected_seed):
    path = write_text(tmp_path / "study.toml", f"seed = 7\n{MINIMAL_STUDY}[frequency]\n{line}")
    assert read_study_file(path).settings.seed == expected_seed


def test_storms_short_of_the_design_depth_are_not_counted_as_contained(directory):
    depths_mm = np.ones((4, 24, *GRID.shape)) * np.array([0.1, 0.1, 30, 30])[:, None, None, None]
    times = pd.date_range("2001-01-01T01:00", periods=24, freq="h")
    storms = create_rain_array(depths_mm.astype("float32"), times, GRID, design_depth_mm=720, design_hours=24)
    storms = storms.assign_coords(scale_capped=("member", [True, True, False, False]))
    stormgen.write_rain(storms, directory / "scaled.nc")
    pond = "[[flood.ponds]]\nvolume_m3 = 8e6\noutlet_m3s = 300"
    results = run_study_text(
        directory, f'{MINIMAL_STUDY}file = "scaled.nc"\n[frequency]\nyears = 2001\n{pond}'
    )
    assert "overtops in all 2 storms" in str(list(build_summary_section(results)))


def test_interrupted_storm_search_resumes(directory, first_run, monkeypatch):
    monkeypatch.setattr("stormgen.runtime.checkpoints.CHECKPOINT_INTERVAL_S", 0)
    save_if_due = SearchCheckpoint.save_if_due
    chunk_counts = []

    def count_chunk(checkpoint, *, is_final=False):
        save_if_due(checkpoint, is_final=is_final)
        chunk_counts[-1] += not is_final
        if chunk_counts == [2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(SearchCheckpoint, "save_if_due", count_chunk)
    text = f"{MINIMAL_STUDY}[flood]\nrun = false"
    shutil.rmtree(directory / "results/frequency")
    chunk_counts.append(0)
    with pytest.raises(KeyboardInterrupt):
        run_study_text(directory, text)
    chunk_counts.append(0)
    resumed = run_study_text(directory, text)
    assert not (directory / "results.resume").exists()
    pd.testing.assert_frame_equal(resumed.tables["frequency/depths"], first_run.tables["frequency/depths"])

    shutil.rmtree(directory / "results/frequency")
    chunk_counts.append(0)
    run_study_text(directory, text)
    assert chunk_counts[1] == chunk_counts[2] - 2


def test_output_directory_of_version_0_3_0_is_recomputed_and_still_guards_its_peaks(directory, first_run):
    write_doubled_peaks(first_run, directory / "peaks.csv")
    results = run_study_text(directory, PEAKS_STUDY)
    # Version 0.3.0 had other cache keys and result fields, and this checksum of the peaks file.
    file_checksum = hashlib.sha256((directory / "peaks.csv").read_bytes()).hexdigest()
    peaks_checksum = hashlib.sha256(f'["{file_checksum}"]'.encode()).hexdigest()
    for path in results.directory.glob("*/step.json"):
        facts = {"count": 30}
        if path.parent.name == "own-model":
            facts = {"peaks": peaks_checksum, "storms": results.selection.storms_checksum}
        files = json.loads(path.read_text())["files"]
        manifest = {"format": 1, "key": "0" * 64, "facts": facts, "cautions": [], "files": files}
        path.write_text(json.dumps(manifest))

    with pytest.raises(StormGenError, match="earlier selection"):
        run_study_text(directory, PEAKS_STUDY.replace("8e6", "2e6"))
    recomputed = run_study_text(directory, PEAKS_STUDY)
    assert {"flood", "own-model"} <= get_executed_steps(recomputed)
    pd.testing.assert_frame_equal(recomputed.answer(), results.answer())


def test_short_record_is_routed_and_gets_no_return_periods(directory):
    text = f'{POND_STUDY}[frequency]\nyears = "2001-2002"\n[design]\natlas14 = "atlas.csv"'
    results = run_study_text(directory, text)
    assert results.answer()["return_period_years"].isna().all()
    assert results.answer()["value"].max() > 0
    assert "2.0 observed years" in str(results)
    assert pd.to_datetime(results.tables["flood/peaks"].start).dt.year.max() == 2002
    assert "Atlas 14 for a location 111 km from the basin" in " ".join(results.cautions)
    assert results.tables["design/peaks"].peak_m3s[0] > 0
    assert results.exports["export-swmm"].storm_count == results.tables["flood/peaks"].peak_m3s.count()


def test_subbasins_with_no_downstream_get_gauges_or_a_conceptual_network(directory):
    one_year_study = f'{MINIMAL_STUDY}[frequency]\nyears = "2001"\n[export]\nformat = "swmm"\n'
    lumped = run_study_text(directory, f'{one_year_study}by = "name"')
    assert len(lumped.model.subbasins) == 1
    assert len(pd.read_csv(lumped.directory / "export-swmm/basins.csv")) == 2
    with pytest.raises(StormGenError, match="no field"):
        open_study_inputs(write_text(directory / "study.toml", f'{one_year_study}by = "nom"'))

    model_path = write_text(directory / "model.toml", 'basin = "basin.geojson"\nby = "name"\n')
    with pytest.raises(StormGenError, match="set `outlet` to the lowest sub-basin"):
        stormgen.read_flood_model(model_path)
    write_text(model_path, model_path.read_text() + 'outlet = "lowr"')
    with pytest.raises(StormGenError, match="use lower"):
        stormgen.read_flood_model(model_path)
    write_text(model_path, model_path.read_text().replace("lowr", "lower"))
    network = run_study_text(directory, f'{one_year_study}[flood]\nmodel = "model.toml"')
    assert [subbasin.downstream for subbasin in network.model.subbasins] == ["lower", ""]
    assert "network is conceptual" in " ".join(network.cautions)
    written_model = stormgen.read_flood_model(network.directory / "flood/model.toml")
    assert written_model.conceptual
    assert written_model.subbasins == network.model.subbasins


def test_ambiguous_export_date_is_rejected_before_any_step(tmp_path):
    text = f'{MINIMAL_STUDY}[export]\nformat = "csv"\nshift_to = "1/2/2020"'
    with pytest.raises(StormGenError, match=r"shift_to in \[export\].*ambiguous"):
        read_study_file(write_text(tmp_path / "study.toml", text))


def test_harvey_over_greens_bayou_from_real_files_to_swmm(shared, tmp_path):
    directory = tmp_path / "Étude d'été"
    directory.mkdir()
    text = (
        f"[rain]\nfiles = '{shared}/harvey_2017/mrms_4km'\n"
        f"[basin]\nfile = '{shared}/basins/P_Greens_Bayou_Catchment.shp'\n"
        "[export]\nformat = 'swmm'\nby = 'SUBBASIN'\n"
    )
    results = run_study_text(directory, text)
    assert results.max_observed_depth.value == pytest.approx(418.7, abs=0.1)
    assert "2017-08-28 02:00" in results.max_observed_depth.note
    assert "Wettest 24 hours over the basin: 419\xa0mm" in str(results)
    assert "Wettest 24 hours over the basin" in (results.directory / "report.html").read_text("utf-8")
    assert results.tables["export-swmm/storms"].basin_depth_mm[0] == pytest.approx(830.1, abs=0.1)
    assert len(pd.read_csv(results.directory / "export-swmm/basins.csv")) == 97


def test_peaks_over_threshold_gives_no_flood_beyond_the_record_length(directory):
    results = run_study_text(directory, f'{POND_STUDY}[frequency]\nmethod = "pot"')
    assert results.get_target_row("frequency/depths").depth_mm > 0
    assert np.isnan(results.get_target_row("flood/frequency").peak_m3s)
    assert "storage/storage" not in results.tables
    assert "do not resolve" in " ".join(results.cautions)


def test_report_quotes_only_return_periods_that_the_record_resolves(directory):
    text = (
        f'return_period_years = 2\n{MINIMAL_STUDY}[frequency]\nmethod = "pot"\n'
        '[design]\natlas14 = "atlas.csv"\nreduction = "none"\n'
        '[flood]\ncheck_record = false\n[flood.runoff]\nwetness = "wet"\n'
        "[[flood.ponds]]\nvolume_m3 = 1e9\noutlet_m3s = 3000\n"
    )
    results = run_study_text(directory, text)
    report_text = str([*build_summary_section(results), *build_assumptions_section(results)])
    assert "overtops less than once in 5 years" in report_text
    assert "wet antecedent moisture (AMC III)" in report_text
    assert "posterior" in report_text
    assert "No areal reduction factor was applied" in report_text


def test_areal_reduction_measured_in_the_record_is_applied_to_atlas_14(directory):
    text = f'{MINIMAL_STUDY}[design]\natlas14 = "atlas.csv"\nreduction = "record"\n[flood]\nrun = false'
    results = run_study_text(directory, text)
    assert "frequency/areal" in results.tables
    assert 0.5 < results.design.reduction_factor < 1


def test_rainyday_file_runs_and_names_its_unsupported_settings(directory, cli):
    parameters = {
        "RAINPATH": "rain*.nc",
        "DURATION": 24,
        "AREA_EXTENT": {
            "LATITUDE_MIN": 29.7,
            "LATITUDE_MAX": 30.3,
            "LONGITUDE_MIN": -30.4,
            "LONGITUDE_MAX": -29.6,
        },
        "POINTAREA": "watershed",
        "WATERSHEDSHP": "basin.geojson",
        "RETURNLEVELS": [2, 10, 50],
        "ROTATIONANGLE": "-10,10,3",
        "SCENARIOS": "true",
        "NYEARS": 100,
        "RETURNTHRESHOLD": 10,
    }
    directory = directory.rename(directory.with_name("plain"))
    job_path = write_text(directory / "job.json", json.dumps(parameters))
    exit_code, stdout, stderr = cli("study", job_path)
    assert exit_code == 0
    assert "50-year 24-hour rain" in stdout
    assert "ROTATIONANGLE is not honoured" in stderr
    table = pd.read_csv(directory / "job-results/frequency/depths.csv")
    np.testing.assert_allclose(table.depth_mm, stormgen.read_rainyday(job_path).run().table.depth_mm, 1e-6)
    assert stormgen.open_rain(directory / "job-results/scenarios/storms.nc").sizes["member"] > 1

    _, stdout, stderr = cli("study", job_path)
    assert "skipped: checks, frequency, scenarios" in stdout
    assert "ROTATIONANGLE" in stderr


def test_starter_file_is_valid_with_and_without_its_commented_keys(tmp_path, cli):
    path = tmp_path / "study.toml"
    assert cli("study", "--init", path)[0] == 0
    text = path.read_text("utf-8")
    assert cli("study", "--init", path)[0] == 1
    assert path.read_text("utf-8") == text
    assert read_study_file(path).config.storms.count == 2000

    uncommented_text = re.sub(r"(?m)^# (\[|\w+ = )", r"\1", text).replace('model = "model.toml"', "")
    config = read_study_file(write_text(path, uncommented_text)).config
    assert config.satellite.members == 4
    assert config.flood.ponds[0]["name"] == "North"
    assert config.export.to_crs


def test_windows_encoding_paths_and_option_spellings_are_accepted(directory):
    (directory / "rain").mkdir()
    (directory / "rain.nc").rename(directory / "rain/2001.nc")
    text = "[Rain]\nFiles = 'rain\\*.nc'\n[basin]\nfile = 'basin.geojson'\n[frequency]\n"
    text += 'hours = "6, 24"\nexclude = 2003-08-27\nstorms-per-year = 20'
    (directory / "study.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    inputs = open_study_inputs(directory / "study.toml")
    assert inputs.list_rain_files() == [directory / "rain/2001.nc"]
    assert inputs.durations_h == [6, 24]
    assert inputs.file.settings.exclude == ("2003-08-27",)
    assert inputs.file.settings.storms_per_year == 20


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            MINIMAL_STUDY + "[frequency]\nhuors = 6\nmethd = 'pot'",
            "'huors', 'methd' are unknown in [frequency]; use hours, method",
        ),
        (MINIMAL_STUDY + "[floods]", "'floods' is unknown in the top level of the file; use flood"),
        (MINIMAL_STUDY + "[flood.runoff]\ncurve_numbr = 70", "'curve_numbr' is unknown"),
        (
            MINIMAL_STUDY + "[flood]\noutflow_m3s = '450'",
            "outflow_m3s in [flood] is '450'; expected a number",
        ),
        (MINIMAL_STUDY + "[flood]\nselect = 5", "from 30 to 200"),
        (MINIMAL_STUDY + "[frequency]\nmethod = 'gev'", "method in [frequency] is 'gev'"),
        (
            MINIMAL_STUDY + "[frequency]\nmethod = 'pot'\nplacement = 'density'",
            '`method = "pot"` in [frequency]',
        ),
        (MINIMAL_STUDY + "[design]", "add atlas14, ddf or depth_mm to [design]"),
        (MINIMAL_STUDY + "[design]\natlas14 = 'absent.csv'", "absent.csv does not exist"),
        (MINIMAL_STUDY + "[export]\nformat = 'mike'", "dss"),
        (MINIMAL_STUDY + "[flood]\nmodel = 'small.toml'", "in common"),
        (MINIMAL_STUDY + "[satellite]\nmembers = 1", "from 2 to"),
        (MINIMAL_STUDY.replace("rain.nc", "C:\\rain\\new"), "forward slashes"),
        (MINIMAL_STUDY.replace("rain.nc", "C:\\Users"), "forward slashes"),
        (MINIMAL_STUDY.replace("rain.nc", "results/storms/storms.nc"), "would replace the input"),
        (MINIMAL_STUDY.replace("rain.nc", "storms.nc"), "not years"),
        ("format = 2\nnovelty = 1\n" + MINIMAL_STUDY, "upgrade"),
        ("return_period_years = 1\n" + MINIMAL_STUDY, "more than 1 year"),
        ("", "study.toml: required table [rain] is missing"),
    ],
)
def test_invalid_study_gives_a_one_line_error_and_changes_nothing(directory, cli, text, expected_message):
    (directory / "small.toml").write_text("area_km2 = 12")
    shutil.copy(directory / "results/storms/storms.nc", directory)
    (directory / "study.toml").write_text(text)
    original_files = read_files(directory)
    exit_code, _, stderr = cli("study", directory / "study.toml", "--out", directory / "results")
    assert exit_code == 1
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert read_files(directory) == original_files
    assert not (directory / "results.resume").exists()


@pytest.mark.parametrize(
    ("parameter", "step_name", "expected_text"),
    [
        (Parameter("cell_km"), "record", "`cell_km` in [rain]"),
        (Parameter("cell_km"), "export-ras", "`cell_km` in [export]"),
        (Parameter("tail_h"), "flood", "`tail_hours` in [flood]"),
        (Parameter("years"), "frequency-0", "`years` in [frequency]"),
        (Parameter("years"), "design", "`return_period_years`"),
        (Parameter("units", "mm/h"), "checks", '`units = "mm/h"` in [rain]'),
    ],
)
def test_parameter_is_spelled_as_the_key_that_configures_the_step(parameter, step_name, expected_text):
    assert str(substitute_study_keys(t"{parameter}", step_name)) == expected_text


def test_parameter_with_no_study_key_is_left_to_the_calling_interface():
    message = substitute_study_keys(t"use another {Parameter('out')}", "flood")
    assert message.format(lambda parameter: f"--{parameter.name}") == "use another --out"


def test_results_from_a_newer_version_are_rejected(directory):
    (directory / "results/checks/step.json").write_text('{"format": 2}')
    with pytest.raises(StormGenError, match="newer StormGen"):
        run_study_text(directory, POND_STUDY)


def test_example_study_files_are_valid():
    paths = list((Path(__file__).parents[2] / "examples").glob("*/study.toml"))
    assert len({read_study_file(path).config.title for path in paths}) == len(paths) >= 2
