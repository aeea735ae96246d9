"""`generate`: an ensemble of storm continuations, returned as a storm set."""

import json
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from stormgen import __version__
from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.generation.basin_target import create_basin_target, create_grid_around_basin
from stormgen.generation.controls import Controls
from stormgen.generation.feasibility import find_feasible_active_hours
from stormgen.generation.history import create_empty_history, extract_history, extract_parent_storm
from stormgen.generation.members import generate_members
from stormgen.generation.model import GeneratorModel, load_model
from stormgen.generation.preset import GenerationRequest, get_latitude
from stormgen.generation.solar_time import compute_solar_time_h
from stormgen.learning.device import select_device, select_precision
from stormgen.rainfall import Grid, create_grid_over_bbox, get_source_files
from stormgen.rainfall.polygons import BasinLike, as_basin, get_basin_paths
from stormgen.rainfall.record import format_time
from stormgen.rainfall.writing.parallel_zarr import RainBlock
from stormgen.runtime import Progress
from stormgen.runtime.cache_key import compute_cache_key
from stormgen.runtime.executor import Scheduler, open_executor
from stormgen.storms.resumable import StormSetRun
from stormgen.storms.schema import NoRates, Provenance, StormMethod
from stormgen.storms.sets import (
    build_hourly_times,
    build_member_labels,
    check_storm_request,
)

MAX_JOB_MEMBERS = 16  # Small enough that a few dozen members occupy several workers.


def generate(
    history: xr.DataArray | None = None,
    *,
    at: Any = None,
    bbox: Sequence[float] | None = None,
    hours: int = 24,
    members: int = 8,
    seed: int = 0,
    model: GeneratorModel | str | Path | None = None,
    depth_mm: float | None = None,
    peak_mm_h: float | None = None,
    span_h: int | None = None,
    active_h: int | None = None,
    wet_mean_mm_h: float | None = None,
    wet_fraction: float | None = None,
    extreme: bool = False,
    basin: BasinLike | None = None,
    basin_depth_mm: float | None = None,
    variants: bool = False,
    history_hours: int = HISTORY_HOURS,
    shape: tuple[int, int] = (128, 128),
    out: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Generate storms that continue observed rain, or that start with no history.

    The six controls, `depth_mm` to `wet_fraction`, describe the continuation over the whole grid. Each is
    either met or refused. Those omitted are drawn conditional on the history.

    Parameters
    ----------
    history : xarray.DataArray, optional
        Hourly rain (time, y, x), as `open_rain` returns it. It is regridded to the model's cell size.
    at : str or datetime, optional
        End of the last hour of history, in UTC unless it has an offset. Default: the end of the record.
    bbox : sequence of float, optional
        West, south, east and north bounds of the grid, in degrees.
    hours : int, default 24
        Number of hours to generate, 1 to 96.
    members : int, default 8
        Number of storms.
    seed : int, default 0
        Random seed. For one request, a member depends only on `seed` and its index, not on `members`.
    model : GeneratorModel, str or Path, optional
        A generator or its file. Default: the shipped model.
    depth_mm : float, optional
        Grid mean of the total depth, in mm. Met within 1%.
    peak_mm_h : float, optional
        Highest intensity of any cell in any hour, in mm/h. The result is 80% to 100% of it.
    span_h : int, optional
        Hours up to and including the last active hour. Met within one hour.
    active_h : int, optional
        Number of hours with a grid mean of at least 0.005 mm. Met within 10%.
    wet_mean_mm_h : float, optional
        Mean intensity of cells with over 0.1 mm, in mm/h. Met within 10%.
    wet_fraction : float, optional
        Largest hourly fraction of cells with over 0.1 mm. Met within 10%.
    extreme : bool, default False
        Draw storms as large as the training floods that followed such a history. Excludes the controls.
    basin : Basin, path or shapely geometry, optional
        The basin for `basin_depth_mm`. With neither `history` nor `bbox`, the grid is centred on it.
    basin_depth_mm : float, optional
        Total depth over `basin` in `hours`, in mm. Met within 1%. Excludes the controls.
    variants : bool, default False
        Vary the storm that `history` holds in the `hours` after `at`. Excludes the controls.
    history_hours : int, default 6
        Number of hours of history to condition on, 0 to 6.
    shape : tuple of int, default (128, 128)
        Number of cells (y, x), used when there is neither `history` nor `bbox`.
    out : str or Path, optional
        A .nc file or .zarr store to write. The same call resumes an interrupted run. The result is then lazy.
    scheduler : str or distributed.Client, optional
        A Dask scheduler whose workers generate the members. Workers with this machine's type of processor
        give the same set as a local run.
    progress : callable, optional
        Called as ``progress(done, total, note)`` after each member.

    Returns
    -------
    xarray.DataArray
        A storm set (member, time, y, x) in mm per hour that holds the continuation only, with each member's
        descriptors as coordinates. It has no occurrence rates.

    Raises
    ------
    StormGenError
        If an argument is invalid, the history is entirely missing, or the controls cannot be met together.

    Warns
    -----
    StormGenWarning
        If the history, a control or the grid size is outside the model's training range.

    Examples
    --------
    >>> storms = stormgen.generate(members=4, hours=12, depth_mm=10, shape=(64, 64))
    >>> storms.shape
    (4, 12, 64, 64)
    >>> rain = stormgen.open_rain("radar.nc")
    >>> storms = stormgen.generate(rain, at="2017-08-26T02:00", members=64, out="storms.nc")
    >>> storms = stormgen.generate(rain, at="2017-08-27T02:00", variants=True, members=50)
    >>> storms = stormgen.generate(basin="greens.shp", basin_depth_mm=429, members=50)
    """
    controls = Controls(depth_mm, peak_mm_h, span_h, active_h, wet_mean_mm_h, wet_fraction)
    check_storm_request(hours, members, seed)
    _check_modes(controls, extreme, variants, basin is not None, basin_depth_mm is not None)
    if variants and (history is None or at is None):
        raise StormGenError(
            t"{Parameter('variants')} varies an observed storm. Give its rain, and {Parameter('at')} the "
            t"time at which it begins."
        )
    model = load_model(model)
    if history is not None:
        initial = extract_history(history, model.cell_km, at, bbox, history_hours)
    elif bbox:
        initial = create_empty_history(create_grid_over_bbox(bbox, model.cell_km), at)
    elif basin is not None:
        initial = create_empty_history(create_grid_around_basin(as_basin(basin), shape, model.cell_km), at)
    else:
        initial = create_empty_history(Grid.create_unlocated(shape, model.cell_km), at)
    has_start_time = history is not None or at is not None
    request = GenerationRequest(
        initial.fields,
        hours,
        controls,
        extreme,
        solar_time_h=compute_solar_time_h(initial.end_time, initial.grid) if has_start_time else math.nan,
        latitude=get_latitude(initial.grid),
    )
    if basin is not None and basin_depth_mm is not None:
        basin_target = create_basin_target(as_basin(basin), initial.grid, basin_depth_mm, hours)
        request = replace(request, basin_target=basin_target)
    if variants and history is not None:
        request = replace(request, parent=extract_parent_storm(history, initial, model.cell_km, bbox, hours))
    find_feasible_active_hours(controls, hours, request.cell_count)
    model = model.select_model(request)
    if (variants or basin is not None) and not model.generator.draws_whole_storms:
        raise StormGenError(
            t"{Parameter('variants' if variants else 'basin_depth_mm')} needs a model of large storms, and "
            t"{model.name} is not one. Omit {Parameter('model')}, or train one with "
            t"{Parameter('preset', 'cascade')}."
        )
    range_warnings = model.training_range.list_warnings(request)
    for message in range_warnings:
        warnings.warn(StormGenWarning(message), stacklevel=2)
    warning_texts = tuple(map(str, range_warnings))

    is_stress_test = extreme or variants or basin is not None or bool(controls.requested)
    parent = format_time(initial.end_time) if initial.valid_hour_count or variants else "none"
    common_labels = {
        "origin": "generated",
        **build_member_labels(parent, initial.end_time, 1 / members, controls.requested),
        "stress_test": is_stress_test,
        "outside_training_range": bool(range_warnings),
    }
    if basin_depth_mm is not None:
        common_labels["asked_basin_depth_mm"] = float(basin_depth_mm)
    attrs = {
        "product": "StormGen generated storms",
        "model": model.name,
        "preset": model.generator.name,
        "precision": str(select_precision(select_device())).removeprefix("torch."),
        "regime": _name_regime(request),
        "seed": seed,
        "history_hours": initial.valid_hour_count,
        "cautions": " ".join(warning_texts),
    }
    provenance = Provenance(
        StormMethod.GENERATED,
        model=model.name,
        source="" if history is None else str(history.attrs.get("product", "")),
        warnings=warning_texts,
    )
    with open_executor(scheduler) as executor:
        run = StormSetRun(
            job_function=partial(_create_job_storms, model, request, int(seed)),
            iterate_jobs=partial(_iterate_jobs, int(members)),
            label_storms=lambda storms: ((rain, common_labels | metadata) for rain, metadata in storms),
            member_count=members,
            times=build_hourly_times(initial.end_time, hours),
            grid=initial.grid,
            attrs=attrs,
            provenance=provenance,
            rates=NoRates.STRESS_TEST if is_stress_test else NoRates.UNVALIDATED_MODEL,
            input_paths=[*get_basin_paths(basin), *([] if history is None else get_source_files(history))],
            executor=executor,
            max_job_storms=MAX_JOB_MEMBERS,
            commits_every_storm=False,
        )
        if out is None:
            return run.collect(progress)
        # The training records identify the weights, and take less time to hash.
        training = json.dumps(model.training)
        cache_key = compute_cache_key(__version__, attrs, training, request, members, run.times, run.grid)
        return run.write(out, cache_key, progress)


def _iterate_jobs(member_count: int, start_index: int, job_size: int) -> Iterator[range]:
    for index in range(start_index, member_count, job_size):
        yield range(index, min(index + job_size, member_count))


def _create_job_storms(
    model: GeneratorModel, request: GenerationRequest, seed: int, member_indices: range
) -> Iterator[RainBlock]:
    """Yield the members of one job with their measurements, generated on this process's device."""
    storms = generate_members(model.copy_generator_to_device(), request, seed, member_indices)
    for index, (rain, measurements) in zip(member_indices, storms, strict=True):
        yield RainBlock((slice(index, index + 1), slice(0, request.hours)), rain[None], measurements)


def _check_modes(
    controls: Controls, extreme: bool, variants: bool, has_basin: bool, has_basin_depth: bool
) -> None:
    """Refuse arguments that each determine the storm's magnitude in their own way."""
    if has_basin != has_basin_depth:
        raise StormGenError(t"Give both {Parameter('basin')} and {Parameter('basin_depth_mm')}, or neither.")
    is_given_by_name = {"extreme": extreme, "variants": variants, "basin_depth_mm": has_basin_depth}
    modes = [t"{Parameter(name)}" for name, is_given in is_given_by_name.items() if is_given]
    if controls.requested:
        modes.append(controls.format_parameters())
    if len(modes) > 1:
        raise StormGenError(t"{modes[0]} determines the storm's magnitude. Omit either it or {modes[1]}.")


def _name_regime(request: GenerationRequest) -> str:
    if request.parent is not None:
        return "variants"
    if request.basin_target is not None:
        return "basin depth"
    return "extreme" if request.extreme else "ordinary"
