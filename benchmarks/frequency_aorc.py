"""Time `frequency --method sst` on a record of AORC's layout, against one core that only decodes it.

Usage: python benchmarks/frequency_aorc.py GERMANY_2019 [--years 5 10] [--days 365] [--record DIRECTORY]

The record has AORC's Zarr store for each year, with its chunks, packing, codec and cell size, on 300 × 300
cells. Its values are a summer of German radar, shifted and mirrored each time that it repeats. The command's
wall time needs idle cores. Decoding is measured in CPU seconds, which is the time that one core takes.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from all import measure_python
from frequency_rainyday import measure_cpu_s

VARIABLE_NAME = "APCP_surface"
CHUNK_SHAPE = (144, 128, 256)
FILL_VALUE = -32767
SIDE_CELLS = 300
MAX_SHIFT_CELLS = 40
FIRST_YEAR = 2001
BASIN_BOX = "-95.88,40.15,-95.62,40.35"  # About 500 km².
DURATIONS = "1,6,24,72"


def read_radar(directory: Path) -> np.ndarray:
    """Return the central cells of the radar record, packed as AORC is: in tenths of a millimetre."""
    window = slice(280, 280 + SIDE_CELLS + MAX_SHIFT_CELLS)
    days = []
    for path in sorted(directory.glob("*.nc")):
        with netCDF4.Dataset(path) as file:
            file.set_auto_scale(False)
            days.append(np.ma.filled(file["precipitation"][:, window, window], FILL_VALUE))
    return np.concatenate(days)


def write_year(path: Path, year: int, hour_count: int, radar: np.ndarray) -> None:
    cell_offsets = np.arange(SIDE_CELLS) / 120
    times = pd.date_range(f"{year}-01-01", periods=hour_count, freq="h")
    coords = {"time": times, "latitude": 39 + cell_offsets, "longitude": -97 + cell_offsets}
    xr.Dataset(coords=coords).to_zarr(path, zarr_format=2, consolidated=False)
    array = zarr.open_group(path).create_array(
        VARIABLE_NAME,
        shape=(hour_count, SIDE_CELLS, SIDE_CELLS),
        chunks=CHUNK_SHAPE,
        dtype="int16",
        fill_value=FILL_VALUE,
        compressors=numcodecs.Zstd(3),
        attributes={"_ARRAY_DIMENSIONS": list(coords), "units": "kg/m^2", "scale_factor": 0.1},
    )
    for start_hour in range(0, hour_count, CHUNK_SHAPE[0]):
        hours = np.arange(start_hour, min(start_hour + CHUNK_SHAPE[0], hour_count))
        repeat_indices, source_hours = np.divmod((year - FIRST_YEAR) * hour_count + hours, len(radar))
        rng = np.random.default_rng(repeat_indices[0])
        row, column = rng.integers(MAX_SHIFT_CELLS, size=2)
        row_step, column_step = rng.choice([-1, 1], 2)
        fields = radar[source_hours, row : row + SIDE_CELLS, column : column + SIDE_CELLS]
        array[start_hour : hours[-1] + 1] = fields[:, ::row_step, ::column_step]
    zarr.consolidate_metadata(path)


def write_record(radar_directory: Path, paths: list[Path], day_count: int) -> None:
    """Write those of the yearly stores `paths` that do not exist."""
    missing_paths = [path for path in paths if not path.exists()]
    if missing_paths:
        radar = read_radar(radar_directory)
        for path in missing_paths:
            write_year(path, int(path.stem), 24 * day_count, radar)


def measure_decoding(path: Path, *, mask_and_scale: bool) -> float:
    """Return the CPU seconds in which xarray reads the store, in whole chunks."""
    variable = xr.open_zarr(path, chunks=None, mask_and_scale=mask_and_scale)[VARIABLE_NAME].variable

    def read_chunks() -> None:
        for start_hour in range(0, len(variable), CHUNK_SHAPE[0]):
            variable[start_hour : start_hour + CHUNK_SHAPE[0]].load()

    return measure_cpu_s(read_chunks)


def main(options: argparse.Namespace, temporary_directory: Path) -> None:
    record_directory = options.record or temporary_directory
    paths = [record_directory / f"{FIRST_YEAR + index}.zarr" for index in range(max(options.years))]
    with ProcessPoolExecutor(1) as executor:  # A child's peak memory starts at this process's.
        executor.submit(write_record, options.radar, paths, options.days).result()
        year_decoding_s, year_decompression_s = (
            min(executor.map(partial(measure_decoding, mask_and_scale=is_scaled), paths[:2]))
            for is_scaled in (True, False)
        )
    print(f"One core decodes a year to mm in {year_decoding_s:.2f} s, and to integers in", end=" ")
    print(f"{year_decompression_s:.2f} s.", flush=True)
    peaks_mb = []
    for year_count in options.years:
        arguments = ["--method", "sst", f"--box={BASIN_BOX}", "--hours", DURATIONS, "--stamp", "end"]
        output_path = temporary_directory / f"curve{year_count}.csv"
        run = measure_python(
            "-m", "stormgen", "frequency", *paths[:year_count], *arguments, "--out", output_path
        )
        decoding_s = year_count * year_decoding_s
        peaks_mb.append(run.peak_mb)
        print(
            f"{year_count} years: {run.seconds:.1f} s, or {run.seconds / decoding_s:.2f} times the decoding "
            f"(target 1); CPU {run.cpu_seconds / decoding_s:.2f} times; {run.peak_mb:.0f} MB.",
            flush=True,
        )
    if len(peaks_mb) > 1:
        print(f"Memory grows by {np.polyfit(options.years, peaks_mb, 1)[0]:.1f} MB a year.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("radar", type=Path)
    parser.add_argument("--years", type=int, nargs="+", default=[5, 10], help="the record lengths to run")
    parser.add_argument("--days", type=int, default=365, help="the days in each year")
    parser.add_argument("--record", type=Path, help="a directory in which to keep the record between runs")
    with tempfile.TemporaryDirectory() as directory:
        main(parser.parse_args(), Path(directory))
