"""Interpret a record of picked storms: which storms an analysis uses, and the years that were searched."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from numpy.typing import NDArray

from stormgen.errors import MessageLike, Parameter, StormGenError
from stormgen.extremes.exposure import RecordCalendar
from stormgen.frequency.gaps import compute_allowed_hours
from stormgen.frequency.settings import FrequencySettings
from stormgen.rainfall import Basin, get_step_hours
from stormgen.rainfall.grid import LONLAT
from stormgen.rainfall.periods import mask_periods
from stormgen.rainfall.record import SUPPORTED_YEARS, find_true_runs
from stormgen.readers.rainyday import DOMAIN_ATTR, EXCLUDED_MONTHS_ATTR, STORMS_ATTR, YEARS_ATTR

# With fewer storms a year, the first or last year of a search has none over 5% of the time.
_MIN_STORMS_PER_YEAR_FOR_SPAN = 3
# An unlabelled record is taken for picked storms if its runs of data are this many, and typically this short.
_MIN_PICKED_RUN_COUNT = 20
_MAX_PICKED_RUN_HOURS = 168


class CatalogStorm(NamedTuple):
    """The storm `number`, from `start_index` to before `stop_index` of the record.

    `calendar_index` is its middle step on the catalog's calendar, which assigns it to a month and a year.
    """

    number: int
    start_index: int
    stop_index: int
    calendar_index: int


@dataclass(frozen=True)
class StormCatalog:
    """The picked storms of a record that an analysis uses.

    Attributes
    ----------
    storms
        The storms that are not excluded, in time order.
    calendar, is_searched
        Every step of the catalog's years, and whether it counts as observed time.
    domain
        The transposition domain for which the storms were picked, if the file has one.
    is_rainyday
        Whether RainyDay picked the storms, and so for its own positions in the domain.
    description
        The years and their source, for a warning.
    """

    storms: list[CatalogStorm]
    calendar: RecordCalendar
    is_searched: NDArray[np.bool_]
    domain: Basin | None
    is_rainyday: bool
    description: MessageLike

    def compute_storm_mask(self, step_count: int) -> NDArray[np.bool_]:
        """Return True for each of the record's `step_count` steps that belongs to one of `storms`."""
        is_in_storm = np.zeros(step_count, bool)
        for storm in self.storms:
            is_in_storm[storm.start_index : storm.stop_index] = True
        return is_in_storm


def is_storm_catalog(rain: xr.DataArray, picked: bool | None = None) -> bool:
    """Return whether `rain` holds picked storms: by its metadata, by `picked`, or by its pattern of gaps."""
    if rain.attrs.get("selected"):
        return True
    if picked is not None:
        return picked
    runs = np.array(find_true_runs(rain["present"].values))
    if len(runs) < _MIN_PICKED_RUN_COUNT:
        return False
    run_steps = np.median(runs[:, 1] - runs[:, 0])
    gap_steps = np.median(runs[1:, 0] - runs[:-1, 1])
    return bool(run_steps * get_step_hours(rain) <= _MAX_PICKED_RUN_HOURS and gap_steps > run_steps)


def read_storm_catalog(rain: xr.DataArray, settings: FrequencySettings) -> StormCatalog | None:
    """Return the catalog in `rain` after the exclusions in `settings`, or None for a continuous record."""
    if not is_storm_catalog(rain, settings.picked):
        if settings.exclude_storms:
            raise StormGenError(
                t"{Parameter('exclude_storms')} numbers the storms of a catalog, and the rain is a "
                t"continuous record; give dates with {Parameter('exclude')}."
            )
        return None
    step = rain["step"].values[()]
    start_times = pd.DatetimeIndex(rain["time"].values - step)
    intervals = find_storm_intervals(rain)
    unknown_numbers = sorted(set(settings.exclude_storms) - set(intervals))
    if unknown_numbers:
        raise StormGenError(
            t"{Parameter('exclude_storms')} contains {unknown_numbers[0]}; "
            t"the catalog's storms are numbered 1 to {len(intervals)}."
        )
    present = rain["present"].values
    middle_times = {
        number: start_times[(start_index + stop_index) // 2]
        for number, (start_index, stop_index) in intervals.items()
        if present[start_index:stop_index].any()
    }
    years, years_source = _resolve_years(rain, settings, [time.year for time in middle_times.values()])

    calendar_times = pd.date_range(
        f"{min(years)}-01-01", f"{max(years) + 1}-01-01", freq=pd.Timedelta(step), inclusive="left"
    )
    step_hours = round(get_step_hours(rain))
    is_searched = compute_allowed_hours(calendar_times, settings, step_hours) & calendar_times.year.isin(
        years
    )
    is_searched &= ~calendar_times.month.isin(json.loads(rain.attrs.get(EXCLUDED_MONTHS_ATTR, "[]")))
    is_excluded = mask_periods(calendar_times, settings.exclude, step_hours, "exclude")

    storms = []
    for number, middle_time in middle_times.items():
        if number in settings.exclude_storms or middle_time.year not in years:
            continue
        start_index, stop_index = intervals[number]
        calendar_index = int(calendar_times.searchsorted(middle_time, "right")) - 1
        calendar_start = calendar_index - (stop_index - start_index) // 2
        calendar_steps = slice(max(calendar_start, 0), calendar_start + stop_index - start_index)
        if is_searched[calendar_index] and not is_excluded[calendar_steps].any():
            storms.append(CatalogStorm(number, start_index, stop_index, calendar_index))
    if not storms:
        raise StormGenError(
            t"No storm of the catalog remains; check {Parameter('years')} and the exclusions."
        )

    domain = None
    if DOMAIN_ATTR in rain.attrs:
        domain = Basin((shapely.from_wkt(rain.attrs[DOMAIN_ATTR]),), LONLAT, label="The catalog's domain")
    description = (
        t"The rain is a catalog of picked storms: {len(storms):,} are used, for {len(years)} years from "
        t"{min(years)} to {max(years)} ({years_source}). Frequent depths may be low for a duration or area "
        t"other than that for which the storms were picked."
    )
    return StormCatalog(
        storms=sorted(storms, key=lambda storm: storm.start_index),
        calendar=RecordCalendar(calendar_times),
        is_searched=is_searched,
        domain=domain,
        is_rainyday=STORMS_ATTR in rain.attrs,
        description=description,
    )


def find_storm_intervals(rain: xr.DataArray) -> dict[int, tuple[int, int]]:
    """Return (start index, stop index) by storm number: the file's list, or else the runs of data."""
    present = rain["present"].values
    if STORMS_ATTR not in rain.attrs:
        return dict(enumerate(find_true_runs(present), 1))
    listed_times = np.array(json.loads(rain.attrs[STORMS_ATTR]), "datetime64[m]")
    end_times = rain["time"].values
    start_indices = end_times.searchsorted(listed_times[:, 0]).tolist()
    stop_indices = end_times.searchsorted(listed_times[:, 1], "right").tolist()
    intervals = dict(enumerate(zip(start_indices, stop_indices, strict=True), 1))
    is_listed = np.zeros(len(present), bool)
    for start_index, stop_index in intervals.values():
        is_listed[start_index:stop_index] = True
    if (present & ~is_listed).any():
        raise StormGenError(
            "The rain has time steps outside the storms that its catalog lists; give one catalog, by itself."
        )
    return intervals


def _resolve_years(
    rain: xr.DataArray, settings: FrequencySettings, storm_years: list[int]
) -> tuple[set[int], MessageLike]:
    """Return the years that the storms represent, and the source of that information."""
    listed_years = set(json.loads(rain.attrs.get(YEARS_ATTR, "[]")))
    requested_years = set(settings.years)
    if listed_years:
        years = listed_years & (requested_years or listed_years)
        if not years:
            raise StormGenError(
                t"{Parameter('years')} has none of the catalog's years, {_format_span(listed_years)}."
            )
        return years, "years listed in the file"
    if requested_years:
        _validate_year_range(requested_years)
        empty_count = len(requested_years - set(storm_years))
        return requested_years, t"{Parameter('years')}, of which {empty_count} have no storm"

    span = set(range(min(storm_years), max(storm_years) + 1))
    if STORMS_ATTR in rain.attrs and len(storm_years) >= _MIN_STORMS_PER_YEAR_FOR_SPAN * len(span):
        return span, t"first to last storm, as in RainyDay; otherwise give {Parameter('years')}"
    remedy: MessageLike = t"give them, as in {Parameter('years', _format_span(span))}"
    if not rain.attrs.get("selected") and settings.picked is None:
        remedy = t"{remedy}, or {Parameter('picked', False)} if its gaps are unrelated to the weather"
    raise StormGenError(
        t"The rain is {len(storm_years):,} selected storms, and does not state the years that were searched "
        t"for them; {remedy}."
    )


def _validate_year_range(years: set[int]) -> None:
    if min(years) not in SUPPORTED_YEARS or max(years) not in SUPPORTED_YEARS:
        raise StormGenError(
            t"{Parameter('years')} is {_format_span(years)}; "
            t"expected years from {SUPPORTED_YEARS[0]} to {SUPPORTED_YEARS[-1]}."
        )


def _format_span(years: Iterable[int]) -> str:
    return f"{min(years)}-{max(years)}"
