"""Array operations that the verification measures share."""

import numpy as np

type Arrays = dict[str, np.ndarray]
"""Statistics by name."""


def divide_or_nan(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    """Return the quotient, or NaN where the denominator is zero."""
    return numerator / np.where(np.equal(denominator, 0), np.nan, denominator)


def pad_to_hours(series: np.ndarray, hours: int) -> np.ndarray:
    """Extend `series` (time, ...) with NaN to a length of `hours`."""
    padding = np.full((hours - len(series), *series.shape[1:]), np.nan, series.dtype)
    return np.concatenate([series, padding])


def sum_cell_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each hour's sum over cells of the product of two arrays (time, y, x)."""
    return np.einsum("tyx,tyx->t", first, second).astype(float)


def count_leading_true(mask: np.ndarray) -> int:
    """Return the number of elements of the one-dimensional `mask` before its first False."""
    return int(np.logical_and.accumulate(mask).sum())
