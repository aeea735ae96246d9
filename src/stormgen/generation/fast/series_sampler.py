"""Sampling of a member's hourly curves and motion, conditional on the history and the controls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.constraints import constrain_curves, randomize_peak
from stormgen.generation.fast.advection_features import compute_advection_response, compute_retention_ratio
from stormgen.generation.fast.analogs import ONSET_MM, AnalogLibrary, select_libraries
from stormgen.generation.fast.climatology import Climatology
from stormgen.generation.fast.gaussian_series import IMPUTATION_COUNT, GaussianSeries
from stormgen.generation.fast.hourly_statistics import (
    MAX_ROUGHNESS,
    MEAN,
    PEAK,
    ROUGHNESS,
    TRACE_MEAN_MM,
    WET_FRACTION,
    compute_conditioning_curves,
)
from stormgen.generation.preset import GenerationRequest
from stormgen.generation.solar_time import compute_diurnal_harmonics
from stormgen.storms.descriptors import ACTIVE_THRESHOLD_MM, compute_severity, describe_curves
from stormgen.storms.motion import motion

CONTROL_CANDIDATE_COUNT = 192
EXTREME_CANDIDATE_COUNT = 2048
EXTREME_FRACTION = 0.02
SEVERITY_SAMPLE_COUNT = 8000
MIN_ANALOG_COVERAGE = 0.5  # The fraction of an hour's cells that must be valid for it to be matched.


class _AnalogMatch(NamedTuple):
    library: AnalogLibrary
    start_indices: np.ndarray
    probability: float


class SeriesSampler:
    """The distribution of curves that follow one history. With no history, a storm starts in the first hour.

    Curves are resampled from `analogs` if there are no controls and a library is near the grid's size.
    Otherwise they come from the climatology's four Gaussian series, whose time axis is the history followed
    by the continuation. Those series are anomalies from `expected_scores`, the effect of the diurnal cycle
    and of advection across the grid's edges.
    """

    def __init__(
        self, climatology: Climatology, request: GenerationRequest, analogs: Sequence[AnalogLibrary] = ()
    ) -> None:
        self.climatology = climatology
        self.controls = request.controls
        self.cell_count = request.cell_count
        self.span_h = int(request.controls.span_h or request.hours)
        self.scale = climatology.interpolate_scale(request.cell_count**0.5)

        coverage = np.isfinite(request.history).mean((1, 2))
        history_curves = compute_conditioning_curves(request.history)
        scores = np.full((4, HISTORY_HOURS + request.hours), np.nan)
        scores[:, :HISTORY_HOURS] = self.scale.convert_curves_to_scores(history_curves)
        noise_variance = np.zeros(HISTORY_HOURS + request.hours)
        if coverage.any():
            # A partly observed hour is a noisy estimate of the whole grid, and a few cells are uninformative.
            noise_variance[:HISTORY_HOURS] = 0.15 * (1 - coverage) ** 2 / np.maximum(coverage, 1e-6)

        lower_bounds, upper_bounds = self._compute_mean_score_bounds(scores[0], coverage)
        observed_masks = [np.isfinite(lower_bounds) | np.isfinite(upper_bounds), *np.isfinite(scores[1:])]
        self.speed_coefficients, self.autocovariances = climatology.decompose_covariance(
            self.scale, has_solar_time=not np.isnan(request.solar_time_h)
        )
        self.score_series = [
            GaussianSeries(autocovariance, is_observed, noise_variance)
            for autocovariance, is_observed in zip(self.autocovariances, observed_masks, strict=True)
        ]
        self.velocity_anomalies = self._estimate_velocity_anomalies(request)
        self.velocity_series = GaussianSeries(
            climatology.velocity_autocorrelation,
            np.isfinite(self.velocity_anomalies[0]),
            noise_variance + 0.01,
        )

        solar_time_h = request.solar_time_h + np.arange(1 - HISTORY_HOURS, request.hours + 1)
        harmonics = np.nan_to_num(compute_diurnal_harmonics(solar_time_h))
        self.expected_scores = self.scale.diurnal_amplitudes @ harmonics
        # The threshold must not depend on the history, so it is computed before advection is added.
        self.min_severity = self._estimate_severity_threshold() if request.extreme else 0.0
        self.expected_scores[0, HISTORY_HOURS:] += self._compute_advection_effect(
            request, history_curves[-1, MEAN]
        )
        self.observed_anomalies = scores - self.expected_scores

        self.analog_history = np.where(coverage[:, None] >= MIN_ANALOG_COVERAGE, history_curves, np.nan)
        is_mostly_missing = 0 < coverage.max() < MIN_ANALOG_COVERAGE
        can_use_analogs = not (request.extreme or self.controls.requested or is_mostly_missing)
        self.analog_matches = self._match_analogs(analogs) if can_use_analogs else []
        self.imputed_mean_anomalies = np.empty(0)
        if not self.analog_matches:
            self.imputed_mean_anomalies = self.score_series[0].impute_censored(
                lower_bounds - self.expected_scores[0], upper_bounds - self.expected_scores[0]
            )

    def draw_series(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return realizable curves (hours, 4), and the velocity (HISTORY_HOURS + hours, 2) into each hour.

        Curves resampled from analogs have the overlap as a fifth column.
        """
        if self.analog_matches:
            return self._resample_analog(rng)
        if self.min_severity:
            anomalies, velocities = self._draw_candidates(EXTREME_CANDIDATE_COUNT, rng)
            index = self._select_extreme_candidate(anomalies, rng)
        elif self.controls.requested:
            anomalies, velocities = self._draw_candidates(CONTROL_CANDIDATE_COUNT, rng)
            index = self._select_candidate_for_controls(anomalies, rng)
        else:
            anomalies, velocities = self._draw_candidates(1, rng)
            index = 0

        selected = anomalies[:, index]
        curves = self._convert_to_curves(selected)
        controls = randomize_peak(self.controls, len(curves), self.cell_count, rng)
        curves[:, :3] = constrain_curves(curves, controls, self.cell_count)
        # Roughness is recomputed from the constrained mean and intensity, with its own score unchanged.
        scores = (selected + self.expected_scores)[:, HISTORY_HOURS:]
        constrained_scores = self.scale.convert_curves_to_scores(curves)[:2]
        scores[:2] = np.where(np.isnan(constrained_scores), scores[:2], constrained_scores)
        roughness = self.scale.convert_scores_to_curves(scores)[:, ROUGHNESS]
        curves[:, ROUGHNESS] = roughness.clip(max=MAX_ROUGHNESS)
        return curves, velocities[index]

    def _compute_mean_score_bounds(
        self, mean_scores: np.ndarray, coverage: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return lower and upper bounds on each hour's mean score: equal if observed, infinite if free."""
        lower_bounds = np.nan_to_num(mean_scores, nan=-np.inf)
        upper_bounds = np.nan_to_num(mean_scores, nan=np.inf)
        is_dry = (coverage > 0) & np.isnan(mean_scores[:HISTORY_HOURS])
        upper_bounds[np.flatnonzero(is_dry)] = self.scale.trace_score
        if not coverage.any():
            onset_score = self.scale.convert_mean_to_score(ONSET_MM)
            upper_bounds[HISTORY_HOURS - 1] = onset_score
            lower_bounds[HISTORY_HOURS] = onset_score + 1e-3
        end_index = HISTORY_HOURS + self.span_h
        if end_index < len(mean_scores):  # An inactive hour here makes the storm decay, not stop abruptly.
            inactive_score = self.scale.convert_mean_to_score(ACTIVE_THRESHOLD_MM / 2)
            lower_bounds[end_index] = inactive_score
            upper_bounds[end_index] = inactive_score
        return lower_bounds, upper_bounds

    def _estimate_velocity_anomalies(self, request: GenerationRequest) -> np.ndarray:
        """Return standardized velocities (2, time), NaN except at the history's last valid estimate.

        That estimate already pools the hours before it.
        """
        anomalies = np.full((2, HISTORY_HOURS + request.hours), np.nan)
        estimates = motion(request.history)
        valid_indices = np.flatnonzero(np.isfinite(estimates[:, 0]))
        if len(valid_indices) > 0:
            index = valid_indices[-1]
            anomalies[:, index] = (
                estimates[index] - self.climatology.mean_velocity
            ) / self.climatology.velocity_std
        return anomalies

    def _compute_advection_effect(self, request: GenerationRequest, last_mean_mm: float) -> np.ndarray:
        """Return the shift in the mean's score (hours) due to the last hour's rain entering or leaving."""
        last_field = request.history[-1]
        series = self.velocity_series
        anomaly = self.velocity_anomalies[:, series.is_observed] @ series.gain[HISTORY_HOURS]
        velocity = self.climatology.mean_velocity + self.climatology.velocity_std * anomaly
        means_mm = last_mean_mm * np.array([1, compute_retention_ratio(last_field, velocity)])
        current_score, retained_score = self.scale.convert_mean_to_score(np.maximum(means_mm, TRACE_MEAN_MM))
        coverage = np.isfinite(last_field).mean()
        response = compute_advection_response(self.scale.side_cells, request.hours)
        return np.nan_to_num(retained_score - current_score) * coverage * response

    def _match_analogs(self, libraries: Sequence[AnalogLibrary]) -> list[_AnalogMatch]:
        """Return the history's analogs in each library near the grid's size, or nothing if one has none."""
        matches = [
            _AnalogMatch(library, library.find_analogs(self.analog_history), probability)
            for library, probability in select_libraries(libraries, self.scale.side_cells)
        ]
        return matches if all(len(match.start_indices) > 0 for match in matches) else []

    def _resample_analog(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        probabilities = [match.probability for match in self.analog_matches]
        library, start_indices, _ = self.analog_matches[rng.choice(len(probabilities), p=probabilities)]
        curves = library.draw_curves(self.analog_history, start_indices, self.span_h, rng)
        curves[:, :3] = constrain_curves(curves, self.controls, self.cell_count)
        return curves, self._draw_velocities(self.velocity_series, 1, rng)[0]

    def _draw_velocities(self, series: GaussianSeries, count: int, rng: np.random.Generator) -> np.ndarray:
        components = [series.draw_samples(observed, count, rng) for observed in self.velocity_anomalies]
        return self.climatology.mean_velocity + self.climatology.velocity_std * np.stack(components, -1)

    def _draw_candidates(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return score anomalies (4, count, time) and velocities (count, time, 2), given the history."""
        mean_anomalies = self.imputed_mean_anomalies[rng.integers(IMPUTATION_COUNT, size=count)]
        observations = [mean_anomalies, *self.observed_anomalies[1:]]
        velocities = self._draw_velocities(self.velocity_series, count, rng)
        return self._draw_anomalies(self.score_series, observations, velocities, rng), velocities

    def _draw_anomalies(
        self,
        score_series: Sequence[GaussianSeries],
        observations: Sequence[np.ndarray],
        velocities: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return score anomalies (4, count, time), conditional on `observations` and `velocities`."""
        speed_scores = self.climatology.compute_speed_score(velocities)
        anomalies = []
        for series, observed, coefficient in zip(
            score_series, observations, self.speed_coefficients, strict=True
        ):
            speed_effect = coefficient * speed_scores
            anomalies.append(
                speed_effect + series.draw_samples(observed - speed_effect, len(velocities), rng)
            )
        return np.stack(anomalies)

    def _convert_to_curves(self, anomalies: np.ndarray) -> np.ndarray:
        """Return the continuation's curves from `anomalies` (4, [count,] time), dry after the span."""
        expected_scores = self.expected_scores if anomalies.ndim == 2 else self.expected_scores[:, None]
        curves = self.scale.convert_scores_to_curves((anomalies + expected_scores)[..., HISTORY_HOURS:])
        curves[..., self.span_h :, :3] = 0
        return curves

    def _compute_descriptors(self, anomalies: np.ndarray) -> dict[str, np.ndarray]:
        # The grid mean substitutes for the fourth curve, the mean with drizzle excluded.
        return describe_curves(self._convert_to_curves(anomalies)[..., [MEAN, WET_FRACTION, PEAK, MEAN]])

    def _estimate_severity_threshold(self) -> float:
        """Return the severity that EXTREME_FRACTION of the climatology's storms exceed, with no history."""
        rng = np.random.default_rng(0)
        zeros = np.zeros(self.expected_scores.shape[1])
        is_observed = zeros.astype(bool)
        score_series = [GaussianSeries(covariance, is_observed, zeros) for covariance in self.autocovariances]
        velocity_series = GaussianSeries(self.climatology.velocity_autocorrelation, is_observed, zeros)
        velocities = self._draw_velocities(velocity_series, SEVERITY_SAMPLE_COUNT, rng)
        anomalies = self._draw_anomalies(score_series, [zeros] * 4, velocities, rng)
        severities = compute_severity(self._compute_descriptors(anomalies))
        wet_severities = severities[severities > 0]
        return float(np.quantile(wet_severities, 1 - EXTREME_FRACTION))

    def _select_extreme_candidate(self, anomalies: np.ndarray, rng: np.random.Generator) -> int:
        """Return the index of a random candidate above the threshold or, if none is, the most severe."""
        severities = compute_severity(self._compute_descriptors(anomalies))
        return int(rng.choice(np.flatnonzero(severities >= min(self.min_severity, severities.max()))))

    def _select_candidate_for_controls(self, anomalies: np.ndarray, rng: np.random.Generator) -> int:
        """Return a candidate's index by importance resampling, so that its constraints change it little.

        With a depth control, the mean's anomalies are shifted in place to that depth.
        """
        log_weights = np.zeros(CONTROL_CANDIDATE_COUNT)
        if self.controls.depth_mm:
            log_weights += self._shift_to_depth(anomalies[0], self.controls.depth_mm)
        descriptors = self._compute_descriptors(anomalies)
        for name, requested in self.controls.requested.items():
            if name != "depth_mm":
                log_weights -= (np.log(descriptors[name] / requested + 0.01) / 0.15) ** 2 / 2
        return rng.choice(CONTROL_CANDIDATE_COUNT, p=softmax(log_weights))

    def _shift_to_depth(self, mean_anomalies: np.ndarray, depth_mm: float) -> np.ndarray:
        """Shift `mean_anomalies` (count, time) in place to `depth_mm`; return log weights given that depth.

        The shift is along the covariance of each hour with the sum over the span, so the first hours, which
        the history nearly determines, change least.
        """
        series = self.score_series[0]
        span = slice(HISTORY_HOURS, HISTORY_HOURS + self.span_h)
        direction = series.posterior_covariance[:, span].sum(1)
        sum_std = direction[span].sum() ** 0.5
        direction /= sum_std

        def compute_depth_mm(shifts: np.ndarray) -> np.ndarray:
            shifted = mean_anomalies[:, span] + shifts[:, None] * direction[span]
            return self.scale.convert_score_to_mean(shifted + self.expected_scores[0, span]).sum(1)

        shifts = np.zeros(len(mean_anomalies))
        for bisection_step in 8 * 0.5 ** np.arange(11):
            shifts += np.where(compute_depth_mm(shifts) < depth_mm, bisection_step, -bisection_step)
        depth_change_mm = compute_depth_mm(shifts + 0.05) - compute_depth_mm(shifts - 0.05)
        jacobian = np.maximum(depth_change_mm, 1e-3 * depth_mm)
        expected_sums = mean_anomalies[:, series.is_observed] @ series.gain[span].sum(0)
        standardized_sums = (mean_anomalies[:, span].sum(1) - expected_sums) / sum_std + shifts
        mean_anomalies += shifts[:, None] * direction
        return -(standardized_sums**2) / 2 - np.log(jacobian)
