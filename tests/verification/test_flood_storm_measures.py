"""The flood-storm measures, against direct computation and known values."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from stormgen import StormGenError
from stormgen.verification.flood_storm_measures import (
    compute_flood_storm_measures,
    compute_max_square_total_mm,
)


def make_storms(member_count=4):
    rng = np.random.default_rng(0)
    storms = rng.gamma(0.5, 4, (member_count + 1, 5, 20, 27)).astype(np.float32)
    storms[0, :, 3:12, 5:15] *= 3
    return storms[1:], storms[0]


@pytest.mark.parametrize(("cell_km", "side_cells"), [(3, 11), (4, 8)])
def test_measures_match_their_definitions(cell_km, side_cells):
    members, observed = make_storms()
    storms = np.array([observed, *members], float)
    totals = sliding_window_view(storms.sum(1), (side_cells, side_cells), (1, 2)).mean((-2, -1))
    pair_distance = np.mean([abs(first - second) for first, second in itertools.combinations(totals[1:], 2)])
    fair_crps = abs(totals[1:] - totals[0]).mean() - pair_distance / 2
    statistics = {
        "concentration": totals.max((1, 2)),
        "variation": storms.std((2, 3)).sum(1) / storms.mean((2, 3)).sum(1),
        "peak": storms.max((1, 2, 3)),
    }
    expected = {name: np.median(values[1:]) / values[0] for name, values in statistics.items()}
    expected["crps"] = fair_crps / abs(totals[0] - observed.sum(0).mean()).mean()
    assert compute_flood_storm_measures(members, observed, cell_km) == pytest.approx(expected, rel=1e-5)


def test_even_spread_has_a_crps_of_one():
    _, observed = make_storms()
    even = np.broadcast_to(observed.mean((1, 2), keepdims=True), (2, *observed.shape))
    measures = compute_flood_storm_measures(even, observed, 3)
    assert [measures["crps"], measures["variation"]] == pytest.approx([1, 0], abs=1e-5)


def test_median_member_follows_the_weights():
    _, observed = make_storms()
    members = np.array([observed, 2 * observed, 3 * observed])
    measures = compute_flood_storm_measures(members, observed, 3, np.array([1, 1, 5]))
    assert [measures["concentration"], measures["peak"]] == pytest.approx([3, 3])


def test_missing_cells_and_hours_are_excluded_from_every_storm():
    _, observed = make_storms()
    members = np.array([observed, observed])
    members[:, :, :, 20:] = 500
    observed[:, :, 20:] = np.nan
    observed[2] = np.nan
    members[0, 1, 5, 7] = np.nan
    expected = {"concentration": 1, "crps": 0, "variation": 1, "peak": 1}
    assert compute_flood_storm_measures(members, observed, 3) == pytest.approx(expected, abs=1e-6)


def test_missing_cells_do_not_lower_a_square_total():
    rain = np.full((2, 4, 11, 11), 5.0)
    rain[0, 1, 0] = np.nan  # 11 of 121 cells.
    rain[1, 1, :2] = np.nan
    np.testing.assert_allclose(compute_max_square_total_mm(rain, 1000, 3), [20, np.nan])


@pytest.mark.parametrize("observed_mm", [0, np.nan])
def test_dry_or_missing_observation_has_no_measures(observed_mm):
    members, observed = make_storms()
    measures = compute_flood_storm_measures(members, np.full_like(observed, observed_mm), 3)
    assert np.isnan(list(measures.values())).all()


def test_grid_smaller_than_a_square_has_only_variation_and_peak():
    measures = compute_flood_storm_measures(*make_storms(), 1)
    assert [name for name, value in measures.items() if np.isfinite(value)] == ["variation", "peak"]


def test_mismatched_shapes_are_refused():
    members, observed = make_storms()
    with pytest.raises(StormGenError, match="observed_mm"):
        compute_flood_storm_measures(members, observed[1:], 3)
