"""Score corrected or downscaled rain of any size against radar, one tile and one day at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import xarray as xr

from stormgen.catalog.splits import split_evenly
from stormgen.runtime import Progress
from stormgen.verification.arrays import Arrays
from stormgen.verification.bootstrap import BLOCK_HOURS, MIN_CLUSTER_COUNT
from stormgen.verification.cases import OBSERVED
from stormgen.verification.tile_statistics import HOURS_PER_DAY, TileScorer

MIN_TILE_CELLS = 24
MAX_TILE_CELLS = 256
MAX_BLOCK_COUNT = 200
_MAX_VALUES_IN_MEMORY = 2**26

type BlockSums = dict[str, Arrays]
"""The tile statistics of the observed rain and of each set, with a leading axis for blocks of time."""


@dataclass(frozen=True)
class WettestTile:
    """The tile and day with the most observed rain. All times are the ends of hours.

    `maps` holds (member, 2, y, x) for up to two members of each set: the hour ending at `peak_time`, and the
    total of the hours ending `first_time` to `last_time`.
    """

    first_time: np.datetime64
    last_time: np.datetime64
    peak_time: np.datetime64
    maps: Arrays


def combine_statistics(key: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Combine two tiles' values of the statistic named `key`."""
    if key in ("max_water_error", "members"):
        return np.maximum(first, second)
    return first + second


def score_enhanced_rain(
    sets: Mapping[str, xr.DataArray],
    observed: xr.DataArray,
    coarse: xr.DataArray | None = None,
    progress: Progress | None = None,
) -> tuple[BlockSums, WettestTile | None]:
    """Accumulate statistics of `sets` ([member,] time, y, x; mm) against `observed` on the same grid.

    A cell that is missing in any record is excluded from all. If no cell remains, the sums are empty and
    there is no wettest tile. `coarse` is the rain that was downscaled, on cells that contain the fine cells
    exactly.
    """
    records = [observed, *sets.values()]
    times = observed["time"].values
    is_present = np.logical_and.reduce([rain["present"].values for rain in records])
    days = np.unique(np.flatnonzero(is_present) // HOURS_PER_DAY)
    blocks = _assign_blocks(days)
    factor = 1 if coarse is None else observed.shape[-1] // coarse.shape[-1]
    member_count = sum(rain.sizes.get("member", 1) for rain in records)
    coarse_windows = _split_into_tiles(observed.shape[1:], factor, member_count)

    sums: BlockSums = {}
    wettest_tile = None
    max_total_mm = -1.0
    tasks = product(zip(days, blocks, strict=True), coarse_windows)
    for completed_count, ((day, block), coarse_window) in enumerate(tasks):
        if progress:
            progress(completed_count, len(days) * len(coarse_windows))
        hours = slice(day * HOURS_PER_DAY, (day + 1) * HOURS_PER_DAY)
        window = [slice(factor * cells.start, factor * cells.stop) for cells in coarse_window]
        fields = {OBSERVED: _read_members(observed, hours, *window)}
        if np.isnan(fields[OBSERVED]).all():
            continue
        fields |= {name: _read_members(rain, hours, *window) for name, rain in sets.items()}
        is_valid = np.logical_and.reduce([np.isfinite(members).all(0) for members in fields.values()])
        if not is_valid.any():
            continue

        coarse_fields = None if coarse is None else _read_members(coarse, hours, *coarse_window)
        scorer = TileScorer(fields[OBSERVED][0], is_valid, coarse_fields)
        for name, members in fields.items():
            set_sums = sums.setdefault(name, {})
            for key, value in scorer.compute_statistics(members).items():
                block_sums = set_sums.setdefault(key, np.zeros((blocks[-1] + 1, *np.shape(value))))
                block_sums[block] = combine_statistics(key, block_sums[block], value)

        hourly_totals_mm = scorer.observed.sum((1, 2))
        if hourly_totals_mm.sum() > max_total_mm:
            max_total_mm = hourly_totals_mm.sum()
            wettest_tile = _build_wettest_tile(fields, is_valid, times[hours], int(hourly_totals_mm.argmax()))
    return sums, wettest_tile


def _assign_blocks(days: np.ndarray) -> np.ndarray:
    """Return each day's bootstrap block. A block is two days; one in a short record, more in a long one."""
    block_days = BLOCK_HOURS // HOURS_PER_DAY
    if len(days) < MIN_CLUSTER_COUNT * block_days:
        block_days = 1
    else:
        block_days = max(block_days, math.ceil(len(days) / MAX_BLOCK_COUNT))
    return np.unique(days // block_days, return_inverse=True)[1]


def _split_into_tiles(shape: tuple[int, ...], factor: int, member_count: int) -> list[tuple[slice, ...]]:
    """Return (rows, columns) of coarse cells for tiles that are small enough to hold a day in memory."""
    affordable_cells = (_MAX_VALUES_IN_MEMORY / HOURS_PER_DAY / member_count) ** 0.5
    side_cells = int(np.clip(affordable_cells, MIN_TILE_CELLS, MAX_TILE_CELLS))
    coarse_side_cells = max(side_cells // factor, 1)
    return list(product(*(split_evenly(0, size // factor, coarse_side_cells) for size in shape)))


def _read_members(rain: xr.DataArray, *window: slice) -> np.ndarray:
    """Read a (time, y, x) window as (member, time, y, x), whether or not `rain` has members."""
    values = rain.variable[..., *window].values
    return values if values.ndim == 4 else values[None]


def _build_wettest_tile(
    fields: Arrays, is_valid: np.ndarray, times: np.ndarray, peak_index: int
) -> WettestTile:
    is_scored = is_valid.any((1, 2))
    maps = {}
    for name, members in fields.items():
        rain = np.where(is_valid, members[:2], np.nan)
        maps[name] = np.stack([rain[:, peak_index], rain[:, is_scored].sum(1)], 1)
    return WettestTile(times[is_scored][0], times[is_scored][-1], times[peak_index], maps)
