"""AORC version 1.1: one Zarr store per year, of which only the required chunks are cached."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numcodecs
import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall import Grid, crop_to_bbox
from stormgen.rainfall.record import HOUR, Depths, LazyRain, build_record_coords, create_record
from stormgen.readers import open_rain
from stormgen.sources.cache import compute_short_checksum, write_cache_file
from stormgen.sources.http_client import DownloadError, HttpClient, NotFoundError, create_s3_service
from stormgen.sources.jobs import OUTSIDE_ARCHIVE_REASON, DownloadJob, DownloadPlan, MissingFiles
from stormgen.sources.request import DownloadRequest, check_coverage, compute_archive_mask, get_utc_now

AORC_SERVICE = create_s3_service("noaa-nws-aorc-v1-1-1km")
AORC_BBOX = (-130, 20, -60, 55)
_TITLE = "AORC v1.1"
_RAIN_VARIABLE = "APCP_surface"
_DIMENSIONS = ("time", "latitude", "longitude")
_ARRAY_NAMES = (_RAIN_VARIABLE, *_DIMENSIONS)
_SAFE_CODECS = ("zstd", "blosc", "zlib", "gzip", "lz4")  # Others, such as pickle, execute what they decode.
_FILL_VALUE = -32767
_TYPICAL_COMPRESSION_RATIO = 25
_MAX_CACHE_AGE = pd.Timedelta(days=30)
_BLANK_HOUR_REASON = "blank in the archive over the whole area"


@dataclass(frozen=True)
class _YearStore:
    """A year's store. `directory` is its copy in the cache, and `array_metadata` has each `.zarray`."""

    client: HttpClient
    year: int
    directory: Path
    array_metadata: Mapping[str, Any]

    def create_chunk_job(self, array_name: str, chunk_index: tuple[int, ...]) -> DownloadJob:
        metadata = self.array_metadata[array_name]
        separator = "/" if metadata.get("dimension_separator") == "/" else "."
        key = f"{array_name}/{separator.join(map(str, chunk_index))}"
        remote_path = f"{self.year}.zarr/{key}"
        chunk_bytes = math.prod(metadata["chunks"]) * np.dtype(metadata["dtype"]).itemsize
        is_valid_chunk = partial(_is_valid_chunk, metadata["compressor"], chunk_bytes)

        path = self.directory / key

        def download_chunk() -> bytes:
            cached_body = path.read_bytes() if path.exists() else None
            try:
                return self.client.download_file(
                    AORC_SERVICE, remote_path, is_valid_chunk, cached_body=cached_body
                ).body
            except NotFoundError:
                path.unlink(missing_ok=True)
                raise

        estimated_bytes = chunk_bytes // _TYPICAL_COMPRESSION_RATIO
        return DownloadJob(remote_path, path, estimated_bytes, download_chunk)


@dataclass(frozen=True)
class _RainChunk:
    """A chunk of rain. `requested_index` selects the requested (hours, rows, columns) within it."""

    job: DownloadJob
    metadata: Mapping[str, Any]
    requested_index: tuple[slice, slice, slice]

    def read_missing_mask(self) -> np.ndarray:
        """Return which requested values of the cached chunk are missing. All are, if it is damaged."""
        content = _decode_chunk(self.metadata["compressor"], self.job.path.read_bytes())
        shape = self.metadata["chunks"]
        dtype = np.dtype(self.metadata["dtype"])
        if len(content) != math.prod(shape) * dtype.itemsize:
            return np.ones(shape, bool)[self.requested_index]
        values = np.frombuffer(content, dtype).reshape(shape, order=self.metadata["order"])
        values = values[self.requested_index]
        return ~(values >= 0) | (values == float(self.metadata["fill_value"]))

    def is_stale(self) -> bool:
        """Return True if a cached chunk is old or has missing values, since NOAA repairs chunks in place."""
        if not self.job.path.exists():
            return False
        age = get_utc_now() - pd.Timestamp(self.job.path.stat().st_mtime, unit="s")
        return age > _MAX_CACHE_AGE or bool(self.read_missing_mask().any())


class _ChunkedPeriod(NamedTuple):
    """The requested hours that share a chunk of the time axis, and the chunks that cover the area then."""

    end_times: pd.DatetimeIndex
    chunks: list[_RainChunk]


def plan_aorc(request: DownloadRequest) -> DownloadPlan:
    """Plan AORC. Each store's coordinates are downloaded now, since they determine the required chunks."""
    check_coverage(AORC_BBOX, request.bbox, _TITLE)
    end_times = request.compute_end_times()
    is_in_archive = compute_archive_mask(end_times, "1979-01-01", _TITLE)
    yearly_records: list[xr.DataArray] = []
    periods: list[_ChunkedPeriod] = []
    for year in end_times[is_in_archive].year.unique():
        try:
            store = _open_year_store(request, year)
        except NotFoundError:
            continue
        except DownloadError as error:
            raise StormGenError(f"{_TITLE} for {year} cannot be opened ({error}); try again later.") from None
        record = crop_to_bbox(open_rain(store.directory, variable=_RAIN_VARIABLE), request.bbox)
        yearly_records.append(record)
        periods += _plan_chunks(store, record, end_times)
    jobs = [replace(chunk.job, is_stale=chunk.is_stale()) for period in periods for chunk in period.chunks]
    if not jobs:
        raise StormGenError(f"{_TITLE} has no data for this period, and lags by months; try mrms or stage4.")
    build_record = partial(_build_record, end_times, yearly_records, periods)
    return DownloadPlan(jobs, AORC_SERVICE.max_concurrency, build_record)


def _plan_chunks(
    store: _YearStore, cropped_record: xr.DataArray, end_times: pd.DatetimeIndex
) -> list[_ChunkedPeriod]:
    """Return, for each required chunk of the time axis, its requested times and the chunks of the area."""
    metadata = store.array_metadata[_RAIN_VARIABLE]
    chunk_hours, chunk_height, chunk_width = metadata["chunks"]
    with xr.open_zarr(store.directory, chunks=None) as dataset:
        store_times = dataset.indexes["time"]
        rows = np.flatnonzero(np.isin(dataset["latitude"], cropped_record["y"]))
        columns = np.flatnonzero(np.isin(dataset["longitude"], cropped_record["x"]))
    windows = list(product(_split_into_chunks(rows, chunk_height), _split_into_chunks(columns, chunk_width)))
    time_indices = np.flatnonzero(store_times.isin(end_times))
    periods = []
    for time_chunk, hour_slice in _split_into_chunks(time_indices, chunk_hours):
        chunks = [
            _RainChunk(
                store.create_chunk_job(_RAIN_VARIABLE, (time_chunk, row_chunk, column_chunk)),
                metadata,
                (hour_slice, row_slice, column_slice),
            )
            for (row_chunk, row_slice), (column_chunk, column_slice) in windows
        ]
        periods.append(_ChunkedPeriod(store_times[time_chunk * chunk_hours :][hour_slice], chunks))
    return periods


def _split_into_chunks(indices: np.ndarray, chunk_size: int) -> list[tuple[int, slice]]:
    """Return the index of each chunk that consecutive `indices` touch, and their slice within it."""
    chunk_indices, offsets = np.divmod(indices, chunk_size)
    slices = []
    for chunk_index in np.unique(chunk_indices).tolist():
        chunk_offsets = offsets[chunk_indices == chunk_index]
        slices.append((chunk_index, slice(chunk_offsets[0], chunk_offsets[-1] + 1)))
    return slices


def _open_year_store(request: DownloadRequest, year: int) -> _YearStore:
    """Cache a store's metadata and coordinates. A store that was extended or rebuilt gets a new directory."""
    response = request.client.download_file(AORC_SERVICE, f"{year}.zarr/.zmetadata", _parse_metadata)
    metadata = _parse_metadata(response.body)
    # A rebuild can leave the metadata identical, but not its modification time.
    checksum = compute_short_checksum(response.body + (response.last_modified or "").encode())
    directory = request.cache_directory / "aorc" / f"{year}-{checksum}.zarr"
    array_metadata = {name: metadata[f"{name}/.zarray"] for name in _ARRAY_NAMES}
    store = _YearStore(request.client, year, directory, array_metadata)
    if (directory / ".zgroup").exists():
        return store
    for dimension in _DIMENSIONS:
        _download_coordinate(store, dimension)
    consolidated_metadata = {"zarr_consolidated_format": 1, "metadata": metadata}
    write_cache_file(directory / ".zmetadata", json.dumps(consolidated_metadata).encode())
    for key, content in metadata.items():
        write_cache_file(directory / key, json.dumps(content).encode())
    return store


def _download_coordinate(store: _YearStore, dimension: str) -> None:
    metadata = store.array_metadata[dimension]
    for chunk_index in range(math.ceil(metadata["shape"][0] / metadata["chunks"][0])):
        job = store.create_chunk_job(dimension, (chunk_index,))
        try:
            write_cache_file(job.path, job.download())
        except NotFoundError:
            raise StormGenError(f"{_TITLE} lacks {job.name}, a coordinate; try again later.") from None


def _parse_metadata(body: bytes) -> dict[str, Any]:
    """Return the consolidated metadata of the rain and its coordinates, or {} if it is invalid or unsafe.

    `.zgroup` comes last, so that it is written last and marks a complete copy.
    """
    array_keys = [f"{name}/{filename}" for name in _ARRAY_NAMES for filename in (".zarray", ".zattrs")]
    try:
        store_metadata = json.loads(body)["metadata"]
        metadata = {key: store_metadata[key] for key in (*array_keys, ".zgroup")}
        if not all(_has_safe_codecs(metadata[f"{name}/.zarray"]) for name in _ARRAY_NAMES):
            return {}
        if tuple(metadata[f"{_RAIN_VARIABLE}/.zattrs"]["_ARRAY_DIMENSIONS"]) != _DIMENSIONS:
            return {}
        rain_metadata = metadata[f"{_RAIN_VARIABLE}/.zarray"]
        if rain_metadata["fill_value"] is None:  # Absent chunks would otherwise be read as dry.
            rain_metadata["fill_value"] = _FILL_VALUE
    except ValueError, KeyError, TypeError:
        return {}
    return metadata


def _has_safe_codecs(array_metadata: Mapping[str, Any]) -> bool:
    compressor = array_metadata["compressor"]
    return not array_metadata["filters"] and (not compressor or compressor["id"] in _SAFE_CODECS)


def _is_valid_chunk(compressor: dict[str, Any] | None, expected_bytes: int, body: bytes) -> bool:
    return len(_decode_chunk(compressor, body)) == expected_bytes


def _decode_chunk(compressor: dict[str, Any] | None, body: bytes) -> bytes:
    """Return the decompressed chunk, which is empty if `body` is damaged."""
    try:
        return bytes(numcodecs.get_codec(compressor).decode(body)) if compressor else body
    except Exception:  # Each codec raises its own exception types.
        return b""


def _build_record(
    end_times: pd.DatetimeIndex,
    yearly_records: Sequence[xr.DataArray],
    periods: Sequence[_ChunkedPeriod],
    missing_files: MissingFiles,
) -> xr.DataArray:
    grid = Grid.from_rain(yearly_records[-1])
    if any(Grid.from_rain(record) != grid for record in yearly_records):
        raise StormGenError(f"{_TITLE} has different grids in these years; fetch them separately.")
    reasons = np.full(len(end_times), OUTSIDE_ARCHIVE_REASON, object)
    for period in periods:
        reasons[end_times.get_indexer(period.end_times)] = _find_missing_reasons(period, missing_files)
    is_present = reasons == ""
    coords = build_record_coords(end_times.values, HOUR, grid, is_present)
    read_depths = partial(_read_depths, yearly_records, end_times.where(is_present))
    depths = LazyRain(read_depths, (len(end_times), *grid.shape))
    return create_record(depths, coords | {"missing_because": ("time", reasons)}, {"product": _TITLE})


def _find_missing_reasons(period: _ChunkedPeriod, missing_files: MissingFiles) -> list[str]:
    """Return why each hour is missing, or "" if it is present.

    A chunk that is all sea is never stored, so an hour is missing only if a chunk failed or no cell has data.
    """
    hour_count = len(period.end_times)
    missing_chunks = [
        missing_files[chunk.job.path] for chunk in period.chunks if chunk.job.path in missing_files
    ]
    for missing_chunk in missing_chunks:
        if missing_chunk.is_failure:
            return [missing_chunk.reason] * hour_count
    if len(missing_chunks) == len(period.chunks):
        return [missing_chunks[0].reason] * hour_count
    is_blank = np.ones(hour_count, bool)
    for chunk in period.chunks:
        if is_blank.any() and chunk.job.path not in missing_files:
            is_blank &= chunk.read_missing_mask().all((1, 2))
    return np.where(is_blank, _BLANK_HOUR_REASON, "").tolist()


def _read_depths(
    yearly_records: Sequence[xr.DataArray],
    present_times: pd.DatetimeIndex,
    time_indices: np.ndarray,
    rows: slice,
    columns: slice,
) -> Depths:
    """Read from the cached stores. `present_times` is the record's time axis, with NaT for missing hours."""
    shape = (len(time_indices), rows.stop - rows.start, columns.stop - columns.start)
    depths_mm = np.full(shape, np.nan, np.float32)
    for record in yearly_records:
        store_indices = record.indexes["time"].get_indexer(present_times[time_indices])
        is_in_year = store_indices >= 0
        depths_mm[is_in_year] = record.variable[store_indices[is_in_year], rows, columns].values
    return depths_mm
