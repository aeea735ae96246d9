"""Storms that put a requested depth on a basin."""

import numpy as np
import torch.nn.functional as F
from scipy.signal import correlate

from stormgen.errors import Parameter, StormGenError
from stormgen.generation.cascade.blocks import BLOCK_CELLS
from stormgen.generation.cascade.renderer import Renderer
from stormgen.generation.cascade.storm_library import StormLibrary
from stormgen.generation.cascade.storm_series import StormSeries
from stormgen.generation.cascade.training_windows import WINDOW_HOURS
from stormgen.generation.controls import MAX_HOURLY_DEPTH_MM
from stormgen.generation.preset import BasinTarget

INTENSE_STORM_QUANTILE = 0.6
"""Cores are drawn from storms above this quantile of hourly intensity. The others are mostly held in place
by terrain, of which the model knows nothing without a history."""
MAX_DURATION_FRACTION = 0.55
"""The core's duration is at most this fraction of the storm's hours."""
MIN_PLACEMENT_RATIO = 0.7
"""A storm is drawn again unless the basin gets this fraction of what the best position would give it."""
MAX_SCALE_FACTOR = 1.25
"""A storm that would have to be scaled by more than this, up or down, is drawn again at another size."""
MAX_PEAK_TO_TYPICAL = 3.0
"""The wettest cell is limited to this multiple of the basin's expected wettest hour."""
MAX_PLAUSIBLE_PEAK_MM_H = 180.0
"""The limit is at least this."""
COMPRESSION_ONSET = 2 / 3
"""The fraction of the limit above which intensities are compressed."""
MAX_SCALING_PASSES = 3
MAX_ATTEMPTS = 30


class BasinStormSampler:
    """Draws a storm that is large enough, with its core on the basin.

    The core's concentration and duration come from a large storm of the training rain. A deeper core than
    that storm's is made longer and more intense in equal proportion.
    """

    def __init__(
        self, renderer: Renderer, storm_series: StormSeries, library: StormLibrary, target: BasinTarget
    ) -> None:
        self.renderer = renderer
        self.storm_series = storm_series
        self.target = target
        intensities_mm_h = library.cores[:, 0] / library.cores[:, 2]
        self.cores = library.cores[intensities_mm_h >= np.quantile(intensities_mm_h, INTENSE_STORM_QUANTILE)]
        weights = renderer.place_on_canvas(target.area_fractions).nan_to_num(0)
        self.block_weights = F.avg_pool2d(weights[None], BLOCK_CELLS, divisor_override=1)[0].cpu().numpy()

    def draw_storm(self, rng: np.random.Generator) -> np.ndarray:
        """Return rain (time, y, x) in mm whose total over the basin is the target's depth."""
        depth_mm = self.target.depth_mm
        hours = self.storm_series.hours
        core_depth_mm, concentration, duration_h = rng.choice(self.cores)
        daily_depth_mm = depth_mm * min(WINDOW_HOURS / hours, 1)
        max_duration_h = max(MAX_DURATION_FRACTION * min(hours, WINDOW_HOURS), 1)
        duration_h = np.clip(duration_h * (daily_depth_mm / core_depth_mm) ** 0.5, 1, max_duration_h)
        max_peak_mm = max(MAX_PLAUSIBLE_PEAK_MM_H, MAX_PEAK_TO_TYPICAL * daily_depth_mm / max_duration_h)
        max_peak_mm = float(min(max_peak_mm, MAX_HOURLY_DEPTH_MM))
        # On a grid that is hardly larger than the basin, the core cannot be concentrated.
        wet_area_fraction = 1 / (self.target.area_fractions.size * self.target.area_fractions.max())
        concentration = min(concentration, wet_area_fraction**-0.3)
        grid_depth_mm = depth_mm / concentration

        # A history may hold the core elsewhere, so the demand on placement is then relaxed step by step.
        has_history = not self.renderer.structure.history_mm.isnan().all()
        final_ratio = -MIN_PLACEMENT_RATIO if has_history else MIN_PLACEMENT_RATIO
        for min_ratio in np.linspace(MIN_PLACEMENT_RATIO, final_ratio, MAX_ATTEMPTS).clip(min=0):
            means_mm = self.renderer.structure.history_mm.new_tensor(
                self.storm_series.draw_means_mm(grid_depth_mm, rng)
            )
            block_depths_mm = self.renderer.structure.sample(
                means_mm, rng, core=(concentration, duration_h), basin_weights=self.block_weights
            )
            total_mm = block_depths_mm.nansum(0).cpu().numpy()
            basin_depth_mm = float((total_mm * self.block_weights).sum())
            if basin_depth_mm <= min_ratio * correlate(total_mm, self.block_weights).max():
                continue
            factor = depth_mm / basin_depth_mm
            if not 1 / MAX_SCALE_FACTOR <= factor <= MAX_SCALE_FACTOR:
                grid_depth_mm *= np.clip(factor, 0.5, 2) ** 0.8
                continue
            rain_mm = self.renderer.add_detail(factor * block_depths_mm, rng)
            # Compression takes a little rain from the basin, and scaling raises the peak, so they alternate.
            for _ in range(MAX_SCALING_PASSES):
                rain_mm *= np.float32(depth_mm / max(self.target.measure_depth_mm(rain_mm), 1e-9))
                if 0 < rain_mm.max() <= max_peak_mm:
                    return rain_mm
                rain_mm = _compress_peaks(rain_mm, 0.98 * max_peak_mm)
        raise StormGenError(
            t"No plausible storm of {hours} hours puts {Parameter('basin_depth_mm', depth_mm)} on this "
            t"basin. Check the depth's units, or give more {Parameter('hours')}."
        )


def _compress_peaks(rain_mm: np.ndarray, limit_mm: float) -> np.ndarray:
    """Map the highest intensities smoothly and in order to below `limit_mm`."""
    onset_mm = COMPRESSION_ONSET * limit_mm
    relative_excess = (rain_mm - onset_mm).clip(min=0) / (limit_mm - onset_mm)
    return rain_mm.clip(max=onset_mm) + (limit_mm - onset_mm) * relative_excess / (1 + relative_excess)
