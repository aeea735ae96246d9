"""Baselines that any forecast should outperform: no rain, persistence, and random observed storms."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import numpy as np

from stormgen.catalog import Catalog
from stormgen.catalog.cases import ContinuationCase, StormSample, StormSource, cases
from stormgen.errors import Parameter, StormGenError
from stormgen.rivals.scaling import scale_to_depth


def all_dry(
    case: ContinuationCase,
    hours: int,
    conditioning: Mapping[str, float],
    seed: int,
    member_indices: Iterable[int],
) -> Iterator[StormSample]:
    """Yield storms with no rain, whatever the conditioning. They show how lenient a cell-wise score is."""
    shape = hours, *case.grid.shape
    return ((np.zeros(shape, np.float32), {"origin": "dry"}) for _ in member_indices)


def fill_forward(history: np.ndarray) -> np.ndarray:
    """Return `history` (time, y, x) with each missing value replaced by its cell's last valid one, if any."""
    filled = history.copy()
    for hour in range(1, len(filled)):
        np.copyto(filled[hour], filled[hour - 1], where=np.isnan(filled[hour]))
    return filled


def persistence(
    case: ContinuationCase,
    hours: int,
    conditioning: Mapping[str, float],
    seed: int,
    member_indices: Iterable[int],
) -> Iterator[StormSample]:
    """Yield each cell's last observed hour, repeated, and scaled to the conditioning depth if there is one.

    A cell that is missing throughout the history stays missing.
    """
    last_hour = fill_forward(case.history)[-1:]
    rain, metadata = scale_to_depth(np.repeat(last_hour, hours, axis=0), conditioning)
    return ((rain, {"origin": "persistence"} | metadata) for _ in member_indices)


def observed_sample(catalog: Catalog, split: str = "train") -> StormSource:
    """Return a source of unmodified continuations from `split`: a real catalog of the tested set's size.

    They start at any hour of any episode, and are drawn independently of the case and the conditioning.
    """

    @cache
    def list_candidates(hours: int) -> list[ContinuationCase]:
        return cases(catalog, split, hours, stride=1)

    def sample_storms(
        case: ContinuationCase,
        hours: int,
        conditioning: Mapping[str, float],
        seed: int,
        member_indices: Iterable[int],
    ) -> Iterator[StormSample]:
        candidates = list_candidates(hours)
        if candidates[0].grid.shape != case.grid.shape or catalog.cell_km != case.catalog.cell_km:
            raise StormGenError(
                t"The tiles of {catalog.path} are not the size of those of {case.catalog.path}; "
                t"build both catalogs with the same {Parameter('cell_km')} and {Parameter('tile')}."
            )
        for member_index in member_indices:
            rng = np.random.default_rng([seed, member_index])
            sample = candidates[rng.integers(len(candidates))]
            metadata = {
                "origin": "observed",
                "source_episode": sample.parent,
                "source_history_end": sample.history_end,
            }
            yield sample.observed, metadata

    return sample_storms
