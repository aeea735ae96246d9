"""Align satellite and radar rain on the same cells and hours, and check that they show the same weather."""

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Grid, regrid
from stormgen.rainfall.record import HOUR, Depths, LazyRain, create_record, format_time

_LAGS_HOURS = range(-12, 13)
_MIN_OVERLAP_SIDE_CELLS = 16
_MIN_CORRELATION = 0.2
_MIN_CORRELATION_GAIN = 0.005  # Over the correlation at zero lag, for another lag to count as a time shift.
_TIME_TOLERANCE = np.timedelta64(15, "m")
_MAX_CORRELATED_VALUES = 3e7  # Summed over all lags; larger records are subsampled in space.


def pair_records(
    satellite: xr.DataArray, radar: xr.DataArray, *, coarsen_method: str = "mean", shift_hours: int = 0
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return both records, lazily, on the satellite's cells and hours where the two overlap.

    `coarsen_method` reduces the radar by its area "mean" or, as in the paper, its "max". `shift_hours` is
    added to the radar's times. Hours that end within 15 minutes of each other are treated as the same hour.
    """
    satellite, radar = _crop_to_common_hours(satellite, radar, shift_hours)
    radar_grid = Grid.from_rain(radar)
    satellite = _crop_to_grid(satellite, radar_grid)
    satellite_grid = Grid.from_rain(satellite)
    factor = max(round(satellite_grid.cell_km / radar_grid.cell_km), 1)
    if coarsen_method == "max" and factor > 1:
        radar = _regrid_block_maxima(radar, satellite_grid, factor)
    else:
        radar = regrid(radar, satellite_grid)
    return satellite, radar.assign_coords(time=satellite["time"].variable)


def _crop_to_common_hours(
    satellite: xr.DataArray, radar: xr.DataArray, shift_hours: int
) -> tuple[xr.DataArray, xr.DataArray]:
    radar_times = radar["time"].values + shift_hours * HOUR
    satellite_indices = satellite.indexes["time"].get_indexer(
        radar_times, method="nearest", tolerance=_TIME_TOLERANCE
    )
    matched_indices = np.flatnonzero(satellite_indices >= 0)
    if not matched_indices.size:
        satellite_period, radar_period = (
            f"{format_time(times[0])} to {format_time(times[-1])}"
            for times in (satellite["time"].values, radar_times)
        )
        raise StormGenError(
            f"No satellite hour ({satellite_period}) ends within 15 minutes of a radar hour "
            f"({radar_period}). Give records of the same period."
        )
    first_index, last_index = matched_indices[[0, -1]]
    return (
        satellite.isel(time=slice(satellite_indices[first_index], satellite_indices[last_index] + 1)),
        radar.isel(time=slice(first_index, last_index + 1)),
    )


def _crop_to_grid(satellite: xr.DataArray, radar_grid: Grid) -> xr.DataArray:
    """Return the satellite cells inside the bounding box of `radar_grid`."""
    x, y = np.meshgrid(
        np.linspace(radar_grid.x_edges[0], radar_grid.x_edges[-1], 64),
        np.linspace(radar_grid.y_edges[0], radar_grid.y_edges[-1], 64),
    )
    column_positions, row_positions = Grid.from_rain(satellite).locate_points(x, y, radar_grid.crs)
    satellite = satellite.isel(x=_get_covering_slice(column_positions), y=_get_covering_slice(row_positions))
    if min(satellite.shape[1:]) < _MIN_OVERLAP_SIDE_CELLS:
        raise StormGenError(
            f"The satellite and the radar overlap by under {_MIN_OVERLAP_SIDE_CELLS} satellite cells a side. "
            "Give records of the same, larger area; `stormgen info` shows the extent of each."
        )
    return satellite


def _get_covering_slice(positions: np.ndarray) -> slice:
    """Return the cells that contain fractional cell `positions`, ignoring overlaps of under 0.01 cell."""
    return slice(max(int(positions.min() + 0.01), 0), max(int(np.ceil(positions.max() - 0.01)), 0))


def _regrid_block_maxima(radar: xr.DataArray, grid: Grid, factor: int) -> xr.DataArray:
    """Return, lazily, the maximum of `radar` over the `factor`² subdivisions of each cell of `grid`."""
    fine_depths = regrid(radar, grid.subdivide_cells(factor)).variable

    def read_maxima(steps: np.ndarray, rows: slice, columns: slice) -> Depths:
        fine_rows = slice(factor * rows.start, factor * rows.stop)
        fine_columns = slice(factor * columns.start, factor * columns.stop)
        depths_mm = fine_depths[steps, fine_rows, fine_columns].values
        return depths_mm.reshape(len(steps), -1, factor, depths_mm.shape[2] // factor, factor).max((2, 4))

    coords = regrid(radar, grid).coords
    return create_record(LazyRain(read_maxima, (len(fine_depths), *grid.shape)), coords, radar.attrs)


def compute_lag_correlations(satellite_mm: np.ndarray, radar_mm: np.ndarray) -> dict[int, float]:
    """Return the correlation of square-root depths (time, y, x), by the hours added to the radar's times."""
    stride = max(int((satellite_mm.size / _MAX_CORRELATED_VALUES * len(_LAGS_HOURS)) ** 0.5), 1)
    satellite_roots = np.sqrt(satellite_mm[:, ::stride, ::stride].astype(np.float32))
    radar_roots = np.sqrt(radar_mm[:, ::stride, ::stride].astype(np.float32))
    hour_count = len(satellite_roots)
    correlation_by_lag = {}
    for lag in _LAGS_HOURS:
        if abs(lag) >= hour_count / 2:
            continue
        lagged_satellite = satellite_roots[max(lag, 0) : hour_count + min(lag, 0)]
        lagged_radar = radar_roots[max(-lag, 0) : hour_count - max(lag, 0)]
        is_valid = np.isfinite(lagged_satellite + lagged_radar)
        satellite_values = lagged_satellite[is_valid]
        radar_values = lagged_radar[is_valid]
        if is_valid.sum() > 1 and satellite_values.std() > 0 and radar_values.std() > 0:
            correlation_by_lag[lag] = float(np.corrcoef(satellite_values, radar_values)[0, 1])
    return correlation_by_lag


def check_pairing(correlation_by_lag: dict[int, float], shift_hours: int | None) -> None:
    """Reject records that barely correlate or, if `shift_hours` is None, correlate best at a nonzero lag."""
    best_lag = max(correlation_by_lag, key=correlation_by_lag.__getitem__, default=0)
    best_correlation = correlation_by_lag.get(best_lag, 0)
    if best_correlation < _MIN_CORRELATION:
        raise StormGenError(
            f"The satellite-radar correlation is at most {best_correlation:.2f}, so the records "
            "do not show the same rain. Check the location and period of each with `stormgen info`."
        )
    if shift_hours is None and best_correlation > correlation_by_lag.get(0, -1) + _MIN_CORRELATION_GAIN:
        unit = "hour" if abs(best_lag) == 1 else "hours"
        direction = "behind" if best_lag > 0 else "ahead of"
        raise StormGenError(
            t"The radar's times are {abs(best_lag)} {unit} {direction} the satellite's: the correlation is "
            t"{best_correlation:.2f} when shifted and {correlation_by_lag.get(0, 0):.2f} otherwise. "
            t"Check {Parameter('stamp')} and the time zone, or give "
            t"{Parameter('shift_hours', int(best_lag))} (or 0 to keep the times unchanged)."
        )
