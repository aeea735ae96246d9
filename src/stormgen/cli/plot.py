"""The `plot` command."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

import stormgen
from stormgen.cli.options import Crs, Rain, Stamp, Units, Variable
from stormgen.errors import Parameter, StormGenError

_SUFFIXES = (".png", ".svg", ".pdf", ".gif")


def plot(
    rain: Rain,
    out: Annotated[Path, Option("--out", "-o", help="A .png, .svg or .pdf figure, or a .gif animation.")],
    basin: Annotated[Path | None, Option(metavar="FILE", help="Draw this basin on the maps.")] = None,
    hours: Annotated[
        str | None, Option(metavar="START,END", help="Hours from the start of the rain, or two times.")
    ] = None,
    members: Annotated[str | None, Option(metavar="N,N,...", help="The member numbers to show.")] = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Draw the totals and the hyetograph of a storm set or a record, or animate it."""
    from stormgen.rainfall import get_source_files
    from stormgen.runtime import ResultKind, write_file_atomically
    from stormgen.runtime.number_lists import parse_numbers

    if out.suffix.lower() not in _SUFFIXES:
        raise StormGenError(
            t"{out} is not a figure's name; end {Parameter('out')} in {', '.join(_SUFFIXES)}."
        )
    record = stormgen.open_rain(rain, variable=variable, units=units, crs=crs, stamp=stamp, keep_step=True)
    hour_range = None if hours is None else [_parse_hour(text) for text in hours.split(",")]
    member_numbers = parse_numbers("members", members, allow_ranges=True) or None
    if out.suffix.lower() == ".gif":
        stormgen.animate(record, out, basin=basin, hours=hour_range, members=member_numbers)
    else:
        with write_file_atomically(out, get_source_files(record), ResultKind.FIGURE) as path:
            stormgen.plot(record, basin=basin, hours=hour_range, members=member_numbers).savefig(
                path, dpi=130
            )
    print(f"Wrote {out}.")


def _parse_hour(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text
