"""The part of the `fast` preset that both tasks share: one denoising step, trained on proper scores.

A denoiser that has its own noise input, and is trained on CRPS instead of squared error, outputs a sample
of the clean residual instead of its mean. It therefore requires only one step.
"""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.learning.diffusion import Denoiser
from stormgen.learning.training_blocks import GridSymmetry
from stormgen.learning.training_loop import TrainingSchedule
from stormgen.satellite.correlated_noise import CorrelatedNoise, NoiseLayer
from stormgen.satellite.fast_loss import LossWeights, compute_patch_losses
from stormgen.satellite.field_operations import refine_field
from stormgen.satellite.network import ResidualUNet
from stormgen.satellite.patch_sampler import PatchBatch, PatchSampler
from stormgen.satellite.residual import ResidualDiffusion, SamplingInputs
from stormgen.satellite.tiles import get_full_window
from stormgen.satellite.transfer import copy_to_device

TRAINING_LAGS_HOURS = (1, 1, 1, 2, 3, 6)
MIN_DEPTH_MM = 0.005  # Smaller depths are an artefact of `decode_root_depths`.

GPU_BATCH_FACTOR = 6  # A GPU takes as long for one CPU batch as for several.

_MOTION_MAP_COUNT = 6
_SCALAR_FEATURE_COUNT = 3  # Two from the context, and the noise level.
_MAX_SIGMA = 80.0
_MOTION_DROPOUT_PROBABILITY = 0.1
_RESIDUAL_PENALTY = 0.05


def build_motion_maps(motion: Tensor) -> Tensor:
    """Return six feature maps: speed, direction (2), streak axis (2), and whether these are known."""
    velocity_y, velocity_x, is_known = motion.split(1, 1)
    speed = torch.hypot(velocity_y, velocity_x)
    direction_y = velocity_y / (speed + 2)
    direction_x = velocity_x / (speed + 2)
    # The doubled angle is the same for opposite directions, which leave the same streaks.
    axis_cosine = direction_x * direction_x - direction_y * direction_y
    axis_sine = 2 * direction_x * direction_y
    return torch.cat([speed.log1p() / 2 - 1, direction_y, direction_x, axis_cosine, axis_sine, is_known], 1)


def fill_adjacent_hours(conditioning: Tensor) -> Tensor:
    """Replace missing values in the previous and next hours with those of the current hour."""
    return torch.where(conditioning.isnan(), conditioning[:, 1:2], conditioning)


def decode_root_depths(root_depths: Tensor) -> Tensor:
    """Square the positive part of `root_depths`, using a softplus so that dry cells keep a gradient."""
    return F.softplus(root_depths, beta=30).square()


class FastDiffusion(ResidualDiffusion):
    """Operates on square-root depths. A subclass defines a task's context, decoding and training batch."""

    preset = "fast"
    schedule = TrainingSchedule(
        1.5e-3, 3e-5, warmup_updates=60, weight_decay=0.05, ema_decay=0.998, muon=True
    )
    advected_layers: ClassVar[tuple[NoiseLayer, ...]]
    stationary_layers: ClassVar[tuple[NoiseLayer, ...]]
    loss_weights: ClassVar[LossWeights]

    def __init__(
        self, task: str, coarsen: str, widths: Sequence[int], feature_map_count: int, texture_layer_count: int
    ) -> None:
        super().__init__(task, coarsen)
        self.widths = list(widths)
        input_channel_count = 1 + feature_map_count + _MOTION_MAP_COUNT  # The first is the noisy residual.
        self.network = ResidualUNet(input_channel_count, texture_layer_count, _SCALAR_FEATURE_COUNT, widths)

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"widths": self.widths}

    def create_noise(self, shape: tuple[int, int], rng: np.random.Generator) -> CorrelatedNoise:
        return CorrelatedNoise(self.advected_layers, self.stationary_layers, shape, rng)

    def sample_residual(self, denoise: Denoiser, template: Tensor, rng: np.random.Generator) -> Tensor:
        # At this sigma the noisy residual is uninformative, so only the correlated noise is random.
        return denoise(torch.zeros_like(template), _MAX_SIGMA)

    def sample_training_batch(self, sampler: PatchSampler, rng: np.random.Generator) -> PatchBatch:
        """Draw the square patches of one update, on the model's device."""
        raise NotImplementedError

    def sample_square_patches(
        self,
        sampler: PatchSampler,
        rng: np.random.Generator,
        cpu_patch_count: int,
        side_cells: int,
        **options: Any,
    ) -> PatchBatch:
        """Draw patches with a random lag and symmetry. `options` are those of `PatchSampler.sample_batch`."""
        patch_count = cpu_patch_count * (1 if self.device.type == "cpu" else GPU_BATCH_FACTOR)
        lag_hours = int(rng.choice(TRAINING_LAGS_HOURS))
        batch = sampler.sample_batch(
            rng, patch_count, (side_cells, side_cells), lag_hours=lag_hours, **options
        )
        return batch.apply_symmetry(GridSymmetry.draw_random(rng)).to(self.device)

    def compute_losses(self, sampler: PatchSampler, rng: np.random.Generator) -> Iterator[Tensor]:
        """Sample two members at two times, and score them against the radar and against each other."""
        batch = self.sample_training_batch(sampler, rng)
        inputs = self._build_training_inputs(batch, rng)
        member_depths_mm, residual = self.sample_depths(inputs, rng)

        # The axes of `depths_mm` are (two members and the target, time, patch, 1, y, x).
        member_depths_mm = member_depths_mm.unflatten(0, (2, 2, batch.patch_count)).transpose(0, 1)
        depths_mm = torch.cat([member_depths_mm, batch.target[None]])
        coarse_mm = batch.conditioning[:, :, 1:2].flatten(0, 1)
        has_conditioning = (
            refine_field(coarse_mm, batch.factor, "nearest").isfinite().view(batch.target.shape)
        )
        is_valid = batch.target.isfinite() & has_conditioning
        interpolated_mm = refine_field(coarse_mm.nan_to_num(), batch.factor).view(is_valid.shape)
        losses = compute_patch_losses(
            torch.where(is_valid, depths_mm, 0),
            torch.where(is_valid, interpolated_mm, 0),
            batch,
            self.loss_weights,
        )
        # Conservation leaves the residual's magnitude almost free, so without a penalty it saturates.
        yield losses.mean() + _RESIDUAL_PENALTY * residual.square().mean()

    def _build_training_inputs(self, batch: PatchBatch, rng: np.random.Generator) -> SamplingInputs:
        """Return inputs whose batch axis is the flattened (2 times, 2 members, patch)."""
        row_count, column_count = batch.target.shape[3:]
        keeps_motion = rng.random((batch.patch_count, 1)) > _MOTION_DROPOUT_PROBABILITY
        patch_motion = (batch.motion * copy_to_device(keeps_motion, self.device)).repeat(2, 1)
        motion = patch_motion[:, :, None, None].expand(-1, -1, row_count, column_count)
        velocity = motion[:, :2]

        noise = self.create_noise((row_count, column_count), rng)
        noise.draws_on_device = True
        noise_by_time = []
        for _ in range(2):
            noise.advance_state(velocity[..., :1, :1], batch.lag_hours)
            noise_by_time.append(
                noise.filter_window(noise.extract_window(get_full_window(noise.shape)), velocity)
            )
        return SamplingInputs(
            conditioning=batch.conditioning.repeat(1, 2, 1, 1, 1).flatten(0, 1),
            motion=motion.repeat(2, 1, 1, 1),
            noise=torch.cat(noise_by_time),
            factor=batch.factor,
            cell_km=batch.cell_km,
        )
