"""Group the members of storm sets into cases, and match the cases of several sets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall import Grid, as_rain, regrid, require_hourly
from stormgen.rainfall.record import HOUR
from stormgen.storms.sets import storm_table

OBSERVED = "observed"
MAX_CACHED_VALUES = 2**25  # A larger ensemble is read again for each pass over it.


@dataclass(frozen=True)
class VerificationCase:
    """The members of one set that follow `history_end` at one location.

    `grid` is the actual location: the set's grid shifted by `offset` (x, y).
    """

    history_end: np.datetime64
    offset: tuple[float, float]
    grid: Grid
    member_indices: np.ndarray


type MatchedCases = dict[str, VerificationCase]
"""Each set's case for one time and location, by set name."""


class GroupedStormSet:
    """A named storm set, with a row of `table` for each member, grouped into `cases` in time order."""

    def __init__(self, name: str, storms: xr.DataArray) -> None:
        rain = as_rain(storms)
        require_hourly(rain, f"Verifying {name}")
        self.name = name
        self.rain = rain if "member" in rain.dims else rain.expand_dims(member=[0])
        self.grid = Grid.from_rain(rain)
        if self.grid.is_unlocated:
            raise StormGenError(
                f"{name} holds storms generated without a history, so no observed rain follows them; "
                "generate them from a history."
            )

        table = storm_table(self.rain).reset_index()
        defaults = {"history_end": rain["time"].values[0] - HOUR, "x_offset": 0.0, "y_offset": 0.0}
        for column, default in defaults.items():
            table[column] = table[column].fillna(default) if column in table else default
        self.table = table

        self.cases: list[VerificationCase] = []
        self._cases_by_time: dict[np.datetime64, list[VerificationCase]] = {}
        groups = table.groupby(list(defaults)).indices
        for (history_end, x_offset, y_offset), member_indices in sorted(groups.items()):
            case = VerificationCase(
                history_end=pd.Timestamp(history_end).as_unit("ns").to_datetime64(),
                offset=(x_offset, y_offset),
                grid=self._shift_grid(x_offset, y_offset),
                member_indices=member_indices,
            )
            self.cases.append(case)
            self._cases_by_time.setdefault(case.history_end, []).append(case)

    def _shift_grid(self, x_offset: float, y_offset: float) -> Grid:
        grid = self.grid
        return Grid(grid.x + x_offset, grid.y + y_offset, grid.crs, grid.dx, grid.dy)

    def find_matching_case(self, case: VerificationCase, other: GroupedStormSet) -> VerificationCase | None:
        """Return this set's case for a `case` of the `other` set, or None.

        The match has the same time and the same cells or, if the sets' grids differ, the nearest cells.
        """
        candidates = self._cases_by_time.get(case.history_end, [])
        for candidate in candidates:
            if candidate.grid == case.grid:
                return candidate
        if self.grid == other.grid:
            return None

        def compute_distance(candidate: VerificationCase) -> float:
            return min(
                _compute_centre_offset(candidate.grid, case.grid),
                _compute_centre_offset(case.grid, candidate.grid),
            )

        overlapping = [candidate for candidate in candidates if compute_distance(candidate) < 0.5]
        return min(overlapping, key=compute_distance, default=None)

    def read_members(self, case: VerificationCase, grid: Grid, hours: int) -> xr.Variable:
        """Return the case's first `hours` on `grid` (member, time, y, x; mm). A large result is lazy."""
        rain = self.rain.isel(member=case.member_indices, time=slice(hours))
        if case.grid != grid:
            rain = regrid(rain.assign_coords(case.grid.build_coords()), grid)
        return rain.variable.compute() if rain.size <= MAX_CACHED_VALUES else rain.variable

    def compute_weights(self, case: VerificationCase) -> np.ndarray:
        """Return the members' weights normalised within `case`; equal if any is absent or not positive."""
        weights = np.ones(len(case.member_indices))
        if "weight" in self.table:
            stored_weights = self.table["weight"].to_numpy(float)[case.member_indices]
            if (stored_weights > 0).all():
                weights = stored_weights
        return weights / weights.sum()


def _compute_centre_offset(grid: Grid, other: Grid) -> float:
    """Return the offset between the grids' centres as a fraction of `grid`'s side. Under 0.5 is inside."""
    column, row = grid.locate_points(other.x.mean(), other.y.mean(), other.crs)
    return float(np.abs([row / len(grid.y) - 0.5, column / len(grid.x) - 0.5]).max())


def match_cases(storm_sets: list[GroupedStormSet]) -> list[MatchedCases]:
    """Return the cases of the first set that every other set also has."""
    primary, *baselines = storm_sets
    matches = [{primary.name: case} for case in primary.cases]
    for baseline in baselines:
        retained = []
        for match in matches:
            case = baseline.find_matching_case(match[primary.name], primary)
            if case is not None:
                retained.append(match | {baseline.name: case})
        if not retained:
            raise StormGenError(
                f"{baseline.name} has no case at the time and location of one that the preceding sets share; "
                "generate the sets from the same histories, or verify them separately."
            )
        matches = retained
    return matches
