"""Allocate the storms of `augment` to parent windows, and compute their weights and occurrence rates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from stormgen.catalog import Catalog
from stormgen.catalog.cases import ContinuationCase, StormSample
from stormgen.catalog.parents import allocate_children, list_parent_windows
from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.exposure import ALL_YEAR, RecordCalendar
from stormgen.rainfall import Grid
from stormgen.rainfall.record import HOUR
from stormgen.runtime.time_units import HOURS_PER_YEAR
from stormgen.storms.schema import NoRates, OccurrenceRates, RateStatus
from stormgen.storms.sets import build_hourly_times


@dataclass(frozen=True, eq=False)
class AugmentationPlan:
    """The parent window, weight and rates of every storm, fixed before any storm is created.

    Attributes
    ----------
    allocation
        One row per window that has storms, with their number (`children`) and the `weight` of each.
    cases
        The case of each row of `allocation`.
    rate_labels
        The rate and tile coordinate values of the storms of each row of `allocation`.
    observed_years
        The mean record length of a tile, or NaN for a catalog of selected storms.
    """

    allocation: pd.DataFrame
    cases: list[ContinuationCase]
    rate_labels: list[dict[str, Any]]
    observed_years: float
    storm_count: int
    grid: Grid
    times: np.ndarray

    @property
    def rates(self) -> RateStatus:
        if np.isnan(self.observed_years):
            return NoRates.NOT_ESTIMATED
        return OccurrenceRates(self.observed_years, has_tile_rates=True)

    def iterate_jobs(self, start_member: int, max_job_size: int) -> Iterator[tuple[int, range]]:
        """Yield a case index and a range of member numbers for each job, from `start_member` on.

        Members are numbered across the whole set, and not per case, because two parents may share a window.
        """
        child_counts = self.allocation["children"]
        for case_index, (stop, child_count) in enumerate(
            zip(child_counts.cumsum(), child_counts, strict=True)
        ):
            for start in range(max(stop - child_count, start_member), stop, max_job_size):
                yield case_index, range(start, min(start + max_job_size, stop))

    def label_storms(self, storms: Iterable[StormSample]) -> Iterator[StormSample]:
        """Add the member coordinate values to `storms`, which are all those of the plan, in order."""
        windows = zip(self.cases, self.allocation["weight"], self.rate_labels, strict=True)
        window_by_member = chain.from_iterable(map(repeat, windows, self.allocation["children"], strict=True))
        for (case, weight, rate_labels), (rain, metadata) in zip(window_by_member, storms, strict=True):
            yield case.label_storm((rain, metadata | rate_labels), weight, {})


@dataclass(frozen=True, eq=False)
class _TileExposure:
    """The observed `years` of one tile, its `season` and their count, and which hours are in season."""

    years: float
    season: str
    season_count: float
    in_season: np.ndarray


def plan_augmentation(
    catalog: Catalog, storm_count: int, hours: int, *, is_forecast: bool, split: str | None, seed: int
) -> AugmentationPlan:
    """Allocate `storm_count` storms to the windows of the episodes in use. See `list_parent_windows`."""
    windows = list_parent_windows(catalog, hours, forecast=is_forecast, split=split)
    _check_episodes_covered(catalog, windows, hours, split)
    allocation = allocate_children(windows, storm_count, np.random.default_rng(seed))
    cases = [
        ContinuationCase(catalog, row.parent, row.tile, row.first_index, hours)
        for row in allocation.itertuples()
    ]
    total_rate = float(windows["rate_per_year"].sum(skipna=False))
    total_occurrences = float(windows["occurrences"].sum())
    exposure_by_tile = {
        tile: _compute_tile_exposure(catalog, tile, hours, is_forecast=is_forecast, split=split)
        for tile in allocation["tile"].unique()
    }
    rate_labels = []
    for case, weight in zip(cases, allocation["weight"], strict=True):
        exposure = exposure_by_tile[case.tile]
        rate_labels.append(
            {
                "rate_per_year": weight * total_rate,
                "tile_rate_per_year": weight * total_occurrences / exposure.years,
                "tile": case.tile,
                "tile_years": exposure.years,
                "tile_seasonal": exposure.season != ALL_YEAR,
                "tile_season": exposure.season,
                "tile_seasons": exposure.season_count,
                "in_season": bool(exposure.in_season[case.first_index]),
            }
        )
    return AugmentationPlan(
        allocation=allocation,
        cases=cases,
        rate_labels=rate_labels,
        observed_years=total_occurrences / total_rate / len(catalog.tiles),
        storm_count=storm_count,
        grid=cases[0].grid,
        times=build_hourly_times(cases[0].history_end, hours),
    )


def _check_episodes_covered(catalog: Catalog, windows: pd.DataFrame, hours: int, split: str | None) -> None:
    """Raise StormGenError unless there are episodes in use and each has a window."""
    episodes = catalog.episodes[catalog.episodes["use"]]
    if split is not None:
        episodes = episodes[episodes["split"] == split]
    if episodes.empty:
        source = f"the {split} split of {catalog.path}" if split else catalog.path
        raise StormGenError(f"There is no episode in use in {source}; check `use` in its episodes.csv.")
    uncovered = episodes[~episodes["episode"].isin(windows["parent"])]
    if len(uncovered):
        raise StormGenError(
            t"{len(uncovered)} of the {len(episodes)} episodes of {catalog.path}, first "
            t"{uncovered['episode'].iloc[0]}, lie in gap-free periods shorter than {hours} hours, and cannot "
            t"be transposed; set {Parameter('hours')} to {uncovered['hours'].min()} or fewer, or exclude "
            t"them in episodes.csv."
        )


def _compute_tile_exposure(
    catalog: Catalog, tile: str, hours: int, *, is_forecast: bool, split: str | None
) -> _TileExposure:
    tile_catalog = replace(catalog, tiles={tile: catalog.tiles[tile]})
    windows = list_parent_windows(tile_catalog, hours, forecast=is_forecast, split=split)
    years = float(windows["occurrences"].sum() / windows["rate_per_year"].sum(skipna=False))
    if split:
        is_observed = catalog.get_split_mask(catalog.tile_runs[tile], split)
    else:
        is_observed = np.zeros(catalog.rain.sizes["time"], bool)
        for start, stop in catalog.tile_runs[tile]:
            is_observed[start:stop] = True
    hour_starts = pd.DatetimeIndex(catalog.rain["time"].values - HOUR)
    exposure = RecordCalendar(hour_starts).compute_exposure(is_observed)
    # `years` omits the hours of excluded episodes, and the number of seasons must do so too.
    included_fraction = years * HOURS_PER_YEAR / is_observed.sum()
    return _TileExposure(
        years, exposure.season, float(exposure.years * included_fraction), exposure.in_season
    )
