"""Rainfall frequency over a basin, by stochastic storm transposition or peaks over threshold."""

from stormgen.frequency.analysis import rainfall_frequency
from stormgen.frequency.curves import return_levels
from stormgen.frequency.polygons import box_outline, point_outline
from stormgen.frequency.rainyday import RainyDayJob, read_rainyday
from stormgen.frequency.realizations import simulate_years
from stormgen.frequency.result import FrequencyResult
from stormgen.frequency.scenario_sets import scenarios, simulated_storms
from stormgen.frequency.settings import FrequencySettings
from stormgen.frequency.storm_sets import weigh_storms
from stormgen.frequency.weighted import WeightedStorms

__all__ = [
    "FrequencyResult",
    "FrequencySettings",
    "RainyDayJob",
    "WeightedStorms",
    "box_outline",
    "point_outline",
    "rainfall_frequency",
    "read_rainyday",
    "return_levels",
    "scenarios",
    "simulate_years",
    "simulated_storms",
    "weigh_storms",
]
