"""Identify the kind of result in a file or directory from its content.

Only content that StormGen 0.3.0 also wrote is used, so its results are identified by the same rules.
"""

import csv
import json
import re
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from stormgen.runtime.manifest import MANIFEST_NAME, is_zarr, read_manifest

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
"""The format of the times in every table that StormGen writes."""
_MAX_HEADER_BYTES = 100_000
_MAX_DOCUMENT_BYTES = 50_000_000


class ResultKind(StrEnum):
    """A kind of result. The value is its description in messages."""

    RECORD = "a rainfall record"
    ENSEMBLE = "corrected or downscaled rainfall"
    STORM_SET = "a storm set"
    GENERATOR = "a storm generator"
    CORRECTOR = "a rain corrector"
    DOWNSCALER = "a rain downscaler"
    BASIN_SERIES = "a basin rainfall table"
    HYETOGRAPH = "a design hyetograph"
    RAINFALL_FREQUENCY = "a rainfall frequency table"
    DDF = "a depth-duration-frequency table"
    IDF = "an intensity-duration-frequency table"
    ARTEFACTS = "a table of radar artefacts"
    FLOOD_FREQUENCY = "a flood frequency table"
    ATLAS14 = "an Atlas 14 table"
    GAUGE_BASIN = "a gauge's basin polygon"
    FIGURE = "a figure"
    CATALOG = "a catalog"
    STUDY = "a study"
    STUDY_STEP = "a step of a study"
    DEMO = "a demo"
    FLOODS = "a set of flood results"
    CALIBRATION = "a flood calibration"
    ANALOGS = "an analog analysis"
    EXPORT = "an export"
    NBM_ARCHIVE = "an NBM archive"
    VERIFICATION = "a verification"
    OTHER_DIRECTORY = "another StormGen result"


# The first of these files that a directory's manifest lists gives its kind.
_KIND_BY_FILE_NAME = {
    "step.json": ResultKind.STUDY_STEP,
    "catalog.json": ResultKind.CATALOG,
    "answer.csv": ResultKind.STUDY,
    "storms.gif": ResultKind.DEMO,
    "floods.nc": ResultKind.FLOODS,
    "alternatives.csv": ResultKind.FLOODS,
    "model.toml": ResultKind.CALIBRATION,
    "probabilities.nc": ResultKind.ANALOGS,
    "available.csv": ResultKind.NBM_ARCHIVE,
    "summary.csv": ResultKind.VERIFICATION,
    "storms.csv": ResultKind.EXPORT,
}


class _TableLayout(NamedTuple):
    """The columns that identify a kind of table, and those that it has only with some options."""

    kind: ResultKind
    required_columns: set[str]
    optional_columns: set[str]


_REALIZATION_COLUMNS = {"simulated_mm", "simulated_low_mm", "simulated_high_mm"}
# StormGen 0.3.0 did not write these.
_DDF_COLUMNS = {
    "aep",
    "intensity_mm_h",
    "fixed_interval_factor",
    "duration_adjustment_mm",
    "warming_c",
    "warming_factor",
    "present_depth_mm",
}
_FLOOD_CURVE_COLUMNS = {"peak_without_m3s", "return_period_years", "observed_years", "storms", "season"}
_HYETOGRAPH_COLUMNS = {
    "member",
    "quartile",
    "percent",
    "depth_mm",
    "area_km2",
    "depth_in",
    "area_mi2",
    "step_distribution",
}
_TABLE_LAYOUTS = (
    _TableLayout(ResultKind.ARTEFACTS, {"kind", "time", "depth_mm", "step_count", "restore"}, set()),
    _TableLayout(ResultKind.HYETOGRAPH, {"time", "depth_mm", "area_km2"}, _HYETOGRAPH_COLUMNS),
    _TableLayout(ResultKind.HYETOGRAPH, {"time", "depth_in", "area_mi2"}, _HYETOGRAPH_COLUMNS),
    _TableLayout(ResultKind.BASIN_SERIES, {"time", "depth_mm"}, {"basin", "member"}),
    _TableLayout(
        ResultKind.RAINFALL_FREQUENCY,
        {"return_period_years", "depth_mm", "lower_mm", "upper_mm", "duration_h", "method"},
        {"threshold_mm", "scale_mm", "shape", "exceedances_per_year"} | _REALIZATION_COLUMNS | _DDF_COLUMNS,
    ),
    _TableLayout(ResultKind.DDF, {"duration_h", "area_km2", "series", "T_year_mm"}, {"basin"}),
    _TableLayout(ResultKind.IDF, {"duration_h", "area_km2", "series", "T_year_mm_h"}, {"basin"}),
    _TableLayout(ResultKind.FLOOD_FREQUENCY, {"peak_m3s", "observed_years", "storms"}, _FLOOD_CURVE_COLUMNS),
    _TableLayout(
        ResultKind.FLOOD_FREQUENCY, {"peak_m3s", "exceedance_share"}, {"exceedance_share", "peak_without_m3s"}
    ),
)


def detect_kind(path: Path) -> ResultKind | None:
    """Return the kind of result at `path`, or None if it is not a StormGen result or is unreadable."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if path.is_dir():
            return _detect_directory_kind(path)
        return _DETECTOR_BY_SUFFIX.get(path.suffix.lower(), _detect_table_kind)(path)
    return None


def may_be_table(path: Path) -> bool:
    """Return False if the suffix of `path` is that of another format."""
    return path.suffix.lower() not in _DETECTOR_BY_SUFFIX


def classify_rain(attribute_names: Container[str], *, has_members: bool) -> ResultKind:
    """Return the kind of a rainfall file with these global attributes. Downscaled storms are a storm set."""
    if not has_members:
        return ResultKind.RECORD
    is_enhanced = "corrector" in attribute_names or "downscaler" in attribute_names
    has_storms = "stormgen_provenance" in attribute_names or "wet_threshold_mm" in attribute_names
    return ResultKind.ENSEMBLE if is_enhanced and not has_storms else ResultKind.STORM_SET


def read_columns(path: Path) -> list[str]:
    """Return the cells of the first line of a CSV file, or an empty list if that line is not UTF-8 text.

    The return period in a name such as 100_year_mm is replaced by T, because it depends on an option.
    """
    with path.open("rb") as file:
        first_line = file.readline(_MAX_HEADER_BYTES)
    try:
        names = next(csv.reader([first_line.decode("utf-8-sig")]))
    except UnicodeDecodeError, csv.Error:
        return []
    return [re.sub(r"^[\d.]+_year_", "T_year_", name) for name in names]


def has_foreign_times(path: Path) -> bool:
    """Return True if a basin rainfall table's first rows have times that `basin-rain` does not write.

    A gauge record can have the same columns. `basin-rain` writes evenly spaced ISO 8601 times in UTC.
    """
    with path.open("rb") as file:
        lines = file.read(_MAX_HEADER_BYTES).decode("utf-8", "replace").splitlines()
    if path.stat().st_size > _MAX_HEADER_BYTES:
        lines.pop()  # The last line is incomplete.
    columns = read_columns(path)
    if set(columns) != {"time", "depth_mm"}:
        return False
    rows = [dict(zip(columns, line.split(","), strict=False)) for line in lines[1:] if line]
    try:
        times = [datetime.strptime(row.get("time", ""), TIME_FORMAT) for row in rows]
    except ValueError:
        return True
    return len({later - earlier for earlier, later in pairwise(times)}) > 1


def list_optional_columns(columns: Collection[str]) -> set[str]:
    """Return the columns that a table with `columns` has or lacks depending on its command's options."""
    layout = _match_table_layout(columns)
    return layout.optional_columns if layout else set()


def _match_table_layout(columns: Collection[str]) -> _TableLayout | None:
    return next((layout for layout in _TABLE_LAYOUTS if layout.required_columns.issubset(columns)), None)


def _detect_table_kind(path: Path) -> ResultKind | None:
    columns = read_columns(path)
    if columns and columns[0].startswith("Point precipitation frequency estimates"):
        return ResultKind.ATLAS14
    layout = _match_table_layout(columns)
    return layout.kind if layout else None


def _detect_directory_kind(directory: Path) -> ResultKind | None:
    if is_zarr(directory) and (directory / ".zattrs").is_file():
        attributes = json.loads((directory / ".zattrs").read_bytes())
        if "stormgen_format" in attributes:
            return classify_rain(attributes, has_members=(directory / "member").is_dir())
    if not (directory / MANIFEST_NAME).is_file():
        return None
    # The manifest still identifies a result from which files were deleted.
    file_names = read_manifest(directory)
    kinds = (kind for name, kind in _KIND_BY_FILE_NAME.items() if name in file_names)
    return next(kinds, ResultKind.OTHER_DIRECTORY)


def _detect_netcdf_kind(path: Path) -> ResultKind | None:
    import h5py  # Slow to import.

    with h5py.File(path) as file:
        if "stormgen_format" not in file.attrs:
            return None
        return classify_rain(file.attrs, has_members="member" in file)


def _detect_model_kind(path: Path) -> ResultKind:
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(header_size, _MAX_DOCUMENT_BYTES)))
    return ResultKind(f"a {json.loads(header['__metadata__']['stormgen'])['kind']}")


def _detect_polygon_kind(path: Path) -> ResultKind | None:
    (feature,) = json.loads(_read_document(path))["features"]
    properties = feature["properties"]
    is_gauge_basin = list(properties) == ["site"] and str(properties["site"]).startswith("USGS-")
    return ResultKind.GAUGE_BASIN if is_gauge_basin else None


def _detect_figure_kind(path: Path) -> ResultKind | None:
    """Matplotlib names its website in the metadata of each format. A scan or an edited copy does not."""
    return ResultKind.FIGURE if b"matplotlib.org" in _read_document(path) else None


def _read_document(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_DOCUMENT_BYTES)


_DETECTOR_BY_SUFFIX: dict[str, Callable[[Path], ResultKind | None]] = {
    ".nc": _detect_netcdf_kind,
    ".safetensors": _detect_model_kind,
    ".geojson": _detect_polygon_kind,
    ".png": _detect_figure_kind,
    ".svg": _detect_figure_kind,
    ".pdf": _detect_figure_kind,
    ".gif": _detect_figure_kind,
}
