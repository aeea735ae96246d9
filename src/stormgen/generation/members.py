"""Parallel generation of ensemble members, with bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice

import numpy as np
import torch

from stormgen.catalog.cases import StormSample
from stormgen.errors import Parameter, StormGenError
from stormgen.generation.controls import Controls
from stormgen.generation.preset import BatchSampler, GenerationRequest, Sampler, StormGenerator
from stormgen.learning.thread_pool import map_in_threads
from stormgen.storms.sets import MAX_MEMBER_COUNT, measure_storm

MAX_ATTEMPTS = 8
MAX_PENDING_CELL_HOURS = 2e8


def generate_members(
    generator: StormGenerator, request: GenerationRequest, seed: int, member_indices: Iterable[int]
) -> Iterator[StormSample]:
    """Return an iterator over the rain and measurements of each of `member_indices`, in order."""
    entropy = [seed, *_identify_history(request)]
    sampler = generator.create_sampler(request)
    if not isinstance(sampler, BatchSampler):
        sampler = _SingleMemberSampler(sampler)
    groups = (list(indices) for _, indices in groupby(member_indices, sampler.locate_batch))
    first_groups = list(islice(groups, 2))
    # Each batch has one thread, but a lone batch would leave the other cores idle.
    thread_count = torch.get_num_threads() if len(first_groups) == 1 else 1
    generate_batch = partial(_generate_batch, sampler, request.controls, entropy, thread_count)
    max_batch_size = len(sampler.locate_batch(MAX_MEMBER_COUNT))
    max_workers = int(MAX_PENDING_CELL_HOURS / (max_batch_size * request.hours * request.cell_count))
    return chain.from_iterable(map_in_threads(generate_batch, chain(first_groups, groups), max_workers))


class _SingleMemberSampler(BatchSampler):
    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def sample_batch(self, rngs: Sequence[np.random.Generator], thread_count: int = 1) -> list[np.ndarray]:
        return [self.sampler(rng) for rng in rngs]


def _identify_history(request: GenerationRequest) -> list[int]:
    """Return integers that differ between histories, so that one seed gives them independent members.

    They are rounded coarsely, so that the same rain in another file format gives the same members.
    """
    rain_mm = request.history if request.parent is None else request.parent
    if np.isnan(rain_mm).all():
        return []
    statistics_mm = [np.nansum(rain_mm), np.nanmax(rain_mm), np.nansum(rain_mm[-1])]
    summaries = np.log1p(statistics_mm) * 20
    return [round(value) % 2**32 for value in (*summaries, np.nan_to_num(request.solar_time_h * 10))]


def _generate_batch(
    sampler: BatchSampler,
    controls: Controls,
    entropy: list[int],
    thread_count: int,
    member_indices: list[int],
) -> list[StormSample]:
    """Draw the members of one batch that are defined by `entropy` and `member_indices`."""
    batch = sampler.locate_batch(member_indices[0])
    rngs = [np.random.default_rng([*entropy, index]) for index in batch]
    members = sampler.sample_batch(rngs, thread_count)
    positions = map(batch.index, member_indices)
    return [_redraw_until_met(members[position], sampler, controls, rngs[position]) for position in positions]


def _redraw_until_met(
    rain: np.ndarray, sampler: Sampler, controls: Controls, rng: np.random.Generator
) -> StormSample:
    """Return `rain` and its measurements or, if it misses `controls`, the first redraw that meets them."""
    for attempt_index in range(MAX_ATTEMPTS):
        if attempt_index > 0:
            rain = sampler(rng)
        measurements = measure_storm(rain)
        unmet_names = controls.find_unmet(measurements)
        if not unmet_names:
            return rain, measurements
    name = unmet_names[0]
    raise StormGenError(
        t"{controls.format_parameters()} cannot be met together on this grid: {Parameter(name)} came to "
        t"{measurements[name]:.3g}. Request a value closer to that, or omit one control."
    )
