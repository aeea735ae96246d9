"""The training objectives of correctors and downscalers: patches of one record, or of several."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from stormgen.learning.training_loop import TrainingObjective
from stormgen.satellite.patch_sampler import PatchSampler, RecordRole
from stormgen.satellite.training_data import PairedBlock

EXTRA_RECORD_WEIGHT = 0.4
"""The fraction of updates that all extra records share."""
RESCALED_WEIGHT = 0.6
"""The fraction of a coarse extra record's updates in which it has the main record's cell size."""
_MIN_RESCALED_CELL_RATIO = 2


@dataclass
class PatchObjective:
    """The training objective of a `ResidualDiffusion` on random patches."""

    training_sampler: PatchSampler
    validation_sampler: PatchSampler
    validation_batch_count: int

    def compute_losses(self, diffusion: Any, rng: np.random.Generator, step: int) -> Iterator[Tensor]:
        return diffusion.compute_losses(self.training_sampler, rng)

    def compute_validation_score(self, diffusion: Any) -> float | None:
        """Return the mean loss on fixed validation batches, or None if no validation hour is wet."""
        if not self.validation_sampler.wet_hour_count:
            return None
        rng = np.random.default_rng(0)
        total_loss = sum(
            loss
            for _ in range(self.validation_batch_count)
            for loss in diffusion.compute_losses(self.validation_sampler, rng)
        )
        return float(total_loss) / self.validation_batch_count


@dataclass
class MixedObjective:
    """Takes each update from one of `objectives`, with the probabilities in `weights`."""

    objectives: Sequence[PatchObjective]
    weights: Sequence[float]

    def compute_losses(self, diffusion: Any, rng: np.random.Generator, step: int) -> Iterator[Tensor]:
        objective = self.objectives[rng.choice(len(self.objectives), p=self.weights)]
        return objective.compute_losses(diffusion, rng, step)

    def compute_validation_score(self, diffusion: Any) -> float | None:
        """Return the weighted mean score of the objectives that have one."""
        scores = np.array(
            [objective.compute_validation_score(diffusion) for objective in self.objectives], float
        )
        is_scored = np.isfinite(scores)
        if not is_scored.any():
            return None
        return float(np.average(scores[is_scored], weights=np.array(self.weights)[is_scored]))


def mix_objectives(main: PatchObjective, extras: Sequence[PatchObjective]) -> TrainingObjective:
    """Return the objective of a downscaler that learns from the record of `main` and from heavy storms.

    Archives of heavy storms are seldom as fine as a user's radar. Rain is close to self-similar, so a coarse
    record is also presented with the cell size of `main`.
    """
    if not extras:
        return main
    cell_km = main.training_sampler.cell_km
    objectives = [_assign_role(main, "mixed", cell_km)]
    weights = [1 - EXTRA_RECORD_WEIGHT]
    for extra in extras:
        weight = EXTRA_RECORD_WEIGHT / len(extras)
        if extra.training_sampler.cell_km >= _MIN_RESCALED_CELL_RATIO * cell_km:
            objectives.append(_assign_role(extra, "rescaled", cell_km))
            weights.append(RESCALED_WEIGHT * weight)
            weight *= 1 - RESCALED_WEIGHT
        objectives.append(_assign_role(extra, "mixed", extra.training_sampler.cell_km))
        weights.append(weight)
    return MixedObjective(objectives, weights)


def _assign_role(objective: PatchObjective, role: RecordRole, cell_km: float) -> PatchObjective:
    def create_sampler(sampler: PatchSampler) -> PatchSampler:
        blocks = [PairedBlock(block.radar, block.satellite, cell_km) for block in sampler.blocks]
        return PatchSampler(blocks, sampler.coarsen_method, role)

    return replace(
        objective,
        training_sampler=create_sampler(objective.training_sampler),
        validation_sampler=create_sampler(objective.validation_sampler),
    )
