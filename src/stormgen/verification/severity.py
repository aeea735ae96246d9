"""Severity classes, and whether a storm set has a counterpart for each severe observed storm."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stormgen.storms.descriptors import compute_severity
from stormgen.verification.arrays import divide_or_nan
from stormgen.verification.bootstrap import Estimate
from stormgen.verification.results import Scores, SetScores

TOLERANCE = 1.25
"""Two storms match within this factor. It is the paper's value for its withheld tail, and was not fitted."""
TOLERANCES = (1.05, 1.1, 1.15, 1.2, TOLERANCE, 1.3, 1.4, 1.5, 1.75, 2.0)
SEVERE_PERCENT = 10
RAREST_PERCENTS = (100, 50, 20, SEVERE_PERCENT, 4, 2)
SEVERITY_CLASSES = ("low", "medium", "high", "extreme")
CLASS_PERCENTILES = (50, 80, 95)

# The six properties of Figure S4, each with a floor below which differences are ignored.
PROPERTY_FLOORS = {
    "span_h": 1,
    "peak_mm_h": 0.1,
    "wet_mean_mm_h": 0.1,
    "speed_km_h": 5,
    "wet_fraction": 0.001,
    "depth_mm": 0.005,
}


def _compute_log_properties(set_scores: SetScores) -> np.ndarray:
    """Return the logarithm of each floored property: (member, property)."""
    properties = [np.maximum(set_scores.members[name], floor) for name, floor in PROPERTY_FLOORS.items()]
    return np.log(np.stack(properties, -1))


def select_most_severe(severities: np.ndarray, percent: float) -> np.ndarray:
    """Return a mask of the most severe `percent` of storms. It selects at least one, and all that tie."""
    storm_count = max(round(len(severities) * percent / 100), 1)
    return severities >= np.sort(severities)[-storm_count]


def classify_severity(set_scores: SetScores, observed: SetScores) -> np.ndarray:
    """Return each member's class, by percentiles of the observed cases. A tie goes to the upper class."""
    class_limits = np.percentile(compute_severity(observed.members), CLASS_PERCENTILES)
    class_indices = np.searchsorted(class_limits, compute_severity(set_scores.members), "right")
    return np.array(SEVERITY_CLASSES)[class_indices]


def _iterate_distance_factors(set_scores: SetScores, observed: SetScores) -> Iterator[np.ndarray]:
    """Yield, for each observed case, its distance factor to every member.

    The factor is the exponential of the root mean square log ratio of the properties.
    """
    member_logs = _compute_log_properties(set_scores)
    for case_logs in _compute_log_properties(observed):
        yield np.exp(np.sqrt(np.nanmean((member_logs - case_logs) ** 2, 1)))


def compute_nearest_member_factors(
    set_scores: SetScores, observed: SetScores, max_member_counts: np.ndarray | None = None
) -> np.ndarray:
    """Return each observed case's distance factor to the nearest member of any case.

    `max_member_counts` (case,) restricts the search to that many leading members of each case.
    """
    if max_member_counts is None:
        max_member_counts = set_scores.member_counts
    members = set_scores.members
    is_searched = members["index_in_case"] < max_member_counts[members["case"]]
    return np.array(
        [factors[is_searched].min() for factors in _iterate_distance_factors(set_scores, observed)]
    )


def compute_nearest_observed_factors(set_scores: SetScores, scores: Scores) -> np.ndarray:
    """Return each member's distance factor to the nearest observed case of another cluster; NaN if none."""
    clusters = scores.bootstrap.clusters
    member_clusters = clusters[set_scores.members["case"]]
    nearest = np.full(len(member_clusters), np.nan)
    for cluster, factors in zip(
        clusters, _iterate_distance_factors(set_scores, scores.observed), strict=True
    ):
        nearest = np.fmin(nearest, np.where(member_clusters == cluster, np.nan, factors))
    return nearest


def estimate_severe_mean(scores: Scores, values: np.ndarray, percent: float = SEVERE_PERCENT) -> Estimate:
    """Estimate the mean of `values` (case, ...) over the most severe `percent` of observed cases."""
    is_severe = select_most_severe(compute_severity(scores.observed.members), percent)
    return scores.bootstrap.estimate_mean(np.where(is_severe, values.T, np.nan).T)


def compute_fraction_within_tolerance(set_scores: SetScores, observed: SetScores) -> np.ndarray:
    """Return each case's fraction of members within `TOLERANCE` of both its observed span and peak."""
    observed_logs = _compute_log_properties(observed)[set_scores.members["case"]]
    span_and_peak_errors = abs(_compute_log_properties(set_scores) - observed_logs)[:, :2]
    return set_scores.average_by_case((span_and_peak_errors <= np.log(TOLERANCE) + 1e-9).all(1))


def build_coverage_table(scores: Scores) -> pd.DataFrame:
    """Tabulate the fraction of observed cases with a counterpart in each set, by severity and tolerance."""
    severities = compute_severity(scores.observed.members)
    tables = []
    for name, set_scores in scores.sets.items():
        is_covered = compute_nearest_member_factors(set_scores, scores.observed)[:, None] <= TOLERANCES
        for percent in RAREST_PERCENTS:
            columns = {
                "set": name,
                "members": set_scores.member_counts.sum(),
                "rarest_percent": percent,
                "cases": select_most_severe(severities, percent).sum(),
                "tolerance": TOLERANCES,
                **estimate_severe_mean(scores, is_covered, percent)._asdict(),
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def build_class_table(scores: Scores) -> pd.DataFrame:
    """Tabulate the number and fraction of each set's storms in each class, and their median properties."""
    rows = []
    for name, set_scores in scores.sets_with_observed.items():
        properties = pd.DataFrame({key: set_scores.members[key] for key in PROPERTY_FLOORS})
        classes = classify_severity(set_scores, scores.observed)
        weights = set_scores.members["weight"]
        for severity_class in SEVERITY_CLASSES:
            is_in_class = classes == severity_class
            rows.append(
                {
                    "set": name,
                    "class": severity_class,
                    "storms": is_in_class.sum(),
                    "share": float(divide_or_nan(weights[is_in_class].sum(), weights.sum())),
                    **properties[is_in_class].median().to_dict(),
                }
            )
    return pd.DataFrame(rows)
