"""Linear interpolation of short gaps."""

import numpy as np
import pandas as pd
import pytest

from stormgen.rainfall.gaps import interpolate_gaps


@pytest.mark.parametrize("max_gap_steps", [0, 1, 3, 1000])
def test_only_short_interior_gaps_are_filled(max_gap_steps):
    rng = np.random.default_rng(0)
    depths_mm = rng.random((40, 3, 5))
    depths_mm[rng.random(depths_mm.shape) < 0.6] = np.nan
    table = pd.DataFrame(depths_mm.reshape(40, -1), copy=True)
    gap_lengths = table.apply(lambda column: column.isna().groupby(column.notna().cumsum()).transform("sum"))
    expected = table.interpolate(limit_area="inside").where(gap_lengths <= max_gap_steps, table)

    filled_counts = interpolate_gaps(depths_mm, max_gap_steps)

    np.testing.assert_allclose(depths_mm.reshape(40, -1), expected)
    np.testing.assert_array_equal(filled_counts, (table.isna() & expected.notna()).sum(axis=1))
