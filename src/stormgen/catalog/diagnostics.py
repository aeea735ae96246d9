"""Warnings about the contents and the omissions of a catalog.

They are stored as text in `catalog.json`, so they name settings as that file does.
"""

import pandas as pd

from stormgen.catalog.splits import SPLITS
from stormgen.rainfall import Artefacts

_LONG_EPISODE_HOURS = 72
_MIN_TILED_FRACTION = 0.9
_MIN_REPORTED_UNLISTED_FRACTION = 0.01


def list_catalog_warnings(
    episodes: pd.DataFrame,
    *,
    observed_hours_by_split: dict[str, int],
    tiled_fraction: float,
    total_depth_mm: float,
    artefacts: Artefacts,
    is_selected: bool,
) -> list[str]:
    """Return the warnings about the detected `episodes` and the rain that they omit.

    `tiled_fraction` is the fraction of the covered area that lies inside tiles. `total_depth_mm` is the sum
    over tiles of the tile-mean depth of the whole record.
    """
    messages = []
    if is_selected:
        messages.append(
            "This record contains selected storms, not continuous observations, so it gives no information "
            "on storm frequency, onset or decay."
        )
    messages += _list_episode_warnings(episodes, total_depth_mm)
    for split in SPLITS:
        if not observed_hours_by_split.get(split):
            messages.append(
                f"The {split} split has no observed hours, so nothing can be scored on it; "
                "use a longer record, or set the start times of the validation and test splits."
            )
        elif len(episodes) and split not in set(episodes.split):
            messages.append(f"The {split} split contains no episode.")
    if tiled_fraction < _MIN_TILED_FRACTION:
        messages.append(
            f"Tiles cover {tiled_fraction:.0%} of the area with data. Rain outside them is stored in rain.nc "
            "but not searched for episodes; change the tile size or the bounding box to cover more."
        )
    if artefacts:
        messages.append(
            f"Radar artefacts set to missing before regridding: {artefacts.format_counts()}, in "
            f"{len(artefacts.cells):,} cell-hours. artefacts.csv lists them."
        )
    return messages


def _list_episode_warnings(episodes: pd.DataFrame, total_depth_mm: float) -> list[str]:
    if episodes.empty:
        return ["No episode was found: the rain is too light, too brief or too fragmented by gaps."]
    messages = []
    episode_count = len(episodes)

    long_episodes = episodes[episodes.hours > _LONG_EPISODE_HOURS]
    if len(long_episodes):
        messages.append(
            f"Episodes may merge several storms: {len(long_episodes)} of {episode_count} exceed three days "
            f"(the longest {long_episodes.hours.max() / 24:.1f} days), "
            f"and they contain {long_episodes.depth_mm.sum() / total_depth_mm:.0%} of the rain. "
            "Training uses windows inside each episode. "
            "A smaller tile size or a higher wet threshold (wet_mm) separates more storms."
        )

    inactive_count = int((episodes.active_h == 0).sum())
    if inactive_count:
        messages.append(
            f"{inactive_count} of {episode_count} episodes qualify by wet area alone, with no active hour; "
            "they are drizzle or radar clutter. A higher wet threshold (wet_mm) omits them."
        )

    censored_count = int((episodes.censored_start | episodes.censored_end).sum())
    if censored_count:
        messages.append(
            f"{censored_count} of {episode_count} episodes are censored by a gap, a split boundary or an end "
            "of the record; their depths and durations are lower bounds."
        )

    unlisted_fraction = 1 - episodes.depth_mm.sum() / total_depth_mm
    if unlisted_fraction >= _MIN_REPORTED_UNLISTED_FRACTION:
        messages.append(
            f"{unlisted_fraction:.0%} of the rain on the tiles fell in spells too light or too short to be "
            "listed; lower the minimum duration (min_hours) to list brief storms."
        )
    return messages
