"""`transpose_storms`: move storms onto a basin, and collect them in a storm set."""

import json
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stormgen import __version__
from stormgen.design.scaling import DEFAULT_MAX_FACTOR, check_design_depth, check_max_factor
from stormgen.errors import Message, Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import RainWriter, get_source_files, get_step_hours
from stormgen.rainfall.fingerprint import compute_rain_fingerprint
from stormgen.rainfall.polygons import BasinLike, as_basin, get_basin_paths
from stormgen.runtime import Progress, ResultKind, check_output, is_url
from stormgen.runtime.cache_key import compute_cache_key
from stormgen.runtime.checkpoints import CheckpointStore, get_checkpoint_path, open_checkpoint_store
from stormgen.runtime.executor import Executor, Scheduler, open_executor
from stormgen.storms.resumable import StormSetRun
from stormgen.storms.schema import NoRates, Provenance, Sampling, StormMethod, get_provenance
from stormgen.storms.sets import MAX_MEMBER_COUNT, check_storm_request
from stormgen.transposition.geometry import COARSE_CELLS_ACROSS_BASIN, FINE_CELLS_ACROSS_BASIN, TargetBasin
from stormgen.transposition.members import Member, MemberSet
from stormgen.transposition.search import Placement, PlacementSearch, SearchJob, SearchResult
from stormgen.transposition.source_storms import (
    SourceRain,
    SourceStorm,
    Time,
    list_records,
    list_source_storms,
)

PLACEMENTS = ("maximum", "random")
DEFAULT_RANDOM_MEMBERS = 100
MAX_STORM_DAYS = 31
MAX_FILL_HOURS = 240
_PLACEMENTS_PER_JOB = 1000
_SEARCH_STATE = "placements"


def transpose_storms(
    rain: SourceRain,
    basin: BasinLike,
    *,
    start: Time = None,
    end: Time = None,
    hours: float | None = None,
    placement: str = "maximum",
    members: int | None = None,
    rotation_degrees: float | Sequence[float] = 0,
    basin_depth_mm: float | None = None,
    max_factor: float = DEFAULT_MAX_FACTOR,
    domain: BasinLike | None = None,
    exclude_storms: Sequence[int] = (),
    restore: Sequence[str] = (),
    fill_gaps_h: float = 0,
    cell_km: float | None = None,
    margin_km: float | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Move a storm, or each storm of a catalog, onto a basin anywhere on Earth.

    The motion is rigid on the ellipsoid and the remapping is conservative, so distances, areas and the volume
    of water are unchanged. Only positions in which the basin has complete data are used.

    Parameters
    ----------
    rain : xarray.DataArray, Catalog, or a sequence of xarray.DataArray
        A record, which is one storm; a catalog, a record of picked storms or a storm set, of which each storm
        is transposed; or several of these on different grids.
    basin : Basin, path or shapely geometry
        The basin. Several polygons are merged into one. It need not lie on the rain's grid.
    start, end : str or datetime, optional
        The period to use, in UTC unless an offset is given.
    hours : float, optional
        Each member is the wettest period of this duration at its position. By default, the whole storm.
    placement : {"maximum", "random"}
        The position with the most rain on the basin, or positions that are drawn uniformly by area.
    members : int, optional
        The number of random positions for each storm; 100 by default.
    rotation_degrees : float or sequence of float, default 0
        The storm's clockwise rotation. Of several, "maximum" takes the wettest and "random" draws one.
    basin_depth_mm : float, optional
        Scale each member so that its mean total over the basin is this depth.
    max_factor : float, default 4
        The largest scale factor. Positions that need more are not used, and a storm that has no other
        position is excluded, with a warning.
    domain : Basin, path or shapely geometry, optional
        The transposition domain: the area from which rain may be moved to the basin's centroid.
    exclude_storms : sequence of int, optional
        Storms to omit, by their number `source_storm`: from 1 in a catalog, or a storm set's member number.
    restore : sequence of str, optional
        Radar artefacts to accept as real rain: times, periods, "LON,LAT" or "all". Others are removed first.
    fill_gaps_h : float, default 0
        The longest gap, in hours, that is interpolated.
    cell_km : float, optional
        The cell size of the result. By default it is half of the rain's or less.
    margin_km : float, optional
        The extent of the result beyond the basin's bounding box. By default, a quarter of the basin's length.
    seed : int, default 0
        The random seed.
    out : str or path, optional
        A .nc file or .zarr store to write. The same call resumes an interrupted run. The result is then lazy.
    scheduler : str or distributed.Client, optional
        A Dask scheduler whose workers do the work. The set is the same with or without it.
    progress : callable, optional
        Called as `progress(done, total, note)`.

    Returns
    -------
    xarray.DataArray
        A storm set (member, time, y, x) in mm, in the rain's time step, with no occurrence rates. Each member
        records its `parent`, `basin_depth_mm`, `scale_factor` and `rotation_degrees`, and the
        `source_longitude`, `source_latitude` and `distance_km` of the point that moved to the centroid.

    Raises
    ------
    StormGenError
        If no storm has a position with complete data, or none can be scaled to `basin_depth_mm`.

    Examples
    --------
    >>> rain = stormgen.open_rain("harvey/")
    >>> storms = stormgen.transpose_storms(rain, "basin.shp", hours=24, rotation_degrees=[-20, 0, 20])
    >>> stormgen.storm_table(storms)[["basin_depth_mm", "distance_km", "rotation_degrees"]]
    """
    random_count = _count_random_members(placement, members, seed)
    rotations = _parse_rotations(rotation_degrees)
    check_max_factor(max_factor)
    if basin_depth_mm is not None:
        check_design_depth(basin_depth_mm)
    if not 0 <= fill_gaps_h <= MAX_FILL_HOURS:
        raise StormGenError(t"{Parameter('fill_gaps_h')} is {fill_gaps_h:g}; expected 0 to {MAX_FILL_HOURS}.")

    records = list_records(rain)
    step_hours = get_step_hours(records[0])
    storms = [
        replace(storm, restore=restore, max_gap_steps=int(fill_gaps_h / step_hours + 1e-9))
        for storm in list_source_storms(rain, records, start, end, exclude_storms)
    ]
    if len(storms) * random_count > MAX_MEMBER_COUNT:
        raise StormGenError(
            t"{len(storms):,} storms in {random_count:,} positions exceed {MAX_MEMBER_COUNT:,} members; "
            t"reduce {Parameter('members')}."
        )
    step_count = _count_window_steps(storms, hours, step_hours)
    source_cell_km = min(min(grid.sides_km) for grid in {storm.grid for storm in storms})
    create_target = partial(TargetBasin.from_basin, as_basin(basin), source_cell_km)
    cells_across_basin = COARSE_CELLS_ACROSS_BASIN if random_count else FINE_CELLS_ACROSS_BASIN
    target = create_target(cells_across_basin, cell_km, margin_km)
    coarse_target = create_target(COARSE_CELLS_ACROSS_BASIN)
    domain_polygons = None if domain is None else as_basin(domain)
    min_depth_mm = 0.0 if basin_depth_mm is None else basin_depth_mm / max_factor
    search = PlacementSearch(
        storms, target, coarse_target, step_count, rotations, domain_polygons, min_depth_mm, int(seed)
    )
    jobs = _list_search_jobs(len(storms), random_count)

    source_paths = [Path(path) for record in records for path in get_source_files(record)]
    input_paths = [*source_paths, *get_basin_paths(basin), *get_basin_paths(domain)]
    is_local_output = out is not None and not is_url(out)
    cache_key = ""
    if out is not None:
        # The writer validates the name of `out`. Both checks fail before the search, which can be long.
        is_zarr = RainWriter(out, target.grid, records[0]["time"].values[:1]).is_zarr
        if is_local_output:
            check_output(out, input_paths, is_directory=is_zarr, kind=ResultKind.STORM_SET)
        cache_key = _compute_run_key(records, search, random_count, basin_depth_mm)

    storm_set = None
    checkpoint_path = get_checkpoint_path(out) if out is not None and is_local_output else None
    with (
        open_executor(scheduler) as executor,
        open_checkpoint_store(checkpoint_path, cache_key) as checkpoint,
    ):
        results = _run_search(search, jobs, executor, checkpoint, progress)
        member_list = _list_members(storms, jobs, results)
        messages = _describe_exclusions(len(storms), jobs, results, basin_depth_mm, max_factor)
        messages += _describe_artefacts(jobs, results)
        if member_list:
            attrs, provenance = _describe_storm_set(records[0], basin_depth_mm, step_count * step_hours)
            is_stress_test = not random_count or bool(provenance.scaling)
            step = records[0]["step"].values[()]
            member_set = MemberSet(
                member_list, storms, target, step, step_count, is_stress_test, basin_depth_mm
            )
            excluded_count = len(storms) - len({member.storm_index for member in member_list})
            run = StormSetRun(
                job_function=member_set.create_storms,
                iterate_jobs=member_set.iterate_jobs,
                label_storms=member_set.label_storms,
                member_count=len(member_list),
                times=member_set.times,
                grid=target.grid,
                attrs=attrs | {"placement": placement, "seed": int(seed), "excluded_storms": excluded_count},
                provenance=replace(provenance, warnings=(*provenance.warnings, *map(str, messages))),
                rates=NoRates.STRESS_TEST if is_stress_test else NoRates.NOT_ESTIMATED,
                input_paths=input_paths,
                executor=executor,
                step=step,
            )
            storm_set = (
                run.collect(progress) if out is None else run.write(out, cache_key, progress, checkpoint)
            )
    if storm_set is None:  # Raised outside the block, which deletes the checkpoint of the finished search.
        raise StormGenError(messages[0])
    for message in messages:
        warnings.warn(StormGenWarning(message), stacklevel=2)
    return storm_set


def _count_random_members(placement: str, members: int | None, seed: int) -> int:
    """Return the number of random positions for each storm, which is 0 for the maximum placement."""
    if placement not in PLACEMENTS:
        raise StormGenError(t"{Parameter('placement')} is {placement}; expected {' or '.join(PLACEMENTS)}.")
    member_count = DEFAULT_RANDOM_MEMBERS if members is None else members
    check_storm_request(1, member_count, seed)
    if placement == "random":
        return int(member_count)
    if members not in (None, 1):
        raise StormGenError(
            t"A storm has one maximum placement; omit {Parameter('members')}, or give "
            t"{Parameter('placement', 'random')}."
        )
    return 0


def _parse_rotations(rotation_degrees: float | Sequence[float]) -> list[float]:
    rotations = np.ravel(np.asarray(rotation_degrees, float))
    if not 1 <= len(rotations) <= 72 or not (abs(rotations) <= 360).all():
        raise StormGenError(
            t"{Parameter('rotation_degrees')} is {rotation_degrees}; expected up to 72 angles within ±360."
        )
    return list(dict.fromkeys(rotations.tolist()))


def _count_window_steps(storms: list[SourceStorm], hours: float | None, step_hours: float) -> int:
    """Return the number of steps in each member: `hours`, or those of the longest storm."""
    longest_step_count = max(len(storm.steps) for storm in storms)
    longest_hours = longest_step_count * step_hours
    if hours is None:
        if longest_hours > 24 * MAX_STORM_DAYS:
            raise StormGenError(
                t"The rain spans {longest_hours / 24:,.0f} days, too long for one storm; name a storm with "
                t"{Parameter('start')} and {Parameter('end')}, or take the wettest {Parameter('hours')}."
            )
        return longest_step_count
    max_hours = min(longest_hours, 24 * MAX_STORM_DAYS)
    if (
        not step_hours / 2 < hours <= max_hours + 1e-6
        or abs(hours / step_hours - round(hours / step_hours)) > 0.01
    ):
        raise StormGenError(
            t"{Parameter('hours')} is {hours:g}; expected a multiple of the rain's {step_hours:.4g}-hour "
            t"step, up to {max_hours:g}."
        )
    return round(hours / step_hours)


def _list_search_jobs(storm_count: int, random_count: int) -> list[SearchJob]:
    return [
        SearchJob(storm_index, batch_index, min(_PLACEMENTS_PER_JOB, random_count - start_index))
        for storm_index in range(storm_count)
        for batch_index, start_index in enumerate(range(0, random_count or 1, _PLACEMENTS_PER_JOB))
    ]


def _compute_run_key(
    records: list[xr.DataArray], search: PlacementSearch, random_count: int, basin_depth_mm: float | None
) -> str:
    storm_keys = (
        (storm.number, storm.steps, storm.start_time, storm.weight, storm.max_gap_steps, storm.restore)
        for storm in search.storms
    )
    return compute_cache_key(
        __version__,
        map(compute_rain_fingerprint, records),
        storm_keys,
        (search.target.grid, search.target.weights.area_fractions.toarray()),
        (search.window_steps, search.rotations, search.domain, search.min_depth_mm, search.seed),
        (random_count, basin_depth_mm),
    )


def _run_search(
    search: PlacementSearch,
    jobs: list[SearchJob],
    executor: Executor,
    checkpoint: CheckpointStore,
    progress: Progress | None,
) -> list[SearchResult]:
    """Return the result of each job. Those that an interrupted run saved in `checkpoint` are not repeated."""
    results = [
        SearchResult([Placement(*values) for values in placements], *statistics)
        for part in checkpoint.load_state(_SEARCH_STATE)
        for placements, *statistics in json.loads(part)
    ]
    for result in executor.stream_results(search, jobs[len(results) :]):
        results.append(result)
        if checkpoint.is_persistent and (len(results) == len(jobs) or checkpoint.is_checkpoint_due()):
            checkpoint.save_state(_SEARCH_STATE, [json.dumps(results).encode()])
        if progress:
            progress(len(results), len(jobs), "searching")
    return results


def _list_members(
    storms: list[SourceStorm],
    jobs: list[SearchJob],
    results: list[SearchResult],
) -> list[Member]:
    """Return a member for each placement. A storm's members share its weight equally."""
    placements = [
        (job.storm_index, placement)
        for job, result in zip(jobs, results, strict=True)
        for placement in result.placements
    ]
    count_by_storm = Counter(storm_index for storm_index, _ in placements)
    weights = np.array([storms[index].weight / count_by_storm[index] for index, _ in placements])
    if not weights.sum() > 0:
        weights = np.ones(len(placements))
    return [
        Member(storm_index, placement, weight)
        for (storm_index, placement), weight in zip(
            placements, (weights / weights.sum()).tolist(), strict=True
        )
    ]


def _describe_exclusions(
    storm_count: int,
    jobs: list[SearchJob],
    results: list[SearchResult],
    basin_depth_mm: float | None,
    max_factor: float,
) -> list[Message]:
    """Return a message for each reason why storms have no placement."""
    max_depth_by_storm = {
        job.storm_index: result.max_depth_mm for job, result in zip(jobs, results, strict=True)
    }
    for job, result in zip(jobs, results, strict=True):
        if result.placements:
            max_depth_by_storm.pop(job.storm_index, None)
    weak_depths_mm = [depth_mm for depth_mm in max_depth_by_storm.values() if np.isfinite(depth_mm)]

    def format_subject(count: int) -> str:
        return (
            "The storm has" if storm_count == 1 else f"{count:,} of {storm_count:,} storms are excluded for"
        )

    messages = []
    if weak_depths_mm and basin_depth_mm and max(weak_depths_mm) > 0:
        messages.append(
            t"{format_subject(len(weak_depths_mm))} at most {max(weak_depths_mm):.4g} mm over the basin, "
            t"which needs a scale factor of {basin_depth_mm / max(weak_depths_mm):.3g} to reach "
            t"{basin_depth_mm:.4g} mm; use heavier storms, or raise {Parameter('max_factor')} from "
            t"{max_factor:g}."
        )
    elif weak_depths_mm:
        messages.append(t"{format_subject(len(weak_depths_mm))} no rain in any position; check the period.")
    if incomplete_count := len(max_depth_by_storm) - len(weak_depths_mm):
        messages.append(
            t"{format_subject(incomplete_count)} no position with data over the whole basin in every step; "
            t"check that the grid is larger than the basin and overlaps any {Parameter('domain')}, and for "
            t"gaps give {Parameter('fill_gaps_h')} or fewer {Parameter('hours')}."
        )
    return list(map(Message, messages))


def _describe_artefacts(jobs: list[SearchJob], results: list[SearchResult]) -> list[Message]:
    """Return a message if screening removed any values."""
    count_by_storm = {
        job.storm_index: result.artefact_count for job, result in zip(jobs, results, strict=True)
    }
    if not (artefact_count := sum(count_by_storm.values())):
        return []
    message = Message(
        t"{artefact_count:,} values in the rain are radar artefacts, and were removed before transposition; "
        t"to keep them, give {Parameter('restore', 'all')}."
    )
    return [message]


def _describe_storm_set(
    record: xr.DataArray, basin_depth_mm: float | None, hours: float
) -> tuple[dict[str, Any], Provenance]:
    """Return the attributes and the provenance of storms that are transposed from `record`."""
    attrs = {"product": "StormGen transposed storms", "source_cell_km": record.attrs["source_cell_km"]}
    provenance = Provenance(StormMethod.TRANSPOSED, source=str(record.attrs["product"]))
    if "member" in record.dims:
        source_provenance = get_provenance(record)
        if source_provenance.method not in (StormMethod.OBSERVED, StormMethod.UNKNOWN):
            provenance = replace(source_provenance, sampling=Sampling.EVENTS)
    if basin_depth_mm is not None:
        attrs |= {"design_depth_mm": basin_depth_mm, "design_hours": hours}
        scaling = f"scaled to a basin depth of {basin_depth_mm:.4g} mm in {hours:g} hours"
        provenance = replace(provenance, scaling=scaling)
    return attrs, provenance
