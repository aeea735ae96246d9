"""The flood model: a network that drains to one outlet, its ponds, and the alternatives to compare."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from stormgen.errors import StormGenError
from stormgen.flood.elements import Element, Junction, Reach, SubBasin, check_range
from stormgen.flood.pond import Pond
from stormgen.rainfall import Basin
from stormgen.rainfall.record import parse_time
from stormgen.runtime.config import Number, check_known_keys, config_dataclass
from stormgen.runtime.display import Displayable, DisplayParts

_MAX_DISPLAYED_PONDS = 10


@config_dataclass
class FloodScore:
    """How a calibrated model reproduced one gauged flood. `split` is "test" if it was not fitted."""

    start: str
    split: Literal["fit", "test"]
    nse: float  # Not finite if the gauged flow is constant.
    gauged_peak_m3s: Number
    fitted_peak_m3s: Number


@dataclass(frozen=True)
class Alternative:
    """One of several projects to compare: a name, and the ponds that it adds to a `FloodModel`.

    Examples
    --------
    >>> stormgen.Alternative("Small", [stormgen.Pond.from_orifice("North", 3e6, 40)])
    """

    name: str
    ponds: Sequence[Pond] = ()

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise StormGenError("An alternative has an empty name; set its `name`.")
        object.__setattr__(self, "ponds", tuple(self.ponds))


@dataclass(frozen=True, repr=False)
class FloodModel(Displayable):
    """A network of sub-basins, reaches, junctions and ponds that drains to one outlet.

    A model is immutable. Its methods, and `dataclasses.replace`, return a validated copy.

    Parameters
    ----------
    subbasins : sequence of SubBasin
        The sub-basins, which the constructor sorts from upstream to downstream.
    ponds : sequence of Pond
        The ponds. Those at the same location are listed in the order in which the flow passes through them.
    basin : Basin, optional
        The sub-basin polygons from `open_basin`, which are needed only for gridded rain.
    by : str, optional
        The field of the polygon file that names the sub-basins.
    step_minutes : float, optional
        The routing step. By default it follows from the sub-basins' `tc_h`.
    antecedent_days : float
        The period over which antecedent rainfall is summed.
    files : tuple of Path
        The files from which the model was read.
    conceptual : bool
        Whether the drainage network was inferred from the polygons.
    soil_start_time : str, optional
        The time (ISO 8601) at which the soil stores had their `soil_start`. Calibration sets it.
    reaches : sequence of Reach
    junctions : sequence of Junction
        The elements that have no drainage area of their own.
    alternatives : sequence of Alternative
        The projects that `route_alternatives` compares. Each adds its ponds to `ponds`.
    hms_numerics : bool
        Whether to discretize as HEC-HMS does: losses at the routing step, its Clark and SCS unit
        hydrographs, and Muskingum reaches that are never subdivided.
    calibration : sequence of FloodScore
        The scores of the gauged floods, if `calibrate_flood` fitted the model.
    bursts : bool
        Whether a sub-basin that responds within two rain steps receives the bursts that real rain has within
        a step. It has no effect on design storms, or with `hms_numerics`.

    Examples
    --------
    >>> model = stormgen.FloodModel([stormgen.SubBasin("Site", area_km2=12, curve_number=75)])
    >>> developed = model.replace_subbasins(impervious=0.4)
    >>> mitigated = developed.add_ponds(stormgen.Pond.from_orifice("North", volume_m3=4e5, outlet_m3s=30))
    """

    subbasins: Sequence[SubBasin]
    ponds: Sequence[Pond] = ()
    basin: Basin | None = None
    by: str | None = None
    step_minutes: float | None = None
    antecedent_days: float = 5.0
    files: tuple[Path, ...] = field(default=(), compare=False)
    conceptual: bool = False
    soil_start_time: str | None = None
    reaches: Sequence[Reach] = ()
    junctions: Sequence[Junction] = ()
    alternatives: Sequence[Alternative] = ()
    hms_numerics: bool = False
    calibration: Sequence[FloodScore] = field(default=(), compare=False)
    bursts: bool = True

    def __post_init__(self) -> None:
        for name in ("subbasins", "ponds", "reaches", "junctions", "alternatives", "calibration"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if not self.subbasins:
            raise StormGenError("A flood model requires at least one sub-basin.")
        _check_unique_names(
            "sub-basins, reaches or junctions", [*self.subbasins, *self.reaches, *self.junctions]
        )
        _check_unique_names("alternatives", self.alternatives)
        subbasins = tuple(element for element in self.elements if isinstance(element, SubBasin))
        object.__setattr__(self, "subbasins", subbasins)
        self._check_ponds(self.ponds)
        for alternative in self.alternatives:
            self._check_ponds([*self.ponds, *alternative.ponds])
        check_range("antecedent_days", self.antecedent_days, 1, 90)
        if self.step_minutes is not None:
            check_range("step_minutes", self.step_minutes, 0.25, 60)
        if self.soil_start_time is not None:
            parse_time(self.soil_start_time, "soil_start_time")

    def _check_ponds(self, ponds: Sequence[Pond]) -> None:
        _check_unique_names("ponds", ponds)
        subbasin_names = {subbasin.name for subbasin in self.subbasins}
        locations = {"", *(element.name for element in self.elements)}
        for pond in ponds:
            if pond.at not in (subbasin_names if pond.local else locations):
                kinds = "sub-basin" if pond.local or not (self.reaches or self.junctions) else "element"
                raise StormGenError(f"Pond {pond.name} is at {pond.at!r}; set `at` to one {kinds}'s name.")

    @cached_property
    def elements(self) -> tuple[Element, ...]:
        """The sub-basins, reaches and junctions, from upstream to downstream."""
        return _sort_elements([*self.subbasins, *self.reaches, *self.junctions])

    @property
    def has_bursts(self) -> bool:
        """Whether rain has bursts within its steps. HEC-HMS spreads each step's rain evenly."""
        return self.bursts and not self.hms_numerics

    @property
    def areas_km2(self) -> np.ndarray:
        return np.array([subbasin.area_km2 for subbasin in self.subbasins], float)

    @property
    def has_project(self) -> bool:
        return not all(pond.existing for pond in self.ponds)

    def drop_project_ponds(self) -> Self:
        """Return the model without the project: with only its existing ponds, and no alternatives."""
        return replace(self, ponds=[pond for pond in self.ponds if pond.existing], alternatives=())

    def add_ponds(self, *ponds: Pond) -> Self:
        """Return the model with `ponds` added, downstream of any at the same location."""
        return replace(self, ponds=[*self.ponds, *ponds])

    def replace_pond(self, name: str, /, *, volume_m3: float | None = None, **changes: Any) -> Self:
        """Return the model with `changes` to the fields of one pond, which `volume_m3` also resizes."""
        check_known_keys([name], [pond.name for pond in self.ponds], "the model's ponds")

        def change_pond(pond: Pond) -> Pond:
            changed_pond = replace(pond, **changes)
            return changed_pond if volume_m3 is None else changed_pond.resize(volume_m3)

        return replace(self, ponds=[change_pond(pond) if pond.name == name else pond for pond in self.ponds])

    def replace_subbasins(self, *names: str, **changes: Any) -> Self:
        """Return the model with `changes` to the sub-basins `names`, or to all, and no calibration scores."""
        check_known_keys(names, [subbasin.name for subbasin in self.subbasins], "the model's sub-basins")
        subbasins = [
            replace(subbasin, **changes) if not names or subbasin.name in names else subbasin
            for subbasin in self.subbasins
        ]
        return replace(self, subbasins=subbasins, calibration=())

    def select_alternative(self, name: str) -> Self:
        """Return the model with the ponds of one alternative added, and no alternatives."""
        ponds_by_name = {alternative.name: alternative.ponds for alternative in self.alternatives}
        check_known_keys([name], ponds_by_name, "the model's alternatives")
        return replace(self, ponds=[*self.ponds, *ponds_by_name[name]], alternatives=())

    def expand_alternatives(self) -> dict[str, Self]:
        """Return the complete model of each alternative, by name."""
        return {item.name: self.select_alternative(item.name) for item in self.alternatives}

    def initialize_soil(self, start_time: np.datetime64) -> Self:
        """Return the model for a record that begins at `start_time`.

        A `soil_start` that is dated more than `antecedent_days` from then is replaced by `soil_average`.
        """
        if self.soil_start_time is None:
            return self
        offset_days = abs(start_time - parse_time(self.soil_start_time, "soil_start_time")) / np.timedelta64(
            1, "D"
        )
        if offset_days <= self.antecedent_days:
            return self
        subbasins = tuple(replace(subbasin, soil_start=subbasin.soil_average) for subbasin in self.subbasins)
        return replace(self, subbasins=subbasins)

    def get_display_parts(self) -> DisplayParts:
        title = f"Flood model of {self.areas_km2.sum():,.1f} km²; ponds: {len(self.ponds)}"
        columns = ["name", "area_km2", "downstream", "loss", "transform", "tc_h"]
        pond_lines = [
            f"Pond {pond.name}: {pond.storage_m3[-1]:,.0f} m³" for pond in self.ponds[:_MAX_DISPLAYED_PONDS]
        ]
        pond_lines += [f"Alternative {item.name}; ponds: {len(item.ponds)}" for item in self.alternatives]
        return [title, pd.DataFrame(self.subbasins)[columns], *pond_lines]


def _check_unique_names(kind: str, items: Iterable[Element | Pond | Alternative]) -> None:
    for name, count in Counter(item.name for item in items).items():
        if count > 1:
            raise StormGenError(f"{count} {kind} are named {name!r}; give them unique names.")


def _sort_elements(elements: Sequence[Element]) -> tuple[Element, ...]:
    """Return `elements` from upstream to downstream, after checking that they drain to a single outlet."""
    element_by_name = {element.name: element for element in elements}
    # A misspelt downstream name must not create a second outlet.
    outlet_names = sorted({element.downstream for element in elements} - set(element_by_name))
    if len(outlet_names) > 1:
        raise StormGenError(
            f"Sub-basins drain to {', '.join(map(repr, outlet_names[:5]))}, which are not sub-basins; "
            "correct them, leaving one name for the outlet."
        )
    if len(elements) > 1 and not any(element.downstream for element in elements):
        raise StormGenError(
            "No sub-basin has a downstream; set `downstream` to a field, set `outlet` to the lowest "
            "sub-basin for a conceptual network, or omit `by`."
        )
    upstream_names = {
        name: [element.name for element in elements if element.downstream == name] for name in element_by_name
    }
    try:
        return tuple(element_by_name[name] for name in TopologicalSorter(upstream_names).static_order())
    except CycleError as error:
        raise StormGenError(
            f"Sub-basins {' to '.join(error.args[1])} drain in a loop; correct their downstream names."
        ) from None
