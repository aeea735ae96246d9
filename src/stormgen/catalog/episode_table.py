"""The table of a catalog's episodes and their descriptors."""

import numpy as np
import pandas as pd
from numpy.lib.recfunctions import structured_to_unstructured

from stormgen.catalog.episodes import EpisodeSpan
from stormgen.storms.descriptors import CURVE_NAMES, DESCRIPTORS, describe_curves

_COLUMN_DTYPES = {
    "episode": str,
    "use": bool,
    "tile": str,
    "split": str,
    "start": "datetime64[ns]",
    "end": "datetime64[ns]",
    "hours": int,
    **dict.fromkeys(DESCRIPTORS, float),
    "speed_km_h": float,
    "censored_start": bool,
    "censored_end": bool,
    "first_index": int,
    "stop_index": int,
}


def describe_episode(episode: EpisodeSpan, tile_series: np.ndarray, cell_km: float) -> dict[str, object]:
    """Return the table row of an episode, computed from the hourly series of its tile.

    The speed is the depth-weighted mean over the hours with a motion estimate, or None if there are none.
    """
    series = tile_series[episode.first_index : episode.stop_index]
    descriptors = describe_curves(structured_to_unstructured(series[list(CURVE_NAMES)]))
    has_speed = np.isfinite(series["speed_cells_h"])
    tracked = series[has_speed]
    speed_km_h = None
    if tracked["mean_mm"].any():
        speed_km_h = float(np.average(tracked["speed_cells_h"], weights=tracked["mean_mm"])) * cell_km
    return {
        **episode._asdict(),
        **{name: float(value) for name, value in descriptors.items()},
        "speed_km_h": speed_km_h,
    }


def build_episode_table(rows: list[dict[str, object]], times: pd.DatetimeIndex) -> pd.DataFrame:
    """Return the table of episode `rows`, with `use` True in every row.

    `start` and `end` are the timestamps of an episode's first and last hours.
    """
    table = pd.DataFrame(rows, columns=list(_COLUMN_DTYPES))
    start_indices = table.first_index.to_numpy(int)
    stop_indices = table.stop_index.to_numpy(int)
    table = table.assign(
        use=True, start=times[start_indices], end=times[stop_indices - 1], hours=stop_indices - start_indices
    )
    return table.astype(_COLUMN_DTYPES)
