"""Exceedance probabilities from a storm's opening hours, by analogs (Methods S7 of the StormGen paper)."""

from stormgen.analogs.analysis import find_analogs
from stormgen.analogs.result import AnalogResult
from stormgen.analogs.settings import AnalogSettings

__all__ = ["AnalogResult", "AnalogSettings", "find_analogs"]
