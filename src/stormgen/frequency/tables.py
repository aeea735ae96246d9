"""Build the depth-duration-frequency, areal reduction and storm tables of an analysis."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from stormgen.frequency.curves import return_levels
from stormgen.frequency.ddf import add_derived_columns, enforce_duration_consistency
from stormgen.frequency.realizations import summarize_realizations
from stormgen.frequency.storm_rates import TargetResult
from stormgen.frequency.targets import SearchTarget, TargetSet
from stormgen.rainfall.grid import LONLAT, get_transformer

_LEADING_COLUMNS = ["return_period_years", "depth_mm", "lower_mm", "upper_mm"]
_AREAL_COLUMNS = ["basin", "area_km2", "duration_h", *_LEADING_COLUMNS, "largest_mm", "season"]


class ReturnLevelTables(NamedTuple):
    """The basins' `depths`, and the `areal` reduction and `at_site` tables if they were requested."""

    depths: pd.DataFrame
    areal: pd.DataFrame | None
    at_site: pd.DataFrame | None


def estimate_return_levels(
    targets: TargetSet, results: Mapping[SearchTarget, TargetResult], *, compare: bool
) -> ReturnLevelTables:
    """Return the tables of depth by duration and return period for `targets`; at-site only if `compare`."""
    at_site_targets = targets.at_site if compare else []
    curves = {
        target: _build_curve_table(results[target]) for target in replace(targets, at_site=at_site_targets)
    }
    basin_tables = [_add_realization_columns(curves[target], results[target]) for target in targets.basins]
    areal_tables = [_build_areal_table(curves[pair.area], curves[pair.cell]) for pair in targets.areal_pairs]
    at_site_tables = [curves[target] for target in at_site_targets]
    return ReturnLevelTables(
        depths=pd.concat(basin_tables, ignore_index=True),
        areal=pd.concat(areal_tables, ignore_index=True) if areal_tables else None,
        at_site=pd.concat(at_site_tables, ignore_index=True) if at_site_tables else None,
    )


def _build_curve_table(result: TargetResult) -> pd.DataFrame:
    settings = result.target.settings
    tables = []
    for duration, storms in result.weighted.items():
        table = return_levels(storms, settings)
        labels = {
            "duration_h": duration,
            "basin": result.name,
            "area_km2": result.target.placements.area_km2,
            "method": settings.method,
            "series": settings.series,
            "season": result.season,
        }
        for column_index, (column, value) in enumerate(labels.items(), len(_LEADING_COLUMNS)):
            table.insert(column_index, column, value)
        tables.append(
            table.assign(
                fixed_interval_factor=result.target.compute_interval_factor(duration, result.daily_fraction),
                warming_c=settings.warming_c,
                warming_factor=settings.warming_factor,
            )
        )
    return add_derived_columns(enforce_duration_consistency(pd.concat(tables)))


def _add_realization_columns(table: pd.DataFrame, result: TargetResult) -> pd.DataFrame:
    """Add the mean and spread of the simulated records, if the settings request any."""
    settings = result.target.settings
    if not settings.realizations:
        return table
    tables = []
    for duration, rows in table.groupby("duration_h"):
        tail_rate = rows["exceedances_per_year"].iloc[0] if settings.tail == "pareto" else None
        tables.append(rows.assign(**summarize_realizations(result.weighted[duration], settings, tail_rate)))
    return pd.concat(tables)


def _build_areal_table(area_table: pd.DataFrame, cell_table: pd.DataFrame) -> pd.DataFrame:
    """Return an area's depths, and their ratios to the depths of one cell at the same return periods."""
    cell_depths_mm = cell_table["depth_mm"]
    if "sst_depth_mm" in cell_table:  # The two tails are fitted separately, and can cross.
        cell_depths_mm = cell_depths_mm.clip(lower=area_table["depth_mm"])
    return area_table[_AREAL_COLUMNS].assign(
        cell_mm=cell_depths_mm, reduction_factor=area_table["depth_mm"] / cell_depths_mm
    )


def build_storm_table(result: TargetResult) -> pd.DataFrame:
    """Return a row for each duration and storm, largest first, with the centroid of its wettest position."""
    placements = result.target.placements
    grid = result.grid
    centroid_row, centroid_column = placements.kernel_centroid
    tables = []
    for duration, storms in result.storms.items():
        weighted = result.weighted[duration]
        rows, columns = np.unravel_index([storm.peak_position for storm in storms], placements.factor.shape)
        x = grid.x[placements.columns][columns] + centroid_column * grid.dx
        y = grid.y[placements.rows][rows] + centroid_row * grid.dy
        lon, lat = get_transformer(grid.crs, LONLAT).transform(x, y)
        table = {
            "basin": result.name,
            "duration_h": duration,
            "storm": weighted.parent,
            "first": result.get_hour_end_times(np.array([storm.first_index for storm in storms])),
            "last": result.get_hour_end_times(np.array([storm.last_index for storm in storms])),
            "depth_mm": [storm.peak_mm for storm in storms],
            "lon": lon,
            "lat": lat,
            "rate_per_year": weighted.rate_per_year,
            "censored": weighted.censored,
        }
        if storms[0].catalog_number is not None:
            table["catalog_number"] = [storm.catalog_number for storm in storms]
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)
