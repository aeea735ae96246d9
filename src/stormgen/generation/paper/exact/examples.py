"""Training examples: observed histories and their continuations, drawn from the episodes of a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stormgen.catalog import Catalog
from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.generation.paper.model import Conditioning
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors

CONTINUATION_LENGTHS_H = (24, 36, 72)
CHUNK_HOURS = 24
MAX_CACHED_VALUES = 250_000_000  # 1 GB in float32.


@dataclass(frozen=True)
class TrainingExample:
    """`history` and `future` are (time, y, x) in mm, with NaN for missing."""

    history: np.ndarray
    future: np.ndarray

    def to_tensors(self, device: torch.device) -> tuple[Conditioning, Tensor]:
        """Return the complete conditioning and the future, on `device`."""
        history = torch.tensor(self.history, device=device)
        descriptors = torch.tensor(compute_descriptor_vector(self.future), device=device)
        future = torch.tensor(self.future, device=device)
        return Conditioning(history, descriptors, future.isfinite()), future


class ExampleSampler:
    """Draws examples. Every hour of an episode after its sixth is equally likely to start a continuation.

    An example is a random square of `side_cells` in the episode's tile, or all of a smaller tile.
    """

    def __init__(self, catalogs: Sequence[Catalog], split: str, side_cells: int) -> None:
        self.side_cells = side_cells
        max_length_h = max(CONTINUATION_LENGTHS_H)
        self.windows = [
            (catalog, window)
            for catalog in catalogs
            for window in catalog.windows(split, max_length_h, HISTORY_HOURS, stride=1).itertuples()
        ]
        max_chunk_values = max(CHUNK_HOURS * catalog.rain[0].size for catalog in catalogs)
        self._read_cached_chunk = lru_cache(MAX_CACHED_VALUES // max_chunk_values)(_read_chunk)

    def draw_example(
        self, rng: np.random.Generator, lengths_h: Sequence[int] = CONTINUATION_LENGTHS_H
    ) -> TrainingExample:
        """Draw a continuation with one of `lengths_h`, truncated at a gap or at the end of the split."""
        catalog, window = self.windows[rng.integers(len(self.windows))]
        start_index = window.first_index - HISTORY_HOURS
        stop_index = window.first_index + min(rng.choice(lengths_h), window.hours)
        rows, columns = (self._draw_crop(tile_slice, rng) for tile_slice in catalog.tiles[window.tile])

        first_chunk_index = start_index - start_index % CHUNK_HOURS
        chunks = [
            self._read_cached_chunk(catalog, chunk_index)[:, rows, columns]
            for chunk_index in range(first_chunk_index, stop_index, CHUNK_HOURS)
        ]
        rain = np.concatenate(chunks, dtype=np.float32)
        rain = rain[start_index - first_chunk_index : stop_index - first_chunk_index]
        return TrainingExample(history=rain[:HISTORY_HOURS], future=rain[HISTORY_HOURS:])

    def _draw_crop(self, tile_slice: slice, rng: np.random.Generator) -> slice:
        side_cells = min(self.side_cells, tile_slice.stop - tile_slice.start)
        start_index = rng.integers(tile_slice.start, tile_slice.stop - side_cells + 1)
        return slice(start_index, start_index + side_cells)


def compute_descriptor_vector(rain: np.ndarray) -> np.ndarray:
    """Return the descriptors of `rain` in the order of DESCRIPTORS; NaN if a whole hour is missing."""
    descriptors = compute_descriptors(rain)
    return np.array([descriptors[name] for name in DESCRIPTORS], np.float32)


def _read_chunk(catalog: Catalog, start_index: int) -> np.ndarray:
    return catalog.fields(start_index, start_index + CHUNK_HOURS)
