"""`export`: write each storm in another model's format, and a table that lists them."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from pyproj import CRS

from stormgen.errors import MessageLike, Parameter, StormGenError, StormGenWarning
from stormgen.exporters.formats import FORMATS, check_format_support
from stormgen.exporters.hms import DEFAULT_SUBBASIN_NAME, DEFAULT_TAIL_HOURS, BasinModel, HmsProject
from stormgen.exporters.inputs import normalize_rain, open_storms
from stormgen.exporters.listing import apply_warming, assign_return_periods, format_listing
from stormgen.exporters.series import (
    WHOLE_GRID_NAME,
    compute_basin_series,
    get_basin_names,
    select_listed_steps,
)
from stormgen.exporters.storm_table import build_storm_table, find_selection_file, select_members
from stormgen.exporters.storm_writer import MAX_DEPTH_CHANGE, StormWriter, compute_depth_change
from stormgen.extremes.scaling import DEFAULT_PERCENT_PER_DEGREE, compute_warming_factor
from stormgen.rainfall import (
    Basin,
    Grid,
    crop_to_basin,
    get_source_files,
    get_step_hours,
    remove_artefacts,
    select_members_over_basin,
)
from stormgen.rainfall.polygons import BasinLike, as_basin, open_basin
from stormgen.rainfall.record import parse_time
from stormgen.rainfall.step_distribution import subdivide_steps
from stormgen.runtime import (
    PathLike,
    Progress,
    make_safe_names,
    read_text,
    write_csv,
    write_directory_atomically,
)
from stormgen.runtime.units import convert_table, parse_output_units

MAX_FILL_HOURS = 240
_MAX_SLIVER_FRACTION = 0.01
_SCREENED_MARGIN_KM = 30  # Covers the corners of an exported grid in another projection.
_FORMATS_WITH_BASIN_LABELS = ("dss", "hms", "swmm")


def export(
    storms: xr.DataArray | PathLike | Iterable[PathLike],
    out: PathLike,
    format: str,
    basin: BasinLike | None = None,
    by: str | None = None,
    to_crs: str | CRS | None = None,
    *,
    cell_km: float | None = None,
    selected: PathLike | None = None,
    members: Sequence[int] | None = None,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
    shift_to: str | datetime | None = None,
    fill_gaps_h: float = 0,
    restore: Sequence[str] = (),
    output_units: str = "mm",
    warming_c: float = 0.0,
    percent_per_degree: float = DEFAULT_PERCENT_PER_DEGREE,
    basin_model: PathLike | None = None,
    tail_h: float | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Write storms as input for HEC-HMS, HEC-RAS, SWMM, SFINCS or a GIS.

    Parameters
    ----------
    storms : xarray.DataArray, path or iterable of paths
        A storm set, a record or basin rainfall, in mm per step. A path may be gridded rain, a CSV file from
        `design` or `basin-rain`, or a directory from `flood --select`.
    out : path
        Directory to write, with one file per storm and `storms.csv`.
    format : {"dss", "hms", "ras", "swmm", "sfincs", "geotiff", "csv"}
        The output format. "hms" is "dss" with the gage, grid, meteorologic and control files of a project.
    basin : Basin, path or shapely geometry, optional
        Grids are clipped to this basin, and series are area means over it. A geometry is in longitude and
        latitude.
    by : str, optional
        Attribute field of the `basin` file. Each distinct value is a sub-basin with its own series.
        The overlap of two sub-basins belongs to the smaller one.
    to_crs : str or pyproj.CRS, optional
        Projection of the exported grids, such as "EPSG:2278" or the path of a .prj file.
    cell_km : float, optional
        Cell size of the exported grids, in km. The default for DSS is the coarsest standard size that keeps
        each storm's basin depth within 2%.
    selected : path, optional
        A directory from `flood --select`. Only the storms that it selected from `storms` are exported.
    members : sequence of int, optional
        The members to export. The default is all.
    start, end : str or datetime, optional
        The period to export from a record, in UTC unless an offset is given.
    shift_to : str or datetime, optional
        A common start time to which every storm is shifted.
    fill_gaps_h : float
        Longest gap, in hours, that is interpolated. Other missing rain is written as missing, or rejected if
        the format cannot represent it.
    restore : sequence of str
        Radar artefacts of a record to accept as real rain, as for `summarize`. The others are removed, with
        a warning.
    output_units : {"mm", "in"}, default "mm"
        Metric or US customary units, for the rain and for the table's columns, whose suffixes change.
    warming_c : float, default 0
        The climate warming to scale the rain for, in °C.
    percent_per_degree : float, default 7
        The compounding increase in depth for each degree of warming.
    basin_model : path or str, optional
        For "hms", the .basin file or the name of the basin model that the storms apply to.
    tail_h : float, optional
        For "hms", the hours for which each run continues after the rain; 48 by default.
    progress : callable, optional
        Called with the work done, the total and the name of the stage.

    Returns
    -------
    pandas.DataFrame
        The contents of `storms.csv`, indexed by `member`: each storm's file, period, weight, basin depth
        and, where one is justified, return period in years.

    Raises
    ------
    StormGenError
        If the format cannot represent the rain or the options, or the rain does not cover `basin`.

    Examples
    --------
    >>> table = stormgen.export("storms.nc", "hms_rain", "hms", basin="basin.shp", by="NAME")
    >>> table[["file", "basin_depth_mm", "return_period_years"]]
    """
    format_name = str(format).lower()
    if format_name not in FORMATS:
        raise StormGenError(t"{Parameter('format')} is {format_name}; give one of {', '.join(FORMATS)}.")
    if not 0 <= fill_gaps_h <= MAX_FILL_HOURS:
        raise StormGenError(
            t"{Parameter('fill_gaps_h')} is {fill_gaps_h:g}; give 0 to {MAX_FILL_HOURS} hours."
        )
    output_units = parse_output_units(output_units)
    warming_factor = compute_warming_factor(warming_c, percent_per_degree)
    if format_name != "hms" and not (basin_model is None and tail_h is None):
        raise StormGenError(
            t"{Parameter('basin_model')} and {Parameter('tail_h')} need {Parameter('format', 'hms')}."
        )
    polygons = _resolve_basin(basin, by)
    if polygons is not None and polygons.names:
        polygons = _remove_overlaps(polygons)
    source_rain = storms if isinstance(storms, xr.DataArray | xr.Dataset) else open_storms(storms)
    rain = normalize_rain(source_rain)
    selection_path = find_selection_file(source_rain, selected)

    input_paths: list[PathLike] = list(get_source_files(source_rain))
    if selection_path is not None:
        input_paths.append(selection_path)
    if polygons is not None:
        input_paths.append(polygons.label)
    if str(to_crs).lower().endswith(".prj"):
        input_paths.append(str(to_crs))
        to_crs = read_text(str(to_crs), "UTF-8").strip()

    check_format_support(format_name, rain, polygons, output_units, has_grid_options=bool(to_crs or cell_km))
    project = None
    if format_name == "hms":
        project = _create_hms_project(rain, polygons, basin_model, output_units, tail_h)
        if project.basin_model and project.basin_model.subbasin_names:
            input_paths.append(str(basin_model))
        if project.basin_model and project.basin_model.interval_minutes and "x" not in rain.dims:
            rain = subdivide_steps(rain, project.basin_model.interval_minutes)
    if polygons is not None and "x" in rain.dims:
        rain = select_members_over_basin(rain, polygons)
    table = build_storm_table(rain, selection_path, start, end)
    exported_members = select_members(table, members).index
    common_start = None if shift_to is None else parse_time(shift_to, Parameter("shift_to"))
    max_gap_steps = int(fill_gaps_h / get_step_hours(rain) + 1e-9)
    if "x" in rain.dims:
        select_window = partial(_select_exported_rain, basin=polygons, table=table)
        rain = remove_artefacts(rain, restore, select_window, progress)
    writer = StormWriter(
        format_name, rain, polygons, to_crs, cell_km, max_gap_steps, output_units, warming_factor
    )

    with write_directory_atomically(out, input_paths) as directory:
        listing = _write_storms(directory, writer, table, exported_members, common_start, progress)
        table = convert_table(apply_warming(listing, warming_c, warming_factor), output_units)
        write_csv(table.reset_index(), directory / "storms.csv")
        regridded = writer.first_regridded_rain
        if project is not None:
            project.write_files(directory, listing, None if regridded is None else regridded.grid)
    for message in _iter_export_warnings(writer, listing, project):
        warnings.warn(StormGenWarning(message), stacklevel=2)
    if regridded is not None:
        table.attrs["grid"] = f"{regridded.grid} in {_get_projection_name(regridded.grid)}"
    return table


def _select_exported_rain(rain: xr.DataArray, basin: Basin | None, table: pd.DataFrame) -> xr.DataArray:
    rain = select_listed_steps(rain, table)
    return rain if basin is None else crop_to_basin(rain, basin, _SCREENED_MARGIN_KM)


def _resolve_basin(basin: BasinLike | None, by: str | None) -> Basin | None:
    if by is None:
        return None if basin is None else as_basin(basin)
    if isinstance(basin, Basin) and basin.names:
        return basin
    if basin is None or isinstance(basin, Basin | shapely.Geometry):
        raise StormGenError(
            t"{Parameter('by', by)} is a field of a polygon file; give that file as {Parameter('basin')}."
        )
    return open_basin(basin, by)


def _remove_overlaps(sub_basins: Basin) -> Basin:
    """Return disjoint sub-basins, since a model adds up the rain on its subcatchments."""
    disjoint_sub_basins = sub_basins.remove_overlaps()
    is_reduced = disjoint_sub_basins.areas_km2 < (1 - _MAX_SLIVER_FRACTION) * sub_basins.areas_km2
    if is_reduced.any():
        names = ", ".join(compress(sub_basins.names or (), is_reduced))
        message = f"Sub-basins overlap; the rain of {names} is the mean outside the smaller sub-basins."
        warnings.warn(message, StormGenWarning, stacklevel=3)
    return disjoint_sub_basins


def _create_hms_project(
    rain: xr.DataArray,
    basin: Basin | None,
    basin_model: PathLike | None,
    output_units: str,
    tail_h: float | None,
) -> HmsProject:
    """Gridded rain is applied as gages only if it is averaged over named sub-basins."""
    series_names = (basin.names if basin is not None else None) or get_basin_names(rain) or ()
    return HmsProject(
        series_names=series_names,
        has_gages=bool(series_names) or "x" not in rain.dims,
        basin_model=None if basin_model is None else BasinModel.from_argument(basin_model),
        output_units=output_units,
        tail_h=DEFAULT_TAIL_HOURS if tail_h is None else tail_h,
    )


def _write_storms(
    directory: Path,
    writer: StormWriter,
    table: pd.DataFrame,
    exported_members: pd.Index,
    common_start: np.datetime64 | None,
    progress: Progress | None,
) -> pd.DataFrame:
    """Write the `exported_members` of `table`, and return their listing in metric units."""
    writer.get_regridded_rain(table.loc[exported_members[0]])  # Rejects a bad projection before rain is read.

    # Return periods rank all storms of the set, including those that are not exported.
    series = compute_basin_series(
        writer.rain, writer.basin, table, use_whole_grid=writer.format_name == "csv", progress=progress
    )
    if series is not None:
        totals_mm = [writer.extract_basin_depths(series, row)[0].sum(0) for _, row in table.iterrows()]
        table = table.assign(basin_depth_mm=np.average(totals_mm, 1, series["area_km2"].values))
    digit_count = max(3, len(str(table.index.max())))
    table = assign_return_periods(table, series).loc[exported_members]
    if common_start is not None:
        table = table.assign(source_start=table["start"], start=common_start)

    paths = [directory / f"storm_{member:0{digit_count}}{writer.format.suffix}" for member in table.index]
    listing = format_listing(table.assign(**writer.write_storms(table, series, paths, progress)), writer.rain)
    basin_names = None if series is None else get_basin_names(series)
    if basin_names and writer.format_name in _FORMATS_WITH_BASIN_LABELS:
        labels = pd.DataFrame({"basin": basin_names, "label": make_safe_names(basin_names)})
        write_csv(labels, directory / "basins.csv")
    return listing


def _get_projection_name(grid: Grid) -> str:
    return "the source projection" if grid.crs.name in ("unknown", "undefined") else grid.crs.name


def _iter_export_warnings(
    writer: StormWriter, listing: pd.DataFrame, project: HmsProject | None
) -> Iterator[MessageLike]:
    if project is not None and project.has_placeholder_subbasin:
        yield (
            t"The gage is assigned to a sub-basin named {DEFAULT_SUBBASIN_NAME}; give your .basin file as "
            t"{Parameter('basin_model')} to assign it to every sub-basin of the model."
        )

    incomplete_count = int((listing["missing_steps"] > 0).sum())
    if incomplete_count:
        yield (
            f"{incomplete_count:,} of {len(listing):,} storms have missing rain, which is written as "
            "missing; see missing_steps in storms.csv, and check that your model does not treat it as zero."
        )

    max_depth_change = compute_depth_change(listing["exported_depth_mm"], listing["basin_depth_mm"]).max()
    if max_depth_change > MAX_DEPTH_CHANGE:
        yield (
            t"Regridding changes the basin depth by up to {max_depth_change:.1%}; see exported_depth_mm in "
            t"storms.csv, and give a smaller {Parameter('cell_km')}."
        )

    regridded = writer.first_regridded_rain
    if regridded is not None and regridded.is_padded:
        if writer.to_crs is None:
            yield (
                t"SFINCS does not reproject; unless your model is in {_get_projection_name(regridded.grid)}, "
                t"give {Parameter('to_crs')}."
            )
        if writer.basin is None and not regridded.source_grid.has_same_crs(regridded.grid):
            yield (
                t"{1 - regridded.is_required.mean():.0%} of the exported grid lies outside the rain, and "
                t"repeats the nearest cell; give the model domain as {Parameter('basin')} to check coverage."
            )

    if writer.basin is None and writer.format_name == "csv" and "x" in writer.rain.dims:
        yield t"Without {Parameter('basin')}, depths are means over the {WHOLE_GRID_NAME}."
