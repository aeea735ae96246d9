"""Intensity variants: transposed storms, rescaled so that their depths follow the curve's fitted tail.

Above the tail's threshold, a (storm, position) pair has a rank: its exceedance rate as a fraction of the
threshold's. A variant has a random rank near that of its pair, and the tail's depth at that rank. A Gaussian
copula links the two ranks. It keeps ranks uniform, so each storm's rate is shared among its variants, and all
variants together reproduce the tail. It is also symmetric, so a pair can be drawn for a given variant.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from stormgen.extremes.pareto import ParetoTail
from stormgen.extremes.rates import FloatArray
from stormgen.extremes.return_curve import ReturnCurve, estimate_return_curve
from stormgen.frequency.curves import create_curve_options
from stormgen.frequency.settings import FrequencySettings
from stormgen.frequency.weighted import WeightedStorms
from stormgen.rainfall.record import Depths

RANK_CORRELATION = 0.9
"""It sets the spread of a storm's variants, and has no effect on the rainfall frequency curve."""
MAX_INTENSITY_FACTOR = 3.0
_LIMIT_RETURN_PERIODS = np.geomspace(1, 1e6, 13)


@dataclass(frozen=True)
class IntensityVariants:
    """The distribution of the variants of one basin's storms of one duration.

    Attributes
    ----------
    tail
        The one fitted tail that the variants follow.
    curve
        Depths and confidence limits at `_LIMIT_RETURN_PERIODS` of the partial duration series.
    levels_mm, exceedance_rates
        The exceedance curve of the unscaled pairs.
    """

    tail: ParetoTail
    curve: ReturnCurve
    levels_mm: FloatArray
    exceedance_rates: FloatArray

    def draw_linked_rates(self, rates: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the exceedance rates of variants from those of their pairs, or the reverse."""
        is_in_tail = rates < self.tail.rate
        ranks = rates[is_in_tail] / self.tail.rate
        scores = special.ndtri(ranks)
        linked_scores = rng.normal(RANK_CORRELATION * scores, np.sqrt(1 - RANK_CORRELATION**2))
        linked_rates = rates.copy()
        linked_rates[is_in_tail] = self.tail.rate * special.ndtr(linked_scores)
        return linked_rates

    def compute_intensity_factors(self, pair_depths_mm: Depths, variant_rates: FloatArray) -> FloatArray:
        """Return the factors that scale pairs to the depths at `variant_rates`; 1 below the threshold."""
        is_in_tail = variant_rates < self.tail.rate
        tail_rates = variant_rates[is_in_tail]
        (variant_depths_mm,) = self.tail.compute_levels(tail_rates)
        factors = np.ones(len(variant_rates))
        factors[is_in_tail] = variant_depths_mm / pair_depths_mm[is_in_tail]
        return factors.clip(max=MAX_INTENSITY_FACTOR)

    def draw_intensity_factors(self, pair_depths_mm: Depths, rng: np.random.Generator) -> FloatArray:
        """Return the factor of one random variant of each pair."""
        level_indices = self.levels_mm.searchsorted(pair_depths_mm).clip(1, len(self.levels_mm) - 1)
        # Pairs between two adjacent levels are tied, and the ties are broken at random.
        rates = rng.uniform(self.exceedance_rates[level_indices], self.exceedance_rates[level_indices - 1])
        return self.compute_intensity_factors(pair_depths_mm, self.draw_linked_rates(rates, rng))

    def compute_limit_ratios(self, depths_mm: FloatArray) -> dict[str, FloatArray]:
        """Return the curve's confidence limits as ratios to `depths_mm`, by member coordinate name."""
        is_resolved = ~np.isnan(self.curve.level)
        levels_mm = self.curve.level[is_resolved]
        lower_ratios = self.curve.lower[is_resolved] / levels_mm
        upper_ratios = self.curve.upper[is_resolved] / levels_mm
        return {
            "lower_limit_ratio": np.interp(depths_mm, levels_mm, lower_ratios),
            "upper_limit_ratio": np.interp(depths_mm, levels_mm, upper_ratios),
        }


def fit_variants(storms: WeightedStorms, settings: FrequencySettings) -> IntensityVariants | None:
    """Return the variants of `storms`, or None if the method has none or the storms determine no tail."""
    if settings.method != "generated":
        return None
    options = replace(
        create_curve_options(settings, storms.duration_h),
        return_periods=_LIMIT_RETURN_PERIODS.tolist(),
        series="partial",
    )
    curve = estimate_return_curve(storms.events, options)
    if curve.tail is None:
        return None
    levels_mm, (exceedance_rates,) = storms.events.compute_group_curves(
        np.zeros(len(storms.parent), np.intp), 1
    )
    return IntensityVariants(curve.tail.distribution, curve, levels_mm, exceedance_rates)
