"""Assign occurrence rates to detected storms, from the exposure of the record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stormgen.errors import StormGenError
from stormgen.extremes.exposure import Exposure, RecordCalendar, require_record_years
from stormgen.frequency.daily_totals import measure_daily_fraction
from stormgen.frequency.gaps import AnalysisRecord
from stormgen.frequency.placement import compute_density_weights
from stormgen.frequency.search import DetectedStorm
from stormgen.frequency.targets import SearchTarget
from stormgen.frequency.top_storms import TargetState, TopStorms
from stormgen.frequency.weighted import WeightedStorms
from stormgen.rainfall.grid import FloatArray, Grid
from stormgen.rainfall.record import HOUR, Depths


@dataclass(frozen=True)
class TargetResult:
    """One target's retained storms, with their depths and occurrence rates.

    Attributes
    ----------
    target, grid, season
        What was searched, the grid of the rain, and the days to which the rates apply.
    first_hour_end
        The end of the record's first time step.
    position_coverage
        The fraction of the observed time in which each position has data; zero if it is not allowed.
    total_rain_mm
        Each position's total rain.
    storms, weighted
        By duration, the storms in descending order of peak, and their depths and rates in the same order. The
        positions of `weighted` are those with nonzero `position_coverage`.
    max_omitted_mm
        By duration, the peak of the largest storm that was not retained, or zero.
    daily_fraction
        The fraction of the record that is daily totals, spread evenly over shorter steps.
    """

    target: SearchTarget
    grid: Grid
    season: str
    first_hour_end: np.datetime64
    position_coverage: FloatArray
    total_rain_mm: FloatArray
    storms: dict[int, list[DetectedStorm]]
    weighted: dict[int, WeightedStorms]
    max_omitted_mm: dict[int, float]
    daily_fraction: float

    @property
    def name(self) -> str:
        return self.target.placements.name

    def get_hour_end_times(self, hour_indices: Any) -> Any:
        """Return the end time of an hour index, or of each in an array. Indices may lie beyond the record."""
        return self.first_hour_end + hour_indices * self.target.step_hours * HOUR


def compute_rates(
    top_storms: TopStorms, calendar: RecordCalendar, record: AnalysisRecord
) -> dict[SearchTarget, TargetResult]:
    """Return the result for each target of a finished search. This finalizes the search's depth tables."""
    first_target, first_state = next(iter(top_storms.states.items()))
    storms = [entry.storm for entry in first_state.heaps[max(first_state.heaps)].entries]
    daily_fraction = measure_daily_fraction(record, first_target, storms)
    return {
        target: _compute_target_rates(target, state, calendar, record, daily_fraction)
        for target, state in top_storms.states.items()
    }


def _compute_target_rates(
    target: SearchTarget,
    state: TargetState,
    calendar: RecordCalendar,
    record: AnalysisRecord,
    daily_fraction: float,
) -> TargetResult:
    subject = f"The rain over {target.placements.name or 'the basin'}"
    # Coverage is relative to the best hour, because positions that are never observed, such as those beyond a
    # radar's range, are not part of the domain.
    relative_coverage = state.coverage.astype(float) / (state.coverage.max() or 1)
    exposure = calendar.compute_exposure(relative_coverage * target.step_hours)
    require_record_years(exposure.years, subject)
    is_allowed = target.placements.factor.ravel() > 0
    result = TargetResult(
        target=target,
        grid=Grid.from_rain(record.rain),
        season=exposure.season,
        first_hour_end=record.rain["time"].values[0],
        position_coverage=state.observed_hours / relative_coverage.sum() * is_allowed,
        total_rain_mm=state.total_rain_mm,
        storms={},
        weighted={},
        max_omitted_mm={},
        daily_fraction=daily_fraction,
    )

    retained_count = target.settings.storms or round(target.settings.storms_per_year * exposure.years)
    for duration, heap in state.heaps.items():
        entries = [entry for entry in heap.entries if exposure.in_season[entry.storm.exposure_index]]
        if not entries:
            raise StormGenError(f"{subject} contains no storms; check the variable and its units.")
        entries.sort(reverse=True)
        retained_entries = entries[:retained_count]
        omitted_entries = entries[retained_count:]

        scale = target.compute_interval_factor(duration, daily_fraction) * target.settings.warming_factor
        storms = [entry.storm._replace(peak_mm=scale * entry.storm.peak_mm) for entry in retained_entries]
        slots = [entry.slot for entry in retained_entries]
        depths_mm = heap.depth_table.finalize(slots, result.position_coverage > 0, scale)
        result.storms[duration] = storms
        result.weighted[duration] = _create_weighted_storms(result, storms, depths_mm, exposure, duration)
        result.max_omitted_mm[duration] = scale * omitted_entries[0].storm.peak_mm if omitted_entries else 0.0
    return result


def _create_weighted_storms(
    result: TargetResult,
    storms: Sequence[DetectedStorm],
    depths_mm: Depths,
    exposure: Exposure,
    duration_h: int,
) -> WeightedStorms:
    is_observed = result.position_coverage > 0
    position_weights = is_observed * result.target.placements.compute_position_areas()
    if result.target.settings.placement == "density":
        peak_positions = [storm.peak_position for storm in storms]
        position_weights *= compute_density_weights(result.target.placements, peak_positions)
    position_shares = position_weights / (position_weights @ result.position_coverage)

    peak_indices = np.array([storm.peak_index for storm in storms])
    exposure_indices = [storm.exposure_index for storm in storms]
    peak_labels = np.datetime_as_string(result.get_hour_end_times(peak_indices), "m", "UTC")
    return WeightedStorms(
        depth_mm=depths_mm,
        rate_per_year=1 / exposure.month_years[exposure_indices],
        position_share=position_shares[is_observed],
        parent=np.array(peak_labels.tolist()),
        years=exposure.years,
        year=exposure.year_index[exposure_indices],
        year_lengths=exposure.year_lengths,
        censored=np.array([storm.is_censored for storm in storms]),
        duration_h=duration_h,
    )
