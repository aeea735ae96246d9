"""The steps `summary.NAME`: how each alternative performs in one storm set, and what those storms are."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.design import compute_depth_return_periods
from stormgen.errors import StormGenWarning
from stormgen.extremes.rates import compute_exceedance_probabilities
from stormgen.flood import FloodModel, flood_frequency
from stormgen.flood.occurrence_rates import compute_effective_rates
from stormgen.plurals import format_count
from stormgen.rainfall import Basin, Grid, select_members_over_basin
from stormgen.rainfall.record import HOUR, format_time, infer_time_step, is_enhanced
from stormgen.runtime import write_csv
from stormgen.storms.schema import PROVENANCE_ATTRIBUTE, Provenance, StormMethod, get_provenance, get_season
from stormgen.study.design_step import DepthTable
from stormgen.study.frequency_steps import TargetEvent
from stormgen.study.rain_record import RainRecord, StudyArea
from stormgen.study.sampling_error import estimate_median_error, estimate_stratified_error
from stormgen.study.step_cache import CompletedStep, StepContext
from stormgen.study.storm_set_steps import StoredStorms, reissue_stored_warnings
from stormgen.study_results.storm_sets import RARITY_FACTOR, PeakStatistic, StormSetSummary

CHECKED_DURATIONS_H = (1, 2, 3, 6, 12, 24, 48, 72)
_MAP_MARGIN_KM = 25
_RANDOM_METHODS = (StormMethod.GENERATED, StormMethod.TRANSPOSED)


@dataclass(frozen=True)
class SummaryConfig:
    """`is_sampled` marks storms that depend on the seed, and `is_supplied` a set from outside the study."""

    name: str
    alternatives: Sequence[tuple[str, FloodModel]]
    target: TargetEvent
    basin: Basin | None
    allowable_outflow_m3s: float | None
    depth_table: DepthTable | None
    is_sampled: bool = False
    is_supplied: bool = False


@dataclass(frozen=True)
class SummaryInputs:
    """The storms, and their flood step for each alternative."""

    storms: StoredStorms | RainRecord
    flood_steps: Sequence[CompletedStep[Any]]


def run_summary_step(config: SummaryConfig, inputs: SummaryInputs, context: StepContext) -> StormSetSummary:
    rain = inputs.storms.rain
    if config.is_supplied:
        reissue_stored_warnings(rain)
    all_floods = [_load_peaks(step) for step in inputs.flood_steps]
    floods = all_floods[0]
    basin_mm = xr.load_dataarray(inputs.flood_steps[0].directory / "basin_rain.nc")
    curves = [step.read_tables().get("frequency") for step in inputs.flood_steps]
    statistic = _select_statistic(curves[0], basin_mm)
    provenance = _find_provenance(rain, floods)
    is_random = config.is_sampled or (config.is_supplied and provenance.method in _RANDOM_METHODS)

    alternative_rows = []
    pond_rows = []
    for (name, model), curve, peaks in zip(config.alternatives, curves, all_floods, strict=True):
        row = _summarize_peaks(peaks, curve, statistic, config.target, is_random)
        row |= _summarize_criteria(peaks, model, statistic, config.allowable_outflow_m3s)
        alternative_rows.append({"alternative": name, **row})
        pond_rows += [{"alternative": name, **row} for row in _summarize_ponds(peaks, model)]
    tables = {"alternatives": pd.DataFrame(alternative_rows), "pond_maxima": pd.DataFrame(pond_rows)}
    examples = pd.DataFrame()
    durations = pd.DataFrame()
    if statistic is not PeakStatistic.RETURN_LEVEL:  # Storms with rates span all return periods by design.
        examples = _select_examples(floods, statistic)
        if config.basin is not None and "x" in rain.dims:
            _write_example_totals(rain, examples, config.basin, context)
        if config.depth_table:
            tables["depth_return_periods"] = _compute_return_periods(basin_mm, config, config.depth_table)
            durations = _summarize_durations(tables["depth_return_periods"], config.target)
            if provenance.method is not StormMethod.OBSERVED or "scale_factor" in floods.coords:
                _warn_of_rare_bursts(durations, config.target)
    for name, table in tables.items():
        if not table.empty:
            write_csv(table, context.directory / f"{name}.csv")

    is_complete = floods["peak_m3s"].notnull().values
    scale_factors = np.asarray(floods.coords.get("scale_factor", rain.coords.get("intensity_factor", 1.0)))
    is_record = "member" not in basin_mm.dims and provenance.method is not StormMethod.DESIGN
    end_times = basin_mm["time"].values
    step = infer_time_step(end_times)
    return StormSetSummary(
        name=config.name,
        origin=provenance.method.value,
        source=provenance.source or (str(rain.attrs.get("product", "")) if is_record else ""),
        model=provenance.model,
        scaling=provenance.scaling,
        statistic=statistic.value,
        season=get_season(floods),
        storm_count=int(is_complete.sum()),
        parent_count=len(np.unique(floods.coords.get("parent", floods["member"]))),
        period=f"{format_time(end_times[0] - step)} to {format_time(end_times[-1])}" if is_record else "",
        step_minutes=60 * float(step / HOUR),
        depth_range_mm=[float(floods["rain_mm"].min()), float(floods["rain_mm"].max())],
        scale_factor_range=[float(scale_factors.min()), float(scale_factors.max())],
        flood_step_names=[step.directory.name for step in inputs.flood_steps],
        alternatives=tables["alternatives"],
        ponds=tables["pond_maxima"],
        durations=durations,
        examples=examples,
    )


def _compute_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted median. Where half of the weight lies between two values, it is their mean."""
    order = np.argsort(values)
    fractions = np.cumsum(weights[order]) / weights.sum()
    return float(values[order][fractions.searchsorted([0.5 - 1e-9, 0.5 + 1e-9])].mean())


def _load_peaks(step: CompletedStep[Any]) -> xr.Dataset:
    with xr.open_dataset(step.directory / "floods.nc") as floods:
        return floods.drop_dims("hour").load()


def _select_statistic(curve: pd.DataFrame | None, basin_mm: xr.DataArray) -> PeakStatistic:
    if curve is not None:
        return PeakStatistic.RETURN_LEVEL
    return PeakStatistic.MEDIAN if basin_mm.sizes.get("member", 1) > 1 else PeakStatistic.LARGEST


def _find_provenance(rain: xr.DataArray, floods: xr.Dataset) -> Provenance:
    """Return the provenance of the storms, with any adjustment that only their coordinates record."""
    provenance = get_provenance(rain if PROVENANCE_ATTRIBUTE in rain.attrs else floods)
    if provenance.scaling:
        return provenance
    if "asked_basin_depth_mm" in rain.coords:
        depth_mm = float(rain["asked_basin_depth_mm"].max())
        scaling = (
            f"conditioned on a basin depth of {depth_mm:.4g} mm in {format_count(rain.sizes['time'], 'hour')}"
        )
        return replace(provenance, scaling=scaling)
    if "intensity_factor" in rain.coords and provenance.method is StormMethod.GENERATED:
        return replace(provenance, scaling="as transposed intensity variants of the observed storms")
    if is_enhanced(rain) and provenance.method in (StormMethod.UNKNOWN, StormMethod.OBSERVED):
        return replace(
            provenance,
            method=StormMethod.OBSERVED,
            source="satellite",
            scaling="then corrected or downscaled",
        )
    return provenance


def _get_weights(floods: xr.Dataset) -> np.ndarray:
    """Return each storm's weight, which is zero if it has no peak."""
    weights = np.nan_to_num(floods.coords.get("weight", 1.0)) * floods["peak_m3s"].notnull().values
    return weights if weights.sum() > 0 else floods["peak_m3s"].notnull().values.astype(float)


def _summarize_peaks(
    floods: xr.Dataset,
    curve: pd.DataFrame | None,
    statistic: PeakStatistic,
    target: TargetEvent,
    is_random: bool,
) -> dict[str, float]:
    """Return the statistic of the peak with and without the project, its range and its sampling error."""
    weights = _get_weights(floods)
    row = dict.fromkeys(["lower_m3s", "upper_m3s", "sampling_error"], np.nan)
    peaks_m3s = floods["peak_m3s"].values[weights > 0]
    existing_peaks_m3s = floods.get("peak_without_m3s", floods["peak_m3s"]).values[weights > 0]
    weights = weights[weights > 0]
    if curve is not None:
        level = curve[np.isclose(curve["return_period_years"], target.return_period_years)].iloc[0]
        row |= level[["peak_m3s", "lower_m3s", "upper_m3s"]].to_dict()
        row["peak_without_m3s"] = level.get("peak_without_m3s", level["peak_m3s"])
        if is_random:
            periods_years = [target.return_period_years]
            row["sampling_error"] = estimate_stratified_error(
                floods,
                lambda sample: flood_frequency(sample, periods_years, bounds=False)["peak_m3s"][0],
            )
    elif statistic is PeakStatistic.MEDIAN:
        row["peak_m3s"] = _compute_median(peaks_m3s, weights)
        row["lower_m3s"], row["upper_m3s"] = np.quantile(
            peaks_m3s, [0.1, 0.9], method="inverted_cdf", weights=weights
        )
        row["peak_without_m3s"] = _compute_median(existing_peaks_m3s, weights)
        if is_random:
            row["sampling_error"] = estimate_median_error(peaks_m3s, weights)
    else:
        row |= {"peak_m3s": peaks_m3s.max(), "peak_without_m3s": existing_peaks_m3s.max()}
    row["max_peak_m3s"] = peaks_m3s.max()
    columns = ["peak_without_m3s", "peak_m3s", "lower_m3s", "upper_m3s", "max_peak_m3s", "sampling_error"]
    return {column: float(row[column]) for column in columns}


def _summarize_criteria(
    floods: xr.Dataset, model: FloodModel, statistic: PeakStatistic, allowable_outflow_m3s: float | None
) -> dict[str, float]:
    """Return the number of storms that fail each criterion and, if the storms have rates, its AEP."""
    required_freeboards_m = xr.DataArray([pond.min_freeboard_m for pond in model.ponds], dims="pond")
    failures = {
        "overtopping": (floods["pond_overtopped"] == 1).any("pond"),
        "low_freeboard": (floods["pond_freeboard_m"] < required_freeboards_m).any("pond"),
        "excess_outflow": floods["peak_m3s"] > (allowable_outflow_m3s or np.inf),
    }
    row: dict[str, float] = {}
    for name, has_failed in failures.items():
        row[f"{name}_count"] = int(has_failed.sum())
        row[f"{name}_aep"] = np.nan
        if statistic is PeakStatistic.RETURN_LEVEL:
            rate = compute_effective_rates(floods)[has_failed.values].sum()
            row[f"{name}_aep"] = compute_exceedance_probabilities(rate).item()
    return row


def _summarize_ponds(floods: xr.Dataset, model: FloodModel) -> list[Mapping[str, Any]]:
    """Return each pond's extremes over all storms."""
    rows: list[Mapping[str, Any]] = []
    for pond in model.ponds:
        maxima = floods.drop_dims("junction", errors="ignore").sel(pond=pond.name).to_dataframe()
        rows.append(
            {
                "pond": pond.name,
                "capacity_m3": float(pond.storage_m3[-1]),
                "storage_m3": float(maxima["pond_storage_m3"].max()),
                "stage_m": float(maxima["pond_stage_m"].max()),
                "freeboard_m": float(maxima["pond_freeboard_m"].min()),
                "drawdown_h": float(maxima["pond_drawdown_h"].max()),
                "overtopping_count": int((maxima["pond_overtopped"] == 1).sum()),
            }
        )
    return rows


def _select_examples(floods: xr.Dataset, statistic: PeakStatistic) -> pd.DataFrame:
    """Return the storms with the median and the largest peak without the project, for the figures."""
    weights = _get_weights(floods)
    peaks_m3s = np.nan_to_num(floods.get("peak_without_m3s", floods["peak_m3s"]).values, nan=-1)
    index_by_role = {"largest": peaks_m3s.argmax()}
    if statistic is PeakStatistic.MEDIAN:
        median_m3s = np.quantile(peaks_m3s, 0.5, method="inverted_cdf", weights=weights)
        index_by_role = {"median": np.abs(peaks_m3s - median_m3s).argmin()} | index_by_role
    selected = floods.isel(member=list(index_by_role.values()))
    columns = {
        "role": list(index_by_role),
        "member": selected["member"].values,
        "start": [format_time(time) for time in selected["start"].values],
        "rain_end_hour": selected["rain_end_hour"].values,
        "rain_mm": selected["rain_mm"].values,
    }
    return pd.DataFrame(columns)


def _write_example_totals(
    rain: xr.DataArray, examples: pd.DataFrame, basin: Basin, context: StepContext
) -> None:
    """Write the total depth (example, y, x) of each example around the basin. A cell with a gap is NaN."""
    with warnings.catch_warnings(action="ignore", category=StormGenWarning):  # The flood step issued them.
        rain = select_members_over_basin(rain, basin)
    rain = StudyArea(basin, None, uses_transposition=False).crop_rain(rain, _MAP_MARGIN_KM)
    totals_mm = []
    for example in examples.itertuples():
        if "member" in rain.dims:
            storm = rain.sel(member=example.member)
        else:
            start_time = pd.Timestamp(example.start).tz_localize(None)
            end_time = start_time + pd.Timedelta(hours=max(example.rain_end_hour, 1))
            storm = rain.sel(time=slice(start_time + pd.Timedelta(seconds=1), end_time))
        # A step with no data at all is a short gap, which the flood model interpolates.
        depths_mm = storm.values
        totals_mm.append(depths_mm[~np.isnan(depths_mm).all((1, 2))].sum(0))
    coords = Grid.from_rain(rain).build_coords()
    totals = xr.DataArray(np.stack(totals_mm), coords, ("example", "y", "x"), name="depth_mm")
    totals.to_netcdf(context.directory / "totals.nc")


def _compute_return_periods(basin_mm: xr.DataArray, config: SummaryConfig, table: DepthTable) -> pd.DataFrame:
    """Return the return period in `table` of each storm's largest basin depth, by duration."""
    storm_hours = config.target.storm_hours
    return compute_depth_return_periods(
        basin_mm.assign_coords(step=infer_time_step(basin_mm["time"].values)),
        table.read_depths(),
        float(config.alternatives[0][1].areas_km2.sum()),
        hours=[*(hours for hours in CHECKED_DURATIONS_H if hours < storm_hours), storm_hours],
        reduction=table.get_reduction(),
        series=table.series,
    )


def _summarize_durations(periods: pd.DataFrame, target: TargetEvent) -> pd.DataFrame:
    rows = []
    for hours, storms in periods.dropna(subset="return_period_years").groupby("duration_h"):
        ranked = storms.sort_values("depth_mm")
        median = ranked.iloc[(len(ranked) - 1) // 2]
        largest = ranked.iloc[-1]
        is_rare = storms["return_period_years"] > RARITY_FACTOR * target.return_period_years
        rows.append(
            {
                "duration_h": hours,
                "median_depth_mm": median["depth_mm"],
                "median_years": median["return_period_years"],
                "median_range": median["table_range"],
                "max_depth_mm": largest["depth_mm"],
                "max_years": largest["return_period_years"],
                "max_range": largest["table_range"],
                "rare_count": int(is_rare.sum()),
                "storm_count": len(storms),
            }
        )
    return pd.DataFrame(rows)


def _warn_of_rare_bursts(durations: pd.DataFrame, target: TargetEvent) -> None:
    if durations.empty:
        return
    shorter = durations[(durations["duration_h"] < target.storm_hours) & (durations["rare_count"] > 0)]
    if shorter.empty:
        return
    row = shorter.loc[shorter["rare_count"].idxmax()]
    subject = (
        "The"
        if row["storm_count"] == 1
        else f"In {row['rare_count']:,} of {row['storm_count']:,} storms, the"
    )
    warnings.warn(
        f"{subject} wettest {row['duration_h']:g}-hour basin depth has a return period of over "
        f"{RARITY_FACTOR * target.return_period_years:,g} years, so the flood may be much rarer than the "
        f"{target.storm_hours}-hour depth implies.",
        StormGenWarning,
        stacklevel=1,
    )
