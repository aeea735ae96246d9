"""A small U-Net that maps the recurrent state and noise to the next hour's pattern in one pass."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.generation.fast.advection_features import TREND_FEATURE_COUNT, compute_outflow_proximity
from stormgen.generation.fast.cell_indexing import gather_cells, reflect_indices
from stormgen.generation.fast.conditioning import CONTEXT_FEATURE_COUNT, CURVE_FEATURE_COUNT, Conditioning
from stormgen.generation.fast.motion_blur import MotionBlur
from stormgen.generation.fast.recurrent_state import LATEST, MAP_COUNT, STATE_FEATURE_COUNT, RecurrentState
from stormgen.learning.device import copy_to_device
from stormgen.learning.residual_block import ResidualBlock
from stormgen.learning.thread_pool import use_thread_count

SPATIAL_NOISE_CHANNELS = 8
GLOBAL_NOISE_SIZE = 6
CONDITIONING_SIZE = CURVE_FEATURE_COUNT + STATE_FEATURE_COUNT + CONTEXT_FEATURE_COUNT
# The state's maps, the validity mask, two motion-blurred noise fields and two edge maps.
INPUT_CHANNELS = MAP_COUNT + 5
OUTPUT_CHANNELS = 4
MIN_THREADED_VALUES = 24_000
MIN_PADDING_CELLS = 4  # Without reflected padding, heavy cores accumulate on the edge of the grid.


class PatternNetwork(nn.Module):
    """Each 2×2 block of cells becomes channels, and each later one of `widths` halves the grid again.

    Noise is injected at every scale, since it is the only source of new rain. The pattern is the advected
    last hour, plus a direct increment, a motion-blurred increment, and motion-blurred noise with a
    predicted local amplitude. `hidden_widths` are the inner channel counts of the residual `blocks`, by
    default those of their levels.
    """

    def __init__(self, widths: Sequence[int], hidden_widths: Sequence[int] | None = None) -> None:
        super().__init__()
        fine_width, *coarse_widths = widths
        self.size_multiple = 2 ** len(widths)
        block_widths = (*coarse_widths, *coarse_widths[::-1], fine_width)
        self.hidden_widths = list(hidden_widths or block_widths)
        self.modulation_sizes = [2 * width for width in self.hidden_widths]
        self.modulation = nn.Sequential(
            nn.Linear(CONDITIONING_SIZE + GLOBAL_NOISE_SIZE + TREND_FEATURE_COUNT, 96),
            nn.SiLU(),
            nn.Linear(96, 96),
            nn.SiLU(),
            nn.Linear(96, sum(self.modulation_sizes)),
        )
        self.stem = nn.Conv2d(4 * INPUT_CHANNELS, fine_width, 3, padding=1)
        self.downsample = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 2, stride=2) for in_width, out_width in pairwise(widths)
        )
        self.noise_projections = nn.ModuleList(
            nn.Conv2d(SPATIAL_NOISE_CHANNELS, width, 1, bias=False) for width in coarse_widths
        )
        *blocks, output_block = map(ResidualBlock, block_widths, self.hidden_widths, strict=True)
        self.down = nn.ModuleList(blocks[: len(coarse_widths)])
        self.up = nn.ModuleList(blocks[len(coarse_widths) :])
        self.upsample = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 1) for in_width, out_width in pairwise(widths[::-1])
        )
        self.output_block = output_block
        self.head = nn.Conv2d(fine_width, 4 * OUTPUT_CHANNELS, 3, padding=1)

    @property
    def device(self) -> torch.device:
        return self.stem.weight.device

    @property
    def blocks(self) -> list[nn.Module]:
        """The residual blocks, in the order in which they run."""
        return [*self.down, *self.up, self.output_block]

    def compute_padded_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        """Return the height and width that a grid of `shape` (y, x) is padded to."""
        height, width = (
            math.ceil((size + 2 * MIN_PADDING_CELLS) / self.size_multiple) * self.size_multiple
            for size in shape
        )
        return height, width

    def forward(
        self,
        state: RecurrentState,
        hour: Conditioning,
        rngs: Mapping[int, np.random.Generator],
        is_valid: Tensor | None = None,
        thread_count: int = 1,
    ) -> Tensor:
        """Return the next hour's float32 patterns (batch, y, x), for a grid of any size.

        Case `index` draws its noise from `rngs[index]`. Without that key its pattern is arbitrary, and a CPU
        skips its pass through the U-Net. `is_valid` (batch, y, x) defaults to all cells. A `thread_count`
        above 1 applies to the U-Net's large layers alone.
        """
        shape = state.maps.shape[2:]
        padded_shape = self.compute_padded_shape(shape)
        offsets, (white_spectrum, global_noise, *spatial_noise) = self._draw_noise(state, padded_shape, rngs)
        # A random offset in each hour keeps the network's stride pattern out of storm totals.
        top, left = (np.subtract(padded_shape, shape) // 2 + offsets).T[:, :, None]
        motion_blur = MotionBlur(hour.velocity, padded_shape, state.maps.device)
        blurred_noise = motion_blur.filter_noise(white_spectrum)
        rows = np.arange(padded_shape[0]) - top
        columns = np.arange(padded_shape[1]) - left
        inputs = _build_inputs(state.maps, is_valid, blurred_noise, hour.velocity, rows, columns)
        scalars = [
            hour.curve_features,
            state.compute_features(hour.curves),
            hour.context_features,
            0.3 * global_noise,
            hour.trend_features,
        ]

        modulations = self.modulation(torch.cat(scalars, 1).to(self.stem.weight.dtype))
        # A GPU gains less from a smaller batch than it loses by planning kernels for each new shape.
        if inputs.is_cpu and len(rngs) < len(inputs):
            case_indices = torch.tensor(list(rngs))
            selected = [
                tensor.index_select(0, case_indices) for tensor in (inputs, modulations, *spatial_noise)
            ]
            outputs = inputs.new_zeros(len(inputs), OUTPUT_CHANNELS, *padded_shape)
            outputs.index_copy_(0, case_indices, self._run_unet(thread_count, *selected))
        else:
            outputs = self._run_unet(thread_count, inputs, modulations, *spatial_noise)
        direct_increment, increment_to_blur, noise_amplitude = outputs.split([1, 1, 2], 1)
        increment = ((noise_amplitude + 0.3) * blurred_noise).sum(1, keepdim=True)
        increment = increment.add(direct_increment, alpha=3)
        increment = increment.add(motion_blur.blur_pattern(increment_to_blur), alpha=6)
        interior = gather_cells(increment, top + np.arange(shape[0]), left + np.arange(shape[1]))
        return interior[:, 0].add(state.maps[:, LATEST], alpha=3)

    def _run_unet(
        self, thread_count: int, inputs: Tensor, modulations: Tensor, *spatial_noise: Tensor
    ) -> Tensor:
        run_layer = partial(_run_layer, thread_count)
        dtype = self.stem.weight.dtype
        block_modulations = iter(modulations[:, :, None, None].split(self.modulation_sizes, 1))
        # This is `pixel_unshuffle` to the channels-last layout, in one copy.
        blocks = inputs.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        features = run_layer(self.stem, blocks.to(dtype).permute(0, 3, 1, 2))
        skips = []
        for downsample, projection, block, noise in zip(
            self.downsample, self.noise_projections, self.down, spatial_noise, strict=True
        ):
            skips.append(features)
            features = downsample(F.silu(features))
            features += projection((0.5 * noise).to(dtype).permute(0, 3, 1, 2))
            features = run_layer(block, features, next(block_modulations))
        for block, upsample in zip(self.up, self.upsample, strict=True):
            features = upsample(run_layer(block, features, next(block_modulations)))
            features = F.interpolate(features, scale_factor=2.0, mode="bilinear").add_(skips.pop())
        features = run_layer(self.output_block, features, next(block_modulations))
        return F.pixel_shuffle(run_layer(self.head, features).contiguous(), 2).float()

    def _draw_noise(
        self, state: RecurrentState, padded_shape: tuple[int, int], rngs: Mapping[int, np.random.Generator]
    ) -> tuple[np.ndarray, list[Tensor]]:
        """Return each case's offset (y, x), and its white spectrum, global noise and noise at each scale."""
        height, width = padded_shape
        shapes = [(1, height, width // 2 + 1, 2), (GLOBAL_NOISE_SIZE,)]
        for level in range(2, len(self.down) + 2):
            shapes.append((height >> level, width >> level, SPATIAL_NOISE_CHANNELS))
        batch_size = len(state.maps)
        offsets = np.zeros((batch_size, 2), int)
        arrays = [np.zeros((batch_size, *shape), np.float32) for shape in shapes]
        for index, rng in rngs.items():
            offsets[index] = rng.integers(-2, 2, 2)
            for array in arrays:
                rng.standard_normal(dtype=np.float32, out=array[index])
        return offsets, [copy_to_device(array, state.maps) for array in arrays]


def _run_layer(thread_count: int, layer: nn.Module, features: Tensor, *arguments: Tensor) -> Tensor:
    """Apply a `layer` of 3×3 convolutions, on `thread_count` threads if `features` is large.

    A small convolution runs as a matrix product, whose rounding would depend on the thread count.
    """
    channel_count = layer.conv2.in_channels if isinstance(layer, ResidualBlock) else features.shape[1]
    if thread_count == 1 or channel_count * features[:, 0].numel() < MIN_THREADED_VALUES:
        return layer(features, *arguments)
    with use_thread_count(thread_count):
        return layer(features, *arguments)


def _build_inputs(
    maps: Tensor,
    is_valid: Tensor | None,
    blurred_noise: Tensor,
    velocity: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> Tensor:
    """Return the input maps (batch, INPUT_CHANNELS, height, width) on the padded grid.

    `rows` (batch, height) and `columns` (batch, width) are the padded cells' indices in `maps`.
    """
    reflected = []
    profiles = []
    for indices, size, speed in zip((rows, columns), maps.shape[2:], velocity.T[:, :, None], strict=True):
        inside = reflect_indices(indices, size)
        outflow, inflow = (compute_outflow_proximity(i, size, speed) for i in (inside, size - 1 - inside))
        reflected.append(inside)
        profiles.append(copy_to_device(np.stack([inside == indices, outflow, inflow], 1), maps))
    row_profiles = profiles[0][:, :, :, None]
    column_profiles = profiles[1][:, :, None]
    is_interior = row_profiles[:, :1] * column_profiles[:, :1]
    edge_maps = torch.maximum(row_profiles[:, 1:], column_profiles[:, 1:]).mul_(is_interior)
    mask = is_interior if is_valid is None else is_interior * gather_cells(is_valid[:, None], *reflected)
    return torch.cat([gather_cells(maps, *reflected).mul_(2), mask, 0.3 * blurred_noise, edge_maps], 1)
