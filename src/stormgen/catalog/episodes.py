"""Detect regional rainfall episodes in a tile's hourly series (Methods S3 of the StormGen paper)."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np

from stormgen.catalog.splits import BUFFER, Span
from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.record import find_true_runs
from stormgen.runtime.config import Integer, Number, config_dataclass, require_above
from stormgen.storms.descriptors import ACTIVE_THRESHOLD_MM, STORM_SEPARATION_HOURS, WET_THRESHOLD_MM

# The paper calibrates its wet threshold from positive depths, but does not state the method.
_WET_QUANTILE = 0.05
_DEPTH_BIN_EDGES_MM = np.logspace(-6, 4, 1001)


@config_dataclass
class EpisodeRule:
    """Thresholds that define the start and the end of an episode. The defaults are the paper's.

    An episode starts when either onset threshold is reached on a tile, and an hour is active while either
    active threshold is reached. Every value must be above zero.

    Parameters
    ----------
    onset_mm : float
        Hourly tile-mean depth, in mm, that starts an episode.
    onset_fraction : float
        Fraction of wet cells that starts an episode; at most 1.
    active_mm : float
        Hourly tile-mean depth, in mm, that makes an hour active; at most `onset_mm`.
    active_fraction : float
        Fraction of wet cells that makes an hour active; at most `onset_fraction`.
    quiet_hours : int
        Number of consecutive inactive hours that ends an episode.
    min_hours : int
        Duration of the shortest episode that is listed.
    wet_mm : float, optional
        Hourly depth, in mm, from which a cell counts as wet. The default is calibrated on training hours.

    Raises
    ------
    StormGenError
        If a value is not above zero, or the thresholds are out of order.

    Examples
    --------
    >>> rule = stormgen.EpisodeRule(min_hours=3, wet_mm=0.5)
    >>> catalog = stormgen.build_catalog(stormgen.open_rain("radar/"), "storms", rule=rule)
    """

    onset_mm: Annotated[Number, require_above(0)] = 0.02
    onset_fraction: Annotated[Number, require_above(0)] = 0.002
    active_mm: Annotated[Number, require_above(0)] = ACTIVE_THRESHOLD_MM
    active_fraction: Annotated[Number, require_above(0)] = 0.0005
    quiet_hours: Annotated[Integer, require_above(0)] = STORM_SEPARATION_HOURS
    min_hours: Annotated[Integer, require_above(0)] = 8
    wet_mm: Annotated[Number, require_above(0)] | None = None

    def __post_init__(self) -> None:
        if self.active_mm > self.onset_mm or not self.active_fraction <= self.onset_fraction <= 1:
            raise StormGenError(
                t"The episode thresholds are out of order; keep {Parameter('active_mm')} at most "
                t"{Parameter('onset_mm')}, and {Parameter('active_fraction')} at most "
                t"{Parameter('onset_fraction')}, which is at most 1."
            )


class EpisodeSpan(NamedTuple):
    """The hours of an episode within one split.

    An end is censored if the episode may continue past it, into unobserved hours or out of the split.
    """

    first_index: int
    stop_index: int
    split: str
    censored_start: bool
    censored_end: bool


class _WetSpell(NamedTuple):
    """The active hours from an onset, and whether a full quiet interval was observed before and after."""

    active_indices: np.ndarray
    is_start_confirmed: bool
    is_end_confirmed: bool


def calibrate_wet_mm(depth_blocks: Iterable[np.ndarray]) -> float:
    """Return the 5th percentile of the positive hourly depths, in mm, rounded down by at most 2.3%.

    Returns `WET_THRESHOLD_MM` if no depth is positive.
    """
    bin_counts = np.zeros(len(_DEPTH_BIN_EDGES_MM) - 1, dtype=int)
    for depths_mm in depth_blocks:
        bin_counts += np.histogram(depths_mm[depths_mm > 0], _DEPTH_BIN_EDGES_MM)[0]
    if not bin_counts.any():
        return WET_THRESHOLD_MM
    quantile_bin = np.searchsorted(bin_counts.cumsum(), _WET_QUANTILE * bin_counts.sum())
    return float(_DEPTH_BIN_EDGES_MM[quantile_bin])


def find_episodes(
    mean_mm: np.ndarray, wet_fraction: np.ndarray, split_spans: dict[str, Span], rule: EpisodeRule
) -> list[EpisodeSpan]:
    """Return the episodes in a tile's `mean_mm` (NaN in gaps) and `wet_fraction`, clipped to the splits.

    The paper drops episodes without a confirmed quiet interval on both sides. Here they are retained and
    marked as censored, because a record of selected storms, or a short wet record, contains no others.
    """
    is_onset = (mean_mm >= rule.onset_mm) | (wet_fraction >= rule.onset_fraction)
    is_active = (mean_mm >= rule.active_mm) | (wet_fraction >= rule.active_fraction)
    periods = list(split_spans.items())
    for (_, previous_stop), (next_start, _) in pairwise(split_spans.values()):
        periods.append((BUFFER, (previous_stop, next_start)))

    episodes = []
    for spell in _find_wet_spells(np.isfinite(mean_mm), is_onset, is_active, rule.quiet_hours):
        indices = spell.active_indices
        for split, (period_start, period_stop) in periods:
            indices_in_period = indices[(indices >= period_start) & (indices < period_stop)].tolist()
            if not indices_in_period:
                continue
            episode = EpisodeSpan(
                first_index=indices_in_period[0],
                stop_index=indices_in_period[-1] + 1,
                split=split,
                censored_start=bool(not spell.is_start_confirmed or indices[0] < period_start),
                censored_end=bool(not spell.is_end_confirmed or indices[-1] >= period_stop),
            )
            if episode.stop_index - episode.first_index >= rule.min_hours:
                episodes.append(episode)
    return sorted(episodes)


def _find_wet_spells(
    is_observed: np.ndarray, is_onset: np.ndarray, is_active: np.ndarray, quiet_hours: int
) -> Iterator[_WetSpell]:
    """Yield each group of active hours that contains an onset. Gaps and quiet intervals separate groups."""
    for run_start, run_stop in find_true_runs(is_observed):
        active_indices = run_start + np.flatnonzero(is_active[run_start:run_stop])
        group_starts = np.flatnonzero(np.diff(active_indices) > quiet_hours) + 1
        for group in np.split(active_indices, group_starts):
            if is_onset[group].any():
                yield _WetSpell(
                    active_indices=group[is_onset[group].argmax() :],
                    is_start_confirmed=bool(group[0] - run_start >= quiet_hours),
                    is_end_confirmed=bool(run_stop - 1 - group[-1] >= quiet_hours),
                )
