"""Convert a sub-basin's rainfall to its local flow: losses, direct runoff, interflow and recharge."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from stormgen.flood.bursts import Bursts
from stormgen.flood.elements import SubBasin
from stormgen.flood.soil_moisture import fill_deficit, route_interflow, simulate_soil_moisture
from stormgen.flood.unit_hydrographs import route_linear_reservoir

# Convolution is fastest by matrix product up to this many rain steps (storms), and by FFT beyond (records).
_MAX_MATRIX_CONVOLUTION_STEPS = 300
# Retention relative to average antecedent moisture. These ratios equal the standard conversions,
# CN(I) = 4.2 CN / (10 - 0.058 CN) and CN(III) = 23 CN / (10 + 0.13 CN).
_RETENTION_FACTORS = {"dry": 1 / 0.42, "average": 1.0, "wet": 1 / 2.3}


def compute_excess(
    subbasin: SubBasin,
    rain_mm: np.ndarray,
    antecedent_mm: np.ndarray,
    step_h: float,
    spell_starts: np.ndarray,
    gap_ends: np.ndarray | None = None,
) -> np.ndarray:
    """Return the rainfall excess (mm) of `rain_mm` (series, step). Losses restart at each of `spell_starts`.

    `antecedent_mm` is (series, spell); NaN means average antecedent moisture. For a continuous record,
    `gap_ends` holds the steps that follow long gaps. A soil store then runs continuously, and is reset to
    average moisture only at those steps.
    """
    if subbasin.wetness == "antecedent":
        knots_mm = 0, subbasin.average_after_mm, subbasin.wet_after_mm
        retention_factors = np.interp(antecedent_mm, knots_mm, list(_RETENTION_FACTORS.values()))
        retention_factors = np.nan_to_num(retention_factors, nan=1)
    else:
        retention_factors = np.full((1, len(spell_starts)), _RETENTION_FACTORS[subbasin.wetness])

    if subbasin.loss == "soil-moisture":
        if gap_ends is not None and subbasin.wetness == "antecedent":
            resets = build_record_resets(subbasin, gap_ends)
        else:
            saturations = (1 - (1 - subbasin.soil_average) * retention_factors).clip(0).T
            resets = {0: 0.0} | dict(zip(spell_starts, saturations, strict=True))
        pervious_excess_mm, _ = simulate_soil_moisture(subbasin, rain_mm, step_h, resets)
    elif subbasin.loss == "deficit-constant":
        # A record tracks the deficit itself, so antecedent rain must not adjust it too.
        is_tracked = gap_ends is not None and subbasin.wetness == "antecedent"
        initial_deficit_mm = subbasin.initial_mm * (np.ones(1) if is_tracked else retention_factors[:, 0])
        surplus_mm = fill_deficit(subbasin, rain_mm, initial_deficit_mm, step_h)
        pervious_excess_mm = _apply_constant_loss(subbasin, rain_mm, surplus_mm, step_h)
    else:
        pervious_excess_mm = _compute_event_excess(subbasin, rain_mm, retention_factors, step_h, spell_starts)
    return subbasin.impervious * rain_mm + (1 - subbasin.impervious) * pervious_excess_mm


def build_record_resets(subbasin: SubBasin, gap_ends: np.ndarray) -> dict[int, float]:
    """Return the soil saturation at a record's first step and after each gap, which is not a dry period."""
    return {0: subbasin.soil_start} | dict.fromkeys(gap_ends.tolist(), subbasin.soil_average)


def _compute_event_excess(
    subbasin: SubBasin,
    rain_mm: np.ndarray,
    retention_factors: np.ndarray,
    step_h: float,
    spell_starts: np.ndarray,
) -> np.ndarray:
    """Return the excess (mm) by the curve-number or the initial-and-constant loss method."""
    spell_by_step = np.maximum(np.searchsorted(spell_starts, np.arange(rain_mm.shape[1]), "right") - 1, 0)
    retention_factors = retention_factors[:, spell_by_step]
    cumulative_mm = rain_mm.cumsum(1)
    cumulative_mm -= (cumulative_mm - rain_mm)[:, spell_starts[spell_by_step]]
    if subbasin.loss == "curve-number":
        retention_mm = compute_retention(subbasin) * retention_factors + 1e-12
        abstraction_mm = subbasin.initial_ratio * retention_mm
        if subbasin.initial_abstraction_mm is not None:
            abstraction_mm = subbasin.initial_abstraction_mm * retention_factors
        # Cumulative rain above the initial abstraction, at the end and at the start of each step.
        end_mm = np.maximum(cumulative_mm - abstraction_mm, 0)
        start_mm = np.maximum(end_mm - rain_mm, 0)
        return end_mm**2 / (end_mm + retention_mm) - start_mm**2 / (start_mm + retention_mm)
    surplus_mm = np.clip(cumulative_mm - subbasin.initial_mm * retention_factors, 0, rain_mm)
    return _apply_constant_loss(subbasin, rain_mm, surplus_mm, step_h)


def _apply_constant_loss(
    subbasin: SubBasin, rain_mm: np.ndarray, surplus_mm: np.ndarray, step_h: float
) -> np.ndarray:
    """Return the excess (mm) from `surplus_mm`, the rain that remains after the initial loss or deficit."""
    # In the step that satisfies the initial loss, the constant loss acts only for the remainder of the step.
    constant_loss_fraction = subbasin.constant_mm_h * step_h / np.maximum(rain_mm, 1e-12)
    return surplus_mm * np.maximum(1 - constant_loss_fraction, 0)


def compute_retention(subbasin: SubBasin) -> float:
    """Return the NRCS potential maximum retention S (mm) for the sub-basin's `initial_ratio`.

    A curve number is valid only with the initial abstraction ratio that it was derived for, which is 0.2 in
    published tables. Hawkins et al. (2002) give S(0.05) = 1.33 S(0.2)^1.15, in inches.
    """
    retention_mm = 25_400 / subbasin.curve_number - 254
    if subbasin.initial_ratio == subbasin.curve_number_ratio:
        return retention_mm
    source_factor, source_exponent = _compute_retention_conversion(subbasin.curve_number_ratio)
    target_factor, target_exponent = _compute_retention_conversion(subbasin.initial_ratio)
    standard_retention_in = (retention_mm / 25.4 / source_factor) ** (1 / source_exponent)
    return 25.4 * target_factor * standard_retention_in**target_exponent


def _compute_retention_conversion(initial_ratio: float) -> tuple[float, float]:
    """Return a and b of S = a S(0.2)^b, in inches. Ratios above 0.2 are not converted.

    Only the relation for 0.05 is published. For other ratios, log S is taken to be linear in the ratio.
    """
    weight = max(0.2 - initial_ratio, 0) / (0.2 - 0.05)
    return 1.33**weight, 1 + 0.15 * weight


def compute_local_flow(
    subbasin: SubBasin,
    rain_mm: np.ndarray,
    excess_mm: np.ndarray,
    unit_hydrograph: np.ndarray,
    step_h: float,
    substep_count: int,
    bursts: Bursts | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of direct runoff, interflow and recharge (series, time; m³/s), and the released volume.

    `rain_mm` and `excess_mm` are (series, rain step), and a rain step is `substep_count` routing steps of
    `step_h`. The flow is as long as `unit_hydrograph`. `bursts` change only the timing of direct runoff.
    The released volume (m³) is the total supply minus what is still in transit at the last time.
    """
    step_s = 3600 * step_h
    m3s_per_mm = 1000 * subbasin.area_km2 / (step_s * substep_count)
    step_count = len(unit_hydrograph)
    direct_supply = (1 - subbasin.interflow) * excess_mm * m3s_per_mm
    uniform = np.ones(substep_count)
    steady_supply = direct_supply * (1 - bursts.fractions) if bursts else direct_supply
    # `released` is in m³/s times routing steps.
    flow_m3s, released = _convolve_supply(steady_supply, unit_hydrograph, uniform)
    if bursts:
        burst_supply = direct_supply - steady_supply
        burst_m3s, released_bursts = _convolve_supply(burst_supply, unit_hydrograph, bursts.profile)
        flow_m3s = flow_m3s + burst_m3s
        released = released + released_bursts

    if subbasin.interflow:
        tail_step_count = (step_count - 1) // substep_count - excess_mm.shape[1]
        inflow_mm = np.pad(subbasin.interflow * excess_mm, ((0, 0), (0, tail_step_count)))
        outflow_mm, stored_mm = route_interflow(inflow_mm, subbasin.interflow_mm, step_h * substep_count)
        # A moving average over one more rain step makes the flow piecewise linear, not piecewise constant.
        kernel = np.pad(np.full(substep_count, 1 / substep_count), (1, step_count - substep_count - 1))
        interflow_m3s, released_interflow = _convolve_supply(outflow_mm * m3s_per_mm, kernel, uniform)
        # Including the store's residual exposes any error of its own in the continuity error.
        residual_mm = inflow_mm.sum(1) - stored_mm - outflow_mm.sum(1)
        flow_m3s = flow_m3s + interflow_m3s
        released = released + released_interflow + residual_mm * m3s_per_mm * substep_count

    if subbasin.recharge:
        response = route_linear_reservoir(np.array([0, 1]), subbasin.baseflow_h, step_h, step_count)
        recharge_supply = subbasin.recharge * (rain_mm - excess_mm) * m3s_per_mm
        baseflow_m3s, released_baseflow = _convolve_supply(recharge_supply, response, uniform)
        flow_m3s = flow_m3s + baseflow_m3s
        released = released + released_baseflow

    return flow_m3s, released * step_s


def _convolve_supply(
    supply: np.ndarray, response: np.ndarray, profile: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the flow (series, time) from `supply` (series, rain step), and its integral to the last time.

    `profile` multiplies a supply rate in each routing step of its rain step. The integral is in flow times
    routing steps.
    """
    substep_count = len(profile)
    step_count = len(response)
    rain_step_count = supply.shape[1]
    pulse_response = np.convolve(response, profile)[:step_count]
    if rain_step_count <= _MAX_MATRIX_CONVOLUTION_STEPS:
        padded_response = np.append(np.zeros((rain_step_count - 1) * substep_count + 1), pulse_response[1:])
        flow = supply @ sliding_window_view(padded_response, step_count)[::-substep_count].copy()
    else:
        fft_size = fft.next_fast_len(rain_step_count * substep_count + step_count - 1, real=True)
        substep_supply = (supply[:, :, None] * profile).reshape(len(supply), -1)
        spectrum = fft.rfft(substep_supply, fft_size) * fft.rfft(response, fft_size)
        flow = fft.irfft(spectrum, fft_size)[:, :step_count]
        flow[flow < 1e-12 * flow.max()] = 0  # Removes the FFT's rounding error.
    cumulative_response = pulse_response.cumsum() - pulse_response / 2
    return flow, supply @ cumulative_response[::-1][::substep_count][:rain_step_count]
