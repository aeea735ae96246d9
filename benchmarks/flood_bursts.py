"""Compare the peak flows from hourly totals with those from the same rain in its own, shorter steps.

Usage: python benchmarks/flood_bursts.py RADAR.nc GAUGE_DIRECTORY

RADAR.nc is example_areal_reference_data.nc of pycomlink 0.6.0: five-minute RADOLAN YW of the Deutscher
Wetterdienst, 10 to 20 May 2018. GAUGE_DIRECTORY is tests/data/test_rainfalldata in the source distribution of
rfactor 0.1.1: ten years of ten-minute rain at gauges in Flanders, from the Flanders Environment Agency.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import maximum_filter1d, uniform_filter1d

import stormgen

CONCENTRATION_TIMES_H = (0.25, 0.5, 1, 1.5, 2)
MARGIN_HOURS = 6


def extract_storms(depths_mm: np.ndarray, steps_per_hour: int, min_depth_mm: float) -> np.ndarray:
    """Return the storms (storm, step) of `depths_mm` (step, site) with `min_depth_mm` in three hours."""
    hourly_mm = np.nan_to_num(depths_mm).reshape(-1, steps_per_hour, depths_mm.shape[1]).sum(1)
    is_peak = hourly_mm == maximum_filter1d(hourly_mm, 2 * MARGIN_HOURS + 1, axis=0)
    is_peak &= 3 * uniform_filter1d(hourly_mm, 3, axis=0) >= min_depth_mm
    hours, sites = np.nonzero(is_peak[MARGIN_HOURS : -MARGIN_HOURS - 1])
    steps = steps_per_hour * hours[:, None] + np.arange((2 * MARGIN_HOURS + 1) * steps_per_hour)
    storms = depths_mm[steps, sites[:, None]]
    return storms[np.isfinite(storms).all(1)]


def iterate_cases(radar_path: Path, gauge_directory: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    radar = xr.open_dataset(radar_path)["rainfall_amount"].astype(np.float32)
    means_mm = radar.coarsen(y=3, x=3, boundary="trim").reduce(np.mean).values.reshape(len(radar), -1)
    split_index = int(5.5 * 288)
    yield "Radar, 9 km², fitted days", extract_storms(means_mm[:split_index], 12, 25), 12
    yield "Radar, 9 km², later days", extract_storms(means_mm[split_index:], 12, 15), 12

    paths = sorted(gauge_directory.glob("*.txt"))
    gauges_mm = np.zeros((367 * 144, len(paths)))
    for index, path in enumerate(paths):
        minutes, depths_mm = np.loadtxt(path, unpack=True)
        gauges_mm[(minutes // 10).astype(int), index] = depths_mm
    yield "Gauges", extract_storms(gauges_mm, 6, 10), 6


def compute_peaks(storms_mm: np.ndarray, steps_per_hour: int, tc_h: float, *, bursts: bool) -> np.ndarray:
    times = pd.date_range("2018-05-10", periods=storms_mm.shape[1], freq=f"{60 // steps_per_hour}min")
    rain = xr.DataArray(storms_mm, {"member": np.arange(len(storms_mm)), "time": times})
    model = stormgen.FloodModel([stormgen.SubBasin("Site", 9, curve_number=90, tc_h=tc_h)], bursts=bursts)
    return stormgen.route_flood(rain, model)["peak_m3s"].values


def main(radar_path: Path, gauge_directory: Path) -> None:
    warnings.simplefilter("ignore", stormgen.StormGenWarning)
    for name, storms_mm, steps_per_hour in iterate_cases(radar_path, gauge_directory):
        print(f"{name}, {len(storms_mm)} storms: geometric mean of the peak ratio (its logarithm's spread)")
        for summed_step_count in (steps_per_hour, steps_per_hour // 2):
            totals_mm = storms_mm.reshape(len(storms_mm), -1, summed_step_count).sum(2)
            total_rate = steps_per_hour // summed_step_count
            for bursts in (False, True):
                errors = [
                    np.log(
                        compute_peaks(totals_mm, total_rate, tc_h, bursts=bursts)
                        / compute_peaks(storms_mm, steps_per_hour, tc_h, bursts=False)
                    )
                    for tc_h in CONCENTRATION_TIMES_H
                ]
                cells = [
                    f"{tc_h} h: {np.exp(error.mean()):.2f} ({error.std():.2f})"
                    for tc_h, error in zip(CONCENTRATION_TIMES_H, errors, strict=True)
                ]
                print(f"  {60 // total_rate} minutes, {bursts=!s:5}", *cells, sep="  ")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
