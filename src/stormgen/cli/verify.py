"""The `verify` command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import stormgen
from stormgen.cli.options import Crs, Out, Stamp, Units, Variable, show_progress
from stormgen.errors import StormGenError

if TYPE_CHECKING:
    import xarray as xr

    from stormgen.catalog import Catalog


def verify(
    storms: Annotated[
        list[Path],
        typer.Argument(metavar="STORMS...", help="The storms or enhanced rain under test, then baselines."),
    ],
    against: Annotated[
        list[str],
        typer.Option(
            metavar="RAIN|CATALOG",
            help="Observed rain: a file, directory or quoted pattern. May be repeated.",
        ),
    ],
    out: Out,
    training: Annotated[
        str | None,
        typer.Option(
            metavar="CATALOG", help="The model's training rain; by default --against, if that is a catalog."
        ),
    ] = None,
    basin: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A polygon file, for basin totals.")
    ] = None,
    given: Annotated[
        list[str] | None,
        typer.Option(metavar="RAIN", help="The satellite or coarse rain that was corrected or downscaled."),
    ] = None,
    rainfarm: Annotated[
        bool, typer.Option("--rainfarm", help="Add RainFARM to the baselines computed from --given.")
    ] = False,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Score storm sets, or corrected or downscaled rain, against observed rain.

    --variable, --units, --crs and --stamp describe the observed rain.
    """

    def open_observed(sources: list[str]) -> xr.DataArray | Catalog:
        from stormgen.catalog.store import METADATA_FILE

        if len(sources) == 1 and (Path(sources[0]) / METADATA_FILE).is_file():
            return stormgen.open_catalog(sources[0])
        return stormgen.open_rain(sources, variable=variable, units=units, crs=crs, stamp=stamp)

    with show_progress("Verifying") as progress:
        result = stormgen.verify(
            {name: stormgen.open_rain(path) for name, path in _name_storm_sets(storms).items()},
            open_observed(against),
            out=out,
            training=open_observed([training]) if training else None,
            basin=basin,
            given=stormgen.open_rain(given) if given else None,
            rainfarm=rainfarm,
            progress=progress,
        )
    print(f"{result}\nOpen {out / 'report.html'}")


def _name_storm_sets(paths: list[Path]) -> dict[str, Path]:
    """Name each set by its file's stem, or by its whole path if the stem is ambiguous or reserved."""
    path, occurrence_count = Counter(paths).most_common(1)[0]
    if occurrence_count > 1:
        raise StormGenError(f"{path} is given twice; name each storm set once.")
    stem_counts = Counter(["observed", *(path.stem for path in paths)])
    return {path.stem if stem_counts[path.stem] == 1 else str(path): path for path in paths}
