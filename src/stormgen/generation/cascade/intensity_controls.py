"""Adjustment of the cascade's fields to the controls on intensity and wet area."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import brentq

from stormgen.generation.constraints import impose_controls, randomize_peak
from stormgen.generation.controls import MAX_HOURLY_DEPTH_MM, Controls
from stormgen.generation.feasibility import compute_target_peak_mm
from stormgen.generation.intensity_mapping import quantize_depths
from stormgen.storms.descriptors import compute_hourly_curves
from stormgen.storms.sets import measure_storm

EXPONENT_LIMITS = (0.3, 2.5)


def meet_controls(rain_mm: np.ndarray, controls: Controls, rng: np.random.Generator) -> np.ndarray:
    """Return `rain_mm` (time, y, x), quantized, and changed as little as `controls` require.

    A peak is met by a power law, which keeps the wet area. Only if a control is still unmet is each hour
    mapped to a prescribed wet fraction and peak.
    """
    if controls.peak_mm_h is not None and "peak_mm_h" in controls.find_unmet(measure_storm(rain_mm)):
        controls_to_meet = randomize_peak(controls, rain_mm.shape[0], rain_mm[0].size, rng)
        rain_mm = _match_peak(rain_mm, compute_target_peak_mm(controls_to_meet))
    elif rain_mm.max() > MAX_HOURLY_DEPTH_MM:
        rain_mm = _match_peak(rain_mm, compute_target_peak_mm(controls))
    quantized_mm = quantize_depths(rain_mm)
    if not controls.requested or not controls.find_unmet(measure_storm(quantized_mm)):
        return quantized_mm

    # Dry cells are ranked by their nearness to rain and by smooth noise, so that added rain is coherent.
    roots = np.sqrt(rain_mm)
    noise = gaussian_filter(rng.standard_normal(roots.shape, np.float32), (0.7, 2, 2))
    patterns = 6 * roots + 3 * gaussian_filter(roots, (0.7, 4, 4)) + 2 * noise
    controls_to_meet = randomize_peak(controls, rain_mm.shape[0], rain_mm[0].size, rng)
    return impose_controls(patterns, compute_hourly_curves(rain_mm), controls_to_meet)


def _match_peak(rain_mm: np.ndarray, peak_mm: float) -> np.ndarray:
    """Raise `rain_mm` to the power that gives `peak_mm` when each hour keeps its mean, if there is one."""
    means_mm = rain_mm.mean((1, 2), keepdims=True)
    hour_maxima_mm = rain_mm.max((1, 2), keepdims=True)
    divisors_mm = np.maximum(hour_maxima_mm, 1e-9)
    relative_depths = rain_mm / divisors_mm

    def apply_exponent(exponent: float) -> np.ndarray:
        shapes = relative_depths ** np.float32(exponent)
        return shapes * (means_mm / np.maximum(shapes.mean((1, 2), keepdims=True), 1e-12))

    def compute_excess_mm(exponent: float) -> float:
        return float(apply_exponent(exponent).max()) - peak_mm

    min_exponent, max_exponent = EXPONENT_LIMITS
    if compute_excess_mm(min_exponent) > 0 or compute_excess_mm(max_exponent) < 0:
        return rain_mm
    return apply_exponent(brentq(compute_excess_mm, min_exponent, max_exponent, xtol=2e-3))
