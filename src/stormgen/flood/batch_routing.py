"""Route series in batches, with and without the project, until every hydrograph has peaked."""

import numpy as np

from stormgen.errors import Parameter, StormGenError
from stormgen.flood.model import FloodModel
from stormgen.flood.network import (
    Forcing,
    NetworkResult,
    Probes,
    concatenate_results,
    count_substeps,
    run_network,
)
from stormgen.runtime import Progress

MAX_FLOW_VALUES = 200_000_000
MAX_TAIL_H = 30 * 24
_BATCH_FLOW_VALUES = 500_000


def check_flow_size(series_count: int, step_count: int, hydrograph_count: int = 1) -> None:
    """Raise StormGenError if the hydrographs would need too much memory."""
    # A single series also needs several temporary arrays of its length, so it counts as ten.
    if step_count * max(series_count, 10) > MAX_FLOW_VALUES:
        raise StormGenError(
            f"{series_count:,} series of {step_count:,} steps are too many to route; increase the model's "
            "step_minutes, or use fewer or shorter storms."
        )
    if step_count * series_count * hydrograph_count > MAX_FLOW_VALUES:
        raise StormGenError(
            t"{hydrograph_count:,} hydrographs of {step_count:,} steps for each of {series_count:,} series "
            t"are too many to keep; name fewer {Parameter('junctions')}, or set "
            t"{Parameter('pond_hydrographs', False)}."
        )


def route_variants(
    model: FloodModel, forcing: Forcing, step_count: int, probes: Probes
) -> list[NetworkResult]:
    """Return the result with the project and then, if the model has a project, the result without it."""
    results = [run_network(model, forcing, step_count, probes)]
    if model.has_project:
        results.append(run_network(model.drop_project_ponds(), forcing, step_count, Probes(probes.junctions)))
    return results


def route_until_peaked(
    model: FloodModel, forcing: Forcing, tail_h: float, probes: Probes, progress: Progress | None = None
) -> list[NetworkResult]:
    """Run `route_variants` for `tail_h` after the rain, doubling that until no flow or pond is rising."""
    series_count, rain_step_count, _ = forcing.rain_mm.shape
    substep_count = count_substeps(model, forcing.step_h)
    while True:
        step_count = (rain_step_count + int(tail_h / forcing.step_h) + 1) * substep_count + 1
        check_flow_size(series_count, step_count, probes.count_hydrographs(model))
        if results := _route_batches(model, forcing, step_count, probes, progress):
            return results
        if tail_h >= MAX_TAIL_H:
            raise StormGenError("Flow is still rising 30 days after the rain; check the ponds' outlets.")
        tail_h = min(2 * tail_h, MAX_TAIL_H)


def _route_batches(
    model: FloodModel, forcing: Forcing, step_count: int, probes: Probes, progress: Progress | None
) -> list[NetworkResult] | None:
    """Return a result per variant, or None as soon as a series is still rising after `step_count` steps."""
    series_count = len(forcing.rain_mm)
    batch_size = _BATCH_FLOW_VALUES // min(step_count, 1000)
    start_times = np.broadcast_to(forcing.start_times, series_count)
    batches = []
    for start in range(0, series_count, batch_size):
        rows = slice(start, start + batch_size)
        batch = forcing._replace(
            rain_mm=forcing.rain_mm[rows],
            antecedent_mm=forcing.antecedent_mm[rows],
            start_times=start_times[rows],
        )
        results = route_variants(model, batch, step_count, probes)
        if any(result.is_rising for result in results):
            return None
        batches.append(
            [result.map_hydrographs(lambda values: values.astype(np.float32)) for result in results]
        )
        if progress:
            progress(min(start + batch_size, series_count), series_count)
    return [concatenate_results(variant_batches) for variant_batches in zip(*batches, strict=True)]
