"""Confidence intervals from a cluster bootstrap. Cases from one weather system are not independent."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from stormgen.extremes.bootstrap import compute_t_multiplier, draw_cluster_weights
from stormgen.rainfall.record import HOUR
from stormgen.verification.arrays import divide_or_nan

RESAMPLE_COUNT = 2000
MIN_CLUSTER_COUNT = 5
BLOCK_HOURS = 48


class Estimate(NamedTuple):
    """A point estimate and its 90% confidence limits. The field names are CSV columns."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def assign_weather_clusters(
    history_ends: np.ndarray, hours: np.ndarray, parents: Sequence[Iterable[str]]
) -> np.ndarray:
    """Return each case's cluster index. Parents whose scored hours overlap, on any tile, are one cluster."""
    start_times = history_ends + HOUR
    end_times = history_ends + hours * HOUR
    end_time_by_parent: dict[str, np.datetime64] = {}
    for case_parents, end_time in zip(parents, end_times, strict=True):
        for parent in case_parents:
            end_time_by_parent[parent] = max(end_time_by_parent.get(parent, end_time), end_time)

    clusters = np.zeros(len(start_times), int)
    cluster_index = -1
    cluster_end_time = start_times.min() - HOUR
    for case_index in np.argsort(start_times, kind="stable"):
        if start_times[case_index] > cluster_end_time:
            cluster_index += 1
        clusters[case_index] = cluster_index
        parent_end_times = [end_time_by_parent[parent] for parent in parents[case_index]]
        cluster_end_time = max(cluster_end_time, end_times[case_index], *parent_end_times)
    return clusters


def assign_time_blocks(history_ends: np.ndarray) -> np.ndarray:
    """Return the index of each case's block of `BLOCK_HOURS`. Blocks without a case get no index."""
    elapsed_blocks = (history_ends - history_ends.min()) // (BLOCK_HOURS * HOUR)
    return np.unique(elapsed_blocks, return_inverse=True)[1]


class Bootstrap:
    """One fixed set of cluster resamples, so that comparisons between storm sets are paired.

    `clusters` holds each case's cluster index, counted from 0.
    """

    def __init__(self, clusters: np.ndarray, seed: int = 0) -> None:
        self.clusters = clusters
        self.cluster_count = int(clusters.max()) + 1
        self._draws = draw_cluster_weights(self.cluster_count, seed, RESAMPLE_COUNT)

    def estimate_statistic(self, statistic: Callable[..., np.ndarray], *values: np.ndarray) -> Estimate:
        """Estimate a `statistic` of the means over cases of `values` (case, ...), with its 90% interval.

        A case with NaN in any of `values` is excluded from all of them. Plain percentile intervals are too
        narrow with few clusters, so the percentiles are widened as Student's t widens a normal interval.
        The limits are NaN where fewer than two clusters have data.
        """
        stacked = np.stack(np.broadcast_arrays(*values), 1).astype(float)
        is_valid = np.isfinite(stacked).all(1, keepdims=True)
        # Along axis 1: the number of valid cases, then the sum of each of `values`.
        cluster_sums = np.zeros((self.cluster_count, len(values) + 1, *stacked.shape[2:]))
        np.add.at(cluster_sums, self.clusters, np.concatenate([is_valid, np.where(is_valid, stacked, 0)], 1))
        case_counts, *totals = np.moveaxis(np.tensordot(self._draws, cluster_sums, 1), 1, 0)
        results = statistic(*(divide_or_nan(total, case_counts) for total in totals))

        # The first draw is the original sample.
        estimate = results[0]
        limits = np.full((2, *results.shape[1:]), np.nan)
        for index in np.ndindex(results.shape[1:]):
            valid_cluster_count = int(np.count_nonzero(cluster_sums[:, 0][:, *index]))
            if valid_cluster_count > 1 and np.isfinite(results[0, *index]):
                resampled = results[1:, *index]
                tail = special.ndtr(-compute_t_multiplier(valid_cluster_count - 1, valid_cluster_count))
                finite_values = resampled[np.isfinite(resampled)]
                limits[:, *index] = np.quantile(finite_values, [tail, 1 - tail])
        return Estimate(estimate, limits[0], limits[1])

    def estimate_mean(self, values: np.ndarray) -> Estimate:
        """Estimate the mean over cases of `values` (case, ...)."""
        return self.estimate_statistic(lambda mean: mean, values)

    def estimate_ratio(self, values: np.ndarray, reference: np.ndarray) -> Estimate:
        """Estimate the mean over cases of `values` divided by the mean of `reference`."""
        return self.estimate_statistic(divide_or_nan, values, reference)
