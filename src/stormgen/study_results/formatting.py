"""Format numbers for a study's report: three significant figures, in metric or US customary units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from stormgen.runtime.units import US_UNIT_BY_METRIC_SUFFIX

MISSING_VALUE = "–"


class _Unit(NamedTuple):
    metric_label: str
    us_label: str


# Keyed by the suffix of a column name.
_UNITS = {
    "mm": _Unit("mm", "inches"),
    "mm_h": _Unit("mm/h", "in/h"),
    "m": _Unit("m", "ft"),
    "km": _Unit("km", "mi"),
    "km2": _Unit("km²", "mi²"),
    "m3": _Unit("m³", "acre-ft"),
    "m3s": _Unit("m³/s", "cfs"),
}


def format_number(value: Any) -> str:
    """Return three significant figures, with no exponent and at most three decimal places."""
    if pd.isna(value) or not math.isfinite(value):
        return MISSING_VALUE
    if abs(value) < 5e-4:
        return "0"
    rounded = float(f"{value:.3g}")
    exponent = math.floor(math.log10(abs(rounded)))
    decimal_count = min(3, max(0, 2 - exponent))
    return f"{rounded:,.{decimal_count}f}"


def format_percent(fraction: float, sign: str = "") -> str:
    """Return a whole percentage. `sign` is the sign option of a format specification."""
    if pd.isna(fraction) or math.isinf(fraction):
        return MISSING_VALUE
    if abs(fraction) <= 0.005:
        return "0%"
    return f"{fraction:{sign}.0%}".replace("-", "−")


def format_pattern_name(pattern: str) -> str:
    """Return a design storm's `pattern` as engineers write it, such as "NRCS Type III"."""
    return f"NRCS Type {pattern.removeprefix('nrcs-').upper()}" if pattern.startswith("nrcs-") else pattern


def join_words(items: Sequence[str], conjunction: str = "and") -> str:
    """Return "a", "a and b" or "a, b and c"."""
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)


def format_timestamp(time: Any) -> str:
    return f"{pd.Timestamp(time):%Y-%m-%d %H:%M}"


def format_date(time: Any) -> str:
    return f"{pd.Timestamp(time):%Y-%m-%d}"


def get_limit_columns(column: str) -> tuple[str, str]:
    """Return the columns of the confidence limits: "depth_mm" has "lower_mm" and "upper_mm"."""
    suffix = column.partition("_")[2]
    return f"lower_{suffix}", f"upper_{suffix}"


def get_column_unit(column: str) -> str:
    return column.rpartition("_")[2]


@dataclass(frozen=True)
class ReportUnits:
    """The report's unit system. Each method takes metric values, and `unit` as a column-name suffix."""

    is_us_customary: bool

    def get_label(self, unit: str) -> str:
        return _UNITS[unit].us_label if self.is_us_customary else _UNITS[unit].metric_label

    def convert(self, values: Any, unit: str) -> Any:
        return values / US_UNIT_BY_METRIC_SUFFIX[unit].metric_per_unit if self.is_us_customary else values

    def format_number_and_label(self, value: float, unit: str) -> tuple[str, str]:
        """Return the number and its unit separately. Large volumes are given in millions."""
        converted = self.convert(value, unit)
        if unit == "m3" and converted >= 1e6:
            return format_number(converted / 1e6), f"million\xa0{self.get_label(unit)}"
        return format_number(converted), self.get_label(unit)

    def format_quantity(self, value: float, unit: str) -> str:
        return "\xa0".join(self.format_number_and_label(value, unit))

    def format_column(self, values: pd.Series, unit: str) -> list[str]:
        return [format_number(value) for value in self.convert(values, unit)]

    def format_interval(self, lower: float, upper: float, unit: str) -> str:
        return f"{format_number(self.convert(lower, unit))} to {format_number(self.convert(upper, unit))}"

    def format_column_with_limits(self, table: pd.DataFrame, column: str, unit: str) -> list[str]:
        """Return cells such as "212 (170 to 260)", from `column` and its confidence limits."""
        rows = table.reindex(columns=[column, *get_limit_columns(column)]).to_numpy(float)
        cells = []
        for value, lower, upper in rows:
            cell = format_number(self.convert(value, unit))
            if not pd.isna(upper):
                cell += f" ({self.format_interval(lower, upper, unit)})"
            cells.append(cell)
        return cells
