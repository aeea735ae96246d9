"""Convert HEC-HMS sub-basins, reaches and reservoirs to StormGen's parameters, in SI units."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stormgen.errors import StormGenError
from stormgen.flood.csv_quantities import AREA_UNITS, DEPTH_UNITS, FLOW_UNITS, STAGE_UNITS, VOLUME_UNITS
from stormgen.flood.elements import LAG_PER_TC, Reach
from stormgen.flood.hms.blocks import Block
from stormgen.flood.hms.project import Project
from stormgen.flood.outlets import Orifice, Outlet, Spillway
from stormgen.flood.pond import Pond, compute_conic_storage
from stormgen.runtime.config import validate_table


class UnitSystem(NamedTuple):
    """The size of each of a basin file's units."""

    area_km2: float
    depth_mm: float
    flow_m3s: float
    length_m: float
    storage_m3: float


UNIT_SYSTEMS = {
    "English": UnitSystem(
        AREA_UNITS["mi2"], DEPTH_UNITS["in"], FLOW_UNITS["cfs"], STAGE_UNITS["ft"], VOLUME_UNITS["acft"]
    ),
    **dict.fromkeys(["Metric", "SI"], UnitSystem(1, 1, 1, 1, 1000)),
}
PEAK_RATE_FACTORS = {"STANDARD": 484} | {f"PRF{factor}": factor for factor in range(100, 601, 50)}


def convert_subbasin(block: Block, units: UnitSystem) -> dict[str, Any]:
    """Return the parameters of `SubBasin`. Antecedent rain does not adjust the calibrated losses."""
    area_km2 = block.pop_number("Area") * units.area_km2
    if area_km2 <= 0:
        raise StormGenError(f"{block} has an Area that is not positive; correct it.")
    values = {
        "area_km2": area_km2,
        "downstream": block.pop_text("Downstream", ""),
        "impervious": block.pop_number("Percent Impervious Area", 0) / 100,
        "wetness": "average",
        "reach_h": 0,
        **_convert_loss(block, units),
        **_convert_transform(block),
        **_convert_baseflow(block, units, area_km2),
    }
    return {key: value for key, value in values.items() if value is not None}


def _convert_loss(block: Block, units: UnitSystem) -> dict[str, Any]:
    match block.pop_text("LossRate"):
        case "SCS":
            return {
                "loss": "curve-number",
                "curve_number": block.pop_number("Curve Number"),
                "initial_abstraction_mm": block.pop_optional_number("Initial Abstraction", units.depth_mm),
            }
        case "Initial+Constant":
            return {
                "loss": "initial-constant",
                "initial_mm": block.pop_number("Initial Loss") * units.depth_mm,
                "constant_mm_h": block.pop_number("Constant Loss Rate") * units.depth_mm,
            }
        case "Deficit Constant":
            # In HEC-HMS only a canopy extracts soil water, so without one the deficit never recovers.
            block.pop_values("Recovery Factor")
            return {
                "loss": "deficit-constant",
                "initial_mm": block.pop_number("Initial Deficit") * units.depth_mm,
                "max_deficit_mm": block.pop_number("Maximum Deficit") * units.depth_mm,
                "constant_mm_h": block.pop_number("Percolation Rate") * units.depth_mm,
                "evaporation_mm_day": 0,
            }
    return {"loss": "initial-constant", "initial_mm": 0, "constant_mm_h": 0}


def _convert_transform(block: Block) -> dict[str, Any]:
    match block.pop_text("Transform"):
        case "SCS":
            return {
                "transform": "nrcs",
                "tc_h": block.pop_number("Lag") / 60 / LAG_PER_TC,
                "peak_rate_factor": PEAK_RATE_FACTORS[block.pop_text("Unitgraph Type", "STANDARD")],
            }
        case "Snyder":
            return {
                "transform": "snyder",
                "lag_h": block.pop_number("Snyder Tp"),
                "peaking_coefficient": block.pop_number("Snyder Cp"),
            }
    return {
        "transform": "clark",
        "tc_h": block.pop_number("Time of Concentration"),
        "storage_h": block.pop_number("Storage Coefficient"),
    }


def _convert_baseflow(block: Block, units: UnitSystem, area_km2: float) -> dict[str, Any]:
    match block.pop_text("Baseflow", "None"):
        case "Monthly Constant":
            rates = [block.parse_number("Monthly rate", text) for text in block.pop_values("Monthly rate")]
            return {"monthly_baseflow_m3s": [rate * units.flow_m3s for rate in rates]}
        case "Recession":
            if block.get_value("Initial Flow/Area Ratio"):
                initial_flow = block.pop_number("Initial Flow/Area Ratio") * area_km2 / units.area_km2
            else:
                initial_flow = block.pop_number("Initial Baseflow")
            return {
                "baseflow_m3s_km2": initial_flow * units.flow_m3s / area_km2,
                "recession_ratio": block.pop_number("Recession Factor"),
                "threshold_ratio": block.pop_optional_number("Threshold Flow to Peak Ratio"),
                "threshold_m3s": block.pop_optional_number("Threshold Flow", units.flow_m3s),
            }
    return {}


def convert_reach(block: Block, project: Project) -> Reach:
    """Return the reach. One with no routing method is a lag of zero."""
    values: dict[str, Any] = {"name": block.name, "downstream": block.pop_text("Downstream", "")}
    match block.pop_text("Route"):
        case "Muskingum":
            values |= {
                "travel_h": block.pop_number("Muskingum K"),
                "weighting": block.pop_number("Muskingum x"),
                "subreach_count": block.pop_number("Muskingum Steps", 1),
            }
        case "Modified Puls":
            storage_m3, discharge_m3s = _read_storage_outflow(
                block.pop_text("Storage Outflow Table Name"), project
            )
            values |= {
                "method": "modified-puls",
                "subreach_count": block.pop_number("Number of Reaches", 1),
                "storage_m3": storage_m3,
                "discharge_m3s": discharge_m3s,
            }
        case method:
            values |= {"method": "lag", "travel_h": block.pop_number("Lag") / 60 if method == "Lag" else 0}
    return validate_table(Reach, values, ("reaches", block.name))


def _read_storage_outflow(name: str, project: Project) -> tuple[np.ndarray, np.ndarray]:
    """Return a storage-discharge table that starts at zero discharge."""
    storage_m3, discharge_m3s = project.read_table(name, "storage_m3", "discharge_m3s")
    if storage_m3[0] > 0 and discharge_m3s[0] > 0:
        return np.append(0, storage_m3), np.append(0, discharge_m3s)
    return storage_m3, discharge_m3s


def convert_reservoir(block: Block, units: UnitSystem, project: Project) -> Pond | None:
    """Return an existing pond at the junction of the same name, or None if it has no routing method."""
    method = block.pop_text("Route")
    if method == "None":
        return None
    outlets: list[Outlet] = []
    stage_m: np.ndarray | None
    if method == "Controlled Outflow":
        stage_m, storage_m3 = _read_stage_storage(block, project)
        discharge_m3s = np.zeros(len(stage_m))
        outlets = _convert_outlets(block, units)
    else:
        storage_m3, discharge_m3s, stage_m = _read_outflow_curve(block, project)
    pond = Pond(block.name, storage_m3, discharge_m3s, stage_m, outlets=outlets)
    initial_storage_m3 = _convert_initial_storage(block, units, pond)
    return replace(pond, at=block.name, existing=True, initial_storage_m3=initial_storage_m3)


def _read_stage_storage(block: Block, project: Project) -> tuple[np.ndarray, np.ndarray]:
    if block.get_value("Elevation-Area Table"):
        stage_m, area_m2 = project.read_table(block.pop_text("Elevation-Area Table"), "stage_m", "area_m2")
        return stage_m, compute_conic_storage(stage_m, area_m2.clip(0))
    return project.read_table(block.pop_text("Elevation-Storage Table"), "stage_m", "storage_m3")


def _read_outflow_curve(block: Block, project: Project) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return storage, discharge and stage, at the rows of both tables up to the lower of their tops."""
    if block.get_value("Elevation-Outflow Table"):
        stage_m, storage_m3 = _read_stage_storage(block, project)
        name = block.pop_text("Elevation-Outflow Table")
        outflow_stage_m, outflow_m3s = project.read_table(name, "stage_m", "discharge_m3s")
        rows_m = _merge_rows(stage_m, outflow_stage_m)
        return np.interp(rows_m, stage_m, storage_m3), np.interp(rows_m, outflow_stage_m, outflow_m3s), rows_m
    outflow_storage_m3, outflow_m3s = _read_storage_outflow(block.pop_text("Storage-Outflow Table"), project)
    if not block.get_value("Elevation-Storage Table"):
        return outflow_storage_m3, outflow_m3s, None
    stage_m, storage_m3 = _read_stage_storage(block, project)
    rows_m3 = _merge_rows(storage_m3, outflow_storage_m3)
    return (
        rows_m3,
        np.interp(rows_m3, outflow_storage_m3, outflow_m3s),
        np.interp(rows_m3, storage_m3, stage_m),
    )


def _merge_rows(storage_rows: np.ndarray, outflow_rows: np.ndarray) -> np.ndarray:
    rows = np.union1d(storage_rows, outflow_rows)
    return rows[(rows >= storage_rows[0]) & (rows <= min(storage_rows[-1], outflow_rows[-1]))]


def _convert_outlets(block: Block, units: UnitSystem) -> list[Outlet]:
    outlets: list[Outlet] = []
    for conduit in block.pop_subblocks("Conduit"):
        values = {
            "invert_m": conduit.pop_number("Centerline Elevation") * units.length_m,
            "area_m2": conduit.pop_number("Orifice Area") * units.length_m**2,
            "coefficient": conduit.pop_number("Orifice Coefficient"),
            "count": conduit.pop_number("Number Barrels", 1),
        }
        conduit.check_empty()
        outlets.append(validate_table(Orifice, values, (block.name, "Conduit")))
    for kind, crest_key, length_key, coefficient_key in (
        ("Spillway", "Spillway Crest Elevation", "Spillway Crest Length", "Spillway Coefficient"),
        ("Dam Top", "Top Elevation", "Top Length", "Overflow Coefficient"),
    ):
        for weir in block.pop_subblocks(kind):
            values = {
                "crest_m": weir.pop_number(crest_key) * units.length_m,
                "length_m": weir.pop_number(length_key) * units.length_m,
                "coefficient": weir.pop_number(coefficient_key) * units.length_m**0.5,
            }
            weir.check_empty()
            outlets.append(validate_table(Spillway, values, (block.name, kind)))
    return outlets


def _convert_initial_storage(block: Block, units: UnitSystem, pond: Pond) -> float | None:
    """Return the initial storage (m³), or None if the initial outflow equals the inflow."""
    rating = pond.rating
    for key, factor, column in (
        ("Initial Storage", units.storage_m3, rating.storage_m3),
        ("Initial Elevation", units.length_m, rating.stage_m),
        ("Initial Outflow", units.flow_m3s, rating.discharge_m3s),
    ):
        value = block.pop_optional_number(key, factor)
        if value is None:
            continue
        tolerance = 1e-6 * abs(column).max()  # DSS tables have single precision.
        if not column[0] - tolerance <= value <= column[-1] + tolerance:
            raise StormGenError(
                f"{block}: {key} is {value / factor:g}, which is outside its tables; correct it."
            )
        return float(np.interp(value, column, rating.storage_m3))
    return None
