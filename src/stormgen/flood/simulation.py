"""Route a storm set or a record through a flood model, and assemble the result as a Dataset."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.flood.batch_routing import MAX_TAIL_H, check_flow_size, route_until_peaked, route_variants
from stormgen.flood.bursts import can_resolve_bursts
from stormgen.flood.chunked_routing import route_in_chunks
from stormgen.flood.model import FloodModel
from stormgen.flood.model_file import read_flood_model
from stormgen.flood.network import (
    Forcing,
    NetworkResult,
    Probes,
    concatenate_results,
    count_substeps,
    estimate_travel_hours,
)
from stormgen.flood.occurrence_rates import assign_record_rates
from stormgen.flood.rain import compute_subbasin_rain, drop_capped_storms, is_design_hyetograph
from stormgen.flood.record import (
    SPELL_SEPARATION_HOURS,
    WetSpells,
    find_flood_starts,
    find_gap_ends,
    find_wet_spells,
    get_start_time,
    is_record,
    measure_antecedent_rain,
)
from stormgen.flood.result_dataset import HydrographsByKey, build_flood_dataset
from stormgen.rainfall import get_step_hours
from stormgen.rainfall.record import format_time, is_enhanced
from stormgen.runtime import PathLike, Progress
from stormgen.runtime.config import check_known_keys
from stormgen.storms.migration import get_member_values
from stormgen.storms.rates import WHOLE_SET_COORDINATES, assign_basin_rates
from stormgen.storms.schema import METADATA_ATTRIBUTES, Provenance, StormMethod, encode_provenance

_COPIED_COORDINATES = (
    "origin",
    "parent",
    "weight",
    "rate_per_year",
    "stress_test",
    "scale_factor",
    "scale_capped",
    "unscaled_member",
    *WHOLE_SET_COORDINATES,
)
_MAX_LISTED_NAMES = 5

_MAX_DEFAULT_POND_VALUES = 5_000_000
"""Pond hydrographs are kept by default up to this many storms times ponds times routing steps."""
ALL_JUNCTIONS = "all"


class PondOvertoppingWarning(StormGenWarning):
    """A pond is overtopped in at least one storm."""


def route_flood(
    rain: xr.DataArray,
    model: FloodModel | PathLike,
    *,
    fill_gaps_h: float = 0,
    restore: Sequence[str] = (),
    tail_h: float = 0,
    hydrographs: bool = True,
    junctions: str | Sequence[str] = (),
    pond_hydrographs: bool | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Route each storm of a set, or each flood of a record, to the basin outlet.

    A record of any length is routed continuously, with its own antecedent rainfall, and then divided into
    floods. Storms that could not be scaled to their design depth are excluded. No areal reduction is applied.

    Parameters
    ----------
    rain : xarray.DataArray
        A storm set or a record, either gridded or averaged over basins, in mm per step of 1 minute to 1 hour.
        A single series applies to every sub-basin. A set's optional coordinate `antecedent_mm` gives each
        storm's antecedent rainfall; without it, antecedent moisture is average.
    model : FloodModel or path
        The flood model, or its TOML or HEC-HMS `.basin` file.
    fill_gaps_h : float
        The longest gap in the rain to interpolate, in hours.
    restore : sequence of str
        Radar artefacts of a record to accept as real rain, as for `summarize`. The others are removed, with
        a warning.
    tail_h : float
        The minimum duration of the hydrographs after the rain, in hours. They always continue until every
        flow and pond level has peaked.
    hydrographs : bool
        Whether to return the hydrographs. Omitting them saves memory on a long record.
    junctions : str or sequence of str
        The junctions, reaches or sub-basins whose outflow is also reported, or "all".
    pond_hydrographs : bool, optional
        Whether to return each pond's hydrographs. By default they are returned unless they would have over
        five million values each.
    progress : callable, optional
        Called as `progress(done, total)`.

    Returns
    -------
    xarray.Dataset
        `flow_m3s` (member, hour); `peak_m3s`, `peak_hour`, `rain_mm`, `rain_end_hour`, `runoff_mm` and
        `balance_error`, the continuity error (member). `pond_storage_m3`, `pond_stage_m`,
        `pond_overtopped`, `pond_freeboard_m`, `pond_drawdown_h`, `pond_peak_inflow_m3s` and
        `pond_peak_outflow_m3s` (member, pond). `stage_hydrograph_m`, `storage_hydrograph_m3`,
        `inflow_hydrograph_m3s` and `outflow_hydrograph_m3s` (member, pond, hour). `junction_flow_m3s`
        (member, junction, hour), `junction_peak_m3s` and `junction_peak_hour` (member, junction).

        If the model has a project, `flow_without_m3s`, `peak_without_m3s`
        and `peak_without_hour` give the floods without it. A storm with missing rain is NaN throughout. In a
        record, a flood's hydrograph is NaN from the start of the next flood, and `censored` marks a flood
        within 24 hours of either end of the record, whose peak is that of the recorded rain only.

    Raises
    ------
    StormGenError
        If the rain does not cover the model's sub-basins, or every storm has missing rain.

    Examples
    --------
    >>> floods = stormgen.route_flood(stormgen.open_rain("storms.nc"), "model.toml")
    >>> float(floods["peak_m3s"].max())
    """
    if not isinstance(model, FloodModel):
        model = read_flood_model(model)
    if model.alternatives:
        raise StormGenError(
            "The model has alternatives; use route_alternatives, or model.select_alternative(name)."
        )
    junction_names = _resolve_junctions(model, junctions)
    if not 0 <= tail_h <= MAX_TAIL_H:
        raise StormGenError(t"{Parameter('tail_h')} is {tail_h!r}; expected a number from 0 to {MAX_TAIL_H}.")
    if is_design_hyetograph(rain):
        model = replace(model, bursts=False)
    rain = compute_subbasin_rain(
        drop_capped_storms(rain), model, fill_gaps_h=fill_gaps_h, restore=restore, progress=progress
    )
    tail_h = max(tail_h, estimate_travel_hours(model))
    rain_step_h = get_step_hours(rain)
    if pond_hydrographs is None:
        step_count = (rain.sizes["time"] + tail_h / rain_step_h) * count_substeps(model, rain_step_h)
        value_count = rain.sizes.get("member", 1) * len(model.ponds) * step_count
        pond_hydrographs = value_count <= _MAX_DEFAULT_POND_VALUES
    probes = Probes(junction_names, hydrographs and pond_hydrographs)
    route = _route_record if is_record(rain) else _route_storm_set
    floods, is_complete = route(rain, model, tail_h, probes, hydrographs, progress)
    if not is_complete.any():
        raise StormGenError(
            t"Every storm has missing rain over the basin; set {Parameter('fill_gaps_h')}, or use other rain."
        )
    if not is_complete.all():
        floods = floods.where(xr.DataArray(is_complete, dims="member"))

    fast_subbasins = [subbasin.name for subbasin in model.subbasins if subbasin.response_h < rain_step_h]
    floods.attrs |= {
        "rain_step_h": rain_step_h,
        "fast_subbasins": ", ".join(fast_subbasins),
        "fill_gaps_h": fill_gaps_h,
    }
    for warning in _build_warnings(floods, model, fast_subbasins, is_complete):
        warnings.warn(warning, stacklevel=2)
    return floods


def _resolve_junctions(model: FloodModel, junctions: str | Sequence[str]) -> tuple[str, ...]:
    element_names = [element.name for element in model.elements]
    names = [junctions] if isinstance(junctions, str) else list(junctions)
    if ALL_JUNCTIONS in names and ALL_JUNCTIONS not in element_names:
        return tuple(element_names)
    check_known_keys(names, element_names, "the model's junctions, reaches and sub-basins")
    return tuple(dict.fromkeys(names))


def build_peak_table(floods: xr.Dataset) -> pd.DataFrame:
    """Return one row per storm of the result of `route_flood`, with its coordinates, peaks and depths."""
    return floods.drop_dims(["hour", "pond", "junction"], errors="ignore").to_dataframe()


def count_overtopping_storms(floods: xr.Dataset) -> int:
    """Return the number of storms in which any pond is overtopped."""
    return int((floods["pond_overtopped"] == 1).any("pond").sum())


def _route_storm_set(
    rain: xr.DataArray,
    model: FloodModel,
    tail_h: float,
    probes: Probes,
    keep_hydrographs: bool,
    progress: Progress | None,
) -> tuple[xr.Dataset, np.ndarray]:
    """Return the floods of independent storms, and whether each storm has no missing rain."""
    storms = assign_basin_rates(rain if "member" in rain.dims else rain.expand_dims(member=[0]))
    step_h = get_step_hours(storms)
    if "history_end" in storms.coords:
        start_times = get_member_values(storms, "history_end").copy()
    else:
        start_times = np.full(len(storms), get_start_time(storms))
    if is_enhanced(storms) and "antecedent_mm" not in storms.coords:
        results, flows = _route_realizations(storms, model, tail_h, probes)
    else:
        antecedent = storms.coords.get("antecedent_mm", xr.DataArray(np.nan)).variable
        antecedent_mm = antecedent.set_dims({dim: storms.sizes[dim] for dim in ("member", "basin")}).values
        forcing = Forcing(
            np.nan_to_num(storms.values),
            antecedent_mm[:, None],
            step_h,
            np.array([0]),
            start_times=start_times,
        )
        results = route_until_peaked(model, forcing, tail_h, probes, progress)
        flows = [result.hydrographs for result in results]
    floods = build_flood_dataset(results[0], flows, model, step_h, keep_hydrographs)

    is_wet_step = (storms.values > 0).any(2)
    step_numbers = np.arange(1, is_wet_step.shape[1] + 1)
    floods["rain_end_hour"] = "member", np.where(is_wet_step, step_numbers, 0).max(1) * step_h
    floods.coords["member"] = storms["member"].values
    floods.coords["start"] = "member", start_times
    for name in _COPIED_COORDINATES:
        if name in storms.coords:
            floods.coords[name] = "member", get_member_values(storms, name).copy()
    floods.attrs |= {name: storms.attrs[name] for name in METADATA_ATTRIBUTES if name in storms.attrs}
    return floods, ~np.isnan(storms.values).any((1, 2))


def _route_realizations(
    realizations: xr.DataArray, model: FloodModel, tail_h: float, probes: Probes
) -> tuple[list[NetworkResult], Sequence[HydrographsByKey]]:
    """Route each member of a corrected or downscaled record as a record, and summarize it as one event.

    Returns the result with the project, and the hydrographs of each variant.
    """
    model = model.initialize_soil(get_start_time(realizations))
    member_results = []
    for record in realizations.fillna(0):  # The caller masks the members that have missing rain.
        forcing = _build_record_forcing(record, find_wet_spells(record, model.areas_km2), model)
        member_results.append(route_until_peaked(model, forcing, tail_h, probes))
    summaries = [
        result._replace(
            hydrographs={},
            volumes_m3=result.volumes_m3.sum(0, keepdims=True),
            pond_maxima=result.pond_maxima.max(0, keepdims=True),
        )
        for result, *_ in member_results
    ]
    flows = [
        {key: [result.hydrographs[key][0] for result in variant] for key in variant[0].hydrographs}
        for variant in zip(*member_results, strict=True)
    ]
    return [concatenate_results(summaries)], flows


def _build_record_forcing(rain: xr.DataArray, spells: WetSpells, model: FloodModel) -> Forcing:
    antecedent = measure_antecedent_rain(rain, spells.start_indices, model.antecedent_days)
    return Forcing(
        rain_mm=rain.values[None],
        antecedent_mm=antecedent.estimate_depths(model)[None],
        step_h=get_step_hours(rain),
        spell_starts=spells.start_indices,
        gap_ends=find_gap_ends(rain),
        start_times=np.array([get_start_time(rain)]),
    )


def _route_record(
    rain: xr.DataArray,
    model: FloodModel,
    tail_h: float,
    probes: Probes,
    keep_hydrographs: bool,
    progress: Progress | None,
) -> tuple[xr.Dataset, np.ndarray]:
    """Return the floods of a continuous record, and whether each is clear of gaps, which route as dry."""
    rain_step_h = get_step_hours(rain)
    spells = find_wet_spells(rain, model.areas_km2)
    model = model.initialize_soil(get_start_time(rain))
    record = _build_record_forcing(rain, spells, model)
    substep_count = count_substeps(model, rain_step_h)
    check_flow_size(1, len(rain) * substep_count, probes.count_hydrographs(model))

    def simulate_chunk(chunk: Forcing, is_final: bool) -> list[NetworkResult]:
        if is_final:
            return route_until_peaked(model, chunk, tail_h, probes)
        return route_variants(model, chunk, chunk.rain_mm.shape[1] * substep_count + 1, probes)

    results = route_in_chunks(record, substep_count, simulate_chunk, progress)
    # Floods are separated on the flow without the project, so that they are the same for every project.
    first_spells = find_flood_starts(
        results[-1].flow_m3s[0], spells.start_indices * substep_count, rain_step_h / substep_count
    )
    flood_starts = spells.start_indices[first_spells]
    result_by_flood = results[0]._replace(
        volumes_m3=np.add.reduceat(results[0].volumes_m3, first_spells),
        continuity_error=results[0].continuity_error.repeat(len(first_spells)),
        pond_maxima=np.maximum.reduceat(results[0].pond_maxima, first_spells),
    )
    flows = [
        {
            key: np.split(values[0], flood_starts * substep_count)[1:]
            for key, values in result.hydrographs.items()
        }
        for result in results
    ]
    floods = build_flood_dataset(result_by_flood, flows, model, rain_step_h, keep_hydrographs)

    flood_step_counts = np.maximum.reduceat(spells.stop_indices, first_spells) - flood_starts
    floods["rain_end_hour"] = "member", flood_step_counts * rain_step_h - SPELL_SEPARATION_HOURS
    start_times = rain["time"].values[flood_starts] - rain["step"].values
    floods = floods.assign_coords(
        member=np.arange(len(start_times)),
        start=("member", start_times),
        origin=("member", ["observed"] * len(start_times)),
        parent=("member", [format_time(time) for time in start_times]),
        censored=("member", np.logical_or.reduceat(spells.is_censored, first_spells)),
    )
    floods.attrs |= encode_provenance(Provenance(StormMethod.OBSERVED, source=rain.attrs.get("product", "")))
    is_complete = ~np.logical_or.reduceat(spells.has_gap, first_spells)
    return assign_record_rates(floods, rain, flood_starts), is_complete


def _build_warnings(
    floods: xr.Dataset, model: FloodModel, fast_subbasins: list[str], is_complete: np.ndarray
) -> Iterator[StormGenWarning]:
    storm_count = len(is_complete)
    if model.conceptual:
        yield StormGenWarning(
            "The drainage network is conceptual: it was inferred from the polygons, without terrain data."
        )
    if fast_subbasins:
        names = ", ".join(fast_subbasins[:_MAX_LISTED_NAMES])
        if len(fast_subbasins) > _MAX_LISTED_NAMES:
            names += ", ..."
        rain_step_h = floods.attrs["rain_step_h"]
        assumption = "uniform rain within each step, and may be low"
        if model.has_bursts and can_resolve_bursts(rain_step_h, count_substeps(model, rain_step_h)):
            assumption = "typical bursts within each step"
        yield StormGenWarning(
            f"Some sub-basins ({names}) respond in less than the rain's {60 * rain_step_h:g}-minute step, so "
            f"their peak flows assume {assumption}."
        )
    if incomplete_count := np.count_nonzero(~is_complete):
        yield StormGenWarning(
            t"{incomplete_count:,} of {storm_count:,} storms have missing rain, and therefore no peak flow; "
            t"see {Parameter('fill_gaps_h')}."
        )
    if overtopping_count := count_overtopping_storms(floods):
        yield PondOvertoppingWarning(
            f"A pond is overtopped in {overtopping_count:,} of {storm_count:,} storms; "
            "its stage is reported as the top of its table."
        )
    for pond in model.ponds:
        freeboard_m = floods["pond_freeboard_m"].sel(pond=pond.name)
        if violation_count := int((freeboard_m < pond.min_freeboard_m).sum()):
            yield StormGenWarning(
                f"Pond {pond.name} has less than its required freeboard of {pond.min_freeboard_m:g} m in "
                f"{violation_count:,} of {storm_count:,} storms."
            )
    if reach_names := floods.attrs.get("exceeded_reaches"):
        yield StormGenWarning(
            f"The flow exceeds the storage-discharge table of {reach_names}, and is not attenuated above the "
            "last row; extend the table."
        )
