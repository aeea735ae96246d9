"""The steps `storms` and `scenarios`: storm sets sampled from the study's frequency analysis."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import StormGenWarning
from stormgen.extremes.rates import compute_exceedance_rates, compute_return_levels
from stormgen.frequency import scenarios, simulated_storms
from stormgen.readers import open_rain
from stormgen.runtime import write_csv
from stormgen.storms.sets import storm_table
from stormgen.study.fingerprints import InputFile
from stormgen.study.frequency_steps import FrequencyAnalysis
from stormgen.study.step_cache import CompletedStep, StepContext
from stormgen.study.storm_pooling import pool_storms
from stormgen.study_results.step_results import RainfallCurves, SimulatedStormsResult, StormSetResult

MAX_CURVE_ERROR = 0.05


@dataclass(frozen=True)
class StormSetConfig:
    storm_count: int
    storm_hours: int
    antecedent_days: float
    series: str
    seed: int


@dataclass(frozen=True)
class StormSetInputs:
    analysis: FrequencyAnalysis
    frequency: CompletedStep[RainfallCurves]


@dataclass(frozen=True)
class StormPoolingInputs:
    member_files: Sequence[InputFile]
    frequency: CompletedStep[RainfallCurves]


def run_storms_step(config: StormSetConfig, inputs: StormSetInputs, context: StepContext) -> StormSetResult:
    """Write the weighted storms that the flood model routes."""
    storms = scenarios(
        inputs.analysis.result,
        config.storm_count,
        hours=config.storm_hours,
        antecedent_days=config.antecedent_days,
        seed=config.seed,
        out=context.directory / "storms.nc",
        progress=context.progress,
    )
    return _summarize_storms(storms, inputs.frequency.result.depths, config, context.directory)


def run_storm_pooling_step(
    config: StormSetConfig, inputs: StormPoolingInputs, context: StepContext
) -> StormSetResult:
    """Write the storms of all satellite members as one set."""
    member_sets = [open_rain(file.path) for file in inputs.member_files]
    storms = pool_storms(member_sets, context.directory / "storms.nc", context.progress)
    return _summarize_storms(storms, inputs.frequency.result.depths, config, context.directory)


def run_simulated_storms_step(
    min_return_period_years: float, analysis: FrequencyAnalysis, context: StepContext
) -> SimulatedStormsResult:
    """Write the largest storms of simulated years, as a RainyDay parameter file requests."""
    path = context.directory / "storms.nc"
    with simulated_storms(
        analysis.result, min_return_period_years, out=path, progress=context.progress
    ) as storms:
        write_csv(storm_table(storms).reset_index(), context.directory / "storms.csv")
        return SimulatedStormsResult(len(storms), min_return_period_years)


def _summarize_storms(
    storms: xr.DataArray, depths: pd.DataFrame, config: StormSetConfig, directory: Path
) -> StormSetResult:
    """Write storms.csv, close `storms`, and warn if their rates do not reproduce the curve in `depths`."""
    table = storm_table(storms)
    storms.close()
    write_csv(table.reset_index(), directory / "storms.csv")
    errors = _compute_curve_errors(table, depths, config)
    max_error = errors.abs().max()
    if max_error > MAX_CURVE_ERROR:
        worst_period_years = errors.abs().idxmax()
        warnings.warn(
            f"The {worst_period_years:g}-year depth of the storm set differs from the rainfall frequency "
            f"curve by {errors[worst_period_years]:+.0%}. Floods are computed from the storm set, so they "
            "reflect neither a fitted tail nor observed storm counts.",
            StormGenWarning,
            stacklevel=1,
        )
    return StormSetResult(len(table), table["parent"].nunique(), max_error)


def _compute_curve_errors(storms: pd.DataFrame, depths: pd.DataFrame, config: StormSetConfig) -> pd.Series:
    """Return the relative error of the storm set's depth, indexed by each return period that it resolves."""
    curve = depths[(depths["duration_h"] == config.storm_hours) & (depths["return_period_years"] > 1)]
    periods_years = curve["return_period_years"].to_numpy()
    target_rates = (
        1 / periods_years if config.series == "partial" else compute_exceedance_rates(periods_years)
    )
    storm_depths_mm = compute_return_levels(
        storms["basin_depth_mm"].to_numpy(), storms["rate_per_year"].to_numpy(), target_rates, np.nan
    )
    return pd.Series(storm_depths_mm / curve["depth_mm"].to_numpy() - 1, index=periods_years).dropna()
