"""Collect storms from any producer into a storm set, in memory or on disk."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Grid, RainWriter, create_rain_array
from stormgen.readers import open_rain
from stormgen.runtime import Progress
from stormgen.storms.descriptors import (
    DESCRIPTORS,
    WET_THRESHOLD_MM,
    compute_hourly_curves,
    describe_curves,
    find_first_storm_end,
)
from stormgen.storms.schema import Provenance, RateStatus, encode_provenance, encode_rate_status

MAX_VALUES_IN_MEMORY = 1e9  # 4 GB of float32.
MAX_STORM_HOURS = 96
MAX_MEMBER_COUNT = 1_000_000
_TABLE_BATCH_ROWS = 2000


def check_storm_request(hours: int, members: int, seed: int, members_parameter: str = "members") -> None:
    """Raise StormGenError unless the duration, member count and seed are integers in their valid ranges.

    `members_parameter` is the caller's name for `members`, for the error message.
    """
    for name, value, minimum, maximum in (
        ("hours", hours, 1, MAX_STORM_HOURS),
        (members_parameter, members, 1, MAX_MEMBER_COUNT),
        ("seed", seed, 0, 2**63 - 1),
    ):
        if not minimum <= value <= maximum or value != int(value):
            raise StormGenError(
                t"{Parameter(name)} is {value}; expected a whole number from {minimum} to {maximum:,}."
            )


def check_fits_in_memory(member_count: int, hours: int, grid: Grid) -> None:
    """Raise StormGenError if a storm set would have more than `MAX_VALUES_IN_MEMORY` values."""
    value_count = member_count * hours * grid.shape[0] * grid.shape[1]
    if value_count > MAX_VALUES_IN_MEMORY:
        raise StormGenError(
            t"{member_count:,} members require {4e-9 * value_count:.0f} GB of memory; "
            t"set {Parameter('out')} to stream them to disk."
        )


def measure_storm(rain: np.ndarray) -> dict[str, Any]:
    """Return the descriptors of a member (time, y, x; mm), and the end and censoring of its first storm."""
    curves = compute_hourly_curves(rain)
    end_hour, is_censored = find_first_storm_end(curves[:, 0])
    descriptors = {name: float(value) for name, value in describe_curves(curves).items()}
    return descriptors | {"first_storm_end_h": end_hour, "censored": is_censored}


def measure_storm_at_step(rain: np.ndarray, step: np.timedelta64) -> dict[str, Any]:
    """As `measure_storm`, for any `step`: shorter steps are summed to hours, longer ones divided evenly."""
    step_hours = step / np.timedelta64(1, "h")
    if step_hours > 1:
        return measure_storm(np.repeat(rain / round(step_hours), round(step_hours), axis=0))
    if step_hours < 1:
        hour_indices = np.arange(len(rain)) * step // np.timedelta64(1, "h")
        rain = np.add.reduceat(rain, np.unique(hour_indices, return_index=True)[1])
    return measure_storm(rain)


def build_member_labels(
    parent: str,
    history_end: np.datetime64,
    weight: float,
    requested_descriptors: Mapping[str, float],
    x_offset: float = 0.0,
    y_offset: float = 0.0,
) -> dict[str, Any]:
    """Return the coordinate values that every member has: its parent, time, position, weight and controls.

    The member's hour k ends at `history_end` + k hours, and it lies at the set's x and y plus the offsets.
    A member with any `requested_descriptors` is a stress test.
    """
    return {
        "parent": parent,
        "history_end": history_end,
        "x_offset": x_offset,
        "y_offset": y_offset,
        "weight": weight,
        "stress_test": bool(requested_descriptors),
        **{f"asked_{name}": float(requested_descriptors.get(name, np.nan)) for name in DESCRIPTORS},
    }


def build_hourly_times(history_end: np.datetime64, hours: int) -> np.ndarray:
    """Return the end times of the `hours` hours after `history_end`."""
    return history_end + np.arange(1, hours + 1) * np.timedelta64(1, "h")


def build_set_attributes(
    attrs: Mapping[str, Any], provenance: Provenance, rates: RateStatus
) -> dict[str, Any]:
    """Return all attributes of a storm set: the producer's own `attrs`, and those of the schema."""
    return {
        **attrs,
        "wet_threshold_mm": WET_THRESHOLD_MM,
        **encode_provenance(provenance),
        **encode_rate_status(rates),
    }


def collect_storms(
    storms: Iterable[tuple[np.ndarray, Mapping[str, Any]]],
    member_count: int,
    times: np.ndarray,
    grid: Grid,
    *,
    attrs: Mapping[str, Any],
    provenance: Provenance,
    rates: RateStatus,
    step: np.timedelta64 | None = None,
    out: str | Path | None = None,
    inputs: Iterable[Path] = (),
    progress: Progress | None = None,
) -> xr.DataArray:
    """Build a storm set (member, time, y, x) from `member_count` pairs of rain (mm) and member metadata.

    The member metadata becomes coordinates on `member`. `rates` describes the coordinate `rate_per_year`, or
    gives the reason that the set has no rates. With `out`, each storm is written as it arrives and the result
    is lazy; `out` must not be one of `inputs`. `step` is required only for a single step that is not an hour.
    """
    attrs = build_set_attributes(attrs, provenance, rates)

    def store_members(write_member: Callable[[int, np.ndarray], None]) -> pd.DataFrame:
        def iterate_metadata() -> Iterator[Mapping[str, Any]]:
            for index, (rain, metadata) in enumerate(storms):
                write_member(index, rain)
                yield metadata
                if progress:
                    progress(index + 1, member_count, "")

        return build_member_table(iterate_metadata())

    if out is not None:
        with RainWriter(Path(out), grid, times, member_count, attrs, step=step, inputs=inputs) as writer:
            writer.set_member_coords(store_members(writer.write))
        return open_rain(out, keep_step=True)

    check_fits_in_memory(member_count, len(times), grid)
    depths_mm = np.empty((member_count, len(times), *grid.shape), np.float32)
    table = store_members(depths_mm.__setitem__)
    member_coords = {name: ("member", column.to_numpy()) for name, column in table.items()}
    return create_rain_array(depths_mm, times, grid, step=step, **attrs).assign_coords(member_coords)


def build_member_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a table of member metadata. It is built in batches, since a million dicts take gigabytes."""
    batches = batched(rows, _TABLE_BATCH_ROWS, strict=False)
    return pd.concat([pd.DataFrame(list(batch)) for batch in batches], ignore_index=True)


def storm_table(storms: xr.DataArray) -> pd.DataFrame:
    """Tabulate the member coordinates of a storm set.

    Parameters
    ----------
    storms : xarray.DataArray
        A storm set (member, time, y, x), such as the result of `generate`, `augment` or `scenarios`.

    Returns
    -------
    pandas.DataFrame
        One row per storm, indexed by `member`. The columns include `origin`, `parent`, `weight`, the six
        descriptors (`depth_mm`, `peak_mm_h` and so on), any requested values (`asked_depth_mm` and so on)
        and, if the set has occurrence rates, `rate_per_year`.

    Examples
    --------
    >>> storms = stormgen.generate(members=8)
    >>> stormgen.storm_table(storms)[["depth_mm", "peak_mm_h"]]
    """
    columns = {name: coord.values for name, coord in storms.coords.items() if coord.dims == ("member",)}
    return pd.DataFrame(columns).set_index("member")
