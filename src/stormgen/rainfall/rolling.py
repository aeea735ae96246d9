"""Running and rolling totals along the first axis of an array, which is time."""

from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

_MIN_VALUES_FOR_ROW_LOOP = 1024


def compute_running_totals(
    series: np.ndarray, dtype: DTypeLike = float, start: np.ndarray | float = 0
) -> np.ndarray:
    """Return `start` followed by its cumulative sum with `series`, with shape (1 + time, ...).

    Every total from the first NaN on is NaN.
    """
    totals = np.empty((len(series) + 1, *series.shape[1:]), dtype)
    totals[0] = start
    totals[1:] = series
    accumulate_in_place(totals)
    return totals


def accumulate_in_place(series: np.ndarray) -> None:
    """Replace `series` (time, ...) with its cumulative sum."""
    if series[0].size < _MIN_VALUES_FOR_ROW_LOOP:
        series.cumsum(0, out=series)
        return
    for previous_row, row in pairwise(series):  # Several times faster than cumsum on a wide array.
        row += previous_row


def compute_rolling_totals(series: np.ndarray, hours: int) -> np.ndarray:
    """Return the total of each window of `hours`, indexed by its first hour.

    Windows that contain or follow a NaN are NaN.
    """
    running_totals = compute_running_totals(series)
    start_totals = running_totals[:-hours]
    return running_totals[hours:] - start_totals


def compute_max_rolling_total(series: np.ndarray, hours: int) -> np.ndarray:
    """Return the largest total in any window of `hours`, or NaN if `series` has a gap or is too short."""
    if len(series) < hours:
        return np.full(series.shape[1:], np.nan)
    return compute_rolling_totals(series, hours).max(0)
