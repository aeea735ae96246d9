"""Measure the storms of a catalog in every position. Each is one event, whatever the duration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenError
from stormgen.frequency.filled_gaps import is_core_interpolated
from stormgen.frequency.gaps import AnalysisRecord, interpolate_fields
from stormgen.frequency.peak_scanner import TRACE_MM
from stormgen.frequency.placement import compute_enclosing_window, shift_slice
from stormgen.frequency.search import DetectedStorm
from stormgen.frequency.storm_catalog import CatalogStorm, StormCatalog
from stormgen.frequency.targets import SearchTarget
from stormgen.frequency.top_storms import TopStorms
from stormgen.rainfall.artefacts.detection import ArtefactKind
from stormgen.rainfall.record import Depths
from stormgen.rainfall.rolling import compute_rolling_totals
from stormgen.runtime import Progress


class _BasinRain(NamedTuple):
    """Basin means (step, position): all rain with gaps as zero, the gaps, and any interpolated rain."""

    means_mm: Depths
    is_missing: NDArray[np.bool_]
    filled_mm: Depths | None


class _StormFields(NamedTuple):
    """A storm's rain (step, y, x) with short gaps filled, and only the filled values if there are any."""

    depths_mm: Depths
    filled_mm: Depths | None
    filled_count: int
    has_data: NDArray[np.bool_]


class _StormReader:
    """Reads each storm once, on the window that encloses all `targets`."""

    def __init__(self, targets: Sequence[SearchTarget]) -> None:
        self._rows, self._columns = compute_enclosing_window([target.placements for target in targets])
        self._mean_functions = {target: target.placements.create_basin_means() for target in targets}

    def read_fields(self, record: AnalysisRecord, storm: CatalogStorm) -> _StormFields:
        steps = slice(storm.start_index, storm.stop_index)
        fields = np.array(record.rain.variable[steps, self._rows, self._columns].values)
        if not np.isnan(fields.max()):
            return _StormFields(fields, None, 0, np.ones(len(fields), bool))
        filled_counts, filled_fields = interpolate_fields(fields, record.max_interpolated_steps)
        return _StormFields(fields, filled_fields, int(filled_counts.sum()), ~np.isnan(fields).all((1, 2)))

    def compute_basin_rain(self, fields: _StormFields, target: SearchTarget) -> _BasinRain:
        placements = target.placements
        rows = shift_slice(placements.rows, -self._rows.start)
        columns = shift_slice(placements.columns, -self._columns.start)
        (means_mm,) = self._mean_functions[target](fields.depths_mm[:, rows, columns])
        is_missing = np.isnan(means_mm)
        filled_mm = None
        if fields.filled_mm is not None:
            filled_mm = placements.compute_means(fields.filled_mm[:, rows, columns])
        return _BasinRain(np.where(is_missing, 0, means_mm), is_missing, filled_mm)


def search_catalog(
    record: AnalysisRecord, catalog: StormCatalog, top_storms: TopStorms, progress: Progress | None
) -> None:
    """Add every storm of `catalog` to `top_storms`, whose coverage is indexed by the catalog's calendar."""
    targets = list(top_storms.states)
    _check_durations(record, catalog, targets)
    reader = _StormReader(targets)
    screened_record, top_storms.flagged_parts = record.start_screening()
    data_step_count = 0
    for storm_count, storm in enumerate(catalog.storms, 1):
        storm_fields = reader.read_fields(screened_record, storm)
        top_storms.counters.interpolated_value_count += storm_fields.filled_count
        top_storms.counters.read_value_count += storm_fields.depths_mm.size
        data_step_count += int(storm_fields.has_data.sum())
        for target, state in top_storms.states.items():
            basin_rain = reader.compute_basin_rain(storm_fields, target)
            state.observed_hours += (~basin_rain.is_missing[storm_fields.has_data]).sum(0)
            state.total_rain_mm += basin_rain.means_mm.sum(0)
            for duration, heap in state.heaps.items():
                heap.add_storm(*_measure_storm(storm, basin_rain, target, duration))
        if progress:
            progress(storm_count, len(catalog.storms))
    _remove_recurring_clutter(record, catalog, top_storms, reader)

    # A position is observed for the same fraction of the searched time as of the storms.
    for state in top_storms.states.values():
        state.coverage[:] = catalog.is_searched
        state.observed_hours *= catalog.is_searched.sum() / max(1, data_step_count)


def _remove_recurring_clutter(
    record: AnalysisRecord, catalog: StormCatalog, top_storms: TopStorms, reader: _StormReader
) -> None:
    """Measure again the storms that have recurring clutter, which is known only after all have been read."""
    if record.screen is None:
        return
    artefacts = record.screen.list_artefacts(top_storms.flagged_parts)
    top_storms.flagged_parts = [artefacts.cells]
    clutter_steps = artefacts.cells["step"][artefacts.cells["kind"] == ArtefactKind.CLUTTER]
    screened_record = AnalysisRecord(artefacts.remove(interpolate=True), record.is_used)
    for storm in catalog.storms:
        if not np.any((clutter_steps >= storm.start_index) & (clutter_steps < storm.stop_index)):
            continue
        storm_fields = reader.read_fields(screened_record, storm)
        for target, state in top_storms.states.items():
            basin_rain = reader.compute_basin_rain(storm_fields, target)
            for duration, heap in state.heaps.items():
                heap.remove_catalog_storm(storm.number)
                heap.add_storm(*_measure_storm(storm, basin_rain, target, duration))


def _check_durations(record: AnalysisRecord, catalog: StormCatalog, targets: Sequence[SearchTarget]) -> None:
    storm_steps = [storm.stop_index - storm.start_index for storm in catalog.storms]
    storm_hours = int(np.median(storm_steps)) * record.step_hours
    longest_duration = max(max(target.durations) for target in targets)
    if longest_duration > storm_hours:
        raise StormGenError(
            t"The catalog's storms last {storm_hours} hours, and have no {longest_duration}-hour depth; "
            t"give {Parameter('hours')} of at most {storm_hours}."
        )


def _measure_storm(
    storm: CatalogStorm, rain: _BasinRain, target: SearchTarget, duration: int
) -> tuple[DetectedStorm, Depths]:
    step_count = len(rain.means_mm)
    window_steps = min(duration // target.step_hours, step_count)
    totals_mm = compute_rolling_totals(rain.means_mm, window_steps).astype(np.float32)
    window_start, peak_position = divmod(int(totals_mm.argmax()), totals_mm.shape[1])
    window_stop = window_start + window_steps
    if target.settings.duration_correction:
        depths_mm = totals_mm.max(0)
        start, stop = 0, step_count
    else:
        depths_mm = totals_mm[window_start]
        start, stop = window_start, window_stop

    core_steps = slice(max(window_start - 1, 0), window_stop + 1)
    is_censored = bool(rain.is_missing[core_steps, peak_position].any())
    if rain.filled_mm is not None:
        is_censored |= is_core_interpolated(depths_mm, rain.filled_mm[core_steps].sum(0))
    peak_mm = float(depths_mm[peak_position])
    detected_storm = DetectedStorm(
        peak_mm=peak_mm if peak_mm > TRACE_MM else 0.0,
        peak_index=storm.start_index + window_stop - 1,
        first_index=storm.start_index + start,
        last_index=storm.start_index + stop - 1,
        peak_position=peak_position,
        is_censored=is_censored,
        catalog_number=storm.number,
        calendar_index=storm.calendar_index,
    )
    return detected_storm, depths_mm
