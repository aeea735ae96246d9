"""A catalog's rain in memory, as blocks of bounded size."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stormgen.catalog import Catalog
from stormgen.catalog.splits import split_evenly
from stormgen.generation.solar_time import compute_solar_time_h
from stormgen.learning.training_blocks import BlockRegion, read_block, select_regions
from stormgen.rainfall import Grid
from stormgen.storms.motion import motion

MAX_BLOCK_HOURS = 480
MAX_BLOCK_SIDE_CELLS = 400
MAX_LOADED_CELL_HOURS = 8e8  # 1.6 GB in float16.
CELL_HOURS_PER_BUDGET_SECOND = 2e6

# Motion is estimated and cached for windows of this size, which overlap by half in space.
MOTION_WINDOW_CELLS = 128
MOTION_WINDOW_HOURS = 24
MOTION_MARGIN_HOURS = 4


@dataclass
class RainBlock:
    """Consecutive hours over one region: `rain` (time, y, x) in mm, float16, NaN for missing.

    `log_resolution_ratio` is the log of the source's cell size over the block's, at least zero; rain that
    was regridded from coarser cells is smoother. `is_selected` marks a catalog of selected storms, as
    opposed to a continuous record. `solar_time_h` is the solar time at the end of the first hour.
    """

    rain: np.ndarray
    log_resolution_ratio: float = 0.0
    is_selected: bool = False
    solar_time_h: float = np.nan
    _velocity_cache: dict[tuple[int, int, int], np.ndarray] = field(default_factory=dict)

    def estimate_velocity(self, hour_index: int, row: int, column: int) -> np.ndarray:
        """Return the velocity (y, x) around a cell, in cells per hour; NaN if there is too little rain."""
        _, row_count, column_count = self.rain.shape
        top = _find_motion_window_start(row, row_count)
        left = _find_motion_window_start(column, column_count)
        start_index = max(hour_index - hour_index % MOTION_WINDOW_HOURS - MOTION_MARGIN_HOURS, 0)
        key = (start_index, top, left)
        if key not in self._velocity_cache:
            hours = slice(start_index, start_index + MOTION_WINDOW_HOURS + 2 * MOTION_MARGIN_HOURS)
            window = self.rain[hours, top : top + MOTION_WINDOW_CELLS, left : left + MOTION_WINDOW_CELLS]
            estimates = pd.DataFrame(motion(window.astype(np.float32), pooling_radius_h=3))
            # Steering winds change slowly, so the median filter treats a jump as a false match.
            self._velocity_cache[key] = estimates.rolling(5, min_periods=2, center=True).median().to_numpy()
        return self._velocity_cache[key][hour_index - start_index]


def load_blocks(catalogs: Sequence[Catalog], split: str, time_budget_s: float) -> list[RainBlock]:
    """Load the hours of `split`, dry ones included, for a training run of `time_budget_s`.

    A record too large for memory, or to read in a small part of that time, is sampled with a fixed seed.
    """
    max_cell_hours = min(MAX_LOADED_CELL_HOURS, max(time_budget_s, 60) * CELL_HOURS_PER_BUDGET_SECOND)
    if split != "train":
        max_cell_hours /= 5
    # Smaller catalogs are loaded first, and pass the unused part of their allowance on to the larger ones.
    blocks_by_index = {}
    indices = sorted(range(len(catalogs)), key=lambda index: _count_cell_hours(catalogs[index], split))
    for loaded_count, index in enumerate(indices):
        allowance = max_cell_hours / (len(catalogs) - loaded_count)
        blocks_by_index[index] = _load_catalog_blocks(catalogs[index], split, allowance)
        max_cell_hours -= min(_count_cell_hours(catalogs[index], split), allowance)
    return [block for index in range(len(catalogs)) for block in blocks_by_index[index]]


def select_continuous_blocks(blocks: Sequence[RainBlock]) -> Sequence[RainBlock]:
    """Return the blocks of continuous records if there are any, since selected storms bias a climatology."""
    return [block for block in blocks if not block.is_selected] or blocks


def _count_cell_hours(catalog: Catalog, split: str) -> int:
    hour_count = sum(int(stop - start) for start, stop in catalog.runs(split))
    return hour_count * catalog.rain.sizes["y"] * catalog.rain.sizes["x"]


def _find_motion_window_start(cell_index: int, cell_count: int) -> int:
    stride = MOTION_WINDOW_CELLS // 2
    centered_start = round(cell_index / stride - 1) * stride
    return min(max(centered_start, 0), max(cell_count - MOTION_WINDOW_CELLS, 0))


def _load_catalog_blocks(catalog: Catalog, split: str, max_cell_hours: float) -> list[RainBlock]:
    def read_region(region: BlockRegion) -> np.ndarray:
        return catalog.fields(region.hours.start, region.hours.stop)[:, region.rows, region.columns]

    grid = Grid.from_rain(catalog.rain)
    row_count, column_count = grid.shape
    regions = select_regions(
        [hours for run in catalog.runs(split) for hours in split_evenly(*run, MAX_BLOCK_HOURS)],
        split_evenly(0, row_count, MAX_BLOCK_SIDE_CELLS),
        split_evenly(0, column_count, MAX_BLOCK_SIDE_CELLS),
        max_cell_hours,
    )
    log_resolution_ratio = max(float(np.log(catalog.source_cell_km / catalog.cell_km)), 0.0)
    blocks = []
    for region in regions:
        first_time = catalog.rain["time"].values[region.hours.start]
        solar_time_h = compute_solar_time_h(first_time, grid.select_window(region.rows, region.columns))
        rain = read_block(read_region, region)
        blocks.append(RainBlock(rain, log_resolution_ratio, bool(catalog.selected), solar_time_h))
    return blocks
