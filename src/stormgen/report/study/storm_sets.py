"""The section of a study's report on its storm sets: provenance, patterns and depths at shorter durations."""

from collections.abc import Iterator
from typing import Any

from stormgen.plotting.study_sets import plot_example_storms
from stormgen.plurals import format_count
from stormgen.report.study.elements import Cell, Element, Image, Table
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import MISSING_VALUE, format_number
from stormgen.study_results.storm_sets import RARITY_FACTOR, StormSetSummary

_MAX_QUOTED_YEARS = 100_000


def build_storm_set_section(results: StudyResults) -> Iterator[Element]:
    if not results.storm_sets:
        return
    storm_sets = list(results.storm_sets.values())
    units = results.units
    columns = {
        "Storm set": [summary.name for summary in storm_sets],
        "Provenance": [_describe_set(summary) for summary in storm_sets],
        "Storms": [f"{summary.storm_count:,}" for summary in storm_sets],
        f"Basin depth, {units.get_label('mm')}": [
            _format_range([units.convert(depth_mm, "mm") for depth_mm in summary.depth_range_mm])
            for summary in storm_sets
        ],
        "Time step, min": [f"{summary.step_minutes:g}" for summary in storm_sets],
    }
    yield Table("The provenance of each storm set.", columns, label_column_count=2)
    if results.event_sets:
        caption = "Storm totals with the basin drawn on them, and hyetographs of the basin mean. North is up."
        if all(summary.origin == "design" for summary in results.event_sets):
            caption = "Hyetographs of the basin mean."
        if any(summary.origin == "design" for summary in results.event_sets):
            caption += " A design storm is uniform over the basin."
        if any(summary.is_ensemble for summary in results.event_sets):
            caption += " An ensemble is shown by the storms with its median and its largest peak flow."
        yield Image.from_figure(plot_example_storms(results), caption)
    checked_sets = [summary for summary in storm_sets if not summary.durations.empty]
    if checked_sets:
        yield _build_duration_table(results, checked_sets)


def _describe_set(summary: StormSetSummary) -> str:
    text = summary.describe_provenance()
    sentences = [text[0].upper() + text[1:]]
    if summary.period:
        sentences.append(f"The record runs from {summary.period}")
    if summary.origin == "transposed" or summary.has_rates:
        sentences.append(f"Based on {format_count(summary.parent_count, 'observed storm')}")
    if summary.scale_factor_range != [1, 1]:
        sentences.append(f"Scale factor {_format_range(summary.scale_factor_range)}")
    return ". ".join(sentences) + "."


def _format_range(limits: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(format_number, limits)))


def _build_duration_table(results: StudyResults, storm_sets: list[StormSetSummary]) -> Table:
    assert results.design is not None
    durations_h = sorted({hours for summary in storm_sets for hours in summary.durations["duration_h"]})
    columns: dict[str | Cell, list[str | Cell]] = {"Storm set": [], "Statistic": []}
    for summary in storm_sets:
        rows = {row.duration_h: row for row in summary.durations.itertuples()}
        prefixes = {"median": "median", "max": "largest"} if summary.is_ensemble else {"max": ""}
        for index, (prefix, label) in enumerate(prefixes.items()):
            columns["Storm set"].append("" if index else summary.name)
            columns["Statistic"].append(label)
            for hours in durations_h:
                cell = (
                    _build_depth_cell(results, summary, rows[hours], prefix)
                    if hours in rows
                    else MISSING_VALUE
                )
                columns.setdefault(f"{hours:g} h", []).append(cell)
    if not any(columns["Statistic"]):
        del columns["Statistic"]
    limit_years = RARITY_FACTOR * results.return_period_years
    caption = (
        f"The wettest basin-mean depth of each duration, in {results.units.get_label('mm')}, and its return "
        f"period in {results.design.table_name}"
    )
    caption += "." if results.design.reduction == "none" else ", allowing for areal reduction."
    caption += " Depths are for whole time steps, which understates the shortest durations."
    caption += (
        f" Shaded depths are rarer than {limit_years:,g} years. An asterisk marks extrapolation beyond the "
        "table."
    )
    return Table(caption, columns, label_column_count=2 if "Statistic" in columns else 1)


def _build_depth_cell(results: StudyResults, summary: StormSetSummary, row: Any, prefix: str) -> Cell:
    years = getattr(row, f"{prefix}_years")
    table_range = getattr(row, f"{prefix}_range")
    text = f"{float(f'{min(years, _MAX_QUOTED_YEARS):.2g}'):,g} yr"
    if table_range == "below":
        text = f"< {text}"
    elif table_range == "above":
        text = f"> {text}*" if years > _MAX_QUOTED_YEARS else f"{text}*"
    is_rare = years > RARITY_FACTOR * results.return_period_years
    notes = [text]
    if is_rare and prefix == "max" and summary.is_ensemble:
        notes.append(f"{row.rare_count:,} of {row.storm_count:,} rarer")
    depth = format_number(results.units.convert(getattr(row, f"{prefix}_depth_mm"), "mm"))
    return Cell(depth, tuple(notes), is_rare)
