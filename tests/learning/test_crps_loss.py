"""The field loss is lowest for members from the observation's own distribution."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from stormgen.learning.crps_loss import compute_field_loss


def test_loss_prefers_the_true_distribution_to_blurred_dry_or_shuffled_rain():
    rng = np.random.default_rng(0)
    noise = gaussian_filter(rng.standard_normal((3, 40, 32, 32)), (0, 0, 1.5, 1.5))
    sqrt_rain = (noise / noise.std() - 0.5).clip(0).astype("f4")
    members = sqrt_rain[:2]
    observed = sqrt_rain[2]

    def compute_loss(candidates):
        fields = torch.from_numpy(np.concatenate([*candidates, observed]).astype("f4"))
        return compute_field_loss(fields, torch.zeros(120, 4, 32, 32)).mean()

    blurred = gaussian_filter(members, (0, 0, 1, 1))
    too_dry = members / 2
    shuffled = rng.permuted(members, axis=-1)
    for degraded in (blurred, too_dry, shuffled):
        assert compute_loss(members) < 0.8 * compute_loss(degraded)
