"""The section of a study's report on its flood model: sub-basins, ponds and calibration."""

from collections.abc import Iterator

from stormgen.flood import FloodModel, Pond, SubBasin
from stormgen.flood.bursts import FADE_RESPONSE_STEPS, can_resolve_bursts
from stormgen.flood.network import count_substeps
from stormgen.plurals import format_count
from stormgen.report.study.elements import MAX_TABLE_ROWS, Element, Table
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import (
    MISSING_VALUE,
    ReportUnits,
    format_date,
    format_number,
    format_percent,
)

MAX_POND_ROWS = 3 * MAX_TABLE_ROWS
_SPLIT_LABELS = {"fit": "calibration", "test": "validation"}


def build_model_section(results: StudyResults) -> Iterator[Element]:
    model = results.model
    if model is None or not results.storm_sets:
        return
    step_names = [name for summary in results.storm_sets.values() for name in summary.flood_step_names]
    continuity_error = max(
        results.tables[f"{name}/peaks"]["balance_error"].abs().max() for name in step_names
    )
    error_text = "under 0.001%" if continuity_error < 1e-5 else f"{continuity_error:.3%}"
    source = "read from a HEC-HMS basin file and " if model.hms_numerics else ""
    yield (
        f"The flood model is {source}run by StormGen. It has "
        f"{format_count(len(model.subbasins), 'sub-basin')} over "
        f"{results.units.format_quantity(model.areas_km2.sum(), 'km2')}. Its largest continuity error in "
        f"any storm is {error_text}."
    )
    max_response_h = FADE_RESPONSE_STEPS[1]
    has_bursts = model.has_bursts and can_resolve_bursts(1, count_substeps(model, 1))
    if has_bursts and any(subbasin.response_h < max_response_h for subbasin in model.subbasins):
        yield (
            f"A sub-basin that responds in under {max_response_h:g} hours receives typical bursts "
            "within each hour of observed or generated rain."
        )
    yield _build_subbasin_table(model, results.units, f"{step_names[0]}/model.toml")
    if any(alternative.ponds for alternative in results.alternatives.values()):
        yield _build_pond_table(results)
    if model.calibration:
        yield _build_calibration_table(model, results.units)


def describe_calibration(results: StudyResults) -> Iterator[str]:
    """Yield the model's errors on the gauged floods, beginning with the largest."""
    scores = results.model.calibration if results.model else ()
    if not scores:
        return
    units = results.units
    largest = max(scores, key=lambda score: score.gauged_peak_m3s)
    text = (
        "The model was calibrated to gauged flow. For the largest gauged flood, a "
        f"{_SPLIT_LABELS[largest.split]} flood from {format_date(largest.start)}, it gave "
        f"{units.format_quantity(largest.fitted_peak_m3s, 'm3s')} against a gauged "
        f"{units.format_quantity(largest.gauged_peak_m3s, 'm3s')} "
        f"({format_percent(largest.fitted_peak_m3s / largest.gauged_peak_m3s - 1, '+')})."
    )
    if test_scores := [score for score in scores if score.split == "test"]:
        errors = [score.fitted_peak_m3s / score.gauged_peak_m3s - 1 for score in test_scores]
        efficiencies = [score.nse for score in test_scores]
        error_range = " to ".join(
            dict.fromkeys(format_percent(error, "+") for error in (min(errors), max(errors)))
        )
        nse_range = " to ".join(dict.fromkeys(f"{nse:.2f}" for nse in (min(efficiencies), max(efficiencies))))
        text += (
            f" On {format_count(len(test_scores), 'validation flood')}, the peak error is {error_range} and "
            f"the Nash-Sutcliffe efficiency {nse_range}."
        )
    yield text


def _build_calibration_table(model: FloodModel, units: ReportUnits) -> Table:
    largest = sorted(model.calibration, key=lambda score: -score.gauged_peak_m3s)[: 2 * MAX_TABLE_ROWS]
    scores = sorted(largest, key=lambda score: score.start)
    unit_label = units.get_label("m3s")
    columns = {
        "Flood, by start (UTC)": [format_date(score.start) for score in scores],
        "Use": [_SPLIT_LABELS[score.split] for score in scores],
        f"Gauged peak, {unit_label}": [
            format_number(units.convert(score.gauged_peak_m3s, "m3s")) for score in scores
        ],
        f"Simulated peak, {unit_label}": [
            format_number(units.convert(score.fitted_peak_m3s, "m3s")) for score in scores
        ],
        "Peak error": [
            format_percent(score.fitted_peak_m3s / score.gauged_peak_m3s - 1, "+") for score in scores
        ],
        "Nash-Sutcliffe efficiency": [f"{score.nse:.2f}" for score in scores],
    }
    caption = "The largest gauged floods. Validation floods were not used to fit the model."
    return Table(caption, columns, label_column_count=2)


def _build_pond_table(results: StudyResults) -> Table:
    units = results.units
    all_ponds = [(name, pond) for name, model in results.alternatives.items() for pond in model.ponds]
    ponds = all_ponds[:MAX_POND_ROWS]
    columns = {
        "Pond": [f"{name}: {pond.name}" if results.has_alternatives else pond.name for name, pond in ponds],
        "Location": [_describe_location(pond, units) for _, pond in ponds],
        "Outlets": [_describe_outlets(pond, units) for _, pond in ponds],
        "Volume": [units.format_quantity(pond.storage_m3[-1], "m3") for _, pond in ponds],
        "Required freeboard": [
            units.format_quantity(pond.min_freeboard_m, "m") if pond.min_freeboard_m else MISSING_VALUE
            for _, pond in ponds
        ],
    }
    if set(columns["Required freeboard"]) == {MISSING_VALUE}:
        del columns["Required freeboard"]
    caption = "The ponds, with their volumes below the embankment crest."
    if len(all_ponds) > len(ponds):
        caption += f" These are the first {len(ponds)} of {len(all_ponds)}."
    return Table(caption, columns, label_column_count=3)


def _describe_location(pond: Pond, units: ReportUnits) -> str:
    parts = [pond.at or "outlet"]
    if pond.existing:
        parts.append("existing")
    if pond.local:
        parts.append("local runoff only")
    if pond.bypass_m3s:
        parts.append(f"off-line above {units.format_quantity(pond.bypass_m3s, 'm3s')}")
    return ", ".join(parts)


def _describe_outlets(pond: Pond, units: ReportUnits) -> str:
    capacity = f"{units.format_quantity(pond.rating[1][-1], 'm3s')} in all at the embankment crest"
    descriptions = [outlet.kind if units.is_us_customary else outlet.describe() for outlet in pond.outlets]
    return "; ".join([*descriptions, capacity])


def _build_subbasin_table(model: FloodModel, units: ReportUnits, source_file: str) -> Table:
    subbasins = sorted(model.subbasins, key=lambda subbasin: -subbasin.area_km2)[:MAX_TABLE_ROWS]
    columns = {
        "Sub-basin": [subbasin.name for subbasin in subbasins],
        f"Area, {units.get_label('km2')}": [
            format_number(units.convert(subbasin.area_km2, "km2")) for subbasin in subbasins
        ],
        "Loss method": [_describe_loss(subbasin, units) for subbasin in subbasins],
        "Impervious": [format_percent(subbasin.impervious) for subbasin in subbasins],
        "Time of concentration, h": [format_number(subbasin.tc_h) for subbasin in subbasins],
        "Unit hydrograph": [_describe_transform(subbasin) for subbasin in subbasins],
    }
    is_truncated = len(model.subbasins) > MAX_TABLE_ROWS
    caption = f"Runoff parameters of the {'largest sub-basins' if is_truncated else 'flood model'}."
    return Table(caption, columns, source_file)


def _describe_loss(subbasin: SubBasin, units: ReportUnits) -> str:
    match subbasin.loss:
        case "curve-number":
            return f"curve number {subbasin.curve_number:.3g}"
        case "initial-constant" | "deficit-constant":
            initial_loss = units.format_quantity(subbasin.initial_mm, "mm")
            return f"{subbasin.loss}: {initial_loss}, {units.format_quantity(subbasin.constant_mm_h, 'mm_h')}"
    return subbasin.loss


def _describe_transform(subbasin: SubBasin) -> str:
    if subbasin.transform == "clark":
        return f"Clark, storage {format_number(subbasin.storage_h)} h"
    if subbasin.transform == "snyder":
        return f"Snyder, lag {format_number(subbasin.lag_h)} h, peaking {subbasin.peaking_coefficient:.2g}"
    return f"NRCS {subbasin.peak_rate_factor:g}"
