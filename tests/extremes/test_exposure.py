"""The observed years of short and of seasonal records."""

import numpy as np
import pandas as pd
import pytest

from stormgen.extremes.exposure import ALL_YEAR, RecordCalendar


@pytest.mark.parametrize("step_hours", [1, 24])
def test_one_season_counts_its_hours_and_several_count_as_seasons(step_hours):
    start_times = pd.date_range("2017-01-01", "2019-12-31", freq=f"{step_hours}h")
    is_in_season = (start_times.month == 8) & (start_times.day <= 11)
    calendar = RecordCalendar(start_times)

    short = calendar.compute_exposure(np.where(is_in_season & (start_times.year == 2017), step_hours, 0.0))
    assert short.years == pytest.approx(11 / 365.25)
    assert short.season == ALL_YEAR

    seasonal = calendar.compute_exposure(np.where(is_in_season, step_hours, 0.0))
    assert seasonal.years == pytest.approx(3)
    assert seasonal.season == "seasonal: 1 Aug to 11 Aug"
