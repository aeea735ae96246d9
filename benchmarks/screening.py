"""Measure what screening for radar artefacts removes from real records.

Usage: python benchmarks/screening.py DATA

The first table has Madison's return levels. The second has, for real flood storms, the largest loss from the
largest total of any duration and basin area, with removed cells counted as dry.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import uniform_filter

import stormgen
from stormgen.rainfall.rolling import compute_max_rolling_total

DURATIONS_H = (1, 6, 24, 72)
BASIN_SIDES_KM = (0, 22, 70)
# Name -> the record, and the first and last day of the storm.
FLOOD_STORMS = {
    "Harvey": ("harvey_2017/mrms_4km", None, None),
    "Helene": ("heavy_storms/southeast", "2024-09", "2024-09"),
    "Kentucky 2022": ("heavy_storms/mrms_kentucky_20220727.nc", None, None),
    "Colorado 2013": ("heavy_storms/stage4_colorado_top25.nc", "2013-09", "2013-09"),
}


def compare_madison_depths(data_directory: Path) -> pd.DataFrame:
    job = stormgen.read_rainyday(data_directory / "long_records/madison/rainyday_settings.sst")
    rain = stormgen.open_rain(job.rain)
    rows = {}
    for name, options in {
        "unscreened": {"restore": ["all"]},
        "without the authors' 17 storms": {"restore": ["all"], "exclude_storms": job.settings.exclude_storms},
        "screened": {},
    }.items():
        settings = stormgen.FrequencySettings(series="partial", **options)
        result = stormgen.rainfall_frequency(rain, job.basin, [1, 24], settings, domain=job.domain)
        table = result.table.set_index(["duration_h", "return_period_years"])
        rows[name] = table.loc[[(24, 100), (1, 500)], ["sst_depth_mm", "depth_mm"]].stack()
    return pd.DataFrame(rows)


def compute_largest_totals(rain: xr.DataArray) -> np.ndarray:
    """Return the largest mean depth over each square basin and duration, in mm."""
    depths_mm = np.nan_to_num(rain.values)
    cell_km = stormgen.Grid.from_rain(rain).cell_km
    totals_mm = []
    for hours in DURATIONS_H:
        for side_km in BASIN_SIDES_KM:
            means_mm = uniform_filter(depths_mm, max(1, round(side_km / cell_km)), axes=(1, 2))
            totals_mm.append(compute_max_rolling_total(means_mm, min(hours, len(rain))).max())
    return np.array(totals_mm)


def measure_flood_storm_losses(data_directory: Path) -> pd.DataFrame:
    rows = {}
    for name, (path, first_day, last_day) in FLOOD_STORMS.items():
        rain = stormgen.open_rain(data_directory / path)
        # Recurring clutter is detected in the whole record, as in a frequency analysis.
        artefacts = stormgen.summarize(rain).artefacts
        storm_steps = range(len(rain))[rain.indexes["time"].slice_indexer(first_day, last_day)]
        steps = slice(storm_steps.start, storm_steps.stop)
        removed_count = int(np.isin(artefacts.cells["step"], storm_steps).sum())
        loss = 0.0
        if removed_count:
            loss = (
                1
                - (
                    compute_largest_totals(artefacts.remove()[steps]) / compute_largest_totals(rain[steps])
                ).min()
            )
        rows[name] = {
            "in the record": artefacts.format_counts(),
            "removed values": removed_count,
            "loss": loss,
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", stormgen.StormGenWarning)
    print(compare_madison_depths(Path(sys.argv[1])).round(1).to_string())
    print(measure_flood_storm_losses(Path(sys.argv[1])).to_string())
