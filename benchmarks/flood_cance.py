"""Compare runoff model structures on the Cance, selecting among them by the October floods alone.

Usage: python benchmarks/flood_cance.py DATA/cance_2014 [--score]

Each structure is fitted without one October flood and scored on it, for both floods; the best mean is
selected. `--score` also fits each to both floods, and reports November. The structures are prototypes,
separate from the library. Rain, runoff and flow are all in mm per hour.
"""

import sys
from itertools import product
from math import exp, tanh
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, signal

import stormgen
from stormgen.flood import SubBasin
from stormgen.flood.gauge_files import read_flow
from stormgen.flood.unit_hydrographs import compute_unit_hydrograph
from stormgen.rainfall import Grid, compute_basin_weights

# The start and end of each flood, as `flood-calibrate` separates them.
FLOOD_PERIODS = [
    ("2014-10-09T14", "2014-10-12T04"),
    ("2014-10-12T08", "2014-10-26T20"),
    ("2014-11-03T04", "2014-11-13T19"),
    ("2014-11-14T14", "2014-11-29T04"),
]
EVAPORATION_MM_H = 2 / 24
# Each parameter's initial value, minimum and maximum.
PARAMETER_BOUNDS = {
    "soil_mm": (200, 10, 2000),
    "initial_saturation": (0.3, 0.01, 0.95),
    "retention_mm": (150, 10, 2000),
    "decay_h": (300, 24, 5000),
    "tc_h": (5, 1, 30),
    "storage_h": (6, 0.3, 60),
    "slow_fraction": (0.5, 0.01, 0.99),
    "slow_h": (80, 10, 2400),
    "store_mm": (100, 5, 2000),
}


def apply_decaying_curve_number(rain, parameters):
    """Apply the curve-number equation to a cumulative depth that decays and is never reset."""
    retention_mm = parameters["retention_mm"]
    cumulative_mm = signal.lfilter([1], [1, -exp(-1 / parameters["decay_h"])], rain)
    effective_mm = np.maximum(cumulative_mm - rain / 2 - 0.05 * retention_mm, 0)
    return rain * (1 - (retention_mm / (effective_mm + retention_mm)) ** 2)


def apply_soil_store(rain, parameters):
    """Apply GR4's production store, whose runoff fraction is the square of the saturation."""
    capacity_mm = parameters["soil_mm"]
    saturation = parameters["initial_saturation"]
    runoff = []
    for net_mm in (rain - EVAPORATION_MM_H).tolist():
        change = tanh(abs(net_mm) / capacity_mm)
        if net_mm > 0:
            next_saturation = (saturation + change) / (1 + saturation * change)
            runoff.append(net_mm - (next_saturation - saturation) * capacity_mm)
        else:
            next_saturation = saturation * (1 - change) / (1 + (1 - saturation) * change)
            runoff.append(0.0)
        saturation = next_saturation
    return np.array(runoff)


def apply_bucket(rain, parameters):
    """Apply a bucket model, which gives no runoff until the soil is saturated."""
    capacity_mm = parameters["soil_mm"]
    storage_mm = parameters["initial_saturation"] * capacity_mm
    runoff = []
    for depth_mm in rain.tolist():
        storage_mm += depth_mm - EVAPORATION_MM_H * storage_mm / capacity_mm
        overflow_mm = max(storage_mm - capacity_mm, 0)
        runoff.append(overflow_mm)
        storage_mm -= overflow_mm
    return np.array(runoff)


def route_clark(runoff, parameters):
    subbasin = SubBasin("", 1, tc_h=parameters["tc_h"], storage_h=parameters["storage_h"])
    return signal.fftconvolve(runoff, compute_unit_hydrograph(subbasin, 1, 400)[1:])[: len(runoff)]


def route_power_store(inflow, scale_mm, exponent):
    """Route through a store whose outflow is (storage / `scale_mm`) ** `exponent`."""
    storage_mm = scale_mm * 0.01 ** (1 / exponent)
    outflow = []
    for depth_mm in inflow.tolist():
        storage_mm += depth_mm
        drainage = (exponent - 1) * (storage_mm / scale_mm) ** (exponent - 1) / scale_mm
        remaining_mm = storage_mm / (1 + drainage) ** (1 / (exponent - 1))
        outflow.append(storage_mm - remaining_mm)
        storage_mm = remaining_mm
    return np.array(outflow)


def route_clark_and_linear(runoff, parameters):
    slow_fraction = parameters["slow_fraction"]
    decay = exp(-1 / parameters["slow_h"])
    slow_flow = signal.lfilter([1 - decay], [1, -decay], runoff)
    return (1 - slow_fraction) * route_clark(runoff, parameters) + slow_fraction * slow_flow


def route_clark_then_nonlinear(runoff, parameters):
    return route_power_store(route_clark(runoff, parameters), parameters["store_mm"], 5)


def route_clark_and_nonlinear(runoff, parameters):
    """Route through the unit hydrograph and a quadratic store in parallel, as the library does."""
    slow_fraction = parameters["slow_fraction"]
    slow_flow = route_power_store(slow_fraction * runoff, parameters["store_mm"], 2)
    return (1 - slow_fraction) * route_clark(runoff, parameters) + slow_flow


def route_nonlinear_then_clark(runoff, parameters):
    """Route like `route_clark_and_nonlinear`, but pass both components through the unit hydrograph."""
    slow_fraction = parameters["slow_fraction"]
    slow_flow = route_power_store(slow_fraction * runoff, parameters["store_mm"], 2)
    return route_clark((1 - slow_fraction) * runoff + slow_flow, parameters)


PARAMETERS_BY_LOSS = {
    apply_decaying_curve_number: ["retention_mm", "decay_h"],
    apply_soil_store: ["soil_mm", "initial_saturation"],
    apply_bucket: ["soil_mm", "initial_saturation"],
}
PARAMETERS_BY_ROUTING = {
    route_clark_and_linear: ["slow_fraction", "slow_h"],
    route_clark_then_nonlinear: ["store_mm"],
    route_clark_and_nonlinear: ["slow_fraction", "store_mm"],
    route_nonlinear_then_clark: ["slow_fraction", "store_mm"],
}


def compute_nse(simulated, gauged):
    return 1 - ((simulated - gauged) ** 2).sum() / ((gauged - gauged.mean()) ** 2).sum()


def fit_structure(apply_loss, route, zones, gauged, is_fitted, exponent):
    """Return the simulated flow after least squares on flow ** `exponent` over the hours `is_fitted`.

    `zones` holds pairs of area fraction and rain.
    """
    names = [*PARAMETERS_BY_LOSS[apply_loss], *PARAMETERS_BY_ROUTING[route], "tc_h", "storage_h"]
    log_initial, log_minimum, log_maximum = np.log([PARAMETER_BOUNDS[name] for name in names]).T
    fitted_stop = np.flatnonzero(is_fitted)[-1] + 1

    def simulate_flow(log_values, stop=None):
        parameters = dict(zip(names, np.exp(log_values).tolist(), strict=True))
        runoff = sum(fraction * apply_loss(rain[:stop], parameters) for fraction, rain in zones)
        return route(runoff.clip(0), parameters).clip(0)

    def compute_residuals(log_values):
        simulated = simulate_flow(log_values, fitted_stop)
        residuals = (simulated + 0.01) ** exponent - (gauged[:fitted_stop] + 0.01) ** exponent
        return residuals[is_fitted[:fitted_stop]]

    solutions = [
        optimize.least_squares(
            compute_residuals, initial, bounds=(log_minimum, log_maximum), ftol=1e-3, max_nfev=30
        )
        for initial in (log_initial, (log_initial + log_minimum) / 2)
    ]
    return simulate_flow(min(solutions, key=lambda solution: solution.cost).x)


def compute_zone_rain(rain, weights):
    """Return pairs of area fraction and rain for the lumped basin, and for a 3 × 2 division of it."""
    depths_mm = np.nan_to_num(rain[:, weights.rows, weights.columns].values)  # One December hour is missing.
    fractions = weights.area_fractions.toarray().reshape(depths_mm.shape[1:])
    row_count, column_count = fractions.shape
    rows, columns = np.indices(fractions.shape)
    zone_by_cell = (3 * rows // row_count) * 2 + 2 * columns // column_count
    zone_fractions = [np.where(zone_by_cell == zone, fractions, 0) for zone in range(6)]
    return {
        "mean": [(1, np.tensordot(depths_mm, fractions))],
        "six zones": [
            (zone.sum(), np.tensordot(depths_mm, zone) / zone.sum()) for zone in zone_fractions if zone.any()
        ],
    }


def main(data_path: str, score_option: str = "") -> None:
    directory = Path(data_path)
    rain = stormgen.open_rain(directory / "rain.nc")
    weights = compute_basin_weights(Grid.from_rain(rain), stormgen.open_basin(directory / "basin.geojson"))
    zones_by_name = compute_zone_rain(rain, weights)
    times = rain.indexes["time"]
    gauged = read_flow(directory / "discharge.csv").reindex(times).to_numpy() * 3.6 / weights.areas_km2[0]

    flood_masks = [(times >= start) & (times <= end) for start, end in FLOOD_PERIODS]
    in_october_floods = flood_masks[0] | flood_masks[1]
    in_november_floods = flood_masks[2] | flood_masks[3]
    is_before_second_flood = times < FLOOD_PERIODS[1][0]
    is_before_november = (times < FLOOD_PERIODS[2][0]) & np.isfinite(gauged)
    objectives = {
        "floods": (in_october_floods, 1),
        "all hours": (is_before_november, 1),
        "all hours, roots": (is_before_november, 0.5),
    }
    trials = [
        *product(PARAMETERS_BY_LOSS, PARAMETERS_BY_ROUTING, ["mean"], objectives),
        *product([apply_soil_store], PARAMETERS_BY_ROUTING, ["six zones"], ["all hours"]),
    ]
    rows = []
    for apply_loss, route, zones_name, objective in trials:
        is_fitted, exponent = objectives[objective]
        zones = zones_by_name[zones_name]
        row = {
            "loss": apply_loss.__name__.removeprefix("apply_"),
            "routing": route.__name__.removeprefix("route_"),
            "rain": zones_name,
            "fitted to": objective,
        }
        for name, is_held_out, is_training in (
            ("first", flood_masks[0], is_fitted & ~flood_masks[0]),
            ("second", flood_masks[1], is_fitted & is_before_second_flood),
        ):
            simulated = fit_structure(apply_loss, route, zones, gauged, is_training, exponent)
            row[name] = compute_nse(simulated[is_held_out], gauged[is_held_out])
        row["mean"] = (row["first"] + row["second"]) / 2
        if score_option:
            simulated = fit_structure(apply_loss, route, zones, gauged, is_fitted, exponent)
            for name, mask in (("October", in_october_floods), ("November", in_november_floods)):
                row[name] = compute_nse(simulated[mask], gauged[mask])
        rows.append(row)
    print(pd.DataFrame(rows).sort_values("mean", ascending=False).round(2).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
