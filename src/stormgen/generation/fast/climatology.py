"""A record's climatology: models of the hourly curves for several grid sizes, and of storm motion."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import chndtr, ndtri

from stormgen.generation.fast.autocorrelation import LAGS_H, MAX_FITTED_LAG_H, fit_kernel_mixture
from stormgen.generation.fast.scale_model import MEAN_SCORES, ScaleModel
from stormgen.generation.solar_time import compute_diurnal_harmonics

# A short record understates the persistence of weather regimes, so this fraction of the variance of
# intensity and roughness decays slowly. The fraction was chosen by cross-validation.
REGIME_VARIANCE_FRACTION = 0.3
REGIME_TIMESCALE_H = 96
_MOTION_FIELDS = ("mean_velocity", "velocity_std", "velocity_autocorrelation", "speed_correlation")


@dataclass(frozen=True)
class Climatology:
    """`scales` are ordered from small to large grids. Velocities are (y, x), in cells per hour.

    `speed_correlation` is the correlation of each shape statistic's series with the speed. Slow rain is
    rougher, because hourly accumulation blurs it less.
    """

    scales: tuple[ScaleModel, ...]
    mean_velocity: np.ndarray
    velocity_std: float
    velocity_autocorrelation: np.ndarray
    speed_correlation: np.ndarray = field(default_factory=lambda: np.zeros(3))

    def compute_speed_score(self, velocity: np.ndarray) -> np.ndarray:
        """Return the normal score of the speed of `velocity` (..., 2), by a noncentral chi-squared model."""
        chi_squared = np.square(velocity / self.velocity_std).sum(-1)
        noncentrality = np.square(self.mean_velocity / self.velocity_std).sum(-1)
        return ndtri(chndtr(chi_squared, 2, noncentrality).clip(1e-3, 1 - 1e-3))

    def decompose_covariance(self, scale: ScaleModel, has_solar_time: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each series' coefficient on the speed score (4), and residual autocovariance (4, LAGS_H).

        With `has_solar_time`, the diurnal cycle is deterministic and is excluded from the residual.
        """
        # On a small grid the shape statistics depend mostly on individual showers, and less on speed.
        coefficients = np.r_[0, self.speed_correlation] * min(scale.side_cells / 64, 1) ** 0.25
        explained = np.outer(coefficients**2, self.velocity_autocorrelation)
        if has_solar_time:
            diurnal_variance = np.square(scale.diurnal_amplitudes).sum(1) / 2
            diurnal_correlation = compute_diurnal_harmonics(LAGS_H)[0]
            explained += np.outer(diurnal_variance, diurnal_correlation)

        residual = scale.autocorrelation.copy()
        for index in np.flatnonzero(explained[:, 0]):
            difference = (residual[index] - explained[index])[1 : MAX_FITTED_LAG_H + 1]
            residual[index] = fit_kernel_mixture(difference / (1 - explained[index, 0]))
        regime_fraction = np.array([0, REGIME_VARIANCE_FRACTION, REGIME_VARIANCE_FRACTION, 0])[:, None]
        residual = (1 - regime_fraction) * residual + regime_fraction * np.exp(-LAGS_H / REGIME_TIMESCALE_H)
        return coefficients, (1 - explained[:, :1]) * residual

    def interpolate_scale(self, side_cells: float) -> ScaleModel:
        """Return the model for a grid of `side_cells`; outside the fitted sizes, that of the nearest size."""
        log_sides = np.log([scale.side_cells for scale in self.scales])
        position = np.interp(np.log(side_cells), log_sides, range(len(self.scales)))
        lower = self.scales[int(position)]
        upper = self.scales[min(int(position) + 1, len(self.scales) - 1)]
        return replace(lower.blend_with(upper, position % 1), side_cells=side_cells)

    def blend_with(self, target: Self, weight: float) -> Self:
        """Return this climatology adapted to `target`, that of a user's record, which has `weight`."""
        scales = [
            self.interpolate_scale(scale.side_cells).blend_with(scale, weight) for scale in target.scales
        ]
        # Grids larger than the target's retain this climatology's shapes, scaled to the blended mean depth.
        largest = scales[-1]
        density = np.exp(-(MEAN_SCORES**2) / 2)
        blended_depth = density @ largest.sqrt_mean_quantiles**2
        original_depth = density @ self.interpolate_scale(largest.side_cells).sqrt_mean_quantiles ** 2
        gain = (blended_depth / original_depth) ** 0.5
        scales += [
            replace(scale, sqrt_mean_quantiles=scale.sqrt_mean_quantiles * gain)
            for scale in self.scales
            if scale.side_cells > 1.2 * largest.side_cells
        ]
        motion = {
            name: (1 - weight) * getattr(self, name) + weight * getattr(target, name)
            for name in _MOTION_FIELDS
        }
        return type(self)(tuple(scales), **motion)

    def to_json(self) -> dict[str, Any]:
        motion = {name: getattr(self, name) for name in _MOTION_FIELDS}
        return _encode_arrays(motion) | {"scales": [_encode_arrays(vars(scale)) for scale in self.scales]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        scales = tuple(ScaleModel(**_decode_arrays(scale)) for scale in stored["scales"])
        return cls(scales, **_decode_arrays({name: stored[name] for name in _MOTION_FIELDS}))


def _encode_arrays(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: np.round(array, 7).tolist() for name, array in arrays.items()}


def _decode_arrays(lists: dict[str, Any]) -> dict[str, Any]:
    # Indexing with () converts a zero-dimensional array to a scalar, and leaves other arrays unchanged.
    return {name: np.array(values, float)[()] for name, values in lists.items()}
