"""Metrics of a single storm, whether an ensemble member or observed."""

import numpy as np

from stormgen.rainfall import Grid
from stormgen.rainfall.rolling import compute_max_rolling_total
from stormgen.storms.descriptors import compute_hourly_curves, describe_curves, find_first_storm_end
from stormgen.storms.motion import motion
from stormgen.verification.arrays import Arrays, divide_or_nan, pad_to_hours
from stormgen.verification.texture import TextureAnalyzer

SQUARE_AREAS_KM2 = (100, 1_000, 10_000)
DURATIONS_H = (1, 6, 24)
POWER_BANDS_CELLS = {"power_2_4": (2, 4), "power_8_16": (8, 16)}
MIN_SQUARE_COVERAGE = 0.9


def compute_square_means(fields: np.ndarray, side_cells: int) -> np.ndarray:
    """Average `fields` (time, y, x) over complete squares; NaN where under 90% of a square has data."""
    row_sums = _create_summation_matrix(fields.shape[1], side_cells)
    column_sums = _create_summation_matrix(fields.shape[2], side_cells).T
    cell_count = side_cells**2
    is_missing = np.isnan(fields)
    if not is_missing.any():
        return row_sums @ fields @ column_sums / cell_count
    valid_counts = cell_count - row_sums @ is_missing.astype(np.float32) @ column_sums
    valid_counts[valid_counts < MIN_SQUARE_COVERAGE * cell_count] = np.nan
    return row_sums @ np.where(is_missing, 0, fields) @ column_sums / valid_counts


def _create_summation_matrix(size: int, side_cells: int) -> np.ndarray:
    """Return the matrix (square, cell) that sums each complete run of `side_cells` along one axis."""
    return np.equal.outer(np.arange(size // side_cells), np.arange(size) // side_cells).astype(np.float32)


class StormAnalyzer:
    """Measures storms of up to `hours` on grids with the shape and cell size of `grid`."""

    def __init__(self, grid: Grid, hours: int) -> None:
        self.grid = grid
        self.hours = hours
        # On a coarse grid, or in a short storm, two areas or two durations can coincide.
        sides = dict.fromkeys(max(round(area_km2**0.5 / grid.cell_km), 1) for area_km2 in SQUARE_AREAS_KM2)
        self.square_sides_cells = [side for side in sides if side <= min(grid.shape)]
        self.durations_h = list(dict.fromkeys(min(duration, hours) for duration in DURATIONS_H))
        self._texture_analyzer = TextureAnalyzer(grid.shape)
        self.wavelengths_cells = self._texture_analyzer.wavelengths_cells

    def measure_storm(self, fields: np.ndarray) -> Arrays:
        """Return the scalar and short-array metrics of `fields` (time, y, x; mm). Every hour needs data."""
        is_valid = ~np.isnan(fields)
        rain = fields if is_valid.all() else np.where(is_valid, fields, 0)
        curves = compute_hourly_curves(fields)
        end_hour, is_censored = find_first_storm_end(curves[:, 0])
        velocities_km_h = motion(fields) * self.grid.sides_km[::-1]
        velocities_km_h = velocities_km_h[np.isfinite(velocities_km_h[:, 0])]
        speed_sum = np.hypot(*velocities_km_h.T).sum()
        return {
            **describe_curves(curves),
            **self._measure_texture(rain, is_valid),
            "first_storm_end_h": np.float64(end_hour),
            "censored": np.float64(is_censored),
            "cell_total_mm": np.fmax.reduce(fields.sum(0), None),
            "wet_area": curves[:, 1].mean(),
            "speed_km_h": divide_or_nan(speed_sum, len(velocities_km_h)),
            # Sums, which can be pooled over storms: hours, speed, northward velocity and eastward velocity.
            "motion": np.array([len(velocities_km_h), speed_sum, *velocities_km_h.sum(0)]),
            "curves": pad_to_hours(curves, self.hours),
            "centroid_km": pad_to_hours(self._compute_centroids_km(rain), self.hours),
        }

    def _measure_texture(self, rain: np.ndarray, is_valid: np.ndarray) -> Arrays:
        texture = self._texture_analyzer.compute_texture(rain, is_valid)
        metrics = {"spectrum": texture.power, "lagged": texture.lagged_sums}
        for name, (shortest, longest) in POWER_BANDS_CELLS.items():
            is_in_band = (self.wavelengths_cells > shortest) & (self.wavelengths_cells < longest)
            metrics[name] = texture.power[is_in_band].sum()
        return metrics

    def _compute_centroids_km(self, rain: np.ndarray) -> np.ndarray:
        """Return each hour's rain-weighted centre, in km (north, east) of the grid's corner; NaN if dry."""
        profiles = rain.sum(2), rain.sum(1)
        coordinates_km = []
        for profile, cell_km in zip(profiles, self.grid.sides_km[::-1], strict=True):
            cell_centres = np.arange(profile.shape[1]) + 0.5
            coordinates_km.append(divide_or_nan(profile @ cell_centres, profile.sum(1)) * cell_km)
        return np.stack(coordinates_km, -1)

    def compute_square_totals(self, fields: np.ndarray) -> list[np.ndarray]:
        """Return, for each square size, each square's largest total in each duration: (duration, square)."""
        totals = []
        for side_cells in self.square_sides_cells:
            means = compute_square_means(fields, side_cells).reshape(len(fields), -1)
            totals.append(
                np.array([compute_max_rolling_total(means, hours) for hours in self.durations_h], np.float32)
            )
        return totals
