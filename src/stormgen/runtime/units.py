"""Metric and US customary units. A column's unit is the suffix of its name, as in `peak_m3s`."""

from typing import NamedTuple

import pandas as pd

from stormgen.errors import Parameter, StormGenError

MM_PER_INCH = 25.4
METRES_PER_FOOT = 0.3048
KM_PER_MILE = 5.28 * METRES_PER_FOOT
OUTPUT_UNITS = ("mm", "in")
"""The values of `output_units`. The depth unit names the system: metric, or US customary."""


class UsUnit(NamedTuple):
    """The column suffix of a US customary unit, and the number of metric units that equal one of it."""

    suffix: str
    metric_per_unit: float


US_UNIT_BY_METRIC_SUFFIX = {
    "mm": UsUnit("in", MM_PER_INCH),
    "mm_h": UsUnit("in_h", MM_PER_INCH),
    "m": UsUnit("ft", METRES_PER_FOOT),
    "km": UsUnit("mi", KM_PER_MILE),
    "km_h": UsUnit("mph", KM_PER_MILE),
    "km2": UsUnit("mi2", KM_PER_MILE**2),
    "m3": UsUnit("acft", 43_560 * METRES_PER_FOOT**3),
    "m3s": UsUnit("cfs", METRES_PER_FOOT**3),
}


def parse_output_units(output_units: str) -> str:
    """Return `output_units` in lower case, or raise StormGenError if it is not one of `OUTPUT_UNITS`."""
    units = str(output_units).lower()
    if units not in OUTPUT_UNITS:
        raise StormGenError(
            t"{Parameter('output_units')} is {output_units}; expected mm (metric) or in (US customary)."
        )
    return units


def convert_column_name(name: str, output_units: str) -> tuple[str, float]:
    """Return the name of a metric column in `output_units`, and the divisor that converts its values."""
    if parse_output_units(output_units) == "in":
        for metric_suffix, unit in US_UNIT_BY_METRIC_SUFFIX.items():
            if name.endswith(f"_{metric_suffix}"):
                return name.removesuffix(metric_suffix) + unit.suffix, unit.metric_per_unit
    return name, 1.0


def convert_table(table: pd.DataFrame, output_units: str) -> pd.DataFrame:
    """Return a metric `table` in `output_units`. Each column with a unit suffix is converted and renamed."""
    table = table.copy()
    for name in table.columns:
        converted_name, divisor = convert_column_name(str(name), output_units)
        if converted_name != str(name):
            table[name] = table[name].astype(float) / divisor
            table = table.rename(columns={name: converted_name})
    return table


def restore_metric_table(table: pd.DataFrame) -> pd.DataFrame:
    """Invert `convert_table`. A column that is not numeric, or whose metric name is present, is unchanged."""
    table = table.copy()
    for name in table.select_dtypes("number").columns:
        for metric_suffix, unit in US_UNIT_BY_METRIC_SUFFIX.items():
            metric_name = str(name).removesuffix(unit.suffix) + metric_suffix
            if str(name).endswith(f"_{unit.suffix}") and metric_name not in table:
                table[name] = table[name] * unit.metric_per_unit
                table = table.rename(columns={name: metric_name})
    return table
