"""The `analogs` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stormgen
from stormgen.cli.options import BasinFile, By, Crs, Out, Stamp, Units, Variable, show_progress
from stormgen.errors import Parameter, StormGenError


def analogs(
    catalog: Annotated[Path, Argument(metavar="CATALOG", help="A directory written by `catalog`.")],
    basin: BasinFile,
    out: Out,
    by: By = None,
    split: Annotated[
        str | None, Option(metavar="validation|test", help="Score this split's storms; test by default.")
    ] = None,
    rain: Annotated[
        list[str] | None,
        Option("--rain", metavar="RAIN", help="Forecast the one storm in this rain. Repeatable."),
    ] = None,
    at: Annotated[
        str | None,
        Option(metavar="TIME", help="The end of that storm's sixth hour; by default, the last hour."),
    ] = None,
    generated: Annotated[
        Path | None, Option(metavar="STORMS", help="A storm set from `augment --split train --hours 48`.")
    ] = None,
    nbm: Annotated[
        list[str] | None, Option(metavar="FILES", help="NBM qmd files, a directory or a pattern. Repeatable.")
    ] = None,
    available: Annotated[
        Path | None,
        Option(
            "--nbm-available",
            metavar="FILE",
            help="A CSV with columns file and available; by default, the files' modification times.",
        ),
    ] = None,
    delay_h: Annotated[
        float | None,
        Option("--nbm-delay-hours", help="Instead, assume that NBM is available this long after its cycle."),
    ] = None,
    thresholds_mm: Annotated[
        str, Option("--thresholds", metavar="MM,...", help="Thresholds of 24-hour depth.")
    ] = "0.254,6.35,12.7,25.4,50.8,76.2,101.6",
    analogs: Annotated[int, Option(help="The number of analogs to retrieve.")] = 50,
    ratio_low: Annotated[
        float, Option(help="The minimum ratio of an analog's opening depth to the storm's.")
    ] = 0.3,
    ratio_high: Annotated[float, Option(help="The maximum of that ratio.")] = 3,
    warp_hours: Annotated[int, Option(help="The maximum time shift between matched hours.")] = 1,
    group_limit: Annotated[
        int, Option(help="The maximum number of analogs from any 48 hours of weather.")
    ] = 5,
    apart_widths: Annotated[
        float, Option(help="The minimum distance between concurrent analogs, in basin widths.")
    ] = 1,
    onset_mm: Annotated[float, Option(help="The hourly basin depth that starts a storm.")] = 0.1,
    least_opening_mm: Annotated[
        float, Option(help="Score storms with at least this depth in their first six hours.")
    ] = 1,
    candidates: Annotated[
        int, Option(help="The approximate number of storms to transpose, and to take from --generated.")
    ] = 10_000,
    seed: Annotated[int, Option(help="The random seed for transposition and the bootstrap.")] = 0,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Write exceedance probabilities from a storm's first six hours, and their scores, to a directory."""
    # The libraries are imported here so that `stormgen --help` starts quickly.
    from stormgen.rainfall import get_source_files
    from stormgen.report.analogs import write_analogs
    from stormgen.runtime import write_directory_atomically
    from stormgen.runtime.number_lists import parse_numbers

    if not nbm and (available or delay_h is not None):
        raise StormGenError(
            t"{Parameter('available')} and {Parameter('delay_h')} describe {Parameter('nbm')}; give that too."
        )
    if not rain and (variable or units or crs or stamp):
        raise StormGenError(
            t"{Parameter('variable')}, {Parameter('units')}, {Parameter('crs')} and {Parameter('stamp')} "
            t"describe {Parameter('rain')}; give that too."
        )
    settings = stormgen.AnalogSettings(
        thresholds_mm=parse_numbers("thresholds_mm", thresholds_mm),
        analogs=analogs,
        ratio_low=ratio_low,
        ratio_high=ratio_high,
        warp_hours=warp_hours,
        group_limit=group_limit,
        apart_widths=apart_widths,
        onset_mm=onset_mm,
        least_opening_mm=least_opening_mm,
        candidates=candidates,
        seed=seed,
    )
    input_paths = [path for path in (catalog, basin, generated) if path]
    storm_rain = None
    if rain:
        storm_rain = stormgen.open_rain(rain, variable=variable, units=units, crs=crs, stamp=stamp)
        input_paths += get_source_files(storm_rain)
    archive = None
    if nbm:
        archive = stormgen.open_nbm(nbm, available=available, delay_h=delay_h)
        input_paths += archive.files
    with (
        write_directory_atomically(out, input_paths) as output_directory,
        show_progress("Analogs") as progress,
    ):
        result = stormgen.find_analogs(
            catalog,
            stormgen.open_basin(basin, by),
            split=split,
            rain=storm_rain,
            at=at,
            generated=stormgen.open_rain(generated) if generated else None,
            nbm=archive,
            settings=settings,
            progress=progress,
        )
        write_analogs(result, output_directory)
    print(f"{result}\nOpen {out / 'report.html'}")
