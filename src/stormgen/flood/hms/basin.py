"""Read the network of a HEC-HMS basin file, and refuse by name whatever cannot be simulated."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stormgen.errors import Parameter, StormGenError
from stormgen.flood.elements import Junction, Reach
from stormgen.flood.hms.blocks import Block, read_blocks
from stormgen.flood.hms.conversion import (
    PEAK_RATE_FACTORS,
    UNIT_SYSTEMS,
    convert_reach,
    convert_reservoir,
    convert_subbasin,
)
from stormgen.flood.hms.project import Project
from stormgen.flood.pond import Pond
from stormgen.runtime.config import check_known_keys

_SUPPORTED_KINDS = ("Subbasin", "Reach", "Junction", "Sink", "Reservoir")
_ELEMENT_KINDS = (*_SUPPORTED_KINDS, "Source", "Diversion")
_LINK_KEYS = ("Downstream", "Divert To", "Auxiliary Flow To")
_ROUTING_METHODS = {
    "Reach": ("Muskingum", "Lag", "Modified Puls", "None"),
    "Reservoir": ("Modified Puls", "Controlled Outflow", "None"),
}
_METHODS = {
    "LossRate": ("SCS", "Initial+Constant", "Deficit Constant", "None"),
    "Transform": ("SCS", "Clark", "Snyder"),
    "Unitgraph Type": tuple(PEAK_RATE_FACTORS),
    "Baseflow": ("Recession", "Monthly Constant", "None"),
    "Conduit": ("Orifice",),
    "Spillway": ("Broad-Crested Spillway",),
    "Dam Top": ("Level Dam",),
}
# The only supported value of each of these keys, which needs no conversion.
_FIXED_SETTINGS = {
    "Canopy": "None",
    "Surface": "None",
    "Channel Loss": "None",
    "Clark Method": "Specified",
    "Time Area Method": "Default",
    "Snyder Method": "Standard",
    "Initial Variable": "Combined Inflow",
    "Initial Outflow Equals Inflow": "Yes",
    "Main Tailwater Condition": "None",
    "Auxiliary Tailwater Condition": "None",
    "Evaporation Method": "Zero Evaporation",
    **dict.fromkeys(["Conduit Outlet", "Spillway Outlet", "Dam Top Outlet"], "Main"),
}
# Labels, map positions, comparisons with gauges, and settings that affect only unsupported methods.
_INERT_KEYS = frozenset(
    {
        *("Description", "Latitude Degrees", "Longitude Degrees", "Computation Point"),
        *("Discretization", "File", "Projection", "Cell Size"),
        *("Allow Simultaneous Precip Et", "Plant Uptake Method", "End Canopy", "End Surface"),
        *("Routing Curve", "Primary Table", "Adaptive Control", "End Evaporation"),
    }
)
_INERT_KEY_PREFIXES = ("Last Modified ", "Canvas ", "From Canvas ", "Label ", "Observed ")
_MAX_LISTED_NAMES = 6


@dataclass
class HmsBasin:
    """The content of a basin file. A reservoir is a junction with an existing pond of the same name."""

    files: list[Path]
    step_minutes: float | None = None
    subbasins: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The parameters of each `SubBasin`."""
    reaches: list[Reach] = field(default_factory=list)
    junctions: list[Junction] = field(default_factory=list)
    ponds: list[Pond] = field(default_factory=list)


def read_hms_basin(
    path: Path, outlet: str | None = None, paired_data: Path | None = None, step_minutes: float | None = None
) -> HmsBasin:
    """Read the element `outlet` and all that drains to it, or by default the whole model."""
    blocks = read_blocks(path)
    if not blocks or blocks[0].kind != "Basin":
        raise StormGenError("it does not start with 'Basin:'; use a basin file that HEC-HMS saved.")
    header = blocks[0]
    unit_system = header.pop_text("Unit System")
    if unit_system not in UNIT_SYSTEMS:
        raise StormGenError(f"Unit System is {unit_system!r}; expected English or Metric.")
    units = UNIT_SYSTEMS[unit_system]
    elements = [block for block in blocks if block.kind in _ELEMENT_KINDS or block.get_value("Downstream")]
    _check_links(elements)
    if outlet is not None:
        elements = _select_upstream(elements, outlet)
    _check_supported(elements)
    _check_single_outlet(elements)

    project = Project(path, paired_data)
    basin = HmsBasin(project.files)
    for block in elements:
        block.entries = [(key, value) for key, value in block.entries if not _needs_no_conversion(key)]
        if block.kind == "Subbasin":
            basin.subbasins[block.name] = convert_subbasin(block, units)
        elif block.kind == "Reach":
            basin.reaches.append(convert_reach(block, project))
        else:
            basin.junctions.append(Junction(block.name, block.pop_text("Downstream", "")))
        if block.kind == "Reservoir" and (pond := convert_reservoir(block, units, project)):
            basin.ponds.append(pond)
        block.check_empty()
    basin.step_minutes = project.find_step_minutes(header.name) if step_minutes is None else step_minutes
    return basin


def _needs_no_conversion(key: str) -> bool:
    return key in _FIXED_SETTINGS or key in _INERT_KEYS or key.startswith(_INERT_KEY_PREFIXES)


def _check_links(elements: list[Block]) -> None:
    names = [block.name for block in elements]
    for block in elements:
        if not block.is_terminated:
            raise StormGenError(
                f"{block} has no 'End:', so the file is incomplete; save it again in HEC-HMS."
            )
        if names.count(block.name) > 1:
            raise StormGenError(f"several elements are named {block.name!r}; give them unique names.")
        if (downstream := block.get_value("Downstream")) and downstream not in names:
            raise StormGenError(f"{block} drains to {downstream!r}, which is not in the file; correct it.")


def _select_upstream(elements: list[Block], outlet: str) -> list[Block]:
    """Return `outlet`, disconnected from its downstream element, and every element that contributes to it."""
    block_by_name = {block.name: block for block in elements}
    check_known_keys([outlet], block_by_name, "the basin file's elements")
    block_by_name[outlet].pop_values("Downstream")
    upstream_names = defaultdict(set)
    for block in elements:
        for key in _LINK_KEYS:
            upstream_names[block.get_value(key)].add(block.name)
    selected_names = {outlet}
    pending_names = [outlet]
    while pending_names:
        new_names = upstream_names[pending_names.pop()] - selected_names
        selected_names |= new_names
        pending_names += new_names
    return [block for block in elements if block.name in selected_names]


def _check_supported(elements: list[Block]) -> None:
    """Refuse all unsupported elements and methods in one message."""
    names_by_feature = defaultdict(list)
    for block in elements:
        if block.kind not in _SUPPORTED_KINDS:
            names_by_feature[block.kind].append(block.name)
            continue
        supported_values = _METHODS | {key: (value,) for key, value in _FIXED_SETTINGS.items()}
        supported_values["Route"] = _ROUTING_METHODS.get(block.kind, ())
        for key, value in dict.fromkeys(block.entries):
            if value not in supported_values.get(key, (value,)):
                names_by_feature[f"{key}: {value}"].append(block.name)
    if names_by_feature:
        features = ", ".join(
            f"'{feature}' in {names[0]}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
            for feature, names in names_by_feature.items()
        )
        raise StormGenError(
            t"StormGen does not support {features}; change that in a copy of the model, or set "
            t"{Parameter('outlet')} to an element upstream of it."
        )


def _check_single_outlet(elements: list[Block]) -> None:
    outlet_names = [block.name for block in elements if not block.get_value("Downstream")]
    if len(outlet_names) > 1:
        raise StormGenError(
            t"the model has {len(outlet_names)} outlets ({', '.join(outlet_names[:_MAX_LISTED_NAMES])}); set "
            t"{Parameter('outlet')} to one of them."
        )
    if not any(block.kind == "Subbasin" for block in elements):
        raise StormGenError("no sub-basin drains to the outlet; connect one in HEC-HMS.")
