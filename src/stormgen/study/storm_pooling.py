"""Combine the storm sets of a satellite ensemble, whose members are versions of the same years."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stormgen.rainfall import Grid
from stormgen.runtime import Progress
from stormgen.storms.schema import get_provenance, get_rate_status
from stormgen.storms.sets import collect_storms, storm_table


def pool_storms(storm_sets: Sequence[xr.DataArray], path: Path, progress: Progress) -> xr.DataArray:
    """Write all storms as one set, each labelled with its `satellite_member`.

    Weights and annual rates are divided by the number of members, so that their totals are unchanged.
    """
    longest_set = max(storm_sets, key=lambda storms: storms.sizes["time"])
    return collect_storms(
        _iterate_storms(storm_sets, longest_set.sizes["time"]),
        sum(map(len, storm_sets)),
        longest_set["time"].values,
        Grid.from_rain(longest_set),
        attrs=longest_set.attrs,
        provenance=get_provenance(longest_set),
        rates=get_rate_status(longest_set),
        out=path,
        progress=progress,
    )


def _iterate_storms(
    storm_sets: Sequence[xr.DataArray], hour_count: int
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Yield each storm's depths, padded with dry hours to `hour_count`, and its member coordinates."""
    for member_index, storms in enumerate(storm_sets):
        table = storm_table(storms).assign(satellite_member=member_index)
        table[["weight", "rate_per_year"]] /= len(storm_sets)
        padding = ((0, hour_count - storms.sizes["time"]), (0, 0), (0, 0))
        for storm_index, coordinates in enumerate(table.to_dict("records")):
            yield np.pad(storms.variable[storm_index].values, padding), coordinates
