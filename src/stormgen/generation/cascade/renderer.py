"""The two networks of the cascade, applied to one grid and history."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.generation.cascade.blocks import (
    BLOCK_CELLS,
    average_blocks,
    extend_into_missing,
    interpolate_blocks,
)
from stormgen.generation.cascade.detail_network import (
    HOURLY_NOISE_CHANNELS,
    STORM_NOISE_CHANNELS,
    DetailNetwork,
    HistoryDetail,
    describe_history,
)
from stormgen.generation.cascade.rotation import estimate_rotation
from stormgen.generation.cascade.structure_inputs import encode_depths
from stormgen.generation.cascade.structure_network import StructureNetwork
from stormgen.generation.cascade.structure_sampler import StructureSampler
from stormgen.learning.device import enable_mixed_precision
from stormgen.learning.diffusion import draw_noise
from stormgen.storms.motion import motion

MIN_CANVAS_CELLS = 64
MAX_BATCH_CELLS = 2**17
"""The detail network takes as many hours at once as have this many cells, which stays in the CPU's cache."""


class Renderer:
    """Places a grid on a canvas whose size the networks accept, and converts blocks to cells on it.

    `history_mm` is (history hour, y, x) on the grid. `record_smoothness` is the texture to imitate where the
    history has too little rain to show one. For `orientation`, see `StructureInputs`.
    """

    def __init__(
        self,
        structure_network: StructureNetwork,
        detail_network: DetailNetwork,
        history_mm: np.ndarray,
        record_smoothness: float,
        orientation: tuple[float, ...],
    ) -> None:
        self.detail_network = detail_network
        self.device = detail_network.stem.weight.device
        self.grid_shape = history_mm.shape[1:]
        side_multiple = structure_network.side_multiple * BLOCK_CELLS
        self.canvas_shape = [max(size + -size % side_multiple, MIN_CANVAS_CELLS) for size in self.grid_shape]
        self.rows, self.columns = map(_centre_on_canvas, self.grid_shape, self.canvas_shape, strict=True)
        history = self.place_on_canvas(history_mm)
        self.history_detail = describe_history(history[None], history.new_tensor([record_smoothness]))
        is_valid = ~average_blocks(self.place_on_canvas(np.zeros(self.grid_shape))).isnan()
        blocks_mm = average_blocks(history)
        self.structure = StructureSampler(
            structure_network,
            history_mm=blocks_mm,
            velocity=motion(history_mm)[-1] / BLOCK_CELLS,
            rotation=estimate_rotation(
                encode_depths(blocks_mm, blocks_mm.nanmean((1, 2))), ~blocks_mm.isnan()
            ),
            is_valid=is_valid,
            orientation=history.new_tensor(orientation),
        )

    def place_on_canvas(self, values: np.ndarray) -> Tensor:
        """Return `values` (..., y, x) on the canvas and the networks' device, with NaN around the grid."""
        canvas = torch.full((*values.shape[:-2], *self.canvas_shape), torch.nan, device=self.device)
        canvas[..., self.rows, self.columns] = torch.tensor(values, dtype=torch.float32)
        return canvas

    def add_detail(self, block_depths_mm: Tensor, rng: np.random.Generator) -> np.ndarray:
        """Return rain (time, y, x) in mm on the grid, with the hourly means of `block_depths_mm`."""
        means_mm = block_depths_mm.nanmean((1, 2))
        sequence_mm = torch.cat([self.structure.history_mm[-1:], block_depths_mm])
        sequence_mm = F.pad(sequence_mm, (0, 0, 0, 0, 0, 1), value=torch.nan)
        neighbourhoods_mm = sequence_mm.unfold(0, 3, 1).permute(0, 3, 1, 2)
        storm_noise = draw_noise(rng, block_depths_mm[0].expand(1, STORM_NOISE_CHANNELS, -1, -1))
        rain_mm = block_depths_mm.new_zeros(len(block_depths_mm), *self.grid_shape)
        batch_size = max(MAX_BATCH_CELLS // int(np.prod(self.canvas_shape)), 1)
        wet_hours = means_mm.nonzero()[:, 0]
        for hours in wet_hours.split(batch_size) if len(wet_hours) else ():
            count = len(hours)
            hourly_noise = draw_noise(rng, storm_noise[:, :1].expand(count, HOURLY_NOISE_CHANNELS, -1, -1))
            noise = torch.cat([hourly_noise, storm_noise.expand(count, -1, -1, -1)], 1)
            history = HistoryDetail(*(part.expand(count, *part.shape[1:]) for part in self.history_detail))
            with enable_mixed_precision(self.device):
                roots = self.detail_network(neighbourhoods_mm[hours], history, hours.float(), noise)
            fields_mm = roots[:, self.rows, self.columns].relu().square()
            is_dried_out = fields_mm.mean((1, 2)) < 0.1 * means_mm[hours]
            if is_dried_out.any():  # The network may wet no cell of an hour with very light rain.
                blocks_mm = extend_into_missing(block_depths_mm[hours[is_dried_out], None])
                fields_mm[is_dried_out] = interpolate_blocks(blocks_mm, "bilinear")[
                    :, 0, self.rows, self.columns
                ]
            rain_mm[hours] = fields_mm * (means_mm[hours] / fields_mm.mean((1, 2)))[:, None, None]
        return rain_mm.cpu().numpy()


def _centre_on_canvas(size: int, canvas_size: int) -> slice:
    """Return `size` cells near the middle of the canvas that start at the edge of a block."""
    start = (canvas_size - size) // 2 // BLOCK_CELLS * BLOCK_CELLS
    return slice(start, start + size)
