"""Route the same storms through several alternatives, and compare them."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from stormgen.errors import StormGenError, StormGenWarning
from stormgen.flood.model import FloodModel
from stormgen.flood.model_file import read_flood_model
from stormgen.flood.rain import compute_subbasin_rain, drop_capped_storms, is_gridded
from stormgen.flood.simulation import count_overtopping_storms, route_flood
from stormgen.runtime import PathLike, Progress


def route_alternatives(
    rain: xr.DataArray,
    models: FloodModel | PathLike | Mapping[str, FloodModel | PathLike],
    *,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, xr.Dataset]:
    """Route the same rain through each of several alternatives.

    Parameters
    ----------
    rain : xarray.DataArray
        A storm set or a record, as for `route_flood`. It is read once for models that share their polygons.
    models : FloodModel, path or mapping
        A model that has alternatives, or one complete model for each alternative's name.
    progress : callable, optional
        Called as `progress(done, total)`.
    **options
        Passed to `route_flood`.

    Returns
    -------
    dict
        The result of `route_flood` for each name. Each warning starts with its alternative's name.

    Examples
    --------
    >>> model = stormgen.read_flood_model("model.toml")
    >>> ponds = {f"{volume:g} m3": stormgen.Pond.from_orifice("New", volume, 40) for volume in (2e6, 4e6)}
    >>> models = {name: model.add_ponds(pond) for name, pond in ponds.items()}
    >>> results = stormgen.route_alternatives(stormgen.open_rain("storms.nc"), models)
    """
    if isinstance(models, Mapping):
        model_by_name = {name: _as_model(model) for name, model in models.items()}
    else:
        model_by_name = _as_model(models).expand_alternatives()
    if not model_by_name:
        raise StormGenError(
            "There are no alternatives; add [[alternatives]] to the model, or name several models."
        )

    rain = drop_capped_storms(rain)
    rain_by_polygons: dict[tuple, xr.DataArray] = {}
    results = {}
    for name, model in model_by_name.items():
        basin = model.basin
        key = (basin and (basin.names, basin.crs, *basin.shapes), *(item.name for item in model.subbasins))
        if key not in rain_by_polygons:
            rain_by_polygons[key] = (
                compute_subbasin_rain(rain, model, restore=options.get("restore", ()), progress=progress)
                if is_gridded(rain)
                else rain
            )
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always", StormGenWarning)
            results[name] = route_flood(rain_by_polygons[key], model, progress=progress, **options)
        for record in records:
            warning = record.message
            if isinstance(warning, StormGenWarning):
                warning = type(warning)(t"{name}: {warning}")
            warnings.warn(warning, stacklevel=2)
    return results


def compare_alternatives(results: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    """Summarize each alternative's floods in one row.

    Parameters
    ----------
    results : mapping
        The result of `route_alternatives`.

    Returns
    -------
    pandas.DataFrame
        `alternative` and `storm_count`; the median and maximum peak flow over the storms, with and without
        the project, unweighted; and, over all storms and ponds, `max_storage_m3` (of the ponds' summed peak
        storages), `min_freeboard_m`, `max_drawdown_h` and `overtopped_count`, the number of storms that
        overtop a pond. Storms with missing rain are omitted.

    Examples
    --------
    >>> models = {"Proposed": "model.toml"}
    >>> stormgen.compare_alternatives(stormgen.route_alternatives(stormgen.open_rain("storms.nc"), models))
    """
    rows = []
    for name, floods in results.items():
        peaks_m3s = floods["peak_m3s"].to_series()
        peaks_without_m3s = floods.get("peak_without_m3s", floods["peak_m3s"]).to_series()
        rows.append(
            {
                "alternative": name,
                "storm_count": peaks_m3s.count(),
                "median_peak_m3s": peaks_m3s.median(),
                "max_peak_m3s": peaks_m3s.max(),
                "median_peak_without_m3s": peaks_without_m3s.median(),
                "max_peak_without_m3s": peaks_without_m3s.max(),
                "max_storage_m3": float(floods["pond_storage_m3"].sum("pond").max()),
                "min_freeboard_m": floods["pond_freeboard_m"].to_series().min(),
                "max_drawdown_h": floods["pond_drawdown_h"].to_series().max(),
                "overtopped_count": count_overtopping_storms(floods),
            }
        )
    return pd.DataFrame(rows)


def _as_model(model: FloodModel | PathLike) -> FloodModel:
    return model if isinstance(model, FloodModel) else read_flood_model(model)
