"""Assemble the hydrographs and maxima of a simulation as the Dataset that `route_flood` returns."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from stormgen.flood.level_pool import POND_HYDROGRAPHS, POND_QUANTITIES
from stormgen.flood.model import FloodModel
from stormgen.flood.network import JUNCTION_FLOW, OUTLET_FLOW, HydrographKey, NetworkResult, count_substeps

type Hydrographs = np.ndarray | Sequence[np.ndarray]
"""One row per storm. The rows of a record's floods differ in length."""
type HydrographsByKey = Mapping[HydrographKey, Hydrographs]


def build_flood_dataset(
    result: NetworkResult,
    variants: Sequence[HydrographsByKey],
    model: FloodModel,
    rain_step_h: float,
    keep_hydrographs: bool,
) -> xr.Dataset:
    """Build the Dataset from `variants`, with and without the project, and the maxima in `result`."""
    step_h = rain_step_h / count_substeps(model, rain_step_h)
    step_count = max(map(len, variants[0][OUTLET_FLOW])) if keep_hydrographs else 0
    junction_names = [name for quantity, name in variants[0] if quantity == JUNCTION_FLOW]
    variables: dict[str, tuple] = {}
    for hydrographs, suffix in zip(variants, ["", "_without"], strict=False):
        rows = hydrographs[OUTLET_FLOW]
        if keep_hydrographs:
            variables[f"flow{suffix}_m3s"] = ("member", "hour"), _pad_hydrographs(rows, step_count)
        peaks_m3s, peak_indices = _find_peaks(rows)
        variables[f"peak{suffix}_m3s"] = "member", peaks_m3s
        variables[f"peak{suffix}_hour"] = "member", peak_indices * step_h
        if not junction_names:
            continue
        junction_rows = [hydrographs[JUNCTION_FLOW, name] for name in junction_names]
        if keep_hydrographs:
            flows_m3s = _stack_hydrographs(junction_rows, step_count)
            variables[f"junction_flow{suffix}_m3s"] = ("member", "junction", "hour"), flows_m3s
        peaks_m3s, peak_indices = np.stack([_find_peaks(rows) for rows in junction_rows], -1)
        variables[f"junction_peak{suffix}_m3s"] = ("member", "junction"), peaks_m3s
        variables[f"junction_peak{suffix}_hour"] = ("member", "junction"), peak_indices * step_h

    rain_mm, runoff_mm = result.volumes_m3.T / (1000 * model.areas_km2.sum())
    variables["rain_mm"] = "member", rain_mm
    variables["runoff_mm"] = "member", runoff_mm
    variables["balance_error"] = "member", result.continuity_error
    variables |= _build_pond_variables(result, variants[0], model, step_count)
    coords = {
        "hour": np.arange(step_count) * step_h,
        "pond": np.array([pond.name for pond in model.ponds], str),
    }
    if junction_names:
        coords["junction"] = np.array(junction_names)
    attrs = (
        {"exceeded_reaches": ", ".join(sorted(result.exceeded_reaches))} if result.exceeded_reaches else {}
    )
    return xr.Dataset(variables, coords, attrs)


def _build_pond_variables(
    result: NetworkResult, hydrographs: HydrographsByKey, model: FloodModel, step_count: int
) -> dict[str, tuple]:
    maxima = dict(zip(POND_QUANTITIES, np.moveaxis(result.pond_maxima, -1, 0), strict=True))
    maxima["freeboard_m"] = np.array([pond.rating.stage_m[-1] for pond in model.ponds]) - maxima["stage_m"]
    variables: dict[str, tuple] = {
        f"pond_{quantity}": (("member", "pond"), values) for quantity, values in maxima.items()
    }
    if not any(quantity in POND_HYDROGRAPHS for quantity, _ in hydrographs):
        return variables
    series = {
        quantity: _stack_hydrographs([hydrographs[quantity, pond.name] for pond in model.ponds], step_count)
        for quantity in POND_HYDROGRAPHS
    }
    stages_m = [
        np.interp(series["storage_hydrograph_m3"][:, index], pond.rating.storage_m3, pond.rating.stage_m)
        for index, pond in enumerate(model.ponds)
    ]
    series["stage_hydrograph_m"] = np.stack(stages_m, 1, dtype=np.float32)
    return variables | {name: (("member", "pond", "hour"), values) for name, values in series.items()}


def _find_peaks(rows: Hydrographs) -> np.ndarray:
    """Return (2, storm): the maximum of each row, and its index."""
    if isinstance(rows, np.ndarray):
        return np.array([rows.max(1), rows.argmax(1)], float)
    return np.array([(row.max(), row.argmax()) for row in rows], float).T


def _stack_hydrographs(locations: Sequence[Hydrographs], step_count: int) -> np.ndarray:
    """Return (storm, location, time)."""
    return np.stack([_pad_hydrographs(rows, step_count) for rows in locations], 1)


def _pad_hydrographs(rows: Hydrographs, step_count: int) -> np.ndarray:
    """Return `rows` as one array, with short rows padded by NaN."""
    if isinstance(rows, np.ndarray):
        return rows
    padded = np.full((len(rows), step_count), np.nan, np.float32)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded
