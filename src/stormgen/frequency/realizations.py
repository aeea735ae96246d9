"""Monte Carlo simulation of years of transposed storms, as in RainyDay.

Simulated years add no information to the record.
"""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.pareto import fit_pareto
from stormgen.extremes.return_curve import compute_target_rates
from stormgen.frequency.curves import create_curve_options
from stormgen.frequency.settings import MAX_SIMULATED_YEARS, FrequencySettings, validate_integers
from stormgen.frequency.variants import IntensityVariants, fit_variants
from stormgen.frequency.weighted import WeightedStorms
from stormgen.rainfall.grid import FloatArray
from stormgen.rainfall.record import Depths
from stormgen.runtime.mapped_arrays import gather_elements

type Seed = int | list[int]

_DRAWS_PER_BATCH = 2**20


class _Draws(NamedTuple):
    """One storm and position for each of some distinct simulated years."""

    years: NDArray[np.intp]
    storms: NDArray[np.intp]
    positions: NDArray[np.intp]


def simulate_years(
    storms: WeightedStorms, years: int, seed: Seed = 0, counts: str = "poisson"
) -> pd.DataFrame:
    """Simulate one realization of annual maximum depths, from the storms as they were observed.

    Parameters
    ----------
    storms : WeightedStorms
        The storms and positions to draw from.
    years : int
        The number of years to simulate, up to a million.
    seed : int or list of int
        The random seed.
    counts : {"poisson", "observed"}
        The distribution of the number of storms in a year.

    Returns
    -------
    pandas.DataFrame
        Each `year`'s largest `depth_mm`, with its `parent` and the indices of its `storm` and `position`. A
        year with no storm has zero depth, an empty parent and indices of −1.

    Examples
    --------
    >>> simulate_years(result.weighted["", 24], 1000).depth_mm.quantile(0.99)
    """
    validate_integers("years", [years], 1, MAX_SIMULATED_YEARS)
    if counts not in ("poisson", "observed"):
        raise StormGenError(t"{Parameter('counts')} is {counts!r}; expected 'poisson' or 'observed'.")
    return _simulate_maxima(storms, years, seed, counts, None)


def _simulate_maxima(
    storms: WeightedStorms, years: int, seed: Seed, counts: str, variants: IntensityVariants | None
) -> pd.DataFrame:
    max_depths_mm = np.zeros(years)
    storm_indices = np.full(years, -1)
    position_indices = np.full(years, -1)
    for draws, depths_mm in _simulate_depths(storms, years, seed, counts, variants):
        is_larger = depths_mm > max_depths_mm[draws.years]
        updated_years = draws.years[is_larger]
        max_depths_mm[updated_years] = depths_mm[is_larger]
        storm_indices[updated_years] = draws.storms[is_larger]
        position_indices[updated_years] = draws.positions[is_larger]
    return pd.DataFrame(
        {
            "year": np.arange(years),
            "depth_mm": max_depths_mm,
            "parent": np.where(storm_indices >= 0, storms.parent[storm_indices], ""),
            "storm": storm_indices,
            "position": position_indices,
        }
    )


def simulate_series(
    storms: WeightedStorms,
    settings: FrequencySettings,
    realization_index: int,
    variants: IntensityVariants | None = None,
) -> pd.DataFrame:
    """Return one realization's annual or partial series, largest first, with return periods by rank.

    With `variants`, each storm is a random variant, and has an `intensity_factor`.
    """
    year_count = settings.simulated_years
    if settings.series == "annual":
        seed = [settings.seed, realization_index]
        maxima = _simulate_maxima(storms, year_count, seed, settings.counts, variants)
        series = maxima[maxima["storm"] >= 0].drop(columns="parent")
        series = series.sort_values("depth_mm", ascending=False, kind="stable")
    else:
        peaks_per_year = max(1, 1 / min(settings.return_periods))
        series = _simulate_peaks(storms, settings, realization_index, peaks_per_year, variants)
    if variants is not None:
        pair_depths_mm = gather_elements(
            storms.depth_mm, series["storm"].to_numpy(), series["position"].to_numpy()
        )
        series = series.assign(intensity_factor=series["depth_mm"] / pair_depths_mm)
    ranks = np.arange(1, len(series) + 1)
    return series.assign(realization=realization_index, return_period_years=year_count / ranks)


def summarize_realizations(
    storms: WeightedStorms, settings: FrequencySettings, tail_rate: float | None
) -> dict[str, FloatArray]:
    """Return the mean and the 5th and 95th percentiles of the realizations' depths at each return period.

    Depths are interpolated by rank, and are NaN for return periods longer than a realization. With a
    `tail_rate` of exceedances per year, each realization is extended by its own Pareto tail.
    """
    year_count = settings.simulated_years
    target_ranks = year_count / np.asarray(settings.return_periods, float)
    target_rates = compute_target_rates(storms.events, create_curve_options(settings, storms.duration_h))
    variants = fit_variants(storms, settings)
    realization_depths_mm = []
    for realization_index in range(settings.realizations):
        series = simulate_series(storms, settings, realization_index, variants)
        ranked_mm = np.concatenate([series["depth_mm"], [np.nan]])
        depths_mm = np.interp(target_ranks, np.arange(1, len(ranked_mm) + 1), ranked_mm, left=np.nan)
        if tail_rate:
            peaks = _simulate_peaks(storms, settings, realization_index, tail_rate, variants)
            levels_mm = peaks["depth_mm"].to_numpy(float)[::-1]
            curve = np.arange(len(levels_mm))[None, ::-1] / year_count
            tail = fit_pareto(levels_mm, curve, curve / year_count, tail_rate)
            depths_mm = np.where(target_rates < tail.rate, tail.compute_levels(target_rates)[0], depths_mm)
        realization_depths_mm.append(depths_mm)
    low_mm, high_mm = np.quantile(realization_depths_mm, [0.05, 0.95], 0)
    return {
        "simulated_mm": np.mean(realization_depths_mm, 0),
        "simulated_low_mm": low_mm,
        "simulated_high_mm": high_mm,
    }


def _simulate_peaks(
    storms: WeightedStorms,
    settings: FrequencySettings,
    realization_index: int,
    peaks_per_year: float,
    variants: IntensityVariants | None,
) -> pd.DataFrame:
    """Return a realization's largest storms in descending order: `peaks_per_year` for each year, plus one."""
    year_count = settings.simulated_years
    peak_count = int(peaks_per_year * year_count) + 1
    seed = [settings.seed, realization_index]
    peak_draws: np.ndarray = np.empty((len(_Draws._fields), 0), int)
    peaks_mm: Depths = np.empty(0, np.float32)
    for draws, depths_mm in _simulate_depths(storms, year_count, seed, settings.counts, variants):
        peak_draws = np.hstack([peak_draws, draws])
        peaks_mm = np.append(peaks_mm, depths_mm)
        largest_indices = np.argsort(-peaks_mm, kind="stable")[:peak_count]
        peak_draws = peak_draws[:, largest_indices]
        peaks_mm = peaks_mm[largest_indices]
    return pd.DataFrame(peak_draws.T, columns=["year", "storm", "position"]).assign(depth_mm=peaks_mm)


def _simulate_depths(
    storms: WeightedStorms, year_count: int, seed: Seed, counts: str, variants: IntensityVariants | None
) -> Iterator[tuple[_Draws, Depths]]:
    """Yield each item of `_draw_storms` with its depths, or with those of random `variants`."""
    (variant_rng,) = np.random.default_rng(seed).spawn(1)
    # The depth table may be in a file, so look up many draws in each pass over it.
    batch_size = max(1, _DRAWS_PER_BATCH // year_count)
    for batch in batched(_draw_storms(storms, year_count, seed, counts), batch_size, strict=False):
        storm_indices = np.concatenate([draws.storms for draws in batch])
        position_indices = np.concatenate([draws.positions for draws in batch])
        depths_mm = gather_elements(storms.depth_mm, storm_indices, position_indices)
        if variants is not None:
            depths_mm *= variants.draw_intensity_factors(depths_mm, variant_rng)
        split_indices = np.cumsum([len(draws.years) for draws in batch])[:-1]
        yield from zip(batch, np.split(depths_mm, split_indices), strict=True)


def _draw_storms(storms: WeightedStorms, year_count: int, seed: Seed, counts: str) -> Iterator[_Draws]:
    """Yield the first storm of every year that has one, then the second, and so on."""
    rng = np.random.default_rng(seed)
    rates = storms.rate_per_year
    shares = storms.position_share
    if counts == "poisson":
        storm_counts = rng.poisson(rates.sum() * shares.sum(), year_count)
    else:
        storm_counts = rng.choice(storms.events.count_parents_by_year(), year_count)
    for drawn_count in range(storm_counts.max()):
        years = np.flatnonzero(storm_counts > drawn_count)
        storm_indices = rng.choice(len(rates), len(years), p=rates / rates.sum())
        position_indices = rng.choice(len(shares), len(years), p=shares / shares.sum())
        yield _Draws(years, storm_indices, position_indices)
