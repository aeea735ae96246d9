"""Time every feature, through the command and the API, on a small input and on one ten times larger.

Usage: python benchmarks/all.py DATA [FEATURE ...] [--small] [--rainyday DIRECTORY], on an idle Linux or macOS
machine. Prints the times in docs/validation.md. Every measurement is a new process. A child's peak memory
starts at its parent's, so this script imports only the standard library.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from all_features import FEATURES, Feature

WORKER_SCRIPT = Path(__file__).resolve().with_name("all_work.py")
SIZE_FACTOR = 10
MAXRSS_UNITS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024
HEADINGS = ("Feature", "Input", "Command, s", "API, s", "Growth", "Peak, MB", "Peer or floor", "Target")
API_SCRIPT_TEMPLATE = """import time, stormgen as sg
[getattr(sg, name) for name in {names}]
start_time = time.perf_counter()
{code}
print(time.perf_counter() - start_time)"""


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    last_line: str


def measure_python(*args: object) -> Measurement:
    """Run Python with `args`. If it fails, raise RuntimeError with the last line of its stderr."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, args)], stdout=stdout, stderr=stderr)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        output = stderr if process.returncode else stdout
        output.seek(0)
        lines = output.read().splitlines()
    last_line = lines[-1] if lines else ""
    if process.returncode:
        raise RuntimeError(last_line)
    return Measurement(
        seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / MAXRSS_UNITS_PER_MB, last_line
    )


def measure_uncached(*args: object) -> Measurement:
    """Measure with an empty out/ directory, so that nothing is skipped or resumed."""
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    return measure_python(*args)


def measure_api_call(code: str) -> Measurement:
    """Measure `code`, excluding the time to import the functions that it calls."""
    script = API_SCRIPT_TEMPLATE.format(names=re.findall(r"sg\.(\w+)", code), code=code)
    measurement = measure_uncached("-c", script)
    return measurement._replace(seconds=float(measurement.last_line))


def format_values(values: list[float], format_spec: str) -> str:
    return "; ".join(format(value, format_spec) for value in values)


def compare_with_baseline(baseline_name: str, label: str, size: int, stormgen_seconds: float) -> str:
    try:
        seconds = float(measure_python(WORKER_SCRIPT, "baseline", baseline_name, size).last_line)
    except RuntimeError as error:
        print(f"{label}: {error}", file=sys.stderr)
        return f"{label}: not run"
    ratio = seconds / stormgen_seconds
    decimal_count = 1 if ratio < 10 else 0
    return f"{label}: {seconds:,.1f} s, or {ratio:.{decimal_count}f}× ours"


def format_targets(feature: Feature, command_seconds: float, peak_mb: float, growth: float) -> str:
    is_met_by_target = {}
    if feature.max_seconds:
        is_met_by_target[f"{feature.max_seconds:g} s"] = command_seconds <= feature.max_seconds
    if feature.max_memory_mb:
        is_met_by_target[f"{feature.max_memory_mb / 1000:g} GB"] = peak_mb <= feature.max_memory_mb
    if growth > SIZE_FACTOR:  # This target applies to every feature, so it is listed only when missed.
        is_met_by_target["linear"] = False
    return "; ".join(
        f"{name}: {'met' if is_met else '**missed**'}" for name, is_met in is_met_by_target.items()
    )


def measure_feature(feature: Feature, sizes: list[int]) -> list[str]:
    """Return the cells of the feature's row, after its name."""
    commands = [measure_uncached("-m", "stormgen", *feature.command.format(n=size).split()) for size in sizes]
    calls = [measure_api_call(feature.api.format(n=size)) for size in sizes if feature.api]
    growth = [runs[1].seconds / runs[0].seconds for runs in (commands, calls) if len(runs) == 2]
    calls_or_commands = calls or commands
    peaks_mb = [
        max(command.peak_mb, call.peak_mb) for command, call in zip(commands, calls_or_commands, strict=True)
    ]
    comparisons = [
        compare_with_baseline(name, label, sizes[-1], calls_or_commands[-1].seconds)
        for name, label in feature.baselines.items()
    ]
    return [
        f"{format_values(sizes, ',')} {feature.unit}" if feature.size else feature.unit,
        format_values([command.seconds for command in commands], ".1f"),
        format_values([call.seconds for call in calls], ".2f"),
        format_values(growth, ".1f"),
        format_values(peaks_mb, ",.0f"),
        ". ".join(comparisons),
        format_targets(feature, commands[-1].seconds, max(peaks_mb), max(growth, default=0)),
    ]


def get_sizes(feature: Feature, *, is_small_only: bool) -> list[int]:
    if is_small_only or not feature.size:
        return [feature.size]
    return [feature.size, SIZE_FACTOR * feature.size]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("features", nargs="*", help=f"by default all: {', '.join(FEATURES)}")
    parser.add_argument("--small", action="store_true", help="omit the larger inputs")
    parser.add_argument("--rainyday", type=Path, help="the record of frequency_rainyday.py: rain/, basin.shp")
    options = parser.parse_intermixed_args()
    available_names = [name for name in FEATURES if name != "rainyday" or options.rainyday]
    if unknown_names := set(options.features) - set(available_names):
        parser.error(f"cannot run {', '.join(unknown_names)}; choose from {', '.join(available_names)}")
    options.features = options.features or available_names
    return options


def main() -> None:
    options = parse_arguments()
    link_targets = {"data": options.data.resolve()}
    if options.rainyday:
        link_targets["rainyday"] = options.rainyday.resolve()
    sizes_by_name = {
        name: get_sizes(FEATURES[name], is_small_only=options.small) for name in options.features
    }
    start_time = time.perf_counter()
    failures = []
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        for name, target in link_targets.items():
            Path(name).symlink_to(target)
        commands = [
            FEATURES[name].command.format(n=size) for name, sizes in sizes_by_name.items() for size in sizes
        ]
        subprocess.run([sys.executable, WORKER_SCRIPT, "inputs", *" ".join(commands).split()], check=True)
        print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
        for name, sizes in sizes_by_name.items():
            try:
                cells = measure_feature(FEATURES[name], sizes)
            except RuntimeError as error:
                failures.append(f"{name}: {error}")
                cells = ["**failed**"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"\nIn all, {time.perf_counter() - start_time:.0f} s on {os.cpu_count()} cores.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
