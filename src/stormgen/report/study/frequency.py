"""The sections of a study's report on rainfall frequency and flood frequency."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stormgen.flood import FloodModel
from stormgen.plotting.study_curves import plot_flood_curves, plot_rainfall_curves
from stormgen.plurals import format_count
from stormgen.report.study.elements import MAX_TABLE_ROWS, Element, Image, Table
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import MISSING_VALUE, format_percent

MAX_POND_ROWS = 3 * MAX_TABLE_ROWS
_CONTRIBUTING_STORMS_HEADING = "Contributing storms"
_LARGEST_SHARE_HEADING = "Largest storm's share of the exceedance rate"


def build_rainfall_section(results: StudyResults) -> Iterator[Element]:
    table = results.tables.get("frequency/depths")
    if table is None:
        return
    atlas = results.tables.get("design/depths")
    caption = (
        "Depth-duration-frequency (DDF) curves for the basin. Shading shows the 90% confidence limits, which "
        "may extend beyond the axis."
    )
    if atlas is not None and atlas["upper_mm"].notna().any():
        caption += " Dotted lines are the depth table's confidence limits."
    yield Image.from_figure(plot_rainfall_curves(results), caption)
    for hours, curve in table.groupby("duration_h"):
        atlas_curve = None if atlas is None else atlas[atlas["duration_h"] == hours]
        yield _build_depth_table(results, curve, atlas_curve)


def build_flood_section(results: StudyResults) -> Iterator[Element]:
    curve = results.tables.get("flood/frequency")
    gauge_note = _describe_gauge(results)
    if curve is None:
        if gauge_note:
            yield Image.from_figure(
                plot_flood_curves(results), f"Gauged peak flow by return period.{gauge_note}"
            )
        return
    caption = (
        "Peak flow by return period. Storms are ranked by peak flow, not by rainfall depth. Shading shows "
        "the 90% confidence limits."
    )
    if "observed/frequency" in results.tables:
        caption += (
            " Squares are a check: continuous simulation of the basin's observed rain in the same model."
        )
    yield Image.from_figure(plot_flood_curves(results), caption + gauge_note)
    yield _build_peak_table(results, curve)
    warmer_curve = results.tables.get("flood-warmer/frequency")
    if warmer_curve is not None:
        yield _build_warming_table(results, curve, warmer_curve)
    ponds = results.tables.get("flood/pond_frequency")
    if ponds is not None and results.model:
        yield _build_pond_table(results, results.model, ponds)


def _describe_gauge(results: StudyResults) -> str:
    if results.gauge is None:
        return ""
    site = " ".join(filter(None, [results.gauge.site, results.gauge.site_name]))
    return (
        f" Black symbols and lines are from the stream gauge{f' {site}' if site else ''}, an independent "
        "check."
    )


def format_period_column(table: pd.DataFrame) -> dict[str, list[str]]:
    return {"Return period, years": [f"{years:g}" for years in table["return_period_years"]]}


def find_target_rows(results: StudyResults, table: pd.DataFrame) -> list[bool]:
    """Return True for each row of `table` that is for the target return period."""
    return list(np.isclose(table["return_period_years"], results.return_period_years))


def _build_warming_table(results: StudyResults, present: pd.DataFrame, warmer: pd.DataFrame) -> Table:
    units = results.units
    columns = format_period_column(present)
    for column, label in results.peak_labels.items():
        for climate, curve in (("present climate", present), (results.warming_label, warmer)):
            heading = f"Peak flow {label}, {climate}, {units.get_label('m3s')}"
            columns[heading] = units.format_column(curve[column], "m3s")
    caption = (
        f"Peak flows with {results.warming_label}: the same storms, multiplied by "
        f"{results.settings.warming_factor:.3f}, with unchanged rates and antecedent rain. All other tables "
        "and figures are for the present climate."
    )
    return Table(caption, columns, "flood-warmer/frequency.csv")


def _build_depth_table(results: StudyResults, curve: pd.DataFrame, atlas: pd.DataFrame | None) -> Table:
    units = results.units
    unit_label = units.get_label("mm")
    columns = format_period_column(curve)
    depth_heading = f"Depth, {unit_label} (90% confidence limits)"
    columns[depth_heading] = units.format_column_with_limits(curve, "depth_mm", "mm")
    if atlas is not None and not atlas.empty and results.design:
        columns[f"{results.design.table_name} at a point, {unit_label}"] = units.format_column(
            atlas["point_mm"], "mm"
        )
        areal_heading = f"{results.design.table_name} over the basin, {unit_label}"
        columns[areal_heading] = units.format_column_with_limits(atlas, "depth_mm", "mm")
    columns[_CONTRIBUTING_STORMS_HEADING] = [f"{count:,}" for count in curve["storms_behind"]]
    columns[_LARGEST_SHARE_HEADING] = [format_percent(fraction) for fraction in curve["top_storm_share"]]
    row = curve.iloc[0]
    caption = (
        f"{row['duration_h']}-hour rain, from {format_count(row['storms'], 'storm')} in {row['years']:.1f} "
        f"years "
        f"({results.season}). These are basin means: do not apply an areal reduction factor."
    )
    return Table(caption, columns, "frequency/depths.csv", find_target_rows(results, curve))


def _build_peak_table(results: StudyResults, curve: pd.DataFrame) -> Table:
    units = results.units
    columns = format_period_column(curve)
    columns["AEP"] = [f"{100 / years:.3g}%" for years in curve["return_period_years"]]
    for column, label in results.peak_labels.items():
        heading = f"Peak {label}, {units.get_label('m3s')} (90% confidence limits)"
        columns[heading] = units.format_column_with_limits(curve, column, "m3s")
    if results.has_alternatives and results.main_storm_set:
        for name, step_name in zip(
            results.alternatives, results.main_storm_set.flood_step_names, strict=True
        ):
            peaks_m3s = results.tables[f"{step_name}/frequency"]["peak_m3s"]
            columns[f"{name}, {units.get_label('m3s')}"] = units.format_column(peaks_m3s, "m3s")
    elif len(results.peak_labels) > 1:
        changes = curve["peak_m3s"] / curve["peak_without_m3s"] - 1
        columns["Change"] = [format_percent(change, "+") for change in changes]
    columns[_CONTRIBUTING_STORMS_HEADING] = [f"{count:,}" for count in curve["parents"]]
    columns[_LARGEST_SHARE_HEADING] = [format_percent(fraction) for fraction in curve["top_parent_share"]]
    caption = (
        f"Annual maximum peak flows ({curve['season'].iloc[0]}), by annual exceedance probability (AEP). "
        "Each observed storm counts as one contributing storm, however many positions it is transposed to."
    )
    if curve["peak_m3s"].isna().any():
        caption += " A dash marks a return period that the storms do not resolve."
    return Table(caption, columns, "flood/frequency.csv", find_target_rows(results, curve))


def _build_pond_table(results: StudyResults, model: FloodModel, table: pd.DataFrame) -> Table:
    units = results.units
    ponds = table[find_target_rows(results, table)]
    ponds = ponds.sort_values("spill_chance", ascending=False, kind="stable").head(MAX_POND_ROWS)
    capacities_m3 = ponds["pond"].map({pond.name: pond.storage_m3[-1] for pond in model.ponds})
    columns = {
        "Pond": list(ponds["pond"]),
        f"Capacity, {units.get_label('m3')}": units.format_column(capacities_m3, "m3"),
        f"Peak storage, {units.get_label('m3')}": units.format_column(ponds["storage_m3"], "m3"),
        f"Peak stage, {units.get_label('m')}": units.format_column(ponds["stage_m"], "m"),
        "Annual exceedance probability (AEP) of overtopping": [
            f"{probability:.2%}" for probability in ponds["spill_chance"]
        ],
    }
    nonempty_columns = {heading: cells for heading, cells in columns.items() if set(cells) != {MISSING_VALUE}}
    caption = f"Each pond at its own {results.flood_period_label} level, in descending order of AEP."
    return Table(caption, nonempty_columns, "flood/pond_frequency.csv")
