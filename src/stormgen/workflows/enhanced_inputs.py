"""Align corrected or downscaled rain with radar on common cells and hours, and add baselines."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Grid, as_rain, crop_to_bbox, regrid, require_hourly
from stormgen.rainfall.record import HOUR, format_time
from stormgen.rivals.fitted import TrainingPairs, fit_quantile_mapping, fit_regression
from stormgen.rivals.perturbed import create_rainfarm, create_warping
from stormgen.rivals.refiner import chain_refiners, create_interpolation
from stormgen.verification.tile_statistics import HOURS_PER_DAY, compute_block_means

BASELINE_MEMBER_COUNT = 4
MIN_OVERLAP_CELLS = 8
_MAX_RADAR_CELL_RATIO = 1.25  # Radar whose cells are larger by more than this cannot verify the fine scales.
_MAX_TRAINING_VALUES = 5e7
_AGAINST = Parameter("against")
_GIVEN = Parameter("given")

type _InputName = str | Parameter


@dataclass(frozen=True)
class EnhancedInputs:
    """`sets` and the `observed` rain on one grid and time axis, with `notes` on how they were aligned.

    `coarse` is the input rain of the same hours and area, if its cells contain the fine cells exactly.
    """

    sets: dict[str, xr.DataArray]
    observed: xr.DataArray
    coarse: xr.DataArray | None
    notes: list[str]


def align_enhanced_inputs(
    named_sets: Mapping[str, xr.DataArray], radar: xr.DataArray, given: xr.DataArray | None, rainfarm: bool
) -> EnhancedInputs:
    """Lazily align `named_sets` with `radar`, and with baselines computed from the input rain `given`."""
    sets = {name: _validate_record(rain, name) for name, rain in named_sets.items()}
    if given is not None:
        given = _validate_record(given, _GIVEN)
    (primary_name, primary), *other_sets = sets.items()
    notes = []

    # Only the coordinates of `domain` are used: they are the hours and cells to score.
    domain = _crop_to_overlap(primary, radar, primary_name, _AGAINST)
    if Grid.from_rain(radar).cell_km > _MAX_RADAR_CELL_RATIO * Grid.from_rain(primary).cell_km:
        domain = _crop_to_overlap(radar, domain, _AGAINST, primary_name)
        notes.append(f"The radar is coarser than {primary_name}, which was averaged onto its cells.")
    for name, rain in other_sets:
        domain = _crop_to_overlap(domain, rain, primary_name, name)

    coarse = None
    if given is None:
        if rainfarm:
            raise StormGenError(t"RainFARM needs the coarse rain that was downscaled; supply it as {_GIVEN}.")
        notes.append(
            "Baselines, mass conservation and edge artefacts need the input rain, which was not given."
        )
    else:
        domain = _crop_to_overlap(domain, given, primary_name, _GIVEN)
        nested_records = _crop_to_nested_cells(domain, given)
        if nested_records is not None:
            domain, coarse = nested_records
        elif "downscaler" in primary.attrs:
            notes.append(
                "The scored cells do not nest in those of the input rain, so mass conservation and edge "
                "artefacts are not measured."
            )
        is_corrected = "corrector" in primary.attrs and "corrector" not in given.attrs
        baselines, baseline_note = _build_baselines(given, radar, domain, is_corrected, rainfarm)
        conflicts = sorted(set(baselines) & set(sets))
        if conflicts:
            raise StormGenError(f"'{conflicts[0]}' is the name of a baseline; rename that file or set.")
        sets |= baselines
        notes.append(baseline_note)
        if is_corrected and coarse is not None:
            notes.append("Correction moves water between coarse cells, so water_error is large by design.")

    grid = Grid.from_rain(domain)
    aligned_sets = {name: regrid(_select_period(rain, domain), grid) for name, rain in sets.items()}
    return EnhancedInputs(aligned_sets, regrid(_select_period(radar, domain), grid), coarse, notes)


def _validate_record(rain: xr.DataArray, name: _InputName) -> xr.DataArray:
    rain = as_rain(rain)
    require_hourly(rain, f"Verifying with {name}")
    if "history_end" in rain.coords:
        raise StormGenError(t"{name} is a storm set, not corrected or downscaled rain; verify it separately.")
    return rain


def _crop_to_overlap(
    rain: xr.DataArray, other: xr.DataArray, name: _InputName, other_name: _InputName
) -> xr.DataArray:
    """Return one member of `rain`, cropped to the hours and the extent of `other`."""
    other_grid = Grid.from_rain(other)
    # A lattice of points, because a rectangle is not rectangular in another projection.
    lattice_x, lattice_y = np.meshgrid(*np.linspace(other_grid.bounds[:2], other_grid.bounds[2:], 64).T)
    columns, rows = Grid.from_rain(rain).locate_points(lattice_x, lattice_y, other_grid.crs)
    rain = rain.isel(member=0, drop=True, missing_dims="ignore")
    rain = _select_period(rain, other).isel(x=_get_enclosing_slice(columns), y=_get_enclosing_slice(rows))

    time_indices = other.indexes["time"].get_indexer(
        rain["time"].values, method="nearest", tolerance=HOUR / 4
    )
    has_matching_hours = len(time_indices) > 0 and time_indices.min() >= 0
    if min(rain.shape[1:]) < MIN_OVERLAP_CELLS or not has_matching_hours:
        raise StormGenError(
            t"{name} and {other_name} do not share {MIN_OVERLAP_CELLS} cells a side and hours that end "
            t"within 15 minutes; use rain of the same area and period, which `stormgen info` shows."
        )
    return rain


def _get_enclosing_slice(positions: np.ndarray) -> slice:
    """Return the cells between the extremes of the fractional cell `positions`, which may be infinite."""
    start, stop = np.clip([positions.min(), positions.max()], 0, 1e9).round().astype(int)
    return slice(start, stop)


def _select_period(rain: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """Return the hours of `rain` that end within the period of `reference`, give or take half an hour."""
    times = reference["time"].values
    return rain.sel(time=slice(times[0] - HOUR / 2, times[-1] + HOUR / 2))


def _crop_to_nested_cells(
    fine: xr.DataArray, coarse: xr.DataArray
) -> tuple[xr.DataArray, xr.DataArray] | None:
    """Crop both records to the coarse cells that `fine` fills, in its hours; None if they do not nest."""
    fine_grid = Grid.from_rain(fine)
    coarse_grid = Grid.from_rain(coarse)
    factor = round(coarse_grid.dx / fine_grid.dx)
    if not fine_grid.has_same_crs(coarse_grid) or factor < 2:
        return None
    corner = coarse_grid.locate_points(fine_grid.x_edges[0], fine_grid.y_edges[0], fine_grid.crs)
    for dimension, position in zip("xy", corner, strict=True):
        fine_offset = round(float(position) * factor)
        coarse_start = math.ceil(fine_offset / factor)
        coarse_stop = (fine_offset + fine.sizes[dimension]) // factor
        if not 0 <= coarse_start < coarse_stop:
            return None
        fine_cells = slice(factor * coarse_start - fine_offset, factor * coarse_stop - fine_offset)
        coarse = coarse.isel({dimension: slice(coarse_start, coarse_stop)})
        fine = fine.isel({dimension: fine_cells})
    if Grid.from_rain(coarse).subdivide_cells(factor) != Grid.from_rain(fine):
        return None
    return fine, _select_period(coarse, fine)


def _build_baselines(
    given: xr.DataArray, radar: xr.DataArray, domain: xr.DataArray, is_corrected: bool, rainfarm: bool
) -> tuple[dict[str, xr.DataArray], str]:
    """Return the lazy baselines by name, and a note on the training data of the fitted ones."""
    cell_ratio = Grid.from_rain(given).cell_km / Grid.from_rain(domain).cell_km
    factor = max(math.ceil(cell_ratio - 0.25), 1)
    methods = ("raw", "linear", "bicubic") if factor > 1 else ("raw",)
    baselines = {method: create_interpolation(method, factor)(given) for method in methods}

    pairs = _sample_training_pairs(given, radar, domain, factor)
    if pairs:
        baselines["regression"] = fit_regression(pairs)(given)
        baselines["quantile mapping"] = fit_quantile_mapping(pairs)(given)
        training_hours = sum(len(coarse) for coarse, _ in pairs)
        note = f"Regression and quantile mapping were fitted on {training_hours:,} hours that are not scored."
    else:
        note = (
            "Regression and quantile mapping are omitted: they are fitted on wet hours of the radar and of "
            f"input rain without members, before {format_time(domain['time'].values[0])} or after the hours "
            "scored."
        )

    if is_corrected or factor == 1:
        warping = chain_refiners(create_warping(), create_interpolation("bicubic", factor))
        baselines["warping"] = warping(given, BASELINE_MEMBER_COUNT)
    if rainfarm:
        if factor == 1:
            raise StormGenError(
                t"RainFARM downscales, and {_GIVEN} is no coarser than the scored cells; "
                t"omit {Parameter('rainfarm')}."
            )
        baselines["RainFARM"] = create_rainfarm(factor)(given, BASELINE_MEMBER_COUNT)
    return baselines, note


def _sample_training_pairs(
    given: xr.DataArray, radar: xr.DataArray, domain: xr.DataArray, factor: int
) -> TrainingPairs:
    """Return a bounded random sample of the periods, of up to a day, that both records have outside `domain`.

    The result is empty if `given` has members, or if no sampled cell is wet in both records.
    """
    if "member" in given.dims:
        return []
    given = _select_period(crop_to_bbox(given, Grid.from_rain(domain).bbox), radar)
    radar = regrid(_select_period(radar, given), Grid.from_rain(given).subdivide_cells(factor))
    times = given["time"].values
    scored_times = domain["time"].values
    scored_start = times.searchsorted(scored_times[0] - HOUR / 2)
    scored_stop = times.searchsorted(scored_times[-1] + HOUR / 2)

    cell_count = radar[0].size
    period_hours = int(np.clip(_MAX_TRAINING_VALUES / 4 // cell_count, 3, HOURS_PER_DAY))
    periods = []
    for range_start, range_stop in ((0, scored_start), (scored_stop, len(times))):
        for start in range(range_start, range_stop, period_hours):
            period = slice(start, min(start + period_hours, range_stop))
            if (given["present"].values[period] & radar["present"].values[period]).any():
                periods.append(period)

    max_period_count = int(_MAX_TRAINING_VALUES / period_hours / cell_count) + 1
    sampled_indices = np.random.default_rng(0).permutation(len(periods))[:max_period_count]
    sampled_periods = [periods[index] for index in sampled_indices]
    pairs = [(given.variable[period].values, radar.variable[period].values) for period in sampled_periods]
    has_rain = any(((coarse > 0) & (compute_block_means(fine, factor) > 0)).any() for coarse, fine in pairs)
    return pairs if has_rain else []
