"""The distribution of a design storm's rain within each of its time steps.

An hourly hyetograph omits the short bursts that set the peak flow of a small sub-basin. A design storm at the
default step therefore carries them as text: in an attribute, which survives NetCDF and Zarr, or a CSV column.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall.grid import FloatArray

STEP_DISTRIBUTION = "step_distribution"
"""The name of the attribute and of the column. Each step has the fraction of its depth in equal substeps."""
STEP_SEPARATOR = ";"


def encode_step_distribution(substep_depths: FloatArray) -> str:
    """Return the attribute for depths (step, substep) in any unit. A dry step is uniform."""
    weights = substep_depths.clip(0)
    weights[weights.sum(1) == 0] = 1
    fractions = weights / weights.sum(1, keepdims=True)
    return STEP_SEPARATOR.join(" ".join(f"{fraction:.5f}" for fraction in row) for row in fractions)


def parse_step_distribution(rows: Sequence[str], source: object) -> FloatArray:
    """Return the fractions (step, substep) in `rows`. `source` names the rain in the error message."""
    try:
        weights = np.array([str(row).replace(",", ".").split() for row in rows], float)
    except ValueError:
        weights = np.full((1, 1), np.nan)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and (weights.sum(1) > 0).all()):
        raise StormGenError(
            f"{source}: {STEP_DISTRIBUTION} requires the same number of fractions in every time step; "
            "create the design storm again, or delete that column."
        )
    return weights / weights.sum(1, keepdims=True)


def subdivide_steps(series: xr.DataArray, step_minutes: float) -> xr.DataArray:
    """Divide each step of `series` by its distribution, into steps of `step_minutes` or the nearest possible.

    Each step keeps its depth. A series with no distribution, or a slice of one, is returned unchanged.
    """
    if STEP_DISTRIBUTION not in series.attrs:
        return series
    fractions = parse_step_distribution(series.attrs[STEP_DISTRIBUTION].split(STEP_SEPARATOR), "The rain")
    step = series["step"].values.astype("timedelta64[ns]")
    step_count, max_substep_count = fractions.shape
    requested_count = step / np.timedelta64(60, "s") / step_minutes
    if step_count != series.sizes["time"] or requested_count <= 1:
        return series
    divisors = [count for count in range(1, max_substep_count + 1) if max_substep_count % count == 0]
    substep_count = next((count for count in divisors if count >= requested_count), max_substep_count)
    fractions = fractions.reshape(step_count, substep_count, -1).sum(2)

    substep = step // substep_count
    end_times = series["time"].values[:, None] - substep * np.arange(substep_count)[::-1]
    subdivided = series.isel(time=np.arange(step_count).repeat(substep_count))
    subdivided = subdivided.copy(data=(subdivided.variable * xr.Variable("time", fractions.ravel())).values)
    del subdivided.attrs[STEP_DISTRIBUTION]
    return subdivided.assign_coords(time=end_times.ravel(), step=substep)
