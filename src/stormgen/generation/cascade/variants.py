"""Variants of an observed storm: the same kind of storm with another track, timing, size and intensity."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from stormgen.generation.cascade.blocks import CORE_BLOCKS, average_blocks, create_positions, resample_blocks
from stormgen.generation.cascade.renderer import Renderer

SHIFT_DEVIATION_BLOCKS = 2.0
DRIFT_DEVIATION_BLOCKS = 1.0
"""Of the additional displacement between the storm's middle and its end."""
ROTATION_DEVIATION_DEGREES = 10.0
LOG_SIZE_DEVIATION = 0.1
LOG_INTENSITY_DEVIATION = 0.15
MAX_TEMPO_CHANGE = 0.4
"""The storm runs faster by up to this fraction at one end, and slower by as much at the other."""
TRANSITION_H = 2.0
"""After a history, a variant departs from the observed storm over this time."""
MAX_SIGMA = 0.6
"""Noise of this level hides single showers, and leaves the bands and the centre."""


class VariantSampler:
    """Warps the block depths of `parent_mm` (time, y, x), redraws their small features, and adds new detail.

    Redrawing is the last part of the diffusion, started from the warped storm (SDEdit; Meng et al., 2022).
    Where the parent is missing or the warp reaches outside it, its nearest block stands in.
    """

    def __init__(self, renderer: Renderer, parent_mm: np.ndarray) -> None:
        self.renderer = renderer
        blocks_mm = average_blocks(renderer.place_on_canvas(parent_mm)).cpu().numpy()
        # With so large a step in time, a block is filled from another hour only if its own has no data.
        nearest = distance_transform_edt(
            np.isnan(blocks_mm), sampling=(1e4, 1, 1), return_distances=False, return_indices=True
        )
        self.parent_mm = torch.from_numpy(blocks_mm[*nearest]).to(renderer.device)
        self.has_history = not renderer.structure.history_mm.isnan().all()
        weights = np.nansum(blocks_mm, 0) ** 4 + 1e-9
        self.centre = (np.indices(weights.shape) * weights).sum((1, 2)) / weights.sum()

    def draw_storm(self, rng: np.random.Generator) -> np.ndarray:
        """Return one variant (time, y, x) in mm."""
        structure = self.renderer.structure
        warped_mm = self._warp_parent(rng).masked_fill(~structure.is_valid, torch.nan)
        block_depths_mm = structure.sample(
            warped_mm.nanmean((1, 2)), rng, first_guess_mm=warped_mm, max_sigma=MAX_SIGMA
        )
        # Redrawing pulls a rare storm toward a typical one, so its smoothed total is restored.
        totals_mm = torch.stack([warped_mm.nansum(0), block_depths_mm.nansum(0)])
        warped_total_mm, redrawn_total_mm = F.avg_pool2d(totals_mm, CORE_BLOCKS, 1, CORE_BLOCKS // 2)
        gains = (warped_total_mm + 0.1) / (redrawn_total_mm + 0.1)
        return self.renderer.add_detail(gains * block_depths_mm, rng)

    def _warp_parent(self, rng: np.random.Generator) -> Tensor:
        hour_count = len(self.parent_mm)
        hours = np.arange(hour_count)
        progress = hours / max(hour_count - 1, 1)
        ramp = 1 - np.exp(-(hours + 1) / TRANSITION_H) if self.has_history else np.ones(hour_count)

        tempo_change = rng.uniform(-MAX_TEMPO_CHANGE, MAX_TEMPO_CHANGE)
        source_hours = hours + tempo_change * (hour_count - 1) * np.sin(np.pi * progress) / np.pi
        time_weights = np.maximum(1 - np.abs(source_hours[:, None] - hours), 0)
        time_weights *= np.exp(ramp * rng.normal(0, LOG_INTENSITY_DEVIATION))[:, None]
        retimed_mm = torch.einsum("ts,syx->tyx", self.parent_mm.new_tensor(time_weights), self.parent_mm)

        shift, drift = rng.standard_normal((2, 2)) @ (1, 1j)
        shifts = ramp * (SHIFT_DEVIATION_BLOCKS * shift + DRIFT_DEVIATION_BLOCKS * (2 * progress - 1) * drift)
        angle = np.radians(rng.normal(0, ROTATION_DEVIATION_DEGREES))
        transforms = np.exp(ramp * (rng.normal(0, LOG_SIZE_DEVIATION) + 1j * angle))
        centre = self.centre[1] + 1j * self.centre[0]
        positions = create_positions(self.parent_mm.shape[1:]) - centre
        sources = centre + (positions - shifts[:, None, None]) * transforms[:, None, None]
        return resample_blocks(retimed_mm[:, None], sources, "border")[:, 0].clamp(min=0)
