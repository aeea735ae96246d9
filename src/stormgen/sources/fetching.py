"""Download a product for a period and an area as one rainfall record."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path

import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import write_rain
from stormgen.rainfall.polygons import BasinLike, as_basin, get_basin_paths
from stormgen.rainfall.record import format_time
from stormgen.runtime import PathLike, Progress, check_output
from stormgen.sources import noaa
from stormgen.sources.aorc import plan_aorc
from stormgen.sources.cache import get_cache_directory
from stormgen.sources.http_client import HttpClient
from stormgen.sources.imerg import plan_imerg
from stormgen.sources.jobs import DownloadJob, DownloadPlan, MissingFiles, run_jobs
from stormgen.sources.nbm import NBM_BBOX, list_missing_forecasts, plan_nbm, write_nbm
from stormgen.sources.request import DownloadRequest, TimeLike, format_bbox, parse_period, resolve_bbox

PLANNER_BY_PRODUCT: dict[str, Callable[..., DownloadPlan]] = {
    "hrrr": noaa.plan_hrrr,
    **{name: partial(noaa.plan_mrms, name) for name in noaa.MRMS_PRODUCTS},
    "stage4": partial(noaa.plan_stage4, 1),
    "stage4-6h": partial(noaa.plan_stage4, 6),
    "stage4-24h": partial(noaa.plan_stage4, 24),
    "aorc": plan_aorc,
    "imerg": partial(plan_imerg, "Final"),
    "imerg-late": partial(plan_imerg, "Late"),
    "imerg-early": partial(plan_imerg, "Early"),
    "nbm": plan_nbm,
}
_PRODUCTS_BY_OPTION = {
    "whole_files": ("imerg", "imerg-late", "imerg-early"),
    "thresholds_mm": ("nbm",),
    "leads_h": ("nbm",),
}


def fetch(
    product: str,
    start: TimeLike,
    end: TimeLike,
    *,
    bbox: Sequence[float] | None = None,
    basin: BasinLike | None = None,
    margin_km: float | None = None,
    out: PathLike | None = None,
    cache: PathLike | None = None,
    mirror: str | None = None,
    refresh: bool = False,
    skip_failed: bool = False,
    whole_files: bool = False,
    thresholds_mm: Sequence[float] | None = None,
    leads_h: Sequence[float] | None = None,
    announce: Callable[[str], None] | None = None,
    progress: Progress | None = None,
) -> xr.DataArray | pd.DataFrame:
    """Download gridded rain for a period and an area, on the product's native grid.

    Downloads are cached, so repeating an interrupted call resumes it.

    Parameters
    ----------
    product : str
        "hrrr", "mrms", "mrms-pass1", "mrms-radar", "stage4", "stage4-6h", "stage4-24h", "aorc", "imerg",
        "imerg-late", "imerg-early", or "nbm" for exceedance probabilities instead of rain.
    start, end : str, date, datetime or numpy.datetime64
        The period, in ISO 8601 and in UTC unless an offset is given. A date alone means 00:00.
    bbox : sequence of float, optional
        West, south, east and north, in degrees. Give either this or `basin`; "nbm" needs neither.
    basin : Basin, path-like or shapely geometry, optional
        Use the bounding box of this basin. A geometry is in longitude and latitude.
    margin_km : float, optional
        The margin around the area, in km. The default is 5 for `basin` and 0 for `bbox`.
    out : str or path-like, optional
        A `.nc` file or `.zarr` store to write. For "nbm", a directory that `open_nbm` reads.
    cache : str or path-like, optional
        The cache directory. The default is $STORMGEN_CACHE, or else the user's cache directory.
    mirror : str, optional
        Request https://HOST/PATH as MIRROR/HOST/PATH. The default is $STORMGEN_MIRROR, if it is set.
    refresh : bool, default False
        Download files again even if they are cached.
    skip_failed : bool, default False
        Treat a time step that the service fails to deliver as missing, instead of raising an error.
    whole_files : bool, default False
        For IMERG, download the global files instead of subsets.
    thresholds_mm : sequence of float, optional
        For "nbm", the 24-hour depths in mm. The default is that of `AnalogSettings`.
    leads_h : sequence of float, optional
        For "nbm", the hours from a forecast cycle to the end of the window. The default is 24, 30 and 36.
    announce : callable, optional
        Called with one line that gives the size of the download, before any rain is requested.
    progress : callable, optional
        Called as `progress(done, total, note)`.

    Returns
    -------
    xarray.DataArray or pandas.DataFrame
        Depth in mm per time step, (time, y, x), read lazily from the cache. Every step of the period is on
        the time axis; a missing one is NaN, with its reason in the coordinate `missing_because`. For "nbm",
        a table with a row for each window's `start`, each lead and each threshold.

    Raises
    ------
    StormGenError
        If the request is invalid, the archive has no data for it, or a download fails without
        `skip_failed`.

    Notes
    -----
    The hosts are NOAA's buckets at s3.amazonaws.com; mesonet.agron.iastate.edu for Stage IV;
    mtarchive.geol.iastate.edu for the earlier MRMS; and opendap.earthdata.nasa.gov for IMERG, or
    data.gesdisc.earthdata.nasa.gov with `whole_files`. Requests to each are rate-limited.

    An absent file is requested again on the next run. The run ends if a service fails eight downloads in a
    row, refuses the login, or asks for a delay of over 15 minutes. IMERG's Early run lags by about 4 hours,
    and its Late run by 14.

    Examples
    --------
    >>> rain = stormgen.fetch("stage4", "2017-08-25", "2017-09-01", basin="basin.shp", out="harvey.nc")
    >>> rain = stormgen.fetch("mrms", "2022-06-02", "2022-06-03", bbox=(-95.6, 29.8, -95.1, 30.1))
    """
    product_name = re.sub(r"^stage[-_ ]?(iv|4)", "stage4", product.strip().lower())
    if product_name not in PLANNER_BY_PRODUCT:
        raise StormGenError(f"{product!r} is not a product; give one of {', '.join(PLANNER_BY_PRODUCT)}.")
    product_options = _collect_product_options(
        product_name, whole_files=whole_files or None, thresholds_mm=thresholds_mm, leads_h=leads_h
    )
    if product_name == "nbm" and bbox is None and basin is None:
        bbox = NBM_BBOX
    if (bbox is None) == (basin is None):
        raise StormGenError(
            t"fetch requires one area; give {Parameter('bbox')} or {Parameter('basin')}, "
            t"which may be a gauge's basin."
        )
    input_paths = get_basin_paths(basin)
    if out:
        _check_output_path(product_name, Path(out), input_paths)
    start_time, end_time = parse_period(start, end)
    resolved_bbox = resolve_bbox(bbox, None if basin is None else as_basin(basin), margin_km)

    with closing(HttpClient(mirror)) as client:
        cache_directory = get_cache_directory(cache, client.mirror)
        request = DownloadRequest(start_time, end_time, resolved_bbox, client, cache_directory)
        plan = PLANNER_BY_PRODUCT[product_name](request, **product_options)
        pending_jobs = [job for job in plan.jobs if refresh or job.is_stale or not job.path.exists()]
        if announce:
            announce(_describe_download(product_name, request, plan, pending_jobs))
        missing_files = run_jobs(pending_jobs, plan.max_concurrency, progress)
    _check_missing_files(product_name, plan, missing_files, skip_failed)

    result = plan.build_result(missing_files)
    if out and isinstance(result, pd.DataFrame):
        write_nbm(result, out, input_paths)
    elif out:
        write_rain(result, out, progress=partial(progress, note="Writing") if progress else None)
    reason_counts = Counter(filter(None, result["missing_because"].values))
    if reason_counts:
        item_name = "forecasts" if product_name == "nbm" else "steps"
        ((reason, count),) = reason_counts.most_common(1)
        message = (
            f"{reason_counts.total():,} of {len(result):,} {item_name} of {product_name} are missing "
            f"({count:,}: {reason})."
        )
        warnings.warn(message, StormGenWarning, stacklevel=2)
    return result


def missing_periods(rain: xr.DataArray | pd.DataFrame) -> pd.DataFrame:
    """List the gaps in a result of `fetch`.

    Parameters
    ----------
    rain : xarray.DataArray or pandas.DataFrame
        The value that `fetch` returned.

    Returns
    -------
    pandas.DataFrame
        The `start` and `end` (UTC), length in `hours` and `reason` of each run of time steps that are
        missing for one reason. For NBM there is a row for each missing forecast.

    Examples
    --------
    >>> rain = stormgen.fetch("hrrr", "2016-01-01", "2017-01-01", basin="basin.shp")
    >>> missing_periods(rain)["hours"].sum()
    """
    if isinstance(rain, pd.DataFrame):
        return list_missing_forecasts(rain)
    end_times = rain["time"].values
    step = rain["step"].values
    rows = []
    start_index = 0
    for reason, steps in groupby(rain["missing_because"].values):
        stop_index = start_index + len(list(steps))
        if reason:
            gap_start = pd.Timestamp(end_times[start_index] - step)
            gap_end = pd.Timestamp(end_times[stop_index - 1])
            rows.append((gap_start, gap_end, (gap_end - gap_start) // pd.Timedelta(hours=1), reason))
        start_index = stop_index
    return pd.DataFrame(rows, columns=["start", "end", "hours", "reason"])


def _collect_product_options(product_name: str, **options: object) -> dict[str, object]:
    """Return the options that are not None, checking that each applies to the product."""
    specified_options = {name: value for name, value in options.items() if value is not None}
    for name in specified_options:
        products = _PRODUCTS_BY_OPTION[name]
        if product_name not in products:
            raise StormGenError(t"{Parameter(name)} is for {products[0]}, not {product_name}; omit it.")
    return specified_options


def _check_output_path(product_name: str, out: Path, input_paths: Sequence[PathLike]) -> None:
    """Validate `out` before the download, which may take hours."""
    extension = out.suffix.lower()
    if product_name == "nbm" and extension in (".nc", ".zarr", ".grib2", ".csv"):
        raise StormGenError(
            t"{out}: NBM is written as a directory of GRIB files; give {Parameter('out')} a directory name."
        )
    if product_name != "nbm" and extension not in (".nc", ".zarr"):
        raise StormGenError(f"{out}: rain is written as NetCDF or Zarr; end the name with .nc or .zarr.")
    check_output(out, input_paths, is_directory=extension != ".nc")


def _describe_download(
    product_name: str, request: DownloadRequest, plan: DownloadPlan, pending_jobs: Sequence[DownloadJob]
) -> str:
    megabytes = sum(job.estimated_bytes for job in pending_jobs) / 1e6
    size = f"{megabytes / 1000:,.1f} GB" if megabytes >= 1000 else f"{megabytes:,.1f} MB"
    return (
        f"{product_name} from {format_time(request.start)} to {format_time(request.end)} "
        f"in {format_bbox(request.bbox)}: about {size} to download, "
        f"for {len(pending_jobs):,} of {len(plan.jobs):,} files. Cache: {request.cache_directory}"
    )


def _check_missing_files(
    product_name: str, plan: DownloadPlan, missing_files: MissingFiles, skip_failed: bool
) -> None:
    """Raise an error if no file was obtained, or if a download failed and `skip_failed` is False."""
    failed_jobs = [
        job for job in plan.jobs if job.path in missing_files and missing_files[job.path].is_failure
    ]
    has_no_files = len(missing_files) == len(plan.jobs)
    if failed_jobs and (has_no_files or not skip_failed):
        first_job = failed_jobs[0]
        alternative = (
            t"" if has_no_files else t", or give {Parameter('skip_failed', True)} to leave them missing"
        )
        raise StormGenError(
            t"{len(failed_jobs):,} of {len(plan.jobs):,} downloads of {product_name} failed, the first "
            t"{first_job.name} ({missing_files[first_job.path].cause}); run this again to retry only those"
            t"{alternative}."
        )
    if has_no_files:
        cause = missing_files[plan.jobs[0].path].cause
        raise StormGenError(
            t"The archive has no {product_name} for this period and area: {cause}. "
            t"Check {Parameter('start')} and {Parameter('end')} against the periods in docs/fetch.md."
        )
