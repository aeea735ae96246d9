"""The training objective of the cascade: one batch for each of its two networks in every update."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stormgen.generation.cascade.losses import (
    compute_detail_loss,
    compute_sampler_loss,
    compute_structure_loss,
)
from stormgen.generation.cascade.training_windows import WindowSource

STRUCTURE_SIDES_CELLS = (128, 128, 64, 128, 192, 128, 64, 128)
"""The window size of successive updates."""
DETAIL_SIDE_CELLS = 64
WARPED_FRACTION = 0.5
DETAIL_LOSS_WEIGHT = 0.05
"""The networks share no weight, so this only balances them in gradient clipping and in validation."""
SAMPLER_LOSS_WEIGHT = 0.5
SAMPLER_LOSS_INTERVAL = 3
"""The sampler's loss costs several times as much as the denoising loss, so only some updates include it."""
DENOISING_WINDOW_COUNT = 14_000
"""Training sees this many windows before the sampler is good enough to be scored."""
CPU_BATCH_SIZE = 4
GPU_BATCH_SIZE = 96


class CascadeObjective:
    """Draws windows from the `training` records (time, y, x), and scores a fixed draw of `validation`."""

    def __init__(
        self, training: Sequence[np.ndarray], validation: Sequence[np.ndarray], validation_batch_count: int
    ) -> None:
        self._records = {"train": training, "validation": validation}
        self._sources: dict[str, WindowSource] = {}
        self.validation_batch_count = validation_batch_count

    def compute_losses(self, generator: Any, rng: np.random.Generator, step: int) -> Iterator[Tensor]:
        side_cells = STRUCTURE_SIDES_CELLS[step % len(STRUCTURE_SIDES_CELLS)]
        window_count = step * _select_batch_size(generator)
        has_sampler_loss = window_count >= DENOISING_WINDOW_COUNT and step % SAMPLER_LOSS_INTERVAL == 0
        return self._compute_batch_losses(generator, "train", side_cells, has_sampler_loss, rng)

    def compute_validation_score(self, generator: Any) -> float | None:
        if not self._records["validation"]:
            return None
        rng = np.random.default_rng(0)
        total = 0.0
        for _ in range(self.validation_batch_count):
            total += float(sum(self._compute_batch_losses(generator, "validation", 128, True, rng)))
        return total / self.validation_batch_count

    def _compute_batch_losses(
        self, generator: Any, split: str, side_cells: int, has_sampler_loss: bool, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        device: torch.device = generator.detail_network.stem.weight.device
        if split not in self._sources:
            self._sources[split] = WindowSource(self._records[split], device)
        source = self._sources[split]
        batch_size = _select_batch_size(generator)
        window_count = max(round(batch_size * min((128 / side_cells) ** 2, 2)), 1)
        windows = source.draw_windows(rng, window_count, side_cells, WARPED_FRACTION)
        yield compute_structure_loss(generator.structure_network, windows, rng)
        if has_sampler_loss:
            windows = source.draw_windows(rng, max(window_count // 2, 1), side_cells, WARPED_FRACTION)
            yield SAMPLER_LOSS_WEIGHT * compute_sampler_loss(generator.structure_network, windows, rng)
        windows = source.draw_windows(rng, batch_size // 2, DETAIL_SIDE_CELLS)
        yield DETAIL_LOSS_WEIGHT * compute_detail_loss(generator.detail_network, windows, rng)


def _select_batch_size(generator: Any) -> int:
    return CPU_BATCH_SIZE if generator.detail_network.stem.weight.is_cpu else GPU_BATCH_SIZE
