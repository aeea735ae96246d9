"""The rainfall record convention, and the operations on records: grids, basins, regridding and writing."""

from stormgen.rainfall.artefacts.listing import Artefacts
from stormgen.rainfall.artefacts.screen import NO_SCREENING, mask_artefacts, remove_artefacts
from stormgen.rainfall.basin import Basin
from stormgen.rainfall.basin_averaging import (
    BasinWeights,
    basin_rain,
    compute_basin_weights,
    select_members_over_basin,
)
from stormgen.rainfall.conversion import convert, create_grid_over_bbox, crop_to_basin, crop_to_bbox
from stormgen.rainfall.grid import Grid
from stormgen.rainfall.quality import RainSummary, summarize
from stormgen.rainfall.record import (
    blocks,
    create_rain_array,
    get_source_files,
    get_step_hours,
    require_hourly,
)
from stormgen.rainfall.regridding import regrid
from stormgen.rainfall.validation import as_rain
from stormgen.rainfall.writing.writer import RainWriter, write_rain

__all__ = [
    "NO_SCREENING",
    "Artefacts",
    "Basin",
    "BasinWeights",
    "Grid",
    "RainSummary",
    "RainWriter",
    "as_rain",
    "basin_rain",
    "blocks",
    "compute_basin_weights",
    "convert",
    "create_grid_over_bbox",
    "create_rain_array",
    "crop_to_basin",
    "crop_to_bbox",
    "get_source_files",
    "get_step_hours",
    "mask_artefacts",
    "regrid",
    "remove_artefacts",
    "require_hourly",
    "select_members_over_basin",
    "summarize",
    "write_rain",
]
