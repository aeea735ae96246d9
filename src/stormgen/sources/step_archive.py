"""Archives with separate files for each time step: cache the cropped fields, and join them into a record.

Ten years of HRRR are about 35 GB to download. A study needs a hundredth of that, so only that is cached.
"""

import io
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall import Grid, create_rain_array, crop_to_bbox
from stormgen.rainfall.grid import parse_crs
from stormgen.rainfall.record import Depths, LazyRain, build_record_coords, create_record, format_time
from stormgen.readers import open_rain
from stormgen.sources.http_client import CorruptFileError
from stormgen.sources.jobs import DownloadJob, DownloadPlan, MissingFiles, get_missing_reason
from stormgen.sources.request import (
    BoundingBox,
    DownloadRequest,
    compute_archive_mask,
    expand_bbox,
    get_utc_now,
)

type FileContents = Mapping[str, bytes]
"""The content of each downloaded file, by its name."""

CACHE_MARGIN_KM = 10.0
"""Cached around the box, since a grid that has shifted slightly may need one more row to cover it."""
_MAX_GRID_SHIFT_CELLS = 0.05  # HRRR's grid shifted by 0.018 of a cell in 2018.
_RESUME_WINDOW = pd.Timedelta(hours=1)


@dataclass(frozen=True, kw_only=True)
class StepArchive:
    """An archive whose `download_step(end_time)` returns the files of the time step that ends then.

    `name` is its directory in the cache, and `title` its name in messages. Steps last `step_h` hours, and
    one ends at `phase_h` UTC each day. A step may be reissued for `revision_days` after it ends.
    """

    name: str
    title: str
    first_end_time: str
    estimated_step_bytes: int
    max_concurrency: int
    download_step: Callable[[pd.Timestamp], FileContents]
    step_h: int = 1
    phase_h: int = 0
    revision_days: int = 0


def plan_step_downloads(archive: StepArchive, request: DownloadRequest) -> DownloadPlan:
    """Return a plan with one job for each requested time step that the archive can have."""
    end_times = request.compute_end_times(archive.step_h, archive.phase_h)
    is_in_archive = compute_archive_mask(end_times, archive.first_end_time, archive.title)
    directory = request.cache_directory / archive.name / "_".join(f"{edge:.4f}" for edge in request.bbox)
    job_by_end_time = {}
    for end_time in end_times[is_in_archive]:
        path = directory / f"{end_time:%Y/%m/%Y%m%dT%H}.npz"
        job_by_end_time[end_time] = DownloadJob(
            name=format_time(end_time),
            path=path,
            estimated_bytes=archive.estimated_step_bytes,
            download=partial(archive.download_step, end_time),
            encode=partial(_encode_cropped_field, archive, request.bbox, end_time),
            is_stale=_is_provisional(archive, end_time, path),
        )
    cache_paths = [job_by_end_time[time].path if time in job_by_end_time else None for time in end_times]
    build_record = partial(_build_record, archive, request.bbox, end_times, cache_paths)
    return DownloadPlan(list(job_by_end_time.values()), archive.max_concurrency, build_record)


def _is_provisional(archive: StepArchive, end_time: pd.Timestamp, path: Path) -> bool:
    """Return True if the step was cached before it became final, and not just now by a run being resumed."""
    if not archive.revision_days or not path.exists():
        return False
    cached_time = pd.Timestamp(path.stat().st_mtime, unit="s")
    final_time = end_time + pd.Timedelta(days=archive.revision_days)
    return cached_time < min(final_time, get_utc_now() - _RESUME_WINDOW)


def _encode_cropped_field(
    archive: StepArchive, bbox: BoundingBox, end_time: pd.Timestamp, files: FileContents
) -> bytes:
    """Decode one step's files, and return the field around `bbox` in the cache's NPZ format."""
    with tempfile.TemporaryDirectory(prefix="stormgen-") as temporary_directory:
        paths = [Path(temporary_directory, name) for name in files]
        for path in paths:
            path.write_bytes(files[path.name])
        with _report_as_corrupt(temporary_directory):
            rain = open_rain(paths)
        if list(rain["time"].values) != [end_time] or rain["step"].values != pd.Timedelta(
            hours=archive.step_h
        ):
            raise CorruptFileError(f"{paths[0].name} contains the rain of another time or duration")
        crop_to_bbox(rain, bbox)  # Rejects a box outside the grid at the first file, in the user's numbers.
        rain = crop_to_bbox(rain, expand_bbox(bbox, CACHE_MARGIN_KM))
        with _report_as_corrupt(temporary_directory):
            depths_mm = rain.values[0]
    grid = Grid.from_rain(rain)
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer, depths=depths_mm, x=grid.x, y=grid.y, sizes=[grid.dx, grid.dy], crs=grid.crs.to_wkt().encode()
    )
    return buffer.getvalue()


@contextmanager
def _report_as_corrupt(temporary_directory: str) -> Iterator[None]:
    """Convert a reader's error to CorruptFileError."""
    try:
        yield
    except StormGenError as error:
        # The remedy and the temporary directory are omitted, since the user never sees this file.
        cause, _, _ = str(error).replace(temporary_directory, "").lstrip("/\\").partition("; ")
        raise CorruptFileError(cause) from error


def _load_cached_field(path: Path) -> tuple[Depths, Grid]:
    """Return a cached field and its grid. A damaged file is deleted, so that the next run downloads it."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            crs = parse_crs(arrays["crs"].item().decode())
            return arrays["depths"], Grid(arrays["x"], arrays["y"], crs, *arrays["sizes"])
    except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        path.unlink(missing_ok=True)
        raise StormGenError(
            f"The cached file {path} is damaged or missing; fetch again to replace it."
        ) from error


def _build_record(
    archive: StepArchive,
    bbox: BoundingBox,
    end_times: pd.DatetimeIndex,
    cache_paths: Sequence[Path | None],
    missing_files: MissingFiles,
) -> xr.DataArray:
    """Return the record, on the grid of its last field. At least one field must be cached."""
    reasons = np.array([get_missing_reason(path, missing_files) for path in cache_paths], object)
    is_present = reasons == ""
    path_by_time_index = {index: path for index, path in enumerate(cache_paths) if path and is_present[index]}
    last_depths_mm, last_grid = _load_cached_field(path_by_time_index[max(path_by_time_index)])
    last_field = create_rain_array(last_depths_mm[None], end_times[:1], last_grid)
    grid = Grid.from_rain(crop_to_bbox(last_field, bbox))
    coords = build_record_coords(end_times.values, np.timedelta64(archive.step_h, "h"), grid, is_present)
    depths = LazyRain(partial(_read_depths, path_by_time_index, grid), (len(end_times), *grid.shape))
    return create_record(depths, coords | {"missing_because": ("time", reasons)}, {"product": archive.title})


def _read_depths(
    path_by_time_index: Mapping[int, Path], grid: Grid, time_indices: np.ndarray, rows: slice, columns: slice
) -> Depths:
    depths_mm = np.full((len(time_indices), *grid.select_window(rows, columns).shape), np.nan, np.float32)
    for output_index, time_index in enumerate(time_indices):
        if path := path_by_time_index.get(time_index):
            cached_depths_mm, cached_grid = _load_cached_field(path)
            window = _find_window(cached_grid, grid, path)
            depths_mm[output_index] = cached_depths_mm[window][rows, columns]
    return depths_mm


def _find_window(cached_grid: Grid, record_grid: Grid, path: Path) -> tuple[slice, slice]:
    """Return the rows and columns of `cached_grid` that `record_grid` covers. Their cells must coincide."""
    column_positions, row_positions = cached_grid.locate_points(
        record_grid.x[[0, -1]], record_grid.y[[0, -1]], record_grid.crs
    )
    # (axis, first or last cell), as fractional indices into the cached field.
    corner_indices = np.array([row_positions, column_positions]) - 0.5
    start_indices = np.round(corner_indices[:, 0]).astype(int)
    stop_indices = start_indices + record_grid.shape
    shift_cells = np.abs(corner_indices - np.stack([start_indices, stop_indices - 1], axis=1)).max()
    is_outside = (start_indices < 0).any() or (stop_indices > cached_grid.shape).any()
    if shift_cells > _MAX_GRID_SHIFT_CELLS or is_outside:
        raise StormGenError(
            f"The archive's grid changed after {path.stem}; fetch the periods before and after separately."
        )
    return slice(start_indices[0], stop_indices[0]), slice(start_indices[1], stop_indices[1])
