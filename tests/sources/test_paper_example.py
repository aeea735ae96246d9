"""The commands in examples/paper/README.md."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from stormgen import Grid, open_rain
from stormgen.cli import build_app
from stormgen.rainfall.grid import LONLAT
from stormgen.study.study_file import read_study_file

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "paper"
COMMAND_LINES = [
    shlex.split(line)
    for line in re.findall(r"(?m)^stormgen (.*)", (EXAMPLE_DIRECTORY / "README.md").read_text("utf-8"))
]


def test_commands_parse_and_fetch_the_study_inputs():
    commands = typer.main.get_command(build_app()).commands
    fetched_paths = set()
    for name, *args in COMMAND_LINES:
        context = commands[name].make_context(name, args)
        if name == "fetch":
            fetched_paths.add(str(context.params["out"]))
    config = read_study_file(EXAMPLE_DIRECTORY / "study.toml").config
    assert fetched_paths == {*config.rain.files, config.basin.file, config.design.atlas14}


def test_first_command_fetches_the_papers_tile_and_period(mirror, shared, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = "noaa-hrrr-bdp-pds.s3.amazonaws.com/hrrr.20260228/conus/hrrr.t00z.wrfsfcf01.grib2"
    mirror.files[path] = {59048206: (shared / "formats/hrrr/hrrr_apcp_f1.grib2").read_bytes()}
    mirror.files[f"{path}.idx"] = (shared / "formats/hrrr/hrrr_f01.idx").read_bytes()
    _, stdout, _ = cli(*COMMAND_LINES[0], "--dry-run")
    assert "87,672 of 87,672" in stdout
    exit_code, _, _ = cli(*COMMAND_LINES[0], "--start", "2026-02-28", "--end", "2026-02-28T01:00")
    assert exit_code == 0
    grid = Grid.from_rain(open_rain("hrrr.nc"))
    assert grid.shape == (128, 128)
    lon, lat = grid.compute_corners(LONLAT)
    expected_bbox = (-97.45987, 28.42419, -93.41859, 31.91518)  # Methods S2.
    assert (lon.min(), lat.min(), lon.max(), lat.max()) == pytest.approx(expected_bbox, abs=1e-4)
