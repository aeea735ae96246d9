"""Use of corrected ensembles by rainfall frequency and catalogs."""

import numpy as np
import pytest
from frequency_records import create_cell_basin, create_storm_record
from helpers import make_rain
from showers import make_showers

import stormgen
from stormgen import StormGenError


def make_corrected_ensemble(rain, gains):
    """Return an ensemble, marked as corrected, whose members are `rain` times each of `gains`."""
    return make_rain([gain * rain.values for gain in gains], rain["time"].values[0], corrector="a test")


@pytest.mark.filterwarnings("ignore:Depths at")
def test_members_widen_the_confidence_limits_and_add_no_years():
    rain = create_storm_record()[0]
    basin = create_cell_basin((1, 1, 2, 2))
    expected = stormgen.rainfall_frequency(rain, basin).table
    depth_columns = ["depth_mm", "lower_mm", "upper_mm"]
    for gains in ([1], [1, 1]):
        result = stormgen.rainfall_frequency(make_corrected_ensemble(rain, gains), basin)
        np.testing.assert_allclose(result.table[depth_columns], expected[depth_columns], rtol=1e-5)

    result = stormgen.rainfall_frequency(make_corrected_ensemble(rain, [0.8, 1.25]), basin)
    np.testing.assert_allclose(result.table["depth_mm"], expected["depth_mm"], rtol=1e-3)
    assert (result.table["lower_mm"] < 0.8 * expected["lower_mm"]).all()
    assert result.table["years"].equals(expected["years"])
    with pytest.raises(StormGenError, match="stormgen study"):
        stormgen.scenarios(result)


def test_a_catalog_uses_one_member(tmp_path):
    rain = make_rain(make_showers())
    ensemble = make_corrected_ensemble(rain, [1, 2])
    catalog = stormgen.build_catalog(ensemble, tmp_path / "catalog", tile=24, member=1)
    np.testing.assert_allclose(catalog.rain, 2 * rain)
    with pytest.raises(StormGenError, match="`member` is 2; expected an index from 0 to 1"):
        stormgen.build_catalog(ensemble, tmp_path / "catalog", tile=24, member=2)
