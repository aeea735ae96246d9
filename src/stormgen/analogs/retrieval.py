"""Retrieve the storms whose opening hyetographs are most similar to a query."""

from collections import Counter

import numpy as np
import pandas as pd

from stormgen.analogs.library import StormLibrary
from stormgen.analogs.settings import OPENING_HOURS, AnalogSettings
from stormgen.rainfall.record import HOUR


def compute_dtw_distances(query: np.ndarray, candidates: np.ndarray, warp_hours: int) -> np.ndarray:
    """Return the dynamic time warping distance from `query` (hour) to each of `candidates` (storm, hour).

    It is the minimum sum of absolute differences along a monotonic path from the first hours to the last that
    never pairs hours more than `warp_hours` apart.
    """
    hour_count = len(query)
    cost: np.ndarray = np.full((hour_count + 1, hour_count + 1, len(candidates)), np.inf)
    cost[0, 0] = 0
    for i in range(hour_count):
        for j in range(max(i - warp_hours, 0), min(i + warp_hours + 1, hour_count)):
            best_previous_cost = cost[[i, i, i + 1], [j, j + 1, j]].min(0)
            candidate_values = candidates[:, j]
            query_value = query[i]
            differences: np.ndarray = np.abs(candidate_values - query_value)
            cost[i + 1, j + 1] = differences + best_previous_cost
    return cost[-1, -1]


def retrieve_analogs(
    hyetograph: np.ndarray, library: StormLibrary, basin_width_cells: float, settings: AnalogSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `library` of a wet `hyetograph`'s analogs, nearest first, and their distances.

    There may be fewer than `settings.analogs`, or none.
    """
    opening_mm = library.opening_mm
    ratios = opening_mm / hyetograph.sum()
    candidates = np.flatnonzero((ratios >= settings.ratio_low) & (ratios <= settings.ratio_high))
    candidate_openings_mm = opening_mm[candidates, None]
    normalized_hyetographs = library.hyetographs[candidates] / candidate_openings_mm
    distances = compute_dtw_distances(
        hyetograph / hyetograph.sum(), normalized_hyetographs, settings.warp_hours
    )
    # All showers within a single hour have the same normalized hyetograph, so break ties by depth.
    ratio_errors: np.ndarray = np.abs(np.log(ratios[candidates]))
    ranking = np.lexsort([ratio_errors, distances.round(6)])
    ranked_table = library.table.iloc[candidates[ranking]]
    selected = ranking[_select_diverse_rows(ranked_table, basin_width_cells, settings)]
    return candidates[selected], distances[selected]


def _select_diverse_rows(
    table: pd.DataFrame, basin_width_cells: float, settings: AnalogSettings
) -> list[int]:
    """Greedily select rows of the ranked `table`, within the group limit and the minimum separation.

    Diversity depends only on when and where a storm fell. A criterion based on the rain would thin out the
    dry continuations, which are all alike, and so raise every probability.
    """
    members = table["member"].to_numpy()
    onsets = table["onset"].to_numpy()
    corners = table[["row", "column"]].to_numpy()
    min_distance_cells = settings.apart_widths * basin_width_cells
    selected_rows: list[int] = []
    count_by_group = Counter[int]()
    for row, group in enumerate(table["group"].tolist()):
        if len(selected_rows) == settings.analogs:
            break
        if count_by_group[group] == settings.group_limit:
            continue
        is_same_member = members[selected_rows] == members[row]
        is_concurrent = abs(onsets[selected_rows] - onsets[row]) <= OPENING_HOURS * HOUR
        offsets = corners[selected_rows][is_same_member & is_concurrent] - corners[row]
        if not (np.hypot(*offsets.T) < min_distance_cells).any():
            selected_rows.append(row)
            count_by_group[group] += 1
    return selected_rows
