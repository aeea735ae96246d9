"""The first section of a study's report: the headline values, their interpretation, and their limitations."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stormgen.plurals import format_count
from stormgen.report.study.alternatives import build_comparison_table, build_spread_figure, describe_spread
from stormgen.report.study.elements import BulletList, Card, CardGrid, Element, VerdictList
from stormgen.report.study.flood_model import describe_calibration
from stormgen.report.study.limitations import describe_limitations, remove_instructions
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_percent

MAX_NAMED_PONDS = 3


def build_summary_section(results: StudyResults) -> Iterator[Element]:
    if results.verdicts:
        yield VerdictList(results.verdicts)
    if results.verdicts or results.event_sets:
        yield build_comparison_table(results)
    cards = [*_build_frequency_cards(results), *_build_event_cards(results)]
    if cards:
        yield CardGrid(cards)
    yield from build_spread_figure(results)
    sentences = [
        *filter(None, [results.explain_missing_return_periods()]),
        *describe_calibration(results),
        *describe_spread(results),
        *_describe_project_effect(results),
        *_describe_ponds(results),
        *_describe_storage(results),
        *_describe_atlas_comparison(results),
        *_describe_gauge_comparison(results),
    ]
    if sentences:
        yield BulletList(sentences)
    if limitations := list(describe_limitations(results)):
        yield BulletList(limitations, "Limitations")
    if results.cautions:
        yield BulletList([remove_instructions(message) for message in results.cautions], "Warnings")


def _build_frequency_cards(results: StudyResults) -> Iterator[Card]:
    for row in results.build_labelled_answer().itertuples():
        if pd.isna(row.value):
            yield Card(row.label, "Not resolved", "", "The storms do not reach this return period.")
            continue
        if row.unit == "m3":
            note = f"to limit the peak to {_format_allowable_outflow(results)}"
        else:
            note = f"90% confidence limits: {results.units.format_interval(row.lower, row.upper, row.unit)}"
        origin = (
            results.main_storm_set.origin_label
            if pd.notna(row.storm_set) and results.main_storm_set
            else row.provenance
        )
        yield _build_card(results, row.label, row.value, row.unit, f"{note}; {origin}")


def _build_event_cards(results: StudyResults) -> Iterator[Card]:
    if (event := results.max_observed_depth) and not results.has_rainfall_curve:
        yield _build_card(results, event.label, event.value, event.unit, f"observed, {event.note}")
    if results.design and not results.storm_sets:
        yield _build_card(
            results,
            f"{results.storm_hours}-hour design depth",
            results.design.depth_mm,
            "mm",
            "over the basin",
        )
    storage = results.tables.get("storage/storage")
    if storage is not None and not results.has_flood_curve:
        note = f"to limit every storm's peak to {_format_allowable_outflow(results)}"
        yield _build_card(results, "Storage needed", storage["orifice_m3"].iloc[0], "m3", note)


def _build_card(results: StudyResults, label: str, value: float, unit: str, note: str) -> Card:
    number, unit_label = results.units.format_number_and_label(value, unit)
    return Card(label, number, unit_label, note)


def _format_allowable_outflow(results: StudyResults) -> str:
    return results.units.format_quantity(results.tables["storage/storage"]["outflow_m3s"].iloc[0], "m3s")


def _format_peaks(results: StudyResults, row: pd.Series) -> str:
    """Return text such as "900 m³/s without the project and 700 m³/s with the project"."""
    return " and ".join(
        f"{results.units.format_quantity(row[column], 'm3s')} {label}"
        for column, label in results.peak_labels.items()
        if column in row
    )


def _describe_project_effect(results: StudyResults) -> Iterator[str]:
    row = results.get_target_row("flood/frequency")
    if row is not None and row.get("peak_without_m3s", 0) > 0 and row["peak_m3s"] >= 0:
        change = row["peak_m3s"] / row["peak_without_m3s"] - 1
        peak_name = f"the {results.flood_period_label} peak"
        if abs(change) < 0.005:
            effect = f"does not change {peak_name}"
        else:
            effect = f"{'lowers' if change < 0 else 'raises'} {peak_name} by {abs(change):.0%}"
        yield f"The project {effect}. Both curves come from the same storms."
    external_row = results.get_target_row("own-model/frequency")
    if external_row is not None:
        yield f"The external model, run on the selected storms, gives {_format_peaks(results, external_row)}."


def _describe_ponds(results: StudyResults) -> Iterator[str]:
    table = results.tables.get("flood/pond_frequency")
    if table is None:
        return
    ponds = table[np.isclose(table["return_period_years"], results.return_period_years)]
    if len(ponds) > MAX_NAMED_PONDS:
        overtopped = ponds[ponds["spill_chance"] > 1 / results.return_period_years]
        event = f"the {results.flood_period_label} event"
        count = f"{len(overtopped)} of the {len(ponds)} ponds"
        if ponds["storage_m3"].isna().any():
            yield f"The storms do not resolve {event} in every pond; {count} overtop in more frequent events."
        else:
            yield f"{count} overtop in {event}."
        ponds = overtopped.sort_values("spill_chance", ascending=False).head(MAX_NAMED_PONDS)
    for pond in ponds.itertuples():
        yield from _describe_pond(results, pond, table)


def _describe_pond(results: StudyResults, pond: Any, table: pd.DataFrame) -> Iterator[str]:
    """Describe one row of the pond frequency `table`, at the target return period."""
    if pond.spill_chance * table["return_period_years"].max() > 1:
        recurrence_years = float(f"{1 / pond.spill_chance:.2g}")
        frequency = (
            f"about once in {recurrence_years:,g} years (annual exceedance probability "
            f"{100 * pond.spill_chance:.2g}%)"
        )
    else:
        # Ten years without overtopping are no evidence for 500, so only resolved return periods are quoted.
        resolved_years = table.dropna(subset="storage_m3").groupby("pond")["return_period_years"].max()
        frequency = f"less than once in {resolved_years.get(pond.pond, results.return_period_years):,g} years"
    event = f"the {results.flood_period_label} event"
    if pond.spill_chance > 1 / results.return_period_years:
        yield f"The pond “{pond.pond}” does not contain {event}: it overtops {frequency}."
    elif not pd.isna(pond.storage_m3):
        storage = results.units.format_quantity(pond.storage_m3, "m3")
        yield (
            f"At the best estimate, the pond “{pond.pond}” contains {event}, with a peak storage of "
            f"{storage}. It overtops {frequency}."
        )


def _describe_storage(results: StudyResults) -> Iterator[str]:
    table = results.tables.get("storage/storage")
    if table is None:
        return
    row = table.iloc[0]
    outflow = _format_allowable_outflow(results)
    if not row["orifice_m3"]:
        yield f"No storage is needed to limit the outflow to {outflow}."
        return
    units = results.units
    replacement = ", in place of the project" if len(results.peak_labels) > 1 else ""
    yield (
        f"Limiting the outflow to {outflow} requires {units.format_quantity(row['orifice_m3'], 'm3')} in one "
        f"pond at the outlet with a bottom orifice{replacement}. The minimum for any outlet structure is "
        f"{units.format_quantity(row['least_m3'], 'm3')}. No confidence limits were computed for storage, "
        "which is at least as uncertain as the peak flows."
    )


def _describe_atlas_comparison(results: StudyResults) -> Iterator[str]:
    atlas = results.get_target_row("design/depths")
    if atlas is None or results.design is None:
        return
    units = results.units
    record = results.get_target_row("frequency/depths")
    maximum = results.max_observed_depth
    text = (
        f"{results.design.table_name} gives a {results.return_period_years:g}-year, "
        f"{results.storm_hours}-hour depth of {units.format_quantity(atlas['point_mm'], 'mm')} at a point, "
        f"and {units.format_quantity(atlas['depth_mm'], 'mm')} over the basin."
    )
    if results.design.is_depth_specified:
        text += (
            f" The study uses a specified depth of {units.format_quantity(results.design.depth_mm, 'mm')} "
            "over the basin."
        )
    if record is not None and record["depth_mm"] > 0:
        difference = format_percent(record["depth_mm"] / atlas["depth_mm"] - 1, "+")
        is_within_limits = record["lower_mm"] <= atlas["depth_mm"] <= record["upper_mm"]
        text += (
            f" The record's depth differs from that by {difference}, and its confidence limits "
            f"{'include' if is_within_limits else 'do not include'} it."
        )
        if results.is_seasonal:
            text += " The table is for the whole year, and the record's depth is seasonal."
    elif maximum and atlas["depth_mm"] > 0:
        ratio = maximum.value / atlas["depth_mm"]
        duration = format_count(results.storm_hours, "hour")
        text += f" The wettest {duration} ({maximum.note}) had {ratio:.2f} times that."
    yield text


def _describe_gauge_comparison(results: StudyResults) -> Iterator[str]:
    units = results.units
    peaks = results.tables.get("gauge/annual_peaks")
    if peaks is not None:
        largest = peaks.loc[peaks["peak_m3s"].idxmax()]
        yield (
            f"The largest of {len(peaks):,} gauged annual peaks is "
            f"{units.format_quantity(largest['peak_m3s'], 'm3s')}, in water year {largest['water_year']}."
        )
    gauged = results.get_target_row("gauge/peakfq")
    if gauged is None:
        return
    text = (
        f"PeakFQ gives a {results.return_period_years:g}-year flood of "
        f"{units.format_quantity(gauged['peak_m3s'], 'm3s')} at the gauge"
    )
    if pd.notna(gauged["upper_m3s"]):
        text += (
            ", with confidence limits of "
            f"{units.format_interval(gauged['lower_m3s'], gauged['upper_m3s'], 'm3s')}"
        )
    row = results.get_target_row("flood/frequency")
    column, label = next(iter(results.peak_labels.items()))
    if row is not None and row[column] > 0:
        text += (
            f". The simulated peak {label} differs from it by "
            f"{format_percent(row[column] / gauged['peak_m3s'] - 1, '+')}"
        )
    yield f"{text}."
