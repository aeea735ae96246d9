"""The distribution of hourly curves on grids of one size, as a Gaussian copula.

Each storm has four latent Gaussian series. The first is the normal score of the grid mean. The others are
for the shape statistics: the intensity of wet cells, the roughness and the peak, each conditional on those
before it. Quantile tables map scores to curves, so the long-run distribution is the record's by construction,
and a storm can neither dry out nor diverge.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from scipy.ndimage import map_coordinates

from stormgen.generation.fast.hourly_statistics import (
    MEAN,
    PEAK,
    ROUGHNESS,
    TRACE_MEAN_MM,
    WET_FRACTION,
    is_above_trace,
)

MEAN_SCORES = np.linspace(-4, 9, 131)
"""The normal scores at which the grid mean is tabulated."""
RESIDUAL_LEVELS = np.linspace(-0.5, 3, 6)
"""The scores of the grid mean at which the residuals of the shape statistics are tabulated."""
RESIDUAL_SCORES = np.linspace(-4, 4, 17)
"""The normal scores at which those residuals are tabulated."""
MAX_SHAPE_SCORE = 3


@dataclass(frozen=True)
class ScaleModel:
    """The model for one grid size. Axes of length 3 are the shape statistics; of length 4, the series."""

    side_cells: float  # The square root of the cell count.
    sqrt_mean_quantiles: np.ndarray  # (MEAN_SCORES)
    regression_curves: np.ndarray  # (3, MEAN_SCORES)
    residual_quantiles: np.ndarray  # (3, RESIDUAL_LEVELS, RESIDUAL_SCORES), about the regression curves.
    mixing_matrix: np.ndarray  # (3, 3): maps independent series to the correlated scores of the residuals.
    autocorrelation: np.ndarray  # (4, LAGS_H)
    # (4, 2): the cosine and sine amplitudes of the diurnal cycle in each series.
    diurnal_amplitudes: np.ndarray = field(default_factory=lambda: np.zeros((4, 2)))

    @property
    def trace_score(self) -> float:
        """The score below which an hour's mean is censored."""
        return self.convert_mean_to_score(TRACE_MEAN_MM)

    def convert_mean_to_score(self, mean_mm: Any) -> Any:
        strictly_increasing = self.sqrt_mean_quantiles + 1e-9 * MEAN_SCORES
        return np.interp(np.sqrt(mean_mm), strictly_increasing, MEAN_SCORES)

    def convert_score_to_mean(self, score: np.ndarray) -> np.ndarray:
        return np.interp(score, MEAN_SCORES, self.sqrt_mean_quantiles) ** 2

    def convert_scores_to_curves(self, scores: np.ndarray) -> np.ndarray:
        """Return conditioning curves (..., 4) from the scores of the four series (4, ...)."""
        mean_score = scores[0]
        residual_scores = np.tensordot(self.mixing_matrix, scores[1:], 1)
        row = np.interp(mean_score, RESIDUAL_LEVELS, range(len(RESIDUAL_LEVELS)))
        columns = np.interp(residual_scores, RESIDUAL_SCORES, range(len(RESIDUAL_SCORES)))
        statistics = []
        for curve, table, column in zip(
            self.regression_curves, self.residual_quantiles, columns, strict=True
        ):
            residual = map_coordinates(table, [row, column], order=1)
            statistics.append(np.exp(np.interp(mean_score, MEAN_SCORES, curve) + residual))
        intensity_mm, roughness, peak_mm = statistics
        mean_mm = self.convert_score_to_mean(mean_score)
        wet_fraction = np.minimum(mean_mm / intensity_mm, 1)
        return np.stack([mean_mm, wet_fraction, peak_mm * (mean_mm > 0), roughness], -1)

    def convert_curves_to_scores(self, curves: np.ndarray) -> np.ndarray:
        """Return the scores (4, time) of `curves` (time, 4), with NaN for trace and missing hours.

        This inverts `convert_scores_to_curves`, approximately between RESIDUAL_LEVELS.
        """
        curves = np.where(is_above_trace(curves)[:, None], curves, np.nan)
        mean_score = self.convert_mean_to_score(curves[:, MEAN])
        level_weights = [
            np.interp(mean_score, RESIDUAL_LEVELS, indicator) for indicator in np.eye(len(RESIDUAL_LEVELS))
        ]
        residual_scores = np.zeros((3, len(mean_score)))
        for index, statistic in enumerate(compute_log_shape_statistics(curves)):
            residual = statistic - np.interp(mean_score, MEAN_SCORES, self.regression_curves[index])
            for weight, quantiles in zip(level_weights, self.residual_quantiles[index], strict=True):
                strictly_increasing = quantiles + 1e-6 * RESIDUAL_SCORES
                residual_scores[index] += weight * np.interp(residual, strictly_increasing, RESIDUAL_SCORES)
        residual_scores = residual_scores.clip(-MAX_SHAPE_SCORE, MAX_SHAPE_SCORE)
        independent_scores = np.linalg.inv(self.mixing_matrix) @ residual_scores
        return np.vstack([mean_score, independent_scores.clip(-MAX_SHAPE_SCORE, MAX_SHAPE_SCORE)])

    def blend_with(self, other: Self, weight: float) -> Self:
        """Return the weighted average of this model and `other`, which has `weight`.

        Depths are averaged, not their square roots. An average of valid autocorrelations is valid.
        """
        names = [model_field.name for model_field in fields(self)]
        blended = {name: (1 - weight) * getattr(self, name) + weight * getattr(other, name) for name in names}
        blended["sqrt_mean_quantiles"] = np.sqrt(
            (1 - weight) * self.sqrt_mean_quantiles**2 + weight * other.sqrt_mean_quantiles**2
        )
        return type(self)(**blended)


def compute_log_shape_statistics(curves: np.ndarray) -> np.ndarray:
    """Return the logs (3, ...) of the intensity (mean over wet fraction), the roughness and the peak.

    The peak is last because it is the noisiest, and each statistic is conditional on those before it.
    """
    intensity_mm = curves[..., MEAN] / curves[..., WET_FRACTION]
    statistics = [intensity_mm, curves[..., ROUGHNESS], curves[..., PEAK]]
    return np.log(statistics)
