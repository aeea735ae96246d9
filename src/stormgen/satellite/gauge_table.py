"""Read rain-gauge totals from a CSV file or a data frame, with one row per gauge and interval."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stormgen.errors import StormGenError
from stormgen.runtime import PathLike
from stormgen.runtime.csv_files import DELIMITER_ATTRIBUTE, read_csv
from stormgen.runtime.number_format import NumberFormat, is_number
from stormgen.runtime.units import MM_PER_INCH

type GaugesLike = PathLike | pd.DataFrame

_LONGITUDE_COLUMNS = ("longitude", "lon", "long", "lng")
_LATITUDE_COLUMNS = ("latitude", "lat")
_STATION_COLUMNS = ("station", "station_id", "gauge", "gauge_id", "gage", "site", "name", "id")
_DEPTH_PATTERN = re.compile(r"(?:(?:depth|total|prcp|precip\w*?|rain\w*?)[_(\[]*)?(mm|in|inches)[)\]]?")
_TIME_COLUMNS = ("time", "end", "datetime", "date_time", "timestamp", "time_utc", "datetime_utc")
_TRACE_CELLS = {"t", "tr", "trace"}
_MISSING_CELLS = {"m", "na", "n/a", "nan", "none", "null", "missing", "-", "--", "<na>"}
_MISSING_VALUE_CODES = (999, 999.9, 9999, 9999.9, 99999, 99.99, 999.99)
_MAX_HOURLY_DEPTH_MM = 420  # World records grow with about the square root of the duration.
_HOUR = pd.Timedelta(hours=1)
_DAY = pd.Timedelta(days=1)


def read_gauge_table(gauges: GaugesLike) -> pd.DataFrame:
    """Return the valid totals, as the columns station, longitude, latitude, start, end and depth_mm.

    `station` is unique to a location, and times are in UTC. Rows with a missing depth are dropped.
    """
    source = "The gauge table" if isinstance(gauges, pd.DataFrame) else str(gauges)
    text = _convert_to_text(gauges) if isinstance(gauges, pd.DataFrame) else read_csv(gauges, dtype=str)
    if text.empty:
        raise StormGenError(f"{source} has no rows; give one row per gauge and interval.")
    table = _parse_numbers(text, source)
    station_column = next((name for name in _STATION_COLUMNS if name in text), None)
    table["station"] = table["latitude"].astype(str) + ", " + table["longitude"].astype(str)
    if station_column:
        table["station"] = text[station_column].fillna("gauge") + " at " + table["station"]
    table["start"], table["end"] = _parse_intervals(text, table["station"], source)
    table = table.dropna(subset="depth_mm").drop_duplicates().sort_values(["station", "end"])
    _check_totals(table, source)
    return table.reset_index(drop=True)


def _convert_to_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` as `read_csv` would return its file."""
    text = frame.astype(str).where(frame.notna()).reset_index(drop=True)
    text.columns = ["_".join(str(name).lower().split()) for name in frame.columns]
    text.attrs[DELIMITER_ATTRIBUTE] = ","
    return text


def _find_column(text: pd.DataFrame, names: Sequence[str], source: str) -> pd.Series:
    for name in names:
        if name in text and text[name].notna().all():
            return text[name]
    raise StormGenError(f"{source} requires a column `{names[0]}` with a value in every row.")


def _parse_numbers(text: pd.DataFrame, source: str) -> pd.DataFrame:
    """Return the longitude, latitude and depth_mm of each row. A trace is zero; a missing depth is NaN."""
    depth_matches = [match for name in text if (match := _DEPTH_PATTERN.fullmatch(str(name)))]
    if len(depth_matches) != 1:
        raise StormGenError(
            f"{source} requires exactly one column of rain that names its unit; call it depth_mm or depth_in."
        )
    depth_cells = text[depth_matches[0][0]].str.strip().str.lower()
    cells = pd.DataFrame(
        {
            "longitude": _find_column(text, _LONGITUDE_COLUMNS, source),
            "latitude": _find_column(text, _LATITUDE_COLUMNS, source),
            "depth_mm": depth_cells.mask(depth_cells.isin(_TRACE_CELLS), "0").mask(
                depth_cells.isin(_MISSING_CELLS)
            ),
        }
    )
    unique_cells = pd.Series(cells.to_numpy().ravel()).dropna().unique()
    for cell in unique_cells:
        if not is_number(cell):
            raise StormGenError(f"{source}: {cell!r} is not a number; leave a missing depth empty.")
    number_format = NumberFormat.from_cells(unique_cells, text.attrs[DELIMITER_ATTRIBUTE])
    number_by_cell = {cell: float(number_format.normalize(cell, source)) for cell in unique_cells}
    table = cells.apply(lambda column: column.map(number_by_cell)).astype(float)

    if not (table["latitude"].between(-90, 90) & table["longitude"].between(-180, 360)).all():
        raise StormGenError(f"{source}: a latitude or longitude is out of range; give decimal degrees.")
    depths = table["depth_mm"]
    is_inches = depth_matches[0][1] != "mm"
    is_missing = (depths < 0) | (depths.isin(_MISSING_VALUE_CODES) & (is_inches | (depths > 100)))
    table["depth_mm"] = depths.mask(is_missing) * (MM_PER_INCH if is_inches else 1)
    return table


def _parse_intervals(text: pd.DataFrame, stations: pd.Series, source: str) -> tuple[pd.Series, pd.Series]:
    """Return the start and end of each row. A time ends its interval, and a date alone is a calendar day."""
    from stormgen.flood.csv_times import parse_times  # The flood package is slow to import.

    def parse_column(name: str) -> pd.Series:
        return pd.Series(parse_times(text.assign(time=text[name]), source)).astype("datetime64[ns]")

    time_column = next((name for name in _TIME_COLUMNS if name in text), None)
    if time_column is None and "date" not in text:
        raise StormGenError(f"{source} requires a column `time`, the end of each interval, or `date`.")
    ends = parse_column(time_column or "date")
    if "start" in text:
        return parse_column("start"), ends
    if time_column is None and not text["date"].str.contains(r"\d:\d\d").any():
        return ends, ends + _DAY

    # A longer step than a gauge's most common one is a gap, not a longer accumulation.
    stamps = pd.DataFrame({"station": stations, "end": ends}).drop_duplicates().sort_values("end")
    steps = stamps.groupby("station")["end"].diff().dropna()
    if steps.empty:
        raise StormGenError(
            f"{source} has one time per gauge, so its interval is unknown; add a column `start`."
        )
    step_by_station = steps.groupby(stamps["station"]).agg(lambda station_steps: station_steps.mode().min())
    durations = step_by_station.reindex(stations).fillna(steps.mode().min()).clip(upper=_DAY)
    return ends - durations.to_numpy(), ends


def _check_totals(table: pd.DataFrame, source: str) -> None:
    """Refuse empty intervals, impossible depths and overlapping intervals. `table` is in time order."""
    durations_h = (table["end"] - table["start"]) / _HOUR
    previous_ends = table.groupby("station")["end"].shift()
    # Daily readings overlap by an hour when daylight saving starts, and by a few when an observer is early.
    overlaps_h = (previous_ends - table["start"]) / _HOUR
    problems = {
        "does not end after its start": durations_h <= 0,
        "exceeds the world record": table["depth_mm"] > _MAX_HOURLY_DEPTH_MM * np.sqrt(durations_h.abs()),
        "overlaps another total of that gauge": overlaps_h > durations_h / 6,
    }
    for problem, is_invalid in problems.items():
        if is_invalid.any():
            row = table[is_invalid].iloc[0]
            raise StormGenError(
                f"{source}: the {row['depth_mm']:g} mm of {row['station']}, ending "
                f"{row['end']:%Y-%m-%dT%H:%M}, {problem}; correct or remove that row."
            )
