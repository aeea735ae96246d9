"""Draw batches of single-hour patches for the `paper` preset, from blocks that stay on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.satellite.training_data import PairedBlock
from stormgen.storms.descriptors import is_wet

_MIN_SUBSAMPLE_SIDE_CELLS = 16
_MIN_COVERAGE_FRACTION = 0.9


class _Windows(NamedTuple):
    """Candidate patches. Each row of `corners` is a block, hour, row and column index."""

    corners: np.ndarray
    cumulative_weights: np.ndarray


class EventPatchSampler:
    """Selects patches by the wet fraction of their conditioning rain, so that the target is not biased."""

    def __init__(self, blocks: Sequence[PairedBlock]) -> None:
        self._blocks = blocks
        self._windows_by_filter: dict[tuple[tuple[int, int], float], _Windows] = {}
        self._tensors_by_device: dict[torch.device, list[list[Tensor]]] = {}

    def sample_patches(
        self,
        rng: np.random.Generator,
        patch_count: int,
        shape: tuple[int, int],
        min_wet_fraction: float,
        device: torch.device,
    ) -> Tensor:
        """Return depths (patch, record, y, x) in mm: the radar and then, if there is one, the satellite.

        If no patch has `min_wet_fraction`, any wet patch may be drawn.
        """
        if device not in self._tensors_by_device:
            self._tensors_by_device[device] = [
                [
                    torch.from_numpy(rain).to(device)
                    for rain in (block.radar, block.satellite)
                    if rain is not None
                ]
                for block in self._blocks
            ]
        if (shape, min_wet_fraction) not in self._windows_by_filter:
            self._windows_by_filter[shape, min_wet_fraction] = self._list_windows(shape, min_wet_fraction)
        corners, cumulative_weights = self._windows_by_filter[shape, min_wet_fraction]
        indices = cumulative_weights.searchsorted(rng.uniform(0, cumulative_weights[-1], patch_count))
        patches = [
            rain[hour_index, row : row + shape[0], column : column + shape[1]]
            for block_index, hour_index, row, column in corners[indices].tolist()
            for rain in self._tensors_by_device[device][block_index]
        ]
        return torch.stack(patches).float().unflatten(0, (patch_count, -1))

    def _list_windows(self, shape: tuple[int, int], min_wet_fraction: float) -> _Windows:
        # An odd stride varies the position of a patch's coarse cells on the radar's grid.
        stride = max(min(shape) // _MIN_SUBSAMPLE_SIDE_CELLS - 1, 0) | 1
        kernel_shape = [-(-side // stride) for side in shape]
        corners = []
        fractions = []
        for block_index, block in enumerate(self._blocks):
            conditioning_mm = block.conditioning[:, ::stride, ::stride].astype(np.float32)
            is_valid = np.isfinite(conditioning_mm + block.radar[:, ::stride, ::stride])
            masks = torch.from_numpy(np.stack([is_wet(conditioning_mm), is_valid])).float()
            means = F.avg_pool2d(
                F.avg_pool2d(masks, (kernel_shape[0], 1), 1), (1, kernel_shape[1]), 1
            ).numpy()
            row_count, column_count = (np.subtract(block.radar.shape[1:], shape) // stride + 1).tolist()
            means = means[..., :row_count, :column_count]
            hours, rows, columns = np.nonzero(means[0] > 0)
            corners.append(
                np.stack([np.full_like(hours, block_index), hours, stride * rows, stride * columns], 1)
            )
            fractions.append(means[:, hours, rows, columns])
        wet_fractions, coverage_fractions = np.concatenate(fractions, 1)
        all_corners = np.concatenate(corners) if wet_fractions.size else np.zeros((1, 4), int)

        is_covered = coverage_fractions >= _MIN_COVERAGE_FRACTION * coverage_fractions.max(initial=0)
        weights = is_covered & (wet_fractions >= min_wet_fraction)
        if not (min_wet_fraction and weights.any()):
            weights = is_covered * np.sqrt(wet_fractions)
        return _Windows(all_corners, np.cumsum(weights if weights.size else [1], dtype=float))
