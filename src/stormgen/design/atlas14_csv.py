"""Parsing that NOAA Atlas 14's CSV files share, whether as downloaded or as saved by a spreadsheet."""

import re
from pathlib import Path

import numpy as np

from stormgen.errors import StormGenError
from stormgen.runtime import PathLike
from stormgen.runtime.csv_files import detect_delimiter, parse_csv_rows
from stormgen.runtime.number_format import NumberFormat

MAX_FILE_BYTES = 2_000_000
DOWNLOAD_REMEDY = "download it again from NOAA's Precipitation Frequency Data Server"
_MAX_MAGNITUDE = 1e9
_MILLENNIUM_HEADING_PATTERN = re.compile(r"(?m)^(.*by duration for.*\D)1[,. ]000\b")


def read_rows(path: PathLike) -> list[list[str]]:
    """Return the non-empty rows of the file, with cells stripped, in lower case and with decimal points."""
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise StormGenError(
            f"{path} is over {MAX_FILE_BYTES // 10**6} MB, the limit for a table of depths; check the path."
        )
    # NOAA's downloads can contain a degree sign that is not UTF-8. Everything that we parse is ASCII.
    text = Path(path).read_text("utf-8-sig", errors="replace").lower().replace("\xa0", " ")
    # A spreadsheet may write the last return period with a thousands separator, whatever other cells show.
    text = _MILLENNIUM_HEADING_PATTERN.sub(r"\g<1>1000", text)
    rows = [[cell.strip() for cell in row] for row in parse_csv_rows(text, path)]
    number_format = NumberFormat.from_cells(
        (cell.rstrip("% ") for row in rows for cell in row), detect_delimiter(text)
    )

    def normalize_cell(cell: str) -> str:
        number = cell.rstrip("% ")
        return number_format.normalize(number, path) + cell[len(number) :]

    return [list(map(normalize_cell, row)) for row in rows]


def join_rows(rows: list[list[str]]) -> str:
    """Return all cells as one line of text, in which to search for headings."""
    return " ".join(" ".join(row) for row in rows)


def parse_row_numbers(path: PathLike, label: str, cells: list[str], expected_count: int) -> np.ndarray:
    """Parse the `cells` of the row named `label`. A cell may have a percent sign."""
    try:
        values = np.array([float(cell.rstrip("%")) for cell in cells])
    except ValueError:
        values = np.array([np.nan])
    if len(values) != expected_count or not (abs(values) < _MAX_MAGNITUDE).all():
        raise StormGenError(
            f"{path}: the row '{label}' does not hold {expected_count} numbers; {DOWNLOAD_REMEDY}."
        )
    return values
