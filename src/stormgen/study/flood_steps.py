"""The steps `flood`, `observed` and `storage`: routing, a check against the record, and storage sizing."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.flood import (
    FloodModel,
    build_peak_table,
    compute_subbasin_rain,
    explain_missing_return_periods,
    flood_frequency,
    route_flood,
    storage_needed,
)
from stormgen.flood.rain import drop_capped_storms
from stormgen.flood.results import compute_flood_curves, write_floods, write_storage
from stormgen.flood.simulation import PondOvertoppingWarning
from stormgen.rainfall import NO_SCREENING, Basin, basin_rain
from stormgen.runtime import Progress, write_csv
from stormgen.study.fingerprints import InputFile
from stormgen.study.key_names import substitute_study_keys
from stormgen.study.rain_record import RainRecord, TimeFilter, is_satellite_member
from stormgen.study.sampling_error import estimate_stratified_error
from stormgen.study.step_cache import CompletedStep, StepContext
from stormgen.study.storm_set_steps import StoredStorms
from stormgen.study_results.step_results import FloodResult, StorageResult

CHECKED_RETURN_PERIODS = (2, 5)


@dataclass(frozen=True)
class RoutingConfig:
    """The flood model, the study's basin, and the routing options in [flood]."""

    model: FloodModel
    basin: Basin | None
    fill_gaps_h: float
    tail_h: float
    junctions: Sequence[str] = ()

    def compute_model_rain(
        self, rain: xr.DataArray, progress: Progress, restore: Sequence[str] = NO_SCREENING
    ) -> xr.DataArray:
        """Return the rain over each sub-basin or, if the model has no polygons, over the study's basin."""
        if "x" not in rain.dims:
            return rain
        if self.model.basin or self.basin is None:
            return compute_subbasin_rain(rain, self.model, restore=restore, progress=progress)
        return basin_rain(rain, self.basin, restore=restore, progress=progress).drop_vars("area_km2")

    def route_rain(
        self, rain: xr.DataArray, progress: Progress | None = None, *, hydrographs: bool = True
    ) -> xr.Dataset:
        # The verdicts report both conditions, by alternative. Where rare storms are oversampled, they give an
        # annual exceedance probability, since a count would mislead.
        with warnings.catch_warnings(action="ignore", category=PondOvertoppingWarning):
            warnings.filterwarnings("ignore", "Pond .* required freeboard", StormGenWarning)
            return route_flood(
                rain,
                self.model,
                fill_gaps_h=self.fill_gaps_h,
                tail_h=self.tail_h,
                hydrographs=hydrographs,
                junctions=self.junctions,
                progress=progress,
            )


@dataclass(frozen=True)
class FloodFrequencyConfig:
    routing: RoutingConfig
    return_periods: Sequence[float]
    seed: int
    warming_factor: float = 1


@dataclass(frozen=True)
class ContinuousRain:
    """The record, for continuous simulation. `basin_series` is its basin mean, written by `checks`."""

    record: RainRecord
    time_filter: TimeFilter
    basin_series: InputFile


@dataclass(frozen=True)
class StorageConfig:
    outflow_m3s: float
    return_period_years: float


def run_storm_flood_step(
    config: FloodFrequencyConfig, storms: StoredStorms, context: StepContext
) -> FloodResult:
    """The step `flood` for a storm set."""
    rain = config.routing.compute_model_rain(
        drop_capped_storms(storms.rain), context.progress, storms.restore
    )
    return route_and_write(config, rain, context)


def run_record_flood_step(
    config: FloodFrequencyConfig, inputs: ContinuousRain, context: StepContext
) -> FloodResult:
    """The step `flood` for a record that is too short to sample storms from."""
    if is_satellite_member(inputs.record):
        warnings.warn("The floods are those of the first satellite member.", StormGenWarning, stacklevel=1)
    rain = _load_continuous_rain(config.routing, inputs, context.progress)
    return route_and_write(config, rain, context)


def run_observed_step(config: FloodFrequencyConfig, inputs: ContinuousRain, context: StepContext) -> None:
    """Route the basin's observed rain continuously, as a check on the storm set's frequent floods.

    This reveals what separate, transposed storms cannot: a basin that is unlike its transposition domain,
    or ponds that have not drained before the next storm.
    """
    try:
        # The step `flood` has already issued the same warnings.
        with warnings.catch_warnings(action="ignore", category=StormGenWarning):
            rain = _load_continuous_rain(config.routing, inputs, context.progress)
            floods = config.routing.route_rain(rain, context.progress, hydrographs=False)
        curve = flood_frequency(floods, config.return_periods, seed=config.seed)
    except StormGenError as error:
        warning = StormGenWarning(t"The floods were not checked by continuous simulation: {error}")
        warnings.warn(warning, stacklevel=1)
        return
    write_csv(build_peak_table(floods).reset_index(), context.directory / "peaks.csv")
    write_csv(curve, context.directory / "frequency.csv")


def run_storage_step(config: StorageConfig, flood: CompletedStep[Any], context: StepContext) -> StorageResult:
    """Size storage for the target return period or, if there is no flood curve, for every storm."""
    curve = flood.read_tables().get("frequency")
    return_period_years = None
    if curve is not None:
        return_period_years = config.return_period_years
        row = curve[np.isclose(curve["return_period_years"], return_period_years)].iloc[0]
        inflow_peak_m3s = row.get("peak_without_m3s", row["peak_m3s"])
        if np.isnan(inflow_peak_m3s):
            warnings.warn(
                f"No storage was computed, since the storms do not resolve the {return_period_years:g}-year "
                "flood.",
                StormGenWarning,
                stacklevel=1,
            )
            return StorageResult(np.nan)
    floods = xr.load_dataset(flood.directory / "floods.nc")
    write_storage(storage_needed(floods, config.outflow_m3s, return_period_years), floods, context.directory)
    if curve is None:
        return StorageResult(np.nan)
    sampling_error = estimate_stratified_error(
        floods,
        lambda sample: storage_needed(sample, config.outflow_m3s, return_period_years)["orifice_m3"],
    )
    return StorageResult(sampling_error)


def _load_continuous_rain(routing: RoutingConfig, inputs: ContinuousRain, progress: Progress) -> xr.DataArray:
    """Return the record over the flood model, with the excluded hours set to missing."""
    if routing.model.basin or is_satellite_member(inputs.record):
        rain = routing.compute_model_rain(inputs.record.rain, progress)
    else:  # This avoids another pass over every file of the record.
        rain = xr.load_dataarray(inputs.basin_series.path)
    rain[~inputs.time_filter.compute_mask(inputs.record.rain)] = np.nan
    return rain


def route_and_write(config: FloodFrequencyConfig, rain: xr.DataArray, context: StepContext) -> FloodResult:
    model = config.routing.model
    rain = rain.copy(data=rain.values * config.warming_factor)
    if "basin_depth_mm" in rain.coords:
        rain = rain.assign_coords(basin_depth_mm=rain["basin_depth_mm"].variable * config.warming_factor)
    floods = config.routing.route_rain(rain, context.progress)
    curves = compute_flood_curves(floods, model, config.return_periods, config.seed)
    write_floods(floods, model, context.directory, curves)
    _write_basin_mean(rain, model, context.directory / "basin_rain.nc")
    reason = explain_missing_return_periods(floods)
    return FloodResult(
        curve=curves.peaks if curves else None,
        no_curve_reason=str(substitute_study_keys(reason, "flood")) if reason else None,
    )


def _write_basin_mean(rain: xr.DataArray, model: FloodModel, path: Path) -> None:
    """Write the area-weighted mean of the sub-basins' rain, for the report's hyetographs."""
    if "basin" in rain.dims:
        area_fractions = xr.DataArray(model.areas_km2 / model.areas_km2.sum(), dims="basin")
        rain = rain.dot(area_fractions, "basin")
    rain.reset_coords(drop=True).drop_attrs().astype(np.float32).rename("depth_mm").to_netcdf(path)
