"""Write small storm catalogs in RainyDay's two layouts."""

import numpy as np
import pandas as pd
import xarray as xr

STORM_COUNT = 40
STORM_HOURS = 48
SHAPE = (4, 6)
POINT = (-95.75, 30.25)
TIME_UNITS = "minutes since 1970-01-01 00:00.0"


def create_catalog_storms():
    """Return fields (storm, time, y, x) and end times (storm, time) of four storms a year, 2001 to 2010.

    Each storm has two bursts, 30 hours apart. As in RainyDay, the storms are not in time order.
    """
    rng = np.random.default_rng(0)
    fields = np.zeros((STORM_COUNT, STORM_HOURS, *SHAPE), np.float32)
    fields[:, [5, 6, 35, 36]] = rng.gamma(2, 5, (STORM_COUNT, 4, *SHAPE))
    days = pd.to_datetime([f"{year}-{month}-10" for year in range(2001, 2011) for month in range(5, 9)])
    times = rng.permutation(days.to_numpy("M8[m]"))[:, None] + np.arange(STORM_HOURS).astype("m8[h]")
    return fields, times


def write_catalog(path, description="INCLUDEYEARS all", domain_mask=None, **encoding):
    """Write the single-file layout, whose coordinates are north-west corners."""
    fields, times = create_catalog_storms()
    variables = {
        "rainrate": (("nstorms", "step", "outlat", "outlon"), fields, {"units": "mm/h"}),
        "time": (("nstorms", "step"), times.astype(float), {"units": TIME_UNITS}),
        "latitude": ("outlat", 30.4 - 0.1 * np.arange(SHAPE[0])),
        "longitude": ("outlon", -96 + 0.1 * np.arange(SHAPE[1])),
        "domainmask": (("outlat", "outlon"), np.ones(SHAPE) if domain_mask is None else domain_mask),
    }
    xr.Dataset(variables, attrs={"description": description}).to_netcdf(path, encoding={"rainrate": encoding})
    return path


def write_storm_files(directory, name, parameters):
    """Write the layout with one file for each storm, whose coordinates are cell centres."""
    directory.mkdir(parents=True)
    fields, times = create_catalog_storms()
    for index, storm_fields in enumerate(fields):
        variables = {
            "rain": (("time", "latitude", "longitude"), storm_fields, {"units": "mm hr^-1"}),
            "cattime": (("storm_dim", "time"), times.astype("M8[ns]")),
            "xlocation": ("storm_dim", np.zeros(STORM_COUNT, int)),
            "gridmask": (("latitude", "longitude"), np.ones(SHAPE)),
        }
        coords = {
            "time": times[index].astype("M8[ns]"),
            "latitude": 30.35 - 0.1 * np.arange(SHAPE[0]),
            "longitude": -95.95 + 0.1 * np.arange(SHAPE[1]),
        }
        path = directory / f"{name}_storm_{index + 1}_{pd.Timestamp(times[index, -1]):%Y%m%d}.nc"
        xr.Dataset(variables, coords, {"description": str(parameters)}).to_netcdf(path)
