"""Baseline methods of continuing a storm, for comparison with a model, as sources for `continue_cases`."""

from stormgen.rivals.rolling import Nowcast, rolled
from stormgen.rivals.simple import all_dry, observed_sample, persistence
from stormgen.rivals.steps import steps, steps_nowcast
from stormgen.rivals.transposition import transposition

__all__ = [
    "Nowcast",
    "all_dry",
    "observed_sample",
    "persistence",
    "rolled",
    "steps",
    "steps_nowcast",
    "transposition",
]
