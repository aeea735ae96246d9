"""The common type of the baselines for correction and downscaling, and the simplest one: interpolation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from PIL import Image
from scipy import ndimage

from stormgen.rainfall import Grid
from stormgen.rainfall.record import Depths, LazyRain, create_record

_FILTER_BY_METHOD = {
    "raw": Image.Resampling.NEAREST,
    "linear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


@dataclass(frozen=True)
class Refiner:
    """A method that converts input rain into members whose cells are `factor` times finer.

    `refine_fields(rain, rng)` returns one member for fields (time, y, x; mm) that have no gaps. An output
    value depends on the input up to `halo_cells` and `halo_hours` away.
    """

    refine_fields: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    factor: int
    halo_cells: int = 2
    halo_hours: int = 0

    def __call__(self, coarse: xr.DataArray, member_count: int = 1, seed: int = 0) -> xr.DataArray:
        """Return a lazy record (member, time, y, x), which is missing where `coarse` is.

        Member k is computed from member k of `coarse`, modulo its size. Each window that is read draws its
        own noise, so call `load()` on a stochastic result that must be one consistent field.
        """
        coarse_members = list(coarse.variable) if "member" in coarse.dims else [coarse.variable]
        grid = Grid.from_rain(coarse).subdivide_cells(self.factor)

        def read_window(
            member_indices: np.ndarray, time_indices: np.ndarray, rows: slice, columns: slice
        ) -> Depths:
            start_index = max(time_indices[0] - self.halo_hours, 0)
            hours = slice(start_index, time_indices[-1] + 1 + self.halo_hours)
            coarse_rows, output_rows = self._add_halo(rows)
            coarse_columns, output_columns = self._add_halo(columns)
            members = []
            for index in member_indices:
                fields = coarse_members[index % len(coarse_members)][
                    hours, coarse_rows, coarse_columns
                ].values
                rng = np.random.default_rng(
                    [seed, index, start_index, coarse_rows.start, coarse_columns.start]
                )
                member = self.generate_member(fields, rng)
                members.append(member[time_indices - start_index, output_rows, output_columns])
            return np.stack(members)

        shape = max(member_count, len(coarse_members)), coarse.sizes["time"], *grid.shape
        coords = {name: coarse[name].variable for name in ("time", "step", "present")} | grid.build_coords()
        return create_record(LazyRain(read_window, shape), coords, {})

    def _add_halo(self, fine_cells: slice) -> tuple[slice, slice]:
        """Return the coarse cells that `fine_cells` depend on, and where `fine_cells` lie in their output."""
        coarse_start = max(fine_cells.start // self.factor - self.halo_cells, 0)
        coarse_stop = math.ceil(fine_cells.stop / self.factor) + self.halo_cells
        offset = self.factor * coarse_start
        return slice(coarse_start, coarse_stop), slice(fine_cells.start - offset, fine_cells.stop - offset)

    def generate_member(self, coarse: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Refine fields (time, y, x; mm) that may have gaps. The gaps remain in the result."""
        fine = self.refine_fields(fill_from_nearest(coarse), rng).astype(np.float32)
        return np.where(repeat_cells(np.isnan(coarse), self.factor), np.nan, fine)


def fill_from_nearest(rain: np.ndarray) -> np.ndarray:
    """Fill each missing cell of (time, y, x) from the nearest valid cell in its hour, or else in another."""
    is_missing = np.isnan(rain)
    if is_missing.all() or not is_missing.any():
        return np.nan_to_num(rain)
    hour_distance = sum(rain.shape[1:])  # This exceeds any distance within one hour.
    nearest_indices = ndimage.distance_transform_edt(
        is_missing, sampling=(hour_distance, 1, 1), return_distances=False, return_indices=True
    )
    return rain[tuple(nearest_indices)]


def repeat_cells(coarse: np.ndarray, factor: int) -> np.ndarray:
    """Replace each cell of (..., y, x) with a square of `factor` equal cells a side."""
    return coarse.repeat(factor, -1).repeat(factor, -2)


def create_interpolation(method: str, factor: int) -> Refiner:
    """Return an interpolating refiner whose output is never negative.

    The `method` "raw" repeats each cell; "linear" and "bicubic" interpolate between cell centres.
    """

    def interpolate_fields(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        image_size = factor * rain.shape[2], factor * rain.shape[1]
        images = (Image.fromarray(field) for field in rain.astype(np.float32))
        return np.array([image.resize(image_size, _FILTER_BY_METHOD[method]) for image in images]).clip(0)

    return Refiner(interpolate_fields, factor)


def chain_refiners(first: Refiner, second: Refiner) -> Refiner:
    """Return a refiner that applies `second` to the result of `first`."""

    def refine_fields(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return second.refine_fields(first.refine_fields(rain, rng), rng)

    return Refiner(
        refine_fields,
        factor=first.factor * second.factor,
        halo_cells=first.halo_cells + second.halo_cells,
        halo_hours=first.halo_hours + second.halo_hours,
    )
