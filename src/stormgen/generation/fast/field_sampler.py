"""Generation of the fields of a batch of members, hour by hour, on the network's device."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.constraints import get_max_drizzle_fraction
from stormgen.generation.fast.conditioning import Conditioning
from stormgen.generation.fast.edge_bias import compute_edge_compensation
from stormgen.generation.fast.hourly_statistics import MEAN
from stormgen.generation.fast.network import PatternNetwork
from stormgen.generation.fast.overlap import OVERLAP, AntecedentRain
from stormgen.generation.fast.recurrent_state import RecurrentState
from stormgen.generation.fast.series_sampler import SeriesSampler
from stormgen.generation.intensity_mapping import map_patterns_to_depth_mm
from stormgen.generation.preset import BatchSampler, GenerationRequest
from stormgen.learning.device import select_precision

# The cells, padding included, and the members in the largest batch.
CPU_BATCH_LIMITS = (4 * 144**2, 8)
GPU_BATCH_LIMITS = (32 * 144**2, 128)
MIN_GPU_BATCH_SIZE = 8
MIN_CELLS_PER_THREAD = 64**2
MAX_THREAD_COUNT = 4


class FieldSampler(BatchSampler):
    """Draws curves and motion from `series_sampler`, and then the fields that `network` generates for them.

    The CPU draws the random numbers, so every device draws the same members up to rounding. Fields and
    state stay on the device until the last hour.
    """

    def __init__(
        self,
        network: PatternNetwork,
        series_sampler: SeriesSampler,
        request: GenerationRequest,
        log_resolution_ratio: float,
    ) -> None:
        self.device = network.device
        dtype = select_precision(self.device)
        self.network = network if dtype == torch.float32 else copy.deepcopy(network).to(dtype)
        self.series_sampler = series_sampler
        self.request = request
        self.log_resolution_ratio = log_resolution_ratio
        self.history = torch.from_numpy(request.history.astype(np.float32)).to(self.device)
        self.edge_compensation = compute_edge_compensation(request.history.shape[1:]).to(self.device)
        max_cell_count, max_batch_size = CPU_BATCH_LIMITS if self.device.type == "cpu" else GPU_BATCH_LIMITS
        height, width = network.compute_padded_shape(request.history.shape[1:])
        self.max_batch_size = _round_down_to_power_of_two(
            min(max_cell_count // (height * width), max_batch_size)
        )

    def locate_batch(self, member_index: int) -> range:
        """Batches grow with the index, so that a small ensemble computes few members in excess."""
        if self.device.type == "cpu":
            preferred_size = member_index // 2
        else:
            preferred_size = max(member_index, MIN_GPU_BATCH_SIZE)
        batch_size = min(_round_down_to_power_of_two(preferred_size), self.max_batch_size)
        start_index = member_index - member_index % batch_size
        return range(start_index, start_index + batch_size)

    def sample_batch(self, rngs: Sequence[np.random.Generator], thread_count: int = 1) -> list[np.ndarray]:
        series = [self.series_sampler.draw_series(rng) for rng in rngs]
        curves, velocities = map(np.stack, zip(*series, strict=True))
        # A power of two divides the U-Net's tensors into whole vectors, so that rounding is unchanged.
        useful_count = min(thread_count, MAX_THREAD_COUNT, self.request.cell_count // MIN_CELLS_PER_THREAD)
        rain = self._generate_fields(curves, velocities, rngs, _round_down_to_power_of_two(useful_count))
        return list(rain.cpu().numpy())

    @torch.inference_mode()
    def _generate_fields(
        self,
        curves: np.ndarray,
        velocities: np.ndarray,
        rngs: Sequence[np.random.Generator],
        thread_count: int,
    ) -> Tensor:
        """Return rain (batch, hours, y, x) in mm for the `curves` and `velocities` of `SeriesSampler`."""
        history = self.history.expand(len(curves), -1, -1, -1)
        state = RecurrentState.from_history(history, velocities)
        antecedent_rain = AntecedentRain(history) if curves.shape[2] > OVERLAP else None
        conditioning = Conditioning.from_curves(
            curves,
            velocities[:, HISTORY_HOURS:],
            self.request.cell_count,
            self.log_resolution_ratio,
            self.device,
        )
        max_drizzle_fraction = get_max_drizzle_fraction(self.request.controls)
        rain = history.new_zeros(len(curves), self.request.hours, *history.shape[2:])

        for hour_index, fields in enumerate(rain.unbind(1)):
            hour = conditioning.select_hour(hour_index)
            state.advect_maps(hour.velocity)
            wet_rngs = {index: rng for index, rng in enumerate(rngs) if curves[index, hour_index, MEAN] > 0}
            if wet_rngs:
                patterns = self.network(state, hour, wet_rngs, thread_count=thread_count)
                patterns += self.edge_compensation
                decode = partial(
                    map_patterns_to_depth_mm, curves=hour.curves, max_drizzle_fraction=max_drizzle_fraction
                )
                if antecedent_rain is None:
                    fields.copy_(decode(patterns))
                else:
                    fields.copy_(antecedent_rain.match_overlap(patterns, decode, hour.curves[:, OVERLAP]))
            state.add_fields(fields)
            if antecedent_rain is not None:
                antecedent_rain.add_fields(fields)
        return rain


def _round_down_to_power_of_two(count: int) -> int:
    return 1 << max(int(count).bit_length() - 1, 0)
