"""The parts of a study's report that compare its alternatives across its storm sets."""

import math
from collections.abc import Iterator

import pandas as pd
import xarray as xr

from stormgen.plotting.study_sets import (
    MAX_POND_PANELS,
    WITHOUT_PROJECT_LABEL,
    plot_peak_spread,
    plot_pond_levels,
    plot_set_hydrographs,
)
from stormgen.plurals import format_count
from stormgen.report.study.elements import MAX_TABLE_ROWS, Cell, Element, Image, Table
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import MISSING_VALUE, format_number, format_percent
from stormgen.study_results.storm_sets import StormSetSummary
from stormgen.study_results.verdicts import CRITERIA, has_failed

MAX_DETAIL_ROWS = 4 * MAX_TABLE_ROWS
_FAILURE_LABELS = {
    "overtopping": "overtops",
    "low_freeboard": "low freeboard",
    "excess_outflow": "above allowable",
}


def build_comparison_table(results: StudyResults) -> Table:
    """Tabulate the peak flow and the failed criteria, with a row per alternative and a column per set."""
    names = [WITHOUT_PROJECT_LABEL] * results.has_project + list(results.alternatives)
    columns: dict[str | Cell, list[str | Cell]] = {"Alternative": list(names)}
    for summary in results.storm_sets.values():
        cells: list[str | Cell] = [
            _build_peak_cell(results, summary, row) for _, row in summary.alternatives.iterrows()
        ]
        if results.has_project:
            cells.insert(0, Cell(_format_flow(results, summary.alternatives["peak_without_m3s"][0])))
        columns[Cell(summary.name, _describe_set(results, summary))] = cells
    caption = (
        f"Peak flow at the outlet, in {results.units.get_label('m3s')}, with any criterion that is not met."
    )
    if any(summary.is_ensemble for summary in results.event_sets):
        caption += " An ensemble has its median and, in brackets, its 10th to 90th percentiles."
    if any(summary.has_rates for summary in results.storm_sets.values()):
        caption += " A return level has its 90% confidence limits in brackets."
    if results.event_sets:
        caption += " Floods of single storms and of ensembles have no return period."
    return Table(caption, columns, "comparison.csv")


def build_spread_figure(results: StudyResults) -> Iterator[Element]:
    if any(summary.is_ensemble for summary in results.event_sets):
        caption = (
            "The spread of peak flows across rainfall patterns. Each dot is one storm of an ensemble, each "
            "bar an ensemble's median, and each diamond a single storm or the largest flood of a record."
        )
        yield Image.from_figure(plot_peak_spread(results), caption)


def describe_spread(results: StudyResults) -> Iterator[str]:
    """Yield the range of peaks in each ensemble, and the storage that each set requires."""
    units = results.units
    ranges = []
    for summary in results.event_sets:
        if summary.is_ensemble:
            peaks = results.tables[f"{summary.flood_step_names[0]}/peaks"]
            peaks_m3s = peaks.get("peak_without_m3s", peaks["peak_m3s"])
            interval = units.format_interval(peaks_m3s.min(), peaks_m3s.max(), "m3s")
            ranges.append(f"{interval}\xa0{units.get_label('m3s')} in “{summary.name}”")
    if ranges:
        condition = "Without the project, peaks" if results.has_project else "Peaks"
        yield f"{condition} range from {'; from '.join(ranges)}."
    volumes = [
        f"{units.format_quantity(row['orifice_m3'], 'm3')} for “{summary.name}”"
        for label, summary in results.storm_sets.items()
        if label != results.main_set_label and (row := results.get_storage_row(label)) is not None
    ]
    if volumes and results.allowable_outflow_m3s is not None:
        yield (
            "Limiting every storm of a set to "
            f"{units.format_quantity(results.allowable_outflow_m3s, 'm3s')} with one pond at the outlet and "
            f"a bottom orifice requires {'; '.join(volumes)}. No confidence limits were computed for "
            "storage, and an ensemble's is that of its most severe storm."
        )


def build_routing_elements(results: StudyResults) -> Iterator[Element]:
    """Yield the hydrographs, pond levels and junction flows of the sets that have no return periods."""
    if not results.event_sets:
        return
    caption = "Hydrographs at the outlet."
    if any(summary.is_ensemble for summary in results.event_sets):
        condition = " without the project" if results.has_project else ""
        caption += (
            f" For an ensemble, the lines are for the storm with the median peak, and the bands show all its "
            f"storms{condition}, hour by hour."
        )
    if any(summary.period and summary.storm_count > 1 for summary in results.event_sets):
        caption += " For a record, they are for its largest flood."
    yield Image.from_figure(plot_set_hydrographs(results), caption)
    if figure := plot_pond_levels(results):
        caption = "Stage hydrographs, for the storm of each set with the largest peak without the project."
        ponds = [pond for model in results.alternatives.values() for pond in model.ponds]
        if any(pond.stage_m is None for pond in ponds):
            caption += " Storage is shown for a pond that has no stages."
        if len(ponds) > MAX_POND_PANELS:
            caption += f" These are the first {MAX_POND_PANELS} of {len(ponds)} ponds."
        yield Image.from_figure(figure, caption)
        yield _build_pond_table(results)
    yield from _build_junction_table(results)


def _format_flow(results: StudyResults, flow_m3s: float) -> str:
    return format_number(results.units.convert(flow_m3s, "m3s"))


def _describe_set(results: StudyResults, summary: StormSetSummary) -> tuple[str, str]:
    """Return a heading's notes: its origin, any depth that all storms share, and the statistic."""
    min_mm, max_mm = summary.depth_range_mm
    depth = f", {results.units.format_quantity(max_mm, 'mm')}" if min_mm > 0.98 * max_mm else ""
    return summary.origin_label + depth, _describe_statistic(results, summary)


def _describe_statistic(results: StudyResults, summary: StormSetSummary) -> str:
    if summary.has_rates:
        return f"{results.flood_period_label} return level"
    if summary.is_ensemble:
        return f"median of {summary.storm_count:,}"
    return (
        f"largest of {format_count(summary.storm_count, 'flood')}" if summary.storm_count > 1 else "one storm"
    )


def _build_peak_cell(results: StudyResults, summary: StormSetSummary, row: pd.Series) -> Cell:
    text = "not resolved" if pd.isna(row["peak_m3s"]) else _format_flow(results, row["peak_m3s"])
    notes = []
    if pd.notna(row["upper_m3s"]):
        notes.append(f"({results.units.format_interval(row['lower_m3s'], row['upper_m3s'], 'm3s')})")
    failed_criteria = [
        name for name in CRITERIA if has_failed(summary, row, name, results.return_period_years)
    ]
    for name in failed_criteria:
        if name == "low_freeboard" and row["low_freeboard_count"] == row["overtopping_count"]:
            continue
        note = _FAILURE_LABELS[name]
        if summary.has_rates:
            note += f", AEP {100 * row[f'{name}_aep']:.2g}%"
        elif summary.is_ensemble:
            note += f" in {row[f'{name}_count']:,}"
        notes.append(note)
    return Cell(text, tuple(notes), is_flagged=bool(failed_criteria))


def _build_pond_table(results: StudyResults) -> Table:
    units = results.units
    ponds = pd.concat(
        [
            summary.ponds.assign(storm_set=summary.name, storm_count=summary.storm_count)
            for summary in results.event_sets
        ],
        ignore_index=True,
    )
    order = ponds["alternative"].map({name: index for index, name in enumerate(results.alternatives)})
    row_count = len(ponds)
    ponds = ponds.assign(order=order).sort_values(["order", "pond"], kind="stable").head(MAX_DETAIL_ROWS)
    is_repeated = ponds.duplicated(["alternative", "pond"])
    names = ponds["alternative"] + ": " + ponds["pond"] if results.has_alternatives else ponds["pond"]
    columns = {
        "Pond": list(names.mask(is_repeated, "")),
        "Storm set": list(ponds["storm_set"]),
        "Storage used": [format_percent(fraction) for fraction in ponds["storage_m3"] / ponds["capacity_m3"]],
        f"Peak stage, {units.get_label('m')}": [_format_level(results, value) for value in ponds["stage_m"]],
        f"Freeboard, {units.get_label('m')}": [
            _format_level(results, value) for value in ponds["freeboard_m"]
        ],
        "Drawdown time, h": [format_number(hours) for hours in ponds["drawdown_h"]],
        "Storms that overtop": [
            f"{row.overtopping_count:,} of {row.storm_count:,}" for row in ponds.itertuples()
        ],
    }
    caption = (
        "Each pond's extremes over the storms of a set. Storage is a fraction of that below the embankment "
        "crest. Drawdown time runs from the peak stage until 95% of the flood storage has drained."
    )
    if row_count > len(ponds):
        caption += f" These are the first {len(ponds)} of {row_count:,} rows."
    nonempty_columns = {heading: cells for heading, cells in columns.items() if set(cells) != {MISSING_VALUE}}
    return Table(caption, nonempty_columns, label_column_count=2)


def _format_level(results: StudyResults, level_m: float) -> str:
    """A stage is an elevation, so it needs decimal places rather than significant figures."""
    return f"{results.units.convert(level_m, 'm'):,.2f}" if math.isfinite(level_m) else MISSING_VALUE


def _build_junction_table(results: StudyResults) -> Iterator[Table]:
    columns: dict[str | Cell, list[str]] = {}
    for summary in results.event_sets:
        peaks_by_row: dict[tuple[str, str], float] = {}
        for name, step_name in zip(results.alternatives, summary.flood_step_names, strict=True):
            with xr.open_dataset(results.directory / step_name / "floods.nc") as floods:
                if not floods.sizes.get("junction"):
                    return
                variables = {WITHOUT_PROJECT_LABEL: "junction_peak_without_m3s", name: "junction_peak_m3s"}
                for label, variable in variables.items():
                    if variable in floods:
                        peaks_m3s = floods[variable].max("member").to_series()
                        peaks_by_row |= {(str(junction), label): peak for junction, peak in peaks_m3s.items()}
        rows = sorted(peaks_by_row, key=lambda row: row[0])[:MAX_DETAIL_ROWS]
        columns["Junction"] = [junction for junction, _ in rows]
        columns["Alternative"] = [label for _, label in rows]
        columns[Cell(summary.name, (summary.origin_label,))] = [
            _format_flow(results, peaks_by_row[row]) for row in rows
        ]
    caption = (
        "The largest peak flow at each junction over the storms of a set, in "
        f"{results.units.get_label('m3s')}."
    )
    yield Table(caption, columns, label_column_count=2)
