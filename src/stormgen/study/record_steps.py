"""The steps `record` and `checks`: crop or regrid the rain, then summarize its gaps and quality."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.extremes.exposure import RecordCalendar
from stormgen.rainfall import (
    Artefacts,
    Basin,
    Grid,
    basin_rain,
    blocks,
    compute_basin_weights,
    convert,
    summarize,
    write_rain,
)
from stormgen.rainfall.artefacts.screen import NO_SCREENING, ArtefactScreen
from stormgen.rainfall.record import find_true_runs, format_time, get_step_hours
from stormgen.runtime import Progress, write_csv
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.study.rain_record import RainRecord, StudyArea, TimeFilter
from stormgen.study.step_cache import StepContext
from stormgen.study_results.step_results import MemberDepths, RecordChecks
from stormgen.workflows.artefact_outputs import write_artefacts

ARTEFACT_CELLS_FILE_NAME = "artefact_cells.npy"


@dataclass(frozen=True)
class RecordConfig:
    cell_km: float | None
    bbox: Sequence[float] | None
    restore: Sequence[str]


@dataclass(frozen=True)
class ChecksConfig:
    area: StudyArea
    time_filter: TimeFilter
    storm_hours: int
    corrects_satellite_rain: bool
    restore: Sequence[str]


class _RecordMeans(NamedTuple):
    basin_depths_mm: np.ndarray  # (time,), NaN where the basin has a gap.
    has_data: np.ndarray  # (time,), True where any cell has a value.
    cell_means_mm: xr.DataArray  # (y, x), per time step, over the steps that are not excluded.


def run_record_step(config: RecordConfig, record: RainRecord, context: StepContext) -> None:
    """Write the cropped or regridded record once, so that later steps read only that."""

    def write_record(rain: xr.DataArray) -> None:
        path = context.directory / "rain.nc"
        converted_rain = convert(rain, config.cell_km, config.bbox, restore=NO_SCREENING)
        write_rain(converted_rain, path, progress=context.progress)

    if config.cell_km is None:
        write_record(record.rain)
    else:  # Regridding would make an artefact look like a shower.
        _, artefacts = ArtefactScreen.create(record.rain, config.restore).run_pass(
            write_record, interpolate=True
        )
        _write_artefact_files(artefacts, context.directory)


def run_checks_step(config: ChecksConfig, record: RainRecord, context: StepContext) -> RecordChecks:
    """Write the gaps, the artefacts, each month's coverage, the basin series and the mean annual rain."""
    directory = context.directory
    is_included = config.time_filter.compute_mask(record.rain)
    (depths_mm, has_data, cell_means_mm), artefacts = ArtefactScreen.create(
        record.rain, config.restore
    ).run_pass(
        lambda rain: _compute_means(
            config.area.crop_rain(rain), config.area.basin, is_included, context.progress
        ),
        interpolate=True,
    )
    rain = config.area.crop_rain(artefacts.remove(interpolate=True))
    summary = summarize(rain, restore=NO_SCREENING, progress=context.progress)
    if summary.peak_time is None:
        raise StormGenError("The rain has no data around the basin; check its files and its variable.")
    end_times = summary.times
    step_hours = round(get_step_hours(rain))
    start_times = end_times - pd.Timedelta(hours=step_hours)
    cell_means_mm_h = cell_means_mm / step_hours
    catalog = config.time_filter.read_catalog(record.rain)
    if catalog is None:
        exposure = RecordCalendar(start_times).compute_exposure((has_data & is_included) * float(step_hours))
    else:
        exposure = catalog.calendar.compute_exposure(catalog.is_searched * float(step_hours))
        cell_means_mm_h *= (has_data & is_included).sum() / catalog.is_searched.sum()
    included_depths_mm = pd.Series(np.where(is_included, depths_mm, np.nan))
    storm_totals_mm = _compute_storm_totals(included_depths_mm, config.storm_hours, step_hours)

    (cell_means_mm_h * HOURS_PER_YEAR).to_netcdf(directory / "mean_rain.nc")
    basin_series = xr.DataArray(depths_mm, coords={"time": end_times}, dims="time", name="depth_mm")
    basin_series.to_netcdf(directory / "basin_rain.nc", encoding={"depth_mm": {"zlib": True, "complevel": 1}})
    # The time between a catalog's storms was searched, and is not a gap.
    is_missing = np.isnan(depths_mm) & (is_included if catalog else True)
    write_csv(_build_gap_table(is_missing, end_times, step_hours), directory / "gaps.csv")
    _write_artefact_files(artefacts, directory)
    write_csv(artefacts.build_cell_table(), directory / "spikes.csv")
    np.save(directory / ARTEFACT_CELLS_FILE_NAME, artefacts.cells)
    write_csv(_build_month_table(included_depths_mm, start_times, step_hours), directory / "months.csv")

    is_corrected = config.corrects_satellite_rain or "corrector" in record.rain.attrs
    if "imerg" in summary.product.lower() and not is_corrected:
        warnings.warn(
            "The rain is uncorrected IMERG; add [satellite] to include its errors in the confidence limits.",
            StormGenWarning,
            stacklevel=1,
        )
    has_totals = not storm_totals_mm.empty
    return RecordChecks(
        product=summary.product,
        grid=str(summary.grid),
        start_time=format_time(start_times[0]),
        end_time=format_time(end_times[-1]),
        hour_count=len(depths_mm) * step_hours,
        observed_years=exposure.years,
        season=exposure.season,
        missing_hours=int(is_missing.sum()) * step_hours,
        excluded_hours=int((~is_included & has_data).sum()) * step_hours,
        missing_fraction=summary.missing_fraction,
        peak_mm=summary.peak_mm,
        peak_time=format_time(summary.peak_time),
        max_depth_mm=storm_totals_mm.max() if has_totals else None,
        max_depth_end_time=format_time(end_times[storm_totals_mm.idxmax()]) if has_totals else None,
        step_hours=step_hours,
        catalog_storm_count=len(catalog.storms) if catalog else None,
    )


def run_member_depths_step(config: ChecksConfig, ensemble: RainRecord, context: StepContext) -> MemberDepths:
    """Find each satellite member's wettest period over the basin, which `checks` has before correction."""
    series_mm = basin_rain(ensemble.rain, config.area.basin, progress=context.progress)
    depths_mm = series_mm.values.reshape(ensemble.rain.shape[:2])
    depths_mm[:, ~config.time_filter.compute_mask(ensemble.rain[0])] = np.nan
    step_hours = round(get_step_hours(ensemble.rain))
    totals_mm = [_compute_storm_totals(pd.Series(row), config.storm_hours, step_hours) for row in depths_mm]
    return MemberDepths([float(totals.max()) for totals in totals_mm if not totals.empty])


def _compute_storm_totals(depths_mm: pd.Series, storm_hours: int, step_hours: int) -> pd.Series:
    """Return the total of each window of `storm_hours` that has no gap, by the index of its last step."""
    return depths_mm.rolling(max(1, storm_hours // step_hours)).sum().dropna()


def _write_artefact_files(artefacts: Artefacts, directory: Path) -> None:
    write_artefacts(artefacts, directory / "artefacts.csv")
    if artefacts:
        write_artefacts(artefacts, directory / "artefacts.png")


def _compute_means(
    rain: xr.DataArray, basin: Basin, is_included: np.ndarray, progress: Progress
) -> _RecordMeans:
    grid = Grid.from_rain(rain)
    weights = compute_basin_weights(grid, basin)
    basin_depths_mm = np.full(len(rain), np.nan)
    has_data = np.zeros(len(rain), bool)
    totals_mm = np.zeros(grid.shape)
    hour_counts = np.zeros(grid.shape)
    for start_index, values in blocks(rain, progress):
        hours = slice(start_index, start_index + len(values))
        basin_depths_mm[hours] = weights.compute_mean(values[:, weights.rows, weights.columns])[:, 0]
        is_valid = ~np.isnan(values)
        has_data[hours] = is_valid.any((1, 2))
        is_valid &= is_included[hours, None, None]
        totals_mm += values.sum(0, where=is_valid)
        hour_counts += is_valid.sum(0)
    means_mm = totals_mm / np.where(hour_counts, hour_counts, np.nan)
    cell_means = xr.DataArray(means_mm, coords=grid.build_coords(), dims=("y", "x"), name="mm_a_year")
    return _RecordMeans(basin_depths_mm, has_data, cell_means)


def _build_gap_table(is_missing: np.ndarray, end_times: pd.DatetimeIndex, step_hours: int) -> pd.DataFrame:
    rows = [
        (end_times[start_index], end_times[stop_index - 1], (stop_index - start_index) * step_hours)
        for start_index, stop_index in find_true_runs(is_missing)
    ]
    return pd.DataFrame(rows, columns=["first", "last", "hours"])


def _build_month_table(depths_mm: pd.Series, start_times: pd.DatetimeIndex, step_hours: int) -> pd.DataFrame:
    by_month = depths_mm.groupby(start_times.to_period("M"))
    hour_counts = by_month.count() * step_hours
    months = pd.PeriodIndex(hour_counts.index)
    columns = {
        "year": months.year,
        "month": months.month,
        "hours_used": hour_counts,
        "depth_mm": by_month.sum(min_count=1),
        "share_used": hour_counts / (24 * months.days_in_month),
    }
    return pd.DataFrame(columns, index=months)
