"""The `transpose` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import stormgen
from stormgen.cli.flood import FillGaps
from stormgen.cli.options import (
    BasinFile,
    CellKm,
    Crs,
    Rain,
    RainOut,
    Restore,
    Scheduler,
    Stamp,
    Units,
    Variable,
    show_progress,
)
from stormgen.cli.storms import Seed
from stormgen.plurals import format_count


def transpose(
    rain: Rain,
    basin: BasinFile,
    out: RainOut,
    start: Annotated[str | None, Option(metavar="TIME", help="The start of the storm in a record.")] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="The end of the storm in a record.")] = None,
    hours: Annotated[
        float | None, Option(help="Keep the wettest period of this duration. Default: the whole storm.")
    ] = None,
    placement: Annotated[
        str, Option(metavar="maximum|random", help="The position with the most basin rain, or random ones.")
    ] = "maximum",
    members: Annotated[
        int | None, Option(metavar="N", help="The number of random positions for each storm. Default: 100.")
    ] = None,
    rotation_degrees: Annotated[
        list[str] | None,
        Option(
            "--rotate", metavar="DEGREES,...", help="Clockwise rotation, or several angles to choose from."
        ),
    ] = None,
    basin_depth_mm: Annotated[
        float | None, Option("--basin-depth", metavar="MM", help="Scale each storm to this basin depth.")
    ] = None,
    max_factor: Annotated[float, Option(help="The largest factor by which a storm is scaled.")] = 4,
    domain: Annotated[
        Path | None, Option(metavar="FILE", help="A polygon file of the area from which storms are taken.")
    ] = None,
    exclude_storms: Annotated[
        list[str] | None,
        Option(metavar="N,...", help="Exclude a catalog's storms by number, counted from 1."),
    ] = None,
    restore: Restore = None,
    fill_gaps_h: FillGaps = 0,
    cell_km: CellKm = None,
    margin_km: Annotated[
        float | None, Option(metavar="KM", help="The extent of the output grid beyond the basin.")
    ] = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Move a storm, or each storm of a catalog, onto a basin. Repeat an interrupted command to resume it."""
    from stormgen.runtime.number_lists import parse_numbers
    from stormgen.transposition import open_source_rain

    source_rain = open_source_rain(rain, variable=variable, units=units, crs=crs, stamp=stamp)
    with show_progress("Transposing") as progress:
        storms = stormgen.transpose_storms(
            source_rain,
            basin,
            start=start,
            end=end,
            hours=hours,
            placement=placement,
            members=members,
            rotation_degrees=parse_numbers("rotation_degrees", rotation_degrees) or 0,
            basin_depth_mm=basin_depth_mm,
            max_factor=max_factor,
            domain=domain,
            exclude_storms=parse_numbers("exclude_storms", exclude_storms, allow_ranges=True),
            restore=restore or (),
            fill_gaps_h=fill_gaps_h,
            cell_km=cell_km,
            margin_km=margin_km,
            seed=seed,
            out=out,
            scheduler=scheduler,
            progress=progress,
        )
    table = stormgen.storm_table(storms)

    def format_range(column: str, number_format: str) -> str:
        return " to ".join(
            dict.fromkeys(format(value, number_format) for value in table[column].agg(["min", "max"]))
        )

    summary = f"{format_range('basin_depth_mm', '.1f')} mm over the basin"
    summary += f" in {format_range('storm_hours', 'g')} h"
    if table["distance_km"].notna().all():
        summary += f", moved {format_range('distance_km', ',.0f')} km"
    if basin_depth_mm is not None:
        summary += f", scaled by {format_range('scale_factor', '.3g')}"
    print(
        f"Wrote {out}: {format_count(len(table), 'member')} from "
        f"{format_count(table['source_storm'].nunique(), 'storm')}, with "
        f"{summary}. Transposed storms have no return period."
    )
