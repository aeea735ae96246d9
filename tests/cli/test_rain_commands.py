"""The info, convert and basin-rain commands, and reference values from real data."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from helpers import make_rain

import stormgen
from stormgen.cli import options
from stormgen.rainfall import basin_rain, write_rain
from stormgen.readers import open_basin, open_rain

GREENS_BAYOU_PATH = "basins/P_Greens_Bayou_Watershed.shp"


def run_python(code, *args):
    return subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True)


@pytest.fixture
def rain_path(tmp_path):
    write_rain(make_rain(np.random.default_rng(0).random((24, 60, 90)), cell_km=1), tmp_path / "rain.nc")
    return tmp_path / "rain.nc"


def test_help_imports_no_numerical_library():
    process = run_python("import sys, stormgen.cli as c; c.main(['--help']); print(*sys.modules)")
    assert "basin-rain" in process.stdout
    assert not {"numpy", "xarray", "torch"} & set(process.stdout.split())


def test_info_imports_only_what_it_needs(rain_path):
    script = """
import importlib.util, sys

if importlib.util.find_spec("dask"):
    # xarray imports dask.array, which imports scipy.sparse. Unload that, to detect any other use of it.
    import dask.array, scipy.sparse

    del sys.modules["scipy.sparse"], scipy.sparse

from stormgen.cli import main

main()
print(*sys.modules)
"""
    process = run_python(script, "info", rain_path)
    assert "Artefacts" in process.stdout
    assert not {"scipy.sparse", "rasterio", "zarr", "matplotlib", "torch"} & set(process.stdout.split())


def test_convert_then_info(cli, rain_path, tmp_path):
    assert cli("convert", rain_path, "--cell-km", 3, "--out", tmp_path / "out.zarr")[0] == 0
    code, stdout, _ = cli("info", tmp_path / "out.zarr")
    assert code == 0
    assert "20 rows × 30 columns of 3 × 3 km" in stdout
    assert "2020-06-01T01:00Z to 2020-06-02T00:00Z" in stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["info", "nowhere.nc"], "does not exist"),
        (["info", "*.tif"], "no NetCDF"),
        (["info", "rain.nc", "--stamp", "noon"], "start, middle or end"),
        (["info", "rain.nc", "--crs", "Texas"], "not a projection"),
        (["convert", "rain.nc", "--out", "rain.nc"], "replace the input"),
        (["convert", "rain.nc", "--out", "a.csv"], ".nc or .zarr"),
        (["convert", "rain.nc", "--out", "rain.nc/a.nc"], "could not be written"),
        (["convert", "rain.nc", "--out", "a.nc", "--bbox=1,2,3"], "four numbers"),
        (["convert", "rain.nc", "--out", "a.nc", "--cell-km", "0"], "--cell-km is 0; give a size above zero"),
        (["basin-rain", "rain.nc", "--basin", "rain.nc", "--out", "a.csv"], "polygons"),
    ],
)
def test_invalid_input_prints_one_line(cli, rain_path, monkeypatch, args, cause):
    monkeypatch.chdir(rain_path.parent)
    code, _, stderr = cli(*args)
    assert code == 1
    assert cause in stderr
    assert stderr.count("\n") == 1
    assert list(rain_path.parent.iterdir()) == [rain_path]


def test_interrupt_prints_one_line(cli, rain_path, monkeypatch):
    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(stormgen, "summarize", raise_interrupt)
    code, _, stderr = cli("info", rain_path)
    assert code == 130
    assert stderr.strip().startswith("Interrupted")
    assert "\n" not in stderr.strip()


def test_full_disk_prints_one_line_and_keeps_the_previous_result(rain_path):
    pytest.importorskip("resource")
    out = rain_path.with_name("out.nc")
    out.write_text("old")
    script = "import resource as r, stormgen.cli as c; r.setrlimit(r.RLIMIT_FSIZE, (10**5, 10**5)); c.main()"
    process = run_python(script, "convert", rain_path, "--out", out, "--overwrite")
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "free space" in process.stderr
    assert out.read_text() == "old"


def test_logged_progress_estimates_the_remaining_time(capsys, monkeypatch):
    monkeypatch.setattr(options, "time", type("Clock", (), {"monotonic": iter([0, 0, 1, 20]).__next__}))
    with options.show_progress("Working") as progress:
        for done in (40, 41, 60):
            progress(done, 100, "note")
    assert capsys.readouterr().err == "Working: 60%, 0:00:40 left. note\n"


def test_harvey_over_greens_bayou(cli, shared, tmp_path):
    rain = shared / "harvey_2017/mrms_4km"
    out = tmp_path / "greens.csv"
    assert "546.28 km2" in cli("basin-rain", rain, "--basin", shared / GREENS_BAYOU_PATH, "--out", out)[1]
    depths = pd.read_csv(out, index_col="time")["depth_mm"]
    assert len(depths) == 264
    assert depths.sum() == pytest.approx(830.1, abs=0.05)
    assert depths[:"2017-08-27T02:00:00Z"][-24:].sum() == pytest.approx(113.5, abs=0.05)
    assert depths.rolling(24).sum().max() == pytest.approx(418.7, abs=0.05)


def test_harvey_at_a_tenth_of_a_degree(shared):
    depths = basin_rain(
        open_rain(shared / "harvey_2017/mrms_10km.nc"), open_basin(shared / GREENS_BAYOU_PATH)
    )
    assert float(depths.sum()) == pytest.approx(821, abs=1)


def test_the_absent_hour_of_cance_is_empty(cli, shared, tmp_path):
    directory = shared / "cance_2014"
    out = tmp_path / "cance.csv"
    code, _, stderr = cli("basin-rain", directory, "--basin", directory / "basin.geojson", "--out", out)
    assert code == 0
    assert stderr.startswith("Warning: 1 of 2,952")
    assert "2014-12-19T00:00:00Z,\n" in out.read_text()


def test_the_iowa_catalogs_agree_where_they_overlap(shared):
    summary = stormgen.summarize(open_rain(shared / "iowa_storms"))
    assert summary.selected
    assert summary.peak_mm == pytest.approx(81, abs=0.5)
    assert summary.grid.shape == (96, 159)


def test_remaining_time_is_estimated_from_the_current_stage_only(capsys, monkeypatch):
    clock = iter([0, 0, 14, 14, 15, 34])
    monkeypatch.setattr(options, "time", type("Clock", (), {"monotonic": clock.__next__}))
    with options.show_progress("Working") as progress:
        for done, total in (0, 1), (1, 1), (0, 1), (1, 300), (150, 300):
            progress(done, total)
    assert capsys.readouterr().err == "Working: 0%.\nWorking: 50%, 0:00:20 left.\n"


@pytest.mark.parametrize("command_line", ["catalog rain.nc", "export rain.nc --format csv"])
def test_url_is_not_treated_as_a_local_directory(command_line, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, stderr = cli(*command_line.split(), "--out", "memory://study/out.zarr")
    assert code == 1
    assert "not to a URL" in stderr
    assert not any(tmp_path.iterdir())


def test_generate_writes_to_a_url_and_not_to_a_local_directory(cli, tmp_path, monkeypatch):
    pytest.importorskip("fsspec")
    monkeypatch.chdir(tmp_path)
    url = "memory://generated/out.zarr"
    code, _, _ = cli("generate", "--members", "2", "--hours", "3", "--size", "32", "--out", url)
    assert code == 0
    assert stormgen.open_rain(url).shape == (2, 3, 32, 32)
    assert not any(tmp_path.iterdir())


def test_export_reads_a_url(cli, tmp_path):
    pytest.importorskip("fsspec")
    write_rain(make_rain(np.full((3, 4, 5), 2)), tmp_path / "rain.zarr")
    url = (tmp_path / "rain.zarr").as_uri()
    assert cli("export", url, "--format", "csv", "--out", tmp_path / "out")[0] == 0
    assert pd.read_csv(tmp_path / "out/storm_000.csv")["depth_mm"].tolist() == [2, 2, 2]


def test_basin_rain_keeps_five_minute_steps_unless_hourly_is_given(cli, tmp_path):
    times = pd.date_range("2020-07-01T00:05", periods=24, freq="5min")
    depths_mm = np.arange(24.0)
    coords = {"time": times, "lat": [30.0, 30.1, 30.2], "lon": [-95.3, -95.2, -95.1, -95.0]}
    values = np.broadcast_to(depths_mm[:, None, None], (24, 3, 4))
    xr.DataArray(values, coords, name="rain", attrs={"units": "mm"}).to_netcdf(tmp_path / "rain.nc")
    (tmp_path / "basin.geojson").write_text(shapely.to_geojson(shapely.box(-95.22, 30.03, -95.08, 30.12)))
    arguments = ["basin-rain", str(tmp_path / "rain.nc"), "--stamp", "end"]
    arguments += ["--basin", str(tmp_path / "basin.geojson"), "--out", str(tmp_path / "out.csv")]

    assert cli(*arguments)[0] == 0
    assert pd.read_csv(tmp_path / "out.csv")["depth_mm"].tolist() == pytest.approx(depths_mm)
    assert cli(*arguments, "--hourly")[0] == 0
    assert pd.read_csv(tmp_path / "out.csv")["depth_mm"].tolist() == pytest.approx([66, 210])
    record = stormgen.open_rain(tmp_path / "rain.nc", stamp="end", keep_step=True)
    assert stormgen.as_rain(record, keep_step=True) is record
    assert stormgen.as_rain(record).values[:, 0, 0].tolist() == [66, 210]
