"""Detect daily totals that a record spreads evenly over shorter steps, as some do in their early years."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.frequency.gaps import AnalysisRecord
from stormgen.frequency.search import DetectedStorm
from stormgen.frequency.targets import SearchTarget

_MIN_YEAR_FRACTION = 0.1  # In fewer years, equal steps may be a coincidence of rounding.


def measure_daily_fraction(
    record: AnalysisRecord, target: SearchTarget, storms: Sequence[DetectedStorm]
) -> float:
    """Return the fraction of years whose largest of `storms` consists of evenly spread daily totals.

    Raises StormGenError if the record has such years and `target` has a duration under a day.
    """
    if not 1 < record.step_hours < 24:
        return 0.0
    end_times = pd.DatetimeIndex(record.rain["time"].values)
    largest_by_year = {end_times[storm.peak_index].year: storm for storm in sorted(storms)}
    years = [year for year, storm in largest_by_year.items() if _is_spread_evenly(record, target, storm)]
    if len(years) <= max(_MIN_YEAR_FRACTION * len(largest_by_year), 1):
        return 0.0
    if min(target.durations) < 24:
        period = f"{min(years)}-01-01/{max(years)}-12-31"
        raise StormGenError(
            t"From {min(years)} to {max(years)}, the rain is daily totals spread evenly over "
            t"{record.step_hours}-hour steps, and has no {min(target.durations)}-hour depth; give "
            t"{Parameter('hours')} of 24 or more, or {Parameter('exclude', period)}."
        )
    return len(years) / len(largest_by_year)


def _is_spread_evenly(record: AnalysisRecord, target: SearchTarget, storm: DetectedStorm) -> bool:
    """Return whether the wettest step of `storm` repeats for a whole day."""
    day_step_count = 24 // record.step_hours
    steps = slice(max(storm.first_index - day_step_count, 0), storm.last_index + day_step_count + 1)
    depths_mm = record.rain.variable[steps, target.placements.rows, target.placements.columns].values
    peaks_mm = np.nan_to_num(depths_mm).max((1, 2))
    return bool(np.count_nonzero(peaks_mm == peaks_mm.max()) >= day_step_count)
