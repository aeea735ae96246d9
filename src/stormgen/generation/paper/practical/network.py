"""The transformer layers of Methods S4, with the inputs and outputs that let them converge quickly."""

import torch
from torch import Tensor, nn

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.paper.network import PATCH_CELLS, TransformerLayer

LEAD_TIME_SCALE_COUNT = 4  # Lead time is encoded by decays over 1, 3, 9 and 27 hours.
DECODER_FOLD_CELLS = 2
DECODER_FEATURE_COUNT = 16
OUTPUT_COUNT = 2


class NeighborConvolution(nn.Module):
    """A residual convolution over the 3×3×3 nearest tokens (batch, time, y, x, width).

    Rain moves about one patch an hour, and neither attention window holds such a diagonal neighbor.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width // 2))
        self.convolution = nn.Conv3d(width // 2, width // 2, 3, padding=1)
        self.output_projection = nn.Sequential(nn.GELU(), nn.Linear(width // 2, width))

    def forward(self, tokens: Tensor) -> Tensor:
        mixed = self.convolution(self.input_projection(tokens).movedim(4, 1))
        return tokens + self.output_projection(mixed.movedim(1, 4))


class PracticalTransformer(nn.Module):
    """Maps the frames of the history and the continuation to OUTPUT_COUNT fields. They are zero at first."""

    def __init__(
        self,
        channel_count: int,
        patch_feature_count: int,
        condition_size: int,
        width: int,
        layer_count: int,
        head_count: int,
    ) -> None:
        super().__init__()
        input_size = channel_count * PATCH_CELLS**2
        self.patch_embedding = nn.Linear(input_size, width)
        self.feature_embedding = nn.Linear(patch_feature_count + LEAD_TIME_SCALE_COUNT + 1, width)
        self.condition_projection = nn.Sequential(
            nn.Linear(condition_size, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        )
        self.gains = nn.Linear(width, 2 * width)
        self.convolutions = nn.ModuleList(NeighborConvolution(width) for _ in range(0, layer_count, 2))
        self.layers = nn.ModuleList(
            TransformerLayer(width, head_count, is_shifted=index % 2 == 1, has_position_bias=True)
            for index in range(layer_count)
        )
        self.output_norm = nn.LayerNorm(width)
        self.patch_projection = nn.Linear(
            width, DECODER_FEATURE_COUNT * (PATCH_CELLS // DECODER_FOLD_CELLS) ** 2
        )
        decoder_width = 3 * width // 8
        decoder_input_count = DECODER_FEATURE_COUNT + channel_count * DECODER_FOLD_CELLS**2
        last_convolution = nn.Conv2d(decoder_width, OUTPUT_COUNT * DECODER_FOLD_CELLS**2, 3, padding=1)
        self.decoder = nn.Sequential(
            nn.Conv2d(decoder_input_count, decoder_width, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(decoder_width, decoder_width, 3, padding=1),
            nn.GELU(),
            last_convolution,
        )
        for module in (self.gains, self.patch_projection, last_convolution):
            for parameter in module.parameters():
                nn.init.zeros_(parameter)

    def forward(self, frames: Tensor, patch_features: Tensor, condition_vector: Tensor) -> Tensor:
        """Return (batch, hours, y, x, OUTPUT_COUNT) in float32.

        `frames` is (batch, history + hours, y, x, channel) on whole patches, `patch_features` is (batch,
        history + hours, patch y, patch x, feature), and `condition_vector` is (batch, condition_size).
        """
        condition = self.condition_projection(condition_vector)
        input_gain, output_gain = (1 + self.gains(condition))[:, None, None, None].chunk(2, -1)
        lead_features = _encode_lead_times(frames.shape[1], frames.device)[:, None, None]
        features = torch.cat([patch_features, lead_features.expand(*patch_features.shape[:-1], -1)], -1)
        frames = frames.to(condition.dtype)
        tokens = input_gain * self.patch_embedding(fold_cells(frames, PATCH_CELLS))
        tokens = tokens + self.feature_embedding(features)
        for index, layer in enumerate(self.layers):
            if index % 2 == 0:
                tokens = self.convolutions[index // 2](tokens)
            tokens = layer(tokens, condition)

        patches = self.patch_projection(output_gain * self.output_norm(tokens[:, HISTORY_HOURS:]))
        cell_features = unfold_cells(patches, PATCH_CELLS // DECODER_FOLD_CELLS)
        inputs = torch.cat([cell_features, fold_cells(frames[:, HISTORY_HOURS:], DECODER_FOLD_CELLS)], -1)
        decoded = (
            self.decoder(inputs.flatten(0, 1).movedim(3, 1)).movedim(1, 3).unflatten(0, inputs.shape[:2])
        )
        return unfold_cells(decoded + cell_features[..., : decoded.shape[-1]], DECODER_FOLD_CELLS).float()


def fold_cells(fields: Tensor, side: int) -> Tensor:
    """Move each square of `side` cells of `fields` (batch, time, y, x, channel) into the channels."""
    return fields.unflatten(3, (-1, side)).unflatten(2, (-1, side)).transpose(3, 4).flatten(4)


def unfold_cells(fields: Tensor, side: int) -> Tensor:
    """Invert `fold_cells`."""
    return fields.unflatten(4, (side, side, -1)).transpose(3, 4).flatten(4, 5).flatten(2, 3)


def _encode_lead_times(frame_count: int, device: torch.device) -> Tensor:
    """Return (frame, feature). The features level off, so every duration resembles those of training."""
    leads_h = torch.arange(frame_count, device=device)[:, None] - HISTORY_HOURS
    decays = torch.exp(-leads_h.abs() / 3.0 ** torch.arange(LEAD_TIME_SCALE_COUNT, device=device))
    return torch.cat([decays, (leads_h < 0).float()], 1)
