"""The commands that run a storm generator: train, generate and demo."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stormgen
from stormgen.cli.options import (
    Bbox,
    Crs,
    OptionalRain,
    Out,
    RainOut,
    Scheduler,
    Stamp,
    Units,
    Variable,
    parse_bbox,
    print_on_rank_zero,
    show_progress,
)
from stormgen.errors import StormGenError
from stormgen.plurals import format_count

if TYPE_CHECKING:
    import xarray as xr

Seed = Annotated[int, typer.Option(help="Random seed.")]
ModelFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Model file, or paper. Default: the shipped model."),
]
Minutes = Annotated[float, typer.Option(help="Training time budget in minutes.")]
PresetName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Model architecture: fast (default), cascade, paper or paper-exact."),
]
StartFrom = Annotated[
    Path | None, typer.Option("--from", metavar="MODEL", help="Model file to adapt, or the word shipped.")
]


def train(
    catalogs: Annotated[
        list[Path], typer.Argument(metavar="CATALOG...", help="Directories written by `catalog`.")
    ],
    out: Out,
    minutes: Minutes = 30,
    preset: PresetName = None,
    start_from: StartFrom = None,
    seed: Seed = 0,
) -> None:
    """Train or adapt a generator. An interrupted run resumes when the command is repeated."""
    with show_progress("Training") as progress:
        model = stormgen.train(
            catalogs, out, minutes=minutes, preset=preset, start_from=start_from, seed=seed, progress=progress
        )
    print_on_rank_zero(format_training_summary(out, model.generator.name, model.training[-1]))


def generate(
    out: RainOut,
    rain: OptionalRain = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="End of the last hour of history, in UTC.")
    ] = None,
    bbox: Bbox = None,
    hours: Annotated[int, typer.Option(help="Hours to generate, 1 to 96.")] = 24,
    members: Annotated[int, typer.Option(help="Number of storms.")] = 8,
    seed: Seed = 0,
    model: ModelFile = None,
    depth_mm: Annotated[
        float | None, typer.Option("--depth", metavar="MM", help="Grid mean of the total depth.")
    ] = None,
    peak_mm_h: Annotated[
        float | None, typer.Option("--peak", metavar="MM_H", help="Highest intensity of any cell and hour.")
    ] = None,
    span_h: Annotated[
        int | None, typer.Option("--span", metavar="H", help="Hours up to the last active hour.")
    ] = None,
    active_h: Annotated[
        int | None, typer.Option("--active", metavar="H", help="Hours with a grid mean of 0.005 mm or more.")
    ] = None,
    wet_mean_mm_h: Annotated[
        float | None, typer.Option("--wet-mean", metavar="MM_H", help="Mean intensity of cells over 0.1 mm.")
    ] = None,
    wet_fraction: Annotated[
        float | None, typer.Option(metavar="F", help="Largest hourly fraction of cells over 0.1 mm.")
    ] = None,
    extreme: Annotated[
        bool, typer.Option("--extreme", help="Draw storms as large as the training floods.")
    ] = False,
    basin: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Polygon file of the basin for --basin-depth.")
    ] = None,
    basin_depth_mm: Annotated[
        float | None, typer.Option("--basin-depth", metavar="MM", help="Total depth over the basin.")
    ] = None,
    variants: Annotated[
        bool, typer.Option("--variants", help="Vary the storm that RAIN holds after --at.")
    ] = False,
    history_hours: Annotated[int, typer.Option(help="Hours of history to use, 0 to 6.")] = 6,
    history_member: Annotated[
        int | None, typer.Option(help="Index of the member of RAIN to continue.")
    ] = None,
    size: Annotated[int, typer.Option(help="Cells per side, with neither RAIN nor --bbox.")] = 128,
    scheduler: Scheduler = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Continue the hours ending at --at (by default the last), or generate storms with no history."""
    bounds = parse_bbox(bbox)
    record = stormgen.open_rain(rain, variable=variable, units=units, crs=crs, stamp=stamp) if rain else None
    history = _select_history_member(record, history_member)
    with show_progress("Generating") as progress:
        storms = stormgen.generate(
            history,
            at=at,
            bbox=bounds,
            hours=hours,
            members=members,
            seed=seed,
            model=model,
            depth_mm=depth_mm,
            peak_mm_h=peak_mm_h,
            span_h=span_h,
            active_h=active_h,
            wet_mean_mm_h=wet_mean_mm_h,
            wet_fraction=wet_fraction,
            extreme=extreme,
            basin=basin,
            basin_depth_mm=basin_depth_mm,
            variants=variants,
            history_hours=history_hours,
            shape=(size, size),
            out=out,
            scheduler=scheduler,
            progress=progress,
        )
    min_depth_mm, median_depth_mm, max_depth_mm = storms["depth_mm"].quantile([0, 0.5, 1]).values
    print(
        f"Wrote {out}: {format_count(members, 'member')} of {format_count(hours, 'hour')} on "
        f"{stormgen.Grid.from_rain(storms)}. "
        f"Grid-mean depth {min_depth_mm:.3g} to {max_depth_mm:.3g} mm, median {median_depth_mm:.3g}."
    )


def demo(out: Out = Path("demo"), seed: Seed = 0) -> None:
    """Generate storms with the shipped model, and study a synthetic climate. Needs no input or network."""
    with show_progress("Demo") as progress:
        table = stormgen.demo(out, seed=seed, progress=progress)
    print(
        f"Wrote {format_count(len(table), 'storm')}, and a study of a synthetic climate. Open "
        f"{out / 'report.html'}"
    )


def format_training_summary(out: Path, preset: str, record: dict[str, Any]) -> str:
    """Return the line that a training command prints, from the model's last training `record`."""
    summary = f"Wrote {out}: preset {preset}, {record['updates']:,} updates"
    selected_update = record["selected_update"]
    score = dict(record["scores"]).get(selected_update)
    if score is not None:
        summary += f"; selected update {selected_update:,}, validation score {score:.4g}"
    return f"{summary}."


def _select_history_member(record: xr.DataArray | None, member_index: int | None) -> xr.DataArray | None:
    """Apply --history-member, an option that has no counterpart in the Python API."""
    member_count = 0 if record is None else record.sizes.get("member", 0)
    if member_index is None:
        if member_count > 1:
            raise StormGenError(
                f"RAIN has {format_count(member_count, 'member')}, and a storm continues only one. "
                "Select it with --history-member."
            )
        return record
    if record is None or not 0 <= member_index < member_count:
        raise StormGenError(f"RAIN has no member {member_index}. Members count from 0; see `stormgen info`.")
    return record.isel(member=[member_index])
