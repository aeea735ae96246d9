"""Load as much of a record into memory as a training run can use."""

from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from stormgen.catalog.splits import Span, split_evenly
from stormgen.learning.training_blocks import BlockRegion, read_block, select_regions
from stormgen.rainfall import Grid, mask_artefacts
from stormgen.rainfall.record import find_true_runs
from stormgen.satellite.motion_field import MOTION_MARGIN_HOURS, estimate_regional_motion

MAX_BLOCK_HOURS = 72
MAX_BLOCK_SIDE_CELLS = 480
MAX_LOADED_VALUES = 9e8  # 1.8 GB as float16.
_MOTION_CHUNK_HOURS = 24


@dataclass
class PairedBlock:
    """Consecutive hours (time, y, x) of `radar` in mm and, for a corrector, `satellite` on the same cells."""

    radar: np.ndarray
    satellite: np.ndarray | None
    cell_km: float
    _motion_by_start_index: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def conditioning(self) -> np.ndarray:
        """The rain from which the network's input is derived."""
        return self.radar if self.satellite is None else self.satellite

    def get_motion(self, hour_index: int, row: int, column: int) -> np.ndarray:
        """Return the three values of `estimate_regional_motion` at one cell, computed and cached by day."""
        chunk_start = hour_index - hour_index % _MOTION_CHUNK_HOURS
        start_index = max(chunk_start - MOTION_MARGIN_HOURS, 0)
        if start_index not in self._motion_by_start_index:
            stop_index = start_index + _MOTION_CHUNK_HOURS + 2 * MOTION_MARGIN_HOURS
            self._motion_by_start_index[start_index] = estimate_regional_motion(
                self.conditioning[start_index:stop_index], self.cell_km
            )
        regional_motion = self._motion_by_start_index[start_index][hour_index - start_index]
        region_row = row * regional_motion.shape[1] // self.radar.shape[1]
        region_column = column * regional_motion.shape[2] // self.radar.shape[2]
        return regional_motion[:, region_row, region_column]


def load_paired_blocks(
    radar: xr.DataArray, satellite: xr.DataArray | None, span: Span, max_value_count: float
) -> list[PairedBlock]:
    """Load the hours of `span`, or a fixed random subset if they have more than `max_value_count` values."""
    cell_km = Grid.from_rain(radar).cell_km
    start_index, stop_index = span
    hour_slices = [
        hours
        for run_start, run_stop in find_true_runs(radar["present"].values[start_index:stop_index])
        for hours in split_evenly(start_index + run_start, start_index + run_stop, MAX_BLOCK_HOURS)
    ]
    regions = select_regions(
        hour_slices,
        split_evenly(0, radar.shape[1], MAX_BLOCK_SIDE_CELLS),
        split_evenly(0, radar.shape[2], MAX_BLOCK_SIDE_CELLS),
        min(max_value_count, MAX_LOADED_VALUES),
    )
    if satellite is None:
        radar, _ = mask_artefacts(radar)
    return [
        PairedBlock(
            radar=_read_region(radar, region),
            satellite=None if satellite is None else _read_region(satellite, region),
            cell_km=cell_km,
        )
        for region in regions
    ]


def _read_region(rain: xr.DataArray, region: BlockRegion) -> np.ndarray:
    return read_block(lambda chunk: rain.variable[chunk.hours, chunk.rows, chunk.columns].values, region)
