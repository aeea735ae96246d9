"""Convert a storm set to weighted storms."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from stormgen.errors import StormGenError
from stormgen.frequency.placement import (
    compute_domain_mask,
    create_fixed_placements,
    create_transposed_placements,
)
from stormgen.frequency.settings import validate_integers
from stormgen.frequency.weighted import WeightedStorms
from stormgen.rainfall import Grid, as_rain, require_hourly
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.rainfall.rolling import compute_max_rolling_total


def weigh_storms(
    storms: xr.DataArray,
    basin: BasinLike,
    hours: int,
    *,
    parents: Sequence[str],
    rate_per_year: ArrayLike,
    years: float,
    transpose: bool = True,
    domain: BasinLike | None = None,
) -> WeightedStorms:
    """Compute the maximum basin depth of each member of a storm set, in every position.

    Parameters
    ----------
    storms : xarray.DataArray
        An hourly storm set (member, time, y, x) in mm. Stress tests are refused.
    basin : Basin, path or shapely geometry
        A basin of one polygon.
    hours : int
        The duration over which depths are totalled.
    parents : sequence of str
        Each member's parent storm. Members with one parent are resampled together.
    rate_per_year : float or array
        Each member's occurrence rate. The members of one parent should share that parent's rate.
    years : float
        The length of the record from which the parents come.
    transpose : bool
        Whether to use every position in the domain, or only the basin's actual location.
    domain : Basin, path or shapely geometry, optional
        The transposition domain; by default the whole grid.

    Returns
    -------
    WeightedStorms
        Depths in mm. Positions in which any member lacks data are omitted.

    Examples
    --------
    >>> parents = storms["parent"].values
    >>> weighted = weigh_storms(storms, "basin.shp", 24, parents=parents, rate_per_year=0.1, years=10)
    >>> return_levels(weighted, stormgen.FrequencySettings())
    """
    storms = as_rain(storms)
    basin = as_basin(basin)
    require_hourly(storms, "Frequency analysis")
    if "member" not in storms.dims or len(basin.shapes) != 1:
        raise StormGenError(
            "weigh_storms takes a storm set and one polygon; for a record, use rainfall_frequency."
        )
    if "stress_test" in storms.coords and storms["stress_test"].any():
        raise StormGenError(
            "Storms with a prescribed size are stress tests, with no return period; omit them."
        )
    validate_integers("hours", [hours], 1, storms.sizes["time"])
    member_count = storms.sizes["member"]
    rates = np.asarray(rate_per_year, float)
    has_valid_rates = rates.shape in ((), (member_count,)) and (np.isfinite(rates) & (rates > 0)).all()
    if len(parents) != member_count or not has_valid_rates:
        raise StormGenError(f"The {member_count} storms each need a parent, and an annual rate above zero.")

    grid = Grid.from_rain(storms)
    (placements,) = create_fixed_placements(grid, basin)
    if transpose:
        domain_mask = compute_domain_mask(grid, None if domain is None else as_basin(domain))
        placements = create_transposed_placements(placements, grid, domain_mask)
    depths_mm = np.empty((member_count, placements.position_count), np.float32)
    for member in range(member_count):
        fields = storms.variable[member, :, placements.rows, placements.columns].values
        depths_mm[member] = compute_max_rolling_total(placements.compute_means(fields), int(hours)).clip(0)

    is_usable = (placements.factor.ravel() > 0) & ~np.isnan(depths_mm).any(0)
    if not is_usable.any():
        raise StormGenError(
            "The storms have missing rain in every position of the basin; give complete storms."
        )
    position_areas = placements.compute_position_areas()[is_usable]
    return WeightedStorms(
        depth_mm=depths_mm[:, is_usable],
        rate_per_year=np.broadcast_to(rates, member_count),
        position_share=position_areas / position_areas.sum(),
        parent=np.array(parents, str),
        years=years,
        duration_h=int(hours),
    )
