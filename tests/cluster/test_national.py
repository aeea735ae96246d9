"""Code paths that only a very large grid reaches."""

import numpy as np
from helpers import make_rain

from stormgen import regrid
from stormgen.rainfall import Grid, create_grid_over_bbox


def test_regridding_weights_do_not_depend_on_band_size(monkeypatch):
    rain = make_rain(np.random.default_rng(0).gamma(1, 2, (2, 30, 41)))
    target_grid = create_grid_over_bbox(Grid.from_rain(rain[:, 5:, 7:33]).bbox, 5)
    expected_mm = regrid(rain, target_grid).values
    assert np.isfinite(expected_mm).mean() > 0.7
    monkeypatch.setattr("stormgen.rainfall.regridding._CELLS_PER_BAND", 40)
    np.testing.assert_allclose(regrid(rain, target_grid), expected_mm, rtol=1e-6)
