"""The `fast` network: a small U-Net with a bounded receptive field, so that overlapping tiles agree."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stormgen.learning.device import enable_mixed_precision
from stormgen.learning.residual_block import ResidualBlock
from stormgen.satellite.field_operations import refine_field


class ResidualUNet(nn.Module):
    """Predicts a residual as a smooth field plus texture noise layers with spatially varying amplitudes.

    The input has `feature_map_count` feature maps followed by `texture_layer_count` noise layers. The
    convolutions do not receive those layers, because they would turn rare noise peaks into speckle.
    Each entry of `widths` is the channel count of one level, and each level halves the resolution.
    """

    def __init__(
        self,
        feature_map_count: int,
        texture_layer_count: int,
        scalar_feature_count: int,
        widths: Sequence[int],
    ) -> None:
        super().__init__()
        self.texture_layer_count = texture_layer_count
        self.total_stride = 2 ** len(widths)
        self.modulation_sizes = [2 * width for width in (*widths, *widths[::-1])]
        self.modulation = nn.Sequential(
            nn.Linear(scalar_feature_count, 32), nn.SiLU(), nn.Linear(32, sum(self.modulation_sizes))
        )
        self.stem = nn.Conv2d(feature_map_count, widths[0], 4, stride=2, padding=1)
        self.downsample = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 2, stride=2) for in_width, out_width in pairwise(widths)
        )
        self.down = nn.ModuleList(ResidualBlock(width) for width in widths)
        self.up = nn.ModuleList(ResidualBlock(width) for width in widths[::-1])
        self.upsample = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 1) for in_width, out_width in pairwise(widths[::-1])
        )
        self.head = nn.Conv2d(widths[0], 2 + texture_layer_count, 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor, scalar_features: Tensor) -> Tensor:
        row_count, column_count = inputs.shape[2:]
        feature_maps = inputs[:, : -self.texture_layer_count]
        padding = (0, -column_count % self.total_stride, 0, -row_count % self.total_stride)
        if any(padding):
            feature_maps = F.pad(feature_maps, padding)
        with enable_mixed_precision(inputs.device):
            outputs = self._run_unet(feature_maps, scalar_features)
        smooth_outputs, amplitude_logits = (
            outputs.float().contiguous().split([2, self.texture_layer_count], 1)
        )

        # Interpolation avoids sub-pixel checkerboard artefacts, so the finest detail comes from the noise.
        # The tanh bounds the field, so that a rare sample cannot produce a spike.
        smooth_outputs = refine_field((smooth_outputs / 2).tanh(), 2)[..., :row_count, :column_count]
        smooth_field, skewness = smooth_outputs.split(1, 1)
        # Amplitudes are smooth and positive, because a change of sign would fragment the streaks.
        amplitudes = 1.5 * (F.avg_pool2d(amplitude_logits, 2) - 2.3).sigmoid()
        amplitudes = refine_field(amplitudes, 4)[..., :row_count, :column_count]
        texture = (amplitudes * inputs[:, -self.texture_layer_count :]).sum(1, keepdim=True)
        # The last term skews the texture, because cores are sharper than the troughs between them.
        return 6 * smooth_field + texture + skewness * ((1 + texture.square()).sqrt() - 1)

    def _run_unet(self, feature_maps: Tensor, scalar_features: Tensor) -> Tensor:
        """Return the outputs of the head, at half the resolution of `feature_maps`."""
        modulations = iter(self.modulation(scalar_features)[:, :, None, None].split(self.modulation_sizes, 1))
        hidden = self.stem(feature_maps)
        hidden = self.down[0](hidden, next(modulations))
        skips = []
        for downsample, block in zip(self.downsample, self.down[1:], strict=True):
            skips.append(hidden)
            hidden = block(downsample(F.silu(hidden)), next(modulations))
        for block, upsample in zip(self.up[:-1], self.upsample, strict=True):
            hidden = upsample(block(hidden, next(modulations)))
            hidden = F.interpolate(hidden, scale_factor=2.0, mode="bilinear") + skips.pop()
        return self.head(self.up[-1](hidden, next(modulations)))
