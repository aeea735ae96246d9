"""Synthetic rain for the demo and for tests: moving, textured storms in a spatially homogeneous climate."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import ndimage

from stormgen.rainfall import Grid, RainWriter
from stormgen.rainfall.record import Depths
from stormgen.runtime import PathLike
from stormgen.runtime.time_units import HOURS_PER_YEAR

PRODUCT = "Synthetic climate"
STORMS_PER_YEAR = 60
CENTRE_MARGIN_KM = 70  # Storms are centred up to this far outside the grid, so that its edges are no drier.
_BLOCK_HOURS = 2400
_OVERLAP_HOURS = 48  # Longer than any storm, so that one can continue into the next block.


def generate_synthetic_rain(grid: Grid, hours: int, seed: int) -> Iterator[Depths]:
    """Yield blocks (time, y, x) of hourly depths in mm. Arrivals are Poisson; depths peak in September."""
    rng = np.random.default_rng(seed)
    storm_count = rng.poisson(STORMS_PER_YEAR * hours / HOURS_PER_YEAR)
    onset_indices = np.sort(rng.integers(0, hours, storm_count))
    overlap_mm = np.zeros((_OVERLAP_HOURS, *grid.shape), np.float32)
    for start_index in range(0, hours, _BLOCK_HOURS):
        block_hours = min(_BLOCK_HOURS, hours - start_index)
        block_mm = np.concatenate([overlap_mm, np.zeros((block_hours, *grid.shape), np.float32)])
        is_in_block = (onset_indices >= start_index) & (onset_indices < start_index + block_hours)
        for onset_index in onset_indices[is_in_block]:
            seasonal_factor = 1 + 0.25 * np.cos(2 * np.pi * (onset_index / HOURS_PER_YEAR - 0.7))
            storm_mm = seasonal_factor * _generate_storm(grid, rng)
            offset = onset_index - start_index
            block_mm[offset : offset + len(storm_mm)] += storm_mm
        overlap_mm = block_mm[block_hours:]
        yield block_mm[:block_hours].round(1)


def write_synthetic_record(
    path: PathLike, grid: Grid, years: int, seed: int, outage: slice = slice(0)
) -> None:
    """Write whole calendar years from 2001, labelled as synthetic. The hours in `outage` are missing."""
    times = pd.date_range("2001-01-01T01:00", f"{2001 + years}-01-01", freq="h")
    is_missing = np.zeros(len(times), bool)
    is_missing[outage] = True
    start_index = 0
    with RainWriter(path, grid, times, attrs={"product": PRODUCT}) as writer:
        for block_mm in generate_synthetic_rain(grid, len(times), seed):
            stop_index = start_index + len(block_mm)
            block_mm[is_missing[start_index:stop_index]] = np.nan
            writer.write(start_index, block_mm)
            start_index = stop_index


def _generate_storm(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Return an elliptical storm that grows, moves and decays. Positions are east + i north, in km."""
    duration_h = int(rng.integers(4, 26))
    row_count, column_count = grid.shape
    cells_km = grid.cell_km * (np.arange(column_count) + 1j * np.arange(row_count)[:, None])
    centre_east_km = rng.uniform(-CENTRE_MARGIN_KM, cells_km.real.max() + CENTRE_MARGIN_KM)
    centre_north_km = rng.uniform(-CENTRE_MARGIN_KM, cells_km.imag.max() + CENTRE_MARGIN_KM)
    velocity_km_h = rng.uniform(1, 7) * np.exp(1j * rng.normal(0.6, 0.7))
    major_axis_km = rng.uniform(25, 60)
    rotation = np.exp(-1j * rng.uniform(0, np.pi))
    minor_axis_km = rng.uniform(0.5, 0.9) * major_axis_km

    age_h = np.arange(duration_h)[:, None, None] + 0.5
    displacement_km = velocity_km_h * (age_h - duration_h / 2)
    offsets_km = (cells_km - complex(centre_east_km, centre_north_km) - displacement_km) * rotation
    envelope = np.exp(-((offsets_km.real / major_axis_km) ** 2) - (offsets_km.imag / minor_axis_km) ** 2)

    sigma_cells = 7 / grid.cell_km
    noise = ndimage.gaussian_filter(
        rng.normal(size=envelope.shape), (1, sigma_cells, sigma_cells), mode="wrap"
    )
    texture = np.exp(0.55 * noise / noise.std() - 0.15)
    peak_mm_h = rng.lognormal(2.3, 0.45)
    life_cycle = np.sin(np.pi * age_h / duration_h) ** 2
    return peak_mm_h * life_cycle * (envelope - 0.03).clip(0) * texture
