"""Storm totals and depth-area-duration curves of the cases with the largest observed storms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from stormgen.verification.cases import GroupedStormSet
from stormgen.verification.depth_area_duration import compute_depth_area_duration_mm
from stormgen.verification.flood_storm_measures import SQUARE_AREA_KM2, compute_max_square_total_mm
from stormgen.verification.observations import Observations, find_common_cells
from stormgen.verification.results import Scores

MAX_STORM_COUNT = 3
MAX_SAMPLED_MEMBERS = 20
AREAS_KM2 = (10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000)
_DURATIONS_H = (1, 6, 24, 72)


@dataclass(frozen=True)
class MemberSample:
    """Members of one case, in increasing order of `square_totals_mm`, their largest totals over a square.

    `totals_mm` is (member, y, x), and `depth_area_mm` is (member, duration, area) at `AREAS_KM2`. If no
    square has enough data, the members are in order of their largest cell total.
    """

    totals_mm: np.ndarray
    square_totals_mm: np.ndarray
    depth_area_mm: np.ndarray
    weights: np.ndarray

    def find_quantile_index(self, quantile: float) -> int:
        """Return the index of the member at a weighted `quantile` of that order."""
        indices = np.arange(len(self.weights))
        return int(np.quantile(indices, quantile, weights=self.weights, method="inverted_cdf"))


@dataclass(frozen=True)
class LargestStorm:
    """One case's observed storm and a sample of each set, on their common cells.

    The last of `durations_h` is the whole scored period.
    """

    case_index: int
    history_end: np.datetime64
    durations_h: list[int]
    observed: MemberSample
    sets: dict[str, MemberSample]


def analyze_largest_storms(
    scores: Scores, storm_sets: Sequence[GroupedStormSet], observations: Observations
) -> list[LargestStorm]:
    """Analyze up to `MAX_STORM_COUNT` wet cases, each the largest of its bootstrap cluster."""
    cases = scores.cases.assign(cell_total_mm=scores.observed.members["cell_total_mm"])
    cases = cases[cases["cell_total_mm"] > 0]
    cases = cases.sort_values(["square_total_mm", "cell_total_mm"], ascending=False)
    case_indices = cases.drop_duplicates("cluster").index[:MAX_STORM_COUNT]
    return [_analyze_case(case_index, scores, storm_sets, observations) for case_index in case_indices]


def _analyze_case(
    case_index: int, scores: Scores, storm_sets: Sequence[GroupedStormSet], observations: Observations
) -> LargestStorm:
    match = scores.matches[case_index]
    case = match[scores.primary_name]
    hours = int(scores.cases["hours"][case_index])
    durations_h = [*(duration for duration in _DURATIONS_H if duration < hours), hours]
    observed_mm = observations.read_fields(case, hours)
    ensembles = {
        storm_set.name: storm_set.read_members(match[storm_set.name], case.grid, hours)
        for storm_set in storm_sets
    }
    is_valid = find_common_cells(observed_mm, ensembles)
    cell_km = case.grid.cell_km

    def analyze_members(members_mm: Iterable[np.ndarray], weights: np.ndarray) -> MemberSample:
        rows = []
        for member_mm in members_mm:
            rain_mm = np.where(is_valid, member_mm, np.nan)
            square_total_mm = compute_max_square_total_mm(rain_mm, SQUARE_AREA_KM2, cell_km)
            depth_area_mm = compute_depth_area_duration_mm(rain_mm, AREAS_KM2, durations_h, cell_km)
            rows.append((rain_mm.sum(0), square_total_mm, depth_area_mm))
        totals_mm, square_totals_mm, depth_area_mm = map(np.array, zip(*rows, strict=True))
        order = np.lexsort((np.nanmax(totals_mm, (1, 2)), np.nan_to_num(square_totals_mm)))
        return MemberSample(totals_mm[order], square_totals_mm[order], depth_area_mm[order], weights[order])

    samples = {}
    for storm_set in storm_sets:
        members = ensembles[storm_set.name]
        # Evenly spaced, because a set may be stored in order of size or of parent.
        indices = np.linspace(0, len(members) - 1, min(len(members), MAX_SAMPLED_MEMBERS)).round().astype(int)
        weights = storm_set.compute_weights(match[storm_set.name])[indices]
        samples[storm_set.name] = analyze_members((members[index].values for index in indices), weights)
    observed = analyze_members([observed_mm], np.ones(1))
    return LargestStorm(case_index, case.history_end, durations_h, observed, samples)
