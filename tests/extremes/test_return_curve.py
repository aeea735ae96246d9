"""The unit-free estimators. tests/frequency/test_curves.py tests them in depth, through rain depths."""

import numpy as np
import pytest

from stormgen import StormGenError
from stormgen.extremes.events import WeightedEvents
from stormgen.extremes.rates import (
    compute_exceedance_probabilities,
    compute_exceedance_rates,
    compute_return_levels,
    compute_return_periods,
)
from stormgen.extremes.return_curve import CurveOptions, TailOptions, estimate_return_curve


def create_events(values, years=10):
    count = len(values)
    return WeightedEvents(
        values=np.asarray(values, np.float32)[:, None],
        rate_per_year=np.full(count, 1 / years),
        position_share=np.ones(1),
        parent=np.arange(count).astype(str),
        years=years,
    )


def test_rates_probabilities_and_return_periods_round_trip():
    rates = compute_exceedance_rates([2, 100])
    np.testing.assert_allclose(rates, [np.log(2), -np.log(0.99)])
    np.testing.assert_allclose(compute_exceedance_probabilities(rates), [0.5, 0.01])
    np.testing.assert_allclose(compute_return_periods(rates), [2, 100])
    with pytest.raises(StormGenError, match="no 1-year level"):
        compute_exceedance_rates([1, 10])


def test_return_levels_fall_to_the_floor_when_events_are_too_rare():
    values = np.array([10, 30, 20], np.float32)
    levels = compute_return_levels(values, np.full(3, 0.1), [0.05, 0.1, 0.25, 0.3], floor=np.nan)
    np.testing.assert_array_equal(levels, [30, 20, 10, np.nan])


@pytest.mark.parametrize("tail", [None, TailOptions(3), TailOptions(3, use_posterior_mean=True)])
def test_curve_is_independent_of_the_unit(tail):
    values = np.random.default_rng(0).gamma(2, 20, 80)
    options = CurveOptions(return_periods=(2, 10, 100), tail=tail)
    original = estimate_return_curve(create_events(values), options)
    scaled = estimate_return_curve(create_events(1024 * values), options)
    for name in ("level", "lower", "upper"):
        np.testing.assert_allclose(getattr(scaled, name), 1024 * getattr(original, name), rtol=1e-6)


def test_tail_of_three_events_is_refused():
    with pytest.raises(StormGenError, match="a tail needs 10"):
        estimate_return_curve(create_events([5, 6, 7]), CurveOptions(tail=TailOptions(3)))


@pytest.mark.parametrize("event_count", [1022, 1023, 1024, 3000])
def test_group_curve_counts_the_events_above_each_level(event_count):
    values = np.random.default_rng(0).gamma(2, 10, (event_count, 1)).astype(np.float32)
    events = WeightedEvents(
        values=values,
        rate_per_year=np.ones(event_count),
        position_share=np.ones(1),
        parent=np.arange(event_count).astype(str),
        years=5,
    )
    levels, (rates,) = events.compute_group_curves(np.zeros(event_count, np.intp), 1)
    np.testing.assert_array_equal(rates, (values > levels).sum(0))
