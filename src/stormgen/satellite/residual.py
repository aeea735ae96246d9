"""Residual diffusion: the output is a first guess plus a residual that is denoised given that guess."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from stormgen.learning.diffusion import Denoiser, create_edm_denoiser
from stormgen.learning.training_loop import TrainingSchedule
from stormgen.satellite.correlated_noise import CorrelatedNoise
from stormgen.satellite.patch_sampler import PatchSampler
from stormgen.satellite.transfer import copy_to_device

DOWNSCALING_FACTORS = range(2, 13)
SATELLITE_CELL_KM = 10.0
"""The typical cell size of satellite products, from which most training examples are downscaled."""


@dataclass(frozen=True)
class SamplingInputs:
    """A batch of hours to correct or downscale, onto cells of `cell_km` that are `factor` times finer."""

    conditioning: Tensor
    """(batch, 3, y, x) on the coarse cells: the previous, current and next hours in mm, NaN where missing."""
    motion: Tensor
    """(batch, 3, y, x) on the fine cells: the y and x velocity in cells per hour, and 1 where it is known."""
    noise: Tensor
    """(batch, layer, y, x) on the fine cells: the member's correlated noise."""
    factor: int
    cell_km: float

    @property
    def current_hour(self) -> Tensor:
        """The conditioning depths (batch, 1, y, x) of the hour that is sampled."""
        return self.conditioning[:, 1:2]

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on `device`."""
        return replace(
            self,
            conditioning=copy_to_device(self.conditioning, device),
            motion=copy_to_device(self.motion, device),
            noise=copy_to_device(self.noise, device),
        )


@dataclass(frozen=True)
class ResidualContext:
    """The terms of `first_guess + residual_scale × residual`, and the network's inputs."""

    first_guess: Tensor
    residual_scale: Tensor
    feature_maps: list[Tensor]
    """Each (batch, channel, y, x) on the fine cells. They are concatenated once, with the noisy residual."""
    scalar_features: Tensor
    """(batch, feature)."""
    source_depths_mm: Tensor
    """The depths, on the conditioning cells, that the output distributes."""


class ResidualDiffusion(nn.Module):
    """Base class of the models for either `task`, "correct" or "downscale". Each preset is a subclass.

    `coarsen` is the method, "mean" or "max", by which radar was reduced to coarse cells in training. The
    state dict and `get_settings()` are sufficient to reconstruct a model.
    """

    preset: ClassVar[str]
    schedule: ClassVar[TrainingSchedule]
    halo_cells: ClassVar[int | None] = None
    """The distance over which inputs visibly affect an output cell, or None if sampling cannot be tiled."""
    network: nn.Module

    def __init__(self, task: str, coarsen: str) -> None:
        super().__init__()
        self.task = task
        self.coarsen = coarsen

    @classmethod
    def create_untrained(cls, task: str, **settings: Any) -> Self:
        """Return a model to train. The constructor's defaults are those of files that predate a setting."""
        return cls(task, **settings)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def get_settings(self) -> dict[str, Any]:
        """Return the constructor's keyword arguments, as JSON types."""
        return {"task": self.task, "coarsen": self.coarsen}

    def build_context(self, inputs: SamplingInputs) -> ResidualContext:
        """Compute the first guess and the network's inputs."""
        raise NotImplementedError

    def sample_residual(self, denoise: Denoiser, template: Tensor, rng: np.random.Generator) -> Tensor:
        """Draw a residual with the shape and device of `template`."""
        raise NotImplementedError

    def decode_depths(self, field: Tensor, inputs: SamplingInputs, context: ResidualContext) -> Tensor:
        """Convert `field`, the first guess plus the scaled residual, to depths in mm."""
        raise NotImplementedError

    def create_noise(self, shape: tuple[int, int], rng: np.random.Generator) -> CorrelatedNoise | None:
        """Return a member's noise process for `SamplingInputs.noise`, or None if hours are independent."""
        return None

    @property
    def adjusts_days(self) -> bool:
        """Whether a member must be sampled a day at a time, and passed to `adjust_day`."""
        return False

    def adjust_day(self, depths_mm: np.ndarray, conditioning_mm: np.ndarray) -> np.ndarray:
        """Return a member's final depths for up to 24 hours (time, y, x), given the input of those hours."""
        raise NotImplementedError

    def fit_statistics(self, sampler: PatchSampler) -> None:
        """Estimate any settings that depend on the training data, before training."""

    def compute_losses(self, sampler: PatchSampler, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the terms whose sum is the loss of one update."""
        raise NotImplementedError

    def run_network(self, feature_maps: Tensor, scalar_features: Tensor) -> Tensor:
        """Return the network's output as float32."""
        return self.network(feature_maps, scalar_features)

    def create_denoiser(self, context: ResidualContext) -> Denoiser:
        """Return the EDM denoiser of the residual, conditioned on `context`."""

        def predict(noisy_residual: Tensor, noise_level: float) -> Tensor:
            level_column = torch.full_like(context.scalar_features[:, :1], noise_level)
            scalar_features = torch.cat([context.scalar_features, level_column], 1)
            return self.run_network(torch.cat([noisy_residual, *context.feature_maps], 1), scalar_features)

        return create_edm_denoiser(predict)

    def sample_depths(self, inputs: SamplingInputs, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return one member's depths (batch, 1, y, x) in mm, and the residual that produced them.

        The depths are finite, even where the conditioning rain is missing.
        """
        context = self.build_context(inputs)
        residual = self.sample_residual(self.create_denoiser(context), context.first_guess, rng)
        field = context.first_guess + context.residual_scale * residual
        return self.decode_depths(field, inputs, context), residual
