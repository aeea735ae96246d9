"""Decide whether values without time bounds are running totals, and find the start of each total.

The product or the variable's description decides where it can. One test of the values confirms that, and
refuses undeclared totals: a total decreases only at a reset, so never in two consecutive steps.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.file_segment import MISSING_CODES, FileSegment
from stormgen.rainfall.decoding.units import format_period
from stormgen.rainfall.record import BLOCK_VALUES, SECOND, ZERO_DURATION, Depths, Times

NOISE_MM = 0.1
"""Packing can lower a total by this much. A larger decrease is a reset or, in a few cells, a fault."""
CUMULATIVE_LABEL_PATTERN = re.compile(
    r"cumulative|running.total|(since|from).(the.)?(start|beginning)", re.IGNORECASE
)
_ACCUMULATION_LABEL_PATTERN = re.compile(r"accum|cumul|total|running|since|_acc\b", re.IGNORECASE)
_MAX_TESTED_CHANGES = 48
_MIN_DISTINCT_GAINS = 12  # With fewer, a total is only suspected, and is never differenced unasked.
_MIN_RISES = 5  # The onset of a storm often rises for fewer steps than this.
_MIN_CYCLES = 12  # This many decreases in per-step depths are periodic by chance in 1 of 2,000 records.
_FIRST_BATCH_SIZE = 6  # A few fields are often conclusive.


def assign_total_starts(segments: Sequence[FileSegment]) -> Sequence[FileSegment]:
    """Return the segments, with `starts` set if they hold running totals whose starts the files omit."""
    is_presumed = all(segment.presumed_starts is not None for segment in segments)
    if is_presumed and _are_presumed_starts_consistent(segments):
        return [_mark_as_totals(segment, segment.presumed_starts) for segment in segments]
    is_declared = any(segment.units.is_cumulative and segment.starts is None for segment in segments)
    if not is_declared and not _detect_running_totals(segments):
        return segments
    end_times = _get_distinct_times(segments)
    if len(end_times) < 2 or len({segment.layout.grid.shape for segment in segments}) > 1:
        raise StormGenError(f"{segments[0].name}: a running total needs several times on one grid; add them.")
    start_times = _infer_start_times(end_times, _iterate_changes(segments))
    return [
        _mark_as_totals(segment, start_times[np.searchsorted(end_times, segment.times)])
        for segment in segments
    ]


def _mark_as_totals(segment: FileSegment, starts: Times | None) -> FileSegment:
    return replace(segment, starts=starts, units=segment.units._replace(is_cumulative=True))


@dataclass(frozen=True)
class _Change:
    """A field, compared with the last valid value of each cell. `is_decrease` marks a possible reset."""

    gains_mm: Depths
    is_decrease: bool
    has_unchanged_cells: bool
    follows_wet: bool
    is_dry: bool


def _get_distinct_times(segments: Sequence[FileSegment]) -> Times:
    return np.unique(np.concatenate([segment.times for segment in segments]))


def _iterate_fields(segments: Sequence[FileSegment]) -> Iterator[Depths]:
    """Yield the first member's field at each distinct time, in time order."""
    _, positions = np.unique(np.concatenate([segment.times for segment in segments]), return_index=True)
    offsets = np.cumsum([0, *(len(segment.times) for segment in segments)])
    segment_indices = np.searchsorted(offsets, positions, "right") - 1
    for run in np.split(np.arange(len(positions)), np.flatnonzero(np.diff(segment_indices)) + 1):
        segment_index = segment_indices[run[0]]
        segment = segments[segment_index]
        steps = positions[run] - offsets[segment_index]
        row_count, column_count = segment.layout.grid.shape
        members = [np.arange(1)] if segment.members else []
        batch_size = max(1, BLOCK_VALUES // 8 // (row_count * column_count))
        for batch in np.split(steps, range(min(batch_size, _FIRST_BATCH_SIZE), len(steps), batch_size)):
            sorted_steps, order = np.unique(batch, return_inverse=True)
            values = segment.read_totals(*members, sorted_steps, slice(0, row_count), slice(0, column_count))
            values[np.isin(values, MISSING_CODES)] = np.nan
            yield from values.reshape(-1, row_count, column_count)[order]


def _iterate_changes(segments: Sequence[FileSegment]) -> Iterator[_Change]:
    """Yield one change for each distinct time. It is a decrease if more wet cells decrease than hold."""
    previous = np.full(segments[0].layout.grid.shape, np.nan, np.float32)
    for current in _iterate_fields(segments):
        gains_mm = current - previous
        was_wet = previous > NOISE_MM
        unchanged_count = np.count_nonzero(was_wet & (np.abs(gains_mm) < NOISE_MM / 20))
        yield _Change(
            gains_mm=gains_mm[gains_mm > NOISE_MM],
            is_decrease=bool(np.count_nonzero(gains_mm < -NOISE_MM) > unchanged_count),
            has_unchanged_cells=bool(unchanged_count),
            follows_wet=bool((was_wet & ~np.isnan(current)).any()),
            is_dry=bool(np.fmax.reduce(current, None) == 0),
        )
        previous = np.where(np.isnan(current), previous, current)


def _are_presumed_starts_consistent(segments: Sequence[FileSegment]) -> bool:
    """Return False if values with one start often decrease, as they do once a user has differenced them."""
    if len({segment.layout.grid.shape for segment in segments}) > 1:
        return False
    _, positions = np.unique(np.concatenate([segment.times for segment in segments]), return_index=True)
    starts = np.concatenate([np.asarray(segment.presumed_starts) for segment in segments])[positions]
    continues_total = np.append(False, np.diff(starts) == ZERO_DURATION)
    if not continues_total.any():
        return True
    decrease_count = tested_count = 0
    for is_continuation, change in zip(continues_total, _iterate_changes(segments), strict=True):
        if is_continuation and change.follows_wet:
            decrease_count += change.is_decrease
            tested_count += 1
        if tested_count == _MAX_TESTED_CHANGES:
            break
    return 10 * decrease_count <= tested_count


@dataclass
class _Evidence:
    """Counts of the steps that follow a wet field, and the times and sizes of the changes."""

    decrease_count: int = 0
    non_decrease_count: int = 0
    hold_count: int = 0
    gain_count: int = 0
    has_dry_step: bool = False
    change_times: list[np.datetime64] = field(default_factory=list)
    distinct_gains_mm: set[float] = field(default_factory=set)

    @property
    def suggests_total(self) -> bool:
        """Whether the values rise or hold for too long to be assumed to be depths."""
        # Depths that end without ever decreasing are ambiguous after fewer steps than those that do decrease.
        is_monotonic = not self.decrease_count
        is_suspect_sooner = self.hold_count or (self.has_dry_step and self.non_decrease_count == 2)
        if self.non_decrease_count < 3 and not (is_monotonic and is_suspect_sooner):
            return False
        distinct_count = len(self.distinct_gains_mm)
        if distinct_count >= _MIN_DISTINCT_GAINS:
            return True
        # A constant field, a rectangular pulse and a linear ramp have no gains, or only repeat one or two.
        if distinct_count < 3 and self.gain_count >= 3 * distinct_count:
            return False
        # A total holds its value between showers, whereas depths rarely repeat.
        is_long_enough = is_monotonic or self.hold_count > 1 or self.non_decrease_count >= _MIN_RISES
        return is_long_enough and self.non_decrease_count >= 3 * self.decrease_count


def _collect_evidence(segments: Sequence[FileSegment], end_times: Times) -> _Evidence | None:
    """Read until _MAX_TESTED_CHANGES steps have changed. Return None at two consecutive decreases."""
    evidence = _Evidence()
    step = np.diff(end_times).min()
    last_decrease_time = None
    for end_time, change in zip(end_times, _iterate_changes(segments), strict=True):
        if change.is_decrease:
            if last_decrease_time == end_time - step:
                return None
            last_decrease_time = end_time
            evidence.decrease_count += 1
        else:
            evidence.non_decrease_count += change.follows_wet
            evidence.has_dry_step |= change.is_dry
            evidence.hold_count += change.has_unchanged_cells
            evidence.gain_count += change.gains_mm.size
            evidence.distinct_gains_mm.update(np.unique(change.gains_mm.round(2))[:_MIN_DISTINCT_GAINS])
        if change.is_decrease or change.gains_mm.size:
            evidence.change_times.append(end_time)
        if len(evidence.change_times) == _MAX_TESTED_CHANGES:
            break
    return evidence if evidence.non_decrease_count >= max(1, evidence.decrease_count - 1) else None


def _detect_running_totals(segments: Sequence[FileSegment]) -> bool:
    """Classify depths that have no time bounds. Ambiguous data is refused."""
    first_segment = segments[0]
    shape = first_segment.layout.grid.shape
    for segment in segments:
        if not segment.label or segment.units.seconds or segment.layout.grid.shape != shape:
            return False
    end_times = _get_distinct_times(segments)
    evidence = _collect_evidence(segments, end_times) if len(end_times) > 1 else None
    if evidence is None:
        return False
    if CUMULATIVE_LABEL_PATTERN.search(first_segment.label):
        return True
    if not evidence.suggests_total:
        return False

    step = np.diff(end_times).min()
    # The depths of a longer step, spread evenly over shorter ones, also never decrease twice in succession.
    may_be_disaggregated = evidence.decrease_count and _find_period(np.array(evidence.change_times)) > step
    is_conclusive = len(evidence.distinct_gains_mm) >= _MIN_DISTINCT_GAINS and (
        evidence.hold_count > 1 or not evidence.decrease_count or evidence.non_decrease_count >= _MIN_CYCLES
    )
    if _ACCUMULATION_LABEL_PATTERN.search(first_segment.label) and is_conclusive and not may_be_disaggregated:
        return True
    units = first_segment.units
    raise StormGenError(
        t"{first_segment.name}: its values only rise or hold between resets, like a running total; "
        t"if it is one give {Parameter('units', units.format('cumulative'))}, "
        t"and if not give {Parameter('units', units.format(f'over {format_period(step)}'))}."
    )


def _find_period(times: Times) -> np.timedelta64:
    """Return the longest period that fits `times`. With few times, it must also divide a day."""
    intervals_s = list(np.diff(times) // SECOND)
    if len(times) < _MIN_CYCLES:
        intervals_s.append(86400)
    return np.timedelta64(int(np.gcd.reduce(intervals_s)), "s")


def _infer_start_times(end_times: Times, changes: Iterator[_Change]) -> Times:
    """Return the start of the total at each of `end_times`, from one pass over the record."""
    flags = [
        (change.is_decrease, change.has_unchanged_cells, change.is_dry, change.follows_wet)
        for change in changes
    ]
    is_reset, has_unchanged_cells, is_dry, follows_wet = np.array(flags, bool).T
    step = np.diff(end_times).min()
    is_consecutive: NDArray[np.bool_] = np.diff(end_times, prepend=end_times[0]) == step

    # A reset is invisible when heavy rain follows a dry period, but resets are periodic.
    reset_times = end_times[is_reset & is_consecutive]
    if len(reset_times) > 1:
        period = _find_period(reset_times)
        is_scheduled = (end_times - reset_times[0]) % period == ZERO_DURATION
        is_unobserved = is_scheduled & is_consecutive & ~is_reset
        # A new total can equal or exceed the previous one by chance, but less often than resets are observed.
        max_chance_count = max((has_unchanged_cells & ~is_scheduled).sum() / 100, len(reset_times) / 5)
        if (
            period > step
            and (has_unchanged_cells & is_unobserved).sum() <= max_chance_count
            and (follows_wet & is_unobserved).sum() < 0.75 * len(reset_times)
        ):
            is_reset = (is_reset & is_consecutive) | is_scheduled
            is_consecutive |= is_scheduled

    begins_total = (is_reset & is_consecutive) | is_dry
    # An unknown start is set almost two steps back, which makes that step absent and later ones valid.
    start_times = np.where(begins_total, end_times - step, end_times - 2 * step + SECOND)
    has_new_start = begins_total | ~is_consecutive
    return start_times[np.maximum.accumulate(np.where(has_new_start, np.arange(len(end_times)), 0))]
