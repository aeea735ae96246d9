"""Score every storm set on every case, in one pass over the cases."""

from collections import defaultdict

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Basin, BasinWeights, compute_basin_weights
from stormgen.rainfall.record import HOUR, format_time
from stormgen.runtime import Progress
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors
from stormgen.verification.arrays import Arrays
from stormgen.verification.bootstrap import (
    BLOCK_HOURS,
    MIN_CLUSTER_COUNT,
    Bootstrap,
    assign_time_blocks,
    assign_weather_clusters,
)
from stormgen.verification.case_scoring import CaseScorer
from stormgen.verification.cases import OBSERVED, GroupedStormSet, MatchedCases, VerificationCase, match_cases
from stormgen.verification.flood_storm_measures import SQUARE_AREA_KM2, compute_max_square_total_mm
from stormgen.verification.novelty import MAX_SEARCHED_MEMBERS, TrainingRecord, compute_pattern
from stormgen.verification.observations import Observations, find_common_cells
from stormgen.verification.results import Scores, SetScores
from stormgen.verification.storm_metrics import StormAnalyzer

type _Patterns = dict[tuple[str, int], np.ndarray]
"""Novelty patterns by (set name, row of that set's member arrays)."""


def score_storm_sets(
    storm_sets: list[GroupedStormSet],
    observations: Observations,
    training: TrainingRecord | None = None,
    basin: Basin | None = None,
    progress: Progress | None = None,
) -> Scores:
    """Score `storm_sets` on the cases, hours and cells that they all share with `observations`."""
    primary = storm_sets[0]
    matches = match_cases(storm_sets)
    hours = min(storm_set.rain.sizes["time"] for storm_set in storm_sets)
    analyzer = StormAnalyzer(primary.grid, hours)
    weights_by_offset = _compute_tile_basin_weights([match[primary.name] for match in matches], basin)
    patterns_per_case = max(MAX_SEARCHED_MEMBERS // len(matches), 1) if training else 0

    member_rows: dict[str, list[Arrays]] = defaultdict(list)
    case_rows: dict[str, list[Arrays]] = defaultdict(list)
    patterns: _Patterns = {}
    scored_matches: list[MatchedCases] = []
    case_metadata = []
    for completed_count, match in enumerate(matches):
        if progress:
            progress(completed_count, len(matches), "")
        case = match[primary.name]
        observed = observations.read_fields(case, hours)
        if np.isnan(observed[0]).all():
            continue
        ensembles = {
            storm_set.name: storm_set.read_members(match[storm_set.name], case.grid, hours)
            for storm_set in storm_sets
        }
        is_valid = find_common_cells(observed, ensembles)
        if not len(is_valid):
            continue

        case_index = len(scored_matches)
        scorer = CaseScorer(observed, is_valid, analyzer, weights_by_offset.get(case.offset))
        observed_labels = _label_member(case_index, index_in_case=0, index_in_set=0, weight=1)
        member_rows[OBSERVED].append(scorer.measure_storm(scorer.observed) | observed_labels)
        if training:
            patterns[OBSERVED, case_index] = compute_pattern(scorer.observed, case.grid, hours)
        for storm_set in storm_sets:
            name = storm_set.name
            for index, member in enumerate(ensembles[name][:patterns_per_case]):
                pattern = compute_pattern(scorer.mask_fields(member.values), case.grid, hours)
                patterns[name, len(member_rows[name]) + index] = pattern
            weights = storm_set.compute_weights(match[name])
            member_metrics, ensemble_scores = scorer.score_ensemble(ensembles[name], weights)
            case_rows[name].append(ensemble_scores)
            for index, index_in_set in enumerate(match[name].member_indices):
                labels = _label_member(case_index, index, index_in_set, weights[index])
                controls = _get_controls(storm_set, index_in_set)
                member_rows[name].append(member_metrics[index] | labels | controls)
        scored_matches.append(match)
        square_total_mm = float(
            compute_max_square_total_mm(scorer.observed, SQUARE_AREA_KM2, case.grid.cell_km)
        )
        case_metadata.append(
            (case.history_end, *case.offset, len(is_valid), is_valid.mean(), square_total_mm)
        )
    if not scored_matches:
        raise _create_no_overlap_error(primary, observations)

    columns = ["history_end", "x_offset", "y_offset", "hours", "cells_scored", "square_total_mm"]
    cases = pd.DataFrame(case_metadata, columns=columns)
    parents = [_get_parents(primary, match[primary.name]) for match in scored_matches]
    cases["cluster"], cluster_note = _assign_clusters(cases, parents)
    set_scores = {
        name: SetScores(_stack_rows(rows), _stack_rows(case_rows[name])) for name, rows in member_rows.items()
    }
    notes = [
        *_describe_exclusions(storm_sets, len(matches), cases, hours),
        cluster_note,
        *_describe_controls(set_scores),
    ]
    if training:
        history_ends = cases["history_end"].to_numpy()
        _add_training_distances(set_scores, patterns, history_ends, training, analyzer)
        trained_count = training.contains_times(history_ends + HOUR).sum()
        if trained_count:
            notes.append(
                f"Cases that start in the training period, where scores may be optimistic: {trained_count}."
            )
    observed_scores = set_scores.pop(OBSERVED)
    bootstrap = Bootstrap(cases["cluster"].to_numpy())
    return Scores(set_scores, observed_scores, cases, scored_matches, analyzer, bootstrap, notes)


def _create_no_overlap_error(primary: GroupedStormSet, observations: Observations) -> StormGenError:
    case = primary.cases[0]
    bbox = ",".join(f"{edge:.4g}" for edge in case.grid.bbox)
    return StormGenError(
        t"No storm has observed rain in its first hour: {primary.name} starts after "
        t"{format_time(case.history_end)} in {bbox}, and {Parameter('against')} has "
        t"{observations.describe_period()}; use observed rain for the storms' time and location."
    )


def _label_member(case_index: int, index_in_case: int, index_in_set: int, weight: float) -> Arrays:
    return {
        "case": np.array(case_index),
        "index_in_case": np.array(index_in_case),
        "index_in_set": np.array(index_in_set),
        "weight": np.array(weight),
    }


def _get_controls(storm_set: GroupedStormSet, member_index: int) -> Arrays:
    """Return a member's requested and delivered descriptors.

    Controls refer to the member's own cells and hours, so the delivered values are not masked.
    """
    metadata = storm_set.table.iloc[member_index]
    requested = np.array([metadata.get(f"asked_{name}", np.nan) for name in DESCRIPTORS], float)
    descriptors = metadata
    if np.isfinite(requested).any() and not set(DESCRIPTORS) <= set(metadata.index):
        descriptors = compute_descriptors(storm_set.rain.variable[member_index].values)
    delivered = np.array([descriptors.get(name, np.nan) for name in DESCRIPTORS], float)
    return {"requested": requested, "delivered": delivered}


def _stack_rows(rows: list[Arrays]) -> Arrays:
    if not rows:
        return {}
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _compute_tile_basin_weights(
    cases: list[VerificationCase], basin: Basin | None
) -> dict[tuple[float, float], BasinWeights]:
    """Return the basin's weights on each tile that contains it, by tile offset. At least one tile must."""
    if basin is None:
        return {}
    if len(basin.shapes) > 1:
        raise StormGenError(
            f"{basin.label} has several polygons, and verify takes one; open it without `by`."
        )
    grid_by_offset = {case.offset: case.grid for case in cases}
    weights_by_offset = {}
    errors = []
    for offset, grid in grid_by_offset.items():
        try:
            weights_by_offset[offset] = compute_basin_weights(grid, basin)
        except StormGenError as error:
            errors.append(error)
    if not weights_by_offset:
        raise errors[0]
    return weights_by_offset


def _get_parents(storm_set: GroupedStormSet, case: VerificationCase) -> set[str]:
    if "parent" not in storm_set.table:
        return set()
    parents = storm_set.table["parent"].iloc[case.member_indices].dropna()
    return set(map(str, parents)) - {"", "none"}


def _describe_exclusions(
    storm_sets: list[GroupedStormSet], matched_count: int, cases: pd.DataFrame, hours: int
) -> list[str]:
    """Return a sentence for each way in which part of the input was not scored."""
    unmatched_count = len(storm_sets[0].cases) - matched_count
    unobserved_count = matched_count - len(cases)
    truncated_count = (cases.hours < hours).sum()
    scored_fraction = cases.cells_scored.mean()
    notes = []
    if unmatched_count:
        notes.append(f"Cases excluded because a baseline lacks them: {unmatched_count}.")
    if unobserved_count:
        notes.append(f"Cases excluded because their first hour is missing: {unobserved_count}.")
    if truncated_count:
        notes.append(f"Cases that stop early, at a missing hour or the end of the record: {truncated_count}.")
    if any(storm_set.rain.sizes["time"] > hours for storm_set in storm_sets):
        notes.append(f"The sets differ in length, so the first {hours} hours of each are scored.")
    if scored_fraction < 0.999:
        notes.append(
            f"{scored_fraction:.1%} of cells have data in every set and the observed rain, "
            "and only they are scored."
        )
    return notes


def _describe_controls(set_scores: dict[str, SetScores]) -> list[str]:
    """Return a sentence for each set whose members were conditioned on requested descriptors."""
    notes = []
    for name, scores in set_scores.items():
        if name == OBSERVED:
            continue
        is_requested = np.isfinite(scores.members["requested"]).any(0)
        if is_requested.any():
            descriptors = ", ".join(np.array(DESCRIPTORS)[is_requested])
            notes.append(
                f"Members of {name} were conditioned on {descriptors}; "
                "the corresponding ratios and ranks reflect the request."
            )
    return notes


def _assign_clusters(cases: pd.DataFrame, parents: list[set[str]]) -> tuple[np.ndarray, str]:
    """Return each case's bootstrap cluster, and a note that says how the clusters were formed."""
    history_ends = cases["history_end"].to_numpy()
    weather_clusters = assign_weather_clusters(history_ends, cases["hours"].to_numpy(), parents)
    cluster_count = weather_clusters.max() + 1
    time_blocks = assign_time_blocks(history_ends)
    block_count = time_blocks.max() + 1

    note = f"Cases: {len(cases)}. Independent weather systems among them: {cluster_count}."
    if cluster_count >= MIN_CLUSTER_COUNT:
        return weather_clusters, f"{note} Confidence intervals resample these systems."
    if block_count > cluster_count:
        return time_blocks, (
            f"{note} That is too few to resample, so confidence intervals resample {block_count} blocks of "
            f"{BLOCK_HOURS} hours. Adjacent blocks share weather, so the intervals may be too narrow."
        )
    if cluster_count == 1:
        return weather_clusters, f"{note} One weather system gives no confidence intervals."
    return weather_clusters, f"{note} Confidence intervals resample these systems, and are approximate."


def _add_training_distances(
    set_scores: dict[str, SetScores],
    patterns: _Patterns,
    history_ends: np.ndarray,
    training: TrainingRecord,
    analyzer: StormAnalyzer,
) -> None:
    """Add the member array "training_distance" to every set. It is NaN for a member with no pattern."""
    # An observed case in the training period would otherwise match itself.
    excluded_history_ends = np.array(
        [history_ends[row] if name == OBSERVED else "NaT" for name, row in patterns], "datetime64[ns]"
    )
    stacked_patterns = np.array(list(patterns.values()))
    distances = training.compute_distances(stacked_patterns, analyzer.grid, excluded_history_ends)
    for scores in set_scores.values():
        scores.members["training_distance"] = np.full(len(scores.members["case"]), np.nan)
    for (name, row), distance in zip(patterns, distances, strict=True):
        set_scores[name].members["training_distance"][row] = distance
