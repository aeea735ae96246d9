"""Keep a basin's width on the ground when it is transposed on a grid in degrees.

Cells narrow towards the poles, so a basin covers more columns there. Position rows are grouped into latitude
bands, and each band has its own stretch: the number of its columns that equal one column at the basin.
"""

from typing import NamedTuple

import numpy as np

from stormgen.rainfall.grid import FloatArray
from stormgen.rainfall.record import Depths, find_true_runs

_LOG_STRETCH_STEP = 0.05  # Widths are within 2.5%, which changes a depth by less than 0.5%.
_MAX_STRETCH = 4
_MIN_OVERLAP = 1e-6


class KernelBand(NamedTuple):
    """The `kernel` for the position `rows` with one `stretch`. It has `margin` extra columns on each side."""

    rows: slice
    stretch: float
    kernel: Depths
    margin: int


def create_kernel_bands(kernel: Depths, latitudes: FloatArray, actual_row: int) -> tuple[KernelBand, ...]:
    """Return the bands for position rows at `latitudes`, or none if all rows have the actual row's width."""
    cell_widths = np.cos(np.radians(latitudes))
    stretches = (cell_widths[actual_row] / cell_widths).clip(1 / _MAX_STRETCH, _MAX_STRETCH)
    band_indices = np.round(np.log(stretches) / _LOG_STRETCH_STEP)
    if not band_indices.any():
        return ()
    width = kernel.shape[1]
    bands = []
    for band_index in np.unique(band_indices):
        stretch = float(np.exp(band_index * _LOG_STRETCH_STEP))
        overlaps, margin = compute_column_overlaps(np.arange(width), width, stretch)
        # A one-cell basin stands for a point, which has no width to preserve.
        band_kernel, margin = (kernel, 0) if kernel.size == 1 else (kernel @ overlaps, margin)
        bands += [
            KernelBand(slice(start_row, stop_row), stretch, band_kernel, margin)
            for start_row, stop_row in find_true_runs(band_indices == band_index)
        ]
    return tuple(sorted(bands, key=lambda band: band.rows.start))


def compute_column_overlaps(columns: np.ndarray, kernel_width: int, stretch: float) -> tuple[Depths, int]:
    """Return the fraction (column, source column) of each stretched column in each source column.

    `columns` are consecutive, count from the kernel's first column, and are stretched about the kernel's
    centre. The source columns are the same, extended on each side by the margin, which is also returned.
    """
    edges = np.arange(columns[0], columns[-1] + 2)
    stretched_edges = kernel_width / 2 + stretch * (edges - kernel_width / 2)
    margin = int(np.ceil(max(0, edges[0] - stretched_edges[0], stretched_edges[-1] - edges[-1])))
    source_edges = np.arange(edges[0] - margin, edges[-1] + margin + 1)
    overlaps = np.diff(source_edges.clip(stretched_edges[:-1, None], stretched_edges[1:, None])) / stretch
    return np.where(overlaps > _MIN_OVERLAP, overlaps, 0).astype(np.float32), margin
