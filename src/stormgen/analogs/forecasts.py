"""Select the NBM forecast that was available to a forecaster six hours into a storm."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from stormgen.analogs.basin_cells import BasinCells
from stormgen.analogs.settings import OPENING_HOURS, STORM_HOURS
from stormgen.readers.nbm import NbmArchive

MAX_PROBABILITY_INCREASE = 0.011  # A tolerance for rounding, since NBM stores whole percentages.


class NbmForecast(NamedTuple):
    """`probabilities` (threshold, target cell), NaN where there are none, and columns for the table of cases.

    The column `nbm` is "used", or the reason that the case has no forecast.
    """

    probabilities: np.ndarray
    columns: dict[str, object]


def read_nbm_forecast(
    archive: NbmArchive, onset: pd.Timestamp, basin: BasinCells, thresholds_mm: np.ndarray
) -> NbmForecast:
    """Return the forecast for the 24 hours from `onset`, from the latest cycle available at hour six.

    A cycle's time of availability decides, not its nominal time.
    """
    probabilities = np.full((len(thresholds_mm), len(basin.target_weights)), np.nan)
    if onset != onset.floor("6h"):
        return NbmForecast(probabilities, {"nbm": "the onset is not at 00, 06, 12 or 18 UTC"})

    messages = archive.messages
    end = onset + pd.Timedelta(hours=STORM_HOURS)
    messages = messages[(messages["start"] == onset) & (messages["end"] == end)]
    messages = messages[
        np.isclose(messages["threshold_mm"].to_numpy()[:, None], thresholds_mm, rtol=1e-4).any(1)
    ]
    if messages.empty:
        return NbmForecast(probabilities, {"nbm": "no file has these hours and thresholds"})
    cutoff = onset + pd.Timedelta(hours=OPENING_HOURS)
    messages = messages[messages["available"] <= cutoff]
    if messages.empty:
        return NbmForecast(probabilities, {"nbm": "no cycle was available by the cutoff"})

    cycle = messages["cycle"].max()
    messages = messages[messages["cycle"] == cycle].sort_values("threshold_mm")
    available_time = messages["available"].max()
    message_thresholds_mm = messages["threshold_mm"].to_numpy()
    message_probabilities = archive.read_probabilities(messages, *basin.target_cells)
    defect = _find_defect(message_probabilities, message_thresholds_mm)
    if defect is None:
        threshold_indices = abs(message_thresholds_mm[:, None] - thresholds_mm).argmin(1)
        probabilities[threshold_indices] = message_probabilities
    columns = {
        "nbm_cycle": cycle,
        "nbm_available": available_time,
        "nbm_margin_h": (cutoff - available_time) / pd.Timedelta(hours=1),
        "nbm": defect or "used",
    }
    return NbmForecast(probabilities, columns)


def _find_defect(probabilities: np.ndarray, thresholds_mm: np.ndarray) -> str | None:
    """Return why `probabilities` (message, cell) for ascending thresholds are unusable, or None."""
    if np.isnan(probabilities).any():
        return "the forecast is missing over part of the basin"
    if pd.DataFrame(probabilities).groupby(thresholds_mm).nunique().max(axis=None) > 1:
        return "two messages for one threshold disagree"
    if (probabilities - np.minimum.accumulate(probabilities) > MAX_PROBABILITY_INCREASE).any():
        return "its probabilities rise with the threshold"
    return None
