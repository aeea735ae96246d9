"""Mean scores with cluster-bootstrap confidence intervals, and their sensitivity to the regridding."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from stormgen.analogs.basin_cells import CONSERVATIVE, NEAREST
from stormgen.analogs.library import OBSERVED
from stormgen.analogs.probabilities import CLIMATOLOGY_ARM, CONFIDENCE_QUANTILES, NBM_ARM
from stormgen.analogs.settings import CLUSTER_HOURS, MAIN_THRESHOLDS_MM
from stormgen.extremes.bootstrap import draw_cluster_weights
from stormgen.rainfall.record import HOUR

RESAMPLE_COUNT = 2000
POOLED_BASIN = "(pooled)"
MAX_NULL_EFFECT = 0.0025
MIN_STABLE_FRACTION = 0.9
_KEY_COLUMNS = ["mapping", "arm", "threshold_mm"]


class _ResampledMeans(NamedTuple):
    """One basin's `means` (1 + resample, key), and the `counts` of cases and clusters for each key."""

    basin: str
    means: pd.DataFrame
    counts: pd.DataFrame


def assign_clusters(onsets: np.ndarray) -> np.ndarray:
    """Return each onset's cluster index. A cluster spans 48 hours from its first onset, on all basins."""
    cluster_starts: list[np.datetime64] = []
    for onset in np.sort(onsets):
        if not cluster_starts or onset - cluster_starts[-1] >= CLUSTER_HOURS * HOUR:
            cluster_starts.append(onset)
    return np.searchsorted(np.array(cluster_starts), onsets, "right") - 1


def build_score_tables(rows: pd.DataFrame, seed: int) -> dict[str, pd.DataFrame]:
    """Return the Brier scores of the probability table `rows` and, if NBM has forecasts, the comparisons."""
    tables = {"brier": summarize_scores(rows[rows["arm"] != NBM_ARM], "brier", seed)}
    has_forecast = rows["probability"].notna() & (rows["arm"] == NBM_ARM)
    nbm_rows = rows[has_forecast.groupby([rows["case"], rows["threshold_mm"]]).transform("any")]
    if len(nbm_rows):
        tables["brier_nbm_cases"] = summarize_scores(nbm_rows, "brier", seed)
        tables["agreement"] = summarize_scores(nbm_rows, "nbm_difference", seed)
        tables["sensitivity"] = assess_sensitivity(nbm_rows, seed)
    return tables


def summarize_scores(rows: pd.DataFrame, column: str, seed: int) -> pd.DataFrame:
    """Return the mean of `column` by basin, mapping, arm and threshold, and its `change` from `observed`.

    The 95% percentile intervals are paired: every arm uses the same resampled clusters. For the Brier score,
    `skill` is one minus the ratio of the mean to that of climatology.
    """
    tables = []
    for basin, means, counts in _resample_means(rows, column, seed):
        measures = {column: means, "change": means - _broadcast_arm(means, OBSERVED)}
        if column == "brier":
            reference = _broadcast_arm(means, CLIMATOLOGY_ARM)
            measures["skill"] = 1 - means / reference.where(reference > 0)
        table = counts.assign(basin=basin)
        for name, values in measures.items():
            limits = values[1:].quantile(list(CONFIDENCE_QUANTILES)).T
            table[name] = values.iloc[0]
            table[[f"{name}_lower", f"{name}_upper"]] = limits.where(table["clusters"] > 1, axis=0).to_numpy()
        tables.append(table.reset_index())
    return _concatenate_with_basin_first(tables)


def assess_sensitivity(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Test whether each added library's effect on agreement with NBM is the same under both mappings.

    An effect is `stable` if it is within ±0.0025 under both, or if it keeps its sign and changes by less than
    the larger of 0.0025 and its conservative value. `stable_share` is the fraction of resamples that pass,
    and `insensitive` also requires 90% of them.
    """
    tables = []
    for basin, means, counts in _resample_means(rows, "nbm_difference", seed):
        effects = means - _broadcast_arm(means, OBSERVED)
        conservative = effects[CONSERVATIVE]
        nearest = effects[NEAREST]
        is_null = (abs(conservative) <= MAX_NULL_EFFECT) & (abs(nearest) <= MAX_NULL_EFFECT)
        has_same_sign = conservative * nearest > 0
        is_similar = abs(conservative - nearest) < np.maximum(abs(conservative), MAX_NULL_EFFECT)
        is_stable = is_null | (has_same_sign & is_similar)
        stable_fraction = is_stable[1:].sum() / conservative[1:].count()

        table = counts.loc[CONSERVATIVE].assign(
            conservative=conservative.iloc[0],
            nearest=nearest.iloc[0],
            null=is_null.iloc[0],
            stable=is_stable.iloc[0],
        )
        table["stable_share"] = stable_fraction.where(table["clusters"] > 1)
        table["insensitive"] = table["stable"] & (table["stable_share"] >= MIN_STABLE_FRACTION)
        table = table.reset_index()
        table = table.assign(basin=basin, main=table["threshold_mm"].isin(MAIN_THRESHOLDS_MM))
        tables.append(table[table["arm"].str.startswith(f"{OBSERVED}+")])
    return _concatenate_with_basin_first(tables)


def _resample_means(rows: pd.DataFrame, column: str, seed: int) -> Iterator[_ResampledMeans]:
    """Yield the means of `column` for each basin and, if there are several, their unweighted average."""
    rows = rows.dropna(subset=column)
    rows = rows.assign(cluster=pd.factorize(rows["cluster"])[0])
    cluster_count = rows["cluster"].max() + 1
    weights = draw_cluster_weights(cluster_count, seed, RESAMPLE_COUNT)
    keys = pd.MultiIndex.from_frame(rows[_KEY_COLUMNS].drop_duplicates())

    def count_cases(selected_rows: pd.DataFrame) -> pd.DataFrame:
        counts = selected_rows.groupby(_KEY_COLUMNS).agg(
            cases=("case", "size"), clusters=("cluster", "nunique")
        )
        return counts.reindex(keys, fill_value=0)

    basin_means = []
    for basin, basin_rows in rows.groupby("basin", sort=False):
        cluster_indices = basin_rows["cluster"].to_numpy()
        key_indices = keys.get_indexer(pd.MultiIndex.from_frame(basin_rows[_KEY_COLUMNS]))
        sums = np.zeros((cluster_count, len(keys)))
        case_counts = np.zeros_like(sums)
        np.add.at(sums, (cluster_indices, key_indices), basin_rows[column].to_numpy())
        np.add.at(case_counts, (cluster_indices, key_indices), 1)
        with np.errstate(invalid="ignore"):  # A resample may contain none of this basin's cases.
            means = weights @ sums / (weights @ case_counts)
        basin_means.append(means)
        yield _ResampledMeans(str(basin), pd.DataFrame(means, columns=keys), count_cases(basin_rows))
    if len(basin_means) > 1:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All basins may be NaN.
            pooled_means = np.nanmean(basin_means, 0)
        yield _ResampledMeans(POOLED_BASIN, pd.DataFrame(pooled_means, columns=keys), count_cases(rows))


def _broadcast_arm(means: pd.DataFrame, arm: str) -> pd.DataFrame:
    """Replace each column of `means` with the column of `arm` that has the same mapping and threshold."""
    arm_keys = [(mapping, arm, threshold) for mapping, _, threshold in means.columns]
    return means.iloc[:, means.columns.get_indexer(arm_keys)].set_axis(means.columns, axis=1)


def _concatenate_with_basin_first(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables).set_index("basin").reset_index()
