"""The PrecipDiff paper's supervised baseline, Swin2SR from `transformers` (the extra `swin`).

It is trained from random weights, about as many as the corrector has, on the same three hours of input.
Its loss is Swin2SR's own, the mean absolute error, which equals the CRPS of a single member.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from stormgen.errors import require_extra
from stormgen.learning.training_loop import TrainingSchedule, fit_network
from stormgen.rivals.refiner import Refiner
from stormgen.satellite.fast import fill_adjacent_hours
from stormgen.satellite.field_operations import fill_missing
from stormgen.satellite.patch_sampler import PatchSampler
from stormgen.satellite.training_data import PairedBlock

SCHEDULE = TrainingSchedule(2e-3, 2e-5, warmup_updates=50, weight_decay=0.01, ema_decay=0.995)
PATCH_SIDE_CELLS = 32
PATCHES_PER_BATCH = 3  # Each patch has two target hours.
VALIDATION_BATCH_COUNT = 30


class SwinCorrector(nn.Module):
    """Maps three hours (batch, 3, y, x) to the middle one, in mm. It operates on the square root of rain."""

    def __init__(self) -> None:
        super().__init__()
        with require_extra("swin", "Swin2SR"):
            from transformers import Swin2SRConfig, Swin2SRForImageSuperResolution
        config = Swin2SRConfig(
            image_size=PATCH_SIDE_CELLS,
            num_channels=3,
            num_channels_out=1,
            embed_dim=44,
            depths=[2, 2],
            num_heads=[2, 2],
            drop_path_rate=0.0,
            upscale=1,
            upsampler="",
        )
        self.network = Swin2SRForImageSuperResolution(config)

    def forward(self, rain: Tensor) -> Tensor:
        row_count, column_count = rain.shape[2:]
        window_size = self.network.config.window_size
        padding = (0, -column_count % window_size, 0, -row_count % window_size)
        padded = F.pad(fill_missing(fill_adjacent_hours(rain)), padding, "reflect")
        sqrt_rain = self.network(padded.sqrt()).reconstruction[:, 1:2, :row_count, :column_count]
        prediction = sqrt_rain.relu().square()
        if self.training:  # Negative outputs are dry, but a small slope preserves their gradient.
            prediction = prediction - 0.02 * (-sqrt_rain).relu()
        return prediction


@dataclass
class _AbsoluteErrorObjective:
    training: PatchSampler
    validation: PatchSampler

    def compute_losses(self, network: SwinCorrector, rng: np.random.Generator, step: int) -> Iterator[Tensor]:
        yield _compute_batch_error(network, self.training, rng)

    def compute_validation_score(self, network: SwinCorrector) -> float:
        rng = np.random.default_rng(0)
        errors = [_compute_batch_error(network, self.validation, rng) for _ in range(VALIDATION_BATCH_COUNT)]
        return float(np.mean(errors))


def _compute_batch_error(network: SwinCorrector, sampler: PatchSampler, rng: np.random.Generator) -> Tensor:
    batch = sampler.sample_batch(rng, PATCHES_PER_BATCH, (PATCH_SIDE_CELLS, PATCH_SIDE_CELLS))
    flipped_axes = [axis for axis in (-1, -2) if rng.random() < 0.5]
    inputs = batch.conditioning.flatten(0, 1).flip(flipped_axes)
    target = batch.target.flatten(0, 1).flip(flipped_axes)
    is_valid = (target + inputs[:, 1:2]).isfinite()
    return (network(inputs)[is_valid] - target[is_valid]).abs().sum() / is_valid.numel()


def train_swin_refiner(
    training: PairedBlock, validation: PairedBlock, minutes: float, weights_path: Path
) -> Refiner:
    """Train for `minutes`, unless `weights_path` already holds the result."""
    torch.manual_seed(0)
    network = SwinCorrector()
    if not weights_path.exists():
        objective = _AbsoluteErrorObjective(
            PatchSampler([training], "mean"), PatchSampler([validation], "mean")
        )
        status = fit_network(network.train(), objective, SCHEDULE, time_budget_s=60 * minutes)
        weight_count = sum(parameter.numel() for parameter in network.parameters())
        print(f"Swin2SR: {weight_count:,} weights, {status.updates:,} updates, validation {status.scores}")
        save_file({key: tensor.contiguous() for key, tensor in network.state_dict().items()}, weights_path)
    network.load_state_dict(load_file(weights_path))
    network.eval()

    @torch.inference_mode()
    def correct_rain(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        padded = torch.from_numpy(np.pad(rain, ((1, 1), (0, 0), (0, 0)), "edge"))
        return np.array([network(padded[None, hour : hour + 3])[0, 0].numpy() for hour in range(len(rain))])

    return Refiner(correct_rain, 1, 16, 1)
