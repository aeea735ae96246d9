"""Multi-year records on tiny grids, and other helpers for the frequency tests."""

import numpy as np
import pandas as pd
import shapely
from helpers import make_grid, make_rain

from stormgen.rainfall import Basin

SHAPE = (4, 6)
CELL_M = 3000


def create_dry_record(first="2001-01-01", last="2005-12-31", shape=SHAPE):
    """Return a writable in-memory record of zeros, with every hour of the days from `first` to `last`."""
    hour_count = 24 * ((pd.Timestamp(last) - pd.Timestamp(first)).days + 1)
    return make_rain(np.zeros((hour_count, *shape), np.float32), pd.Timestamp(first) + pd.Timedelta(hours=1))


def create_storm_record(first="2001-01-01", last="2005-12-31", seed=0, every=240):
    """Return a record with a random six-hour storm each `every` hours, and the totals (storm, y, x)."""
    rain = create_dry_record(first, last)
    rng = np.random.default_rng(seed)
    start_indices = np.arange(100, len(rain) - 100, every)
    patterns = rng.gamma(1, 1, (len(start_indices), 6, *SHAPE))
    fields = patterns * rng.lognormal(1, 0.5, (len(start_indices), 1, 1, 1))
    rain.values[start_indices[:, None] + np.arange(6)] = fields
    return rain, fields.sum(1)


def create_gappy_record():
    """Return five years that are seldom dry everywhere, with short and long gaps in some or all rows."""
    rain = create_dry_record()
    rng = np.random.default_rng(0)
    intensity = np.repeat(rng.lognormal(0, 1, len(rain) // 4), 4) * (rng.random(len(rain)) < 0.8)
    rain.values[:] = rng.gamma(0.5, 1, rain.shape) * intensity[:, None, None]
    for start_index in range(0, len(rain), 191):
        gap_hours = rng.integers(1, 7)
        gap_row_count = rng.integers(1, 5)
        rain.values[start_index : start_index + gap_hours, :gap_row_count] = np.nan
    return rain


def create_cell_basin(*boxes, names=None):
    """Return a basin from boxes (first row, first column, height, width), in cells of the test grid."""
    grid = make_grid(SHAPE)
    polygons = []
    for row, column, height, width in boxes:
        left = grid.x_edges[0] + CELL_M * column
        bottom = grid.y_edges[0] + CELL_M * row
        polygons.append(shapely.box(left, bottom, left + CELL_M * width, bottom + CELL_M * height))
    return Basin(tuple(polygons), grid.crs, names)


def get_hour_index(rain, time):
    return rain.indexes["time"].get_loc(pd.Timestamp(time))


def list_other_months(*months):
    """Return the `exclude_months` that leave only `months`."""
    return [month for month in range(1, 13) if month not in months]


def assert_same_result(actual, expected):
    pd.testing.assert_frame_equal(actual.table, expected.table, check_exact=True)
    pd.testing.assert_frame_equal(actual.storms, expected.storms, check_exact=True)
    for key, storms in expected.weighted.items():
        np.testing.assert_array_equal(actual.weighted[key].depth_mm, storms.depth_mm)


def create_interrupter(fraction, stage=""):
    """Return a progress callback that raises KeyboardInterrupt once `fraction` of `stage` is done."""

    def interrupt_run(done, total, note=""):
        if note == stage and done >= fraction * total:
            raise KeyboardInterrupt

    return interrupt_run
