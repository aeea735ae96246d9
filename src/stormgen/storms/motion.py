"""Estimate the hourly advection velocity of rain fields by cross-correlation."""

import numpy as np
import scipy  # Loads `fft` and `ndimage` lazily; many jobs that open a catalog use neither.

MAX_CELLS_PER_HOUR = 40
_MIN_COARSENED_SIDE = 48  # For speed, grids whose sides all reach this many cells are coarsened by 2.
_BACKGROUND_WIDTH_CELLS = 90  # Wider patterns correlate at any shift, and only flatten the peak.
_MIN_ENERGY = 0.05  # An hour with less squared anomaly than this (mm, summed over cells) counts as dry.
_MIN_OVERLAP_ENERGY_FRACTION = 0.15  # Prevents a very small overlap from correlating perfectly by chance.
_MIN_CORRELATION = 0.1
_CHUNK_HOURS = 24  # Hours are processed in chunks, so that memory use is independent of the record length.


def motion(fields: np.ndarray, pooling_radius_h: int = 2) -> np.ndarray:
    """Estimate the (y, x) velocity, in cells per hour, between the hours of `fields` (time, y, x; mm).

    One vector applies to the whole grid: the shift that maximises the correlation of the square roots of
    consecutive hours, over the cells that are valid in both. Correlations are pooled over `pooling_radius_h`
    hours on either side, with more weight on nearer and wetter hours. The search extends to
    `MAX_CELLS_PER_HOUR`, or half the grid if that is less.

    Returns (time, 2), indexed by the later hour of each pair. The velocity is NaN in the first hour, where
    either hour is dry or missing, and where no shift correlates.
    """
    fields = np.asarray(fields, dtype=np.float32)
    grid_shape = fields.shape[1:]
    velocity = np.full((len(fields), 2), np.nan)
    if len(fields) < 2 or min(grid_shape) < 4:
        return velocity
    coarsening_factor = 2 if min(grid_shape) >= _MIN_COARSENED_SIDE else 1
    max_lags = np.array([min(MAX_CELLS_PER_HOUR, side // 2) // coarsening_factor for side in grid_shape])
    for chunk_start in range(1, len(fields), _CHUNK_HOURS):
        chunk_stop = chunk_start + _CHUNK_HOURS
        padded_start = max(chunk_start - pooling_radius_h, 1)
        padded_fields = fields[padded_start - 1 : chunk_stop + pooling_radius_h]
        if not (padded_fields > 0).any():
            continue
        anomalies, valid_mask = _compute_anomalies(padded_fields, coarsening_factor)
        correlations, pair_weights = _compute_correlations(anomalies, valid_mask, max_lags)
        hours = np.arange(padded_start, padded_start + len(pair_weights))
        for hour in hours[(hours >= chunk_start) & (hours < chunk_stop) & (pair_weights > 0)]:
            proximity_h = pooling_radius_h + 1 - abs(hours - hour)
            weights = pair_weights * np.maximum(proximity_h, 0)
            pooled_correlation = np.tensordot(weights / weights.sum(), correlations, 1)
            velocity[hour] = (_locate_peak(pooled_correlation) - max_lags) * coarsening_factor
    return velocity


def _compute_anomalies(fields: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """Return coarsened square-root rain minus its local mean (0 where missing), and a 0/1 validity mask."""
    row_count, column_count = (side // factor * factor for side in fields.shape[1:])
    roots = np.sqrt(np.maximum(fields, 0))
    subgrids = [
        roots[:, row_offset:row_count:factor, column_offset:column_count:factor]
        for row_offset in range(factor)
        for column_offset in range(factor)
    ]
    coarse_roots = np.mean(subgrids, axis=0)
    valid_mask = np.isfinite(coarse_roots).astype(np.float32)
    coarse_roots[valid_mask == 0] = 0
    filter_width = (_BACKGROUND_WIDTH_CELLS // factor) | 1  # An odd width centres the filter.
    filtered_roots, valid_fraction = scipy.ndimage.uniform_filter(
        np.stack([coarse_roots, valid_mask]), filter_width, mode="constant", axes=(2, 3)
    )
    local_mean = filtered_roots / np.maximum(valid_fraction, 1e-6)
    return (coarse_roots - local_mean) * valid_mask, valid_mask


def _compute_correlations(
    anomalies: np.ndarray, valid_mask: np.ndarray, max_lags: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation of consecutive hours at every shift within `max_lags`, and its weight."""
    fft_shape = [scipy.fft.next_fast_len(int(size), real=True) for size in anomalies.shape[1:] + max_lags]
    row_lags, column_lags = (np.arange(-lag, lag + 1) for lag in max_lags)

    def cross_correlate(earlier_spectra: np.ndarray, later_spectra: np.ndarray) -> np.ndarray:
        sums = scipy.fft.irfft2(earlier_spectra[:-1].conj() * later_spectra[1:], fft_shape)
        return sums[:, row_lags][:, :, column_lags]

    squares = anomalies**2
    anomaly_spectra = scipy.fft.rfft2(anomalies, fft_shape)
    square_spectra = scipy.fft.rfft2(squares, fft_shape)
    mask_spectra = scipy.fft.rfft2(valid_mask, fft_shape)
    energy = squares.sum((1, 2))
    min_overlap_energy = _MIN_OVERLAP_ENERGY_FRACTION * np.maximum(energy, _MIN_ENERGY)[:, None, None]
    # Normalising by the variance inside the overlap alone avoids a bias against long shifts.
    earlier_energy = np.maximum(cross_correlate(square_spectra, mask_spectra), min_overlap_energy[:-1])
    later_energy = np.maximum(cross_correlate(mask_spectra, square_spectra), min_overlap_energy[1:])
    correlations = cross_correlate(anomaly_spectra, anomaly_spectra) / np.sqrt(earlier_energy * later_energy)
    hour_weights = np.where(energy > _MIN_ENERGY, energy, 0) ** 0.25
    return correlations, hour_weights[:-1] * hour_weights[1:]


def _locate_peak(correlation: np.ndarray) -> np.ndarray:
    """Return the maximum's sub-cell (row, column) by a quadratic fit; NaN if it is weak or on the edge."""
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    is_interior = 0 < row < correlation.shape[0] - 1 and 0 < column < correlation.shape[1] - 1
    if not is_interior or correlation[row, column] < _MIN_CORRELATION:
        return np.full(2, np.nan)
    neighbourhood = correlation[row - 1 : row + 2, column - 1 : column + 2]
    first_difference = np.array([-0.5, 0, 0.5])
    second_difference = np.array([1, -2, 1])
    middle_column, middle_row = neighbourhood[:, 1], neighbourhood[1]
    gradient = np.array([first_difference @ middle_column, first_difference @ middle_row])
    # The mixed derivative is needed because rain bands make the peak an oblique ridge.
    mixed_derivative = first_difference @ neighbourhood @ first_difference
    hessian = np.array(
        [
            [second_difference @ middle_column, mixed_derivative],
            [mixed_derivative, second_difference @ middle_row],
        ]
    )
    offset = -np.linalg.solve(hessian, gradient) if np.linalg.det(hessian) > 0 else 0
    return np.array([row, column]) + np.clip(offset, -1, 1)
