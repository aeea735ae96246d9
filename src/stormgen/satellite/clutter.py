"""Remove radar artefacts from a downscaler's training targets.

Depths are (batch, 1, y, x) in mm. Missing cells remain missing.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from stormgen.satellite.field_operations import compute_local_mean

QUANTIZATION_STEP_MM = 0.1  # The resolution at which radar depths are stored.


def remove_clutter(depths_mm: Tensor) -> Tensor:
    """Fill single-cell dropouts and clip single-cell spikes.

    This suits cells of about 1 km, where no shower is one cell wide. A network cannot predict where such
    artefacts occur, so it would reproduce their variance as speckle over all rain.
    """
    padded = F.pad(depths_mm.nan_to_num(), (1, 1, 1, 1), mode="replicate")
    sorted_neighbourhoods = F.unfold(padded, 3).sort(1).values
    median_mm = sorted_neighbourhoods[:, 4].view_as(depths_mm)
    second_largest_mm = sorted_neighbourhoods[:, 7].view_as(depths_mm)
    lower_limit_mm = 0.75 * median_mm - QUANTIZATION_STEP_MM / 2
    upper_limit_mm = 1.3 * second_largest_mm + QUANTIZATION_STEP_MM
    return torch.clamp(depths_mm, lower_limit_mm, upper_limit_mm)


def dequantize_depths(depths_mm: Tensor) -> Tensor:
    """Return a smoother field that rounds to the same stored depths."""
    half_step_mm = QUANTIZATION_STEP_MM / 2
    return torch.clamp(compute_local_mean(depths_mm, 1.0), depths_mm - half_step_mm, depths_mm + half_step_mm)
