"""The archives of NOAA's hourly grids: HRRR, MRMS and Stage IV."""

from pathlib import PurePosixPath
from typing import NamedTuple

import pandas as pd

from stormgen.sources.grib_index import download_index, download_message
from stormgen.sources.http_client import HttpClient, NotFoundError, Service, create_s3_service
from stormgen.sources.jobs import DownloadPlan
from stormgen.sources.request import BoundingBox, DownloadRequest, check_coverage, select_domain
from stormgen.sources.step_archive import FileContents, StepArchive, plan_step_downloads

HRRR_SERVICE = create_s3_service("noaa-hrrr-bdp-pds")
MRMS_SERVICE = create_s3_service("noaa-mrms-pds")
# Iowa State University's servers, which publish no rate limit for files.
IOWA_MRMS_SERVICE = Service("mtarchive.geol.iastate.edu", max_concurrency=2, requests_per_second=4)
IOWA_STAGE4_SERVICE = Service("mesonet.agron.iastate.edu", max_concurrency=2, requests_per_second=4)

HRRR_BBOX = (-134.1, 21.1, -60.9, 52.7)
STAGE4_BBOX = (-134.1, 19.8, -59.9, 57.9)
MRMS_BBOX_BY_DOMAIN: dict[str, BoundingBox] = {
    "CONUS": (-130, 20, -60, 55),
    "ALASKA": (-176, 50, -126, 72),
    "HAWAII": (-164, 15, -151, 26),
    "CARIB": (-90, 10, -60, 25),
    "GUAM": (140, 9, 150, 18),
}
MRMS_V12_START = pd.Timestamp("2020-10-14T20:00")


class MrmsProduct(NamedTuple):
    """A product's title, and its name in the archives since version 12 and, if it existed, before."""

    title: str
    v12_name: str
    legacy_name: str | None


MRMS_PRODUCTS: dict[str, MrmsProduct] = {
    "mrms": MrmsProduct("MRMS gauge-corrected", "MultiSensor_QPE_01H_Pass2", "GaugeCorr_QPE_01H"),
    "mrms-pass1": MrmsProduct("MRMS Pass 1", "MultiSensor_QPE_01H_Pass1", None),
    "mrms-radar": MrmsProduct("MRMS radar-only", "RadarOnly_QPE_01H", "RadarOnly_QPE_01H"),
}


def plan_hrrr(request: DownloadRequest) -> DownloadPlan:
    """Plan HRRR. The hour ending at H is forecast hour 1 of the run at H - 1, since hour 0 is all zeros."""
    check_coverage(HRRR_BBOX, request.bbox, "HRRR")

    def download_step(end_time: pd.Timestamp) -> FileContents:
        run_time = end_time - pd.Timedelta(hours=1)
        path = f"hrrr.{run_time:%Y%m%d}/conus/hrrr.t{run_time:%H}z.wrfsfcf01.grib2"
        # Early indexes repeat the entry, and the first is used.
        for entry in download_index(request.client, HRRR_SERVICE, path):
            if entry.window_h == (0, 1):
                response = download_message(request.client, HRRR_SERVICE, path, entry)
                return {PurePosixPath(path).name: response.body}
        raise NotFoundError("the run's file contains no rain for its first hour")

    archive = StepArchive(
        name="hrrr",
        title="HRRR",
        first_end_time="2014-09-30T01:00",
        estimated_step_bytes=400_000,
        max_concurrency=HRRR_SERVICE.max_concurrency,
        download_step=download_step,
    )
    return plan_step_downloads(archive, request)


def plan_mrms(product_name: str, request: DownloadRequest) -> DownloadPlan:
    """Plan one of MRMS_PRODUCTS: from NOAA since version 12, and from Iowa State (CONUS only) before."""
    title, v12_name, legacy_name = MRMS_PRODUCTS[product_name]
    domain_index = select_domain(list(MRMS_BBOX_BY_DOMAIN.values()), request.bbox, "MRMS")
    domain = list(MRMS_BBOX_BY_DOMAIN)[domain_index]

    def download_step(end_time: pd.Timestamp) -> FileContents:
        suffix = f"_00.00_{end_time:%Y%m%d-%H}0000.grib2.gz"
        if end_time < MRMS_V12_START:
            path = f"{end_time:%Y/%m/%d}/mrms/ncep/{legacy_name}/{legacy_name}{suffix}"
            return _download_grib_file(request.client, IOWA_MRMS_SERVICE, path)
        path = f"{domain}/{v12_name}_00.00/{end_time:%Y%m%d}/MRMS_{v12_name}{suffix}"
        return _download_grib_file(request.client, MRMS_SERVICE, path)

    has_legacy_archive = legacy_name is not None and domain == "CONUS"
    slowest_service = IOWA_MRMS_SERVICE if request.start < MRMS_V12_START else MRMS_SERVICE
    archive = StepArchive(
        name=product_name,
        title=title,
        first_end_time="2014-11-01" if has_legacy_archive else str(MRMS_V12_START),
        estimated_step_bytes=700_000,
        max_concurrency=slowest_service.max_concurrency,
        download_step=download_step,
    )
    return plan_step_downloads(archive, request)


def plan_stage4(step_h: int, request: DownloadRequest) -> DownloadPlan:
    """Plan Stage IV in steps of 1, 6 or 24 hours.

    Days end at 12Z, and the river forecast centres send corrections for about a week.
    """
    check_coverage(STAGE4_BBOX, request.bbox, "Stage IV")

    def download_step(end_time: pd.Timestamp) -> FileContents:
        path = f"archive/data/{end_time:%Y/%m/%d}/stage4/ST4.{end_time:%Y%m%d%H}.{step_h:02}h.grib"
        return _download_grib_file(request.client, IOWA_STAGE4_SERVICE, path)

    archive = StepArchive(
        name=f"stage4-{step_h}h",
        title="Stage IV",
        first_end_time="2002-01-01",
        estimated_step_bytes=700_000,
        max_concurrency=IOWA_STAGE4_SERVICE.max_concurrency,
        download_step=download_step,
        step_h=step_h,
        phase_h=12,
        revision_days=10,
    )
    return plan_step_downloads(archive, request)


def _download_grib_file(client: HttpClient, service: Service, path: str) -> FileContents:
    return {PurePosixPath(path).name: client.download_file(service, path, _is_grib_or_gzip).body}


def _is_grib_or_gzip(body: bytes) -> bool:
    """A GRIB file may have a bulletin heading before the first message, and padding after the last."""
    return body.startswith(b"\x1f\x8b") or (b"GRIB" in body[:100] and b"7777" in body[-512:])
