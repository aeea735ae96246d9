"""The step `design`: a depth table for comparison with the record's, and design storms."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from stormgen.design import (
    compute_reduction_factors,
    design_storm,
    interpolate_point_depths,
    read_atlas14,
    read_ddf,
)
from stormgen.design.atlas14 import COLUMN_BY_BOUND
from stormgen.design.hyetograph import find_min_step_minutes
from stormgen.errors import StormGenError, StormGenWarning
from stormgen.plurals import format_count
from stormgen.rainfall import Basin
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.runtime import write_csv
from stormgen.storms.schema import Provenance, StormMethod, encode_provenance
from stormgen.study.config import DesignConfig
from stormgen.study.fingerprints import InputFile
from stormgen.study.flood_steps import FloodFrequencyConfig, route_and_write
from stormgen.study.frequency_steps import TargetEvent
from stormgen.study.step_cache import StepContext
from stormgen.study.storm_set_steps import HYETOGRAPH_FILE_NAME
from stormgen.study_results.formatting import format_pattern_name
from stormgen.study_results.step_results import DesignResult

MAX_ATLAS_DISTANCE_KM = 25


@dataclass(frozen=True)
class DepthTable:
    """The depth-duration-frequency table in [design], if any, and how it applies to the basin.

    `reduction` is the name of a method, a table of areal reduction factors, or None for the default.
    """

    file: InputFile | None
    is_atlas14: bool
    series: str
    reduction: InputFile | str | None

    def read_depths(self) -> xr.Dataset:
        assert self.file is not None
        return read_atlas14(self.file.path) if self.is_atlas14 else read_ddf(self.file.path)

    def get_reduction(self) -> Path | str | None:
        return self.reduction.path if isinstance(self.reduction, InputFile) else self.reduction

    def describe_source(self) -> str:
        assert self.file is not None
        return "Atlas 14" if self.is_atlas14 else self.file.path.name


@dataclass(frozen=True)
class DesignStormConfig:
    """`model_step_minutes` is the step that the flood model needs, and the default for that of `design`."""

    design: DesignConfig
    target: TargetEvent
    area_km2: float
    temporal: InputFile | None
    model_step_minutes: int
    all_curves: bool = False


@dataclass(frozen=True)
class DesignStepConfig:
    """`flood` is None if the storm is not routed in this step."""

    storm: DesignStormConfig
    return_periods: Sequence[float]
    durations_h: Sequence[int]
    basin: Basin | None
    flood: FloodFrequencyConfig | None


def run_design_step(config: DesignStepConfig, table: DepthTable, context: StepContext) -> DesignResult:
    """Convert the table to the study's series and apply areal reduction, which no other step does."""
    design = config.storm.design
    area_km2 = config.storm.area_km2
    storm = _write_design_storms(config.storm, table, context.directory)
    hyetograph = pd.DataFrame({"time": storm["time"].values, "depth_mm": storm.values, "area_km2": area_km2})
    write_csv(hyetograph, context.directory / "storm.csv")
    reduction = design.reduction or "none"
    distance_km = None
    if table.file:
        depths = table.read_depths()
        if config.basin:
            distance_km = _check_atlas_distance(table.file.path, config.basin)
        if design.reduction is None and not depths.attrs.get("area_km2"):
            reduction = "tp40"
        factors = table.get_reduction() or reduction
        rows = [
            _build_depth_row(depths, return_period_years, hours, table.series, area_km2, factors)
            for hours in config.durations_h
            for return_period_years in config.return_periods
        ]
        write_csv(pd.DataFrame(rows), context.directory / "depths.csv")

    if config.flood:
        route_and_write(config.flood, storm, context)
    return DesignResult(
        depth_mm=float(storm.sum()),
        pattern=storm.attrs["pattern"],
        table_name=table.describe_source() if table.file else None,
        table_distance_km=distance_km,
        is_depth_specified=design.depth_mm is not None,
        series=table.series,
        reduction=reduction,
        reduction_factor=storm.attrs["reduction_factor"],
        warming_factor=storm.attrs["warming_factor"],
    )


def run_design_set_step(config: DesignStormConfig, table: DepthTable, context: StepContext) -> None:
    """The step `storms.NAME` for a design storm, or for all the curves of a temporal distribution."""
    storms = _write_design_storms(config, table, context.directory)
    write_csv(storms.to_series().reset_index(), context.directory / "hyetographs.csv")


def _write_design_storms(config: DesignStormConfig, table: DepthTable, directory: Path) -> xr.DataArray:
    design = config.design
    target = config.target
    uses_table = design.depth_mm is None
    depths = table.read_depths() if uses_table else None
    is_nested = not design.temporal and (design.pattern or "nested").lower() == "nested"
    step_minutes = design.step_minutes
    if step_minutes is None:
        step_minutes = max(config.model_step_minutes, find_min_step_minutes(depths if is_nested else None))
    storms = design_storm(
        years=target.return_period_years,
        hours=target.storm_hours,
        ddf=depths,
        depth_mm=design.depth_mm,
        step_minutes=step_minutes,
        pattern=design.pattern,
        temporal=config.temporal.path if config.temporal else None,
        quartile=design.quartile,
        percent=design.percent,
        all_curves=config.all_curves,
        series=table.series if uses_table else None,
        basin=config.area_km2,
        reduction=table.get_reduction(),
        warming_c=design.warming_c,
    )
    source = f"a specified depth of {design.depth_mm or 0:g} mm in {format_count(target.storm_hours, 'hour')}"
    if uses_table:
        source = (
            f"the {target.return_period_years:g}-year, {target.storm_hours}-hour depth of "
            f"{table.describe_source()}"
        )
    if config.temporal:
        curves = "curves" if config.all_curves else f"{design.percent:g}% curve"
        source += f", with the {curves} of {config.temporal.path.name}"
    else:
        source += f", with the {format_pattern_name(storms.attrs['pattern'])} distribution"
    factors = {"areal reduction": storms.attrs["reduction_factor"], "warming": storms.attrs["warming_factor"]}
    scaling = " and ".join(f"{name} factor {factor:.3f}" for name, factor in factors.items() if factor != 1)
    storms = storms.assign_attrs(
        encode_provenance(Provenance(StormMethod.DESIGN, source=source, scaling=scaling))
    )
    storms.to_netcdf(directory / HYETOGRAPH_FILE_NAME)
    return storms


def _check_atlas_distance(path: Path, basin: Basin) -> float | None:
    """Return the distance in km from the basin to the table's location, if it states one.

    NOAA gives every download the same file name, so another project's table is easily used by mistake.
    """
    text = path.read_text("ascii", "replace")
    longitude = _find_coordinate(text, "longitude")
    latitude = _find_coordinate(text, "latitude")
    if longitude is None or latitude is None:
        return None
    projected = basin.to_equal_area()
    location = shapely.Point(get_transformer(LONLAT, projected.crs).transform(longitude, latitude))
    distance_km = projected.shapes[0].distance(location) / 1000
    if distance_km > MAX_ATLAS_DISTANCE_KM:
        warnings.warn(
            f"{path.name} is Atlas 14 for a location {distance_km:,.0f} km from the basin; download the "
            "table for the basin.",
            StormGenWarning,
            stacklevel=1,
        )
    return distance_km


def _find_coordinate(text: str, name: str) -> float | None:
    match = re.search(rf"(?im)^\W*{name}:\W*?(-?\d+\.\d+)", text)
    return float(match[1]) if match else None


def _build_depth_row(
    atlas: xr.Dataset,
    return_period_years: float,
    hours: int,
    series: str,
    area_km2: float,
    reduction: Path | str,
) -> dict[str, float]:
    """Return one row of depths.csv. Values outside the table, and absent confidence limits, are NaN."""
    factor = compute_reduction_factors(reduction, area_km2, hours, return_period_years)[0]
    row = {"return_period_years": return_period_years, "duration_h": hours, "reduction_factor": factor}
    for bound, column in COLUMN_BY_BOUND.items():
        try:
            point_mm = interpolate_point_depths(atlas, return_period_years, hours, bound=bound, series=series)
        except StormGenError:
            row[column] = np.nan
        else:
            row[column] = factor * point_mm[0]
    row["point_mm"] = row["depth_mm"] / factor
    return row
