"""Build the search targets of an analysis: each basin, circle or cell, with its positions and durations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stormgen.errors import Parameter
from stormgen.extremes.scaling import compute_fixed_interval_factor
from stormgen.frequency.design_field import read_design_field
from stormgen.frequency.placement import (
    Placements,
    compute_domain_mask,
    compute_touched_cells,
    create_fixed_placements,
    create_transposed_placements,
    select_central_cell,
)
from stormgen.frequency.polygons import create_circles
from stormgen.frequency.settings import FrequencySettings, create_transposition_error
from stormgen.frequency.storm_catalog import StormCatalog
from stormgen.rainfall import Basin, Grid
from stormgen.runtime import PathLike

CORRECTION_HOURS = 72  # RainyDay's minimum storm length under duration correction.


@dataclass(frozen=True, eq=False)
class SearchTarget:
    """One polygon's `placements`, and the `durations` in hours for which its storms are detected.

    Targets compare by identity, so that they can be dictionary keys.
    """

    placements: Placements
    durations: Sequence[int]
    settings: FrequencySettings
    step_hours: int = 1

    def compute_interval_factor(self, duration: int, daily_fraction: float) -> float:
        """Return the fixed-interval correction for `duration`. Hourly totals are not corrected.

        `daily_fraction` of the record is daily totals, spread evenly over its steps.
        """
        if self.step_hours == 1 or not self.settings.interval_correction:
            return 1.0
        step_factor = compute_fixed_interval_factor(duration / self.step_hours)
        return step_factor + daily_fraction * (compute_fixed_interval_factor(duration / 24) - step_factor)

    def compute_wait_hours(self, duration: int) -> int:
        """Return the number of steps after a total within which a larger total replaces it as the peak."""
        margin_hours = (CORRECTION_HOURS - duration) // 2 if self.settings.duration_correction else 0
        return math.ceil(max(duration, margin_hours) / self.step_hours) + self.separation_steps

    @property
    def separation_steps(self) -> int:
        return math.ceil(self.settings.separation_hours / self.step_hours)

    @property
    def max_wait_hours(self) -> int:
        return max(map(self.compute_wait_hours, self.durations))


class ArealPair(NamedTuple):
    """The numerator and denominator of an areal reduction factor: a basin or circle, and its central cell."""

    area: SearchTarget
    cell: SearchTarget


@dataclass(frozen=True)
class TargetSet:
    """The targets of one analysis, by role. Iteration yields each target once, with the basins first.

    `areal_pairs` is empty unless areal reduction was requested; it then covers the basins and any circles.
    `at_site` is empty unless the peaks-over-threshold comparison or the annual maxima were requested.
    """

    basins: list[SearchTarget]
    areal_pairs: list[ArealPair]
    at_site: list[SearchTarget]

    def __iter__(self) -> Iterator[SearchTarget]:
        areas = [pair.area for pair in self.areal_pairs]
        cells = [pair.cell for pair in self.areal_pairs]
        return iter(dict.fromkeys([*self.basins, *areas, *cells, *self.at_site]))


def build_targets(
    grid: Grid,
    basin: Basin,
    durations: Sequence[int],
    settings: FrequencySettings,
    *,
    domain: Basin | None = None,
    rescale: PathLike | None = None,
    areas_km2: Sequence[float] | None = None,
    include_at_site: bool = False,
    step_hours: int = 1,
    catalog: StormCatalog | None = None,
) -> TargetSet:
    """Return the targets for the arguments of `rainfall_frequency` with the same names.

    The storms of a RainyDay `catalog` were picked for RainyDay's positions in the domain, so those are used.
    """
    fixed_basins = create_fixed_placements(grid, basin)
    fixed_circles = create_fixed_placements(grid, create_circles(basin, areas_km2)) if areas_km2 else []

    domain_mask = None
    design_field = None
    use_corner_rule = catalog is not None and catalog.is_rainyday
    if settings.method != "pot":
        if domain is None and catalog is not None:
            domain = catalog.domain
        if use_corner_rule:
            domain_mask = compute_touched_cells(grid, domain)
        else:
            domain_mask = compute_domain_mask(grid, domain)
        design_field = read_design_field(rescale, grid) if rescale else None
    elif domain is not None:
        raise create_transposition_error("A domain")
    elif rescale:
        raise create_transposition_error(Parameter("rescale"))

    def create_target(fixed: Placements) -> SearchTarget:
        if domain_mask is None:
            return SearchTarget(fixed, durations, settings, step_hours)
        placements = create_transposed_placements(
            fixed, grid, domain_mask, design_field, use_corner_rule=use_corner_rule
        )
        return SearchTarget(placements, durations, settings, step_hours)

    basins = [create_target(fixed) for fixed in fixed_basins]
    circles = [create_target(fixed) for fixed in fixed_circles]
    areal_pairs = []
    if areas_km2 is not None:
        for target, fixed in zip(basins + circles, fixed_basins + fixed_circles, strict=True):
            areal_pairs.append(ArealPair(target, create_target(select_central_cell(fixed))))
    at_site = []
    if include_at_site:
        at_site_settings = replace(
            settings,
            method="pot",
            realizations=0,
            placement="uniform",
            counts="poisson",
            duration_correction=True,
        )
        at_site = [SearchTarget(fixed, durations, at_site_settings, step_hours) for fixed in fixed_basins]
    return TargetSet(basins, areal_pairs, at_site)
