"""`train`: fit a new generator to catalogs, or fine-tune an existing one."""

import copy
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from stormgen.catalog import Catalog, open_catalog
from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.generation.cascade.generator import CascadeGenerator
from stormgen.generation.cascade.library_generator import LibraryGenerator
from stormgen.generation.model import (
    PRESETS,
    GeneratorModel,
    check_cell_size,
    load_large_storm_model,
    load_model,
)
from stormgen.generation.training_data import load_blocks, select_continuous_blocks
from stormgen.generation.training_range import TrainingRange
from stormgen.learning.model_file import SHIPPED_MODEL_NAME
from stormgen.learning.training_run import TrainingRun, select_preset
from stormgen.runtime import Progress


def train(
    catalogs: Catalog | str | Path | Sequence[Catalog | str | Path],
    out: str | Path | None = None,
    *,
    minutes: float = 30,
    preset: str | None = None,
    start_from: GeneratorModel | str | Path | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> GeneratorModel:
    """Train a storm generator on catalogs, or adapt an existing one to them.

    Weights are fitted on the training splits and selected on the validation splits.

    Parameters
    ----------
    catalogs : Catalog, str, Path, or a sequence of these
        Catalogs from `build_catalog`, or their directories. Cell sizes must agree within 5%.
    out : str or Path, optional
        The .safetensors file to write. With it, an interrupted run resumes when the call is repeated.
    minutes : float, default 30
        Wall-clock time budget in minutes, including loading and validation.
    preset : {"fast", "cascade", "paper", "paper-exact"}, optional
        The architecture. Default: that of `start_from`, otherwise "fast". With `start_from` "shipped",
        "cascade" adapts the shipped model of large storms.
    start_from : GeneratorModel, str or Path, optional
        A model to adapt, its file, or "shipped".
    seed : int, default 0
        Random seed of the initial weights and the training examples.
    progress : callable, optional
        Called as ``progress(done, total, note)`` after each update, with times in seconds.

    Returns
    -------
    GeneratorModel
        The trained model.

    Raises
    ------
    StormGenError
        If an argument is invalid, a catalog has no training episode or another cell size, the checkpoint
        beside `out` belongs to a different run, or training diverges.

    Examples
    --------
    >>> model = stormgen.train("catalog", "model.safetensors", minutes=10, start_from="shipped")
    >>> storms = stormgen.generate(model=model)
    """
    input_paths = [start_from] if isinstance(start_from, str | Path) else []
    run = TrainingRun(out, minutes, seed, input_paths)
    sources = [catalogs] if isinstance(catalogs, Catalog | str | Path) else catalogs
    opened_catalogs = [source if isinstance(source, Catalog) else open_catalog(source) for source in sources]
    parent = None if start_from is None else load_model(start_from)
    if str(start_from) == SHIPPED_MODEL_NAME and preset == CascadeGenerator.name:
        parent = load_large_storm_model()
    preset = select_preset(preset, parent.generator.name if parent else None, PRESETS)
    _check_catalogs(opened_catalogs, parent)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        generator = copy.deepcopy(parent.generator) if parent else PRESETS[preset]()
    time_budget_s = 60 * minutes
    blocks = load_blocks(opened_catalogs, "train", time_budget_s)
    objective = generator.prepare_training(
        opened_catalogs, blocks, is_fine_tuning=parent is not None, time_budget_s=time_budget_s
    )
    max_wet_mean_mm_h = max(
        _get_training_episodes(catalog)["wet_mean_mm_h"].max() for catalog in opened_catalogs
    )
    # The other presets take amounts from continuous records only, so picked storms widen nothing.
    range_blocks = blocks if isinstance(generator, LibraryGenerator) else select_continuous_blocks(blocks)
    training_range = TrainingRange.from_blocks(range_blocks, float(max_wet_mean_mm_h))
    if parent:
        training_range = training_range.merge_maxima(parent.training_range)

    metadata = {"catalogs": [_summarize_catalog(catalog) for catalog in opened_catalogs]}
    previous_records = parent.training if parent else []
    records = run.train_network(
        generator, objective, generator.schedule, metadata, previous_records, progress
    )
    cell_km = parent.cell_km if parent else opened_catalogs[0].cell_km
    delegates_large_storms = parent is not None and parent.delegates_large_storms
    model = GeneratorModel(generator, cell_km, training_range, records, run.name, delegates_large_storms)
    run.save_model(model)
    return model


def _get_training_episodes(catalog: Catalog) -> pd.DataFrame:
    episodes = catalog.episodes
    return episodes[(episodes["split"] == "train") & episodes["use"]]


def _summarize_catalog(catalog: Catalog) -> dict[str, Any]:
    episodes = _get_training_episodes(catalog)
    return {
        "product": catalog.product,
        "selected": bool(catalog.selected),
        "training_period": [str(time) for time in catalog.periods["train"]],
        "training_hours": sum(int(stop - start) for start, stop in catalog.runs("train")),
        "episodes": len(episodes),
        "total_depth_mm": round(float(episodes["depth_mm"].sum()), 3),
    }


def _check_catalogs(catalogs: Sequence[Catalog], parent: GeneratorModel | None) -> None:
    """Refuse catalogs that cannot be trained on together, and warn if they hold only selected storms."""
    if not catalogs:
        raise StormGenError("No catalog was given. Give a directory that `stormgen catalog` wrote.")
    cell_km = parent.cell_km if parent else catalogs[0].cell_km
    for catalog in catalogs:
        check_cell_size(catalog, cell_km)
        if _get_training_episodes(catalog).empty:
            raise StormGenError(
                f"{catalog.path} has no training episode in use. Check episodes.csv, or use a longer record."
            )
    if parent is None and all(catalog.selected for catalog in catalogs):
        warning = StormGenWarning(
            t"These catalogs hold only selected storms, so every member will be such a storm. To include "
            t"ordinary weather, add a continuous record or adapt with {Parameter('start_from', 'shipped')}."
        )
        warnings.warn(warning, stacklevel=3)
