"""The tables of a storm-set verification. Those with `estimate`, `lower` and `upper` are in long format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stormgen.rainfall.rolling import compute_max_rolling_total
from stormgen.storms.descriptors import DESCRIPTORS, compute_severity
from stormgen.verification.arrays import count_leading_true, divide_or_nan
from stormgen.verification.bootstrap import Estimate
from stormgen.verification.ensembles import FSS_SCALES_KM
from stormgen.verification.error_growth import ERROR_NAMES, compute_ending_errors, compute_error_trends
from stormgen.verification.flood_storm_measures import FLOOD_STORM_MEASURES
from stormgen.verification.largest_storms import AREAS_KM2, LargestStorm
from stormgen.verification.results import Scores, SetScores
from stormgen.verification.severity import (
    build_class_table,
    build_coverage_table,
    classify_severity,
    compute_fraction_within_tolerance,
    compute_nearest_observed_factors,
)
from stormgen.verification.summary import ACCUMULATION_HOURS, NOWCAST_HOURS, build_summary_table
from stormgen.verification.texture import LAGS_H

RANKED_METRICS = ("depth_mm", "span_h", "peak_mm_h")
RANK_BIN_CENTRES_PERCENT = np.arange(5, 100, 10)
_STORM_COLUMNS = (
    "case",
    *DESCRIPTORS,
    "first_storm_end_h",
    "censored",
    "cell_total_mm",
    "speed_km_h",
    "training_distance",
)

type Tables = Mapping[str, pd.DataFrame]
"""Verification tables by name. Each is written as NAME.csv."""


def build_tables(scores: Scores, largest_storms: Sequence[LargestStorm]) -> dict[str, pd.DataFrame]:
    """Return every table that has rows, by name."""
    bootstrap = scores.bootstrap
    observed = scores.observed
    analyzer = scores.analyzer
    cell_km = analyzer.grid.cell_km
    lead_hours = np.arange(1, analyzer.hours + 1)
    wavelengths_km = analyzer.wavelengths_cells * cell_km
    square_axes = {
        "area_km2": np.round((np.array(analyzer.square_sides_cells) * cell_km) ** 2),
        "hours": analyzer.durations_h,
    }

    def tabulate_sets(
        estimator: Callable[[SetScores], Estimate], sets: Mapping[str, SetScores] = scores.sets, **axes: Any
    ) -> pd.DataFrame:
        return build_long_table({name: estimator(set_scores) for name, set_scores in sets.items()}, **axes)

    def estimate_quotient(terms: np.ndarray) -> Estimate:
        return bootstrap.estimate_ratio(terms[..., 0], terms[..., 1])

    def estimate_spectrum_ratio(set_scores: SetScores) -> Estimate:
        spectra = set_scores.average_by_case("spectrum")
        return bootstrap.estimate_ratio(spectra, observed.average_by_case("spectrum"))

    def estimate_velocity(set_scores: SetScores) -> Estimate:
        sums = set_scores.average_by_case("motion")
        return bootstrap.estimate_ratio(sums[:, 1:], sums[:, :1])

    def estimate_ranks(set_scores: SetScores) -> Estimate:
        histograms = [set_scores.compute_ranks(metric, observed) for metric in RANKED_METRICS]
        return bootstrap.estimate_mean(np.stack(histograms, 1))

    tables = {
        "summary": build_summary_table(scores),
        "cases": _build_case_table(scores),
        "members": _build_member_table(scores),
        "controls": pd.DataFrame(_iterate_control_rows(scores)),
        "flood_storms": _build_flood_storm_table(scores),
        "depth_area_duration": pd.DataFrame(_iterate_depth_area_rows(largest_storms)),
        "crps": tabulate_sets(
            lambda set_scores: bootstrap.estimate_mean(set_scores.cases["crps"]),
            hour=lead_hours,
            form=["plain", "fair"],
        ),
        "fss": tabulate_sets(
            lambda set_scores: estimate_quotient(set_scores.cases["fss"]),
            hour=lead_hours,
            scale_km=FSS_SCALES_KM,
        ),
        "spectra": tabulate_sets(
            lambda set_scores: bootstrap.estimate_mean(set_scores.average_by_case("spectrum")),
            scores.sets_with_observed,
            wavelength_km=wavelengths_km,
        ),
        "spectra_ratio": tabulate_sets(estimate_spectrum_ratio, wavelength_km=wavelengths_km),
        "correlation": tabulate_sets(
            lambda set_scores: estimate_quotient(set_scores.average_by_case("lagged")),
            scores.sets_with_observed,
            lag_h=LAGS_H,
        ),
        "motion": tabulate_sets(
            estimate_velocity, scores.sets_with_observed, km_h=["speed", "northward", "eastward"]
        ),
        "coverage": build_coverage_table(scores),
        "classes": build_class_table(scores),
        "ranks": tabulate_sets(estimate_ranks, quantity=RANKED_METRICS, percentile=RANK_BIN_CENTRES_PERCENT),
        "square_bias": tabulate_sets(
            lambda set_scores: estimate_quotient(set_scores.cases["square_totals"]),
            **square_axes,
            square=["mean", "wettest"],
        ),
        "square_ranks": tabulate_sets(
            lambda set_scores: bootstrap.estimate_mean(set_scores.cases["square_ranks"]),
            **square_axes,
            percentile=RANK_BIN_CENTRES_PERCENT,
        ),
        "ending": tabulate_sets(
            lambda set_scores: bootstrap.estimate_mean(compute_ending_errors(set_scores, observed)),
            cases=["ended", "all"],
        ),
        "basin": pd.DataFrame(_iterate_basin_rows(scores)),
    }
    if analyzer.hours > NOWCAST_HOURS + 1:
        trends = {
            name: bootstrap.estimate_mean(slopes) for name, slopes in compute_error_trends(scores).items()
        }
        tables["error_trends"] = build_long_table(trends, error=ERROR_NAMES)
    return {name: table for name, table in tables.items() if len(table)}


def build_long_table(estimates_by_set: Mapping[str, Estimate], **axes: Any) -> pd.DataFrame:
    """Return each set's estimates and limits, with a row for each combination of the labels in `axes`."""
    tables = []
    for name, estimate in estimates_by_set.items():
        index = pd.MultiIndex.from_product([[name], *axes.values()], names=["set", *axes])
        columns = {column: values.ravel() for column, values in estimate._asdict().items()}
        tables.append(pd.DataFrame(columns, index).reset_index())
    return pd.concat(tables, ignore_index=True)


def _build_storm_table(set_scores: SetScores, scores: Scores) -> pd.DataFrame:
    members = set_scores.members
    table = pd.DataFrame({column: members[column] for column in _STORM_COLUMNS if column in members})
    table["censored"] = members["censored"] > 0
    table["observed_factor"] = compute_nearest_observed_factors(set_scores, scores)
    table["severity"] = compute_severity(members)
    table["class"] = classify_severity(set_scores, scores.observed)
    return table


def _build_case_table(scores: Scores) -> pd.DataFrame:
    """Tabulate each case's time, location and observed metrics, and the fraction of members near them."""
    table = scores.cases.rename_axis("case").reset_index()
    table = table.merge(_build_storm_table(scores.observed, scores), on="case")
    primary = scores.sets[scores.primary_name]
    table["within_factor"] = compute_fraction_within_tolerance(primary, scores.observed)
    return table


def _build_member_table(scores: Scores) -> pd.DataFrame:
    tables = {}
    for name, set_scores in scores.sets.items():
        table = _build_storm_table(set_scores, scores).set_axis(set_scores.members["index_in_set"])
        tables[name] = table.assign(share=set_scores.members["weight"])
    return pd.concat(tables, names=["set", "member"]).reset_index()


def _build_flood_storm_table(scores: Scores) -> pd.DataFrame:
    tables = {
        name: pd.DataFrame(set_scores.cases["flood_storm_measures"], columns=list(FLOOD_STORM_MEASURES))
        for name, set_scores in scores.sets.items()
    }
    return pd.concat(tables, names=["set", "case"]).reset_index()


def _iterate_depth_area_rows(largest_storms: Sequence[LargestStorm]) -> Iterator[dict[str, Any]]:
    """Yield the observed depth among the members', for each storm, set, duration and area that has one."""
    for storm in largest_storms:
        observed_curves_mm = storm.observed.depth_area_mm[0]
        for name, sample in storm.sets.items():
            is_defined = np.isfinite(observed_curves_mm) & np.isfinite(sample.depth_area_mm).all(0)
            for duration_index, area_index in np.argwhere(is_defined):
                member_mm = sample.depth_area_mm[:, duration_index, area_index]
                yield {
                    "set": name,
                    "case": storm.case_index,
                    "hours": storm.durations_h[duration_index],
                    "area_km2": AREAS_KM2[area_index],
                    "observed_mm": observed_curves_mm[duration_index, area_index],
                    **_compute_percentiles(member_mm, sample.weights, "mm"),
                    "members": len(member_mm),
                }


def _iterate_control_rows(scores: Scores) -> Iterator[dict[str, Any]]:
    """Yield percentiles of the ratio of delivered to requested values, for each set and control."""
    for name, set_scores in scores.sets.items():
        all_ratios = divide_or_nan(set_scores.members["delivered"], set_scores.members["requested"])
        for control, ratios in zip(DESCRIPTORS, all_ratios.T, strict=True):
            ratios = ratios[np.isfinite(ratios)]
            if len(ratios):
                percentiles = _compute_percentiles(ratios, np.ones(len(ratios)), "ratio")
                yield {"set": name, "control": control, "members": len(ratios), **percentiles}


def _compute_percentiles(values: np.ndarray, weights: np.ndarray, unit: str) -> dict[str, float]:
    p10, median, p90 = np.quantile(values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
    return {f"p10_{unit}": p10, f"median_{unit}": median, f"p90_{unit}": p90}


def _iterate_basin_rows(scores: Scores) -> Iterator[dict[str, Any]]:
    """Yield the observed basin depth among the members', for each case whose tile contains the basin."""
    for case_index, observed_series in enumerate(scores.observed.members["basin_mm"]):
        hour_count = count_leading_true(np.isfinite(observed_series))
        if not hour_count:
            continue
        for name, set_scores in scores.sets.items():
            is_in_case = set_scores.members["case"] == case_index
            weights = set_scores.members["weight"][is_in_case]
            # The axes are (time, storm), and the observed storm is the first.
            series = np.vstack([observed_series, set_scores.members["basin_mm"][is_in_case]]).T[:hour_count]
            totals = {}
            for hours in (min(ACCUMULATION_HOURS, hour_count), hour_count):
                totals["first", hours] = series[:hours].sum(0)
            for hours in scores.analyzer.durations_h:
                if hours < hour_count:
                    totals["wettest", hours] = compute_max_rolling_total(series, hours)
            for (window, hours), totals_mm in totals.items():
                observed_mm = totals_mm[0]
                member_mm = totals_mm[1:]
                yield {
                    "set": name,
                    "case": case_index,
                    "window": window,
                    "hours": hours,
                    "observed_mm": observed_mm,
                    **_compute_percentiles(member_mm, weights, "mm"),
                    "members_below": np.less(member_mm, observed_mm).sum(),
                    "members": len(member_mm),
                }
