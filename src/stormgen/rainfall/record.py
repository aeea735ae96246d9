"""The rainfall convention: how a record is built, and how it is read in blocks.

A record is `precipitation(time, y, x)` or `(member, time, y, x)`: float32 mm over the interval ending at
`time` (UTC), NaN where missing. Its scalar coordinates `crs` and `step` survive slicing. The time axis is
regular, and the coordinate `present` is False for steps that no file contains.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing  # Documented in xarray's guide to writing a backend.

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.grid import Grid
from stormgen.runtime import Progress
from stormgen.runtime.executor import LOCAL_EXECUTOR, Executor

type Depths = NDArray[np.float32]
type Times = NDArray[np.datetime64]
type ReadFunction = Callable[..., Depths]
"""`read([members,] steps, rows, columns)`: ascending index arrays, then two slices of unit stride."""

ZERO_DURATION = np.timedelta64(0, "s")
SECOND = np.timedelta64(1, "s")
MINUTE = np.timedelta64(60, "s")
HOUR = np.timedelta64(3600, "s")
EPOCH = np.datetime64(0, "s")
BLOCK_VALUES = 2**23
"""The approximate number of values that are read at once: 32 MB."""
CHUNK_TIMES_KEY = "chunk_times"
"""The key in `encoding` of the times at which the files' chunks start. Times survive slicing."""
MAX_STEPS = 20_000_000
SUPPORTED_YEARS = range(1700, 2200)
"""Times are stored in nanoseconds, whose range is only slightly wider."""
DESCRIPTORS = ("depth_mm", "peak_mm_h", "span_h", "active_h", "wet_mean_mm_h", "wet_fraction")
"""The coordinates that describe each member of a storm set, over its whole grid."""
DIMS = ("member", "time", "y", "x")
CF_ATTRS = {
    "standard_name": "lwe_thickness_of_precipitation_amount",
    "units": "mm",
    "cell_methods": "time: sum",
    "grid_mapping": "crs",
}


class LazyRain(BackendArray):
    """Adapts a `ReadFunction` to xarray's indexing, so that it is called only when values are requested."""

    def __init__(self, read: ReadFunction, shape: tuple[int, ...]) -> None:
        self.read = read
        self.shape = shape
        self.dtype = np.dtype("float32")

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Depths:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read_selection
        )

    def _read_selection(self, key: tuple[Any, ...]) -> Depths:
        requested = [_expand_indexer(indexer, size) for indexer, size in zip(key, self.shape, strict=True)]
        result_shape = [
            len(indices) for indices, indexer in zip(requested, key, strict=True) if not np.isscalar(indexer)
        ]
        if 0 in result_shape:
            return np.empty(result_shape, np.float32)

        # Read sorted members and steps on the enclosing window, and then select the requested order.
        leading_indices = [np.unique(indices) for indices in requested[:-2]]
        window = [slice(int(indices.min()), int(indices.max()) + 1) for indices in requested[-2:]]
        values = self.read(*leading_indices, *window)
        loaded = leading_indices + [np.arange(span.start, span.stop) for span in window]
        for axis, (loaded_indices, requested_indices) in enumerate(zip(loaded, requested, strict=True)):
            if not np.array_equal(loaded_indices, requested_indices):
                values = values.take(np.searchsorted(loaded_indices, requested_indices), axis)
        return values.reshape(result_shape)


def _expand_indexer(indexer: Any, size: int) -> NDArray[np.intp]:
    """Return a slice, an integer or an array as an array of non-negative indices."""
    if isinstance(indexer, slice):
        return np.arange(*indexer.indices(size))
    return np.atleast_1d(indexer) % size


def as_slice(indices: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    """Return consecutive `indices` as a slice, which every library reads faster, and others unchanged."""
    is_consecutive = len(indices) == 1 or (indices[1:] - indices[:-1] == 1).all()
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_consecutive else indices


def to_utc_times(times: ArrayLike) -> Times:
    """Return `times` as UTC without a time zone. Times that have no zone are taken to be UTC."""
    return pd.DatetimeIndex(pd.to_datetime(times, utc=True)).tz_localize(None).to_numpy("datetime64[ns]")


def parse_time(time: Any, source: str | Parameter) -> np.datetime64:
    """Parse ISO 8601 text, or a date or time object, to UTC. A time without an offset is UTC.

    The year must come first, because 03/04/2020 is a different day in America and in Europe. A date alone
    is the midnight at its start. `source` names the parameter or the file in error messages.
    """
    # pandas accepts "now" and "today" only in lower case, so converting to upper case rejects them.
    text = re.sub(r"\s*(UTC|GMT)$", "", str(time).strip().upper())
    timestamp = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if pd.isna(timestamp):
        raise StormGenError(
            t"{source}: '{time}' is not a time, or is ambiguous; "
            t"write ISO 8601, as 2017-08-26, 2017-08-26T06:00 (UTC) or 2017-08-26T01:00-05:00."
        )
    if timestamp.year not in SUPPORTED_YEARS:
        raise StormGenError(
            t"{source}: {time} is outside the limits of {SUPPORTED_YEARS[0]} to {SUPPORTED_YEARS[-1]}; "
            t"check the year."
        )
    return timestamp.tz_localize(None).as_unit("ns").to_datetime64()


def format_time(time: Any) -> str:
    """Return a UTC time as it appears in messages, such as 2017-08-26T06:00Z."""
    return f"{pd.Timestamp(time):%Y-%m-%dT%H:%M}Z"


def infer_time_step(times: Times, step: Any = None) -> np.timedelta64:
    """Return the spacing of `times`, which must be uniform and equal to `step` if that is given.

    For a single time the default is one hour.
    """
    if step is None:
        step = times[1] - times[0] if len(times) > 1 else HOUR
    step = pd.Timedelta(step).to_timedelta64()
    if step <= ZERO_DURATION or (np.diff(times) != step).any():
        raise StormGenError("The times are not evenly spaced and ascending; fill absent steps with NaN.")
    return step


def build_record_coords(times: Times, step: np.timedelta64, grid: Grid, present: ArrayLike) -> dict[str, Any]:
    """Return the coordinates that every record has."""
    time_attrs = {"standard_name": "time", "long_name": "end of the interval, UTC", "axis": "T"}
    return grid.build_coords() | {
        "time": xr.Variable("time", times.astype("datetime64[ns]"), time_attrs),
        "step": xr.Variable((), step.astype("timedelta64[ns]")),
        "present": xr.Variable("time", np.broadcast_to(present, times.shape).copy()),
    }


def create_record(
    data: Depths | LazyRain, coords: Mapping[Any, Any], attrs: Mapping[str, Any]
) -> xr.DataArray:
    """Wrap in-memory or lazy values as a record, without reading them."""
    array = indexing.LazilyIndexedArray(data) if isinstance(data, LazyRain) else data
    variable = xr.Variable(DIMS[-len(data.shape) :], array)
    if "member" in variable.dims:
        coords = {"member": np.arange(data.shape[0]), **coords}
    rain = xr.DataArray(variable, coords, name="precipitation", attrs={**attrs, **CF_ATTRS})
    rain.attrs.setdefault("product", "unknown")
    if "source_cell_km" not in attrs:
        rain.attrs["source_cell_km"] = Grid.from_rain(rain).cell_km
    return rain


def create_rain_array(
    values: ArrayLike, times: ArrayLike, grid: Grid, *, step: Any = None, **attrs: Any
) -> xr.DataArray:
    """Create a record from `values` in mm, ([member,] time, y, x), and evenly spaced interval ends."""
    depths_mm = np.asarray(values, np.float32)
    end_times = to_utc_times(times)
    if depths_mm.ndim not in (3, 4) or depths_mm.shape[-3:] != (len(end_times), *grid.shape):
        raise StormGenError(
            f"Rain of shape {depths_mm.shape} does not fit {len(end_times)} times on a grid of {grid.shape}; "
            "order its axes as ([member,] time, y, x)."
        )
    coords = build_record_coords(end_times, infer_time_step(end_times, step), grid, True)
    return create_record(depths_mm, coords, attrs)


def get_step_hours(rain: xr.DataArray) -> float:
    """Return the length of the interval that each value covers."""
    return float(rain["step"].values / HOUR)


def get_sources(rain: xr.DataArray | xr.Dataset) -> tuple[Path | str, ...]:
    """Return the files, Zarr stores and URLs from which a record is read."""
    return tuple(rain.encoding.get("sources", ()))


def get_source_files(rain: xr.DataArray | xr.Dataset) -> tuple[Path, ...]:
    """Return the files from which a record is read, which no output may replace."""
    return tuple(Path(source).absolute() for source in get_sources(rain))


def is_enhanced(rain: xr.DataArray) -> bool:
    """Return True if `correct` or `downscale` produced `rain` from a continuous record.

    Its members are then realizations of the same hours. A downscaled storm set is still a storm set, and
    gives False.
    """
    attrs = getattr(rain, "attrs", {})
    coords = getattr(rain, "coords", {})
    return ("corrector" in attrs or "downscaler" in attrs) and "history_end" not in coords


def require_hourly(rain: xr.DataArray, operation: str) -> None:
    """Refuse steps longer than an hour, which cannot be disaggregated. `operation` starts the message."""
    step_hours = get_step_hours(rain)
    if step_hours != 1:
        raise StormGenError(
            t"{operation} needs hourly rain, and this record has {step_hours:g}-hour steps; "
            t"give it a record with steps of an hour or less."
        )


def blocks(
    rain: xr.DataArray, progress: Progress | None = None, executor: Executor = LOCAL_EXECUTOR
) -> Iterator[tuple[int, Depths]]:
    """Yield (index of the first step, values) in time order, about 32 MB at a time, skipping absent steps.

    Each block has all of the record's dimensions and at least one step. For a large storm set use
    `iterate_member_blocks`, which also splits the members.
    """
    completed_count = 0
    step_count = int(rain["present"].values.sum())
    read_steps = partial(_read_steps, rain.variable)
    chunk_times = np.asarray(rain.encoding.get(CHUNK_TIMES_KEY, []), "datetime64[ns]")
    chunk_starts = np.unique(rain["time"].values.searchsorted(chunk_times)).tolist()
    for steps, values in executor.stream_results(read_steps, _iterate_time_slices(rain, chunk_starts)):
        yield steps.start, values
        completed_count += steps.stop - steps.start
        if progress:
            progress(completed_count, step_count)


def _read_steps(variable: xr.Variable, steps: slice) -> Iterator[tuple[slice, Depths]]:
    yield steps, variable.isel(time=steps).values


def _iterate_time_slices(rain: xr.DataArray, chunk_starts: Sequence[int] = ()) -> Iterator[slice]:
    """Yield slices that cover the present steps, each with about BLOCK_VALUES values at most.

    A chunk is decompressed once for each slice that touches it. So slices end at the ascending step indices
    `chunk_starts` where possible, and may be twice as long for that purpose.
    """
    present = rain["present"].values
    block_length = max(1, BLOCK_VALUES * len(present) // max(1, rain.size))
    if block_length > 24:
        block_length -= block_length % 24  # With whole days, each daily file is opened once.
    for start_index, run_stop in find_true_runs(present):
        while start_index < run_stop:
            stop_index = start_index + block_length
            if chunk_starts and stop_index < run_stop:
                position = bisect_right(chunk_starts, stop_index)
                if position and chunk_starts[position - 1] > start_index:
                    stop_index = chunk_starts[position - 1]
                else:
                    stop_index = min([stop_index + block_length, *chunk_starts[position : position + 1]])
            yield slice(start_index, min(stop_index, run_stop))
            start_index = stop_index


def iterate_block_indices(rain: xr.DataArray) -> Iterator[tuple[slice, ...]]:
    """Yield the ([members,] steps) slices of each block of `iterate_member_blocks`."""
    if "member" not in rain.dims:
        for steps in _iterate_time_slices(rain):
            yield (steps,)
        return
    member_count = rain.sizes["member"]
    batch_size = max(1, BLOCK_VALUES * member_count // max(1, rain.size))
    for start_index in range(0, member_count, batch_size):
        members = slice(start_index, min(start_index + batch_size, member_count))
        for steps in _iterate_time_slices(rain.isel(member=members)):
            yield members, steps


def iterate_member_blocks(
    rain: xr.DataArray, progress: Progress | None = None
) -> Iterator[tuple[tuple[slice, ...], Depths]]:
    """Yield (([members,] steps), values) like `blocks`, with bounded memory for any number of members."""
    completed_count = 0
    field_count = count_present_fields(rain)
    for index in iterate_block_indices(rain):
        values = rain.variable[index].values
        yield index, values
        completed_count += math.prod(values.shape[:-2])
        if progress:
            progress(completed_count, field_count)


def count_present_fields(rain: xr.DataArray) -> int:
    """Return the number of present steps, summed over all members."""
    return rain.sizes.get("member", 1) * int(rain["present"].values.sum())


def find_true_runs(flags: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return (start index, stop index) of each run of consecutive True values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
