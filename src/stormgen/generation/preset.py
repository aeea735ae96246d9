"""The interface between a generator preset and the code that trains, stores and runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from stormgen.catalog import Catalog
from stormgen.generation.controls import Controls
from stormgen.generation.training_data import RainBlock
from stormgen.learning.training_loop import TrainingObjective, TrainingSchedule
from stormgen.rainfall import Grid

type Sampler = Callable[[np.random.Generator], np.ndarray]
"""Draws one member (hours, y, x) in mm, using only the given random generator. It is thread-safe."""


class BatchSampler:
    """A `Sampler` that can draw several members at once.

    Rounding errors depend on the composition of a batch, and a recurrent network amplifies them. A member
    is therefore always drawn with the same other members, whether or not those are requested.
    """

    def locate_batch(self, member_index: int) -> range:
        """Return the member indices of the batch that `member_index` belongs to."""
        return range(member_index, member_index + 1)

    def sample_batch(self, rngs: Sequence[np.random.Generator], thread_count: int = 1) -> list[np.ndarray]:
        """Draw a member from each of `rngs`, on up to `thread_count` threads if that changes no result."""
        raise NotImplementedError

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        return self.sample_batch([rng])[0]


@dataclass(frozen=True)
class BasinTarget:
    """A total `depth_mm` over a basin that has `area_fractions` (y, x) of its area in each cell."""

    area_fractions: np.ndarray
    depth_mm: float

    def measure_depth_mm(self, rain_mm: np.ndarray) -> float:
        """Return the total of `rain_mm` (time, y, x) over the basin."""
        return float((rain_mm.sum(0) * self.area_fractions).sum())


@dataclass(frozen=True)
class GenerationRequest:
    """The inputs that all members of an ensemble share.

    `history` is (HISTORY_HOURS, y, x) in mm on the model's cells, NaN where missing or not supplied.
    `extreme` selects the extreme regime in place of controls. `solar_time_h` is the solar time at the end
    of the history, NaN if the storm has no location or no time. `latitude` is NaN if it has no location.
    `basin_target` asks for a depth on a basin, and `parent` (hours, y, x) for variants of that storm.
    """

    history: np.ndarray
    hours: int
    controls: Controls
    extreme: bool = False
    solar_time_h: float = np.nan
    latitude: float = np.nan
    basin_target: BasinTarget | None = None
    parent: np.ndarray | None = None

    @property
    def cell_count(self) -> int:
        return self.history[0].size


def get_latitude(grid: Grid) -> float:
    """Return the latitude of the centre of `grid`, or NaN if it has no location."""
    return np.nan if grid.is_unlocated else grid.centre[1]


class StormGenerator(nn.Module):
    """The base class of presets. A model file rebuilds one from its state dict and `get_settings()`."""

    name: ClassVar[str]
    schedule: ClassVar[TrainingSchedule]
    stored_dtype: ClassVar[torch.dtype] = torch.float32
    """The precision of the parameters in a model file."""
    draws_whole_storms: ClassVar[bool] = False
    """Whether the sampler accepts a request's `basin_target` and `parent`."""

    def get_settings(self) -> dict[str, Any]:
        """Return the constructor's keyword arguments as JSON types."""
        raise NotImplementedError

    def prepare_training(
        self,
        catalogs: Sequence[Catalog],
        blocks: Sequence[RainBlock],
        *,
        is_fine_tuning: bool,
        time_budget_s: float,
    ) -> TrainingObjective:
        """Fit the generator's statistics to the training split, loaded in `blocks`, and return the objective.

        `is_fine_tuning` means that the weights are already trained. `time_budget_s` is the budget of the
        whole run, to which loading and validation are scaled. The result is deterministic.
        """
        raise NotImplementedError

    def create_sampler(self, request: GenerationRequest) -> Sampler:
        """Do the work that all members share. The module is already on its device, and is not modified."""
        raise NotImplementedError
