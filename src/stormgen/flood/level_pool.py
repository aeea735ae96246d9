"""Level-pool routing by storage indication (modified Puls), and a pond's maxima and drawdown time."""

from bisect import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stormgen.flood.pond import Pond, Rating

POND_QUANTITIES = ("storage_m3", "stage_m", "overtopped", "drawdown_h", "peak_inflow_m3s", "peak_outflow_m3s")
POND_HYDROGRAPHS = ("inflow_hydrograph_m3s", "outflow_hydrograph_m3s", "storage_hydrograph_m3")
DRAWDOWN_FRACTION = 0.95
"""A pond has drawn down when it has released this fraction of its flood storage."""
_OVERTOPPING_CAPACITY_M3S = 1e9  # Effectively unlimited: an overtopped pond passes all of its inflow.
_DRAWDOWN_NODE_COUNT = 32


class PoolSolution(NamedTuple):
    """The state of a level pool at each time. The series are (time, series)."""

    inflow_m3s: np.ndarray
    outflow_m3s: np.ndarray
    indication: np.ndarray
    """N = 2 S / dt + O, in m³/s."""
    steady_indication: np.ndarray
    """(series,): N in equilibrium with the first inflow."""
    rating: Rating
    indication_knots: np.ndarray
    """N at each row of `rating`."""
    step_h: float

    def compute_storage(self, indication: np.ndarray) -> np.ndarray:
        return np.interp(indication, self.indication_knots, self.rating.storage_m3)

    def compute_storage_change(self) -> np.ndarray:
        first, last = self.indication[[0, -1]] - self.outflow_m3s[[0, -1]]
        return (last - first) * 3600 * self.step_h / 2

    def is_rising(self, start_index: int = 0) -> bool:
        """Return whether any series ends rising, at its highest level since `start_index`."""
        previous, last = self.indication[-2:]
        ends_rising = last - previous > 1e-5 * last + 1e-6
        return bool((last[ends_rising] >= self.indication[start_index:, ends_rising].max(0)).any())


class PondResult(NamedTuple):
    """The result of routing flow through one pond."""

    outflow_m3s: np.ndarray
    """(series, time), including any bypass flow."""
    storage_change_m3: np.ndarray
    """(series,), from the first time to the last."""
    maxima: np.ndarray
    """(series, spell, quantity), in the order of `POND_QUANTITIES`."""
    is_rising: bool
    """Whether the water level of any series is still rising at the last time."""
    solution: PoolSolution

    def compute_hydrographs(self) -> dict[str, np.ndarray]:
        """Return the `POND_HYDROGRAPHS` (series, time), which exclude any bypass flow."""
        pool = self.solution
        series = pool.inflow_m3s, pool.outflow_m3s, pool.compute_storage(pool.indication)
        return {name: values.T for name, values in zip(POND_HYDROGRAPHS, series, strict=True)}


def route_level_pool(
    inflow_m3s: np.ndarray, pond: Pond, step_h: float, spell_starts: Sequence[int] = (0,)
) -> PondResult:
    """Route `inflow_m3s` (series, time). Maxima are taken from each index in `spell_starts` to the next."""
    bypass_m3s = np.minimum(inflow_m3s, pond.bypass_m3s) if pond.bypass_m3s else None
    pool = solve_level_pool(inflow_m3s if bypass_m3s is None else inflow_m3s - bypass_m3s, pond, step_h)

    def compute_spell_maxima(values: np.ndarray) -> np.ndarray:
        return np.array([spell.max(0) for spell in np.split(values, spell_starts)[1:]])

    max_indication = compute_spell_maxima(pool.indication)
    maxima = [
        pool.compute_storage(max_indication),
        np.interp(max_indication, pool.indication_knots, pool.rating.stage_m),
        max_indication > pool.indication_knots[-1],
        _compute_drawdown_hours(pool, max_indication, spell_starts),
        compute_spell_maxima(pool.inflow_m3s),
        compute_spell_maxima(pool.outflow_m3s),
    ]
    return PondResult(
        outflow_m3s=pool.outflow_m3s.T if bypass_m3s is None else pool.outflow_m3s.T + bypass_m3s,
        storage_change_m3=pool.compute_storage_change(),
        maxima=np.stack(maxima).T,
        is_rising=pool.is_rising(spell_starts[-1]),
        solution=pool,
    )


def solve_level_pool(inflow_m3s: np.ndarray, pond: Pond, step_h: float) -> PoolSolution:
    """Solve N' = N - 2 O + I + I' for `inflow_m3s` (series, time), all of which enters the pond."""
    step_s = 3600 * step_h
    storage_m3, discharge_m3s, _ = pond.rating
    discharge_knots = np.append(discharge_m3s, discharge_m3s[-1] + _OVERTOPPING_CAPACITY_M3S)
    # The outflow would oscillate where the pond's response time is under half a step, as it is when nearly
    # empty or overtopped. There the storage increment is raised to give a response time of half a step.
    table_increments = np.diff(storage_m3, append=storage_m3[-1])
    min_increments = step_s / 2 * np.diff(discharge_knots)
    storage_increments = np.maximum(table_increments, min_increments)
    indication_knots = 2 * np.append(0, storage_increments.cumsum()) / step_s + discharge_knots

    inflow = np.ascontiguousarray(inflow_m3s.T)  # (time, series), like the two arrays below.
    outflow, indication = np.empty((2, *inflow.shape))
    # Storage below the outlet starts full, unless there is no outlet.
    starts_at_outlet = (inflow[0] > 0) | (discharge_m3s[-1] > 0)
    steady_indication = np.where(starts_at_outlet, np.interp(inflow[0], discharge_knots, indication_knots), 0)
    if pond.initial_storage_m3 is None:
        indication[0] = steady_indication
        outflow[0] = inflow[0]
    else:
        indication[0] = np.interp(pond.initial_storage_m3, storage_m3, indication_knots[:-1])
        outflow[0] = np.interp(pond.initial_storage_m3, storage_m3, discharge_m3s)
    start_inflow = inflow[:-1]
    end_inflow = inflow[1:]
    later_indication = indication[1:]
    np.add(start_inflow, end_inflow, out=later_indication)
    if len(inflow_m3s) == 1:
        _integrate_single_series(indication[:, 0], outflow[:, 0], indication_knots, discharge_knots)
    else:
        for step in range(1, len(inflow)):
            indication[step] += indication[step - 1] - 2 * outflow[step - 1]
            outflow[step] = np.interp(indication[step], indication_knots, discharge_knots)
    return PoolSolution(
        inflow, outflow, indication, steady_indication, pond.rating, indication_knots[:-1], step_h
    )


def _compute_drawdown_hours(
    pool: PoolSolution, max_indication: np.ndarray, spell_starts: Sequence[int]
) -> np.ndarray:
    """Return the hours (spell, series) from the peak stage until `DRAWDOWN_FRACTION` has drained.

    The flood storage is that above the steady state. If the spell ends first, the remainder drains with the
    inflow at its steady rate. A pond with no outlet takes infinitely long.
    """
    steady_m3 = pool.compute_storage(pool.steady_indication)
    flood_storage_m3 = pool.compute_storage(max_indication) - steady_m3
    has_flood = flood_storage_m3 > 1e-9 * pool.rating.storage_m3[-1]
    residual_m3 = np.where(has_flood, (1 - DRAWDOWN_FRACTION) * flood_storage_m3, 1)
    thresholds = np.interp(steady_m3 + residual_m3, pool.rating.storage_m3, pool.indication_knots)
    spells = np.split(pool.indication, spell_starts)[1:]
    step_counts = np.empty(max_indication.shape)
    for index, spell in enumerate(spells):
        last_above = len(spell) - 1 - (spell[::-1] > thresholds[index]).argmax(0)
        step_counts[index] = last_above - (spell == max_indication[index]).argmax(0)

    # The integral of dS / (O - I) over the remaining storage, by the midpoint rule in log storage.
    final_m3 = pool.compute_storage(np.array([spell[-1] for spell in spells])) - steady_m3
    storage_ratios = np.maximum(final_m3 / residual_m3, 1)
    log_range = np.log(storage_ratios)
    fractions = (np.arange(_DRAWDOWN_NODE_COUNT)[:, None, None] + 0.5) / _DRAWDOWN_NODE_COUNT
    nodes_m3 = residual_m3 * np.exp(log_range * fractions)
    net_outflow_m3s = np.interp(steady_m3 + nodes_m3, *pool.rating[:2]) - pool.inflow_m3s[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        remaining_h = log_range * (nodes_m3 / net_outflow_m3s.clip(0)).mean(0) / 3600
    # Within the spell, the threshold is crossed during the step after the last one above it.
    remaining_h = np.where(log_range > 0, remaining_h, pool.step_h / 2)
    return np.where(has_flood, step_counts * pool.step_h + remaining_h, 0)


def _integrate_single_series(
    indication: np.ndarray, outflow: np.ndarray, indication_knots: np.ndarray, discharge_knots: np.ndarray
) -> None:
    """Run the loop of `solve_level_pool` in place for one series. Floats are ten times as fast as arrays."""
    increments = np.diff(indication_knots)
    slopes = np.diff(discharge_knots) / np.where(increments, increments, np.inf)
    # Segment k starts at the last of the k knots at or below the indication. The outflow is constant beyond
    # the ends of the table.
    segments = np.stack(
        [np.r_[0, indication_knots], np.r_[discharge_knots[0], discharge_knots], np.r_[0, slopes, 0]], 1
    ).tolist()
    knots = indication_knots.tolist()
    indication_buffer = indication.data
    outflow_buffer = outflow.data
    current_indication = indication_buffer[0]
    current_outflow = outflow_buffer[0]
    for step in range(1, len(indication)):
        current_indication = indication_buffer[step] + (current_indication - 2 * current_outflow)
        knot, knot_outflow, slope = segments[bisect(knots, current_indication)]
        current_outflow = knot_outflow + slope * (current_indication - knot)
        indication_buffer[step] = current_indication
        outflow_buffer[step] = current_outflow
