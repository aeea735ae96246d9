"""The denoiser of a whole storm's coarse space-time structure: a U-Net with factorized convolutions."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.cascade.history_encoder import HistoryEncoder
from stormgen.generation.cascade.structure_inputs import (
    CONTEXT_HOURS,
    FEATURE_COUNT,
    FOLD_BLOCKS,
    StructureInputs,
)

EMBEDDING_WIDTH = 96


class SpaceTimeBlock(nn.Module):
    """A residual block: a convolution in space, the storm's mean activation, then a convolution in time.

    The mean over time, weighted by each hour's rain, lets all hours agree on where the rain accumulates.
    """

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(EMBEDDING_WIDTH, 2 * width)
        self.spatial = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.pooled = nn.Conv2d(width, width, 1, bias=False)
        self.temporal = nn.Conv2d(width, width, (3, 1), padding=(dilation, 0), dilation=(dilation, 1))
        self.temporal.weight.data.mul_(0.3)

    def forward(self, frames: Tensor, embedding: Tensor, hour_weights: Tensor, has_hour: Tensor) -> Tensor:
        """Update `frames` (batch, time, y, x, channel). The other arguments start with (batch, time)."""
        gain, shift = self.modulation(embedding)[:, :, None, None].chunk(2, -1)
        storm_mean = (hour_weights[:, None] @ frames.flatten(2)).view_as(frames[:, :1])
        hidden = convolve_frames(self.spatial, frames) + convolve_frames(self.pooled, storm_mean)
        # A zero activation in an absent hour equals the padding at the end of a shorter sequence.
        hidden = F.silu(torch.addcmul(shift * has_hour, hidden, (1 + gain) * has_hour))
        change = self.temporal(hidden.flatten(2, 3).permute(0, 3, 1, 2))
        return frames + change.permute(0, 2, 3, 1).reshape(frames.shape)


class StructureNetwork(nn.Module):
    """Each width after the first halves the grid. Time keeps its resolution, and is spanned by dilation.

    With no `history_widths`, the network has no `HistoryEncoder`.
    """

    def __init__(self, widths: Sequence[int], history_widths: Sequence[int]) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.side_multiple = FOLD_BLOCKS * 4
        folded_count = FOLD_BLOCKS**2
        self.feature_projection = nn.Linear(FEATURE_COUNT, EMBEDDING_WIDTH)
        self.noise_projection = nn.Linear(8, EMBEDDING_WIDTH)
        self.embedding = nn.Sequential(nn.SiLU(), nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH), nn.SiLU())
        self.history_stem = nn.Sequential(
            nn.Conv2d(folded_count * (HISTORY_HOURS + 2), fine, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(fine, fine, 3, padding=1),
        )
        self.history_encoder = HistoryEncoder(history_widths, widths) if history_widths else None
        self.stem = nn.Conv2d(2 * folded_count, fine, 3, padding=1)
        self.downsample = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.upsample = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths[::-1]))
        self.encoder = nn.ModuleList([_create_blocks(fine, [1]), _create_blocks(middle, [1, 2])])
        self.bottleneck = _create_blocks(coarse, [1, 2, 4, 8])
        self.grid_mean_projection = nn.Linear(coarse, coarse)
        self.decoder = nn.ModuleList([_create_blocks(middle, [3, 1]), _create_blocks(fine, [1, 1])])
        self.head = nn.Conv2d(fine, folded_count, 3, padding=1)
        self.head.weight.data.mul_(0.1)

    def condition(self, inputs: StructureInputs) -> Callable[[Tensor, Tensor], Tensor]:
        """Return `predict(latent, noise_level)` for these `inputs`, sharing the work that all steps have.

        `latent` and the result are (batch, time, y, x), with sides that are multiples of `side_multiple`.
        `noise_level` (batch,) is log(sigma) / 4.
        """
        context = inputs.history_latent[:, -CONTEXT_HOURS:]
        mask = torch.cat([~inputs.history_mm[:, -CONTEXT_HOURS:].isnan(), inputs.is_valid], 1).float()
        history_maps = F.pixel_unshuffle(inputs.history_maps, FOLD_BLOCKS)
        history_features = self.history_stem(history_maps).permute(0, 2, 3, 1)[:, None]
        dtype = history_features.dtype
        has_hour = mask.amax((2, 3)).to(dtype)[:, :, None, None, None]
        hour_weights = F.pad(inputs.compute_hour_weights(), (CONTEXT_HOURS, 0)).to(dtype)
        features = inputs.compute_features()
        projected_features = self.feature_projection(features)
        history_terms = self.history_encoder(inputs, features) if self.history_encoder else [0, 0, 0]
        history_terms[0] = history_terms[0] + history_features
        frequencies = torch.tensor([1.0, 2.0, 4.0, 8.0], device=mask.device)

        def predict(latent: Tensor, noise_level: Tensor) -> Tensor:
            phases = noise_level[:, None, None] * frequencies
            noise_features = self.noise_projection(torch.cat([phases.sin(), phases.cos()], 2))
            embedding = self.embedding(projected_features + noise_features)

            def apply_blocks(blocks: nn.Module, frames: Tensor) -> Tensor:
                for block in blocks.children():
                    frames = block(frames, embedding, hour_weights, has_hour)
                return frames

            sequence = torch.stack([torch.cat([context, latent], 1) * mask, mask], 2)
            folded = F.pixel_unshuffle(sequence, FOLD_BLOCKS).permute(0, 1, 3, 4, 2).contiguous()
            frames = convolve_frames(self.stem, folded) + history_terms[0]
            skips = []
            for blocks, downsample, term in zip(
                self.encoder, self.downsample, history_terms[1:], strict=True
            ):
                skips.append(apply_blocks(blocks, frames))
                frames = convolve_frames(downsample, skips[-1]) + term
            frames = frames + self.grid_mean_projection(F.silu(frames).mean((2, 3), keepdim=True).to(dtype))
            frames = apply_blocks(self.bottleneck, frames)
            for blocks, upsample in zip(self.decoder, self.upsample, strict=True):
                frames = convolve_frames(_double_resolution, convolve_frames(upsample, frames))
                frames = apply_blocks(blocks, frames + skips.pop())
            output = convolve_frames(self.head, frames[:, CONTEXT_HOURS:]).permute(0, 1, 4, 2, 3)
            return F.pixel_shuffle(output.contiguous(), FOLD_BLOCKS)[:, :, 0].float()

        return predict


def convolve_frames(layer: Callable[[Tensor], Tensor], frames: Tensor) -> Tensor:
    """Apply a two-dimensional `layer` to each of `frames` (batch, time, y, x, channel) without copying."""
    images = layer(frames.flatten(0, 1).permute(0, 3, 1, 2))
    return images.permute(0, 2, 3, 1).unflatten(0, frames.shape[:2])


def _double_resolution(images: Tensor) -> Tensor:
    return F.interpolate(images, scale_factor=2.0).to(images.dtype)


def _create_blocks(width: int, dilations: Sequence[int]) -> nn.ModuleList:
    return nn.ModuleList(SpaceTimeBlock(width, dilation) for dilation in dilations)
