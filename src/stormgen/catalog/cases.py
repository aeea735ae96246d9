"""Observed histories to continue, and the interface through which any storm source continues them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stormgen.catalog.store import Catalog
from stormgen.errors import Parameter, StormGenError
from stormgen.plurals import format_count
from stormgen.rainfall import Grid, get_source_files
from stormgen.runtime import Progress
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors
from stormgen.storms.schema import NoRates, Provenance, StormMethod
from stormgen.storms.sets import (
    build_hourly_times,
    build_member_labels,
    check_storm_request,
    collect_storms,
    measure_storm,
)

HISTORY_HOURS = 6

type StormSample = tuple[np.ndarray, dict[str, Any]]
"""Depths (hours, y, x) in mm, and the storm's metadata."""


@dataclass(frozen=True)
class ContinuationCase:
    """A start time in the episode `parent`. Its continuation is the `hours` from `first_index` on `tile`.

    Rain is read on access, so a list of cases holds no arrays.
    """

    catalog: Catalog = field(repr=False)
    parent: str
    tile: str
    first_index: int
    hours: int

    @property
    def history(self) -> np.ndarray:
        """Depths (HISTORY_HOURS, y, x) in mm; NaN where missing or before the start of the record."""
        return self._read_fields(self.first_index - HISTORY_HOURS, self.first_index)

    @property
    def observed(self) -> np.ndarray:
        """The observed continuation (hours, y, x) in mm. It is for scoring; a source must not read it."""
        return self._read_fields(self.first_index, self.first_index + self.hours)

    @cached_property
    def descriptors(self) -> dict[str, float]:
        """The descriptors of `observed`, on which a source can be conditioned."""
        return {name: float(value) for name, value in compute_descriptors(self.observed).items()}

    @property
    def history_end(self) -> np.datetime64:
        """The time at which the history ends and the continuation starts."""
        return get_history_end(self.catalog, self.first_index)

    @property
    def grid(self) -> Grid:
        """The grid of the catalog's first tile, on which a storm set stores the members of all tiles."""
        return Grid.from_rain(self.catalog.rain).select_window(*self.catalog.first_tile)

    @property
    def offsets(self) -> tuple[float, float]:
        """The x and y offsets from `grid` to this case's tile, in the units of the projection."""
        rows, columns = self.catalog.tiles[self.tile]
        reference_rows, reference_columns = self.catalog.first_tile
        x = self.catalog.rain.indexes["x"]
        y = self.catalog.rain.indexes["y"]
        x_offset = float(x[columns.start] - x[reference_columns.start])
        y_offset = float(y[rows.start] - y[reference_rows.start])
        return x_offset, y_offset

    def derive_seed(self, seed: int) -> int:
        """Return a random seed for this case that does not depend on which other cases are run."""
        rows, columns = self.catalog.tiles[self.tile]
        entropy = [int(self.first_index), rows.start, columns.start, int(seed)]
        return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])

    def label_storm(
        self, storm: StormSample, weight: float, conditioning: Mapping[str, float]
    ) -> StormSample:
        """Return a source's storm with the metadata that a member of a storm set requires."""
        depths_mm, metadata = storm
        labels = build_member_labels(self.parent, self.history_end, weight, conditioning, *self.offsets)
        is_measured = "censored" in metadata
        measurements = {} if is_measured else measure_storm(depths_mm)
        return depths_mm, labels | metadata | measurements

    def _read_fields(self, start_index: int, stop_index: int) -> np.ndarray:
        """Return the tile's depths in an index range, padded with NaN outside the record."""
        rows, columns = self.catalog.tiles[self.tile]
        fields = self.catalog.fields(max(start_index, 0), stop_index)[:, rows, columns]
        hours_before = max(-start_index, 0)
        hours_after = stop_index - start_index - hours_before - len(fields)
        return np.pad(fields, ((hours_before, hours_after), (0, 0), (0, 0)), constant_values=np.nan)


type StormSource = Callable[
    [ContinuationCase, int, Mapping[str, float], int, Iterable[int]], Iterator[StormSample]
]
"""`source(case, hours, told, seed, numbers)` yields one storm for each member number.

`told` holds the descriptors of the observed continuation on which the source is conditioned. Each storm's
metadata includes `origin`. A member depends on the seed and its own number, not on the other numbers.
"""


def get_history_end(catalog: Catalog, first_index: int) -> np.datetime64:
    """Return the end time of the hour before `first_index`."""
    return catalog.rain["time"].values[0] + (first_index - 1) * np.timedelta64(1, "h")


def cases(
    catalog: Catalog, split: str, hours: int = 24, stride: int = 6, limit: int | None = None
) -> list[ContinuationCase]:
    """List the cases in a split whose continuations were observed in full.

    Parameters
    ----------
    catalog : Catalog
        The catalog whose episodes supply the cases.
    split : {"train", "validation", "test"}
        The split to use.
    hours : int
        Length of each continuation.
    stride : int
        Hours between successive cases in an episode.
    limit : int, optional
        Maximum number of cases. They are spread evenly over time and tiles.

    Returns
    -------
    list of ContinuationCase
        The cases, in order of start time.
    """
    if limit is not None and limit < 1:
        raise StormGenError(t"{Parameter('limit')} is {limit}; expected at least 1 case.")
    windows = catalog.windows(split, hours, HISTORY_HOURS, stride)
    windows = windows[windows.hours == hours]
    if windows.empty:
        raise StormGenError(
            f"The {split} split of {catalog.path} has no episode with {HISTORY_HOURS} hours of history "
            f"followed by {hours} observed hours; request fewer hours, or use another split."
        )
    if limit is not None and limit < len(windows):
        # Tiles alternate in time order, so a constant step through that order could select only one tile.
        windows_by_tile = windows.sort_values("tile", kind="stable")
        positions = ((np.arange(limit) + 0.5) * len(windows) / limit).astype(int)
        windows = windows_by_tile.iloc[positions].sort_index()
    return [
        ContinuationCase(catalog, window.episode, window.tile, window.first_index, hours)
        for window in windows.itertuples()
    ]


def continue_cases(
    source: StormSource,
    cases: Sequence[ContinuationCase],
    members: int,
    *,
    hours: int = 24,
    told: Sequence[str] = (),
    seed: int = 0,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Build a storm set of equally weighted continuations of each case.

    Parameters
    ----------
    source : callable
        The storm source; see `StormSource`.
    cases : sequence of ContinuationCase
        Cases from one catalog.
    members : int
        Number of continuations per case.
    hours : int
        Length of each continuation.
    told : sequence of str
        Names of the descriptors of each observed continuation on which the source is conditioned.
    seed : int
        Random seed.
    out : path, optional
        A .nc file or .zarr store. If given, members stream to disk and the result is lazy.
    progress : callable, optional
        Called with the number of storms done and the total.

    Returns
    -------
    xarray.DataArray
        Depths (member, time, y, x) in mm, on the first tile's grid and the first case's times. The
        coordinates `history_end`, `x_offset` and `y_offset` locate each member.
    """
    check_storm_request(hours, members, seed)
    descriptor_names = [told] if isinstance(told, str) else list(told)
    _check_cases(cases, hours, descriptor_names)
    storm_count = len(cases) * members

    def generate_storms() -> Iterator[StormSample]:
        for case in cases:
            conditioning = {name: case.descriptors[name] for name in descriptor_names}
            for storm in source(case, hours, conditioning, case.derive_seed(seed), range(members)):
                yield case.label_storm(storm, 1 / storm_count, conditioning)

    first_case = cases[0]
    return collect_storms(
        generate_storms(),
        storm_count,
        build_hourly_times(first_case.history_end, hours),
        first_case.grid,
        attrs={"product": "StormGen continuations", "seed": seed, "told": " ".join(descriptor_names)},
        provenance=Provenance(StormMethod.CONTINUATION, source=first_case.catalog.product),
        rates=NoRates.STRESS_TEST if descriptor_names else NoRates.NOT_ESTIMATED,
        out=out,
        inputs=get_source_files(first_case.catalog.rain),
        progress=progress,
    )


def _check_cases(cases: Sequence[ContinuationCase], hours: int, descriptor_names: Sequence[str]) -> None:
    if len({case.catalog.path for case in cases}) != 1:
        raise StormGenError("A storm set has one grid; give at least one case, and all from one catalog.")
    for name in descriptor_names:
        if name not in DESCRIPTORS:
            raise StormGenError(f"There is no descriptor '{name}'; choose from {', '.join(DESCRIPTORS)}.")
    mismatched_hours = {case.hours for case in cases} - {hours}
    if descriptor_names and mismatched_hours:
        raise StormGenError(
            f"The descriptors of the cases cover {format_count(mismatched_hours.pop(), 'hour')}, but {hours} "
            f"were requested; "
            "give `cases` and `continue_cases` the same hours."
        )
