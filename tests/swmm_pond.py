"""Route one pond with StormGen and with the EPA SWMM engine. Run this file to print the comparison."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from swmm.toolkit import solver
from swmm.toolkit.shared_enum import LinkResult, NodeResult

from stormgen.flood import Pond
from stormgen.flood.level_pool import route_level_pool

STAGE_M = np.linspace(0, 5, 51)
DISCHARGE_M3S = 4 * STAGE_M**0.5 + 25 * (STAGE_M - 3).clip(0) ** 1.5  # An orifice, and a weir from 3 m.
SWMM_INPUT_TEMPLATE = """[OPTIONS]
FLOW_UNITS CMS
FLOW_ROUTING DYNWAVE
START_DATE 01/01/2020
END_DATE 01/02/2020
ROUTING_STEP 5
[STORAGE]
pond 10 5 0 FUNCTIONAL 20000 1 60000
[OUTFALLS]
river 0 FREE
[OUTLETS]
outlet pond river 0 TABULAR/DEPTH rating
[INFLOWS]
pond FLOW flood
[CURVES]
rating RATING {rating}
[TIMESERIES]
{flood}
"""


def compute_inflow(hours, peak_m3s):
    return peak_m3s * (hours / 3) ** 4 * np.exp(4 * (1 - hours / 3))


def run_swmm(directory, peak_m3s):
    """Return SWMM's peak outflow (m³/s) and stage (m), from the pond's surface area and 5-second steps."""
    rating = "\nrating ".join(
        f"{stage_m:.2f} {discharge_m3s:.5f}"
        for stage_m, discharge_m3s in zip(STAGE_M, DISCHARGE_M3S, strict=True)
    )
    flood = "\n".join(
        f"flood {hour:.2f} {compute_inflow(hour, peak_m3s):.5f}" for hour in np.arange(481) / 20
    )
    (directory / "pond.inp").write_text(SWMM_INPUT_TEMPLATE.format(rating=rating, flood=flood))
    solver.swmm_open(*(str(directory / f"pond.{suffix}") for suffix in ("inp", "rpt", "out")))
    solver.swmm_start(0)
    outflows_m3s = []
    stages_m = []
    while solver.swmm_stride(60):
        outflows_m3s.append(solver.link_get_result(0, LinkResult.FLOW))
        stages_m.append(solver.node_get_result(0, NodeResult.DEPTH))
    solver.swmm_end()
    solver.swmm_close()
    return max(outflows_m3s), max(stages_m)


def compare_with_swmm(directory):
    """Return both engines' peaks for four floods. StormGen uses the pond's volume and 15-minute steps."""
    pond = Pond("pond", 60_000 * STAGE_M + 10_000 * STAGE_M**2, DISCHARGE_M3S, STAGE_M)
    rows = []
    for peak_m3s in (10, 30, 45, 60):
        result = route_level_pool(compute_inflow(np.arange(97) / 4, peak_m3s)[None], pond, 0.25)
        _, stage_m, *_ = result.maxima[0, 0]
        rows.append((peak_m3s, result.outflow_m3s.max(), stage_m, *run_swmm(directory, peak_m3s)))
    return pd.DataFrame(rows, columns=["inflow_m3s", "peak_m3s", "stage_m", "swmm_m3s", "swmm_stage_m"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(compare_with_swmm(Path(temporary_directory)).round(3).to_string(index=False))
