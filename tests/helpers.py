"""Factories for small grids and rainfall records."""

import numpy as np
import pandas as pd

from stormgen.rainfall import Grid, create_rain_array


def make_grid(shape, cell_km=3):
    """Return a grid in EPSG:5070 (equal-area) whose lower-left corner is near Houston."""
    cell_m = 1000.0 * cell_km
    y, x = ((np.arange(count) + 0.5) * cell_m for count in shape)
    return Grid(x + 30_000, y + 720_000, "EPSG:5070", cell_m, cell_m)


def make_rain(values, start="2020-06-01T01:00", cell_km=3, step_hours=1, **attrs):
    """Return a record from mm in ([member,] time, y, x). `start` is the end of the first step."""
    depths_mm = np.asarray(values, np.float32)
    step = pd.Timedelta(hours=step_hours)
    times = pd.date_range(start, periods=depths_mm.shape[-3], freq=step)
    return create_rain_array(depths_mm, times, make_grid(depths_mm.shape[-2:], cell_km), step=step, **attrs)
