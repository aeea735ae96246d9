"""The step `frequency`: rainfall frequency curves, and the storms that contribute to the target depth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.frequency import FrequencyResult, FrequencySettings, rainfall_frequency
from stormgen.frequency.pooling import pool_depth_tables
from stormgen.rainfall import Grid
from stormgen.runtime import Progress, write_csv
from stormgen.runtime.checkpoints import open_checkpoint_store
from stormgen.study.fingerprints import InputFile
from stormgen.study.rain_record import RainRecord, StudyArea
from stormgen.study.step_cache import CompletedStep, StepContext
from stormgen.study_results.step_results import RainfallCurves

MAPPED_STORM_COUNT = 6


@dataclass(frozen=True)
class FrequencyAnalysis:
    """The arguments of one frequency analysis. It runs once, and only if a step needs its `result`."""

    record: RainRecord
    area: StudyArea
    durations_h: Sequence[int]
    settings: FrequencySettings
    rescale: InputFile | None
    computes_areal_factors: bool
    checkpoint_path: Path = field(compare=False)
    progress: Progress = field(compare=False)

    @cached_property
    def result(self) -> FrequencyResult:
        # The checkpoint outlives the search, because a run that is killed in the step `storms` needs it too.
        with open_checkpoint_store(self.checkpoint_path, "study", delete_on_success=False) as store:
            return rainfall_frequency(
                self.record.rain,
                self.area.basin,
                self.durations_h,
                self.settings,
                domain=self.area.domain,
                rescale=self.rescale.path if self.rescale else None,
                areas_km2=[] if self.computes_areal_factors else None,
                resume=store,
                progress=self.progress,
            )


@dataclass(frozen=True)
class TargetEvent:
    """The return period and the storm duration that the study reports."""

    return_period_years: float
    storm_hours: int


def run_frequency_step(
    target: TargetEvent, analysis: FrequencyAnalysis, context: StepContext
) -> RainfallCurves:
    directory = context.directory
    result = analysis.result
    tables = {"depths": result.table, "storms": result.storms, "areal": result.areal}
    for name, table in tables.items():
        if table is not None:
            write_csv(table, directory / f"{name}.csv")

    contributing_storms = _rank_contributing_storms(result, target)
    write_csv(contributing_storms, directory / "tail.csv")
    rain = analysis.area.crop_rain(result.record.rain)
    totals_mm = _compute_storm_totals(rain, contributing_storms.head(MAPPED_STORM_COUNT), target.storm_hours)
    totals_mm.to_netcdf(directory / "tail.nc")
    return RainfallCurves(result.table, result.areal)


def run_curve_pooling_step(
    config: None, member_steps: Sequence[CompletedStep[RainfallCurves]], context: StepContext
) -> RainfallCurves:
    """Pool the curves of the satellite members into one, whose confidence limits include their spread."""
    member_depths = [step.result.depths for step in member_steps]
    labelled_depths = [table.assign(satellite_member=index) for index, table in enumerate(member_depths)]
    write_csv(pd.concat(labelled_depths), context.directory / "members.csv")
    depths = pool_depth_tables(member_depths)
    write_csv(depths, context.directory / "depths.csv")

    member_areal = [step.result.areal for step in member_steps if step.result.areal is not None]
    if not member_areal:
        return RainfallCurves(depths, None)
    areal = pool_depth_tables(member_areal)
    write_csv(areal, context.directory / "areal.csv")
    return RainfallCurves(depths, areal)


def _rank_contributing_storms(result: FrequencyResult, target: TargetEvent) -> pd.DataFrame:
    """Return the storms in order of their `share` of the exceedance rate of the target depth.

    In a fitted tail it is their share of the excess over the threshold, which determines that depth.
    """
    hours = target.storm_hours
    table = result.table
    is_target = (table["duration_h"] == hours) & (table["return_period_years"] == target.return_period_years)
    row = table[is_target].iloc[0]
    weighted = result.weighted["", hours]
    if row["depth_mm"] > row.get("threshold_mm", np.inf):
        contributions = weighted.events.compute_annual_excess(row["threshold_mm"])
    else:
        contributions = weighted.reaching(np.array([row["depth_mm"]]))[0]

    basin_result = result.basin_results[""]
    storms = result.storms[result.storms["duration_h"] == hours].drop(columns="basin")
    storms = storms.assign(
        end=[basin_result.get_hour_end_times(storm.peak_index) for storm in basin_result.storms[hours]],
        share=contributions / (contributions.sum() or np.nan),
    )
    return storms.sort_values(["share", "depth_mm"], ascending=False)


def _compute_storm_totals(rain: xr.DataArray, storms: pd.DataFrame, hours: int) -> xr.DataArray:
    """Return depths in mm (storm, y, x) over the `hours` to each storm's `end`; NaN if there is no data."""
    first_step_offset = pd.Timedelta(hours=hours - 1)
    windows = [rain.sel(time=slice(end_time - first_step_offset, end_time)) for end_time in storms["end"]]
    totals_mm = np.stack([window.sum("time", min_count=1).values for window in windows])
    coords = Grid.from_rain(rain).build_coords() | {"storm": xr.Variable("storm", list(storms["storm"]))}
    return xr.DataArray(totals_mm, coords=coords, dims=("storm", "y", "x"), name="depth_mm")
