"""Fill short gaps in rainfall series by linear interpolation in time."""

import numpy as np
from numpy.typing import NDArray


def interpolate_gaps(depths: NDArray[np.floating], max_gap_steps: int) -> NDArray[np.int64]:
    """Fill, in place, each run of up to `max_gap_steps` NaN values along the first axis, which is time.

    Longer gaps, and gaps at either end of a series, stay missing. The arithmetic uses the precision of
    `depths`. Returns the number of values filled in each time step.
    """
    step_count = len(depths)
    filled_counts = np.zeros(step_count, np.int64)
    is_missing = np.isnan(depths)
    # Track each gap by the index of the valid value before it, and try every length in turn.
    gap_follows = is_missing[1:] > is_missing[:-1]
    gaps = np.stack(np.unravel_index(np.flatnonzero(gap_follows), depths.shape))
    for gap_length in range(1, max_gap_steps + 1):
        gaps = gaps[:, gaps[0] + gap_length + 1 < step_count]
        if not gaps.size:
            break
        has_ended = ~is_missing[gaps[0] + gap_length + 1, *gaps[1:]]
        if not has_ended.any():
            continue
        steps_before, *cells = gaps[:, has_ended]
        depths_before = depths[steps_before, *cells]
        depths_after = depths[steps_before + gap_length + 1, *cells]
        offsets = np.arange(1, gap_length + 1)[:, None]
        increments = (depths_after - depths_before) * offsets.astype(depths.dtype) / (gap_length + 1)
        filled_steps = steps_before + offsets
        depths[filled_steps, *cells] = depths_before + increments
        filled_counts += np.bincount(filled_steps.ravel(), minlength=step_count)
        gaps = gaps[:, ~has_ended]
    return filled_counts
