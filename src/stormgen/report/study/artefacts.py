"""The part of a study's report that lists the radar artefacts that were treated as missing."""

from collections.abc import Iterator

import pandas as pd

from stormgen.plurals import format_count
from stormgen.report.study.elements import MAX_TABLE_ROWS, Element, Image, Table
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_timestamp


def describe_artefacts(results: StudyResults) -> str:
    """Return the sentences that state the outcome of screening."""
    restore = results.settings.restore
    if "all" in map(str.lower, restore):
        return "The rain was not screened for radar artefacts."
    artefact_count = sum(map(len, _get_tables(results).values()))
    text = "Screening found no radar artefacts: no spikes, rings, spokes or recurring clutter."
    if artefact_count:
        text = f"Screening found {format_count(artefact_count, 'radar artefact')}, treated as missing."
    return f"{text} The study accepts as real rain: {'; '.join(restore)}." if restore else text


def build_artefact_elements(results: StudyResults) -> Iterator[Element]:
    for step_name, table in _get_tables(results).items():
        wettest = table.head(MAX_TABLE_ROWS)
        columns = {
            "Kind": list(wettest["kind"]),
            "Step ends (UTC)": [format_timestamp(time) for time in wettest["time"]],
            "Longitude, latitude": [f"{row.lon:.3f}, {row.lat:.3f}" for row in wettest.itertuples()],
            f"Depth, {results.units.get_label('mm')}": results.units.format_column(wettest["depth_mm"], "mm"),
            "Cells": [f"{count:,}" for count in wettest["cell_count"]],
            "Steps": [f"{count:,}" for count in wettest["step_count"]],
        }
        yield Table("The wettest radar artefacts.", columns, f"{step_name}/artefacts.csv")
        caption = "Maps of the wettest radar artefacts, between the time steps before and after them."
        yield Image.from_file(results.directory / step_name / "artefacts.png", caption)


def _get_tables(results: StudyResults) -> dict[str, pd.DataFrame]:
    """Return the tables that have rows, by step. The step `record` screens rain that it regrids."""
    tables = {name: results.tables.get(f"{name}/artefacts") for name in ("record", "checks")}
    return {name: table for name, table in tables.items() if table is not None and not table.empty}
