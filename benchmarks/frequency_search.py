"""Measure how much of the largest totals in real rain is retained when the record is divided into storms.

Usage: python benchmarks/frequency_search.py GERMANY_2019_DIRECTORY

A box of 500 km² is transposed over 300 km of radar on 5 km cells. In each position, the largest depth of any
detected storm is divided by the largest rolling total of the whole record. Gaps count as zero in both.
"""

import sys

import numpy as np

import stormgen
from stormgen.frequency.placement import Placements
from stormgen.frequency.search import StormSearch, run_searches
from stormgen.frequency.targets import SearchTarget
from stormgen.rainfall.rolling import compute_max_rolling_total

DURATIONS = (1, 6, 24, 72)
BLOCK_HOURS = 240


def read_coarse_rain(directory: str) -> np.ndarray:
    """Return 300 × 300 cells of 1 km averaged to 60 × 60 cells of 5 km, with zeros for gaps."""
    record = stormgen.open_rain(directory)[:, 250:550, 300:600]
    blocks = [
        record[start : start + BLOCK_HOURS].values.reshape(-1, 60, 5, 60, 5).mean((2, 4))
        for start in range(0, len(record), BLOCK_HOURS)
    ]
    return np.nan_to_num(np.concatenate(blocks))


def main(directory: str) -> None:
    rain_mm = read_coarse_rain(directory)
    placements = Placements(
        name="",
        area_km2=500,
        kernel=np.full((4, 5), 1 / 20, np.float32),
        rows=slice(0, 60),
        columns=slice(0, 60),
        factor=np.ones((57, 56), np.float32),
        actual_position=(0, 0),
    )
    means_mm = placements.compute_means(rain_mm)
    for duration_correction in (True, False):
        settings = stormgen.FrequencySettings(duration_correction=duration_correction)
        search = StormSearch(SearchTarget(placements, DURATIONS, settings), len(rain_mm))
        detections = list(run_searches([(0, rain_mm)], (0, 0), [search]))
        for duration in DURATIONS:
            depths_mm = [detection.depths_mm for detection in detections if detection.duration == duration]
            fractions = np.max(depths_mm, 0) / compute_max_rolling_total(means_mm, duration)
            print(
                f"correction {duration_correction}, {duration} h: "
                f"mean {fractions.mean():.1%}, minimum {fractions.min():.0%}"
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
