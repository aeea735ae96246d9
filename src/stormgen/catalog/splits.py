"""Divide a record by time into training, validation and test splits."""

import math
from datetime import datetime
from itertools import pairwise

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.record import format_time, parse_time

SPLITS = ("train", "validation", "test")
BUFFER = "buffer"
"""The label of the hours between two splits, which belong to neither."""

type Span = tuple[int, int]
"""A start index and an exclusive stop index along the time axis."""

_SPLIT_FRACTIONS = (0.70, 0.15, 0.15)
_MIN_SPLIT_HOURS = 12
_MAX_SNAP_FRACTION = 0.05  # How far a boundary may move to reach a gap, as a fraction of the observed hours.


def resolve_split_starts(
    times: pd.DatetimeIndex, validation_from: str | datetime | None, test_from: str | datetime | None
) -> tuple[int | None, int | None]:
    """Return the start indices of the validation and test splits, with None where no time was given.

    A time is in UTC unless it has an offset.
    """
    validation_index = _find_time_index(times, validation_from, Parameter("validation_from"))
    test_index = _find_time_index(times, test_from, Parameter("test_from"))
    if validation_index is not None and test_index is not None and test_index < validation_index:
        raise StormGenError(
            t"{Parameter('test_from')} {test_from} is before {Parameter('validation_from')} "
            t"{validation_from}; the splits are ordered train, validation, test, so give a later test time."
        )
    return validation_index, test_index


def compute_split_spans(
    is_observed: np.ndarray,
    validation_index: int | None = None,
    test_index: int | None = None,
    buffer_hours: int = 24,
) -> dict[str, Span]:
    """Return the index range of each split, given the hourly `is_observed` mask and any fixed start indices.

    Start indices that are None are chosen to divide the observed hours about 70/15/15. The `buffer_hours`
    before the validation and test splits belong to no split. An empty split is omitted, so a record of only
    a few days is used entirely for training.
    """
    observed_indices = np.flatnonzero(is_observed)
    hour_count = len(is_observed)
    if test_index is None and validation_index is not None:
        later_indices = observed_indices[observed_indices >= validation_index]
        boundaries = _choose_boundaries(later_indices, _SPLIT_FRACTIONS[1:], buffer_hours)
        test_index = boundaries[0] if boundaries else hour_count
    elif test_index is not None and validation_index is None:
        earlier_indices = observed_indices[observed_indices < test_index - buffer_hours]
        boundaries = _choose_boundaries(earlier_indices, _SPLIT_FRACTIONS[:2], buffer_hours)
        validation_index = boundaries[0] if boundaries else test_index
    if validation_index is None or test_index is None:
        boundaries = _choose_boundaries(observed_indices, _SPLIT_FRACTIONS, buffer_hours)
        validation_index, test_index = boundaries or (hour_count, hour_count)

    def get_stop_before(next_start: int) -> int:
        return hour_count if next_start == hour_count else next_start - buffer_hours

    spans = {
        "train": (0, get_stop_before(validation_index)),
        "validation": (validation_index, get_stop_before(test_index)),
        "test": (test_index, hour_count),
    }
    spans = {split: (start, stop) for split, (start, stop) in spans.items() if start < stop}
    if "train" not in spans or not is_observed[slice(*spans["train"])].any():
        raise StormGenError(
            t"No observed hour is left for training before the {buffer_hours}-hour buffer; "
            t"give a later {Parameter('validation_from')} or {Parameter('test_from')}."
        )
    return spans


def split_evenly(start: int, stop: int, max_length: int) -> list[slice]:
    """Return the fewest slices of nearly equal length, at most `max_length`, that cover an index range."""
    part_count = math.ceil((stop - start) / max_length)
    edges = np.linspace(start, stop, part_count + 1).astype(int)
    return [slice(part_start, part_stop) for part_start, part_stop in pairwise(edges)]


def _choose_boundaries(
    observed_indices: np.ndarray, fractions: tuple[float, ...], buffer_hours: int
) -> list[int]:
    """Return the start index of each part after the first, or an empty list if a part would be too short."""
    available_hours = len(observed_indices) - buffer_hours * (len(fractions) - 1)
    part_hours = np.array(fractions) / sum(fractions) * available_hours
    if part_hours.min() < _MIN_SPLIT_HOURS:
        return []
    positions = np.cumsum(part_hours[:-1] + buffer_hours).astype(int)
    # A boundary moves to a nearby long gap, where the buffer discards no data and no storm is divided.
    positions_after_gaps = np.flatnonzero(np.diff(observed_indices) > buffer_hours) + 1
    for part_index, position in enumerate(positions):
        distances = abs(positions_after_gaps - position)
        if distances.size and distances.min() <= _MAX_SNAP_FRACTION * len(observed_indices):
            positions[part_index] = positions_after_gaps[distances.argmin()]
    return observed_indices[positions].tolist()


def _find_time_index(
    times: pd.DatetimeIndex, time: str | datetime | None, parameter: Parameter
) -> int | None:
    if time is None:
        return None
    index = int(times.searchsorted(parse_time(time, parameter)))
    if not 0 < index < len(times):
        raise StormGenError(
            t"{parameter} {time} is not inside the record; "
            t"give a time after {format_time(times[0])} and up to {format_time(times[-1])}."
        )
    return index
