"""Run a storm search that screens the rain for radar artefacts as it reads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stormgen.frequency.gaps import AnalysisRecord
from stormgen.frequency.targets import SearchTarget
from stormgen.frequency.top_storms import TopStorms
from stormgen.rainfall.artefacts.detection import ArtefactKind, FlaggedCells, merge_cells
from stormgen.rainfall.artefacts.listing import Artefacts
from stormgen.rainfall.artefacts.screen import ArtefactScreen

_NEGLIGIBLE_BASIN_DEPTH_MM = 0.1


class ScreenedSearch(NamedTuple):
    """A finished search, and its `record` without the `artefacts`, from which scenarios are read."""

    top_storms: TopStorms
    record: AnalysisRecord
    artefacts: Artefacts


@contextmanager
def run_screened_search(
    search: Callable[[AnalysisRecord], AbstractContextManager[TopStorms]],
    record: AnalysisRecord,
    restore: Sequence[str],
) -> Iterator[ScreenedSearch]:
    """Yield the result of `search` on the screened `record`.

    Recurring clutter is known only at the end, so the search is repeated if that clutter affects a depth.
    """
    screen = ArtefactScreen.create(record.rain, restore)
    with search(replace(record, screen=screen)) as top_storms:
        flagged_cells = merge_cells(top_storms.flagged_parts)
        artefacts = screen.list_artefacts([flagged_cells])
        screened_record = replace(record, rain=artefacts.remove(interpolate=True))
        error_mm = _compute_clutter_error(flagged_cells, artefacts, list(top_storms.states))
        if error_mm <= _NEGLIGIBLE_BASIN_DEPTH_MM:
            yield ScreenedSearch(top_storms, screened_record, artefacts)
            return
    with search(replace(record, screen=replace(screen, known_cells=artefacts.cells))) as top_storms:
        yield ScreenedSearch(top_storms, screened_record, artefacts)


def _compute_clutter_error(
    flagged_cells: FlaggedCells, artefacts: Artefacts, targets: Sequence[SearchTarget]
) -> float:
    """Return an upper bound on the basin depth, in mm, that unremoved clutter added to any one total."""
    candidates = flagged_cells[flagged_cells["kind"] == ArtefactKind.CANDIDATE]
    cell_fields = ["step", "row", "column"]
    clutter = candidates[np.isin(candidates[cell_fields], artefacts.cells[cell_fields])]
    if not len(clutter):
        return 0.0
    totals_mm = np.cumsum(clutter["depth_mm"], dtype=float)
    errors_mm = []
    for target in targets:
        last_indices = clutter["step"].searchsorted(
            clutter["step"] + max(target.durations) // target.step_hours
        )
        max_total_mm = (totals_mm[last_indices - 1] - totals_mm + clutter["depth_mm"]).max()
        errors_mm.append(float(max_total_mm * target.placements.kernel.max()))
    return max(errors_mm)
