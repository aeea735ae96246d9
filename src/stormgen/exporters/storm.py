"""The representation of one storm that every format writer receives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stormgen.rainfall import Grid
from stormgen.rainfall.record import Depths
from stormgen.runtime.units import MM_PER_INCH

MINUTE = pd.Timedelta(minutes=1)


@dataclass(frozen=True)
class ExportedStorm:
    """Depths in mm over the steps that end at `end_times` (UTC), with NaN for missing data."""

    end_times: pd.DatetimeIndex
    step: pd.Timedelta
    basin_depths_mm: np.ndarray | None = None
    """(time, basin), or None if the export has no basin."""
    basin_names: tuple[str, ...] | None = None
    """The user's names of the sub-basins, if any."""
    basin_labels: tuple[str, ...] = ()
    """The names restricted to characters that every model accepts."""
    grid: Grid | None = None
    """Unlike other grids, this is in the linear unit of its projection, which may be feet."""
    frames: Iterable[Depths] = ()
    """The field (y, x) of each step, with the south row first. It can be iterated only once."""
    output_units: str = "mm"
    warming_factor: float = 1.0

    def convert_depths(self, depths_mm: np.ndarray) -> np.ndarray:
        """Return the values to write: `depths_mm` times the warming factor, in `output_units`."""
        return depths_mm * (self.warming_factor / (MM_PER_INCH if self.output_units == "in" else 1))

    def iterate_output_frames(self) -> Iterator[np.ndarray]:
        return map(self.convert_depths, self.frames)

    @property
    def output_basin_depths(self) -> np.ndarray:
        assert self.basin_depths_mm is not None
        return self.convert_depths(self.basin_depths_mm)

    @property
    def start_times(self) -> pd.DatetimeIndex:
        return self.end_times - self.step

    @property
    def boundary_times(self) -> pd.DatetimeIndex:
        """The start of the first step, followed by the end of every step."""
        return self.end_times.insert(0, self.start_times[0])
