"""The elements of a drainage network: sub-basins, reaches and junctions."""

import math
from itertools import pairwise
from typing import Annotated, Literal

from stormgen.errors import StormGenError
from stormgen.runtime.config import Integer, ListOf, Number, config_dataclass, require_range

PARAMETER_RANGES = {
    "area_km2": (1e-4, 1_000_000),
    "curve_number": (10, 100),
    "initial_ratio": (0, 0.5),
    "curve_number_ratio": (0, 0.5),
    "initial_mm": (0, 500),
    "initial_abstraction_mm": (0, 500),
    "max_deficit_mm": (0, 5000),
    "constant_mm_h": (0, 200),
    "soil_mm": (5, 5000),
    "soil_average": (0, 1),
    "soil_start": (0, 1),
    "evaporation_mm_day": (0, 20),
    "impervious": (0, 1),
    "average_after_mm": (1, 500),
    "wet_after_mm": (1, 1000),
    "tc_h": (0.01, 240),
    "storage_h": (0.01, 240),
    "peak_rate_factor": (100, 600),
    "lag_h": (0.01, 144),
    "peaking_coefficient": (0.05, 1),
    "recession_ratio": (1e-6, 1),
    "threshold_ratio": (0, 1),
    "interflow": (0, 1),
    "interflow_mm": (1, 2000),
    "baseflow_m3s_km2": (0, 1),
    "recharge": (0, 1),
    "baseflow_h": (1, 2400),
    "reach_h": (0, 240),
    "reach_x": (0, 0.5),
}
"""The valid range of each numeric sub-basin parameter, which also bounds calibration."""
_IN_RANGE = {name: require_range(*limits) for name, limits in PARAMETER_RANGES.items()}
MAX_SUBREACH_COUNT = 100
LAG_PER_TC = 0.6
"""The NRCS ratio of a sub-basin's lag to its time of concentration."""

type _NonNegative = Annotated[Number, require_range(0, 1e15)]


@config_dataclass
class SubBasin:
    """A sub-basin's losses, unit hydrograph and baseflow, and the reach that routes its upstream inflow.

    Parameters
    ----------
    name : str
        A name that is unique among the model's elements.
    area_km2 : float
        The drainage area A. In a model file, a polygon can supply it, and it is not a key of [runoff].
    downstream : str
        The element that it drains to. It is not a key of [runoff].
    loss : {"curve-number", "initial-constant", "deficit-constant", "soil-moisture"}
        The loss method.
    curve_number, initial_ratio : float
        The curve number for average antecedent moisture (AMC II), and the ratio of the initial abstraction to
        the retention S.
    initial_abstraction_mm : float, optional
        The initial abstraction, which overrides `initial_ratio`.
    curve_number_ratio : float
        The ratio for which the curve number was derived. For an `initial_ratio` of 0.05, S becomes 1.33
        S^1.15 in inches, and log S is linear in the ratio.
    initial_mm, constant_mm_h : float
        The initial loss or deficit, and the constant loss rate.
    max_deficit_mm : float, optional
        The largest deficit; by default `initial_mm`.
    evaporation_mm_day : float
        The rate at which a deficit or soil store dries, in every season.
    soil_mm, soil_average, soil_start : float
        The soil store's capacity, and its saturation f on average and at the start of a record, by default
        the same. The store sheds f² of the net rain, and loses f (2 − f) of the evaporation.
    impervious : float
        The fraction of the area that has no losses.
    wetness : {"antecedent", "dry", "average", "wet"}
        The antecedent moisture: computed from antecedent rain, or fixed. Dry, average and wet multiply the
        retention, initial loss or deficit by 2.38, 1 and 0.43.
    average_after_mm, wet_after_mm : float
        The antecedent rain for average and for wet conditions, with linear interpolation.
    transform : {"clark", "nrcs", "snyder"}
        The unit hydrograph. The lag of "nrcs" is 0.6 `tc_h`.
    tc_h : float
        The time of concentration; by default 0.76 A^0.38, for A in km².
    storage_h : float
        Clark's storage coefficient; by default `tc_h`.
    peak_rate_factor : float
        The peak rate factor of "nrcs".
    lag_h, peaking_coefficient : float
        Snyder's lag, which that transform requires, and peaking coefficient.
    interflow, interflow_mm : float
        The fraction of runoff that enters an empty interflow store, and its scale. At a content of S mm, the
        store releases (S / `interflow_mm`)² mm/h.
    baseflow_m3s_km2, recession_ratio : float
        The initial baseflow, and its ratio after one day.
    monthly_baseflow_m3s : sequence of float, optional
        Twelve constant rates, from January, that are added to the baseflow.
    threshold_ratio, threshold_m3s : float, optional
        The fraction of the peak, or the flow, below which the total flow follows the recession.
    recharge, baseflow_h : float
        The fraction of losses that returns as baseflow, and its time constant.
    reach_h, reach_x, subreach_count : float
        Muskingum K, x and the number of subreaches for flow from upstream. K is by default √A / 3.6. A reach
        with negative coefficients is subdivided, with the same lag and variance.

    Examples
    --------
    >>> stormgen.SubBasin("Upper", area_km2=19, downstream="Lower", curve_number=78, tc_h=2.5)
    """

    name: str
    area_km2: Annotated[Number, _IN_RANGE["area_km2"]]
    downstream: str = ""
    loss: Literal["curve-number", "initial-constant", "deficit-constant", "soil-moisture"] = "curve-number"
    curve_number: Annotated[Number, _IN_RANGE["curve_number"]] = 80.0
    initial_ratio: Annotated[Number, _IN_RANGE["initial_ratio"]] = 0.2
    initial_mm: Annotated[Number, _IN_RANGE["initial_mm"]] = 12.0
    constant_mm_h: Annotated[Number, _IN_RANGE["constant_mm_h"]] = 2.5
    impervious: Annotated[Number, _IN_RANGE["impervious"]] = 0.0
    wetness: Literal["antecedent", "dry", "average", "wet"] = "antecedent"
    average_after_mm: Annotated[Number, _IN_RANGE["average_after_mm"]] = 36.0
    wet_after_mm: Annotated[Number, _IN_RANGE["wet_after_mm"]] = 53.0
    transform: Literal["clark", "nrcs", "snyder"] = "clark"
    tc_h: Annotated[Number, _IN_RANGE["tc_h"]] = math.nan
    storage_h: Annotated[Number, _IN_RANGE["storage_h"]] = math.nan
    peak_rate_factor: Annotated[Number, _IN_RANGE["peak_rate_factor"]] = 484.0
    baseflow_m3s_km2: Annotated[Number, _IN_RANGE["baseflow_m3s_km2"]] = 0.0
    recharge: Annotated[Number, _IN_RANGE["recharge"]] = 0.0
    baseflow_h: Annotated[Number, _IN_RANGE["baseflow_h"]] = 48.0
    reach_h: Annotated[Number, _IN_RANGE["reach_h"]] = math.nan
    reach_x: Annotated[Number, _IN_RANGE["reach_x"]] = 0.2
    soil_mm: Annotated[Number, _IN_RANGE["soil_mm"]] = 200.0
    soil_average: Annotated[Number, _IN_RANGE["soil_average"]] = 0.6
    soil_start: Annotated[Number, _IN_RANGE["soil_start"]] = math.nan
    evaporation_mm_day: Annotated[Number, _IN_RANGE["evaporation_mm_day"]] = 2.0
    interflow: Annotated[Number, _IN_RANGE["interflow"]] = 0.0
    interflow_mm: Annotated[Number, _IN_RANGE["interflow_mm"]] = 50.0
    curve_number_ratio: Annotated[Number, _IN_RANGE["curve_number_ratio"]] = 0.2
    subreach_count: Annotated[Integer, require_range(1, MAX_SUBREACH_COUNT)] = 1
    initial_abstraction_mm: Annotated[Number, _IN_RANGE["initial_abstraction_mm"]] | None = None
    max_deficit_mm: Annotated[Number, _IN_RANGE["max_deficit_mm"]] | None = None
    lag_h: Annotated[Number, _IN_RANGE["lag_h"]] | None = None
    peaking_coefficient: Annotated[Number, _IN_RANGE["peaking_coefficient"]] = 0.6
    recession_ratio: Annotated[Number, _IN_RANGE["recession_ratio"]] = 1.0
    threshold_ratio: Annotated[Number, _IN_RANGE["threshold_ratio"]] | None = None
    threshold_m3s: _NonNegative | None = None
    monthly_baseflow_m3s: ListOf[_NonNegative] | None = None

    def __post_init__(self) -> None:
        self._check_combinations()
        if self.transform == "snyder" and self.lag_h:
            self._set_default("tc_h", self.lag_h / LAG_PER_TC)
        self._set_default("tc_h", 0.76 * self.area_km2**0.38)  # Pilgrim's formula.
        self._set_default("storage_h", self.tc_h)
        self._set_default("soil_start", self.soil_average)
        # The time to cross a square of this area at 1 m/s.
        self._set_default("reach_h", min(self.area_km2**0.5 / 3.6, PARAMETER_RANGES["reach_h"][1]))

    def _check_combinations(self) -> None:
        if self.wet_after_mm <= self.average_after_mm:
            raise StormGenError(
                f"Sub-basin {self.name}: wet_after_mm is {self.wet_after_mm:g}; expected more than "
                f"average_after_mm, {self.average_after_mm:g}."
            )
        has_threshold = bool(self.threshold_ratio or self.threshold_m3s)
        if self.transform == "snyder" and self.lag_h is None:
            problem = "the snyder transform requires lag_h"
        elif self.max_deficit_mm is not None and self.max_deficit_mm < self.initial_mm:
            problem = f"max_deficit_mm must be at least initial_mm, {self.initial_mm:g}"
        elif self.monthly_baseflow_m3s is not None and len(self.monthly_baseflow_m3s) != 12:
            problem = "monthly_baseflow_m3s requires 12 values, from January"
        elif self.threshold_ratio and self.threshold_m3s:
            problem = "set only one of threshold_ratio and threshold_m3s"
        elif has_threshold and self.recession_ratio == 1:
            problem = "a recession threshold requires a recession_ratio below 1"
        else:
            return
        raise StormGenError(f"Sub-basin {self.name}: {problem}.")

    @property
    def response_h(self) -> float:
        """The time of concentration, or its equivalent for a Snyder transform."""
        return self.lag_h / LAG_PER_TC if self.transform == "snyder" and self.lag_h else self.tc_h

    def _set_default(self, name: str, value: float) -> None:
        if math.isnan(getattr(self, name)):
            object.__setattr__(self, name, value)


@config_dataclass
class Reach:
    """A channel reach that has no drainage area of its own.

    Parameters
    ----------
    name : str
        A name that is unique among the model's elements.
    downstream : str
        The element that it drains to.
    method : {"muskingum", "lag", "modified-puls"}
        The routing method.
    travel_h, weighting : float
        Muskingum K and x. `travel_h` is also the delay of the lag method.
    subreach_count : int
        The number of equal Muskingum subreaches, or of modified Puls pools.
    storage_m3, discharge_m3s : sequence of float
        The whole reach's storage-discharge table for modified Puls, from zero discharge.

    Examples
    --------
    >>> stormgen.Reach("Main stem", downstream="Outlet", travel_h=5, weighting=0.25, subreach_count=5)
    """

    name: str
    downstream: str = ""
    method: Literal["muskingum", "lag", "modified-puls"] = "muskingum"
    travel_h: Annotated[Number, _IN_RANGE["reach_h"]] | None = None
    weighting: Annotated[Number, _IN_RANGE["reach_x"]] = 0.2
    subreach_count: Annotated[Integer, require_range(1, MAX_SUBREACH_COUNT)] = 1
    storage_m3: ListOf[_NonNegative] = ()
    discharge_m3s: ListOf[_NonNegative] = ()

    def __post_init__(self) -> None:
        if self.method != "modified-puls":
            if self.travel_h is None or self.storage_m3 or self.discharge_m3s:
                raise StormGenError(
                    f"Reach {self.name}: the {self.method} method requires travel_h, and no table."
                )
            return
        is_valid = (
            self.travel_h is None
            and 2 <= len(self.storage_m3) == len(self.discharge_m3s)
            and all(lower < upper for lower, upper in pairwise(self.storage_m3))
            and all(lower <= upper for lower, upper in pairwise(self.discharge_m3s))
            and self.discharge_m3s[0] == 0 < self.discharge_m3s[-1]
        )
        if not is_valid:
            raise StormGenError(
                f"Reach {self.name}: the modified-puls method requires two or more increasing rows of "
                "storage_m3 and discharge_m3s, from zero discharge, and no travel_h."
            )


@config_dataclass
class Junction:
    """A named point that sums the flows of the elements that drain to it.

    Examples
    --------
    >>> stormgen.Junction("Confluence", downstream="Main stem")
    """

    name: str
    downstream: str = ""


type Element = SubBasin | Reach | Junction


def check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise StormGenError unless `minimum <= value <= maximum`."""
    if not minimum <= value <= maximum:
        raise StormGenError(f"{name} is {value!r}; expected a value from {minimum:g} to {maximum:g}.")
