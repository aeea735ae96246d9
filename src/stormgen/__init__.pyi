# The public API. Type checkers read this stub, and `__init__.py` imports each name from it on first use.

from .analogs import AnalogSettings, find_analogs
from .catalog import EpisodeRule, build_catalog, open_catalog
from .design import compute_depth_return_periods, design_storm, read_atlas14, read_ddf, scale_storms
from .errors import StormGenError, StormGenWarning
from .exporters import export
from .flood import (
    Alternative,
    FloodModel,
    Junction,
    Orifice,
    Pond,
    Reach,
    Spillway,
    SubBasin,
    Weir,
    calibrate_flood,
    compare_alternatives,
    final_curve,
    flood_frequency,
    read_annual_peaks,
    read_flood_model,
    read_peakfq,
    route_alternatives,
    route_flood,
    select_storms,
    storage_needed,
)
from .frequency import FrequencySettings, rainfall_frequency, read_rainyday, scenarios
from .generation.ensemble import generate
from .generation.model import load_model
from .generation.training import train
from .plot_dispatch import plot
from .plotting.animation import animate
from .rainfall import Artefacts, Grid, as_rain, basin_rain, convert, regrid, summarize, write_rain
from .rainfall.polygons import open_basin
from .readers import open_rain
from .readers.nbm import open_nbm
from .runtime.replacement import allow_overwrite
from .satellite.ensemble import correct, downscale
from .satellite.model import load_enhancer
from .satellite.training import train_corrector, train_downscaler
from .sources import fetch, fetch_atlas14, fetch_basin
from .storms.sets import storm_table
from .study.demo import demo
from .study.run import run_study
from .study.study_file import init_study
from .transposition import transpose_storms
from .workflows.augment import augment
from .workflows.generated_frequency import generated_frequency
from .workflows.verify import verify

__version__: str
__all__ = [
    "Alternative",
    "AnalogSettings",
    "Artefacts",
    "EpisodeRule",
    "FloodModel",
    "FrequencySettings",
    "Grid",
    "Junction",
    "Orifice",
    "Pond",
    "Reach",
    "Spillway",
    "StormGenError",
    "StormGenWarning",
    "SubBasin",
    "Weir",
    "allow_overwrite",
    "animate",
    "as_rain",
    "augment",
    "basin_rain",
    "build_catalog",
    "calibrate_flood",
    "compare_alternatives",
    "compute_depth_return_periods",
    "convert",
    "correct",
    "demo",
    "design_storm",
    "downscale",
    "export",
    "fetch",
    "fetch_atlas14",
    "fetch_basin",
    "final_curve",
    "find_analogs",
    "flood_frequency",
    "generate",
    "generated_frequency",
    "init_study",
    "load_enhancer",
    "load_model",
    "open_basin",
    "open_catalog",
    "open_nbm",
    "open_rain",
    "plot",
    "rainfall_frequency",
    "read_annual_peaks",
    "read_atlas14",
    "read_ddf",
    "read_flood_model",
    "read_peakfq",
    "read_rainyday",
    "regrid",
    "route_alternatives",
    "route_flood",
    "run_study",
    "scale_storms",
    "scenarios",
    "select_storms",
    "storage_needed",
    "storm_table",
    "summarize",
    "train",
    "train_corrector",
    "train_downscaler",
    "transpose_storms",
    "verify",
    "write_rain",
]
