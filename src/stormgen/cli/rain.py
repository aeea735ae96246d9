"""Commands that read rainfall: info, convert and basin-rain."""

import warnings
from contextlib import ExitStack
from typing import Annotated

import typer

import stormgen
from stormgen.cli.options import (
    ArtefactsOut,
    BasinFile,
    Bbox,
    By,
    CellKm,
    Crs,
    Out,
    Rain,
    RainOut,
    Restore,
    Scheduler,
    Stamp,
    Units,
    Variable,
    parse_bbox,
    show_progress,
)
from stormgen.errors import StormGenWarning
from stormgen.plurals import format_count


def info(
    rain: Rain,
    artefacts_out: ArtefactsOut = None,
    restore: Restore = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Summarize a rainfall record: product, grid, units, period, gaps and radar artefacts."""
    from stormgen.rainfall import get_source_files
    from stormgen.readers.grib import ProbabilityFileError
    from stormgen.readers.probabilities import describe_probabilities
    from stormgen.runtime import write_file_atomically
    from stormgen.workflows.artefact_outputs import validate_artefact_paths, write_artefacts

    output_paths = list(dict.fromkeys(artefacts_out or ()))
    validate_artefact_paths(output_paths)
    try:
        record = stormgen.open_rain(rain, variable=variable, units=units, crs=crs, stamp=stamp)
    except ProbabilityFileError:
        print(describe_probabilities(rain))
        return
    with ExitStack() as stack:
        temporary_paths = [
            stack.enter_context(write_file_atomically(path, get_source_files(record)))
            for path in output_paths
        ]
        with show_progress("Reading") as progress:
            summary = stormgen.summarize(record, restore=restore or (), progress=progress)
        for path in temporary_paths:
            write_artefacts(summary.artefacts, path)
    print(summary)


def convert(
    rain: Rain,
    out: RainOut,
    cell_km: CellKm = None,
    bbox: Bbox = None,
    picked: Annotated[
        bool, typer.Option("--picked", help="Mark the record as picked storms, not continuous weather.")
    ] = False,
    keep_step: Annotated[
        bool, typer.Option("--keep-step", help="Keep steps shorter than an hour, for a flood model.")
    ] = False,
    keep_zeros: Annotated[
        bool, typer.Option("--keep-zeros", help="Read cells that are zero for whole years as dry.")
    ] = False,
    time_zone: Annotated[
        str | None, typer.Option(metavar="OFFSET", help="Zone of the input's times, such as UTC-6.")
    ] = None,
    restore: Restore = None,
    scheduler: Scheduler = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Convert rainfall files to one record, as NetCDF (.nc) or Zarr (.zarr)."""
    bounds = parse_bbox(bbox)
    record = stormgen.open_rain(
        rain,
        variable=variable,
        units=units,
        crs=crs,
        stamp=stamp,
        time_zone=time_zone,
        keep_step=keep_step,
        keep_zeros=keep_zeros,
    )
    record = stormgen.convert(record, cell_km, bounds, picked=picked, restore=restore or ())
    with show_progress("Converting") as progress:
        stormgen.write_rain(record, out, scheduler=scheduler, progress=progress)
    step_count = record.sizes["time"]
    absent_count = int((~record["present"]).sum())
    grid = stormgen.Grid.from_rain(record)
    print(f"Wrote {out}: {format_count(step_count, 'step')} ({absent_count:,} absent) on {grid}.")


def basin_rain(
    rain: Rain,
    basin: BasinFile,
    out: Out,
    by: By = None,
    min_coverage: Annotated[
        float, typer.Option(help="Leave a step empty unless this fraction of the basin has data.")
    ] = 0.999,
    hourly: Annotated[
        bool, typer.Option("--hourly", help="Sum steps shorter than an hour to hours.")
    ] = False,
    restore: Restore = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Write the area-weighted mean rainfall over a basin, as CSV."""
    from stormgen.rainfall import get_source_files
    from stormgen.runtime import check_output, write_csv

    polygons = stormgen.open_basin(basin, by)
    record = stormgen.open_rain(
        rain, variable=variable, units=units, crs=crs, stamp=stamp, keep_step=not hourly, read_ahead=True
    )
    check_output(out, [basin, *get_source_files(record)])
    with show_progress("Reading") as progress:
        depths_mm = stormgen.basin_rain(
            record, polygons, min_coverage=min_coverage, restore=restore or (), progress=progress
        )

    table = depths_mm.round(5).to_series().reset_index()
    other_dims = [dim for dim in depths_mm.dims if dim != "time"]
    write_csv(table[["time", "depth_mm", *other_dims]], out)

    area_km2 = float(depths_mm["area_km2"].sum())
    summary = f"{format_count(depths_mm.sizes['time'], 'step')} over {area_km2:,.2f} km2"
    if depths_mm.ndim == 1 and depths_mm.count():
        summary += f", {float(depths_mm.sum()):,.1f} mm in total"
    print(f"Wrote {out}: {summary}.")
    missing_count = int(depths_mm.isnull().sum())
    if missing_count:
        message = f"{missing_count:,} of {depths_mm.size:,} depths are empty: rain is missing over the basin."
        warnings.warn(message, StormGenWarning, stacklevel=1)
