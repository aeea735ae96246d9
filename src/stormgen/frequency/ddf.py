"""Depth- and intensity-duration-frequency (DDF and IDF) tables, and observed annual maxima."""

import numpy as np
import pandas as pd

from stormgen.extremes.rates import compute_exceedance_probabilities
from stormgen.frequency.storm_rates import TargetResult

_COMPLETE_YEAR_FRACTION = 0.9


def enforce_duration_consistency(table: pd.DataFrame) -> pd.DataFrame:
    """Raise depths and their limits until no longer duration has a smaller depth or a greater intensity.

    Each duration has its own storms and its own fitted tail, so the estimates can cross. The amount added to
    each depth is `duration_adjustment_mm`.
    """
    table = table.reset_index(drop=True)
    ascending = table.sort_values("duration_h", kind="stable")
    keys = [ascending["basin"], ascending["return_period_years"]]
    durations_h = ascending["duration_h"]
    adjusted = {}
    for column in ("depth_mm", "lower_mm", "upper_mm"):
        depths_mm = ascending[column].groupby(keys).cummax()
        intensities_mm_h = depths_mm / durations_h
        min_intensities_mm_h = intensities_mm_h[::-1].groupby(keys).cummax()[::-1]
        adjusted[column] = depths_mm.mask(
            min_intensities_mm_h > intensities_mm_h, min_intensities_mm_h * durations_h
        )
    return table.assign(**adjusted, duration_adjustment_mm=adjusted["depth_mm"] - table["depth_mm"])


def add_derived_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Set the columns `aep`, `intensity_mm_h` and `present_depth_mm`, from the others."""
    frequencies = 1 / table["return_period_years"]
    return table.assign(
        aep=frequencies.where(table["series"] == "annual", compute_exceedance_probabilities(frequencies)),
        intensity_mm_h=table["depth_mm"] / table["duration_h"],
        present_depth_mm=table["depth_mm"] / table["warming_factor"],
    )


def pivot_by_duration(table: pd.DataFrame, *, intensity: bool) -> pd.DataFrame:
    """Return a row for each basin and duration, with a depth or intensity column for each return period."""
    column, unit = ("intensity_mm_h", "mm_h") if intensity else ("depth_mm", "mm")
    keys = ["basin", "duration_h"]
    values = table.drop_duplicates([*keys, "return_period_years"]).pivot(
        index=keys, columns="return_period_years", values=column
    )
    values = values.reindex(pd.MultiIndex.from_frame(table[keys].drop_duplicates()))
    values.columns = pd.Index([f"{years:.10g}_year_{unit}" for years in values.columns])
    # `area_km2` marks the depths as basin means, which a design storm must not reduce for area again.
    wide_table = values.reset_index().merge(table[[*keys, "area_km2", "series"]].drop_duplicates(keys))
    return wide_table if (table["basin"] != "").any() else wide_table.drop(columns="basin")


def build_annual_maxima(result: TargetResult) -> pd.DataFrame:
    """Return each complete year's largest depth at the basin, with its Weibull plotting position.

    `result` is that of an at-site target. Depths have the fixed-interval correction, and no warming. A year
    without a retained storm has no row, and ranks below all others.
    """
    tables = []
    for duration, storms in result.weighted.items():
        year_indices, year_lengths = storms.events.get_year_assignment()
        is_complete = year_lengths >= _COMPLETE_YEAR_FRACTION
        observed = pd.DataFrame(
            {
                "basin": result.name,
                "duration_h": duration,
                "storm": storms.parent,
                "depth_mm": storms.depth_mm[:, 0] / result.target.settings.warming_factor,
            }
        )
        # Storms are in descending order of depth.
        is_year_maximum = ~pd.Series(year_indices).duplicated().to_numpy()
        maxima = observed[is_year_maximum & is_complete[year_indices]]
        probabilities = np.arange(1, len(maxima) + 1) / (is_complete.sum() + 1)
        is_partial = result.target.settings.series == "partial"
        frequencies = -np.log1p(-probabilities) if is_partial else probabilities
        tables.append(maxima.assign(aep=probabilities, return_period_years=1 / frequencies))
    return pd.concat(tables, ignore_index=True)
