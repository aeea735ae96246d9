"""Fixed ratios from TP-40 and HYDRO-35, which reproduce the frequency storms of older HEC-HMS models."""

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError

# The ratio of the annual-maximum depth to the partial-duration depth, by return period. Beyond them it is 1.
_ANNUAL_FACTOR_BY_YEARS = {2: 0.88, 5: 0.96, 10: 0.99}
# Minutes -> the weights of the two neighbouring durations, by their minutes.
_HYDRO35_WEIGHTS = {10: {5: 0.41, 15: 0.59}, 30: {15: 0.51, 60: 0.49}}


def get_annual_factor(table: xr.Dataset, years: float) -> float:
    """Return TP-40's factor from the depth in the partial-duration `table` to that of annual maxima."""
    if table.attrs["series"] != "partial" or not (years in _ANNUAL_FACTOR_BY_YEARS or years > 10):
        raise StormGenError(
            t"{Parameter('series', 'annual-tp40')} converts a partial-duration table at 2, 5, or 10 or more "
            t"years; use {Parameter('series', 'annual')}."
        )
    return 1.0 if years > 10 else _ANNUAL_FACTOR_BY_YEARS[int(years)]


def estimate_short_durations(table: xr.Dataset) -> xr.Dataset:
    """Return `table` with its 10- and 30-minute depths estimated by HYDRO-35."""
    table_minutes = np.round(60 * table["hours"].values, 2).tolist()
    if not {5, 15, 60} <= set(table_minutes):
        raise StormGenError(
            t"{Parameter('hydro35')} needs the 5-, 15- and 60-minute depths, and {table.attrs['source']} "
            t"lacks one; omit it."
        )
    rows = {minutes: table.isel(hours=index, drop=True) for index, minutes in enumerate(table_minutes)}
    for minutes, weights in _HYDRO35_WEIGHTS.items():
        shorter, longer = (weight * rows[neighbour] for neighbour, weight in weights.items())
        rows[minutes] = shorter + longer
    estimated = xr.concat(
        [rows[minutes].expand_dims(hours=[minutes / 60]) for minutes in sorted(rows)], "hours"
    )
    return estimated.assign_attrs(table.attrs)
