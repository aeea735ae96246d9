"""Give a member's daily totals the local intensity of a target field, without changing the member's volume.

A member's hours are sampled one at a time, so nothing else limits how far their errors add up in a day.
"""

import numpy as np
import torch
from torch import Tensor

from stormgen.satellite.field_operations import blur_field

SIGMA_CELLS = 10.0
_MOMENT_ORDER = 4
_ITERATION_COUNT = 4
_EXPONENT_GAIN = 1.2
_MAX_EXPONENT = 0.9
_CONTRAST_OFFSET = 0.2  # As a fraction of the local intensity. Lighter totals are scaled almost uniformly.
_NEGLIGIBLE_DEPTH_MM = 1e-6


def match_daily_intensity(depths_mm: np.ndarray, target_totals_mm: np.ndarray) -> np.ndarray:
    """Scale each cell of a day (time, y, x), so that its total is as intense as `target_totals_mm` (y, x).

    Intensity is the root of a local fourth moment, which the wettest cells dominate. It is adjusted by
    changing the contrast of the totals, so the member keeps the location and timing of its rain.
    """
    is_valid = torch.from_numpy(np.isfinite(depths_mm).any(0))[None, None]
    totals_mm = torch.from_numpy(np.nansum(depths_mm, 0))[None, None]
    target_intensity_mm = _compute_intensity(torch.from_numpy(target_totals_mm).float()[None, None])
    coverage = blur_field(is_valid.float(), SIGMA_CELLS).clamp(min=_NEGLIGIBLE_DEPTH_MM)
    local_volume_mm = is_valid * blur_field(totals_mm / coverage, SIGMA_CELLS)

    def restore_volume(weights_mm: Tensor) -> Tensor:
        """One Richardson-Lucy step, which conserves the total and leaves `totals_mm` itself unchanged."""
        weights_mm = weights_mm / coverage
        ratios = local_volume_mm / blur_field(weights_mm, SIGMA_CELLS).clamp(min=_NEGLIGIBLE_DEPTH_MM**2)
        return weights_mm * blur_field(ratios, SIGMA_CELLS)

    contrast = totals_mm / _compute_intensity(totals_mm) + _CONTRAST_OFFSET
    exponents = torch.zeros_like(totals_mm)
    adjusted_mm = totals_mm
    for _ in range(_ITERATION_COUNT):
        exponents += _EXPONENT_GAIN * (target_intensity_mm / _compute_intensity(adjusted_mm)).log()
        exponents = exponents.clamp(-_MAX_EXPONENT, _MAX_EXPONENT)
        adjusted_mm = restore_volume(totals_mm * contrast**exponents)
    return depths_mm * (adjusted_mm / totals_mm.clamp(min=_NEGLIGIBLE_DEPTH_MM**2))[0].numpy()


def _compute_intensity(totals_mm: Tensor) -> Tensor:
    moment = blur_field((totals_mm + 1e-3) ** _MOMENT_ORDER, SIGMA_CELLS)
    return moment ** (1 / _MOMENT_ORDER)
