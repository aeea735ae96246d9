"""Align gauge totals with a satellite record, as an hourly series for each gauge."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from pyproj import CRS

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import Grid, blocks
from stormgen.rainfall.record import HOUR, format_time

DAY_HOURS = 24

_NEIGHBOUR_OFFSETS = np.array([-1, 0, 1])
_UNIFORM_PROFILE_MM = 0.01  # Spreads a total evenly over its hours if the satellite is dry.
_MIN_SATELLITE_COVERAGE = 0.75
_MAX_LAG_HOURS = 36
_MIN_CORRELATED_COUNT = 30
_MIN_CORRELATION = 0.3
_DECORRELATION_HOURS = 6  # Shorter totals of one gauge are not independent evidence of an offset.
_MAX_DRY_GAUGE_SATELLITE_MM = 100


@dataclass(frozen=True)
class GaugeSeries:
    """Gauges inside a record's grid. `depths_mm` (time, gauge) has the record's hours, with NaN for missing.

    A total of several hours is divided among them as the satellite's rain is, so only its sum is observed.
    """

    rows: np.ndarray
    columns: np.ndarray
    depths_mm: np.ndarray
    is_hourly: np.ndarray
    """(time, gauge): True where the hour itself was measured."""
    day_start_index: int
    """The index, from 0 to 23, of an hour with which most daily totals start."""

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, satellite: xr.DataArray, shift_hours: float | None
    ) -> GaugeSeries:
        """Align the output of `read_gauge_table`. If `shift_hours` is None, offset times are refused."""
        totals = _index_totals(table, satellite, shift_hours or 0)
        locations = totals.groupby("gauge")[["row", "column"]].first()
        rows, columns = locations.to_numpy().T
        satellite_mm = _read_neighbourhood_means(satellite, rows, columns)
        if shift_hours is None:
            _check_time_offset(totals, satellite_mm)

        depths_mm = np.full(satellite_mm.shape, np.nan, np.float32)
        is_hourly = np.zeros(satellite_mm.shape, bool)
        is_hourly_total = totals["stop"] - totals["start"] == 1
        hourly = totals[is_hourly_total]
        depths_mm[hourly["start"], hourly["gauge"]] = hourly["depth_mm"]
        is_hourly[hourly["start"], hourly["gauge"]] = True
        longer = totals[~is_hourly_total]
        for gauge, start, stop, depth_mm in longer[["gauge", "start", "stop", "depth_mm"]].itertuples(False):
            hour_indices = np.arange(start, stop)
            hour_indices = hour_indices[(hour_indices >= 0) & (hour_indices < len(satellite_mm))]
            profile = satellite_mm[hour_indices, gauge] + _UNIFORM_PROFILE_MM
            valid_count = np.isfinite(profile).sum()
            if valid_count >= _MIN_SATELLITE_COVERAGE * (stop - start):
                depths_mm[hour_indices, gauge] = depth_mm * profile / (np.nanmean(profile) * (stop - start))
        depths_mm[np.isnan(satellite_mm)] = np.nan
        if np.isnan(depths_mm).all():
            raise StormGenError(
                "The satellite is missing at every gauge, or for over a quarter of each total. "
                "Give satellite rain that covers the gauges' intervals."
            )
        _mask_dry_gauges(depths_mm, satellite_mm, totals.groupby("gauge")["station"].first())
        day_starts = (longer["start"] % DAY_HOURS).mode()
        return cls(rows, columns, depths_mm, is_hourly, int(day_starts.min()) if len(day_starts) else 0)


def _index_totals(table: pd.DataFrame, satellite: xr.DataArray, shift_hours: float) -> pd.DataFrame:
    """Return the totals inside the record, with a gauge number, a cell, and start and stop hour indices."""
    grid = Grid.from_rain(satellite)
    times = satellite["time"].values
    columns, rows = grid.locate_points(table["longitude"], table["latitude"], CRS.from_epsg(4326))
    is_inside = (rows >= 0) & (rows < grid.shape[0]) & (columns >= 0) & (columns < grid.shape[1])
    if not is_inside.any():
        raise StormGenError(
            "No gauge is inside the satellite's grid (west, south, east, north: "
            f"{', '.join(f'{bound:.1f}' for bound in grid.bbox)}). Check the signs of the coordinates."
        )
    totals = table[is_inside].assign(row=rows[is_inside].astype(int), column=columns[is_inside].astype(int))
    start_h, end_h = (
        (totals[name].to_numpy() - times[0]) / HOUR + 1 + shift_hours for name in ("start", "end")
    )

    # Shorter totals are summed to the hour that holds their centre, which they must fill.
    durations_h = end_h - start_h
    is_short = durations_h < 0.999
    starts = (np.where(is_short, (start_h + end_h) / 2, start_h + 0.5) // 1).astype(int)
    stops = np.where(is_short, starts + 1, (end_h + 0.5) // 1).astype(int)
    totals = totals.assign(start=starts, stop=stops, duration_h=durations_h)
    totals = totals.groupby(["station", "row", "column", "start", "stop"], as_index=False)[
        ["depth_mm", "duration_h"]
    ].sum()
    totals = totals[(totals["duration_h"] > 0.999) & (totals["stop"] > 0) & (totals["start"] < len(times))]
    if totals.empty:
        raise StormGenError(
            f"No gauge inside the grid has a total in the satellite's period, {format_time(times[0])} to "
            f"{format_time(times[-1])}. Give gauge totals of that period."
        )
    return totals.assign(gauge=pd.factorize(totals["station"])[0])


def _read_neighbourhood_means(satellite: xr.DataArray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the mean (time, gauge) of the 3 × 3 cells around each gauge, or NaN where its own is missing."""
    if "member" in satellite.dims:
        satellite = satellite.isel(member=0)
    row_indices = (rows[:, None] + _NEIGHBOUR_OFFSETS).clip(0, satellite.shape[1] - 1)[:, :, None]
    column_indices = (columns[:, None] + _NEIGHBOUR_OFFSETS).clip(0, satellite.shape[2] - 1)[:, None]
    means_mm = np.full((len(satellite), len(rows)), np.nan, np.float32)
    for start_index, fields in blocks(satellite):
        cells_mm = fields[:, row_indices, column_indices]
        cells_mm = np.where(np.isnan(cells_mm), cells_mm[..., 1:2, 1:2], cells_mm)
        means_mm[start_index : start_index + len(fields)] = cells_mm.mean((2, 3))
    return means_mm


def _check_time_offset(totals: pd.DataFrame, satellite_mm: np.ndarray) -> None:
    """Refuse totals that correlate significantly better with the satellite at another time."""
    gauges, starts, stops = totals[["gauge", "start", "stop"]].to_numpy().T
    gauge_roots = np.sqrt(totals["depth_mm"].to_numpy())
    if len(totals) < _MIN_CORRELATED_COUNT or not gauge_roots.std():
        return
    cumulative_mm = np.pad(np.nancumsum(satellite_mm, 0, float), ((1, 0), (0, 0)))
    correlation_by_lag = {}
    for lag in range(-_MAX_LAG_HOURS, _MAX_LAG_HOURS + 1):
        start_mm, stop_mm = (
            cumulative_mm[(indices + lag).clip(0, len(satellite_mm)), gauges] for indices in (starts, stops)
        )
        satellite_roots = np.sqrt(stop_mm - start_mm)
        correlation_by_lag[lag] = (
            np.corrcoef(gauge_roots, satellite_roots)[0, 1] if satellite_roots.std() else 0
        )
    best_lag = max(correlation_by_lag, key=correlation_by_lag.__getitem__)
    best, unshifted = np.clip([correlation_by_lag[best_lag], correlation_by_lag[0]], -0.95, 0.95)
    # The satellite's own timing errs by about an hour. The gain is tested on Fisher's z scale.
    is_large_lag = abs(best_lag) >= max(2, np.median(stops - starts) / 4)
    independent_count = ((stops - starts) / _DECORRELATION_HOURS).clip(max=1).sum()
    is_significant = np.arctanh(best) - np.arctanh(unshifted) > 0.05 + 2 / independent_count**0.5
    if is_large_lag and is_significant and best >= _MIN_CORRELATION:
        raise StormGenError(
            t"The gauges match the satellite best with {best_lag} hours added to their times (correlation "
            t"{correlation_by_lag[best_lag]:.2f}, against {correlation_by_lag[0]:.2f}). "
            t"Give each total's end with its time zone, or give "
            t"{Parameter('gauge_shift_hours', best_lag)} (or 0 to keep the times)."
        )


def _mask_dry_gauges(depths_mm: np.ndarray, satellite_mm: np.ndarray, stations: pd.Series) -> None:
    """Set to NaN, in place, each blocked gauge: one that reads only zero under much satellite rain."""
    satellite_totals_mm = np.sum(satellite_mm, 0, where=np.isfinite(depths_mm))
    is_blocked = (np.nansum(depths_mm, 0) == 0) & (satellite_totals_mm > _MAX_DRY_GAUGE_SATELLITE_MM)
    if is_blocked.any():
        depths_mm[:, is_blocked] = np.nan
        warnings.warn(
            f"These gauges read zero throughout, under over {_MAX_DRY_GAUGE_SATELLITE_MM} mm of satellite "
            f"rain, and are treated as missing: {'; '.join(stations[is_blocked])}.",
            StormGenWarning,
            stacklevel=5,
        )
