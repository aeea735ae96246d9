"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stormgen.cli.flood import FillGaps
from stormgen.cli.options import (
    By,
    CellKm,
    Crs,
    Out,
    OutputUnits,
    Restore,
    Stamp,
    Units,
    Variable,
    show_progress,
)
from stormgen.plurals import format_count


def export(
    storms: Annotated[
        list[str],
        Argument(
            metavar="STORMS...",
            help="A storm set, observed rain, a design storm, or a directory from `flood --select`.",
        ),
    ],
    format: Annotated[str, Option(metavar="dss|hms|ras|swmm|sfincs|geotiff|csv", help="The output format.")],
    out: Out,
    basin: Annotated[
        Path | None, Option(metavar="FILE", help="Clip grids to this polygon file, and average over it.")
    ] = None,
    by: By = None,
    to_crs: Annotated[
        str | None, Option(metavar="CRS", help="Your model's projection, such as EPSG:2278 or a .prj file.")
    ] = None,
    cell_km: CellKm = None,
    selected: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Export only the STORMS that `flood --select` chose.")
    ] = None,
    members: Annotated[
        list[str] | None, Option(metavar="M,...", help="Members to export, such as 0,4,10-19.")
    ] = None,
    start: Annotated[
        str | None, Option(metavar="TIME", help="Start of the period to export from a record.")
    ] = None,
    end: Annotated[
        str | None, Option(metavar="TIME", help="End of the period to export from a record.")
    ] = None,
    shift_to: Annotated[str | None, Option(metavar="TIME", help="Start every storm at this time.")] = None,
    fill_gaps_h: FillGaps = 0,
    restore: Restore = None,
    output_units: OutputUnits = "mm",
    warming_c: Annotated[
        float, Option("--warming", metavar="DEGREES_C", help="Increase depths for a warmer climate.")
    ] = 0,
    percent_per_degree: Annotated[
        float, Option(help="The compounding increase in depth for each degree of warming.")
    ] = 7,
    basin_model: Annotated[
        str | None, Option(metavar="FILE", help="For hms: your .basin file, or the basin model's name.")
    ] = None,
    tail_h: Annotated[
        float | None,
        Option("--tail-hours", help="For hms: continue each run this long after the rain. Default: 48."),
    ] = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Write storms as input for HEC-HMS, HEC-RAS, SWMM, SFINCS or a GIS, in a directory with storms.csv."""
    from stormgen import exporters
    from stormgen.runtime.number_lists import parse_numbers

    rain = exporters.open_storms(storms, variable=variable, units=units, crs=crs, stamp=stamp)
    with show_progress("Exporting") as progress:
        table = exporters.export(
            rain,
            out,
            format,
            basin,
            by,
            to_crs,
            cell_km=cell_km,
            selected=selected,
            members=parse_numbers("members", members, allow_ranges=True) if members else None,
            start=start,
            end=end,
            shift_to=shift_to,
            fill_gaps_h=fill_gaps_h,
            restore=restore or (),
            output_units=output_units,
            warming_c=warming_c,
            percent_per_degree=percent_per_degree,
            basin_model=basin_model,
            tail_h=tail_h,
            progress=progress,
        )
    grid_clause = f", on {table.attrs['grid']}" if "grid" in table.attrs else ""
    print(
        f"Wrote {out}: {format_count(len(table), 'storm')}{grid_clause}. They are listed in "
        f"{out / 'storms.csv'}."
    )
