"""The positions in which a basin may be placed under a storm.

Shifting the basin under a storm by whole cells is equivalent to transposing the storm over the basin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import shapely
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenError
from stormgen.frequency.basin_convolution import BasinMeans, apply_kernel
from stormgen.frequency.cell_width import KernelBand, create_kernel_bands
from stormgen.rainfall import Basin
from stormgen.rainfall.basin_averaging import compute_basin_weights
from stormgen.rainfall.grid import FloatArray, Grid, get_transformer
from stormgen.rainfall.record import Depths

type Mask = NDArray[np.bool_]
type Window = tuple[slice, slice]
"""The rows and columns of a rectangle of grid cells."""

MAX_DEFAULT_DOMAIN_KM = 1000
_MIN_FRACTION_IN_DOMAIN = 0.9
_SLIVER_FRACTION = 1e-3
_TOUCH_OFFSETS_CELLS = (-0.48, 0, 0.48)


@dataclass(frozen=True)
class Placements:
    """A basin's `kernel` of area fractions, and its positions within the grid window `rows`, `columns`.

    `factor` (position row, position column) multiplies the rain in each position, and is zero where the basin
    may not be placed. `actual_position` is the index in `factor` of the basin's true location. `bands`
    replace the kernel where a grid in degrees has cells of other widths.
    """

    name: str
    area_km2: float
    kernel: Depths
    rows: slice
    columns: slice
    factor: Depths
    actual_position: tuple[int, int]
    bands: tuple[KernelBand, ...] = ()

    @property
    def position_count(self) -> int:
        return self.factor.size

    @property
    def kernel_centroid(self) -> FloatArray:
        """The area-weighted mean row and column of the kernel."""
        return (np.indices(self.kernel.shape) * self.kernel).sum((1, 2))

    def compute_means(self, fields: Depths) -> Depths:
        """Convert `fields` (time, y, x) on the window to mm (time, position); NaN where coverage is low."""
        return self.create_basin_means()(fields)[0]

    def create_basin_means(self) -> BasinMeans:
        return BasinMeans([self.kernel], [self.factor], [self.bands])

    def compute_position_areas(self) -> FloatArray:
        """Return the ground area that each flat position represents, relative to the actual position."""
        areas = np.ones(self.factor.shape)
        for band in self.bands:
            areas[band.rows] = 1 / band.stretch
        return areas.ravel()


def create_fixed_placements(grid: Grid, basin: Basin) -> list[Placements]:
    """Return placements for each polygon of `basin`, with its actual location as the only position."""
    weights = compute_basin_weights(grid, basin)
    window_shape = grid.select_window(weights.rows, weights.columns).shape
    placements = []
    for index, name in enumerate(basin.names or [""]):
        fractions = weights.area_fractions[[index]].toarray().reshape(window_shape)
        # Drop the slivers that arise where a polygon follows a cell boundary.
        fractions[fractions < _SLIVER_FRACTION * fractions.max()] = 0
        rows, columns = _find_bounding_window(fractions > 0)
        placements.append(
            Placements(
                name=name,
                area_km2=float(weights.areas_km2[index]),
                kernel=(fractions[rows, columns] / fractions.sum()).astype(np.float32),
                rows=shift_slice(rows, weights.rows.start),
                columns=shift_slice(columns, weights.columns.start),
                factor=np.ones((1, 1), np.float32),
                actual_position=(0, 0),
            )
        )
    return placements


def select_central_cell(fixed: Placements) -> Placements:
    """Return fixed placements for the nearly full cell of a basin that is nearest to its centroid.

    That cell stands for point rainfall in the areal reduction factor.
    """
    full_cells = np.argwhere(fixed.kernel >= 0.9 * fixed.kernel.max())
    distances = np.hypot(*(full_cells - fixed.kernel_centroid).T)
    row, column = full_cells[distances.argmin()] + [fixed.rows.start, fixed.columns.start]
    return replace(
        fixed, kernel=np.ones((1, 1), np.float32), rows=slice(row, row + 1), columns=slice(column, column + 1)
    )


def compute_domain_mask(grid: Grid, domain: Basin | None) -> Mask:
    """Return whether each cell's centre lies in the transposition `domain`. None selects the whole grid."""
    if domain is None:
        width_km = max(np.multiply(grid.shape[::-1], grid.sides_km))
        if width_km > MAX_DEFAULT_DOMAIN_KM:
            raise StormGenError(
                t"The rain is {width_km:,.0f} km across, too wide to have one climate; "
                t"give a transposition domain with {Parameter('domain')}."
            )
        return np.ones(grid.shape, bool)
    domain = domain.to_equal_area()
    x, y = get_transformer(grid.crs, domain.crs).transform(*np.meshgrid(grid.x, grid.y))
    return shapely.contains_xy(shapely.union_all(domain.shapes), x, y)


def compute_touched_cells(grid: Grid, domain: Basin | None) -> Mask:
    """Return whether the centre, a corner or a side's midpoint of each cell is in `domain`; None is all."""
    if domain is None:
        return np.ones(grid.shape, bool)
    masks = [
        compute_domain_mask(
            Grid(grid.x + x_offset * grid.dx, grid.y + y_offset * grid.dy, grid.crs, grid.dx, grid.dy), domain
        )
        for x_offset, y_offset in product(_TOUCH_OFFSETS_CELLS, repeat=2)
    ]
    return np.logical_or.reduce(masks)


def create_transposed_placements(
    fixed: Placements,
    grid: Grid,
    domain_mask: Mask,
    design_field: Depths | None = None,
    *,
    use_corner_rule: bool = False,
) -> Placements:
    """Extend `fixed` placements to every position in which the basin lies entirely on `domain_mask`.

    With a `design_field` (y, x), rain is multiplied by the field's mean over the actual basin location
    divided by its mean over the position. `use_corner_rule` selects RainyDay's positions instead: the basin
    lies in the domain's bounding box, and the north-west cell of its own bounding box lies in the domain.
    """
    basin_window = fixed.rows, fixed.columns
    label = f"The basin {fixed.name}".strip()
    if (fixed.kernel * domain_mask[basin_window]).sum() < _MIN_FRACTION_IN_DOMAIN:
        raise StormGenError(
            t"{label} is not inside the domain; give a {Parameter('domain')} that contains it."
        )
    domain_mask = domain_mask.copy()
    domain_mask[basin_window] |= fixed.kernel > 0
    rows, columns = _find_bounding_window(domain_mask)
    actual_position = fixed.rows.start - rows.start, fixed.columns.start - columns.start

    kernel_height = len(fixed.kernel)
    bands: tuple[KernelBand, ...] = ()
    if grid.crs.is_geographic:
        first_latitudes = grid.y[rows.start : rows.stop - kernel_height + 1]
        latitudes = first_latitudes + fixed.kernel_centroid[0] * grid.dy
        bands = create_kernel_bands(fixed.kernel, latitudes, actual_position[0])

    is_usable = np.ones(grid.shape, bool) if use_corner_rule else domain_mask
    if design_field is not None:
        is_usable = is_usable & (design_field > 0)
    is_excluded = ~is_usable[rows, columns]
    footprints = [band._replace(kernel=np.sign(band.kernel)) for band in bands]
    excluded_cell_counts = apply_kernel(
        is_excluded.astype(np.float32), np.sign(fixed.kernel), footprints, outside_value=1
    )
    factor = (excluded_cell_counts < 0.5).astype(np.float32)
    if use_corner_rule:
        has_corner_in_domain = domain_mask[rows, columns][kernel_height - 1 :, : factor.shape[1]].copy()
        has_corner_in_domain[actual_position] = True
        factor *= has_corner_in_domain
    if design_field is not None:
        if not factor[actual_position]:
            raise StormGenError(
                t"{label} has no positive design depth; give {Parameter('rescale')} a raster that covers it."
            )
        basin_field = design_field[basin_window]
        basin_maximum = np.nanmax(basin_field)
        relative_field = design_field[rows, columns] / basin_maximum
        design_means = apply_kernel(np.where(is_excluded, 1, relative_field), fixed.kernel, bands, 1)
        factor *= design_means[actual_position] / design_means
    return replace(
        fixed, rows=rows, columns=columns, factor=factor, actual_position=actual_position, bands=bands
    )


def compute_density_weights(placements: Placements, storm_positions: Sequence[int]) -> FloatArray:
    """Return a weight from 0 to 1 for each position: how similar its storm density is to the basin's.

    The density of `storm_positions` is a Gaussian kernel estimate with Scott's bandwidth, corrected at the
    edge of the domain. The weight is the smaller of the two densities divided by the larger.
    """
    is_allowed = placements.factor > 0
    counts = np.bincount(storm_positions, minlength=is_allowed.size).reshape(is_allowed.shape)
    storm_rows, storm_columns = np.unravel_index(storm_positions, is_allowed.shape)
    row_smoother = _create_gaussian_smoother(is_allowed.shape[0], storm_rows)
    column_smoother = _create_gaussian_smoother(is_allowed.shape[1], storm_columns)
    edge_correction = row_smoother @ is_allowed @ column_smoother + 1e-12
    density = (row_smoother @ counts @ column_smoother) / edge_correction + 1e-12
    ratio = density / density[placements.actual_position]
    return (np.minimum(ratio, 1 / ratio) * is_allowed).ravel()


def _create_gaussian_smoother(length: int, samples: NDArray[np.intp]) -> FloatArray:
    bandwidth = max(1.0, samples.std() * len(samples) ** (-1 / 6))
    offsets = np.subtract.outer(np.arange(length), np.arange(length))
    return np.exp(-0.5 * (offsets / bandwidth) ** 2)


def _find_bounding_window(mask: Mask) -> Window:
    rows = np.flatnonzero(mask.any(1))
    columns = np.flatnonzero(mask.any(0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def compute_enclosing_window(placements: Sequence[Placements]) -> Window:
    """Return the smallest window that contains the windows of all `placements`."""

    def enclose_slices(slices: list[slice]) -> slice:
        return slice(min(part.start for part in slices), max(part.stop for part in slices))

    rows = enclose_slices([placement.rows for placement in placements])
    columns = enclose_slices([placement.columns for placement in placements])
    return rows, columns


def shift_slice(indices: slice, offset: int) -> slice:
    """Return `indices` with `offset` added to its start and stop."""
    return slice(indices.start + offset, indices.stop + offset)
