"""Scores of an ensemble against one observation. The members' `weights` sum to one."""

import numpy as np
from scipy import ndimage

from stormgen.verification.arrays import sum_cell_products

FSS_THRESHOLD_MM = 2.0
FSS_SCALES_KM = (8, 32)
RANK_BIN_COUNT = 10


def compute_crps(
    members: np.ndarray, observed: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the CRPS of `members` (member, cell) at each cell: the plain form (S13) and the fair form.

    The fair form is the score that the same source would get with infinitely many members, so ensembles of
    different sizes can be compared. For one member, both forms are the absolute error.
    """
    weights = weights.astype(members.dtype)
    error = weights @ abs(members - observed)
    if len(members) == 1:
        return error, error

    # The spread is half the mean distance between members. Sorting avoids computing every pair.
    members_by_cell = np.ascontiguousarray(members.T)
    if np.ptp(weights) == 0:
        spread = np.sort(members_by_cell) @ (weights * (2 * weights.cumsum() - weights - 1))
    else:
        order = members_by_cell.argsort()
        sorted_members = np.take_along_axis(members_by_cell, order, 1)
        sorted_weights = weights[order]
        rank_terms = 2 * sorted_weights.cumsum(1) - sorted_weights - 1
        spread = (sorted_members * sorted_weights * rank_terms).sum(1)
    return error - spread, error - spread / (1 - weights @ weights)


def compute_rank_histogram(
    members: np.ndarray, observed: np.ndarray, weights: np.ndarray, bin_count: int = RANK_BIN_COUNT
) -> np.ndarray:
    """Distribute the rank of `observed` (...) among `members` (member, ...) over equal bins: (..., bin).

    Among M members the observation has one of M + 1 ranks, or several if it ties. It is spread evenly over
    them, which gives the expectation of a randomised rank, so a calibrated ensemble of any size has a flat
    histogram. The result is NaN where the observation or a member is NaN.
    """
    observed_weight = 1 / len(members)
    total_weight = 1 + observed_weight
    is_tied = np.isclose(members, observed, rtol=1e-5, atol=1e-7)
    is_below = (members < observed) & ~is_tied
    rank_start = np.tensordot(weights, is_below, 1)[..., None] / total_weight
    rank_width = (np.tensordot(weights, is_tied, 1)[..., None] + observed_weight) / total_weight
    bin_edges = np.linspace(0, 1, bin_count + 1)
    histogram = np.diff(((bin_edges - rank_start) / rank_width).clip(0, 1))
    is_missing = np.isnan(members + observed).any(0)
    return np.where(is_missing[..., None], np.nan, histogram)


def compute_exceedance_fractions(fields: np.ndarray, window_cells: int) -> np.ndarray:
    """Return the fraction of each square window of `fields` (time, y, x) that reaches `FSS_THRESHOLD_MM`.

    Cells that are missing or beyond the edge count as below the threshold.
    """
    exceeds = fields >= FSS_THRESHOLD_MM * (1 - 1e-5)
    has_exceedance = exceeds.any((1, 2))
    fractions = np.zeros(fields.shape, np.float32)
    fractions[has_exceedance] = ndimage.uniform_filter(
        exceeds[has_exceedance], window_cells, output=np.float32, mode="constant", axes=(1, 2)
    )
    return fractions


def compute_fss_terms(forecast: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the numerator and denominator (time, 2) of the fractions skill score, which can be pooled.

    Both arguments are results of `compute_exceedance_fractions`.
    """
    numerator = 2 * sum_cell_products(forecast, observed)
    denominator = sum_cell_products(forecast, forecast) + sum_cell_products(observed, observed)
    return np.stack([numerator, denominator], -1)
