"""Compute the hyetograph of each sub-basin, from gridded rain or from an existing series."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.flood.rain import MAX_POINT_AREA_KM2
from stormgen.rainfall import NO_SCREENING, Basin, BasinWeights, Grid, basin_rain
from stormgen.rainfall.record import iterate_member_blocks
from stormgen.runtime import Progress

WHOLE_GRID_NAME = "whole grid"


def get_basin_names(series: xr.DataArray) -> tuple[str, ...] | None:
    """Return the names of the sub-basins, or None if they are unnamed."""
    return tuple(map(str, series["basin"].values)) if "basin" in series.coords else None


def compute_basin_series(
    rain: xr.DataArray,
    basin: Basin | None,
    storm_table: pd.DataFrame,
    *,
    use_whole_grid: bool,
    progress: Progress | None,
) -> xr.DataArray | None:
    """Return depths ([member,] time, basin) in mm with the coordinate `area_km2`.

    Of gridded rain, only the steps listed in `storm_table` are read. Without a basin, the result is the
    mean over the whole grid if `use_whole_grid` is set, and otherwise None.
    """
    if "x" not in rain.dims:
        return _assign_series_to_basins(rain, basin)
    rain = select_listed_steps(rain, storm_table)
    if basin is not None:
        series = basin_rain(rain, basin, restore=NO_SCREENING, progress=progress)
        return series if basin.names else _add_basin_dimension(series, float(series["area_km2"]))
    return _compute_grid_mean(rain, progress) if use_whole_grid else None


def select_listed_steps(rain: xr.DataArray, storm_table: pd.DataFrame) -> xr.DataArray:
    """Mark the steps that `storm_table` does not list as absent, so that they are not read."""
    is_step_required = np.zeros(rain.sizes["time"], bool)
    for start_index, stop_index in set(
        zip(storm_table["start_index"], storm_table["stop_index"], strict=True)
    ):
        is_step_required[start_index:stop_index] = True
    return rain.assign_coords(present=("time", rain["present"].values & is_step_required))


def _compute_grid_mean(rain: xr.DataArray, progress: Progress | None) -> xr.DataArray:
    cell_areas_km2 = Grid.from_rain(rain).compute_cell_areas_km2().reshape(1, -1)
    area_fractions = sparse.csr_array(cell_areas_km2 / cell_areas_km2.sum())
    weights = BasinWeights(slice(None), slice(None), area_fractions, cell_areas_km2.sum(1))
    depths_mm = np.full((*rain.shape[:-2], 1), np.nan)
    for index, fields in iterate_member_blocks(rain, progress):
        depths_mm[index] = weights.compute_mean(fields)
    coords = {"basin": [WHOLE_GRID_NAME], "area_km2": ("basin", weights.areas_km2)}
    return xr.DataArray(depths_mm, coords, (*rain.dims[:-2], "basin"))


def _add_basin_dimension(series: xr.DataArray, area_km2: float) -> xr.DataArray:
    series = series.drop_vars("area_km2", errors="ignore").expand_dims("basin", -1)
    return series.assign_coords(area_km2=("basin", [area_km2]))


def _assign_series_to_basins(series: xr.DataArray, basin: Basin | None) -> xr.DataArray:
    """Match `series` to the sub-basins. A single series applies to all of them, with no areal reduction."""
    basin_names = list(basin.names) if basin is not None and basin.names else []
    if "basin" not in series.dims:
        if basin is not None:
            _warn_of_unreduced_point_depth(series, basin)
        if not basin_names:
            return _add_basin_dimension(series, 1.0)
        series = series.drop_vars("area_km2", errors="ignore").expand_dims({"basin": basin_names}, -1)

    if basin is not None and basin_names:
        for name in basin_names:
            if name not in series["basin"].values:
                raise StormGenError(
                    f"The rain has no sub-basin {name!r}; give rain for each one in {basin.label}."
                )
        return series.sel(basin=basin_names).assign_coords(area_km2=("basin", basin.areas_km2))
    if "area_km2" in series.coords and series["area_km2"].dims == ("basin",):
        return series
    # Without areas, the mean over several sub-basins is undefined.
    basin_count = series.sizes["basin"]
    return series.assign_coords(area_km2=("basin", np.full(basin_count, 1.0 if basin_count == 1 else np.nan)))


def _warn_of_unreduced_point_depth(series: xr.DataArray, basin: Basin) -> None:
    is_point_depth = series.coords.get("area_km2") == 0
    if is_point_depth and basin.areas_km2.sum() > MAX_POINT_AREA_KM2:
        message = (
            f"A point depth is applied to {basin.areas_km2.sum():,.0f} km2 with no areal reduction factor; "
            "give this basin to `design`."
        )
        warnings.warn(message, StormGenWarning, stacklevel=6)
