"""The verification report of corrected or downscaled rain. It cites the PrecipDiff paper's figure numbers."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from stormgen.plotting.common import Colours, assign_colours
from stormgen.plotting.enhanced import plot_errors, plot_extremes, plot_ranks, plot_wettest_tile
from stormgen.plotting.skill import plot_spectra
from stormgen.rainfall.record import format_time
from stormgen.report.measure_tables import (
    INTERVAL_NOTE,
    describe_table_files,
    format_comparison_table,
    format_measure_table,
)
from stormgen.report.page import PageElement, save_figure, write_page
from stormgen.verification.enhanced_scoring import WettestTile
from stormgen.verification.tables import Tables

_SKILL_LABELS = {
    "rmse": "Single-member RMSE, mm",
    "mae": "Single-member MAE, mm (the paper's CRPS)",
    "correlation": "Single-member correlation",
    "ssim": "Single-member SSIM",
    "crps": "Fair CRPS, mm",
    "crps_24h": "Fair CRPS of 24-hour totals, mm",
}
_REALISM_LABELS = {
    "volume_ratio": "Volume ÷ observed",
    "wet_area_ratio": "Wet area ÷ observed",
    "peak_ratio": "Hourly peak ÷ observed",
    "p999_ratio": "99.9th percentile of hourly depths ÷ observed",
    "p999_24h_ratio": "99.9th percentile of 24-hour totals ÷ observed",
    "power_2_4_ratio": "Power at 2 to 4 cells ÷ observed",
    "power_4_10_ratio": "Power at 4 to 10 cells ÷ observed",
    "power_2_8_ratio": "Power at 2 to 8 cells ÷ observed",
    "correlation_ratio": "Hour-to-hour correlation ÷ observed",
    "edge_step": "Cell-to-cell difference at coarse cell edges ÷ anywhere",
    "water_error": "Largest relative mass conservation error in a coarse cell",
    "spread_ratio": "Spread ÷ error of the mean",
    "spread_24h_ratio": "Spread ÷ error of the mean, 24-hour totals",
}
_COMPARISON_LABELS = {
    "rmse_ratio_to_": "RMSE",
    "mae_ratio_to_": "MAE",
    "crps_ratio_to_": "Fair CRPS",
    "crps_24h_ratio_to_": "Fair CRPS of 24-hour totals",
}


def write_enhanced_report(
    output_directory: Path,
    tables: Tables,
    member_counts: Mapping[str, int],
    wettest_tile: WettestTile,
    notes: Sequence[str],
) -> None:
    """Write the figures and `report.html`. `member_counts` has each set's size, the set under test first."""
    colours = assign_colours(member_counts)
    summary = tables["summary"]
    set_names = list(member_counts)
    primary_name, *baseline_names = set_names

    def build_figure(
        name: str,
        plot: Callable[[Tables, Colours], Figure],
        caption: str,
        *,
        required_table: str,
        omission_reason: str = "there is no rain",
    ) -> list[PageElement]:
        if required_table not in tables:
            return [f"{caption}: omitted, because {omission_reason}."]
        return [f"{caption}.", save_figure(plot(tables, colours), output_directory, name)]

    sizes = ", ".join(f"{name} {count:,}" for name, count in member_counts.items())
    errors: list[PageElement] = [
        " ".join(notes),
        f"Members: {sizes}. {INTERVAL_NOTE}",
        "The paper's Tables 1 to 3. Single-member errors reward blurred rain: a member of a perfect ensemble "
        "has 1.4 times the RMSE of the ensemble mean. Judge an ensemble by its CRPS and its realism.",
        format_measure_table(summary, _SKILL_LABELS, set_names),
    ]
    if baseline_names:
        errors += [
            f"The errors of {primary_name} divided by each baseline's. "
            f"A ratio under 1 favours {primary_name}.",
            format_comparison_table(summary, _COMPARISON_LABELS, primary_name, baseline_names),
        ]
    errors += build_figure(
        "errors",
        plot_errors,
        "Errors where the member or the observation is wet (Figures 3, 4 and 6)",
        required_table="errors",
    )

    realism: list[PageElement] = [
        "A perfect set has a mass conservation error of 0, and 1 in every other row.",
        format_measure_table(summary, _REALISM_LABELS, set_names),
        *build_figure("spectra", plot_spectra, "Spatial spectra", required_table="spectra_ratio"),
        *build_figure(
            "extremes", plot_extremes, "Heavy rain, and temporal autocorrelation", required_table="extremes"
        ),
        *build_figure(
            "ranks",
            plot_ranks,
            "Rank histograms, which are flat for a calibrated ensemble",
            required_table="ranks",
            omission_reason="they need two members and some rain",
        ),
    ]

    maps: list[PageElement] = [
        f"The hour ending {format_time(wettest_tile.peak_time)}, on the wettest tile and day (Figure 5). "
        "Grey is missing.",
        save_figure(plot_wettest_tile(wettest_tile, show_total=False), output_directory, "maps"),
        f"The total of the hours ending {format_time(wettest_tile.first_time)} to "
        f"{format_time(wettest_tile.last_time)}.",
        save_figure(plot_wettest_tile(wettest_tile, show_total=True), output_directory, "totals"),
    ]
    sections: dict[str, Any] = {
        "Errors": errors,
        "Realism": realism,
        "Maps": maps,
        "Files": [describe_table_files(tables)],
    }
    write_page(output_directory / "report.html", f"{primary_name} against observed rain", sections)
