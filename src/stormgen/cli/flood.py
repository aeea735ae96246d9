"""The commands `flood`, `flood-calibrate` and `flood-curve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import stormgen
from stormgen.cli.options import Crs, Out, OutputUnits, Rain, Restore, Stamp, Units, Variable, show_progress
from stormgen.cli.parameters import format_message
from stormgen.errors import Parameter, StormGenError
from stormgen.plurals import format_count

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from stormgen.flood import FloodModel

_UNIT_LABELS = {"m3s": "m3/s", "acft": "acre-ft"}

Model = Annotated[
    Path, Option("--model", metavar="FILE", help="A TOML flood model, or a HEC-HMS .basin file.")
]
Polygons = Annotated[
    Path | None, Option("--basin", metavar="FILE", help="Sub-basin polygons, for gridded rain.")
]
NameField = Annotated[
    str | None, Option(metavar="FIELD", help="The polygon field that names the sub-basins.")
]
Outlet = Annotated[
    str | None, Option(metavar="NAME", help="Simulate only this HEC-HMS element and all that drains to it.")
]
StepMinutes = Annotated[float | None, Option(metavar="MINUTES", help="The routing step.")]
PairedData = Annotated[
    Path | None, Option(metavar="PATH", help="A directory of CSV files named after a HEC-HMS model's tables.")
]
Member = Annotated[int | None, Option(metavar="N", help="Use only this member of the rain.")]
FillGaps = Annotated[
    float, Option("--fill-gaps", metavar="HOURS", help="Interpolate gaps in the rain of up to this duration.")
]


def flood(
    storms: Rain,
    model: Annotated[
        list[Path],
        Option(
            metavar="FILE", help="A TOML flood model, or a HEC-HMS .basin file. Repeat it to compare several."
        ),
    ],
    out: Out,
    junctions: Annotated[
        list[str] | None,
        Option(
            "--junction", metavar="NAME", help="Also report the flow at this element, or at all. Repeatable."
        ),
    ] = None,
    pond_hydrographs: Annotated[
        bool | None,
        Option(help="Write the ponds' stage hydrographs; by default, unless they are very large."),
    ] = None,
    count: Annotated[
        int | None,
        Option(
            "--select",
            metavar="N",
            help="Select N (30 to 200) weighted storms, or more if the curves require it; 0 for the fewest.",
        ),
    ] = None,
    outflow_m3s: Annotated[
        float | None,
        Option("--outflow", metavar="M3S", help="Size the storage that limits the outflow to this rate."),
    ] = None,
    years: Annotated[
        float | None, Option(help="The return period for --outflow; by default, it applies to every storm.")
    ] = None,
    antecedent: Annotated[
        Path | None,
        Option(metavar="FILE", help="A CSV file of member and antecedent_mm, the rain before each storm."),
    ] = None,
    member: Member = None,
    fill_gaps_h: FillGaps = 0,
    restore: Restore = None,
    tail_h: Annotated[
        float, Option("--tail-hours", help="Continue hydrographs for at least this long after the rain.")
    ] = 0,
    basin: Polygons = None,
    by: NameField = None,
    outlet: Outlet = None,
    step_minutes: StepMinutes = None,
    paired_data: PairedData = None,
    output_units: OutputUnits = "mm",
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Route storms, observed rain or a design hyetograph through sub-basins and ponds. Writes a directory."""
    from stormgen.exporters import open_storms
    from stormgen.flood import results
    from stormgen.flood.tables import assign_antecedent_rain
    from stormgen.rainfall import get_source_files
    from stormgen.runtime import write_directory_atomically
    from stormgen.runtime.safe_names import make_safe_names
    from stormgen.runtime.units import parse_output_units

    parse_output_units(output_units)
    if years is not None and outflow_m3s is None:
        raise StormGenError(
            t"{Parameter('years')} is the return period for {Parameter('outflow_m3s')}; give both."
        )
    models = _read_models(
        model, basin=basin, by=by, outlet=outlet, step_minutes=step_minutes, paired_data=paired_data
    )
    rain = open_storms(storms, variable=variable, units=units, crs=crs, stamp=stamp)
    input_paths = [*get_source_files(rain), *(path for item in models.values() for path in item.files)]
    rain = _select_member(rain, member)
    if antecedent:
        rain = assign_antecedent_rain(rain, antecedent)
        input_paths.append(antecedent)

    def write_alternative(floods: xr.Dataset, name: str, directory: Path) -> list[str]:
        """Write one model's results, and return the lines that summarize them."""
        lines = [_describe_peaks(floods, output_units), *_describe_ponds(floods, output_units)]
        if outflow_m3s is not None:
            storage = stormgen.storage_needed(floods, outflow_m3s, years)
            results.write_storage(storage, floods, directory, output_units)
            lines.append(_describe_storage(storage, output_units))
        if count is not None:
            selected = stormgen.select_storms(floods, count)
            results.write_selection(selected, rain, directory, output_units)
            lines.append(
                f"{len(selected)} selected storms reproduce the curve within "
                f"{selected.attrs['curve_error']:.1%}."
            )
        results.write_floods(floods, models[name], directory, curves[name], output_units)
        return lines

    options: dict[str, Any] = {
        "fill_gaps_h": fill_gaps_h,
        "restore": restore or (),
        "tail_h": tail_h,
        "junctions": junctions or (),
        "pond_hydrographs": pond_hydrographs,
    }
    with write_directory_atomically(out, input_paths) as directory:
        with show_progress("Routing") as progress:
            if "" in models:
                floods_by_name = {"": stormgen.route_flood(rain, models[""], progress=progress, **options)}
            else:
                floods_by_name = stormgen.route_alternatives(rain, models, progress=progress, **options)
        curves = {name: results.compute_flood_curves(floods_by_name[name], models[name]) for name in models}
        if "" in models:
            summary = f"Wrote {out}: " + "\n".join(write_alternative(floods_by_name[""], "", directory))
        else:
            summary = f"Wrote {out}, with the comparison in alternatives.csv."
            for name, label in zip(models, make_safe_names(models), strict=True):
                (directory / label).mkdir()
                lines = write_alternative(floods_by_name[name], name, directory / label)
                summary += f"\n{name}: " + "\n  ".join(lines)
            results.write_alternatives(floods_by_name, curves, directory, output_units)
    print(summary, _describe_return_periods(next(iter(floods_by_name.values()))), sep="\n")


def calibrate(
    rain: Rain,
    model: Model,
    flow: Annotated[
        Path,
        Option(
            metavar="FILE", help="Flow at the outlet: CSV of time and discharge_m3s, or USGS RDB or JSON."
        ),
    ],
    out: Out,
    test_from: Annotated[
        str | None,
        Option(metavar="TIME", help="Floods from this time on are only scored; by default, the later half."),
    ] = None,
    loss: Annotated[
        str,
        Option(
            metavar="best|given|soil-moisture",
            help="The loss method: chosen by cross-validation, the model's own, or a soil-moisture store.",
        ),
    ] = "best",
    peak_weight: Annotated[
        float,
        Option(help="The weight of peak errors relative to hydrograph errors; 0 for ordinary least squares."),
    ] = 1,
    member: Member = None,
    fill_gaps_h: FillGaps = 0,
    restore: Restore = None,
    basin: Polygons = None,
    by: NameField = None,
    outlet: Outlet = None,
    step_minutes: StepMinutes = None,
    paired_data: PairedData = None,
    output_units: OutputUnits = "mm",
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Calibrate a flood model to gauged flow, and validate it on later floods. Writes a directory."""
    from stormgen.exporters import open_storms
    from stormgen.flood.results import write_calibration
    from stormgen.rainfall import get_source_files
    from stormgen.runtime import write_directory_atomically
    from stormgen.runtime.units import parse_output_units

    parse_output_units(output_units)
    flood_model = stormgen.read_flood_model(
        model, basin=basin, by=by, outlet=outlet, step_minutes=step_minutes, paired_data=paired_data
    )
    record = open_storms(rain, variable=variable, units=units, crs=crs, stamp=stamp)
    input_paths = [*get_source_files(record), *flood_model.files, flow]
    with write_directory_atomically(out, input_paths) as directory, show_progress("Fitting") as progress:
        calibration = stormgen.calibrate_flood(
            _select_member(record, member),
            flood_model,
            flow,
            test_from=test_from,
            fill_gaps_h=fill_gaps_h,
            restore=restore or (),
            loss=loss,
            peak_weight=peak_weight,
            progress=progress,
        )
        write_calibration(calibration, directory, output_units)
    flood_counts = calibration.scores["split"].value_counts()
    print(
        f"Wrote {out}: Nash-Sutcliffe efficiency {calibration.compute_nse('fit'):.2f} on "
        f"{flood_counts['fit']} calibration floods, and {calibration.compute_nse('test'):.2f} on "
        f"{flood_counts['test']} later floods "
        f"({calibration.compute_nse('test', 'unfitted_m3s'):.2f} before calibration)."
    )
    largest = calibration.scores.query("split == 'test'").nlargest(1, "gauged_peak_m3s").iloc[0]
    fitted, gauged = (
        _format_quantity(largest[f"{name}_peak_m3s"], "m3s", output_units) for name in ("fitted", "gauged")
    )
    print(f"Largest later peak: {fitted}, against {gauged} gauged ({largest['peak_error']:+.0%}).")
    if calibration.trials:
        scores = ", ".join(f"{method} {nse:.2f}" for method, nse in calibration.trials.items())
        print(f"Cross-validated Nash-Sutcliffe efficiency by loss method: {scores}. See --loss.")


def curve(
    selected: Annotated[Path, Argument(metavar="SELECTED", help="selected.csv, from `flood --select`.")],
    peaks: Annotated[Path, Argument(metavar="PEAKS", help="A CSV file of member and peak_m3s or peak_cfs.")],
    out: Out,
) -> None:
    """Compute a frequency curve from an external model's peak flows for the selected storms. Writes CSV."""
    from stormgen.runtime import write_csv

    table = stormgen.final_curve(selected, peaks)
    write_csv(table, out, [selected, peaks])
    index_name = f"return period ({table['season'][0]})" if "season" in table else "exceedance share"
    print(f"Wrote {out}: peaks by {index_name}.")


def _read_models(paths: list[Path], **options: Any) -> dict[str, FloodModel]:
    """Return each alternative's model by name. A single model with no alternatives is named ""."""
    has_unique_stems = len({path.stem for path in paths}) == len(paths)
    models = {}
    for path in paths:
        model = stormgen.read_flood_model(path, **options)
        file_label = "" if len(paths) == 1 else path.stem if has_unique_stems else str(path)
        for name, alternative in (model.expand_alternatives() or {"": model}).items():
            models[", ".join(filter(None, [file_label, name]))] = alternative
    return models


def _select_member(rain: xr.DataArray, member: int | None) -> xr.DataArray:
    if member is None:
        return rain
    if "member" not in rain.dims or member not in rain["member"].values:
        raise StormGenError(
            t"{Parameter('member')} is {member}, and the rain has no such member; check the number."
        )
    if any(rain[name].any() for name in ("x_offset", "y_offset") if name in rain.coords):
        raise StormGenError(
            t"{Parameter('member')} applies to rain on one grid, and this set has several tiles; omit it."
        )
    # The storm keeps its date and antecedent rain, but not its rate: one storm gives no return periods.
    member_coords = {name for name, coord in rain.coords.items() if "member" in coord.dims}
    retained_coords = {"history_end", "antecedent_mm", "stress_test", "scale_capped"}
    return rain.sel(member=member).drop_vars(member_coords - retained_coords)


def _format_quantity(value: Any, unit: str, output_units: str) -> str:
    """Return `value`, which is in the metric column suffix `unit`, with its unit in `output_units`."""
    from stormgen.runtime.units import convert_column_name

    name, divisor = convert_column_name(f"_{unit}", output_units)
    number = float(value) / divisor
    return f"{number:{',.0f' if abs(number) >= 1000 else '.4g'}} {_UNIT_LABELS.get(name[1:], name[1:])}"


def _describe_peaks(floods: xr.Dataset, output_units: str) -> str:
    peak = _format_quantity(floods["peak_m3s"].max(), "m3s", output_units)
    description = f"{format_count(floods.sizes['member'], 'storm')}; largest peak {peak}"
    if "peak_without_m3s" in floods:
        peak_without = _format_quantity(floods["peak_without_m3s"].max(), "m3s", output_units)
        description += f" ({peak_without} without the project)"
    return f"{description}."


def _describe_ponds(floods: xr.Dataset, output_units: str) -> list[str]:
    freeboards_m = floods["pond_freeboard_m"].to_series().dropna()
    if freeboards_m.empty:
        return []
    _, pond_name = freeboards_m.idxmin()
    return [f"Minimum freeboard: {_format_quantity(freeboards_m.min(), 'm', output_units)}, at {pond_name}."]


def _describe_storage(storage: pd.Series, output_units: str) -> str:
    outflow = _format_quantity(storage["outflow_m3s"], "m3s", output_units)
    orifice, least = (
        _format_quantity(storage[key], "m3", output_units) for key in ("orifice_m3", "least_m3")
    )
    return (
        f"Limiting the outflow to {outflow} requires {orifice} with an orifice, "
        f"and at least {least} with any outlet."
    )


def _describe_return_periods(floods: xr.Dataset) -> str:
    from stormgen.flood import explain_missing_return_periods
    from stormgen.storms.schema import get_season

    if reason := explain_missing_return_periods(floods):
        return format_message(t"No return periods: {reason}.")
    return f"Return periods ({get_season(floods)}) are in frequency.csv."
