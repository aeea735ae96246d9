"""The exposure of a record: how many years it observes, and in which season."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stormgen.errors import StormGenError
from stormgen.extremes.rates import FloatArray
from stormgen.runtime.time_units import HOURS_PER_YEAR

MIN_RECORD_YEARS = 4.9  # Five years, less an allowance for the short gaps that every record has.
ALL_YEAR = "all year"
_CALENDAR_DAYS = pd.date_range("2001-01-01", "2001-12-31")
_MONTH_INDEX_BY_DAY = _CALENDAR_DAYS.month.to_numpy() - 1
_FEBRUARY_28_INDEX = 58
_MEDIAN_HALF_WIDTH_DAYS = 7
_MIN_ALL_YEAR_DAYS = 360
_MIN_SEASON_COUNT = 1.5


@dataclass(frozen=True)
class Exposure:
    """The observed length and the season of a record.

    Attributes
    ----------
    years
        The number of observed years or, for a seasonal record, of observed seasons.
    season
        `ALL_YEAR`, or a description of the days in the season.
    in_season
        For each time step, whether its calendar day is in the season.
    year_index
        For each time step, its year, counted from 0 at the first observed day.
    month_years
        For each time step, the number of years in which its calendar month is observed.
    year_lengths
        The observed fraction of each year.
    """

    years: float
    season: str
    in_season: NDArray[np.bool_]
    year_index: NDArray[np.intp]
    month_years: FloatArray
    year_lengths: FloatArray


class RecordCalendar:
    """The calendar days of a record's time steps, given the `start_times` of those steps."""

    def __init__(self, start_times: pd.DatetimeIndex) -> None:
        self.start_times = start_times
        # In a leap year, 28 and 29 February count as one day of 48 hours.
        is_leap_year = np.asarray(start_times.is_leap_year)
        day_index = start_times.day_of_year.to_numpy(np.int16) - 1
        self._day_index = np.where(is_leap_year & (day_index > _FEBRUARY_28_INDEX), day_index - 1, day_index)
        self._is_double_day = is_leap_year & (self._day_index == _FEBRUARY_28_INDEX)

    def compute_exposure(self, observed_hours: NDArray[np.floating] | NDArray[np.bool_]) -> Exposure:
        """Return the exposure, given the observed hours in each time step (0 to 1 for hourly steps).

        The season is the set of days observed in at least half as many years as the best-observed days.
        One season does not establish a seasonal record, so a record of up to 1.5 seasons has no season, and
        its length is its observed hours divided by the hours in a year.
        """
        observed_days = observed_hours * np.where(self._is_double_day, 1 / 48, 1 / 24)
        years_by_day = np.bincount(self._day_index, observed_days, len(_CALENDAR_DAYS))
        is_season_day = _detect_season(years_by_day)
        season = _describe_season(is_season_day)
        if season != ALL_YEAR and years_by_day @ is_season_day <= _MIN_SEASON_COUNT * is_season_day.sum():
            return self._compute_short_exposure(observed_hours)
        season_days_by_month = np.bincount(_MONTH_INDEX_BY_DAY, is_season_day).clip(1)
        years_by_month = np.bincount(_MONTH_INDEX_BY_DAY, years_by_day * is_season_day) / season_days_by_month

        in_season = is_season_day[self._day_index]
        first_day = self.start_times[np.argmax(in_season & (observed_hours > 0))].normalize()
        year_index = self._compute_year_index(first_day)
        year_lengths = np.bincount(year_index, observed_days * in_season) / max(1, is_season_day.sum())
        return Exposure(
            years=float(year_lengths.sum()),
            season=season,
            in_season=in_season,
            year_index=year_index,
            month_years=years_by_month[_MONTH_INDEX_BY_DAY][self._day_index],
            year_lengths=year_lengths,
        )

    def _compute_short_exposure(self, observed_hours: NDArray[np.floating] | NDArray[np.bool_]) -> Exposure:
        year_index = self._compute_year_index(self.start_times[np.argmax(observed_hours > 0)].normalize())
        year_lengths = np.bincount(year_index, observed_hours) / HOURS_PER_YEAR
        years = float(year_lengths.sum())
        return Exposure(
            years=years,
            season=ALL_YEAR,
            in_season=np.ones(len(year_index), bool),
            year_index=year_index,
            month_years=np.full(len(year_index), years),
            year_lengths=year_lengths,
        )

    def _compute_year_index(self, first_day: pd.Timestamp) -> NDArray[np.intp]:
        year_count = self.start_times[-1].year - first_day.year + 1
        year_ends = pd.DatetimeIndex([first_day + pd.DateOffset(years=n + 1) for n in range(year_count)])
        return np.searchsorted(year_ends.to_numpy("M8[ns]"), self.start_times.to_numpy("M8[ns]"), "right")


def _detect_season(years_by_day: np.ndarray) -> NDArray[np.bool_]:
    # A running median keeps the edges of the season sharp, and ignores isolated missing days.
    padded = np.pad(years_by_day, _MEDIAN_HALF_WIDTH_DAYS, "wrap")
    median_years = np.median(sliding_window_view(padded, 2 * _MEDIAN_HALF_WIDTH_DAYS + 1), 1)
    return (median_years >= median_years.max() / 2) & (years_by_day > 0)


def _describe_season(is_season_day: NDArray[np.bool_]) -> str:
    if is_season_day.sum() >= _MIN_ALL_YEAR_DAYS:
        return ALL_YEAR
    # Start outside the season, so that a season that includes 1 January is not split.
    shift = -int(np.argmin(is_season_day))
    days = pd.DatetimeIndex(np.roll(_CALENDAR_DAYS, shift))
    edges = np.flatnonzero(np.diff(np.roll(is_season_day, shift), prepend=False, append=False))
    periods = [
        f"{first_day.day} {first_day:%b} to {last_day.day} {last_day:%b}"
        for first_day, last_day in zip(days[edges[::2]], days[edges[1::2] - 1], strict=True)
    ]
    return "seasonal: " + " and ".join(periods)


def require_record_years(years: float, subject: str) -> None:
    """Raise unless `years` is enough for return periods. `subject` names the record in the message."""
    if not years >= MIN_RECORD_YEARS:
        years_text = f"{years:.1f}" if years >= 1 else f"{years:.2g}"
        raise StormGenError(
            f"{subject} covers {years_text} observed years or seasons, and return periods need five; "
            "give a longer record."
        )
