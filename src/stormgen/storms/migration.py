"""Upgrade storm sets that lack the schema's metadata: those of StormGen 0.3 and earlier, and users' own.

This is the only module that infers a set's producer from its coordinates and attributes. It writes the stored
form of the metadata directly; `stormgen.storms.schema` defines the values.
"""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

PROVENANCE_ATTRIBUTE = "stormgen_provenance"
RATES_ATTRIBUTE = "stormgen_rates"

_YEAR = pd.Timedelta(days=365.25)
_MIN_UNPOOLED_OCCURRENCES = 0.75


def migrate_storm_set[Storms: (xr.DataArray, xr.Dataset)](storms: Storms) -> Storms:
    """Return `storms` with any absent schema attributes inferred. Its coordinates are unchanged."""
    attributes: dict[str, Any] = {}
    if PROVENANCE_ATTRIBUTE not in storms.attrs:
        attributes[PROVENANCE_ATTRIBUTE] = json.dumps(_infer_provenance(storms))
    if RATES_ATTRIBUTE not in storms.attrs:
        attributes[RATES_ATTRIBUTE] = json.dumps(_infer_rate_status(storms))
        if _infer_sampling(storms) == "windows":
            attributes |= _infer_window_attributes(storms)
    return storms.assign_attrs(attributes) if attributes else storms


def get_member_values(storms: xr.DataArray | xr.Dataset, name: str) -> np.ndarray:
    """Return the coordinate `name` with one value per member. A scalar coordinate applies to every member."""
    return np.broadcast_to(storms[name].values, storms.sizes.get("member", 1))


def _infer_provenance(storms: xr.DataArray | xr.Dataset) -> dict[str, Any]:
    attributes = storms.attrs
    scaling = ""
    if {"design_depth_mm", "design_hours"} <= set(attributes):
        scaling = f"scaled to {attributes['design_depth_mm']:g} mm in {attributes['design_hours']:g} hours"
    return {
        "method": _infer_method(storms),
        "model": str(attributes.get("model", "")),
        "source": "",  # Earlier releases did not record the input rainfall's product.
        "scaling": scaling,
        "warnings": [str(attributes["cautions"])] if attributes.get("cautions") else [],
        "sampling": _infer_sampling(storms),
    }


def _infer_method(storms: xr.DataArray | xr.Dataset) -> str:
    if "told" in storms.attrs:  # Only `continue_cases` wrote this attribute.
        return "continuation"
    if "design_years" in storms.attrs:
        return "design"
    origins = _get_origins(storms)
    # A set from `frequency --method generated` can also hold transposed storms, so the order matters.
    methods = ("generated", "transposed", "design", "observed")
    return next((method for method in methods if method in origins), "unknown")


def _get_origins(storms: xr.DataArray | xr.Dataset) -> set[str]:
    return set(get_member_values(storms, "origin").tolist()) if "origin" in storms.coords else set()


def _infer_sampling(storms: xr.DataArray | xr.Dataset) -> str:
    coordinate_names = set(storms.coords)
    if "source_member" in coordinate_names:  # Written by `flood --select`.
        return "selection"
    if "basin_depth_mm" in coordinate_names:  # Written by `scenarios` and `scale_storms`.
        return "events"
    if {"history_end", "parent", "rate_per_year"} <= coordinate_names:  # Written by `augment`.
        return "windows"
    return "events"


def _infer_rate_status(storms: xr.DataArray | xr.Dataset) -> dict[str, Any]:
    if np.any(storms.coords.get("stress_test", False)):
        return {"no_rates": "stress_test"}
    if "rate_per_year" in storms.coords:
        return {"has_tile_rates": "tile_years" in storms.coords}
    if "generated" in _get_origins(storms) and not storms.attrs.get("reproduces_record"):
        return {"no_rates": "unvalidated_model"}
    return {"no_rates": "not_estimated"}


def _infer_window_attributes(storms: xr.DataArray | xr.Dataset) -> dict[str, int]:
    """Infer `seasonal` and `pooled_tiles` for a set from an `augment` that did not describe each tile."""
    if "tile_years" in storms.coords:
        return {}
    observed_years = storms.attrs.get("observed_years", np.nan)
    start_times = pd.DatetimeIndex(get_member_values(storms, "history_end"))
    attributes = {}
    if "seasonal" not in storms.attrs:
        attributes["seasonal"] = int(not _covers_every_month(start_times, observed_years))
    # A complete window occurred once in the observed years of all tiles together. With several tiles, every
    # window therefore has half an occurrence or less in the years of one tile.
    window_rates = pd.Series(get_member_values(storms, "rate_per_year")).groupby(start_times).sum()
    if window_rates.max() * observed_years < _MIN_UNPOOLED_OCCURRENCES:
        attributes["pooled_tiles"] = 1
    return attributes


def _covers_every_month(start_times: pd.DatetimeIndex, observed_years: float) -> bool:
    """Return whether the record is too complete to lack a month every other year, or has storms in all 12."""
    span_years = (start_times.max() - start_times.min()) / _YEAR
    if observed_years >= 23 / 24 * span_years >= 1:
        return True
    year_count_by_month = start_times.year.to_series().groupby(start_times.month).nunique()
    return len(year_count_by_month) == 12 and year_count_by_month.min() >= year_count_by_month.max() / 2
