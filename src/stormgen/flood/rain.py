"""Convert any rainfall input to depths over a model's sub-basins."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.flood.model import FloodModel
from stormgen.rainfall import basin_rain, get_step_hours
from stormgen.rainfall.gaps import interpolate_gaps
from stormgen.rainfall.record import infer_time_step
from stormgen.rainfall.step_distribution import subdivide_steps
from stormgen.runtime import Progress

MAX_POINT_AREA_KM2 = 25.0
"""A point depth needs no areal reduction on a basin of up to this area."""
_MAX_FILLED_GAP_H = 1e4  # Keeps an infinite `fill_gaps_h` convertible to an integer.
_RAIN_STEP_MINUTES = (5, 10, 15, 30, 60)
_MIN_HOURLY_RESPONSE_H = 5


def select_rain_step_minutes(model: FloodModel) -> int:
    """Return 60 if hourly rain resolves every sub-basin, and otherwise 5 or the model's own routing step."""
    if min(subbasin.response_h for subbasin in model.subbasins) >= _MIN_HOURLY_RESPONSE_H:
        return _RAIN_STEP_MINUTES[-1]
    max_step_minutes = max(model.step_minutes or 0, _RAIN_STEP_MINUTES[0])
    return max(step for step in _RAIN_STEP_MINUTES if step <= max_step_minutes)


def compute_subbasin_rain(
    rain: xr.DataArray,
    model: FloodModel,
    *,
    fill_gaps_h: float = 0,
    restore: Sequence[str] = (),
    progress: Progress | None = None,
) -> xr.DataArray:
    """Return `depth_mm` ([member,] time, basin) in the model's sub-basin order. NaN is missing.

    `rain` is a storm set or a record, either gridded or already averaged over basins. A single series applies
    to every sub-basin. No areal reduction is applied. Gaps of up to `fill_gaps_h` hours are interpolated.
    An hourly design storm is subdivided by its `step_distribution` if the model needs shorter steps.
    A gridded record loses its radar artefacts, apart from those in `restore`.
    """
    names = [subbasin.name for subbasin in model.subbasins]
    if is_gridded(rain):
        if model.basin is None:
            raise StormGenError(
                t"Gridded rain requires polygons; set {Parameter('basin')} to the sub-basins' polygon file."
            )
        rain = basin_rain(rain, model.basin, restore=restore, progress=progress)
    if "step" not in rain.coords:
        rain = rain.assign_coords(step=infer_time_step(rain["time"].values))
    rain = subdivide_steps(rain, select_rain_step_minutes(model))
    step_h = get_step_hours(rain)
    if not 1 / 60 <= step_h <= 1:
        raise StormGenError(f"The rain has {step_h:g}-hour steps; flood routing requires 1 minute to 1 hour.")

    if "basin" not in rain.dims:
        _warn_of_area_mismatch(rain, model)
        rain = rain.drop_vars("area_km2", errors="ignore").expand_dims(basin=names)
    if list(rain.indexes["basin"]) != names:
        rain = rain.isel(basin=_match_subbasins(names, list(rain.indexes["basin"]))).assign_coords(
            basin=names
        )
    rain = rain.transpose(..., "time", "basin")
    if (rain < 0).any():
        raise StormGenError("The rain has negative depths; use NaN for missing rain.")
    if not fill_gaps_h >= 0:
        raise StormGenError(t"{Parameter('fill_gaps_h')} is {fill_gaps_h}; expected 0 or more hours.")

    max_gap_steps = int(min(fill_gaps_h, _MAX_FILLED_GAP_H) / step_h + 1e-9)
    if max_gap_steps and rain.isnull().any():
        rain = rain.astype(float)  # A copy, which is filled one sub-basin at a time to save memory.
        for depths_mm in rain.values.T:
            interpolate_gaps(depths_mm, max_gap_steps)
    return rain


def _match_subbasins(names: list[str], labels: list[str]) -> list[int]:
    """Return the index in `labels` of each of `names`.

    A CSV header loses its case and punctuation, so those are ignored where the match is still unique.
    """
    name_keys, label_keys = (
        [re.sub(r"[\W_]", "", str(text)).lower() for text in texts] for texts in (names, labels)
    )
    indices = []
    for name, key in zip(names, name_keys, strict=True):
        if name in labels:
            indices.append(labels.index(name))
        elif name_keys.count(key) == label_keys.count(key) == 1:
            indices.append(label_keys.index(key))
        else:
            raise StormGenError(
                f"The rain has no sub-basin {name!r}; provide rain for every sub-basin of the model."
            )
    return indices


def is_gridded(rain: xr.DataArray) -> bool:
    """Return whether `rain` is on a grid, and not averaged over basins."""
    return bool(set(rain.dims) - {"member", "time", "basin"})


def is_design_hyetograph(rain: xr.DataArray) -> bool:
    """Return whether `rain` is from `design_storm` or its CSV file. Scaled storms have an `origin`."""
    return "stress_test" in rain.coords and ("origin" not in rain.coords or "pattern" in rain.attrs)


def drop_capped_storms(rain: xr.DataArray) -> xr.DataArray:
    """Return `rain` without the members marked `scale_capped`, which fall short of their design depth.

    `scale_storms` omits them, but sets that StormGen 0.3.0 wrote contain them.
    """
    if "design_depth_mm" not in rain.attrs or not np.any(rain.coords.get("scale_capped", False)):
        return rain
    is_capped = rain["scale_capped"].values.astype(bool)
    shortfall = f"the design depth of {rain.attrs['design_depth_mm']:.4g} mm"
    if is_capped.all():
        raise StormGenError(f"No storm reaches {shortfall}; scale heavier storms, or allow a larger factor.")
    message = f"{is_capped.sum():,} of {is_capped.size:,} storms fall short of {shortfall}, and are excluded."
    warnings.warn(message, StormGenWarning, stacklevel=3)
    rain = rain.isel(member=np.flatnonzero(~is_capped))
    if "weight" in rain.coords:
        rain = rain.assign_coords(weight=("member", rain["weight"].values / rain["weight"].values.sum()))
    return rain


def _warn_of_area_mismatch(rain: xr.DataArray, model: FloodModel) -> None:
    """Warn if the `area_km2` that a design storm was reduced for differs from the model's area."""
    model_area_km2 = model.areas_km2.sum()
    rain_area_km2 = float(rain.coords.get("area_km2", model_area_km2))
    area_ratio = max(rain_area_km2, MAX_POINT_AREA_KM2) / max(model_area_km2, MAX_POINT_AREA_KM2)
    if not 0.8 < area_ratio < 1.25:
        description = f"a mean over {rain_area_km2:,.0f} km2" if rain_area_km2 else "a point depth"
        message = (
            f"The rain is {description}, and is applied to {model_area_km2:,.0f} km2 with no areal "
            "reduction; create the design storm for this basin."
        )
        warnings.warn(message, StormGenWarning, stacklevel=3)
