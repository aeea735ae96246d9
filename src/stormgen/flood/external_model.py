"""Read selected.csv back, and compute a frequency curve from an external model's peaks for its storms."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.extremes.exposure import ALL_YEAR
from stormgen.flood.csv_quantities import FLOW_UNITS, parse_quantity, read_text_table
from stormgen.flood.frequency import compute_resolved_levels, flood_frequency
from stormgen.flood.selection import EXCEEDANCE_FRACTIONS, SELECTION_FORMAT_VERSION
from stormgen.flood.tables import align_to_members
from stormgen.runtime import PathLike, read_csv
from stormgen.runtime.format_version import check_format_version
from stormgen.runtime.units import restore_metric_table
from stormgen.storms.schema import OccurrenceRates, encode_rate_status

_OPTIONAL_COLUMNS = ["rate_per_year", "observed_years"]


def read_selection(selected: pd.DataFrame | PathLike, required_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Return the table of `select_storms`, indexed by `member`, after checking that it is complete.

    Each of `required_columns` must have a number in every row.
    """
    source = _describe_source(selected)
    table = selected.reset_index() if isinstance(selected, pd.DataFrame) else read_csv(selected)
    table = restore_metric_table(table)
    numbers = table.reindex(columns=["member", "weight", "format", *required_columns, *_OPTIONAL_COLUMNS])
    numbers = numbers.astype(str).apply(pd.to_numeric, errors="coerce").astype(float)
    integers = numbers.filter(["member", "source_member", "format"])
    are_integers_valid = ((integers >= 0) & (integers <= 1e9) & (integers % 1 == 0)).all(axis=None)
    for version in numbers["format"].unique():
        if np.isfinite(version):
            check_format_version(source, int(version), SELECTION_FORMAT_VERSION)

    are_weights_valid = numbers["weight"].between(0, 1).all() and abs(numbers["weight"].sum() - 1) <= 1e-3
    is_valid = (
        are_integers_valid
        and are_weights_valid
        and numbers["member"].is_unique
        and numbers.drop(columns=_OPTIONAL_COLUMNS).notna().all(axis=None)
        and not np.isinf(numbers).any(axis=None)
        and not (numbers["rate_per_year"] <= 0).any()
    )
    if not is_valid:
        raise StormGenError(
            f"{source} is not a complete selected.csv; use the unedited file that the storm selection wrote."
        )
    return table.assign(**numbers.astype(dict.fromkeys(integers, int))).set_index("member")


def final_curve(selected: pd.DataFrame | PathLike, peaks: pd.DataFrame | PathLike) -> pd.DataFrame:
    """Compute a flood frequency curve from an external model's peak flows for the selected storms.

    The curve has no confidence limits, because each selected storm represents many parent storms.

    Parameters
    ----------
    selected : pandas.DataFrame or path
        The result of `select_storms`, or its file selected.csv.
    peaks : pandas.DataFrame or path
        A table or CSV file with one row per selected storm: `member`, `peak_m3s` (m³/s) and, optionally,
        `peak_without_m3s`. `peak_cfs` and `peak_without_cfs` (ft³/s) are accepted instead.

    Returns
    -------
    pandas.DataFrame
        The peak flows in m³/s by `return_period_years` or, if the storms have no occurrence rates, by
        `exceedance_share`, the fraction of the total weight that exceeds them.

    Raises
    ------
    StormGenError
        If `selected` is incomplete, or `peaks` does not have exactly one value for each selected storm.

    Examples
    --------
    >>> stormgen.final_curve("floods/selected.csv", "hms_peaks.csv")
    """
    storms = read_selection(selected)
    members = storms.index.to_numpy()
    source = _describe_source(peaks)
    peak_table = peaks if isinstance(peaks, pd.DataFrame) else read_text_table(peaks)
    quantities = ["peak"]
    if any(f"peak_without_{unit}" in peak_table for unit in FLOW_UNITS):
        quantities.append("peak_without")
    peaks_by_column = {}
    for quantity in quantities:
        peaks_m3s = parse_quantity(peak_table, source, quantity, FLOW_UNITS)
        peaks_by_column[f"{quantity}_m3s"] = align_to_members(peak_table, source, peaks_m3s, members)

    if storms["rate_per_year"].isna().any():
        weights = storms["weight"].to_numpy(float)
        curves = {
            column: compute_resolved_levels(peaks_m3s, weights, np.array(EXCEEDANCE_FRACTIONS))
            for column, peaks_m3s in peaks_by_column.items()
        }
        return pd.DataFrame({"exceedance_share": EXCEEDANCE_FRACTIONS, **curves})

    seasons = storms["season"].dropna() if "season" in storms else []
    rates = OccurrenceRates(storms["observed_years"].min(), str(next(iter(seasons), ALL_YEAR)))
    floods = xr.Dataset(
        {column: ("member", peaks_m3s) for column, peaks_m3s in peaks_by_column.items()},
        {"member": members, "rate_per_year": ("member", storms["rate_per_year"].to_numpy(float))},
        encode_rate_status(rates),
    )
    return flood_frequency(floods, bounds=False)


def _describe_source(table: pd.DataFrame | PathLike) -> str:
    return "The table" if isinstance(table, pd.DataFrame) else str(table)
