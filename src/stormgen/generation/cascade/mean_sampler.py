"""The hourly grid means of a member, from the large storms or from the ordinary climate."""

from dataclasses import replace

import numpy as np

from stormgen.generation.cascade.regime import is_large_storm
from stormgen.generation.cascade.storm_library import StormLibrary
from stormgen.generation.cascade.storm_series import StormSeries
from stormgen.generation.constraints import constrain_curves
from stormgen.generation.fast.climate_generator import ClimateGenerator
from stormgen.generation.fast.hourly_statistics import MEAN
from stormgen.generation.fast.series_sampler import SeriesSampler
from stormgen.generation.preset import GenerationRequest

MEDIAN_LIFETIME_H = 36.0
"""How long a large storm lasts after a heavy history, before the ordinary climate takes over."""
LOG_LIFETIME_DEVIATION = 0.6


class MeanSampler:
    """Draws hourly grid means for one request."""

    def __init__(self, climate: ClimateGenerator, library: StormLibrary, request: GenerationRequest) -> None:
        assert climate.climatology, "An untrained generator has no climatology."
        self.request = request
        self.is_large = is_large_storm(request, library, climate)
        self.storm_series = StormSeries(library, request.history, request.hours)
        ordinary_request = replace(request, extreme=False)
        self.ordinary_series = SeriesSampler(climate.climatology, ordinary_request, climate.analogs)

    def draw_means_mm(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the grid mean of each hour. The means meet any controls on depth and duration."""
        if not self.is_large:
            return self._draw_ordinary_means_mm(rng)
        controls = self.request.controls
        depth_mm = controls.depth_mm or self.storm_series.draw_depth_mm(rng)
        means_mm = self.storm_series.draw_means_mm(depth_mm, rng)
        if self.request.extreme:
            return means_mm
        if controls.requested:
            # Only the means are used, so any plausible wet fractions and peaks will do.
            curves = np.stack([means_mm, means_mm / (means_mm + 1), 10 * means_mm + 2], 1)
            return constrain_curves(curves, controls, self.request.cell_count)[:, MEAN]

        lifetime_h = rng.lognormal(np.log(MEDIAN_LIFETIME_H), LOG_LIFETIME_DEVIATION)
        storm_weights = np.exp(-((np.arange(self.request.hours) / lifetime_h) ** 2))
        return storm_weights * means_mm + (1 - storm_weights) * self._draw_ordinary_means_mm(rng)

    def _draw_ordinary_means_mm(self, rng: np.random.Generator) -> np.ndarray:
        curves, _ = self.ordinary_series.draw_series(rng)
        return curves[:, MEAN]
