"""Open a catalog directory and read its rain, splits and episodes."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.catalog.episode_csv import read_episode_uses
from stormgen.catalog.episode_table import build_episode_table
from stormgen.catalog.exclusions import compute_use_flags
from stormgen.catalog.splits import SPLITS, Span
from stormgen.catalog.tiles import Tile, compute_nearest_tile_mask
from stormgen.errors import StormGenError
from stormgen.rainfall.record import find_true_runs, format_time
from stormgen.readers import open_rain
from stormgen.runtime import PathLike
from stormgen.runtime.display import Displayable, DisplayParts, plot
from stormgen.runtime.format_version import check_format_version
from stormgen.runtime.time_units import HOURS_PER_YEAR

FORMAT_VERSION = 1
RAIN_FILE = "rain.nc"
EPISODES_FILE = "episodes.csv"
METADATA_FILE = "catalog.json"


@dataclass(frozen=True, eq=False, repr=False)
class Catalog(Displayable):
    """An hourly record with its tiles, splits and episodes. Indices count hours along `rain.time`.

    Attributes
    ----------
    path : Path
        The catalog directory.
    rain : xarray.DataArray
        Lazy depths (time, y, x) in mm on the whole domain, including excluded episodes.
    episodes : pandas.DataFrame
        One row for each detected episode. `use` is False for excluded episodes.
    tiles : dict
        The row and column slices of each tile, by name.
    cell_km, source_cell_km : float
        Cell sizes of the catalog and of the record from which it was built.
    product : str
        Name of the source rainfall product.
    selected : bool
        Whether the record consists of selected storms instead of continuous observations.
    wet_mm : float
        The wet threshold of the episode search.
    warnings : list of str
        Limitations that were detected when the catalog was built.
    tile_runs : dict
        The gapless runs of observed hours on each tile, as (start, stop) indices.
    """

    path: Path
    rain: xr.DataArray = field(repr=False)
    episodes: pd.DataFrame = field(repr=False)
    tiles: dict[str, Tile]
    cell_km: float
    source_cell_km: float
    product: str
    selected: bool
    wet_mm: float
    warnings: list[str] = field(repr=False)
    _split_spans: dict[str, Span] = field(repr=False)
    _observed_runs: list[Span] = field(repr=False)
    tile_runs: dict[str, list[Span]] = field(repr=False)

    plot = plot

    def get_display_parts(self) -> DisplayParts:
        columns = ["episode", "use", "split", "start", "hours", "depth_mm", "peak_mm_h"]
        return [str(self), "The deepest episodes:", self.episodes.nlargest(5, "depth_mm")[columns]]

    def __str__(self) -> str:
        rows, columns = self.first_tile
        tile_shape = f"{rows.stop - rows.start} rows by {columns.stop - columns.start} columns"
        lines = [
            f"{self.path}: {self.observed_hours:,} observed hours on cells of {self.cell_km:g} km",
            f"{'Tiles':<12}{len(self.tiles)}, of {tile_shape}",
            f"{'Episodes':<12}{len(self.episodes):,}, detected with a wet threshold of {self.wet_mm:.2g} mm",
        ]
        for split, (start, end) in self.periods.items():
            hour_count = self.get_split_mask(self._observed_runs, split).sum()
            episode_count = (self.episodes.use & (self.episodes.split == split)).sum()
            period = f"{format_time(start)} to {format_time(end)}"
            lines.append(f"{split.title():<12}{period}; hours {hour_count:,}, episodes {episode_count:,}")
        lines += [f"- {warning}" for warning in self.warnings]
        return "\n".join(lines)

    @property
    def first_tile(self) -> Tile:
        """The row and column slices of the first tile. All tiles have the same shape."""
        return next(iter(self.tiles.values()))

    @property
    def periods(self) -> dict[str, tuple[pd.Timestamp, pd.Timestamp]]:
        """The timestamps of the first and last hours of each split. Empty splits are omitted."""
        times = self.rain.indexes["time"]
        return {split: (times[start], times[stop - 1]) for split, (start, stop) in self._split_spans.items()}

    @property
    def observed_hours(self) -> int:
        """The number of hours with data in any cell."""
        return sum(stop - start for start, stop in self._observed_runs)

    @property
    def observed_years(self) -> float:
        """`observed_hours` in years; NaN for selected storms, whose hours are not the period sampled."""
        return np.nan if self.selected else self.observed_hours / HOURS_PER_YEAR

    def fields(self, first_index: int, stop_index: int) -> np.ndarray:
        """Read depths (time, y, x) in mm on the whole domain, with NaN for excluded episodes.

        An excluded episode masks its tile and the untiled cells nearest to that tile. No episode lists the
        rain in those cells, but training and transposition use it.
        """
        start, stop, _ = slice(first_index, stop_index).indices(self.rain.sizes["time"])
        depths_mm = np.array(self.rain.variable[start:stop].values)
        episode_starts = self.episodes["first_index"].to_numpy()
        episode_stops = self.episodes["stop_index"].to_numpy()
        is_excluded = ~self.episodes["use"].to_numpy()
        for row in np.flatnonzero(is_excluded & (episode_starts < stop) & (episode_stops > start)):
            masked_hours = slice(max(episode_starts[row] - start, 0), episode_stops[row] - start)
            tile_name = self.episodes["tile"].iloc[row]
            masked_cells = compute_nearest_tile_mask(self.tiles, tile_name, depths_mm.shape[1:])
            depths_mm[masked_hours, masked_cells] = np.nan
        return depths_mm

    def runs(self, split: str) -> list[Span]:
        """Return the gapless runs of observed hours in `split`, wet or dry, as (start, stop) indices."""
        return find_true_runs(self.get_split_mask(self._observed_runs, split))

    def windows(self, split: str, hours: int, history: int = 6, stride: int = 6) -> pd.DataFrame:
        """List continuations for training or scoring, one every `stride` hours through each episode in use.

        The columns are `episode`, `tile`, `first_index` and `hours`. A continuation starts at `first_index`,
        and the `history` hours before it are also in the episode. It may extend past the end of the episode.
        It has the requested `hours` unless a gap on its tile, an excluded episode or the end of `split`
        truncates it.
        """
        if hours < 1 or stride < 1 or history < 0:
            raise StormGenError(
                f"Invalid windows: hours={hours}, stride={stride}, history={history}; "
                "expected hours and stride of at least 1, and a history of at least 0."
            )
        rows = []
        for tile in self.tile_runs:
            run_stops = np.array([stop for _, stop in self.get_usable_runs(tile, split)])
            episodes = self.episodes[(self.episodes.tile == tile) & (self.episodes.split == split)]
            for episode in episodes[episodes.use].itertuples():
                run_stop = run_stops[run_stops.searchsorted(episode.stop_index)]
                for first_index in range(episode.first_index + history, episode.stop_index, stride):
                    rows.append((episode.episode, tile, first_index, min(hours, run_stop - first_index)))
        column_dtypes = {"episode": str, "tile": str, "first_index": int, "hours": int}
        table = pd.DataFrame(rows, columns=list(column_dtypes)).astype(column_dtypes)
        return table.sort_values(["first_index", "tile"], ignore_index=True)

    def get_usable_runs(self, tile: str, split: str | None = None) -> list[Span]:
        """Return the observed runs on `tile` outside excluded episodes, optionally within `split`."""
        is_usable = np.zeros(self.rain.sizes["time"], bool)
        for start, stop in self.tile_runs[tile]:
            is_usable[start:stop] = True
        for episode in self.episodes[(self.episodes.tile == tile) & ~self.episodes.use].itertuples():
            is_usable[episode.first_index : episode.stop_index] = False
        usable_runs = find_true_runs(is_usable)
        if split is None:
            return usable_runs
        return find_true_runs(self.get_split_mask(usable_runs, split))

    def get_split_mask(self, spans: list[Span], split: str) -> np.ndarray:
        """Return a mask (time,) of the hours that are both in one of the `spans` and in `split`."""
        if split not in SPLITS:
            raise StormGenError(f"There is no split '{split}'; choose from {', '.join(SPLITS)}.")
        split_start, split_stop = self._split_spans.get(split, (0, 0))
        mask = np.zeros(self.rain.sizes["time"], dtype=bool)
        for start, stop in spans:
            mask[max(start, split_start) : min(stop, split_stop)] = True
        return mask


def open_catalog(path: PathLike) -> Catalog:
    """Open a catalog, applying the exclusions in its `episodes.csv`.

    Parameters
    ----------
    path : path
        A directory written by `build_catalog` or `stormgen catalog`.

    Returns
    -------
    Catalog
        The catalog, with its rain in mm as a lazy array. An episode is excluded if its `use` in
        `episodes.csv` is no, and so is the same storm on other tiles. With "tile", or if its row was
        deleted, only that episode is excluded.

    Raises
    ------
    StormGenError
        If a file is absent, damaged or from a newer release, or if an edit to `episodes.csv` is ambiguous.

    Examples
    --------
    >>> catalog = stormgen.open_catalog("storms")
    >>> window = catalog.windows("test", hours=24).iloc[0]
    >>> depths_mm = catalog.fields(window.first_index, window.first_index + window.hours)
    """
    directory = Path(path)
    for file_name in (METADATA_FILE, EPISODES_FILE, RAIN_FILE):
        if not (directory / file_name).is_file():
            raise StormGenError(
                f"{directory} is not a catalog: it has no {file_name}. Create one with `stormgen catalog`."
            )
    try:
        return _load_catalog(directory, read_metadata(directory))
    except (ValueError, LookupError, TypeError) as error:
        raise StormGenError(f"{directory / METADATA_FILE} is damaged; build the catalog again.") from error


def read_metadata(directory: Path) -> dict[str, Any]:
    return json.loads((directory / METADATA_FILE).read_text(encoding="utf-8"))


def decode_tiles(metadata: dict[str, Any]) -> dict[str, Tile]:
    return {name: (slice(*tile["y"]), slice(*tile["x"])) for name, tile in metadata["tiles"].items()}


def _load_catalog(directory: Path, metadata: dict[str, Any]) -> Catalog:
    check_format_version(directory, metadata["format_version"], FORMAT_VERSION)
    rain = open_rain(directory / RAIN_FILE)
    if list(rain.shape) != metadata["shape"]:
        raise StormGenError(
            f"{directory / RAIN_FILE} is not the record that was cataloged; build the catalog again."
        )
    episodes = build_episode_table(metadata["episodes"], rain.indexes["time"])
    tiles = decode_tiles(metadata)
    uses = read_episode_uses(episodes, directory / EPISODES_FILE)
    return Catalog(
        path=directory,
        rain=rain,
        episodes=episodes.assign(use=compute_use_flags(episodes, uses, rain, tiles)),
        tiles=tiles,
        cell_km=metadata["settings"]["cell_km"],
        source_cell_km=metadata["source_cell_km"],
        product=metadata["product"],
        selected=metadata["selected"],
        wet_mm=metadata["wet_mm"],
        warnings=metadata["findings"],
        _split_spans={name: tuple(split["indices"]) for name, split in metadata["splits"].items()},
        _observed_runs=metadata["runs"],
        tile_runs={name: tile["runs"] for name, tile in metadata["tiles"].items()},
    )
