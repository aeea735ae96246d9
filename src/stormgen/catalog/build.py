"""Build a catalog directory from a rainfall record."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stormgen import __version__
from stormgen.catalog.diagnostics import list_catalog_warnings
from stormgen.catalog.episode_csv import write_episode_csv
from stormgen.catalog.episode_edits import (
    UNMATCHED_EDITS_KEY,
    EpisodeEdit,
    apply_episode_edits,
    read_episode_edits,
)
from stormgen.catalog.episode_table import build_episode_table, describe_episode
from stormgen.catalog.episodes import EpisodeRule, calibrate_wet_mm, find_episodes
from stormgen.catalog.preparation import PreparedRecord, write_prepared_record
from stormgen.catalog.splits import Span, compute_split_spans, resolve_split_starts
from stormgen.catalog.store import (
    EPISODES_FILE,
    FORMAT_VERSION,
    METADATA_FILE,
    RAIN_FILE,
    Catalog,
    decode_tiles,
    open_catalog,
)
from stormgen.catalog.tile_series import compute_tile_series
from stormgen.catalog.tiles import place_tiles
from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import Grid, as_rain, blocks, get_source_files, require_hourly
from stormgen.rainfall.artefacts.screen import RESTORE_ALL
from stormgen.rainfall.record import find_true_runs, format_time, is_enhanced
from stormgen.readers import open_rain
from stormgen.runtime import PathLike, Progress, ResultKind, write_csv, write_directory_atomically

_ARTEFACTS_FILE = "artefacts.csv"
_MIN_TILE_CELLS = 8
_REGRIDDING_TIME_FRACTION = 0.8  # Approximate; used only to scale progress reports.


def build_catalog(
    rain: xr.DataArray,
    out: PathLike,
    *,
    cell_km: float = 3,
    tile: int = 128,
    bbox: Sequence[float] | None = None,
    validation_from: str | datetime | None = None,
    test_from: str | datetime | None = None,
    buffer_hours: int = 24,
    rule: EpisodeRule | None = None,
    min_coverage: float = 0.8,
    screen_spikes: bool = True,
    restore: Sequence[str] = (),
    member: int = 0,
    picked: bool = False,
    progress: Progress | None = None,
) -> Catalog:
    """Detect and describe the storm episodes of an hourly record, and write them as a catalog.

    The record is cropped, regridded, divided into disjoint tiles and searched for episodes on each tile.

    Parameters
    ----------
    rain : xarray.DataArray
        Hourly depths (time, y, x) in mm, with NaN for missing data.
    out : path
        Catalog directory to write. An existing catalog is replaced only if the build succeeds. Its
        exclusions, and any columns added to its `episodes.csv`, pass to the episodes that overlap them.
    cell_km : float
        Cell size of the catalog's grid, in km.
    tile : int
        Side of a tile, in cells; at least 8.
    bbox : sequence of float, optional
        West, south, east and north limits, in degrees, to which the record is cropped.
    validation_from, test_from : str or datetime, optional
        First hour of the validation and test splits, in UTC unless an offset is given. By default the
        observed hours are divided about 70/15/15 between training, validation and test.
    buffer_hours : int
        Number of hours before the validation and test splits that belong to no split.
    rule : EpisodeRule, optional
        Episode thresholds. The default is `EpisodeRule()`.
    min_coverage : float
        Fraction of a tile that must have data in an hour; otherwise that hour is a gap on the tile.
    screen_spikes : bool
        Whether to set radar artefacts to missing before regridding. `artefacts.csv` lists them.
    restore : sequence of str
        Artefacts to accept as real rain: UTC times, dates, periods "FIRST/LAST", or cells "LON,LAT".
    member : int
        Index of the member to catalog, for corrected or downscaled rain. Only one is used, because the
        other members are realizations of the same hours.
    picked : bool
        Whether the record consists of storms that were picked for their size, instead of continuous
        observations. Such a catalog has no occurrence rates, and `train` learns the structure of rain from
        it but not its climatology. A RainyDay catalog is always treated as picked.
    progress : callable, optional
        Called with the work done, the total and the name of the stage.

    Returns
    -------
    Catalog
        The catalog that was written.

    Raises
    ------
    StormGenError
        If `rain` is not hourly, is a storm set or has no data in `bbox`, or if an option is out of range.

    Examples
    --------
    >>> rain = stormgen.open_rain("radar/")
    >>> catalog = stormgen.build_catalog(rain, "storms", tile=64, test_from="2019-07-27")
    >>> catalog.episodes.nlargest(5, "depth_mm")
    """
    rain = _select_member(as_rain(rain), member)
    if picked:
        rain = rain.assign_attrs(selected=1)
    rule = rule or EpisodeRule()
    _check_options(rain, tile, buffer_hours, min_coverage)
    times = rain.indexes["time"]
    validation_index, test_index = resolve_split_starts(times, validation_from, test_from)
    settings = {
        "cell_km": float(cell_km),
        "tile": int(tile),
        "bbox": None if bbox is None else [float(edge) for edge in bbox],
        "buffer_hours": int(buffer_hours),
        "min_coverage": float(min_coverage),
        "screen_spikes": bool(screen_spikes),
        "restore": list(restore),
        **asdict(rule),
    }

    with write_directory_atomically(out, get_source_files(rain), ResultKind.CATALOG) as directory:
        read_episode_edits(Path(out))  # Fails before the search if the edits are unreadable.
        prepared = write_prepared_record(
            rain,
            directory / RAIN_FILE,
            cell_km=cell_km,
            bbox=bbox,
            restore=restore if screen_spikes else [RESTORE_ALL],
            progress=_scale_progress(progress, 0, _REGRIDDING_TIME_FRACTION, "regridding"),
        )
        prepared_rain = open_rain(directory / RAIN_FILE)
        search_results = _search_record(
            prepared_rain,
            prepared,
            split_spans=compute_split_spans(prepared.is_observed, validation_index, test_index, buffer_hours),
            tile_cells=tile,
            rule=rule,
            min_coverage=min_coverage,
            progress=_scale_progress(progress, _REGRIDDING_TIME_FRACTION, 1, "finding episodes"),
        )
        episodes, unmatched_edits = apply_episode_edits(
            read_episode_edits(Path(out)),  # The user may have edited the file during the search.
            build_episode_table(search_results["episodes"], times),
            Grid.from_rain(prepared_rain),
            decode_tiles(search_results),
        )
        metadata = {
            "format_version": FORMAT_VERSION,
            "stormgen_version": __version__,
            "settings": settings,
            **search_results,
            UNMATCHED_EDITS_KEY: list(map(asdict, unmatched_edits)),
        }
        (directory / METADATA_FILE).write_text(json.dumps(metadata, indent=1), encoding="utf-8")
        write_episode_csv(episodes, directory / EPISODES_FILE)
        write_csv(prepared.artefacts.table, directory / _ARTEFACTS_FILE)

    _warn_of_unmatched_exclusions(unmatched_edits, out)
    return open_catalog(out)


def _select_member(rain: xr.DataArray, member: int) -> xr.DataArray:
    """Return one member of corrected or downscaled rain, and any other rain unchanged."""
    member_count = rain.sizes.get("member", 1)
    if member not in range(member_count):
        raise StormGenError(
            t"{Parameter('member')} is {member}; expected an index from 0 to {member_count - 1}."
        )
    if is_enhanced(rain):
        return rain.isel(member=member, drop=True, missing_dims="ignore")
    return rain


def _check_options(rain: xr.DataArray, tile: int, buffer_hours: int, min_coverage: float) -> None:
    require_hourly(rain, "A catalog")
    if "member" in rain.dims:
        raise StormGenError(
            "The rain has members, but a catalog requires a single record; give observed rain."
        )
    if tile < _MIN_TILE_CELLS:
        raise StormGenError(
            t"{Parameter('tile')} is {tile}, too small to contain a storm; "
            t"expected at least {_MIN_TILE_CELLS} cells."
        )
    if buffer_hours < 0:
        raise StormGenError(t"{Parameter('buffer_hours')} is {buffer_hours}; expected 0 or more.")
    if not 0 < min_coverage <= 1:
        raise StormGenError(
            t"{Parameter('min_coverage')} is {min_coverage}; expected a fraction above 0 and at most 1."
        )


def _search_record(
    rain: xr.DataArray,
    prepared: PreparedRecord,
    *,
    split_spans: dict[str, Span],
    tile_cells: int,
    rule: EpisodeRule,
    min_coverage: float,
    progress: Progress | None,
) -> dict[str, Any]:
    """Search the prepared record for episodes, and return the entries of `catalog.json` that describe it."""
    times = rain.indexes["time"]
    observed_runs = find_true_runs(prepared.is_observed)
    tiles = place_tiles(prepared.is_covered, tile_cells)
    training_rain = rain[slice(*split_spans["train"])]
    wet_mm = rule.wet_mm or calibrate_wet_mm(fields for _, fields in blocks(training_rain))
    series_by_tile = compute_tile_series(
        rain, observed_runs, tiles, prepared.is_covered, wet_mm, min_coverage, progress
    )
    episode_rows = _list_episode_rows(series_by_tile, split_spans, rule, Grid.from_rain(rain).cell_km)

    is_selected = bool(rain.attrs.get("selected"))
    tiled_cell_count = sum(prepared.is_covered[tile].sum() for tile in tiles.values())
    summed_depth_mm = sum(np.nansum(series["mean_mm"], dtype=float) for series in series_by_tile.values())
    catalog_warnings = list_catalog_warnings(
        build_episode_table(episode_rows, times),
        observed_hours_by_split={
            split: prepared.is_observed[start:stop].sum() for split, (start, stop) in split_spans.items()
        },
        tiled_fraction=tiled_cell_count / prepared.is_covered.sum(),
        total_depth_mm=summed_depth_mm,
        artefacts=prepared.artefacts,
        is_selected=is_selected,
    )
    split_entries = {
        split: {
            "start": format_time(times[start]),
            "end": format_time(times[stop - 1]),
            "indices": (start, stop),
        }
        for split, (start, stop) in split_spans.items()
    }
    tile_entries = {
        name: {
            "y": (rows.start, rows.stop),
            "x": (columns.start, columns.stop),
            "runs": find_true_runs(series_by_tile[name]["mean_mm"] >= 0),
        }
        for name, (rows, columns) in tiles.items()
    }
    return {
        "product": str(rain.attrs["product"]),
        "source_cell_km": float(rain.attrs["source_cell_km"]),
        "selected": is_selected,
        "shape": rain.shape,
        "observed_hours": int(prepared.is_observed.sum()),
        "spikes": len(prepared.artefacts.cells),
        "wet_mm": wet_mm,
        "findings": catalog_warnings,
        "splits": split_entries,
        "runs": observed_runs,
        "tiles": tile_entries,
        "episodes": episode_rows,
    }


def _list_episode_rows(
    series_by_tile: dict[str, np.ndarray], split_spans: dict[str, Span], rule: EpisodeRule, cell_km: float
) -> list[dict[str, object]]:
    """Return one row for each episode on any tile, numbered in order of start time and then of tile."""
    episodes = sorted(
        (episode.first_index, tile_name, episode)
        for tile_name, series in series_by_tile.items()
        for episode in find_episodes(series["mean_mm"], series["detected_fraction"], split_spans, rule)
    )
    return [
        {
            "episode": f"E{number:04}",
            "tile": tile_name,
            **describe_episode(episode, series_by_tile[tile_name], cell_km),
        }
        for number, (_, tile_name, episode) in enumerate(episodes, start=1)
    ]


def _warn_of_unmatched_exclusions(unmatched_edits: Sequence[EpisodeEdit], out: PathLike) -> None:
    periods = dict.fromkeys(f"{edit.start} to {edit.end}" for edit in unmatched_edits if edit.is_excluded)
    if periods:
        message = (
            f"No episode of {out} overlaps these earlier exclusions, which are retained for a later rebuild: "
            f"{', '.join(periods)}."
        )
        warnings.warn(message, StormGenWarning, stacklevel=3)


def _scale_progress(
    progress: Progress | None, start_fraction: float, end_fraction: float, stage_name: str
) -> Progress | None:
    """Return a callback that maps the progress of one stage onto its interval of the overall progress."""
    if progress is None:
        return None

    def report_stage(done: float, total: float, note: str = "") -> None:
        progress(start_fraction + (end_fraction - start_fraction) * done / total, 1, stage_name)

    return report_stage
