"""Pool the depth tables of the members of a corrected or downscaled satellite record."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stormgen.extremes.pooling import pool_tables
from stormgen.frequency.ddf import add_derived_columns


def pool_depth_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Combine depth-frequency tables with `pool_tables`, and average any areal reduction factors."""
    pooled = pool_tables(tables, [("depth_mm", "lower_mm", "upper_mm")])
    if "reduction_factor" in pooled:
        pooled["reduction_factor"] = np.mean([table["reduction_factor"] for table in tables], 0)
    return add_derived_columns(pooled) if "aep" in pooled else pooled
