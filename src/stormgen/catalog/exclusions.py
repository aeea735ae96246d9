"""Extend the exclusion of an episode to the same storm on other tiles."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from stormgen.catalog.episode_csv import EpisodeUse
from stormgen.catalog.tiles import Tile
from stormgen.rainfall import blocks

_MIN_STORM_TOTAL_MM = 1.0


def compute_use_flags(
    episodes: pd.DataFrame, uses: pd.Series, rain: xr.DataArray, tiles: Mapping[str, Tile]
) -> pd.Series:
    """Return True for each of the `episodes` that is in use, given each one's `EpisodeUse` in `uses`.

    An episode is the same storm as an excluded one if their hours overlap, and one connected area of rain in
    the excluded hours reaches both tiles. The exclusion does not spread further from there.
    """
    is_used = uses == EpisodeUse.YES
    for episode in episodes[uses == EpisodeUse.NO].itertuples():
        is_concurrent = (episodes.first_index < episode.stop_index) & (
            episodes.stop_index > episode.first_index
        )
        if (is_concurrent & is_used).any():
            is_storm = _find_storm_cells(rain[episode.first_index : episode.stop_index], tiles[episode.tile])
            storm_tiles = [name for name, tile in tiles.items() if is_storm[tile].any()]
            is_used &= ~(is_concurrent & episodes.tile.isin(storm_tiles))
    return is_used


def _find_storm_cells(rain: xr.DataArray, tile: Tile) -> NDArray[np.bool_]:
    """Return a mask (y, x) of the connected area of the total of `rain` that has the most rain on `tile`."""
    from scipy import ndimage  # Slow to import, and seldom needed.

    total_mm = np.zeros(rain.shape[1:])
    for _, fields in blocks(rain):
        total_mm += np.nansum(fields, 0)
    labels, area_count = ndimage.label(total_mm >= _MIN_STORM_TOTAL_MM, np.ones((3, 3)))
    tile_rain_by_label = np.bincount(labels[tile].ravel(), total_mm[tile].ravel(), area_count + 1)
    tile_rain_by_label[0] = 0  # The label of the cells outside every area.
    return (labels == tile_rain_by_label.argmax()) & (labels > 0)
