"""Stochastic baselines that need no training: smooth warping, and RainFARM from pysteps (extra `steps`)."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import numpy as np
from scipy import fft, ndimage

from stormgen.errors import require_extra
from stormgen.rivals.pysteps_dataset import VARIABLE_NAME, build_pysteps_dataset
from stormgen.rivals.refiner import Refiner, repeat_cells
from stormgen.verification.tile_statistics import compute_block_means

# These two affect the appearance of warped maps, but not the CRPS of a cell.
WARP_SMOOTHING_CELLS = 12
WARP_AUTOCORRELATION = 0.9


def create_warping(shift_cells: float = 3.0, shift_hours: float = 1.0, order: int = 0) -> Refiner:
    """Return a refiner that samples each cell at a random offset in space and time, by a spline of `order`.

    The offsets are normal with standard deviations `shift_cells` and `shift_hours`, smooth in space, and
    correlated from hour to hour.
    """
    standard_deviations = np.array([shift_hours, shift_cells, shift_cells], np.float32)[:, None, None]
    innovation_scale = (1 - WARP_AUTOCORRELATION**2) ** 0.5

    def warp_fields(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        row_count, column_count = rain.shape[1:]
        padded_shape = [
            fft.next_fast_len(size + 3 * WARP_SMOOTHING_CELLS, real=True) for size in rain.shape[1:]
        ]
        frequencies = np.hypot(fft.fftfreq(padded_shape[0])[:, None], fft.rfftfreq(padded_shape[1]))
        gaussian = np.exp(-2 * (np.pi * WARP_SMOOTHING_CELLS * frequencies) ** 2).astype(np.float32)
        response = standard_deviations * gaussian / np.linalg.norm(fft.irfft2(gaussian, padded_shape))
        noise = rng.standard_normal((3, *padded_shape), np.float32)
        warped = np.zeros_like(rain)
        if not rain.any():
            return warped

        coordinates = np.indices((1, row_count, column_count))[:, 0]
        for hour in range(len(rain)):
            innovation = innovation_scale * rng.standard_normal(noise.shape, np.float32)
            noise = WARP_AUTOCORRELATION * noise + innovation
            offsets = fft.irfft2(fft.rfft2(noise) * response, padded_shape)[:, :row_count, :column_count]
            coordinates[0] = hour
            warped[hour] = ndimage.map_coordinates(rain, coordinates + offsets, order=order, mode="mirror")
        return warped

    return Refiner(
        warp_fields, factor=1, halo_cells=round(3 * shift_cells), halo_hours=round(3 * shift_hours)
    )


def create_rainfarm(
    factor: int, alpha: float | None = 2.5, kernel: str | None = "gaussian", fusion: bool = False
) -> Refiner:
    """Return RainFARM (Rebora et al., 2006), rescaled to conserve each coarse cell's mean.

    Hours are independent. `alpha` is the spectral slope, or None to estimate it from each hour. `kernel`
    ("gaussian" or "tophat") smooths the coarse cells. `fusion` merges the spectra, and needs a square grid
    with an even number of cells.
    """
    # Importing pysteps prints the path of its configuration file.
    with require_extra("steps", "RainFARM"), contextlib.redirect_stdout(io.StringIO()):
        from pysteps.downscaling.rainfarm import downscale

    def downscale_fields(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        fine = repeat_cells(rain, factor).astype(float)
        with _seed_global_rng(int(rng.integers(2**32))), warnings.catch_warnings(action="ignore"):
            for hour in np.flatnonzero(rain.any((1, 2))):
                # A fine cell is one unit wide, because pysteps counts them with a floating-point `arange`.
                dataset = build_pysteps_dataset(rain[hour, None], factor)
                result = downscale(dataset, factor, alpha, kernel_type=kernel, spectral_fusion=fusion)
                field = result[VARIABLE_NAME].values[0]
                fine[hour] = field.clip(1e-12)  # Smoothing by FFT leaves small negative values.
        corrections = rain / compute_block_means(fine, factor).clip(1e-30)
        return fine * repeat_cells(corrections, factor)

    return Refiner(downscale_fields, factor, halo_cells=1)


@contextlib.contextmanager
def _seed_global_rng(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, which pysteps draws from, and restore its state afterwards."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
