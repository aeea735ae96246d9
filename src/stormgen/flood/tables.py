"""Read the CSV inputs of a flood study: hyetographs, pond tables and per-storm values."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.flood.csv_quantities import (
    AREA_UNITS,
    DEPTH_UNITS,
    FLOW_UNITS,
    STAGE_UNITS,
    SURFACE_AREA_UNITS,
    VOLUME_UNITS,
    parse_quantity,
    read_text_table,
)
from stormgen.flood.csv_times import parse_times
from stormgen.rainfall.step_distribution import (
    STEP_DISTRIBUTION,
    encode_step_distribution,
    parse_step_distribution,
)
from stormgen.runtime import PathLike

MAX_HYETOGRAPH_VALUES = 200_000_000
_DEPTH_COLUMN_PATTERN = re.compile(f"(.+)_(?:{'|'.join(DEPTH_UNITS)})")
_POND_SYNONYMS = {"stage": "elevation", "storage": "volume", "discharge": "outflow|flow"}
RATING_UNITS = {
    "stage_m": STAGE_UNITS,
    "storage_m3": VOLUME_UNITS,
    "area_m2": SURFACE_AREA_UNITS,
    "discharge_m3s": FLOW_UNITS,
}


def read_pond_table(path: PathLike, *, has_outlets: bool = False) -> dict[str, np.ndarray]:
    """Return `storage_m3` or `area_m2`, `discharge_m3s` and `stage_m`, by stage, from SI or US columns.

    With `has_outlets`, the discharge column is optional.
    """
    table = read_rating_table(path)
    names = ["storage_m3", "discharge_m3s", "stage_m"]
    if not _has_quantity(table, "storage") and _has_quantity(table, "area"):
        names[0] = "area_m2"
    if has_outlets and not any(name.startswith(("discharge", "outflow", "flow")) for name in table):
        names.remove("discharge_m3s")
    return parse_rating_columns(table, path, names, sort_by="stage_m")


def read_rating_table(path: PathLike) -> pd.DataFrame:
    """Read a table of stage, storage, area or discharge as text, with synonyms renamed to those words."""
    table = read_text_table(path)
    for quantity, synonym in _POND_SYNONYMS.items():
        if not _has_quantity(table, quantity):
            table.columns = table.columns.str.replace(f"^({synonym})_", f"{quantity}_", regex=True)
    return table


def _has_quantity(table: pd.DataFrame, quantity: str) -> bool:
    return bool(table.columns.str.startswith(f"{quantity}_").any())


def parse_rating_columns(
    table: pd.DataFrame, path: PathLike, names: Sequence[str], sort_by: str
) -> dict[str, np.ndarray]:
    """Return the columns `names`, which are keys of `RATING_UNITS`, converted to SI units and sorted."""
    columns = {
        name: parse_quantity(table, path, name.partition("_")[0], RATING_UNITS[name]) for name in names
    }
    values = np.array([*columns.values()])
    has_empty_cell = np.isnan(values).any(0)
    if has_empty_cell.any():
        raise StormGenError(
            f"{path}: data row {has_empty_cell.argmax() + 1} has an empty cell; fill it, or remove the row."
        )
    order = np.argsort(columns[sort_by])
    return {name: values[order] for name, values in columns.items()}


def read_hyetograph(path: PathLike) -> xr.DataArray:
    """Read `depth_mm` ([member,] time [, basin]) from a CSV file of `design` or `basin-rain`.

    Absent rows and negative depths are NaN. A file with the column `area_km2` is a design storm. In place of
    `depth_mm` and `basin`, there may be a column NAME_mm or NAME_in for each of several sub-basins.
    """
    table = read_text_table(path)
    rows = _parse_depth_rows(table, path)
    dims = [name for name in ("member", "time", "basin") if name in rows]
    if "member" in dims:
        member_numbers = pd.to_numeric(rows["member"], errors="coerce")
        if member_numbers.notna().all():
            rows["member"] = member_numbers

    times = np.unique(rows["time"])
    if len(times) < 2 or rows.duplicated(dims).any() or rows[dims].isna().any(axis=None):
        raise StormGenError(
            f"{path} requires two or more time steps, with no duplicate or unlabelled rows; correct the file."
        )
    step = np.diff(times).min()
    series_count = rows[dims].drop(columns="time").nunique().astype(float).prod()
    value_count = np.ptp(times) / step * series_count
    if (np.diff(times) % step).any() or value_count > MAX_HYETOGRAPH_VALUES:
        raise StormGenError(f"{path}: the times are unevenly spaced, or span too many steps; check them.")

    all_times = np.arange(times[0], times[-1] + step, step)
    rain = rows.set_index(dims)["depth_mm"].to_xarray().reindex(time=all_times)
    if any(f"area_{unit}" in table for unit in AREA_UNITS) and "basin" not in dims:
        rain.coords["area_km2"] = parse_quantity(table, path, "area", AREA_UNITS)[0]
        rain.coords["stress_test"] = True  # Only `design` writes this column.
    if STEP_DISTRIBUTION in table and dims == ["time"] and table[STEP_DISTRIBUTION].notna().any():
        distributions = rows.set_index("time")[STEP_DISTRIBUTION].reindex(all_times).dropna()
        fractions = parse_step_distribution(list(distributions), path)
        # A row that the user added or deleted has no distribution, and is uniform.
        all_fractions = pd.DataFrame(fractions, distributions.index).reindex(all_times, fill_value=1.0)
        rain.attrs[STEP_DISTRIBUTION] = encode_step_distribution(all_fractions.to_numpy())
    return rain.assign_coords(step=step)


def _parse_depth_rows(table: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    """Return `table` with `time` and `depth_mm` parsed, and any column per sub-basin stacked as `basin`."""

    def parse_depths(quantity: str) -> np.ndarray:
        depths_mm = parse_quantity(table, path, quantity, DEPTH_UNITS)
        return np.where(depths_mm >= 0, depths_mm, np.nan)

    quantities = [match[1] for name in table if (match := _DEPTH_COLUMN_PATTERN.fullmatch(name))]
    if len(quantities) < 2 or "depth" in quantities or "basin" in table:
        return table.assign(depth_mm=parse_depths("depth"), time=parse_times(table, path))
    labels = table.filter(["member"]).assign(time=parse_times(table, path))
    return pd.concat(
        labels.assign(basin=re.sub("_(rain|precip|depth)$", "", quantity), depth_mm=parse_depths(quantity))
        for quantity in quantities
    )


def align_to_members(
    table: pd.DataFrame, source: PathLike, values: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Reorder `values`, one per row of `table`, to match `members`. Each must have one non-negative value."""
    row_members = pd.to_numeric(table["member"], errors="coerce") if "member" in table else None
    if row_members is None or row_members.dropna().duplicated().any():
        raise StormGenError(f"{source} requires a column `member` that lists each storm's number once.")
    value_by_member = pd.Series(values, row_members.to_numpy(float))
    unknown_members = table["member"][~value_by_member.index.isin(members)]
    if len(unknown_members):
        raise StormGenError(
            f"{source} has a member {unknown_members.iloc[0]!r} that is not in the storm set; check the file."
        )
    aligned_values = value_by_member.reindex(members).to_numpy()
    missing_members = members[~(aligned_values >= 0)]
    if len(missing_members):
        raise StormGenError(
            f"{source} has no non-negative value for member {missing_members[0]}; provide one per member."
        )
    return aligned_values


def assign_antecedent_rain(storms: xr.DataArray, path: PathLike) -> xr.DataArray:
    """Return `storms` with the coordinate `antecedent_mm`, read by `member` from a CSV file."""
    if "member" not in storms.dims:
        raise StormGenError(
            t"{Parameter('antecedent')} applies to storm sets; for a single storm, set the model's `wetness`."
        )
    table = read_text_table(path)
    depths_mm = parse_quantity(table, path, "antecedent", DEPTH_UNITS)
    antecedent_mm = align_to_members(table, path, depths_mm, storms["member"].values)
    return storms.assign_coords(antecedent_mm=("member", antecedent_mm))
