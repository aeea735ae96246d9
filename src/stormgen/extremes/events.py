"""Events with annual occurrence rates, and the rates at which they exceed given levels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stormgen.errors import Parameter, StormGenError
from stormgen.extremes.rates import FloatArray
from stormgen.runtime.mapped_arrays import iterate_row_blocks

_LEVEL_COUNT = 1024
_COMPLETE_YEAR_FRACTION = 0.9
_MIN_COMPLETE_YEARS = 5


@dataclass(frozen=True)
class WeightedEvents:
    """Event magnitudes in each of several positions, with their occurrence rates.

    Attributes
    ----------
    values
        Magnitudes (event, position), in any unit. The array may be memory-mapped.
    rate_per_year
        The occurrence rate of each event.
    position_share
        The fraction of an event's rate that each position takes.
    parent
        The name of the observed event from which each derives. Events with one parent are one observation,
        and are resampled together.
    years
        The length of the record from which the parents come.
    year, year_lengths
        Each event's year index, and the observed fraction of each year. Resampling years and observed annual
        counts need both.
    censored
        Whether each event's values are lower bounds.
    """

    values: NDArray[np.float32]
    rate_per_year: FloatArray
    position_share: FloatArray
    parent: NDArray[np.str_]
    years: float
    year: NDArray[np.intp] | None = None
    year_lengths: FloatArray | None = None
    censored: NDArray[np.bool_] | None = None

    def get_year_assignment(self) -> tuple[NDArray[np.intp], FloatArray]:
        """Return `year` and `year_lengths`, or raise if the events have none."""
        if self.year is None or self.year_lengths is None:
            raise StormGenError(
                t"These storms are not assigned to years; "
                t"give {Parameter('resample', 'storms')} and {Parameter('counts', 'poisson')}."
            )
        return self.year, self.year_lengths

    def count_parents_by_year(self) -> NDArray[np.intp]:
        """Return the number of parents in each year that is at least 90% observed."""
        year, year_lengths = self.get_year_assignment()
        _, first_event_indices = np.unique(self.parent, return_index=True)
        counts = np.bincount(year[first_event_indices], minlength=len(year_lengths))
        counts = counts[year_lengths >= _COMPLETE_YEAR_FRACTION]
        if len(counts) < _MIN_COMPLETE_YEARS:
            raise StormGenError(
                t"Only {len(counts)} years are complete, and observed counts need {_MIN_COMPLETE_YEARS}; "
                t"give {Parameter('counts', 'poisson')}."
            )
        return counts

    def iterate_pairs(
        self, min_value: float
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float32], FloatArray]]:
        """Yield blocks of (event indices, values, rates) for (event, position) pairs from `min_value` up."""
        for start_index, block in iterate_row_blocks(self.values):
            rows, positions = np.divmod(np.flatnonzero(block >= np.float32(min_value)), block.shape[1])
            event_indices = start_index + rows
            rates = self.rate_per_year[event_indices] * self.position_share[positions]
            yield event_indices, block[rows, positions], rates

    def compute_event_rates(self, levels: FloatArray) -> FloatArray:
        """Return (level, event): the rate per year at which each event equals or exceeds each level."""
        event_count = len(self.values)
        event_rates = np.zeros((len(levels), event_count))
        for event_indices, values, rates in self.iterate_pairs(levels.min()):
            for level_index, level in enumerate(levels):
                reaching_rates = rates * (values >= np.float32(level))
                event_rates[level_index] += np.bincount(event_indices, reaching_rates, event_count)
        return event_rates

    def compute_annual_excess(self, threshold: float) -> FloatArray:
        """Return each event's total excess over `threshold`, per year."""
        annual_excess = np.zeros(len(self.values))
        for event_indices, values, rates in self.iterate_pairs(threshold):
            annual_excess += np.bincount(
                event_indices, rates * (values - threshold).clip(0), len(self.values)
            )
        return annual_excess

    def compute_group_curves(
        self, group_indices: NDArray[np.intp], group_count: int, min_level: float = 0.0
    ) -> tuple[FloatArray, FloatArray]:
        """Return levels from `min_level` to the largest value, and exceedance rates (group, level).

        `group_indices` assigns each event to one of `group_count` groups.
        """
        levels = self._create_levels(min_level)
        is_quadratic = self.values.size >= _LEVEL_COUNT and levels[0] < levels[-1]
        rates = np.zeros((group_count, len(levels)))
        for start_index, block in iterate_row_blocks(self.values):
            for event_index, values in enumerate(block, start_index):
                bins = _find_quadratic_bins(levels, values) if is_quadratic else levels.searchsorted(values)
                bin_shares = np.bincount(bins, self.position_share, len(levels) + 1)
                rates[group_indices[event_index]] += self.rate_per_year[event_index] * bin_shares[1:]
        # Accumulate from the top level down, in parts because NumPy copies an operand that overlaps `out`.
        for part in np.array_split(rates[:, ::-1], 1 + group_count // 256):
            part.cumsum(1, out=part)
        return levels, rates

    def _create_levels(self, min_level: float) -> FloatArray:
        if self.values.size < _LEVEL_COUNT:
            return np.unique(np.concatenate([self.values[self.values > min_level], [min_level]]))
        max_value = max(float(block.max()) for _, block in iterate_row_blocks(self.values))
        return np.interp(np.linspace(0, 1, _LEVEL_COUNT) ** 2, [0, 1], [min_level, max_value])


def _find_quadratic_bins(levels: FloatArray, values: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return `levels.searchsorted(values)`. Inverting the quadratic spacing is five times faster."""
    fractions = ((values - levels[0]) / (levels[-1] - levels[0])).clip(0, 1)
    nearest_indices = np.rint(np.sqrt(fractions) * (_LEVEL_COUNT - 1)).astype(np.intp)
    return nearest_indices + (levels[nearest_indices] < values)
