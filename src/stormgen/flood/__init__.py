"""A screening model of runoff, routing and ponds, which ranks storms and selects some for detailed study."""

from stormgen.flood.alternatives import compare_alternatives, route_alternatives
from stormgen.flood.annual_peaks import read_annual_peaks
from stormgen.flood.calibration import Calibration, calibrate_flood
from stormgen.flood.drainage import conceptual_network
from stormgen.flood.elements import Junction, Reach, SubBasin
from stormgen.flood.external_model import final_curve
from stormgen.flood.frequency import compute_pond_frequency, flood_frequency
from stormgen.flood.model import Alternative, FloodModel, FloodScore
from stormgen.flood.model_file import read_flood_model
from stormgen.flood.occurrence_rates import explain_missing_return_periods
from stormgen.flood.outlets import Orifice, Spillway, Weir
from stormgen.flood.peakfq import read_peakfq
from stormgen.flood.pond import Pond
from stormgen.flood.rain import compute_subbasin_rain
from stormgen.flood.selection import select_storms
from stormgen.flood.simulation import build_peak_table, route_flood
from stormgen.flood.storage import storage_needed
from stormgen.flood.tables import read_hyetograph

__all__ = [
    "Alternative",
    "Calibration",
    "FloodModel",
    "FloodScore",
    "Junction",
    "Orifice",
    "Pond",
    "Reach",
    "Spillway",
    "SubBasin",
    "Weir",
    "build_peak_table",
    "calibrate_flood",
    "compare_alternatives",
    "compute_pond_frequency",
    "compute_subbasin_rain",
    "conceptual_network",
    "explain_missing_return_periods",
    "final_curve",
    "flood_frequency",
    "read_annual_peaks",
    "read_flood_model",
    "read_hyetograph",
    "read_peakfq",
    "route_alternatives",
    "route_flood",
    "select_storms",
    "storage_needed",
]
