"""The demo: storms from the shipped generator, and a complete study of a synthetic climate."""

import warnings
from functools import partial
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from stormgen.errors import StormGenWarning
from stormgen.generation.ensemble import generate
from stormgen.generation.model import load_model
from stormgen.plotting.animation import write_animation
from stormgen.plotting.lifecycle import plot_lifecycle
from stormgen.rainfall import Grid, write_rain
from stormgen.rainfall.grid import create_equal_area_crs
from stormgen.report.study import write_report
from stormgen.report.study.elements import Element, Image, Table
from stormgen.runtime import Progress, ResultKind, write_csv, write_directory_atomically
from stormgen.storms.sets import storm_table
from stormgen.study.run import run_study
from stormgen.study.synthetic_rain import write_synthetic_record
from stormgen.study_results import StudyResults

CONTROLLED_STORMS = ((6, 3.0), (18, 12.0))  # The requested span in hours, and depth in mm.
MEMBER_COUNT = 32
ANIMATED_MEMBER_COUNT = 4
RECORD_YEARS = 15
OUTAGE_HOURS = slice(38_000, 38_400)
CENTRE_LONLAT = (-30.0, 30.0)  # In the open Atlantic, so that it cannot be mistaken for a real basin.
# The offsets of the basin's vertices from CENTRE_LONLAT.
BASIN_OFFSETS_DEGREES = (
    (-0.13, 0.05),
    (-0.09, 0.09),
    (-0.03, 0.08),
    (0.03, 0.09),
    (0.08, 0.04),
    (0.10, -0.02),
    (0.14, -0.08),
    (0.07, -0.08),
    (0.01, -0.05),
    (-0.05, -0.04),
    (-0.11, -0.01),
)


def demo(out: str | Path = "demo", *, seed: int = 0, progress: Progress | None = None) -> pd.DataFrame:
    """Generate storms with the shipped model, and run a complete flood study on synthetic rain.

    No input files and no network are needed. The directory gets ``report.html``, the generated
    ``storms.nc``, and a ``study.toml`` that can be edited and run again.

    Parameters
    ----------
    out : str or pathlib.Path
        The output directory. It must be new, empty, or written by StormGen.
    seed : int
        The random seed of the generated storms and of the synthetic record.
    progress : callable, optional
        Called with ``(done, total)`` and sometimes a note.

    Returns
    -------
    pandas.DataFrame
        The `storm_table` of the 32 generated storms, with depths in mm and durations in hours.

    Examples
    --------
    >>> table = stormgen.demo("demo")
    >>> table["depth_mm"].describe()
    """
    with write_directory_atomically(out, kind=ResultKind.DEMO) as directory:
        table, controlled_table = _write_generated_storms(directory, seed, progress)
        section = _build_generated_section(directory, table, controlled_table)
        results = _run_synthetic_study(directory, seed, progress)
        write_report(results, directory / "report.html", {"Generated storms": section})
    return table


def _write_generated_storms(
    directory: Path, seed: int, progress: Progress | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write the storms and their figures. Return the tables of the ensemble and of the controlled storms."""
    generate_storms = partial(generate, model=load_model(), seed=seed)
    # The history is the candidate with the highest intensity in its last hour.
    candidates = generate_storms(hours=6, members=6, depth_mm=1.5)
    final_means_mm = candidates.values[:, -1].mean((1, 2))
    history = candidates.isel(member=int(final_means_mm.argmax()), drop=True)
    write_rain(history, directory / "history.nc")

    storms = generate_storms(
        history, members=MEMBER_COUNT, out=directory / "storms.nc", progress=progress
    ).load()
    storms.close()
    controlled_storms = {
        f"{span_h}-hour storm": generate_storms(history, members=1, span_h=span_h, depth_mm=depth_mm)
        for span_h, depth_mm in CONTROLLED_STORMS
    }
    table = storm_table(storms)
    write_csv(table.reset_index(), directory / "storms.csv")

    controlled_depths_mm = {name: storm.values[0] for name, storm in controlled_storms.items()}
    figure = plot_lifecycle(history.values, storms.values, controlled_depths_mm)
    figure.savefig(directory / "storms.png", dpi=110)
    animated_members = {
        f"Member {index}": np.concatenate([history.values, storms.values[index]])
        for index in range(ANIMATED_MEMBER_COUNT)
    }
    frame_titles = [f"+{hour} h" if hour > 0 else f"History, {hour} h" for hour in range(-5, 25)]
    write_animation(animated_members, frame_titles, directory / "storms.gif")

    controlled_tables = {name: storm_table(storm) for name, storm in controlled_storms.items()}
    return table, pd.concat(controlled_tables, names=["storm"]).reset_index()


def _run_synthetic_study(directory: Path, seed: int, progress: Progress | None) -> StudyResults:
    """Write a study file with its synthetic record and basin, and run it."""
    grid = Grid.create_centred((24, 30), 5, create_equal_area_crs(*CENTRE_LONLAT))
    write_synthetic_record(directory / "synthetic.nc", grid, RECORD_YEARS, seed, OUTAGE_HOURS)
    polygon = shapely.Polygon(np.add(CENTRE_LONLAT, BASIN_OFFSETS_DEGREES))
    (directory / "basin.geojson").write_text(shapely.to_geojson(polygon), "utf-8")
    study_text = resources.files("stormgen.study").joinpath("demo.toml").read_text("utf-8")
    (directory / "study.toml").write_text(study_text, "utf-8")
    with warnings.catch_warnings(action="ignore", category=StormGenWarning):  # The report lists them.
        return run_study(directory / "study.toml", directory / "study-results", progress=progress)


def _build_generated_section(
    directory: Path, table: pd.DataFrame, controlled_table: pd.DataFrame
) -> list[Element]:
    headings = {
        "asked_span_h": "Requested span, h",
        "span_h": "Span, h",
        "asked_depth_mm": "Requested depth, mm",
        "depth_mm": "Depth, mm",
        "peak_mm_h": "Peak intensity, mm/h",
    }
    columns = {"Storm": list(controlled_table["storm"])}
    for column, heading in headings.items():
        columns[heading] = [f"{value:.3g}" for value in controlled_table[column]]
    depths_mm = table["depth_mm"]
    return [
        f"Separately from the study, the shipped model generated {len(table)} 24-hour continuations of one "
        f"six-hour history, on a grid 384 km across. Grid-mean depths range from {depths_mm.min():.1f} to "
        f"{depths_mm.max():.1f} mm. The history is also generated. Members are scenarios, not years of "
        "record, so they have no return periods. Their fields are in storms.nc, and their descriptors in "
        "storms.csv.",
        Image.from_file(directory / "storms.png", "An ensemble of storms from one history."),
        Image.from_file(directory / "storms.gif", "Four members, hour by hour."),
        Table("Two storms with a requested span and depth, from the same history.", columns),
    ]
