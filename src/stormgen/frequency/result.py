"""The result of a rainfall frequency analysis."""

from dataclasses import dataclass

import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.frequency.ddf import pivot_by_duration
from stormgen.frequency.gaps import AnalysisRecord
from stormgen.frequency.storm_rates import TargetResult
from stormgen.frequency.weighted import WeightedStorms
from stormgen.rainfall import Artefacts, require_hourly
from stormgen.runtime.display import Displayable, DisplayParts, plot

_DISPLAYED_COLUMNS = [
    "duration_h",
    "return_period_years",
    "depth_mm",
    "lower_mm",
    "upper_mm",
    "top_storm_share",
]


@dataclass(frozen=True, repr=False)
class FrequencyResult(Displayable):
    """Depth-duration-frequency curves and the storms behind them. docs/results.md lists the columns.

    Attributes
    ----------
    table
        Depth and 90% confidence limits, by basin, duration and return period.
    storms
        The retained storms, by basin and duration.
    areal, observed
        The areal reduction table and the at-site peaks-over-threshold table; None unless requested.
    weighted
        Each observed storm's depth in every position, by (basin name, duration). An unnamed basin is "".
    artefacts
        The radar artefacts that were treated as missing.
    annual_maxima
        Each year's largest observed depth at the basin, with its plotting position; None unless requested.
    record, basin_results
        The inputs from which scenarios are built. A result pooled over satellite members has no
        `basin_results` and no `weighted`.
    """

    table: pd.DataFrame
    storms: pd.DataFrame
    areal: pd.DataFrame | None
    observed: pd.DataFrame | None
    weighted: dict[tuple[str, int], WeightedStorms]
    record: AnalysisRecord
    basin_results: dict[str, TargetResult]
    artefacts: Artefacts
    annual_maxima: pd.DataFrame | None = None

    plot = plot

    def build_ddf_table(self, *, intensity: bool = False) -> pd.DataFrame:
        """Return the depth-duration-frequency (DDF) table, or the intensity-duration-frequency (IDF) table.

        Parameters
        ----------
        intensity : bool
            Give mean intensities in mm/h instead of depths in mm.

        Returns
        -------
        pandas.DataFrame
            A row for each `duration_h` and any named `basin`, and a column such as `100_year_mm` for each
            return period, followed by `area_km2` and `series`.

        Examples
        --------
        >>> stormgen.rainfall_frequency(rain, "basin.shp", [1, 6, 24]).build_ddf_table()
        """
        return pivot_by_duration(self.table, intensity=intensity)

    def get_display_parts(self) -> DisplayParts:
        first_row = self.table.iloc[0]
        title = (
            f"Basin depth and 90% confidence limits by {first_row['method']}, "
            f"from {first_row['years']:.1f} years ({first_row['season']}; {first_row['series']} series)"
        )
        if first_row["warming_c"]:
            title += f", with {first_row['warming_c']:g} °C of warming"
        columns = ["basin", *_DISPLAYED_COLUMNS] if first_row["basin"] else _DISPLAYED_COLUMNS
        return [title, self.table[columns]]

    def select_basin(self, name: str | None, hours: int | None) -> tuple[TargetResult, int]:
        """Return one basin's result and one of its durations; by default the only basin, and the longest."""
        if not self.basin_results:
            raise StormGenError("Scenarios from several satellite members need `stormgen study`; run that.")
        names = list(self.basin_results)
        if name is None and len(names) == 1:
            name = names[0]
        if name is None or name not in names:
            raise StormGenError(
                t"Scenarios cover one basin, and {name!r} is none of {names[:5]}; give one of those names, "
                t"or open the basin without {Parameter('by')} to use all of it."
            )
        require_hourly(self.record.rain, "A scenario")
        basin_result = self.basin_results[name]
        durations = list(basin_result.weighted)
        if hours is not None and hours not in durations:
            raise StormGenError(f"No storms of {hours} hours were detected; give one of {durations}.")
        return basin_result, hours or max(durations)
