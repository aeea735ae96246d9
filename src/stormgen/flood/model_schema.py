"""The tables and keys of a flood model's TOML file."""

from dataclasses import field, fields, make_dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator

from stormgen.flood.csv_quantities import MAX_MAGNITUDE
from stormgen.flood.elements import PARAMETER_RANGES, SubBasin
from stormgen.flood.model import FloodScore
from stormgen.rainfall.polygons import format_field_value
from stormgen.runtime.config import (
    Boolean,
    Integer,
    Number,
    RelativePath,
    config_dataclass,
    require_minimum,
    require_range,
)

MODEL_FORMAT_VERSION = 1

SUBBASIN_KEYS = tuple(parameter.name for parameter in fields(SubBasin) if parameter.name != "name")
"""The keys of [subbasins.NAME] and [fields]."""

METHODS_BY_KEY: dict[str, tuple[str, tuple[str, ...]]] = {
    "initial_mm": ("loss", ("initial-constant", "deficit-constant")),
    "constant_mm_h": ("loss", ("initial-constant", "deficit-constant")),
    "max_deficit_mm": ("loss", ("deficit-constant",)),
    "curve_number": ("loss", ("curve-number",)),
    "initial_ratio": ("loss", ("curve-number",)),
    "initial_abstraction_mm": ("loss", ("curve-number",)),
    "curve_number_ratio": ("loss", ("curve-number",)),
    "soil_mm": ("loss", ("soil-moisture",)),
    "soil_average": ("loss", ("soil-moisture",)),
    "soil_start": ("loss", ("soil-moisture",)),
    "evaporation_mm_day": ("loss", ("soil-moisture", "deficit-constant")),
    "peak_rate_factor": ("transform", ("nrcs",)),
    "storage_h": ("transform", ("clark",)),
    "tc_h": ("transform", ("clark", "nrcs")),
    "lag_h": ("transform", ("snyder",)),
    "peaking_coefficient": ("transform", ("snyder",)),
}
"""The keys that apply to only some methods, with the key and the values that select those methods."""

RunoffTable: Any = config_dataclass(
    make_dataclass(
        "RunoffTable",
        [
            (parameter.name, parameter.type, field(default=parameter.default))
            for parameter in fields(SubBasin)
            if parameter.name not in {"name", "area_km2", "downstream"}
        ],
        frozen=True,
    )
)
"""[runoff]: the parameters of `SubBasin` that all sub-basins can share."""

type _PondColumn = list[Annotated[Number, require_range(-MAX_MAGNITUDE, MAX_MAGNITUDE)]]


@config_dataclass
class PondTable:
    """A level-pool pond, whose table's last row is the embankment crest.

    Give its storage as `volume_m3`, as lists, or as a `table` file.

    Parameters
    ----------
    name : str, optional
        The pond's name. Names may be written as numbers, as they often are in polygon files.
    at : str
        The element just upstream of the pond; by default the outlet.
    local : bool
        Whether only that sub-basin's own runoff enters the pond.
    existing : bool
        Whether the pond is there without the project.
    bypass_m3s : float
        The flow that bypasses an off-line pond.
    volume_m3, outlet_m3s : float, optional
        The volume of a pond with vertical walls, and the discharge of its floor orifice when it is full.
    stage_m, storage_m3, area_m2, discharge_m3s : list of float, optional
        The columns of the pond's table, from zero discharge. Give either storage or surface area.
    table : path, optional
        The same columns as CSV, also in ft, ft3, acft, ft2, ac, ha or cfs. Units may be in brackets or below
        the header.
    outlets : list of tables
        Outlet structures, each with a `kind` of "orifice", "weir" or "spillway". They add to the discharge,
        and require stages. Divide a US weir coefficient by 1.81.
    min_freeboard_m : float
        The required freeboard below the crest.
    initial_storage_m3 : float, optional
        The storage at the start. By default, storage below the lowest outlet is full.
    """

    name: Annotated[str, BeforeValidator(str)] | None = None
    at: Annotated[str, BeforeValidator(format_field_value)] = ""
    local: Boolean = False
    existing: Boolean = False
    bypass_m3s: Number = 0.0
    table: RelativePath | None = None
    volume_m3: Number | None = None
    outlet_m3s: Number | None = None
    storage_m3: _PondColumn | None = None
    discharge_m3s: _PondColumn | None = None
    stage_m: _PondColumn | None = None
    area_m2: _PondColumn | None = None
    outlets: list[dict[str, Any]] = field(default_factory=list)
    min_freeboard_m: Number = 0.0
    initial_storage_m3: Number | None = None


@config_dataclass
class AlternativeTable:
    """A project design. Every alternative is routed on the same storms.

    Parameters
    ----------
    name : str
        The alternative's name.
    ponds : list of PondTable
        Its [[alternatives.ponds]], which are added to any top-level [[ponds]].
    """

    name: Annotated[str, BeforeValidator(str)]
    ponds: list[PondTable] = field(default_factory=list)


@config_dataclass
class ModelFile:
    """The top level of a flood model file.

    A sub-basin's parameters come from `runoff`, `fields` and `subbasins`, which override each other in that
    order. A key that the chosen method does not use is refused.

    Parameters
    ----------
    format : int
        The version of the file format.
    basin : path, optional
        The polygon file of the sub-basins. An overlap belongs to the smaller polygon, and a stated area that
        includes it is reduced.
    by, downstream : str, optional
        The polygon fields that name each sub-basin and the one that it drains to.
    outlet : str, optional
        The lowest sub-basin, from which a conceptual network is inferred if there is no `downstream` field.
        With `hms_basin`, the last element to simulate.
    area_km2 : float, optional
        The area of a single basin with no polygon, for rain that is given as a series.
    step_minutes : float, optional
        The routing step, which is shortened to divide the rain's. By default it is a fifth of the median
        `tc_h`, from 1 to 15 minutes.
    bursts : bool
        Whether a sub-basin that responds within two rain steps receives the bursts that real rain has within
        a step. It has no effect on design storms, or on a network from HEC-HMS.
    antecedent_days : float
        The period over which antecedent rain is summed. In a record, moisture is at least average until half
        of that period has been observed.
    soil_start_time : str, optional
        The time of `soil_start`, which applies only within `antecedent_days` of it.
    runoff : table
        The parameters of every sub-basin.
    fields : table
        The polygon field that holds each parameter, such as `impervious = "IMPERV"`.
    subbasins, reaches, junctions : tables
        One table for each element, such as [subbasins.NAME]. A junction takes only `downstream`.
    ponds, alternatives : lists of tables
        The ponds of every alternative, and the alternatives.
    hms_basin : path, optional
        A HEC-HMS .basin file that defines the elements. The other tables add ponds and override parameters.
    paired_data : path, optional
        A directory of CSV files, named after that model's tables.
    hms_numerics : bool
        Whether to discretize as HEC-HMS does. A converted model sets it.
    calibration : list of tables
        The scores that `flood-calibrate` recorded.
    """

    format: Annotated[Integer, require_minimum(1)] = MODEL_FORMAT_VERSION
    basin: RelativePath | None = None
    by: str | None = None
    downstream: str | None = None
    outlet: str | None = None
    area_km2: Annotated[Number, require_range(*PARAMETER_RANGES["area_km2"])] | None = None
    step_minutes: Number | None = None
    bursts: Boolean = True
    antecedent_days: Number = 5.0
    soil_start_time: Annotated[str, BeforeValidator(str)] | None = None
    runoff: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)
    subbasins: dict[str, dict[str, Any]] = field(default_factory=dict)
    ponds: list[PondTable] = field(default_factory=list)
    reaches: dict[str, dict[str, Any]] = field(default_factory=dict)
    junctions: dict[str, dict[str, Any]] = field(default_factory=dict)
    alternatives: list[AlternativeTable] = field(default_factory=list)
    hms_numerics: Boolean = False
    calibration: list[FloodScore] = field(default_factory=list)
    hms_basin: RelativePath | None = None
    paired_data: RelativePath | None = None
