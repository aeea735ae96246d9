"""The test of whether a request is for a large storm or for ordinary weather."""

import numpy as np

from stormgen.generation.cascade.storm_library import StormLibrary
from stormgen.generation.cascade.storm_series import compute_max_rates, compute_valid_mean
from stormgen.generation.fast.climate_generator import ClimateGenerator
from stormgen.generation.preset import GenerationRequest

LARGE_DEPTH_QUANTILE = 0.1
"""A requested depth is large if it passes this quantile of the large storms' depths."""
HEAVY_HISTORY_SCORE = 2.9
"""A history is heavy if its mean rate passes this normal score of the climate's hours: 1 in 500."""
MIN_HEAVY_SIDE_CELLS = 32
"""On a smaller area, heavy rain is more likely one shower than a large storm."""


def is_large_storm(request: GenerationRequest, library: StormLibrary, climate: ClimateGenerator) -> bool:
    """Return whether `request` asks for a storm like those of `library`, rather than those of `climate`.

    Large storms were picked for their size, so they never decide how often it rains. With no control, they
    only continue a history that is heavier than the climate can explain.
    """
    if request.extreme or request.basin_target is not None or request.parent is not None:
        return True
    if request.controls.depth_mm is None:
        return not request.controls.requested and _has_heavy_history(request, climate)
    library_mm = library.interpolate_means_mm(request.cell_count**0.5)
    hours = int(request.controls.span_h or request.hours)
    rates_mm_h = compute_max_rates(library_mm, hours)
    return bool(request.controls.depth_mm > min(hours, 24) * np.quantile(rates_mm_h, LARGE_DEPTH_QUANTILE))


def _has_heavy_history(request: GenerationRequest, climate: ClimateGenerator) -> bool:
    if climate.analogs or climate.climatology is None:
        return False  # A long record shows by itself what follows heavy rain.
    observed_side_cells = np.isfinite(request.history).any(0).sum() ** 0.5
    if observed_side_cells < MIN_HEAVY_SIDE_CELLS:
        return False
    means_mm = compute_valid_mean(request.history.reshape(len(request.history), -1))
    means_mm = means_mm[np.isfinite(means_mm)]
    # The rain must be heavy on average, and still in the last hour.
    scale = climate.climatology.interpolate_scale(observed_side_cells)
    return bool(scale.convert_mean_to_score(min(means_mm.mean(), means_mm[-1])) > HEAVY_HISTORY_SCORE)
