"""Basin depths of storms in every position, with annual occurrence rates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stormgen.extremes.events import WeightedEvents
from stormgen.extremes.rates import FloatArray
from stormgen.rainfall.record import Depths


@dataclass(frozen=True)
class WeightedStorms:
    """Storm depths in each position. A pair occurs `rate_per_year` × `position_share` times a year.

    Attributes
    ----------
    depth_mm
        Basin depths (storm, position). A large table is read-only, and mapped from a temporary file.
    rate_per_year
        The occurrence rate of each storm.
    position_share
        The fraction of a storm's rate that each position takes.
    parent
        The observed storm from which each derives. Storms with one parent are one observation, and share
        its rate.
    years
        The length of the record from which the parents come.
    year, year_lengths
        Each storm's year index, and the observed fraction of each year. Resampling years and observed annual
        counts need both.
    censored
        Whether each storm is truncated by a gap, so that its depths are lower bounds.
    duration_h
        The duration of the depths, which selects the prior of the generated method's tail. If it is None, the
        prior is that of six hours or more.
    """

    depth_mm: Depths
    rate_per_year: FloatArray
    position_share: FloatArray
    parent: NDArray[np.str_]
    years: float
    year: NDArray[np.intp] | None = None
    year_lengths: FloatArray | None = None
    censored: NDArray[np.bool_] | None = None
    duration_h: int | None = None

    @property
    def events(self) -> WeightedEvents:
        """The same arrays without a unit, for `stormgen.extremes`."""
        return WeightedEvents(
            values=self.depth_mm,
            rate_per_year=self.rate_per_year,
            position_share=self.position_share,
            parent=self.parent,
            years=self.years,
            year=self.year,
            year_lengths=self.year_lengths,
            censored=self.censored,
        )

    def reaching(self, depths: FloatArray) -> FloatArray:
        """Return (depth, storm): the rate per year at which each storm reaches each of `depths`, in mm."""
        return self.events.compute_event_rates(depths)
