"""Measure the bias, error and coverage of a study's flood curve, from short records of a synthetic climate.

The reference is a continuous simulation of the basin's own rain over thousands of years, which uses no
transposition, weights or storm separation. Usage: python benchmarks/study_floods.py [RECORDS] [TRUE_YEARS]
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from stormgen import (
    FrequencySettings,
    basin_rain,
    flood_frequency,
    rainfall_frequency,
    route_flood,
    scenarios,
)
from stormgen.extremes.rates import compute_exceedance_rates, compute_return_levels
from stormgen.flood import FloodModel, Pond, SubBasin
from stormgen.rainfall import Basin, Grid, create_rain_array
from stormgen.rainfall.grid import create_equal_area_crs
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.study.synthetic_rain import generate_synthetic_rain
from stormgen.study_results.formatting import get_limit_columns

GRID = Grid.create_centred((12, 15), 10, create_equal_area_crs(-30, 30))
BASIN = Basin((shapely.box(-5e3, -1e4, 1.5e4, 1e4),), GRID.crs, ("basin",))
MODEL = FloodModel(
    (SubBasin("basin", 400),), (Pond.from_orifice("pond", 1.5e7, 400),), BASIN, step_minutes=60
)
METHODS = ("generated", "sst")
SCENARIO_COUNT = 500
RECORD_YEARS = 10
RETURN_PERIODS = [2, 10, 100]
REFERENCE_CHUNK_YEARS = 20
REFERENCE_FIRST_SEED = 10**6  # Distinct from the seeds of the short records.


def create_record(years: int, seed: int) -> xr.DataArray:
    times = pd.date_range("2001-01-01T01:00", periods=HOURS_PER_YEAR * years, freq="h")
    depths_mm = np.concatenate(list(generate_synthetic_rain(GRID, len(times), seed)))
    return create_rain_array(depths_mm, times, GRID)


def compute_reference_peaks(years: int) -> dict[str, np.ndarray]:
    """Return the peak flow at each of RETURN_PERIODS, by column: without and with the pond."""
    flood_sets = []
    for chunk_index in range(years // REFERENCE_CHUNK_YEARS):
        record = create_record(REFERENCE_CHUNK_YEARS, REFERENCE_FIRST_SEED + chunk_index)
        flood_sets.append(route_flood(basin_rain(record, BASIN), MODEL))
    target_rates = compute_exceedance_rates(RETURN_PERIODS)
    levels_m3s = {}
    for column in ("peak_without_m3s", "peak_m3s"):
        peaks_m3s = np.nan_to_num(np.concatenate([floods[column] for floods in flood_sets]))
        levels_m3s[column] = compute_return_levels(
            peaks_m3s, np.full(len(peaks_m3s), 1 / years), target_rates
        )
    return levels_m3s


def score_curve(curve: pd.DataFrame, column: str, reference_m3s: np.ndarray) -> pd.DataFrame:
    """Return one record's scores. "rmse" is the squared error here; `main` takes the root of its mean."""
    lower_m3s, upper_m3s = (curve[name] for name in get_limit_columns(column))
    relative_error = curve[column] / reference_m3s - 1
    return pd.DataFrame(
        {
            "pond": column == "peak_m3s",
            "years": RETURN_PERIODS,
            "truth": reference_m3s,
            "bias": relative_error,
            "rmse": relative_error**2,
            "under_lower": reference_m3s < lower_m3s,
            "over_upper": reference_m3s > upper_m3s,
            "coverage": (lower_m3s <= reference_m3s) & (reference_m3s <= upper_m3s),
            "upper_over_lower": upper_m3s / lower_m3s,
        }
    )


def main(record_count: int = 30, reference_years: int = 4000) -> None:
    warnings.simplefilter("ignore")
    reference_peaks = compute_reference_peaks(reference_years)
    scores = []
    for seed in range(record_count):
        record = create_record(RECORD_YEARS, seed)
        for method in METHODS:
            frequency = rainfall_frequency(record, replace(BASIN, names=None), 24, FrequencySettings(method))
            floods = route_flood(scenarios(frequency, SCENARIO_COUNT, seed=seed), MODEL, tail_h=24)
            curve = flood_frequency(floods, RETURN_PERIODS)
            for column, levels_m3s in reference_peaks.items():
                scores.append(score_curve(curve, column, levels_m3s).assign(method=method))
    groups = pd.concat(scores).groupby(["pond", "years", "method"])
    table = groups.mean().assign(upper_over_lower=groups["upper_over_lower"].median())
    print(table.assign(rmse=np.sqrt(table["rmse"])).round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
