"""How the errors of a storm set grow with lead time, and its error in the time at which a storm ends."""

import numpy as np
import pandas as pd

from stormgen.verification.arrays import divide_or_nan
from stormgen.verification.results import Scores, SetScores
from stormgen.verification.summary import NOWCAST_HOURS

ERROR_NAMES = ("crps", "grid_mean", "wet_area", "wet_mean", "peak", "centroid")


def compute_ending_errors(set_scores: SetScores, observed: SetScores) -> np.ndarray:
    """Return the mean absolute error in the first storm's last hour: (case, 2).

    The first column is NaN where the observed storm is censored, and the second includes every case.
    """
    observed_ends_h = observed.members["first_storm_end_h"][set_scores.members["case"]]
    errors_h = set_scores.average_by_case(abs(set_scores.members["first_storm_end_h"] - observed_ends_h))
    is_censored = observed.members["censored"] > 0
    return np.stack([np.where(is_censored, np.nan, errors_h), errors_h], 1)


def compute_error_trends(scores: Scores) -> dict[str, np.ndarray]:
    """Return each set's least-squares error slopes (case, error) after `NOWCAST_HOURS`.

    The unit is percent per hour of the 95th percentile of that error over all sets.
    """
    errors_by_set = {
        name: _compute_hourly_errors(set_scores, scores.observed)[:, NOWCAST_HOURS:]
        for name, set_scores in scores.sets.items()
    }
    pooled_errors = np.concatenate(list(errors_by_set.values())).reshape(-1, len(ERROR_NAMES))
    # Unlike NumPy, pandas does not warn about a column that is all NaN.
    error_scales = pd.DataFrame(pooled_errors).quantile(0.95).to_numpy()
    return {
        name: 100 * divide_or_nan(_fit_slopes(errors), error_scales) for name, errors in errors_by_set.items()
    }


def _fit_slopes(errors: np.ndarray) -> np.ndarray:
    """Return the least-squares slope of `errors` (case, hour, error) against the hour, ignoring NaN."""
    is_valid = np.isfinite(errors)
    hours = np.arange(errors.shape[1])[:, None]
    mean_hours = divide_or_nan((is_valid * hours).sum(1), is_valid.sum(1))
    offsets_h = hours - mean_hours[:, None]
    centred_hours = np.where(is_valid, offsets_h, 0)
    return divide_or_nan((centred_hours * np.nan_to_num(errors)).sum(1), (centred_hours**2).sum(1))


def _compute_hourly_errors(set_scores: SetScores, observed: SetScores) -> np.ndarray:
    """Return the fair CRPS and the members' mean absolute errors (case, hour, error), as in `ERROR_NAMES`."""
    case_indices = set_scores.members["case"]
    observed_quantities = _compute_hourly_quantities(observed)[case_indices]
    absolute_errors = abs(_compute_hourly_quantities(set_scores) - observed_quantities)
    centroid_offsets_km = set_scores.members["centroid_km"] - observed.members["centroid_km"][case_indices]
    centroid_errors_km = np.linalg.norm(centroid_offsets_km, axis=-1)
    mean_errors = set_scores.average_by_case(np.dstack([absolute_errors, centroid_errors_km]))
    return np.dstack([set_scores.cases["crps"][..., 1], mean_errors])


def _compute_hourly_quantities(set_scores: SetScores) -> np.ndarray:
    """Return the grid mean, wet fraction, wet mean and peak: (member, hour, 4)."""
    grid_mean, wet_fraction, peak, wet_rain = np.moveaxis(set_scores.members["curves"], -1, 0)
    wet_mean = wet_rain / np.where(wet_fraction > 0, wet_fraction, 1)
    return np.stack([grid_mean, wet_fraction, wet_mean, peak], -1)
