"""The headline measures of every storm set, with their confidence intervals."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stormgen.verification.arrays import divide_or_nan
from stormgen.verification.bootstrap import Estimate
from stormgen.verification.flood_storm_measures import FLOOD_STORM_MEASURES
from stormgen.verification.results import Scores, SetScores
from stormgen.verification.severity import (
    TOLERANCE,
    compute_fraction_within_tolerance,
    compute_nearest_member_factors,
    estimate_severe_mean,
)

NOWCAST_HOURS = 3
ACCUMULATION_HOURS = 24
# With fewer members, even an ensemble that always misses has over half its rank weight inside the band.
MIN_MEMBERS_FOR_BAND = 4
# Limits for geometric means: the ratios of almost dry cases are arbitrary, and 0 has no logarithm.
MIN_FLOOD_CELL_TOTAL_MM = 10
MIN_FLOOD_RATIO = 0.01

# Each measure is the mean of this member metric divided by its observed mean.
METRIC_BY_RATIO = {
    "depth_ratio": "depth_mm",
    "span_ratio": "span_h",
    "active_ratio": "active_h",
    "first_storm_ratio": "first_storm_end_h",
    "peak_ratio": "peak_mm_h",
    "cell_total_ratio": "cell_total_mm",
    "wet_area_ratio": "wet_area",
    "power_2_4_ratio": "power_2_4",
    "power_8_16_ratio": "power_8_16",
}

type _Measures = Iterator[tuple[str, Estimate]]


def build_summary_table(scores: Scores) -> pd.DataFrame:
    """Return the columns set, measure, estimate, lower and upper.

    Comparisons with the baselines are rows of the set under test.
    """
    rows = []
    for name, set_scores in scores.sets.items():
        measures = [
            *_estimate_realism(set_scores, scores),
            *_estimate_skill(set_scores, scores),
            *_estimate_flood_storm_measures(set_scores, scores),
        ]
        if name == scores.primary_name:
            measures.extend(_compare_with_baselines(scores))
        rows += [(name, measure, *map(float, estimate)) for measure, estimate in measures]
    return pd.DataFrame(rows, columns=["set", "measure", *Estimate._fields])


def _estimate_realism(set_scores: SetScores, scores: Scores) -> _Measures:
    bootstrap = scores.bootstrap
    observed = scores.observed

    def estimate_metric_ratio(metric: str) -> Estimate:
        return bootstrap.estimate_ratio(set_scores.average_by_case(metric), observed.average_by_case(metric))

    def estimate_pooled_ratio(metric: str, term_index: int | list[int]) -> Estimate:
        """`term_index` selects a numerator and a denominator from each case's `metric`."""
        terms = set_scores.average_by_case(metric)[:, term_index]
        observed_terms = observed.average_by_case(metric)[:, term_index]
        return bootstrap.estimate_statistic(_divide_quotients, *terms.T, *observed_terms.T)

    for measure, metric in METRIC_BY_RATIO.items():
        yield measure, estimate_metric_ratio(metric)
    yield "correlation_ratio", estimate_pooled_ratio("lagged", 0)  # A lag of one hour.
    yield "speed_ratio", estimate_pooled_ratio("motion", [1, 0])  # The sum of speeds, and the hour count.
    if "training_distance" in set_scores.members:
        yield "novelty_ratio", estimate_metric_ratio("training_distance")


def _divide_quotients(
    numerator: np.ndarray,
    denominator: np.ndarray,
    observed_numerator: np.ndarray,
    observed_denominator: np.ndarray,
) -> np.ndarray:
    observed_quotient = divide_or_nan(observed_numerator, observed_denominator)
    return divide_or_nan(divide_or_nan(numerator, denominator), observed_quotient)


def _estimate_skill(set_scores: SetScores, scores: Scores) -> _Measures:
    bootstrap = scores.bootstrap
    observed = scores.observed
    fraction_in_band = set_scores.compute_ranks("depth_mm", observed)[:, 1:-1].sum(1)
    has_enough_members = set_scores.member_counts >= MIN_MEMBERS_FOR_BAND
    yield "depth_in_band", bootstrap.estimate_mean(np.where(has_enough_members, fraction_in_band, np.nan))

    for measure, crps in _select_fair_crps(set_scores).items():
        yield measure, bootstrap.estimate_ratio(np.nansum(crps, 1), np.isfinite(crps).sum(1))

    is_covered = compute_nearest_member_factors(set_scores, observed) <= TOLERANCE
    yield "severe_coverage", estimate_severe_mean(scores, is_covered)
    yield "within_factor", bootstrap.estimate_mean(compute_fraction_within_tolerance(set_scores, observed))

    if np.isfinite(observed.members["basin_mm"]).any():
        for measure, hours in (("basin_rank_24h", ACCUMULATION_HOURS), ("basin_rank_all", None)):
            yield measure, bootstrap.estimate_mean(_compute_basin_ranks(set_scores, observed, hours))


def _estimate_flood_storm_measures(set_scores: SetScores, scores: Scores) -> _Measures:
    """Yield each measure's geometric mean over the cases with a cell total of `MIN_FLOOD_CELL_TOTAL_MM`."""
    is_included = scores.observed.members["cell_total_mm"] >= MIN_FLOOD_CELL_TOTAL_MM
    log_ratios = np.log(np.maximum(set_scores.cases["flood_storm_measures"], MIN_FLOOD_RATIO))
    for measure, values in zip(FLOOD_STORM_MEASURES, log_ratios.T, strict=True):
        included_values = np.where(is_included, values, np.nan)
        yield f"flood_{measure}", scores.bootstrap.estimate_statistic(np.exp, included_values)


def _compute_basin_ranks(set_scores: SetScores, observed: SetScores, hours: int | None) -> np.ndarray:
    """Return each case's fraction of members with less basin rain than observed. A tie counts as half."""
    observed_mm = observed.members["basin_mm"][set_scores.members["case"], :hours]
    member_mm = set_scores.members["basin_mm"][:, :hours]
    is_valid = np.logical_and.accumulate(np.isfinite(observed_mm), 1)
    excess_mm = np.where(is_valid, observed_mm - member_mm, 0).sum(1)
    return set_scores.average_by_case(np.where(is_valid.any(1), (np.sign(excess_mm) + 1) / 2, np.nan))


def _select_fair_crps(set_scores: SetScores) -> dict[str, np.ndarray]:
    """Return the fair CRPS (case, hour) of the hours that each CRPS measure covers."""
    fair_crps = set_scores.cases["crps"][..., 1]
    return {"crps_3h": fair_crps[:, :NOWCAST_HOURS], "crps_all": fair_crps}


def _compare_with_baselines(scores: Scores) -> _Measures:
    (_, primary), *baselines = scores.sets.items()
    for name, baseline in baselines:
        baseline_crps = _select_fair_crps(baseline)
        for measure, crps in _select_fair_crps(primary).items():
            ratio = scores.bootstrap.estimate_ratio(np.nansum(crps, 1), np.nansum(baseline_crps[measure], 1))
            yield f"{measure}_ratio_to_{name}", ratio

        # A larger ensemble covers more, so both sets are truncated to the smaller size.
        member_counts = np.minimum(primary.member_counts, baseline.member_counts)
        primary_covers = compute_nearest_member_factors(primary, scores.observed, member_counts) <= TOLERANCE
        baseline_covers = (
            compute_nearest_member_factors(baseline, scores.observed, member_counts) <= TOLERANCE
        )
        difference = primary_covers.astype(float) - baseline_covers.astype(float)
        yield f"severe_coverage_minus_{name}", estimate_severe_mean(scores, difference)
