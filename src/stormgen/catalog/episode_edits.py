"""Transfer a user's exclusions and added columns to the catalog that replaces the edited one.

A rebuild renumbers the episodes, and may change the grid, the tiles and the period. An edit therefore applies
to every new episode that overlaps the edited episode in both time and area.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pyproj import CRS

from stormgen.catalog.episode_csv import EpisodeUse, read_added_columns, read_episode_uses
from stormgen.catalog.store import EPISODES_FILE, METADATA_FILE, open_catalog, read_metadata
from stormgen.catalog.tiles import Tile
from stormgen.errors import StormGenError
from stormgen.rainfall import Grid
from stormgen.rainfall.record import format_time
from stormgen.runtime.replacement import OVERWRITE, is_overwrite_allowed

UNMATCHED_EDITS_KEY = "unmatched_edits"
"""The entry of catalog.json that retains the edits that match no episode, for a later rebuild."""


@dataclass(frozen=True)
class EpisodeEdit:
    """An episode's first and last hours, its tile's bounds in `crs`, and the edit, all as JSON types."""

    start: str
    end: str
    bounds: Sequence[float]
    crs: str
    is_excluded: bool
    cells: Mapping[str, str]
    """The text in the columns that the user added."""
    is_tile_only: bool = False
    """Whether the exclusion leaves the same storm in use on other tiles."""

    def overlaps_tile(self, tile_grid: Grid) -> bool:
        """Return True if the edited tile contains a cell centre of `tile_grid`."""
        x, y = np.meshgrid(tile_grid.x, tile_grid.y)
        west, south, east, north = self.bounds
        # A grid of one cell locates points as fractions of the edited tile.
        centre_x, centre_y = np.array([[(west + east) / 2], [(south + north) / 2]])
        edited_tile = Grid(centre_x, centre_y, CRS(self.crs), east - west, north - south)
        columns, rows = edited_tile.locate_points(x, y, tile_grid.crs)
        return bool(((columns > 0) & (columns < 1) & (rows > 0) & (rows < 1)).any())


class EditedEpisodes(NamedTuple):
    episodes: pd.DataFrame
    unmatched_edits: list[EpisodeEdit]


def read_episode_edits(directory: Path) -> list[EpisodeEdit]:
    """Return the edits of the catalog in `directory`, or an empty list if there is no catalog.

    Edits that cannot be read would be lost, so they raise StormGenError unless overwriting is allowed.
    """
    if not ((directory / METADATA_FILE).is_file() and (directory / EPISODES_FILE).is_file()):
        return []
    try:
        catalog = open_catalog(directory)
    except StormGenError as error:
        if is_overwrite_allowed():
            return []
        raise StormGenError(
            t"{error} This catalog's exclusions cannot be read; to discard them, rebuild with {OVERWRITE}."
        ) from error
    grid = Grid.from_rain(catalog.rain)

    stored_edits: list[dict[str, Any]] = read_metadata(directory).get(UNMATCHED_EDITS_KEY, [])
    edits = [EpisodeEdit(**fields) for fields in stored_edits]
    cells_by_episode = read_added_columns(catalog.episodes, directory / EPISODES_FILE)
    uses = read_episode_uses(catalog.episodes, directory / EPISODES_FILE)
    for episode, use in zip(catalog.episodes.itertuples(), uses, strict=True):
        cells = cells_by_episode.get(episode.episode, {})
        if cells or use != EpisodeUse.YES:
            edit = EpisodeEdit(
                start=format_time(episode.start),
                end=format_time(episode.end),
                bounds=list(map(float, grid.select_window(*catalog.tiles[episode.tile]).bounds)),
                crs=grid.crs.to_wkt(),
                is_excluded=use != EpisodeUse.YES,
                cells=cells,
                is_tile_only=use == EpisodeUse.TILE,
            )
            edits.append(edit)
    return edits


def apply_episode_edits(
    edits: Sequence[EpisodeEdit], episodes: pd.DataFrame, grid: Grid, tiles: Mapping[str, Tile]
) -> EditedEpisodes:
    """Return `episodes` with the text of `use` and the user's columns from `edits`, and unmatched edits."""
    episodes = episodes.assign(use=EpisodeUse.YES.value)
    unmatched_edits = []
    for edit in edits:
        start, end = pd.to_datetime([edit.start, edit.end]).tz_localize(None)
        is_match = (episodes["start"] <= end) & (episodes["end"] >= start)
        concurrent_tiles = episodes["tile"][is_match].unique()
        is_match &= episodes["tile"].isin(
            [name for name in concurrent_tiles if edit.overlaps_tile(grid.select_window(*tiles[name]))]
        )
        if not is_match.any():
            unmatched_edits.append(edit)
            continue
        if edit.is_excluded:
            use = EpisodeUse.TILE if edit.is_tile_only and len(tiles) > 1 else EpisodeUse.NO
            episodes.loc[is_match & (episodes["use"] != EpisodeUse.NO), "use"] = use.value
        for column, text in edit.cells.items():
            if column not in episodes:
                episodes[column] = ""
            episodes.loc[is_match, column] = [_join_text(old, text) for old in episodes[column][is_match]]
    return EditedEpisodes(episodes, unmatched_edits)


def _join_text(existing_text: str, text: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, (existing_text, text))))
