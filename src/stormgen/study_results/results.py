"""The results of a study, as `run_study` returns them and the report reads them."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stormgen.extremes.exposure import ALL_YEAR
from stormgen.flood import FloodModel
from stormgen.frequency import FrequencySettings
from stormgen.plurals import format_count
from stormgen.rainfall import Basin
from stormgen.runtime.display import Displayable, DisplayParts, plot
from stormgen.study_results.formatting import (
    ReportUnits,
    format_timestamp,
    get_column_unit,
    get_limit_columns,
)
from stormgen.study_results.step_results import (
    DesignResult,
    DownscalingResult,
    ExportResult,
    FloodResult,
    GaugeResult,
    MemberDepths,
    RecordChecks,
    SelectionResult,
    SimulatedStormsResult,
    StorageResult,
    StormSetResult,
)
from stormgen.study_results.storm_sets import StormSetSummary
from stormgen.study_results.verdicts import Verdict, build_verdicts

_ANSWER_COLUMNS = [
    "quantity",
    "return_period_years",
    "value",
    "lower",
    "upper",
    "unit",
    "season",
    "storm_set",
    "alternative",
    "provenance",
]


class EventValue(NamedTuple):
    """A headline value that has no return period. `value` is in the metric `unit`."""

    label: str
    value: float
    unit: str
    note: str


@dataclass(frozen=True, repr=False)
class StudyResults(Displayable):
    """Everything that a study computed.

    Attributes
    ----------
    directory : pathlib.Path
        The output directory.
    tables : dict of str to pandas.DataFrame
        The CSV files in `directory`, by step and stem, such as ``"flood/frequency"``.
    cautions : list of str
        The warnings that the study issued.
    step_names, skipped : list of str
        All steps in order, and those among them that were unchanged since the previous run.
    return_period_years, storm_hours
        The target return period and the storm duration that the headline values refer to.
    alternatives : dict of str to FloodModel
        The model of each alternative. A study that defines none has its one model here.
    storm_sets : dict of str to StormSetSummary
        Every set that was routed, by the label in the names of its steps.
    checks, satellite, member_depths, simulated_storms, storms, design, flood, storage, gauge, selection
        The result of each step, or None if the study has no such step.
    exports : dict
        The result of each export, by step name.
    """

    directory: Path
    title: str
    note: str
    prepared_by: str
    checked_by: str
    units: ReportUnits
    return_period_years: float
    storm_hours: int
    settings: FrequencySettings
    basin: Basin | None
    area_km2: float
    domain: Basin | None
    model: FloodModel | None
    alternatives: dict[str, FloodModel]
    allowable_outflow_m3s: float | None
    study_name: str
    study_text: str
    inputs: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    cautions: list[str]
    step_names: list[str]
    skipped: list[str]
    checks: RecordChecks | None
    satellite: DownscalingResult | None
    member_depths: MemberDepths | None
    simulated_storms: SimulatedStormsResult | None
    storms: StormSetResult | None
    design: DesignResult | None
    flood: FloodResult | None
    storage: StorageResult | None
    gauge: GaugeResult | None
    storm_sets: dict[str, StormSetSummary]
    selection: SelectionResult | None
    exports: dict[str, ExportResult]
    main_set_label: str

    plot = plot

    @property
    def is_synthetic(self) -> bool:
        products = [summary.source for summary in self.storm_sets.values()]
        return any("synthetic" in product.lower() for product in [*products, self.rain_product])

    @property
    def rain_product(self) -> str:
        """The product of the record, or "" if there is no record or it names none."""
        return self.checks.product if self.checks and self.checks.product != "unknown" else ""

    @property
    def has_alternatives(self) -> bool:
        return any(model is not self.model for model in self.alternatives.values())

    @property
    def has_project(self) -> bool:
        return any(model.has_project for model in self.alternatives.values())

    @property
    def event_sets(self) -> list[StormSetSummary]:
        """The storm sets that have no return periods."""
        return [summary for summary in self.storm_sets.values() if not summary.has_rates]

    @property
    def main_storm_set(self) -> StormSetSummary | None:
        """The set that the step `flood` routes: that of [rain], or the `file` in [storms]."""
        return self.storm_sets.get(self.main_set_label)

    @property
    def has_rainfall_curve(self) -> bool:
        return "frequency" in self.step_names

    @property
    def has_flood_curve(self) -> bool:
        return self.flood is not None and self.flood.curve is not None

    @property
    def uses_transposition(self) -> bool:
        return self.has_rainfall_curve and self.settings.method != "pot"

    @property
    def season(self) -> str:
        """The part of the year that the rainfall curve applies to."""
        depths = self.tables.get("frequency/depths")
        if depths is not None:
            return depths["season"].iloc[0]
        return self.checks.season if self.checks else ALL_YEAR

    @property
    def is_seasonal(self) -> bool:
        return self.season != ALL_YEAR

    @property
    def peak_labels(self) -> dict[str, str]:
        """The label of each peak-flow column. Existing conditions come first."""
        if self.model and self.model.has_project:
            return {"peak_without_m3s": "without the project", "peak_m3s": "with the project"}
        return {"peak_m3s": "without the project" if self.has_project else "at the outlet"}

    @property
    def warming_label(self) -> str:
        return f"{self.settings.warming_c:g} °C of warming"

    @property
    def contributing_storms_step(self) -> str:
        """The step whose contributing storms are shown: for satellite rain, that of the first member."""
        return "frequency-0" if self.satellite else "frequency"

    @property
    def max_observed_depth(self) -> EventValue | None:
        """The largest basin-mean depth in any window of `storm_hours` that has no gap."""
        if not (self.checks and self.checks.max_depth_mm):
            return None
        note = f"to {format_timestamp(self.checks.max_depth_end_time)} UTC"
        depth_mm = self.checks.max_depth_mm
        if self.member_depths and (depths_mm := self.member_depths.max_depths_mm):
            note = (
                f"the median of {format_count(len(depths_mm), 'corrected member')}; "
                f"{self.units.format_quantity(depth_mm, 'mm')} before correction"
            )
            depth_mm = statistics.median(depths_mm)
        elif self.satellite:
            note += ", before correction"
        label = f"Wettest {format_count(self.storm_hours, 'hour')} over the basin"
        return EventValue(label, depth_mm, "mm", note)

    @property
    def flood_period_label(self) -> str:
        """The target return period as an adjective, such as "100-year" or "100-year seasonal"."""
        label = f"{self.return_period_years:g}-year"
        row = self.get_target_row("flood/frequency")
        if row is not None and row["season"] != ALL_YEAR:
            label += " seasonal"
        return label

    @property
    def verdicts(self) -> list[Verdict]:
        """The verdict on each alternative that has ponds or an allowable outflow to meet."""
        return build_verdicts(
            self.alternatives,
            list(self.storm_sets.values()),
            self.return_period_years,
            self.allowable_outflow_m3s,
            self.units,
        )

    def get_target_row(self, table_name: str) -> pd.Series | None:
        """Return a table's row for the target return period and storm duration, if it has one."""
        table = self.tables.get(table_name)
        if table is None or "return_period_years" not in table:
            return None
        is_target = np.isclose(table["return_period_years"], self.return_period_years)
        if "duration_h" in table:
            is_target &= table["duration_h"].to_numpy() == self.storm_hours
        return table[is_target].iloc[0] if is_target.any() else None

    def compare_alternatives(self) -> pd.DataFrame:
        """Return a row for each storm set and alternative; see `StormSetSummary.alternatives`."""
        tables = [
            pd.DataFrame(
                {
                    "storm_set": summary.name,
                    "provenance": summary.describe_provenance(),
                    "storm_count": summary.storm_count,
                    "statistic": summary.statistic,
                    **summary.alternatives,
                }
            )
            for summary in self.storm_sets.values()
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def answer(self) -> pd.DataFrame:
        """Return the headline values in metric units, with one row per `quantity` and its `provenance`.

        Values with a return period come first, with their 90% confidence limits.
        """
        rows = [*self._iterate_frequency_rows(), *self._iterate_event_rows()]
        return pd.DataFrame(rows, columns=_ANSWER_COLUMNS)

    def _iterate_event_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the values that the rainfall curve and the flood curve do not give."""
        if (maximum := self.max_observed_depth) and not self.has_rainfall_curve:
            provenance = f"observed by {self.rain_product}" if self.rain_product else "observed"
            if self.satellite:
                provenance += f"; {maximum.note}"
            yield {
                "quantity": maximum.label.lower(),
                "value": maximum.value,
                "unit": "mm",
                "provenance": provenance,
            }
        if self.design:
            yield {
                "quantity": f"{self.storm_hours}-hour design depth over the basin",
                "value": self.design.depth_mm,
                "unit": "mm",
                "provenance": "design",
            }
        for label, summary in self.storm_sets.items():
            if summary.has_rates and summary is self.main_storm_set and not self.has_alternatives:
                continue
            common: dict[str, Any] = {"storm_set": summary.name, "provenance": summary.describe_provenance()}
            prefix = f"{summary.statistic} peak flow"
            if summary.has_rates:
                common |= {"return_period_years": self.return_period_years, "season": summary.season}
                prefix = "peak flow"
            if self.has_project and not (summary.has_rates and summary is self.main_storm_set):
                peak_m3s = summary.alternatives["peak_without_m3s"][0]
                yield {
                    "quantity": f"{prefix} without the project, {summary.name}",
                    "value": peak_m3s,
                    "unit": "m3s",
                } | common
            for row in summary.alternatives.itertuples():
                limits = {"lower": row.lower_m3s, "upper": row.upper_m3s} if summary.has_rates else {}
                quantity = f"{prefix}, {row.alternative}, {summary.name}"
                yield (
                    {
                        "quantity": quantity,
                        "value": row.peak_m3s,
                        "unit": "m3s",
                        "alternative": row.alternative,
                    }
                    | limits
                    | common
                )
            if (storage := self.get_storage_row(label)) is not None:
                yield {
                    "quantity": f"storage needed, {summary.name}",
                    "value": storage["orifice_m3"],
                    "unit": "m3",
                } | common

    def get_storage_row(self, set_label: str) -> pd.Series | None:
        """Return the storage that limits a storm set to the allowable outflow, if it was computed."""
        table = self.tables.get(
            "storage/storage" if set_label == self.main_set_label else f"storage.{set_label}/storage"
        )
        return None if table is None else table.iloc[0]

    def _iterate_frequency_rows(self) -> Iterator[dict[str, Any]]:
        sources = [("frequency/depths", "depth_mm", f"{self.storm_hours}-hour rain over the basin")]
        for column, label in self.peak_labels.items():
            sources.append(("flood/frequency", column, f"peak flow {label}"))
        sources.append(("storage/storage", "orifice_m3", "storage needed"))
        sources += [
            (table_name.replace("/", "-warmer/"), column, f"{quantity}, {self.warming_label}")
            for table_name, column, quantity in sources
        ]
        for table_name, column, quantity in sources:
            row = self.get_target_row(table_name)
            if row is None:
                continue
            lower, upper = (row.get(name, np.nan) for name in get_limit_columns(column))
            storm_set = None if table_name.startswith("frequency") else self.main_storm_set
            yield {
                "quantity": quantity,
                "return_period_years": self.return_period_years,
                "value": row[column],
                "lower": lower,
                "upper": upper,
                "unit": get_column_unit(column),
                "season": row["season"],
                "storm_set": storm_set.name if storm_set else None,
                "provenance": storm_set.describe_provenance()
                if storm_set
                else self._describe_rainfall_method(),
            }

    def _describe_rainfall_method(self) -> str:
        origin = {"pot": "observed", "sst": "transposed"}.get(self.settings.method, self.settings.method)
        return f"{origin} from {self.rain_product}" if self.rain_product else origin

    def build_labelled_answer(self) -> pd.DataFrame:
        """Return the values of the rainfall and flood curves, each with the `label` to display."""
        table = pd.DataFrame(self._iterate_frequency_rows(), columns=_ANSWER_COLUMNS)
        labels = []
        for quantity, season in zip(table["quantity"], table["season"], strict=True):
            suffix = "" if season == ALL_YEAR else ", seasonal"
            labels.append(f"{self.return_period_years:g}-year {quantity}{suffix}")
        return table.assign(label=labels)

    def explain_missing_return_periods(self) -> str | None:
        """Return the reason that return periods are withheld, or None if they are not."""
        if self.checks and not self.has_rainfall_curve and not self.has_flood_curve:
            if self.checks.hour_count < 24 * 365:
                length = f"{self.checks.hour_count / 24:,.0f} days"
            else:
                length = f"{self.checks.observed_years:.1f} observed years or seasons"
            return f"There are no return periods: the record covers {length}, and they need five years."
        if self.flood and self.flood.no_curve_reason:
            return f"Floods have no return periods: {self.flood.no_curve_reason}."
        return None

    def get_display_parts(self) -> DisplayParts:
        return [self.title, str(self), *self.cautions, f"The report is {self.directory / 'report.html'}"]

    def __repr__(self) -> str:
        return f"<StudyResults of {self.study_name}, with the tables {', '.join(self.tables)}>"

    def __str__(self) -> str:
        units = self.units
        lines = []
        if self.is_synthetic:
            lines.append("The rain is synthetic: these numbers describe no real place.")
        lines += [f"{verdict.headline} {verdict.details}" for verdict in self.verdicts]
        for row in self.build_labelled_answer().itertuples():
            text = "not resolved" if pd.isna(row.value) else units.format_quantity(row.value, row.unit)
            if not pd.isna(row.upper):
                text += f" (90% confidence limits {units.format_interval(row.lower, row.upper, row.unit)})"
            lines.append(f"{row.label}: {text}")
        if (maximum := self.max_observed_depth) and not self.has_rainfall_curve:
            lines.append(f"{maximum.label}: {units.format_quantity(maximum.value, 'mm')} ({maximum.note})")
        for event in self._iterate_event_rows():
            if "storm_set" not in event and event["provenance"] != "design":
                continue
            value = units.format_quantity(event["value"], event["unit"])
            lines.append(f"{event['quantity'][0].upper()}{event['quantity'][1:]}: {value}")
        if reason := self.explain_missing_return_periods():
            lines.append(reason)
        return "\n".join(lines)
