"""The pattern network's inputs that follow from the curves and the motion, for all hours at once."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stormgen.generation.fast.advection_features import compute_trend_features
from stormgen.generation.fast.hourly_statistics import MEAN

CURVE_FEATURE_COUNT = 6
CONTEXT_FEATURE_COUNT = 7


class Conditioning(NamedTuple):
    """Arrays of shape (batch, hour, ...), or (batch, ...) after `select_hour`.

    `velocity` is in cells per hour. It stays on the CPU, where it determines indices.
    """

    curves: Tensor
    curve_features: Tensor
    context_features: Tensor
    trend_features: Tensor
    velocity: np.ndarray

    @classmethod
    def from_curves(
        cls,
        curves: np.ndarray,
        velocities: np.ndarray,
        cell_counts: np.ndarray | int,
        log_resolution_ratios: np.ndarray | float,
        device: torch.device,
    ) -> Self:
        """Return the conditioning on `curves` (batch, hour, curve), which are NaN in a missing hour.

        The numbers of valid cells and the resolution ratios are broadcast to (batch, hour).
        """
        filled_curves = curves.copy()
        filled_curves[..., :4] = np.nan_to_num(curves[..., :4])
        arrays = (
            filled_curves,
            _compute_curve_features(filled_curves),
            _compute_context_features(velocities, cell_counts, log_resolution_ratios),
            compute_trend_features(curves[..., MEAN]),
        )
        on_device = [torch.from_numpy(array.astype(np.float32)).to(device) for array in arrays]
        return cls._make([*on_device, velocities])

    def select_hour(self, hour_index: int) -> Self:
        arrays: tuple[Any, ...] = self
        return type(self)(*(array[:, hour_index] for array in arrays))


def _compute_curve_features(curves: np.ndarray) -> np.ndarray:
    mean_mm, wet_fraction, peak_mm, roughness = np.moveaxis(curves[..., :4], -1, 0)
    features = [
        np.log(mean_mm + 1e-3) / 2 + 1,
        2 * np.sqrt(wet_fraction) - 1,
        np.log(wet_fraction + 1e-3) / 2 + 1,
        np.log(peak_mm + 0.1) / 2 - 1,
        np.log(roughness + 1e-3) + 1.5,
        np.log((mean_mm + 1e-4) / (wet_fraction + 1e-3)),
    ]
    return np.stack(features, -1)


def _compute_context_features(
    velocities: np.ndarray, cell_counts: np.ndarray | int, log_resolution_ratios: np.ndarray | float
) -> np.ndarray:
    vy, vx = np.moveaxis(velocities / 10, -1, 0)
    speed = np.hypot(vy, vx)
    features = np.broadcast_arrays(
        vy,
        vx,
        speed - 1,
        # The next two encode the axis of the motion blur, regardless of its direction.
        (vx * vx - vy * vy) / (speed + 0.3),
        2 * vx * vy / (speed + 0.3),
        np.log2(np.clip(cell_counts, 24**2, 160**2) / 64**2) / 2,
        3 * log_resolution_ratios,
    )
    return np.stack(features, -1)
