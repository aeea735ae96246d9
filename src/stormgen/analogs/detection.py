"""Detect storms over a basin, by one rule, in observed, transposed and generated rain."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from stormgen.analogs.basin_cells import BasinCells
from stormgen.analogs.library import (
    GENERATED,
    OBSERVED,
    TRANSPOSED,
    StormLibrary,
    compute_weather_groups,
    create_empty_library,
    extract_storms,
)
from stormgen.analogs.settings import DRY_HOURS_BEFORE_ONSET, STORM_HOURS, AnalogSettings
from stormgen.catalog import Catalog
from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Grid, require_hourly
from stormgen.rainfall.record import BLOCK_VALUES, HOUR, format_time
from stormgen.runtime import Progress

type Interval = tuple[int, int]
"""A start index and a stop index on the time axis."""

DETECTION_HOURS = DRY_HOURS_BEFORE_ONSET + STORM_HOURS
_ASSUMED_HOURS_PER_STORM = 72  # This estimate only sets the number of placements that are searched.
_ONSETS_PER_BLOCK = 120


def detect_record_storms(
    catalog: Catalog,
    intervals: Sequence[Interval],
    basins: Sequence[BasinCells],
    settings: AnalogSettings,
    *,
    transpose: bool,
    progress: Progress | None = None,
) -> list[StormLibrary]:
    """Return each basin's storms within `intervals` and, with `transpose`, those at random placements.

    A storm is included only if every cell has data from six hours before its onset to 24 hours after.
    """
    blocks = [
        (block_start, min(block_start + _ONSETS_PER_BLOCK + DETECTION_HOURS - 1, stop_index))
        for start_index, stop_index in intervals
        for block_start in range(start_index, stop_index - DETECTION_HOURS + 1, _ONSETS_PER_BLOCK)
    ]
    placement_count = 0
    if transpose:
        placement_count = _estimate_placement_count([stop - start for start, stop in blocks], settings)
    parts_by_basin = {basin: [create_empty_library(basin)] for basin in basins}
    record_start_times = catalog.rain["time"].values - HOUR
    for block_index, (start_index, fields) in enumerate(_read_blocks(catalog, blocks)):
        start_times = record_start_times[start_index : start_index + len(fields)]
        for basin, parts in parts_by_basin.items():
            parts += _detect_storms(fields, start_times, basin, basin.corner[None], OBSERVED, settings)
            corners = _draw_corners(basin, fields.shape[1:], placement_count, [settings.seed, start_index])
            shifted_corners = corners[(corners != basin.corner).any(1)]
            parts += _detect_storms(fields, start_times, basin, shifted_corners, TRANSPOSED, settings)
        if progress:
            progress(block_index + 1, len(blocks), "searching the record")
    return [StormLibrary.concatenate(parts) for parts in parts_by_basin.values()]


def _read_blocks(catalog: Catalog, blocks: Sequence[Interval]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the start index and rain of each ascending block. A small grid is read many blocks at a time."""
    buffer_start = 0
    buffer = np.empty(0)
    for start_index, stop_index in blocks:
        if stop_index > buffer_start + len(buffer):
            read_ahead_hours = BLOCK_VALUES // 8 // catalog.rain[0].size
            read_ahead_stop = min(start_index + read_ahead_hours, blocks[-1][1])
            buffer_start = start_index
            buffer = catalog.fields(start_index, max(stop_index, read_ahead_stop))
        yield start_index, buffer[start_index - buffer_start : stop_index - buffer_start]


def select_usable_members(storms: xr.DataArray, cell_km: float, last_time: np.datetime64) -> np.ndarray:
    """Validate a generated set, and return the indices of the members whose history ends by `last_time`."""
    parameter = Parameter("generated")
    augment_call = t"augment with {Parameter('hours', 48)}"
    if "member" not in storms.dims or "history_end" not in storms.coords:
        raise StormGenError(t"{parameter} is not a storm set; create one by {augment_call}.")
    require_hourly(storms, "analogs")
    if storms.sizes["time"] < DETECTION_HOURS:
        raise StormGenError(
            t"{parameter} has storms of {storms.sizes['time']} hours, and {DETECTION_HOURS} are needed for a "
            t"dry period and a day of rain; create them by {augment_call}."
        )
    if not Grid.from_rain(storms).has_cell_size(cell_km):
        raise StormGenError(
            t"{parameter} is not on the catalog's {cell_km:g} km cells; augment this catalog."
        )
    if np.any(storms.coords.get("stress_test", False)):
        raise StormGenError(t"{parameter} contains stress tests, which give no probabilities; use `augment`.")
    if "origin" in storms.coords and (storms["origin"] != GENERATED).any():
        raise StormGenError(
            t"{parameter} contains storms that are not generated; omit them, "
            t"since the record is transposed anyway."
        )
    members = np.flatnonzero(storms["history_end"].values <= last_time)
    if not len(members):
        raise StormGenError(
            t"{parameter} continues only rain after {format_time(last_time)}, which is held out; "
            t"create it by augment with {Parameter('split', 'train')}."
        )
    return members


def detect_generated_storms(
    storms: xr.DataArray,
    members: np.ndarray,
    basins: Sequence[BasinCells],
    settings: AnalogSettings,
    progress: Progress | None = None,
) -> list[StormLibrary]:
    """Return each basin's storms at random placements in `members`. Siblings share a weather group."""
    hour_count = storms.sizes["time"]
    placement_count = max(_estimate_placement_count([hour_count] * len(members), settings), 1)
    parts_by_basin = {basin: [create_empty_library(basin)] for basin in basins}
    for finished_count, member in enumerate(members, 1):
        fields = storms.variable[member].values
        history_end = storms["history_end"].values[member]
        start_times = history_end + np.arange(hour_count) * HOUR
        for basin, parts in parts_by_basin.items():
            if (basin.shape > fields.shape[1:]).any():
                raise StormGenError(
                    t"{Parameter('generated')} has a smaller grid than {basin.name}; "
                    t"build the catalog with a larger {Parameter('tile')}."
                )
            corners = _draw_corners(basin, fields.shape[1:], placement_count, [settings.seed, member, 1])
            for part in _detect_storms(fields, start_times, basin, corners, GENERATED, settings):
                part.table["member"] = member
                part.table["group"] = compute_weather_groups(history_end)
                parts.append(part)
        if progress:
            progress(finished_count, len(members), "searching the generated storms")
    return [StormLibrary.concatenate(parts) for parts in parts_by_basin.values()]


def _detect_storms(
    fields: np.ndarray,
    start_times: np.ndarray,
    basin: BasinCells,
    corners: np.ndarray,
    origin: str,
    settings: AnalogSettings,
) -> Iterator[StormLibrary]:
    """Yield, in batches, the storms of `fields` (hour, y, x) over `basin` placed at each of `corners`."""
    row_offsets, column_offsets = basin.source_offsets
    batch_size = max(BLOCK_VALUES // (len(fields) * len(row_offsets)), 1)
    for batch_start in range(0, len(corners), batch_size):
        batch_corners = corners[batch_start : batch_start + batch_size]
        rain_mm = fields[:, batch_corners[:, :1] + row_offsets, batch_corners[:, 1:] + column_offsets]
        # One missing cell makes the mean NaN, even if its weight is zero.
        means_mm = np.einsum("hpc,c->hp", rain_mm, basin.source_weights)
        windows_mm = sliding_window_view(means_mm, DETECTION_HOURS, axis=0)
        starts_wet = windows_mm[..., DRY_HOURS_BEFORE_ONSET] >= settings.onset_mm
        follows_rain = (windows_mm[..., :DRY_HOURS_BEFORE_ONSET] >= settings.onset_mm).any(-1)
        is_complete = np.isfinite(windows_mm).all(-1)
        window_indices, placement_indices = np.nonzero(starts_wet & ~follows_rain & is_complete)
        if len(window_indices):
            yield extract_storms(
                rain_mm,
                basin,
                start_times=start_times,
                corners=batch_corners,
                onset_indices=window_indices + DRY_HOURS_BEFORE_ONSET,
                placement_indices=placement_indices,
                origin=origin,
            )


def _estimate_placement_count(block_lengths: Sequence[int], settings: AnalogSettings) -> int:
    """Return the placements to search in each block, to detect about `settings.candidates` storms."""
    possible_onset_count = max(sum(length - (DETECTION_HOURS - 1) for length in block_lengths), 1)
    return int(np.ceil(settings.candidates * _ASSUMED_HOURS_PER_STORM / possible_onset_count))


def _draw_corners(basin: BasinCells, grid_shape: tuple[int, ...], count: int, seed: list[int]) -> np.ndarray:
    """Return up to `count` distinct corners (placement, 2) at which `basin` lies entirely on the grid."""
    row_count, column_count = grid_shape - basin.shape + 1
    position_count = row_count * column_count
    positions = np.random.default_rng(seed).choice(position_count, min(count, position_count), replace=False)
    return np.stack(np.divmod(positions, column_count), 1)
