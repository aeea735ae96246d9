"""Read gauged flow from a CSV file, or from the USGS's RDB, Water Data and WaterML JSON downloads."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from stormgen.errors import StormGenError
from stormgen.flood.csv_quantities import FLOW_UNITS, find_unit, parse_quantity, read_text_table
from stormgen.flood.csv_times import parse_times
from stormgen.runtime import PathLike, read_text
from stormgen.runtime.csv_files import check_table_size

_DISCHARGE_CODE = "00060"  # The USGS parameter code of discharge in cubic feet per second.
_INSTANTANEOUS_CODE = "00011"
_DISCHARGE_COLUMN_PATTERN = re.compile(rf"(?:[^_]+_)?{_DISCHARGE_CODE}(?:_(?P<statistic>\d{{5}}))?")
RDB_FIELD_FORMAT_PATTERN = r"\d+[sdn]"
_SITE_COLUMNS = ("site_no", "monitoring_location_id")


def read_flow(path: PathLike) -> pd.Series:
    """Read gauged flow (m³/s) by UTC time. Negative flows, and USGS codes such as Ice, are NaN.

    A CSV file has the columns `time` and `discharge_m3s` or `discharge_cfs`, and optionally `tz_cd`. A USGS
    file has the instantaneous discharge of one site.
    """
    check_table_size(path)
    with Path(path).open("rb") as file:
        is_json = file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
    table = _read_json_table(path) if is_json else read_text_table(path)
    if table.iloc[0].str.fullmatch(RDB_FIELD_FORMAT_PATTERN).any():
        table = table.iloc[1:]
    if "parameter_code" in table:
        table = select_discharge_rows(table, path)
    elif not any(f"discharge_{unit}" in table for unit in FLOW_UNITS):
        table = _select_discharge_column(table, path)
    if table.empty:
        raise StormGenError(f"{path} has no discharge; download parameter {_DISCHARGE_CODE} for the gauge.")
    for column in table.filter(_SITE_COLUMNS):
        if len(sites := table[column].dropna().unique()) > 1:
            raise StormGenError(
                f"{path} has several sites ({sites[0]}, {sites[1]}); keep only the outlet's rows."
            )

    discharge_m3s = parse_quantity(table, path, "discharge", FLOW_UNITS)
    readings = pd.DataFrame({"time": parse_times(table, path), "flow": discharge_m3s}).drop_duplicates()
    flow_m3s = pd.Series(readings["flow"].to_numpy(), readings["time"].to_numpy()).sort_index()
    if flow_m3s.index.has_duplicates:
        duplicate_time = flow_m3s.index[flow_m3s.index.duplicated()][0]
        raise StormGenError(
            f"{path} has two flows at {duplicate_time} UTC; keep one, or give each row's time zone in tz_cd."
        )
    return flow_m3s.where(flow_m3s >= 0)


def _read_json_table(path: PathLike) -> pd.DataFrame:
    """Return the readings of either USGS JSON layout as text, in the Water Data API's columns."""
    try:
        document = json.loads(read_text(path, "UTF-8"))
        if "features" in document:
            rows = [feature["properties"] for feature in document["features"]]
        else:
            rows = [row for series in document["value"]["timeSeries"] for row in _list_waterml_rows(series)]
        table = pd.DataFrame(rows, dtype=object)
        return (
            table[["time", "value", "parameter_code"]]
            .join(table.filter(["unit_of_measure", "statistic_id", *_SITE_COLUMNS]))
            .map(str, na_action="ignore")
            .astype(object)
        )
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise StormGenError(
            f"{path} is not a USGS JSON response with readings; download the gauge's continuous values."
        ) from error


def _list_waterml_rows(series: dict[str, Any]) -> list[dict[str, Any]]:
    labels = {
        "site_no": series["sourceInfo"]["siteCode"][0]["value"],
        "parameter_code": series["variable"]["variableCode"][0]["value"],
    }
    return [
        labels | {"time": reading["dateTime"], "value": reading["value"]}
        for method in series["values"]
        for reading in method["value"]
    ]


def select_discharge_rows(table: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    """Return the discharge rows of a table that has a row for each time and parameter."""
    # A spreadsheet removes the leading zeros of the codes.
    table = table[table["parameter_code"].str.zfill(5) == _DISCHARGE_CODE]
    for statistic in table.get("statistic_id", pd.Series()).dropna().unique():
        _check_instantaneous(statistic.zfill(5), path)
    units = {find_unit(text) for text in table.get("unit_of_measure", pd.Series()).dropna().unique()} or {
        "cfs"
    }
    if len(units) > 1 or not units <= FLOW_UNITS.keys():
        raise StormGenError(f"{path}: unit_of_measure is not ft^3/s or m^3/s in every row; correct it.")
    return table.rename(columns={"value": f"discharge_{units.pop()}"})


def _select_discharge_column(table: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    """Return an RDB table with `discharge_cfs`, or any other table unchanged."""
    if "peak_va" in table:
        raise StormGenError(f"{path} has annual peaks; download the gauge's instantaneous values.")
    matches = [match for name in table if (match := _DISCHARGE_COLUMN_PATTERN.fullmatch(name))]
    if not matches:
        return table
    for match in matches:
        _check_instantaneous(match["statistic"] or _INSTANTANEOUS_CODE, path)
    if len(matches) > 1:
        raise StormGenError(
            f"{path} has several discharge columns ({matches[0][0]}, {matches[1][0]}); keep one of them."
        )
    cells = table[matches[0][0]]
    # Codes such as Ice, Eqp and *** take the place of a value.
    return table.assign(discharge_cfs=cells.where(cells.str.contains(r"\d", na=False)))


def _check_instantaneous(statistic_code: str, path: PathLike) -> None:
    if statistic_code not in (_INSTANTANEOUS_CODE, "00000"):
        raise StormGenError(
            f"{path} has daily values (statistic {statistic_code}), which hide flood peaks; "
            "download the gauge's instantaneous values."
        )
