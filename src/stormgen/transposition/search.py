"""Choose a storm's placements: the one with the most rain on the basin, or random ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from stormgen.frequency.placement import compute_domain_mask
from stormgen.rainfall import Basin, Grid
from stormgen.rainfall.grid import LONLAT
from stormgen.rainfall.record import Depths
from stormgen.transposition.depth_map import DepthMap, DepthMapper
from stormgen.transposition.geometry import Position, Remapping, TargetBasin
from stormgen.transposition.source_storms import SourceStorm

MAX_CACHED_VALUES = 2**26
_HALF_CELL_SHIFTS = ((0, 0), (0.5, 0), (0, 0.5), (0.5, 0.5))
_REFINED_MAXIMUM_COUNT = 3
_MIN_REFINED_FRACTION = 0.9  # Of the largest depth in the map.
_REFINEMENT_STEPS_CELLS = (0.25, 0.125)
_NEARBY_RADIUS_CELLS = 3
_NEARBY_CELL_COUNT = (2 * _NEARBY_RADIUS_CELLS + 1) ** 2
_MAX_MOVES_PER_STEP = 4
_MIN_RELATIVE_GAIN = 1e-5
_MAX_DRAWS_PER_MEMBER = 20


class Placement(NamedTuple):
    """A `Position`, the first step of the window that is used, and that window's basin depth."""

    column: float
    row: float
    rotation_degrees: float
    start_index: int
    depth_mm: float

    @property
    def position(self) -> Position:
        return Position(self.column, self.row, self.rotation_degrees)


class SearchJob(NamedTuple):
    """Batch `batch_index` of one storm's placements. `random_count` is 0 for the maximum placement."""

    storm_index: int
    batch_index: int
    random_count: int


class SearchResult(NamedTuple):
    """`placements` is empty if the storm is too weak. `max_depth_mm` is -inf if no position has data."""

    placements: list[Placement]
    max_depth_mm: float
    artefact_count: int = 0


class CachedStorm:
    """Reads windows of `storm`, from memory if all of its rain has at most `MAX_CACHED_VALUES` values."""

    def __init__(self, storm: SourceStorm) -> None:
        self._storm = storm
        self._depths_mm: Depths | None = None
        if len(storm.steps) * np.prod(storm.grid.shape) <= MAX_CACHED_VALUES:
            self._depths_mm = storm.read_window(storm.steps, slice(None), slice(None))

    def read_window(self, steps: range, rows: slice, columns: slice) -> Depths:
        """As `SourceStorm.read_window`, for `steps` within the storm."""
        if self._depths_mm is None:
            return self._storm.read_window(steps, rows, columns)
        first_index = self._storm.steps.start
        return self._depths_mm[steps.start - first_index : steps.stop - first_index, rows, columns]


@dataclass(frozen=True)
class PlacementSearch:
    """Finds placements with at least `min_depth_mm` in up to `window_steps`. Call it with a `SearchJob`.

    Positions are compared on `coarse_target`, which is faster, and the results' depths are those on `target`.
    """

    storms: Sequence[SourceStorm]
    target: TargetBasin
    coarse_target: TargetBasin
    window_steps: int
    rotations: Sequence[float]
    domain: Basin | None
    min_depth_mm: float
    seed: int
    _mapper_cache: list[tuple[Grid, object, DepthMapper | None]] = field(default_factory=list)

    def __call__(self, job: SearchJob) -> Iterator[SearchResult]:
        storm, count_artefacts = self.storms[job.storm_index].screen_artefacts()
        mapper = self._get_mapper(storm, is_random=job.random_count > 0)
        if mapper is None:
            yield SearchResult([], -np.inf)
            return
        reader = CachedStorm(storm)
        depth_map = mapper.compute_map(reader.read_window, storm.steps, self._get_window_steps(storm))
        if job.random_count:
            placements = self._draw_placements(storm, reader, depth_map, job)
            yield SearchResult(placements, float(depth_map.depths_mm.max()), count_artefacts())
            return
        best = max(
            self._iterate_maxima(storm, reader, mapper, depth_map),
            key=lambda item: item.depth_mm,
            default=None,
        )
        max_depth_mm = -np.inf if best is None else best.depth_mm
        is_wet_enough = max_depth_mm > 0 and max_depth_mm >= self.min_depth_mm
        yield SearchResult([best] if best and is_wet_enough else [], max_depth_mm, count_artefacts())

    def _get_window_steps(self, storm: SourceStorm) -> int:
        return min(self.window_steps, len(storm.steps))

    def _get_mapper(self, storm: SourceStorm, *, is_random: bool) -> DepthMapper | None:
        """Return the mapper of the storm's grid and tile, or None if they are outside the domain."""
        cached = self._mapper_cache
        if not (cached and cached[0][:2] == (storm.grid, storm.tile)):
            is_allowed = np.zeros(storm.grid.shape, bool)
            is_allowed[storm.tile] = True
            if self.domain is not None:
                is_allowed &= compute_domain_mask(storm.grid, self.domain)
            mapper = None
            if is_allowed.any():
                shifts = _HALF_CELL_SHIFTS[:1] if is_random else _HALF_CELL_SHIFTS
                offsets = [
                    Position(column, row, rotation) for rotation in self.rotations for column, row in shifts
                ]
                min_fraction = 0 if is_random else _MIN_REFINED_FRACTION
                mapper = DepthMapper(storm.grid, is_allowed, self.coarse_target, offsets, min_fraction)
            cached[:] = [(storm.grid, storm.tile, mapper)]
        return cached[0][2]

    def _evaluate_position(
        self,
        storm: SourceStorm,
        reader: CachedStorm,
        target: TargetBasin,
        start_index: int,
        position: Position,
    ) -> Placement:
        """Return the wettest window that overlaps the one at `start_index`, with its depth on `target`."""
        window_steps = self._get_window_steps(storm)
        steps = range(
            max(storm.steps.start, start_index - window_steps + 1),
            min(storm.steps.stop, start_index + 2 * window_steps - 1),
        )
        remapping = Remapping.from_position(storm.grid, position, target.basin_window)
        fields = remapping.remap_fields(
            reader.read_window(steps, remapping.weights.rows, remapping.weights.columns)
        )
        basin_depths_mm = target.weights.compute_mean(fields)[:, 0]
        totals_mm = sliding_window_view(basin_depths_mm, window_steps).sum(1)
        totals_mm[np.isnan(totals_mm)] = -np.inf
        return Placement(*position, steps[int(totals_mm.argmax())], float(totals_mm.max()))

    def _iterate_maxima(
        self, storm: SourceStorm, reader: CachedStorm, mapper: DepthMapper, depth_map: DepthMap
    ) -> Iterator[Placement]:
        """Yield the highest local maxima of `depth_map`, refined to a fraction of a cell."""
        depths_mm = depth_map.depths_mm.max(0)
        is_candidate = depths_mm == ndimage.maximum_filter(depths_mm, 3, mode="nearest")
        is_candidate &= np.isfinite(depths_mm) & (depths_mm >= _MIN_REFINED_FRACTION * depths_mm.max())
        candidates = np.argwhere(is_candidate)[np.argsort(-depths_mm[is_candidate], kind="stable")]
        for row, column in candidates[:_REFINED_MAXIMUM_COUNT].tolist():
            # At the edge of the data, the map can accept a position in which a target cell is incomplete.
            for start_index, position in _iterate_nearby_positions(mapper, depth_map, row, column):
                placement = self._evaluate_position(storm, reader, self.target, start_index, position)
                if np.isfinite(placement.depth_mm):
                    yield placement
                    yield self._refine_position(storm, reader, placement.start_index, position)
                    break

        # A basin that only just fits the grid may have no position but its actual one.
        column, row = storm.grid.locate_points(*self.target.centroid_lonlat, LONLAT)
        is_on_grid = 0 <= row < len(storm.grid.y) and 0 <= column < len(storm.grid.x)
        if (
            np.isfinite(depths_mm).sum() <= _NEARBY_CELL_COUNT
            and is_on_grid
            and mapper.is_allowed[int(row), int(column)]
        ):
            for rotation, start_index in product(
                self.rotations, storm.steps[:: self._get_window_steps(storm)]
            ):
                position = Position(float(column) - 0.5, float(row) - 0.5, rotation)
                yield self._evaluate_position(storm, reader, self.target, start_index, position)

    def _refine_position(
        self, storm: SourceStorm, reader: CachedStorm, start_index: int, position: Position
    ) -> Placement:
        """Maximize the basin depth by compass search."""
        evaluate_position = cache(
            partial(self._evaluate_position, storm, reader, self.coarse_target, start_index)
        )
        best = evaluate_position(position)
        for step in _REFINEMENT_STEPS_CELLS:
            for _ in range(_MAX_MOVES_PER_STEP):
                neighbours = [
                    evaluate_position(best.position.shift(east, north))
                    for east, north in ((step, 0), (-step, 0), (0, step), (0, -step))
                ]
                wettest = max(neighbours, key=lambda placement: placement.depth_mm)
                if wettest.depth_mm <= best.depth_mm * (1 + _MIN_RELATIVE_GAIN):
                    break
                best = wettest
        return self._evaluate_position(storm, reader, self.target, best.start_index, best.position)

    def _draw_placements(
        self, storm: SourceStorm, reader: CachedStorm, depth_map: DepthMap, job: SearchJob
    ) -> list[Placement]:
        """Draw cell centres and rotations, uniformly by ground area, among those that are wet enough."""
        is_eligible = np.isfinite(depth_map.depths_mm) & (depth_map.depths_mm.clip(0) >= self.min_depth_mm)
        candidates = np.argwhere(is_eligible)
        if not len(candidates):
            return []
        areas_km2 = storm.grid.compute_cell_areas_km2()[candidates[:, 1], candidates[:, 2]]
        rng = np.random.default_rng([self.seed, storm.number, job.batch_index])
        draws = rng.choice(
            candidates, _MAX_DRAWS_PER_MEMBER * job.random_count, p=areas_km2 / areas_km2.sum()
        )
        evaluate_position = cache(partial(self._evaluate_position, storm, reader, self.target))
        placements = []
        for rotation_index, row, column in draws.tolist():
            start_index = int(depth_map.start_indices[rotation_index, row, column])
            placement = evaluate_position(start_index, Position(column, row, self.rotations[rotation_index]))
            if placement.depth_mm >= self.min_depth_mm:
                placements.append(placement)
                if len(placements) == job.random_count:
                    break
        return placements


def _iterate_nearby_positions(
    mapper: DepthMapper, depth_map: DepthMap, row: int, column: int
) -> Iterator[tuple[int, Position]]:
    """Yield the first step and the position of each entry of the map near a cell, from the wettest down."""
    rows = slice(max(row - _NEARBY_RADIUS_CELLS, 0), row + _NEARBY_RADIUS_CELLS + 1)
    columns = slice(max(column - _NEARBY_RADIUS_CELLS, 0), column + _NEARBY_RADIUS_CELLS + 1)
    depths_mm = depth_map.depths_mm[:, rows, columns]
    is_eligible = np.isfinite(depths_mm) & (depths_mm <= depth_map.depths_mm[:, row, column].max())
    entries = np.argwhere(is_eligible) + np.array([0, rows.start, columns.start])
    order = np.argsort(-depths_mm[is_eligible], kind="stable")
    for offset_index, entry_row, entry_column in entries[order].tolist():
        start_index = int(depth_map.start_indices[offset_index, entry_row, entry_column])
        yield start_index, mapper.offsets[offset_index].shift(entry_column, entry_row)
