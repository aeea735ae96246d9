"""Route a long record in chunks of a few years, so that memory use is independent of its length."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from stormgen.flood.network import Forcing, NetworkResult, concatenate_results
from stormgen.runtime import Progress
from stormgen.runtime.time_units import HOURS_PER_YEAR

CHUNK_HOURS = 5 * HOURS_PER_YEAR
WARM_UP_HOURS = HOURS_PER_YEAR
RELATIVE_TOLERANCE = 1e-3

type ChunkSimulator = Callable[[Forcing, bool], list[NetworkResult]]
"""`simulate(forcing, is_final)` returns a result per model variant. A final chunk ends with the record."""


def route_in_chunks(
    record: Forcing, substep_count: int, simulate: ChunkSimulator, progress: Progress | None
) -> list[NetworkResult]:
    """Return the results of `simulate(record, True)`, computed chunk by chunk.

    Each chunk starts with a warm-up of one year, whose last quarter must match the previous chunk. If it does
    not, the model has a longer memory (a pond with no outlet, for example) and the record is routed whole.
    """
    spell_starts = record.spell_starts
    spell_count = len(spell_starts)
    start_hours = spell_starts * record.step_h
    boundaries = np.searchsorted(start_hours, np.arange(0, start_hours[-1] - WARM_UP_HOURS, CHUNK_HOURS))
    spell_ranges = list(pairwise([0, *np.unique(boundaries[boundaries > 0]), spell_count]))

    def find_earlier_spell(spell: int, lead_h: float) -> int:
        return max(int(np.searchsorted(start_hours, start_hours[spell] - lead_h, "right")) - 1, 0)

    def slice_spells(
        results: list[NetworkResult], start_spell: int, stop_spell: int, warm_up_spell: int
    ) -> list[NetworkResult]:
        """Restrict `results`, which begin at `warm_up_spell`, to a range of the record's spells."""
        origin_step = _get_start_step(record, warm_up_spell)
        start_index = (_get_start_step(record, start_spell) - origin_step) * substep_count
        stop_index = None
        if stop_spell < spell_count:
            stop_index = (spell_starts[stop_spell] - origin_step) * substep_count
        spells = slice(start_spell - warm_up_spell, stop_spell - warm_up_spell)
        return [_slice_result(result, slice(start_index, stop_index), spells) for result in results]

    chunks: list[list[NetworkResult]] = []
    for start_spell, stop_spell in spell_ranges:
        warm_up_spell = find_earlier_spell(start_spell, WARM_UP_HOURS)
        results = simulate(_slice_forcing(record, warm_up_spell, stop_spell), stop_spell == spell_count)
        if chunks:
            overlap_spell = find_earlier_spell(start_spell, WARM_UP_HOURS / 4)
            overlaps = slice_spells(results, overlap_spell, start_spell, warm_up_spell)
            if not all(map(_matches_previous_chunk, overlaps, chunks[-1], strict=True)):
                return simulate(_slice_forcing(record, 0, spell_count), True)
        chunks.append(slice_spells(results, start_spell, stop_spell, warm_up_spell))
        if progress:
            progress(len(chunks), len(spell_ranges))
    return [_concatenate_chunks(variant_chunks) for variant_chunks in zip(*chunks, strict=True)]


def _get_start_step(record: Forcing, spell: int) -> int:
    """Return the first step of a chunk that begins with `spell`. Spell 0 includes the steps before it."""
    return record.spell_starts[spell] if spell else 0


def _slice_forcing(record: Forcing, start_spell: int, stop_spell: int) -> Forcing:
    """Return the forcing from `start_spell` to the start of `stop_spell`, with missing rain set to zero."""
    start_step = _get_start_step(record, start_spell)
    stop_step = record.spell_starts[stop_spell] if stop_spell < len(record.spell_starts) else None
    gap_ends = np.asarray(record.gap_ends) - start_step
    return Forcing(
        rain_mm=np.nan_to_num(record.rain_mm[:, start_step:stop_step]),
        antecedent_mm=record.antecedent_mm[:, start_spell:stop_spell],
        step_h=record.step_h,
        spell_starts=record.spell_starts[start_spell:stop_spell] - start_step,
        gap_ends=gap_ends[gap_ends >= 0],
        start_times=record.start_times + np.timedelta64(round(start_step * record.step_h * 3600), "s"),
    )


def _slice_result(result: NetworkResult, times: slice, spells: slice) -> NetworkResult:
    return result.map_hydrographs(lambda values: values[:, times].astype(np.float32))._replace(
        volumes_m3=result.volumes_m3[spells],
        pond_maxima=result.pond_maxima[spells],
    )


def _matches_previous_chunk(overlap: NetworkResult, previous: NetworkResult) -> bool:
    """Return whether the flows, runoff volumes and pond storages of `overlap` match the end of `previous`."""

    def matches_end(values: np.ndarray, expected: np.ndarray) -> bool:
        if len(values) > len(expected):
            return False
        absolute_tolerance = RELATIVE_TOLERANCE / 10 * expected.max(0)
        return np.allclose(values, expected[-len(values) :], RELATIVE_TOLERANCE, absolute_tolerance)

    return (
        matches_end(overlap.flow_m3s[0], previous.flow_m3s[0])
        and matches_end(overlap.volumes_m3[:, 1], previous.volumes_m3[:, 1])
        and matches_end(overlap.pond_maxima[..., 0], previous.pond_maxima[..., 0])
    )


def _concatenate_chunks(chunks: Sequence[NetworkResult]) -> NetworkResult:
    """Concatenate `chunks` in time, and keep the largest continuity error."""
    result = concatenate_results(chunks, axis=1)
    return result._replace(
        continuity_error=np.array([max(result.continuity_error, key=abs)]), is_rising=False
    )
