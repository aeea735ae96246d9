"""The `frequency` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stormgen
from stormgen.cli.options import (
    ArtefactsOut,
    By,
    Crs,
    Out,
    Rain,
    Restore,
    Scheduler,
    Stamp,
    Units,
    Variable,
    parse_bbox,
    show_progress,
)
from stormgen.errors import Parameter, StormGenError

if TYPE_CHECKING:
    from stormgen.frequency import FrequencyResult
    from stormgen.rainfall import Basin

_MAX_PRINTED_ROWS = 40
_PRINTED_COLUMNS = ["duration_h", "return_period_years", "depth_mm", "lower_mm", "upper_mm", "storms_behind"]


def _create_option(metavar: str, help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text)


def frequency(
    rain: Rain,
    out: Out,
    basin: Annotated[Path | None, _create_option("FILE", "A polygon file, in any projection.")] = None,
    hours: Annotated[list[str], _create_option("H,...", "One or more durations.")] = ["24"],  # noqa: B006
    method: Annotated[
        str,
        _create_option(
            "generated|sst|pot",
            "Transposed variants of the observed storms, RainyDay's storm transposition, or at-site peaks "
            "over threshold.",
        ),
    ] = "generated",
    by: By = None,
    point: Annotated[str | None, _create_option("LON,LAT", "One cell, instead of --basin.")] = None,
    box: Annotated[str | None, _create_option("W,S,E,N", "A box in degrees, instead of --basin.")] = None,
    domain: Annotated[
        Path | None, _create_option("FILE", "The transposition domain, as a polygon file.")
    ] = None,
    bbox: Annotated[str | None, _create_option("W,S,E,N", "The transposition domain, as a box.")] = None,
    return_periods: Annotated[
        str, _create_option("T,...", "Return periods, in years.")
    ] = "2,5,10,25,50,100,200,500",
    series: Annotated[
        str, _create_option("annual|partial", "Annual maximum or partial duration series.")
    ] = "annual",
    counts: Annotated[
        str, _create_option("poisson|observed", "The distribution of storms per year.")
    ] = "poisson",
    placement: Annotated[
        str, _create_option("uniform|density", "The weight of each transposed position.")
    ] = "uniform",
    rescale: Annotated[
        Path | None, _create_option("RASTER", "Design depths by which to rescale storms.")
    ] = None,
    tail: Annotated[
        str, _create_option("none|pareto", "Fit a generalized Pareto tail with no prior, as the paper does.")
    ] = "none",
    exceedances_per_year: Annotated[
        float, _create_option("N", "The maximum peaks per year in the tail.")
    ] = 3,
    fit: Annotated[
        str, _create_option("prior|l-moments", "For pot: fit with a prior on the shape, or by L-moments.")
    ] = "prior",
    resample: Annotated[
        str, _create_option("storms|years", "The bootstrap unit for confidence limits.")
    ] = "storms",
    storms: Annotated[int | None, _create_option("N", "Retain this many storms in total.")] = None,
    storms_per_year: Annotated[float, _create_option("N", "Otherwise, retain this many per year.")] = 50,
    separation_hours: Annotated[int, _create_option("H", "The minimum time between storms.")] = 0,
    duration_correction: Annotated[
        bool, typer.Option(help="Use each position's own wettest window of a storm.")
    ] = True,
    exclude: Annotated[
        list[str] | None, _create_option("DATE[/DATE]", "Exclude a day, hour or period.")
    ] = None,
    exclude_months: Annotated[
        list[str] | None, _create_option("M,...", "Exclude months, such as 12,1,2.")
    ] = None,
    years: Annotated[
        list[str] | None,
        _create_option("Y,...", "Use only these years, such as 2003-2020, or state a storm catalog's."),
    ] = None,
    exclude_storms: Annotated[
        list[str] | None, _create_option("N,...", "Exclude a catalog's storms by number, counted from 1.")
    ] = None,
    restore: Restore = None,
    artefacts_out: ArtefactsOut = None,
    picked: Annotated[
        bool | None,
        typer.Option(help="The rain is a catalog of picked storms; detected by default.", show_default=False),
    ] = None,
    interval_correction: Annotated[
        bool, typer.Option(help="Apply the fixed-interval correction to steps over an hour.")
    ] = True,
    warming_c: Annotated[
        float, _create_option("DEGREES_C", "Scale depths and scenarios for a warmer climate.", "--warming")
    ] = 0,
    percent_per_degree: Annotated[
        float, _create_option("P", "The compounding increase in depth for each degree of warming.")
    ] = 7,
    ddf_out: Annotated[
        list[Path] | None,
        _create_option(
            "CSV|PNG", "Also write the DDF table, or plot the DDF and IDF curves. Repeat for both."
        ),
    ] = None,
    idf_out: Annotated[Path | None, _create_option("CSV", "Also write the IDF table, in mm/h.")] = None,
    storms_out: Annotated[Path | None, _create_option("CSV", "Also write the list of storms.")] = None,
    areal_out: Annotated[Path | None, _create_option("CSV", "Also write areal reduction factors.")] = None,
    areas_km2: Annotated[
        list[str] | None, _create_option("KM2,...", "Add circles of these areas to --areal-out.", "--areas")
    ] = None,
    figure: Annotated[Path | None, _create_option("PNG|SVG|PDF", "Also plot the curves, with pot's.")] = None,
    scenarios_out: Annotated[
        Path | None, _create_option("NC|ZARR", "Also write weighted storms for `flood`.")
    ] = None,
    count: Annotated[
        int | None,
        _create_option("N", "The maximum number of those storms; 2,000 by default.", "--scenarios"),
    ] = None,
    realizations: Annotated[
        int, _create_option("N", "Also simulate this many records, as RainyDay does.")
    ] = 0,
    simulated_years: Annotated[int, _create_option("N", "The length of each simulated record.")] = 1000,
    simulated_out: Annotated[
        Path | None, _create_option("NC|ZARR", "Also write the simulated years' storms.")
    ] = None,
    return_threshold: Annotated[
        float, _create_option("T", "Write only those of at least this return period.")
    ] = 1,
    model: Annotated[Path | None, typer.Option(hidden=True)] = None,
    children: Annotated[int | None, typer.Option(hidden=True)] = None,
    seed: Annotated[
        int, _create_option("S", "The seed for confidence limits, scenarios and simulated years.")
    ] = 0,
    scheduler: Scheduler = None,
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Write basin depth-duration-frequency (DDF) curves, with 90% confidence limits, as CSV."""
    # The libraries are imported here so that `stormgen --help` starts quickly.
    from stormgen.frequency.checkpoint import open_frequency_checkpoint
    from stormgen.rainfall import get_source_files
    from stormgen.runtime.number_lists import parse_numbers
    from stormgen.workflows.frequency_outputs import FrequencyOutputs, write_outputs
    from stormgen.workflows.generated_frequency import warn_if_model_given

    choices: dict[str, Any] = {
        "method": method,
        "series": series,
        "counts": counts,
        "placement": placement,
        "tail": tail,
        "fit": fit,
        "resample": resample,
    }
    settings = stormgen.FrequencySettings(
        **choices,
        return_periods=parse_numbers("return_periods", return_periods),
        exceedances_per_year=exceedances_per_year,
        storms=storms,
        storms_per_year=storms_per_year,
        separation_hours=separation_hours,
        duration_correction=duration_correction,
        exclude=exclude or (),
        exclude_months=parse_numbers("exclude_months", exclude_months, allow_ranges=True),
        years=parse_numbers("years", years, allow_ranges=True),
        exclude_storms=parse_numbers("exclude_storms", exclude_storms, allow_ranges=True),
        restore=restore or (),
        picked=picked,
        interval_correction=interval_correction,
        warming_c=warming_c,
        percent_per_degree=percent_per_degree,
        seed=seed,
        realizations=realizations,
        simulated_years=simulated_years,
    )
    durations = parse_numbers("hours", hours)
    basin_polygons = _load_basin(basin, by, point, box)
    domain_polygon = _load_domain(domain, bbox)
    if areas_km2 and not areal_out:
        raise StormGenError(
            t"{Parameter('areas_km2')} adds rows to a table that was not requested; "
            t"give {Parameter('areal_out')}."
        )
    warn_if_model_given(model, children)
    outputs = FrequencyOutputs(
        table=out,
        storms=storms_out,
        areal=areal_out,
        figure=figure,
        ddf=tuple(ddf_out or ()),
        idf=idf_out,
        artefacts=tuple(artefacts_out or ()),
        scenarios=scenarios_out,
        simulated=simulated_out,
        scenario_count=count,
        return_threshold=return_threshold,
    )
    outputs.validate_request(settings, len(basin_polygons.shapes), len(set(durations)))

    record = stormgen.open_rain(
        rain, variable=variable, units=units, crs=crs, stamp=stamp, read_ahead=scheduler is None
    )
    input_paths = [path for path in (basin, domain, rescale, model) if path] + list(get_source_files(record))
    with (
        # The checkpoint is closed last, so that it survives a failure to replace an output.
        open_frequency_checkpoint(outputs.checkpoint) as store,
        outputs.stage_files(input_paths) as temporary_paths,
    ):
        with show_progress("Reading") as progress:
            options: dict[str, Any] = {
                "domain": domain_polygon,
                "rescale": rescale,
                "areas_km2": parse_numbers("areas_km2", areas_km2) if areal_out else None,
                "compare": figure is not None and method != "pot",
                "annual_maxima": bool(outputs.figure_paths),
                "scheduler": scheduler,
                "resume": store,
                "progress": progress,
            }
            result = stormgen.rainfall_frequency(record, basin_polygons, durations, settings, **options)
        with show_progress("Writing") as progress:
            write_outputs(result, outputs, temporary_paths, seed, progress)
    _print_summary(result, out, show_basin_names=bool(by))


def _load_basin(basin: Path | None, by: str | None, point: str | None, box: str | None) -> Basin:
    from stormgen.frequency import box_outline, point_outline

    given_options = [option for option in (basin, point, box) if option]
    if len(given_options) != 1 or (by and not basin):
        raise StormGenError(
            t"The basin is missing or ambiguous; give one of {Parameter('basin')} "
            t"(with any {Parameter('by')}), {Parameter('point')} and {Parameter('box')}."
        )
    if basin:
        return stormgen.open_basin(basin, by)
    if point:
        return point_outline(*_parse_coordinates("point", point, ["longitude", "latitude"]))
    return box_outline(_parse_coordinates("box", box, ["west", "south", "east", "north"]))


def _parse_coordinates(
    parameter_name: str, text: str | None, coordinate_names: list[str]
) -> tuple[float, ...]:
    from stormgen.runtime.number_lists import parse_numbers

    coordinates = parse_numbers(parameter_name, text)
    if len(coordinates) != len(coordinate_names):
        raise StormGenError(
            t"{Parameter(parameter_name, text)} is not {','.join(coordinate_names)}; give those in degrees."
        )
    return coordinates


def _load_domain(domain: Path | None, bbox: str | None) -> Basin | None:
    from stormgen.frequency import box_outline

    if domain and bbox:
        raise StormGenError(t"{Parameter('domain')} and {Parameter('bbox')} both set the domain; give one.")
    if domain:
        return stormgen.open_basin(domain)
    bounds = parse_bbox(bbox)
    return box_outline(bounds) if bounds else None


def _print_summary(result: FrequencyResult, out: Path, *, show_basin_names: bool) -> None:
    table = result.table
    columns = ["basin", *_PRINTED_COLUMNS] if show_basin_names else _PRINTED_COLUMNS
    if "sst_depth_mm" in table:
        columns = [*columns, "sst_depth_mm"]
    if table["warming_c"][0]:
        columns = [*columns, "present_depth_mm"]
    print(table[columns].round(1).to_string(index=False, max_rows=_MAX_PRINTED_ROWS, na_rep=""))
    if table["warming_c"][0]:
        print(f"Depths are for {table['warming_c'][0]:g} °C of warming: × {table['warming_factor'][0]:.3f}.")
    print(f"Wrote {out}: {table['method'][0]}, from {table['years'].min():.1f} years ({table['season'][0]}).")
