"""Measure how the CPU time of `basin_rain` grows with ten times the files, or ten times the vertices.

Usage: python benchmarks/basin_rain_scaling.py

Each run opens its files and its polygon afresh. Imports are excluded, so the command's ratios are lower.
Times are CPU seconds of one thread, the minimum of three runs.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import shapely
from frequency_rainyday import REPEAT_COUNT, measure_cpu_s
from pyogrio import raw

import stormgen
from stormgen.rainfall import Grid, create_rain_array
from stormgen.rainfall.grid import parse_crs

TARGET_RATIO = 11
FILE_COUNTS = (50, 500)
VERTEX_COUNTS = (2000, 20_000, 200_000)
CRS_CODE = "EPSG:5070"
GRID = Grid(
    np.arange(100) * 1000.0 + 30_000, np.arange(100) * 1000.0 + 720_000, parse_crs(CRS_CODE), 1000, 1000
)


def write_hourly_files(directory: Path, file_count: int) -> list[Path]:
    """Write one hour of light rain, and copies of it at consecutive hours."""
    depths_mm = np.random.default_rng(0).gamma(2, 0.5, (1, *GRID.shape)).round(1)
    paths = [directory / f"{index}.nc" for index in range(file_count)]
    stormgen.write_rain(create_rain_array(depths_mm, pd.to_datetime(["2020-06-01"]), GRID), paths[0])
    for index, path in enumerate(paths[1:], 1):
        with netCDF4.Dataset(paths[0].copy(path), "a") as file:
            bounds = file[file["time"].bounds]
            offset = index * np.ptp(bounds[:])
            file["time"][:] += offset
            bounds[:] += offset
    return paths


def write_basin(directory: Path, vertex_count: int) -> Path:
    """Write a lobed polygon of about 2,000 km², whose boundary is as rough as one traced from terrain."""
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    radii_m = 25_000 + 4000 * np.sin(7 * angles) + 300 * np.sin(211 * angles)
    radii_m += np.random.default_rng(0).normal(0, 100_000 / vertex_count, vertex_count)
    polygon = shapely.Polygon(np.c_[80_000 + radii_m * np.cos(angles), 770_000 + radii_m * np.sin(angles)])
    path = directory / f"basin{vertex_count}.shp"
    raw.write(str(path), shapely.to_wkb([polygon]), [], [], geometry_type="Polygon", crs=CRS_CODE)
    return path


def compute_basin_rain(rain_paths: list[Path], basin_path: Path) -> None:
    stormgen.basin_rain(stormgen.open_rain(rain_paths, read_ahead=True), basin_path)


def print_ratios(unit: str, inputs_by_size: dict[int, tuple[list[Path], Path]]) -> None:
    runs = [partial(compute_basin_rain, *inputs) for inputs in inputs_by_size.values()]
    times_s = np.min([[measure_cpu_s(run) for run in runs] for _ in range(REPEAT_COUNT)], 0)
    timings = "; ".join(
        f"{size:,} in {time_s:.2f} s" for size, time_s in zip(inputs_by_size, times_s, strict=True)
    )
    ratios = ", ".join(f"{ratio:.1f}" for ratio in times_s[1:] / times_s[:-1])
    print(f"{unit}: {timings}. Ratio {ratios} (target {TARGET_RATIO}).", flush=True)


def main(directory: Path) -> None:
    rain_paths = write_hourly_files(directory, max(FILE_COUNTS))
    basin_paths = {count: write_basin(directory, count) for count in VERTEX_COUNTS}
    small_basin_path = write_basin(directory, 100)
    print_ratios("Files", {count: (rain_paths[:count], small_basin_path) for count in FILE_COUNTS})
    print_ratios("Vertices", {count: (rain_paths[:1], path) for count, path in basin_paths.items()})


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
