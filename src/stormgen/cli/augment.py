"""The `augment` command."""

from pathlib import Path
from typing import Annotated

import typer

import stormgen
from stormgen.cli.options import RainOut, Scheduler, show_progress
from stormgen.cli.storms import ModelFile, Seed
from stormgen.plurals import format_count


def augment(
    catalog: Annotated[Path, typer.Argument(metavar="CATALOG", help="A directory written by `catalog`.")],
    storms: Annotated[int, typer.Option(metavar="N", help="The number of storms.")],
    out: RainOut,
    method: Annotated[
        str,
        typer.Option(
            metavar="generated|sst",
            help="Continue observed histories with a model, or transpose observed rain.",
        ),
    ] = "generated",
    hours: Annotated[int, typer.Option(help="The duration of each storm, 1 to 96.")] = 24,
    model: ModelFile = None,
    split: Annotated[
        str | None, typer.Option(metavar="train|validation|test", help="Use only this split's episodes.")
    ] = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Enlarge a catalog into a weighted storm set. Repeat an interrupted command to resume it."""
    from stormgen.storms.schema import get_occurrence_rates

    with show_progress("Augmenting") as progress:
        storm_set = stormgen.augment(
            catalog,
            storms,
            method=method,
            hours=hours,
            model=model,
            split=split,
            seed=seed,
            out=out,
            scheduler=scheduler,
            progress=progress,
        )
    parent_count = stormgen.storm_table(storm_set)["parent"].nunique()
    rates = get_occurrence_rates(storm_set)
    if rates is None:
        basis = "The parents are selected storms, not a continuous record, so there are no occurrence rates."
    else:
        basis = f"They are based on {rates.observed_years:.3g} observed years, whatever the number of storms."
        if storm_set["tile_seasonal"].all():
            season = storm_set["tile_season"].values[0]
            basis += f" The record is {float(storm_set['tile_seasons'].min()):.3g} seasons ({season})."
    print(
        f"Wrote {out}: {format_count(storms, 'storm')} of {format_count(hours, 'hour')} from "
        f"{format_count(parent_count, 'parent')}. {basis}"
    )
