"""Parse CSV columns that carry a unit in their name, or in a row below the header."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from stormgen.errors import StormGenError
from stormgen.runtime import PathLike, read_csv
from stormgen.runtime.csv_files import DELIMITER_ATTRIBUTE
from stormgen.runtime.number_format import NumberFormat, is_number
from stormgen.runtime.units import KM_PER_MILE, METRES_PER_FOOT, MM_PER_INCH

# Each maps a column-name suffix to the factor that converts to the first unit.
FLOW_UNITS = {"m3s": 1.0, "cms": 1.0, "cfs": METRES_PER_FOOT**3}
DEPTH_UNITS = {"mm": 1.0, "in": MM_PER_INCH}
STAGE_UNITS = {"m": 1.0, "ft": METRES_PER_FOOT}
VOLUME_UNITS = {"m3": 1.0, "ft3": METRES_PER_FOOT**3, "acft": 43_560 * METRES_PER_FOOT**3}
AREA_UNITS = {"km2": 1.0, "mi2": KM_PER_MILE**2}
SURFACE_AREA_UNITS = {"m2": 1.0, "ha": 1e4, "ft2": METRES_PER_FOOT**2, "ac": 43_560 * METRES_PER_FOOT**2}

MAX_MAGNITUDE = 1e15
_MISSING_VALUES = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan"]
# Spellings of each suffix, in lower case and without spaces or punctuation.
_UNIT_PATTERNS = {
    "m3s": r"m3s(ec)?|cms|cumecs?",
    "cfs": r"cfs|ft3s(ec)?",
    "mm": r"mm",
    "in": r"in|inch(es)?",
    "m": r"m|met(re|er)s?",
    "ft": r"ft|feet",
    "m3": r"m3|cum|cubicmet(re|er)s?",
    "ft3": r"ft3|cf|cuft|cubicfeet",
    "acft": r"ac(re)?(ft|feet)|af",
    "km2": r"km2",
    "mi2": r"mi2|sqmi",
    "m2": r"m2|sqm",
    "ha": r"ha|hectares?",
    "ft2": r"ft2|sqft|sf",
    "ac": r"ac|acres?",
}
_DATE_FORMAT_PATTERN = re.compile(r"(?i)\b[ymdhs]{2,}\b|\b(date|time)\b|[^\w+-]|-(?!\d)")


def read_text_table(path: PathLike) -> pd.DataFrame:
    """Read a CSV file as text. "Discharge (m³/s)" is named discharge_m3s, as is "Discharge" above "m³/s"."""
    table = read_csv(path, dtype=str)
    if len(table) and _is_units_row(table.iloc[0]):
        table = _merge_units_row(table)
    table.columns = [_normalize_column_name(name) for name in table.columns]
    if table.empty or table.columns.has_duplicates:
        raise StormGenError(f"{path} has no rows, or has duplicate column names; correct the file.")
    return table


def find_unit(text: str) -> str | None:
    """Return the column-name suffix of the unit that `text` spells, or None."""
    spelling = re.sub(r"[\W_]", "", text.lower().replace("³", "3").replace("²", "2"))
    return next((unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, spelling)), None)


def _normalize_column_name(name: str) -> str:
    quantity_and_unit = re.fullmatch(r"(\w+?)[_,]*[(\[](.+)[)\]]", name) or re.fullmatch(
        r"([^\W_]+),?_(.+)", name
    )
    if quantity_and_unit and (unit := find_unit(quantity_and_unit[2])):
        return f"{quantity_and_unit[1]}_{unit}"
    return re.sub(r"[^\w]|(?<=m3)_(?=s)", "", name.replace("³", "3"))


def _is_units_row(row: pd.Series) -> bool:
    cells = row.dropna()
    has_data = any(is_number(cell) or re.match(r"\d+[-/.:]\d", cell) for cell in cells)
    has_only_placeholders = not any(re.search(r"\w", cell) for cell in cells)
    return has_only_placeholders or (any(map(find_unit, cells)) and not has_data)


def _merge_units_row(table: pd.DataFrame) -> pd.DataFrame:
    """Append the first row's units to the column names. Text below a time column is its time zone."""
    merged = table.iloc[1:].reset_index(drop=True)
    for name, cell in table.iloc[0].dropna().items():
        unit = find_unit(cell)
        column = _normalize_column_name(str(name))
        if re.fullmatch(r"date_?time|time(stamp)?", column):
            if zone := _DATE_FORMAT_PATTERN.sub("", cell):
                merged["time_zone"] = zone
        elif unit is None and find_unit(column.rpartition("_")[2]) and re.search(r"\w", cell):
            # An unknown unit, such as "1000 m3", must not leave the unit of the header in effect.
            merged = merged.rename(columns={name: f"{column}_{cell}"})
        elif unit and not column.endswith(f"_{unit}"):
            merged = merged.rename(columns={name: f"{column}_{unit}"})
    return merged


def parse_quantity(
    table: pd.DataFrame, source: PathLike, quantity: str, units: Mapping[str, float]
) -> np.ndarray:
    """Return the converted values of the one column named QUANTITY_UNIT. Empty cells are NaN.

    `source` names the table in error messages.
    """
    factor_by_column = {f"{quantity}_{unit}": factor for unit, factor in units.items()}
    matching_columns = [column for column in factor_by_column if column in table]
    if len(matching_columns) != 1:
        raise StormGenError(
            f"{source} requires exactly one column named {' or '.join(factor_by_column)}; correct its header."
        )
    (column,) = matching_columns
    cells = table[column].mask(table[column].isin(_MISSING_VALUES))
    normalized_cells = cells
    if not pd.api.types.is_numeric_dtype(cells):
        # Only columns with a unit show the decimal mark, because a label such as 1.2 is not a number.
        quantity_cells = table.filter(regex="_").to_numpy().ravel()
        number_format = NumberFormat.from_cells(quantity_cells, table.attrs.get(DELIMITER_ATTRIBUTE, ","))
        normalized_cells = cells.map(
            {
                cell: number_format.normalize(str(cell), f"{source}: {column}")
                for cell in cells.dropna().unique()
            }
        )
    values = pd.to_numeric(normalized_cells, errors="coerce").to_numpy(float)
    is_invalid = cells.notna() & ~(abs(values) < MAX_MAGNITUDE)
    if is_invalid.any():
        raise StormGenError(
            f"{source}: {column} contains {cells[is_invalid].iloc[0]!r}; "
            "expected a number such as 1250.5, or an empty cell."
        )
    return values * factor_by_column[column]
