"""The space-time transformer of Methods S4, used for both the first guess and the denoiser."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.catalog.cases import HISTORY_HOURS

PATCH_CELLS = 8
# Attention windows, as hours, patches in y and patches in x.
SPATIAL_WINDOW = (1, 4, 4)
TEMPORAL_WINDOW = (32, 1, 1)
DECODER_WIDTH = 8
# The longest spatial period is the paper's tile size, so a larger grid has no unseen position encoding.
SPATIAL_PERIODS_PATCHES = (4, 8, 16)
TEMPORAL_PERIODS_H = (4, 8, 16, 32, 64, 128, 256)


def compute_fourier_features(values: Tensor, periods: tuple[float, ...]) -> Tensor:
    """Return the sines and cosines of `values` at each of `periods`, along a new last axis."""
    phases = 2 * math.pi * values[..., None] / values.new_tensor(periods)
    return torch.cat([phases.sin(), phases.cos()], -1)


class WindowAttention(nn.Module):
    """Attention within windows of tokens (batch, time, y, x, width), shifted by a half if `is_shifted`.

    With `has_position_bias`, each head adds a learned logit for each pair of positions in a window.
    """

    def __init__(
        self,
        width: int,
        head_count: int,
        window: tuple[int, int, int],
        is_shifted: bool,
        has_position_bias: bool = False,
    ) -> None:
        super().__init__()
        self.head_count = head_count
        self.window = window
        self.is_shifted = is_shifted
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.output_projection = nn.Linear(width, width)
        self.position_bias = (
            nn.Parameter(_create_distance_bias(window, head_count)) if has_position_bias else None
        )

    def forward(self, tokens: Tensor) -> Tensor:
        padding = [0, 0]
        window_counts = []
        window_sizes = []
        interior = []
        for length, max_size in zip(tokens.shape[1:4], self.window, strict=True):
            size = min(max_size, length)
            pad_before = size // 2 if self.is_shifted and length > size else 0
            pad_after = -(pad_before + length) % size
            padding[2:2] = pad_before, pad_after  # F.pad lists the last axis first.
            window_counts.append((pad_before + length + pad_after) // size)
            window_sizes.append(size)
            interior.append(slice(pad_before, pad_before + length))
        token_count = math.prod(window_sizes)

        def partition_windows(grid: Tensor, part_count: int, head_count: int) -> Tensor:
            """Reshape (batch, time, y, x, channel) to (part, batch, window, head, token, channel)."""
            split_shape = [size for pair in zip(window_counts, window_sizes, strict=True) for size in pair]
            padded = F.pad(grid, padding) if any(padding) else grid
            blocks = padded.reshape(len(grid), *split_shape, part_count, head_count, -1)
            blocks = blocks.permute(7, 0, 1, 3, 5, 8, 2, 4, 6, 9).contiguous()
            return blocks.view(part_count, len(grid), -1, head_count, token_count, blocks.shape[-1])

        # Fused attention kernels work on tiles of 64 or more tokens, and a window has 16 or 32.
        query, key, value = partition_windows(self.qkv(self.norm(tokens)), 3, self.head_count)
        logits = query @ key.mT * query.shape[-1] ** -0.5
        if self.position_bias is not None:
            in_window = [slice(size) for size in window_sizes]
            bias = self.position_bias.view(-1, *self.window, *self.window)[:, *in_window, *in_window]
            logits = logits + bias.reshape(-1, token_count, token_count).to(logits.dtype)
        if any(padding):
            is_token = partition_windows(torch.ones_like(tokens[:1, ..., :1], dtype=torch.bool), 1, 1)[0]
            logits = logits.masked_fill(~is_token.mT, -math.inf)
        attended = logits.softmax(-1, dtype=logits.dtype) @ value

        blocks = attended.view(len(tokens), *window_counts, self.head_count, *window_sizes, -1)
        merged = (
            blocks.permute(0, 1, 5, 2, 6, 3, 7, 4, 8).flatten(7).flatten(5, 6).flatten(3, 4).flatten(1, 2)
        )
        return tokens + self.output_projection(merged[:, *interior])


def _create_distance_bias(window: tuple[int, int, int], head_count: int) -> Tensor:
    """Return logits (head, token, token) that fall with distance, three times more slowly in each head."""
    positions = torch.cartesian_prod(*(torch.arange(float(size)) for size in window))
    slopes = 1.5 * 3.0 ** -torch.arange(head_count)
    return -slopes[:, None, None] * (positions[:, None] - positions).norm(dim=-1)


class TransformerLayer(nn.Module):
    """Additive conditioning, spatial attention, temporal attention and a feed-forward network."""

    def __init__(
        self, width: int, head_count: int, is_shifted: bool, has_position_bias: bool = False
    ) -> None:
        super().__init__()
        self.condition_projection = nn.Linear(width, width)
        self.spatial_attention = WindowAttention(
            width, head_count, SPATIAL_WINDOW, is_shifted, has_position_bias
        )
        self.temporal_attention = WindowAttention(
            width, head_count, TEMPORAL_WINDOW, is_shifted, has_position_bias
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor, condition: Tensor) -> Tensor:
        """Update `tokens` (batch, time, y, x, width), given `condition` (batch, width)."""
        tokens = tokens + self.condition_projection(condition)[:, None, None, None]
        tokens = self.temporal_attention(self.spatial_attention(tokens))
        return tokens + self.mlp(tokens)


class Transformer(nn.Module):
    """Maps frames (history + hours, channel, y, x) and a condition vector to a field (hours, y, x).

    The grid is zero-padded to whole patches, so zero must encode a missing value.
    """

    def __init__(
        self, channel_count: int, condition_size: int, width: int, layer_count: int, head_count: int
    ) -> None:
        super().__init__()
        self.patch_embedding = nn.Conv2d(channel_count, width, PATCH_CELLS, PATCH_CELLS)
        self.time_embedding = nn.Linear(2 * len(TEMPORAL_PERIODS_H) + 1, width)
        self.row_embedding = nn.Linear(2 * len(SPATIAL_PERIODS_PATCHES), width)
        self.column_embedding = nn.Linear(2 * len(SPATIAL_PERIODS_PATCHES), width)
        self.condition_projection = nn.Sequential(
            nn.Linear(condition_size, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        )
        # The paper does not say that windows shift. Fixed windows would pass no information across their
        # edges, nor from the history to any hour after the 26th.
        self.layers = nn.ModuleList(
            TransformerLayer(width, head_count, is_shifted=index % 2 == 1) for index in range(layer_count)
        )
        self.patch_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, PATCH_CELLS**2))
        self.decoder = nn.Sequential(
            nn.Conv2d(1 + channel_count, DECODER_WIDTH, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(DECODER_WIDTH, DECODER_WIDTH, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(DECODER_WIDTH, 1, 3, padding=1),
        )

    def forward(self, frames: Tensor, condition_vector: Tensor) -> Tensor:
        row_count, column_count = frames.shape[2:]
        frames = F.pad(frames, (0, -column_count % PATCH_CELLS, 0, -row_count % PATCH_CELLS))
        tokens = self.patch_embedding(frames).permute(0, 2, 3, 1)
        tokens = (tokens.contiguous() + self._embed_positions(tokens))[None]
        condition = self.condition_projection(condition_vector[None])
        for layer in self.layers:
            tokens = layer(tokens, condition)
        patches = self.patch_projection(tokens[0, HISTORY_HOURS:]).permute(0, 3, 1, 2)
        decoder_inputs = torch.cat([F.pixel_shuffle(patches, PATCH_CELLS), frames[HISTORY_HOURS:]], 1)
        field = self.decoder(decoder_inputs.contiguous(memory_format=torch.channels_last))
        return field[:, 0, :row_count, :column_count]

    def _embed_positions(self, tokens: Tensor) -> Tensor:
        hours, rows, columns = (
            torch.arange(length, dtype=tokens.dtype, device=tokens.device) for length in tokens.shape[:3]
        )
        is_history = (hours < HISTORY_HOURS)[:, None]
        time_features = torch.cat([compute_fourier_features(hours, TEMPORAL_PERIODS_H), is_history], 1)
        time_vectors = self.time_embedding(time_features)
        row_vectors = self.row_embedding(compute_fourier_features(rows, SPATIAL_PERIODS_PATCHES))
        column_vectors = self.column_embedding(compute_fourier_features(columns, SPATIAL_PERIODS_PATCHES))
        return time_vectors[:, None, None] + row_vectors[:, None] + column_vectors
