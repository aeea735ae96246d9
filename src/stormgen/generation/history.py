"""Extraction of the conditioning hours from a record, regridded to the model's cell size."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.errors import MessageLike, Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import (
    NO_SCREENING,
    Grid,
    as_rain,
    convert,
    create_grid_over_bbox,
    mask_artefacts,
    require_hourly,
)
from stormgen.rainfall.record import format_time, parse_time

DEFAULT_END_TIME = np.datetime64("2000-01-01T00:00", "ns")
MAX_CELL_COUNT = 1024 * 1024
MAX_MISSING_PARENT_FRACTION = 0.1

_AT = Parameter("at")
_BBOX = Parameter("bbox")


@dataclass(frozen=True)
class History:
    """Rain `fields` (HISTORY_HOURS, y, x) in mm that end at `end_time`. Hours not supplied are NaN."""

    fields: np.ndarray
    end_time: np.datetime64
    grid: Grid

    @property
    def valid_hour_count(self) -> int:
        return int(np.isfinite(self.fields).any((1, 2)).sum())


def create_empty_history(grid: Grid, at: Any = None) -> History:
    """Return an entirely missing history, for storms that are not conditioned on observed rain."""
    row_count, column_count = grid.shape
    if not 0 < row_count * column_count <= MAX_CELL_COUNT:
        raise StormGenError(
            t"The grid is {column_count} by {row_count} cells, and the limit is {MAX_CELL_COUNT:,} in all. "
            t"Choose a smaller area with {_BBOX}."
        )
    end_time = DEFAULT_END_TIME if at is None else parse_time(at, _AT)
    return History(np.full((HISTORY_HOURS, *grid.shape), np.nan, np.float32), end_time, grid)


def extract_history(
    rain: xr.DataArray, cell_km: float, at: Any, bbox: Sequence[float] | None, hour_count: int
) -> History:
    """Return the `hour_count` hours of `rain` that end at `at`, or at the end of the record."""
    rain = as_rain(rain)
    require_hourly(rain, "generate")
    if rain.sizes.get("member", 1) > 1:
        raise StormGenError(
            f"The history has {rain.sizes['member']} members, and a storm continues only one. "
            "Select it with history.isel(member=INDEX)."
        )
    if not 0 <= hour_count <= HISTORY_HOURS:
        raise StormGenError(t"{Parameter('history_hours')} is {hour_count}; expected 0 to {HISTORY_HOURS}.")
    rain = _select_only_member(rain)

    times = rain["time"].values
    last_index = len(times) - 1 if at is None else _find_time_index(parse_time(at, _AT), times)
    # At least one hour is converted, because the conversion also determines the grid.
    start_index = max(last_index + 1 - max(hour_count, 1), 0)
    rain, count_artefacts = mask_artefacts(rain.isel(time=slice(start_index, last_index + 1)))
    rain = convert(rain, cell_km, bbox, restore=NO_SCREENING)
    history = create_empty_history(Grid.from_rain(rain), times[last_index])

    if hour_count > 0:
        history.fields[-rain.sizes["time"] :] = rain.values
        if history.valid_hour_count == 0:
            raise StormGenError(
                t"The {hour_count} hours ending {format_time(history.end_time)} are all missing on this "
                t"grid. Choose another {_AT} or {_BBOX}; `stormgen info` lists the gaps."
            )
        coverage = np.isfinite(history.fields).any(0).mean()
        if coverage < 0.5:
            _warn_caller(
                f"The history covers {coverage:.0%} of the grid. Elsewhere, rain is treated as missing."
            )
    if artefact_count := count_artefacts():
        _warn_caller(f"Radar artefacts in the history are treated as missing: {artefact_count} cell-hours.")
    if bbox is not None:
        requested_cell_count = np.prod(create_grid_over_bbox(bbox, cell_km).shape)
        if history.fields[0].size < 0.8 * requested_cell_count:
            _warn_caller(
                t"The record covers only part of {_BBOX}, so storms and controls are for {history.grid}."
            )
    return history


def extract_parent_storm(
    rain: xr.DataArray, history: History, cell_km: float, bbox: Sequence[float] | None, hour_count: int
) -> np.ndarray:
    """Return the `hour_count` hours (time, y, x) of `rain` that follow `history`, on the same grid."""
    rain = _select_only_member(as_rain(rain))
    start_index = int(np.searchsorted(rain["time"].values, history.end_time, "right"))
    available_count = rain.sizes["time"] - start_index
    if available_count < hour_count:
        raise StormGenError(
            t"{Parameter('variants')} needs {hour_count} hours after {format_time(history.end_time)}, "
            t"and the record has {available_count}. Give an earlier {_AT} or fewer {Parameter('hours')}."
        )
    rain, count_artefacts = mask_artefacts(rain.isel(time=slice(start_index, start_index + hour_count)))
    parent_mm = convert(rain, cell_km, bbox, restore=NO_SCREENING).values
    missing_count = np.isnan(parent_mm).all((1, 2)).sum()
    if missing_count > MAX_MISSING_PARENT_FRACTION * hour_count:
        raise StormGenError(
            t"{missing_count} of the {hour_count} hours after {format_time(history.end_time)} are missing. "
            t"Choose another {_AT}; `stormgen info` lists the gaps."
        )
    if not np.nanmax(parent_mm) > 0:
        raise StormGenError(
            t"No rain fell in the {hour_count} hours after {format_time(history.end_time)}, so there is no "
            t"storm to vary. Give {_AT} the time at which the storm begins."
        )
    if (missing_fraction := np.isnan(parent_mm).mean()) > 0.01:
        _warn_caller(
            f"{missing_fraction:.0%} of the observed storm is missing, and is filled from the nearest rain."
        )
    if artefact_count := count_artefacts():
        _warn_caller(f"Radar artefacts in the storm are treated as missing: {artefact_count} cell-hours.")
    return parent_mm


def _select_only_member(rain: xr.DataArray) -> xr.DataArray:
    return rain.isel(member=0, drop=True) if "member" in rain.dims else rain


def _find_time_index(time: np.datetime64, times: np.ndarray) -> int:
    """Return the index of the last hour that ends at or before `time`."""
    if not times[0] <= time < times[-1] + np.timedelta64(1, "h"):
        raise StormGenError(
            t"{_AT} {format_time(time)} is outside the record. "
            t"Give a time from {format_time(times[0])} to {format_time(times[-1])}."
        )
    index = int(np.searchsorted(times, time, "right")) - 1
    if times[index] != time:
        _warn_caller(
            f"No hour ends at {format_time(time)}, so the history ends at {format_time(times[index])}."
        )
    return index


def _warn_caller(message: MessageLike) -> None:
    """Issue a warning that is attributed to the caller of `generate`."""
    warnings.warn(StormGenWarning(message), stacklevel=4)
