"""Screen a record for artefacts while a job reads it, so that screening needs no pass of its own."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall.artefacts.clutter import BACKGROUND_RADIUS_CELLS, classify_clutter
from stormgen.rainfall.artefacts.detection import ArtefactKind, FlaggedCells, detect_artefacts, merge_cells
from stormgen.rainfall.artefacts.listing import Artefacts
from stormgen.rainfall.artefacts.removal import remove_cells, replace_cells, select_window_cells, wrap_record
from stormgen.rainfall.artefacts.rings import MIN_PEAK_MM
from stormgen.rainfall.artefacts.steep_cells import Resolution
from stormgen.rainfall.grid import LONLAT, Grid
from stormgen.rainfall.periods import mask_periods
from stormgen.rainfall.record import BLOCK_VALUES, Depths, as_slice, blocks, get_step_hours, is_enhanced
from stormgen.runtime import Progress
from stormgen.runtime.cache_key import compute_cache_key

RESTORE_ALL = "all"
NO_SCREENING = (RESTORE_ALL,)
"""The `restore` for rain that is already screened, or that must be shown as it is."""
_HALO_CELLS = BACKGROUND_RADIUS_CELLS + 1
_MIN_CONTEXT_KM = 150.0
_STORM_COORDINATES = {"member", "history_end"}  # One member that is selected from a set keeps either.
_POINT_PATTERN = re.compile(r"([-+]?\d{1,3}(?:\.\d*)?)([EW]?)\s*,\s*([-+]?\d{1,2}(?:\.\d*)?)([NS]?)")


@dataclass(frozen=True, eq=False)
class ArtefactScreen:
    """The unscreened `rain`, and the steps and the cells (row, column) in which nothing is removed.

    Recurring clutter is known only after a whole pass. A job that must omit it repeats its pass with
    `known_cells` set to the first pass's result; exactly those are then removed, and nothing is detected.
    """

    rain: xr.DataArray
    resolution: Resolution
    is_restored_step: NDArray[np.bool_]
    restored_cells: Sequence[tuple[int, int]] = ()
    known_cells: FlaggedCells | None = None

    @classmethod
    def create(cls, rain: xr.DataArray, restore: Sequence[str] = ()) -> Self:
        """Create the screen of `rain`. Storm sets and enhanced rain are not from radar, and pass unchanged.

        Each of `restore` is a time, a date, a period, "LON,LAT" or "all".
        """
        grid = Grid.from_rain(rain)
        step_hours = get_step_hours(rain)
        is_enabled = _STORM_COORDINATES.isdisjoint({*rain.dims, *rain.coords}) and not is_enhanced(rain)
        periods = []
        restored_cells = []
        for entry in [restore] if isinstance(restore, str) else restore:
            text = str(entry).strip()
            if text.lower() == RESTORE_ALL:
                is_enabled = False
            elif match := _POINT_PATTERN.fullmatch(text.upper()):
                lon = -abs(float(match[1])) if match[2] == "W" else float(match[1])
                lat = -abs(float(match[3])) if match[4] == "S" else float(match[3])
                restored_cells.append(_locate_cell(grid, lon, lat))
            else:
                periods.append(text)
        is_restored_step = np.full(rain.sizes["time"], not is_enabled)
        if periods:
            start_times = pd.DatetimeIndex(rain["time"].values - rain["step"].values)
            is_restored_step |= mask_periods(start_times, periods, step_hours, "restore")
        return cls(rain, Resolution(grid.sides_km, step_hours), is_restored_step, restored_cells)

    @property
    def is_enabled(self) -> bool:
        return not self.is_restored_step.all()

    def compute_key(self) -> str:
        """Hash the settings that determine which values of `rain` are removed."""
        known_bytes = (
            None if self.known_cells is None else np.frombuffer(self.known_cells.tobytes(), np.uint8)
        )
        return compute_cache_key(self.is_restored_step, self.restored_cells, known_bytes)

    def apply(self, *, interpolate: bool = False) -> tuple[xr.DataArray, list[FlaggedCells]]:
        """Return the lazy record without its artefacts, and a list that collects flagged cells on reading.

        Artefacts become NaN. With `interpolate`, narrow ones are estimated from the surrounding cells.
        """
        flagged_parts: list[FlaggedCells] = []
        if self.known_cells is not None:
            return remove_cells(self.rain, self.known_cells, interpolate=interpolate), flagged_parts
        if not self.is_enabled:
            return self.rain, flagged_parts
        return wrap_record(self.rain, partial(self.read_window, flagged_parts, interpolate)), flagged_parts

    def run_pass[T](
        self, read_record: Callable[[xr.DataArray], T], *, interpolate: bool = False
    ) -> tuple[T, Artefacts]:
        """Return `read_record(screened rain)` and the artefacts. Recurring clutter repeats the call."""
        screened_rain, flagged_parts = self.apply(interpolate=interpolate)
        result = read_record(screened_rain)
        artefacts = self.list_artefacts(flagged_parts)
        if len(artefacts.cells) > _count_removed_cells(flagged_parts):
            result = read_record(artefacts.remove(interpolate=interpolate))
        return result, artefacts

    def list_artefacts(self, flagged_parts: Iterable[FlaggedCells]) -> Artefacts:
        """Return the artefacts among the cells that were flagged in a whole pass."""
        cells = classify_clutter(
            merge_cells(flagged_parts), self.rain.shape[1:], self.resolution.depth_factor
        )
        return Artefacts(self.rain, cells, self.is_enabled)

    def flag_cells(self, fields: Depths, steps: NDArray[np.intp], origin: tuple[int, int]) -> FlaggedCells:
        """Return the flagged cells of `fields`, which are the record's `steps` from its cell `origin`."""
        cells = detect_artefacts(fields, self.resolution, partial(self._read_adjacent_steps, steps, origin))
        cells["step"] = steps[cells["step"]]
        cells["row"] += origin[0]
        cells["column"] += origin[1]
        is_restored = self.is_restored_step[cells["step"]]
        for row, column in self.restored_cells:
            is_in_cell = (cells["row"] == row) & (cells["column"] == column)
            is_restored |= is_in_cell & (cells["kind"] >= ArtefactKind.CLUTTER)
        return cells[~is_restored]

    def read_window(
        self,
        flagged_parts: list[FlaggedCells],
        interpolate: bool,
        steps: NDArray[np.intp],
        rows: slice,
        columns: slice,
    ) -> Depths:
        """Return the screened depths of a window, and append its flagged cells to `flagged_parts`."""
        near_rows, near_columns = self._expand_window(rows, columns, 0)
        near_cell_count = (near_rows.stop - near_rows.start) * (near_columns.stop - near_columns.start)
        if len(steps) > 1 and len(steps) * near_cell_count > 2 * BLOCK_VALUES:  # The halo of a tiny window.
            halves = np.array_split(steps, 2)
            return np.concatenate(
                [self.read_window(flagged_parts, interpolate, half, rows, columns).copy() for half in halves]
            )
        near_fields = self.rain.variable[as_slice(steps), near_rows, near_columns].values
        cells = self.flag_cells(near_fields, steps, (near_rows.start, near_columns.start))
        fields = near_fields[
            :,
            rows.start - near_rows.start : rows.stop - near_rows.start,
            columns.start - near_columns.start : columns.stop - near_columns.start,
        ]

        # A small window shows too little of a ring or a storm to tell them apart. It seldom has heavy rain,
        # so only those steps are read again with their surroundings.
        wide_rows, wide_columns = self._expand_window(rows, columns, _MIN_CONTEXT_KM)
        if (wide_rows, wide_columns) != (near_rows, near_columns):
            heavy_steps = steps[np.fmax.reduce(fields, (1, 2)) >= MIN_PEAK_MM * self.resolution.depth_factor]
            parts = [cells[~np.isin(cells["step"], heavy_steps)]]
            if len(heavy_steps):
                wide_fields = self.rain.variable[as_slice(heavy_steps), wide_rows, wide_columns].values
                parts.append(self.flag_cells(wide_fields, heavy_steps, (wide_rows.start, wide_columns.start)))
            cells = np.concatenate(parts)

        # The halo's candidates are the background from which clutter must stand out.
        candidates = select_window_cells(
            cells[cells["kind"] == ArtefactKind.CANDIDATE], near_rows, near_columns
        )
        cells = select_window_cells(cells[cells["kind"] != ArtefactKind.CANDIDATE], rows, columns)
        flagged_parts.extend(part for part in (candidates, cells) if len(part))
        return replace_cells(fields, cells, steps, (rows.start, columns.start), interpolate=interpolate)

    def _expand_window(self, rows: slice, columns: slice, min_side_km: float) -> tuple[slice, slice]:
        """Return the window with a halo, and with sides of `min_side_km` where the grid allows."""
        spans = []
        for span, size, side_km in zip(
            (rows, columns), self.rain.shape[1:], self.resolution.sides_km[::-1], strict=True
        ):
            margin = max(_HALO_CELLS, math.ceil((min_side_km / side_km - span.stop + span.start) / 2))
            spans.append(slice(max(span.start - margin, 0), min(span.stop + margin, size)))
        return spans[0], spans[1]

    def _read_adjacent_steps(
        self, steps: NDArray[np.intp], origin: tuple[int, int], offset: int, rows: slice, columns: slice
    ) -> Depths:
        rows = slice(rows.start + origin[0], rows.stop + origin[0])
        columns = slice(columns.start + origin[1], columns.stop + origin[1])
        fields = np.full((2, rows.stop - rows.start, columns.stop - columns.start), np.nan, np.float32)
        for field, step in zip(fields, (steps[offset] - 1, steps[offset] + 1), strict=True):
            if 0 <= step < len(self.rain):
                field[:] = self.rain.variable[step, rows, columns].values
        return fields


def mask_artefacts(
    rain: xr.DataArray, restore: Sequence[str] = (), *, interpolate: bool = False
) -> tuple[xr.DataArray, Callable[[], int]]:
    """Return `rain` without its spikes, rings and spokes, lazily, for a job that reads only a few storms.

    The returned function counts the values that have been removed from what was read. Recurring clutter
    needs a whole pass, and is removed only where it is a spike. See `ArtefactScreen` for the parameters.
    """
    screened_rain, flagged_parts = ArtefactScreen.create(rain, restore).apply(interpolate=interpolate)
    return screened_rain, partial(_count_removed_cells, flagged_parts)


def remove_artefacts(
    rain: xr.DataArray,
    restore: Sequence[str],
    select_window: Callable[[xr.DataArray], xr.DataArray],
    progress: Progress | None = None,
) -> xr.DataArray:
    """Read `select_window(rain)` once, warn of its artefacts, and return all of `rain` without them, lazily.

    Narrow artefacts are interpolated. The window is screened with the rain around it.
    """
    screen = ArtefactScreen.create(rain, restore)
    if not screen.is_enabled:
        return rain
    screened_rain, flagged_parts = screen.apply()
    for _ in blocks(select_window(screened_rain), progress):
        pass
    artefacts = screen.list_artefacts(flagged_parts)
    artefacts.warn()
    return artefacts.remove(interpolate=True)


def remove_artefacts_on_reading(rain: xr.DataArray, restore: Sequence[str]) -> xr.DataArray:
    """Return `rain` as `mask_artefacts` interpolates it, with a warning when the first artefact is read."""
    screen = ArtefactScreen.create(rain, restore)
    return wrap_record(rain, _WarningReader(screen)) if screen.is_enabled else rain


@dataclass(eq=False)
class _WarningReader:
    """A `ReadFunction` that retains no flagged cells, so that its memory is independent of the record."""

    screen: ArtefactScreen
    has_warned: bool = False

    def __call__(self, steps: NDArray[np.intp], rows: slice, columns: slice) -> Depths:
        flagged_parts: list[FlaggedCells] = []
        fields = self.screen.read_window(flagged_parts, True, steps, rows, columns)
        if not self.has_warned and _count_removed_cells(flagged_parts):
            self.has_warned = True
            message = (
                t"Radar artefacts were removed, since regridding would hide them; list them with "
                t"`stormgen info`, and give {Parameter('restore')} for any real rain."
            )
            warnings.warn(StormGenWarning(message), stacklevel=2)
        return fields


def _count_removed_cells(flagged_parts: Iterable[FlaggedCells]) -> int:
    return int((merge_cells(flagged_parts)["kind"] != ArtefactKind.CANDIDATE).sum())


def _locate_cell(grid: Grid, lon: float, lat: float) -> tuple[int, int]:
    column, row = grid.locate_points(lon, lat, LONLAT)
    if not (0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]):
        raise StormGenError(
            t"{Parameter('restore', f'{lon:g},{lat:g}')} is outside the grid; give longitude, then latitude."
        )
    return int(row), int(column)
