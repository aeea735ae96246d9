"""The training objective of the practical recipe: one batch of windows, gathered on the device, an update."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.training_windows import Windows, WindowSource
from stormgen.generation.paper.losses import compute_differentiable_descriptors
from stormgen.generation.paper.model import encode_rain
from stormgen.generation.paper.practical.model import (
    DEPTH_INDEX,
    MAX_SIGMA,
    MIN_SIGMA,
    BatchConditioning,
    Continuations,
    PracticalDiffusion,
)
from stormgen.generation.training_data import RainBlock
from stormgen.learning.diffusion import compute_masked_mean
from stormgen.storms.descriptors import DESCRIPTORS

# The hours and the side in cells of the windows of successive updates. Validation uses the first shape.
GPU_WINDOW_SHAPES = ((24, 128), (12, 128), (24, 128), (24, 64), (24, 128), (72, 96), (4, 128), (18, 192))
CPU_WINDOW_SHAPES = ((12, 64), (6, 48), (6, 80), (24, 40), (6, 48), (3, 112))
# A batch has about this many cell-hours, history included, and at most this many windows.
GPU_BATCH_CELL_HOURS = 8 * 30 * 128**2
GPU_MAX_WINDOW_COUNT = 32
CPU_BATCH_CELL_HOURS = 100_000
CPU_MAX_WINDOW_COUNT = 4
CONTINUOUS_FRACTION = 0.35
"""The fraction of windows from continuous records, if there are also selected storms."""

LOG_SIGMA_MEAN = 1.0
LOG_SIGMA_STD = 1.8
MAX_LOSS_WEIGHT = 40.0
FIRST_GUESS_WEIGHT = 0.5

DEPTH_ONLY_PROBABILITY = 0.6
MASK_EACH_DESCRIPTOR_PROBABILITY = 0.4
NO_HISTORY_PROBABILITY = 0.1
SHORTEN_HISTORY_PROBABILITY = 0.1
CROP_HISTORY_PROBABILITY = 0.05
MASK_ORIENTATION_PROBABILITY = 0.3


class PracticalObjective:
    """Draws windows from the `training` blocks, and scores a fixed draw from the `validation` blocks."""

    def __init__(
        self, training: Sequence[RainBlock], validation: Sequence[RainBlock], validation_batch_count: int
    ) -> None:
        self._blocks = {"train": training, "validation": validation}
        self._sources: dict[str, list[WindowSource]] = {}
        self._max_side_cells = max(max(block.rain.shape[1:]) for block in training)
        self.validation_batch_count = validation_batch_count

    def compute_losses(self, generator: Any, rng: np.random.Generator, step: int) -> Iterator[Tensor]:
        yield self._compute_batch_loss(generator.diffusion, "train", step, rng)

    def compute_validation_score(self, generator: Any) -> float | None:
        if not self._blocks["validation"]:
            return None
        rng = np.random.default_rng(0)
        losses = [
            self._compute_batch_loss(generator.diffusion, "validation", 0, rng)
            for _ in range(self.validation_batch_count)
        ]
        return float(torch.stack(losses).mean())

    def _compute_batch_loss(
        self, diffusion: PracticalDiffusion, split: str, step: int, rng: np.random.Generator
    ) -> Tensor:
        if split not in self._sources:
            groups = (
                [block.rain for block in self._blocks[split] if block.is_selected == is_selected]
                for is_selected in (False, True)
            )
            self._sources[split] = [WindowSource(records, diffusion.device) for records in groups if records]
        sources = self._sources[split]
        is_cpu = diffusion.device.type == "cpu"
        shapes = CPU_WINDOW_SHAPES if is_cpu else GPU_WINDOW_SHAPES
        hours, side_cells = shapes[step % len(shapes)]
        side_cells = min(side_cells, self._max_side_cells)
        cell_hours = CPU_BATCH_CELL_HOURS if is_cpu else GPU_BATCH_CELL_HOURS
        window_count = max(round(cell_hours / ((HISTORY_HOURS + hours) * side_cells**2)), 1)
        window_count = min(window_count, CPU_MAX_WINDOW_COUNT if is_cpu else GPU_MAX_WINDOW_COUNT)
        first_count = (
            window_count if len(sources) == 1 else int(CONTINUOUS_FRACTION * window_count + rng.random())
        )
        batches = [
            source.draw_windows(rng, count, side_cells, future_hours=hours)
            for source, count in zip(sources, (first_count, window_count - first_count), strict=False)
            if count > 0
        ]
        return compute_window_loss(diffusion, Windows(*map(torch.cat, zip(*batches, strict=True))), rng)


def describe_windows(windows: Windows) -> BatchConditioning:
    """Return the complete conditioning of the continuations in `windows`."""
    future_mm = windows.depths_mm[:, HISTORY_HOURS:]
    is_valid = future_mm.isfinite()
    descriptors = compute_differentiable_descriptors(encode_rain(future_mm.nan_to_num()), is_valid)
    history_mm = windows.depths_mm[:, :HISTORY_HOURS]
    return BatchConditioning(
        history_mm, descriptors, is_valid, windows.orientation, windows.record_smoothness
    )


def compute_window_loss(diffusion: PracticalDiffusion, windows: Windows, rng: np.random.Generator) -> Tensor:
    """Return the denoising loss of equation S6 on `windows`, plus the error of the first guess."""
    count = len(windows.depths_mm)
    # Stratified noise levels lower the variance of a small batch's gradient.
    quantiles = (rng.permutation(count) + rng.random(count)) / count
    levels = np.exp(LOG_SIGMA_MEAN + LOG_SIGMA_STD * ndtri(quantiles)).clip(MIN_SIGMA, MAX_SIGMA)
    sigmas = torch.tensor(levels, dtype=torch.float32, device=diffusion.device)
    continuations = Continuations(diffusion, _apply_conditioning_dropout(describe_windows(windows), rng))
    clean = continuations.encode_rain(windows.depths_mm[:, HISTORY_HOURS:])

    noise_generator = torch.Generator(diffusion.device).manual_seed(int(rng.integers(2**63)))
    noise = torch.randn(clean.shape, generator=noise_generator, device=diffusion.device)
    predicted = continuations.denoise(clean + sigmas[:, None, None, None] * noise, sigmas)
    weights = (1 + sigmas**-2).clamp(max=MAX_LOSS_WEIGHT)[:, None, None, None]
    errors = weights * (predicted - clean).square()
    errors = errors + FIRST_GUESS_WEIGHT * (continuations.first_guess - clean).square()
    return compute_masked_mean(errors, continuations.is_valid)


def _apply_conditioning_dropout(
    conditioning: BatchConditioning, rng: np.random.Generator
) -> BatchConditioning:
    count, _, _, column_count = conditioning.history_mm.shape

    def draw_flags(probability: float, width: int = 1) -> np.ndarray:
        return rng.random((count, width)) < probability

    def mask_values(values: Tensor, is_masked: np.ndarray, fill_value: float) -> Tensor:
        return values.masked_fill(torch.from_numpy(is_masked).to(values.device), fill_value)

    is_descriptor_masked = draw_flags(DEPTH_ONLY_PROBABILITY) | draw_flags(
        MASK_EACH_DESCRIPTOR_PROBABILITY, len(DESCRIPTORS)
    )
    is_descriptor_masked[:, DEPTH_INDEX] = False
    is_early = np.arange(HISTORY_HOURS) < rng.integers(1, HISTORY_HOURS, (count, 1))
    is_hour_masked = draw_flags(NO_HISTORY_PROBABILITY) | (draw_flags(SHORTEN_HISTORY_PROBABILITY) & is_early)
    is_left = np.arange(column_count) < rng.integers(column_count, size=(count, 1))
    is_column_masked = draw_flags(CROP_HISTORY_PROBABILITY) & is_left
    is_history_masked = is_hour_masked[:, :, None, None] | is_column_masked[:, None, None]
    return conditioning._replace(
        history_mm=mask_values(conditioning.history_mm, is_history_masked, np.nan),
        descriptors=mask_values(conditioning.descriptors, is_descriptor_masked, np.nan),
        orientation=mask_values(conditioning.orientation, draw_flags(MASK_ORIENTATION_PROBABILITY), 0),
    )
