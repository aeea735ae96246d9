"""The commands that correct and downscale satellite rain, and those that train their models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stormgen
from stormgen.cli.options import (
    Bbox,
    Crs,
    Out,
    Rain,
    RainOut,
    Scheduler,
    Stamp,
    Units,
    Variable,
    parse_bbox,
    print_on_rank_zero,
    show_progress,
)
from stormgen.cli.storms import Minutes, ModelFile, PresetName, Seed, StartFrom, format_training_summary

if TYPE_CHECKING:
    import xarray as xr

ValidationFrom = Annotated[str | None, typer.Option(metavar="TIME", help="First validation hour.")]
TestFrom = Annotated[
    str | None, typer.Option(metavar="TIME", help="First test hour; test hours are not read.")
]
Widths = Annotated[str | None, typer.Option(metavar="N,N,...", help="Channels of each level of a new U-Net.")]


def _parse_widths(widths: str | None) -> tuple[int, ...] | None:
    from stormgen.runtime.number_lists import parse_numbers

    return None if widths is None else parse_numbers("widths", widths)


def _open_cropped_rain(paths: list[str], bbox: str | None, **read_options: Any) -> xr.DataArray:
    bounds = parse_bbox(bbox)
    return stormgen.convert(stormgen.open_rain(paths, **read_options), None, bounds)


def _print_output_summary(out: str, ensemble: xr.DataArray) -> None:
    member_count, hour_count = ensemble.shape[:2]
    noun = "member" if member_count == 1 else "members"
    grid = stormgen.Grid.from_rain(ensemble)
    print(f"Wrote {out}: {member_count:,} {noun} of {hour_count:,} hours on {grid}.")


def correct(
    rain: Rain,
    out: RainOut,
    gauges: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Daily or hourly rain-gauge totals to merge in.")
    ] = None,
    gauge_shift_hours: Annotated[
        float | None, typer.Option(metavar="H", help="Hours to add to the gauges' times.")
    ] = None,
    members: Annotated[
        int | None, typer.Option(metavar="N", help="Number of members (default: that of RAIN, or 8).")
    ] = None,
    seed: Seed = 0,
    model: ModelFile = None,
    scheduler: Scheduler = None,
    bbox: Bbox = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Correct satellite rain toward radar, as an ensemble that spans its errors."""
    record = _open_cropped_rain(rain, bbox, variable=variable, units=units, crs=crs, stamp=stamp)
    with show_progress("Correcting") as progress:
        ensemble = stormgen.correct(
            record,
            gauges=gauges,
            gauge_shift_hours=gauge_shift_hours,
            members=members,
            seed=seed,
            model=model,
            out=out,
            scheduler=scheduler,
            progress=progress,
        )
    _print_output_summary(out, ensemble)
    if gauges is not None:
        print(f"Gauges merged: {ensemble.attrs['gauge_count']:,}.")


def downscale(
    rain: Rain,
    out: RainOut,
    factor: Annotated[int, typer.Option(help="Fine cells along a coarse cell's side, 2 to 12.")] = 10,
    members: Annotated[
        int | None, typer.Option(metavar="N", help="Number of members (default: that of RAIN, or 1).")
    ] = None,
    seed: Seed = 0,
    model: ModelFile = None,
    scheduler: Scheduler = None,
    bbox: Bbox = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Downscale rain to finer cells, conserving each coarse cell's mean depth."""
    record = _open_cropped_rain(rain, bbox, variable=variable, units=units, crs=crs, stamp=stamp)
    with show_progress("Downscaling") as progress:
        ensemble = stormgen.downscale(
            record,
            factor=factor,
            members=members,
            seed=seed,
            model=model,
            out=out,
            scheduler=scheduler,
            progress=progress,
        )
    _print_output_summary(out, ensemble)


def train_downscaler(
    rain: Rain,
    out: Out,
    extra_radar: Annotated[
        list[str] | None,
        typer.Option(metavar="RAIN", help="A record of heavy storms on any grid. Repeat it for each record."),
    ] = None,
    minutes: Minutes = 30,
    preset: PresetName = None,
    widths: Widths = None,
    start_from: StartFrom = None,
    coarsen: Annotated[
        str | None,
        typer.Option(
            metavar="mean|max", help="Block reduction. max is the paper's, and does not conserve volume."
        ),
    ] = None,
    validation_from: ValidationFrom = None,
    test_from: TestFrom = None,
    seed: Seed = 0,
    bbox: Bbox = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Train or fine-tune a downscaler on radar. Repeat the command to resume an interrupted run."""
    radar_record = _open_cropped_rain(rain, bbox, variable=variable, units=units, crs=crs, stamp=stamp)
    with show_progress("Training") as progress:
        model = stormgen.train_downscaler(
            radar_record,
            out,
            extra_radar=[stormgen.open_rain(path) for path in extra_radar or ()],
            minutes=minutes,
            preset=preset,
            widths=_parse_widths(widths),
            start_from=start_from,
            coarsen=coarsen,
            validation_from=validation_from,
            test_from=test_from,
            seed=seed,
            progress=progress,
        )
    print_on_rank_zero(format_training_summary(out, model.diffusion.preset, model.training[-1]))


def train_corrector(
    satellite: Annotated[
        list[str],
        typer.Argument(metavar="SATELLITE...", help="Satellite files, directories or glob patterns."),
    ],
    radar: Annotated[list[str], typer.Option(metavar="RAIN", help="Radar of the same area and period.")],
    out: Out,
    minutes: Minutes = 10,
    preset: PresetName = None,
    widths: Widths = None,
    start_from: StartFrom = None,
    keep_volume: Annotated[
        bool, typer.Option("--keep-volume", help="Preserve the satellite's volume and extremes.")
    ] = False,
    shift_hours: Annotated[
        int | None, typer.Option(metavar="H", help="Hours to add to the radar's times.")
    ] = None,
    validation_from: ValidationFrom = None,
    test_from: TestFrom = None,
    seed: Seed = 0,
    bbox: Bbox = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Train or fine-tune a corrector. --variable, --units, --crs and --stamp apply to the radar."""
    satellite_record = _open_cropped_rain(satellite, bbox)
    radar_record = _open_cropped_rain(radar, None, variable=variable, units=units, crs=crs, stamp=stamp)
    with show_progress("Training") as progress:
        model = stormgen.train_corrector(
            satellite_record,
            radar_record,
            out,
            minutes=minutes,
            preset=preset,
            widths=_parse_widths(widths),
            start_from=start_from,
            keep_volume=keep_volume,
            shift_hours=shift_hours,
            validation_from=validation_from,
            test_from=test_from,
            seed=seed,
            progress=progress,
        )
    training_record = model.training[-1]
    print_on_rank_zero(format_training_summary(out, model.diffusion.preset, training_record))
    print_on_rank_zero(
        f"Radar-to-satellite volume ratio: {training_record['volume_ratio']:.2f}. "
        f"Correlation: {training_record['correlation']:.2f}."
    )
