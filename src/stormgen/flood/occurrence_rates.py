"""The annual occurrence rates of routed floods."""

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Message, StormGenError
from stormgen.extremes.exposure import RecordCalendar
from stormgen.rainfall import get_step_hours
from stormgen.storms.rates import explain_unusable_rates
from stormgen.storms.schema import OccurrenceRates, encode_rate_status


def assign_record_rates(floods: xr.Dataset, rain: xr.DataArray, flood_starts: np.ndarray) -> xr.Dataset:
    """Assign rates to the floods that start at the steps `flood_starts` of the record `rain` (time, basin).

    Each flood occurred once in the observed years, which exclude gaps. The years of a seasonal record are its
    seasons, and floods outside the season have a rate of zero.
    """
    observed_hours = np.where(np.isnan(rain.values).any(1), 0.0, get_step_hours(rain))
    step_starts = pd.DatetimeIndex(rain["time"].values - rain["step"].values)
    exposure = RecordCalendar(step_starts).compute_exposure(observed_hours)
    rates = OccurrenceRates(exposure.years, exposure.season)
    rate_per_year = exposure.in_season[flood_starts] / max(rates.observed_years, 1e-9)
    return floods.assign_coords(rate_per_year=("member", rate_per_year)).assign_attrs(
        encode_rate_status(rates)
    )


def explain_missing_return_periods(floods: xr.Dataset) -> Message | None:
    """Return the reason that the result of `route_flood` has no return periods, or None if it has them."""
    return explain_unusable_rates(floods, _get_uncensored_peaks(floods))


def compute_effective_rates(floods: xr.Dataset) -> np.ndarray:
    """Return each storm's annual rate, with those of censored storms and of gaps spread over the rest.

    Raises StormGenError if the storms cannot give return periods.
    """
    if reason := explain_missing_return_periods(floods):
        raise StormGenError(t"There are no return periods: {reason}.")
    rates = floods["rate_per_year"].values
    valid_rates = np.where(np.isnan(_get_uncensored_peaks(floods)), 0, rates)
    return valid_rates * rates.sum() / valid_rates.sum()


def _get_uncensored_peaks(floods: xr.Dataset) -> np.ndarray:
    """Return `peak_m3s`, with NaN for the floods that an end of the record may have truncated."""
    return np.where(floods.coords.get("censored", False), np.nan, floods["peak_m3s"].values)
