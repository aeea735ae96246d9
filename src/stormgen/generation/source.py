"""Adapters from a trained model to a storm source for `continue_cases`, and to a nowcast function."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from stormgen.catalog.cases import ContinuationCase, StormSample, StormSource
from stormgen.errors import StormGenError
from stormgen.generation.controls import Controls
from stormgen.generation.feasibility import MIN_WET_MEAN_MM, find_feasible_active_hours
from stormgen.generation.members import generate_members
from stormgen.generation.model import GeneratorModel, check_cell_size, load_model
from stormgen.generation.preset import GenerationRequest, get_latitude
from stormgen.generation.solar_time import compute_solar_time_h
from stormgen.rainfall import Grid


def model_source(model: GeneratorModel | str | Path | None = None, *, extreme: bool = False) -> StormSource:
    """Return a storm source that continues cases with `model`, by default the shipped one.

    The descriptors that the source is conditioned on become its controls. If their depth is too small to
    wet one cell, members are dry. If they are not a feasible set of controls, as happens with very light
    rain, only the depth is retained and `controls_dropped` is true. With `extreme`, members are drawn from
    the extreme regime and no descriptors may be given.
    """
    loaded_model = load_model(model)

    def continue_case(
        case: ContinuationCase,
        hours: int,
        descriptors: Mapping[str, float],
        seed: int,
        member_indices: Iterable[int],
    ) -> Iterator[StormSample]:
        check_cell_size(case.catalog, loaded_model.cell_km)
        if extreme and descriptors:
            raise StormGenError(
                "The extreme regime determines the storm's magnitude; condition it on no descriptors."
            )
        history = case.history
        cell_count = history[0].size
        labels = {"origin": "generated", "outside_training_range": False, "controls_dropped": False}
        total_mm = descriptors.get("depth_mm", np.inf) * cell_count
        if total_mm < MIN_WET_MEAN_MM or descriptors.get("peak_mm_h") == 0:
            for _ in member_indices:
                yield np.zeros((hours, *history.shape[1:]), np.float32), labels
            return

        try:
            controls = Controls(**descriptors)
            find_feasible_active_hours(controls, hours, cell_count)
        except StormGenError:
            controls = Controls(depth_mm=descriptors.get("depth_mm"))
            labels["controls_dropped"] = True
        tile_grid = Grid.from_rain(case.catalog.rain).select_window(*case.catalog.tiles[case.tile])
        solar_time_h = compute_solar_time_h(case.history_end, tile_grid)
        request = GenerationRequest(history, hours, controls, extreme, solar_time_h, get_latitude(tile_grid))
        labels["stress_test"] = extreme or bool(descriptors)
        selected_model = loaded_model.select_model(request)
        labels["outside_training_range"] = bool(selected_model.training_range.list_warnings(request))
        generator = selected_model.copy_generator_to_device()
        for rain, measurements in generate_members(generator, request, seed, member_indices):
            yield rain, labels | measurements

    return continue_case


def model_nowcast(
    model: GeneratorModel | str | Path | None = None,
) -> Callable[[np.ndarray, int, np.random.Generator], np.ndarray]:
    """Return `model` as `nowcast(history, hours, rng)` for `rivals.rolled`, on the model's cell size."""
    generator = load_model(model).copy_generator_to_device()

    def draw_nowcast(history: np.ndarray, hours: int, rng: np.random.Generator) -> np.ndarray:
        sampler = generator.create_sampler(GenerationRequest(history, hours, Controls()))
        return sampler(rng)

    return draw_nowcast
