"""Write the output files of a flood study."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from stormgen import __version__
from stormgen.extremes.rates import DEFAULT_RETURN_PERIODS
from stormgen.flood.alternatives import compare_alternatives
from stormgen.flood.calibration import Calibration
from stormgen.flood.frequency import compute_pond_frequency, flood_frequency
from stormgen.flood.model import FloodModel
from stormgen.flood.model_file import format_flood_model
from stormgen.flood.occurrence_rates import explain_missing_return_periods
from stormgen.flood.simulation import build_peak_table
from stormgen.rainfall import write_rain
from stormgen.runtime import write_csv
from stormgen.runtime.units import convert_table
from stormgen.storms.schema import Sampling, encode_provenance, get_provenance, get_season

FLOOD_FORMAT_VERSION = 1
MAX_CSV_HYDROGRAPHS = 200


@dataclass(frozen=True, eq=False)
class FloodCurves:
    """The frequency tables of a flood study."""

    peaks: pd.DataFrame
    """The result of `flood_frequency`."""
    ponds: pd.DataFrame | None
    """The result of `compute_pond_frequency`, or None if the model has no ponds."""


def compute_flood_curves(
    floods: xr.Dataset,
    model: FloodModel,
    return_periods: Sequence[float] = DEFAULT_RETURN_PERIODS,
    seed: int = 0,
) -> FloodCurves | None:
    """Return the frequency tables of `floods`, or None if the storms give no return periods."""
    if explain_missing_return_periods(floods):
        return None
    return FloodCurves(
        peaks=flood_frequency(floods, return_periods, seed=seed),
        ponds=compute_pond_frequency(floods, return_periods) if model.ponds else None,
    )


def write_floods(
    floods: xr.Dataset,
    model: FloodModel,
    directory: Path,
    curves: FloodCurves | None,
    output_units: str = "mm",
) -> None:
    """Write the peaks, hydrographs, pond and junction results, frequency `curves` and the model as run.

    `output_units` applies to the CSV files.
    """
    versioned_floods = floods.assign_attrs(stormgen_version=__version__, flood_format=FLOOD_FORMAT_VERSION)
    versioned_floods.to_netcdf(directory / "floods.nc")
    tables = {"peaks": build_peak_table(floods).reset_index(), "hydrographs": _build_hydrograph_table(floods)}
    for dim in ("pond", "junction"):
        if not floods.sizes.get(dim):
            continue
        tables[f"{dim}s"] = _flatten_dataset(_select_variables(floods, ("member", dim)), ["member", dim])
        if any(values.dims == ("member", dim, "hour") for values in floods.values()):
            tables[f"{dim}_hydrographs"] = _build_hydrograph_table(floods, dim)
    if curves is not None:
        tables["frequency"] = curves.peaks
        if curves.ponds is not None:
            tables["pond_frequency"] = curves.ponds
    for name, table in tables.items():
        write_csv(convert_table(table, output_units), directory / f"{name}.csv")
    (directory / "model.toml").write_text(format_flood_model(model), "utf-8")


def _build_hydrograph_table(floods: xr.Dataset, *location_dims: str) -> pd.DataFrame:
    """Return the hydrographs of the largest floods, at the outlet or at each of a dimension's locations."""
    location_count = math.prod(floods.sizes[dim] for dim in location_dims)
    member_count = max(MAX_CSV_HYDROGRAPHS // location_count, 1)
    members = floods["peak_m3s"].to_series().dropna().nlargest(member_count).sort_index().index.to_numpy()
    dims = ["member", *location_dims, "hour"]
    hydrographs = _select_variables(floods, tuple(dims)).sel(member=members)
    value_names = list(hydrographs.data_vars)
    elapsed_s = (hydrographs["hour"] * 3600).round().astype(int)
    hydrographs["time"] = hydrographs["start"] + elapsed_s * np.timedelta64(1, "s")
    return _flatten_dataset(hydrographs, dims).dropna(how="all", subset=value_names)


def _select_variables(floods: xr.Dataset, dims: tuple[str, ...]) -> xr.Dataset:
    return floods[[name for name, values in floods.items() if values.dims == dims]]


def write_alternatives(
    results: Mapping[str, xr.Dataset],
    curves: Mapping[str, FloodCurves | None],
    directory: Path,
    output_units: str = "mm",
) -> None:
    """Write the summary of `compare_alternatives`, and the peaks and `curves` of all alternatives."""
    peaks = {name: build_peak_table(floods).reset_index() for name, floods in results.items()}
    frequencies = {name: curve.peaks for name, curve in curves.items() if curve is not None}
    write_csv(convert_table(compare_alternatives(results), output_units), directory / "alternatives.csv")
    for name, tables in (("peaks", peaks), ("frequency", frequencies)):
        if tables:
            table = pd.concat(tables, names=["alternative"]).reset_index("alternative")
            write_csv(convert_table(table, output_units), directory / f"{name}.csv")


def write_storage(storage: pd.Series, floods: xr.Dataset, directory: Path, output_units: str = "mm") -> None:
    """Write the result of `storage_needed`, with the season that its return period applies to."""
    season = get_season(floods) if storage["return_period_years"] > 0 else None
    table = storage.to_frame().T.assign(season=season)
    write_csv(convert_table(table, output_units), directory / "storage.csv")


def write_selection(
    selected: pd.DataFrame, storms: xr.DataArray, directory: Path, output_units: str = "mm"
) -> None:
    """Write the table of `select_storms` and, if `storms` is a gridded set, the selected storms."""
    write_csv(convert_table(selected.reset_index(), output_units), directory / "selected.csv")
    if storms.ndim != 4:
        return
    provenance = replace(get_provenance(storms), sampling=Sampling.SELECTION)
    coords = {
        name: ("member", selected[name].to_numpy()) for name in ("weight", "rate_per_year", "source_member")
    }
    selected_storms = (
        storms.sel(member=selected["source_member"].to_numpy())
        .assign_coords(coords | {"member": selected.index.to_numpy()})
        .assign_attrs(encode_provenance(provenance))
    )
    write_rain(selected_storms, directory / "selected.nc")


def write_calibration(calibration: Calibration, directory: Path, output_units: str = "mm") -> None:
    """Write the fitted model, the scores of each flood, and the gauged and simulated hydrographs."""
    (directory / "model.toml").write_text(format_flood_model(calibration.model), "utf-8")
    write_csv(convert_table(calibration.scores, output_units), directory / "scores.csv")
    write_csv(convert_table(calibration.flows, output_units), directory / "hydrographs.csv")


def _flatten_dataset(dataset: xr.Dataset, dims: list[str]) -> pd.DataFrame:
    """Return a row for each combination of `dims`, without the non-index coordinates."""
    return dataset.reset_coords(drop=True).to_dataframe(dims).reset_index()
