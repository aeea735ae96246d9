"""Quantile mapping of satellite depths to radar depths, for a bias that varies by intensity."""

from collections.abc import Sequence

import numpy as np

from stormgen.satellite.training_data import PairedBlock

type DepthMapping = Sequence[Sequence[float]]
"""Increasing satellite depths in mm, starting at 0, and the radar depths to which they map: (2, knot)."""

_KNOT_COUNT = 32
_DAY_STRIDE_HOURS = 12
# The last knot is exceeded by at least this many cell-hours, and this fraction of the wet ones.
_MIN_TAIL_COUNT = 50
_MIN_TAIL_FRACTION = 1e-4
# Every finite, non-negative float16, at the index of its bit pattern. A histogram of them replaces a sort.
_FLOAT16_VALUES = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)


def fit_depth_mapping(blocks: Sequence[PairedBlock]) -> DepthMapping:
    """Map each satellite depth to the radar depth that is exceeded as often, where both have data.

    The mapping is then scaled to give the radar's volume, some of which may fall where the satellite is dry.
    """
    counts = np.zeros((2, len(_FLOAT16_VALUES)))
    for block in blocks:
        for fields in zip(block.conditioning, block.radar, strict=True):
            depths_mm = np.abs(np.array(fields, np.float16))
            is_valid = np.isfinite(depths_mm).all(0)
            for record_counts, field in zip(counts, depths_mm, strict=True):
                record_counts += np.bincount(field[is_valid].view(np.uint16), minlength=len(record_counts))

    wet_count = max(counts[0, 1:].sum(), 1)
    tail_count = min(max(_MIN_TAIL_COUNT, _MIN_TAIL_FRACTION * wet_count), wet_count / 2)
    ranks = counts[0].sum() - np.geomspace(wet_count, tail_count, _KNOT_COUNT)
    satellite_mm, radar_mm = (_FLOAT16_VALUES[row.cumsum().searchsorted(ranks)] for row in counts)
    # A satellite depth that is tied at several ranks maps to the mean of their radar depths.
    knots_mm, knot_indices = np.unique(satellite_mm, return_inverse=True)
    targets_mm = np.bincount(knot_indices, radar_mm) / np.bincount(knot_indices)
    mapping = np.pad(np.array([knots_mm, targets_mm])[:, knots_mm > 0], ((0, 0), (1, 0)))

    radar_total_mm = counts[1] @ _FLOAT16_VALUES
    if not mapping[1].any():  # Too little rain for quantiles, so only the volume is matched.
        mapping = np.array([[0.0, 1.0], [0.0, 1.0]])
    mapping[1] *= radar_total_mm / (counts[0] @ map_depths(_FLOAT16_VALUES, mapping.tolist()))
    return mapping.tolist()


def fit_daily_mapping(blocks: Sequence[PairedBlock], hourly_mapping: DepthMapping) -> DepthMapping | None:
    """Map the 24-hour totals of the mapped satellite rain to the radar's, or return None if none is wet."""
    daily_blocks = []
    for block in blocks:
        totals_mm = [
            [
                block.radar[hours].sum(0, np.float32),
                map_depths(block.conditioning[hours], hourly_mapping).sum(0),
            ]
            for hours in (
                slice(start, start + 24) for start in range(0, len(block.radar) - 23, _DAY_STRIDE_HOURS)
            )
        ]
        if totals_mm:
            radar_mm, satellite_mm = np.swapaxes(totals_mm, 0, 1)
            daily_blocks.append(PairedBlock(radar_mm, satellite_mm, block.cell_km))
    if not any((block.conditioning * block.radar > 0).any() for block in daily_blocks):
        return None
    return fit_depth_mapping(daily_blocks)


def map_depths(depths_mm: np.ndarray, mapping: DepthMapping) -> np.ndarray:
    """Apply `mapping`, with a constant ratio above its last knot. Dry stays dry, and NaN stays NaN."""
    satellite_mm, radar_mm = mapping
    return np.interp(depths_mm, satellite_mm, radar_mm) * np.maximum(depths_mm / satellite_mm[-1], 1)
