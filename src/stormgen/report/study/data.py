"""The sections of a study's report on its inputs: the site, the rainfall record, and how to reproduce it."""

import platform
import re
from collections.abc import Iterator
from importlib.metadata import version

import pandas as pd

from stormgen import __version__
from stormgen.plotting.study_curves import plot_record_coverage
from stormgen.plotting.study_maps import plot_domain
from stormgen.plotting.study_site import has_mapped_network, plot_network_schematic, plot_site
from stormgen.plurals import format_count
from stormgen.rainfall import Basin
from stormgen.rainfall.grid import LONLAT, get_transformer
from stormgen.report.study.artefacts import build_artefact_elements, describe_artefacts
from stormgen.report.study.elements import MAX_TABLE_ROWS, BulletList, CodeBlock, Element, Image, Table
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import format_timestamp
from stormgen.study_results.step_results import RecordChecks

MAX_INPUT_ROWS = 3 * MAX_TABLE_ROWS
_REPORTED_LIBRARIES = ("numpy", "scipy", "pandas", "xarray", "shapely", "pyproj")


def build_map_section(results: StudyResults) -> Iterator[Element]:
    model = results.model
    if results.basin and results.area_km2 > 1e-3:
        caption = f"The basin, centred on {_format_centre(results.basin)}."
        if model and has_mapped_network(results):
            kind = "a conceptual drainage network" if model.conceptual else "the drainage network"
            caption += (
                f" Lines show {kind} between its {len(model.subbasins)} sub-basins, and not the course of "
                "the channels. A pond is drawn in the sub-basin at whose downstream end it lies."
            )
        elif any(alternative.ponds for alternative in results.alternatives.values()):
            caption += " Ponds are not drawn, because the flood model has no sub-basin polygons."
        yield Image.from_figure(plot_site(results), caption)
    if model and len(model.elements) > 1 and not has_mapped_network(results):
        caption = "Schematic of the flood model's network, which is not to scale."
        yield Image.from_figure(plot_network_schematic(results), caption)
    if results.checks and results.basin:
        yield _build_domain_map(results, results.checks, results.basin)


def _format_centre(basin: Basin) -> str:
    longitude, latitude = get_transformer(basin.to_equal_area().crs, LONLAT).transform(0, 0)
    return (
        f"{abs(latitude):.3f}°{'S' if latitude < 0 else 'N'}, "
        f"{abs(longitude):.3f}°{'W' if longitude < 0 else 'E'}"
    )


def _build_domain_map(results: StudyResults, checks: RecordChecks, basin: Basin) -> Image:
    caption = f"The record's mean rain around the basin. Distances are from {_format_centre(basin)}."
    is_catalog = checks.catalog_storm_count is not None
    if is_catalog:
        caption += " The mean includes only the catalog's storms."
    if results.uses_transposition:
        default_extent = "that of the storm catalog" if is_catalog else "the whole grid"
        extent = "inside the dashed line" if results.domain else default_extent
        caption += f" The transposition domain is {extent}. It is assumed to be climatically homogeneous."
        caption += " Numbers mark the main contributing storms."
    return Image.from_figure(plot_domain(results), caption)


def build_data_section(results: StudyResults) -> Iterator[Element]:
    if results.checks is None:
        return
    yield BulletList(list(_describe_record(results, results.checks)))
    # A catalog's hours are few by design, and its annual totals are those of the picked storms only.
    if results.checks.hour_count >= 360 * 24 and results.checks.catalog_storm_count is None:
        caption = (
            "Annual rain over the basin in the hours used, and the fraction of each month that was used."
        )
        yield Image.from_figure(plot_record_coverage(results), caption)
    gaps = results.tables["checks/gaps"]
    if not gaps.empty:
        yield _build_gap_table(gaps)
    yield from build_artefact_elements(results)


def build_reproduction_section(results: StudyResults) -> Iterator[Element]:
    libraries = ", ".join(f"{name} {version(name)}" for name in _REPORTED_LIBRARIES)
    yield (
        f"These results were computed from {results.study_name} by StormGen {__version__}, on Python "
        f"{platform.python_version()} ({platform.system()}) with {libraries}."
    )
    yield _build_input_table(results.inputs)
    yield "The study file, without its comment lines:"
    lines = [line for line in results.study_text.splitlines() if not line.lstrip().startswith("#")]
    yield CodeBlock(re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip())


def _describe_record(results: StudyResults, checks: RecordChecks) -> Iterator[str]:
    units = results.units
    product = "" if checks.product == "unknown" else f"{checks.product}, "
    yield (
        f"Rainfall record: {product}{format_timestamp(checks.start_time)} to "
        f"{format_timestamp(checks.end_time)} UTC, on {checks.grid}."
    )
    gap_count = len(results.tables["checks/gaps"])
    if checks.catalog_storm_count is not None:
        yield (
            f"It is a storm catalog: {checks.catalog_storm_count:,} storms are used, for "
            f"{checks.observed_years:.1f} years or seasons. Within them, {checks.missing_hours:,} hours are "
            "missing over the basin. A catalog has no antecedent rain, and allows no continuous simulation."
        )
    elif gap_count:
        yield (
            f"Of {format_count(checks.hour_count, 'hour')}, {checks.missing_hours:,} are missing over the "
            f"basin, in "
            f"{format_count(gap_count, 'gap')}. Missing hours are never treated as dry."
        )
    else:
        yield f"None of its {format_count(checks.hour_count, 'hour')} is missing over the basin."
    period = "hour" if checks.step_hours == 1 else f"{format_count(checks.step_hours, 'hour')}"
    adjective = "hourly" if checks.step_hours == 1 else f"{checks.step_hours}-hour"
    yield (
        f"In the hours with data, {1 - checks.missing_fraction:.1%} of cells have a value. The largest "
        f"{adjective} depth in one cell{', before correction,' if results.satellite else ''} is "
        f"{units.format_quantity(checks.peak_mm, 'mm')}, in the "
        f"{period} ending {format_timestamp(checks.peak_time)}."
    )
    maximum = results.max_observed_depth
    if maximum:
        depth = units.format_quantity(maximum.value, "mm")
        yield f"The basin's wettest {format_count(results.storm_hours, 'hour')} had {depth} ({maximum.note})."
    if checks.excluded_hours:
        settings = results.settings
        rules = {
            "dates": settings.exclude,
            "storms": settings.exclude_storms,
            "months": settings.exclude_months,
            "years other than": settings.years,
        }
        descriptions = [f"{name} {', '.join(map(str, values))}" for name, values in rules.items() if values]
        yield f"The study excludes {format_count(checks.excluded_hours, 'hour')}: {'; '.join(descriptions)}."
    yield describe_artefacts(results)


def _build_gap_table(gaps: pd.DataFrame) -> Table:
    longest = gaps.nlargest(MAX_TABLE_ROWS, "hours")
    columns = {
        "First hour ends (UTC)": [format_timestamp(time) for time in longest["first"]],
        "Last hour ends": [format_timestamp(time) for time in longest["last"]],
        "Hours": [f"{hours:,}" for hours in longest["hours"]],
    }
    return Table("The longest gaps over the basin.", columns, "checks/gaps.csv")


def _build_input_table(inputs: pd.DataFrame) -> Table:
    """List each input file, with all the rainfall files in one last row."""
    is_rain = inputs["role"] == "rain"
    rain_files = inputs[is_rain]
    other_files = inputs[~is_rain].head(MAX_INPUT_ROWS)
    # The fingerprint of a large file is its size and modification time, and not a checksum.
    checksums = [text[:16] if text.isalnum() else "" for text in other_files["fingerprint"]]
    rows = list(zip(other_files["file"], other_files["bytes"], checksums, strict=True))
    if not rain_files.empty:
        remainder = f" and {len(rain_files) - 1:,} more" if len(rain_files) > 1 else ""
        rows.append((rain_files["file"].iloc[0] + remainder, rain_files["bytes"].sum(), ""))
    columns = {
        "File": [name for name, _, _ in rows],
        "Bytes": [f"{size:,.0f}" for _, size, _ in rows],
        "SHA-256 prefix": [checksum for _, _, checksum in rows],
    }
    caption = "The input files. Rain and other large files are identified by size and modification time."
    return Table(caption, columns, "inputs.csv")
