"""Measure CPU seconds and bytes, and scale them to the national studies in docs/validation.md.

Run `OMP_NUM_THREADS=1 python benchmarks/cluster.py DATA [CATALOG [DOWNSCALER]]`. DATA contains `formats/aorc`
and `germany_2019`. CATALOG is a catalog of the latter, and is built here if it is not given.
"""

import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import xarray as xr

import stormgen
from stormgen.frequency import FrequencySettings, box_outline
from stormgen.frequency.placement import (
    compute_domain_mask,
    create_fixed_placements,
    create_transposed_placements,
)
from stormgen.frequency.search import StormSearch, run_searches
from stormgen.frequency.targets import SearchTarget
from stormgen.rainfall import Grid, blocks
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.satellite.inference import EnsembleSampler

HOURS_IN_45_YEARS = 45 * HOURS_PER_YEAR
CONUS_AREA_KM2 = 8.1e6
DOWNSCALING_FACTOR = 10


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def count_stored_bytes(store_path: Path) -> int:
    return sum(path.stat().st_size for path in (store_path / "precipitation").iterdir())


def print_cost(label: str, unit_cpu_s: float, unit_bytes: float, unit_count: float) -> None:
    """Print the cost of one unit of work, and of `unit_count` of them."""
    total = f"{unit_cpu_s * unit_count / 3600:,.1f} core-hours, {unit_bytes * unit_count / 1e9:,.0f} GB"
    print(f"{label}: {unit_cpu_s:.3g} s and {unit_bytes / 1e6:.3g} MB each; {total}", flush=True)


def benchmark_augment(catalog_path: Path, output_directory: Path) -> None:
    """Subtract a short run from a long one to exclude fixed costs. A URL selects the workers' write path."""
    for method, small_count, large_count in (("generated", 4, 104), ("sst", 200, 2200)):
        stormgen.augment(catalog_path, 1, method=method, hours=1)  # Excludes imports from the timings.
        augment = partial(stormgen.augment, catalog_path, method=method, split="test")
        small_store = output_directory / f"{method}{small_count}.zarr"
        large_store = output_directory / f"{method}{large_count}.zarr"
        small_cpu_s = measure_cpu_seconds(partial(augment, small_count, out=f"file://{small_store}"))
        large_cpu_s = measure_cpu_seconds(partial(augment, large_count, out=f"file://{large_store}"))
        storm_cpu_s = (large_cpu_s - small_cpu_s) / (large_count - small_count)
        storm_bytes = count_stored_bytes(large_store) / large_count
        print_cost(f"A million {method} storms", storm_cpu_s, storm_bytes, 1e6)


def benchmark_aorc_conversion(data_directory: Path, output_directory: Path) -> None:
    """Convert one real hour of the whole grid."""
    rain_1km = stormgen.open_rain(data_directory / "formats/aorc/AORC_1.1_APCP_surface_2021123003.nc4")
    store_1km = output_directory / "1.zarr"
    cpu_s = measure_cpu_seconds(lambda: stormgen.write_rain(rain_1km, store_1km))
    print_cost("45 years of AORC at 1 km", cpu_s, count_stored_bytes(store_1km), HOURS_IN_45_YEARS)

    rain_3km = stormgen.convert(rain_1km, 3)
    weights_cpu_s = measure_cpu_seconds(lambda: rain_3km[:1].values)
    print(f"Weights for 3 km: {weights_cpu_s:.0f} s, once on each worker")
    store_3km = output_directory / "3.zarr"
    cpu_s = measure_cpu_seconds(lambda: stormgen.write_rain(rain_3km, store_3km))
    print_cost("45 years of AORC at 3 km", cpu_s, count_stored_bytes(store_3km), HOURS_IN_45_YEARS)


def benchmark_radar_storage(rain: xr.DataArray, output_directory: Path) -> None:
    """Scale the storage of summer days of radar by area, since one winter hour is unrepresentative."""
    summer_rain = rain.sel(time=slice("2019-06-10", "2019-06-14"))
    for cell_km in (1, 3):
        record = stormgen.convert(summer_rain, cell_km)
        store_path = output_directory / f"radar{cell_km}.zarr"
        stormgen.write_rain(record, store_path)
        area_km2 = float(record[0].notnull().sum()) * cell_km**2
        bytes_per_hour = count_stored_bytes(store_path) / len(record)
        total_bytes = bytes_per_hour * CONUS_AREA_KM2 / area_km2 * HOURS_IN_45_YEARS
        print(f"45 years of wet summer days over CONUS at {cell_km} km: {total_bytes / 1e9:,.0f} GB")


def benchmark_downscaling(rain: xr.DataArray, model_path: str | None, output_directory: Path) -> None:
    coarse_rain = stormgen.convert(rain.sel(time="2019-06-12")[:, 300:600, 300:600], 10).load()
    enhancer = stormgen.load_enhancer("downscale", model_path)
    store_path = output_directory / "fine.zarr"
    cpu_s = measure_cpu_seconds(lambda: stormgen.downscale(coarse_rain, model=enhancer, out=store_path))
    million_cell_hours = DOWNSCALING_FACTOR**2 * coarse_rain.size / 1e6
    print_cost(
        "A wet day downscaled, for a million fine cell-hours",
        cpu_s / million_cell_hours,
        count_stored_bytes(store_path) / million_cell_hours,
        1,
    )
    sampler = EnsembleSampler(enhancer.diffusion, coarse_rain, DOWNSCALING_FACTOR, 1, 0)
    noise_cpu_s = measure_cpu_seconds(
        lambda: deque(sampler.iter_tile_tasks(next(sampler.iter_jobs())), maxlen=0)
    )
    print(f"Advancing the noise, which the client does for a long record: {noise_cpu_s / cpu_s:.0%} of that")


def benchmark_storm_search(rain: xr.DataArray) -> None:
    """Time the work of `frequency` on a 300 km square of 1 km cells."""
    rain = rain[:240, 300:600, 300:600]
    grid = Grid.from_rain(rain)
    basin = box_outline(grid.select_window(slice(140, 162), slice(140, 162)).bbox)
    (fixed_placements,) = create_fixed_placements(grid, basin)
    placements = create_transposed_placements(fixed_placements, grid, compute_domain_mask(grid, None))
    search = StormSearch(SearchTarget(placements, [24], FrequencySettings()), len(rain))
    loaded_blocks: list = []
    read_cpu_s = measure_cpu_seconds(lambda: loaded_blocks.extend(blocks(rain)))
    search_cpu_s = measure_cpu_seconds(lambda: deque(run_searches(loaded_blocks, (0, 0), [search]), maxlen=0))
    for stage, cpu_s in (("reading", read_cpu_s), ("searching", search_cpu_s)):
        core_hours = cpu_s / len(rain) * HOURS_IN_45_YEARS / 3600
        print(f"45 years of frequency, {stage}: {core_hours:.2f} core-hours")


def main(data_directory: str, catalog_path: str | None = None, downscaler_path: str | None = None) -> None:
    warnings.simplefilter("ignore", stormgen.StormGenWarning)
    rain = stormgen.open_rain(Path(data_directory) / "germany_2019")
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory)
        catalog = Path(catalog_path or stormgen.build_catalog(rain, output_directory / "catalog").path)
        benchmark_augment(catalog, output_directory)
        benchmark_aorc_conversion(Path(data_directory), output_directory)
        benchmark_radar_storage(rain, output_directory)
        benchmark_storm_search(rain)
        benchmark_downscaling(rain, downscaler_path, output_directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
