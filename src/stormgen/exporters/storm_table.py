"""Build the table of storms to export: their labels, start times and positions in the rain."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.exporters.inputs import SELECTED_STORMS_FILE, SELECTION_TABLE_FILE
from stormgen.flood.external_model import read_selection
from stormgen.flood.record import SPELL_SEPARATION_HOURS
from stormgen.rainfall import get_source_files
from stormgen.rainfall.record import format_time, parse_time
from stormgen.runtime import PathLike, read_csv


def find_selection_file(rain: xr.DataArray | xr.Dataset, selected: PathLike | None) -> Path | None:
    """Return the selected.csv that `selected` names, or the one next to storms that `flood` selected."""
    if selected is not None:
        path = Path(selected)
        return path / SELECTION_TABLE_FILE if path.is_dir() else path
    if "source_member" in rain.coords:
        for storms_path in get_source_files(rain):
            if storms_path.name == SELECTED_STORMS_FILE:
                table_path = storms_path.with_name(SELECTION_TABLE_FILE)
                return table_path if table_path.is_file() else None
    return None


def build_storm_table(
    rain: xr.DataArray, selection_path: Path | None, start: str | datetime | None, end: str | datetime | None
) -> pd.DataFrame:
    """Return one row per storm, indexed by `member`, with its labels, `start` time and position in `rain`.

    The position is the steps `start_index` to `stop_index` and, if `rain` has members, `member_index`.
    """
    has_members = "member" in rain.dims
    has_period = start is not None or end is not None
    if has_period and (has_members or selection_path):
        raise StormGenError(
            t"{Parameter('start')} and {Parameter('end')} select a period of a record; "
            t"to choose among several storms, use {Parameter('members')}."
        )
    if has_members:
        table = _list_set_members(rain)
        return table if selection_path is None else _apply_selection(table, selection_path)
    if selection_path is None:
        return _list_record_period(rain, start, end)
    table = _list_record_floods(rain, selection_path)
    if "x" in rain.dims and "origin" not in table:
        table = table.assign(origin="observed")
    return table


def select_members(table: pd.DataFrame, members: Sequence[float] | None) -> pd.DataFrame:
    """Return the rows of `members`, or all rows if it is None."""
    if members is None:
        return table
    remedy = t"give {Parameter('members')} from {table.index.min()} to {table.index.max()}"
    if not len(members):
        raise StormGenError(t"No member was given; {remedy}.")
    for member in members:
        if member not in table.index:
            raise StormGenError(t"There is no member {member:g}; {remedy}.")
    return table[table.index.isin(members)]


def _list_set_members(storms: xr.DataArray) -> pd.DataFrame:
    columns = {
        str(name): coordinate.values
        for name, coordinate in storms.coords.items()
        if coordinate.dims == ("member",)
    }
    table = pd.DataFrame(columns).set_index("member")
    if not table.index.is_unique or not pd.api.types.is_integer_dtype(table.index):
        raise StormGenError("The storms' members are not distinct integers; number them from 0.")
    times = storms["time"].values
    default_start = pd.Timestamp(times[0] - storms["step"].values[()])
    history_ends = table.pop("history_end") if "history_end" in table else pd.Series(pd.NaT, table.index)
    return table.assign(
        start=pd.to_datetime(history_ends).fillna(default_start),
        member_index=range(len(table)),
        start_index=0,
        stop_index=len(times),
    )


def _list_record_period(
    rain: xr.DataArray, start: str | datetime | None, end: str | datetime | None
) -> pd.DataFrame:
    """Return a single storm that spans `start` to `end`, or by default the whole record."""
    times = rain["time"].values
    step = rain["step"].values[()]
    record_start = times[0] - step
    start_time = record_start if start is None else parse_time(start, Parameter("start"))
    end_time = times[-1] if end is None else parse_time(end, Parameter("end"))
    start_index, stop_index = np.searchsorted(times, [start_time, end_time], "right")
    if not (record_start <= start_time and end_time <= times[-1] and start_index < stop_index):
        raise StormGenError(
            t"The rain runs from {format_time(record_start)} to {format_time(times[-1])}; "
            t"give a {Parameter('start')} and a later {Parameter('end')} within that period."
        )

    labels = {
        name: coordinate.item()
        for name, coordinate in rain.coords.items()
        if not coordinate.dims and coordinate.dtype.kind in "bfU"  # Scalar booleans, floats and strings.
    }
    if "design_years" in rain.attrs or "pattern" in rain.attrs:
        labels |= {"origin": "design", "parent": "design"}
    elif "x" in rain.dims:
        labels.setdefault("origin", "observed")
    row = {
        "weight": 1.0,
        **labels,
        "start": times[start_index] - step,
        "start_index": start_index,
        "stop_index": stop_index,
    }
    return pd.DataFrame([row]).rename_axis("member")


def _apply_selection(table: pd.DataFrame, selection_path: Path) -> pd.DataFrame:
    """Return the selected rows of `table`, which lists either the routed set or only the selected storms."""
    selection = _read_selection_table(selection_path)
    lists_selected_storms = (
        "source_member" in table and table["source_member"].isin(selection["source_member"]).all()
    )
    if lists_selected_storms:
        selection = selection[selection["source_member"].isin(table["source_member"])]
        table = table.set_index("source_member")
    rows = table.reindex(selection["source_member"]).set_axis(selection.index)
    if not (rows["start"] == selection["start"]).all():
        raise StormGenError(
            f"{selection_path} was selected from other storms; export those that `flood` routed."
        )
    return rows.assign(**selection)


def _list_record_floods(rain: xr.DataArray, selection_path: Path) -> pd.DataFrame:
    """Return the selected floods of a record.

    Each ends a day after both its peak and its rain, or at the start of the next flood if that is earlier.
    """
    times = rain["time"].values
    selection = _read_selection_table(selection_path)
    peaks_path = selection_path.with_name("peaks.csv")
    all_start_times = np.sort(_parse_start_times(read_csv(peaks_path), peaks_path))
    start_times = selection["start"].to_numpy()
    if not np.isin(start_times, times - rain["step"].values[()]).all():
        raise StormGenError(
            f"{selection_path} has floods outside this rain; export the record that `flood` routed."
        )

    next_flood_indices = np.searchsorted(all_start_times, start_times, "right")
    next_start_times = np.append(all_start_times, times[-1])[next_flood_indices]
    last_event_hours = selection.filter(items=["peak_hour", "peak_without_hour", "rain_end_hour"]).max(axis=1)
    durations = pd.to_timedelta(np.ceil(last_event_hours) + SPELL_SEPARATION_HOURS, "h").to_numpy()
    end_times = np.minimum(next_start_times, start_times + durations)
    start_indices, stop_indices = np.searchsorted(times, [start_times, end_times], "right")
    return selection.assign(start_index=start_indices, stop_index=stop_indices)


def _read_selection_table(path: Path) -> pd.DataFrame:
    table = read_selection(path, ["source_member", "peak_m3s", "peak_hour"])
    return table.assign(start=_parse_start_times(table, path))


def _parse_start_times(table: pd.DataFrame, path: Path) -> np.ndarray:
    if "start" not in table:
        raise StormGenError(f"{path} has no column `start`; give the unmodified file that `flood` wrote.")
    return np.array([parse_time(text, str(path)) for text in table["start"]])
