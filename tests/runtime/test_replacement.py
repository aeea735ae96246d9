"""An output replaces only a result of the same kind, unless overwriting is allowed."""

import json
from importlib import resources

import numpy as np
import pandas as pd
import pytest
import typer
import xarray as xr
from helpers import make_rain

import stormgen
from stormgen.cli import build_app
from stormgen.errors import StormGenError
from stormgen.runtime import ResultKind, write_csv, write_directory_atomically, write_file_atomically
from stormgen.runtime.result_kinds import detect_kind

FREQUENCY_HEADER = "return_period_years,depth_mm,lower_mm,upper_mm,duration_h,method"
# The distinctive files of each directory that StormGen 0.3.0 wrote.
FILE_NAMES_BY_KIND = {
    ResultKind.CATALOG: ["catalog.json", "episodes.csv", "rain.nc"],
    ResultKind.STUDY: ["answer.csv", "inputs.csv", "report.html", "study.toml"],
    ResultKind.DEMO: ["report.html", "storms.csv", "storms.gif", "study.toml"],
    ResultKind.FLOODS: ["floods.nc", "hydrographs.csv", "model.toml", "peaks.csv"],
    ResultKind.CALIBRATION: ["hydrographs.csv", "model.toml", "scores.csv"],
    ResultKind.ANALOGS: ["probabilities.nc", "report.html", "summary.csv"],
    ResultKind.VERIFICATION: ["report.html", "storms.csv", "summary.csv"],
    ResultKind.EXPORT: ["storm_000.csv", "storms.csv"],
    ResultKind.NBM_ARCHIVE: ["available.csv"],
}


def write_legacy_directory(directory, kind):
    directory.mkdir()
    for name in FILE_NAMES_BY_KIND[kind]:
        (directory / name).write_text("old")
    header = "StormGen made these, and replaces them when told to write here:"
    (directory / ".stormgen").write_text("\n".join([header, *FILE_NAMES_BY_KIND[kind]]))


def write_directory(out, kind):
    with write_directory_atomically(out) as directory:
        for name in FILE_NAMES_BY_KIND[kind]:
            (directory / name).write_text("new")


def write_table(path, header):
    write_csv(pd.DataFrame(1, index=[0], columns=header.split(",")), path)


def make_rain_of_kind(kind):
    record = make_rain(np.ones((2, 3, 4), "float32"))
    if kind is ResultKind.RECORD:
        return record
    members = record.expand_dims(member=2)
    return members.assign_attrs(corrector="shipped") if kind is ResultKind.ENSEMBLE else members


@pytest.mark.parametrize("existing_kind", FILE_NAMES_BY_KIND)
def test_directory_is_replaced_only_by_its_own_kind(tmp_path, existing_kind):
    out = tmp_path / "out"
    write_legacy_directory(out, existing_kind)
    for kind in FILE_NAMES_BY_KIND.keys() - {existing_kind}:
        with pytest.raises(StormGenError, match=f"is {existing_kind}, and the output is {kind};"):
            write_directory(out, kind)
    assert {path.read_text() for path in out.glob("[!.]*")} == {"old"}
    write_directory(out, existing_kind)
    assert {path.read_text() for path in out.glob("[!.]*")} == {"new"}


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_rain_is_replaced_only_by_its_own_kind(tmp_path, suffix):
    out = tmp_path / f"rain{suffix}"
    kinds = [ResultKind.RECORD, ResultKind.ENSEMBLE, ResultKind.STORM_SET]
    for existing_kind in kinds:
        with stormgen.allow_overwrite():
            stormgen.write_rain(make_rain_of_kind(existing_kind), out)
        stormgen.write_rain(make_rain_of_kind(existing_kind), out)
        for kind in set(kinds) - {existing_kind}:
            with pytest.raises(StormGenError, match=rf"is {existing_kind}, .*stormgen.allow_overwrite\(\)"):
                stormgen.write_rain(make_rain_of_kind(kind), out)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_rain_from_another_program_is_replaced_only_on_request(tmp_path, suffix):
    out = tmp_path / f"observed{suffix}"
    observed = xr.Dataset({"radar": ("time", [1.0, 2.0])})
    observed.to_netcdf(out) if suffix == ".nc" else observed.to_zarr(out, consolidated=False)
    with pytest.raises(StormGenError, match="allow_overwrite"):
        stormgen.write_rain(make_rain_of_kind(ResultKind.RECORD), out)
    with stormgen.allow_overwrite():
        stormgen.write_rain(make_rain_of_kind(ResultKind.RECORD), out)
    assert detect_kind(out) is ResultKind.RECORD
    assert not (out / "radar").exists()


@pytest.mark.parametrize(
    ("existing_header", "header"),
    [
        ("", "a,b"),
        ("\ufeffb,a\r\n", "a,b"),
        ("time,depth_mm,basin\n", "time,depth_mm"),
        ("basin,duration_h,2.33_year_mm,area_km2,series\n", "duration_h,100_year_mm,area_km2,series"),
        (f"{FREQUENCY_HEADER},threshold_mm,shape,simulated_mm\n", f"{FREQUENCY_HEADER},aep"),
        ("exceedance_share,peak_m3s\n", "return_period_years,peak_m3s,observed_years,storms,season"),
    ],
)
def test_table_of_the_same_kind_is_replaced(tmp_path, existing_header, header):
    (tmp_path / "out.csv").write_bytes(existing_header.encode())
    write_table(tmp_path / "out.csv", header)
    assert (tmp_path / "out.csv").read_text().splitlines()[0] == header


@pytest.mark.parametrize(
    ("content", "header"),
    [
        (b"time,discharge_m3s\n2020-01-01,3\n", "time,depth_mm"),
        (b"time,depth_mm,quality\n", "time,depth_mm"),
        (b"time,depth_mm\n", "time,depth_mm,area_km2"),
        (b"a\n", "a,b"),
        (b"\xff\xfe\x00binary", "a,b"),
        (b"\n\nnotes", "a,b"),
        (f"{FREQUENCY_HEADER},checked_by\n".encode(), FREQUENCY_HEADER),
    ],
)
def test_other_table_is_replaced_only_on_request(tmp_path, content, header):
    out = tmp_path / "out.csv"
    out.write_bytes(content)
    with pytest.raises(StormGenError, match="allow_overwrite"):
        write_table(out, header)
    assert out.read_bytes() == content
    with stormgen.allow_overwrite():
        write_table(out, header)
    assert out.read_text().splitlines()[0] == header


@pytest.mark.parametrize(
    "rows",
    [
        "2020-06-01 01:00,0.2",
        "01/06/2020 01:00,0.2",
        "2020-06-01,12",
        "2020-06-01T01:00:00-05:00,0.2",
        "2020-06-01T01:00:00Z,0.2\n2020-06-01T01:07:00Z,0.2\n2020-06-01T01:09:00Z,0.2",
    ],
)
def test_gauge_record_with_the_columns_of_basin_rain_is_retained(tmp_path, rows):
    out = tmp_path / "gauge.csv"
    out.write_text(f"time,depth_mm\n{rows}\n")
    with pytest.raises(StormGenError, match="may be a gauge record"):
        write_table(out, "time,depth_mm")
    assert rows in out.read_text()


def test_long_basin_rainfall_table_is_replaced(tmp_path):
    times = pd.date_range("2020-06-01", periods=5000, freq="5min")
    for depth_mm in (np.nan, 1.25, 2):
        write_csv(pd.DataFrame({"time": times, "depth_mm": depth_mm}), tmp_path / "out.csv")
    assert set(pd.read_csv(tmp_path / "out.csv")["depth_mm"]) == {2}


def test_models_figures_and_downloads_are_identified(tmp_path):
    from matplotlib.figure import Figure

    for name, kind in [("fast", "GENERATOR"), ("corrector", "CORRECTOR"), ("downscaler", "DOWNSCALER")]:
        assert detect_kind(resources.files("stormgen") / f"models/{name}.safetensors") is ResultKind[kind]
    for suffix in ("png", "svg", "pdf"):
        Figure((1, 1)).savefig(tmp_path / f"figure.{suffix}")
        assert detect_kind(tmp_path / f"figure.{suffix}") is ResultKind.FIGURE
    for properties, kind in [
        ({"site": "USGS-1"}, ResultKind.GAUGE_BASIN),
        ({"name": "A"}, None),
        (None, None),
    ]:
        (tmp_path / "basin.geojson").write_text(json.dumps({"features": [{"properties": properties}]}))
        assert detect_kind(tmp_path / "basin.geojson") is kind
    for units in ("inches", "millimeters"):
        with write_file_atomically(tmp_path / "atlas.csv") as path:
            path.write_text(f"Point precipitation frequency estimates ({units})\n")
    for suffix in ("nc", "safetensors", "geojson", "png"):
        (tmp_path / f"other.{suffix}").write_text("the user's data")
        with pytest.raises(StormGenError, match="not a StormGen result"):
            write_file_atomically(tmp_path / f"other.{suffix}").__enter__()


def test_overwriting_retains_inputs_and_the_files_of_the_user(tmp_path):
    out = tmp_path / "project"
    out.mkdir()
    (out / "model.inp").write_text("the user's model")
    (tmp_path / "file").write_text("text")
    with stormgen.allow_overwrite():
        write_directory(out, ResultKind.CATALOG)
        write_directory(out, ResultKind.EXPORT)
        write_directory(tmp_path / "file", ResultKind.EXPORT)
        with pytest.raises(StormGenError, match="replace the input"):
            write_file_atomically(out / "model.inp", [out / "model.inp"]).__enter__()
        with pytest.raises(StormGenError, match="is a directory"):
            write_table(out, "a,b")
    assert {path.name for path in out.glob("[!.]*")} == {"model.inp", *FILE_NAMES_BY_KIND[ResultKind.EXPORT]}


def test_every_command_with_an_output_accepts_overwrite():
    for command in typer.main.get_command(build_app()).commands.values():
        option_names = {option.name for option in command.params}
        assert ("overwrite" in option_names) == ("out" in option_names)


def test_command_refuses_another_kind_before_it_reads_its_inputs(tmp_path, cli):
    write_legacy_directory(tmp_path / "out", ResultKind.CATALOG)
    exit_code, _, stderr = cli("flood", "absent.nc", "--model", "absent.toml", "--out", tmp_path / "out")
    assert exit_code == 1
    assert stderr.endswith(
        "is a catalog, and the output is a set of flood results; "
        "use another --out, or replace it with --overwrite.\n"
    )


def test_overwrite_option_applies_to_one_command(tmp_path, cli):
    stormgen.write_rain(make_rain_of_kind(ResultKind.RECORD), tmp_path / "rain.nc")
    out = tmp_path / "out.nc"
    for options, expected_exit_code in [([], 1), (["--overwrite"], 0), ([], 1)]:
        out.write_text("the user's data")
        assert cli("convert", tmp_path / "rain.nc", "--out", out, *options)[0] == expected_exit_code
        assert (out.read_bytes() == b"the user's data") == bool(expected_exit_code)
