"""Whether a set of controls can be met together, and if not, why."""

from string.templatelib import Template

from stormgen.errors import Parameter, StormGenError
from stormgen.generation.controls import MAX_HOURLY_DEPTH_MM, Controls
from stormgen.storms.descriptors import ACTIVE_THRESHOLD_MM, WET_THRESHOLD_MM

MIN_ACTIVE_MEAN_MM = 1.1 * ACTIVE_THRESHOLD_MM  # An hour with this grid mean is still active after rounding.
MIN_WET_MEAN_MM = 1.15 * WET_THRESHOLD_MM  # The minimum mean of one hour's wet cells.
MAX_WET_MEAN_TO_PEAK = 0.75  # Above this ratio, the peak would be a plateau.
PEAK_TARGET_FRACTION = 0.98
# The fraction of the depth that falls in wet cells when the wet mean is controlled; the rest is drizzle.
WET_DEPTH_FRACTION = 0.97


def compute_target_peak_mm(controls: Controls) -> float:
    """Return the depth to aim for in the peak cell, slightly under the requested or the physical limit."""
    return PEAK_TARGET_FRACTION * (controls.peak_mm_h or MAX_HOURLY_DEPTH_MM)


def compute_min_hourly_mean_mm(controls: Controls, active_hour_count: int) -> float:
    """Return the minimum grid mean of each rainy hour. One hour with no duration control may be inactive."""
    if controls.span_h or controls.active_h or active_hour_count > 1:
        return MIN_ACTIVE_MEAN_MM
    return 0.0


def compute_depth_range_mm(
    controls: Controls, active_hour_count: int, cell_count: int
) -> tuple[float, float]:
    """Return the minimum and maximum depth of `active_hour_count` hours under the other controls."""
    wet_mean_mm = (controls.wet_mean_mm_h or 0) / WET_DEPTH_FRACTION
    min_intensity_mm = max(wet_mean_mm, MIN_WET_MEAN_MM)
    max_intensity_mm = wet_mean_mm or MAX_WET_MEAN_TO_PEAK * compute_target_peak_mm(controls)

    # These three are contributions to the grid mean.
    min_hour_mm = max(compute_min_hourly_mean_mm(controls, active_hour_count), min_intensity_mm / cell_count)
    peak_cell_mm = (controls.peak_mm_h or 0) / cell_count
    widest_hour_mm = (controls.wet_fraction or 0) * min_intensity_mm
    if wet_mean_mm:
        main_hour_mm = max(min_hour_mm, widest_hour_mm, peak_cell_mm)
    else:
        main_hour_mm = max(min_hour_mm, widest_hour_mm + peak_cell_mm, peak_cell_mm * 1.02)

    min_depth_mm = (active_hour_count - 1) * min_hour_mm + main_hour_mm
    max_depth_mm = active_hour_count * (controls.wet_fraction or 1) * max_intensity_mm
    return min_depth_mm, max(max_depth_mm, peak_cell_mm)


def find_feasible_active_hours(controls: Controls, hours: int, cell_count: int) -> list[int]:
    """Return every count of active hours with which `controls` can be met; if none, raise StormGenError."""
    _check_durations(controls, hours)
    _check_intensities(controls, cell_count)
    span_h = int(controls.span_h or hours)
    candidate_counts = [int(controls.active_h)] if controls.active_h else range(1, span_h + 1)
    depth_ranges_mm = {}
    for count in candidate_counts:
        min_depth_mm, max_depth_mm = compute_depth_range_mm(controls, count, cell_count)
        if min_depth_mm <= 1.05 * max_depth_mm:
            depth_ranges_mm[count] = (min_depth_mm, max_depth_mm)
    if not depth_ranges_mm:
        raise _create_error(
            controls,
            t"so small a wet area cannot hold the peak, or the {ACTIVE_THRESHOLD_MM} mm that makes an hour "
            t"active. Raise {Parameter('wet_fraction')} or {Parameter('wet_mean_mm_h')}",
        )
    depth_mm = controls.depth_mm
    if depth_mm is None:
        return list(depth_ranges_mm)

    # The wet mean has a wider tolerance than the depth, and can absorb part of the difference.
    tolerance = 1.07 if controls.wet_mean_mm_h else 1.02
    feasible_counts = [
        count
        for count, (lower_mm, upper_mm) in depth_ranges_mm.items()
        if lower_mm / tolerance <= depth_mm <= upper_mm * tolerance
    ]
    if feasible_counts:
        return feasible_counts
    max_depth_mm = max(upper_mm for _, upper_mm in depth_ranges_mm.values())
    if depth_mm > max_depth_mm:
        raise _create_error(
            controls,
            t"{candidate_counts[-1]} hours of such rain hold at most {max_depth_mm:.3g} mm, excluding "
            t"drizzle. Lower {Parameter('depth_mm')}, or allow longer, wider or heavier rain",
        )
    min_depth_mm = min(lower_mm for lower_mm, _ in depth_ranges_mm.values() if lower_mm > depth_mm)
    raise _create_error(
        controls,
        t"such rain needs at least {min_depth_mm:.3g} mm. "
        t"Raise {Parameter('depth_mm')}, or lower the other controls",
    )


def _check_durations(controls: Controls, hours: int) -> None:
    span_h = controls.span_h or hours
    active_h = controls.active_h or 0
    if max(span_h, active_h) > hours:
        raise _create_error(controls, t"only {hours} hours are generated. Raise {Parameter('hours')}")
    if active_h > span_h:
        raise _create_error(
            controls,
            t"the active hours must lie within the span. "
            t"Lower {Parameter('active_h')} or raise {Parameter('span_h')}",
        )


def _check_intensities(controls: Controls, cell_count: int) -> None:
    if controls.wet_mean_mm_h and controls.wet_mean_mm_h < MIN_WET_MEAN_MM:
        raise _create_error(
            controls,
            t"a wet cell has over {WET_THRESHOLD_MM} mm. "
            t"Raise {Parameter('wet_mean_mm_h')} to {MIN_WET_MEAN_MM:.3f} or more",
        )
    min_intensity_mm = max(controls.wet_mean_mm_h or 0, MIN_WET_MEAN_MM) / WET_DEPTH_FRACTION
    if controls.peak_mm_h and MAX_WET_MEAN_TO_PEAK * compute_target_peak_mm(controls) < min_intensity_mm:
        min_peak_mm = 1.01 * min_intensity_mm / MAX_WET_MEAN_TO_PEAK / PEAK_TARGET_FRACTION
        raise _create_error(
            controls,
            t"the peak would be a plateau, hardly above the other wet cells. "
            t"Raise {Parameter('peak_mm_h')} to {min_peak_mm:.3g} or more",
        )
    if controls.wet_fraction:
        nearest_fraction = round(controls.wet_fraction * cell_count) / cell_count
        if abs(nearest_fraction - controls.wet_fraction) > 0.1 * controls.wet_fraction:
            raise _create_error(
                controls,
                t"no whole number of the {cell_count} cells gives that fraction. "
                t"Raise {Parameter('wet_fraction')}, or use a larger grid",
            )


def _create_error(controls: Controls, reason: Template) -> StormGenError:
    return StormGenError(t"{controls.format_parameters()} cannot be met: {reason}.")
