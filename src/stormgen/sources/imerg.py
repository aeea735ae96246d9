"""IMERG version 7 from NASA, whose OPeNDAP service crops each global half-hour to the bounding box."""

import math
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import pandas as pd

from stormgen.errors import StormGenError
from stormgen.sources.earthdata import LOGIN_SERVICE, EarthdataClient
from stormgen.sources.http_client import BodyValidator, NotFoundError, Service
from stormgen.sources.jobs import DownloadPlan
from stormgen.sources.request import BoundingBox, DownloadRequest, expand_bbox, get_utc_now
from stormgen.sources.step_archive import CACHE_MARGIN_KM, FileContents, StepArchive, plan_step_downloads

OPENDAP_SERVICE = Service(
    "opendap.earthdata.nasa.gov", max_concurrency=4, requests_per_second=10, login_host=LOGIN_SERVICE.host
)
GES_DISC_SERVICE = Service(
    "data.gesdisc.earthdata.nasa.gov",
    max_concurrency=4,
    requests_per_second=10,
    login_host=LOGIN_SERVICE.host,
)
_V07C_START = pd.Timestamp("2026-03-04")  # To within a day, for the Early and Late runs.
_FINAL_V07_END = pd.Timestamp("2025-10-01")
_EARLIEST_V08_START = pd.Timestamp("2026-06-01")  # Announced for the summer, for the Early and Late runs.
_MAX_PUBLICATION_DELAY = pd.Timedelta(days=2)  # Usually 4 hours for the Early run, and 14 for the Late.
_UNPUBLISHED_REASON = "not published yet"
_UNKNOWN_VERSION_REASON = "not in IMERG V07, the only version that StormGen downloads; it may be in V08"
_AFTER_FINAL_REASON = (
    "IMERG V07 Final ends on 2025-09-30, and StormGen does not download V08; use imerg-late for later rain"
)
_HALF_HOUR = pd.Timedelta(minutes=30)
_CELLS_PER_DEGREE = 10
_GLOBAL_GRANULE_BYTES = 8_000_000
_SUBSET_HEADER_BYTES = 30_000


class ImergRun(NamedTuple):
    """The identifiers of a run in NASA's catalog, and the prefix of its file names."""

    short_name: str
    file_prefix: str
    collection_id: str


IMERG_RUNS = {
    "Final": ImergRun("GPM_3IMERGHH", "3B-HHR", "C2723754847-GES_DISC"),
    "Late": ImergRun("GPM_3IMERGHHL", "3B-HHR-L", "C2723754845-GES_DISC"),
    "Early": ImergRun("GPM_3IMERGHHE", "3B-HHR-E", "C2723758340-GES_DISC"),
}


def plan_imerg(run_name: str, request: DownloadRequest, whole_files: bool = False) -> DownloadPlan:
    """Plan one of IMERG_RUNS. An hour is two granules, named by start time, and is missing without both."""
    run = IMERG_RUNS[run_name]
    is_final = run_name == "Final"
    if is_final and request.start >= _FINAL_V07_END:
        raise StormGenError(f"{_AFTER_FINAL_REASON}.")
    client = EarthdataClient(request.client)
    service = GES_DISC_SERVICE if whole_files else OPENDAP_SERVICE
    constraint, cell_count = build_dap4_constraint(expand_bbox(request.bbox, CACHE_MARGIN_KM))

    def download_granule(
        start_time: pd.Timestamp, version: str, is_valid_body: BodyValidator
    ) -> FileContents:
        name = _format_granule_name(run, start_time, version)
        if whole_files:
            path = f"data/GPM_L3/{run.short_name}.07/{start_time:%Y/%j}/{name}"
        else:
            granule_id = f"{run.short_name}.07%3A{name}"
            path = f"collections/{run.collection_id}/granules/{granule_id}.dap.nc4?dap4.ce={constraint}"
        body = client.download_file(service, path, is_valid_body).body
        if not _is_hdf5(body):
            raise NotFoundError(f"{service.host} sent an error page with HTTP 200")
        return {name: body}

    def download_half_hour(start_time: pd.Timestamp) -> FileContents:
        if is_final and start_time >= _FINAL_V07_END:
            raise NotFoundError(_AFTER_FINAL_REASON)
        expected_version, fallback_version = (
            ("V07C", "V07B") if start_time >= _V07C_START else ("V07B", "V07C")
        )
        absence_reason = _explain_possible_absence(start_time)
        # NASA may answer a request for an absent granule with HTTP 200 and an error page. Such a page is a
        # failure of the service only where the granule is known to exist.
        with suppress(NotFoundError):
            return download_granule(
                start_time, expected_version, _accept_body if absence_reason else _is_hdf5
            )
        try:
            return download_granule(start_time, fallback_version, _accept_body)
        except NotFoundError as error:
            raise NotFoundError(absence_reason or error.message) from None

    def download_step(end_time: pd.Timestamp) -> FileContents:
        return {**download_half_hour(end_time - 2 * _HALF_HOUR), **download_half_hour(end_time - _HALF_HOUR)}

    granule_bytes = _GLOBAL_GRANULE_BYTES if whole_files else _SUBSET_HEADER_BYTES + cell_count
    archive = StepArchive(
        name=f"imerg-{run_name.lower()}",
        title=f"IMERG V07 {run_name}",
        first_end_time="1998-01-01T01:00",
        estimated_step_bytes=2 * granule_bytes,
        max_concurrency=service.max_concurrency,
        download_step=download_step,
    )
    return plan_step_downloads(archive, request)


def _explain_possible_absence(start_time: pd.Timestamp) -> str:
    """Return why the V07 archive might lack a granule, or "" if it is expected to have it."""
    if get_utc_now() - start_time < _MAX_PUBLICATION_DELAY:
        return _UNPUBLISHED_REASON
    if start_time >= _EARLIEST_V08_START:
        return _UNKNOWN_VERSION_REASON
    if abs(start_time - _V07C_START) <= pd.Timedelta(days=2):
        return "not in the archive as V07B or V07C"
    return ""


def build_dap4_constraint(bbox: BoundingBox) -> tuple[str, int]:
    """Return the URL-quoted DAP4 constraint for the cells that intersect `bbox`, and their number."""
    west, south, east, north = bbox
    columns = range(math.floor((west + 180) * _CELLS_PER_DEGREE), math.ceil((east + 180) * _CELLS_PER_DEGREE))
    rows = range(math.floor((south + 90) * _CELLS_PER_DEGREE), math.ceil((north + 90) * _CELLS_PER_DEGREE))
    # A DAP4 range includes both ends.
    lon_range = f"[{columns[0]}:{columns[-1]}]"
    lat_range = f"[{rows[0]}:{rows[-1]}]"
    constraint = (
        f"/Grid/precipitation[0:0]{lon_range}{lat_range};/Grid/time;/Grid/lon{lon_range};/Grid/lat{lat_range}"
    )
    return quote(constraint, safe="/:;"), len(columns) * len(rows)


def _format_granule_name(run: ImergRun, start_time: pd.Timestamp, version: str) -> str:
    last_second = start_time + _HALF_HOUR - pd.Timedelta(seconds=1)
    minute_of_day = start_time.hour * 60 + start_time.minute
    period = f"{start_time:%Y%m%d-S%H%M%S}-E{last_second:%H%M%S}.{minute_of_day:04}"
    return f"{run.file_prefix}.MS.MRG.3IMERG.{period}.{version}.HDF5"


def _accept_body(body: bytes) -> bool:
    return True


def _is_hdf5(body: bytes) -> bool:
    return body.startswith(b"\x89HDF")
