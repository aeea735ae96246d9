"""Filters that blur along the storm's motion, as accumulating a moving field over one hour does."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stormgen.learning.device import copy_to_device

NOISE_SIGMAS_CELLS = (0.6, 2.0)  # The isotropic smoothing of the two noise fields.
# A floor on the filters' logarithms. Products of smaller responses are subnormal, and slow on a CPU.
MIN_LOG_RESPONSE = -20.0


class MotionBlur:
    """Spectral filters for a batch of grids of `shape`, each with a `velocity` (batch, 2) in cells per hour.

    The filters are periodic, so the grids need padding that is discarded afterwards.
    """

    def __init__(self, velocity: np.ndarray, shape: tuple[int, int], device: torch.device) -> None:
        self.shape = shape
        ky, kx, self.smoothing_response = _compute_spectral_grids(*shape, device)
        # Rain cells grow and decay within the hour, so the kernel is a Gaussian and not a box.
        blur_lengths = (2**0.5 * np.pi * 0.3) * velocity[:, :, None, None, None]
        phase = copy_to_device(blur_lengths[:, 0] * ky, self.smoothing_response) + copy_to_device(
            blur_lengths[:, 1] * kx, self.smoothing_response
        )
        self.motion_response = phase.square_().neg_().clamp_(min=MIN_LOG_RESPONSE).exp_()

    def filter_noise(self, white_spectrum: Tensor) -> Tensor:
        """Return a fine and a coarse motion-blurred noise field of unit variance (batch, 2, y, x).

        `white_spectrum` (batch, 1, y, x // 2 + 1, 2) holds standard normal real and imaginary parts.
        """
        response = self.motion_response * self.smoothing_response
        mean_power = response.square().mean((2, 3), keepdim=True)
        response *= (mean_power * (2 / math.prod(self.shape))).rsqrt_()
        return torch.fft.irfft2(torch.view_as_complex(white_spectrum) * response, self.shape)

    def blur_pattern(self, pattern: Tensor) -> Tensor:
        """Average a float32 `pattern` (batch, 1, y, x) along the motion."""
        return torch.fft.irfft2(torch.fft.rfft2(pattern) * self.motion_response, self.shape)


@lru_cache(16)
def _compute_spectral_grids(
    row_count: int, column_count: int, device: torch.device
) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """Return the wavenumbers in y and x, and the frequency response of each of NOISE_SIGMAS_CELLS."""
    ky = np.fft.fftfreq(row_count)[:, None]
    kx = np.fft.rfftfreq(column_count)
    log_responses = np.stack([-2 * (np.pi * sigma) ** 2 * (ky**2 + kx**2) for sigma in NOISE_SIGMAS_CELLS])
    responses = np.exp(log_responses.clip(min=MIN_LOG_RESPONSE)).astype(np.float32)
    return ky, kx, torch.from_numpy(responses).to(device)
