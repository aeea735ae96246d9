"""Recover evenly spaced longitudes and latitudes that were rounded to float16 or to a few decimals."""

import numpy as np
from numpy.typing import ArrayLike

from stormgen.rainfall.grid import FloatArray

_EVEN_TOLERANCE_CELLS = 0.002
_STORAGE_ERROR_DEGREES = 2e-5  # That of float32 at 360°.
_MAX_FINE_QUANTUM_CELLS = 1 / 3  # Rounding finer than this cannot conceal an omitted row or column.


def restore_rounded_degrees(stored_degrees: ArrayLike) -> FloatArray:
    """Return the simplest evenly spaced axis that rounds to `stored_degrees`, or the input if none does."""
    centres = np.asarray(stored_degrees, float)
    if len(centres) < 3 or not (np.abs(centres) <= 360).all():
        return centres
    steps = np.diff(centres)
    if np.ptp(steps) <= _EVEN_TOLERANCE_CELLS * np.abs(steps).max():
        return centres
    indices = np.arange(len(centres))
    fitted_spacing = float(np.polyfit(indices, centres, 1)[0])
    quanta = _find_quanta(centres, abs(fitted_spacing))
    if quanta is None or abs(fitted_spacing) < _STORAGE_ERROR_DEGREES:
        return centres

    max_errors = quanta / 2 + _STORAGE_ERROR_DEGREES
    is_finely_rounded = quanta.max() <= _MAX_FINE_QUANTUM_CELLS * abs(fitted_spacing)
    fallback_centres = centres
    for spacing in _list_candidate_spacings(fitted_spacing):
        origins = centres - spacing * indices
        min_origin, max_origin = (origins - max_errors).max(), (origins + max_errors).min()
        if min_origin > max_origin:
            continue
        mid_origin = (min_origin + max_origin) / 2
        # Most products have cell centres or edges at whole multiples of the spacing.
        aligned_origin = round(2 * mid_origin / spacing) * spacing / 2
        if min_origin <= aligned_origin <= max_origin:
            return aligned_origin + spacing * indices
        if is_finely_rounded and fallback_centres is centres:
            fallback_centres = mid_origin + spacing * indices
    return fallback_centres


def _find_quanta(centres: FloatArray, spacing: float) -> FloatArray | None:
    """Return the resolution to which each value was rounded, or None if there is no sign of rounding."""
    half_precision = centres.astype(np.float16)
    if np.abs(centres - half_precision).max() <= _STORAGE_ERROR_DEGREES:
        return np.spacing(np.abs(half_precision)).astype(float)
    for decimal_count in (1, 2, 3):
        quantum = 10.0**-decimal_count
        is_rounded = np.abs(centres - centres.round(decimal_count)).max() <= _STORAGE_ERROR_DEGREES
        if is_rounded and quantum <= _MAX_FINE_QUANTUM_CELLS * spacing:
            return np.full(len(centres), quantum)
    return None


def _list_candidate_spacings(fitted_spacing: float) -> list[float]:
    """Return spacings near `fitted_spacing`, simplest first: 0.1, then 1/24, then more significant digits."""
    one_digit, *more_digits = (float(f"{fitted_spacing:.{count}g}") for count in (1, 2, 3, 4))
    return [one_digit, 1 / (round(1 / fitted_spacing) or 1), *more_digits, fitted_spacing]
