"""Select a few weighted storms that represent a whole storm set in a slower model."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.extremes.rates import DEFAULT_RETURN_PERIODS, compute_exceedance_rates
from stormgen.flood.frequency import compute_resolved_levels
from stormgen.flood.occurrence_rates import compute_effective_rates, explain_missing_return_periods
from stormgen.flood.simulation import build_peak_table
from stormgen.storms.schema import get_season

SELECTION_FORMAT_VERSION = 1
MIN_SELECTED_STORMS = 30
MAX_SELECTED_STORMS = 200
MAX_CURVE_ERROR = 0.05
EXCEEDANCE_FRACTIONS = (0.9, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01)
"""The fractions of the total weight at which a curve is evaluated if the storms have no return periods."""
_INTERMEDIATE_TARGET_COUNT = 60


class _Partition(NamedTuple):
    """Groups of storm indices, each group's representative storm, and the maximum relative curve error."""

    groups: list[np.ndarray]
    representatives: list[int]
    curve_error: float


def select_storms(floods: xr.Dataset, count: int | None = None) -> pd.DataFrame:
    """Select the fewest storms that reproduce the peak-flow curves, with and without the project, within 5%.

    Each selected storm represents a group with similar peaks, and carries the group's weight and rate. The
    curves are checked from 2 to 500 years or, if the storms have no return periods, from 90% to 1% of the
    total weight.

    Parameters
    ----------
    floods : xarray.Dataset
        The result of `route_flood`.
    count : int, optional
        The number of storms to select, from 30 to 200. More are selected, with a warning, if the curves
        require it. By default, or with 0, the fewest from 30 up are selected.

    Returns
    -------
    pandas.DataFrame
        One row per selected storm, indexed by a new `member` number. It has the storm's `source_member`,
        coordinates and peaks, its group's `weight` and `rate_per_year` (NaN if there are no return periods),
        and the group size `stands_for`. `attrs["curve_error"]` is the maximum relative error of the curves.

    Raises
    ------
    StormGenError
        If 200 storms cannot reproduce the curves.

    Examples
    --------
    >>> floods = stormgen.route_flood(stormgen.open_rain("scenarios.nc"), "model.toml")
    >>> selected = stormgen.select_storms(floods, 100)
    >>> selected[["source_member", "rate_per_year", "peak_m3s"]]
    """
    if count and not MIN_SELECTED_STORMS <= count <= MAX_SELECTED_STORMS:
        raise StormGenError(
            t"{Parameter('count')} is {count}; expected {MIN_SELECTED_STORMS} to {MAX_SELECTED_STORMS}, "
            t"or 0 for the fewest storms that reproduce the curves."
        )
    table = build_peak_table(floods)
    has_return_periods = explain_missing_return_periods(floods) is None
    if has_return_periods:
        rates = compute_effective_rates(floods)
        target_rates = compute_exceedance_rates(DEFAULT_RETURN_PERIODS)
    else:
        weights = np.where(table["peak_m3s"].notna(), table.get("weight", 1.0), 0)
        rates = weights / weights.sum()
        target_rates = np.array(EXCEEDANCE_FRACTIONS)
    table = table[rates > 0]
    rates = rates[rates > 0]

    peaks_m3s = table.filter(regex=r"^peak(_without)?_m3s$").to_numpy()
    partition = _find_partition(peaks_m3s, rates, target_rates, count or MIN_SELECTED_STORMS)
    if count and len(partition.groups) > count:
        message = (
            f"{len(partition.groups)} storms are selected, because {count} give a curve error of over "
            f"{MAX_CURVE_ERROR:.0%}."
        )
        warnings.warn(message, StormGenWarning, stacklevel=2)

    group_rates = np.array([rates[group].sum() for group in partition.groups])
    selected = table.iloc[partition.representatives].assign(
        weight=group_rates / group_rates.sum(),
        rate_per_year=group_rates if has_return_periods else np.nan,
        stands_for=[len(group) for group in partition.groups],
    )
    selected = selected.sort_index().rename_axis("source_member").reset_index().rename_axis("member")
    selected["observed_years"] = floods.attrs.get("observed_years", np.nan)
    selected["format"] = SELECTION_FORMAT_VERSION
    if has_return_periods:
        selected["season"] = get_season(floods)
    selected.attrs["curve_error"] = partition.curve_error
    return selected


def _find_partition(
    peaks_m3s: np.ndarray, rates: np.ndarray, target_rates: np.ndarray, min_group_count: int
) -> _Partition:
    """Return the first partition with `min_group_count` or more groups whose curve error is acceptable."""
    min_group_count = min(min_group_count, len(rates))
    max_group_count = min(MAX_SELECTED_STORMS, len(rates))
    partitions = _refine_partitions(peaks_m3s, rates, target_rates)
    while True:
        partition = next(partitions)
        group_count = len(partition.groups)
        if group_count >= min_group_count and partition.curve_error <= MAX_CURVE_ERROR:
            return partition
        if group_count == max_group_count:
            raise StormGenError(
                f"{group_count} storms give a curve error of {partition.curve_error:.1%}, and the limit is "
                f"{MAX_CURVE_ERROR:.0%}; export the whole set instead of a selection."
            )


def _refine_partitions(
    peaks_m3s: np.ndarray, rates: np.ndarray, target_rates: np.ndarray
) -> Iterator[_Partition]:
    """Yield partitions of `peaks_m3s` (storm, curve) into groups of similar peaks, each with one more group.

    A group's central storm represents it and takes its whole rate. At first the widest group is split, and
    later the one that contributes most to the largest curve error between the first and last `target_rates`.
    A curve ends at the rate of its largest storm, so if it ends too early that storm gets its own group.
    """
    intermediate_rates = np.geomspace(target_rates[0], target_rates[-1], _INTERMEDIATE_TARGET_COUNT)
    target_rates = np.append(target_rates, intermediate_rates)
    expected_m3s = np.array([compute_resolved_levels(peaks, rates, target_rates) for peaks in peaks_m3s.T])
    # Storms well below the lowest level of a curve are treated as identical.
    floor_m3s = np.maximum(0.9 * np.nan_to_num(expected_m3s[:, 0]), 1e-3 * peaks_m3s.max() + 1e-9)
    floored_peaks_m3s = np.maximum(peaks_m3s, floor_m3s)
    log_peaks = np.log(floored_peaks_m3s)
    largest_storms = np.array([np.lexsort((rates, -peaks))[0] for peaks in peaks_m3s.T])
    groups = [np.arange(len(peaks_m3s))]
    representatives = [0]
    while True:
        group_rates = np.array([rates[group].sum() for group in groups])
        actual_m3s = np.array(
            [
                compute_resolved_levels(peaks, group_rates, target_rates)
                for peaks in peaks_m3s[representatives].T
            ]
        )
        errors = abs(actual_m3s - expected_m3s) / np.maximum(expected_m3s, floor_m3s[:, None])
        errors = np.where(np.isnan(expected_m3s), 0, np.nan_to_num(errors, nan=1))
        yield _Partition(groups, representatives, float(errors.max()))

        # Find the group with the most rate on the opposite side of the worst level from its representative.
        curve, target = divmod(int(errors.argmax()), len(target_rates))
        is_above = peaks_m3s[:, curve] >= (expected_m3s[curve, target] + actual_m3s[curve, target]) / 2
        misclassified_rates = [
            rates[group][is_above[group] != is_above[representative]].sum()
            for group, representative in zip(groups, representatives, strict=True)
        ]
        split_index = int(np.argmax(misclassified_rates))
        is_coarse = len(groups) < MIN_SELECTED_STORMS / 2
        if is_coarse or errors.max() < MAX_CURVE_ERROR / 2 or not misclassified_rates[split_index]:
            split_index, curve = _find_widest_group(groups, log_peaks)
        subgroups = _split_group(groups[split_index], log_peaks[:, curve])

        ends_early = (np.isnan(actual_m3s) & ~np.isnan(expected_m3s)).any(1)
        for storm in largest_storms[ends_early]:
            group_index = next(index for index, group in enumerate(groups) if storm in group)
            group = groups[group_index]
            if len(group) > 1:
                split_index = group_index
                subgroups = [group[group != storm], group[group == storm]]
        groups[split_index : split_index + 1] = subgroups
        representatives[split_index : split_index + 1] = [
            _find_central_storm(group, log_peaks, rates) for group in subgroups
        ]


def _find_widest_group(groups: list[np.ndarray], log_peaks: np.ndarray) -> tuple[int, int]:
    """Return the indices of the group and curve with the largest range. Ties go to the largest group."""
    widths = np.array([np.ptp(log_peaks[group], axis=0) + 1e-9 * (len(group) - 1) for group in groups])
    return divmod(int(widths.argmax()), log_peaks.shape[1])


def _split_group(group: np.ndarray, log_peaks: np.ndarray) -> list[np.ndarray]:
    """Split `group` at the midpoint of its range of `log_peaks`, or in half if they are all equal."""
    unsorted_log_peaks = log_peaks[group]
    peak_order = np.argsort(unsorted_log_peaks, kind="stable")
    group = group[peak_order]
    midpoint = log_peaks[group[[0, -1]]].mean()
    split_index = np.searchsorted(log_peaks[group], midpoint) or len(group) // 2
    return [group[:split_index], group[split_index:]]


def _find_central_storm(group: np.ndarray, log_peaks: np.ndarray, rates: np.ndarray) -> int:
    """Return the storm of `group` that is nearest to its rate-weighted mean, by the maximum norm."""
    group_log_peaks = log_peaks[group]
    group_rates = rates[group]
    centre = np.average(group_log_peaks, 0, group_rates)
    return int(group[abs(log_peaks[group] - centre).max(1).argmin()])
