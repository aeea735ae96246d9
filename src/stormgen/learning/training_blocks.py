"""Loading, sampling and augmentation of in-memory blocks of training rain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from stormgen.storms.descriptors import is_wet

READ_CHUNK_HOURS = 24


class BlockRegion(NamedTuple):
    """The index ranges of one block in a (time, y, x) record."""

    hours: slice
    rows: slice
    columns: slice

    @property
    def value_count(self) -> int:
        return int(np.prod([part.stop - part.start for part in self]))


def select_regions(
    hour_slices: Sequence[slice],
    row_slices: Sequence[slice],
    column_slices: Sequence[slice],
    max_value_count: float,
) -> Iterator[BlockRegion]:
    """Yield the product of the slices in a fixed random order, until it covers `max_value_count` values."""
    regions = [BlockRegion(*slices) for slices in product(hour_slices, row_slices, column_slices)]
    value_count = 0
    for index in np.random.default_rng(0).permutation(len(regions)):
        yield regions[index]
        value_count += regions[index].value_count
        if value_count >= max_value_count:
            return


def read_block(read_region: Callable[[BlockRegion], np.ndarray], region: BlockRegion) -> np.ndarray:
    """Return the rain (time, y, x) of `region` as float16, reading one day at a time to bound memory."""
    chunks = []
    for start_index in range(region.hours.start, region.hours.stop, READ_CHUNK_HOURS):
        hours = slice(start_index, min(start_index + READ_CHUNK_HOURS, region.hours.stop))
        chunks.append(read_region(region._replace(hours=hours)).astype(np.float16))
    return np.concatenate(chunks)


class WetHourSampler:
    """Draws hours of `blocks` (time, y, x), weighted by block area and the square root of wet fraction.

    The wet fraction is estimated from every `stride`-th row and column. The length is the wet hour count.
    """

    def __init__(self, blocks: Sequence[np.ndarray], stride: int) -> None:
        self._wet_hours: list[tuple[int, int]] = []
        weights = []
        for block_index, rain in enumerate(blocks):
            subsample = rain[:, ::stride, ::stride]
            hour_weights = np.sqrt(is_wet(subsample).mean((1, 2))) * subsample[0].size
            for hour_index in np.flatnonzero(hour_weights):
                self._wet_hours.append((block_index, int(hour_index)))
                weights.append(hour_weights[hour_index])
        self._cumulative_weights = np.cumsum(weights)

    def __len__(self) -> int:
        return len(self._wet_hours)

    def draw_hour(self, rng: np.random.Generator) -> tuple[int, int]:
        """Return a block index and the index of a wet hour in that block."""
        position = rng.uniform(0, self._cumulative_weights[-1])
        return self._wet_hours[np.searchsorted(self._cumulative_weights, position)]


@dataclass(frozen=True)
class GridSymmetry:
    """One of the eight symmetries of a square grid: optional flips of y and x, then an optional transpose."""

    flip_y: bool
    flip_x: bool
    transpose: bool

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> Self:
        """Draw each of the eight symmetries with equal probability."""
        flip_y, flip_x, transpose = (rng.random(3) < 0.5).tolist()
        return cls(flip_y, flip_x, transpose)

    def transform_fields(self, fields: np.ndarray) -> np.ndarray:
        """Return a transformed, C-contiguous copy of `fields` (..., y, x)."""
        if self.flip_y:
            fields = fields[..., ::-1, :]
        if self.flip_x:
            fields = fields[..., ::-1]
        if self.transpose:
            fields = fields.swapaxes(-2, -1)
        return np.array(fields, order="C")

    def transform_velocity(self, velocity: np.ndarray) -> np.ndarray:
        """Return a transformed copy of `velocity` (..., k). Components after y and x are unchanged."""
        transformed = velocity.copy()
        if self.flip_y:
            transformed[..., 0] *= -1
        if self.flip_x:
            transformed[..., 1] *= -1
        if self.transpose:
            transformed[..., [0, 1]] = transformed[..., [1, 0]]
        return transformed
