"""The small arrays that are retained for each member and case. Every table is computed from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stormgen.verification.arrays import Arrays, divide_or_nan
from stormgen.verification.bootstrap import Bootstrap
from stormgen.verification.cases import OBSERVED, MatchedCases
from stormgen.verification.ensembles import compute_rank_histogram
from stormgen.verification.storm_metrics import StormAnalyzer


@dataclass(frozen=True)
class SetScores:
    """One set's results: `members` has a row for each member, and `cases` a row for each case.

    Members are in case order. Besides the metrics, `members` holds "case" (the case's index),
    "index_in_case", "index_in_set", and "weight" (normalised within the case). The observed rain is a set
    with one member in each case.
    """

    members: Arrays
    cases: Arrays

    @cached_property
    def member_counts(self) -> np.ndarray:
        """The number of members in each case."""
        return np.bincount(self.members["case"])

    @property
    def _case_start_indices(self) -> np.ndarray:
        return np.flatnonzero(self.members["index_in_case"] == 0)

    def average_by_case(self, values: str | np.ndarray) -> np.ndarray:
        """Return each case's weighted mean of a member array, or of the one so named, ignoring NaN."""
        if isinstance(values, str):
            values = self.members[values]
        trailing_axes = [1] * (values.ndim - 1)
        weights = self.members["weight"].reshape(-1, *trailing_axes) * np.isfinite(values)
        weighted_sums = np.add.reduceat(weights * np.nan_to_num(values), self._case_start_indices)
        return divide_or_nan(weighted_sums, np.add.reduceat(weights, self._case_start_indices))

    def compute_ranks(self, metric: str, observed: SetScores) -> np.ndarray:
        """Return the rank histogram (case, bin) of each case's observed `metric` among its members."""
        split_indices = self._case_start_indices[1:]
        values_by_case = np.split(self.members[metric], split_indices)
        weights_by_case = np.split(self.members["weight"], split_indices)
        histograms = map(
            compute_rank_histogram, values_by_case, observed.members[metric], weights_by_case, strict=True
        )
        return np.array(list(histograms))


@dataclass(frozen=True)
class Scores:
    """Every set's results on the same `cases`, and `notes` for the reader of the report."""

    sets: dict[str, SetScores]
    observed: SetScores
    cases: pd.DataFrame
    matches: list[MatchedCases]
    analyzer: StormAnalyzer
    bootstrap: Bootstrap
    notes: list[str]

    @property
    def primary_name(self) -> str:
        """The name of the set under test, which is the first. The others are baselines."""
        return next(iter(self.sets))

    @property
    def sets_with_observed(self) -> dict[str, SetScores]:
        """The observed rain, followed by `sets`."""
        return {OBSERVED: self.observed} | self.sets
