"""Find the accumulation period of a record's values, and check the user's units against it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.file_segment import FileSegment
from stormgen.rainfall.decoding.units import format_period
from stormgen.rainfall.record import HOUR, MINUTE, ZERO_DURATION


def apply_stated_period(segment: FileSegment) -> FileSegment:
    """Set the step from units such as "mm over 6h", which also rule out running totals."""
    period = segment.units.period
    if period is None:
        return segment
    if segment.step not in (None, period) or (segment.step is None and segment.starts is not None):
        raise StormGenError(
            t"{segment.name}: its own time intervals contradict the period of {format_period(period)} in "
            t"{Parameter('units')}; omit the period."
        )
    return replace(segment, step=period, label="", presumed_starts=None, nominal_step=None)


def check_units_agree(segments: Sequence[FileSegment], step: np.timedelta64) -> None:
    """Refuse user's units that give another depth per `step` than the units that a file states."""
    for segment in segments:
        units = segment.units
        file_units = units.file_units
        if file_units is None or units.is_override:
            continue
        ratio = units.compute_mm_factor(step) / file_units.compute_mm_factor(step)
        if abs(ratio - 1) > 1e-6:
            raise StormGenError(
                t"{segment.name}: the file's units are {file_units.text}, and "
                t"{Parameter('units', units.text)} would multiply its rain by {ratio:.4g}; omit it or, "
                t"only if the file is wrong, give {Parameter('units', units.format('override'))}."
            )


def find_common_step(segments: Sequence[FileSegment]) -> np.timedelta64:
    """Return the step that every segment states or whose times imply. Single fields are compared together."""
    name_by_step = {}
    for segment in segments:
        if segment.step is not None:
            name_by_step[segment.step] = segment.name
            continue
        spacings = np.diff(np.sort(segment.times))
        spacings = spacings[spacings > ZERO_DURATION]
        if len(spacings):
            name_by_step[spacings.min()] = segment.name
    if len(name_by_step) > 1:
        shortest, longest = min(name_by_step), max(name_by_step)
        raise StormGenError(
            f"{name_by_step[shortest]} has steps of {shortest / MINUTE:g} minutes and "
            f"{name_by_step[longest]} of {longest / MINUTE:g}; give files with one length of step."
        )
    step = next(iter(name_by_step)) if name_by_step else _infer_step_of_single_fields(segments)
    if step <= ZERO_DURATION or (step < HOUR and HOUR % step != ZERO_DURATION):
        raise StormGenError(
            f"{segments[0].name}: steps of {step / MINUTE:g} minutes do not add up to hours; check the times."
        )
    for segment in segments:
        if segment.step is None and segment.nominal_step not in (None, step):
            raise _create_spacing_error(segment, step)
    return step


def _create_spacing_error(segment: FileSegment, spacing: np.timedelta64) -> StormGenError:
    assert segment.nominal_step is not None
    period_text, spacing_text = format_period(segment.nominal_step), format_period(spacing)
    aggregated_units = Parameter("units", segment.units.format(f"over {spacing_text}"))
    if spacing < segment.nominal_step:
        return StormGenError(
            t"{segment.name}: it describes {period_text} accumulations, but its times are {spacing_text} "
            t"apart, so they overlap; keep one every {period_text} or, if each value covers only "
            t"{spacing_text}, give {aggregated_units}."
        )
    return StormGenError(
        t"{segment.name}: it describes {period_text} accumulations, but its times are {spacing_text} apart; "
        t"if it was thinned, so that the rain in between is missing, give "
        t"{Parameter('units', segment.units.format(f'over {period_text}'))}, and if each value is the "
        t"{'mean' if segment.units.seconds else 'sum'} of {spacing_text} give {aggregated_units}."
    )


def _infer_step_of_single_fields(segments: Sequence[FileSegment]) -> np.timedelta64:
    spacings = np.diff(np.unique(np.concatenate([segment.times for segment in segments])))
    if len(spacings):
        min_spacing = spacings.min()
        # A spacing over an hour that occurs only once may be a gap.
        if min_spacing <= HOUR or np.count_nonzero(spacings == min_spacing) > 1:
            return min_spacing
    first_segment = segments[0]
    for default_step in first_segment.nominal_step, first_segment.fallback_step:
        if default_step is not None:
            return default_step
    rate_period_s = first_segment.units.seconds or 0
    if rate_period_s >= 60:
        return np.timedelta64(int(rate_period_s), "s")
    units = first_segment.units.file_units or first_segment.units
    raise StormGenError(
        t"{first_segment.name}: too few times, and no bounds, to show how long each step is; add the "
        t"adjacent files, or state the period, such as {Parameter('units', units.format('over 1h'))}."
    )
