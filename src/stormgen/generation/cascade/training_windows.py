"""Random space-time windows of the training rain, cut and augmented on the training device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.detail_network import compute_smoothness, sum_squared_differences

WINDOW_HOURS = 24
CENTRE_SPACING_CELLS = 16
MIN_WINDOW_HOURS = 3


class Windows(NamedTuple):
    """A batch of windows.

    Attributes
    ----------
    depths_mm : (batch, HISTORY_HOURS + future hours, y, x)
        NaN where the record is missing or does not reach.
    orientation : (batch, 4)
        The flip and rotation of each window; see `StructureInputs`.
    record_smoothness : (batch,)
        The smoothness of the record that each window comes from.
    """

    depths_mm: Tensor
    orientation: Tensor
    record_smoothness: Tensor


class WindowSource:
    """All `records` (time, y, x; mm) in one buffer on `device`, from which windows are gathered in batches.

    Windows are drawn in proportion to the square root of their rain. That biases nothing, because the
    networks are conditioned on the rain of every hour.
    """

    def __init__(self, records: Sequence[np.ndarray], device: torch.device) -> None:
        self.device = device
        self.shapes = np.array([record.shape for record in records])
        sizes = self.shapes.prod(1)
        self.offsets = sizes.cumsum() - sizes
        # The last element stays NaN, and is gathered for every position outside a record.
        self.buffer = torch.full((int(sizes.sum()) + 1,), torch.nan, dtype=torch.float16, device=device)
        self.views = []
        for record, offset in zip(records, self.offsets, strict=True):
            view = self.buffer[offset : offset + record.size].view(record.shape)
            self.views.append(view.copy_(torch.from_numpy(record)))
        summaries = [_summarize_record(view) for view in self.views]
        self.smoothness = np.array([smoothness for smoothness, _ in summaries], np.float32)
        self.tile_totals_mm = [tile_totals_mm for _, tile_totals_mm in summaries]
        self._weights_by_side: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def draw_windows(
        self,
        rng: np.random.Generator,
        count: int,
        side_cells: int,
        warped_fraction: float = 0.0,
        future_hours: int = WINDOW_HOURS,
    ) -> Windows:
        """Draw `count` square windows, each flipped and turned by a multiple of 90 degrees.

        A `warped_fraction` of them is turned by any angle and zoomed too, by nearest-neighbour sampling.
        That keeps the statistics of blocks but not those of cells.
        """
        positions, cumulative_weights = self._get_weights(side_cells)
        choices = cumulative_weights.searchsorted(rng.random(count) * cumulative_weights[-1])
        record_indices, start_hours = positions[choices, :2].T
        shapes = self.shapes[record_indices]
        centres = (positions[choices, 2:] + rng.random((count, 2))) * CENTRE_SPACING_CELLS
        is_warped = rng.random(count) < warped_fraction
        margins = np.minimum(shapes[:, 1:], side_cells) / 2
        centres = np.where(
            is_warped[:, None], centres, np.rint(centres.clip(margins, shapes[:, 1:] - margins))
        )

        angles = np.pi / 2 * (rng.integers(4, size=count) + is_warped * rng.uniform(-0.5, 0.5, count))
        flips = rng.choice([-1, 1], count)
        cosines = np.cos(angles)
        sines = np.sin(angles)
        orientation = np.stack([cosines * flips, -sines, sines * flips, cosines], 1)
        zooms = np.exp(is_warped * rng.uniform(-0.35, 0.25, count))
        matrices = self._to_device(orientation * zooms[:, None]).view(count, 2, 2, 1, 1)
        offsets = torch.arange(side_cells, device=self.device) - (side_cells - 1) / 2
        coordinates = matrices[:, :, 0] * offsets[:, None] + matrices[:, :, 1] * offsets
        rows, columns = (coordinates + self._to_device(centres)[:, :, None, None]).floor().long().unbind(1)

        hour_counts, row_counts, column_counts = self._to_device(shapes).T[:, :, None, None]
        hours = self._to_device(start_hours[:, None] + np.arange(-HISTORY_HOURS, future_hours))
        outside_index = len(self.buffer) - 1
        is_inside = (rows >= 0) & (rows < row_counts) & (columns >= 0) & (columns < column_counts)
        cell_indices = torch.where(is_inside, rows * column_counts + columns, outside_index)
        hour_indices = self._to_device(self.offsets[record_indices])[:, None] + hours * (
            row_counts * column_counts
        ).view(count, 1)
        has_hour = (hours >= 0) & (hours < hour_counts.view(count, 1))
        hour_indices = torch.where(has_hour, hour_indices, outside_index)
        indices = (hour_indices[:, :, None, None] + cell_indices[:, None]).clamp_(max=outside_index)
        smoothness = self._to_device(self.smoothness[record_indices])
        return Windows(self.buffer[indices].float(), self._to_device(orientation), smoothness)

    def _to_device(self, values: np.ndarray) -> Tensor:
        dtype = torch.float32 if values.dtype.kind == "f" else torch.int64
        return torch.as_tensor(values, dtype=dtype).to(self.device, non_blocking=True)

    def _get_weights(self, side_cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidate (record, start hour, tile row, tile column) and their cumulative weights."""
        if side_cells not in self._weights_by_side:
            positions = []
            weights = []
            for record_index, tile_totals_mm in enumerate(self.tile_totals_mm):
                record_weights = _weigh_windows(tile_totals_mm, side_cells)
                indices = np.argwhere(record_weights > 0)
                positions.append(np.column_stack([np.full(len(indices), record_index), indices]))
                weights.append(record_weights[*indices.T])
            cumulative_weights = np.concatenate(weights).cumsum(dtype=float)
            self._weights_by_side[side_cells] = np.concatenate(positions), cumulative_weights
        return self._weights_by_side[side_cells]


def _summarize_record(depths_mm: Tensor) -> tuple[float, Tensor]:
    """Return a record's smoothness, and each tile's mean rain in the `WINDOW_HOURS` from each hour."""
    difference_sums = torch.zeros(2, device=depths_mm.device)
    tile_means_mm = []
    for day_mm in depths_mm.split(24):
        difference_sums += sum_squared_differences(day_mm[::3].float())
        cells_mm = day_mm.float().nan_to_num(0)[:, None]
        tile_sums_mm = F.avg_pool2d(cells_mm, CENTRE_SPACING_CELLS, ceil_mode=True, divisor_override=1)
        tile_means_mm.append(tile_sums_mm.cpu() / CENTRE_SPACING_CELLS**2)
    padded_mm = F.pad(torch.cat(tile_means_mm), (0, 0, 0, 0, 0, 0, 0, WINDOW_HOURS - 1))
    return float(compute_smoothness(difference_sums)), padded_mm.unfold(0, WINDOW_HOURS, 1).sum(-1)


def _weigh_windows(tile_totals_mm: Tensor, side_cells: int) -> np.ndarray:
    """Return the sampling weight of the window at each start hour and central tile."""
    radius = side_cells // CENTRE_SPACING_CELLS // 2
    totals_mm = F.avg_pool2d(tile_totals_mm, 2 * radius + 1, stride=1, padding=radius)[:, 0].numpy()
    remaining_hours = np.arange(len(totals_mm), 0, -1)
    length_weights = np.minimum(remaining_hours / 18, 1) * (remaining_hours >= MIN_WINDOW_HOURS)
    return np.sqrt(totals_mm) * length_weights[:, None, None]
