"""Noise that is correlated in space and time.

It is a member's only source of randomness, so the member's detail persists and moves with the rain.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stormgen.catalog.splits import split_evenly
from stormgen.satellite.field_operations import apply_motion_blur
from stormgen.satellite.tiles import Window, interpolate_regions
from stormgen.satellite.transfer import copy_to_device, draw_normal_on_device

MAX_BAND_CELLS = 2**19
"""The state is updated in bands of rows with at most this many cells, to bound memory."""

# Convective cells grow and decay within an hour, so a streak is shorter than one hour's displacement.
_STREAK_HOURS = 0.8
# A stationary layer at least this wide is stored only at knots, which are one sigma apart.
_MIN_KNOT_SIGMA_CELLS = 4.0
_MARGIN_KNOTS = 3


class NoiseLayer(NamedTuple):
    """One noise field: the sigma of its Gaussian spatial filter, and its one-hour autocorrelation."""

    sigma_cells: float
    autocorrelation: float


class CorrelatedNoise:
    """Gaussian AR(1) fields of about unit variance on a grid of `shape`.

    `advected_layers` move with the rain and are blurred along its path, as an hourly accumulation is.
    `stationary_layers` are fixed to the ground; those stored at knots must come last.

    Only white noise is stored for the whole grid, as float16. The fields are computed one window at a time.
    The state is on the device of the latest velocity. Its values are the same on every device, unless
    `draws_on_device` is set, which is faster for training.
    """

    def __init__(
        self,
        advected_layers: Sequence[NoiseLayer],
        stationary_layers: Sequence[NoiseLayer],
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        self.shape = shape
        self.draws_on_device = False
        self._rng = rng
        self._advected_count = len(advected_layers)
        narrow_layers = [layer for layer in stationary_layers if layer.sigma_cells < _MIN_KNOT_SIGMA_CELLS]
        self._gridded_layers = [*advected_layers, *narrow_layers]
        self._knot_layers = [
            layer for layer in stationary_layers if layer.sigma_cells >= _MIN_KNOT_SIGMA_CELLS
        ]
        self._white_noise = torch.empty(0)
        self._knot_values: list[Tensor] = []

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the state on the CPU, because the receiving worker may have no GPU."""
        knot_values = [values.cpu() for values in self._knot_values]
        return vars(self) | {"_white_noise": self._white_noise.cpu(), "_knot_values": knot_values}

    @property
    def _device(self) -> torch.device:
        return self._white_noise.device

    def advance_state(self, velocity: Tensor, hours: int = 1) -> None:
        """Advance by `hours` at each region's `velocity` (batch, 2, y, x), in cells per hour.

        The first call draws the initial state.
        """
        batch_size = len(velocity)
        self._white_noise = self._white_noise.to(velocity.device)
        self._knot_values = [values.to(velocity.device) for values in self._knot_values]
        if self._white_noise.numel():
            self._advance_white_noise(velocity, hours)
            self._advance_knots(batch_size, hours)
        else:
            self._initialize_state(batch_size)

    def extract_window(self, window: Window) -> Tensor:
        """Return a copy (batch, layer, y, x) of the current state in `window`, for `filter_window`."""
        rows, columns = window
        layers = [self._white_noise[..., rows, columns].float()]
        for knot_values, layer in zip(self._knot_values, self._knot_layers, strict=True):
            knot_rows, row_weights = _compute_knot_weights(rows, layer.sigma_cells, self._device)
            knot_columns, column_weights = _compute_knot_weights(columns, layer.sigma_cells, self._device)
            layers.append(row_weights @ knot_values[..., knot_rows, knot_columns] @ column_weights.T)
        return torch.cat(layers, 1)

    def filter_window(self, window_state: Tensor, velocity: Tensor) -> Tensor:
        """Return noise fields from the output of `extract_window` and its `velocity` (batch, 2, y, x).

        This does not read the state, so it may run after later calls to `advance_state`.
        """
        white_noise, knot_fields = window_state.tensor_split([len(self._gridded_layers)], 1)
        row_count, column_count = white_noise.shape[2:]
        sigmas_cells = copy_to_device([layer.sigma_cells for layer in self._gridded_layers], velocity.device)
        sigmas_cells = sigmas_cells[:, None, None]
        row_response = _compute_frequency_response(sigmas_cells, row_count).mT
        column_response = _compute_frequency_response(sigmas_cells, column_count)[
            ..., : column_count // 2 + 1
        ]
        spectrum = torch.fft.rfft2(white_noise).mul_(row_response * column_response)
        filtered = torch.fft.irfft2(spectrum, (row_count, column_count))
        advected_fields, stationary_fields = filtered.tensor_split([self._advected_count], 1)

        # Averaging along the path reduces the variance, which `variance_correction` restores.
        path_cells = _STREAK_HOURS * velocity
        correlation_area = 4 * math.pi * sigmas_cells[: self._advected_count] ** 2
        variance_correction = (1 + path_cells.square().sum(1, keepdim=True) / correlation_area).sqrt().sqrt()
        advected_fields = apply_motion_blur(advected_fields, path_cells) * variance_correction
        return torch.cat([advected_fields, stationary_fields, knot_fields], 1)

    def _initialize_state(self, batch_size: int) -> None:
        self._white_noise = torch.empty(
            batch_size, len(self._gridded_layers), *self.shape, dtype=torch.float16, device=self._device
        )
        for rows in self._list_bands():
            band = self._white_noise[:, :, rows]
            band.copy_(self._draw_normal(*band.shape))
        self._knot_values = [self._draw_knot_values(batch_size, layer) for layer in self._knot_layers]

    def _advance_white_noise(self, velocity: Tensor, hours: int) -> None:
        row_count, column_count = self.shape
        previous_advected = self._white_noise[:, : self._advected_count].flatten(2).clone()
        correlations = copy_to_device(
            [layer.autocorrelation**hours for layer in self._gridded_layers], self._device
        )
        correlations = correlations[:, None, None]
        row_indices, column_indices = (torch.arange(size, device=self._device).int() for size in self.shape)
        for rows in self._list_bands():
            band = self._white_noise[:, :, rows]
            # Advection is by whole cells, which avoids smoothing, and wraps around the edges of the grid.
            displacement = interpolate_regions(hours * velocity, self.shape, (rows, slice(0, column_count)))
            row_shifts, column_shifts = displacement.round().int().split(1, 1)
            source_rows = (row_indices[rows, None] - row_shifts) % row_count
            source_columns = (column_indices - column_shifts) % column_count
            source_indices = (source_rows * column_count + source_columns).long().flatten(2)
            advected_band = band[:, : self._advected_count]
            gathered = previous_advected.gather(2, source_indices.expand(-1, self._advected_count, -1))
            advected_band.copy_(gathered.view_as(advected_band))

            innovation = self._draw_normal(*band.shape).mul_((1 - correlations**2).sqrt())
            band.copy_(innovation.addcmul_(band.float(), correlations))

    def _advance_knots(self, batch_size: int, hours: int) -> None:
        for index, layer in enumerate(self._knot_layers):
            innovation_scale = (1 - layer.autocorrelation ** (2 * hours)) ** 0.5
            innovation = innovation_scale * self._draw_knot_values(batch_size, layer)
            self._knot_values[index] = layer.autocorrelation**hours * self._knot_values[index] + innovation

    def _list_bands(self) -> list[slice]:
        row_count, column_count = self.shape
        return split_evenly(0, row_count, max(MAX_BAND_CELLS // column_count, 1))

    def _draw_knot_values(self, batch_size: int, layer: NoiseLayer) -> Tensor:
        knot_counts = [math.ceil(size / layer.sigma_cells) + 2 * _MARGIN_KNOTS + 1 for size in self.shape]
        return self._draw_normal(batch_size, 1, *knot_counts)

    def _draw_normal(self, *shape: int) -> Tensor:
        if self.draws_on_device:
            return draw_normal_on_device(self._rng, shape, self._device)
        return copy_to_device(self._rng.standard_normal(shape, np.float32), self._device)


def _compute_frequency_response(sigmas_cells: Tensor, size: int) -> Tensor:
    """Return each layer's Gaussian filter (layer, 1, frequency) along one axis, with unit power gain."""
    exponents = -2 * (math.pi * sigmas_cells * torch.fft.fftfreq(size, device=sigmas_cells.device)) ** 2
    response = torch.exp(exponents.clamp(min=-20))
    return response / response.square().mean(2, keepdim=True).sqrt()


def _compute_knot_weights(cells: slice, sigma_cells: float, device: torch.device) -> tuple[slice, Tensor]:
    """Return the knots near `cells` on one axis, and variance-preserving Gaussian weights (cell, knot)."""
    knots = slice(int(cells.start / sigma_cells), math.ceil(cells.stop / sigma_cells) + 2 * _MARGIN_KNOTS + 1)
    cell_positions = (
        torch.arange(cells.start, cells.stop, device=device)[:, None] / sigma_cells + _MARGIN_KNOTS
    )
    distances = cell_positions - torch.arange(knots.start, knots.stop, device=device)
    return knots, torch.exp(-0.5 * distances.square().clamp(max=40)) / math.pi**0.25
