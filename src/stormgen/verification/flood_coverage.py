"""The fraction of withheld floods that have a counterpart in a catalog (StormGen paper, section 6.2)."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.bootstrap import draw_cluster_weights
from stormgen.verification.cases import OBSERVED

PEAK_TOLERANCE_FACTOR = 1.25
PEAK_TOLERANCE_HOURS = 3.0
_QUANTILES = (0.5, 0.1, 0.9)


def find_counterparts(withheld: pd.DataFrame, catalog: pd.DataFrame) -> np.ndarray:
    """Return a mask (withheld, catalog) of flood pairs whose peaks are within a factor 1.25 and 3 hours."""
    columns = ["peak_m3s", "peak_hour"]
    withheld_values = withheld[columns].to_numpy(float).T
    catalog_values = catalog[columns].to_numpy(float).T
    if np.isnan(withheld_values).any() or np.isnan(catalog_values).any():
        raise StormGenError("Some storms have missing rain, and so no peak flow; exclude them.")
    withheld_peaks, withheld_hours = withheld_values[:, :, None]
    catalog_peaks, catalog_hours = catalog_values
    larger_peaks = np.maximum(withheld_peaks, catalog_peaks)
    smaller_peaks = np.minimum(withheld_peaks, catalog_peaks)
    has_similar_peak = larger_peaks <= PEAK_TOLERANCE_FACTOR * smaller_peaks
    has_similar_time = abs(withheld_hours - catalog_hours) <= PEAK_TOLERANCE_HOURS + 1e-9
    return has_similar_peak & has_similar_time


def response_coverage(
    withheld: pd.DataFrame,
    observed: pd.DataFrame,
    sizes: Sequence[int],
    *,
    added: Mapping[str, pd.DataFrame] | None = None,
    fixed: Mapping[str, pd.DataFrame] | None = None,
    repetitions: int = 500,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the fraction of `withheld` floods that each catalog covers at each of `sizes`.

    The tables have one flood a row, with `peak_m3s` and `peak_hour`. A repetition draws that many parents of
    `observed`, and resamples the withheld floods, by their `parent` if they have one. Each table in `added`
    contributes its children of the drawn parents. Each table in `fixed`, such as a design storm, is a catalog
    by itself.

    The result has the median and the 10th and 90th percentiles over repetitions of `coverage`, and of `gain`,
    which is the coverage less that of the observed storms in the same repetition.
    """
    parents = pd.Index(observed["parent"].unique())
    if not len(withheld) or not all(1 <= size <= len(parents) for size in sizes):
        raise StormGenError(
            t"Coverage needs withheld storms, and {Parameter('sizes')} of 1 to {len(parents)} parents."
        )

    def find_covering_parents(catalog: pd.DataFrame) -> np.ndarray:
        """Return a mask (withheld, parent) of the parents that have a counterpart in `catalog`."""
        has_parent = catalog["parent"].to_numpy()[:, None] == parents.to_numpy()
        return find_counterparts(withheld, catalog) @ has_parent

    observed_mask = find_covering_parents(observed)
    mask_by_catalog = {OBSERVED: observed_mask}
    for name, catalog in (added or {}).items():
        mask_by_catalog[f"{OBSERVED}+{name}"] = observed_mask | find_covering_parents(catalog)
    for name, catalog in (fixed or {}).items():
        is_covered = find_counterparts(withheld, catalog).any(1, keepdims=True)
        mask_by_catalog[name] = np.broadcast_to(is_covered, observed_mask.shape)

    clusters = pd.factorize(withheld.get("parent", withheld.index))[0]
    withheld_weights = draw_cluster_weights(clusters.max() + 1, seed, repetitions)[1:, clusters]
    rng = np.random.default_rng(seed)
    draw_order = rng.permuted(np.tile(np.arange(len(parents)), (repetitions, 1)), axis=1)
    rows = []
    for size in sizes:
        is_drawn = draw_order < size
        coverage_by_catalog = {
            name: np.average(is_drawn @ mask.T, axis=1, weights=withheld_weights)
            for name, mask in mask_by_catalog.items()
        }
        for name, coverage in coverage_by_catalog.items():
            gain = coverage - coverage_by_catalog[OBSERVED]
            rows.append((name, size, *np.quantile(coverage, _QUANTILES), *np.quantile(gain, _QUANTILES)))
    value_columns = ["coverage", "coverage_lower", "coverage_upper", "gain", "gain_lower", "gain_upper"]
    return pd.DataFrame(rows, columns=["catalog", "parents", *value_columns])
