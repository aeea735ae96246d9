"""The `catalog` command."""

from typing import Annotated, Any

import typer

import stormgen
from stormgen.cli.options import (
    Bbox,
    Crs,
    Out,
    Rain,
    Restore,
    Stamp,
    Units,
    Variable,
    parse_bbox,
    show_progress,
)


def catalog(
    rain: Rain,
    out: Out,
    cell_km: Annotated[float, typer.Option(metavar="KM", help="Cell size of the catalog's grid.")] = 3,
    tile: Annotated[int, typer.Option(metavar="CELLS", help="Side of a tile.")] = 128,
    bbox: Bbox = None,
    validation_from: Annotated[
        str | None, typer.Option(metavar="TIME", help="First validation hour (default: at about 70%).")
    ] = None,
    test_from: Annotated[
        str | None, typer.Option(metavar="TIME", help="First test hour (default: at about 85%).")
    ] = None,
    buffer_hours: Annotated[int, typer.Option(help="Hours omitted between splits.")] = 24,
    onset_mm: Annotated[
        float | None, typer.Option(help="Tile-mean depth that starts an episode (0.02).")
    ] = None,
    onset_fraction: Annotated[
        float | None, typer.Option(help="Wet fraction that starts an episode (0.002).")
    ] = None,
    active_mm: Annotated[
        float | None, typer.Option(help="Tile-mean depth that continues an episode (0.005).")
    ] = None,
    active_fraction: Annotated[
        float | None, typer.Option(help="Wet fraction that continues an episode (0.0005).")
    ] = None,
    quiet_hours: Annotated[int | None, typer.Option(help="Inactive hours that end an episode (7).")] = None,
    min_hours: Annotated[int | None, typer.Option(help="Minimum duration of a listed episode (8).")] = None,
    wet_mm: Annotated[
        float | None, typer.Option(help="Wet threshold of the episode search (default: calibrated).")
    ] = None,
    min_coverage: Annotated[
        float, typer.Option(help="An hour is a gap unless this fraction of the tile has data.")
    ] = 0.8,
    keep_spikes: Annotated[
        bool, typer.Option("--keep-spikes", help="Do not screen for radar artefacts.")
    ] = False,
    restore: Restore = None,
    member: Annotated[int, typer.Option(metavar="N", help="Member of satellite rain to catalog.")] = 0,
    picked: Annotated[
        bool, typer.Option("--picked", help="The record is picked storms, and gives no occurrence rates.")
    ] = False,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Find and describe storm episodes, and split them by time."""
    thresholds: dict[str, Any] = {
        "onset_mm": onset_mm,
        "onset_fraction": onset_fraction,
        "active_mm": active_mm,
        "active_fraction": active_fraction,
        "quiet_hours": quiet_hours,
        "min_hours": min_hours,
        "wet_mm": wet_mm,
    }
    rule = stormgen.EpisodeRule(**{name: value for name, value in thresholds.items() if value is not None})
    bounds = parse_bbox(bbox)
    record = stormgen.open_rain(rain, variable=variable, units=units, crs=crs, stamp=stamp)
    with show_progress("Cataloging") as progress:
        storm_catalog = stormgen.build_catalog(
            record,
            out,
            cell_km=cell_km,
            tile=tile,
            bbox=bounds,
            validation_from=validation_from,
            test_from=test_from,
            buffer_hours=buffer_hours,
            rule=rule,
            min_coverage=min_coverage,
            member=member,
            picked=picked,
            screen_spikes=not keep_spikes,
            restore=restore or (),
            progress=progress,
        )
    print(storm_catalog)
    print(f"To exclude an episode, set its `use` to no in {out / 'episodes.csv'}.")
