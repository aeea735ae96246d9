"""Estimate rain motion over a domain of any size, as one velocity per region and hour."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from stormgen.storms.motion import motion

MOTION_MARGIN_HOURS = 4
"""The number of hours on each side that an estimate depends on."""

_ESTIMATION_CELL_KM = 10.0
_REGION_SIDE_KM = 300.0
_MEDIAN_WINDOW_HOURS = 5


def estimate_regional_motion(depths_mm: np.ndarray, cell_km: float) -> np.ndarray:
    """Return (time, 3, region row, region column) from `depths_mm` (time, y, x).

    The three values are the velocity in y and in x, in km/h, and 1 if the velocity is known. All three are
    zero where there is too little rain, or the domain is too small, for an estimate.
    """
    hour_count, *grid_shape = depths_mm.shape
    factor = max(min(round(_ESTIMATION_CELL_KM / cell_km), *grid_shape), 1)
    coarse_mm = F.avg_pool2d(torch.from_numpy(depths_mm.astype(np.float32)), factor).numpy()
    region_counts = [max(round(side * cell_km / _REGION_SIDE_KM), 1) for side in grid_shape]
    estimates = [
        motion(region) if (region > 0).any() else np.full((hour_count, 2), np.nan)
        for band in np.array_split(coarse_mm, region_counts[0], 1)
        for region in np.array_split(band, region_counts[1], 2)
    ]
    # Steering winds change slowly, so a jump in the estimate is a false match, which the median removes.
    rolling_windows = pd.DataFrame(np.hstack(estimates)).rolling(
        _MEDIAN_WINDOW_HOURS, min_periods=1, center=True
    )
    velocity_cells_h = rolling_windows.median().to_numpy().reshape(hour_count, *region_counts, 2)
    velocity_km_h = np.moveaxis(velocity_cells_h, 3, 1) * factor * cell_km
    is_known = np.isfinite(velocity_km_h[:, :1])
    return np.concatenate([np.nan_to_num(velocity_km_h), is_known], 1).astype(np.float32)
