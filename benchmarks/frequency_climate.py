"""Bias, error and coverage of the frequency methods, on synthetic climates whose return levels are known.

Usage: python benchmarks/frequency_climate.py [RECORDS [SEED [METHOD ...]]]

Storms are elongated fields of 24-hour depth, modulated along their length, and centred anywhere in and around
the grid. Twelve fronts a year cover the whole grid, so that the threshold of `pot` lies above drizzle. Wet
and dry years differ in their number of storms. The true levels are quantiles of 200,000 annual maxima over
the basin, computed without the code under test. Storms go directly to the estimators, so storm detection is
not tested.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from stormgen.frequency import FrequencySettings, WeightedStorms, return_levels
from stormgen.frequency.basin_convolution import apply_kernel

RETURN_PERIODS = (10, 100)
RECORD_YEARS = (5, 10, 20)
REFERENCE_YEARS = 200_000
REFERENCE_BATCH_COUNT = 40
CELL_KM = 10
GRID_SHAPE = (20, 26)
BASIN_CORNER = (9, 11)
BASIN_KERNEL = np.array([[0.5, 1, 0.5], [1, 1, 1]], np.float32) / 5  # 500 km².
FRONTS_PER_YEAR = 12
METHODS = {
    "generated": {"method": "generated"},
    "sst": {"method": "sst"},
    "sst, resampling years": {"method": "sst", "resample": "years"},
    "sst, Pareto tail": {"method": "sst", "tail": "pareto"},
    "pot": {"method": "pot"},
    "pot, L-moments": {"method": "pot", "fit": "l-moments"},
    "pot, resampling years": {"method": "pot", "resample": "years"},
}


class StormType(NamedTuple):
    """Storms centred in the grid or within three lengths of it, with lognormal peak depths."""

    rate_per_year: float
    length_km: float
    median_peak_mm: float
    log_peak_std: float


CLIMATES = {
    "local storms": [StormType(45, 30, 55, 0.5)],
    "with rare wide storms": [StormType(30, 30, 45, 0.5), StormType(2, 150, 110, 0.55)],
}


def simulate_storms(
    storm_types: Sequence[StormType],
    year_count: int,
    cells: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each storm's year, and its depths (storm, cell) at the rows and columns `cells` (2, cell)."""
    annual_activity = rng.gamma(16, 1 / 16, year_count)
    years = []
    depths_mm = []
    for storm_type in storm_types:
        counts = rng.poisson(storm_type.rate_per_year * annual_activity)
        years.append(np.repeat(np.arange(year_count), counts))
        depths_mm.append(draw_storm_depths(storm_type, counts.sum(), cells, rng))
    counts = rng.poisson(FRONTS_PER_YEAR * annual_activity)
    years.append(np.repeat(np.arange(year_count), counts))
    depths_mm.append(draw_front_depths(counts.sum(), cells, rng))
    return np.concatenate(years), np.concatenate(depths_mm)


def draw_storm_depths(
    storm_type: StormType, count: int, cells: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return depths (storm, cell) for `count` elliptical Gaussian storms."""
    y_draw, x_draw, angle_draw, length_draw, width_draw, phase_draw = rng.random((6, count, 1), np.float32)
    margin_km = 3 * storm_type.length_km

    def compute_offsets_km(axis: int, centre_fraction: np.ndarray) -> np.ndarray:
        extent_km = CELL_KM * GRID_SHAPE[axis] + 2 * margin_km
        return (CELL_KM * cells[axis] + margin_km).astype(np.float32) - centre_fraction * extent_km

    north_km = compute_offsets_km(0, y_draw)
    east_km = compute_offsets_km(1, x_draw)
    cos = np.cos(np.pi * angle_draw)
    sin = np.sin(np.pi * angle_draw)
    length_km = storm_type.length_km * (0.6 + 0.6 * length_draw)
    along_axis = (east_km * cos + north_km * sin) / length_km
    across_axis = (north_km * cos - east_km * sin) / length_km
    pattern = np.exp(-0.5 * (along_axis**2 + (across_axis / (0.3 + 0.5 * width_draw)) ** 2))
    pattern *= 1 + 0.3 * np.sin(5 * along_axis + 2 * np.pi * phase_draw)
    peaks_mm = storm_type.median_peak_mm * rng.lognormal(0, storm_type.log_peak_std, (count, 1))
    return peaks_mm.astype(np.float32) * pattern


def draw_front_depths(count: int, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return depths (front, cell) for `count` plane waves that cover the whole grid."""
    heading, phase = 2 * np.pi * rng.random((2, count, 1), np.float32)
    distance_km = CELL_KM * (cells[0] * np.sin(heading) + cells[1] * np.cos(heading))
    mean_depths_mm = rng.lognormal(np.log(18), 0.45, (count, 1))
    return (mean_depths_mm * (1 + 0.4 * np.sin(distance_km / 25 + phase))).astype(np.float32)


def compute_true_levels(
    storm_types: Sequence[StormType], return_periods: Sequence[float] = RETURN_PERIODS
) -> np.ndarray:
    """Return the basin depth in mm at each of `return_periods`, from `REFERENCE_YEARS` annual maxima."""
    rng = np.random.default_rng(12345)
    basin_cells = np.indices(BASIN_KERNEL.shape).reshape(2, -1) + np.array(BASIN_CORNER)[:, None]
    maxima_mm = np.zeros((REFERENCE_BATCH_COUNT, REFERENCE_YEARS // REFERENCE_BATCH_COUNT), np.float32)
    for batch_mm in maxima_mm:
        years, depths_mm = simulate_storms(storm_types, len(batch_mm), basin_cells, rng)
        np.maximum.at(batch_mm, years, depths_mm @ BASIN_KERNEL.ravel())
    return np.quantile(maxima_mm, 1 - 1 / np.array(return_periods))


def simulate_record(
    storm_types: Sequence[StormType], year_count: int, rng: np.random.Generator
) -> WeightedStorms:
    """Return the basin depths of the storms of `year_count` years, in every position."""
    years, fields_mm = simulate_storms(storm_types, year_count, np.indices(GRID_SHAPE).reshape(2, -1), rng)
    is_wet = fields_mm.max(1) > 1
    storm_count = int(is_wet.sum())
    means_mm = apply_kernel(fields_mm[is_wet].reshape(-1, *GRID_SHAPE), BASIN_KERNEL).clip(0)
    position_count = means_mm[0].size
    return WeightedStorms(
        depth_mm=means_mm.reshape(storm_count, position_count),
        rate_per_year=np.full(storm_count, 1 / year_count),
        position_share=np.full(position_count, 1 / position_count),
        parent=np.arange(storm_count).astype(str),
        years=year_count,
        year=years[is_wet],
        year_lengths=np.ones(year_count),
    )


def estimate_levels(
    storm_types: Sequence[StormType], year_count: int, rng: np.random.Generator, methods: Sequence[str]
) -> dict[str, np.ndarray]:
    """Simulate one record, and return each method's depth, lower limit and upper limit (3, return period)."""
    transposed = simulate_record(storm_types, year_count, rng)
    basin_position = np.ravel_multi_index(BASIN_CORNER, np.subtract(GRID_SHAPE, BASIN_KERNEL.shape) + 1)
    at_site = replace(
        transposed, depth_mm=transposed.depth_mm[:, [basin_position]], position_share=np.ones(1)
    )
    estimates = {}
    for method in methods:
        settings = FrequencySettings(return_periods=RETURN_PERIODS, **METHODS[method])
        table = return_levels(at_site if settings.method == "pot" else transposed, settings)
        estimates[method] = table[["depth_mm", "lower_mm", "upper_mm"]].to_numpy().T
    return estimates


def compute_scores(estimates: Sequence[np.ndarray], true_mm: np.ndarray) -> dict[tuple[str, str], float]:
    """Return scores in percent, from each record's depth and confidence limits (3, return period)."""
    depth_ratio, lower_ratio, upper_ratio = np.stack(estimates, 1) / true_mm
    scores = {
        "bias": depth_ratio.mean(0) - 1,
        "rmse": np.sqrt(((depth_ratio - 1) ** 2).mean(0)),
        "covered": ((lower_ratio <= 1) & (upper_ratio >= 1)).mean(0),
        "worst": np.abs(depth_ratio - 1).max(0),
        "width": np.median(upper_ratio - lower_ratio, 0),
    }
    return {
        (f"{period} years", name): round(100 * values[period_index], 1)
        for period_index, period in enumerate(RETURN_PERIODS)
        for name, values in scores.items()
    }


def main(record_count: int = 200, seed: int = 0, methods: Sequence[str] = tuple(METHODS)) -> None:
    for climate, storm_types in CLIMATES.items():
        true_mm = compute_true_levels(storm_types)
        rows = {}
        for year_count in RECORD_YEARS:
            rng = np.random.default_rng([seed, year_count])
            results = [estimate_levels(storm_types, year_count, rng, methods) for _ in range(record_count)]
            for method in methods:
                rows[method, year_count] = compute_scores([result[method] for result in results], true_mm)
        print(
            f"\n{climate}: true depths {true_mm.round(1)} mm; "
            f"percent, over {record_count} records of each length"
        )
        print(pd.DataFrame(rows).T.sort_index().to_string(), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), methods=sys.argv[3:] or tuple(METHODS))
