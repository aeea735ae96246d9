"""Draw random training patches from in-memory blocks of rain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stormgen.learning.training_blocks import GridSymmetry, WetHourSampler
from stormgen.satellite.event_patches import EventPatchSampler
from stormgen.satellite.field_operations import coarsen_field
from stormgen.satellite.training_data import PairedBlock
from stormgen.satellite.transfer import copy_to_device
from stormgen.storms.descriptors import is_wet

_WET_FRACTION_STRIDE = 4
_MAX_ATTEMPTS = 200
_SUBSAMPLE_SIDE_CELLS = 24

type RecordRole = Literal["only", "mixed", "rescaled"]
"""The only training record, one of several, or a coarse record that is presented with finer cells."""


@dataclass(frozen=True)
class PatchBatch:
    """Patches of rain at two times, `lag_hours` apart, on fine cells of `cell_km`.

    `target` (2, batch, 1, y, x) is the radar depth in mm, with NaN for missing data. `conditioning`
    (2, batch, 3, y, x) and `motion` (batch, 3) are as in `SamplingInputs`, with one velocity per patch.
    """

    conditioning: Tensor
    target: Tensor
    motion: Tensor
    lag_hours: int
    factor: int
    cell_km: float

    @property
    def patch_count(self) -> int:
        return len(self.motion)

    def apply_symmetry(self, symmetry: GridSymmetry) -> Self:
        """Return a batch of square patches flipped and transposed together with their motion."""
        return replace(
            self,
            conditioning=torch.from_numpy(symmetry.transform_fields(self.conditioning.numpy())),
            target=torch.from_numpy(symmetry.transform_fields(self.target.numpy())),
            motion=torch.from_numpy(symmetry.transform_velocity(self.motion.numpy())),
        )

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on `device`."""
        return replace(
            self,
            conditioning=copy_to_device(self.conditioning, device),
            target=copy_to_device(self.target, device),
            motion=copy_to_device(self.motion, device),
        )

    def scale_depths(self, gains: np.ndarray) -> Self:
        """Return the batch with the depths of each patch multiplied by its entry in `gains`."""
        gain = copy_to_device(gains, self.target.device)[:, None, None, None]
        return replace(self, conditioning=gain * self.conditioning, target=gain * self.target)


class _Patch(NamedTuple):
    """Six hours (two times, each with its adjacent hours), and the velocity in km/h at the patch centre."""

    radar: np.ndarray
    satellite: np.ndarray | None
    motion: np.ndarray


class PatchSampler:
    """Draws patches, with a preference for wet ones.

    The preference does not bias the conditional distribution, because it depends only on the conditioning
    rain. `coarsen_method` ("mean" or "max") derives that rain from radar if there is no satellite data.
    `role` tells a downscaler how to augment the patches.
    """

    def __init__(self, blocks: Sequence[PairedBlock], coarsen_method: str, role: RecordRole = "only") -> None:
        self.blocks = blocks
        self.role = role
        self.event_sampler = EventPatchSampler(blocks)
        self.coarsen_method = coarsen_method
        self.cell_km = blocks[0].cell_km if blocks else 1.0
        self._hour_sampler = WetHourSampler([block.conditioning for block in blocks], _WET_FRACTION_STRIDE)

    @property
    def wet_hour_count(self) -> int:
        return len(self._hour_sampler)

    @property
    def max_side_cells(self) -> int:
        """The side of the largest square that fits in every block."""
        return min(min(block.radar.shape[1:]) for block in self.blocks)

    @cached_property
    def volume_ratio(self) -> float:
        """The ratio of radar volume to satellite volume, over the cells where both have data."""
        radar_total_mm = np.float64(0)
        satellite_total_mm = np.float64(0)
        for block in self.blocks:
            is_valid = np.isfinite(block.radar) & np.isfinite(block.conditioning)
            radar_total_mm += block.radar.sum(dtype=float, where=is_valid)
            satellite_total_mm += block.conditioning.sum(dtype=float, where=is_valid)
        return float(radar_total_mm / satellite_total_mm)

    def sample_batch(
        self,
        rng: np.random.Generator,
        patch_count: int,
        shape: tuple[int, int],
        *,
        factor: int = 1,
        merge_factor: int = 1,
        lag_hours: int = 1,
        min_wet_fraction: float = 0.0,
    ) -> PatchBatch:
        """Draw patches of `shape` fine cells, each cell the mean of `merge_factor`² radar cells.

        Patches whose radar wet fraction is below `min_wet_fraction` are rejected, unless no other is found.
        """
        radar_shape = (shape[0] * merge_factor, shape[1] * merge_factor)
        patches = [
            self._sample_patch(rng, radar_shape, lag_hours, min_wet_fraction) for _ in range(patch_count)
        ]
        radar = coarsen_field(_stack_as_tensor([patch.radar for patch in patches]), merge_factor)
        satellite_patches = [patch.satellite for patch in patches if patch.satellite is not None]
        if satellite_patches:
            conditioning = _stack_as_tensor(satellite_patches)
        else:
            conditioning = coarsen_field(radar, factor, self.coarsen_method)

        cell_km = self.cell_km * merge_factor
        motion = _stack_as_tensor([patch.motion for patch in patches])
        motion[:, :2] /= cell_km
        return PatchBatch(
            conditioning=_separate_times(conditioning),
            target=_separate_times(radar)[:, :, 1:2],
            motion=motion,
            lag_hours=lag_hours,
            factor=factor,
            cell_km=cell_km,
        )

    def _sample_patch(
        self, rng: np.random.Generator, shape: tuple[int, int], lag_hours: int, min_wet_fraction: float
    ) -> _Patch:
        block, hour_index, rows, columns = self._sample_location(rng, shape, min_wet_fraction)
        # The sampled hour is the earlier or the later of the two times with equal probability.
        earlier_index = hour_index - lag_hours * rng.integers(2)
        centre_indices = np.array([earlier_index, earlier_index + lag_hours])
        hour_indices = (centre_indices[:, None] + [-1, 0, 1]).ravel()
        is_in_block = (hour_indices >= 0) & (hour_indices < len(block.radar))

        def extract_hours(depths_mm: np.ndarray) -> np.ndarray:
            fields = depths_mm[np.where(is_in_block, hour_indices, 0), rows, columns]
            fields[~is_in_block] = np.nan
            return fields

        return _Patch(
            radar=extract_hours(block.radar),
            satellite=None if block.satellite is None else extract_hours(block.satellite),
            motion=block.get_motion(hour_index, rows.start + shape[0] // 2, columns.start + shape[1] // 2),
        )

    def _sample_location(
        self, rng: np.random.Generator, shape: tuple[int, int], min_wet_fraction: float
    ) -> tuple[PairedBlock, int, slice, slice]:
        """Return a block, hour, rows and columns by rejection sampling, or else the last attempt."""
        stride = max(shape[0] // _SUBSAMPLE_SIDE_CELLS, 1)
        for attempt in range(_MAX_ATTEMPTS):
            block_index, hour_index = self._hour_sampler.draw_hour(rng)
            block = self.blocks[block_index]
            first_row = int(rng.integers(block.radar.shape[1] - shape[0] + 1))
            first_column = int(rng.integers(block.radar.shape[2] - shape[1] + 1))
            rows = slice(first_row, first_row + shape[0])
            columns = slice(first_column, first_column + shape[1])
            conditioning = block.conditioning[hour_index, rows, columns][::stride, ::stride].astype(
                np.float32
            )
            radar = block.radar[hour_index, rows, columns][::stride, ::stride].astype(np.float32)

            # The coverage requirement is relaxed with each attempt, for records with many gaps.
            has_coverage = np.isfinite(conditioning + radar).mean() > 0.9 - attempt / 150
            if has_coverage and is_wet(radar).mean() >= min_wet_fraction:
                acceptance_probability = np.nan_to_num(conditioning).mean() ** 0.75
                if rng.random() < acceptance_probability:
                    break
        return block, hour_index, rows, columns


def _stack_as_tensor(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays)).float()


def _separate_times(patches: Tensor) -> Tensor:
    """Reshape (batch, 6, y, x) to (2, batch, 3, y, x)."""
    return patches.unflatten(1, (2, 3)).transpose(0, 1)
