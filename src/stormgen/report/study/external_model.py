"""The section of a study's report on the storms for the user's own model, and on that model's results."""

from collections.abc import Iterator

import pandas as pd

from stormgen.report.study.elements import MAX_TABLE_ROWS, Element, Table
from stormgen.report.study.frequency import find_target_rows, format_period_column
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_percent, format_timestamp
from stormgen.study_results.step_results import SelectionResult

MAX_SELECTED_ROWS = MAX_TABLE_ROWS // 2


def build_external_model_section(results: StudyResults) -> Iterator[Element]:
    simulated = results.simulated_storms
    if simulated:
        yield (
            "scenarios/storms.nc holds the largest storms of simulated years that reach the "
            f"{simulated.min_return_period_years:g}-year depth, {simulated.storm_count:,} in all. They do "
            "not lengthen the record."
        )
    if not results.selection:
        return
    yield _describe_selection(results, results.selection)
    curve = results.tables.get("own-model/frequency")
    if curve is not None:
        yield _build_curve_table(results, curve)
    yield _build_selection_table(results)


def _describe_selection(results: StudyResults, selection: SelectionResult) -> str:
    total_count = len(results.tables["flood/peaks"])
    if selection.storm_count < total_count:
        sentences = [
            f"{selection.storm_count} reweighted storms reproduce the peak-flow distribution of all "
            f"{total_count:,} within {selection.curve_error:.1%}."
        ]
    else:
        sentences = ["There are so few storms that all are selected."]
    directories = [
        f"{step_name}/ ({export.grid})" if export.grid else f"{step_name}/"
        for step_name, export in results.exports.items()
    ]
    if directories:
        sentences.append(f"They are written as model input in {' and '.join(directories)}.")
    return " ".join(sentences)


def _build_curve_table(results: StudyResults, curve: pd.DataFrame) -> Table:
    units = results.units
    if "return_period_years" in curve:
        columns = format_period_column(curve)
        is_highlighted = find_target_rows(results, curve)
    else:
        columns = {"Fraction of storms exceeding": [format_percent(value) for value in curve.iloc[:, 0]]}
        is_highlighted = []
    for column in curve.filter(regex="^peak"):
        label = results.peak_labels.get(column, "without the project")
        columns[f"Peak {label}, {units.get_label('m3s')}"] = units.format_column(curve[column], "m3s")
    caption = "The frequency curve of the external model's peaks. No confidence limits were computed."
    return Table(caption, columns, "own-model/frequency.csv", is_highlighted)


def _build_selection_table(results: StudyResults) -> Table:
    units = results.units
    ranking_column = next(iter(results.peak_labels))
    storms = results.tables["selection/selected"].nlargest(MAX_SELECTED_ROWS, ranking_column)
    columns = {
        "Member": list(storms["member"]),
        "Start (UTC)": [format_timestamp(time) for time in storms["start"]],
        f"Rain, {units.get_label('mm')}": units.format_column(storms["rain_mm"], "mm"),
    }
    for column, label in results.peak_labels.items():
        columns[f"Peak {label}, {units.get_label('m3s')}"] = units.format_column(storms[column], "m3s")
    if storms["rate_per_year"].notna().all():
        columns["Annual rate"] = [f"{rate:.5f}" for rate in storms["rate_per_year"]]
    else:
        columns["Weight"] = [f"{weight:.5f}" for weight in storms["weight"]]
    return Table("The largest of the selected storms.", columns, "selection/selected.csv")
