"""A trained storm generator with its training metadata, and its model file."""

import copy
import math
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from stormgen.catalog import Catalog
from stormgen.errors import Parameter, StormGenError
from stormgen.generation.cascade.generator import CascadeGenerator
from stormgen.generation.cascade.regime import is_large_storm
from stormgen.generation.fast.climate_generator import ClimateGenerator
from stormgen.generation.fast.generator import FastGenerator
from stormgen.generation.paper.exact.generator import ExactGenerator
from stormgen.generation.paper.practical.generator import PracticalGenerator
from stormgen.generation.preset import GenerationRequest, StormGenerator
from stormgen.generation.training_range import TrainingRange
from stormgen.learning.device import select_device
from stormgen.learning.model_file import (
    SHIPPED_MODEL_DIRECTORY,
    SHIPPED_MODEL_NAME,
    load_model_file,
    write_tensors,
)

MODEL_KIND = "storm generator"
PRESETS: dict[str, type[StormGenerator]] = {
    FastGenerator.name: FastGenerator,
    CascadeGenerator.name: CascadeGenerator,
    PracticalGenerator.name: PracticalGenerator,
    ExactGenerator.name: ExactGenerator,
}


@dataclass(frozen=True)
class GeneratorModel:
    """A trained generator.

    `training` has one record per training run, oldest first, with its catalogs, seed, duration and
    validation scores. With `delegates_large_storms`, as in the shipped model and those adapted from it,
    requests for large storms go to the shipped model of preset cascade.
    """

    generator: StormGenerator
    cell_km: float
    training_range: TrainingRange
    training: list[dict[str, Any]]
    name: str = "unsaved"
    delegates_large_storms: bool = False

    def select_model(self, request: GenerationRequest) -> GeneratorModel:
        """Return the model that generates `request`: this one, or the shipped model of large storms."""
        if not (self.delegates_large_storms and isinstance(self.generator, ClimateGenerator)):
            return self
        large_storm_model = load_large_storm_model()
        assert isinstance(large_storm_model.generator, CascadeGenerator)
        library = large_storm_model.generator.storm_library
        assert library is not None
        return large_storm_model if is_large_storm(request, library, self.generator) else self

    def copy_generator_to_device(self) -> StormGenerator:
        """Return the generator on the selected device. No copy is made if that device is the CPU."""
        device = select_device()
        return self.generator if device.type == "cpu" else copy.deepcopy(self.generator).to(device)

    def save(self, path: str | Path) -> None:
        """Write the model to `path` as a safetensors file."""
        header = {
            "preset": self.generator.name,
            "settings": self.generator.get_settings(),
            "cell_km": self.cell_km,
            "step_hours": 1,
            "training_range": asdict(self.training_range),
            "training": self.training,
            "delegates_large_storms": self.delegates_large_storms,
        }
        tensors = copy.deepcopy(self.generator).to(self.generator.stored_dtype).state_dict()
        write_tensors(Path(path), MODEL_KIND, tensors, header)

    def __repr__(self) -> str:
        minutes = sum(record["seconds"] for record in self.training) / 60
        return (
            f"<Model {self.name}: {self.generator.name}, {self.cell_km:g} km, trained {minutes:.0f} minutes>"
        )


def load_model(source: str | Path | GeneratorModel | None = None) -> GeneratorModel:
    """Load a trained storm generator.

    Files from all earlier releases are supported. Loading a file executes no code from it.

    Parameters
    ----------
    source : str, Path or GeneratorModel, optional
        A .safetensors file written by `train`. None or "shipped" selects the model that is packaged with
        StormGen, and "paper" the packaged transformer of the StormGen paper, which is far slower. A loaded
        model is returned unchanged.

    Returns
    -------
    GeneratorModel
        The model, for the `model` parameter of `generate` and `augment`.

    Raises
    ------
    StormGenError
        If the file is missing or damaged, is not a storm generator, or has a newer format version.

    Examples
    --------
    >>> model = stormgen.load_model()
    >>> model.cell_km
    3.0
    """
    if isinstance(source, GeneratorModel):
        return source
    if str(source) == PracticalGenerator.name and not Path(str(source)).is_file():
        source = SHIPPED_MODEL_DIRECTORY / "paper.safetensors"
    return load_model_file(
        source,
        kind=MODEL_KIND,
        shipped_file_name="fast.safetensors",
        presets=PRESETS,
        create_model=_create_model,
    )


@cache
def load_large_storm_model() -> GeneratorModel:
    """Return the shipped model of preset cascade. It is shared, so copy its generator before training."""
    return replace(load_model(SHIPPED_MODEL_DIRECTORY / "cascade.safetensors"), name="shipped cascade")


def check_cell_size(catalog: Catalog, cell_km: float) -> None:
    """Refuse a catalog whose cell size differs from `cell_km` by over 5%, the tolerance of `convert`."""
    if not math.isclose(catalog.cell_km, cell_km, rel_tol=0.05):
        raise StormGenError(
            t"{catalog.path} has {catalog.cell_km:g} km cells, but the model has {cell_km:g} km. Build the "
            t"catalog with {Parameter('cell_km', cell_km)}, or train a new model on it alone."
        )


def _create_model(generator: StormGenerator, header: dict[str, Any], name: str) -> GeneratorModel:
    training_range = TrainingRange(**header["training_range"])
    delegates = bool(header["delegates_large_storms"]) or name == SHIPPED_MODEL_NAME
    return GeneratorModel(generator, header["cell_km"], training_range, header["training"], name, delegates)
