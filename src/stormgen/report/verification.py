"""The verification report of storm sets: its figures, its tables, and their captions."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stormgen.plotting import example_case, flood_storms, populations, skill
from stormgen.plotting.common import Colours, assign_colours
from stormgen.plotting.populations import Boundary
from stormgen.rainfall import Basin
from stormgen.rainfall.record import format_time
from stormgen.report.measure_tables import (
    INTERVAL_NOTE,
    describe_table_files,
    format_comparison_table,
    format_measure_table,
)
from stormgen.report.page import PageElement, save_figure, write_page
from stormgen.verification.example import SELECTION_HOURS, ExampleCase
from stormgen.verification.flood_storm_measures import SQUARE_SIDE_KM
from stormgen.verification.largest_storms import MAX_SAMPLED_MEMBERS, LargestStorm
from stormgen.verification.results import Scores
from stormgen.verification.severity import SEVERE_PERCENT, TOLERANCE
from stormgen.verification.summary import MIN_FLOOD_CELL_TOTAL_MM
from stormgen.verification.tables import Tables

_MEASURE_LABELS = {
    "depth_ratio": "Depth ÷ observed",
    "span_ratio": "Span ÷ observed",
    "active_ratio": "Active hours ÷ observed",
    "first_storm_ratio": "Duration of the first storm ÷ observed",
    "peak_ratio": "Hourly peak ÷ observed",
    "cell_total_ratio": "Largest cell total ÷ observed",
    "wet_area_ratio": "Wet area ÷ observed",
    "power_2_4_ratio": "Power at 2 to 4 cells ÷ observed",
    "power_8_16_ratio": "Power at 8 to 16 cells ÷ observed",
    "correlation_ratio": "Hour-to-hour correlation ÷ observed",
    "speed_ratio": "Speed ÷ observed",
    "novelty_ratio": "Distance to training rain ÷ observed",
    "depth_in_band": "Observed depth inside the 10 to 90% band (0.8 if calibrated)",
    "crps_3h": "Fair CRPS, first 3 hours, mm",
    "crps_all": "Fair CRPS, all hours, mm",
    "severe_coverage": f"Most severe {SEVERE_PERCENT}% of cases with a counterpart",
    "within_factor": f"Members within a factor {TOLERANCE} in span and peak",
    "basin_rank_24h": "Members below the observed basin total, first 24 hours",
    "basin_rank_all": "Members below the observed basin total, all hours",
}
_FLOOD_MEASURE_LABELS = {
    "flood_concentration": f"Concentration: largest total over a {SQUARE_SIDE_KM} km square ÷ observed",
    "flood_crps": f"Fair CRPS of {SQUARE_SIDE_KM} km square totals ÷ the error of an even spread",
    "flood_variation": "Spatial coefficient of variation ÷ observed",
    "flood_peak": "Wettest cell-hour ÷ observed",
}
_COMPARISON_LABELS = {
    "crps_3h_ratio_to_": "Fair CRPS ÷ the baseline's, first 3 hours",
    "crps_all_ratio_to_": "Fair CRPS ÷ the baseline's, all hours",
    "severe_coverage_minus_": "Severe coverage minus the baseline's, at equal size",
}

type _Section = list[PageElement]


def write_verification_report(
    output_directory: Path,
    scores: Scores,
    tables: Tables,
    example: ExampleCase,
    largest_storms: Sequence[LargestStorm],
    basin: Basin | None,
    boundary: Boundary | None,
) -> None:
    """Write the figures to `output_directory`, and `report.html` with all of them embedded."""
    builder = _SectionBuilder(output_directory, scores, tables)
    sections: dict[str, _Section] = {
        "Summary": builder.build_summary(),
        "Flood-producing storms": builder.build_flood_storms(largest_storms),
        "Skill by lead time": builder.build_skill(),
        "Texture, motion and calibration": builder.build_realism(),
        "Severe storms": builder.build_severe_storms(boundary),
        "Novelty": builder.build_novelty(),
        "Controls": builder.build_controls(),
        "Example case": builder.build_example(example, basin),
        "Basin totals": builder.build_basin_totals(example, basin),
        "Files": [describe_table_files(tables)],
    }
    write_page(output_directory / "report.html", f"{scores.primary_name} against observed rain", sections)


class _SectionBuilder:
    """Builds each section of the report, and saves its figures in `output_directory`."""

    def __init__(self, output_directory: Path, scores: Scores, tables: Tables) -> None:
        self.output_directory = output_directory
        self.scores = scores
        self.tables = tables
        self.colours = assign_colours(scores.sets)

    def _save_figure(self, name: str, figure: Figure, caption: str) -> _Section:
        return [caption, save_figure(figure, self.output_directory, name)]

    def _plot_tables(self, name: str, plot: Callable[[Tables, Colours], Figure], caption: str) -> _Section:
        return self._save_figure(name, plot(self.tables, self.colours), caption)

    def build_summary(self) -> _Section:
        scores = self.scores
        summary = self.tables["summary"]
        primary_name, *baseline_names = scores.sets
        sizes = ", ".join(
            f"{name} {set_scores.member_counts.sum():,}" for name, set_scores in scores.sets.items()
        )
        section: _Section = [
            f"Up to {scores.analyzer.hours} hours on {scores.analyzer.grid}. "
            f"Members: {sizes}. {INTERVAL_NOTE}",
            " ".join(scores.notes),
            format_measure_table(summary, _MEASURE_LABELS, list(scores.sets)),
        ]
        if baseline_names:
            section += [
                f"{primary_name} against each baseline. A CRPS ratio under 1, or a coverage difference "
                f"over 0, favours {primary_name}.",
                format_comparison_table(summary, _COMPARISON_LABELS, primary_name, baseline_names),
            ]
        return section + self._plot_tables(
            "bias", skill.plot_bias, "A triangle marks a ratio beyond the axis."
        )

    def build_flood_storms(self, largest_storms: Sequence[LargestStorm]) -> _Section:
        if not largest_storms:
            return ["Flood-storm measures are omitted: no cell with data in every hour has observed rain."]
        scores = self.scores
        case_count = (scores.observed.members["cell_total_mm"] >= MIN_FLOOD_CELL_TOTAL_MM).sum()
        section: _Section = [
            f"Geometric means over the cases with an observed cell total of {MIN_FLOOD_CELL_TOTAL_MM} mm or "
            f"more ({case_count} of {len(scores.cases)}). A lower CRPS is better. The other measures are of "
            "the median member, and 1 matches the observed storm. Every case is in flood_storms.csv.",
            format_measure_table(self.tables["summary"], _FLOOD_MEASURE_LABELS, list(scores.sets)),
        ]
        section += self._save_figure(
            "storm_totals",
            flood_storms.plot_storm_totals(largest_storms),
            "Storm totals of the largest observed storms, one from each weather system. Up to "
            f"{MAX_SAMPLED_MEMBERS} members of each set are ranked by their largest total over a "
            f"{SQUARE_SIDE_KM} km square, which is printed under each map. Even a calibrated ensemble tends "
            "to underestimate the largest of many storms. Grey is missing.",
        )
        if "depth_area_duration" not in self.tables:
            return [*section, "Depth-area-duration curves are omitted: the area with data is too small."]
        caption = (
            "Storm-centred depth-area-duration (DAD) curves of the same storms and members: the largest mean "
            "depth inside a closed isohyet of each area, in any period of each duration. Lines are each "
            "set's median, and shading is the first set's 10 to 90% band."
        )
        return section + self._plot_tables(
            "depth_area_duration", flood_storms.plot_depth_area_duration, caption
        )

    def build_skill(self) -> _Section:
        section = self._plot_tables(
            "crps",
            skill.plot_crps,
            "CRPS at each cell (the paper's Figure 2a); lower is better. Compare ensembles of different "
            "sizes by the fair form. CRPS rewards dry or blurred rain, so read it with the ratios above. "
            "Here and below, shading is the 90% confidence interval of the first set.",
        )
        section += self._plot_tables(
            "fss", skill.plot_fractions_skill, "Members' fractions skill score (Figure S5e); 1 is perfect."
        )
        if "error_trends" not in self.tables:
            return [*section, "Error trends (Figure S5f) are omitted: they need at least five hours."]
        caption = "Error trends, and the error in the first storm's end time (Figure S5f)."
        return section + self._plot_tables("trends", skill.plot_error_trends, caption)

    def build_realism(self) -> _Section:
        section = self._plot_tables("spectra", skill.plot_spectra, "Spatial spectra (Figure 2b).")
        section += self._plot_tables(
            "motion", skill.plot_motion, "Temporal autocorrelation at a fixed location, and storm velocity."
        )
        section += self._plot_tables(
            "ranks",
            skill.plot_ranks,
            "Rank histograms, with the first set as bars. A flat histogram is calibrated; high ends mean too "
            "little spread, and a high right end means members that are too small. Squares represent basins.",
        )
        if "square_bias" not in self.tables:
            return [*section, "Totals over squares are omitted: the grid is smaller than 100 km²."]
        caption = "Bias of the largest total over squares."
        return section + self._plot_tables("squares", skill.plot_square_bias, caption)

    def build_controls(self) -> _Section:
        if "controls" not in self.tables:
            return ["The response to controls (Figure 1f) is omitted: no member was generated with controls."]
        caption = (
            "Requested and delivered values (Figure 1f). Where a control came from the observed rain, its "
            "ratio and rank show only that it was met, and the other scores are not those of a forecast."
        )
        figure = populations.plot_controls(self.scores, self.colours)
        return [*self._save_figure("controls", figure, caption), self.tables["controls"]]

    def build_severe_storms(self, boundary: Boundary | None) -> _Section:
        section = self._save_figure(
            "joint",
            populations.plot_span_and_peak(self.tables),
            "Span and peak, with each set's most severe storms by active hours times peak (Figures 1g and 2e "
            "to 2g). The percentages are fractions of storms, not return periods. Spans are jittered, and "
            "cannot exceed the hours scored.",
        )
        section += self._save_figure(
            "classes",
            populations.plot_severity_classes(self.tables),
            "Six properties by severity class (Figure S4). Faint lines are storms, and bold lines medians.",
        )
        section += self._plot_tables(
            "coverage",
            skill.plot_coverage,
            "Observed cases that a member of any case matches in the six properties (Figure 2d). A larger "
            "set covers more; the summary compares baselines at equal size.",
        )
        if boundary is None:
            return [*section, "The withheld tail (Figure 3a) is omitted: no boundary was given."]
        caption = (
            "The withheld tail (Figure 3a). The dashed line is the boundary, and rings are observed cases."
        )
        figure = populations.plot_withheld_tail(self.tables, self.colours, boundary)
        return section + self._save_figure("tail", figure, caption)

    def build_novelty(self) -> _Section:
        cases = self.tables["cases"]
        if "training_distance" not in cases:
            return ["Novelty (Figure 2c) is omitted: no training rain was given."]
        if cases["training_distance"].isna().all():
            return [
                "Novelty (Figure 2c) is omitted: the cases are dry, or the training rain has no other window "
                "of their duration and extent."
            ]
        caption = (
            "Novelty against resemblance (Figure 2c). New, realistic storms lie among the observed ones; "
            "copies lie to the left, and unrealistic storms higher."
        )
        if self.scores.bootstrap.cluster_count == 1:
            caption += " Resemblance needs cases from two weather systems, so only novelty is shown."
        return self._plot_tables("novelty", populations.plot_novelty, caption)

    def build_example(self, example: ExampleCase, basin: Basin | None) -> _Section:
        history_end = self.scores.cases["history_end"][example.case_index]
        criterion = "over the basin" if "basin" in self.tables else f"in its first {SELECTION_HOURS} hours"
        section: _Section = [
            f"Case {example.case_index}, after {format_time(history_end)}, had the most observed rain "
            f"{criterion}. Even a calibrated ensemble tends to underestimate the wettest of many cases."
        ]
        section += self._save_figure(
            "lifecycle",
            example_case.plot_lifecycle_bands(self.scores, example, self.colours),
            "Medians, with the 25 to 75% and 10 to 90% bands of the first set (Figures 1d and 1e).",
        )
        section += self._save_figure(
            "medoid",
            example_case.plot_medoids(example),
            "Each set's medoid, the member nearest to the others, and the first set's probability of heavy "
            "rain (Figure S5b). Grey is missing.",
        )
        section += self._save_figure(
            "tracks",
            example_case.plot_tracks(self.scores, example, self.colours),
            "Each set's median path, with members of the first set as faint lines (Figures S5c and S5d).",
        )
        if np.isnan(example.observed_total).all():
            return [*section, "Totals (Figure 3b) are omitted: no cell has data in every hour."]
        caption = (
            "The first set's totals and exceedance probabilities, with the observed contour in brown "
            "(Figures 3b and 3d)."
        )
        figure = example_case.plot_totals(example, basin, self.colours)
        return section + self._save_figure("totals", figure, caption)

    def build_basin_totals(self, example: ExampleCase, basin: Basin | None) -> _Section:
        if "basin" not in self.tables:
            reason = "no basin was given" if basin is None else "part of the basin has no data"
            return [f"Basin totals (Figures 3c and 3d) are omitted: {reason}."]
        table = self.tables["basin"]
        caption = f"Basin rain in case {example.case_index} (Figures 3c and 3d). Every case is in basin.csv."
        figure = example_case.plot_basin_rain(self.scores, example, self.colours)
        return [*self._save_figure("basin", figure, caption), table[table["case"] == example.case_index]]
