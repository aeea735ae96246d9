"""`correct` and `downscale`: ensembles of radar-like rain from satellite or coarse rain."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall import Grid, RainWriter, as_rain, create_rain_array, get_source_files, require_hourly
from stormgen.rainfall.fingerprint import compute_rain_fingerprint
from stormgen.rainfall.record import DESCRIPTORS
from stormgen.readers import open_rain
from stormgen.runtime import Progress
from stormgen.runtime.executor import Scheduler, open_executor
from stormgen.satellite.downscaler import FINE_RADAR_LIMIT_KM
from stormgen.satellite.gauge_merging import GaugeMerger
from stormgen.satellite.gauge_series import GaugeSeries
from stormgen.satellite.gauge_table import GaugesLike, read_gauge_table
from stormgen.satellite.inference import EnsembleSampler
from stormgen.satellite.model import Enhancer, EnhancerLike, load_enhancer
from stormgen.satellite.residual import DOWNSCALING_FACTORS
from stormgen.storms.sets import check_fits_in_memory, check_storm_request

MAX_CELLS_BY_TASK = {"correct": 9_000_000, "downscale": 25_000_000}
"""Cells in one hour of output. The downscaling limit is the contiguous United States at 1 km."""

_DEFAULT_MEMBER_COUNT_BY_TASK = {"correct": 8, "downscale": 1}
_PRODUCT_SUFFIX_BY_TASK = {"correct": "corrected", "downscale": "downscaled"}


def correct(
    satellite: xr.DataArray,
    *,
    gauges: GaugesLike | None = None,
    gauge_shift_hours: float | None = None,
    members: int | None = None,
    seed: int = 0,
    model: EnhancerLike | None = None,
    out: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Sample an ensemble of what radar might have shown, given satellite rain.

    Without `gauges`, the shipped model preserves the satellite's long-run volume, and therefore its bias.

    Parameters
    ----------
    satellite : xarray.DataArray
        Hourly depths ([member,] time, y, x) in mm, with NaN for missing data.
    gauges : path or pandas.DataFrame, optional
        Daily or hourly rain-gauge totals, with the columns longitude, latitude, depth_mm or depth_in, and
        time (the end of the interval) or date. Members agree with them, and spread with distance from them.
    gauge_shift_hours : float, optional
        Hours to add to the gauges' times. If None, gauges that clearly match at another time are rejected.
    members : int, optional
        Number of members. The default is the member count of `satellite`, or 8 if it has no members.
    seed : int
        Random seed. A member depends only on the input, the seed and its own index.
    model : Enhancer, path or "paper", optional
        A corrector, its file, or the packaged PrecipDiff model. The default is the shipped `fast` model.
    out : path or URL, optional
        A .nc file or .zarr store. If given, the result streams to disk and is returned lazily.
    scheduler : str or distributed.Client, optional
        A Dask scheduler whose workers do the sampling. The members are the same as without one.
    progress : callable, optional
        Called with the member-hours done and the total.

    Returns
    -------
    xarray.DataArray
        Depths (member, time, y, x) in mm on the satellite's grid, missing where the satellite is missing.

    Raises
    ------
    StormGenError
        If `satellite` is a storm set, is not hourly, or has more than 9 million cells, or if `gauges` is
        invalid or has no total in its area and period.

    Examples
    --------
    >>> corrected = stormgen.correct(stormgen.open_rain("imerg/"), members=4, out="corrected.nc")
    """
    satellite = as_rain(satellite)
    if "weight" in satellite.coords and "member" in satellite.dims:
        raise StormGenError(
            "This is a storm set, and correction would invalidate its depths and rates. "
            "Correct the satellite record, and derive the storms from the result."
        )
    gauge_merger = None
    if gauges is not None:
        require_hourly(satellite, "`correct`")
        series = GaugeSeries.from_table(read_gauge_table(gauges), satellite, gauge_shift_hours)
        gauge_merger = GaugeMerger(series, Grid.from_rain(satellite), seed)
    elif gauge_shift_hours is not None:
        raise StormGenError(t"{Parameter('gauge_shift_hours')} requires {Parameter('gauges')}.")
    return _sample_ensemble(
        "correct",
        satellite,
        factor=1,
        member_count=members,
        seed=seed,
        model_source=model,
        out=out,
        scheduler=scheduler,
        progress=progress,
        gauge_merger=gauge_merger,
        extra_input_paths=[gauges] if isinstance(gauges, str | Path) else [],
    )


def downscale(
    rain: xr.DataArray,
    *,
    factor: int = 10,
    members: int | None = None,
    seed: int = 0,
    model: EnhancerLike | None = None,
    out: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Sample rain on a finer grid, conserving the mean depth of every coarse cell.

    Parameters
    ----------
    rain : xarray.DataArray
        Hourly depths ([member,] time, y, x) in mm, with NaN for missing data. It may be a storm set.
    factor : int
        Number of fine cells along the side of a coarse cell, from 2 to 12.
    members : int, optional
        Number of members. The default is the member count of `rain`, or 1 if it has no members.
    seed : int
        Random seed. A member depends only on the input, the seed and its own index.
    model : Enhancer, path or "paper", optional
        A downscaler, its file, or the packaged PrecipDiff model. The default is the shipped `fast` model.
    out : path or URL, optional
        A .nc file or .zarr store. If given, the result streams to disk and is returned lazily.
    scheduler : str or distributed.Client, optional
        A Dask scheduler whose workers do the sampling. The members are the same as without one.
    progress : callable, optional
        Called with the member-hours done and the total.

    Returns
    -------
    xarray.DataArray
        Depths (member, time, y, x) in mm. Dry cells remain dry, and missing cells remain missing.

    Raises
    ------
    StormGenError
        If `rain` is not hourly, `factor` is out of range, or the output has more than 25 million cells.

    Examples
    --------
    >>> corrected = stormgen.correct(stormgen.open_rain("imerg/"), members=2)
    >>> fine = stormgen.downscale(corrected, factor=4)
    """
    if factor not in DOWNSCALING_FACTORS:
        raise StormGenError(
            t"{Parameter('factor')} is {factor}; expected a whole number from "
            t"{DOWNSCALING_FACTORS[0]} to {DOWNSCALING_FACTORS[-1]}."
        )
    return _sample_ensemble(
        "downscale",
        as_rain(rain),
        factor=int(factor),
        member_count=members,
        seed=seed,
        model_source=model,
        out=out,
        scheduler=scheduler,
        progress=progress,
    )


def _sample_ensemble(
    task: str,
    rain: xr.DataArray,
    *,
    factor: int,
    member_count: int | None,
    seed: int,
    model_source: EnhancerLike | None,
    out: str | Path | None,
    scheduler: Scheduler,
    progress: Progress | None,
    gauge_merger: GaugeMerger | None = None,
    extra_input_paths: Sequence[str | Path] = (),
) -> xr.DataArray:
    require_hourly(rain, f"`{task}`")
    if member_count is None:
        member_count = rain.sizes.get("member", _DEFAULT_MEMBER_COUNT_BY_TASK[task])
    check_storm_request(1, member_count, seed)
    _check_output_size(task, rain.shape[-2] * rain.shape[-1] * factor**2)
    grid = Grid.from_rain(rain).subdivide_cells(factor)
    times = rain["time"].values
    member_table = _build_member_table(rain, member_count)

    model = load_enhancer(task, model_source)
    model_warnings = _list_model_warnings(model, grid)
    for message in model_warnings:
        warnings.warn(message, StormGenWarning, stacklevel=3)
    attrs: dict[str, Any] = rain.attrs | {
        model.kind: f"{model.name} ({model.diffusion.preset}), seed {seed}",
        "product": f"{rain.attrs['product']}, {_PRODUCT_SUFFIX_BY_TASK[task]}",
        "source_cell_km": grid.cell_km,
        "cautions": " ".join(filter(None, [rain.attrs.get("cautions"), *model_warnings])),
    }
    if gauge_merger is not None:
        attrs["gauge_count"] = int(np.isfinite(gauge_merger.series.depths_mm).any(0).sum())
    sampler = EnsembleSampler(model.diffusion, rain, factor, member_count, seed, gauge_merger)
    report_hours = _create_hour_counter(progress, member_count * int(rain["present"].sum()))

    with open_executor(scheduler) as executor:
        if out is not None:
            with RainWriter(
                out,
                grid,
                times,
                member_count,
                attrs,
                inputs=[*list_input_paths(model_source, rain), *extra_input_paths],
                executor=executor,
                cache_key_inputs=_iter_cache_key_inputs(model, rain, gauge_merger),
            ) as writer:
                for written_block in writer.write_jobs(sampler.run_job, sampler.iter_jobs()):
                    report_hours(written_block.stop_index - written_block.start_index)
                writer.set_member_coords(member_table)
            return open_rain(out)

        check_fits_in_memory(member_count, len(times), grid)
        depths_mm = np.full((member_count, len(times), *grid.shape), np.nan, np.float32)
        for block in executor.stream_results(sampler.run_job, sampler.iter_jobs()):
            depths_mm[block.index] = block.values
            report_hours(block.values.shape[1])
    member_coords = {name: ("member", column.to_numpy()) for name, column in member_table.items()}
    ensemble = create_rain_array(depths_mm, times, grid, **attrs)
    return ensemble.assign_coords(member_coords | {"present": rain["present"].variable})


def list_input_paths(model_source: EnhancerLike | None, *records: xr.DataArray) -> list[Any]:
    """Return the files of `records` and of the model, which an output must not replace."""
    paths: list[Any] = [path for rain in records for path in get_source_files(rain)]
    if isinstance(model_source, str | Path):
        paths.append(model_source)
    return paths


def _check_output_size(task: str, cell_count: int) -> None:
    if cell_count > MAX_CELLS_BY_TASK[task]:
        raise StormGenError(
            t"The result would have {cell_count:,} cells per hour, and the limit is "
            t"{MAX_CELLS_BY_TASK[task]:,}. Crop the rain to a smaller {Parameter('bbox')}."
        )


def _create_hour_counter(progress: Progress | None, total_hours: int) -> Callable[[int], None]:
    """Return a function that adds completed member-hours to a running count, and reports it to `progress`."""
    completed_hours = 0

    def report_hours(hour_count: int) -> None:
        nonlocal completed_hours
        completed_hours += hour_count
        if progress:
            progress(completed_hours, total_hours)

    return report_hours


def _iter_cache_key_inputs(
    model: Enhancer, rain: xr.DataArray, gauge_merger: GaugeMerger | None
) -> Iterator[object]:
    """Yield what identifies a resumable run. It is lazy, because only resumable outputs need it."""
    yield model.diffusion.get_settings()
    for tensor in model.diffusion.state_dict().values():
        yield tensor.cpu().numpy()
    yield compute_rain_fingerprint(rain)
    if gauge_merger is not None:
        yield from vars(gauge_merger.series).values()


def _build_member_table(rain: xr.DataArray, member_count: int) -> pd.DataFrame:
    """Return a storm set's member coordinates, without the descriptors that depend on the cell size."""
    dropped_names = ("member", *DESCRIPTORS[1:])
    columns = {
        name: coordinate.values
        for name, coordinate in rain.coords.items()
        if coordinate.dims == ("member",) and name not in dropped_names
    }
    if columns and member_count != rain.sizes["member"]:
        raise StormGenError(
            t"Each of these {rain.sizes['member']:,} storms has its own weight, so the count is fixed. "
            t"Omit {Parameter('members')}."
        )
    return pd.DataFrame(columns, index=range(member_count))


def _list_model_warnings(model: Enhancer, grid: Grid) -> list[str]:
    """Return warnings if `grid` is outside the model's training range, or volume is not conserved."""
    messages = []
    was_trained_on_merged_cells = model.diffusion.task == "downscale" and model.cell_km < FINE_RADAR_LIMIT_KM
    min_cell_ratio = 0.6
    max_cell_ratio = 6.5 if was_trained_on_merged_cells else 1.6
    if not min_cell_ratio <= grid.cell_km / model.cell_km <= max_cell_ratio:
        messages.append(
            f"The result has {grid.cell_km:.2g} km cells, and this {model.kind} is valid for "
            f"{min_cell_ratio * model.cell_km:.2g} to {max_cell_ratio * model.cell_km:.2g} km; "
            "its detail is untested at this cell size."
        )
    if model.diffusion.coarsen == "max":
        messages.append(
            f"This {model.kind} treats a coarse cell as its maximum point depth, as the paper does, "
            "so its depths are not area means and volume is not conserved."
        )
    return messages
