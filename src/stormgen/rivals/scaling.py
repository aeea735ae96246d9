"""Scale a baseline's storm to the depth that it is conditioned on."""

from collections.abc import Mapping

import numpy as np

from stormgen.catalog.cases import StormSample
from stormgen.storms.descriptors import compute_hourly_curves

MAX_SCALE_FACTOR = 4.0


def scale_to_depth(
    rain: np.ndarray, conditioning: Mapping[str, float], max_factor: float = MAX_SCALE_FACTOR
) -> StormSample:
    """Scale `rain` (hours, y, x; mm) to the `depth_mm` in `conditioning`, if there is one.

    The metadata has `scale_factor` and `scale_capped`. The factor is capped at `max_factor`, because a weak
    storm that is scaled up further has unrealistic intensities.
    """
    factor = 1.0
    is_capped = False
    target_depth_mm = conditioning.get("depth_mm")
    if target_depth_mm is not None:
        depth_mm = float(np.nansum(compute_hourly_curves(rain)[:, 0]))
        is_capped = target_depth_mm > max_factor * depth_mm
        if depth_mm:
            factor = min(target_depth_mm / depth_mm, max_factor)
    return rain * np.float32(factor), {"scale_factor": factor, "scale_capped": is_capped}
