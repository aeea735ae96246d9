"""NBM exceedance probabilities of 24-hour depths, saved as GRIB under the archive's names for `open_nbm`."""

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stormgen.analogs import AnalogSettings
from stormgen.errors import Parameter, StormGenError
from stormgen.readers.nbm import open_nbm
from stormgen.runtime import PathLike, write_csv, write_directory_atomically
from stormgen.sources.grib_index import IndexEntry, download_index, download_message
from stormgen.sources.http_client import (
    CorruptFileError,
    HttpClient,
    HttpResponse,
    NotFoundError,
    create_s3_service,
)
from stormgen.sources.jobs import DownloadJob, DownloadPlan, MissingFiles, get_missing_reason
from stormgen.sources.request import DownloadRequest, check_coverage, compute_archive_mask

NBM_SERVICE = create_s3_service("noaa-nbm-grib2-pds")
NBM_BBOX = (-138.4, 19.2, -59.0, 57.1)
DEFAULT_LEADS_H = (24, 30, 36)
"""A run is published 6 to 8 hours late, so these include the newest forecast six hours into a window."""
PUBLICATION_TIMES_FILE = "available.csv"
_VALID_LEADS_H = range(24, 277, 6)
_WINDOW_H = 24
_WINDOW = pd.Timedelta(hours=_WINDOW_H)
_ESTIMATED_MESSAGE_BYTES = 2_000_000
_HTTP_DATE_FORMAT = "%a, %d %b %Y %H:%M:%S GMT"


class _Forecast(NamedTuple):
    """The probability of over `threshold_mm` in the 24 h from `start`, ending `lead_h` after the cycle."""

    start: pd.Timestamp
    lead_h: int
    threshold_mm: float

    @property
    def cycle(self) -> pd.Timestamp:
        return self.start + _WINDOW - pd.Timedelta(hours=self.lead_h)

    @property
    def archive_path(self) -> str:
        return f"blend.{self.cycle:%Y%m%d/%H}/qmd/blend.t{self.cycle:%H}z.qmd.f{self.lead_h:03}.co.grib2"


class _ForecastDownloader:
    """Downloads forecasts from several threads, requesting each file's index once for all its thresholds."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._get_index = lru_cache(maxsize=4 * NBM_SERVICE.max_concurrency)(self._download_index)

    def download_forecast(self, forecast: _Forecast) -> HttpResponse:
        with self._lock:
            index = self._get_index(forecast.archive_path)
        if isinstance(index, NotFoundError):
            raise NotFoundError(index.message)
        window_h = (forecast.lead_h - _WINDOW_H, forecast.lead_h)
        qualifier = f"prob >{forecast.threshold_mm:g}"
        for entry in index:
            if entry.window_h == window_h and entry.qualifier == qualifier:
                return download_message(self._client, NBM_SERVICE, forecast.archive_path, entry)
        raise NotFoundError("not among the file's 24-hour thresholds")

    def _download_index(self, archive_path: str) -> list[IndexEntry] | NotFoundError:
        """Return the error for an absent index instead of raising it, so that it is cached too."""
        try:
            return download_index(self._client, NBM_SERVICE, archive_path)
        except NotFoundError as error:
            return error


def plan_nbm(
    request: DownloadRequest,
    thresholds_mm: Sequence[float] | None = None,
    leads_h: Sequence[float] = DEFAULT_LEADS_H,
) -> DownloadPlan:
    """Plan the 24-hour windows that start at 00, 06, 12 or 18Z in the period. Messages are not cropped."""
    check_coverage(NBM_BBOX, request.bbox, "NBM")
    forecasts = _list_forecasts(request, thresholds_mm, leads_h)
    cycles = pd.DatetimeIndex([forecast.cycle for forecast in forecasts])
    archive_mask = compute_archive_mask(cycles, "2020-05-01", "NBM")
    downloader = _ForecastDownloader(request.client)
    job_by_forecast = {
        forecast: DownloadJob(
            name=f"{forecast.archive_path}, {forecast.threshold_mm:g} mm",
            path=request.cache_directory / "nbm" / f"{forecast.archive_path}-{forecast.threshold_mm:g}",
            estimated_bytes=_ESTIMATED_MESSAGE_BYTES,
            download=partial(downloader.download_forecast, forecast),
            encode=partial(_encode_cache_entry, forecast),
        )
        for forecast, is_in_archive in zip(forecasts, archive_mask, strict=True)
        if is_in_archive
    }
    build_table = partial(_build_table, forecasts, job_by_forecast)
    return DownloadPlan(list(job_by_forecast.values()), NBM_SERVICE.max_concurrency, build_table)


def list_missing_forecasts(table: pd.DataFrame) -> pd.DataFrame:
    """Return the `start`, `end`, `hours` and `reason` of each missing forecast in a result of `fetch`."""
    missing_rows = table[table["missing_because"] != ""].reset_index(drop=True)
    reasons = [
        f"{row.threshold_mm:g} mm at lead {row.lead_h} h: {row.missing_because}"
        for row in missing_rows.itertuples()
    ]
    return missing_rows[["start"]].assign(
        end=missing_rows["start"] + _WINDOW, hours=_WINDOW_H, reason=reasons
    )


def write_nbm(table: pd.DataFrame, out: PathLike, input_paths: Sequence[PathLike] = ()) -> None:
    """Write the GRIB files with the archive's modification times, and list those in case they are copied."""
    present_rows = table[table["missing_because"] == ""]
    with write_directory_atomically(out, input_paths) as directory:
        for archive_path, file_rows in present_rows.groupby("file"):
            path = directory / str(archive_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"".join(map(_read_cached_message, file_rows["cached"])))
            publication_time = file_rows["available"].max()
            if pd.notna(publication_time):
                os.utime(path, (publication_time.timestamp(), publication_time.timestamp()))
        publication_times = present_rows.groupby("file", as_index=False)["available"].max().dropna()
        write_csv(publication_times, directory / PUBLICATION_TIMES_FILE)


def _list_forecasts(
    request: DownloadRequest, thresholds_mm: Sequence[float] | None, leads_h: Sequence[float]
) -> list[_Forecast]:
    # The settings of `find_analogs`, which uses these files, supply and validate the thresholds.
    settings = (
        AnalogSettings() if thresholds_mm is None else AnalogSettings(thresholds_mm=tuple(thresholds_mm))
    )
    if len(leads_h) == 0 or not set(leads_h) <= set(_VALID_LEADS_H):
        raise StormGenError(
            t"{Parameter('leads_h')} are the hours from a cycle to the end of a 24-hour window; "
            t"give 24, 30, 36 ... up to 276."
        )
    start_times = pd.date_range(request.start.ceil("6h"), request.end.ceil("6h"), freq="6h")[:-1]
    if start_times.empty:
        raise StormGenError(
            "NBM's 24-hour windows start at 00, 06, 12 and 18Z; give a period that includes one of those."
        )
    distinct_leads_h = sorted(map(int, set(leads_h)))
    return [_Forecast(*fields) for fields in product(start_times, distinct_leads_h, settings.thresholds_mm)]


def _encode_cache_entry(forecast: _Forecast, response: HttpResponse) -> bytes:
    """Check the message against `forecast`, and return it after one line with its Last-Modified header."""
    with tempfile.TemporaryDirectory(prefix="stormgen-") as temporary_directory:
        path = Path(temporary_directory, "message.grib2")
        path.write_bytes(response.body)
        try:
            header = open_nbm(path, delay_h=0).messages.iloc[0]
        except StormGenError as error:
            raise CorruptFileError("the message is not an exceedance probability for rain") from error
    is_expected_forecast = (
        header["cycle"] == forecast.cycle
        and header["start"] == forecast.start
        and header["end"] == forecast.start + _WINDOW
        and np.isclose(header["threshold_mm"], forecast.threshold_mm, atol=1e-3)
    )
    if not is_expected_forecast:
        raise CorruptFileError("the message is not the one that the index names")
    return f"{response.last_modified or ''}\n".encode() + response.body


def _read_cached_last_modified(cache_path: Path) -> str:
    with cache_path.open("rb") as file:
        return file.readline().decode().strip()


def _read_cached_message(cache_path: Path) -> bytes:
    _, _, message = cache_path.read_bytes().partition(b"\n")
    return message


def _build_table(
    forecasts: Sequence[_Forecast],
    job_by_forecast: Mapping[_Forecast, DownloadJob],
    missing_files: MissingFiles,
) -> pd.DataFrame:
    rows = []
    for forecast in forecasts:
        job_path = job_by_forecast[forecast].path if forecast in job_by_forecast else None
        reason = get_missing_reason(job_path, missing_files)
        cache_path = None if reason else job_path
        last_modified = _read_cached_last_modified(cache_path) if cache_path else ""
        rows.append((*forecast, forecast.cycle, forecast.archive_path, last_modified, reason, cache_path))
    columns = [*_Forecast._fields, "cycle", "file", "available", "missing_because", "cached"]
    table = pd.DataFrame(rows, columns=columns)
    table["available"] = pd.to_datetime(table["available"], format=_HTTP_DATE_FORMAT, errors="coerce")
    return table
