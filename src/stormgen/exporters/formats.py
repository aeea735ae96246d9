"""The export formats and their capabilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.exporters import dss, geotiff, netcdf, text
from stormgen.exporters.grids import GridRequirements
from stormgen.exporters.storm import ExportedStorm
from stormgen.rainfall import Basin


@dataclass(frozen=True)
class ExportFormat:
    """A format's writer, file suffix and capabilities. `grid_requirements` is None if it has no grids."""

    write_storm: Callable[[ExportedStorm, Path], None]
    suffix: str
    grid_requirements: GridRequirements | None = None
    supports_series: bool = False
    supports_missing_values: bool = True
    supports_inches: bool = True


_DSS_FORMAT = ExportFormat(
    dss.write_dss, ".dss", GridRequirements(square_cells=True, standard_lattice=True), supports_series=True
)
FORMATS = {
    "dss": _DSS_FORMAT,
    "hms": replace(_DSS_FORMAT, supports_missing_values=False),
    "ras": ExportFormat(netcdf.write_ras, ".nc", GridRequirements(square_cells=True)),
    "swmm": ExportFormat(text.write_swmm, ".dat", supports_series=True, supports_missing_values=False),
    "sfincs": ExportFormat(
        netcdf.write_sfincs,
        ".nc",
        GridRequirements(is_interpolated=True),
        supports_missing_values=False,
        supports_inches=False,
    ),
    "geotiff": ExportFormat(geotiff.write_geotiffs, "", GridRequirements()),
    "csv": ExportFormat(text.write_basin_csv, ".csv", supports_series=True),
}


def check_format_support(
    format_name: str, rain: xr.DataArray, basin: Basin | None, output_units: str, *, has_grid_options: bool
) -> None:
    """Reject rain, units or grid options that the format cannot represent."""
    export_format = FORMATS[format_name]
    if output_units == "in" and not export_format.supports_inches:
        raise StormGenError(t"{format_name.upper()} reads only mm/h; omit {Parameter('output_units')}.")
    is_gridded = "x" in rain.dims
    if not is_gridded and not export_format.supports_series:
        raise StormGenError(
            t"{Parameter('format', format_name)} stores grids, and this rain is a series; "
            t"give gridded storms, such as a design storm in a .nc file, or choose dss, hms, swmm or csv."
        )
    if has_grid_options and not (is_gridded and export_format.grid_requirements):
        raise StormGenError(
            t"This export contains only series, with no grid; "
            t"omit {Parameter('to_crs')} and {Parameter('cell_km')}."
        )
    if is_gridded and basin is None and format_name == "swmm":
        raise StormGenError(
            t"SWMM requires rain by subcatchment; give {Parameter('basin')}, "
            t"and {Parameter('by')} for one gauge per subcatchment."
        )
