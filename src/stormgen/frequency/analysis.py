"""Estimate basin depth by duration and return period from a rainfall record.

The stages are `build_targets`, `detect_storms`, `compute_rates` and `estimate_return_levels`. The command's
last stage is `workflows.frequency_outputs.write_outputs`.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.extremes.exposure import RecordCalendar, require_record_years
from stormgen.frequency.checkpoint import open_frequency_checkpoint
from stormgen.frequency.ddf import build_annual_maxima
from stormgen.frequency.diagnostics import collect_warnings
from stormgen.frequency.gaps import AnalysisRecord, compute_allowed_hours
from stormgen.frequency.pooling import pool_depth_tables
from stormgen.frequency.result import FrequencyResult
from stormgen.frequency.run_search import detect_storms, measure_catalog_storms
from stormgen.frequency.screened_search import run_screened_search
from stormgen.frequency.settings import FrequencySettings, normalize_durations
from stormgen.frequency.storm_catalog import read_storm_catalog
from stormgen.frequency.storm_rates import compute_rates
from stormgen.frequency.tables import build_storm_table, estimate_return_levels
from stormgen.frequency.targets import build_targets
from stormgen.rainfall import Grid, as_rain, get_step_hours
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.rainfall.record import is_enhanced
from stormgen.runtime import PathLike, Progress
from stormgen.runtime.checkpoints import CheckpointLike
from stormgen.runtime.executor import Scheduler

MAX_STEP_HOURS = 24


def rainfall_frequency(
    rain: xr.DataArray,
    basin: BasinLike,
    hours: int | Sequence[int] = 24,
    settings: FrequencySettings | None = None,
    *,
    domain: BasinLike | None = None,
    rescale: PathLike | None = None,
    areas_km2: Sequence[float] | None = None,
    compare: bool = False,
    annual_maxima: bool = False,
    scheduler: Scheduler = None,
    resume: CheckpointLike = None,
    progress: Progress | None = None,
) -> FrequencyResult:
    """Estimate depth-duration-frequency curves for each polygon of a basin, in one pass over the record.

    Gaps of up to three hours are interpolated. Longer gaps do not count as observed time, and a storm that
    adjoins one is retained as a lower bound and reported as censored. Radar artefacts are
    treated as missing, unless `settings.restore` names them.

    Parameters
    ----------
    rain : xarray.DataArray
        A record (time, y, x) in mm with steps of up to a day, or a storm catalog, of at least five years or
        seasons. The members of a corrected or downscaled record are analysed separately, and their spread
        widens the confidence limits.
    basin : Basin, path or shapely geometry
        The basin, or several named sub-basins.
    hours : int or sequence of int
        The durations, from 1 to 720 hours. Each must be a multiple of the record's time step.
    settings : FrequencySettings, optional
        The method, return periods and other options.
    domain : Basin, path or shapely geometry, optional
        The transposition domain. The default is a catalog's own domain, or else the whole grid if it is at
        most 1,000 km across.
    rescale : path, optional
        A raster of design depths, in any unit. Transposed rain is multiplied by its value at the basin
        divided by its value where the rain fell.
    areas_km2 : sequence of float, optional
        If given, even empty, compute areal reduction factors for the basins and for circles of these areas.
    compare : bool
        Also estimate the at-site peaks-over-threshold curve, as `observed`.
    annual_maxima : bool
        Also list each year's largest observed depth at the basin, as `annual_maxima`.
    scheduler : str or distributed.Client, optional
        A Dask scheduler whose workers search the rain.
    resume : path, optional
        A checkpoint file, from which the same call resumes after an interruption. It is deleted on success.
    progress : callable, optional
        Called as `progress(done, total, note="")`.

    Returns
    -------
    FrequencyResult
        `table` has depths in mm with 90% confidence limits, and `storms` lists the retained storms.

    Raises
    ------
    StormGenError
        If the record is too short or is a storm set, a catalog's years are unknown, or the basin
        is outside the domain.

    Examples
    --------
    >>> rain = stormgen.open_rain("aorc/")
    >>> result = stormgen.rainfall_frequency(rain, "basin.shp", [24, 72])
    >>> result.table.query("return_period_years == 100")
    """
    basin = as_basin(basin)
    domain = None if domain is None else as_basin(domain)
    if is_enhanced(rain) and "member" in rain.dims:
        with open_frequency_checkpoint(resume) as store:
            member_results = [
                rainfall_frequency(
                    member.drop_vars("member"),
                    basin,
                    hours,
                    settings,
                    domain=domain,
                    rescale=rescale,
                    areas_km2=areas_km2,
                    compare=compare,
                    annual_maxima=annual_maxima,
                    scheduler=scheduler,
                    resume=store,
                    progress=progress,
                )
                for member in rain
            ]
            return pool_results(member_results)

    rain = as_rain(rain)
    settings = settings or FrequencySettings()
    durations = normalize_durations(hours)
    step_hours = _validate_record(rain, durations)

    # The nominal exposure counts every hour that a file holds. The search measures the actual coverage.
    catalog = read_storm_catalog(rain, settings)
    if catalog is None:
        calendar = RecordCalendar(pd.DatetimeIndex(rain["time"].values - rain["step"].values))
        is_allowed = compute_allowed_hours(calendar.start_times, settings, step_hours)
        is_available = rain["present"].values & is_allowed
    else:
        calendar = catalog.calendar
        is_allowed = is_available = catalog.is_searched
        settings = replace(settings, storms=settings.storms or len(catalog.storms))
    nominal_exposure = calendar.compute_exposure(is_available * float(step_hours))
    require_record_years(nominal_exposure.years, "The rain")
    is_in_season = nominal_exposure.in_season
    # Days that prove to be missing can shorten the season, so retain storms for every year with any data.
    year_count = np.count_nonzero(nominal_exposure.year_lengths)
    del nominal_exposure  # Its other arrays have an element for each hour of the record.

    targets = build_targets(
        Grid.from_rain(rain),
        basin,
        durations,
        settings,
        domain=domain,
        rescale=rescale,
        areas_km2=areas_km2,
        include_at_site=compare or annual_maxima,
        step_hours=step_hours,
        catalog=catalog,
    )
    if catalog is None:
        record = AnalysisRecord.from_allowed_hours(rain, is_allowed & is_in_season)
        storm_count = settings.storms or math.ceil(settings.storms_per_year * year_count)
        search = partial(
            detect_storms,
            target_set=targets,
            storm_count=storm_count,
            scheduler=scheduler,
            resume=resume,
            progress=progress,
        )
    else:
        record = AnalysisRecord(rain, rain["present"].values & catalog.compute_storm_mask(len(rain)))
        search = partial(measure_catalog_storms, target_set=targets, catalog=catalog, progress=progress)
    with run_screened_search(search, record, settings.restore) as (top_storms, record, artefacts):
        target_results = compute_rates(top_storms, calendar, record)
        tables = estimate_return_levels(targets, target_results, compare=compare)
    maxima_table = None
    if annual_maxima:
        maxima_tables = [build_annual_maxima(target_results[target]) for target in targets.at_site]
        maxima_table = pd.concat(maxima_tables, ignore_index=True)

    basin_results = {target.placements.name: target_results[target] for target in targets.basins}
    counters = top_storms.counters
    if catalog is not None:
        warnings.warn(StormGenWarning(catalog.description), stacklevel=2)
    if artefacts:
        warnings.warn(StormGenWarning(artefacts.create_warning()), stacklevel=2)
    for message in collect_warnings(
        tables.depths,
        basin_results,
        settings,
        interpolated_fraction=counters.interpolated_value_count / counters.read_value_count,
        out_of_season_hours=step_hours * int((is_available & ~is_in_season).sum()),
    ):
        warnings.warn(StormGenWarning(message), stacklevel=2)
    return FrequencyResult(
        table=tables.depths,
        storms=pd.concat(map(build_storm_table, basin_results.values()), ignore_index=True),
        areal=tables.areal,
        observed=tables.at_site,
        weighted={
            (name, duration): storms
            for name, basin_result in basin_results.items()
            for duration, storms in basin_result.weighted.items()
        },
        record=record,
        basin_results=basin_results,
        artefacts=artefacts,
        annual_maxima=maxima_table,
    )


def _validate_record(rain: xr.DataArray, durations: Sequence[int]) -> int:
    """Return the record's time step in hours, or raise if it cannot give depths for `durations`."""
    if "member" in rain.dims:
        raise StormGenError("The rain is a storm set, and scenarios are not years; give the observed record.")
    step_hours = get_step_hours(rain)
    if not step_hours.is_integer() or step_hours > MAX_STEP_HOURS:
        raise StormGenError(
            f"The rain has {step_hours:g}-hour steps; give a record with steps of whole hours, up to a day."
        )
    for duration in durations:
        if duration % step_hours:
            raise StormGenError(
                t"The rain has {step_hours:g}-hour steps, and so no {duration}-hour depth; "
                t"give {Parameter('hours')} in multiples of {step_hours:g}."
            )
    return int(step_hours)


def pool_results(results: Sequence[FrequencyResult]) -> FrequencyResult:
    """Combine the results of a satellite record's members. The weighted storms are not retained."""
    if len(results) == 1:
        return results[0]
    areal_tables = [result.areal for result in results if result.areal is not None]
    at_site_tables = [result.observed for result in results if result.observed is not None]
    storm_tables = [result.storms.assign(satellite_member=index) for index, result in enumerate(results)]
    maxima_tables = [
        result.annual_maxima.assign(satellite_member=index)
        for index, result in enumerate(results)
        if result.annual_maxima is not None
    ]
    return replace(
        results[0],
        annual_maxima=pd.concat(maxima_tables, ignore_index=True) if maxima_tables else None,
        table=pool_depth_tables([result.table for result in results]),
        storms=pd.concat(storm_tables, ignore_index=True),
        areal=pool_depth_tables(areal_tables) if areal_tables else None,
        observed=pool_depth_tables(at_site_tables) if at_site_tables else None,
        weighted={},
        basin_results={},
    )
