"""Compare `route_flood` with HEC-HMS's results for its reference projects, and time 10,000 storms.

Usage: python tests/hms_reference.py DATA
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import xarray as xr

from stormgen.flood import read_flood_model, read_hyetograph, route_flood

CFS = 0.3048**3
ACRE_FOOT = 43_560 * CFS
SI_FACTORS = {"CFS": CFS, "AC-FT": ACRE_FOOT, "M3/S": 1, "M3": 1}


class Case(NamedTuple):
    basin_file: str
    rain_file: str
    run_name: str
    element_count: int
    outlet: str | None = None


CASES = [
    Case("hms_castro/Castro_1.basin", "run_4.3/series.csv", "Current", 9),
    Case("hms_castro/Castro_2.basin", "run_4.3/series.csv", "Future", 9),
    Case("hms_scs/SEP3.basin", "rain.csv", "Run_1", 1),
    Case("hms_river_bend/Minimum_Facility.basin", "rain.csv", "Minimum_Facility", 1, "Local"),
    Case("hms_river_bend/Minimum_Facility.basin", "rain.csv", "Minimum_Facility", 3, "Local Route"),
]


def compare_with_hms(data_directory, case):
    """Return the relative errors of each element's peak and volume, over the period of HEC-HMS's run."""
    path = data_directory / "reference" / case.basin_file
    results = ElementTree.parse(path.parent / f"RUN_{case.run_name}.results")
    start_time, end_time = (pd.Timestamp(results.findtext(tag)) for tag in ("StartTime", "EndTime"))
    rain = read_hyetograph(path.parent / case.rain_file).sel(
        time=slice(start_time + pd.Timedelta("1s"), None)
    )
    floods = route_flood(rain, read_flood_model(path, outlet=case.outlet), junctions="all")
    step_s = round(3600 * float(floods["hour"][1]))
    time_count = int((end_time - start_time).total_seconds()) // step_s + 1
    errors = {}
    for name in floods["junction"].values:
        flow_m3s = floods["junction_flow_m3s"].sel(junction=name).values.ravel().astype(float)
        flow_m3s = flow_m3s[np.isfinite(flow_m3s)][:time_count]
        errors[name] = {}
        for statistic, value in (("Maximum", flow_m3s.max()), ("Volume", np.trapezoid(flow_m3s, dx=step_s))):
            expected = results.find(f"*[@name='{name}']/*/StatisticMeasure[@type='Outflow {statistic}']")
            errors[name][statistic] = (
                value / float(expected.get("value")) / SI_FACTORS[expected.get("units")] - 1
            )
    return pd.DataFrame(errors).T


def main(data_directory):
    for case in CASES:
        errors = compare_with_hms(data_directory, case).abs().max()
        print(case.basin_file, case.outlet or "", "peak {:.2%}, volume {:.2%}".format(*errors))
    coords = {"member": np.arange(10_000), "time": pd.date_range("2020-06-01T01", periods=24, freq="h")}
    storms = xr.DataArray(np.random.default_rng(0).gamma(0.5, 8, (10_000, 24)), coords)
    start_s = time.process_time()
    route_flood(storms, data_directory / "reference" / CASES[0].basin_file)
    print(f"10,000 storms of 24 hours through Castro: {time.process_time() - start_s:.1f} CPU seconds")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
