"""Write CSV that a spreadsheet opens safely, and read CSV as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from stormgen.errors import StormGenError
from stormgen.runtime.atomic_write import PathLike, write_file_atomically
from stormgen.runtime.number_format import NumberFormat, is_number
from stormgen.runtime.result_kinds import TIME_FORMAT

MAX_TABLE_BYTES = 500_000_000
DELIMITER_ATTRIBUTE = "delimiter"
_LEADING_COMMENTS_PATTERN = re.compile(r'\A(?:\s*"?#(?![,;\t]\w)[^\r\n]*)+')
_SAMPLE_LINE_COUNT = 50  # The delimiter and the header are detected within this many lines.
_FORMULA_PATTERN = r"'*[=+\-@\t\r]"


def write_csv(frame: pd.DataFrame, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Write the columns without the index: times as ISO 8601 UTC, and missing values as empty cells.

    Text that a spreadsheet would run as a formula gains a leading apostrophe, which `read_csv` removes.
    `inputs` are files that must not be replaced.
    """
    table = frame.copy()
    for name, column in frame.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            # Formatting is slow, and a long table repeats each time for every member or basin.
            codes, times = pd.factorize(pd.to_datetime(column, utc=True), use_na_sentinel=False)
            table[name] = times.strftime(TIME_FORMAT).to_numpy()[codes]
        elif not pd.api.types.is_numeric_dtype(column):
            table[name] = column.astype(object).map(_escape_formula)
    with write_file_atomically(path, inputs) as temporary_path:
        table.rename(columns=_escape_formula).to_csv(temporary_path, index=False, lineterminator="\n")


def read_text(path: PathLike, save_as: str = "CSV UTF-8") -> str:
    """Read a UTF-8 file, with or without a byte order mark. `save_as` is the format to advise on error."""
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise StormGenError(f"{path} is not UTF-8 text; save it again as {save_as}.") from error


def read_csv(path: PathLike, **options: Any) -> pd.DataFrame:
    """Read a table that a spreadsheet may have saved. `options` are passed to `pandas.read_csv`.

    The delimiter is a comma, a semicolon or a tab, and is recorded in `attrs`. Column names are returned in
    lower case with underscores for spaces. Empty rows, and comments and titles above the header, are dropped.
    Dates stay text. Unless `dtype` is given, columns of numbers are converted by `NumberFormat`.
    """
    check_table_size(path)
    text = _LEADING_COMMENTS_PATTERN.sub("", read_text(path)).lstrip("\r\n")
    delimiter = detect_delimiter(text)
    defaults = {"dtype": str, "keep_default_na": False, "na_values": [""]}
    try:
        table = pd.read_csv(_normalize_rows(parse_csv_rows(text, path)), **defaults | options)
    except ValueError as error:
        raise _create_unreadable_error(path, error) from error
    if "dtype" not in options:
        table = _convert_numeric_columns(table, delimiter, path)
    table.attrs[DELIMITER_ATTRIBUTE] = delimiter
    return table


def check_table_size(path: PathLike) -> None:
    """Refuse a file of over `MAX_TABLE_BYTES`."""
    if Path(path).stat().st_size > MAX_TABLE_BYTES:
        raise StormGenError(f"{path} is over {MAX_TABLE_BYTES // 10**6} MB, the limit for a table; split it.")


def _convert_numeric_columns(table: pd.DataFrame, delimiter: str, source: object) -> pd.DataFrame:
    """Normalize the columns of text that hold only numbers, and let pandas infer every column's type."""
    names = [name for name, cells in table.items() if all(map(is_number, cells.dropna().unique()))]
    number_format = NumberFormat.from_cells(table[names].to_numpy().ravel(), delimiter)
    for name in names:
        cells = table[name].dropna().unique()
        table[name] = table[name].map(
            {cell: number_format.normalize(cell, f"{source}: {name}") for cell in cells}
        )
    return pd.read_csv(io.StringIO(table.to_csv(index=False)), keep_default_na=False, na_values=[""])


def parse_csv_rows(text: str, source: object) -> list[list[str]]:
    """Split CSV text in any supported dialect into rows of cells, and drop the empty rows.

    This is for files that are not a single table. Cells keep their trailing spaces. `source` names the
    file in the error.
    """
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=detect_delimiter(text), skipinitialspace=True)
    try:
        return [row for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise _create_unreadable_error(source, error) from error


def _create_unreadable_error(source: object, cause: Exception) -> StormGenError:
    return StormGenError(f"{source} is not a readable table ({cause}); save it as CSV.")


def detect_delimiter(text: str) -> str:
    """Return the delimiter that occurs in the most lines. A comma loses ties, as it may be a decimal mark."""
    lines = text.splitlines()[:_SAMPLE_LINE_COUNT]
    return max(";\t,", key=lambda delimiter: sum(delimiter in line for line in lines))


def _find_header_index(rows: list[list[str]]) -> int:
    """Return the index of the first row with several non-empty cells that does not only group the next."""
    filled_rows = [[cell for cell in row if cell.strip()] for row in rows[:_SAMPLE_LINE_COUNT]]
    for index, (cells, next_cells) in enumerate(pairwise([*filled_rows, []])):
        is_group_heading = len(next_cells) > len(cells) and all(cell[0].isalpha() for cell in next_cells)
        has_merged_cells = "" in rows[index][1 : len(cells)]
        if len(cells) > 1 and not (is_group_heading and has_merged_cells):
            return index
    return 0


def _normalize_rows(rows: list[list[str]]) -> io.StringIO:
    """Return comma-delimited text that starts at the header and has no trailing empty columns."""
    if not rows:
        raise ValueError("it is empty")
    header_index = _find_header_index(rows)
    header = ["_".join(_unescape_cell(cell).lower().split()) for cell in rows[header_index]]
    column_count = max(index + 1 for index, name in enumerate(header) if name)
    duplicate_names = [name for name in header if name and header.count(name) > 1]
    if duplicate_names:
        raise ValueError(f"two columns are named {duplicate_names[0]}")
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header[:column_count])
    for row in rows[header_index + 1 :]:
        if "".join(row[column_count:]).strip():
            raise ValueError(f"the row that starts {row[0]!r} has more cells than the header")
        writer.writerow(map(_unescape_cell, row[:column_count]))
    buffer.seek(0)
    return buffer


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and re.match(_FORMULA_PATTERN, value):
        return f"'{value}"
    return value


def _unescape_cell(cell: str) -> str:
    if cell.startswith("'") and re.match(_FORMULA_PATTERN, cell[1:]):
        return cell[1:]
    return cell.strip()
