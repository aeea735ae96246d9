"""The performance of a study's alternatives in one storm set, and the provenance of those storms."""

from dataclasses import dataclass
from enum import StrEnum

import pandas as pd

RARITY_FACTOR = 10
"""A depth is flagged if its return period exceeds the study's target by this factor."""


class PeakStatistic(StrEnum):
    """The peak flow that represents a storm set."""

    RETURN_LEVEL = "return level"
    """The storms have occurrence rates, so it is the peak of the target return period."""
    MEDIAN = "median"
    """The storms are an ensemble with no rates."""
    LARGEST = "largest"
    """The set is one storm, or the floods of a short record."""


@dataclass(frozen=True)
class StormSetSummary:
    """The result of `summary.NAME`.

    Attributes
    ----------
    origin, source, model, scaling
        The set's `Provenance`.
    statistic
        A value of `PeakStatistic`.
    period
        The start and end of a record, or "" for separate storms.
    flood_step_names
        The step that routed the set through each alternative.
    alternatives
        A row per alternative. `peak_m3s` and `peak_without_m3s` are the `statistic`. `lower_m3s` and
        `upper_m3s` are the 90% confidence limits of a return level, or the 10th and 90th percentiles around a
        median. `sampling_error` is the relative Monte Carlo standard error of `peak_m3s`. Each criterion has
        the `_count` of storms that fail it and, with rates, the `_aep` of failure.
    ponds
        A row per alternative and pond, with its extremes over all storms.
    durations
        A row per duration, with the median and the largest basin depth and their return periods.
    examples
        The storms that the figures show.
    """

    name: str
    origin: str
    source: str
    model: str
    scaling: str
    statistic: str
    season: str
    storm_count: int
    parent_count: int
    period: str
    step_minutes: float
    depth_range_mm: list[float]
    scale_factor_range: list[float]
    flood_step_names: list[str]
    alternatives: pd.DataFrame
    ponds: pd.DataFrame
    durations: pd.DataFrame
    examples: pd.DataFrame

    @property
    def has_rates(self) -> bool:
        return self.statistic == PeakStatistic.RETURN_LEVEL

    @property
    def is_ensemble(self) -> bool:
        return self.statistic == PeakStatistic.MEDIAN

    @property
    def origin_label(self) -> str:
        """The origin in a few words, such as "transposed, scaled"."""
        origin = {"unknown": "unknown origin", "continuation": "generated"}.get(self.origin, self.origin)
        is_scaled = self.scaling.startswith("scaled") or self.scale_factor_range != [1, 1]
        return f"{origin}, scaled" if is_scaled else origin

    def describe_provenance(self) -> str:
        """Return the origin, source, generator and scaling as one phrase."""
        text = self.origin_label.removesuffix(", scaled")
        if self.model:
            text += f" by the model “{self.model}”"
        if self.source and self.source != "unknown":
            text += f" {'by' if self.origin == 'observed' else 'from'} {self.source}"
        return f"{text}, {self.scaling}" if self.scaling else text
