"""Split a record, a catalog or a storm set into the storms to transpose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.catalog import Catalog, open_catalog
from stormgen.catalog.store import METADATA_FILE
from stormgen.errors import Parameter, StormGenError
from stormgen.frequency.storm_catalog import find_storm_intervals, is_storm_catalog
from stormgen.rainfall import Grid, as_rain, mask_artefacts
from stormgen.rainfall.gaps import interpolate_gaps
from stormgen.rainfall.record import Depths, LazyRain, create_record, find_true_runs, format_time, parse_time
from stormgen.readers import open_rain
from stormgen.readers.format_detection import find_rain_files
from stormgen.readers.rainyday import STORMS_ATTR
from stormgen.storms.descriptors import STORM_SEPARATION_HOURS
from stormgen.storms.sets import storm_table

type SourceRain = xr.DataArray | Catalog | Sequence[xr.DataArray]
type Time = str | datetime | None

# Absent time separates two storms from these lengths on. A shorter absence is a gap within one storm.
_PICKED_STORM_SEPARATION = np.timedelta64(STORM_SEPARATION_HOURS, "h")
_RECORD_SEPARATION = np.timedelta64(7, "D")


@dataclass(frozen=True)
class SourceStorm:
    """The `steps` of the lazy array `depths` (time, y, x) that form one storm.

    `start_time` is the start of the array's first step. `tile` holds the rows and columns in which the
    basin's centroid may lie. Gaps of up to `max_gap_steps` are interpolated as the rain is read.
    `unscreened_record` is the record of `depths` if it must be screened for artefacts, apart from `restore`.
    """

    number: int
    name: str
    depths: xr.Variable
    grid: Grid
    steps: range
    start_time: np.datetime64
    tile: tuple[slice, slice] = (slice(None), slice(None))
    weight: float = 1.0
    origin: str = "observed"
    scale_factor: float = 1.0
    max_gap_steps: int = 0
    unscreened_record: xr.DataArray | None = None
    restore: Sequence[str] = ()

    def screen_artefacts(self) -> tuple[SourceStorm, Callable[[], int]]:
        """Return the storm without radar artefacts, and a function that counts those removed so far."""
        if self.unscreened_record is None:
            return self, lambda: 0
        record, count_removed = mask_artefacts(self.unscreened_record, self.restore, interpolate=True)
        return replace(self, depths=record.variable, unscreened_record=None), count_removed

    def read_window(self, steps: range, rows: slice, columns: slice) -> Depths:
        """Return mm (time, y, x) in `steps` of `depths`."""
        start_index = max(steps.start - self.max_gap_steps, 0)
        depths_mm = self.depths[start_index : steps.stop + self.max_gap_steps, rows, columns].values
        if self.max_gap_steps:
            depths_mm = depths_mm.copy()
            interpolate_gaps(depths_mm, self.max_gap_steps)
        return depths_mm[steps.start - start_index : steps.stop - start_index]


def open_source_rain(sources: Sequence[str], **read_options: Any) -> SourceRain:
    """Open a catalog directory, one record, or files that each hold a storm on its own grid.

    Steps shorter than an hour are kept. `read_options` are passed to `open_rain`.
    """
    if len(sources) == 1 and (Path(sources[0]) / METADATA_FILE).is_file():
        return open_catalog(sources[0])
    open_record: Callable[..., xr.DataArray] = partial(open_rain, keep_step=True, **read_options)
    try:
        return open_record(sources)
    except StormGenError:
        with suppress(StormGenError, OSError):
            records = [open_record(path) for source in sources for path in find_rain_files(source)]
            # Consecutive files on different grids are parts of one record, and the refusal stands.
            periods = np.sort([record["time"].values[[0, -1]] for record in records], axis=0)
            if len(records) > 1 and (periods[1:, 0] - periods[:-1, 1] > np.timedelta64(1, "D")).all():
                return records
        raise


def list_records(rain: SourceRain) -> list[xr.DataArray]:
    """Return `rain` as arrays that share one time step. A catalog's excluded episodes are missing."""
    if isinstance(rain, Catalog):
        lazy_depths = LazyRain(partial(_read_catalog, rain), rain.rain.shape)
        record = create_record(lazy_depths, rain.rain.coords, rain.rain.attrs)
        record.encoding["sources"] = rain.rain.encoding.get("sources", ())
        return [record]
    arrays = rain if isinstance(rain, list | tuple) else [rain]
    records = [as_rain(array, keep_step=True) for array in arrays]  # type: ignore[arg-type]
    if len({record["step"].item() for record in records}) != 1:
        raise StormGenError(
            "Expected one or more records with the same time step; transpose each separately."
        )
    return records


def _read_catalog(catalog: Catalog, steps: np.ndarray, rows: slice, columns: slice) -> Depths:
    return catalog.fields(steps[0], steps[-1] + 1)[steps - steps[0], rows, columns]


def list_source_storms(
    rain: SourceRain, records: list[xr.DataArray], start: Time, end: Time, exclude_storms: Sequence[int]
) -> list[SourceStorm]:
    """Return the storms of `rain`, whose `list_records` are `records`, clipped to `start` and `end`."""
    if isinstance(rain, Catalog):
        storms = list(_iterate_episodes(rain, records[0]))
    elif len(records) == 1:
        storms = list(_iterate_storms(records[0]))
    else:
        record_storms = (storm for record in records for storm in _iterate_storms(record))
        storms = [replace(storm, number=number) for number, storm in enumerate(record_storms, 1)]
    if not storms:
        raise StormGenError("The rain has no storm in use; give other rain, or check episodes.csv.")

    numbers = {storm.number for storm in storms}
    if unknown_numbers := sorted(set(exclude_storms) - numbers):
        raise StormGenError(
            t"{Parameter('exclude_storms')} contains {unknown_numbers[0]}; "
            t"expected storm numbers from {min(numbers)} to {max(numbers)}."
        )
    storms = [storm for storm in storms if storm.number not in exclude_storms]
    if not storms:
        raise StormGenError(t"{Parameter('exclude_storms')} excludes every storm; keep at least one.")
    if start is None and end is None:
        return storms
    return _clip_storms(storms, records[0]["step"].values[()], start, end)


def _create_whole_storm(record: xr.DataArray) -> SourceStorm:
    start_time = record["time"].values[0] - record["step"].values[()]
    steps = range(record.sizes["time"])
    return SourceStorm(1, "", record.variable, Grid.from_rain(record), steps, start_time)


def _iterate_episodes(catalog: Catalog, record: xr.DataArray) -> Iterator[SourceStorm]:
    whole_storm = _create_whole_storm(record)
    for number, episode in enumerate(catalog.episodes.itertuples(), 1):
        if episode.use:
            steps = range(episode.first_index, episode.stop_index)
            tile = catalog.tiles[episode.tile]
            yield replace(whole_storm, number=number, name=episode.episode, steps=steps, tile=tile)


def _iterate_storms(record: xr.DataArray) -> Iterator[SourceStorm]:
    """Yield the members of a storm set, or the periods of a record that absent time separates."""
    whole_storm = _create_whole_storm(record)
    if "member" in record.dims:
        yield from _iterate_members(record, whole_storm)
        return
    if STORMS_ATTR in record.attrs:
        intervals = find_storm_intervals(record)
    else:
        separation = _PICKED_STORM_SEPARATION if is_storm_catalog(record) else _RECORD_SEPARATION
        runs: list[tuple[int, int]] = []
        for start_index, stop_index in find_true_runs(record["present"].values):
            if runs and (start_index - runs[-1][1]) * record["step"].values < separation:
                start_index = runs.pop()[0]
            runs.append((start_index, stop_index))
        intervals = dict(enumerate(runs, 1))
    for number, (start_index, stop_index) in intervals.items():
        if record["present"].values[start_index:stop_index].any():
            yield replace(
                whole_storm, number=number, steps=range(start_index, stop_index), unscreened_record=record
            )


def _iterate_members(storms: xr.DataArray, whole_storm: SourceStorm) -> Iterator[SourceStorm]:
    grid = whole_storm.grid
    for index, row in enumerate(storm_table(storms).reset_index().to_dict("records")):
        x, y = grid.x + row.get("x_offset", 0), grid.y + row.get("y_offset", 0)
        history_end = row.get("history_end")
        yield replace(
            whole_storm,
            number=row["member"] if isinstance(row["member"], int) else index,
            name=str(row.get("parent", "")),
            depths=storms.variable[index],
            grid=Grid(x, y, grid.crs, grid.dx, grid.dy),
            start_time=whole_storm.start_time if pd.isna(history_end) else np.datetime64(history_end, "ns"),
            weight=row.get("weight", 1.0),
            origin=row.get("origin", "observed"),
            scale_factor=row.get("scale_factor", 1.0),
        )


def _clip_storms(
    storms: list[SourceStorm], step: np.timedelta64, start: Time, end: Time
) -> list[SourceStorm]:
    """Keep the steps that end after `start` and no later than `end`."""
    first_time = min(storm.start_time + storm.steps.start * step for storm in storms)
    last_time = max(storm.start_time + storm.steps.stop * step for storm in storms)
    start_time = first_time if start is None else parse_time(start, Parameter("start"))
    end_time = last_time if end is None else parse_time(end, Parameter("end"))
    clipped_storms = []
    for storm in storms:
        start_index = max(storm.steps.start, int((start_time - storm.start_time) // step))
        stop_index = min(storm.steps.stop, int((end_time - storm.start_time) // step))
        if start_index < stop_index:
            clipped_storms.append(replace(storm, steps=range(start_index, stop_index)))
    # The time around a catalog's storms is not expected to have data, but that of a named storm is.
    is_truncated = len(storms) == 1 and (start_time < first_time or end_time > last_time)
    if is_truncated or not clipped_storms:
        raise StormGenError(
            t"The rain runs from {format_time(first_time)} to {format_time(last_time)}; give a "
            t"{Parameter('start')} and a later {Parameter('end')} within that period, with data between them."
        )
    return clipped_storms
