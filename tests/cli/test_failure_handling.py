"""Failures common to all commands: a wrong --out, a full disk, Ctrl-C, a damaged model, an unsafe name."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import export_readers
import numpy as np
import pandas as pd
import pytest
import shapely
from frequency_records import create_storm_record
from helpers import make_rain
from pyogrio import raw

import stormgen
from stormgen.cli import COMMANDS, main
from stormgen.runtime import make_safe_names, read_csv

NAMES = ["=1+1", "<b>", "../x", "x", "X", "CON", "Rivière à l'eau", "1_1"]
BOXES = [
    shapely.box(37_000 + 900 * index, 727_000, 37_900 + 900 * index, 731_000) for index in range(len(NAMES))
]
BASIN_FILES = "basin.shp basin.shx basin.dbf basin.prj basin.cpg"
CATALOG_FILES = "catalog catalog/episodes.csv catalog/rain.nc catalog/catalog.json"
SUBBASIN_OPTIONS = "--basin basin.shp --by NAME"
SHORT_TRAINING = "--minutes 0.001"

# Command line, output name, and the input files that the command line does not name.
FAST_COMMANDS = [
    ("convert rain.nc", "out.nc", ""),
    ("convert days", "out.zarr", "days/rain.zarr days/rain.zarr/.zattrs"),
    (f"basin-rain rain.nc {SUBBASIN_OPTIONS}", "out.csv", BASIN_FILES),
    ("catalog rain.nc --tile 8", "out", ""),
    ("generate rain.nc --members 1 --hours 2 --model model.nc", "out.nc", ""),
    ("augment catalog --method sst --storms 40", "out.nc", CATALOG_FILES),
    ("transpose few.nc --basin basin.shp", "out.nc", BASIN_FILES),
    ("design --atlas14 atlas.csv --basin basin.shp --reduction factors.csv", "out.csv", BASIN_FILES),
    ("design storms.nc --depth 20 --basin basin.shp", "out.nc", BASIN_FILES),
    ("flood storms.nc --model model.toml --select 30", "out", f"{BASIN_FILES} pond.csv"),
    ("flood-curve floods/selected.csv peaks.csv", "out.csv", "floods/peaks.csv"),
    (f"frequency years.nc --method pot {SUBBASIN_OPTIONS}", "out.csv", BASIN_FILES),
    (
        f"analogs catalog {SUBBASIN_OPTIONS} --candidates 100 --analogs 8 --thresholds 10",
        "out",
        f"{CATALOG_FILES} {BASIN_FILES}",
    ),
    ("correct coarse.nc --members 1 --model corrector.safetensors", "out.nc", ""),
    ("downscale coarse.nc --factor 2 --model downscaler.safetensors", "out.nc", ""),
    *[
        (f"export few.nc --format {format} {SUBBASIN_OPTIONS}", "out", BASIN_FILES)
        for format in ("dss", "ras", "swmm", "geotiff", "csv")
    ],
    (
        f"export floods --members 1 --format sfincs {SUBBASIN_OPTIONS} --to-crs model.prj",
        "out",
        "floods/selected.nc",
    ),
]
# These are slow and write through the same functions, so only their refusals are tested here.
SLOW_COMMANDS = [
    ("demo", "out", ""),
    ("plot few.nc --basin basin.shp", "out.png", BASIN_FILES),
    (f"train catalog --from model.safetensors {SHORT_TRAINING}", "out.safetensors", CATALOG_FILES),
    ("flood-calibrate rain.nc --model simple.toml --flow flow.csv", "out", BASIN_FILES),
    ("verify few.nc --against catalog --basin basin.shp", "out", f"{CATALOG_FILES} {BASIN_FILES}"),
    ("study study.toml", "out", f"years.nc {BASIN_FILES}"),
    (
        f"train-corrector coarse.nc --radar wide.nc --from corrector.safetensors {SHORT_TRAINING}",
        "out.safetensors",
        "",
    ),
    (f"train-downscaler wide.nc --from downscaler.safetensors {SHORT_TRAINING}", "out.safetensors", ""),
]


def parametrize_commands(rows):
    return pytest.mark.parametrize(
        ("command_line", "out", "implicit_inputs"), rows, ids=[row[0][:32] for row in rows]
    )


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with one of each kind of input."""
    directory = tmp_path_factory.mktemp("inputs")
    hourly_mm = np.zeros((20, 96))
    hourly_mm[:, 40:48] = np.random.default_rng(0).uniform(1, 5, (20, 8))
    rain = make_rain(hourly_mm.reshape(-1, 1, 1) * np.linspace(0.8, 1.2, 16 * 18).reshape(16, 18))
    stormgen.write_rain(rain, directory / "rain.nc")
    stormgen.write_rain(rain[:48], directory / "days/rain.zarr")
    stormgen.write_rain(stormgen.convert(rain[:300], 2), directory / "coarse.nc")
    stormgen.write_rain(stormgen.convert(rain[:300], 1), directory / "wide.nc")
    coarse, wide = (stormgen.open_rain(directory / name) for name in ("coarse.nc", "wide.nc"))
    stormgen.train_corrector(coarse, wide, directory / "corrector.safetensors", minutes=0.001)
    stormgen.train_downscaler(wide, directory / "downscaler.safetensors", minutes=0.001)
    stormgen.write_rain(create_storm_record()[0], directory / "years.nc")
    catalog = stormgen.build_catalog(rain, directory / "catalog", tile=14)
    storms = stormgen.augment(catalog, 40, method="sst", out=directory / "storms.nc")
    stormgen.write_rain(storms[:2], directory / "few.nc")
    features = shapely.to_wkb(BOXES), [np.array(NAMES, object)], ["NAME"]
    raw.write(directory / "basin.shp", *features, geometry_type="Polygon", crs="EPSG:5070", encoding="UTF-8")
    flow = 5 * np.convolve(hourly_mm.ravel(), np.exp(-np.arange(24) / 4) / 4)[: hourly_mm.size]
    pd.DataFrame({"time": rain.time, "discharge_m3s": flow}).to_csv(directory / "flow.csv", index=False)
    text_by_name = {
        "model.prj": export_readers.CRS(2278).to_wkt("WKT1_ESRI"),
        "model.toml": 'basin = "basin.shp"\nby = "NAME"\n[[ponds]]\nname = "=1+1"\ntable = "pond.csv"\n'
        + "".join(f'[subbasins."{name}"]\ndownstream = "=1+1"\n' for name in NAMES[1:]),
        "simple.toml": 'basin = "basin.shp"\nstep_minutes = 60',
        "study.toml": '[rain]\nfiles = "years.nc"\n[basin]\nfile = "basin.shp"',
        "pond.csv": "stage_m,storage_m3,discharge_m3s\n0,0,0\n5,9e6,40",
        "factors.csv": "hours,factor\n1,0.9\n24,0.95",
        "peaks.csv": "member,peak_m3s\n" + "".join(f"{n},{n + 1}\n" for n in range(30)),
        "atlas.csv": "Point precipitation frequency estimates (millimeters)\n"
        "PRECIPITATION FREQUENCY ESTIMATES\nby duration for ARI (years):, 2,100\n"
        "60-min:, 40,90\n24-hr:, 90,250",
        "user_directory/notes.txt": "Not StormGen's.",
    }
    (directory / "user_directory").mkdir()
    for name, text in text_by_name.items():
        (directory / name).write_text(text, "utf-8")
    # A model is identified by its content, so it can have the name of a rainfall file.
    for name in "model.safetensors", "model.nc":
        shutil.copy(Path(stormgen.__file__).with_name("models") / "fast.safetensors", directory / name)
    routing = (
        f"flood {directory}/storms.nc --model {directory}/simple.toml --select 30 --out {directory}/floods"
    )
    main(routing.split())
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    """A copy of the inputs, whose path has spaces, composed and decomposed accents, and glob brackets."""
    directory = shutil.copytree(input_directory, tmp_path / "Étude d'été [2] ő e\u0301")
    monkeypatch.chdir(directory)
    return directory


def build_arguments(command_line):
    """Split `command_line`, and make every input path absolute."""
    command, *tokens = command_line.split()
    return [command, *(Path(token).absolute() if Path(token).exists() else token for token in tokens)]


def read_directory_snapshot():
    """Return the content of every path in the working directory, except checkpoints."""
    paths = [path for path in Path().rglob("*") if ".resume" not in str(path)]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def get_error_line(stderr):
    """Return the only line that is not a warning."""
    (line,) = [line for line in stderr.splitlines() if line and not line.startswith("Warning: ")]
    return line


def test_every_command_that_writes_is_listed():
    listed = {command_line.split()[0] for command_line, _, _ in FAST_COMMANDS + SLOW_COMMANDS}
    assert set(COMMANDS) - listed == {"info", "fetch"}  # `fetch` has these tests in tests/sources.


@parametrize_commands(FAST_COMMANDS + SLOW_COMMANDS)
def test_output_never_replaces_an_input_or_a_user_directory(
    command_line, out, implicit_inputs, working_directory, cli
):
    explicit_inputs = [token for token in command_line.split()[1:] if Path(token).exists()]
    snapshot = read_directory_snapshot()
    for target in [*explicit_inputs, *implicit_inputs.split(), "user_directory", ".", ".."]:
        code, _, stderr = cli(*build_arguments(command_line), "--out", target)
        assert code == 1, (target, stderr)
        assert get_error_line(stderr).startswith("Error: "), (target, stderr)
        assert re.search("--out|end the name", stderr), (target, stderr)
    assert read_directory_snapshot() == snapshot


@parametrize_commands(FAST_COMMANDS)
def test_full_disk_or_interrupt_preserves_the_previous_result(
    command_line, out, implicit_inputs, working_directory, cli, monkeypatch
):
    resource = pytest.importorskip("resource")
    command = [*build_arguments(command_line), "--out", working_directory / out]
    code, _, stderr = cli(*command)
    assert code == 0, stderr
    snapshot = read_directory_snapshot()
    output_contents = [data for path, data in snapshot.items() if data and path.parts[0] == out]
    assert_names_are_safe(working_directory / out)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, output_contents)) * 3 // 4, limits[1]))
    try:
        code, _, stderr = cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1, stderr
    assert "free space" in get_error_line(stderr), stderr
    assert str(working_directory / out) in stderr
    assert ".partial" not in stderr
    assert read_directory_snapshot() == snapshot

    def interrupt_final_move(move):
        def move_or_interrupt(source, target):
            if Path(target) == working_directory / out and not source.name.endswith(".old"):
                raise KeyboardInterrupt
            return move(source, target)

        return move_or_interrupt

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, interrupt_final_move(getattr(Path, name)))
    code, _, stderr = cli(*command)
    assert code == 130
    assert get_error_line(stderr).startswith("Interrupted")
    assert read_directory_snapshot() == snapshot


def assert_names_are_safe(out):
    """Assert that no name in the output acts as a spreadsheet formula, an HTML tag or a path."""
    for path in [out, *out.rglob("*")] if out.suffix != ".zarr" else []:
        assert re.fullmatch(r"[\w.-]+", path.name, re.ASCII)
        if path.suffix == ".csv":
            cells = pd.read_csv(path, header=None, dtype=str).stack()
            assert not cells.str.startswith("=").any()
            table = read_csv(path, dtype=str).dropna(axis=1, how="all")
            if "basin" in table:
                assert set(table["basin"]) >= set(NAMES)
        if path.suffix == ".html":
            assert not re.search("<b>(?![^<]*</b>)", path.read_text("utf-8"))


@pytest.mark.parametrize("format", ["dss", "swmm"])
def test_each_basin_label_maps_to_its_own_rain_in_an_export(format, working_directory):
    rain = stormgen.open_rain("rain.nc")[40:44]
    start, end = stormgen.export(rain, "out", format, "basin.shp", "NAME").loc[0, ["start", "end"]]
    labels = read_csv("out/basins.csv").set_index("basin")["label"]
    if format == "dss":
        exported_mm = {
            name: record.values.sum()
            for name, record in export_readers.read_dss_records("out/storm_000.dss")[1].items()
        }
    else:
        exported_mm = export_readers.run_swmm(
            Path("out/storm_000.dat"), start, end + pd.Timedelta(hours=1)
        ).sum()
    expected_mm = stormgen.basin_rain(rain, stormgen.open_basin("basin.shp", "NAME")).sum("time")
    assert len(exported_mm) == len(NAMES)
    np.testing.assert_allclose([exported_mm[labels[name]] for name in NAMES], expected_mm, rtol=1e-5)


def test_labels_are_valid_on_windows_and_unique():
    assert make_safe_names(NAMES) == ["1_1_2", "b", "x_3", "x", "X_2", "CON_", "Riviere_a_l_eau", "1_1"]
    rng = np.random.default_rng(0)
    fragments = [*"aA_2./\\ :é渠", "nul", "LPT1", "long" * 70]
    labels = make_safe_names("".join(rng.choice(fragments, rng.integers(4))) for _ in range(500))
    assert len({label.lower() for label in labels}) == 500
    assert all(re.fullmatch(r"(?i)(?!(nul|lpt1)$)[a-z0-9][\w-]{0,59}", label, re.ASCII) for label in labels)


def set_newer_format_version(data):
    """Return the same tensors under a header with a newer format version."""
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    metadata = json.loads(header["__metadata__"]["stormgen"]) | {"format_version": 99}
    text = json.dumps(header | {"__metadata__": {"stormgen": json.dumps(metadata)}}).encode()
    return len(text).to_bytes(8, "little") + text + data[8 + size :]


@pytest.mark.parametrize(
    "command_line",
    [
        "generate rain.nc --out out.nc --model",
        "augment catalog --storms 40 --out out.nc --model",
        "train catalog --out out.safetensors --from",
        "correct coarse.nc --out out.nc --model",
        "downscale coarse.nc --out out.nc --model",
        "train-corrector coarse.nc --radar rain.nc --out out.safetensors --from",
        "train-downscaler wide.nc --out out.safetensors --from",
    ],
)
def test_error_names_a_damaged_or_newer_model(command_line, working_directory, cli):
    model_bytes = Path("model.safetensors").read_bytes()
    for data, message in [
        (b"", "damaged"),
        (model_bytes[: len(model_bytes) // 2], "damaged"),
        (model_bytes[:40] + bytes(40) + model_bytes[80:], "damaged"),
        (Path("rain.nc").read_bytes(), "damaged"),
        (set_newer_format_version(model_bytes), "upgrade StormGen"),
    ]:
        Path("bad.safetensors").write_bytes(data)
        code, _, stderr = cli(*command_line.split(), "bad.safetensors")
        assert code == 1, stderr
        assert re.match(f"Error: bad.safetensors .*{message}", get_error_line(stderr)), stderr
    assert not list(working_directory.glob("out*"))


def test_link_to_an_input_is_protected_like_the_input(working_directory, cli):
    os.link("rain.nc", "hard.nc")
    Path("soft.nc").symlink_to("rain.nc")
    for link in "hard.nc", "soft.nc":
        assert "replace the input" in cli("convert", "rain.nc", "--out", link)[2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_no_partial_output(signal_number, working_directory):
    script = (
        "import signal, stormgen.cli, stormgen.rainfall as r; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"r.RainWriter.write = lambda *_: signal.raise_signal({signal_number.value}); stormgen.cli.main()"
    )
    snapshot = read_directory_snapshot()
    command = [sys.executable, "-c", script, "convert", "rain.nc", "--out", "few.nc", "--overwrite"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 130
    assert get_error_line(process.stderr).startswith("Interrupted")
    assert read_directory_snapshot() == snapshot
