"""Assemble the sections of a study's report, and write the page."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from stormgen import __version__
from stormgen.report.page import encode_data_url, render_template
from stormgen.report.study import (
    assumptions,
    data,
    events,
    external_model,
    flood_model,
    frequency,
    storm_sets,
    summary,
)
from stormgen.report.study.elements import Element, SignatureBlock
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_date

MAX_EMBEDDED_BYTES = 300_000
_SECTION_BUILDERS = {
    "Summary of results": summary.build_summary_section,
    "Maps": data.build_map_section,
    "Storm sets": storm_sets.build_storm_set_section,
    "Rainfall frequency": frequency.build_rainfall_section,
    "Flood frequency": frequency.build_flood_section,
    "Hydrographs": events.build_hydrograph_section,
    "Contributing storms": events.build_contributing_storms_section,
    "Storms for an external model": external_model.build_external_model_section,
    "Data and gaps": data.build_data_section,
    "Flood model": flood_model.build_model_section,
    "Methods and assumptions": assumptions.build_assumptions_section,
    "Record of the computation": data.build_reproduction_section,
}


def write_report(
    results: StudyResults, path: Path, extra_sections: Mapping[str, Sequence[Element]] | None = None
) -> None:
    """Write one HTML file that needs no network and runs no script. Empty sections are omitted."""
    sections: dict[str, Sequence[Element]] = {
        heading: list(build_section(results)) for heading, build_section in _SECTION_BUILDERS.items()
    }
    sections.update(extra_sections or {})
    sections["Sign-off"] = [
        SignatureBlock({"Prepared by": results.prepared_by, "Checked by": results.checked_by})
    ]
    render_template(
        "study.html",
        path,
        results=results,
        subtitle_items=_build_subtitle_items(results),
        sections={heading: elements for heading, elements in sections.items() if elements},
        encode_download=partial(_encode_download, results.directory),
        get_type_name=lambda element: type(element).__name__,
        zip=zip,
    )


def _build_subtitle_items(results: StudyResults) -> list[str]:
    area_km2 = results.area_km2
    items = [f"Basin of {results.units.format_quantity(area_km2, 'km2')}" if area_km2 > 1e-3 else "One cell"]
    if results.checks:
        last_hour_start = pd.Timestamp(results.checks.end_time) - pd.Timedelta(hours=1)
        items.append(
            f"Record from {format_date(results.checks.start_time)} to {format_date(last_hour_start)}"
        )
    if origins := dict.fromkeys(storm_set.origin for storm_set in results.storm_sets.values()):
        items.append(f"Storms: {', '.join(origins)}")
    return [*items, f"StormGen {__version__}"]


def _encode_download(directory: Path, name: str) -> str | None:
    """Return a small file as a data URL, since the page is often forwarded without its directory."""
    path = directory / name
    if path.stat().st_size > MAX_EMBEDDED_BYTES:
        return None
    return encode_data_url(path.read_bytes(), "text/plain")
