"""Detect the storms in an interval of rain, for all targets and durations in one pass."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stormgen.frequency.basin_convolution import BasinMeans
from stormgen.frequency.peak_scanner import TRACE_MM, PeakScanner
from stormgen.frequency.placement import Window, shift_slice
from stormgen.frequency.targets import SearchTarget
from stormgen.rainfall.record import Depths, as_slice
from stormgen.rainfall.rolling import accumulate_in_place
from stormgen.runtime.prefetch import prefetch_items

BATCH_VALUE_COUNT = 2**17  # Small enough to stay in the CPU cache between the steps of the search.
_MAX_BATCH_HOURS = 1024
_PREFETCHED_BATCH_COUNT = 16


class DetectedStorm(NamedTuple):
    """A storm of one duration. Storms sort by `peak_mm`.

    Its largest total is `peak_mm`, in the window that ends with the hour `peak_index`, at the flat position
    index `peak_position`. It covers the hours from `first_index` to `last_index` inclusive. It `is_censored`
    if its rain at the peak position adjoins a gap. A storm from a catalog has its `catalog_number`, and
    the `calendar_index` that dates it on the catalog's calendar.
    """

    peak_mm: float
    peak_index: int
    first_index: int
    last_index: int
    peak_position: int
    is_censored: bool
    catalog_number: int | None = None
    calendar_index: int | None = None

    @property
    def exposure_index(self) -> int:
        """The index, in the arrays of an `Exposure`, of the step that gives the storm its month and year."""
        return self.peak_index if self.calendar_index is None else self.calendar_index


class Detection(NamedTuple):
    """A storm from the search at `search_index`, with its largest total in each position."""

    search_index: int
    duration: int
    storm: DetectedStorm
    depths_mm: Depths


class StormSearch:
    """An incremental search of a record of `hour_count` hours, which buffers only unfinished storms.

    Parameters
    ----------
    target
        The placements and durations to search.
    hour_count
        The length of the record.
    start_indices
        For each duration, the earliest hour of its next storm. This is the only state carried over from
        earlier hours.
    min_peaks_mm
        For each duration, the peak that a storm must exceed to be reported.
    totals_start_index
        The first hour that counts towards `missing_hours` and `total_rain_mm`.

    Attributes
    ----------
    coverage
        The fraction of positions with data, for each hour.
    missing_hours, total_rain_mm
        For each position, the hours in which it lacks data although the grid has some, and its total rain.
    """

    def __init__(
        self,
        target: SearchTarget,
        hour_count: int,
        start_indices: Sequence[int] | None = None,
        min_peaks_mm: Sequence[float] | None = None,
        totals_start_index: int = 0,
    ) -> None:
        self.target = target
        position_count = target.placements.position_count
        self.coverage = np.zeros(hour_count, np.float32)
        self.missing_hours = np.zeros(position_count)
        self._total_rain_offset_mm = np.zeros(position_count)

        zeros = [0] * len(target.durations)
        self._scanners = [
            PeakScanner(
                duration // target.step_hours, target.compute_wait_hours(duration), start_index, min_peak_mm
            )
            for duration, start_index, min_peak_mm in zip(
                target.durations, start_indices or zeros, min_peaks_mm or zeros, strict=True
            )
        ]
        self._totals_start_index = totals_start_index
        self._allowed_position_count = np.count_nonzero(target.placements.factor)
        self._domain_means_mm = np.zeros(hour_count, np.float32)
        # There is one row for each wet or partly missing hour; see `PeakScanner`. The totals of rows before
        # `_first_buffered_row` are replaced by None.
        self._hour_indices: list[int] = []
        self._totals: list[Any] = [np.zeros(position_count, np.float32)]
        self._summed_maxima_mm = [0.0]
        self._missing_mask_by_row: dict[int, NDArray[np.bool_]] = {}
        self._first_buffered_row = 0

    @property
    def start_indices(self) -> list[int]:
        return [scanner.start_index for scanner in self._scanners]

    @property
    def total_rain_mm(self) -> NDArray[np.float64]:
        return self._total_rain_offset_mm + self._totals[-1]

    def add_hours(self, hour_indices: NDArray[np.intp], means_mm: Depths) -> None:
        """Append basin means (hour, position) for wet or partly missing hours. They are overwritten."""
        first_counted_row = hour_indices.searchsorted(self._totals_start_index)
        domain_means_mm = means_mm.mean(1)
        if np.isnan(domain_means_mm).any():
            is_missing = np.isnan(means_mm)
            np.copyto(means_mm, 0, where=is_missing)
            domain_means_mm = means_mm.mean(1)
            self.missing_hours += is_missing[first_counted_row:].sum(0, np.int32)
            self.coverage[hour_indices] = 1 - is_missing.sum(1, np.int32) / self._allowed_position_count
            self._missing_mask_by_row.update(enumerate(is_missing, len(self._hour_indices)))
        self._domain_means_mm[hour_indices] = domain_means_mm.round(4)

        # Rebase the cumulative totals when that is cheap, so that they keep their float32 precision.
        buffered_totals = self._totals[self._first_buffered_row :]
        if len(hour_indices) >= len(buffered_totals):
            self._total_rain_offset_mm += buffered_totals[0]
            self._totals[self._first_buffered_row :] = np.subtract(buffered_totals, buffered_totals[0])
        self._summed_maxima_mm += (self._summed_maxima_mm[-1] + means_mm.max(1).cumsum(dtype=float)).tolist()
        if first_counted_row:
            self._total_rain_offset_mm -= means_mm[:first_counted_row].sum(0, float)
        means_mm[0] += self._totals[-1]
        accumulate_in_place(means_mm)
        self._hour_indices += hour_indices.tolist()
        self._totals.extend(means_mm)

    def pop_finished_storms(self, stop_index: float) -> Iterator[tuple[int, DetectedStorm, Depths]]:
        """Yield (duration, storm, depths) for each storm that no hour from `stop_index` on can change."""
        for scanner in self._scanners:
            while scanner.advance_to_peak(
                self._hour_indices, self._totals, self._summed_maxima_mm, stop_index
            ):
                last_index = self._find_last_hour(self._hour_indices[scanner.peak_row], scanner.wait_hours)
                if scanner.peak_mm > scanner.min_peak_mm:
                    stop_row = bisect_right(self._hour_indices, last_index)
                    yield scanner.duration * self.target.step_hours, *self._build_storm(scanner, stop_row)
                scanner.reset(last_index + 1)
        self._release_finished_rows()

    def _release_finished_rows(self) -> None:
        first_needed_row = bisect_left(self._hour_indices, min(self.start_indices) - 1)
        for row in range(self._first_buffered_row, first_needed_row):
            self._totals[row] = None
            self._missing_mask_by_row.pop(row, None)
        self._first_buffered_row = max(self._first_buffered_row, first_needed_row)

    def _find_last_hour(self, peak_index: int, wait_hours: int) -> int:
        """Return a storm's last hour. Duration correction extends it to the driest observed hour ahead."""
        last_index = peak_index + self.target.separation_steps
        if not self.target.settings.duration_correction:
            return last_index
        following_hours = slice(last_index + 1, peak_index + wait_hours + 1)
        coverage = self.coverage[following_hours]
        if not len(coverage):
            return last_index
        means_mm = self._domain_means_mm[following_hours]
        driest_offset = int(means_mm.argmin())
        if not coverage[driest_offset]:
            if not coverage.any():
                return last_index
            driest_offset = int(np.where(coverage > 0, means_mm, np.inf).argmin())
        return following_hours.start + driest_offset

    def _build_storm(self, scanner: PeakScanner, stop_row: int) -> tuple[DetectedStorm, Depths]:
        hour_indices = self._hour_indices
        depths_mm = scanner.compute_window_totals(hour_indices, self._totals, scanner.peak_row)
        peak_position = int(depths_mm.argmax())
        if self.target.settings.duration_correction:
            rows = range(scanner.first_row, stop_row)
            first_full_window_index = hour_indices[scanner.first_row] + scanner.duration
            for row in rows:
                # Skip a window if the next starts in the same hour, since that total is at least as large.
                if row + 1 == stop_row or hour_indices[row + 1] >= first_full_window_index:
                    window_totals = scanner.compute_window_totals(hour_indices, self._totals, row)
                    np.maximum(depths_mm, window_totals, out=depths_mm)
        else:
            rows = range(scanner.find_window_start(hour_indices, scanner.peak_row), scanner.peak_row + 1)
        storm = DetectedStorm(
            peak_mm=scanner.peak_mm,
            peak_index=hour_indices[scanner.peak_row],
            first_index=hour_indices[rows[0]],
            last_index=hour_indices[rows[-1]],
            peak_position=peak_position,
            is_censored=self._is_censored(rows, peak_position),
        )
        return storm, depths_mm

    def _is_censored(self, rows: range, position: int) -> bool:
        """Return whether data is missing at `position` during its rain in `rows`, or an hour either side."""
        hour_indices = self._hour_indices[rows.start : rows.stop]
        if not self._missing_mask_by_row and self._is_observed(hour_indices[0] - 1, hour_indices[-1] + 2):
            return False
        hyetograph_mm = np.diff([totals[position] for totals in self._totals[rows.start : rows.stop + 1]])
        wet_offsets = np.flatnonzero(hyetograph_mm >= min(TRACE_MM, hyetograph_mm.max()))
        start_index = hour_indices[wet_offsets[0]] - 1
        stop_index = hour_indices[wet_offsets[-1]] + 2
        for row in range(
            bisect_left(self._hour_indices, start_index), bisect_left(self._hour_indices, stop_index)
        ):
            if row in self._missing_mask_by_row and self._missing_mask_by_row[row][position]:
                return True
        return not self._is_observed(start_index, stop_index)

    def _is_observed(self, start_index: int, stop_index: int) -> bool:
        """Return whether every hour of the interval lies in the record and has data in some position."""
        if start_index < 0:
            return False
        return bool(np.count_nonzero(self.coverage[start_index:stop_index]) == stop_index - start_index)


class _WindowGroup(NamedTuple):
    """Searches whose positions cover the same `window`, and which therefore share one Fourier transform."""

    window: Window
    compute_means: BasinMeans
    searches: list[StormSearch]


class _BlockCoverage(NamedTuple):
    """Whether each of the record's `hours` has data in any cell."""

    hours: slice
    has_data: NDArray[np.bool_]


class _BatchMeans(NamedTuple):
    """The basin means (hour, position) of each search in `group`."""

    hour_indices: NDArray[np.intp]
    group: _WindowGroup
    means_mm: list[Depths]


def run_searches(
    blocks: Iterable[tuple[int, Depths]],
    origin: tuple[int, int],
    searches: Sequence[StormSearch],
    stop_index: float = np.inf,
    has_data_out: NDArray[np.bool_] | None = None,
) -> Iterator[Detection]:
    """Yield the storms in `blocks` of (start index, fields), whose first cell is the grid cell `origin`.

    More rain may follow from the hour `stop_index`, so storms that it could change are not yielded. Hours
    that contain any data are set to True in `has_data_out`. `blocks` may be advanced on another thread.
    """
    groups = _group_by_window(searches, origin)

    def pop_detections(known_stop_index: float) -> Iterator[Detection]:
        for search_index, search in enumerate(searches):
            for duration, storm, depths_mm in search.pop_finished_storms(known_stop_index):
                yield Detection(search_index, duration, storm, depths_mm)

    max_group_size = max(len(group.searches) for group in groups)
    buffer_size = math.ceil(_PREFETCHED_BATCH_COUNT / max_group_size)
    for batch in prefetch_items(_iterate_batches(blocks, groups), buffer_size):
        if isinstance(batch, _BlockCoverage):
            for search in searches:
                search.coverage[batch.hours] = batch.has_data
            if has_data_out is not None:
                has_data_out[batch.hours] = batch.has_data
            continue
        for search, means_mm in zip(batch.group.searches, batch.means_mm, strict=True):
            search.add_hours(batch.hour_indices, means_mm)
        if batch.group is groups[-1]:
            yield from pop_detections(int(batch.hour_indices[-1]) + 1)
    yield from pop_detections(stop_index)


def _iterate_batches(
    blocks: Iterable[tuple[int, Depths]], groups: Sequence[_WindowGroup]
) -> Iterator[_BlockCoverage | _BatchMeans]:
    """Yield each block's coverage, and then the basin means of each batch of its hours, for each group."""
    for start_index, fields in blocks:
        max_depths_mm = fields.max((1, 2))
        has_data = ~np.isnan(max_depths_mm)
        if not has_data.all():
            has_data = ~np.isnan(np.fmax.reduce(fields, (1, 2)))
        yield _BlockCoverage(slice(start_index, start_index + len(fields)), has_data)

        # The maximum of a partly missing hour is NaN, so only complete dry hours are skipped.
        needed_offsets = np.flatnonzero(has_data & (max_depths_mm != 0))
        batch_hours = min(max(1, BATCH_VALUE_COUNT // fields[0].size), _MAX_BATCH_HOURS)
        for batch_start in range(0, len(needed_offsets), batch_hours):
            offsets = needed_offsets[batch_start : batch_start + batch_hours]
            for group in groups:
                means_mm = group.compute_means(fields[as_slice(offsets), *group.window])
                yield _BatchMeans(start_index + offsets, group, means_mm)


def _group_by_window(searches: Sequence[StormSearch], origin: tuple[int, int]) -> list[_WindowGroup]:
    searches_by_window = defaultdict[Window, list[StormSearch]](list)
    for search in searches:
        placements = search.target.placements
        window = shift_slice(placements.rows, -origin[0]), shift_slice(placements.columns, -origin[1])
        searches_by_window[window].append(search)
    groups = []
    for window, window_searches in searches_by_window.items():
        kernels = [search.target.placements.kernel for search in window_searches]
        factors = [search.target.placements.factor for search in window_searches]
        bands = [search.target.placements.bands for search in window_searches]
        groups.append(_WindowGroup(window, BasinMeans(kernels, factors, bands), window_searches))
    return groups
