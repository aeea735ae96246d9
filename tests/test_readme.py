"""The README and the manual: their examples run, their commands parse and their links resolve."""

import ast
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from functools import cache
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import shapely
import typer
from export_readers import run_swmm
from frequency_records import create_cell_basin, create_storm_record
from helpers import make_rain
from matplotlib.figure import Figure
from showers import make_showers
from study_helpers import MINIMAL_STUDY, disable_report, shrink_demo, write_study_inputs

import stormgen
from stormgen.catalog import cases
from stormgen.cli import COMMANDS, build_app, main

pytestmark = [
    pytest.mark.filterwarnings("ignore::stormgen.StormGenWarning"),
    pytest.mark.usefixtures("reduced_flood_outputs"),
]
ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
GUIDES = (
    "first-study",
    "rainyday",
    "python",
)  # These run in order, each on the files that the earlier ones write.
NEEDS_SERVER_PATTERN = re.compile(r"fetch|scheduler|://")
SAVED_FILE_PATTERN = re.compile(r"(?s)Save [\w ]+ as `(\S+)`:\n\n```\w+\n(.*?)```")


def extract_code_blocks(page, language_pattern):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", PAGES[page])
    return [code for language, code in blocks if re.fullmatch(language_pattern, language)]


def extract_commands(page):
    """Return the arguments of each `stormgen` command in the page's shell blocks."""
    script = "".join(extract_code_blocks(page, "sh|console|")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^stormgen (.*)", script)]


@cache
def get_cli_commands():
    return typer.main.get_command(build_app()).commands


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_calls_exist_with_their_options(page):
    for name, *args in extract_commands(page):
        get_cli_commands()[name].make_context(name, args)
    tree = ast.parse("".join(extract_code_blocks(page, "python")))
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for call in calls:
        if match := re.fullmatch(r"stormgen\.(\w+)", ast.unparse(call.func)):
            keywords = {keyword.arg: None for keyword in call.keywords}
            inspect.signature(getattr(stormgen, match[1])).bind(*call.args, **keywords)


def test_guides_run_from_an_empty_directory_to_a_flood_curve_and_swmm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shrink_demo(monkeypatch, record_years=6)
    for page in GUIDES:
        for file_name, text in SAVED_FILE_PATTERN.findall(PAGES[page]):
            Path(file_name).write_text(text, "utf-8")
        for args in extract_commands(page):
            if (
                args[0] == "flood-curve"
            ):  # The built-in model's peaks substitute for those of the user's model.
                pd.read_csv("results/selection/selected.csv")[["member", "peak_m3s"]].to_csv("my_peaks.csv")
            main(args)
        for example in extract_code_blocks(page, "python"):
            exec(example, {})

    assert "My first study" in Path("results/report.html").read_text("utf-8")
    selection_curve, full_curve = (
        pd.read_csv(path, index_col="return_period_years")["peak_m3s"]
        for path in ("curve.csv", "results/flood/frequency.csv")
    )
    assert selection_curve[10] == pytest.approx(full_curve[10], rel=0.1)
    storms = pd.read_csv("results/export-swmm/storms.csv")
    assert len(storms) >= 30
    start_time, end_time = pd.to_datetime(storms.loc[0, ["start", "end"]]).dt.tz_localize(None)
    swmm_depths_mm = run_swmm(
        Path("results/export-swmm/storm_000.dat"), start_time, end_time + pd.Timedelta(hours=1)
    )
    assert swmm_depths_mm.sum().item() == pytest.approx(storms.basin_depth_mm[0], rel=1e-3)
    assert stormgen.open_rain("heavy.nc")["depth_mm"].values == pytest.approx(20, rel=0.01)
    assert Path("job-results/report.html").exists()
    assert Path("depths.png").exists()


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """Small synthetic files, under the names that the pages other than GUIDES use."""
    directory = write_study_inputs(tmp_path_factory.mktemp("manual"))
    with chdir(directory):
        Path("study.toml").write_text(MINIMAL_STUDY)
        for name, rain in {
            "radar": make_rain(make_showers()),
            "aorc": create_storm_record("2015-01-01", "2020-12-31")[0],
        }.items():
            Path(name).mkdir()
            stormgen.write_rain(rain, f"{name}/rain.nc")
        polygon_wkb = shapely.to_wkb(create_cell_basin((1, 1, 2, 2)).shapes)
        for name in ("basin.shp", "greens.shp"):
            pyogrio.raw.write(name, polygon_wkb, [], [], geometry_type="Polygon", crs="EPSG:5070")
        catalog = stormgen.build_catalog(stormgen.open_rain("radar"), "catalog", tile=24)
        for seed, name in enumerate(("model.nc", "transposed.nc")):
            stormgen.augment(catalog, 4, method="sst", split="test", seed=seed, out=name).close()
    return directory


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in GUIDES and extract_code_blocks(page, "python")]
)
def test_python_examples_run(page, example_directory, tmp_path, monkeypatch):
    examples = [code for code in extract_code_blocks(page, "python") if not NEEDS_SERVER_PATTERN.search(code)]
    if not examples:
        pytest.skip("these examples need a server, and are only parsed")
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "files"))
    disable_report(monkeypatch)
    if page == "verify":  # Its figures take most of the time to render, which tests/verification does.
        monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: Path(path).touch())
    # These calls take minutes with the manual's arguments. `generated_frequency` has its own tests.
    list_cases = cases.cases
    monkeypatch.setattr(cases, "cases", lambda *args, **kwargs: list_cases(*args, **kwargs)[:1])
    augment = stormgen.augment
    monkeypatch.setattr(stormgen, "augment", lambda catalog, storms, **kwargs: augment(catalog, 4, **kwargs))
    monkeypatch.setattr(stormgen, "generated_frequency", create_autospec(stormgen.generated_frequency))
    radar = stormgen.open_rain("radar")[:48]
    namespace = {
        "stormgen": stormgen,
        "radar": radar,
        "fine": radar,
        "satellite": stormgen.convert(radar, 12),
    }
    for example in examples:
        exec(example, namespace)
    if page == "README":
        assert np.shape(stormgen.open_rain("storms.nc")) == (16, 24, 128, 128)


def test_every_command_and_public_name_is_listed():
    assert [name for name in COMMANDS if f"`{name}`" not in PAGES["index"]] == []
    assert [name for name in stormgen.__all__ if f"`{name}`" not in PAGES["api"]] == []


def test_readme_links_resolve():
    for path, anchor in re.findall(r"\]\(([^)#:]+)#?([^)]*)\)", PAGES["README"]):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_manual_builds_with_no_broken_link_or_unlisted_page(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
