"""Nested (alternating-block) storms, in which the wettest period of every duration has the design depth."""

from collections.abc import Callable

import numpy as np


def compute_nested_depths(
    table_hours: np.ndarray, durations_h: np.ndarray, compute_depths: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the basin depth for each of the ascending `durations_h`.

    As in HEC-HMS, `compute_depths` reduces the table's own durations, which are then interpolated log-log.
    """
    knots_h = np.unique(
        np.r_[durations_h[0], durations_h[-1], table_hours].clip(durations_h[0], durations_h[-1])
    )
    log_depths = np.log(compute_depths(knots_h))
    log_durations, log_knots = np.log(durations_h), np.log(knots_h)
    return np.exp(np.interp(log_durations, log_knots, log_depths))


def arrange_alternating_blocks(depths_mm: np.ndarray, peak_position: float, sort_blocks: bool) -> np.ndarray:
    """Return a hyetograph whose k steps nearest the peak total `depths_mm[k - 1]`, that duration's depth.

    With `sort_blocks`, the same blocks instead decrease with their distance from the peak.
    """
    return _compute_blocks(depths_mm, sort_blocks)[_rank_steps(len(depths_mm), peak_position)]


def arrange_substep_blocks(
    depths_mm: np.ndarray, step_count: int, peak_position: float, sort_blocks: bool
) -> np.ndarray:
    """Return the blocks (step, substep) within a nested storm of `step_count` steps.

    `depths_mm` has the depth of each whole number of substeps. The peak step is itself nested, and in every
    other step the blocks decrease with their distance from it.
    """
    ranks = _rank_steps(step_count, peak_position)
    blocks_mm = _compute_blocks(depths_mm, sort_blocks).reshape(step_count, -1)[ranks]
    peak_index = ranks.argmin()
    blocks_mm[:peak_index] = blocks_mm[:peak_index, ::-1]
    blocks_mm[peak_index] = blocks_mm[peak_index, _rank_steps(blocks_mm.shape[1], 0.5)]
    return blocks_mm


def _compute_blocks(depths_mm: np.ndarray, sort_blocks: bool) -> np.ndarray:
    # A longer window contains a shorter one, so depths must not decrease, even if the table's rounding does.
    monotone_depths_mm = np.minimum.accumulate(depths_mm[::-1])[::-1]
    increments_mm = np.diff(monotone_depths_mm, prepend=0)
    return np.sort(increments_mm)[::-1] if sort_blocks else increments_mm


def _rank_steps(step_count: int, peak_position: float) -> np.ndarray:
    """Return each step's rank by distance from the peak. Of two equally distant steps, the earlier leads."""
    peak_index = min(int(peak_position * step_count + 1e-9), step_count - 1)
    return np.argsort(abs(np.arange(step_count) - peak_index), kind="stable").argsort()
