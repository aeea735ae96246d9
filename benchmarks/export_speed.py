"""Time `export` in every format: 200 synthetic 24-hour storms, over 100 sub-basins that total 600 km².

Run `python benchmarks/export_speed.py [STORM_COUNT]`. The storms are read from a NetCDF file, as in real use.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.ndimage import gaussian_filter

import stormgen
from stormgen.exporters import FORMATS
from stormgen.rainfall import Basin, Grid, RainWriter
from stormgen.rainfall.grid import create_equal_area_crs

GRID = Grid.create_centred((128, 128), 3, create_equal_area_crs(-95.3, 29.9))


def write_storms(path: Path, storm_count: int) -> None:
    rng = np.random.default_rng(0)
    times = pd.date_range("2020-06-01T01:00", periods=24, freq="h")
    with RainWriter(path, GRID, times, storm_count) as writer:
        for member in range(storm_count):
            noise = gaussian_filter(rng.standard_normal((24, *GRID.shape), np.float32), (1, 2, 2))
            writer.write(member, 8 * (noise / noise.std()).clip(0) ** 2)


def create_basin() -> Basin:
    corners = [(3000 * column - 14_000, 2000 * row - 9000) for row in range(10) for column in range(10)]
    polygons = tuple(shapely.box(x, y, x + 3000, y + 2000) for x, y in corners)
    return Basin(polygons, GRID.crs, tuple(f"S{index}" for index in range(len(polygons))))


def main(storm_count: int = 200) -> None:
    basin = create_basin()
    print(f"{'format':<9}{'CPU s':>7}{'wall s':>8}{'MB':>7}  worst change in basin depth")
    with tempfile.TemporaryDirectory() as temporary_directory:
        storms_path = Path(temporary_directory, "storms.nc")
        write_storms(storms_path, storm_count)
        for format_name in FORMATS:
            to_crs = "EPSG:32615" if format_name in ("ras", "sfincs") else None
            output_directory = Path(temporary_directory, format_name)
            cpu_start_s = time.process_time()
            wall_start_s = time.perf_counter()
            table = stormgen.export(storms_path, output_directory, format_name, basin, to_crs=to_crs)
            cpu_s = time.process_time() - cpu_start_s
            wall_s = time.perf_counter() - wall_start_s
            size_mb = sum(path.stat().st_size for path in output_directory.rglob("*") if path.is_file()) / 1e6
            max_change = (table.exported_depth_mm / table.basin_depth_mm - 1).abs().max()
            change_text = "" if np.isnan(max_change) else f"{max_change:.2%}"
            print(f"{format_name:<9}{cpu_s:>7.1f}{wall_s:>8.1f}{size_mb:>7.0f}  {change_text}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
