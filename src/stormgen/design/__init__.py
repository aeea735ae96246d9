"""Design storms from a depth or a DDF table, and storms scaled to a depth. None has an occurrence rate."""

from stormgen.design.atlas14 import interpolate_point_depths, read_atlas14
from stormgen.design.ddf_files import read_ddf
from stormgen.design.hyetograph import design_storm
from stormgen.design.reduction import compute_reduction_factors
from stormgen.design.return_periods import compute_depth_return_periods
from stormgen.design.scaling import create_uniform_storm, scale_storms
from stormgen.design.temporal import read_temporal_distributions
from stormgen.extremes.scaling import compute_warming_factor

__all__ = [
    "compute_depth_return_periods",
    "compute_reduction_factors",
    "compute_warming_factor",
    "create_uniform_storm",
    "design_storm",
    "interpolate_point_depths",
    "read_atlas14",
    "read_ddf",
    "read_temporal_distributions",
    "scale_storms",
]
