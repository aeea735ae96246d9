"""Exceedance probabilities for rain from the National Blend of Models (NBM): its QMD files, in GRIB2."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Grid
from stormgen.rainfall.decoding.file_segment import attribute_errors_to
from stormgen.rainfall.record import format_time, parse_time
from stormgen.readers.grib_messages import TOTAL_PRECIPITATION, GribMessage, read_messages
from stormgen.runtime import PathLike, read_csv

MAX_DELAY_H = 48
_PROBABILITY_TEMPLATE = 9
_PROBABILITY_TYPE_OCTET = 37
# Probability type (1: above the upper limit; 3: above the lower limit) -> the octet of that limit.
_THRESHOLD_OCTET_BY_PROBABILITY_TYPE = {1: 43, 3: 38}
_PACKING_TOLERANCE_PERCENT = 0.5
_GRIB2_EXTENSIONS = (".grib2", ".grb2")


@dataclass(frozen=True)
class NbmArchive:
    """An index of NBM fields, as returned by `open_nbm`.

    `messages` has a row for each field, with its forecast `cycle`, the `start` and `end` of its window, its
    `threshold_mm`, and the time at which it became `available`. `notes` says where those times came from.
    """

    grid: Grid
    messages: pd.DataFrame = field(repr=False)
    files: tuple[Path, ...] = field(repr=False)
    notes: tuple[str, ...]

    def read_probabilities(
        self, selected_messages: pd.DataFrame, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return probabilities (message, cell) from 0 to 1, at these cells of `grid`. NaN is missing."""
        return np.array(
            [read_probabilities(message, rows, columns) for message in selected_messages["message"]]
        )


def get_threshold(message: GribMessage) -> float | None:
    """Return the threshold of an exceedance probability, in the parameter's units; None for other fields."""
    if message.template != _PROBABILITY_TEMPLATE:
        return None
    section = message.sections[4]
    octet = _THRESHOLD_OCTET_BY_PROBABILITY_TYPE.get(section.read_unsigned(_PROBABILITY_TYPE_OCTET))
    return None if octet is None else section.read_scaled(octet)


def read_probabilities(message: GribMessage, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a field's percentages as probabilities, at cells whose `rows` count from the south."""
    rows_from_north = message.layout.grid.shape[0] - 1 - rows
    top = rows_from_north.min()
    left = columns.min()
    with attribute_errors_to(message.path):
        window = message.read_values(slice(top, rows_from_north.max() + 1), slice(left, columns.max() + 1))
        percent = window[rows_from_north - top, columns - left].astype(float)
        if ((percent < -_PACKING_TOLERANCE_PERCENT) | (percent > 100 + _PACKING_TOLERANCE_PERCENT)).any():
            raise StormGenError("it contains probabilities outside 0 to 100%; download it again.")
    return percent.clip(0, 100) / 100


def open_nbm(
    sources: PathLike | Iterable[PathLike], *, available: PathLike | None = None, delay_h: float | None = None
) -> NbmArchive:
    """Index the exceedance probabilities for rain in NBM's QMD files, without decoding them.

    Each field needs the time at which it was published, so that a storm is compared only with a forecast
    that existed then. By default this is the file's modification time, which must be within 48 hours after
    its cycle.

    Parameters
    ----------
    sources : str, path-like, or an iterable of them
        GRIB2 files, directories or glob patterns, all on one grid.
    available : str or path-like, optional
        A CSV with the columns `file` and `available` (ISO 8601, UTC), as `fetch("nbm", ...)` writes.
    delay_h : float, optional
        Instead of `available`, assume that every file was published this many hours after its cycle, from
        0 to 48.

    Returns
    -------
    NbmArchive
        The index, for the `nbm` parameter of `find_analogs`. Its table `messages` has the `cycle`, `start`,
        `end`, `threshold_mm` and `available` time of each field.

    Raises
    ------
    StormGenError
        If no file has exceedance probabilities for rain, the grids differ, or a publication time is
        missing or implausible.

    Examples
    --------
    >>> nbm = stormgen.open_nbm("nbm", available="nbm/available.csv")
    >>> nbm.messages[["cycle", "start", "threshold_mm"]]
    """
    if available is not None and delay_h is not None:
        raise StormGenError(t"Give {Parameter('available')} or {Parameter('delay_h')}, not both.")
    if delay_h is not None and not 0 <= delay_h <= MAX_DELAY_H:
        raise StormGenError(t"{Parameter('delay_h')} is {delay_h:g}; expected 0 to {MAX_DELAY_H}.")
    source_list = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    paths = list(dict.fromkeys(path.absolute() for source in source_list for path in _find_files(source)))
    rows = [row for path in paths for row in _index_file(path)]
    if not rows:
        raise StormGenError(
            f"{', '.join(map(str, source_list))}: no field is an exceedance probability for rain; "
            "give NBM's qmd files."
        )
    table = pd.DataFrame(rows, columns=["file", "message", "grid", "cycle", "start", "end", "threshold_mm"])
    grids = table.pop("grid")
    for path, grid in zip(table["file"], grids, strict=True):
        if grid != grids[0]:
            raise StormGenError(f"{path} is on another grid than {table['file'][0]}; give files of one grid.")

    if delay_h is not None:
        table["available"] = table["cycle"] + pd.Timedelta(hours=delay_h)
        note = (
            f"NBM is assumed to arrive {delay_h:g} hours after its cycle; the archive's times were not used."
        )
    elif available is not None:
        table["available"] = table["file"].map(_read_publication_times(available, set(table["file"])))
        note = f"NBM's publication times are from {available}."
        paths.append(Path(available))
    else:
        table["available"] = pd.to_datetime([path.stat().st_mtime_ns for path in table["file"]])
        note = "NBM's publication times are the times at which its files were last modified."
    # The archive's own time may be late, after an outage. A late modification time indicates a copy.
    _check_delays(table, max_delay_h=MAX_DELAY_H if available is None else np.inf)
    return NbmArchive(grids[0], table, tuple(paths), (note,))


def _check_delays(table: pd.DataFrame, max_delay_h: float) -> None:
    delays_h = (table["available"] - table["cycle"]) / pd.Timedelta(hours=1)
    implausible_rows = table[~delays_h.between(0, max_delay_h)]
    if implausible_rows.empty:
        return
    row = implausible_rows.iloc[0]
    raise StormGenError(
        t"{row['file']} is dated {format_time(row['available'])}, which is not when its "
        t"{format_time(row['cycle'])} cycle was published; give {Parameter('available')}, the archive's "
        t"times, or assume a delay with {Parameter('delay_h')}."
    )


def _find_files(source: PathLike) -> list[Path]:
    source_path = Path(source).expanduser()
    if source_path.is_file():
        return [source_path]
    if source_path.is_dir():
        matches = [source_path]
    else:
        matches = list(map(Path, glob.glob(str(source_path), recursive=True)))  # noqa: PTH207
    candidates: list[Path] = []
    for match in matches:
        candidates += match.rglob("*") if match.is_dir() else [match]
    paths = sorted(path for path in candidates if path.suffix.lower() in _GRIB2_EXTENSIONS)
    if not paths:
        raise StormGenError(f"{source_path}: no .grib2 files were found; check the path.")
    return paths


def _index_file(path: Path) -> list[tuple]:
    """Return (file, message, grid, cycle, start, end, threshold_mm) for each probability of rain."""
    rows = []
    with attribute_errors_to(path):
        for message in read_messages(path):
            if message.parameter != TOTAL_PRECIPITATION:
                continue
            threshold_mm = get_threshold(message)
            if threshold_mm is not None and message.window:
                grid = message.layout.grid
                rows.append((path, message, grid, message.reference_time, *message.window, threshold_mm))
    return rows


def _read_publication_times(csv_path: PathLike, paths: set[Path]) -> dict[Path, np.datetime64]:
    """Return each file's time, from the row that names the longest suffix of its path."""
    table = read_csv(csv_path, dtype=str).reindex(columns=["file", "available"])
    if table.isna().any(axis=None) or table["file"].duplicated().any():
        raise StormGenError(
            f"{csv_path} needs columns file and available, with each file once and times such as "
            "2024-05-17T19:04; correct it."
        )
    time_by_suffix = {
        Path(name.replace("\\", "/")).parts: parse_time(time, str(csv_path)) for name, time in table.values
    }
    time_by_path = {}
    used_suffixes = set()
    for path in sorted(paths):
        suffixes = (path.parts[index:] for index in range(len(path.parts)))
        suffix = next((suffix for suffix in suffixes if suffix in time_by_suffix), None)
        # Every day's files have the same names, so a row must not serve two of them.
        if suffix is None or suffix in used_suffixes:
            raise StormGenError(f"{csv_path} has no row for {path} alone; name it with its directories.")
        used_suffixes.add(suffix)
        time_by_path[path] = time_by_suffix[suffix]
    return time_by_path
