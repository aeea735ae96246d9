"""Route a batch of rainfall series through a model's sub-basins, reaches and ponds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from stormgen.flood.baseflow import compute_baseflow
from stormgen.flood.bursts import estimate_bursts
from stormgen.flood.elements import Element, Reach, SubBasin
from stormgen.flood.level_pool import POND_HYDROGRAPHS, POND_QUANTITIES, route_level_pool
from stormgen.flood.model import FloodModel
from stormgen.flood.routing import route_muskingum, route_reach
from stormgen.flood.runoff import compute_excess, compute_local_flow
from stormgen.flood.unit_hydrographs import compute_unit_hydrograph

type HydrographKey = tuple[str, str]
"""A quantity, and the name of the junction or pond that it is recorded at."""

OUTLET_FLOW: HydrographKey = ("flow_m3s", "")
JUNCTION_FLOW = "junction_flow_m3s"


class Forcing(NamedTuple):
    """The rainfall input of a simulation. A storm is a series with one wet spell; a record has many."""

    rain_mm: np.ndarray
    """(series, step, sub-basin), with no missing values."""
    antecedent_mm: np.ndarray
    """(series, spell, sub-basin)."""
    step_h: float
    spell_starts: np.ndarray
    """The index of the first step of each wet spell."""
    gap_ends: np.ndarray | None = None
    """For a continuous record, the index of the first step after each long gap."""
    start_times: np.ndarray = np.zeros(1, "datetime64[s]")
    """(series,), or one time for all series: the start of the first step."""

    def refine_steps(self, substep_count: int) -> Self:
        """Return the forcing with each step's rain spread evenly over `substep_count` steps."""
        return self._replace(
            rain_mm=self.rain_mm.repeat(substep_count, 1) / substep_count,
            step_h=self.step_h / substep_count,
            spell_starts=self.spell_starts * substep_count,
            gap_ends=None if self.gap_ends is None else self.gap_ends * substep_count,
        )


class Probes(NamedTuple):
    """The hydrographs to record besides the outlet flow."""

    junctions: tuple[str, ...] = ()
    """The elements whose outflow is recorded."""
    ponds: bool = False
    """Whether every pond's inflow, outflow and storage are recorded."""

    def count_hydrographs(self, model: FloodModel) -> int:
        return 1 + len(self.junctions) + self.ponds * len(model.ponds) * len(POND_HYDROGRAPHS)


OUTLET_ONLY = Probes()


class NetworkResult(NamedTuple):
    """The result of a simulation. The spell axes hold the spells of all series, in series order."""

    hydrographs: dict[HydrographKey, np.ndarray]
    """Each is (series, time)."""
    volumes_m3: np.ndarray
    """(spell, 2): rainfall and direct runoff."""
    continuity_error: np.ndarray
    """(series,): the fraction of the water volume that is unaccounted for."""
    pond_maxima: np.ndarray
    """(spell, pond, quantity), in the order of `POND_QUANTITIES`."""
    is_rising: bool
    """Whether any recorded flow or pond level is still rising at the last time."""
    exceeded_reaches: frozenset[str] = frozenset()
    """The modified Puls reaches whose flow exceeded their table."""

    @property
    def flow_m3s(self) -> np.ndarray:
        """The outlet flow (series, time)."""
        return self.hydrographs[OUTLET_FLOW]

    def map_hydrographs(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        return self._replace(hydrographs={key: function(values) for key, values in self.hydrographs.items()})


def concatenate_results(results: Sequence[NetworkResult], axis: int = 0) -> NetworkResult:
    """Concatenate results along the series axis (0) or the time axis (1) of their hydrographs."""
    return NetworkResult(
        hydrographs={
            key: np.concatenate([result.hydrographs[key] for result in results], axis)
            for key in results[0].hydrographs
        },
        volumes_m3=np.concatenate([result.volumes_m3 for result in results]),
        continuity_error=np.concatenate([result.continuity_error for result in results]),
        pond_maxima=np.concatenate([result.pond_maxima for result in results]),
        is_rising=any(result.is_rising for result in results),
        exceeded_reaches=frozenset(name for result in results for name in result.exceeded_reaches),
    )


def count_substeps(model: FloodModel, rain_step_h: float) -> int:
    """Return the number of routing steps per rain step.

    The default routing step is a fifth of the median `tc_h`, limited to between 1 and 15 minutes.
    """
    step_minutes = model.step_minutes
    if not step_minutes:
        median_tc_h = np.median([subbasin.response_h for subbasin in model.subbasins])
        step_minutes = np.clip(median_tc_h * 12, 1, 15)
    return int(np.ceil(rain_step_h * 60 / step_minutes - 1e-6))


def estimate_travel_hours(model: FloodModel) -> float:
    """Return an upper estimate of the hours after the rain until every peak has passed the outlet."""
    arrival_h: dict[str, float] = defaultdict(float)
    for element in model.elements:
        outflow_h = (
            arrival_h[element.name] + _estimate_reach_hours(element) if element.name in arrival_h else 0
        )
        if isinstance(element, SubBasin):
            outflow_h = max(outflow_h, _estimate_runoff_hours(element))
        arrival_h[element.downstream] = max(arrival_h[element.downstream], outflow_h)
    return max(arrival_h.values())


def _estimate_runoff_hours(subbasin: SubBasin) -> float:
    if subbasin.transform == "clark":
        return subbasin.tc_h + 3 * subbasin.storage_h
    if subbasin.transform == "snyder":
        return subbasin.response_h * (1 + 1.8 / subbasin.peaking_coefficient)  # Clark's R is under lag / Cp.
    return 3 * subbasin.tc_h


def _estimate_reach_hours(element: Element) -> float:
    if isinstance(element, SubBasin):
        return 1.5 * element.reach_h
    if not isinstance(element, Reach):
        return 0
    if element.travel_h is not None:
        return 1.5 * element.travel_h
    # A slower part of the table leaves a pool rising, which extends the simulation.
    rows = zip(element.storage_m3, element.discharge_m3s, strict=True)
    return 1.5 * float(np.median([storage / discharge for storage, discharge in rows if discharge])) / 3600


def run_network(
    model: FloodModel, forcing: Forcing, step_count: int, probes: Probes = OUTLET_ONLY
) -> NetworkResult:
    """Simulate `step_count` times, one routing step apart, from the start of the rain to beyond its end."""
    return _NetworkRun(model, forcing, step_count, probes).simulate()


class _NetworkRun:
    """One pass from upstream to downstream, which accumulates the water balance and the requested results."""

    def __init__(self, model: FloodModel, forcing: Forcing, step_count: int, probes: Probes) -> None:
        self.model = model
        self.forcing = forcing
        self.step_count = step_count
        self.probes = probes
        self.substep_count = count_substeps(model, forcing.step_h)
        self.step_h = forcing.step_h / self.substep_count
        self.spell_starts = forcing.spell_starts * self.substep_count
        shape = len(forcing.rain_mm), len(forcing.spell_starts)
        self.expected_outflow_m3 = np.zeros(len(forcing.rain_mm))
        self.volumes_m3 = np.zeros((2, *shape))
        self.pond_maxima = np.zeros((*shape, len(model.ponds), len(POND_QUANTITIES)))
        self.hydrographs: dict[HydrographKey, np.ndarray] = {}
        self.is_rising = False
        self.exceeded_reaches: set[str] = set()
        self.subbasin_indices = {subbasin.name: index for index, subbasin in enumerate(model.subbasins)}
        self.pond_indices_by_location = defaultdict(list)
        for index, pond in enumerate(model.ponds):
            self.pond_indices_by_location[pond.at, pond.local].append(index)

    def simulate(self) -> NetworkResult:
        inflow_by_element: dict[str, np.ndarray] = {}
        for element in self.model.elements:
            flow_m3s = self._route_element(element, inflow_by_element.pop(element.name, None))
            flow_m3s = self._route_ponds(flow_m3s, element.name)
            if element.name in self.probes.junctions:
                self._record_flow((JUNCTION_FLOW, element.name), flow_m3s)
            if element.downstream in inflow_by_element:
                flow_m3s = inflow_by_element[element.downstream] + flow_m3s
            inflow_by_element[element.downstream] = flow_m3s

        (flow_m3s,) = inflow_by_element.values()  # Only the outlet's inflow remains.
        flow_m3s = self._route_ponds(flow_m3s, "")
        self._record_flow(OUTLET_FLOW, flow_m3s)
        outflow_m3 = np.trapezoid(flow_m3s, dx=3600 * self.step_h)
        reference_volume_m3 = np.maximum(self.volumes_m3[1].sum(1), outflow_m3).clip(min=1)
        return NetworkResult(
            hydrographs=self.hydrographs,
            volumes_m3=self.volumes_m3.reshape(2, -1).T,
            continuity_error=(self.expected_outflow_m3 - outflow_m3) / reference_volume_m3,
            pond_maxima=np.concatenate(self.pond_maxima),
            is_rising=self.is_rising,
            exceeded_reaches=frozenset(self.exceeded_reaches),
        )

    def _record_flow(self, key: HydrographKey, flow_m3s: np.ndarray) -> None:
        self.hydrographs[key] = flow_m3s
        self.is_rising |= bool((flow_m3s[:, -1] - flow_m3s[:, -2] > 1e-5 * flow_m3s.max(1) + 1e-9).any())

    def _route_element(self, element: Element, inflow_m3s: np.ndarray | None) -> np.ndarray:
        if isinstance(element, SubBasin):
            flow_m3s = self._route_ponds(self._compute_runoff(element), element.name, is_local=True)
            if inflow_m3s is None:
                return flow_m3s
            outflow_m3s, storage_change_m3 = route_muskingum(
                inflow_m3s, element.reach_h, element.reach_x, self.step_h, element.subreach_count
            )
            self.expected_outflow_m3 -= storage_change_m3
            return flow_m3s + outflow_m3s
        if inflow_m3s is None:
            inflow_m3s = np.zeros((len(self.forcing.rain_mm), self.step_count))
        if not isinstance(element, Reach):
            return inflow_m3s
        result = route_reach(inflow_m3s, element, self.step_h, hms_numerics=self.model.hms_numerics)
        self.expected_outflow_m3 -= result.storage_change_m3
        self.is_rising |= result.is_rising
        if result.exceeds_table:
            self.exceeded_reaches.add(element.name)
        return result.outflow_m3s

    def _compute_runoff(self, subbasin: SubBasin) -> np.ndarray:
        """Return the sub-basin's own flow (series, time), including baseflow."""
        index = self.subbasin_indices[subbasin.name]
        forcing = self.forcing._replace(rain_mm=self.forcing.rain_mm[:, :, index].astype(float))
        substep_count = self.substep_count
        if self.model.hms_numerics:
            forcing = forcing.refine_steps(substep_count)
            substep_count = 1
        rain_mm = forcing.rain_mm
        antecedent_mm = forcing.antecedent_mm[:, :, index]
        excess_mm = compute_excess(
            subbasin, rain_mm, antecedent_mm, forcing.step_h, forcing.spell_starts, forcing.gap_ends
        )
        spell_depths_mm = np.add.reduceat([rain_mm, excess_mm], forcing.spell_starts, 2)
        self.volumes_m3 += spell_depths_mm * 1000 * subbasin.area_km2
        unit_hydrograph = compute_unit_hydrograph(
            subbasin, self.step_h, self.step_count, hms_numerics=self.model.hms_numerics
        )
        bursts = None
        if self.model.has_bursts:
            bursts = estimate_bursts(rain_mm, forcing.step_h, substep_count, subbasin.response_h)
        flow_m3s, released_m3 = compute_local_flow(
            subbasin, rain_mm, excess_mm, unit_hydrograph, self.step_h, substep_count, bursts
        )
        baseflow_m3s = compute_baseflow(
            subbasin, flow_m3s, self.step_h, self.spell_starts, forcing.start_times
        )
        self.expected_outflow_m3 += released_m3 + np.trapezoid(baseflow_m3s, dx=3600 * self.step_h)
        if baseflow_m3s.any():
            flow_m3s += baseflow_m3s
        return flow_m3s

    def _route_ponds(self, flow_m3s: np.ndarray, location: str, *, is_local: bool = False) -> np.ndarray:
        for index in self.pond_indices_by_location[location, is_local]:
            pond = self.model.ponds[index]
            result = route_level_pool(flow_m3s, pond, self.step_h, self.spell_starts)
            flow_m3s = result.outflow_m3s
            self.pond_maxima[:, :, index] = result.maxima
            self.expected_outflow_m3 -= result.storage_change_m3
            self.is_rising |= result.is_rising
            if self.probes.ponds:
                for quantity, values in result.compute_hydrographs().items():
                    self.hydrographs[quantity, pond.name] = values
        return flow_m3s
