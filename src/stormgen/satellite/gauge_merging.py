"""Condition each member on gauges, by kriging its own errors there.

A member then agrees with the gauges, and keeps more of its own variation with distance from them. The errors
are those of square-root depths, relative to the surrounding rain, so that a shower which a member misses is
added near its gauge and does not multiply the heavy rain elsewhere. Where the gauges show larger errors than
a corrector samples, a random error of that size is added first, which makes this a conditional simulation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyproj import CRS
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from stormgen.rainfall import Grid
from stormgen.rainfall.grid import get_transformer
from stormgen.satellite.gauge_series import DAY_HOURS, GaugeSeries

_EARTH_RADIUS_KM = 6371.0
_NUGGET = 0.03  # A gauge's error variance as an estimate of its cell, relative to that of a member.
_LEVEL_SIGMA_KM = 30.0
_MAX_DISTANCE_COUNT = 2**22
_MIN_VALID_FRACTION = 0.75
_MIN_BIAS_GAUGE_COUNT = 3

_RANDOM_ERROR_RATIO = 0.8  # Of the standard deviation of a member's errors at the gauges on that day.
_RANDOM_ERROR_MEMORY_DAYS = 6
_RANDOM_ERROR_REACH_KM = 150.0  # Gauges are no evidence of the error much farther away.


class _ErrorModel(NamedTuple):
    """The errors of totals over one duration: a sum of Matérn covariances of order 3/2."""

    variances: tuple[float, ...]
    ranges_km: tuple[float, ...]
    min_level_mm: float
    """Added to the surrounding rain, so that rain can be added where a member is dry."""
    max_deviation: float = np.inf

    def compute_covariances(self, distances_km: np.ndarray) -> np.ndarray:
        terms = zip(self.variances, (distances_km / range_km for range_km in self.ranges_km), strict=True)
        return np.sum([variance * (1 + ratio) * np.exp(-ratio) for variance, ratio in terms], 0)


# A very large error is a local shower, so it is left to the second, local pass.
_DAILY_ERRORS = _ErrorModel((0.5, 0.5), (50.0, 200.0), 2.0, max_deviation=0.7)
_LOCAL_DAILY_ERRORS = _ErrorModel((1.0,), (10.0,), 2.0)
_HOURLY_ERRORS = _ErrorModel((1.0,), (12.0,), 0.3)


class GaugeMerger:
    """Merges `series` into members on `grid`, one day at a time. `seed` is that of the ensemble."""

    def __init__(self, series: GaugeSeries, grid: Grid, seed: int = 0) -> None:
        self.series = series
        self.seed = seed
        self._level_sigmas_cells = [_LEVEL_SIGMA_KM / side_km for side_km in grid.sides_km[::-1]]
        x, y = np.meshgrid(grid.x, grid.y)
        lon, lat = np.radians(get_transformer(grid.crs, CRS.from_epsg(4326)).transform(x.ravel(), y.ravel()))
        unit_vectors = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        self._cell_positions_km = _EARTH_RADIUS_KM * np.stack(unit_vectors, 1)
        self._gauge_cells = np.ravel_multi_index((series.rows, series.columns), grid.shape)

    def merge_day(self, depths_mm: np.ndarray, start_index: int, member_index: int = 0) -> np.ndarray:
        """Condition a member's hours (time, y, x) from `start_index` on their total, and then singly."""
        hours = slice(start_index, start_index + len(depths_mm))
        gauge_mm = self.series.depths_mm[hours]
        is_observed = np.isfinite(gauge_mm)
        if not is_observed.any():
            return depths_mm
        is_valid = np.isfinite(depths_mm)
        member_mm = np.nan_to_num(depths_mm)

        # In the hours that a gauge lacks, it is taken to agree with the member.
        filled_mm = np.where(is_observed, gauge_mm, self._extract_gauge_cells(member_mm))
        has_total = is_observed.mean(0) >= _MIN_VALID_FRACTION
        observed_totals_mm = np.where(has_total, filled_mm.sum(0), np.nan)
        noise = self._draw_error_field(member_mm.shape[1:], member_index, hours.stop // DAY_HOURS)
        totals_mm = self._add_random_error(member_mm.sum(0), observed_totals_mm, noise)[None]
        for errors in (_DAILY_ERRORS, _LOCAL_DAILY_ERRORS):
            totals_mm = self._condition_fields(totals_mm, observed_totals_mm[None], errors)
        member_mm = self._distribute_totals(member_mm, totals_mm[0], is_valid)

        is_hourly = self.series.is_hourly[hours]
        if is_hourly.any():
            # The other gauges hold the member fixed, so that their totals are preserved.
            fixed_mm = np.where(is_observed, self._extract_gauge_cells(member_mm), np.nan)
            member_mm = self._condition_fields(
                member_mm, np.where(is_hourly, gauge_mm, fixed_mm), _HOURLY_ERRORS
            )
        return np.where(is_valid, member_mm, np.nan).astype(np.float32)

    def _extract_gauge_cells(self, fields: np.ndarray) -> np.ndarray:
        return fields.reshape(len(fields), -1)[:, self._gauge_cells]

    def _smooth_fields(self, fields: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(fields, self._level_sigmas_cells, truncate=3, axes=(1, 2))

    def _draw_error_field(self, shape: tuple[int, ...], member_index: int, day_index: int) -> np.ndarray:
        """Return smooth noise of unit variance. Consecutive days share most of their white noise."""
        margin_cells = int(3 * max(self._level_sigmas_cells)) + 1
        white_noise = np.zeros((2, *np.add(shape, 2 * margin_cells)), np.float32)
        for index in range(day_index, day_index + _RANDOM_ERROR_MEMORY_DAYS):
            rng = np.random.default_rng([self.seed, member_index, 2, index])
            white_noise[0] += rng.standard_normal(white_noise.shape[1:], np.float32)
        white_noise[1, margin_cells, margin_cells] = _RANDOM_ERROR_MEMORY_DAYS**0.5
        noise, impulse_response = self._smooth_fields(white_noise)
        return noise[margin_cells:-margin_cells, margin_cells:-margin_cells] / np.linalg.norm(
            impulse_response
        )

    def _add_random_error(
        self, totals_mm: np.ndarray, observed_mm: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        """Add `noise` to the square root of `totals_mm` (y, x), scaled to its errors at the gauges."""
        is_observed = np.isfinite(observed_mm)
        if is_observed.sum() < 2:
            return totals_mm
        cells = self._gauge_cells[is_observed]
        smoothed_mm = self._smooth_fields(totals_mm[None])[0]
        residuals = observed_mm[is_observed] ** 0.5 - totals_mm.ravel()[cells] ** 0.5
        levels_mm = (observed_mm[is_observed] + smoothed_mm.ravel()[cells]) / 2 + _DAILY_ERRORS.min_level_mm
        # The mean error is left out, because kriging removes it.
        relative_std = np.cov(residuals / levels_mm**0.5, aweights=levels_mm) ** 0.5
        distances_km, _ = KDTree(self._cell_positions_km[cells]).query(self._cell_positions_km)
        taper = np.exp(-((distances_km.reshape(totals_mm.shape) / _RANDOM_ERROR_REACH_KM) ** 2))
        errors = _RANDOM_ERROR_RATIO * relative_std * taper * np.sqrt(smoothed_mm) * noise
        return (np.sqrt(totals_mm) + errors).clip(0) ** 2

    def _iter_distances(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of the flattened cells, and their distances (gauge, cell) in km."""
        cell_count = max(_MAX_DISTANCE_COUNT // len(self._gauge_cells), 1)
        for start_index in range(0, len(self._cell_positions_km), cell_count):
            cells = slice(start_index, start_index + cell_count)
            yield cells, cdist(self._cell_positions_km[self._gauge_cells], self._cell_positions_km[cells])

    def _condition_fields(
        self, fields_mm: np.ndarray, observed_mm: np.ndarray, errors: _ErrorModel
    ) -> np.ndarray:
        """Return `fields_mm` (field, y, x) adjusted to `observed_mm` (field, gauge), which may have NaN."""
        is_observed = np.isfinite(observed_mm)
        observed_mm = np.nan_to_num(observed_mm)
        flat_mm = fields_mm.reshape(len(fields_mm), -1)
        smoothed_mm = self._smooth_fields(fields_mm).reshape(flat_mm.shape)

        def compute_error_scales(cells: slice | np.ndarray, distances_km: np.ndarray) -> np.ndarray:
            weights = np.exp(-0.5 * (distances_km / _LEVEL_SIGMA_KM).clip(max=10) ** 2)
            gauge_level_mm = observed_mm @ weights / (is_observed @ weights + 0.1)
            return ((smoothed_mm[:, cells] + gauge_level_mm) / 2 + errors.min_level_mm) ** 0.5

        gauge_positions_km = self._cell_positions_km[self._gauge_cells]
        gauge_distances_km = cdist(gauge_positions_km, gauge_positions_km)
        residuals = np.sqrt(observed_mm) - self._extract_gauge_cells(fields_mm) ** 0.5
        residuals = residuals / compute_error_scales(self._gauge_cells, gauge_distances_km)
        # An error that most gauges share is a bias, so the limit applies to deviations from their median.
        medians = np.ma.median(np.ma.array(residuals, mask=~is_observed), 1, keepdims=True).filled(0)
        medians[is_observed.sum(1) < _MIN_BIAS_GAUGE_COUNT] = 0
        residuals = medians + (residuals - medians).clip(-errors.max_deviation, errors.max_deviation)
        covariances = errors.compute_covariances(gauge_distances_km) + _NUGGET * np.eye(
            len(gauge_distances_km)
        )
        coefficients = np.zeros(residuals.shape)
        for index, is_used in enumerate(is_observed):
            if residuals[index, is_used].any():
                coefficients[index, is_used] = np.linalg.solve(
                    covariances[np.ix_(is_used, is_used)], residuals[index, is_used]
                )
        if not coefficients.any():
            return fields_mm

        adjusted_mm = np.empty_like(flat_mm)
        for cells, distances_km in self._iter_distances():
            kriged_residuals = coefficients @ errors.compute_covariances(distances_km)
            root_depths = flat_mm[:, cells] ** 0.5 + kriged_residuals * compute_error_scales(
                cells, distances_km
            )
            adjusted_mm[:, cells] = root_depths.clip(0) ** 2
        # The tail of the covariance would otherwise put drizzle on every dry cell.
        adjusted_mm[(flat_mm == 0) & (adjusted_mm < errors.min_level_mm / 10)] = 0
        return adjusted_mm.reshape(fields_mm.shape)

    def _distribute_totals(
        self, member_mm: np.ndarray, totals_mm: np.ndarray, is_valid: np.ndarray
    ) -> np.ndarray:
        """Return hours that sum to `totals_mm`. Added rain has the timing of the surrounding rain."""
        previous_mm = member_mm.sum(0)
        retained_fractions = (totals_mm / previous_mm.clip(1e-9)).clip(max=1)
        regional_mm = member_mm.mean((1, 2), keepdims=True)
        profiles = (member_mm + 0.5 * self._smooth_fields(member_mm) + 0.01 * regional_mm + 1e-6) * is_valid
        added_mm = (totals_mm - previous_mm).clip(0)
        return retained_fractions * member_mm + added_mm * profiles / profiles.sum(0).clip(1e-9)
