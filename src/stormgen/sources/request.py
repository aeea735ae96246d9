"""The period and bounding box of a download, validated before anything is requested."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import Basin
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.rainfall.record import format_time, parse_time
from stormgen.sources.http_client import HttpClient

type BoundingBox = tuple[float, float, float, float]
"""West, south, east and north, in degrees."""

type TimeLike = str | date | np.datetime64

DEFAULT_BASIN_MARGIN_KM = 5.0
VALID_YEARS = range(1970, 2100)
_KM_PER_DEGREE = 111.2


@dataclass(frozen=True)
class DownloadRequest:
    """A request for the rain from `start` to `end` (UTC) within `bbox`, with the client and cache to use."""

    start: pd.Timestamp
    end: pd.Timestamp
    bbox: BoundingBox
    client: HttpClient
    cache_directory: Path

    def compute_end_times(self, step_h: int = 1, phase_h: int = 0) -> pd.DatetimeIndex:
        """Return the ends of the steps that overlap the period. One step ends at `phase_h` UTC each day."""
        step = pd.Timedelta(hours=step_h)
        phase = pd.Timedelta(hours=phase_h)
        first_end = (self.start - phase).floor(step) + step + phase
        last_end = (self.end - phase).ceil(step) + phase
        return pd.date_range(first_end, last_end, freq=step)


def get_utc_now() -> pd.Timestamp:
    """Return the current time in UTC, without a time zone, like the times of a record."""
    return pd.Timestamp.now("UTC").tz_localize(None)


def compute_archive_mask(times: pd.DatetimeIndex, first_time: str, title: str) -> np.ndarray:
    """Return which `times` lie between the archive's `first_time` and now. At least one must."""
    is_in_archive = np.asarray((times >= pd.Timestamp(first_time)) & (times <= get_utc_now()))
    if not is_in_archive.any():
        raise StormGenError(
            t"{title} runs from {format_time(first_time)} until now at most; "
            t"give {Parameter('start')} and {Parameter('end')} within that period."
        )
    return is_in_archive


def parse_period(start: TimeLike, end: TimeLike) -> tuple[pd.Timestamp, pd.Timestamp]:
    """Return `start` and `end` in UTC, checking that they are in order."""
    start_time = _parse_period_limit(Parameter("start"), start)
    end_time = _parse_period_limit(Parameter("end"), end)
    if end_time <= start_time:
        raise StormGenError(
            t"{Parameter('end', format_time(end_time))} is not after "
            t"{Parameter('start', format_time(start_time))}; a date alone means 00:00, "
            t"so give the next date to include a whole day."
        )
    return start_time, end_time


def resolve_bbox(bbox: Sequence[float] | None, basin: Basin | None, margin_km: float | None) -> BoundingBox:
    """Return the box around `basin`, or else `bbox`, with its margin and longitudes from -180 to 180."""
    if margin_km is None:
        margin_km = 0 if basin is None else DEFAULT_BASIN_MARGIN_KM
    if not 0 <= margin_km < np.inf:
        raise StormGenError(t"{Parameter('margin_km')} is {margin_km:g}; give a distance of zero or more.")
    if basin is not None:
        projected_basin = basin.to_equal_area()
        to_lonlat = get_transformer(projected_basin.crs, LONLAT).transform
        bbox = shapely.total_bounds(shapely.transform(projected_basin.shapes, to_lonlat, interleaved=False))
    edges = [] if bbox is None else [float(edge) for edge in bbox]
    if len(edges) == 4:
        west, south, east, north = edges
        if west >= 180:
            west -= 360
            east -= 360
        if -180 <= west < east <= 180 and -90 <= south < north <= 90:
            return expand_bbox((west, south, east, north), margin_km)
    raise StormGenError(
        t"{Parameter('bbox', tuple(edges))} is not a bounding box; give west,south,east,north in degrees, "
        t"on one side of the date line."
    )


def expand_bbox(bbox: BoundingBox, margin_km: float) -> BoundingBox:
    """Add at least `margin_km` on every side, stopping at the poles and the date line."""
    west, south, east, north = bbox
    poleward_lat = max(abs(south), abs(north))
    lat_margin = margin_km / _KM_PER_DEGREE
    lon_margin = lat_margin / max(0.01, float(np.cos(np.radians(poleward_lat))))
    return (
        max(-180, west - lon_margin),
        max(-90, south - lat_margin),
        min(180, east + lon_margin),
        min(90, north + lat_margin),
    )


def select_domain(domains: Sequence[BoundingBox], bbox: BoundingBox, title: str) -> int:
    """Return the index of the first domain that covers the most of `bbox`, and warn unless it covers all."""
    requested_area = shapely.box(*bbox)
    covered_fractions = [
        round(shapely.box(*domain).intersection(requested_area).area / requested_area.area, 6)
        for domain in domains
    ]
    best_index = int(np.argmax(covered_fractions))
    if covered_fractions[best_index] == 0:
        raise StormGenError(
            f"The area {format_bbox(bbox)} is outside {title}, which covers {format_bbox(domains[0])}; give "
            "west,south,east,north with western longitudes negative, or fetch imerg, which is global."
        )
    if covered_fractions[best_index] < 1:
        message = f"{title} covers only {format_bbox(domains[best_index])}; the rest of the area is omitted."
        warnings.warn(message, StormGenWarning, stacklevel=2)
    return best_index


def check_coverage(domain: BoundingBox, bbox: BoundingBox, title: str) -> None:
    """Raise an error if `bbox` is outside a product's only `domain`, and warn if part of it is."""
    select_domain([domain], bbox, title)


def format_bbox(bbox: Sequence[float]) -> str:
    return ",".join(f"{edge:.6g}" for edge in bbox)


def _parse_period_limit(parameter: Parameter, value: TimeLike) -> pd.Timestamp:
    time = pd.Timestamp(parse_time(value, parameter))
    if time.year not in VALID_YEARS:
        raise StormGenError(
            t"{Parameter(parameter.name, str(value))} is outside the limits of "
            t"{VALID_YEARS.start} to {VALID_YEARS.stop}; check it."
        )
    return time
