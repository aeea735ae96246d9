"""A collection of storms over one basin, from which analogs are retrieved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stormgen.analogs.basin_cells import BasinCells
from stormgen.analogs.settings import CLUSTER_HOURS, OPENING_HOURS, STORM_HOURS
from stormgen.rainfall.record import HOUR

OBSERVED = "observed"
TRANSPOSED = "transposed"
GENERATED = "generated"


@dataclass(frozen=True)
class StormLibrary:
    """Storms over one basin.

    Attributes
    ----------
    table
        Each storm's `origin`; its `onset`, the start of its first hour; the `member` of the generated set
        that contains it, or −1; the `row` and `column` of the basin's corner; and its weather `group`.
    hyetographs
        Basin mean depths in mm (storm, hour), for the first six hours.
    opening_cell_mm, later_cell_mm
        Depths (storm, source cell) in hours 0 to 6, and in hours 6 to 24.
    """

    table: pd.DataFrame
    hyetographs: np.ndarray
    opening_cell_mm: np.ndarray
    later_cell_mm: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, selection: np.ndarray) -> Self:
        """Return the storms that an index array or a boolean mask selects."""
        return type(self)(
            self.table.iloc[selection].reset_index(drop=True),
            self.hyetographs[selection],
            self.opening_cell_mm[selection],
            self.later_cell_mm[selection],
        )

    @property
    def opening_mm(self) -> np.ndarray:
        """Each storm's basin mean depth in its first six hours."""
        return self.hyetographs.sum(1)

    @property
    def total_cell_mm(self) -> np.ndarray:
        """24-hour depths (storm, source cell)."""
        return self.opening_cell_mm + self.later_cell_mm

    def filter_by_opening(self, min_opening_mm: float) -> Self:
        """Return the storms whose `opening_mm` is at least `min_opening_mm`."""
        return self[self.opening_mm >= min_opening_mm]

    def filter_by_origin(self, *origins: str) -> Self:
        """Return the storms with any of `origins`."""
        return self[self.table["origin"].isin(origins).to_numpy()]

    @classmethod
    def concatenate(cls, libraries: Sequence[Self]) -> Self:
        """Return the storms of all `libraries`, in order."""
        return cls(
            pd.concat([library.table for library in libraries], ignore_index=True),
            np.concatenate([library.hyetographs for library in libraries]),
            np.concatenate([library.opening_cell_mm for library in libraries]),
            np.concatenate([library.later_cell_mm for library in libraries]),
        )


def extract_storms(
    rain_mm: np.ndarray,
    basin: BasinCells,
    *,
    start_times: np.ndarray,
    corners: np.ndarray,
    onset_indices: np.ndarray,
    placement_indices: np.ndarray,
    origin: str,
) -> StormLibrary:
    """Return a storm of `rain_mm` (hour, placement, cell) for each onset index and placement index.

    `start_times` has the start of each hour, and `corners` (placement, 2) has the basin's corner.
    """
    storm_time_indices = onset_indices[:, None] + np.arange(STORM_HOURS)
    depths_mm = rain_mm[storm_time_indices, placement_indices[:, None]]
    onsets = start_times[onset_indices]
    rows, columns = corners[placement_indices].T
    table = pd.DataFrame(
        {
            "origin": origin,
            "onset": onsets,
            "member": -1,
            "row": rows,
            "column": columns,
            "group": compute_weather_groups(onsets),
        }
    )
    opening_mm = depths_mm[:, :OPENING_HOURS]
    later_mm = depths_mm[:, OPENING_HOURS:]
    return StormLibrary(table, opening_mm @ basin.source_weights, opening_mm.sum(1), later_mm.sum(1))


def create_empty_library(basin: BasinCells) -> StormLibrary:
    """Return a library with no storms, and the columns and shapes of one for `basin`."""
    return extract_storms(
        np.empty((STORM_HOURS, 1, len(basin.source_weights)), np.float32),
        basin,
        start_times=np.empty(0, "datetime64[ns]"),
        corners=basin.corner[None],
        onset_indices=np.empty(0, int),
        placement_indices=np.empty(0, int),
        origin=OBSERVED,
    )


def compute_weather_groups(times: np.ndarray) -> np.ndarray:
    """Return the index of the 48-hour period since 1970 that contains each of `times`."""
    return (times - np.datetime64("1970-01-01")) // (CLUSTER_HOURS * HOUR)
