"""Fit a flood model by least squares on a few factors that scale every sub-basin's parameters equally."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import scipy  # Loads `optimize` lazily; only calibration needs it.
import xarray as xr
from scipy import special

from stormgen.flood.elements import PARAMETER_RANGES, SubBasin
from stormgen.flood.model import FloodModel
from stormgen.flood.network import Forcing, count_substeps, run_network
from stormgen.flood.record import (
    AntecedentRain,
    WetSpells,
    find_gap_ends,
    get_start_time,
    measure_antecedent_rain,
)
from stormgen.flood.runoff import build_record_resets, compute_retention
from stormgen.flood.soil_moisture import simulate_soil_moisture
from stormgen.rainfall import get_step_hours
from stormgen.rainfall.record import format_time
from stormgen.runtime import Progress

SOIL_MOISTURE_LOSS = "soil-moisture"
CANDIDATE_ANTECEDENT_DAYS = (5, 15, 30)
_INITIAL_LOG_FACTORS = ((0, 0, 0, 0, 0, -1, 0, 0), (1, 0, 0.5, -0.5, 0, 0, 1, 0))
_SOIL_CAPACITY_PER_RETENTION = 3.0  # An initial estimate that preserves the pattern of the curve numbers.


class RecordSimulator:
    """Simulates many candidate models on one record of sub-basin `rain` (time, basin), caching its inputs."""

    def __init__(self, rain: xr.DataArray, spells: WetSpells) -> None:
        self.rain_mm = np.nan_to_num(rain.values)[None]
        self.step_h = get_step_hours(rain)
        self.gap_ends = find_gap_ends(rain)
        self.start_time = get_start_time(rain)
        self._rain = rain
        self._spell_starts = spells.start_indices
        self._antecedent_by_days: dict[float, AntecedentRain] = {}

    def simulate_flow(self, model: FloodModel, flows: pd.DataFrame) -> np.ndarray:
        """Return the outlet flow (m³/s) without the project at the ends of the steps that index `flows`."""
        days = model.antecedent_days
        if days not in self._antecedent_by_days:
            self._antecedent_by_days[days] = measure_antecedent_rain(self._rain, self._spell_starts, days)
        rain_step_count = flows.index[-1] + 1
        substep_count = count_substeps(model, self.step_h)
        is_simulated = self._spell_starts < rain_step_count
        forcing = Forcing(
            rain_mm=self.rain_mm[:, :rain_step_count],
            antecedent_mm=self._antecedent_by_days[days].estimate_depths(model)[None, is_simulated],
            step_h=self.step_h,
            spell_starts=self._spell_starts[is_simulated],
            gap_ends=self.gap_ends,
            start_times=np.array([self.start_time]),
        )
        result = run_network(model.drop_project_ponds(), forcing, rain_step_count * substep_count + 1)
        return result.flow_m3s[0, (flows.index.to_numpy() + 1) * substep_count]


def convert_to_soil_moisture(model: FloodModel) -> FloodModel:
    """Return `model` with a continuous soil-moisture store as every sub-basin's loss method."""

    def convert_subbasin(subbasin: SubBasin) -> SubBasin:
        if subbasin.loss == SOIL_MOISTURE_LOSS:
            return subbasin
        capacity_mm = _SOIL_CAPACITY_PER_RETENTION * compute_retention(subbasin)
        soil_mm = float(np.clip(capacity_mm, *PARAMETER_RANGES["soil_mm"]))
        return replace(
            subbasin, loss="soil-moisture", soil_mm=soil_mm, wetness="antecedent", max_deficit_mm=None
        )

    return replace(model, subbasins=tuple(map(convert_subbasin, model.subbasins)))


def build_objective(flows: pd.DataFrame, peak_weight: float) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from simulated flow to the residuals whose sum of squares is minimized.

    That sum is proportional to 1 - NSE, plus `peak_weight` times the squared errors of the floods' peaks over
    the squared gauged peaks, whatever their timing. From a `peak_weight` of 1, the steps have the weights of
    HEC's peak-weighted error, (Q + mean Q) / (2 mean Q). At 0 they have equal weights.
    """
    gauged_m3s = flows["gauged_m3s"].to_numpy()
    flood_starts = np.flatnonzero(~flows["start"].duplicated())
    gauged_peaks_m3s = np.maximum.reduceat(gauged_m3s, flood_starts)
    mean_m3s = gauged_m3s.mean()
    step_weights = 1 + min(peak_weight, 1) * (gauged_m3s / mean_m3s - 1) / 2
    total_squares = step_weights @ (gauged_m3s - mean_m3s) ** 2
    peak_scale = (peak_weight * total_squares / (gauged_peaks_m3s @ gauged_peaks_m3s)) ** 0.5

    def weight_errors(simulated_m3s: np.ndarray) -> np.ndarray:
        peak_errors_m3s = np.maximum.reduceat(simulated_m3s, flood_starts) - gauged_peaks_m3s
        return np.append(step_weights**0.5 * (simulated_m3s - gauged_m3s), peak_scale * peak_errors_m3s)

    return weight_errors


def fit_model(
    model: FloodModel,
    simulator: RecordSimulator,
    flows: pd.DataFrame,
    peak_weight: float,
    progress: Progress | None,
) -> FloodModel:
    """Return `model` fitted to `flows`: a row per step index, with `gauged_m3s` and the flood's `start`."""
    weight_errors = build_objective(flows, peak_weight)
    baseflow_m3s_km2 = flows["gauged_m3s"].min() / model.areas_km2.sum()
    # The routing step is fixed: one that followed the fitted `tc_h` would make the cost discontinuous.
    model = replace(model, step_minutes=60 * simulator.step_h / count_substeps(model, simulator.step_h))
    candidate_days = [model.antecedent_days]
    if any(
        subbasin.loss != SOIL_MOISTURE_LOSS and subbasin.wetness == "antecedent"
        for subbasin in model.subbasins
    ):
        candidate_days += [days for days in CANDIDATE_ANTECEDENT_DAYS if days != model.antecedent_days]

    def compute_residuals(log_factors: np.ndarray, days: float) -> np.ndarray:
        candidate = _apply_factors(model, log_factors, days, baseflow_m3s_km2)
        return weight_errors(simulator.simulate_flow(candidate, flows))

    costs = []
    fitted_models = []
    for days, initial_log_factors in product(candidate_days, _INITIAL_LOG_FACTORS):
        solution = scipy.optimize.least_squares(
            compute_residuals, initial_log_factors, bounds=(-4, 4), ftol=1e-4, max_nfev=40, args=(days,)
        )
        costs.append(solution.cost)
        fitted_models.append(_apply_factors(model, solution.x, days, baseflow_m3s_km2))
        if progress:
            progress(len(costs), len(candidate_days) * len(_INITIAL_LOG_FACTORS))
    return _update_soil_average(fitted_models[np.argmin(costs)], simulator, flows)


def _apply_factors(
    model: FloodModel, log_factors: np.ndarray, antecedent_days: float, baseflow_m3s_km2: float
) -> FloodModel:
    """Return `model` scaled by `log_factors`, which are logarithms of factors or, for fractions, of odds."""
    (
        retention_factor,
        constant_loss_factor,
        wetting_factor,
        travel_time_factor,
        storage_factor,
        recharge_odds,
        recession_factor,
        baseflow_factor,
    ) = np.exp(log_factors)
    wetting_factor *= (antecedent_days / model.antecedent_days) ** 0.5
    subbasins = []
    for subbasin in model.subbasins:
        values = {
            "tc_h": subbasin.tc_h * travel_time_factor,
            "reach_h": subbasin.reach_h * travel_time_factor,
            "storage_h": subbasin.storage_h * storage_factor,
            "baseflow_m3s_km2": baseflow_m3s_km2 * baseflow_factor,
        }
        if subbasin.monthly_baseflow_m3s is not None or subbasin.recession_ratio < 1:
            del values["baseflow_m3s_km2"]  # The model has a baseflow method of its own.
        for name, factor in (
            ("lag_h", travel_time_factor),
            ("initial_abstraction_mm", retention_factor),
            ("max_deficit_mm", retention_factor),
        ):
            if getattr(subbasin, name) is not None:
                values[name] = getattr(subbasin, name) * factor
        if subbasin.transform == "snyder":
            values["peaking_coefficient"] = subbasin.peaking_coefficient * travel_time_factor / storage_factor
        if subbasin.loss == SOIL_MOISTURE_LOSS:
            # The soil store has no wetting thresholds or recharge, so those two entries set its fractions.
            values |= {
                "soil_mm": subbasin.soil_mm * retention_factor,
                "soil_start": special.expit(log_factors[2] - 1),
                "interflow": special.expit(log_factors[5] + 1),
                "interflow_mm": subbasin.interflow_mm * recession_factor,
            }
        else:
            values |= {
                "curve_number": 100 / (1 + retention_factor * (100 / subbasin.curve_number - 1)),
                "initial_mm": subbasin.initial_mm * retention_factor,
                "constant_mm_h": subbasin.constant_mm_h * constant_loss_factor,
                "average_after_mm": subbasin.average_after_mm * wetting_factor,
                "wet_after_mm": max(subbasin.wet_after_mm * wetting_factor, 2),
                "recharge": recharge_odds / (1 + recharge_odds),
                "baseflow_h": subbasin.baseflow_h * recession_factor,
            }
        clipped_values: dict = {
            name: float(min(max(value, PARAMETER_RANGES[name][0]), PARAMETER_RANGES[name][1]))
            for name, value in values.items()
        }
        subbasins.append(replace(subbasin, **clipped_values))
    max_travel_h = PARAMETER_RANGES["reach_h"][1]
    reaches = [
        replace(reach, travel_h=min(reach.travel_h * travel_time_factor, max_travel_h))
        if reach.travel_h
        else reach
        for reach in model.reaches
    ]
    return replace(model, subbasins=subbasins, reaches=reaches, antecedent_days=antecedent_days)


def _update_soil_average(model: FloodModel, simulator: RecordSimulator, flows: pd.DataFrame) -> FloodModel:
    """Set `soil_average` to the mean saturation before the floods, and date the fitted `soil_start`."""
    flood_starts = flows.index[~flows["start"].duplicated()]
    subbasins = list(model.subbasins)
    for index, subbasin in enumerate(subbasins):
        if subbasin.loss == SOIL_MOISTURE_LOSS and subbasin.wetness == "antecedent":
            rain_mm = simulator.rain_mm[:, :, index].astype(float)
            resets = build_record_resets(subbasin, simulator.gap_ends)
            _, saturation = simulate_soil_moisture(subbasin, rain_mm, simulator.step_h, resets)
            subbasins[index] = replace(subbasin, soil_average=float(saturation[0, flood_starts].mean()))
            model = replace(model, soil_start_time=format_time(simulator.start_time))
    return replace(model, subbasins=tuple(subbasins))
