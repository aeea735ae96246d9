"""The fields of one example case, for the figures that show a single storm."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.spatial.distance import pdist, squareform

from stormgen.catalog.cases import HISTORY_HOURS
from stormgen.rainfall import Grid
from stormgen.verification.cases import OBSERVED, GroupedStormSet
from stormgen.verification.observations import Observations, find_common_cells
from stormgen.verification.results import Scores
from stormgen.verification.storm_metrics import compute_square_means
from stormgen.verification.summary import ACCUMULATION_HOURS

SELECTION_HOURS = 6
HEAVY_RAIN_MM = 5.0
MAX_EXAMPLE_MEMBERS = 200
_MEDOID_SQUARES_PER_SIDE = 32


@dataclass(frozen=True)
class ExampleCase:
    """One case on its common cells, in mm, with up to `MAX_EXAMPLE_MEMBERS` of the set under test.

    `storms` has the observed continuation and each set's medoid (time, y, x). `member_totals` (member, y, x)
    cover the first `ACCUMULATION_HOURS`. `heavy_rain_probability` (time, y, x) is the probability of at
    least `HEAVY_RAIN_MM`.
    """

    case_index: int
    grid: Grid
    history: np.ndarray
    storms: dict[str, np.ndarray]
    member_totals: np.ndarray
    weights: np.ndarray
    heavy_rain_probability: np.ndarray

    @property
    def hours(self) -> int:
        """The number of hours that were scored."""
        return len(self.heavy_rain_probability)

    @property
    def observed_total(self) -> np.ndarray:
        return self.storms[OBSERVED][:ACCUMULATION_HOURS].sum(0)


def find_medoid(members: xr.Variable, is_valid: np.ndarray) -> int:
    """Return the index of the member nearest to the others.

    The distance is Euclidean, between whole sequences of square-root rain. Rain is first averaged over
    squares, about 32 to a side of the grid.
    """
    side_cells = max(min(is_valid.shape[1:]) // _MEDOID_SQUARES_PER_SIDE, 1)
    means = [
        compute_square_means(np.where(is_valid, member.values, 0), side_cells).ravel() for member in members
    ]
    distances = squareform(pdist(np.sqrt(np.maximum(means, 0))))
    return int(distances.sum(0).argmin())


def _find_wettest_case(scores: Scores) -> int:
    """Return the case with the most rain over the basin or, without one, in its first `SELECTION_HOURS`."""
    series = scores.observed.members["basin_mm"]
    if np.isnan(series).all():
        series = scores.observed.members["curves"][:, :SELECTION_HOURS, 0]
    totals = np.where(np.isnan(series).all(1), -1, np.nansum(series, 1))
    return int(totals.argmax())


def build_example_case(
    scores: Scores, storm_sets: list[GroupedStormSet], observations: Observations
) -> ExampleCase:
    """Read the fields of the case with the most observed rain."""
    case_index = _find_wettest_case(scores)
    match = scores.matches[case_index]
    hours = scores.cases["hours"][case_index]
    case = match[scores.primary_name]
    observed = observations.read_fields(case, hours)
    ensembles = {
        storm_set.name: storm_set.read_members(match[storm_set.name], case.grid, hours)
        for storm_set in storm_sets
    }
    is_valid = find_common_cells(observed, ensembles)

    storms = {OBSERVED: observed}
    for name, members in ensembles.items():
        storms[name] = members[find_medoid(members[:MAX_EXAMPLE_MEMBERS], is_valid)].values

    weights = storm_sets[0].compute_weights(case)[:MAX_EXAMPLE_MEMBERS]
    weights = weights / weights.sum()
    member_totals = []
    heavy_rain_probability = np.where(is_valid, 0, np.nan)
    for member, weight in zip(ensembles[scores.primary_name], weights, strict=False):
        rain = np.where(is_valid, member.values, np.nan)
        member_totals.append(rain[:ACCUMULATION_HOURS].sum(0))
        heavy_rain_probability += weight * (rain >= HEAVY_RAIN_MM)

    return ExampleCase(
        case_index=case_index,
        grid=case.grid,
        history=observations.read_fields(case, HISTORY_HOURS, first_hour=1 - HISTORY_HOURS),
        storms={name: np.where(is_valid, rain, np.nan) for name, rain in storms.items()},
        member_totals=np.array(member_totals),
        weights=weights,
        heavy_rain_probability=heavy_rain_probability,
    )
