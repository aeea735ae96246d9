"""Measure agreement with RainyDay, and run time relative to a plain read of the same files.

Usage: python benchmarks/frequency_rainyday.py RAIN_DIRECTORY BASIN_FILE

The inputs are those that `record.py OUT 2003` writes in ../shared/rainyday. Its README gives RainyDay's
curve, and its run time as 120 plain reads. RainyDay is not run here. Times are the minimum of three runs.
The plain read uses one core. The command's time is elapsed time, and needs idle cores.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import netCDF4
import pandas as pd
from all import measure_python

RAINYDAY_MM = {2: 38.54, 5: 79.45, 10: 107.74, 25: 142.54, 50: 170.72, 100: 218.83, 200: 272.36}
RAINYDAY_READS = 120
TARGET_READS = 1.6
REPEAT_COUNT = 3


def measure_cpu_s(function: Callable[[], object]) -> float:
    start_cpu_s = time.process_time()
    function()
    return time.process_time() - start_cpu_s


def main(rain_directory: Path, basin_path: Path, output_path: Path) -> None:
    def read_files() -> None:
        for path in sorted(rain_directory.glob("*.nc")):
            with netCDF4.Dataset(path) as file:
                file["precrate"][:]

    command = ["-m", "stormgen", "frequency", rain_directory, "--basin", basin_path]
    command += ["--method", "sst", "--out", output_path]

    def run_command(*options: str) -> pd.Series:
        measure_python(*command, *options)
        return pd.read_csv(output_path, index_col="return_period_years")["depth_mm"]

    table = pd.DataFrame({"RainyDay": RAINYDAY_MM})
    table["RainyDay's settings"] = run_command("--storms", "360", "--no-duration-correction")
    table["defaults"] = run_command()
    table["defaults, % difference"] = 100 * (table["defaults"] / table["RainyDay"] - 1)
    print(table.round(2).to_string())

    read_times_s = []
    runs = []
    for _ in range(REPEAT_COUNT):
        read_times_s.append(measure_cpu_s(read_files))
        runs.append(measure_python(*command))
    read_s = min(read_times_s)
    command_s = min(run.seconds for run in runs)
    cpu_s = min(run.cpu_seconds for run in runs)
    print(f"Plain read {read_s:.2f} s; command {command_s:.2f} s on {os.process_cpu_count()} cores.")
    print(f"That is {command_s / read_s:.2f} reads (target {TARGET_READS}), CPU {cpu_s / read_s:.2f},")
    print(f"and {RAINYDAY_READS * read_s / command_s:.0f} times faster than RainyDay's recorded time.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(directory) / "curve.csv")
