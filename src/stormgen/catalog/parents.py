"""Episodes as parent storms: the windows that represent each, their rates, and the allocation of children."""

import numpy as np
import pandas as pd

from stormgen.catalog.splits import Span
from stormgen.catalog.store import Catalog
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.storms.descriptors import STORM_SEPARATION_HOURS


def list_parent_windows(
    catalog: Catalog, hours: int, *, forecast: bool, split: str | None = None
) -> pd.DataFrame:
    """Return consecutive windows of `hours` that cover each episode in use exactly once.

    For example, a week-long episode has seven 24-hour windows. The columns are `parent`, `tile`,
    `first_index`, `occurrences` and `rate_per_year`. Each window is one occurrence; if it overlaps several
    episodes, the occurrence is divided between them in proportion to the overlap. The rate is occurrences
    per observed tile-year, so it applies to one tile-sized area. It is NaN for a record of selected storms.

    With `forecast`, windows are positioned from past data only, because knowing that rain is about to start
    or stop would bias the generated storms. They start after an episode's first hour and continue until its
    end is confirmed, and a window truncated by a gap is weighted by its observed hours.

    Otherwise every window is fully observed. A window that would cross a gap is shifted earlier, and is
    weighted by the hours that no earlier window contains. A run shorter than `hours` then has no window.
    """
    rows = []
    observed_tile_hours = 0
    for tile in catalog.tiles:
        episodes = catalog.episodes[(catalog.episodes.tile == tile) & catalog.episodes.use]
        usable_runs = catalog.get_usable_runs(tile, split or None)
        for run_start, run_stop in usable_runs:
            observed_tile_hours += run_stop - run_start
            run_episodes = episodes[episodes.first_index.between(run_start, run_stop - 1)]
            spans = run_episodes[["first_index", "stop_index"]].to_numpy()
            if forecast:
                spans = spans + np.array([1, STORM_SEPARATION_HOURS])
            for window_start, occurrences in _place_windows(spans, (run_start, run_stop), hours, forecast):
                overlap_stops = np.minimum(spans[:, 1], window_start + hours)
                overlap_hours = overlap_stops - np.maximum(spans[:, 0], window_start)
                has_overlap = overlap_hours > 0
                total_overlap_hours = overlap_hours[has_overlap].sum()
                for parent, overlap in zip(
                    run_episodes.episode[has_overlap], overlap_hours[has_overlap], strict=True
                ):
                    rows.append((parent, tile, window_start, occurrences * overlap / total_overlap_hours))

    table = pd.DataFrame(rows, columns=["parent", "tile", "first_index", "occurrences"])
    observed_tile_years = np.nan if catalog.selected else observed_tile_hours / HOURS_PER_YEAR
    table = table.assign(rate_per_year=table.occurrences / observed_tile_years)
    return table.sort_values(["parent", "first_index"], ignore_index=True)


def _place_windows(
    episode_spans: np.ndarray, run: Span, hours: int, forecast: bool
) -> list[tuple[int, float]]:
    """Return the start index and occurrence weight of each window over the episodes of one gapless run."""
    run_start, run_stop = run
    if run_stop - run_start < hours and not forecast:
        return []
    windows = []
    covered_stop = run_start
    for episode_start, episode_stop in episode_spans.tolist():
        for nominal_start in range(max(episode_start, covered_stop), min(episode_stop, run_stop), hours):
            window_start = nominal_start if forecast else min(nominal_start, run_stop - hours)
            new_hours = min(window_start + hours, run_stop) - max(window_start, covered_stop)
            windows.append((window_start, new_hours / hours))
            covered_stop = window_start + hours
    return windows


def allocate_children(windows: pd.DataFrame, storm_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Allocate `storm_count` child storms to the `windows` of `list_parent_windows`.

    Returns the windows that have children, with the columns `children` (the count) and `weight` (of each
    child). The weights of all children sum to 1.

    With at least as many storms as windows, every window has a child and keeps its exact weight. With fewer,
    every parent does, and its windows are sampled. With fewer storms than parents, parents are sampled too.
    In every case, a window's expected weight is its fraction of the occurrences.
    """
    fractions = (windows.occurrences / windows.occurrences.sum()).to_numpy()
    if storm_count >= len(windows):
        child_counts, window_weights = _sample_systematically(fractions, storm_count, rng)
    else:
        child_counts = np.zeros(len(windows), int)
        window_weights = np.zeros(len(windows))
        rows_by_parent = list(windows.groupby("parent").indices.values())
        parent_fractions = np.array([fractions[rows].sum() for rows in rows_by_parent])
        parent_counts, parent_weights = _sample_systematically(parent_fractions, storm_count, rng)
        for rows, count, parent_weight in zip(rows_by_parent, parent_counts, parent_weights, strict=True):
            if count:
                scaled_fractions = fractions[rows] * parent_weight / fractions[rows].sum()
                child_counts[rows], window_weights[rows] = _sample_systematically(
                    scaled_fractions, count, rng
                )
    child_weights = window_weights / np.maximum(child_counts, 1)
    allocation = windows.assign(children=child_counts, weight=child_weights)
    return allocation[child_counts > 0]


def _sample_systematically(
    weights: np.ndarray, sample_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's draw count and the total weight of its draws, sampling in proportion to `weights`.

    If there are enough samples, every item is drawn once and only the remainder is sampled.
    """
    covers_all_items = sample_count >= len(weights)
    random_count = sample_count - len(weights) if covers_all_items else sample_count
    points = (rng.random() + np.arange(random_count)) / max(random_count, 1) * weights.sum()
    drawn_items = weights.cumsum()[:-1].searchsorted(points, "right")
    draw_counts = np.bincount(drawn_items, minlength=len(weights))
    if covers_all_items:
        return draw_counts + 1, weights
    return draw_counts, draw_counts * weights.sum() / sample_count
