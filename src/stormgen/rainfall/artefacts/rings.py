"""Detect rings and discs: rain that ends abruptly on a circle, around a radar or a faulty gauge."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stormgen.rainfall.artefacts.steep_cells import (
    MIN_DEPTH_MM,
    Resolution,
    SteepCells,
    group_adjacent_cells,
)
from stormgen.rainfall.grid import FloatArray
from stormgen.rainfall.record import Depths

type Points = NDArray[np.complex128]
"""Positions as x + iy, in km from the centre of the first cell."""

MIN_PEAK_MM = 20.0
_MIN_RADIUS_KM = 18.0
_MAX_RADIUS_KM = 150.0  # The edge of a radar's coverage, which cuts off real rain, is further away.
_MIN_RADIUS_SAMPLES = 5
_MIN_EDGE_POINTS = 10
_MIN_EDGE_RATIO = 5
_MAX_FRINGE_FRACTION = 0.07
_MAX_INNER_RISE_FRACTION = 0.45
_SECTOR_COUNT = 36
_MIN_VISIBLE_SECTORS = 7
_MIN_EDGE_SECTOR_FRACTION = 0.65
_SECTOR_DIRECTIONS = np.exp(2j * np.pi * np.arange(_SECTOR_COUNT) / _SECTOR_COUNT)
_TRIAL_FRACTIONS = np.random.default_rng(0).random((3, 48))


class _Circle(NamedTuple):
    """A centre, as x + iy from the centre of the first cell, and a radius, both in km."""

    centre_km: complex
    radius_km: float


def find_ring_cells(steep: SteepCells, peaks_mm: Depths) -> Iterator[NDArray[np.intp]]:
    """Yield the coordinates (3, cell) of each ring or disc. `peaks_mm` is each step's largest depth."""
    resolution = steep.resolution
    # Products on 1 km cells are often interpolated from 4 km, so edges are sampled about 2 km apart or more.
    stride = resolution.flank_cells // 2
    sample_km = stride * resolution.cell_km
    min_radius_km = max(_MIN_RADIUS_KM, _MIN_RADIUS_SAMPLES * sample_km)
    is_heavy_step = peaks_mm >= MIN_PEAK_MM * resolution.depth_factor
    coordinates, points_km = _find_edge_points(steep, is_heavy_step, stride)
    lattice_coordinates = coordinates // np.array([[1], [stride], [stride]])
    for group in group_adjacent_cells(lattice_coordinates, 1.4 * min_radius_km / sample_km):
        circle = _propose_circle(points_km[group], min_radius_km, 0.6 * sample_km)
        if circle is None:
            continue
        step = coordinates[0, group[0]]
        is_near = abs(abs(points_km - circle.centre_km) - circle.radius_km) <= sample_km
        arc_points_km = points_km[is_near & (coordinates[0] == step)]
        if not _covers_visible_circle(steep.fields[step], circle, arc_points_km, resolution):
            continue
        circle = _fit_circle(arc_points_km)
        if min_radius_km <= circle.radius_km <= _MAX_RADIUS_KM:
            cells = _select_ring_cells(steep.fields[step], circle, resolution, sample_km)
            if cells is not None:
                yield np.stack([np.full_like(cells[0], step), *cells])


def _find_edge_points(
    steep: SteepCells, is_heavy_step: NDArray[np.bool_], stride: int
) -> tuple[NDArray[np.intp], Points]:
    """Return the coordinates of the cells at an abrupt edge, and where the depth halves, as x + iy in km."""
    steps, rows, columns = steep.coordinates
    positions = np.flatnonzero(is_heavy_step[steps] & (rows % stride == 0) & (columns % stride == 0))
    side_x_km, side_y_km = steep.resolution.sides_km
    depths_mm = steep.depths_mm[positions]
    offsets = stride * np.array([-2, -1, 1, 2])
    edge_positions = []
    points_km = []
    for row_direction, column_direction in (0, 1), (0, -1), (1, 0), (-1, 0):
        innermost_mm, inner_mm, next_mm, outer_mm = steep.read_neighbours(
            steep.indices[positions], row_direction * offsets, column_direction * offsets
        )
        level_mm = np.fmax(inner_mm, depths_mm) / 2
        is_edge = (depths_mm >= level_mm) & (next_mm < level_mm) & (outer_mm * _MIN_EDGE_RATIO <= depths_mm)
        is_edge &= ~(innermost_mm > 3 * level_mm)  # This would be the gradual flank of a shower.
        shifts = stride * (depths_mm - level_mm)[is_edge] / (depths_mm - next_mm)[is_edge]
        selected = positions[is_edge]
        x_km = (columns[selected] + column_direction * shifts) * side_x_km
        y_km = (rows[selected] + row_direction * shifts) * side_y_km
        edge_positions.append(selected)
        points_km.append(x_km + 1j * y_km)
    return steep.coordinates[:, np.concatenate(edge_positions)], np.concatenate(points_km)


def _propose_circle(points_km: Points, min_radius_km: float, tolerance_km: float) -> _Circle | None:
    """Find a circle by RANSAC, because real rain and a ring's inner edge add points that are not on it."""
    first, second, third = points_km[(_TRIAL_FRACTIONS * len(points_km)).astype(int)]
    with np.errstate(all="ignore"):  # Collinear points have no circumcentre, and then no inliers.
        ratios = (third - first) / (second - first)
        centres_km = first + (second - first) * (ratios - abs(ratios) ** 2) / (2j * ratios.imag)
        radii_km = abs(first - centres_km)
        errors_km = abs(points_km - centres_km[:, None]) - radii_km[:, None]
    is_allowed = (radii_km >= min_radius_km) & (radii_km <= _MAX_RADIUS_KM)
    inlier_counts = (abs(errors_km) <= tolerance_km).sum(1) * is_allowed
    best_index = inlier_counts.argmax()
    if inlier_counts[best_index] < _MIN_EDGE_POINTS:
        return None
    return _Circle(centres_km[best_index], radii_km[best_index])


def _covers_visible_circle(field: Depths, circle: _Circle, points_km: Points, resolution: Resolution) -> bool:
    """Return whether `points_km` lie in half of the circle's sectors with data. This test is a cheap one."""
    samples_km = circle.centre_km + circle.radius_km * _SECTOR_DIRECTIONS
    columns = np.rint(samples_km.real / resolution.sides_km[0]).astype(int)
    rows = np.rint(samples_km.imag / resolution.sides_km[1]).astype(int)
    is_inside = (rows >= 0) & (rows < field.shape[0]) & (columns >= 0) & (columns < field.shape[1])
    visible_count = np.count_nonzero(field[rows[is_inside], columns[is_inside]] >= 0)
    covered_count = np.count_nonzero(np.bincount(_compute_sectors(points_km - circle.centre_km)))
    return int(covered_count) >= max(_MIN_VISIBLE_SECTORS - 1, int(visible_count) / 2)


def _compute_sectors(offsets_km: Points) -> NDArray[np.intp]:
    return np.rint(np.angle(offsets_km) * _SECTOR_COUNT / (2 * np.pi)).astype(int) % _SECTOR_COUNT


def _fit_circle(points_km: Points) -> _Circle:
    """Fit a circle by linear least squares."""
    design = np.stack([2 * points_km.real, 2 * points_km.imag, np.ones(len(points_km))], 1)
    x_km, y_km, _ = np.linalg.lstsq(design, abs(points_km) ** 2)[0]
    centre_km = complex(x_km, y_km)
    return _Circle(centre_km, float(abs(points_km - centre_km).mean()))


def _select_ring_cells(
    field: Depths, circle: _Circle, resolution: Resolution, sample_km: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]] | None:
    """Return the rows and columns of the ring whose edge is near `circle`, or None if there is no ring."""
    side_x_km, side_y_km = resolution.sides_km
    reach_km = circle.radius_km + 5 * sample_km
    x_km = np.arange(field.shape[1]) * side_x_km - circle.centre_km.real
    y_km = np.arange(field.shape[0]) * side_y_km - circle.centre_km.imag
    columns = np.flatnonzero(abs(x_km) <= reach_km)
    rows = np.flatnonzero(abs(y_km) <= reach_km)
    window_mm = field[np.ix_(rows, columns)]
    offsets_km = x_km[columns] + 1j * y_km[rows, None]
    sectors = _compute_sectors(offsets_km)
    distances = np.where(window_mm >= 0, (abs(offsets_km) - circle.radius_km) / sample_km, np.nan)
    min_depth_mm = MIN_DEPTH_MM * resolution.depth_factor

    # The circle of a thin ring may have been fitted to its inner edge, or between its two edges.
    for shift in (0, 1, 2, 3):
        if _has_circular_edge(window_mm, distances - shift, sectors, min_depth_mm):
            is_ring = _mask_ring(window_mm, distances - shift)
            if window_mm[is_ring].max() >= MIN_PEAK_MM * resolution.depth_factor:
                ring_rows, ring_columns = np.nonzero(is_ring)
                return rows[ring_rows], columns[ring_columns]
    return None


def _has_circular_edge(
    window_mm: Depths, distances: FloatArray, sectors: NDArray[np.intp], min_depth_mm: float
) -> bool:
    """Return whether the depth falls in one step, where `distances` are zero, on most of the visible circle.

    A real storm fails even if it is round, because its depth tapers off over the next cells.
    """

    def compute_sector_means(start_distance: float, stop_distance: float) -> FloatArray:
        is_in_band = (distances >= start_distance) & (distances < stop_distance)
        sums_mm = np.bincount(sectors[is_in_band], window_mm[is_in_band], _SECTOR_COUNT)
        counts = np.bincount(sectors[is_in_band], minlength=_SECTOR_COUNT)
        return sums_mm / np.where(counts, counts, np.nan)

    inside_mm = compute_sector_means(-1.5, -0.25)
    fringe_mm = compute_sector_means(0.5, 1.75)
    background_mm = np.nan_to_num(compute_sector_means(1.75, 3.5))
    visible_count = np.count_nonzero(inside_mm + fringe_mm >= 0)
    is_edge = (inside_mm >= min_depth_mm) & (inside_mm >= _MIN_EDGE_RATIO * background_mm)
    is_edge &= abs(fringe_mm - background_mm) <= _MAX_FRINGE_FRACTION * inside_mm
    if is_edge.sum() < max(_MIN_VISIBLE_SECTORS, _MIN_EDGE_SECTOR_FRACTION * visible_count):
        return False
    inner_rises_mm = np.nan_to_num(compute_sector_means(-2.75, -1.5) - inside_mm)
    return bool(np.median(inner_rises_mm[is_edge] / inside_mm[is_edge]) <= _MAX_INNER_RISE_FRACTION)


def _mask_ring(window_mm: Depths, distances: FloatArray) -> NDArray[np.bool_]:
    """Return the cells from the edge inwards, as far as they stand out from the rain around the circle."""
    threshold_mm = 2 * np.median(window_mm[(distances >= 1) & (distances < 3)])
    inner_distance = -1.5
    while True:
        band_mm = window_mm[(distances >= inner_distance - 1) & (distances < inner_distance)]
        inner_distance -= 1
        if not len(band_mm) or np.median(band_mm) <= threshold_mm:
            return (distances >= inner_distance) & (distances < 2) & (window_mm > threshold_mm)
