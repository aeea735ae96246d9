"""Compute the mean rain over a basin in each of its positions, by FFT convolution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from stormgen.frequency.cell_width import KernelBand
from stormgen.rainfall.basin_averaging import MIN_COVERAGE
from stormgen.rainfall.record import Depths

_FFT_LENGTH_COUNT = 8  # The number of lengths along each axis, which bounds the cache of kernel spectra.


class _WetWindow(NamedTuple):
    """The rows and columns (`spans`) outside which fields are zero, and the `spectrum` of that window."""

    spans: tuple[slice, ...]
    fft_shape: tuple[int, ...]
    spectrum: np.ndarray


def _transform_wet_window(fields: Depths, max_kernel_shape: Sequence[int]) -> _WetWindow:
    """Transform only the bounding box of the rain, which is often a small part of a large domain."""
    is_wet = (fields != 0).reshape(-1, *fields.shape[-2:])
    spans = []
    fft_shape = []
    for other_axis, field_length, kernel_length in zip(
        (2, 1), fields.shape[-2:], max_kernel_shape, strict=True
    ):
        wet_indices = np.flatnonzero(is_wet.any((0, other_axis))).tolist() or [0]
        span = slice(wet_indices[0], wet_indices[-1] + 1)
        spans.append(span)
        # Padding prevents wrap-around. At the field's own length, that affects only invalid positions.
        padded_length = span.stop - span.start + kernel_length - 1
        length_step = math.ceil(field_length / _FFT_LENGTH_COUNT)
        rounded_length = math.ceil(padded_length / length_step) * length_step
        fft_shape.append(fft.next_fast_len(min(rounded_length, field_length), real=True))
    row_spectra = fft.rfft(fields[..., spans[0], spans[1]], fft_shape[1])
    spectrum = fft.fft(row_spectra, fft_shape[0], axis=-2, overwrite_x=True)
    return _WetWindow(tuple(spans), tuple(fft_shape), spectrum)


def _find_wet_positions(span: slice, kernel_length: int, field_length: int) -> tuple[slice, slice]:
    """Return the positions at which a kernel touches `span`, and their indices in the span's convolution."""
    first_position = span.start - kernel_length + 1
    start = max(first_position, 0)
    stop = min(span.stop, field_length - kernel_length + 1)
    return slice(start, stop), slice(start - first_position, stop - first_position)


class KernelConvolver:
    """Cross-correlates several `kernels` with fields of one `field_shape`, sharing the fields' transform.

    A kernel that has `bands` is replaced by theirs, which see `outside_value` beyond the sides of a field.
    """

    def __init__(
        self,
        kernels: Sequence[Depths],
        field_shape: tuple[int, ...],
        bands: Sequence[Sequence[KernelBand]] = (),
        outside_value: float = 0,
    ) -> None:
        self._outside_value = outside_value
        self._band_convolvers = [
            [(band, _create_band_convolver(band, field_shape[1])) for band in kernel_bands]
            for kernel_bands in bands or [()] * len(kernels)
        ]
        self._kernels = kernels
        self._field_shape = field_shape
        self._max_kernel_shape = [max(kernel.shape[axis] for kernel in kernels) for axis in (0, 1)]
        self._kernel_spectra: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}

    def __call__(self, fields: Depths) -> list[Depths]:
        """Return each kernel's weighted sum at every position where it lies within `fields` (..., y, x)."""
        sums = []
        wet_window = None
        for kernel_index, kernel in enumerate(self._kernels):
            if kernel.size == 1:
                sums.append(fields)
            elif band_convolvers := self._band_convolvers[kernel_index]:
                band_sums = [self._convolve_band(fields, *pair) for pair in band_convolvers]
                sums.append(np.concatenate(band_sums, -2))
            elif kernel.shape == self._field_shape:
                sums.append(np.tensordot(fields, kernel)[..., None, None])
            else:
                wet_window = wet_window or _transform_wet_window(fields, self._max_kernel_shape)
                sums.append(self._convolve_window(wet_window, kernel_index))
        return sums

    def _convolve_window(self, window: _WetWindow, kernel_index: int) -> Depths:
        kernel = self._kernels[kernel_index]
        spectrum_key = kernel_index, window.fft_shape
        if spectrum_key not in self._kernel_spectra:
            self._kernel_spectra[spectrum_key] = fft.rfft2(kernel[::-1, ::-1], window.fft_shape)
        (rows, output_rows), (columns, output_columns) = map(
            _find_wet_positions, window.spans, kernel.shape, self._field_shape, strict=True
        )
        # Invert one axis at a time, so that the rows that are not needed skip the second transform.
        row_spectra = fft.ifft(
            window.spectrum * self._kernel_spectra[spectrum_key], axis=-2, overwrite_x=True
        )
        outputs = fft.irfft(row_spectra[..., output_rows, :], window.fft_shape[1])[..., output_columns]
        position_shape = np.subtract(self._field_shape, kernel.shape) + 1
        sums = np.zeros((*outputs.shape[:-2], *position_shape), outputs.dtype)
        sums[..., rows, columns] = outputs
        return sums

    def _convolve_band(self, fields: Depths, band: KernelBand, convolve: KernelConvolver) -> Depths:
        band_fields = fields[..., band.rows.start : band.rows.stop + len(band.kernel) - 1, :]
        padding = [(0, 0)] * (fields.ndim - 1) + [(band.margin, band.margin)]
        return convolve(np.pad(band_fields, padding, constant_values=self._outside_value))[0]


def _create_band_convolver(band: KernelBand, column_count: int) -> KernelConvolver:
    row_count = band.rows.stop - band.rows.start + len(band.kernel) - 1
    return KernelConvolver([band.kernel], (row_count, column_count + 2 * band.margin))


def apply_kernel(
    fields: Depths, kernel: Depths, bands: Sequence[KernelBand] = (), outside_value: float = 0
) -> Depths:
    """Return the weighted sum under `kernel` at every position where it lies within `fields` (..., y, x)."""
    return KernelConvolver([kernel], fields.shape[-2:], [bands], outside_value)(fields)[0]


class BasinMeans:
    """Computes basin means for `kernels` of area fractions on one window, times `factors` by position."""

    def __init__(
        self, kernels: Sequence[Depths], factors: Sequence[Depths], bands: Sequence[Sequence[KernelBand]] = ()
    ) -> None:
        window_shape = tuple(np.add(kernels[0].shape, factors[0].shape) - 1)
        self._convolve = KernelConvolver(kernels, window_shape, bands)
        self._factors = factors
        # Coverage seldom changes, so the last hour's mask and its scale factors are cached.
        self._last_valid_mask = np.ones((1, *window_shape), bool)
        self._last_scales = [factor[None] for factor in factors]

    def __call__(self, fields: Depths) -> list[Depths]:
        """Convert `fields` (time, y, x) to mm (time, position) for each basin; NaN where coverage is low."""
        scales: Sequence[Depths] = self._factors
        if np.isnan(fields.max()):
            is_valid = ~np.isnan(fields)
            fields = np.where(is_valid, fields, 0)
            scales = self._compute_scales(is_valid)
        return [
            (sums * scale).reshape(len(fields), -1)
            for sums, scale in zip(self._convolve(fields), scales, strict=True)
        ]

    def _compute_scales(self, is_valid: NDArray[np.bool_]) -> list[Depths]:
        """Return each basin's factors divided by its coverage, for each hour of `is_valid` (time, y, x)."""
        previous_masks = np.concatenate([self._last_valid_mask, is_valid[:-1]])
        has_changed = (is_valid != previous_masks).any((1, 2))
        if not has_changed.any():
            return self._last_scales
        coverages = self._convolve(is_valid[has_changed].astype(np.float32))
        scales = []
        for coverage, factor, last_scale in zip(coverages, self._factors, self._last_scales, strict=True):
            usable_coverage = np.where(coverage < MIN_COVERAGE, np.nan, coverage)
            changed_scales = np.where(factor > 0, factor / usable_coverage, 0)
            scales.append(np.concatenate([last_scale, changed_scales])[has_changed.cumsum()])
        self._last_valid_mask = is_valid[-1:]
        self._last_scales = [scale[-1:] for scale in scales]
        return scales
