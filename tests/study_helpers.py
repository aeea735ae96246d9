"""Small studies of a synthetic climate, for tests."""

import json
import warnings
from importlib import import_module

import numpy as np
import pandas as pd
import shapely
from matplotlib.figure import Figure

from stormgen import StormGenWarning, run_study, write_rain
from stormgen.rainfall import Grid, create_rain_array
from stormgen.rainfall.grid import create_equal_area_crs
from stormgen.study.synthetic_rain import write_synthetic_record

GRID = Grid.create_centred((11, 13), 12, create_equal_area_crs(-30, 30))
# The first name contains HTML and TeX markup, which the report must show as plain text.
SUBBASIN_BOXES = {"<b>upper</b> $a_$": (-30.1, 29.9, -30, 30.1), "lower": (-30, 29.9, -29.9, 30.1)}
OUTAGE_HOURS = slice(20_000, 20_500)
MINIMAL_STUDY = '[rain]\nfiles = "rain.nc"\n[basin]\nfile = "basin.geojson"\n[storms]\ncount = 300\n'


def write_study_inputs(directory, years=6):
    """Write rain.nc, basin.geojson with two sub-basins, and atlas.csv. Return `directory`."""
    write_synthetic_record(directory / "rain.nc", GRID, years, seed=1, outage=OUTAGE_HOURS)
    return _write_site_files(directory)


def write_storm_inputs(directory):
    """Write storm.nc, one storm of 36 hours, with basin.geojson and atlas.csv. Return `directory`."""
    hours, rows, columns = np.ogrid[:36, : GRID.shape[0], : GRID.shape[1]]
    depths_mm = 25 * np.exp(
        -(((hours - 14) / 6) ** 2) - ((rows - 5) / 5) ** 2 - ((columns - hours / 2.5) / 5) ** 2
    )
    times = pd.date_range("2020-05-01T01:00", periods=36, freq="h")
    write_rain(create_rain_array(depths_mm.astype("float32"), times, GRID), directory / "storm.nc")
    return _write_site_files(directory)


def _write_site_files(directory):
    features = [
        {
            "type": "Feature",
            "properties": {"name": name, "to": "sea" if name == "lower" else "lower"},
            "geometry": shapely.box(*bbox).__geo_interface__,
        }
        for name, bbox in SUBBASIN_BOXES.items()
    ]
    (directory / "basin.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    write_atlas_table(directory / "atlas.csv")
    return directory


def run_study_text(directory, text, out="results"):
    """Run `text` as directory/study.toml. Its warnings are suppressed, and are in the result's `cautions`."""
    (directory / "study.toml").write_text(text, "utf-8")
    with warnings.catch_warnings(action="ignore", category=StormGenWarning):
        return run_study(directory / "study.toml", directory / out)


def disable_report(monkeypatch):
    """Write an empty report, since drawing its figures takes longer than a small study."""
    monkeypatch.setattr("stormgen.study.run.write_report", lambda results, path: path.touch())


def shrink_demo(monkeypatch, record_years):
    """Run the demo with two members on a small grid, and no figures. test_report.py runs it in full."""
    demo = import_module("stormgen.study.demo")
    generate = demo.generate

    def generate_few_members(*args, members, **kwargs):
        return generate(*args, members=min(members, 2), shape=(48, 48), **kwargs)

    def run_study_without_report(*args, **kwargs):
        with monkeypatch.context() as patch:
            disable_report(patch)
            return run_study(*args, **kwargs)

    monkeypatch.setattr(demo, "generate", generate_few_members)
    monkeypatch.setattr(demo, "run_study", run_study_without_report)
    monkeypatch.setattr(demo, "plot_lifecycle", lambda *args: Figure((1, 1)))
    monkeypatch.setattr(demo, "ANIMATED_MEMBER_COUNT", 2)
    monkeypatch.setattr(demo, "write_animation", lambda storms, titles, path: path.touch())
    monkeypatch.setattr(demo, "write_report", lambda results, path, extra_sections: path.touch())
    monkeypatch.setattr(demo, "RECORD_YEARS", record_years)


def write_atlas_table(path):
    """Write an Atlas 14 table whose point depth is 40 T^0.2 D^0.35 mm, for T years and D hours."""
    periods_years = (1, 2, 10, 100, 200)
    lines = [
        "Point precipitation frequency estimates (millimeters)",
        "Latitude: 31.1 Degree",
        "Longitude: -30.0 Degree",
        "PRECIPITATION FREQUENCY ESTIMATES",
        "by duration for ARI (years):, " + ",".join(map(str, periods_years)),
    ]
    for hours in (1, 6, 24, 96):
        depths_mm = [40 * years**0.2 * hours**0.35 for years in periods_years]
        lines.append(f"{hours}-hr:, " + ",".join(f"{depth_mm:.4f}" for depth_mm in depths_mm))
    path.write_text("\n".join(lines))
