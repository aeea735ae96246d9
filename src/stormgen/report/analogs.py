"""The output directory of the `analogs` command: tables, probabilities, figures and a report."""

from dataclasses import asdict
from pathlib import Path

from stormgen import __version__
from stormgen.analogs import AnalogResult
from stormgen.plotting.analogs import plot_brier_skill, plot_mapping_sensitivity, plot_nbm_agreement
from stormgen.report.page import PageElement, save_figure, write_page
from stormgen.runtime import write_csv

FORMAT_VERSION = 1
_PROBABILITY_DEFINITION = (
    "Each probability is for a cell's rain in the 24 hours from a storm's onset, given its first six hours. "
    "Its basin mean is the fraction of the area expected to exceed the depth, not the probability that the "
    "basin mean exceeds it."
)
_SKILL_CAPTION = (
    "Skill is one minus the ratio of the Brier score to that of climatology, with 95% confidence intervals. "
    "Much of it comes from knowing the first six hours: retrieval helps only where a catalog outperforms the "
    "two opening+ baselines."
)
_AGREEMENT_CAPTION = (
    "The change in the mean squared difference from NBM when storms are added to the observed catalog, with "
    "95% confidence intervals. A negative change is closer to NBM, which does not imply more accurate."
)


def write_analogs(result: AnalogResult, output_directory: Path) -> None:
    """Write each table as CSV, `probabilities.nc`, the figures and `report.html`."""
    tables = result.tables
    settings = asdict(result.settings)
    for name, table in tables.items():
        write_csv(table, output_directory / f"{name}.csv")
    attributes = settings | {"stormgen_version": __version__, "analogs_format": FORMAT_VERSION}
    result.cells.assign_attrs(attributes).to_netcdf(output_directory / "probabilities.nc")

    sections: dict[str, list[PageElement]] = {}
    overview: list[PageElement] = [_PROBABILITY_DEFINITION, result.summary_table]
    if result.is_scored:
        skill_image = save_figure(plot_brier_skill(tables["brier"]), output_directory, "skill")
        sections["Brier score"] = [*overview, skill_image, _SKILL_CAPTION]
    else:
        sections["Probabilities"] = overview
    if len(tables.get("sensitivity", ())):
        sections["Agreement with NBM"] = [
            save_figure(plot_nbm_agreement(tables["agreement"]), output_directory, "agreement"),
            _AGREEMENT_CAPTION,
        ]
        sections["Sensitivity to the mapping"] = [
            save_figure(plot_mapping_sensitivity(tables["probabilities"]), output_directory, "mapping"),
            "A point is one case and threshold. Points from one storm are not independent.",
            tables["sensitivity"].query("main").drop(columns="main"),
        ]
    sections["Data and limitations"] = [*result.notes, tables["candidates"]]
    sections["Settings"] = [", ".join(f"{key} = {value}" for key, value in settings.items())]
    write_page(output_directory / "report.html", "Exceedance probabilities by analogs", sections)
