"""Open any set of rain files as one record."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import xarray as xr

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.rainfall.decoding.concatenation import concatenate_segments
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions, attribute_errors_to
from stormgen.rainfall.decoding.read_ahead import ReadAheadCache
from stormgen.rainfall.decoding.time_zones import resolve_utc_offset_s
from stormgen.rainfall.record import SECOND
from stormgen.readers.format_detection import detect_reader, find_rain_files
from stormgen.readers.parallel_indexing import index_files
from stormgen.readers.zarr_store import read_zarr
from stormgen.runtime import PathLike, is_url


def open_rain(
    sources: PathLike | Iterable[PathLike],
    *,
    variable: str | None = None,
    units: str | None = None,
    crs: str | None = None,
    stamp: str | None = None,
    time_zone: str | None = None,
    keep_step: bool = False,
    keep_zeros: bool = False,
    read_ahead: bool = False,
) -> xr.DataArray:
    """Open gridded rainfall files as one lazily read record.

    The format (NetCDF, Zarr, HDF5, GRIB, GeoTIFF, ESRI grids, RADOLAN or HEC-DSS) is detected from each
    file's contents. Where files overlap in time, they are compared as they are read, and an error names any
    that disagree.

    Parameters
    ----------
    sources : str, path-like, or an iterable of them
        Files, directories, glob patterns or Zarr URLs, in any order.
    variable : str, optional
        The variable that contains the rain, if the file has several candidates. "A+B" adds two.
    units : str, optional
        The units of the stored values, such as "mm", "in" or "mm/h". "mm cumulative" marks running totals,
        and "mm over 6h" states the accumulation period. Units that contradict the file's own are refused,
        unless they end in "override".
    crs : str, optional
        The CRS of the file's coordinates, such as "EPSG:5070". Overrides the file.
    stamp : {"start", "middle", "end"}, optional
        Whether each time marks the start, the middle or the end of its interval. Time bounds in the file
        take precedence.
    time_zone : str, optional
        The fixed offset of the files' times, such as "UTC-6", if they are local times or their zone is an
        ambiguous abbreviation such as CST.
    keep_step : bool, default False
        Keep time steps shorter than an hour, which are otherwise summed to hours. `basin_rain`, `flood` and
        `export` use the shorter steps; other functions sum them to hours on entry.
    keep_zeros : bool, default False
        Read cells that are zero for whole years as dry. By default they are missing if it rains often on the
        rest of the grid, because many products write zero beyond radar range. A record written from the
        result keeps this setting.
    read_ahead : bool, default False
        Cache values while indexing, using up to 256 MB. This speeds up a job that reads every value of many
        small NetCDF files.

    Returns
    -------
    xarray.DataArray
        Depth in mm per time step, with dimensions (time, y, x), or (member, time, y, x) for a storm set.
        Times are interval ends in UTC. Missing cells and time steps that no file covers are NaN.

    Raises
    ------
    StormGenError
        If a file is missing, damaged or not rain, if the files differ in grid or time step, or if one of
        `variable`, `units`, `crs` and `stamp` is needed and not given.

    Notes
    -----
    The accumulation period comes from the time bounds, the product, or else the spacing of the times. Of a
    radar product that is issued more often than its duration, one series of whole steps is kept.

    The test for running totals reads the first 48 steps in which the values change: a total never decreases
    in two consecutive steps, and depths do whenever a storm tapers off. A differenced step is missing if the
    total before it is.

    The limits are 200 million cells, 20 million time steps, and 1 GB for a decompressed file.

    Examples
    --------
    >>> rain = stormgen.open_rain("mrms/*.grib2.gz")
    >>> rain = stormgen.open_rain("geotiffs", units="mm", stamp="end")
    >>> daily_total_mm = rain.sel(time="2017-08-27").sum("time", skipna=False)
    """
    read_ahead_cache = ReadAheadCache() if read_ahead else None
    options = ReadOptions(variable, units, crs and str(crs), stamp, read_ahead_cache, time_zone)
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    segments_by_path: dict[Path, list[FileSegment]] = {}
    paths_by_source = {source: [] if is_url(source) else find_rain_files(source) for source in sources}
    all_paths = dict.fromkeys(chain.from_iterable(paths_by_source.values()))
    indexed_segments = index_files(_index_file, list(all_paths), options)
    for source, paths in paths_by_source.items():
        if is_url(source):
            segments_by_path[Path(source)] = _index_url(str(source), options)
        segments_by_path |= _exclude_derived_outputs({path: indexed_segments[path] for path in paths})
    if not segments_by_path:
        raise StormGenError("No rain was given; name one or more files, a directory or a pattern.")
    segments = [segment for file_segments in segments_by_path.values() for segment in file_segments]
    if not segments:
        first_path = next(iter(segments_by_path))
        raise StormGenError(f"{first_path}: hour 0 of a forecast contains no rain; give hour 1 or later.")
    if time_zone:
        segments = [_shift_to_utc(segment, time_zone) for segment in segments]
    keep_zeros = keep_zeros or any(segment.attrs.get("keep_zeros") for segment in segments)
    rain = concatenate_segments(segments, keep_step=keep_step, keep_zeros=keep_zeros)
    if keep_zeros:
        rain.attrs["keep_zeros"] = 1
    url_by_path = {Path(source): source for source in paths_by_source if is_url(source)}
    rain.encoding["sources"] = tuple(url_by_path.get(path, path.absolute()) for path in segments_by_path)
    return rain


def _shift_to_utc(segment: FileSegment, time_zone: str) -> FileSegment:
    offset = resolve_utc_offset_s(time_zone) * SECOND
    return replace(
        segment,
        times=segment.times - offset,
        starts=None if segment.starts is None else segment.starts - offset,
        presumed_starts=None if segment.presumed_starts is None else segment.presumed_starts - offset,
    )


def _index_url(url: str, options: ReadOptions) -> list[FileSegment]:
    if not url.rstrip("/").lower().endswith(".zarr"):
        raise StormGenError(f"{url}: only a .zarr store is read from a URL; download other files first.")
    with attribute_errors_to(url):
        return read_zarr(url, options)


def _index_file(path: Path, options: ReadOptions) -> list[FileSegment]:
    with attribute_errors_to(path):
        reader = detect_reader(path)
        return reader(path, options)


def _exclude_derived_outputs(
    segments_by_path: Mapping[Path, list[FileSegment]],
) -> dict[Path, list[FileSegment]]:
    """Drop, with a warning, what StormGen derived from the files of one source and wrote among them.

    These are storm sets next to observed rain, and StormGen records next to external files on another grid.
    """
    first_segments = {path: segments[0] for path, segments in segments_by_path.items() if segments}
    stormgen_paths = {path for path, segment in first_segments.items() if "stormgen_format" in segment.attrs}
    external_grid = next(
        (segment.layout.grid for path, segment in first_segments.items() if path not in stormgen_paths), None
    )
    has_only_storm_sets = all(segment.members for segment in first_segments.values())
    has_observed_rain = external_grid is not None or not has_only_storm_sets

    def is_derived(segment: FileSegment) -> bool:
        if has_observed_rain and segment.members:
            return True
        return external_grid is not None and segment.layout.grid != external_grid

    excluded_paths = {path for path in stormgen_paths if is_derived(first_segments[path])}
    if excluded_paths:
        description = str(min(excluded_paths))
        if len(excluded_paths) > 1:
            description += f" and {len(excluded_paths) - 1:,} more"
        message = f"Skipped {description}: StormGen's own output, not part of the rain record next to it."
        warnings.warn(message, StormGenWarning, stacklevel=3)
    return {path: segments for path, segments in segments_by_path.items() if path not in excluded_paths}
