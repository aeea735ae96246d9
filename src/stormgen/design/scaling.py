"""Storm sets at a design depth. They are design events: they have weights, but no occurrence rates."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.plurals import format_count
from stormgen.rainfall import (
    NO_SCREENING,
    Basin,
    Grid,
    as_rain,
    basin_rain,
    create_grid_over_bbox,
    crop_to_basin,
    get_source_files,
    remove_artefacts,
    require_hourly,
    select_members_over_basin,
)
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.rainfall.polygons import BasinLike, as_basin, get_basin_paths
from stormgen.rainfall.record import HOUR
from stormgen.runtime import Progress
from stormgen.storms.schema import NoRates, Provenance, StormMethod, get_provenance
from stormgen.storms.sets import (
    build_member_labels,
    collect_storms,
    measure_storm,
    measure_storm_at_step,
    storm_table,
)

DEFAULT_MAX_FACTOR = 4.0
MAX_DEPTH_MM = 10_000
_DEPTH_TOLERANCE = 1e-6  # Relative; allows for float32 rounding.
_STRESS_TEST_METADATA = {"stress_test": True, "rate_per_year": np.nan}
# These describe the unscaled storm, and are invalid once it is scaled.
_FREQUENCY_COORDINATES = ("tile_rate_per_year", "return_period_years")
_UNIFORM_MARGIN_DEGREES = 0.02
_UNIFORM_CELL_KM = 1.0


def scale_storms(
    storms: xr.DataArray,
    basin: BasinLike,
    depth_mm: float,
    hours: float = 24,
    *,
    max_factor: float = DEFAULT_MAX_FACTOR,
    restore: Sequence[str] = (),
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Scale each storm so that its wettest `hours` have a mean depth of `depth_mm` over a basin.

    Parameters
    ----------
    storms : xarray.DataArray
        An hourly storm set (member, time, y, x) in mm. A record with no members gives one storm: its wettest
        `hours` without a gap.
    basin : Basin, path or shapely geometry
        The basin. Several polygons are merged into one.
    depth_mm : float
        The target basin-mean depth. No areal reduction factor is applied to it.
    hours : float, default 24
        The duration of that depth, in whole hours.
    max_factor : float, default 4
        The largest scale factor. A storm that would need more is excluded, with a warning.
    restore : sequence of str
        Radar artefacts of a record to accept as real rain, as for `summarize`. The others are removed, with
        a warning.
    out : path, optional
        A .nc file or .zarr store to stream the storms to. The result is then lazy.
    progress : callable, optional
        Called with the number of completed storms and the total.

    Returns
    -------
    xarray.DataArray
        The scaled storm set, which has no occurrence rates. Each member records its `scale_factor`, its
        `basin_depth_mm`, and its number in `storms`, `unscaled_member`. If storms were excluded, the weights
        are renormalized, and the attribute `excluded_storms` has their count.

    Raises
    ------
    StormGenError
        If a member has missing rain over the basin, or no storm can be scaled to `depth_mm`.

    Examples
    --------
    >>> storms = stormgen.open_rain("storms.nc")
    >>> scaled = stormgen.scale_storms(storms, "basin.shp", depth_mm=300, hours=24)
    >>> stormgen.storm_table(scaled)[["scale_factor", "basin_depth_mm"]]
    """
    basin_paths = get_basin_paths(basin)
    basin = as_basin(basin)
    storms = select_members_over_basin(as_rain(storms), basin)
    require_hourly(storms, "Scaling")
    _check_target(depth_mm, hours, max_factor, storms.sizes["time"])
    input_paths = [*get_source_files(storms), *basin_paths]

    merged_basin = Basin((shapely.union_all(basin.shapes),), basin.crs, None, basin.label)
    storms = remove_artefacts(storms, restore, partial(crop_to_basin, basin=merged_basin))
    basin_means_mm = basin_rain(storms, merged_basin, restore=NO_SCREENING).values
    window_totals_mm = sliding_window_view(basin_means_mm, int(hours), axis=-1).sum(-1)
    if "member" in storms.dims:
        provenance = get_provenance(storms)
        basin_depths_mm = window_totals_mm.max(1)
        member_rows = storm_table(storms).to_dict("records") or [{}] * len(basin_depths_mm)
    else:
        provenance = Provenance(StormMethod.OBSERVED, source=str(storms.attrs.get("product", "")))
        start_index = int(np.nan_to_num(window_totals_mm, nan=-1).argmax())
        storms = storms.isel(time=slice(start_index, start_index + int(hours))).expand_dims("member")
        basin_depths_mm = window_totals_mm[[start_index]]
        member_rows = [{"origin": "observed"}]
        if np.isnan(window_totals_mm).any() and np.isfinite(basin_depths_mm[0]):
            message = "The record has gaps over the basin; the wettest period without a gap was scaled."
            warnings.warn(StormGenWarning(message), stacklevel=2)
    _check_basin_depths(basin_depths_mm, basin)

    retained_indices = _find_scalable_storms(basin_depths_mm, depth_mm, max_factor)
    times = storms["time"].values
    member_count = len(retained_indices)
    excluded_count = len(member_rows) - member_count
    weights = np.array([member_rows[index].get("weight", 1.0) for index in retained_indices], float)
    if not weights.sum() > 0:
        weights = np.ones(member_count)
    member_numbers = storms["member"].values

    def iterate_scaled_storms() -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        for index, weight in zip(retained_indices, weights / weights.sum(), strict=True):
            row = member_rows[index]
            factor = min(depth_mm / basin_depths_mm[index], max_factor)
            rain = storms.variable[index].values * np.float32(factor)
            metadata = {
                **build_member_labels(str(index), times[0] - HOUR, weight, {}),
                **row,
                **measure_storm(rain),
                **_STRESS_TEST_METADATA,
                **{name: np.nan for name in _FREQUENCY_COORDINATES if name in row},
                "scale_factor": factor * row.get("scale_factor", 1),
                "scale_capped": False,
                "weight": weight,
                "unscaled_member": member_numbers[index],
                "basin_depth_mm": basin_depths_mm[index] * factor,
            }
            yield rain, metadata

    attrs = {key: value for key, value in storms.attrs.items() if key != "observed_years"}
    scaling = f"scaled to a basin depth of {depth_mm:.4g} mm in {format_count(hours, 'hour')}"
    if excluded_count:
        scaling += f", excluding {excluded_count:,} of {len(member_rows):,} storms that are too weak"
    scaled_storms = collect_storms(
        iterate_scaled_storms(),
        member_count,
        times,
        Grid.from_rain(storms),
        attrs=attrs | {"design_depth_mm": depth_mm, "design_hours": hours, "excluded_storms": excluded_count},
        provenance=replace(provenance, scaling=scaling),
        rates=NoRates.STRESS_TEST,
        out=out,
        inputs=input_paths,
        progress=progress,
    )
    if excluded_count:
        warning = StormGenWarning(
            t"{excluded_count:,} of {len(member_rows):,} storms need a scale factor over {max_factor:g} to "
            t"reach {depth_mm:.4g} mm, and are excluded; see {Parameter('max_factor')}."
        )
        warnings.warn(warning, stacklevel=2)
    return scaled_storms


def _find_scalable_storms(basin_depths_mm: np.ndarray, depth_mm: float, max_factor: float) -> np.ndarray:
    """Return the indices of the storms that reach `depth_mm` with a factor of up to `max_factor`."""
    indices = np.flatnonzero(basin_depths_mm * max_factor >= depth_mm * (1 - _DEPTH_TOLERANCE))
    if not indices.size:
        max_depth_mm = basin_depths_mm.max()
        raise StormGenError(
            t"The wettest storm has {max_depth_mm:.3g} mm over the basin, and needs a scale factor of "
            t"{depth_mm / max_depth_mm:.3g} to reach {depth_mm:.4g} mm; use heavier storms, or raise "
            t"{Parameter('max_factor')} from {max_factor:g}."
        )
    return indices


def check_design_depth(depth_mm: float) -> None:
    """Refuse a depth that is not positive, or is over `MAX_DEPTH_MM`."""
    if not 0 < depth_mm <= MAX_DEPTH_MM:
        raise StormGenError(
            f"The target depth is {depth_mm:g} mm; expected over 0 and up to {MAX_DEPTH_MM:,}."
        )


def check_max_factor(max_factor: float) -> None:
    """Refuse a largest scale factor that is under 1 or not finite."""
    if not 1 <= max_factor < np.inf:
        raise StormGenError(
            t"{Parameter('max_factor')} is {max_factor:g}; expected a finite value of 1 or more."
        )


def _check_target(depth_mm: float, hours: float, max_factor: float, storm_hours: int) -> None:
    check_design_depth(depth_mm)
    check_max_factor(max_factor)
    if not 1 <= hours <= storm_hours or hours % 1:
        raise StormGenError(
            t"{Parameter('hours')} is {hours:g}; expected whole hours, up to the storms' {storm_hours}."
        )


def _check_basin_depths(basin_depths_mm: np.ndarray, basin: Basin) -> None:
    incomplete_indices = np.flatnonzero(np.isnan(basin_depths_mm))
    if incomplete_indices.size:
        raise StormGenError(
            f"Storm {incomplete_indices[0]} has missing rain over the basin, so its depth is unknown; "
            "exclude it."
        )
    if not basin_depths_mm.any():
        raise StormGenError(
            f"{basin.label}: no storm has rain over it, so none can be scaled; use other storms."
        )


def create_uniform_storm(
    hyetograph: xr.DataArray, basin: BasinLike, *, out: str | Path | None = None, inputs: Iterable[Path] = ()
) -> xr.DataArray:
    """Convert a `design_storm`, or each member of one, to a storm set that is uniform around `basin`."""
    input_paths = [*inputs, *get_basin_paths(basin)]
    basin = as_basin(basin)
    bbox = get_transformer(basin.crs, LONLAT).transform_bounds(*shapely.total_bounds(basin.shapes))
    margins = _UNIFORM_MARGIN_DEGREES * np.array([-1, -1, 1, 1])
    grid = create_grid_over_bbox(np.add(bbox, margins).tolist(), _UNIFORM_CELL_KM)
    times = hyetograph["time"].values
    depth_source = hyetograph.attrs.get("depth_source", "a specified depth")
    step = hyetograph["step"].values[()]
    member_rows = storm_table(hyetograph).to_dict("records") if "member" in hyetograph.dims else [{}]

    def iterate_uniform_storms() -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        for depths_mm, row in zip(np.atleast_2d(hyetograph.values), member_rows, strict=True):
            rain = depths_mm[:, None, None].astype(np.float32) * np.ones(grid.shape, np.float32)
            labels = build_member_labels("design", times[0] - step, 1.0, {})
            yield (
                rain,
                labels
                | measure_storm_at_step(rain, step)
                | _STRESS_TEST_METADATA
                | {"origin": "design", **row},
            )

    return collect_storms(
        iterate_uniform_storms(),
        len(member_rows),
        times,
        grid,
        attrs=hyetograph.attrs | {"product": f"Design storm from {depth_source}"},
        provenance=Provenance(StormMethod.DESIGN, source=depth_source),
        rates=NoRates.STRESS_TEST,
        step=step,
        out=out,
        inputs=input_paths,
    )
