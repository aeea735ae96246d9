"""Ctrl-C, SIGTERM or a full disk during `study` or `demo` gives a one-line error and preserves results."""

import errno
import shutil
import signal
from pathlib import Path

import pytest
from study_helpers import MINIMAL_STUDY, disable_report, shrink_demo, write_study_inputs

from stormgen.cli import main

pytestmark = pytest.mark.usefixtures("reduced_flood_outputs")
POND_STUDY = MINIMAL_STUDY + (
    "[flood]\nselect = 0\ncheck_record = false\n[[flood.ponds]]\nvolume_m3 = 8e6\noutlet_m3s = 300\n"
)


def raise_disk_full(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")


def raise_keyboard_interrupt(*args, **kwargs):
    signal.default_int_handler(signal.SIGINT, None)


def raise_sigterm(*args, **kwargs):
    signal.raise_signal(signal.SIGTERM)


def read_working_directory():
    """Return the content of each file (None for a directory), except for the steps in OUT.resume."""
    paths = [path for path in Path().rglob("*") if not path.parts[0].endswith(".resume")]
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def assert_one_line_failure(cli_result, *, is_disk_full):
    exit_code, _, stderr = cli_result
    (line,) = [
        line for line in stderr.splitlines() if not line.startswith(("Warning: ", "Study: ", "Demo: "))
    ]
    assert exit_code == (1 if is_disk_full else 130)
    assert line.startswith("Error:" if is_disk_full else "Interrupted:")
    assert ("free space" in line) == is_disk_full
    assert ".partial" not in line


@pytest.fixture(scope="module")
def edited_study_template(tmp_path_factory):
    """A directory with a completed study, whose pond has since been enlarged in the study file."""
    directory = write_study_inputs(tmp_path_factory.mktemp("interruptions"), years=5)
    (directory / "study.toml").write_text(POND_STUDY)
    with pytest.MonkeyPatch.context() as patch:
        disable_report(patch)
        main(["study", str(directory / "study.toml")])
    (directory / "study.toml").write_text(POND_STUDY.replace("8e6", "9e6"))
    return directory


@pytest.fixture
def edited_study(edited_study_template, tmp_path, monkeypatch):
    """Make a copy of that directory the working directory."""
    disable_report(monkeypatch)
    monkeypatch.chdir(shutil.copytree(edited_study_template, tmp_path / "job"))


@pytest.mark.parametrize("interrupt", [raise_disk_full, raise_keyboard_interrupt, raise_sigterm])
@pytest.mark.parametrize(
    ("function_name", "completed_steps"),
    [("selection_steps.write_selection", "."), ("run.write_report", ", selection.")],
)
def test_interrupted_study_preserves_its_results_and_resumes(
    edited_study, cli, monkeypatch, interrupt, function_name, completed_steps
):
    original_files = read_working_directory()
    with monkeypatch.context() as patch:
        patch.setattr(f"stormgen.study.{function_name}", interrupt)
        assert_one_line_failure(cli("study"), is_disk_full=interrupt is raise_disk_full)
    assert read_working_directory() == original_files

    exit_code, stdout, _ = cli("study")
    assert exit_code == 0
    assert f"skipped: checks, frequency, storms, flood, summary.Frequency_storms{completed_steps}" in stdout
    assert "9e6" in Path("study-results/study.toml").read_text()
    assert not Path("study-results.resume").exists()


def test_full_disk_inside_the_netcdf_library_is_reported(edited_study, cli):
    resource = pytest.importorskip("resource")
    original_files = read_working_directory()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    max_file_bytes = len(original_files[Path("study-results/flood/floods.nc")]) // 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, hard_limit))
    try:
        cli_result = cli("study")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert_one_line_failure(cli_result, is_disk_full=True)
    assert read_working_directory() == original_files
    assert cli("study")[0] == 0


def test_interrupted_demo_preserves_the_previous_one_and_runs_again(tmp_path, cli, monkeypatch):
    shrink_demo(monkeypatch, record_years=1)
    monkeypatch.chdir(tmp_path)
    assert cli("demo")[0] == 0
    original_files = read_working_directory()

    for function_name, interrupt in (
        ("demo.write_rain", raise_keyboard_interrupt),
        ("demo.write_csv", raise_sigterm),
        ("flood_steps.write_floods", raise_disk_full),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(f"stormgen.study.{function_name}", interrupt)
            assert_one_line_failure(cli("demo", "--seed", 1), is_disk_full=interrupt is raise_disk_full)
        assert read_working_directory() == original_files

    assert cli("demo", "--seed", 1)[0] == 0
    assert Path("demo/storms.csv").read_bytes() != original_files[Path("demo/storms.csv")]
