"""Stratified sampling of (storm, position) pairs, with the narrowest strata at the rarest depths."""

import numpy as np
import pandas as pd

from stormgen.frequency.peak_scanner import TRACE_MM
from stormgen.frequency.variants import IntensityVariants
from stormgen.frequency.weighted import WeightedStorms
from stormgen.runtime.mapped_arrays import gather_elements, iterate_row_blocks, release_pages

MIN_STRATIFIED_RATE = 1e-3  # Per year. Strata at lower exceedance rates have nearly equal widths.


def sample_pairs(
    storms: WeightedStorms, count: int, seed: int = 0, variants: IntensityVariants | None = None
) -> pd.DataFrame:
    """Return a sample of at most `count` rows of `storm`, `position`, `rate_per_year` and `depth_mm`.

    Pairs that wet the basin are ranked by depth and divided into strata, with equal numbers of strata in each
    decade of exceedance rate. One pair is drawn from each stratum and takes its rate, so the estimated rate
    of any event is unbiased. With `variants`, those are sampled instead, and each has an `intensity_factor`.
    """
    depths_mm = storms.depth_mm
    wet_pair_count = sum(np.count_nonzero(rows > TRACE_MM) for _, rows in iterate_row_blocks(depths_mm))
    if wet_pair_count <= count and variants is None:
        storm_indices, positions = np.nonzero((depths_mm > TRACE_MM) & (storms.position_share > 0))
        rates = storms.rate_per_year[storm_indices] * storms.position_share[positions]
        pairs = pd.DataFrame({"storm": storm_indices, "position": positions, "rate_per_year": rates})
    else:
        pairs = _draw_from_strata(storms, count, seed, variants)
    pairs = pairs.groupby(list(pairs.columns.drop("rate_per_year")), as_index=False).sum()
    pair_depths_mm = gather_elements(depths_mm, pairs["storm"].to_numpy(), pairs["position"].to_numpy())
    return pairs.assign(depth_mm=pair_depths_mm * pairs.get("intensity_factor", 1))


def _draw_from_strata(
    storms: WeightedStorms, count: int, seed: int, variants: IntensityVariants | None
) -> pd.DataFrame:
    """Return the storm index, position, rate and any intensity factor of one draw from each stratum."""
    # There may be hundreds of millions of pairs, so rank (depth bin, storm) groups instead of sorting pairs.
    storm_count = len(storms.depth_mm)
    levels_mm, exceedance_rates = storms.events.compute_group_curves(
        np.arange(storm_count), storm_count, TRACE_MM
    )
    cumulative_rates = -np.diff(exceedance_rates).T[::-1].cumsum()
    total_rate = cumulative_rates[-1]
    edges = (
        np.geomspace(MIN_STRATIFIED_RATE, MIN_STRATIFIED_RATE + total_rate, count + 1) - MIN_STRATIFIED_RATE
    )
    stratum_rates = np.diff(edges)

    rng = np.random.default_rng(seed)
    drawn_rates = (edges[:-1] + stratum_rates * rng.random(count)).clip(1e-15, total_rate)
    pair_rates = drawn_rates
    if variants is not None:
        drawn_rates[0] = edges[1] / 2  # The depths of the rarest stratum are unbounded, so take their median.
        pair_rates = variants.draw_linked_rates(drawn_rates, rng).clip(1e-15, total_rate)
    bin_ranks, storm_indices = np.divmod(cumulative_rates.searchsorted(pair_rates), storm_count)
    upper_level_indices = len(levels_mm) - 1 - bin_ranks
    positions = np.empty(count, int)
    for stratum, (storm_index, level_index) in enumerate(
        zip(storm_indices, upper_level_indices, strict=True)
    ):
        depths_mm = storms.depth_mm[storm_index]
        candidates = np.flatnonzero(
            (depths_mm > levels_mm[level_index - 1]) & (depths_mm <= levels_mm[level_index])
        )
        shares = storms.position_share[candidates]
        positions[stratum] = rng.choice(candidates, p=shares / shares.sum())
        release_pages(storms.depth_mm)
    pairs = pd.DataFrame({"storm": storm_indices, "position": positions, "rate_per_year": stratum_rates})
    if variants is not None:
        pair_depths_mm = gather_elements(storms.depth_mm, storm_indices, positions)
        pairs["intensity_factor"] = variants.compute_intensity_factors(pair_depths_mm, drawn_rates)
    return pairs
