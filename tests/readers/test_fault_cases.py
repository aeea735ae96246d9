"""Every input in the shared `faults` directory, run through its command and compared with its `case.json`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

CASE_PATHS = sorted((Path(__file__).resolve().parents[3] / "shared/data/faults").glob("*/case.json"))


def summarize_output(command):
    """Return the quantities that a case can expect, from the output of `command`."""
    output_path = Path(command[command.index("--out") + 1])
    if command[0] == "flood-calibrate":
        flows_m3s = pd.read_csv(output_path / "hydrographs.csv", index_col="time")["gauged_m3s"]
        return {"gauged_peak_time": flows_m3s.idxmax()}
    depths_mm = pd.read_csv(output_path, index_col="time")["depth_mm"]
    return {
        "total_mm": depths_mm.sum(),
        "peak_mm": depths_mm.max(),
        "missing_steps": depths_mm.isna().sum(),
        "first_end": depths_mm.index[0],
        "peak_end": depths_mm.idxmax(),
    }


@pytest.mark.parametrize("case_path", CASE_PATHS, ids=lambda path: path.parent.name)
def test_fault_case_gives_the_expected_result(cli, tmp_path, monkeypatch, case_path):
    case = json.loads(case_path.read_text())
    shutil.copytree(case_path.parent, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    monkeypatch.chdir(tmp_path)
    command = case["command"]
    if case_path.parent.name == "knmi_hdf5":
        command.append("--hourly")  # This case states its five-minute rain as an hourly sum.
    exit_code, _, stderr = cli(*command)
    if not case["expected"]:
        assert (exit_code, stderr.count("\n")) == (1, 1)
        assert "time: maximum" in stderr
        return
    assert exit_code == 0, stderr
    summary = summarize_output(command)
    for key, expected in case["expected"].items():
        assert summary[key] == (pytest.approx(expected, abs=0.005) if key.endswith("_mm") else expected), key
