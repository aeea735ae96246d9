"""The storm-set schema: declared metadata, its storage, and the migration of sets that lack it."""

import numpy as np
import pytest
import xarray as xr
from helpers import make_rain

from stormgen import Grid, StormGenError, open_rain
from stormgen.storms.migration import migrate_storm_set
from stormgen.storms.rates import assign_basin_rates, explain_unusable_rates
from stormgen.storms.schema import (
    NoRates,
    OccurrenceRates,
    Provenance,
    Sampling,
    StormMethod,
    get_occurrence_rates,
    get_provenance,
    get_rate_status,
)
from stormgen.storms.sets import build_hourly_times, build_member_labels, collect_storms

HISTORY_END = np.datetime64("2020-06-01T00", "ns")
SUMMER = "seasonal: 1 Jun to 30 Sep"
PROVENANCE = Provenance(
    StormMethod.GENERATED,
    model="Süd",
    source='Radar "A"',
    scaling="scaled to 50 mm in 2 hours",
    warnings=("First warning.", "Second warning."),
    sampling=Sampling.WINDOWS,
)


def create_storm_set(rates, provenance=PROVENANCE, out=None, **labels):
    labels = build_member_labels("parent", HISTORY_END, 0.5, {}) | labels
    storms = [(np.ones((2, 3, 4), np.float32), labels)] * 2
    times = build_hourly_times(HISTORY_END, 2)
    grid = Grid.from_rain(make_rain(np.ones((2, 3, 4))))
    return collect_storms(storms, 2, times, grid, attrs={}, provenance=provenance, rates=rates, out=out)


def create_legacy_set(attrs, **labels):
    """Return two storms with the given attributes and member coordinates, and no schema metadata."""
    labels = build_member_labels("parent", HISTORY_END, 0.5, {}) | labels
    coords = {name: ("member", [value] * 2) for name, value in labels.items()}
    return make_rain(np.ones((2, 2, 3, 4)), **attrs).assign_coords(coords)


@pytest.mark.parametrize("name", [None, "storms.nc", "storms.zarr"])
@pytest.mark.parametrize(
    "rates",
    [
        OccurrenceRates(12.5, SUMMER, reproduces_record=True),
        OccurrenceRates(7, season=None, is_pooled=True),
        OccurrenceRates(20, has_tile_rates=True),
        NoRates.STRESS_TEST,
        NoRates.UNVALIDATED_MODEL,
    ],
)
def test_metadata_survives_a_round_trip(tmp_path, name, rates):
    storms = create_storm_set(rates, out=name and tmp_path / name, rate_per_year=0.1)
    if name:
        storms = open_rain(tmp_path / name)
    assert get_provenance(storms) == PROVENANCE
    assert get_rate_status(storms) == rates
    assert get_occurrence_rates(storms) == (None if isinstance(rates, NoRates) else rates)


def test_released_attributes_are_written_and_can_be_edited():
    storms = create_storm_set(OccurrenceRates(12.5, SUMMER), rate_per_year=0.1)
    expected = {"observed_years": 12.5, "season": SUMMER, "seasonal": 1, "reproduces_record": 0}
    assert storms.attrs.items() >= expected.items()
    assert get_occurrence_rates(storms.assign_attrs(observed_years=3)).observed_years == 3


def test_rates_follow_the_rate_coordinate():
    storms = create_storm_set(OccurrenceRates(10), rate_per_year=0.1)
    assert get_rate_status(storms.drop_vars("rate_per_year")) is NoRates.NOT_ESTIMATED
    unrated = create_storm_set(NoRates.NOT_ESTIMATED)
    assert get_rate_status(unrated) is NoRates.NOT_ESTIMATED
    rated = unrated.assign_coords(rate_per_year=("member", [1, 2])).assign_attrs(observed_years=8)
    assert get_rate_status(rated) == OccurrenceRates(8)


@pytest.mark.parametrize("sampling", Sampling)
def test_declared_sampling_and_not_coordinate_names_decides_the_truncation_check(sampling):
    storms = create_storm_set(
        OccurrenceRates(10), Provenance(StormMethod.TRANSPOSED, sampling=sampling), rate_per_year=0.1
    )
    series = assign_basin_rates(storms.mean(["y", "x"], keep_attrs=True).expand_dims(basin=1, axis=2))
    reason = explain_unusable_rates(series, [1, 2])
    assert ("truncated" in str(reason)) if sampling is Sampling.WINDOWS else reason is None


@pytest.mark.parametrize(
    ("storms", "provenance", "rates"),
    [
        pytest.param(
            create_legacy_set({"model": "shipped", "cautions": "Heavy history."}, origin="generated"),
            Provenance(StormMethod.GENERATED, model="shipped", warnings=("Heavy history.",)),
            NoRates.UNVALIDATED_MODEL,
            id="generate",
        ),
        pytest.param(
            create_legacy_set({"told": ""}, origin="persistence"),
            Provenance(StormMethod.CONTINUATION),
            NoRates.NOT_ESTIMATED,
            id="continue_cases",
        ),
        pytest.param(
            create_legacy_set({"observed_years": 9}, origin="transposed", rate_per_year=0.1, tile_years=9),
            Provenance(StormMethod.TRANSPOSED, sampling=Sampling.WINDOWS),
            OccurrenceRates(9, has_tile_rates=True),
            id="augment",
        ),
        pytest.param(
            create_legacy_set({"observed_years": np.nan}, origin="transposed", rate_per_year=np.nan),
            Provenance(StormMethod.TRANSPOSED, sampling=Sampling.WINDOWS),
            NoRates.NOT_ESTIMATED,
            id="augment of selected storms",
        ),
        pytest.param(
            create_legacy_set(
                {"observed_years": 9, "season": SUMMER, "seasonal": 1, "reproduces_record": 1},
                origin="generated",
                rate_per_year=0.1,
                basin_depth_mm=2.0,
            ),
            Provenance(StormMethod.GENERATED),
            OccurrenceRates(9, SUMMER, reproduces_record=True),
            id="scenarios",
        ),
        pytest.param(
            create_legacy_set(
                {"design_depth_mm": 50.0, "design_hours": 2},
                origin="observed",
                stress_test=True,
                rate_per_year=np.nan,
                basin_depth_mm=50.0,
            ),
            Provenance(StormMethod.OBSERVED, scaling="scaled to 50 mm in 2 hours"),
            NoRates.STRESS_TEST,
            id="scale_storms",
        ),
        pytest.param(
            create_legacy_set({"design_years": 100}, origin="design", stress_test=True),
            Provenance(StormMethod.DESIGN),
            NoRates.STRESS_TEST,
            id="design",
        ),
        pytest.param(
            create_legacy_set({"observed_years": 9}, origin="transposed", rate_per_year=0.1, source_member=3),
            Provenance(StormMethod.TRANSPOSED, sampling=Sampling.SELECTION),
            OccurrenceRates(9),
            id="selection",
        ),
        pytest.param(
            make_rain(np.ones((2, 2, 3, 4))),
            Provenance(StormMethod.UNKNOWN),
            NoRates.NOT_ESTIMATED,
            id="user",
        ),
    ],
)
def test_migration_infers_the_metadata_of_each_earlier_producer(storms, provenance, rates):
    assert get_provenance(storms) == provenance
    assert get_rate_status(storms) == rates
    migrated = migrate_storm_set(storms)
    xr.testing.assert_equal(migrated, storms)
    assert migrate_storm_set(migrated) is migrated
    assert "stormgen_provenance" not in storms.attrs


@pytest.mark.parametrize("text", ["", "3", "[1]", '{"method": "new", "no_rates": "new"}'])
def test_corrupt_metadata_is_reported(text):
    storms = create_legacy_set({"stormgen_provenance": text, "stormgen_rates": text})
    with pytest.raises(StormGenError, match="stormgen_provenance is corrupt or from a newer release"):
        get_provenance(storms)
    with pytest.raises(StormGenError, match="stormgen_rates is corrupt or from a newer release"):
        get_rate_status(storms)
