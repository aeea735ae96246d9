"""The `fetch` command, which downloads rain, forecasts, Atlas 14 tables and basins."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import stormgen
from stormgen.cli.options import Bbox, Out, parse_bbox, show_progress
from stormgen.errors import Parameter, StormGenError
from stormgen.plurals import format_count

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from stormgen.rainfall.polygons import BasinLike

_PRODUCT_HELP = (
    "hrrr; mrms, mrms-pass1, mrms-radar; stage4, stage4-6h, stage4-24h; aorc; imerg, imerg-late, "
    "imerg-early; nbm; atlas14; basin."
)
_MAX_PRINTED_GAPS = 20
_KM2_PER_SQUARE_MILE = 2.589988


def fetch(
    product: Annotated[str, typer.Argument(metavar="PRODUCT", help=_PRODUCT_HELP, show_default=False)],
    out: Out,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="The start of the period.")] = None,
    end: Annotated[
        str | None, typer.Option(metavar="TIME", help="The end of the period. A date alone means 00:00.")
    ] = None,
    bbox: Bbox = None,
    basin: Annotated[Path | None, typer.Option(metavar="FILE", help="A polygon file of the basin.")] = None,
    gauge: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="Use the basin upstream of this USGS gauge.")
    ] = None,
    margin_km: Annotated[
        float | None, typer.Option(metavar="KM", help="The margin around the area. [default: 5 for a basin]")
    ] = None,
    missing: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the missing periods to this CSV.")
    ] = None,
    skip_failed: Annotated[
        bool, typer.Option("--skip-failed", help="Treat time steps that fail to download as missing.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the download size and exit.")] = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Download cached files again.")] = False,
    whole_files: Annotated[
        bool, typer.Option("--whole-files", help="imerg: download global files, not subsets.")
    ] = False,
    thresholds_mm: Annotated[
        str | None,
        typer.Option("--thresholds", metavar="MM,...", help="nbm: 24-hour depths. [default: as for analogs]"),
    ] = None,
    leads_h: Annotated[
        str | None,
        typer.Option(
            "--leads", metavar="H,...", help="nbm: hours from cycle to window end. [default: 24,30,36]"
        ),
    ] = None,
    lat: Annotated[float | None, typer.Option(help="atlas14: the point's latitude.")] = None,
    lon: Annotated[
        float | None, typer.Option(help="atlas14: the point's longitude, negative in the west.")
    ] = None,
    series: Annotated[
        str | None,
        typer.Option(
            metavar="partial|annual", help="atlas14: partial-duration or annual-maximum. [default: partial]"
        ),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="The download cache; or set STORMGEN_CACHE.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Request URL/HOST/PATH instead; or set STORMGEN_MIRROR.")
    ] = None,
) -> None:
    """Download rain for an area and a period, Atlas 14 for a point, or a gauge's basin."""
    from stormgen.runtime.number_lists import parse_numbers

    product_name = product.lower().replace(" ", "")
    point_options = {"lat": lat, "lon": lon, "series": series}
    gridded_options = {
        "start": start,
        "end": end,
        "bbox": bbox,
        "margin_km": margin_km,
        "missing": missing,
        "skip_failed": skip_failed,
        "dry_run": dry_run,
        "whole_files": whole_files,
        "thresholds_mm": thresholds_mm,
        "leads_h": leads_h,
    }
    if basin and gauge is not None:
        raise StormGenError(t"{Parameter('basin')} and {Parameter('gauge')} each give a basin; keep one.")

    if product_name == "basin":
        _reject_options(product_name, basin=basin, **point_options, **gridded_options)
        _download_gauge_basin(gauge, out, mirror)
        return

    if product_name == "atlas14":
        _reject_options(product_name, **gridded_options)
        table = stormgen.fetch_atlas14(
            lat=lat,
            lon=lon,
            basin=_resolve_basin(basin, gauge, mirror),
            series=series or "partial",
            out=out,
            mirror=mirror,
        )
        print(f"Wrote {out}: {table.attrs['source']}, {table.attrs['series']} series.")
        return

    _reject_options(product_name, **point_options)
    if start is None or end is None:
        raise StormGenError(
            t"fetch {product} requires a period; give {Parameter('start')} and {Parameter('end')}, "
            t"such as 2017-08-25."
        )
    if missing:
        _check_gaps_path(missing, basin)

    def print_download_size(description: str) -> None:
        print(description, flush=True)
        if dry_run:
            raise typer.Exit

    with show_progress("Fetching") as report_progress:
        result = stormgen.fetch(
            product,
            start,
            end,
            bbox=parse_bbox(bbox),
            basin=_resolve_basin(basin, gauge, mirror),
            margin_km=margin_km,
            out=out,
            cache=cache,
            mirror=mirror,
            refresh=refresh,
            skip_failed=skip_failed,
            whole_files=whole_files,
            thresholds_mm=None if thresholds_mm is None else parse_numbers("thresholds_mm", thresholds_mm),
            leads_h=None if leads_h is None else parse_numbers("leads_h", leads_h),
            announce=print_download_size,
            progress=report_progress,
        )
    if product_name == "nbm":
        print(f"Wrote {out}: {(result['missing_because'] == '').sum():,} forecasts.")
    else:
        print(f"Wrote {out}: {format_count(len(result), 'step')} on {stormgen.Grid.from_rain(result)}.")
    _report_gaps(result, missing)


def _reject_options(product_name: str, **options: object) -> None:
    """Raise an error if any of `options` was given."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise StormGenError(t"{Parameter(name)} does not apply to {product_name}; omit it.")


def _download_gauge_basin(gauge: str | None, out: Path, mirror: str | None) -> None:
    if gauge is None:
        raise StormGenError(t"fetch basin requires a gauge; give {Parameter('gauge')} its USGS site number.")
    area_km2 = stormgen.fetch_basin(gauge, out=out, mirror=mirror).areas_km2[0]
    print(
        f"Wrote {out}: {area_km2:,.1f} km2 ({area_km2 / _KM2_PER_SQUARE_MILE:,.1f} mi2). "
        "Compare it with the gauge's published drainage area."
    )


def _resolve_basin(basin_path: Path | None, gauge: str | None, mirror: str | None) -> BasinLike | None:
    return basin_path if gauge is None else stormgen.fetch_basin(gauge, mirror=mirror)


def _check_gaps_path(gaps_path: Path, basin_path: Path | None) -> None:
    from stormgen.runtime import check_output

    if gaps_path.suffix.lower() != ".csv":
        raise StormGenError(t"{Parameter('missing', gaps_path)} is written as CSV; end the name with .csv.")
    check_output(gaps_path, [basin_path] if basin_path else [])


def _report_gaps(result: xr.DataArray | pd.DataFrame, gaps_path: Path | None) -> None:
    from stormgen.rainfall.record import format_time
    from stormgen.runtime import write_csv
    from stormgen.sources import missing_periods

    gaps = missing_periods(result)
    if gaps_path:
        write_csv(gaps, gaps_path)
    for start, end, hours, reason in gaps.head(_MAX_PRINTED_GAPS).itertuples(index=False):
        print(f"Missing {format_time(start)} to {format_time(end)} ({hours:,} h): {reason}")
    if len(gaps) > _MAX_PRINTED_GAPS:
        print(f"{len(gaps):,} gaps in total; {gaps_path or '--missing FILE'} lists them.")
