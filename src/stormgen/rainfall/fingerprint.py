"""Identify a rainfall record without reading all of it, so that a resumed run can detect changed input."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from stormgen.rainfall.grid import Grid
from stormgen.rainfall.record import Depths, get_sources
from stormgen.runtime.cache_key import compute_cache_key, compute_source_fingerprint

_MAX_SAMPLED_STEPS = 48
_SAMPLED_WET_STEPS = 3
_SAMPLED_HALF_PERIOD = np.timedelta64(182, "D")


def compute_rain_fingerprint(rain: xr.DataArray) -> str:
    """Return a hash of the record's axes, the versions of its files, and a few wet steps.

    A record that is in memory may have been edited anywhere, so all of its values are hashed.
    """
    axes = [rain[name].values for name in ("time", "present", "x", "y")]
    fields = iter(rain.values) if _is_in_memory(rain.variable) else _sample_fields(rain)
    source_fingerprints = map(compute_source_fingerprint, get_sources(rain))
    return compute_cache_key(rain.shape, axes, Grid.from_rain(rain).crs, source_fingerprints, fields)


def _is_in_memory(variable: xr.Variable) -> bool:
    """xarray has no public test for this. Slices of a loaded array are views, and lazy reads are copies."""
    first_cell = (slice(0, 1),) * variable.ndim
    return np.shares_memory(variable[first_cell].values, variable[first_cell].values)


def _sample_fields(rain: xr.DataArray) -> Iterator[Depths]:
    """Yield fields in a fixed random order, until _SAMPLED_WET_STEPS of them have been wet."""
    rng = np.random.default_rng(0)
    present_steps = np.flatnonzero(rain["present"].values)
    # The first read of each year searches it for cells without coverage, so the sample spans only one.
    times = rain["time"].values[present_steps]
    present_steps = present_steps[abs(times - times[len(times) // 2 :][:1]) <= _SAMPLED_HALF_PERIOD]
    wet_count = 0
    for step_index in rng.permutation(present_steps)[:_MAX_SAMPLED_STEPS]:
        member_index = rng.integers(rain.shape[:-3])  # Empty if there is no member dimension.
        field = rain.variable[*member_index, step_index].values
        yield field
        if (field > 0).any():
            wet_count += 1
        if wet_count == _SAMPLED_WET_STEPS:
            return
