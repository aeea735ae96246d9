"""The `design` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import stormgen
from stormgen.cli.options import (
    Crs,
    OptionalRain,
    Out,
    OutputUnits,
    Restore,
    Stamp,
    Units,
    Variable,
    show_progress,
)
from stormgen.errors import StormGenError
from stormgen.plurals import format_count


def design(
    out: Out,
    storms: OptionalRain = None,
    atlas14: Annotated[Path | None, Option(metavar="FILE", help="NOAA Atlas 14's CSV for a point.")] = None,
    ddf: Annotated[
        Path | None,
        Option(metavar="FILE", help="A depth-duration-frequency table: Atlas 14, BoM, HIRDS or a plain CSV."),
    ] = None,
    years: Annotated[float, Option(help="The return period of the depth.")] = 100,
    hours: Annotated[float, Option(help="The duration.")] = 24,
    step_minutes: Annotated[
        int | None,
        Option(help="The time step, 5 or more. Default: 60, which `flood` subdivides for small sub-basins."),
    ] = None,
    pattern: Annotated[
        str | None,
        Option(help="nested (the default), nrcs-i, nrcs-ia, nrcs-ii, nrcs-iii, quartile or uniform."),
    ] = None,
    peak_position: Annotated[
        float, Option(help="The time of a nested storm's peak, from 0 (start) to 1 (end).")
    ] = 0.5,
    sort_blocks: Annotated[
        bool, Option("--sort-blocks", help="Order a nested storm's blocks by depth instead of by duration.")
    ] = False,
    hydro35: Annotated[
        bool, Option("--hydro35", help="Estimate the 10- and 30-minute depths by HYDRO-35.")
    ] = False,
    temporal: Annotated[
        Path | None, Option(metavar="FILE", help="Atlas 14's temporal distributions.")
    ] = None,
    quartile: Annotated[str, Option(metavar="1|2|3|4|all", help="The table to use from --temporal.")] = "all",
    percent: Annotated[float, Option(help="The curve to use from that table; 10 is the earliest.")] = 50,
    all_curves: Annotated[
        bool, Option("--all-curves", help="Write every curve of the four quartiles, or of one, as a set.")
    ] = False,
    bound: Annotated[
        str, Option(metavar="mean|lower|upper", help="The estimate, or a 90% confidence limit.")
    ] = "mean",
    series: Annotated[
        str | None,
        Option(
            metavar="annual|partial|annual-tp40",
            help="The series that --years refers to; by default, the file's.",
        ),
    ] = None,
    basin: Annotated[
        Path | None, Option(metavar="FILE", help="A polygon file, for areal reduction or scaling.")
    ] = None,
    area_km2: Annotated[float | None, Option(help="The basin area, for areal reduction.")] = None,
    reduction: Annotated[
        str | None,
        Option(
            metavar="tp40|tp40-extended|none|FILE",
            help="Areal reduction factors; tp40 by default, given an area.",
        ),
    ] = None,
    warming_c: Annotated[
        float, Option("--warming", metavar="DEGREES_C", help="Increase depths for a warmer climate.")
    ] = 0,
    percent_per_degree: Annotated[
        float, Option(help="The compounding increase in depth for each degree of warming.")
    ] = 7,
    start: Annotated[str, Option(metavar="TIME", help="The start of the storm.")] = "2000-01-01T00:00",
    depth_mm: Annotated[
        float | None,
        Option("--depth", metavar="MM", help="The basin depth, instead of --atlas14 or --ddf."),
    ] = None,
    max_factor: Annotated[
        float,
        Option(help="The largest factor by which a storm is scaled; storms that need more are excluded."),
    ] = 4,
    restore: Restore = None,
    check_out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A CSV of the return period of each storm's wettest 1 to 12 hours."),
    ] = None,
    output_units: OutputUnits = "mm",
    variable: Variable = None,
    units: Units = None,
    crs: Crs = None,
    stamp: Stamp = None,
) -> None:
    """Build a design storm (.csv, or .nc over a basin), or scale the storms in RAIN to a design depth."""
    from stormgen.design import compute_warming_factor, create_uniform_storm
    from stormgen.design.return_periods import DEFAULT_DURATIONS_H
    from stormgen.rainfall.step_distribution import STEP_DISTRIBUTION, STEP_SEPARATOR
    from stormgen.runtime import check_output, write_csv
    from stormgen.runtime.units import convert_table, parse_output_units

    suffix = out.suffix.lower()
    is_gridded = suffix in (".nc", ".zarr")
    if sum(source is not None for source in (atlas14, ddf, depth_mm)) != 1:
        raise StormGenError("Give exactly one of --atlas14, --ddf and --depth.")
    if storms and depth_mm is not None and reduction:
        raise StormGenError("RAIN is scaled to --depth as a basin depth; omit --reduction.")
    if ((storms or is_gridded) and not basin) or (basin and area_km2 is not None):
        raise StormGenError("A storm set needs --basin; a CSV takes --basin or --area-km2, not both.")
    if storms and (pattern or temporal or all_curves or step_minutes not in (None, 60)):
        raise StormGenError("Scaled storms keep their timing; omit --pattern, --temporal and --step-minutes.")
    input_paths = [Path(path) for path in (atlas14, ddf, temporal, basin, reduction) if path]
    if parse_output_units(output_units) != "mm" and (storms or is_gridded) and not check_out:
        raise StormGenError("A storm set is stored in mm; convert it with `export --output-units in`.")
    if check_out and depth_mm is not None:
        raise StormGenError("--check-out needs a table of depths; give --atlas14 or --ddf, and omit --depth.")
    check_output(out, input_paths, is_directory=suffix == ".zarr")
    if check_out:
        check_output(check_out, [*input_paths, *(storms or ()), out])

    polygons = stormgen.open_basin(basin) if basin else None
    table = stormgen.read_ddf(ddf, None if storms else units) if ddf else None

    def write_check(rain: Any) -> None:
        if check_out:
            checks = stormgen.compute_depth_return_periods(
                rain,
                stormgen.read_atlas14(atlas14) if atlas14 else table,  # type: ignore[arg-type]
                polygons or area_km2,
                hours=[*(duration_h for duration_h in DEFAULT_DURATIONS_H if duration_h < hours), hours],
                reduction=reduction,
                series=series and series.removesuffix("-tp40"),
                warming_c=warming_c,
                percent_per_degree=percent_per_degree,
            )
            write_csv(convert_table(checks, output_units), check_out)
            rarest = checks.loc[checks["return_period_years"].idxmax()]
            print(
                f"Wrote {check_out}: the rarest depth is the {rarest['duration_h']:g}-hour one of member "
                f"{rarest['member']}, at {rarest['return_period_years']:,.0f} years ({rarest['table_range']} "
                "the table's range)."
            )

    if depth_mm is None or not storms:
        hyetograph = stormgen.design_storm(
            atlas14,
            years,
            hours,
            ddf=table,
            depth_mm=depth_mm,
            step_minutes=step_minutes,
            pattern=pattern,
            peak_position=peak_position,
            sort_blocks=sort_blocks,
            hydro35=hydro35,
            temporal=temporal,
            quartile=quartile,
            percent=percent,
            all_curves=all_curves,
            bound=bound,
            series=series,
            basin=polygons or area_km2,
            reduction=reduction,
            warming_c=warming_c,
            percent_per_degree=percent_per_degree,
            start=start,
        )
        total_mm = float(hyetograph.sum("time").mean())
        derivation = f" {_format_derivation(hyetograph.attrs)}"
    else:
        total_mm = depth_mm * compute_warming_factor(warming_c, percent_per_degree)
        derivation = ""

    if storms and polygons:
        rain = stormgen.open_rain(storms, variable=variable, units=units, crs=crs, stamp=stamp)
        with show_progress("Scaling") as progress:
            scaled_storms = stormgen.scale_storms(
                rain,
                polygons,
                total_mm,
                hours,
                max_factor=max_factor,
                restore=restore or (),
                out=out,
                progress=progress,
            )
        factors = scaled_storms["scale_factor"].values
        print(
            f"Wrote {out}: {format_count(len(factors), 'storm')} scaled to {total_mm:.1f} mm in "
            f"{format_count(hours, 'hour')}, by "
            f"{factors.min():.3g} to {factors.max():.3g}. Scaled storms have no return period.{derivation}"
        )
        write_check(scaled_storms)
        return

    if is_gridded and polygons:
        create_uniform_storm(hyetograph, polygons, out=out)
    else:
        columns = ["time", "depth_mm", "area_km2", "member", "quartile", "percent"]
        rows = convert_table(hyetograph.to_dataframe().reset_index().filter(columns), output_units)
        if STEP_DISTRIBUTION in hyetograph.attrs:
            rows[STEP_DISTRIBUTION] = hyetograph.attrs[STEP_DISTRIBUTION].split(STEP_SEPARATOR)
        write_csv(rows.round({"depth_mm": 6, "depth_in": 7}), out)
    pattern = hyetograph.attrs["pattern"]
    set_clause = f"{format_count(hyetograph.sizes['member'], 'storm')} of " if all_curves else ""
    step_count = hyetograph.sizes["time"]
    print(
        f"Wrote {out}: {set_clause}{total_mm:.1f} mm in {format_count(step_count, 'step')}, "
        f"{pattern}.{derivation}"
    )
    write_check(hyetograph)


def _format_derivation(attrs: Mapping[Any, Any]) -> str:
    """Describe the point depth and the factors in the attributes of a design hyetograph."""
    depth = "Depth {point_depth_mm:.1f} mm"
    if "design_years" in attrs:
        depth = "Tabulated depth {point_depth_mm:.1f} mm ({design_years:g} years, {series} series, {bound})"
    factors = "areal reduction {reduction_factor:.3f} ({reduction}); warming factor {warming_factor:.3f}"
    return f"{depth}; {factors}.".format_map(attrs)
