"""The fair CRPS of sampled block depths, over the features of a storm that decide a flood.

A few denoising steps are biased: they blur, and they trust the noise more than the history. This score
corrects the sampler as a whole. The CRPS of any fixed function of a storm is a proper score, so no term
rewards a bias.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.generation.cascade.blocks import CORE_BLOCKS
from stormgen.generation.cascade.structure_inputs import StructureInputs
from stormgen.learning.crps_loss import compute_crps

TOTAL_WEIGHT = 2.0
SUMMARY_WEIGHT = 4.0
HALF_WEIGHT_DEPTH_MM = 2.0
"""A storm of this grid-mean depth has half the weight of a deep one."""
ROOT_OFFSET = 0.02
"""Added to relative depths before their square root, whose gradient is infinite at zero."""


def compute_structure_score(depths_mm: Tensor, inputs: StructureInputs) -> Tensor:
    """Score `depths_mm` (3 × case, time, y, x): two members, then the observation; zero where invalid."""
    depth_mm = inputs.mean_mm.sum(1)
    hour_count = inputs.mean_mm.shape[1]
    fractions = depths_mm / (depth_mm.repeat(3)[:, None, None, None] + 0.05)
    totals = fractions.sum(1, keepdim=True)
    core_totals = F.avg_pool2d(totals, CORE_BLOCKS, 1, CORE_BLOCKS // 2)
    roots = (hour_count * fractions + ROOT_OFFSET).sqrt() - ROOT_OFFSET**0.5
    total_roots = (totals + ROOT_OFFSET).sqrt() - ROOT_OFFSET**0.5

    # `compute_crps` averages over all blocks, and invalid ones contribute nothing.
    coverage = inputs.is_valid.any(1).float().mean((1, 2))
    local_scores = TOTAL_WEIGHT * compute_crps(core_totals) + compute_crps(total_roots) + compute_crps(roots)

    hourly_cores = F.avg_pool2d(fractions, CORE_BLOCKS, 1, CORE_BLOCKS // 2)
    variation = (fractions.flatten(2).var(2) + 1e-6).sqrt().sum(1)
    magnitudes = [
        *(field.flatten(1).amax(1) for field in (totals, core_totals, fractions, hourly_cores)),
        *(field.square().flatten(1).mean(1).add(1e-6).sqrt() for field in (totals, core_totals)),
        variation,
        torch.tanh(5 * roots).flatten(1).mean(1),
    ]
    textures = [*_measure_gradients(roots), *_measure_gradients(total_roots)]
    for lag_h in (1, 3, 8):
        textures.append(_compute_rms(roots[:, lag_h:] - roots[:, :-lag_h]))
    summaries = (torch.stack([*magnitudes, *textures], 1) + 0.003).log()
    scores = local_scores + SUMMARY_WEIGHT * coverage * compute_crps(summaries)
    weights = depth_mm / (depth_mm + HALF_WEIGHT_DEPTH_MM)
    return (weights * scores).sum() / ((weights * coverage).sum() + 0.01)


def _measure_gradients(fields: Tensor) -> list[Tensor]:
    """Return the gradient of `fields` (n, time, y, x) across and along their bands, at two scales."""
    gradients = []
    for lag in (1, 3):
        along_y = fields[..., 2 * lag :, lag:-lag] - fields[..., : -2 * lag, lag:-lag]
        along_x = fields[..., lag:-lag, 2 * lag :] - fields[..., lag:-lag, : -2 * lag]
        yy, xx, xy = (
            product.flatten(1).mean(1) for product in (along_y.square(), along_x.square(), along_y * along_x)
        )
        # The eigenvalues of the structure tensor are its mean diagonal plus and minus this.
        radius = ((yy - xx).square() / 4 + xy.square() + 1e-12).sqrt()
        gradients += [((yy + xx) / 2 + sign * radius + 1e-5).sqrt() for sign in (1, -1)]
    return [*gradients, _compute_rms(fields.diff(dim=2).diff(dim=3))]


def _compute_rms(values: Tensor) -> Tensor:
    return (values.square().flatten(1).mean(1) + 1e-6).sqrt()
