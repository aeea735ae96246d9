"""The spatial spectrum and temporal autocorrelation of square-root rain."""

from typing import NamedTuple

import numpy as np
from scipy import fft, sparse

from stormgen.verification.arrays import sum_cell_products

LAGS_H = np.arange(1, 7)


class Texture(NamedTuple):
    """Second-order statistics of square-root rain, after subtracting each hour's mean.

    `power` is the mean variance in each spectral band. `lagged_sums` (lag, 2) holds the numerator and the
    denominator of the autocorrelation at each of `LAGS_H`.
    """

    power: np.ndarray
    lagged_sums: np.ndarray


def _create_tukey_window(size: int) -> np.ndarray:
    """Return a Tukey window with a quarter tapered, without its two zeros. SciPy's takes 0.3 s to import."""
    edge_distance = np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1)) / (size + 1)
    return np.sin(np.pi * np.minimum(4 * edge_distance, 0.5)) ** 2


class TextureAnalyzer:
    """Computes the `Texture` of fields of one `shape`.

    The spectral bands are rings half an octave wide, from a wavelength of two cells up, centred on
    `wavelengths_cells`. They are followed by `extra_bands`, each a (shortest, longest) wavelength in cells,
    whose limits need not be those of a ring.
    """

    def __init__(self, shape: tuple[int, int], extra_bands: tuple[tuple[int, int], ...] = ()) -> None:
        row_count, column_count = shape
        taper = np.outer(_create_tukey_window(row_count), _create_tukey_window(column_count))
        self._taper = taper.astype(np.float32)

        x_frequencies = fft.rfftfreq(column_count)
        frequencies = np.hypot(fft.fftfreq(row_count)[:, None], x_frequencies).ravel()
        mode_indices = np.flatnonzero((frequencies > 0) & (frequencies <= 0.5))
        half_octaves = np.floor(-2 * np.log2(2 * frequencies[mode_indices]) + 1e-9)
        rings, ring_indices = np.unique(half_octaves, return_inverse=True)
        self.wavelengths_cells = 2 * 2 ** ((rings + 0.5) / 2)

        # A mode counts twice if the real FFT omits its complex conjugate.
        multiplicity = np.tile(np.where((x_frequencies > 0) & (x_frequencies < 0.5), 2.0, 1.0), row_count)
        mode_weights = multiplicity[mode_indices] / (row_count * column_count * (self._taper**2).sum())
        self._band_weights = sparse.csr_array(
            (mode_weights, (ring_indices, mode_indices)), shape=(len(rings), len(frequencies))
        )
        if extra_bands:
            is_in_band = np.array(
                [
                    (frequencies > 1 / longest) & (frequencies <= 1 / shortest)
                    for shortest, longest in extra_bands
                ]
            )
            extra_weights = sparse.csr_array(is_in_band * self._band_weights.sum(0))
            self._band_weights = sparse.vstack([self._band_weights, extra_weights], "csr")

    def compute_texture(self, rain: np.ndarray, is_valid: np.ndarray) -> Texture:
        """Analyse `rain` (time, y, x; mm), which is zero where not `is_valid` and has data in every hour."""
        anomaly = np.sqrt(np.maximum(rain, 0))
        hourly_means = anomaly.sum((1, 2)) / np.count_nonzero(is_valid, (1, 2))
        anomaly -= hourly_means[:, None, None].astype(np.float32)
        anomaly *= is_valid
        variance = sum_cell_products(anomaly, anomaly)

        lagged_sums = []
        for lag in LAGS_H:
            covariance_sum = sum_cell_products(anomaly[lag:], anomaly[:-lag]).sum()
            variance_sum = (variance[lag:] + variance[:-lag]).sum() / 2
            lagged_sums.append((covariance_sum, variance_sum))

        coefficients = fft.rfft2(anomaly[variance > 0] * self._taper)
        mode_power = (coefficients.real**2 + coefficients.imag**2).sum(0).ravel()
        return Texture(self._band_weights @ mode_power / len(rain), np.array(lagged_sums))
