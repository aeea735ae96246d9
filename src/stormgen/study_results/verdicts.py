"""State in plain sentences whether each alternative meets the study's criteria in each storm set."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from stormgen.flood import FloodModel
from stormgen.plurals import format_count
from stormgen.study_results.formatting import ReportUnits, format_number, join_words
from stormgen.study_results.storm_sets import StormSetSummary

CRITERIA = ("overtopping", "low_freeboard", "excess_outflow")
"""The prefixes of the `_count` and `_aep` columns in `StormSetSummary.alternatives`."""


class Verdict(NamedTuple):
    """`is_adequate` is None if nothing fails, but some storms do not resolve the target return period."""

    headline: str
    details: str
    is_adequate: bool | None


def has_failed(summary: StormSetSummary, row: pd.Series, criterion: str, return_period_years: float) -> bool:
    """Return True if any storm fails `criterion` or, for storms with rates, if it fails too often."""
    if summary.has_rates:
        return bool(row[f"{criterion}_aep"] > 1 / return_period_years)
    return bool(row[f"{criterion}_count"] > 0)


def build_verdicts(
    alternatives: Mapping[str, FloodModel],
    storm_sets: Sequence[StormSetSummary],
    return_period_years: float,
    allowable_outflow_m3s: float | None,
    units: ReportUnits,
) -> list[Verdict]:
    """Return a verdict for each alternative that has ponds, or an allowable outflow to meet."""
    return [
        _VerdictBuilder(index, storm_sets, return_period_years, units).build(
            name, model, allowable_outflow_m3s
        )
        for index, (name, model) in enumerate(alternatives.items())
        if storm_sets and (model.ponds or allowable_outflow_m3s is not None)
    ]


class _VerdictBuilder:
    """Describes the alternative in row `index` of each storm set's table."""

    def __init__(
        self,
        index: int,
        storm_sets: Sequence[StormSetSummary],
        return_period_years: float,
        units: ReportUnits,
    ) -> None:
        self.rows = [(summary, summary.alternatives.iloc[index]) for summary in storm_sets]
        self.return_period_years = return_period_years
        self.units = units

    def build(self, name: str, model: FloodModel, allowable_outflow_m3s: float | None) -> Verdict:
        outflow = self.units.format_quantity(allowable_outflow_m3s or 0, "m3s")
        subject = self._describe_subject(name, model)
        phrases = {
            "overtopping": "A pond overtops",
            "low_freeboard": "Freeboard is less than required",
            "excess_outflow": f"The peak exceeds the allowable {outflow}",
        }
        failures = {criterion: self._list_failures(criterion) for criterion in CRITERIA}
        if failures["low_freeboard"] == failures["overtopping"]:  # An overtopped pond has no freeboard.
            failures["low_freeboard"] = []
        sentences = [
            f"{phrases[criterion]} in {self._join_events(events)}."
            for criterion, events in failures.items()
            if events
        ]
        if sentences:
            if model.ponds and not failures["overtopping"]:
                sentences.insert(0, "No pond overtops" + self._qualify_by_event() + ".")
            if passed_names := self._list_passed_sets():
                sentences.append(f"It meets the criteria in {join_words(passed_names)}.")
            headline = (
                f"{subject} does not hold."
                if failures["overtopping"]
                else f"{subject} does not meet the criteria."
            )
            return Verdict(headline, " ".join(sentences), False)

        unresolved = [f"“{summary.name}”" for summary, row in self.rows if pd.isna(row["peak_m3s"])]
        if unresolved:
            details = (
                f"No criterion fails in more frequent events, but the storms of {join_words(unresolved)} do "
                f"not resolve the {self.return_period_years:g}-year event."
            )
            return Verdict(f"{subject} cannot be assessed.", details, None)
        clauses = ["no pond overtops"] if model.ponds else []
        if any(pond.min_freeboard_m for pond in model.ponds):
            clauses.append("the required freeboard remains")
        if allowable_outflow_m3s is not None:
            clauses.append(f"the peak is within the allowable {outflow}")
        events = self._join_events([self._describe_all_storms(summary) for summary, _ in self.rows])
        headline = f"{subject} holds." if model.ponds else f"{subject} meets the criteria."
        return Verdict(headline, f"In {events}, {join_words(clauses)}.{self._describe_margins(name)}", True)

    def _join_events(self, events: list[str]) -> str:
        is_every_storm = events == [self._describe_all_storms(summary) for summary, _ in self.rows]
        if is_every_storm and len(events) > 1 and not any(summary.has_rates for summary, _ in self.rows):
            return f"every storm of {'both' if len(events) == 2 else f'all {len(events)}'} storm sets"
        return join_words(events)

    def _describe_margins(self, name: str) -> str:
        """Return the least freeboard and the longest drawdown time, or "" if any storms have rates."""
        tables = [summary.ponds for summary, _ in self.rows if not summary.ponds.empty]
        if not tables or any(summary.has_rates for summary, _ in self.rows):
            return ""
        ponds = pd.concat(tables)
        ponds = ponds[ponds["alternative"] == name]
        clauses = []
        if pd.notna(freeboard_m := ponds["freeboard_m"].min()):
            clauses.append(f"least freeboard is {self.units.format_quantity(freeboard_m, 'm')}")
        if math.isfinite(drawdown_h := ponds["drawdown_h"].max()):
            clauses.append(f"longest drawdown time is {format_number(drawdown_h)} hours")
        return f" The {', and the '.join(clauses)}." if clauses else ""

    def _describe_subject(self, name: str, model: FloodModel) -> str:
        ponds = [pond for pond in model.ponds if not pond.existing]
        subject = {"The project": name, "Existing conditions": "The existing basin"}.get(name, f"“{name}”")
        if not ponds:
            return subject
        volume = self.units.format_quantity(sum(pond.storage_m3[-1] for pond in ponds), "m3")
        return f"{subject} ({volume} in {format_count(len(ponds), 'pond')})"

    def _describe_all_storms(self, summary: StormSetSummary) -> str:
        if summary.has_rates:
            season = "" if "seasonal" not in summary.season else " seasonal"
            return f"the {self.return_period_years:g}-year{season} event of “{summary.name}”"
        if summary.is_ensemble:
            return f"all {summary.storm_count:,} storms of “{summary.name}”"
        return f"“{summary.name}”"

    def _qualify_by_event(self) -> str:
        has_rates = any(summary.has_rates for summary, _ in self.rows)
        return f" up to the {self.return_period_years:g}-year event" if has_rates else ""

    def _list_failures(self, criterion: str) -> list[str]:
        events = []
        for summary, row in self.rows:
            if not has_failed(summary, row, criterion, self.return_period_years):
                continue
            if summary.has_rates:
                events.append(
                    f"{self._describe_all_storms(summary)} (AEP of failure "
                    f"{100 * row[f'{criterion}_aep']:.2g}%)"
                )
            elif summary.is_ensemble and row[f"{criterion}_count"] < summary.storm_count:
                count = row[f"{criterion}_count"]
                events.append(
                    f"{count:,} of the {format_count(summary.storm_count, 'storm')} of “{summary.name}”"
                )
            else:
                events.append(self._describe_all_storms(summary))
        return events

    def _list_passed_sets(self) -> list[str]:
        return [
            self._describe_all_storms(summary)
            for summary, row in self.rows
            if pd.notna(row["peak_m3s"])
            and not any(has_failed(summary, row, name, self.return_period_years) for name in CRITERIA)
        ]
