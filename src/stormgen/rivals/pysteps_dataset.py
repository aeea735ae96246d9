"""The dataset in which pysteps takes rain."""

import numpy as np
import xarray as xr

VARIABLE_NAME = "rain"


def build_pysteps_dataset(fields: np.ndarray, cell_size: int = 1) -> xr.Dataset:
    """Wrap hourly `fields` (time, y, x). The coordinates are placeholders that do not affect the rain."""
    coords = {
        name: (name, cell_size * np.arange(size, dtype=float), {"stepsize": float(cell_size)})
        for name, size in zip("yx", fields.shape[1:], strict=True)
    }
    times = np.datetime64("2000-01-01T00", "s") + np.arange(len(fields)) * np.timedelta64(1, "h")
    return xr.Dataset(
        {VARIABLE_NAME: (("time", "y", "x"), fields)},
        coords | {"time": ("time", times, {"stepsize": 3600.0}), "lon": 0.0, "lat": 0.0},
        {"precip_var": VARIABLE_NAME, "projection": "+proj=eqc +ellps=WGS84"},
    )
