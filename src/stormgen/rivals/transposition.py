"""Storm transposition by whole cells: observed rain, read through a window that is shifted in the domain.

Nothing is wrapped, padded or interpolated, so a transposed storm retains all of its fine structure.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import numpy as np
import pandas as pd

from stormgen.catalog import Catalog
from stormgen.catalog.cases import ContinuationCase, StormSample, StormSource, get_history_end
from stormgen.errors import Parameter, StormGenError
from stormgen.rivals.placements import Shape, build_window_library, compute_window_sums, find_nearest_tiles
from stormgen.rivals.scaling import MAX_SCALE_FACTOR, scale_to_depth
from stormgen.storms.descriptors import compute_hourly_curves

NEAREST_FRACTION = 0.05
HISTORY_WEIGHT = 0.25
_LOG_OFFSET_MM = 0.02  # Depths are compared as logarithms, and those well below this count as equal.


def transposition(
    catalog: Catalog, split: str = "train", *, use_history: bool = True, max_factor: float = MAX_SCALE_FACTOR
) -> StormSource:
    """Return a source of windows of `split`, from anywhere in the domain, that resemble the model's input.

    A member is drawn from the `NEAREST_FRACTION` of windows closest to the case in the depth of its history,
    the depth of its last hour, and the conditioning depth if there is one. It is then scaled to that depth,
    by at most `max_factor`. Without `use_history` only the conditioning depth is compared, and with neither
    every window is a candidate.
    """

    @cache
    def get_window_library(hours: int, shape: Shape) -> pd.DataFrame:
        return build_window_library(catalog, split, hours, shape)

    def sample_storms(
        case: ContinuationCase,
        hours: int,
        conditioning: Mapping[str, float],
        seed: int,
        member_indices: Iterable[int],
    ) -> Iterator[StormSample]:
        if catalog.cell_km != case.catalog.cell_km:
            raise StormGenError(
                t"{catalog.path} and {case.catalog.path} have cells of different sizes, and storms are "
                t"transposed by whole cells; build both catalogs with the same {Parameter('cell_km')}."
            )
        history = case.history
        height, width = history.shape[1:]
        history_means_mm = compute_hourly_curves(history)[:, 0] if use_history else np.array([])
        candidates = _select_nearest_windows(
            get_window_library(hours, (height, width)),
            history_means_mm[np.isfinite(history_means_mm)],
            conditioning,
        )
        tile_rows, tile_columns = case.catalog.tiles[case.tile]
        for member_index in member_indices:
            rng = np.random.default_rng([seed, member_index])
            window = candidates.iloc[rng.integers(len(candidates))]
            fields = catalog.fields(window.first_index, window.first_index + hours)
            fields = fields[:, window.row : window.row + height, window.column : window.column + width]
            rain, scaling_metadata = scale_to_depth(fields, conditioning, max_factor)
            if catalog.path == case.catalog.path:
                shift_cells = tile_rows.start - window.row, tile_columns.start - window.column
            else:
                shift_cells = np.nan, np.nan  # A shift between two domains is undefined.
            metadata = _build_metadata(window.episode, *shift_cells) | scaling_metadata
            metadata["source_history_end"] = get_history_end(catalog, window.first_index)
            yield rain, metadata

    return sample_storms


def _select_nearest_windows(
    windows: pd.DataFrame, history_means_mm: np.ndarray, conditioning: Mapping[str, float]
) -> pd.DataFrame:
    # Each criterion is (column of `windows`, target value, weight).
    criteria = []
    if "depth_mm" in conditioning:
        criteria.append(("depth_mm", conditioning["depth_mm"], 1.0))
    if len(history_means_mm):
        criteria.append(("history_mm_h", history_means_mm.mean(), HISTORY_WEIGHT / 2))
        criteria.append(("last_mm", history_means_mm[-1], HISTORY_WEIGHT / 2))
    if not criteria:
        return windows
    distances = np.zeros(len(windows))
    for column, target, weight in criteria:
        ratios = (windows[column].to_numpy() + _LOG_OFFSET_MM) / (target + _LOG_OFFSET_MM)
        distances += weight * np.log(ratios) ** 2
    return windows[distances <= np.quantile(distances, NEAREST_FRACTION)]


def shift_observed(
    case: ContinuationCase,
    hours: int,
    conditioning: Mapping[str, float],
    seed: int,
    member_indices: Iterable[int],
) -> Iterator[StormSample]:
    """Yield the case's own observed continuation, shifted at random. This is for `augment`, not a baseline.

    The window moves, with equal probability, to any position that is nearer to its own tile than to another
    and has no more missing rain than the tile. The storms of all tiles therefore cover the domain once.
    """
    catalog = case.catalog
    tile_rows, tile_columns = catalog.tiles[case.tile]
    height = tile_rows.stop - tile_rows.start
    width = tile_columns.stop - tile_columns.start
    fields = catalog.fields(case.first_index, case.first_index + hours)
    missing_counts = compute_window_sums(np.isnan(fields).sum(0), (height, width))
    is_covered = missing_counts <= missing_counts[tile_rows.start, tile_columns.start]
    is_nearest = find_nearest_tiles(catalog, (height, width)) == list(catalog.tiles).index(case.tile)
    positions = np.argwhere(is_nearest & is_covered)
    for member_index in member_indices:
        rng = np.random.default_rng([seed, member_index])
        row, column = positions[rng.integers(len(positions))]
        rain = fields[:, row : row + height, column : column + width]
        yield rain, _build_metadata(case.parent, tile_rows.start - row, tile_columns.start - column)


def _build_metadata(episode: str, shift_y_cells: float, shift_x_cells: float) -> dict[str, object]:
    """The shifts are the distances that the rain was moved toward greater y and x."""
    return {
        "origin": "transposed",
        "source_episode": episode,
        "shift_y_cells": float(shift_y_cells),
        "shift_x_cells": float(shift_x_cells),
    }
