"""Compare generation time with that of the paper's network. Run it on an otherwise idle machine.

The precision is the default for this CPU, unless STORMGEN_PRECISION is set.

Usage: python benchmarks/speed.py PAPER_COST.py GERMANY_2019_DIRECTORY
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd
import xarray as xr

import stormgen
from stormgen.learning.device import select_device, select_precision

HISTORY_END = "2019-07-28T11:50"  # A wet hour of the test period.
WET_DAY_CONTROLS = {"depth_mm": 12, "active_h": 24}  # Dry hours skip the network, so this is the worst case.


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock duration of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def run_python(*args: object) -> str:
    """Run this interpreter with `args`, and return its standard output."""
    process = subprocess.run([sys.executable, *map(str, args)], check=True, capture_output=True, text=True)
    return process.stdout


def main(paper_cost_script: Path, germany_directory: Path, temporary_directory: Path) -> None:
    paper_member_s = float(run_python(paper_cost_script, "stormgen"))
    record = stormgen.convert(stormgen.open_rain(germany_directory), 3)
    history = record.sel(time=slice(None, HISTORY_END))[-6:].load()
    tile = history[:, 60:188, 110:238]
    large_tile = history[:, 22:278, 44:]
    history_path = temporary_directory / "history.nc"
    output_path = temporary_directory / "storms.nc"
    stormgen.write_rain(tile, history_path)
    model = stormgen.load_model()
    fast_model = replace(model, delegates_large_storms=False)

    def time_api(rain: xr.DataArray, members: int, **options: object) -> float:
        arguments = {"members": members, "model": model, "out": output_path} | options
        return measure_seconds(lambda: stormgen.generate(rain, **arguments).close())

    def time_command(*args: object) -> float:
        return measure_seconds(lambda: run_python("-m", "stormgen", *args))

    def time_generate_command(members: int) -> float:
        return time_command("generate", history_path, "--members", members, "--out", output_path)

    time_api(tile, 2)  # Warm-up.
    single_member_times_s = [time_api(tile, 1, seed=seed) for seed in range(9)]
    # The last value is the workload, in members of 24 hours and 128×128 cells.
    timings = [
        ("API, 64 members", time_api(tile, 64), 64),
        ("API, 64 members, every hour wet", time_api(tile, 64, model=fast_model, **WET_DAY_CONTROLS), 64),
        ("API, 32 large storms", time_api(tile, 32, extreme=True), 32),
        ("API, 1 member, median of 9", statistics.median(single_member_times_s), 1),
        ("API, 4 members of 96 hours, 256×256", time_api(large_tile, 4, hours=96), 64),
        ("Command, 1 member, cold start", time_generate_command(1), 1),
        ("Command, 256 members, cold start", time_generate_command(256), 256),
    ]
    rows = [
        (name, elapsed_s, elapsed_s / workload, paper_member_s * workload / elapsed_s)
        for name, elapsed_s, workload in timings
    ]
    table = pd.DataFrame(rows, columns=["job", "seconds", "seconds per member", "speedup"])
    print(f"The paper's network: {paper_member_s:.1f} s per member")
    print(f"StormGen: {select_device()}, {select_precision(select_device())}")
    print(table.round({"seconds": 2, "seconds per member": 3, "speedup": 0}).to_string(index=False))
    print(f"stormgen --help: {min(time_command('--help') for _ in range(3)):.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(directory))
