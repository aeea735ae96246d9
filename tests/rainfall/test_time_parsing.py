"""Every parameter that takes a time accepts the same formats, and refuses the same ones."""

from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from stormgen.catalog.splits import resolve_split_starts
from stormgen.errors import Parameter, StormGenError
from stormgen.frequency import FrequencySettings
from stormgen.frequency.gaps import compute_allowed_hours
from stormgen.rainfall.record import parse_time
from stormgen.sources.request import parse_period

HOURS = pd.date_range("2019-07-01", "2019-08-01", freq="h")
EXPECTED_TIME = np.datetime64("2019-07-26T06:00", "ns")


def get_excluded_hour_ends(time):
    return HOURS[~compute_allowed_hours(HOURS, FrequencySettings(exclude=[time]))] + pd.Timedelta(hours=1)


PARSERS = {
    "parse_time": lambda time: parse_time(time, Parameter("at")),
    "catalog": lambda time: HOURS[resolve_split_starts(HOURS, None, time)[1]],
    "fetch": lambda time: parse_period(time, "2030-01-01")[0],
    "frequency": lambda time: get_excluded_hour_ends(time).item(),
}


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.parametrize(
    "time",
    [
        "2019-07-26T06",
        " 2019-07-26 06:00:00 ",
        "2019-07-26t06:00z",
        "2019-7-26 6:00 UTC",
        "20190726T0600",
        "2019-07-26T01:00-05:00",
        "2019-07-26T08:00+0200",
        datetime(2019, 7, 26, 8, tzinfo=timezone(timedelta(hours=2))),
        EXPECTED_TIME,
    ],
)
def test_equivalent_formats_give_the_same_time(parser, time):
    assert PARSERS[parser](time) == EXPECTED_TIME


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.parametrize(
    "time",
    ["07/08/2019", "08.07.2019", "190726", "2019-07-26 06:00 CST", "2019-07-26-05:00", "now", "today", ""],
)
def test_ambiguous_times_are_refused(parser, time):
    with pytest.raises(StormGenError, match="is not a"):
        PARSERS[parser](time)


@pytest.mark.parametrize("day", ["2019-07-26", "20190726", "2019-7-26 UTC", date(2019, 7, 26)])
def test_date_parses_to_midnight_and_excludes_the_whole_day(day):
    assert parse_time(day, Parameter("at")) == np.datetime64("2019-07-26")
    assert get_excluded_hour_ends(day).equals(pd.date_range("2019-07-26T01", periods=24, freq="h"))


def test_year_outside_the_nanosecond_range_is_refused():
    with pytest.raises(StormGenError, match="limits"):
        parse_time("0219-07-26", Parameter("at"))
