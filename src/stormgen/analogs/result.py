"""The result of an analog analysis."""

from dataclasses import dataclass

import pandas as pd
import xarray as xr

from stormgen.analogs.settings import AnalogSettings
from stormgen.runtime.display import Displayable, DisplayParts, plot


@dataclass(frozen=True, repr=False)
class AnalogResult(Displayable):
    """Exceedance probabilities and their scores.

    Attributes
    ----------
    tables
        The tables that docs/results.md lists, by name.
    cells
        The probabilities in each cell of each case.
    settings
        The settings that were used.
    notes
        Sentences that describe the data behind the result, and its limitations.
    """

    tables: dict[str, pd.DataFrame]
    cells: xr.Dataset
    settings: AnalogSettings
    notes: list[str]

    plot = plot

    @property
    def is_scored(self) -> bool:
        """True for the scores of a split, and False for the probabilities of one storm."""
        return "brier" in self.tables

    @property
    def summary_table(self) -> pd.DataFrame:
        """By threshold, each arm's Brier score over all basins, or one storm's probabilities by basin."""
        if self.is_scored:
            table = self.tables["brier"]
            table = table[table["basin"] == table["basin"].iloc[-1]]  # The pooled rows come last.
            value_column = "brier"
        else:
            table = self.tables["probabilities"]
            value_column = "probability"
        table = table[table["mapping"] == table["mapping"].iloc[0]]
        by_threshold = table.pivot_table(value_column, ["basin", "arm"], "threshold_mm", sort=False)
        return by_threshold.rename(columns="{:g} mm".format).rename_axis(columns=None).reset_index()

    @property
    def _title(self) -> str:
        if self.is_scored:
            return "Brier score; lower is better"
        return "Probability that a cell's 24-hour total exceeds each threshold"

    def get_display_parts(self) -> DisplayParts:
        return [self._title, self.summary_table, *self.notes]

    def __str__(self) -> str:
        table_text = self.summary_table.to_string(index=False, na_rep="", float_format="{:.4f}".format)
        return "\n".join([self._title, table_text, *self.notes])
