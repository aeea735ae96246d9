"""The pattern network's state: maps of earlier rain, some advected with the storm and some stationary."""

import copy
import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stormgen.generation.fast.cell_indexing import gather_cells, reflect_indices
from stormgen.learning.device import copy_to_device
from stormgen.storms.descriptors import WET_THRESHOLD_MM

MAP_COUNT = 6
LATEST, PREVIOUS, AVERAGE, CONFIDENCE, STATIONARY_LATEST, STATIONARY_AVERAGE = range(MAP_COUNT)
AVERAGE_UPDATE_RATE = 0.3  # The weight of each new hour in the exponential moving averages.
STATE_FEATURE_COUNT = 6
# The margin keeps rounding from deciding whether a radar depth of exactly 0.1 mm is wet.
_COMPRESSED_WET_THRESHOLD = math.log1p(4 * WET_THRESHOLD_MM) / 3 + 1e-6


def compress_depth(depth_mm: Tensor) -> Tensor:
    """Map depth to a logarithmic scale from 0 to about 2, which resolves both drizzle and extreme rain."""
    return (4 * depth_mm).log1p_().div_(3)


class RecurrentState:
    """The earlier hours of a batch of storms, as `maps` (batch, MAP_COUNT, y, x) of compressed depth.

    LATEST (the last hour), PREVIOUS (the hour before it) and their moving AVERAGE are advected. So is
    CONFIDENCE, which lets the network distinguish unknown from dry: it is 1 where the last hour was valid,
    halves with each missing hour, and is 0 where air has entered from outside the grid. The STATIONARY maps
    are not advected, so that rain can persist over one location.
    """

    def __init__(self, batch_size: int, shape: tuple[int, ...], device: torch.device) -> None:
        self.maps = torch.zeros((batch_size, MAP_COUNT, *shape), device=device)
        self.residual_displacement = np.zeros((batch_size, 2))
        self.latest_mean_mm = torch.full((batch_size,), torch.nan, device=device)

    @classmethod
    def from_history(cls, history: Tensor, velocities: np.ndarray) -> Self:
        """Return the state after `history` (batch, time, y, x), moving at `velocities` (batch, time, 2)."""
        state = cls(len(history), history.shape[2:], history.device)
        for hour_index, fields in enumerate(history.unbind(1)):
            state.advect_maps(velocities[:, hour_index])
            state.add_fields(fields, may_have_gaps=True)
        return state

    def repeat_cases(self, count: int) -> Self:
        """Return an independent state that holds `count` copies of this batch, one after another."""
        state = copy.copy(self)
        state.maps = self.maps.repeat(count, 1, 1, 1)
        state.residual_displacement = np.tile(self.residual_displacement, (count, 1))
        state.latest_mean_mm = self.latest_mean_mm.repeat(count)
        return state

    def advect_maps(self, velocity: np.ndarray) -> None:
        """Advect by one hour. Shifts are whole cells, which avoids blurring; the remainder accumulates."""
        displacement = self.residual_displacement + velocity
        shifts = np.rint(displacement).astype(int)
        self.residual_displacement = displacement - shifts
        row_count, column_count = self.maps.shape[2:]
        source_rows = np.arange(row_count) - shifts[:, :1]
        source_columns = np.arange(column_count) - shifts[:, 1:]
        # Inflow reflects the edge of the grid. Zeros there would leave a straight line in the rain.
        rows = reflect_indices(source_rows, row_count)
        columns = reflect_indices(source_columns, column_count)
        self.maps[:, :STATIONARY_LATEST] = gather_cells(self.maps[:, :STATIONARY_LATEST], rows, columns)
        confidence = self.maps[:, CONFIDENCE]
        confidence.mul_(copy_to_device((source_rows == rows)[:, :, None], confidence))
        confidence.mul_(copy_to_device((source_columns == columns)[:, None], confidence))

    def add_fields(self, fields: Tensor, *, may_have_gaps: bool = False) -> None:
        """Update the maps with one hour of rain (batch, y, x) in mm. With `may_have_gaps`, NaN is missing."""
        latest, previous, average, confidence, stationary_latest, stationary_average = self.maps.unbind(1)
        has_past = confidence.sign()
        if may_have_gaps:
            is_valid = (fields == fields).float()
            fields = fields.nan_to_num()
            self.latest_mean_mm = fields.sum((1, 2)) / is_valid.sum((1, 2))
            compressed = compress_depth(fields)
            advected = latest.lerp(compressed, is_valid)
            stationary = stationary_latest.lerp(compressed, is_valid)
            confidence.div_(2).clamp_(min=is_valid)
        else:
            self.latest_mean_mm = fields.mean((1, 2))
            advected = stationary = compress_depth(fields)
            confidence.fill_(1)

        previous.copy_(advected.lerp(latest, has_past))
        average.copy_(advected.lerp(average, (1 - AVERAGE_UPDATE_RATE) * has_past))
        latest.copy_(advected)
        stationary_latest.copy_(stationary)
        stationary_average.lerp_(stationary, AVERAGE_UPDATE_RATE)

    def compute_features(self, curves: Tensor) -> Tensor:
        """Return scalars (batch, STATE_FEATURE_COUNT) that relate the state to the next hour's `curves`."""
        latest = self.maps[:, LATEST]
        wet_fraction = (latest - _COMPRESSED_WET_THRESHOLD).relu_().sign_().mean((1, 2))
        statistics = torch.stack([self.latest_mean_mm, wet_fraction], 1)
        mean_change, area_change = ((curves[:, :2] + 1e-3) / (statistics + 1e-3)).log_().tanh_().unbind(1)
        features = [
            mean_change.nan_to_num(),
            self.latest_mean_mm.isfinite(),
            (latest.mean((1, 2)) + 1e-3).log() / 2 + 1.5,
            2 * wet_fraction.sqrt() - 1,
            area_change,
            2 * self.maps[:, CONFIDENCE].mean((1, 2)) - 1,
        ]
        return torch.stack(features, 1)
