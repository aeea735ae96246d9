"""What a basin file takes from the rest of its HEC-HMS project: paired data and the time interval."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.flood.csv_quantities import find_unit
from stormgen.flood.hms.blocks import Block, read_blocks
from stormgen.flood.hms.paired_dss import read_paired_record
from stormgen.flood.tables import RATING_UNITS, parse_rating_columns, read_rating_table

_MAX_STEP_MINUTES = 60
_THOUSANDS_PATTERN = re.compile(r"(?i)^(thou|1000)\s*")


class Project:
    """The files beside a basin file. `files` lists those from which values were taken.

    `paired_data` is a directory of CSV files that are named after the tables, or the only table's CSV file.
    """

    def __init__(self, basin_path: Path, paired_data: Path | None) -> None:
        if paired_data and not paired_data.exists():
            raise StormGenError(t"{Parameter('paired_data')} is {paired_data}, which does not exist.")
        self.directory = basin_path.parent
        self.paired_data = paired_data
        self.files = [basin_path]
        self._table_names: set[str] = set()

    def read_table(self, name: str, x_name: str, y_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return two columns, named by keys of `RATING_UNITS`, in SI units. A CSV file overrides DSS."""
        self._table_names.add(name)
        if csv_path := self._find_csv(name):
            self.files.append(csv_path)
            columns = parse_rating_columns(read_rating_table(csv_path), csv_path, [x_name, y_name], x_name)
            return columns[x_name], columns[y_name]
        try:
            return self._read_dss_table(name, x_name, y_name)
        except StormGenError as error:
            raise StormGenError(
                t"the paired data {name!r} cannot be read ({str(error).rstrip('.')}); save it as "
                t"'{name}.csv' with the columns {x_name} and {y_name}, or their US units, beside the basin "
                t"file or in {Parameter('paired_data')}."
            ) from error

    def _find_csv(self, name: str) -> Path | None:
        if self.paired_data and self.paired_data.is_file():
            if len(self._table_names) > 1:
                raise StormGenError(
                    t"the model has several tables; set {Parameter('paired_data')} to a directory with a CSV "
                    t"file for each."
                )
            return self.paired_data
        # HEC-HMS itself replaces spaces and punctuation with underscores in file names.
        pattern = re.compile("".join(f"[{re.escape(character)}_]" for character in name), re.IGNORECASE)
        directories = filter(None, [self.paired_data, self.directory])
        paths = [path for directory in directories for path in _list_files(directory, ".csv")]
        return next((path for path in paths if pattern.fullmatch(path.stem)), None)

    def _read_dss_table(self, name: str, x_name: str, y_name: str) -> tuple[np.ndarray, np.ndarray]:
        matches = [
            (path, block) for path, block in self._find_blocks(".pdata", "Table") if block.name == name
        ]
        if not matches:
            raise StormGenError("no .pdata file lists it")
        pdata_path, block = matches[0]
        interpolation = block.pop_text("Interpolation", "Linear Interpolation")
        if interpolation != "Linear Interpolation":
            raise StormGenError(f"{interpolation} is not supported")
        stored_path = PureWindowsPath(block.pop_text("DSS File"))
        # An absolute path is usually that of the machine on which the project was saved.
        candidates = [self.directory / stored_path.as_posix(), self.directory / stored_path.name]
        dss_path = next(filter(Path.is_file, candidates), None)
        if dss_path is None:
            raise StormGenError(f"{stored_path.name} is missing")
        record = read_paired_record(dss_path, block.pop_text("Pathname"))
        self.files += [pdata_path, dss_path]
        x, y = map(_convert_column, record.columns, record.units, (x_name, y_name), strict=True)
        return x, y

    def list_time_intervals(self, basin_name: str) -> list[float]:
        """Return the sorted minutes of the basin model's runs, or else of any control specifications."""
        runs = [
            block for _, block in self._find_blocks(".run", "Run") if block.get_value("Basin") == basin_name
        ]
        control_names = {run.get_value("Control") for run in runs}
        controls = [
            item for item in self._find_blocks(".control", "Control") if item[1].get_value("Time Interval")
        ]
        controls = [item for item in controls if item[1].name in control_names] or controls
        self.files += [path for path, _ in controls]
        return sorted({block.pop_number("Time Interval") for _, block in controls})

    def find_step_minutes(self, basin_name: str) -> float | None:
        """Return the shortest of `list_time_intervals`, with a warning unless it is the only one."""
        intervals = self.list_time_intervals(basin_name)
        step_minutes = min(*intervals, _MAX_STEP_MINUTES) if intervals else None
        if intervals != [step_minutes]:
            cause = "has no control specifications beside it, so the routing step is estimated"
            if intervals:
                listed = ", ".join(f"{interval:g}" for interval in intervals)
                cause = f"has time intervals of {listed} minutes, and is routed at {step_minutes:g}"
            message = t"{self.files[0].name} {cause}; set {Parameter('step_minutes')} to that of your run."
            warnings.warn(StormGenWarning(message), stacklevel=2)
        return step_minutes

    def _find_blocks(self, suffix: str, kind: str) -> Iterator[tuple[Path, Block]]:
        for path in _list_files(self.directory, suffix):
            yield from ((path, block) for block in read_blocks(path) if block.kind == kind)


def _list_files(directory: Path, suffix: str) -> list[Path]:
    return sorted(path for path in directory.glob(f"*{suffix}", case_sensitive=False) if path.is_file())


def _convert_column(values: np.ndarray, unit_text: str, column_name: str) -> np.ndarray:
    base_unit_text, thousands_count = _THOUSANDS_PATTERN.subn("", unit_text)
    factor = RATING_UNITS[column_name].get(find_unit(base_unit_text) or "")
    if factor is None:
        raise StormGenError(f"{unit_text!r} is not a unit of {column_name.partition('_')[0]}")
    return values * factor * 1000**thousands_count
